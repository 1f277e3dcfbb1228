"""Finds a further table that is cut short, or that has stopped arriving.

The rows that are built from it need not show that: an order that is missing only makes a count lower.
Times are whole days since 1970.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foldwise.core.data.features import as_numbers
from foldwise.core.data.outages import FEWEST_EXPECTED, find_outages, longest_usual_pause, outages_since
from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.drift.thresholds import BROKEN_ROWS, FEWER_ROWS
from foldwise.core.span import day_text
from foldwise.core.table import TableSummary

# The past of a dated table should stay as it was. These are shares of the rows that it had.
FEWER_EVENTS = 0.98
BROKEN_EVENTS = 0.9
MORE_EVENTS = 1.5
# A stretch that has lost all its rows counts from this many, and from this share of the table.
FEWEST_IN_A_HOLE = 20
LEAST_HOLE = 0.01
LEAST_ARRIVAL_RATIO = 1 / 3
# Scoring stops at a table that has been silent for this many of its longest pauses, and for longer than a
# break at Christmas lasts.
SILENT_PAUSES = 3
FEWEST_SILENT_DAYS = 21
NEWEST_QUANTILE = 0.999  # The quantile that stands for the newest row, so that a mistyped year does not.


@dataclass(frozen=True)
class AllowedSilence:
    """How long before a row that is scored a dated table may end."""

    days: int
    # Any end from this day on will do, for a table that had stopped by the time of training.
    final_day: float = np.inf


def further_table_changes(old: Evidence, new: Evidence) -> list[Change]:
    """Return how the candidate's further tables fall short of the champion's."""
    changes = []
    faults = _changes(
        old.data.profile.tables, new.data.profile.tables, newest_training_row(old), newest_training_row(new)
    )
    for name, change in faults:
        before, now = (evidence.experiment.tables[name] for evidence in (old, new))
        if before.definition != now.definition:
            change = replace(change, text=f"{change.text} (its settings have changed too)", broken=False)
        changes.append(change)
    return changes


def since_training(evidence: Evidence, tables: Sequence[TableSummary]) -> list[Change]:
    """Return how the tables, as scoring has just read them, fall short of training's.

    One without a time is never broken here, since it may rightly hold only the rows that are being scored.
    """
    dated = {table.name for table in tables if table.days}
    changes = _changes(evidence.data.profile.tables, tables, newest_training_row(evidence), None)
    return [replace(change, broken=change.broken and name in dated) for name, change in changes]


def allowed_silence(evidence: Evidence, name: str) -> AllowedSilence:
    """Return how early this dated table may end, given its pauses and its lag behind the rows in training."""
    table = next(each for each in evidence.data.profile.tables if each.name == name)
    outages = [outage for outage in find_outages(_by_day(table)) if not outage.may_be_closure]
    pauses = np.diff(table.days)[~np.isin(table.days[1:], [outage.last + 1 for outage in outages])]
    allowed = max(FEWEST_SILENT_DAYS, SILENT_PAUSES * int(pauses.max(initial=0)))
    label = evidence.experiment.label
    clocks = [each for each in evidence.data.profile.tables if label and each.name == label.table]
    lag = max(_latest_time(clocks, newest_training_row(evidence)) - table.days[-1], 0)
    if lag > allowed:
        return AllowedSilence(allowed, table.days[-1] - allowed)
    return AllowedSilence(allowed + int(lag))


def _changes(
    old: Sequence[TableSummary], new: Sequence[TableSummary], old_row: float | None, new_row: float | None
) -> Iterator[tuple[str, Change]]:
    """Yield each table's worst fault. `old_row` and `new_row` are the times of the newest training rows."""
    earlier = {table.name: table for table in old}
    old_clock = _latest_time(old, old_row)
    new_clock = _latest_time(new, new_row)
    for now in new:
        before = earlier.get(now.name)
        if before is None:
            continue
        if before.days and now.days:
            silence = _fallen_behind(before, now, (old_clock, new_clock), (old_row, new_row))
            found = [
                _largest_hole(before, now),
                _changed_past(before, now),
                silence,
                _slowed_arrivals(before, now),
            ]
            outages = outages_since(before.days, _by_day(now))
            found += [Change(None, outage.clause, broken=True) for outage in outages]
        else:
            found = [_fewer_rows(before, now)]
        faults = list(filter(None, found))
        if faults:
            fault = max(faults, key=lambda change: change.broken)
            yield now.name, replace(fault, text=f"the table {now.name} {fault.text}")


def newest_training_row(evidence: Evidence) -> float | None:
    """Return the time of the newest training row in days, or None if the rows have no dates."""
    times = evidence.sample.frame.get(evidence.experiment.time)
    if times is None or times.dtype.kind != "M" or times.isna().all():
        return None
    return float(np.nanquantile(as_numbers(times), NEWEST_QUANTILE, method="lower"))


