from typing import Annotated

import typer

from foldwise.cli.terminal import AsJson, Name, emit, emit_json


def promote(
    name: Name,
    version: Annotated[int, typer.Argument(metavar="VERSION", help="The version to put in use.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why. A failed version needs one.")] = "",
    as_json: AsJson = False,
) -> None:
    """Move the champion by hand, forward or back."""
    from foldwise.resources.promotion import promote_by_hand
    from foldwise.resources.registry import Registry

    decision = promote_by_hand(Registry.here(), name, version, reason)
    if as_json:
        emit_json({"name": name, "champion": version, "reason": decision.reason})
    else:
        emit(f"Version {version} is now the champion of {name}.")
