"""Parses dates in their common spellings, both with the day first and with the month first."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldwise.core.table import POSIX_FIRST_YEAR
from foldwise.reading.arrays import DATE, TEXT, as_mask, blanked, matches
from foldwise.reading.parsing.zones import ZONE_NAME, is_known, to_utc

MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
MONTH_NUMBERS = {"sept": 9} | {
    spelling: number for number, month in enumerate(MONTHS, 1) for spelling in (month, month[:3])
}
MONTH = rf"(?P<month>{'|'.join(MONTH_NUMBERS)})\.?"
DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
YEAR = r"(?P<year>\d{4}|\d\d)"
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?"
    r" ?(?P<half>[ap]m)? ?(?P<utc>z|utc|gmt)?"
    r"(?:(?P<sign>[-+])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?"
    rf" ?[(\[]?(?P<zone>{ZONE_NAME})?[)\]]?)?"
)
# In these forms, `day` and `month` may be the other way round.
# The second form needs two digits in each part, so that 1.2.10 stays a version number.
EITHER_ORDER = (
    rf"(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/]{YEAR}",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
    r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
)
ONE_ORDER = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    rf"{DAY}[-/ ]?{MONTH},?[-/ ]?{YEAR}",
    rf"{MONTH}[-/ ]{DAY},?[-/ ]{YEAR}",
    rf"{MONTH},?[-/ ](?P<year>\d{{4}})",
    r"(?P<year>(?:19|20)\d\d)[-/](?P<month>\d\d)",
    r"(?P<month>\d\d?)/(?P<year>(?:19|20)\d\d)",
)
ISO = r"^\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?$"
# Java and the date command write the year last: Mon Jan 15 10:00:00 EDT 2024.
YEAR_LAST = r"^([A-Za-z]{3} [A-Za-z]{3} \d\d?) (\d\d:\d\d:\d\d.*) (\d{4})$"
# ISO 8601's basic format has no separators: 20150317T093000Z.
ISO_BASIC = r"^((?:19|20)\d\d)(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)"
COULD_BE_A_DATE = r"\d\d?[-/.] ?\d|^\d{8}T\d{6}|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*\d\d"
SPREADSHEET_EPOCH = np.datetime64("1899-12-30", "us")
NAT = np.datetime64("NaT", "us")


@dataclass(frozen=True)
class ParsedDates:
    """Cells parsed as dates, once with the day first and once with the month first.

    Each array has shape (n_cells,), except `offsets`, which has shape (2, n_cells). A cell that is not a
    date in that order is NaT. Times with a zone are in UTC.
    """

    day_first: np.ndarray
    month_first: np.ndarray
    has_short_year: np.ndarray  # The year was written with two digits.
    # The minutes ahead of UTC, with NaN for no zone. Its two rows are for the day first and the month first.
    offsets: np.ndarray
    zone_names: set[str] = field(default_factory=set)
    short_years: set[int] = field(default_factory=set)  # Those years, before any move to UTC.

    @classmethod
    def of(cls, text: pa.Array, first_year: int = POSIX_FIRST_YEAR) -> "ParsedDates":
        """Return the dates, with each two-digit year among the hundred that start with `first_year`."""
        n = len(text)
        dates = cls(np.full(n, NAT), np.full(n, NAT), np.zeros(n, bool), np.full((2, n), np.nan))
        unparsed = matches(text, COULD_BE_A_DATE)
        iso = matches(text, ISO) if unparsed.any() else unparsed
        if iso.any():
            # Arrow's own cast is fast, but fails if any cell is a day that does not exist.
            with suppress(pa.ArrowInvalid):
                dates.day_first[iso] = dates.month_first[iso] = text.filter(iso).cast(DATE).to_numpy()
                unparsed &= ~iso
        unparsed = np.flatnonzero(unparsed)
        if len(unparsed):
            text = pc.replace_substring_regex(text, YEAR_LAST, r"\1 \3 \2")
            text = pc.replace_substring_regex(text, ISO_BASIC, r"\1-\2-\3T\4:\5:\6")
        for form in (*ONE_ORDER, *EITHER_ORDER):
            if not len(unparsed):
                break
            found = pc.extract_regex(pc.ascii_lower(text.take(unparsed)), f"^{WEEKDAY}{form}{TIME}$")
            fits = as_mask(found.is_valid())
            if fits.any():
                parts = dict(zip(found.type.names, found.filter(fits).flatten(), strict=True))
                day = digits_as_integers(parts["day"]) if "day" in parts else np.ones(fits.sum(), int)
                is_short = pc.binary_length(parts["year"]).to_numpy() == 2
                year = digits_as_integers(parts["year"])
                year = np.where(is_short, in_century(year, first_year), year)
                month = _month_numbers(parts["month"])
                dates.has_short_year[unparsed[fits]] = is_short
                dates.short_years.update(np.unique(year[is_short]).tolist())
                swapped = (day, month) if form in EITHER_ORDER else (month, day)
                # An offset in digits is exact, so a name beside it is not needed.
                zones = blanked(parts["zone"], matches(parts["sign"], ".") | ~matches(parts["zone"], "."))
                dates.zone_names.update(zones.drop_null().unique().to_pylist())
                if (matches(parts["utc"], "gmt") & ~matches(parts["sign"], ".")).any():
                    dates.zone_names.add("gmt")
                is_zoned = matches(parts["sign"], ".") | matches(parts["utc"], ".") | is_known(zones)
                clocks = np.array(
                    [_date_from_parts(year, month, day), _date_from_parts(year, *swapped)]
                ) + _time_of_day(parts)
                moments = np.array([to_utc(clock, zones) for clock in clocks - _utc_offset(parts)])
                dates.day_first[unparsed[fits]] = moments[0]
                dates.month_first[unparsed[fits]] = moments[1]
                minutes = (clocks - moments) / np.timedelta64(1, "m")
                dates.offsets[:, unparsed[fits]] = np.where(is_zoned, minutes, np.nan)
                unparsed = unparsed[~fits]
        return dates

    @property
    def valid(self) -> np.ndarray:
        """Return a mask of the cells that are a date in at least one order."""
        return ~(np.isnat(self.day_first) & np.isnat(self.month_first))

    @property
    def ambiguous(self) -> np.ndarray:
        """Return a mask of the cells that give a different date in each order."""
        return ~np.isnat(self.day_first) & ~np.isnat(self.month_first) & (self.day_first != self.month_first)

    def values(self, day_first: bool) -> np.ndarray:
        """Return each cell's date, or NaT. `day_first` decides only the cells that can be read either way."""
        chosen, other = (self.day_first, self.month_first)[:: 1 if day_first else -1]
        return np.where(np.isnat(chosen), other, chosen)

    def written_offsets(self, day_first: bool) -> np.ndarray:
        """Return the minutes by which each of `values` was written ahead of UTC, with NaN for no zone."""
        chosen = self.offsets[0 if day_first else 1]
        other = self.offsets[1 if day_first else 0]
        return np.where(np.isnan(chosen), other, chosen)


