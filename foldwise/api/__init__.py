"""The Python interface: the commands as functions. docs/results.md describes it."""

import warnings
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from foldwise.api.inputs import experiment_of, split_frames
from foldwise.core import comparison, result
from foldwise.core.errors import InputError
from foldwise.core.evaluation import Progress, cross_validate, with_test_score
from foldwise.core.experiment import Experiment
from foldwise.core.table import NO_FRAMES, SOURCE, Frames, Table
from foldwise.core.training.study import prepare
from foldwise.core.validation import validate
from foldwise.reading.addresses import anchored
from foldwise.reading.experiments import is_experiment_file
from foldwise.reading.sources import open_table
from foldwise.reading.table_sources import TableSources
from foldwise.resources.lineage import as_trained
from foldwise.results import out_of_fold
from foldwise.results.given_tables import Source, path_or_frame
from foldwise.results.own_checks import TrainingData, require_own_checks, with_own_checks
from foldwise.results.result import Comparison, Result

if TYPE_CHECKING:
    from foldwise.resources.tracking.registry import Registry
    from foldwise.resources.tracking.versions import Version


def evaluate(source: Source, **keys: Any) -> Result:
    """Cross-validate and check a model, and store nothing, as `foldwise check` does.

    `source` is a pandas, Polars or Arrow table, a table's path or an experiment file. `keys` are those of
    an experiment, such as `target`, `model` and `params`. Bad input raises InputError.
    """
    experiment, frame, frames = _request(path_or_frame(source), keys)
    return _unstored(check(experiment, frame, frames=frames), experiment, frame, frames)


def compare(source: Source, **keys: Any) -> Comparison:
    """Rank every model that fits the task, on the same folds, as `foldwise compare` does."""
    experiment, frame, frames = _request(path_or_frame(source), keys)
    ranked = rank(experiment, frame, frames=frames)
    results = {
        each.name: _unstored(each.result, experiment, frame, frames)
        for each in ranked.candidates
        if each.result
    }
    return Comparison(ranked, results)


def run(source: Source, **keys: Any) -> Result:
    """Train, check and register a model, and promote it if it is sound, as `foldwise run` does.

    A model that fails its checks is returned too: see the result's `verdict` and `registry`.
    """
    from foldwise.pipelines.training import train
    from foldwise.resources.tracking.registry import Registry

    given = path_or_frame(source)
    file = None
    if isinstance(given, str) and is_experiment_file(given):
        file = None if "name" in keys else Path(given)
    elif isinstance(given, str):
        given = anchored(given, ".")
    experiment, frame, frames = _request(given, keys)
    registry = Registry.here()
    warn = partial(warnings.warn, stacklevel=2)
    training = train(experiment, registry, file=file, frame=frame, frames=frames, warn=warn)
    for warning in training.warnings:
        warn(warning)
    failure = training.failure
    if failure:
        raise (InputError if failure.kind == "input" else RuntimeError)(failure.traceback or failure.reason)
    assert training.version
    labels = out_of_fold.labels_of(experiment, frame)
    return _stored(registry, training.version, experiment, labels)


def load(name: str, version: int | None = None) -> Result:
    """The stored result of the champion, or of that version."""
    from foldwise.pipelines.project import Project
    from foldwise.resources.tracking.registry import Registry

    registry = Registry.here()
    return _stored(registry, registry.find(name, version), Project.here().experiment(name))


def check(
    experiment: Experiment,
    frame: pd.DataFrame | None = None,
    progress: Progress | None = None,
    frames: Frames = NO_FRAMES,
) -> result.Result:
    validate(experiment)
    require_own_checks(experiment)
    with open_table(experiment, frame, frames) as table:
        judged = check_table(table, experiment, progress)
        return with_own_checks(judged, _training_data(table, experiment, frame, frames))


def check_table(table: Table, experiment: Experiment, progress: Progress | None = None) -> result.Result:
    """Cross-validate on the table, and return the result of foldwise's own checks."""
    # The Evidence keeps the experiment, and the report shows it.
    evidence = cross_validate(prepare(table, as_trained(experiment)), progress)
    return result.judge(with_test_score(evidence, table))


def rank(
    experiment: Experiment,
    frame: pd.DataFrame | None = None,
    progress: Progress | None = None,
    frames: Frames = NO_FRAMES,
) -> comparison.Comparison:
    validate(experiment)
    require_own_checks(experiment)
    with open_table(experiment, frame, frames) as table:
        further = partial(with_own_checks, data=_training_data(table, experiment, frame, frames))
        return comparison.compare(table, as_trained(experiment), progress, further)


def _request(
    source: str | pd.DataFrame, keys: dict[str, Any]
) -> tuple[Experiment, pd.DataFrame | None, Frames]:
    keys, frames = split_frames(keys)
    return experiment_of(source, keys), None if isinstance(source, str) else source, frames


def _training_data(
    table: Table, experiment: Experiment, frame: pd.DataFrame | None, frames: Frames
) -> TrainingData:
    given = frames if frame is None else {SOURCE: frame, **frames}
    return TrainingData(table, out_of_fold.labels_of(experiment, frame), given, experiment)


def _unstored(
    judged: result.Result, experiment: Experiment, frame: pd.DataFrame | None, frames: Frames
) -> Result:
    evidence = judged.evidence
    is_whole = out_of_fold.is_in_sample(evidence)
    rows = None if is_whole else partial(out_of_fold.refitted, evidence, experiment, frame, frames)
    labels = out_of_fold.labels_of(experiment, frame)
    history = partial(open_table, experiment, frame, frames)
    given = frames if frame is None else {SOURCE: frame, **frames}
    tables = TableSources.of(evidence).moved_to(experiment).given(given)
    return Result(evidence, judged.findings, rows, labels, history=history, tables=tables)


def _stored(
    registry: "Registry", version: "Version", current: Experiment | None, labels: pd.Index | None = None
) -> Result:
    from foldwise.resources.live.outcome_sources import training_table
    from foldwise.resources.table_snapshots import table_sources

    judged = registry.result(version)
    rows = partial(out_of_fold.stored, registry, version)
    history = partial(training_table, registry, judged.evidence.experiment, version)
    tables = table_sources(registry, version, judged.evidence, current)
    return Result(judged.evidence, judged.findings, rows, labels, registry.standing(version), history, tables)
