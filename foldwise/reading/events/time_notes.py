"""Writes the notes on the times of a keyed table, and of the rows that it is joined to."""

from collections.abc import Iterator, Mapping

import pandas as pd

from foldwise.core.events import KeyedTable
from foldwise.core.monitoring.drift.further_tables import AllowedSilence
from foldwise.core.span import moment_text
from foldwise.core.table import Column, Note, StoppedTable, Table
from foldwise.core.wording import counted, listing
from foldwise.reading.events.extent import TableExtent

# A table has stopped if its last event precedes the newest row by both a time and a share of its history.
SHORTEST_SILENCE = pd.Timedelta(days=35)
SILENT_SHARE = 0.2


def dated_table_notes(
    keyed: KeyedTable, table: Table, extent: TableExtent, times: pd.Series, *, is_declared: bool
) -> Iterator[Note]:
    """Yield notes on a table with times, given the rows' `times` and whether its `period` is set."""
    name = repr(keyed.name)
    first = moment_text(extent.first)
    last = moment_text(extent.last)
    n_blank = table.profile.by_name[str(keyed.time)].missing
    if n_blank:
        message = (
            f"Left out {counted(n_blank, 'row')} of {name} with a blank time {keyed.time!r}. "
            "Such a row cannot be placed before or after a cutoff."
        )
        yield Note(message, warning=True)
    n_strays = extent.n_early_strays + extent.n_late_strays
    if n_strays:
        message = (
            f"The table {name} has {counted(n_strays, 'row')} dated far outside the range of the others, "
            f"{first} to {last}. Such rows are ignored when choosing the cutoffs and finding the end of the "
            f"data. Check their {keyed.time!r}."
        )
        yield Note(message, warning=True)
    if extent.outages:
        longest, *others = sorted(extent.outages, key=lambda outage: -outage.n_days)
        also = f" Nor has it any {listing([outage.stretch for outage in others], most=3)}." if others else ""
        message = (
            f"The table {name} {longest.clause}.{also} That reads as a time in which nothing happened. "
            "Check that the table is complete."
        )
        yield Note(message, warning=True)
    if times.max() <= extent.first:
        message = (
            f"The table {name} gives no features, because it starts on {first} and the newest row's time is "
            f"{moment_text(times.max())}. Check the dates of both."
        )
        yield Note(message, warning=True)
    if times.max() - extent.end > max(SHORTEST_SILENCE, SILENT_SHARE * (extent.last - extent.first)):
        message = (
            f"The table {name} ends on {last}, long before the newest row's time, "
            f"{moment_text(times.max())}. The features of later rows assume that nothing has happened "
            "since. Check that the table is complete."
        )
        yield Note(message, warning=True)
    rows_have_time_of_day = (times.dropna() != times.dropna().dt.normalize()).any()
    if keyed.period:
        yield Note(
            f"Each date in the table {name} is taken to stand for a period of {keyed.period}. A row counts "
            "only from its period's end, because it may hold the period's totals. If the rows are known on "
            f"their date, as a balance or a payment is, set tables.{keyed.name}.period to day or instant."
        )
    elif rows_have_time_of_day and keyed.is_dated_by_day:
        yield Note(
            f"The table {name} has dates without a time of day. Each event at midnight counts from the next "
            "day, because it may have happened after a row of the same day. If those times are exact, set "
            f"tables.{keyed.name}.period to instant."
        )
    elif rows_have_time_of_day and extent.has_only_dates and not is_declared:
        message = (
            f"The table {name} has dates without a time of day, and this version counts each event from the "
            "start of its day. A row may therefore see events that happened later that day. "
            "Train again to prevent that."
        )
        yield Note(message, warning=True)


def late_row_notes(
    keyed: KeyedTable, extent: TableExtent, times: pd.Series, silence: AllowedSilence
) -> Iterator[Note]:
    """Yield a warning if rows to be scored lie further past the table's end than its longest pause."""
    is_too_late = times > extent.last + pd.Timedelta(days=silence.days)
    has_stopped = is_too_late.any() and (extent.last - pd.Timestamp(0)).days < silence.final_day
    is_late = times > extent.end + pd.Timedelta(days=extent.longest_pause + 1)
    if has_stopped:
        is_late |= is_too_late
    if is_late.any():
        message = (
            f"The table {keyed.name!r} ends on {moment_text(extent.last)}, well before the time of "
            f"{counted(int(is_late.sum()), 'row')}, such as {moment_text(times.max())}. Their features "
            "assume that nothing has happened since. Check that the table is up to date."
        )
        yield (StoppedTable if has_stopped else Note)(message, warning=True)


def recent_outage_notes(keyed: KeyedTable, extent: TableExtent, times: pd.Series) -> Iterator[Note]:
    """Yield a warning for each outage that ended less than its own length before a row that is scored."""
    for outage in (outage for outage in extent.outages if not outage.may_be_closure):
        first = pd.Timestamp(outage.first, unit="D")
        n_rows = int(times.between(first, first + pd.Timedelta(days=2 * outage.n_days)).sum())
        if n_rows:
            message = (
                f"The table {keyed.name!r} has no rows {outage.stretch}, just before the time of "
                f"{counted(n_rows, 'row')}. If events are missing, those rows look less active than they are."
            )
            yield Note(message, warning=True)


def undated_table_notes(keyed: KeyedTable, table: Table) -> Iterator[Note]:
    """Yield a warning for a table that has dates but no `time`, where the rows have one."""
    dates = [column.name for column in table.profile.columns if column.kind == "date"]
    if dates:
        message = (
            f"The table {keyed.name!r} has no `time`, so all its rows count at every time. Later events may "
            f"therefore leak into the features. If {dates[0]!r} says when each event happened, set "
            f"tables.{keyed.name}.time to it."
        )
        yield Note(message, warning=True)


def zone_notes(times: Mapping[str, Column]) -> Iterator[Note]:
    """Yield a warning if times without a zone meet times outside UTC, given each table's time column."""
    zoned = [name for name, column in times.items() if any(column.offsets)]
    unzoned = [name for name, column in times.items() if not column.offsets or column.unzoned]
    if zoned and unzoned:
        message = (
            f"Times in {listing(zoned)} have a zone, and some or all in {listing(unzoned)} have none. Times "
            "without a zone are assumed to be in UTC. If they are local, add their zone in a `query`, for "
            "example with timezone('Europe/Berlin', ordered_at)."
        )
        yield Note(message, warning=True)
