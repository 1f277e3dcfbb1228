from typing import Annotated

import typer

from foldwise.cli.terminal import AsJson, Name, emit, emit_json


def reject(
    name: Name,
    version: Annotated[int, typer.Argument(metavar="VERSION", help="The version that is waiting.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="The reason, for the history.")] = "",
    as_json: AsJson = False,
) -> None:
    """Reject the version that is waiting for approval."""
    from foldwise.assets.displays.champion import update_champion_asset
    from foldwise.resources.tracking import promotion
    from foldwise.resources.tracking.registry import Registry

    registry = Registry.here()
    decision = promotion.reject(registry, name, version, reason)
    update_champion_asset(registry, name)
    if as_json:
        emit_json({"name": name, "rejected": version, "reason": decision.reason, "by": decision.by})
    else:
        emit(f"Version {version} of {name} is rejected.")
