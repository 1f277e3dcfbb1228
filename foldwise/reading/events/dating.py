"""Finds what a keyed table's times stand for: instants, whole days, or the periods that they start.

An event reaches a row's features only after the last moment at which it may have happened.
"""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import pdtrc

from foldwise.core.data.clocks import MINUTES_PER_DAY, offset_column, offset_columns
from foldwise.core.data.roles import named_like_an_id
from foldwise.core.events import HOURS_AHEAD, KeyedTable
from foldwise.core.span import Span
from foldwise.core.table import Table
from foldwise.reading.events.columns import rows_of, some_values

ONE_DAY = Span(1, "day")
ONE_MONTH = Span(1, "month")
MICROSECOND = np.timedelta64(1, "us")
# With this share of its times at midnight, a table holds dates. One with readings every 12 hours has half.
MIDNIGHT_SHARE = 0.6
# With fewer, midnight must be this many times as common as the times beside it, and significantly so.
EXCESS_RATIO = 1.5
EXCESS_P_VALUE = 1e-4
SCHEDULE_HOURS = (12, 8, 6, 4, 3, 2)
SCHEDULED_SHARE = 0.9

# The longest come first, since the start of a quarter is also that of a month.
MONTHS = (Span(1, "year"), *(Span(count, "month") for count in (6, 3, 2, 1)))
WEEKS = tuple(Span(count, "week") for count in (4, 2, 1))
NAMED_AS_AN_END = r"((?<![A-Za-z])(end|END)|End)(?i:ing|ed)?(?![a-z])"  # Such as week_ending, or WeekEnd.
PERIOD_SHARE = 0.99
# Corrections do not make a table of totals one of events. Their dates have under this share of a total's
# rows, and the totals keep at least these shares of the table. Events often crowd on one day of the week.
CORRECTION_RATIO = 0.1
LEAST_MONTHLY_SHARE = 0.5
LEAST_WEEKLY_SHARE = 0.9
# Totals come for nearly every period. Races on Sundays do not, nor do a few Mondays by chance.
FEWEST_WEEKS = 4
FILLED_SHARE = 0.75
# Totals may be dated on a day inside their month, such as the 15th. A later day is taken for the month's end.
LAST_INNER_DAY = 27
LAST_WORKING_DAYS = 5  # A month's last working day is one of its last five, even at Easter.
FEWEST_INNER_DATES = 3
FEWEST_MOVING_DATES = 6  # It takes more dates where the day moves, as a first working day does.


def with_dating(keyed: KeyedTable, table: Table, declared: Span | None, *, is_for_label: bool) -> KeyedTable:
    """Return the keyed table with the fields that say what its times stand for.

    `declared` is the table's `period` setting, and the label is computed from it if `is_for_label`.
    """
    if not keyed.time or (declared and not declared.count):
        return keyed
    offsets, dates = _dates(table, keyed.time)
    may_be_starts = offsets and not re.search(NAMED_AS_AN_END, keyed.time)
    period = declared or (_period_of_totals(keyed, table, dates, _started_period) if may_be_starts else None)
    if period and period != ONE_DAY:
        midnights = (0,) if is_for_label else offsets
        return replace(keyed, is_dated_by_day=True, midnights=midnights or (0,), period=period)
    if declared:
        offsets = tuple(sorted({0, *table.profile.by_name[keyed.time].offsets}))
    if is_for_label:
        # Cutoffs split a local day. Its events go either to the label or to the features, and so cannot leak.
        offsets = (0,) if 0 in offsets else ()
    return replace(keyed, is_dated_by_day=bool(offsets), midnights=offsets)


def period_ended_by_dates(keyed: KeyedTable, table: Table) -> Span | None:
    """Return the period of which nearly all the table's plain dates are the last days, if there is one."""
    if keyed.resolution != ONE_DAY:
        return None
    _, rows_by_date = _dates(table, str(keyed.time))
    return _period_of_totals(keyed, table, rows_by_date, _ended_period)


def _period_of_totals(
    keyed: KeyedTable,
    table: Table,
    rows_by_date: pd.Series,
    find: Callable[[pd.Series, int], Span | None],
) -> Span | None:
    """Return the period that `find` gives for all the table's times, or for all but those of corrections.

    Corrections lie on dates with far fewer rows than the totals' dates have. So do the purchases between
    fixed fees, but a fee holds no news of its period.
    """
    n_times = table.profile.n_rows - table.profile.by_name[str(keyed.time)].missing
    period = find(rows_by_date, n_times)
    if period or rows_by_date.empty:
        return period
    usual_rows = np.quantile(rows_by_date, 0.5, weights=rows_by_date, method="inverted_cdf")
    full_dates = rows_by_date[rows_by_date >= CORRECTION_RATIO * usual_rows]
    period = find(full_dates, full_dates.sum())
    if not period:
        return None
    least_share = LEAST_MONTHLY_SHARE if period.follows_calendar else LEAST_WEEKLY_SHARE
    if full_dates.sum() >= least_share * n_times and _amounts_vary(keyed, table, full_dates.index):
        return period
    return None