def dates_from_numbers(numbers: np.ndarray) -> np.ndarray:
    """Return the date that each number stands for, or NaT, in a column that is declared to hold dates.

    A number may be a date such as 20240131, a year, or a spreadsheet's count of days.
    """
    in_range = np.where((numbers > 0) & (numbers < 1e8), numbers, 0)
    whole = in_range.astype(np.int64)
    serial = SPREADSHEET_EPOCH + np.round(in_range * 86_400).astype("timedelta64[s]")
    is_yyyymmdd = whole >= 10_000_000
    is_day_count = (whole >= 3000) & (whole < 100_000)
    is_year = (whole >= 1000) & (whole < 3000)
    return np.select(
        [is_yyyymmdd, is_day_count, is_year],
        [
            _date_from_parts(whole // 10_000, whole // 100 % 100, whole % 100),
            serial,
            _date_from_parts(whole, 1, 1),
        ],
        NAT,
    )


def digits_as_integers(digits: pa.Array) -> np.ndarray:
    """Return strings of digits as integers, with 0 for an empty string."""
    return pc.utf8_lpad(digits, 1, "0").cast(pa.int64()).to_numpy()


def in_century(years: np.ndarray, first_year: int) -> np.ndarray:
    """Return the years with the same last two digits, among the hundred that start with `first_year`."""
    return first_year + (years - first_year) % 100


def distinct_years(moments: np.ndarray) -> list[int]:
    """Return the different years of these datetime64 values, none of which is NaT."""
    days = pc.unique(moments.astype("datetime64[D]").view(np.int64)).to_numpy()
    years = days.view("datetime64[D]").astype("datetime64[Y]").view(np.int64) + 1970
    return np.unique(years).tolist()


def _month_numbers(text: pa.Array) -> np.ndarray:
    """Return the number of each month, from either its name or its digits."""
    named = pc.index_in(text, pa.array(MONTH_NUMBERS.keys(), TEXT))
    if named.null_count:
        return digits_as_integers(text)
    return np.array(list(MONTH_NUMBERS.values()))[named.to_numpy()]


def _date_from_parts(year: np.ndarray, month: np.ndarray | int, day: np.ndarray | int) -> np.ndarray:
    """Return the dates with these parts, with NaT for a day that does not exist."""
    month_start = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    date = month_start.astype("datetime64[D]") + (day - 1)
    exists = (month >= 1) & (month <= 12) & (date.astype("datetime64[M]") == month_start)
    return np.where(exists, date, NAT)


def _time_of_day(parts: dict[str, pa.Array]) -> np.ndarray:
    """Return each time of day as the time since midnight, with NaT where the hour is above 24."""
    hour = digits_as_integers(parts["hour"])
    hour = np.where(matches(parts["half"], "m"), hour % 12 + 12 * matches(parts["half"], "p"), hour)
    minutes = hour * 60 + digits_as_integers(parts["minute"])
    seconds = minutes * 60 + digits_as_integers(parts["second"])
    ticks = seconds * 10**6 + digits_as_integers(pc.utf8_rpad(parts["fraction"], 6, "0"))
    return np.where(hour <= 24, ticks.astype("timedelta64[us]"), np.timedelta64("NaT", "us"))


def _utc_offset(parts: dict[str, pa.Array]) -> np.ndarray:
    """Return the offset from UTC that each time gives in digits, such as +02:00, or zero if it gives none."""
    minutes = digits_as_integers(parts["zone_hour"]) * 60 + digits_as_integers(parts["zone_minute"])
    return np.where(matches(parts["sign"], "-"), -minutes, minutes).astype("timedelta64[m]")
