"""Finds where a table's events start and end. The data decide that, and never the clock."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core.data.clocks import offset_column, offset_columns
from foldwise.core.data.outages import Outage, lone_outage
from foldwise.core.span import Span
from foldwise.core.table import Table

# Stray dates, such as 1900-01-01 or a mistyped 2204, are a few rows that lie far from all the others.
MOST_STRAY_SHARE = 0.01
FEWEST_STRAY_DAYS = 7
STRAY_GAP_RATIO = 3  # A stray date's gap is over this many times the longest pause among the other rows.
# A last day with less than this share of its weekday's usual rows was still being written.
UNFINISHED_SHARE = 0.5
WEEKS_COMPARED = 4
# With this share of its times at midnight, a table holds dates. One with readings every 12 hours has half.
MIDNIGHT_SHARE = 0.6


@dataclass(frozen=True)
class TableExtent:
    """The stretch of time that a table covers, stray dates aside."""

    first: pd.Timestamp
    last: pd.Timestamp
    has_only_dates: bool  # Every time is a midnight, so each stands for a whole day.
    is_last_day_finished: bool = False
    n_early_strays: int = 0
    n_late_strays: int = 0
    longest_pause: int = 0  # This is in days, from one day with an event to the next.
    outage: Outage | None = None

    @property
    def scoring_time(self) -> pd.Timestamp:
        """Return the first day or second after the newest event, at which features count every event."""
        step = "D" if self.has_only_dates else "s"
        return self.last.floor(step) + pd.Timedelta(1, step)

    def closed_until(self, within: Span) -> pd.Timestamp:
        """Return the time by which a window of this length must end, for all its events to have arrived.

        The time is a midnight, or for a window in hours, minutes or seconds a whole one of those units, so
        that cutoffs are round.
        """
        if self.is_last_day_finished:
            return self.scoring_time
        return self.last.floor({"second": "s", "minute": "min", "hour": "h"}.get(within.unit, "D"))


def extent_of(table: Table, time: str) -> TableExtent:
    """Return the extent of a column of times that is not all blank."""
    days = _by_day(table, time)
    day_numbers = days.index.to_numpy()
    counts = days["size"].to_numpy()
    start, stop = _without_strays(day_numbers, counts)
    usual_days = days.iloc[start:stop]
    has_only_dates = bool((usual_days["max"] == usual_days["max"].dt.normalize()).all())
    return TableExtent(
        first=usual_days["min"].iloc[0],
        last=usual_days["max"].iloc[-1],
        has_only_dates=has_only_dates,
        is_last_day_finished=has_only_dates and _has_usual_rows(usual_days["size"]),
        n_early_strays=int(counts[:start].sum()),
        n_late_strays=int(counts[stop:].sum()),
        longest_pause=int(np.diff(day_numbers[start:stop]).max(initial=0)),
        outage=lone_outage(usual_days["size"]),
    )


def has_mostly_dates(table: Table, time: str) -> bool:
    """Return whether most of the column's times are midnights, in UTC or in the zone that they name."""
    offsets = offset_columns([table.profile.by_name[time]])
    n_midnights = 0
    n_times = 0
    for batch in table.batches([time, *offsets]):
        times = batch[time]
        is_midnight = times == times.dt.normalize()
        if offsets:
            local_times = times + pd.to_timedelta(batch[offset_column(time)], "min")
            is_midnight |= local_times == local_times.dt.normalize()
        n_midnights += int(is_midnight.sum())
        n_times += int(times.count())
    return n_midnights >= MIDNIGHT_SHARE * n_times


def rows_by_day(table: Table, time: str) -> pd.Series:
    """Return each day's number of rows, stray dates aside, indexed by days since 1970, ascending."""
    counts = _by_day(table, time)["size"]
    start, stop = _without_strays(counts.index.to_numpy(), counts.to_numpy())
    return counts.iloc[start:stop]


def _by_day(table: Table, time: str) -> pd.DataFrame:
    """Return the `size`, `min` and `max` of each day's times, indexed by days since 1970, ascending."""
    parts = []
    for batch in table.batches([time]):
        times = batch[time].dropna()
        days = times.to_numpy().astype("datetime64[D]").astype(np.int64)
        parts.append(times.groupby(days).agg(["size", "min", "max"]))
    return pd.concat(parts).groupby(level=0).agg({"size": "sum", "min": "min", "max": "max"})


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
    return int(start), int(stop)


def _has_usual_rows(counts: pd.Series) -> bool:
    """Return whether the last day has about as many rows as the same weekday had in the weeks before."""
    same_weekday = counts.index[-1] - 7 * np.arange(1, WEEKS_COMPARED + 1)
    usual = counts.reindex(same_weekday, fill_value=0).median()
    return bool(counts.iloc[-1] >= UNFINISHED_SHARE * usual)
