"""Decides which century a year written with two digits lies in, as in 16-Mar-52.

A column has one window of a hundred years, named by its first year. Training chooses the window and
stores it with the column. Scoring uses the stored window, and never looks at the clock.
"""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np

from foldwise.core.data.roles import find_column
from foldwise.core.table import POSIX_FIRST_YEAR, Column
from foldwise.reading.parsing.cell_counts import CellCounts
from foldwise.reading.parsing.dates import in_century

CENTURY = 100
NAMED_LIKE_A_BIRTH = re.compile(r"birth|\bborn|\bdob\b|geburt|geboren|geboorte|naissance|nacimiento|nascita")
NAMED_LIKE_AN_END = re.compile(r"matur|expir|\bdue\b|until|\bend\b")
# These are the costs of a year of distance from the present. A year of the column's own span costs 1.
COST_OF_A_YEAR_BACK = 0.1
COST_OF_A_YEAR_AHEAD = 0.3
# Even a column of due dates has some within a few years of the present.
MOST_YEARS_TO_THE_FIRST_DATE = 5
# With a shorter break in its years, a column may span more than a century.
FEWEST_UNUSED_YEARS = 2
# A scored year this close to an end of the window could as well lie just beyond the other end.
EDGE_YEARS = 5


@dataclass(frozen=True)
class CenturyWindow:
    """The hundred years in which a column's two-digit years are read, and what to say of them."""

    first_year: int
    span: tuple[int, int] | None = None  # The earliest and the latest of those years, as they are read.
    remarks: dict[str, bool] = field(default_factory=dict)  # What to say of the column, and whether to warn.
    error_if_used: str | None = None  # Why the window is only a guess, and must not be used.


def given_first_year(name: str, entries: Sequence[str], names: Collection[str], origin: str) -> int | None:
    """Return what `read.first_year` says of this column. `COLUMN=YEAR` overrides a plain `YEAR`."""
    general = None
    for entry in entries:
        column, _, year = entry.rpartition("=")
        if not column:
            general = int(year)
        elif find_column(column, names, key="read.first_year", origin=origin) == name:
            return int(year)
    return general


def trained_window(counts: CellCounts, trained: Column) -> CenturyWindow:
    """Return the stored window, for a column that is being scored or that a query has passed on."""
    first_year = trained.first_year
    if not counts.short_years:
        return CenturyWindow(first_year, trained.short_years)
    earliest, latest = _span(counts.short_years, first_year)
    last_year = first_year + CENTURY - 1
    is_at_an_edge = earliest < first_year + EDGE_YEARS or latest > last_year - EDGE_YEARS
    remark = f"has two-digit years, which this model reads as {first_year} to {last_year}."
    if is_at_an_edge:
        remark += " Write any date outside those years with four digits."
    return CenturyWindow(first_year, (earliest, latest), {remark: is_at_an_edge})


def chosen_window(name: str, counts: CellCounts, given: int | None, origin: str) -> CenturyWindow:
    """Return the window for a training column: the `given` one, or else the one that its years suggest."""
    present = datetime.now(UTC).year
    first_year = given or likeliest_first_year(name, counts.short_years, counts.full_years, present)
    earliest, latest = _span(counts.short_years, first_year)
    remark = f"has two-digit years, which are read as {earliest} to {latest}."
    if given:
        return CenturyWindow(first_year, (earliest, latest), {remark: False})

    flag = f"--read {shlex.quote(f'first_year={name}=YEAR')}"
    remedy = f"write the years with four digits, or give the earliest possible year with {flag}."
    if CENTURY - (latest - earliest + 1) < FEWEST_UNUSED_YEARS:
        error_if_used = (
            f"{origin}: column {name!r} has two-digit years that cover nearly all of 00 to 99, "
            f"so their century cannot be told. To settle it, {remedy}"
        )
        return CenturyWindow(first_year, (earliest, latest), error_if_used=error_if_used)
    # Recent dates are read alike by every convention. Any other choice deserves a look.
    is_a_choice = earliest < POSIX_FIRST_YEAR or latest > present + 1
    if is_a_choice:
        remark += f" If that is the wrong century, {remedy}"
    return CenturyWindow(first_year, (earliest, latest), {remark: is_a_choice})


def likeliest_first_year(
    name: str, short_years: Collection[int], full_years: Collection[int], present: int
) -> int:
    """Return the start of the window that keeps the column's years closest together and to the present.

    `short_years` were written with two digits, and `full_years` with four. The future counts as further
    off than the past, unless the column is named like an end date. No birth lies in the future.
    """
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).casefold()
    is_a_birth = bool(NAMED_LIKE_A_BIRTH.search(words))
    is_an_end = bool(NAMED_LIKE_AN_END.search(words))
    cost_ahead = COST_OF_A_YEAR_BACK if is_an_end else COST_OF_A_YEAR_AHEAD
    # The median is used, since a year such as 9999 or 1900 is often a stand-in for no date.
    anchors = [int(np.median(list(full_years)))] if full_years else []

    def cost(span: tuple[int, int]) -> float:
        earliest, latest = span
        if is_a_birth and latest > present + 1:
            return np.inf
        if earliest > present + MOST_YEARS_TO_THE_FIRST_DATE and not (is_an_end or anchors):
            return np.inf
        length = np.ptp([earliest, latest, *anchors])
        years_back = max(present - earliest, 0)
        years_ahead = max(latest - present, 0)
        return float(length + COST_OF_A_YEAR_BACK * years_back + cost_ahead * years_ahead)

    starts = range(present - 3 * CENTURY, present + CENTURY)
    spans = sorted({_span(short_years, start) for start in starts})
    return _centred_on(*min(spans, key=cost))


def first_year_around(years: Collection[int]) -> int:
    """Return the start of the window that is centred on as many of these different years as it can hold.

    It serves a column that was trained on whole years, and is later scored from a file with short ones.
    """
    if not years:
        return POSIX_FIRST_YEAR
    ordered = np.array(sorted(years))
    ends = np.searchsorted(ordered, ordered + CENTURY)
    counts = ends - np.arange(len(ordered))
    # Among equally full windows, the one nearest to today's dates passes over stand-ins such as 9999.
    fullest = np.flatnonzero(counts == counts.max())
    best = min(fullest, key=lambda start: abs(ordered[start] - (POSIX_FIRST_YEAR + CENTURY // 2)))
    return _centred_on(int(ordered[best]), int(ordered[ends[best] - 1]))


def _centred_on(earliest: int, latest: int) -> int:
    """Return the first year of a window in which an unseen year joins the nearer end of this span."""
    unused = CENTURY - (latest - earliest + 1)
    return earliest - unused // 2


def _span(short_years: Collection[int], first_year: int) -> tuple[int, int]:
    """Return the earliest and the latest of these years, when read in the window from `first_year`."""
    years = in_century(np.array(list(short_years)), first_year)
    return int(years.min()), int(years.max())
