"""The period of a time column, its seasons, and a whole number for each period."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.forecasting.month_days import MonthDay, find_month_day
from foldwise.core.forecasting.opening_times import DAY, HOUR, MONDAY, WEEK, find_opening_times
from foldwise.core.forecasting.period_labels import DIGIT_MONTHS, DIGIT_WEEKS, format_period, read_periods
from foldwise.core.wording import listing, quoted

NAMES: dict[str, dict[float, str]] = {
    "second": {60: "minute", HOUR: "hour", DAY: "day", WEEK: "week"},
    "month": {1: "month", 3: "quarter", 12: "year"},
    "number": {1 / 12: "month", 1 / 4: "quarter"},
}
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
TOLERANCE = 0.02  # A time may be off by this share of a period, since years such as 1960.083 are rounded.

Unit = Literal["second", "month", "number"]


@dataclass(frozen=True)
class Calendar:
    """The mapping between a time column's values and consecutive period numbers.

    Period n starts at `start + n * size`, in units since 1970 by the series' own clock. With
    `opening_times`, only the open periods are numbered, and `start` is 0.
    """

    unit: Unit
    size: float
    start: float
    template: str | None = None  # How periods are written, where they are not dates.
    month_day: MonthDay = field(default_factory=MonthDay)
    opening_times: tuple[int, ...] = ()  # Seconds into the week, from Thursday.

    @property
    def name(self) -> str:
        """Return the word for one period in a message, such as "month" or "weekday"."""
        if self.opening_times and self.size == DAY:
            return "weekday" if self.closed_weekdays == WEEKDAYS[5:] else "open day"
        return NAMES[self.unit].get(self.size, "period")

    @property
    def closed_weekdays(self) -> tuple[str, ...]:
        open_days = {(time - MONDAY) % WEEK // DAY for time in self.opening_times}
        return tuple(name for k, name in enumerate(WEEKDAYS) if open_days and k not in open_days)

    @property
    def periods_in_a_week(self) -> int | None:
        """Return the number of open periods in a week, or None unless a period divides a day evenly."""
        if self.unit != "second" or DAY % self.size:
            return None
        return len(self.opening_times) or int(WEEK // self.size)

    @property
    def seasons(self) -> tuple[float, ...]:
        """Return the length of each seasonal cycle, in periods.

        The first is a whole number, and is the lag of the seasonal naive forecast.
        """
        week = self.periods_in_a_week
        if week is None:
            year = {"second": 364 * DAY, "month": 12, "number": 1}[self.unit] / self.size
            return (round(year),) if 1.5 < year < 60 and abs(year / round(year) - 1) < 0.01 else ()
        if self.size == DAY:
            # There are two yearly cycles: back to the same day of the week, and back to the same date.
            return (week, 52 * week, round(365.25 * week / 7, 2 if week == 7 else 1))
        if not self.opening_times:
            return (week // 7, week)
        days_open = Counter(time % DAY for time in self.opening_times)
        has_equal_days = set(days_open.values()) == {7 - len(self.closed_weekdays)}
        return (len(days_open), week) if has_equal_days and 1 < len(days_open) < week else (week,)

    @property
    def season(self) -> int:
        """Return the length of the first seasonal cycle, or 1 if there is none."""
        return int(self.seasons[0]) if self.seasons else 1

    def numbers(self, column: pd.Series) -> np.ndarray:
        """Return each cell's period, and refuse a time between two periods. The column has no blanks."""
        codes, cells = pd.factorize(column)
        exact = self.positions(self._read(pd.Series(cells, name=column.name)))
        is_between = np.abs(exact - np.rint(exact)) > (TOLERANCE if self.unit == "number" else 1e-6)
        if is_between.any():
            cell = str(cells[int(is_between.argmax())]).removesuffix(" 00:00:00")
            raise InputError(
                f"The time column {column.name!r} is irregular: {cell} lies between two {self.name}s. A "
                "forecast needs evenly spaced periods: correct it, or total the rows with --period."
            )
        return np.rint(exact).astype(np.int64)[codes]

    def is_closed(self, column: pd.Series) -> np.ndarray:
        """Return which cells name a day or an hour that `opening_times` leaves out."""
        if not self.opening_times:
            return np.zeros(len(column), dtype=bool)
        codes, cells = pd.factorize(column)
        seconds = self._read(pd.Series(cells, name=column.name)).astype(np.int64)
        starts_a_period = (seconds - self.opening_times[0]) % self.size == 0
        return (starts_a_period & ~np.isin(seconds % WEEK, self.opening_times))[codes]

    def positions(self, moments: np.ndarray) -> np.ndarray:
        """Return the number of the period that starts at each moment, with a fraction for one between two."""
        units = _in_units(moments, self.unit)
        if not self.opening_times:
            return (units - self.start) / self.size
        weeks, seconds = np.divmod(units - self.opening_times[0], WEEK)
        times = np.subtract([*self.opening_times, self.opening_times[0] + WEEK], self.opening_times[0])
        return weeks * len(self.opening_times) + np.interp(seconds, times, np.arange(len(times)))

    def moments(self, numbers: np.ndarray) -> np.ndarray:
        """Return these periods as datetime64[s] or, where they were numbered, as numbers."""
        if self.opening_times:
            weeks, slots = np.divmod(numbers, len(self.opening_times))
            return (weeks * WEEK + np.array(self.opening_times)[slots]).astype("datetime64[s]")
        units = self.start + numbers * self.size
        if self.unit == "number":
            return units.round(6)
        units = np.rint(units).astype(np.int64)
        if self.unit == "second":
            return units.astype("datetime64[s]")
        return self.month_day.in_months(units.astype("datetime64[M]"))

    def labels(self, numbers: np.ndarray) -> pd.Series:
        """Return these periods as the table has them."""
        distinct, codes = np.unique(numbers, return_inverse=True)
        labels = pd.Series(self.moments(distinct))
        if self.template:
            labels = labels.map(format_period, template=self.template)
        elif self.unit == "number" and not (labels % 1).any():
            labels = labels.astype("int64")
        return labels.take(codes).reset_index(drop=True)

    def label(self, number: int) -> str:
        return str(self.labels(np.array([number]))[0]).removesuffix(" 00:00:00")

    def closures_in_words(self) -> str:
        """Return what `opening_times` leaves out, such as "on Sundays or at some hours"."""
        closures = []
        days = self.closed_weekdays
        if days:
            closures.append("on " + listing([f"{day}s" for day in days], most=7))
        if len(self.opening_times) < (7 - len(days)) * DAY / self.size:
            closures.append("at some hours")
        return " or ".join(closures)

    def dated_like(self, column: pd.Series, holidays: str | None = None) -> "Calendar":
        """Return this calendar with the column's way of dating a period, such as its time of day.

        A column whose periods are of another kind changes nothing, and is refused by `numbers`.
        """
        if self.unit == "number":
            return self
        try:
            found = find_calendar(column, self.template, holidays)
        except InputError:
            return self
        if (found.unit, found.size, found.seasons) != (self.unit, self.size, self.seasons):
            return self
        return found

    def may_be_clock_change(self, numbers: np.ndarray) -> np.ndarray:
        """Return which of these periods are in the hours that clocks skip or repeat somewhere.

        Clocks are changed on a weekend night, in spring and in autumn.
        """
        if self.unit != "second" or self.size > 2 * HOUR:
            return np.zeros(numbers.shape, dtype=bool)
        times = pd.DatetimeIndex(self.moments(numbers).ravel()) + pd.Timedelta(hours=1)
        is_candidate = (times.day_of_week >= 4) & (times.hour <= 4) & times.month.isin([3, 4, 9, 10, 11])
        return is_candidate.reshape(numbers.shape)

    def extra_weekdays(self, numbers: np.ndarray) -> np.ndarray:
        """Return the share by which each month has more days from Monday to Friday than in earlier years."""
        months = np.arange(numbers.min() - 48, numbers.max() + 2).astype("datetime64[M]")
        starts = months.astype("datetime64[D]")
        counts = np.busday_count(starts[:-1], starts[1:])
        at = numbers - numbers.min() + 48
        usual_counts = np.mean([counts[at - 12 * years] for years in range(1, 5)], axis=0)
        return counts[at] / usual_counts - 1

    def _read(self, cells: pd.Series) -> np.ndarray:
        """Return the cells as datetime64 or numbers, and refuse a kind that is not the calendar's."""
        if self.unit == "number" and cells.dtype.kind in "fi":
            return cells.to_numpy(dtype=float)
        moments, template = read_periods(cells, self.template)
        if (self.template, template) == (DIGIT_MONTHS, DIGIT_WEEKS):
            raise InputError(
                f"The time column {cells.name!r} holds weeks such as {cells.max():.0f}, but the model read "
                "its training table's periods as months. Train it again on this table."
            )
        if self.unit == "number" or moments.dtype.kind != "M":
            raise InputError(
                f"The time column {cells.name!r} is written differently from the periods that the model was "
                "trained on. Write the periods as the training table did."
            )
        return moments