def _amounts_vary(keyed: KeyedTable, table: Table, dates: pd.Index) -> bool:
    """Return whether, on these dates, some amount mostly differs from its entity's amount before."""
    time = str(keyed.time)
    amounts = [
        column.name
        for column in table.profile.columns
        if column.kind == "numeric" and column.name != keyed.key
        if not (column.counter or named_like_an_id(column.name))
    ]
    rows = rows_of(table, keyed.key, some_values(table, keyed.key), [keyed.key, time, *amounts])
    days = pd.Index(period_starts(ONE_DAY, rows[time].to_numpy("datetime64[us]")))
    by_entity = rows[days.isin(dates)].sort_values([time, *amounts]).groupby(keyed.key, observed=True)
    return any(by_entity[name].diff().abs().median() > 0 for name in amounts)


def _started_period(rows_by_date: pd.Series, n_times: int) -> Span | None:
    return _period_of(_as_firsts(_without_holiday_delays(rows_by_date)), n_times)


def _ended_period(rows_by_date: pd.Series, n_times: int) -> Span | None:
    dates = pd.DatetimeIndex(rows_by_date.index)
    period = _period_of(rows_by_date.set_axis(dates + ONE_DAY.offset), n_times)
    if period:
        return period
    # Moved on by a few days, each month's last working day lies in the first week of the next.
    is_late = dates.days_in_month - dates.day < LAST_WORKING_DAYS
    if rows_by_date[is_late].sum() < PERIOD_SHARE * n_times:
        return None
    return _period_of(
        _as_firsts(rows_by_date.set_axis(dates + pd.Timedelta(days=LAST_WORKING_DAYS))), n_times
    )


def last_moments(keyed: KeyedTable, times: np.ndarray) -> np.ndarray:
    """Return the last moment at which each event may have happened, given the times as datetime64[us]."""
    if keyed.period:
        ends = pd.DatetimeIndex(period_starts(keyed.period, times)) + keyed.period.offset
        return ends.to_numpy("datetime64[us]") + np.timedelta64(keyed.minutes_behind, "m") - MICROSECOND
    if not keyed.is_dated_by_day:
        return times
    is_date = np.full(len(times), not keyed.midnights)
    for offset in keyed.midnights:
        is_date |= _is_midnight(times + np.timedelta64(offset, "m"))
    return np.where(is_date, times + np.timedelta64(1, "D") - MICROSECOND, times)


def seen_at(keyed: KeyedTable, times: np.ndarray) -> np.ndarray:
    """Return the times as of which rows with these times, as datetime64[us], see the table.

    A table of months is seen as of the start of the row's month. No row arrives after that, and a span that
    was counted back from a later day would hold now one month more, and now one fewer.
    """
    if not keyed.has_months:
        return times
    behind = np.timedelta64(keyed.minutes_behind, "m")
    return (times - behind).astype("datetime64[M]").astype("datetime64[us]") + behind


def period_starts(period: Span, times: np.ndarray) -> np.ndarray:
    """Return the midnight in UTC at which each time's period starts. Months start on their first day."""
    dates = times + np.timedelta64(HOURS_AHEAD, "h")
    unit = "M" if period.follows_calendar else "D"
    return dates.astype(f"datetime64[{unit}]").astype("datetime64[us]")


def phases(period: Span, starts: pd.DatetimeIndex) -> np.ndarray:
    """Return a number for each date, which is equal for dates that lie whole periods apart."""
    unit = "M" if period.follows_calendar else "D"
    length = period.months if period.follows_calendar else round(period.days)
    return starts.to_numpy(f"datetime64[{unit}]").astype(np.int64) % length


def _is_midnight(times: np.ndarray) -> np.ndarray:
    return times == times.astype("datetime64[D]")


