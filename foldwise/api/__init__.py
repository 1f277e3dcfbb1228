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
from foldwise.results.labels import Labels, labels_of
from foldwise.results.own_checks import TrainingData, require_own_checks, with_own_checks
from foldwise.results.result import Comparison, Result

if TYPE_CHECKING:
    from foldwise.resources.tracking.registry import Registry
    from foldwise.resources.tracking.versions import Version


def evaluate(source: Source, **keys: Any) -> Result:
    """Cross-validate and check a model, as `foldwise check` does, and return its Result.

    Nothing is stored. Bad input raises InputError.

    Args:
        source: A pandas, Polars or Arrow table, the path of a table, or the path of an experiment file.
        **keys: The keys of an experiment, such as `target`, `model` and `params`. They override those of an
            experiment file.
    """
    experiment, frame, frames = _parse_arguments(path_or_frame(source), keys)
    return _unstored_result(check(experiment, frame, frames=frames), experiment, frame, frames)


def compare(source: Source, **keys: Any) -> Comparison:
    """Rank every model that fits the task, as `foldwise compare` does, and return the Comparison.

    All models are scored on the same folds, and nothing is stored. Bad input raises InputError.

    Args:
        source: A pandas, Polars or Arrow table, the path of a table, or the path of an experiment file.
        **keys: The keys of an experiment, such as `target` and `metric`. They override those of an experiment
            file.
    """
    experiment, frame, frames = _parse_arguments(path_or_frame(source), keys)
    ranked = rank(experiment, frame, frames=frames)
    results = {
        each.name: _unstored_result(each.result, experiment, frame, frames)
        for each in ranked.candidates
        if each.result
    }
    return Comparison(ranked, results)


def run(source: Source, **keys: Any) -> Result:
    """Train, check and register a model, as `foldwise run` does, and return the new version's Result.

    A model that passes its checks becomes the champion, unless the experiment asks for approval or sets
    `as_of`. A model that fails them is returned too: see the result's `verdict` and `registry`. Bad input
    raises InputError, and a run that fails for another reason raises RuntimeError.

    Args:
        source: A pandas, Polars or Arrow table, the path of a table, or the path of an experiment file.
        **keys: The keys of an experiment, such as `name`, `target` and `model`. They override those of an
            experiment file.
    """
    from foldwise.pipelines.training import train
    from foldwise.resources.tracking.registry import Registry

    given = path_or_frame(source)
    file = None
    if isinstance(given, str) and is_experiment_file(given):
        file = None if "name" in keys else Path(given)
    elif isinstance(given, str):
        given = anchored(given, ".")
    experiment, frame, frames = _parse_arguments(given, keys)
    registry = Registry.here()
    warn = partial(warnings.warn, stacklevel=2)
    outcome = train(experiment, registry, file=file, frame=frame, frames=frames, warn=warn)
    for warning in outcome.warnings:
        warn(warning)
    failure = outcome.failure
    if failure:
        raise (InputError if failure.kind == "input" else RuntimeError)(failure.traceback or failure.reason)
    assert outcome.version
    labels = labels_of(experiment, frame, frames)
    return _stored_result(registry, outcome.version, experiment, labels)


def load(name: str, version: int | None = None) -> Result:
    """Return the stored Result of a registered model.

    Args:
        name: The experiment's name, under which the model is registered.
        version: The number of the version to open. By default the champion is opened.
    """
    from foldwise.pipelines.project import Project
    from foldwise.resources.tracking.registry import Registry

    registry = Registry.here()
    return _stored_result(registry, registry.find(name, version), Project.here().experiment(name))


def check(
    experiment: Experiment,
    frame: pd.DataFrame | None = None,
    progress: Progress | None = None,
    frames: Frames = NO_FRAMES,
) -> result.Result:
    """Cross-validate the experiment, and return the result of foldwise's checks and the user's own.

    `frame` is the source if that is a DataFrame. `frames` holds the further tables that are DataFrames.
    """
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
    """Cross-validate and check every model that fits the task, and return their ranking.

    `frame` is the source if that is a DataFrame. `frames` holds the further tables that are DataFrames.
    """
    validate(experiment)
    require_own_checks(experiment)
    with open_table(experiment, frame, frames) as table:
        add_own_checks = partial(with_own_checks, data=_training_data(table, experiment, frame, frames))
        return comparison.compare(table, as_trained(experiment), progress, add_own_checks)


def _parse_arguments(
    source: str | pd.DataFrame, keys: dict[str, Any]
) -> tuple[Experiment, pd.DataFrame | None, Frames]:
    """Return the experiment, the source if it is a DataFrame, and the further tables that are DataFrames."""
    keys, frames = split_frames(keys)
    return experiment_of(source, keys), None if isinstance(source, str) else source, frames


def _training_data(
    table: Table, experiment: Experiment, frame: pd.DataFrame | None, frames: Frames
) -> TrainingData:
    all_frames = frames if frame is None else {SOURCE: frame, **frames}
    return TrainingData(table, labels_of(experiment, frame, frames), all_frames, experiment)


def _unstored_result(
    judged: result.Result, experiment: Experiment, frame: pd.DataFrame | None, frames: Frames
) -> Result:
    """Return the public Result of an unregistered model. It reopens the source when it needs rows."""
    evidence = judged.evidence
    sample_has_all_rows = out_of_fold.is_in_sample(evidence)
    load_predictions = (
        None if sample_has_all_rows else partial(out_of_fold.refitted, evidence, experiment, frame, frames)
    )
    labels = labels_of(experiment, frame, frames)
    open_history = partial(open_table, experiment, frame, frames)
    all_frames = frames if frame is None else {SOURCE: frame, **frames}
    tables = TableSources.of(evidence).moved_to(experiment).given(all_frames)
    return Result(evidence, judged.findings, load_predictions, labels, history=open_history, tables=tables)


def _stored_result(
    registry: "Registry", version: "Version", current: Experiment | None, labels: Labels | None = None
) -> Result:
    """Return the public Result of a registered version.

    `current` is the experiment as it now stands, which says where its tables are today. `labels` finds the
    index of the DataFrame that was trained on, if there was one.
    """
    from foldwise.resources.live.outcome_sources import training_table
    from foldwise.resources.table_snapshots import table_sources

    judged = registry.result(version)
    load_predictions = partial(out_of_fold.stored, registry, version)
    open_history = partial(training_table, registry, judged.evidence.experiment, version)
    tables = table_sources(registry, version, judged.evidence, current)
    return Result(
        judged.evidence,
        judged.findings,
        load_predictions,
        labels,
        registry.standing(version),
        open_history,
        tables,
    )
