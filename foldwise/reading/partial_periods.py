"""Finds the periods that are incomplete, where a forecast's `query` totals a log by period.

The totals cannot show that the log stops on a Friday, but the source's own dates do.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from foldwise.core.data.placeholder_dates import real_times
from foldwise.core.data.roles import matching_names
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.forecasting.log_outages import closed_days, outage_days
from foldwise.core.forecasting.opening_times import DAY
from foldwise.core.forecasting.panel import keys_as_text
from foldwise.core.forecasting.periods import Calendar, find_calendar
from foldwise.core.forecasting.series_outages import SeriesOutage, series_outages
from foldwise.core.forecasting.totals import whole_periods
from foldwise.core.table import SOURCE, Note, PartialPeriods, Table
from foldwise.core.wording import quoted
from foldwise.reading.amounts import amounts_in, refuse_earlier_sums
from foldwise.reading.blank_sums import totals_lost_to_blanks
from foldwise.reading.events.columns import taken_rows, whole_column, whole_table
from foldwise.reading.parsing.typed_table import TypedTable
from foldwise.reading.querying import Queried
from foldwise.reading.spool import Spool
from foldwise.reading.sql.execution import run_query
from foldwise.reading.sql.queries import Query, mentions
from foldwise.reading.sql.syntax import conjuncts, expression_text, joined_tables, table_alias


class DatedLog(NamedTuple):
    """The input whose rows a query may total, and the column that dates them."""

    table: str
    date: str


def with_partial_periods(experiment: Experiment, queried: Queried, spool: Spool) -> TypedTable:
    """Return the query's result, with `partial_periods` in its profile if the source shows any."""
    result = queried.result
    times = matching_names(experiment.time or "", result.profile.by_name)
    targets = matching_names(experiment.target or "", result.profile.by_name)
    if not (times and targets):
        return result
    series = [found for name in experiment.series for found in matching_names(name, result.profile.by_name)]
    profiles = {name: table.profile for name, table in queried.tables.items()}
    inputs = {name: table.profile.columns for name, table in queried.inputs.items()}
    amounts = amounts_in(targets[0], queried.query, inputs, result.profile)
    for table, amount in amounts:
        refuse_earlier_sums(experiment, profiles, table, amount.name)

    partial = None
    # Periods that cannot be read are refused later, with a message that names the cause.
    with suppress(InputError):
        logs = [] if experiment.period else _dated_logs(queried, times[0], [table for table, _ in amounts])
        keys = [*series, times[0]]
        for log in logs:
            totalled = next((each.name for table, each in amounts if table == log.table), None)
            partial = partial or _partial_periods(
                queried, keys, targets[0], log, totalled, spool, experiment.holidays
            )
        lost, notes = totals_lost_to_blanks(queried, amounts, keys, targets[0], experiment.period, spool)
        partial = _with_unknown_totals(partial, lost, notes)
    return replace(result, profile=replace(result.profile, partial_periods=partial))


def _with_unknown_totals(
    partial: PartialPeriods | None, keys: Sequence[tuple[str, ...]], notes: Sequence[Note]
) -> PartialPeriods | None:
    """Return what is known of the incomplete periods, with these totals and notes too."""
    if not notes:
        return partial
    partial = partial or PartialPeriods(is_first_partial=False, is_last_partial=False, notes=())
    return replace(partial, unknown_totals=(*partial.unknown_totals, *keys), notes=(*partial.notes, *notes))


def _dated_logs(queried: Queried, time: str, with_amounts: Sequence[str]) -> list[DatedLog]:
    """Return the inputs that may be the log, if the query reads one date of theirs.

    Those are the source, any table `with_amounts` that go into the target, and any that supplies the time.
    """
    periods = queried.result.profile.by_name[time]
    if not periods.made_from:
        return []
    logs = []
    for name, table in queried.inputs.items():
        columns = [column for column in table.profile.columns if column.kind == "date"]
        dates = [column.name for column in columns if column.name.lower() in queried.query.computes_with]
        if len(dates) > 1:
            dates = [date for date in dates if periods.comes_from([date])]
        if len(dates) == 1 and (name in (SOURCE, *with_amounts) or periods.comes_from(dates)):
            logs.append(DatedLog(name, dates[0]))
    return logs


def _partial_periods(
    queried: Queried,
    keys: Sequence[str],
    target: str,
    log: DatedLog,
    amount: str | None,
    spool: Spool,
    country: str | None,
) -> PartialPeriods | None:
    """Return which periods of the history are incomplete, or None if none is known to be.

    `keys` holds the result's series columns and then its time. `amount` is the log's column that is totalled.
    """
    *series, time = keys
    labels = _periods_with_values(queried.result, time, target)
    labelled = find_calendar(labels)
    if labelled.unit == "number":
        return None
    label_moments = labelled.moments(np.sort(labelled.numbers(labels)))
    calendars = [Calendar(labelled.unit, labelled.size, labelled.start)]
    if labelled.unit == "second" and labelled.size > DAY:  # A week may be labelled by its last day.
        calendars.append(Calendar(labelled.unit, labelled.size, labelled.start + DAY - labelled.size))

    rows = queried.inputs[log.table]
    log_times = whole_column(rows, log.date)
    moments = [*_dates_kept_by_filters(queried, log, spool), _distinct_moments(log_times)]
    findings = [_covered_in_part(moments, label_moments, calendar, time, country) for calendar in calendars]
    outages, notes = _outages_of_series(rows, log.date, amount, series, time, country)
    if not (any(findings) or notes):
        return None
    for calendar, partial in zip(calendars, findings, strict=True):
        # The query has this calendar's periods if it makes one period fewer without the last one's rows.
        last_start = calendar.moments(_period_numbers(label_moments, calendar))[-1]
        earlier_rows = taken_rows(rows, np.flatnonzero(log_times < last_start), spool)
        earlier = queried.result_with(log.table, earlier_rows, spool)
        if len(_periods_with_values(earlier, time, target)) == len(labels) - 1:
            cells = pd.concat(queried.result.batches(keys)).dropna(subset=time)
            cells = cells[~labelled.is_closed(cells[time])]
            periods = _period_numbers(labelled.moments(labelled.numbers(cells[time])), calendar)
            return _with_unknown_totals(partial, _touched_totals(cells, periods, outages, calendar), notes)
    return None


