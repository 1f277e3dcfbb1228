"""Finds the stretches in which a table of events has no rows, though it should have had many.

A missing event leaves no blank. So such a stretch reads as one in which every entity did nothing.
Times are whole days since 1970.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foldwise.core.span import day_text

# A table is silent once it has had no row for this many of its longest recent pauses, and this many days.
PAUSES = 2
FEWEST_SILENT_DAYS = 3
RECENT_DAYS = 365
RECENT_PAUSES = 50
FEWEST_PAUSES = 10
FEWEST_EXPECTED = 100
SIGNIFICANCE = 1e-6
LEAST_MEAN_EXCESS = 0.02  # A log that has never skipped a day may yet do so.
OPEN_WEEKDAY = 0.25  # A weekday is open if it has rows this often, as a share of the busiest one.
FEWEST_PAUSES_BESIDE = 5
FEWEST_MISSED = 20
SKIPPED_BEAT = 1.5
FEWEST_REGULAR = 4  # This many gaps of a like length are the log's own rhythm.
YEAR = 365
YEARLY_DRIFT = 21  # Easter and the lunar new year move by up to this many days from one year to the next.
LONGEST_YEAR_END = 17
LOW_SEASON = 0.2  # A low season has under this share of its year's rows a day.


@dataclass(frozen=True)
class Outage:
    """A run of days on which a table has no rows, from `first` to `last` inclusive."""

    first: int
    last: int
    n_before: int  # The number of rows in as many days just before it.
    may_be_closure: bool = False  # It comes at Christmas, or is one of many.

    @property
    def n_days(self) -> int:
        return self.last - self.first + 1

    @property
    def stretch(self) -> str:
        return f"from {day_text(self.first)} to {day_text(self.last)}"

    @property
    def clause(self) -> str:
        """Return the outage in words, to follow the table's name in a message."""
        return f"has no rows {self.stretch}, though it has {self.n_before:,} in an equally long period before"


def longest_usual_pause(days: Sequence[int]) -> float:
    """Return the most days that may pass from one row to the next, judged by these ascending days."""
    if len(days) <= FEWEST_PAUSES:
        return np.inf
    n_recent = max(RECENT_PAUSES, sum(day > days[-1] - RECENT_DAYS for day in days))
    return max(FEWEST_SILENT_DAYS, PAUSES * np.diff(days)[-n_recent:].max())


def outages_since(known_days: Sequence[int], rows_by_day: pd.Series) -> list[Outage]:
    """Return the outages after the last of the days that the table was known to have."""
    found = _gaps_longer_than(longest_usual_pause(known_days), rows_by_day)
    return [gap for gap in found if gap.first > known_days[-1] and gap.n_before >= FEWEST_EXPECTED]


def find_outages(rows_by_day: pd.Series) -> list[Outage]:
    """Return the gaps that the log's usual pauses do not explain. One that recurs each year is a season."""
    days = rows_by_day.index.to_numpy()
    if len(days) <= FEWEST_PAUSES:
        return []
    pauses = np.diff(days)
    # The days between a table's regular dates are no gap, whatever the months' lengths.
    gaps = _gaps_longer_than(max(FEWEST_SILENT_DAYS, SKIPPED_BEAT * np.median(pauses)), rows_by_day)
    open_pauses = _in_open_days(days) if np.median(pauses) == 1 else pauses
    unusual = [
        gap
        for gap in gaps
        if gap.n_before >= FEWEST_MISSED
        and _is_unlikely(open_pauses, int(days.searchsorted(gap.first - 1)))
        and not _recurs_yearly(gap, gaps)
        and not _is_in_a_low_season(gap, rows_by_day)
    ]
    outages = []
    for gap in unusual:
        n_alike = sum(PAUSES * other.n_days >= gap.n_days for other in unusual)
        may_be_closure = n_alike >= FEWEST_REGULAR or is_year_end(gap.first, gap.last + 1)
        outages.append(replace(gap, may_be_closure=may_be_closure))
    return outages


def is_year_end(first: int, end: int) -> bool:
    """Return whether these days are the break around Christmas or New Year that many businesses take."""
    dates = pd.to_datetime(np.arange(first, end), unit="D").strftime("%m-%d")
    return end - first <= LONGEST_YEAR_END and bool(dates.isin(["12-25", "01-01"]).any())


def _in_open_days(days: np.ndarray) -> np.ndarray:
    """Return the pauses between these days, without the weekdays on which the log seldom has rows."""
    dates = days.astype("datetime64[D]")
    by_weekday = np.bincount(pd.DatetimeIndex(dates).day_of_week, minlength=7)
    return np.busday_count(dates[:-1], dates[1:], weekmask=by_weekday >= OPEN_WEEKDAY * by_weekday.max())


def _is_unlikely(pauses: np.ndarray, place: int) -> bool:
    """Return whether the pause at this place is too long for chance, judged on its quieter side."""
    sides = [pauses[:place][-RECENT_PAUSES:], pauses[place + 1 :][:RECENT_PAUSES]]
    limits = []
    for side in (side for side in sides if len(side) >= FEWEST_PAUSES_BESIDE):
        usual = np.sort(side)
        if usual[-1] > SKIPPED_BEAT * max(usual[-2], FEWEST_SILENT_DAYS):  # It may be another outage.
            usual = usual[:-1]
        mean_excess = (usual - np.median(usual)).clip(0).mean()
        # The excess over the median is taken to be geometric.
        chance_of_a_day_more = 1 / (1 + 1 / max(mean_excess, LEAST_MEAN_EXCESS))
        limits.append(np.median(usual) + np.log(SIGNIFICANCE) / np.log(chance_of_a_day_more))
    return bool(pauses[place] > max(limits, default=np.inf))


def _recurs_yearly(gap: Outage, gaps: Sequence[Outage]) -> bool:
    """Return whether a gap of a like length lies at the same time of the year before or after."""
    drift = max(YEARLY_DRIFT, gap.n_days / 2)
    for other in gaps:
        distance = abs(other.first + other.last - gap.first - gap.last) / 2
        is_alike = PAUSES * other.n_days >= gap.n_days
        if is_alike and abs(distance - YEAR) <= min(drift, YEAR / 4):
            return True
    return False


def _is_in_a_low_season(gap: Outage, rows_by_day: pd.Series) -> bool:
    """Return whether the log was nearly idle on the gap's dates in the year before or after."""
    days = rows_by_day.index
    for shift in (-YEAR, YEAR):
        first = gap.first + shift
        last = gap.last + shift
        if days[0] <= first and last <= days[-1]:
            rate = rows_by_day.loc[first - YEAR // 2 : last + YEAR // 2].sum() / (YEAR + gap.n_days)
            if rows_by_day.loc[first:last].sum() < LOW_SEASON * rate * gap.n_days:
                return True
    return False


def _gaps_longer_than(allowed: float, rows_by_day: pd.Series) -> list[Outage]:
    """Return the gaps where successive days with rows are over `allowed` days apart."""
    days = rows_by_day.index.to_numpy()
    totals = np.r_[0, rows_by_day.cumsum()]
    gaps = []
    for place in np.flatnonzero(np.diff(days) > allowed):
        first = int(days[place]) + 1
        end = int(days[place + 1])
        n_before = totals[place + 1] - totals[days.searchsorted(first - (end - first))]
        gaps.append(Outage(first, end - 1, int(n_before)))
    return gaps
