"""Totals a log's rows for each series and day, week or month, as the setting `period` asks."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.forecasting.blank_totals import blanks_note, periods_with_lost_values
from foldwise.core.forecasting.log_outages import closed_days, outage_days
from foldwise.core.forecasting.opening_times import DAY, MONDAY, WEEK
from foldwise.core.forecasting.panel import keys_as_text
from foldwise.core.forecasting.period_labels import DIGIT_WEEKS, read_periods
from foldwise.core.forecasting.periods import Calendar
from foldwise.core.forecasting.series_outages import series_outages
from foldwise.core.table import Note
from foldwise.core.wording import counted

CALENDARS = {
    "day": Calendar("second", DAY, 0),
    "week": Calendar("second", WEEK, MONDAY),
    "month": Calendar("month", 1, 0),
}
MOST_CELLS = 50_000_000
WEEKS_COMPARED = 26
# The rest of a period is missing if the same span of earlier weeks had rows at this many different times,
# or is a day or more and had rows this often.
MANY_TIMES = 5
NEARLY_ALWAYS = 0.9
LEAST_SHARE_MISSING = 0.02
# Rows are strays if they are this few, beyond a silence that is this many times any other.
STRAY_SHARE = 0.01
LONG_SILENCE = 10


def period_starts(column: pd.Series, calendar: Calendar) -> pd.Series:
    """Return the start of the period that each cell's time falls in."""
    periods = _period_numbers(_seconds(column, calendar), calendar)
    return pd.Series(calendar.moments(periods), column.index, name=column.name)


def in_time_order(rows: pd.DataFrame, time: str, known: Sequence[str]) -> pd.DataFrame:
    """Return the rows sorted so that a period's first level of a known category is its earliest."""
    categories = [name for name in known if rows[name].dtype.kind != "f"]
    return rows.sort_values([time, *categories]) if categories else rows


def known_by_period(rows: pd.DataFrame, keys: Sequence[str], known: Sequence[str]) -> pd.DataFrame:
    """Return each group's mean of a known number and first level of a known category, indexed by `keys`."""
    groups = rows.groupby(list(keys), dropna=False)
    how = {name: "mean" if rows[name].dtype.kind == "f" else "first" for name in known}
    return groups.agg(how) if how else pd.DataFrame(index=groups.size().index)


def total_by_period(
    rows: pd.DataFrame, experiment: Experiment, lagged: Sequence[str], ends_in_outcomes: bool = False
) -> tuple[pd.DataFrame, list[Note], bool]:
    """Return a row for each series and period, notes on what was done, and whether the log ends mid-period.

    A series has a total of 0 in each period without a row, from its first row to the log's last whole period.
    The periods that an outage touches have no total, nor have those with far more blank
    targets than usual. A few rows far from the others are refused, unless the log `ends_in_outcomes`.
    """
    time = str(experiment.time)
    target = str(experiment.target)
    calendar = CALENDARS[str(experiment.period)]
    seconds = _seconds(rows[time], calendar)
    has_value = rows[target].notna().to_numpy()
    times = np.unique(seconds[has_value])
    if not ends_in_outcomes:
        _refuse_strays(times, calendar, time)
    first, last, notes = whole_periods(times, calendar, time)
    lost_days, outage_notes = outage_days(seconds[has_value], time, experiment.holidays)
    unknown = _period_numbers(lost_days * DAY, calendar)
    _, closure_notes = closed_days(seconds[has_value], time, experiment.holidays)
    filled = rows[has_value]
    is_zero = (filled[target] == 0).to_numpy()
    series = filled[list(experiment.series)]
    outages, series_notes = series_outages(seconds[has_value], is_zero, series, time, experiment.holidays)
    notes += outage_notes + closure_notes + series_notes

    rows = in_time_order(rows.assign(**{time: seconds}), time, experiment.known)
    rows[time] = _period_numbers(rows[time].to_numpy(), calendar)
    rows = rows[rows[time] >= first]
    keys = [*experiment.series, time]
    summed = [target, *lagged]
    totals = known_by_period(rows, keys, experiment.known)
    totals[summed] = rows.groupby(keys, dropna=False)[summed].sum(min_count=1).to_numpy()
    totals = totals.reset_index()
    totals.loc[totals[time] > last, summed] = np.nan

    empty = _empty_periods(totals, experiment, last).assign(**dict.fromkeys(summed, 0.0))
    is_lost, blank_notes = _totals_lost_to_blanks(rows, totals, experiment, last)
    totals.loc[is_lost, target] = np.nan
    n_filled = len(totals)
    totals = pd.concat([totals, empty], ignore_index=True).sort_values(keys)
    # An empty period keeps the known values of the one before. A blank would give its total of 0 away.
    latest_filled = np.maximum.accumulate(np.where(totals.index < n_filled, np.arange(len(totals)), 0))
    was_empty = totals.index >= n_filled
    totals = totals.reset_index(drop=True)
    for name in experiment.known:
        totals[name] = totals[name].array[latest_filled]
    is_unknown = totals[time].isin(unknown)
    for outage in outages:
        touched = totals[totals[time].isin(_period_numbers(outage.days * DAY, calendar))]
        is_unknown[touched.index[outage.holds(keys_as_text(touched[list(experiment.series)]))]] = True
    totals.loc[is_unknown, summed] = np.nan
    totals[time] = calendar.moments(totals[time].to_numpy())
    n_zeros = int((was_empty & ~is_unknown).sum())
    message = f"Totalled {counted(len(rows), 'row')} by {calendar.name}."
    if n_zeros:
        message += f" In {counted(n_zeros, calendar.name)} a series has no row, so its total is 0."
    notes.append(Note(message, target))
    notes += blank_notes
    return totals, notes, last < _period_numbers(times[-1:], calendar)[0] or last in unknown


