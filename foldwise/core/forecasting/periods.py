"""The period of a time column, its seasons, and a whole number for each period."""

import re
from dataclasses import dataclass
from datetime import date
from typing import Literal

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError

HOUR, DAY, WEEK = 3_600, 86_400, 604_800
NAMES: dict[str, dict[float, str]] = {
    "second": {60: "minute", HOUR: "hour", DAY: "day", WEEK: "week"},
    "month": {1: "month", 3: "quarter", 12: "year"},
    "weekday": {1: "weekday"},
    "number": {1 / 12: "month", 1 / 4: "quarter"},
}
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
YEAR, GAP = r"(?P<year>\d{4}|\d\d)", r"[-/ .']*"
TYPED = [
    re.compile(pattern, re.IGNORECASE)
    for part in (r"W(?P<week>\d\d?)", r"Q(?P<quarter>[1-4])", rf"(?P<name>(?:{'|'.join(MONTHS)})[a-z]*)")
    for pattern in (rf"{part}{GAP}{YEAR}", rf"{YEAR}{GAP}{part}")
] + [
    re.compile(r"(?P<year>\d{4})(?:[-/ ]?M|[-/])(?P<month>\d\d?)"),
    re.compile(r"(?P<month>\d\d?)[-/](?P<year>\d{4})"),
]
FIELDS = {"week": "{week:02}", "quarter": "{quarter}", "name": "{name}", "month": "{month:02}"}
YEAR_AND_MONTH = "{year}{month:02}"  # Typed as a number, such as 202401.
LAST_SHORT_YEAR = 68  # As POSIX reads two digits: 69 is 1969.
FEWEST_WEEKDAYS = 10
TOLERANCE = 0.02  # Of a period. Years such as 1960.083 are rounded.

Unit = Literal["second", "weekday", "month", "number"]


