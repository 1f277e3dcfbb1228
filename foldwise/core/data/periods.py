"""Finds periods such as 2022.10 and 102022, whose order in time is not that of their digits."""

import re
from collections.abc import Sequence
from itertools import pairwise

MOST_PERIODS = 75_000  # The years that are matched have fewer days than this.
YEAR = r"(?P<year>(?:19|20)\d\d)"
PERIOD = r"(?P<period>0?[1-9]|[1-4]\d|5[0-3])"  # It is a month, a quarter or a week.
MONTH = r"(?P<period>0?[1-9]|1[0-2])"
DAY = r"(?P<day>0?[1-9]|[12]\d|3[01])"
TWO_DIGITS_AHEAD = r"(?=\d{6}$)"
POINTED = rf"{YEAR}\.(?!0){PERIOD}"
FORMS = (
    POINTED,
    YEAR + PERIOD,
    PERIOD + YEAR,
    rf"{PERIOD}\.(?P<year>(?:19|20)\d\d?)",  # As a number, 10.2020 has lost its last zero.
    DAY + TWO_DIGITS_AHEAD + MONTH + YEAR,
    MONTH + TWO_DIGITS_AHEAD + DAY + YEAR,
    rf"{YEAR}(?=\d{{4}}$){MONTH}(?=\d\d$){DAY}",
)


def misordered_periods(name: str, cells: Sequence[str]) -> str | None:
    """Return an error if a time column's distinct cells are periods that sort wrongly as numbers.

    The result is None if they are no periods, or if some way to read them as periods gives the same order.
    """
    misplaced = []
    for form in FORMS:
        in_time = _in_order_of_time(form, cells)
        wrong = [(early, late) for early, late in pairwise(in_time) if float(early) >= float(late)]
        if in_time and not wrong:
            return None
        misplaced += wrong
    if not misplaced:
        return None
    early, late = misplaced[0]
    return (
        f"The time column {name!r} seems to hold periods, of which {late} comes after {early}. As numbers "
        "they do not sort so, and folds would train on later rows. Write them as dates, such as 2022-10, or "
        "give the column the kind category and derive a date from it with --query."
    )


def _in_order_of_time(form: str, cells: Sequence[str]) -> list[str]:
    """Return the cells from the earliest period to the latest, or nothing unless all have this form."""
    parts = {}
    for cell in cells:
        found = re.fullmatch(form, cell)
        if not found:
            return []
        year = int(found["year"].ljust(4, "0"))
        parts[cell] = (year, int(found["period"]), int(found.groupdict().get("day", 1)))
    periods = {period for _, period, _ in parts.values()}
    # Without a tenth or an eleventh period, or a ninth before a thirteenth, 2022.25 and 2022.3 are decimals.
    are_decimals = periods.isdisjoint({10, 11}) or (max(periods, default=0) > 12 and 9 not in periods)
    if form == POINTED and are_decimals:
        return []
    return sorted(cells, key=parts.__getitem__)
