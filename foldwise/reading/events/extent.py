"""Finds where a table's events start and end. The data decide that, and never the clock."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core.data.outages import Outage, find_outages
from foldwise.core.events import KeyedTable
from foldwise.core.span import Span
from foldwise.core.table import Table
from foldwise.reading.events.dating import last_moments, period_starts, phases

# Stray dates, such as 1900-01-01 or a mistyped 2204, are a few rows that lie far from all the others.
MOST_STRAY_SHARE = 0.01
FEWEST_STRAY_DAYS = 7
STRAY_GAP_RATIO = 3  # A stray date's gap is over this many times the longest pause among the other rows.
# Rows that are dated ahead, as pre-orders are, may instead trail off without a pause.
MOST_TRAILING_SHARE = 0.05
COLLAPSED_RATE = 0.2  # They come at no more than this share of the log's lowest recent rate.
DAYS_IN_A_RATE = 28  # This and the next count only the days that have rows.
RATES_COMPARED = 365
FEWEST_ROWS_DUE = 30  # A lull in which fewer rows were due may be chance.
# A last day with less than this share of its weekday's usual rows was still being written.
UNFINISHED_SHARE = 0.5
WEEKS_COMPARED = 4
DAYS_IN_A_WEEK = 7


@dataclass(frozen=True)
class TableExtent:
    """The stretch of time that a table covers, stray dates aside."""

    first: pd.Timestamp
    last: pd.Timestamp
    # The first day or second after the newest event's last moment, at which features count every event.
    scoring_time: pd.Timestamp
    has_only_dates: bool  # Every time is a midnight, so each stands for a whole day.
    is_last_day_finished: bool = False
    is_mostly_dates: bool = False  # Most events count only from the end of their day or period.
    n_early_strays: int = 0
    n_late_strays: int = 0
    longest_pause: int = 0  # This is in days, from one day with an event to the next.
    outages: tuple[Outage, ...] = ()
    newest_period: pd.Timestamp | None = None  # Its start, in a table of periods.
    # The end of the date before the newest, if the dates mostly lie a week or more apart.
    previous_end: pd.Timestamp | None = None

    @property
    def end(self) -> pd.Timestamp:
        """The newest time or, in a table of periods, the end of the newest period."""
        return self.last if self.newest_period is None else self.scoring_time

    def closed_until(self, within: Span) -> pd.Timestamp:
        """Return the time by which a window of this length must end, for all its events to have arrived.

        The time is a midnight, or for a window in hours, minutes or seconds a whole one of those units, so
        that cutoffs are round.
        """
        if self.newest_period is not None:  # Its totals may be those of the period so far.
            return self.newest_period
        if self.is_last_day_finished:
            return self.scoring_time
        # Such dates may end their weeks, so a cutoff at a date's start would lie inside a week.
        if self.previous_end is not None:
            return self.previous_end
        return self.last.floor({"second": "s", "minute": "min", "hour": "h"}.get(within.unit, "D"))


def extent_of(table: Table, keyed: KeyedTable) -> TableExtent:
    """Return the extent of a keyed table whose times are not all blank."""
    days = _by_day(table, str(keyed.time), keyed)
    day_numbers = days.index.to_numpy()
    counts = days["size"].to_numpy()
    start, stop = _without_strays(day_numbers, counts)
    usual_days = days.iloc[start:stop]
    has_only_dates = bool((usual_days["max"] == usual_days["max"].dt.normalize()).all())
    scoring_time = usual_days["last_moment"].max().floor("s") + pd.Timedelta(1, "s")
    pauses = np.diff(day_numbers[start:stop])
    has_spaced_dates = has_only_dates and len(pauses) > 0 and np.median(pauses) >= DAYS_IN_A_WEEK
    return TableExtent(
        first=usual_days["min"].iloc[0],
        last=usual_days["max"].iloc[-1],
        scoring_time=scoring_time.ceil("D") if has_only_dates else scoring_time,
        has_only_dates=has_only_dates,
        is_last_day_finished=has_only_dates and _has_usual_rows(usual_days["size"]),
        is_mostly_dates=bool(2 * days["n_dates"].sum() > counts.sum()),
        n_early_strays=int(counts[:start].sum()),
        n_late_strays=int(counts[stop:].sum()),
        longest_pause=int(pauses.max(initial=0)),
        outages=tuple(find_outages(usual_days["size"])),
        newest_period=_newest_period(keyed.period, usual_days) if keyed.period else None,
        previous_end=usual_days["max"].iloc[-2] + pd.Timedelta(days=1) if has_spaced_dates else None,
    )


def _newest_period(period: Span, days: pd.DataFrame) -> pd.Timestamp:
    """Return the start of the newest period, given `_by_day`'s rows. A few rows of other days start none."""
    starts = pd.DatetimeIndex(period_starts(period, days["max"].to_numpy("datetime64[us]")))
    phase = phases(period, starts)
    return starts[phase == np.bincount(phase, days["size"]).argmax()][-1]


