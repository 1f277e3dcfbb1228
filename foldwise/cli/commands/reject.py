from typing import Annotated

import typer

from foldwise.cli.terminal import AsJson, Name, emit, emit_json


def reject(
    name: Name,
    version: Annotated[int, typer.Argument(metavar="VERSION", help="The version that is waiting.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the history.")] = "",
    as_json: AsJson = False,
) -> None:
    """Turn down the version that waits for approval."""
    from foldwise.assets.champion import tell_dagster
    from foldwise.resources.tracking import promotion
    from foldwise.resources.tracking.registry import Registry

    registry = Registry.here()
    decision = promotion.reject(registry, name, version, reason)
    tell_dagster(registry, name)
    if as_json:
        emit_json({"name": name, "rejected": version, "reason": decision.reason, "by": decision.by})
    else:
        emit(f"Version {version} of {name} is rejected.")