def _outages_of_series(
    log: Table, date: str, amount: str | None, series: Sequence[str], time: str, country: str | None
) -> tuple[list[SeriesOutage], list[Note]]:
    """Return what `series_outages` finds. The log counts as one series unless it has all their columns."""
    series = list(series) if set(series) <= log.profile.by_name.keys() else []
    names = dict.fromkeys([date, *series, *filter(None, [amount])])
    rows = whole_table(log, names)
    rows = rows.loc[real_times(rows[date]).index]
    seconds = rows[date].to_numpy("datetime64[s]").astype(np.int64)
    is_zero = (rows[amount] == 0).to_numpy() if amount else np.zeros(len(rows), dtype=bool)
    return series_outages(seconds, is_zero, rows[series], time, country)


def _touched_totals(
    cells: pd.DataFrame, periods: np.ndarray, outages: Sequence[SeriesOutage], calendar: Calendar
) -> list[tuple[str, ...]]:
    """Return the series and the time, as text, of each of the `cells` that an outage touches.

    `periods` has each cell's period in the calendar.
    """
    found: list[tuple[str, ...]] = []
    for outage in outages:
        lost = _period_numbers((outage.days * DAY).astype("datetime64[s]"), calendar)
        touched = keys_as_text(cells[np.isin(periods, lost)])
        found += touched[outage.holds(touched.iloc[:, :-1])].itertuples(index=False, name=None)
    return found


def _covered_in_part(
    candidates: Sequence[np.ndarray], labels: np.ndarray, calendar: Calendar, time: str, country: str | None
) -> PartialPeriods | None:
    """Return which of the periods with these ascending labels the source covers only in part, if any.

    `candidates` holds the source's distinct times under each filter, and lastly under none.
    """
    periods = _period_numbers(labels, calendar)
    first, last = periods[[0, -1]]
    # A filter that ends in other periods than the totals do serves another part of the query.
    for moments in candidates:
        source_first, source_last = _period_numbers(moments[[0, -1]], calendar)
        if (source_first, source_last) == (first, last):
            break
    first_whole, last_whole, notes = whole_periods(moments.astype(np.int64), calendar, time)
    is_first_partial = bool(source_first == first < first_whole)
    is_last_partial = bool(source_last == last > last_whole)

    def touched_by(days: np.ndarray) -> np.ndarray:
        return np.isin(periods, _period_numbers(days.astype("datetime64[D]").astype(labels.dtype), calendar))

    lost_days, outage_notes = outage_days(moments.astype(np.int64), time, country)
    is_in_outage = touched_by(lost_days)
    closures, closure_notes = closed_days(moments.astype(np.int64), time, country)
    has_closure = touched_by(closures).any()
    if not (is_first_partial or is_last_partial or is_in_outage.any() or has_closure):
        return None
    # The note on the last period is the one that warns.
    kept_notes = tuple(note for note in notes if (is_last_partial if note.warning else is_first_partial))
    if is_in_outage.any():
        kept_notes += tuple(outage_notes)
    if has_closure:
        kept_notes += tuple(closure_notes)
    in_outages = tuple(labels[is_in_outage].astype(np.int64).tolist())
    return PartialPeriods(is_first_partial, is_last_partial, kept_notes, in_outages)


def _period_numbers(moments: np.ndarray, calendar: Calendar) -> np.ndarray:
    """Return the number of the period that each moment falls in."""
    return np.floor(calendar.positions(moments)).astype(np.int64)


def _dates_kept_by_filters(queried: Queried, log: DatedLog, spool: Spool) -> Iterator[np.ndarray]:
    """Yield the log's distinct times that pass each of the query's filters on that column alone.

    A filter such as `WHERE day <= '2024-06-27'` cuts a week short, as an early export does.
    """
    name = log.date
    is_redefined = name.lower() in dict(queried.query.definitions)
    for select in queried.query.all_nodes:
        terms = [term for term in conjuncts(select.get("where_clause")) if mentions(term) == {name.lower()}]
        if not terms:
            continue
        tables = joined_tables(select["from_table"])
        scans = [table for table in tables if table.get("table_name", "").lower() == log.table.lower()]
        if is_redefined and not scans:
            continue
        alias = table_alias((scans or tables)[0]) or log.table
        condition = " AND ".join(f"({expression_text(term)})" for term in terms)
        sql = f"SELECT DISTINCT {quoted(name)} FROM {quoted(log.table)} AS {quoted(alias)} WHERE {condition}"
        try:
            kept = run_query(Query.parse(sql), queried.source, spool, {}, tables=queried.tables)
        except InputError:  # The filter reads a CTE, or keeps no row.
            continue
        moments = _distinct_moments(whole_column(kept, name))
        if len(moments):
            yield moments


def _distinct_moments(times: pd.Series) -> np.ndarray:
    """Return the distinct times in ascending order, without blanks and placeholder dates."""
    return np.unique(real_times(times).to_numpy("datetime64[s]"))


def _periods_with_values(table: Table, time: str, target: str) -> pd.Series:
    """Return the distinct cells of the time column, among the rows that have a target."""
    return whole_column(table, time)[whole_column(table, target).notna()].dropna().drop_duplicates()