def _totals_lost_to_blanks(
    rows: pd.DataFrame, totals: pd.DataFrame, experiment: Experiment, last: int
) -> tuple[np.ndarray, list[Note]]:
    """Return a mask of the `totals` that blank targets leave unknown, and a warning on any blanks.

    Both tables hold period numbers as their times. Rows after the period `last` are plans, and do not count.
    """
    time = str(experiment.time)
    target = str(experiment.target)
    rows = rows[rows[time] <= last]
    is_blank = rows[target].isna()
    is_lost = np.zeros(len(totals), dtype=bool)
    if not is_blank.any():
        return is_lost, []
    keys = [rows[name] for name in (*experiment.series, time)]
    sizes = pd.DataFrame({"rows": 1, "blanks": is_blank})
    is_lost[totals[time] <= last] = periods_with_lost_values(sizes, keys)
    calendar = CALENDARS[str(experiment.period)]
    return is_lost, [blanks_note(target, int(is_blank.sum()), totals[time][is_lost].to_numpy(), calendar)]


def require_room(n_series: int, n_periods: int, calendar: Calendar, time: str) -> None:
    """Raise an InputError if a panel of this size would have more than MOST_CELLS cells."""
    if n_series * n_periods > MOST_CELLS:
        raise InputError(
            f"The history has {n_series:,} series of {n_periods:,} {calendar.name}s, but a forecast can "
            f"hold at most {MOST_CELLS:,} values. Check {time!r} for a mistyped date, or filter the rows "
            "with --query."
        )


def _seconds(column: pd.Series, calendar: Calendar) -> np.ndarray:
    """Return each cell's time in seconds since 1970, and refuse a column of plain numbers."""
    codes, cells = pd.factorize(column)
    template = DIGIT_WEEKS if calendar.size == WEEK else None
    moments = read_periods(pd.Series(cells, name=column.name), template)[0]
    if moments.dtype.kind != "M":
        raise InputError(
            f"`period` totals rows by their dates, but {column.name!r} holds plain numbers. Give `time` a "
            "column of dates, or remove `period`."
        )
    return moments.astype(np.int64)[codes]


def _period_numbers(seconds: np.ndarray, calendar: Calendar) -> np.ndarray:
    """Return the number of the period that each time, in seconds since 1970, falls in."""
    return np.floor(calendar.positions(seconds.astype("datetime64[s]"))).astype(np.int64)


def _start_seconds(periods: np.ndarray, calendar: Calendar) -> np.ndarray:
    """Return the start of each numbered period, in seconds since 1970."""
    return calendar.moments(periods).astype(np.int64)