def find_calendar(column: pd.Series, template: str | None = None, holidays: str | None = None) -> Calendar:
    """Return the column's calendar, in which the commonest gap between its times is the period."""
    moments, template = read_periods(pd.Series(column.unique(), name=column.name), template)
    moments = np.unique(moments)
    if len(moments) < 3:
        raise InputError(
            f"The time column {column.name!r} has fewer than three different values, which is too few to "
            "find the length of a period. Add history."
        )
    if moments.dtype.kind != "M":
        return _calendar_of_numbers(moments)
    _refuse_another_zone(moments, str(column.name))
    unit: Unit = "month" if _is_monthly(moments) else "second"
    units = _in_units(moments, unit)
    size = _commonest(np.diff(units))
    calendar = Calendar(unit, size, _commonest(units % size), template)
    if unit == "month":
        return replace(calendar, month_day=find_month_day(moments, holidays))
    size, opening_times = find_opening_times(moments.astype(np.int64), int(size))
    return (
        Calendar(unit, float(size), 0.0, template, opening_times=opening_times) if opening_times else calendar
    )


def _calendar_of_numbers(numbers: np.ndarray) -> Calendar:
    """Return the calendar of ascending plain numbers. A step near 1/n, as in 1960.083, becomes 1/n."""
    size = _commonest(np.diff(numbers).round(6))
    if size < 1 and abs(1 / size - round(1 / size)) < TOLERANCE / size:
        size = float(np.ptp(numbers) / np.rint(np.diff(numbers) / size).sum())
        size = 1 / round(1 / size) if abs(1 / size - round(1 / size)) < TOLERANCE else size
    return Calendar("number", size, float(numbers[0]))


