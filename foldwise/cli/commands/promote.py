from typing import Annotated

import typer

from foldwise.cli.terminal import AsJson, Name, emit, emit_json, warn


def promote(
    name: Name,
    version: Annotated[int, typer.Argument(metavar="VERSION", help="The version to put in use.")],
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="The reason, for the history. A failed version needs one.")
    ] = "",
    as_json: AsJson = False,
) -> None:
    """Make a version the champion, to approve it or to roll back."""
    from foldwise.assets.displays.champion import update_champion_asset
    from foldwise.resources.tracking.promotion import promote_by_hand
    from foldwise.resources.tracking.registry import Registry

    registry = Registry.here()
    judged_against = registry.find(name, version).facts.judged_against
    before = registry.champion(name)
    decision = promote_by_hand(registry, name, version, reason)
    update_champion_asset(registry, name)
    is_approval = decision.action == "approved"
    if is_approval and before and before.number not in (judged_against, version):
        warn(
            f"Version {version} replaces version {before.number}, but its checks did not compare the two. "
            f"`foldwise diff {name} {before.number} {version}` shows what differs."
        )
    waiting = registry.waiting(name)
    if as_json:
        fields = {"action": decision.action, "by": decision.by, "candidate": waiting and waiting.number}
        emit_json({"name": name, "champion": version, "reason": decision.reason, **fields})
        return
    approval = f", approved by {decision.by}" if is_approval else ""
    emit(f"Version {version} is now the champion of {name}{approval}.")
    if waiting:
        emit(f"Version {waiting.number} is still waiting for approval.")
