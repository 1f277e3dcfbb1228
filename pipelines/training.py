"""One training, from an experiment to a registered version: what `foldwise run` and `foldwise.run` do."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from foldwise.core.archiving import require_portable
from foldwise.core.errors import InputError
from foldwise.core.experiment import DATAFRAME, Experiment
from foldwise.core.table import NO_FRAMES, Frames
from foldwise.core.user_code.naming import held_objects
from foldwise.core.validation import validate
from foldwise.pipelines.project import Project, refuse_bad_triggers
from foldwise.reading.experiments import load_experiment
from foldwise.reading.sql.expectations import UnmetError
from foldwise.resources import mlflow_settings
from foldwise.resources.tracking.registry import Registry
from foldwise.resources.tracking.versions import Version
from foldwise.resources.warehouse import Warehouse
from foldwise.resources.webhook import notify
from foldwise.results.own_checks import require_own_checks

if TYPE_CHECKING:
    from foldwise.pipelines.launch import JobOutcome
    from foldwise.resources.runs import RunFailure


@dataclass(frozen=True)
class RunOutcome:
    """The outcome of one training: its version, its warnings, and any failure other than a check's."""

    version: Version | None  # None if the run ended before it registered one.
    warnings: list[str]
    failure: "RunFailure | None"  # A failed check is not one: it shows in the version's verdict.


def train(
    experiment: Experiment,
    registry: Registry,
    *,
    file: Path | None,
    warn: Callable[[str], object],
    frame: pd.DataFrame | None = None,
    frames: Frames = NO_FRAMES,
    progress: Callable[[str, int, int], None] = lambda label, done, total: None,
    before_dagster: Callable[[], object] = lambda: None,
) -> RunOutcome:
    """Train and register a version through Dagster, and return the outcome.

    The table is the experiment's source, or `frame` if that is given. `file` is the one that describes the
    experiment. `before_dagster` is called once the input is accepted, just before Dagster is imported.
    """
    project = Project.here()
    experiment = _with_asked_approval(experiment, project, file, warn)
    with closing(Warehouse(project.home)) as warehouse, ExitStack() as stack:
        _refuse_bad_input(experiment, warehouse, frame, frames, warn)
        progress("Starting Dagster", 0, 0)
        before_dagster()
        from foldwise.pipelines.executors import broker
        from foldwise.pipelines.launch import launch
        from foldwise.resources.stores import Stores

        if DATAFRAME in experiment.sources and broker():
            raise InputError("The workers cannot see a DataFrame. Save it as Parquet, and give its path.")
        held = held_objects(experiment)
        if broker() and held:
            raise InputError(
                f"The workers cannot see {held[0]}, which only this Python session has. "
                "Move it to a module, and name it by its import path."
            )
        stores = Stores(warehouse, registry.store)
        stack.enter_context(mlflow_settings.applied_temporarily())
        outcomes = [launch("train", experiment, stores, progress)]
        version = registry.made_by(experiment.name, [outcomes[0].run_id])
        if version and DATAFRAME not in experiment.sources:
            project.keep(experiment, file)
        # A refusal stops the run before `predictions`, yet the champion still has rows to score.
        is_refused = version and version.refused and not experiment.as_of
        if is_refused and experiment.scoring and registry.champion(experiment.name):
            outcomes.append(launch("score", experiment, stores, progress))
        if is_refused or (experiment.tables and version and version.has_waited):
            outcomes[-1] = _with_bad_input_as_a_warning(outcomes[-1])
    failures = (each.failure for each in outcomes if each.failure and each.failure.kind != "check")
    return RunOutcome(version, [text for each in outcomes for text in each.warnings], next(failures, None))


def _with_asked_approval(
    experiment: Experiment, project: Project, file: Path | None, warn: Callable[[str], object]
) -> Experiment:
    """Return the experiment with the approval that its name's file asks for, unless it says `auto` itself."""
    if experiment.promotion == "approve" or experiment.as_of:
        return experiment
    written = [project.experiment(experiment.name), load_experiment(file) if file else None]
    if not any(each and each.promotion == "approve" for each in written):
        return experiment
    asked = f"The experiment {experiment.name} asks for approval"
    if experiment.promotion == "auto":
        warn(
            f"{asked}, but this run sets `promotion` to auto. "
            "If the version passes its checks, it goes into use at once."
        )
        return experiment
    warn(f"{asked}, so this run does too. To skip approval, set `promotion` to auto.")
    return experiment.changed(promotion="approve")


def _with_bad_input_as_a_warning(outcome: "JobOutcome") -> "JobOutcome":
    """Return the outcome with a failure from bad input turned into a warning.

    A changed table can stop the champion's scoring, but the result is what became of the new version.
    """
    if outcome.failure and outcome.failure.kind == "input":
        return replace(outcome, failure=None, warnings=[*outcome.warnings, outcome.failure.reason])
    return outcome


def _refuse_bad_input(
    experiment: Experiment,
    warehouse: Warehouse,
    frame: pd.DataFrame | None,
    frames: Frames,
    warn: Callable[[str], object],
) -> None:
    """Raise an InputError for a bad experiment or table, before anything is stored.

    The table that is read here is the one that the run goes on with.
    """
    validate(experiment)
    require_own_checks(experiment)
    require_portable(experiment)
    refuse_bad_triggers(experiment)
    try:
        warehouse.read_ahead(experiment, frame, frames)
    except InputError as error:
        if isinstance(error, UnmetError) and DATAFRAME not in experiment.sources:
            return  # The run meets it too, and records each expectation as an asset check.
        trouble = notify(experiment, "run_failed", str(error))
        if trouble:
            warn(trouble)
        raise
