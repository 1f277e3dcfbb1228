from typing import Annotated

import typer

from foldwise.cli.terminal import AsJson, command_line, emit, emit_json, table


def prune(
    keep: Annotated[
        int, typer.Option(min=0, metavar="N", help="Keep the snapshots of each model's N newest versions.")
    ] = 3,
    yes: Annotated[
        bool, typer.Option("--yes", help="Remove the files, instead of only listing them.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Delete the stored training data of old versions.

    Without --yes, the files are only listed.
    """
    from rich.filesize import decimal

    from foldwise.resources import pruning
    from foldwise.resources.tracking.registry import Registry

    removable = pruning.prune(Registry.here(), keep, remove=yes)
    if as_json:
        files = [{"path": str(item.path), "bytes": item.size, "used_by": item.used_by} for item in removable]
        emit_json({"removed": yes, "files": files})
    elif not removable:
        emit("There is nothing to remove.")
    else:
        emit(
            table(["File", "Size", "Used by"], [[s.path.name, decimal(s.size), s.used_by] for s in removable])
        )
        size = decimal(sum(item.size for item in removable))
        confirming_command = command_line("prune", "--keep", keep, "--yes")
        emit(f"Freed {size}." if yes else f"Nothing was removed. To free {size}: {confirming_command}")
