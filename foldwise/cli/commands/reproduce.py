import json
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import typer

from foldwise.cli.terminal import FAILED, AsJson, Name, VersionNumber, emit, emit_json, progress_bar, warn
from foldwise.core.errors import InputError

if TYPE_CHECKING:
    from foldwise.core.experiment import Experiment

COMPARED = ("params", "metrics", "coefficients")
MOST_SHOWN = 10


def reproduce(name: Name, version: VersionNumber = None, as_json: AsJson = False) -> None:
    """Train a version again, and compare the numbers."""
    with progress_bar("Reading") as progress:
        from foldwise.api import check_table
        from foldwise.core.checks.own import own_checks
        from foldwise.core.training.refitting import with_its_estimator
        from foldwise.core.user_code.naming import edited_modules
        from foldwise.reading.snapshots import SnapshotFile, open_snapshot
        from foldwise.resources.lineage import library_versions
        from foldwise.resources.rebuilding import differences_in_rows, require_snapshots
        from foldwise.resources.tracking.registry import Registry
        from foldwise.results.own_checks import TrainingData, with_own_checks

        registry = Registry.here()
        found = registry.find(name, version)
        require_snapshots(registry.home, found)
        stored = registry.result(found)
        differences = differences_in_rows(registry.home, found, stored.evidence)
        trained = stored.evidence.experiment
        unavailable = _unavailable_checks(trained)
        checks = [path for path in trained.checks if path not in unavailable]
        experiment = with_its_estimator(stored.evidence.model).changed(checks=checks)
        snapshots = found.facts.table_snapshots.items()
        frames = {further: SnapshotFile(registry.home.snapshot(file)) for further, file in snapshots}
        with open_snapshot(registry.home.snapshot(found.facts.snapshot)) as table:
            judged = check_table(table, experiment, progress)
            retrained = with_own_checks(judged, TrainingData(table, frames=frames))
        with registry.artifact(found, "libraries.json") as file:
            libraries = json.loads(file.read_text())
    then = stored.to_dict()
    now = retrained.to_dict()
    differences += [line for part in COMPARED for line in _differences(part, then.get(part), now.get(part))]
    for check in own_checks(experiment):
        outcome = {field: then["checks"][check][field] for field in ("status", "value")}
        differences += _differences(f"checks.{check}", outcome, now["checks"][check])
    library_changes = list(_differences("library", libraries, library_versions()))
    edited = edited_modules(trained)
    for reason in unavailable.values():
        warn(f"A check was not run again. {reason}")
    if as_json:
        causes = {"libraries": library_changes, "edited_modules": edited}
        emit_json(found.entry() | {"same": not differences, "differences": differences} | causes)
    elif differences:
        emit(f"{name} version {found.number} gives different numbers when it is trained again:")
        edits = [f"The module {module} has been edited since training." for module in edited]
        emit("\n".join([*differences[:MOST_SHOWN], *library_changes, *edits]))
    else:
        emit(f"{name} version {found.number} was reproduced: same settings, scores and coefficients.")
    raise typer.Exit(FAILED if differences else 0)


def _unavailable_checks(trained: "Experiment") -> dict[str, str]:
    """Return the error message of each of the user's checks that can no longer be imported, by its path."""
    from foldwise.results.own_checks import import_check

    reasons = {}
    for path in trained.checks:
        try:
            import_check(path, trained)
        except InputError as error:
            reasons[path] = str(error).removeprefix("checks: ")
    return reasons


def _differences(place: str, then: Any, now: Any) -> Iterator[str]:
    """Yield a line for each value in `then` that differs in `now`. `place` is their path in the JSON."""
    if isinstance(then, list) and isinstance(now, list):
        then = dict(enumerate(then, start=1))
        now = dict(enumerate(now, start=1))
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then:
            yield from _differences(f"{place}.{key}", then[key], now.get(key))
    # Floats need only be close, since another processor or number of threads adds in another order.
    elif not (math.isclose(then, now, abs_tol=1e-12) if {type(then), type(now)} == {float} else then == now):
        yield f"{place} was {then}, and is now {now}"
