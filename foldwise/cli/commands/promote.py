from typing import TYPE_CHECKING, Annotated

import typer

from foldwise.cli.terminal import AsJson, Name, emit, emit_json

if TYPE_CHECKING:
    from foldwise.resources.tracking.registry import Registry


def promote(
    name: Name,
    version: Annotated[int, typer.Argument(metavar="VERSION", help="The version to put in use.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why. A failed version needs one.")] = "",
    as_json: AsJson = False,
) -> None:
    """Move the champion by hand, forward or back."""
    from foldwise.resources.tracking.promotion import promote_by_hand
    from foldwise.resources.tracking.registry import Registry

    registry = Registry.here()
    decision = promote_by_hand(registry, name, version, reason)
    _tell_dagster(registry, name)
    if as_json:
        emit_json({"name": name, "champion": version, "reason": decision.reason})
    else:
        emit(f"Version {version} is now the champion of {name}.")


def _tell_dagster(registry: "Registry", name: str) -> None:
    from foldwise.assets.champion import unrecorded_champion
    from foldwise.resources.runs import has_history, open_instance

    if has_history(registry.home):
        with open_instance(registry.home) as instance:
            if event := unrecorded_champion(instance, registry, name):
                instance.report_runless_asset_event(event)