def _is_monthly(moments: np.ndarray) -> bool:
    """Return whether each month has one date at most, unless the dates are a fixed number of weeks apart."""
    if len(np.unique(moments.astype("datetime64[M]"))) < len(moments):
        return False
    gaps = np.diff(moments).astype(np.int64)
    return bool((gaps % WEEK).any() or (gaps % _commonest(gaps)).any())


def _refuse_another_zone(moments: np.ndarray, column: str) -> None:
    """Refuse days or months that were moved to UTC, and so may stand under the date before their own."""
    seconds = moments.astype(np.int64)
    times, counts = np.unique(seconds % DAY, return_counts=True)
    shifts = len(times) == 2 and np.ptp(times) in (HOUR, DAY - HOUR) and counts.min() > 1
    if shifts and np.diff(seconds).min() >= DAY - HOUR:
        name = quoted(column)
        raise InputError(
            f"The times in {column!r} shift by an hour with the clocks, so they seem to be in UTC and not in "
            "the series' own zone. Export them with their zone, or name it in a query such as: SELECT * "
            f"REPLACE (timezone('Europe/Berlin', timezone('UTC', {name})) AS {name}) FROM source"
        )


def _commonest(values: np.ndarray) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])


def _in_units(moments: np.ndarray, unit: Unit) -> np.ndarray:
    """Return the moments as seconds or months since 1970. Plain numbers are returned as they are."""
    if unit == "month":
        moments = moments.astype("datetime64[M]")
    return moments if unit == "number" else moments.astype(np.int64).astype(float)
