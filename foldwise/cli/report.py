from pathlib import Path
from typing import Annotated

import typer

from foldwise.cli.terminal import AsJson, Name, VersionNumber, emit, emit_json, progress_bar
from foldwise.report_file import refuse_to_overwrite, write_report


def report(
    name: Name,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write it, such as report.html.")],
    version: VersionNumber = None,
    as_json: AsJson = False,
) -> None:
    """Write a model's HTML report.

    It is the champion's, or the newest version's if there is no champion.
    """
    refuse_to_overwrite(out)
    with progress_bar("Drawing the report"):
        from foldwise.resources.monitor import last_monitored
        from foldwise.resources.registry import Registry

        registry = Registry.here()
        if version is None:
            found = registry.champion(name) or registry.known_versions(name)[-1]
        else:
            found = registry.find(name, version)
        monitored = last_monitored(registry.store.home, name)
        write_report(registry.result(found), out, registry.standing(found), monitored=monitored)
    if as_json:
        emit_json({"name": name, "version": found.number, "out": str(out)})
    else:
        emit(f"Wrote the report of {name} version {found.number} to {out}")
