"""Cuts tables at `as_of`, so that nothing dated at or after it can reach a model."""

from dataclasses import replace
from datetime import datetime

import numpy as np

from foldwise.core.data.roles import matching_names
from foldwise.core.errors import InputError
from foldwise.core.events import KeyedTable
from foldwise.core.experiment import Experiment
from foldwise.core.span import moment_text
from foldwise.core.table import Note
from foldwise.core.wording import counted
from foldwise.reading.events.columns import taken_rows, whole_column
from foldwise.reading.events.dating import last_moments
from foldwise.reading.events.keyed_tables import has_source_of, time_column
from foldwise.reading.parsing.typed_table import TypedTable
from foldwise.reading.spool import Spool


def before(table: TypedTable, time: str, moment: datetime, spool: Spool) -> TypedTable:
    """Return the rows that are dated before the moment. A row with a blank time stays, to be reported."""
    times = whole_column(table, time)
    if times.min() >= moment:
        raise InputError(
            f"{table.profile.origin}: no row is dated before {moment_text(moment)}. The first {time!r} is "
            f"{moment_text(times.min())}. Give a later `as_of`."
        )
    return _without_rows(table, (times >= moment).to_numpy(), f"dated {moment_text(moment)} or later", spool)


def table_before(table: TypedTable, experiment: Experiment, name: str, spool: Spool) -> TypedTable:
    """Return a further table without its rows from `as_of` on, if it has its time column."""
    columns = table.profile.by_name
    times = matching_names(experiment.tables[name].time or "", columns)
    if not (experiment.as_of and times and columns[times[0]].kind == "date"):
        return table
    return before(table, times[0], experiment.as_of, spool)


def ended_before(table: TypedTable, keyed: KeyedTable, moment: datetime, spool: Spool) -> TypedTable:
    """Return a keyed table without the rows whose day or period had not ended by the moment."""
    if not keyed.is_dated_by_day:
        return table
    times = whole_column(table, str(keyed.time)).to_numpy("datetime64[us]")
    is_open = last_moments(keyed, times) >= np.datetime64(moment)
    why = f"whose {'period' if keyed.period else 'day'} had not ended by {moment_text(moment)}"
    if (is_open | np.isnat(times)).all():
        raise InputError(f"{table.profile.origin}: it has only rows {why}. Give a later `as_of`.")
    return _without_rows(table, is_open, why, spool)


def source_before_as_of(experiment: Experiment, source: TypedTable, spool: Spool) -> TypedTable:
    """Return the source as its `query` may see it: cut at `as_of`, if it already has a time column.

    That column is the experiment's `time`, or the `time` of a further table that is read from the same
    source.
    """
    columns = source.profile.by_name
    same_source_tables = [
        further for further in experiment.tables.values() if has_source_of(experiment, further)
    ]
    named = filter(None, [experiment.time, *(further.time for further in same_source_tables)])
    times = [
        name for given in named for name in matching_names(given, columns) if columns[name].kind == "date"
    ]
    return before(source, times[0], experiment.as_of, spool) if experiment.as_of and times else source


def known_rows(experiment: Experiment, table: TypedTable, spool: Spool) -> TypedTable:
    """Return the rows of a user's own table whose time and outcome both lie before `as_of`.

    With a `gap`, a row's outcome is taken to be known that long after its time.
    """
    if not (experiment.as_of and experiment.time):
        return table
    time = time_column(table.profile, experiment.time, "time")
    table = before(table, time, experiment.as_of, spool)
    if not experiment.gap:
        return table
    outcome_times = whole_column(table, time) + experiment.gap.offset
    is_open = (outcome_times > experiment.as_of).to_numpy()
    why = f"whose `gap` of {experiment.gap} had not passed by {moment_text(experiment.as_of)}"
    if is_open.all():
        raise InputError(
            f"{table.profile.origin}: no outcome was known yet, since it has only rows {why}. Give a later "
            "`as_of`."
        )
    return _without_rows(table, is_open, why, spool)


def _without_rows(table: TypedTable, is_left_out: np.ndarray, why: str, spool: Spool) -> TypedTable:
    """Return the table without the flagged rows, and with a note whose sentence ends in `why`."""
    if not is_left_out.any():
        return table
    note = Note(f"Left out {counted(int(is_left_out.sum()), 'row')} {why}.")
    kept = taken_rows(table, np.flatnonzero(~is_left_out), spool, [note])
    return replace(table, profile=kept.profile, chunks=kept.chunks, source_rows=kept.source_rows)