def rows_by_day(table: Table, time: str) -> pd.Series:
    """Return each day's number of rows, stray dates aside, indexed by days since 1970, ascending."""
    counts = _by_day(table, time)["size"]
    start, stop = _without_strays(counts.index.to_numpy(), counts.to_numpy())
    return counts.iloc[start:stop]


def _by_day(table: Table, time: str, keyed: KeyedTable | None = None) -> pd.DataFrame:
    """Return the `size`, `min` and `max` of each day's times, indexed by days since 1970, ascending.

    With `keyed`, `n_dates` counts those that name a day or a period, and `last_moment` is their latest end.
    """
    parts = []
    for batch in table.batches([time]):
        times = batch[time].dropna().to_numpy("datetime64[us]")
        moments = last_moments(keyed, times) if keyed else times
        events = pd.DataFrame({"time": times, "moment": moments, "is_date": moments != times})
        by_day = events.groupby(times.astype("datetime64[D]").astype(np.int64))
        part = by_day["time"].agg(["size", "min", "max"])
        parts.append(part.assign(last_moment=by_day["moment"].max(), n_dates=by_day["is_date"].sum()))
    merged = {"size": "sum", "min": "min", "max": "max", "last_moment": "max", "n_dates": "sum"}
    return pd.concat(parts).groupby(level=0).agg(merged)


def _without_strays(days: np.ndarray, counts: np.ndarray) -> tuple[int, int]:
    """Return the start and the stop of the slice of `days` that holds no stray date.

    `days` holds ascending day numbers and `counts` their numbers of rows. Both have shape (n_days,).
    """
    most_strays = max(1, MOST_STRAY_SHARE * counts.sum())
    pauses = np.diff(days)
    rows_before = np.cumsum(counts)[:-1]
    rows_after = counts.sum() - rows_before
    is_early = rows_before <= most_strays
    is_late = rows_after <= most_strays
    usual_pauses = pauses[~is_early & ~is_late]
    if not len(usual_pauses):
        return 0, len(days)
    is_long = pauses > max(FEWEST_STRAY_DAYS, STRAY_GAP_RATIO * usual_pauses.max())
    is_very_long = is_long & (pauses > usual_pauses.sum())
    # Days with the usual number of rows are a log that resumed after an outage.
    rows_a_day_after = rows_after / np.arange(len(pauses), 0, -1)
    is_sparse_after = rows_a_day_after <= max(2, np.median(counts) / 2)
    # A log often starts slowly, so an early date is stray only if it is farther off than the rest is long.
    start = np.flatnonzero(is_early & is_very_long).max(initial=-1) + 1
    is_end = is_late & (is_very_long | (is_long & is_sparse_after))
    stop = np.flatnonzero(is_end).min(initial=len(pauses)) + 1

    rates = _lowest_rates(days, counts, is_early)
    shortest_lull = max(FEWEST_STRAY_DAYS, usual_pauses.max())
    may_trail_off = is_sparse_after & (rows_after <= MOST_TRAILING_SHARE * counts.sum())
    for last in np.flatnonzero(may_trail_off[: stop - 1]):
        days_since = days[last + 1 : stop] - days[last]
        rows_since = np.cumsum(counts[last + 1 : stop])
        rows_due = rates[last] * days_since
        is_long_lull = days_since[-1] > shortest_lull and rows_due[-1] >= FEWEST_ROWS_DUE
        if is_long_lull and (rows_since <= COLLAPSED_RATE * rows_due).all():
            return int(start), int(last + 1)
    return int(start), int(stop)


def _lowest_rates(days: np.ndarray, counts: np.ndarray, is_early: np.ndarray) -> np.ndarray:
    """Return the fewest rows a day that the log had kept up lately, as of each day, in shape (n_days,).

    So neither a burst nor a high season makes the usual volume look like a collapse. It is NaN at the start.
    """
    totals = pd.Series(counts).cumsum()
    rates = totals.diff(DAYS_IN_A_RATE) / pd.Series(days).diff(DAYS_IN_A_RATE)
    rates.iloc[: is_early.sum() + DAYS_IN_A_RATE] = np.nan  # A log often starts slowly.
    return rates.rolling(RATES_COMPARED, min_periods=1).min().to_numpy()


def _has_usual_rows(counts: pd.Series) -> bool:
    """Return whether the last day has about as many rows as the same weekday had in the weeks before."""
    same_weekday = counts.index[-1] - DAYS_IN_A_WEEK * np.arange(1, WEEKS_COMPARED + 1)
    usual = counts.reindex(same_weekday, fill_value=0).median()
    return bool(counts.iloc[-1] >= UNFINISHED_SHARE * usual)
