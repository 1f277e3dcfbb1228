"""The day that stands for each month: the 30th, the first working day, the last Friday and the like."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from foldwise.core.forecasting.holiday_names import holidays_around

EVERY_DAY = "1111111"
WORKING_WEEKS = ("1111100", "1111110", "1111001")  # Monday to Friday or Saturday, and Sunday to Thursday.
SINGLE_WEEKDAYS = tuple("0" * k + "1" + "0" * (6 - k) for k in range(7))
LAST = 31

Roll = Literal["modifiedfollowing", "modifiedpreceding"]
ROLLS: tuple[Roll, ...] = ("modifiedfollowing", "modifiedpreceding")


@dataclass(frozen=True)
class MonthDay:
    """A day of the month, or a shorter month's last, moved within the month to a day in `weekmask`."""

    day: int = 1
    weekmask: str = EVERY_DAY  # As NumPy has it, from Monday.
    roll: Roll = "modifiedfollowing"
    seconds: int = 0  # The time of day.
    holidays: str | None = None  # The country whose holidays are passed over too.

    def in_months(self, months: np.ndarray) -> np.ndarray:
        """Return this day in each of these datetime64[M] months, as datetime64[s]."""
        first = months.astype("datetime64[D]")
        last = (months + 1).astype("datetime64[D]") - 1
        days = np.minimum(first + (self.day - 1), last)
        holidays = holidays_around(self.holidays, months)
        days = np.busday_offset(days, 0, roll=self.roll, weekmask=self.weekmask, holidays=holidays)
        return days.astype("datetime64[s]") + self.seconds


def find_month_day(moments: np.ndarray, holidays: str | None = None) -> MonthDay:
    """Return the simplest rule that gives the most of these ascending datetime64[s] moments.

    A working day is none of the country's `holidays`, unless the moments show that it can be.
    """
    months = moments.astype("datetime64[M]")
    days = moments.astype("datetime64[D]")
    seconds = int((moments[-1] - days[-1]).astype(int))
    seen = np.unique((days - months).astype(int) + 1).tolist()
    candidates = [MonthDay(day, seconds=seconds) for day in (LAST, *seen)]
    candidates += [
        MonthDay(day, weekmask, roll, seconds, country)
        for weekmask in (*WORKING_WEEKS, *SINGLE_WEEKDAYS)
        for country in ((holidays, None) if holidays and weekmask in WORKING_WEEKS else (None,))
        for day in (1, LAST, *seen)
        for roll in ROLLS
    ]

    def matches(rule: MonthDay) -> int:
        return int((rule.in_months(months).astype("datetime64[D]") == days).sum())

    return max(candidates, key=matches)
