"""Finds the stretches in which a table of events has no rows, though it should have had many.

A missing event leaves no blank. So such a stretch reads as one in which every entity did nothing.
Times are whole days since 1970.
"""

from collections.abc import Sequence
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Outage:
    """A run of days on which a table has no rows, from `first` to `last` inclusive."""

    first: int
    last: int
    n_before: int  # The number of rows in as many days just before it.

    @property
    def n_days(self) -> int:
        return self.last - self.first + 1

    @property
    def clause(self) -> str:
        """Return the outage in words, to follow the table's name in a message."""
        stretch = f"from {day_text(self.first)} to {day_text(self.last)}"
        return f"has no rows {stretch}, though it has {self.n_before:,} in an equally long period before"


def longest_usual_pause(days: Sequence[int]) -> float:
    """Return the most days that may pass from one row to the next, judged by these ascending days."""
    if len(days) <= FEWEST_PAUSES:
        return np.inf
    n_recent = max(RECENT_PAUSES, sum(day > days[-1] - RECENT_DAYS for day in days))
    return max(FEWEST_SILENT_DAYS, PAUSES * np.diff(days)[-n_recent:].max())


def outages_since(known_days: Sequence[int], rows_by_day: pd.Series) -> list[Outage]:
    """Return the outages after the last of the days that the table was known to have."""
    found = _outages_longer_than(longest_usual_pause(known_days), rows_by_day)
    return [outage for outage in found if outage.first > known_days[-1]]


def lone_outage(rows_by_day: pd.Series) -> Outage | None:
    """Return the longest outage, if no other is like it. One that recurs is a season."""
    outages = sorted(_outages_longer_than(FEWEST_SILENT_DAYS, rows_by_day), key=lambda outage: outage.n_days)
    if len(rows_by_day) <= FEWEST_PAUSES or not outages:
        return None
    longest = outages.pop()
    return None if outages and longest.n_days <= PAUSES * outages[-1].n_days else longest


def _outages_longer_than(allowed: float, rows_by_day: pd.Series) -> list[Outage]:
    """Return the outages where successive days with rows are over `allowed` days apart.

    A pause counts only if a span of the same length before it had many rows.
    """
    days = rows_by_day.index.to_numpy()
    outages = []
    for place in np.flatnonzero(np.diff(days) > allowed):
        first = int(days[place]) + 1
        end = int(days[place + 1])
        n_before = int(rows_by_day.loc[first - (end - first) : first].sum())
        if n_before >= FEWEST_EXPECTED:
            outages.append(Outage(first, end - 1, n_before))
    return outages