def _latest_time(tables: Sequence[TableSummary], newest_row: float | None) -> float:
    """Return the latest time that any of the data reach."""
    ends = [table.days[-1] for table in tables if table.days]
    return max([*ends, -np.inf if newest_row is None else newest_row])


def _by_day(table: TableSummary) -> pd.Series:
    return pd.Series(table.rows_by_day, table.days)


def _fewer_rows(before: TableSummary, now: TableSummary) -> Change | None:
    if now.n_rows >= FEWER_ROWS * before.n_rows:
        return None
    text = f"has {now.n_rows:,} rows, and had {before.n_rows:,}"
    return Change(None, text, broken=now.n_rows < BROKEN_ROWS * before.n_rows)


def _shared_past(before: TableSummary, now: TableSummary) -> pd.Series:
    """Return the earlier table's rows by day, over the days that the later one should still hold.

    An export may drop as much of its start as it gains at its end, give or take a month.
    """
    advance = now.days[-1] - before.days[-1]
    allowed = advance + 31 if advance > 0 else 0
    return _by_day(before).loc[min(now.days[0], before.days[0] + allowed) :]


def _largest_hole(before: TableSummary, now: TableSummary) -> Change | None:
    """Return a Change for the largest stretch, at either end or between, that has lost all its rows."""
    past = _shared_past(before, now)
    lost = past[~past.index.isin(now.days)]
    if lost.empty:
        return None
    stretches = lost.groupby(np.searchsorted(now.days, lost.index))
    hole = stretches.get_group(stretches.sum().idxmax())
    if hole.sum() < max(FEWEST_IN_A_HOLE, LEAST_HOLE * before.n_rows):
        return None
    stretch = f"from {day_text(hole.index[0])} to {day_text(hole.index[-1])}"
    text = f"has no rows {stretch}, where it had {hole.sum():,}"
    return Change(None, text, broken=True)


def _changed_past(before: TableSummary, now: TableSummary) -> Change | None:
    """Return a Change if the days that both tables cover now hold markedly fewer or more rows."""
    # The earlier table's last day may have been unfinished.
    last = before.days[-1] - 1
    had = _shared_past(before, now).loc[:last]
    if had.empty:
        return None
    has = int(_by_day(now).loc[had.index[0] : last].sum())
    share = has / had.sum()
    if FEWER_EVENTS <= share < MORE_EVENTS:
        return None
    text = f"has {has:,} rows from {day_text(had.index[0])} to {day_text(last)}, where it had {had.sum():,}"
    return Change(None, text, broken=bool(share < BROKEN_EVENTS))


def _fallen_behind(
    before: TableSummary,
    now: TableSummary,
    clocks: tuple[float, float],
    newest_rows: tuple[float | None, float | None],
) -> Change | None:
    """Return a Change if the table has fallen behind the other data. Each pair is of then and of now.

    It is broken once training rows are dated past its end, since their features would take no data for no
    events. A table that had ended by the champion's rows already is no news.
    """
    allowed = longest_usual_pause(before.days)
    old_clock, new_clock = clocks
    old_row, new_row = newest_rows
    old_end = before.days[-1]
    new_end = now.days[-1]
    was_passed = old_row is not None and old_row - old_end > allowed
    is_passed = new_row is not None and new_row - new_end > allowed
    old_lag = old_clock - old_end
    new_lag = new_clock - new_end
    if new_end > old_end:
        is_behind = new_lag > old_lag + allowed
    else:
        is_behind = new_lag > max(old_lag, allowed) and not was_passed
    is_broken = is_passed and not was_passed
    if not (is_behind or is_broken):
        return None
    text = f"has had no row since {day_text(new_end)}, though the other data go on to {day_text(new_clock)}"
    return Change(None, text, bool(is_broken))


def _slowed_arrivals(before: TableSummary, now: TableSummary) -> Change | None:
    """Return a Change if the new days have far fewer rows than the same weekdays had before them."""
    first = before.days[-1] + 1
    last = now.days[-1] - 1
    if last < first:
        return None
    shift = 7 * ((last - first) // 7 + 1)  # Whole weeks, so that the weekdays are the same.
    rows = _by_day(now)
    has = int(rows.loc[first:last].sum())
    expected = int(rows.loc[first - shift : last - shift].sum())
    if expected < FEWEST_EXPECTED or has >= LEAST_ARRIVAL_RATIO * expected:
        return None
    period = f"from {day_text(first)} to {day_text(last)}"
    return Change(None, f"has only {has:,} rows {period}, down from {expected:,} in an equal period before")
