"""Reads the table in which outcomes are looked for."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import replace

import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import DATAFRAME, Experiment, Monitoring, ReadOptions
from foldwise.core.monitoring.live.outcomes import Labels, RowKey
from foldwise.core.study_kind import FORECAST, ROWS, StudyKind
from foldwise.core.table import Table, test_rows_of
from foldwise.forecasts import outcomes_by_period
from foldwise.reading.continued_log import merges_periods, merges_rows, open_continued, open_source_of
from foldwise.reading.parsing.typed_table import TypedTable
from foldwise.reading.scoring import open_scoring_table
from foldwise.reading.snapshots import open_snapshot
from foldwise.reading.sources import open_table
from foldwise.reading.table_sources import TableSources
from foldwise.resources.tracking.registry import Registry
from foldwise.resources.tracking.versions import Version

# For each kind of study, the rows of a table of outcomes as its predictions name them.
OUTCOME_ROWS: dict[StudyKind, Callable[[Table, Evidence, list[str]], Iterable[pd.DataFrame]]] = {
    ROWS: lambda table, evidence, columns: (
        batch for part in (table, test_rows_of(table)) if part for batch in part.batches(columns)
    ),
    FORECAST: outcomes_by_period,
}


def read_outcomes(
    registry: Registry, experiment: Experiment, evidence: Evidence, sources: TableSources
) -> Labels:
    """Return the outcomes in `outcomes.source`, or else in the training source as it is now."""
    monitoring = experiment.outcomes or Monitoring()
    experiment = experiment.changed(expect={}, test=None)
    if monitoring.source is None:
        return _read_labels(training_table(registry, experiment), evidence)
    read = evidence.experiment.read.amended_by(monitoring.read)
    if evidence.experiment.study_kind is FORECAST:
        return _supplied_totals(registry, experiment, evidence, sources, monitoring.source, read)
    columns = evidence.data.profile.by_name
    if any(columns[name].made_from for name in _outcome_columns(evidence) if name in columns):
        with suppress(InputError):  # The table may hold the target as the query would have made it.
            opened = _open_supplied(monitoring.source, read, evidence, evidence.experiment.query)
            return _read_labels(opened, evidence)
    return _read_labels(_open_supplied(monitoring.source, read, evidence), evidence)


def _supplied_totals(
    registry: Registry,
    experiment: Experiment,
    evidence: Evidence,
    sources: TableSources,
    source: str,
    read: ReadOptions,
) -> Labels:
    """Return a forecast's outcomes in `source`. If that is a log, they are its complete totals alone."""
    trained = evidence.experiment
    sources = sources.as_of(None)
    with ExitStack() as stack:
        query = trained.query
        tables = stack.enter_context(sources.open())
        try:
            # The query's filters decide which rows go into a total, so they all apply.
            table = stack.enter_context(_open_supplied(source, read, evidence, query, tables, filtered=True))
        except InputError:  # The table may hold the target as the query would have made it.
            query = None
            table = stack.enter_context(_open_supplied(source, read, evidence))
        labels = _read_labels(nullcontext(table), evidence)
        if not (merges_rows(query, source, read, table) or merges_periods(table, trained)):
            return labels

        if query:
            totalling = sources.experiment.changed(read=experiment.read.model_dump(), expect={})
            log = stack.enter_context(open_source_of(totalling, sources))
        else:
            totalling = trained.changed(query=None, tables={}, expect={}, as_of=None)
            log = stack.enter_context(training_table(registry, experiment))
        time = evidence.data.profile.by_name[str(trained.time)]
        continued = stack.enter_context(open_continued(totalling, log, source, read, time, tables))
        rows = outcomes_by_period(continued, evidence, _outcome_columns(evidence), ends_in_outcomes=True)
        return labels.confirmed_by(Labels.of(rows, RowKey.of(evidence), evidence.model))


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


def _open_supplied(
    source: str,
    read: ReadOptions,
    evidence: Evidence,
    query: str | None = None,
    tables: Mapping[str, TypedTable] = {},
    filtered: bool = False,
) -> AbstractContextManager[Table]:
    """Open `outcomes.source` with the column types of training, through the `query` if one is given."""
    features = evidence.model.features
    columns = {
        column.name: column if query else replace(column, made_from=(), parts=())
        for column in evidence.data.profile.columns
        if column.name in _outcome_columns(evidence)
    }
    target = columns.pop(str(features.target))
    return open_scoring_table(
        source,
        [target],
        optional=list(columns.values()),
        read=read,
        query=query,
        levels={target.name: features.classes} if features.classes and target.kind != "numeric" else {},
        kinds=evidence.experiment.kinds,
        tables=tables,
        filtered=filtered,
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
