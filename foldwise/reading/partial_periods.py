"""Finds a first or last period that is incomplete, where a forecast's `query` totals a log by period.

The totals cannot show that the log stops on a Friday, but the source's own dates do.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from foldwise.core.data.roles import fitting_names
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.forecasting.periods import Calendar, find_calendar
from foldwise.core.forecasting.totals import whole_periods
from foldwise.core.table import PartialPeriods, Table
from foldwise.reading.events.columns import taken_rows, whole_column
from foldwise.reading.parsing.typed_table import TypedTable
from foldwise.reading.querying import Queried
from foldwise.reading.spool import Spool
from foldwise.reading.sql.execution import run_query


def with_partial_periods(experiment: Experiment, queried: Queried, spool: Spool) -> TypedTable:
    """Return the query's result, with `partial_periods` in its profile if the source's dates show any."""
    result = queried.result
    times = fitting_names(experiment.time or "", result.profile.by_name)
    targets = fitting_names(experiment.target or "", result.profile.by_name)
    if experiment.period or not (times and targets):
        return result
    source_columns = queried.source.profile.by_name
    made_from = result.profile.by_name[times[0]].made_from
    dates = [name for name, kind in made_from if kind == "date" and name in source_columns]
    if len(dates) != 1:
        return result
    # Periods that cannot be read are refused later, with a message that names the cause.
    with suppress(InputError):
        partial = _partial_periods(queried, times[0], targets[0], dates[0], spool)
        return replace(result, profile=replace(result.profile, partial_periods=partial))
    return result


def _partial_periods(
    queried: Queried, time: str, target: str, source_time: str, spool: Spool
) -> PartialPeriods | None:
    """Return which ends of the history are incomplete, or None if neither is known to be."""
    labels = _periods_with_values(queried.result, time, target)
    labelled = find_calendar(labels)
    if labelled.unit == "number":
        return None
    calendar = Calendar(labelled.unit, labelled.size, labelled.start)
    label_range = labelled.moments(np.sort(labelled.numbers(labels))[[0, -1]])
    first, last = np.floor(calendar.positions(label_range)).astype(np.int64)

    source_times = whole_column(queried.source, source_time)
    moments = np.unique(source_times.dropna().to_numpy("datetime64[s]"))
    source_first, source_last = np.floor(calendar.positions(moments[[0, -1]]))
    first_whole, last_whole, notes = whole_periods(moments.astype(np.int64), calendar, time)
    is_first_partial = bool(source_first == first < first_whole)
    is_last_partial = bool(source_last == last > last_whole)
    if not (is_first_partial or is_last_partial):
        return None

    # A week that is labelled by its last day is whole, though the source seems to stop on its first.
    is_earlier = source_times < calendar.moments(np.array([last]))[0]
    earlier_source = taken_rows(queried.source, np.flatnonzero(is_earlier), spool)
    earlier = run_query(queried.query, earlier_source, spool, queried.wanted, tables=queried.tables)
    if len(_periods_with_values(earlier, time, target)) != len(labels) - 1:
        return None
    # The note on the last period is the one that warns.
    kept_notes = tuple(note for note in notes if (is_last_partial if note.warning else is_first_partial))
    return PartialPeriods(is_first_partial, is_last_partial, kept_notes)


def _periods_with_values(table: Table, time: str, target: str) -> pd.Series:
    """Return the distinct cells of the time column, among the rows that have a target."""
    return whole_column(table, time)[whole_column(table, target).notna()].dropna().drop_duplicates()
