"""Finds a column in which a spreadsheet has swapped the day and the month of some dates.

A spreadsheet that expects the month first reads 03/04/2024 as 4 March. It cannot read 25/04/2024, and leaves
it as text. So the dates up to the 12th of each month are swapped, and the others are not.
"""

from dataclasses import dataclass, field
from datetime import date, timedelta

import numpy as np

from foldwise.reading.parsing.dates import ParsedDates

# The shares of all dates whose day could also be a month, and of those whose day could not.
EARLY_SHARE = 0.4
LATE_SHARE = 0.6
SIGNIFICANCE = 0.001
FEWEST_DATES = 5
MARGIN = timedelta(days=31)


@dataclass
class WrittenDays:
    """The distinct days in one file's column, by how they were written."""

    certain: set[date] = field(default_factory=set)  # Stored as dates, or written as 2024-03-04 is.
    ambiguous: set[date] = field(default_factory=set)  # Written as 03/04/2024 is.
    late: set[date] = field(default_factory=set)  # Written as 25/04/2024 is, which shows its order.

    def add_stored(self, moments: np.ndarray) -> None:
        self.certain |= _days(moments)

    def add_text(self, parsed: ParsedDates, day_first: bool) -> None:
        moments = parsed.values(day_first)
        self.certain |= _days(moments[parsed.day_first == parsed.month_first])
        self.ambiguous |= _days(moments[parsed.ambiguous])
        self.late |= _days(moments[np.isnat(parsed.day_first) | np.isnat(parsed.month_first)])

    def sign_of_swapping(self) -> str | None:
        """Return a clause that says how the days show that some were swapped, or None if they do not."""
        early = {day for day in self.certain | self.ambiguous if day.day != day.month}
        if not (early and self.late) or max(day.day for day in early) > 12:
            return None
        swapped = {date(day.year, day.day, day.month) for day in early}
        is_split_by_form = not self.ambiguous
        chance_of_split = EARLY_SHARE ** len(early) * LATE_SHARE ** len(self.late)
        # Two exports, one of each month's first day and one of its last, split so too. They fit as written.
        fits_as_written = self._shared_months(early) > 2 * self._shared_months(swapped)
        if is_split_by_form and chance_of_split < SIGNIFICANCE and not fits_as_written:
            return "those up to the 12th of a month are written in one way, and all later ones in another"
        astray = self._astray(early)
        varies_in_day = len({day.day for day in astray}) > 1
        are_many = min(len(astray), len(self.late)) >= FEWEST_DATES
        if are_many and varies_in_day and not self._astray(swapped):
            return (
                f"some, such as {min(astray)}, lie far from all those after the 12th of a month, and none "
                "would with its day and month exchanged"
            )
        return None

    def _shared_months(self, days: set[date]) -> float:
        """Return the Jaccard index of the months of these days and the months of the late ones."""
        months = {day.replace(day=1) for day in days}
        late_months = {day.replace(day=1) for day in self.late}
        return len(months & late_months) / len(months | late_months)

    def _astray(self, days: set[date]) -> set[date]:
        """Return those of the days that lie over a month before or after all the late ones."""
        first = min(self.late)
        last = max(self.late)
        return {day for day in days if first - day > MARGIN or day - last > MARGIN}


def _days(moments: np.ndarray) -> set[date]:
    """Return the distinct days of these datetime64 values, without blanks and years that Python lacks."""
    return {day for day in np.unique(moments.astype("datetime64[D]")).tolist() if isinstance(day, date)}