@dataclass(frozen=True)
class Calendar:
    """Period n starts at `start + n * size`, in units since 1970."""

    unit: Unit
    size: float
    start: float
    day: int = 1  # Of the month, where months are given as dates.
    template: str | None = None  # How periods are typed, where they are not dates.

    @property
    def name(self) -> str:
        return NAMES[self.unit].get(self.size, "period")

    @property
    def seasons(self) -> tuple[float, ...]:
        """The periods in each cycle. The first is a whole number, and is the seasonal naive forecast's."""
        if self.unit == "weekday":
            return (5, 260, 260.9)
        if self.unit == "second" and self.size == DAY:
            return (7, 364, 365.25)  # A year ago: the same day of the week, and the same date.
        if self.unit == "second" and self.size < DAY:
            return () if DAY % self.size else (DAY // self.size, WEEK // self.size)
        year = {"second": 364 * DAY, "month": 12, "number": 1}[self.unit] / self.size
        return (round(year),) if 1.5 < year < 60 and abs(year / round(year) - 1) < 0.01 else ()

    @property
    def season(self) -> int:
        return int(self.seasons[0]) if self.seasons else 1

    def numbers(self, column: pd.Series) -> np.ndarray:
        """Each cell's period. The column has no blanks."""
        codes, cells = pd.factorize(column)
        moments = _moments(pd.Series(cells, name=column.name))[0]
        if (moments.dtype.kind == "M") == (self.unit == "number"):
            raise InputError(f"The time column {column.name!r} is not typed as the model's periods were.")
        exact = (_in_units(moments, self.unit) - self.start) / self.size
        off = np.abs(exact - np.rint(exact)) > (TOLERANCE if self.unit == "number" else 1e-6)
        if self.unit == "weekday":
            off |= ~np.is_busday(moments.astype("datetime64[D]"))
        if off.any():
            cell = str(cells[int(off.argmax())]).removesuffix(" 00:00:00")
            raise InputError(
                f"The time column {column.name!r} is irregular: {cell} lies between two {self.name}s. A "
                "forecast needs evenly spaced periods: correct it, or total the rows by period with --query "
                "and date_trunc()."
            )
        return np.rint(exact).astype(np.int64)[codes]

    def moments(self, numbers: np.ndarray) -> np.ndarray:
        """These periods as dates or, where they were numbered, as numbers."""
        units = self.start + numbers * self.size
        if self.unit == "number":
            return units.round(6)
        units = np.rint(units).astype(np.int64)
        if self.unit == "second":
            return units.astype("datetime64[s]")
        if self.unit == "weekday":
            return np.busday_offset(date(1970, 1, 1), units).astype("datetime64[s]")
        first, following = ((units + k).astype("datetime64[M]").astype("datetime64[D]") for k in (0, 1))
        return np.minimum(first + (self.day - 1), following - 1).astype("datetime64[s]")

    def labels(self, numbers: np.ndarray) -> pd.Series:
        """These periods as the table has them."""
        distinct, codes = np.unique(numbers, return_inverse=True)
        moments = pd.Series(self.moments(distinct))
        if self.template:
            moments = moments.map(self._typed)
        if self.template == YEAR_AND_MONTH or (self.unit == "number" and not (moments % 1).any()):
            moments = moments.astype("int64")
        return moments.take(codes).reset_index(drop=True)

    def label(self, number: int) -> str:
        return str(self.labels(np.array([number]))[0]).removesuffix(" 00:00:00")

    def _typed(self, moment: pd.Timestamp) -> str:
        year, week, _ = moment.isocalendar() if self.unit == "second" else (moment.year, 0, 0)
        name = MONTHS[moment.month - 1].title()
        return str(self.template).format(
            year=year, short=year % 100, week=week, quarter=moment.quarter, month=moment.month, name=name
        )

    def extra_weekdays(self, numbers: np.ndarray) -> np.ndarray:
        """The share by which each month has more days from Monday to Friday than in the years before."""
        months = (
            np.arange(numbers.min() - 48, numbers.max() + 2).astype("datetime64[M]").astype("datetime64[D]")
        )
        counts, at = np.busday_count(months[:-1], months[1:]), numbers - numbers.min() + 48
        return counts[at] / np.mean([counts[at - 12 * years] for years in range(1, 5)], axis=0) - 1


def find_calendar(column: pd.Series) -> Calendar:
    """The commonest gap between the column's times is its period."""
    moments, template = _moments(pd.Series(column.unique(), name=column.name))
    moments = np.unique(moments)
    if len(moments) < 3:
        raise InputError(f"The time column {column.name!r} has too few different values to find its period.")
    unit = _unit(moments)
    units = _in_units(moments, unit)
    gaps, counts = np.unique(np.diff(units).round(6), return_counts=True)
    size = float(gaps[counts.argmax()])
    if unit == "number":
        if size < 1 and abs(1 / size - round(1 / size)) < TOLERANCE / size:
            size = float(np.ptp(units) / np.rint(np.diff(units) / size).sum())
            size = 1 / round(1 / size) if abs(1 / size - round(1 / size)) < TOLERANCE else size
        return Calendar(unit, size, float(units[0]))
    starts, counts = np.unique(units % size, return_counts=True)
    dates = pd.DatetimeIndex(moments)
    day = 1 if unit != "month" else 31 if dates.is_month_end.all() else int(dates.day[-1])
    return Calendar(unit, size, float(starts[counts.argmax()]), day, template)


def _unit(moments: np.ndarray) -> Unit:
    if moments.dtype.kind != "M":
        return "number"
    gaps = np.diff(moments).astype(np.int64)
    one_a_month = len(np.unique(moments.astype("datetime64[M]"))) == len(moments)
    if (gaps % WEEK).any() and one_a_month:
        return "month"
    daily = not (gaps % DAY).any() and np.median(gaps) == DAY
    on_weekdays = len(moments) >= FEWEST_WEEKDAYS and np.is_busday(moments.astype("datetime64[D]")).all()
    return "weekday" if daily and on_weekdays else "second"


def _in_units(moments: np.ndarray, unit: Unit) -> np.ndarray:
    if unit == "weekday":
        return np.busday_count("1970-01-01", moments.astype("datetime64[D]")).astype(float)
    if unit == "month":
        moments = moments.astype("datetime64[M]")
    return moments if unit == "number" else moments.astype(np.int64).astype(float)


def _moments(cells: pd.Series) -> tuple[np.ndarray, str | None]:
    """Dates or numbers, and how to type another period like these."""
    if cells.dtype.kind == "M":
        return cells.to_numpy(dtype="datetime64[s]"), None
    if cells.dtype.kind in "fi":
        year, month = np.divmod(numbers := cells.to_numpy(dtype=float), 100)
        if ((year >= 1800) & (year < 2200) & np.isin(month, range(1, 13))).all():
            months = (12 * (year - 1970) + month - 1).astype(np.int64)
            return months.astype("datetime64[M]").astype("datetime64[s]"), YEAR_AND_MONTH
        return numbers, None
    days, templates = zip(*(_parse(str(cell).strip(), str(cells.name)) for cell in cells), strict=True)
    return np.array(days, dtype="datetime64[s]"), templates[-1]


def _parse(text: str, column: str) -> tuple[date, str]:
    try:
        match = next(match for pattern in TYPED if (match := pattern.fullmatch(text)))
        parts, year = match.groupdict(), int(match["year"])
        year += 0 if year > 99 else 2000 if year <= LAST_SHORT_YEAR else 1900
        if "week" in parts:
            day = date.fromisocalendar(year, int(parts["week"]), 1)
        elif "name" in parts:
            day = date(year, MONTHS.index(parts["name"][:3].lower()) + 1, 1)
        else:
            day = date(year, int(parts["month"]) if "month" in parts else 3 * int(parts["quarter"]) - 2, 1)
    except (StopIteration, ValueError):
        raise InputError(
            f"The time column {column!r} holds {text!r}, which is not a period. Use dates, numbers, or "
            "periods such as 2024-W01 (ISO weeks), Q1 2019 or Jan-23."
        ) from None
    fields = FIELDS | {"year": "{year}" if len(match["year"]) == 4 else "{short:02}"}
    for name in sorted(parts, key=match.start, reverse=True):
        text = text[: match.start(name)] + fields[name] + text[match.end(name) :]
    return day, text
