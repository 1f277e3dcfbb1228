from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from foldwise.cli.terminal import AsJson, Name, VersionNumber, emit, emit_json, progress_bar
from foldwise.report_file import require_html_name, write_report

if TYPE_CHECKING:
    from foldwise.resources.tracking.versions import Version


def report(
    name: Name,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write it, such as report.html.")],
    version: VersionNumber = None,
    as_json: AsJson = False,
) -> None:
    """Write a model's HTML report.

    It shows the champion. If there is none, it shows the waiting version, or else the newest.
    """
    require_html_name(out)
    with progress_bar("Drawing the report"):
        from foldwise.resources.forecaster import with_latest_outlook
        from foldwise.resources.live.monitor import last_monitored
        from foldwise.resources.tracking.registry import Registry

        registry = Registry.here()
        if version is None:
            found = registry.champion(name) or registry.waiting(name) or registry.known_versions(name)[-1]
        else:
            found = registry.find(name, version)
        monitored = last_monitored(registry.home, name)
        refused = [each for each in registry.versions(name) if each.number > found.number and each.refused]
        waiting = registry.waiting(name)
        waiting_note = (
            f"Version {waiting.number} is waiting for approval." if waiting and waiting != found else ""
        )
        standing = registry.standing(found) | {
            "refused": _refusals_in_words(refused),
            "candidate": waiting_note,
        }
        write_report(with_latest_outlook(registry, found), out, standing, monitored=monitored)
    if as_json:
        numbers = [each.number for each in refused]
        emit_json({"name": name, "version": found.number, "out": str(out), "refused": numbers})
    else:
        emit(f"Wrote the report of {name} version {found.number} to {out}")
        if refused:
            emit(f"{_refusals_in_words(refused)} To see why, add --version {refused[-1].number}.")
        if waiting and waiting_note:
            emit(f"{waiting_note} To review it, add --version {waiting.number}.")


def _refusals_in_words(refused: list["Version"]) -> str:
    """Return what to say of the newer versions that were refused, or "" if there are none."""
    if not refused:
        return ""
    newest = refused[-1]
    which = (
        "A newer version" if len(refused) == 1 else f"{len(refused)} newer versions were refused. The last"
    )
    why = f" because it failed {newest.facts.failed_checks}" if newest.failed else ""
    return f"{which}, version {newest.number}, was refused{why}."
