"""Periods that are written as text or as digits, such as 2024-W01, Q1 2019 or 202401.

A template, such as "{year}-W{week:02}", records how they are written, so later periods are written alike.
"""

import re
from datetime import date

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
YEAR = r"(?P<year>\d{4}|\d\d)"
GAP = r"[-/ .']*"
AS_TEXT = [
    re.compile(pattern, re.IGNORECASE)
    for part in (r"W(?P<week>\d\d?)", r"Q(?P<quarter>[1-4])", rf"(?P<name>(?:{'|'.join(MONTHS)})[a-z]*)")
    for pattern in (rf"{part}{GAP}{YEAR}", rf"{YEAR}{GAP}{part}")
] + [
    re.compile(r"(?P<year>\d{4})(?:[-/ ]?M|[-/])(?P<month>\d\d?)"),
    re.compile(r"(?P<month>\d\d?)[-/](?P<year>\d{4})"),
]
FIELDS = {"week": "{week:02}", "quarter": "{quarter}", "name": "{name}", "month": "{month:02}"}
LAST_SHORT_YEAR = 68  # As POSIX reads two digits: 69 is 1969.

FULL_YEAR = r"(?P<year>(?:1[89]|2[01])\d\d)"
MONTH = r"(?P<month>0[1-9]|1[0-2])"
DAY = r"(?P<day>0[1-9]|[12]\d|3[01])"
DIGIT_MONTHS = "{year}{month:02}"
DIGIT_WEEKS = "{year}{week:02}"
# The words in a column's name that say which of those it holds.
NAMED_AS = {
    DIGIT_MONTHS: re.compile(r"month|monat|maand|mois|mese|yymm|\b(mes|mth|mon|mm|ym)\b"),
    DIGIT_WEEKS: re.compile(r"week|wk|woche|semaine|semana|settimana|vecka|yyww|\b(kw|cw|ww|yw|uke|uge)\b"),
}
# These patterns are keyed by template. Months are tried before weeks, which a number above 12 reveals.
AS_DIGITS = {
    "{year}{quarter}": re.compile(rf"{FULL_YEAR}(?P<quarter>[1-4])"),
    DIGIT_MONTHS: re.compile(rf"{FULL_YEAR}{MONTH}"),
    DIGIT_WEEKS: re.compile(rf"{FULL_YEAR}(?P<week>[0-4]\d|5[0-3])"),
    "{year}{month:02}{day:02}": re.compile(rf"{FULL_YEAR}{MONTH}{DAY}"),
    "{year}{month:02}{day:02}{hour:02}": re.compile(rf"{FULL_YEAR}{MONTH}{DAY}(?P<hour>[01]\d|2[0-3])"),
}


def read_periods(cells: pd.Series, template: str | None = None) -> tuple[np.ndarray, str | None]:
    """Return the start of each cell's period, and the template that the cells follow.

    The starts are datetime64, or floats where the periods are merely numbered. Dates and such numbers have
    no template. A known `template` settles whether 202401 is a month or a week, and so does the name.
    """
    if cells.dtype.kind == "M":
        return cells.to_numpy(dtype="datetime64[s]"), None
    column = str(cells.name)
    if cells.dtype.kind in "fi":
        return _read_numbers(cells.to_numpy(dtype=float), column, template or _named_template(column))
    starts, templates = zip(*(_read_text(str(cell).strip(), column) for cell in cells), strict=True)
    return np.array(starts, dtype="datetime64[s]"), templates[-1]


def may_be_weeks(cells: pd.Series) -> bool:
    """Return whether periods such as 202401 that were read as months could as well be weeks.

    Over several years they could not, since no year would have a week after its twelfth.
    """
    return _named_template(str(cells.name)) is None and (cells // 100).nunique() == 1


def format_period(start: pd.Timestamp, template: str) -> str | int:
    """Return the label of the period that begins at `start`, written as the template says."""
    iso = start.isocalendar()
    year = iso.year if "{week" in template else start.year
    text = template.format(
        year=year,
        short=year % 100,
        quarter=start.quarter,
        month=start.month,
        name=MONTHS[start.month - 1].title(),
        week=iso.week,
        day=start.day,
        hour=start.hour,
    )
    return int(text) if template in AS_DIGITS else text


def _named_template(column: str) -> str | None:
    """Return the template of six digits that a column's name stands for, if it names just one."""
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+", column)).lower()
    named = [template for template, pattern in NAMED_AS.items() if pattern.search(words)]
    return named[0] if len(named) == 1 else None


def _read_numbers(numbers: np.ndarray, column: str, known: str | None) -> tuple[np.ndarray, str | None]:
    """Return the period starts and template of digits such as 202401, or else the numbers and None.

    The `known` template is tried first.
    """
    digits = [f"{number:.12g}" for number in numbers]
    for template in sorted(AS_DIGITS, key=lambda template: template != known):
        pattern = AS_DIGITS[template]
        if all(map(pattern.fullmatch, digits)):
            starts = [_period_start(match, column) for match in map(pattern.fullmatch, digits) if match]
            return np.array(starts, dtype="datetime64[s]"), template
    return numbers, None


def _read_text(text: str, column: str) -> tuple[np.datetime64, str]:
    """Return the start of the period that a label such as "Q1 2019" names, and the label's template."""
    match = next(filter(None, (pattern.fullmatch(text) for pattern in AS_TEXT)), None)
    if match is None:
        raise _not_a_period(text, column)
    fields = FIELDS | {"year": "{year}" if len(match["year"]) == 4 else "{short:02}"}
    template = text
    for name in sorted(match.groupdict(), key=match.start, reverse=True):
        template = template[: match.start(name)] + fields[name] + template[match.end(name) :]
    return _period_start(match, column), template


def _period_start(match: re.Match[str], column: str) -> np.datetime64:
    parts = match.groupdict()
    year = int(parts["year"])
    if year <= 99:
        year += 2000 if year <= LAST_SHORT_YEAR else 1900
    try:
        if "week" in parts:
            day = date.fromisocalendar(year, int(parts["week"]), 1)
        elif "name" in parts:
            day = date(year, MONTHS.index(parts["name"][:3].lower()) + 1, 1)
        elif "quarter" in parts:
            day = date(year, 3 * int(parts["quarter"]) - 2, 1)
        else:
            day = date(year, int(parts["month"]), int(parts.get("day", 1)))
    except ValueError:
        raise _not_a_period(match.string, column) from None
    return np.datetime64(day, "s") + np.timedelta64(int(parts.get("hour", 0)), "h")


def _not_a_period(text: str, column: str) -> InputError:
    return InputError(
        f"The time column {column!r} holds {text!r}, which is not a period. Use dates, numbers, or "
        "periods such as 2024-W01, Q1 2019 or Jan-23. Weeks must be ISO weeks: there is no week 0, and "
        "only some years have a week 53."
    )