def _as_text(seconds: int) -> str:
    return str(pd.Timestamp(seconds, unit="s")).removesuffix(" 00:00:00")


def _refuse_strays(times: np.ndarray, calendar: Calendar, column: str) -> None:
    """Refuse a mistyped year, which would add years of zeros. `times` are distinct and ascending."""
    steps = np.diff(_period_numbers(times, calendar))
    n_few = max(int(STRAY_SHARE * len(times)), 2)
    if len(steps) <= 4 * n_few:
        return
    usual = max(steps[n_few:-n_few].max(), 1)
    if steps.max() >= LONG_SILENCE * usual:
        at = int(steps.argmax())
        stray = times[at] if at < n_few else times[at + 1]
        raise InputError(
            f"The time column {column!r} holds {_as_text(stray)}, which is {steps.max():,} {calendar.name}s "
            "from the other rows. The totals in between would all be 0. Correct it, or filter the rows "
            "with --query."
        )


def whole_periods(times: np.ndarray, calendar: Calendar, column: str) -> tuple[int, int, list[Note]]:
    """Return the first and the last period that the rows cover whole, and notes on those left out.

    `times` holds the rows' distinct times in seconds since 1970, ascending.
    """
    periods = _period_numbers(times, calendar)
    first = int(periods[0])
    last = int(periods[-1])
    notes = []
    if _is_cut_short(times, _start_seconds(periods + 1, calendar)):
        message = (
            f"The {calendar.name} of {calendar.label(last)} is unfinished: its rows end at "
            f"{_as_text(times[-1])}. It is left out of the history, and is the first period to be forecast."
        )
        notes.append(Note(message, column, warning=True))
        last -= 1
    # Backwards in time, a period ends just before its start.
    if _is_cut_short(-times[::-1], 1 - _start_seconds(periods[::-1], calendar)):
        message = (
            f"The {calendar.name} of {calendar.label(first)} is left out, because the rows begin part of "
            "the way through it."
        )
        notes.append(Note(message, column))
        first += 1
    return first, last, notes


def _is_cut_short(times: np.ndarray, period_ends: np.ndarray) -> bool:
    """Return whether the last of these ascending times leaves a part of its period that usually has rows."""
    is_last_of_period = np.diff(period_ends) > 0
    n_weeks = min(int(times[-1] - times[0]) // WEEK, WEEKS_COMPARED)
    if not (is_last_of_period.any() and n_weeks):
        return False
    time_left = period_ends[-1] - times[-1]
    earlier_time_left = (period_ends - times)[:-1][is_last_of_period]
    if np.median(earlier_time_left[-WEEKS_COMPARED:]) >= time_left:
        return False
    # Whole weeks back, so that a month which ends on a closed weekend lacks nothing.
    shifts = WEEK * np.arange(1, n_weeks + 1)
    counts = np.searchsorted(times, period_ends[-1] - shifts) - np.searchsorted(
        times, times[-1] - shifts, side="right"
    )
    times_per_period = np.unique(period_ends, return_counts=True)[1][-WEEKS_COMPARED:].mean()
    is_sure = np.median(counts) >= MANY_TIMES or (time_left > DAY and (counts > 0).mean() >= NEARLY_ALWAYS)
    return bool(is_sure and counts.mean() >= LEAST_SHARE_MISSING * times_per_period)


def _empty_periods(totals: pd.DataFrame, experiment: Experiment, last: int) -> pd.DataFrame:
    """Return the series and period of each cell that `totals` lacks, from a series' first value on."""
    time = str(experiment.time)
    keys = [*experiment.series, time]
    begun = totals.loc[totals[experiment.target].notna(), keys].sort_values(time)
    starts = begun.drop_duplicates(list(experiment.series)) if experiment.series else begun[:1]
    if starts.empty:
        return starts
    lengths = last + 1 - starts[time]
    require_room(len(starts), int(lengths.max()), CALENDARS[str(experiment.period)], time)
    cells = starts.loc[starts.index.repeat(lengths)]
    cells[time] += cells.groupby(level=0).cumcount().to_numpy()
    found = cells.merge(totals[keys], how="left", indicator="\0found")
    return found.loc[found["\0found"] == "left_only", keys]