def _dates(table: Table, time: str) -> tuple[tuple[int, ...], pd.Series]:
    """Return the offsets from UTC at which midnights are plain dates, and the number of rows of each date.

    A time may be a midnight in UTC or in the zone that it names, so both clocks are tested.
    """
    offset_names = offset_columns([table.profile.by_name[time]])
    by_minute = np.zeros((2, MINUTES_PER_DAY), np.int64)  # The times on a whole minute, by each clock.
    midnight_offsets: list[set[int]] = [set(), set()]
    rows_by_date: Counter[pd.Timestamp] = Counter()
    n_times = 0
    for batch in table.batches([time, *offset_names]):
        filled = batch[batch[time].notna()]
        n_times += len(filled)
        in_utc = np.zeros(len(filled), np.int64)
        written = [filled[offset_column(time)].fillna(0).to_numpy(np.int64)] if offset_names else []
        times = filled[time].to_numpy("datetime64[us]")
        is_date = np.zeros(len(filled), bool)
        for place, offsets in enumerate([in_utc, *written]):
            clock = times + offsets.astype("timedelta64[m]")
            minutes = clock.astype("datetime64[m]")
            minute_of_day = minutes[minutes == clock].astype(np.int64) % MINUTES_PER_DAY
            by_minute[place] += np.bincount(minute_of_day, minlength=MINUTES_PER_DAY)
            is_midnight = _is_midnight(clock)
            midnight_offsets[place].update(np.unique(offsets[is_midnight]).tolist())
            is_date |= is_midnight
        rows_by_date.update(pd.Series(period_starts(ONE_DAY, times[is_date])).value_counts().to_dict())
    found = {
        offset
        for counts, offsets in zip(by_minute, midnight_offsets, strict=True)
        if _has_excess_of_midnights(counts, n_times)
        for offset in offsets
    }
    return tuple(sorted(found)), pd.Series(rows_by_date, dtype=np.int64).sort_index()


def _has_excess_of_midnights(by_minute: np.ndarray, n_times: int) -> bool:
    """Return whether midnights are far commoner than the other times make likely.

    `by_minute` counts the times that fall exactly on each minute of the day. Midnight is compared with the
    hour before and the hour after it or, in readings every few hours, with the readings beside it.
    """
    n_midnights = by_minute[0]
    n_others = n_times - n_midnights
    if n_midnights >= MIDNIGHT_SHARE * n_times:
        return True
    schedules = (60 * hours for hours in SCHEDULE_HOURS)
    step = next((each for each in schedules if by_minute[each::each].sum() >= SCHEDULED_SHARE * n_others), 60)
    beside = (by_minute[step] + by_minute[-step]) / 2
    # In a small table the times beside midnight may be empty by chance, the more so if times are rounded.
    resolution = np.gcd.reduce([MINUTES_PER_DAY, *np.flatnonzero(by_minute)])
    if_uniform = by_minute[1:].sum() * resolution / MINUTES_PER_DAY
    expected = beside + min(if_uniform, 1 + np.sqrt(beside))
    return bool(n_midnights > EXCESS_RATIO * expected and pdtrc(n_midnights - 1, expected) < EXCESS_P_VALUE)


def _as_firsts(rows_by_date: pd.Series) -> pd.Series:
    """Return the rows of each date, moved to the months' firsts if nearly all are on one day of each month.

    That day is fixed, or moves within a week, as the first working day and the second Tuesday do.
    """
    dates = pd.DatetimeIndex(rows_by_date.index)
    for width, fewest in ((1, FEWEST_INNER_DATES), (7, FEWEST_MOVING_DATES)):
        for first in range(1, LAST_INNER_DAY - width + 2):
            inside = rows_by_date[(dates.day >= first) & (dates.day < first + width)]
            if len(inside) < fewest or inside.sum() < PERIOD_SHARE * rows_by_date.sum():
                continue
            firsts = pd.DatetimeIndex(inside.index).to_period("M").to_timestamp()
            if firsts.is_unique:
                return inside.set_axis(firsts)
    return rows_by_date


def _without_holiday_delays(rows_by_date: pd.Series) -> pd.Series:
    """Return the rows of each date, with those that stand a day late for their usual weekday moved back."""
    dates = pd.DatetimeIndex(rows_by_date.index)
    sizes = np.bincount(dates.day_of_week, minlength=7)
    if sizes.max() < FILLED_SHARE * len(dates):
        return rows_by_date
    is_late = dates.day_of_week == (sizes.argmax() + 1) % 7
    moved = dates.where(~is_late, dates - ONE_DAY.offset)
    return rows_by_date.set_axis(moved) if moved.is_unique else rows_by_date


def _period_of(rows_by_date: pd.Series, n_times: int) -> Span | None:
    """Return the period that nearly all the times start, if there is one."""
    if len(rows_by_date) < 2:
        return None
    dates = pd.DatetimeIndex(rows_by_date.index)
    for period in (*MONTHS, *WEEKS):
        # A week may start on any day.
        is_first_day = dates.day == 1 if period.follows_calendar else np.full(len(dates), True)
        phase = phases(period, dates)
        commonest = np.bincount(phase, rows_by_date * is_first_day).argmax()
        starts = rows_by_date[is_first_day & (phase == commonest)]
        if len(starts) < 2 or starts.sum() < PERIOD_SHARE * n_times:
            continue
        is_next = starts.index[1:] == starts.index[:-1] + period.offset
        has_enough = period.follows_calendar or len(starts) >= FEWEST_WEEKS
        # Dates are hardly ever all firsts by chance, so months need not follow each other.
        if period == ONE_MONTH or (has_enough and is_next.mean() >= FILLED_SHARE):
            return period
    return None
