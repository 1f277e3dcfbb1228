import json
import math
from collections.abc import Iterator
from typing import Any

import typer

from foldwise.cli.terminal import FAILED, AsJson, Name, VersionNumber, emit, emit_json, progress_bar
from foldwise.core.errors import InputError

COMPARED = ("params", "metrics", "coefficients")
MOST_SHOWN = 10


def reproduce(name: Name, version: VersionNumber = None, as_json: AsJson = False) -> None:
    """Train a version again, and compare the numbers."""
    with progress_bar("Reading") as progress:
        from foldwise.api import check_table
        from foldwise.reading.snapshots import open_snapshot
        from foldwise.resources.lineage import library_versions
        from foldwise.resources.tracking.registry import Registry

        registry = Registry.here()
        found = registry.find(name, version)
        snapshot = registry.home.snapshot(found.facts.snapshot)
        if not snapshot.exists():
            raise InputError(f"{snapshot}: the snapshot of version {found.number} is gone. Restore it first.")
        stored = registry.result(found)
        with open_snapshot(snapshot) as table:
            again = check_table(table, stored.evidence.experiment, progress)
        with registry.artifact(found, "libraries.json") as file:
            libraries = json.loads(file.read_text())
    then, now = stored.to_dict(), again.to_dict()
    differences = [line for part in COMPARED for line in _differences(part, then.get(part), now.get(part))]
    changed = list(_differences("library", libraries, library_versions()))
    if as_json:
        emit_json(found.entry() | {"same": not differences, "differences": differences, "libraries": changed})
    elif differences:
        emit(f"{name} version {found.number} gives other numbers now:")
        emit("\n".join([*differences[:MOST_SHOWN], *changed]))
    else:
        emit(f"{name} version {found.number} trains again to the same settings, scores and coefficients.")
    raise typer.Exit(FAILED if differences else 0)


def _differences(place: str, then: Any, now: Any) -> Iterator[str]:
    if isinstance(then, list) and isinstance(now, list):
        then, now = dict(enumerate(then, start=1)), dict(enumerate(now, start=1))
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then:
            yield from _differences(f"{place}.{key}", then[key], now.get(key))
    # Another processor or number of threads adds in another order.
    elif not (math.isclose(then, now, abs_tol=1e-12) if {type(then), type(now)} == {float} else then == now):
        yield f"{place} was {then}, and is {now}"
