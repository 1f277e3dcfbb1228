"""Reads the table in which outcomes are looked for."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import replace

import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import DATAFRAME, Experiment, Monitoring
from foldwise.core.monitoring.live.outcomes import Labels, RowKey
from foldwise.core.study_kind import FORECAST, ROWS, StudyKind
from foldwise.core.table import Table, test_rows_of
from foldwise.forecasts import outcomes_by_period
from foldwise.reading.scoring import open_scoring_table
from foldwise.reading.snapshots import open_snapshot
from foldwise.reading.sources import open_table
from foldwise.resources.tracking.registry import Registry
from foldwise.resources.tracking.versions import Version

# For each kind of study, the rows of a table of outcomes as its predictions name them.
OUTCOME_ROWS: dict[StudyKind, Callable[[Table, Evidence, list[str]], Iterable[pd.DataFrame]]] = {
    ROWS: lambda table, evidence, columns: (
        batch for part in (table, test_rows_of(table)) if part for batch in part.batches(columns)
    ),
    FORECAST: outcomes_by_period,
}


def read_outcomes(registry: Registry, experiment: Experiment, evidence: Evidence) -> Labels:
    """Return the outcomes in `outcomes.source`, or else in the training source as it is now."""
    monitoring = experiment.outcomes or Monitoring()
    if monitoring.source is None:
        return _read_labels(training_table(registry, experiment.changed(expect={}, test=None)), evidence)
    if any(
        column.made_from
        for column in evidence.data.profile.columns
        if column.name in _outcome_columns(evidence)
    ):
        try:
            return _read_labels(
                _open_outcomes_source(monitoring, evidence, evidence.experiment.query), evidence
            )
        except InputError:
            pass  # The table may hold the target as the query would have made it.
    return _read_labels(_open_outcomes_source(monitoring, evidence, None), evidence)


def _outcome_columns(evidence: Evidence) -> list[str]:
    """Return the names of the columns to read from a table of outcomes: keys, target and weight."""
    features = evidence.model.features
    return list(dict.fromkeys(filter(None, [*RowKey.of(evidence).columns, features.target, features.weight])))


def training_table(
    registry: Registry, experiment: Experiment, version: Version | None = None
) -> AbstractContextManager[Table]:
    """Open the source as it is now or, of a table that was handed over in Python, its newest snapshot.

    For the use of one `version`, that is the newer of its own and the champion's, and so never the table of
    a later run that was refused.
    """
    if DATAFRAME not in experiment.sources:
        return open_table(experiment)
    if version:
        candidates = [version, registry.champion(experiment.name) or version]
    else:
        candidates = registry.known_versions(experiment.name)
        candidates = [each for each in candidates if not each.facts.as_of] or candidates
    newest = max(candidates, key=lambda candidate: candidate.number)
    return open_snapshot(registry.home.snapshot(newest.facts.snapshot))


def _open_outcomes_source(
    monitoring: Monitoring, evidence: Evidence, query: str | None
) -> AbstractContextManager[Table]:
    """Open `outcomes.source` with the column types of training, through the `query` if one is given."""
    features = evidence.model.features
    trained = evidence.experiment
    columns = {
        column.name: column if query else replace(column, made_from=(), parts=())
        for column in evidence.data.profile.columns
        if column.name in _outcome_columns(evidence)
    }
    target = columns.pop(str(features.target))
    return open_scoring_table(
        str(monitoring.source),
        [target],
        optional=list(columns.values()),
        read=trained.read.model_copy(update=monitoring.read.model_dump(exclude_defaults=True)),
        query=query,
        levels={target.name: features.classes} if features.classes and target.kind != "numeric" else {},
        kinds=trained.kinds,
    )


def _read_labels(opened: AbstractContextManager[Table], evidence: Evidence) -> Labels:
    """Return the outcomes in the table, or raise InputError if it lacks the keys or the target."""
    key = RowKey.of(evidence)
    target = evidence.model.features.target
    with opened as table:
        present = [
            column.name for column in table.profile.columns if column.name in _outcome_columns(evidence)
        ]
        lacking = [name for name in (*(key.ids or key.columns), target) if name not in present]
        if lacking:
            raise InputError(
                f"{table.profile.origin}: outcomes need the column {lacking[0]!r}, which the table lacks. "
                "Add it, or rename the column that holds it."
            )
        rows = OUTCOME_ROWS[evidence.experiment.study_kind](table, evidence, present)
        return Labels.of(rows, key, evidence.model)
