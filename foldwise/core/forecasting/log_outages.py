"""Finds the days that a log lacks because it was not recording, and not because nothing was sold.

Days are whole days since 1970. Rows come in bursts, so the evidence is how often a day has any.
"""

import numpy as np
import pandas as pd

from foldwise.core.data.outages import (
    FEWEST_EXPECTED,
    FEWEST_REGULAR,
    FEWEST_SILENT_DAYS,
    PAUSES,
    YEAR,
    YEARLY_DRIFT,
    is_year_end,
)
from foldwise.core.forecasting.holiday_names import holidays_around
from foldwise.core.forecasting.opening_times import DAY
from foldwise.core.span import day_text
from foldwise.core.table import Note
from foldwise.core.wording import listing

DAYS_COMPARED = 26 * 7
FEWEST_DAYS_COMPARED = 4 * 7
SIGNIFICANCE = 1e-6
PRIOR_DAYS = 0.25  # Added to a weekday's empty days, since one that was never empty may yet be.
PARTLY_RECORDED = 0.7  # A day beside an outage is part of it with under this share of its usual rows.


def outage_days(seconds: np.ndarray, column: str, country: str | None) -> tuple[np.ndarray, list[Note]]:
    """Return the usually busy days that the log lacks in whole or in part, and warnings on them.

    `seconds` holds the rows' times. A gap of a day or two cannot be told from a holiday, so it is only named.
    """
    start, counts = _rows_by_day(seconds)
    is_expected = _usually_has_rows(counts, start, country)
    lost_days = []
    outages = []
    short_gaps = []
    gaps, is_closure = _gaps(counts, is_expected, start)
    for first, end in gaps[~is_closure]:
        chance, usual = _as_usual(counts, first, end)
        missing = first + np.flatnonzero(is_expected[first:end])
        stretch = _stretch(start + first, start + end)
        if len(missing) >= FEWEST_SILENT_DAYS and chance[missing % 7].prod() < SIGNIFICANCE:
            edges = [day for day in (first - 1, end) if counts[day] < PARTLY_RECORDED * usual[day % 7]]
            lost_days += [*missing, *(day for day in edges if is_expected[day])]
            outages.append(stretch)
        elif len(missing) < FEWEST_SILENT_DAYS and usual[missing % 7].sum() >= FEWEST_EXPECTED:
            short_gaps.append(stretch)

    notes = []
    if outages:
        message = (
            f"The log has no rows for {listing(outages, most=3)}, which is far longer than its usual pauses. "
            "That is taken for an outage, so the periods that it touches are treated as unknown, not as 0. "
            "If the business was closed, add a row with 0 for each of those days."
        )
        notes.append(Note(message, column, warning=True))
    if short_gaps:
        message = (
            f"The log has no rows for {listing(short_gaps, most=3)}, though such days are usually busy. A "
            "gap this short is taken for a holiday, and counts as 0. If rows are missing, add them."
        )
        notes.append(Note(message, column, warning=True))
    return start + np.array(lost_days, dtype=np.int64), notes


def closed_days(seconds: np.ndarray, column: str, country: str | None) -> tuple[np.ndarray, list[Note]]:
    """Return the usually busy days of the long gaps that are taken for closures, and a warning on them.

    An outage that recurs, or that comes at Christmas, leaves the same log as a closure does.
    """
    start, counts = _rows_by_day(seconds)
    is_expected = _usually_has_rows(counts, start, country)
    gaps, is_closure = _gaps(counts, is_expected, start)
    closed = []
    stretches = []
    for first, end in gaps[is_closure]:
        missing = first + np.flatnonzero(is_expected[first:end])
        if len(missing) < FEWEST_SILENT_DAYS:
            continue
        chance, usual = _as_usual(counts, first, end)
        if chance[missing % 7].prod() < SIGNIFICANCE or usual[missing % 7].sum() >= FEWEST_EXPECTED:
            closed += list(missing)
            stretches.append(_stretch(start + first, start + end))
    if not stretches:
        return np.empty(0, dtype=np.int64), []
    message = (
        f"The log has no rows for {listing(stretches[::-1], most=3)}, though it is usually busy. A gap that "
        "recurs, or comes at Christmas, is taken for a closure and counts as 0. If rows are missing, add "
        "them. If the business was closed, a row with 0 for each of those days ends this warning."
    )
    return start + np.array(closed, dtype=np.int64), [Note(message, column, warning=True)]


def _rows_by_day(seconds: np.ndarray) -> tuple[int, np.ndarray]:
    """Return the log's first day, and the number of its rows on each day from then on."""
    days = seconds // DAY
    return int(days.min()), np.bincount(days - days.min())


def _stretch(first: int, end: int) -> str:
    """Return the days from `first` until just before `end`, in words."""
    return " to ".join(dict.fromkeys([day_text(first), day_text(end - 1)]))


def _usually_has_rows(counts: np.ndarray, start: int, country: str | None) -> np.ndarray:
    """Return a mask of the days that are no holiday, and whose weekday has rows in most weeks."""
    places = np.arange(len(counts))
    is_open = pd.Series(counts > 0).groupby(places % 7).transform("mean").to_numpy() > 0.5
    dates = (start + places).astype("datetime64[D]")
    return is_open & ~np.isin(dates, holidays_around(country, dates))


def _gaps(counts: np.ndarray, is_expected: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first day and the end of each run of empty days, and which are yearly or regular closures.

    The first array has shape (n_gaps, 2), and counts days from `start`.
    """
    filled = np.flatnonzero(counts)
    gaps = np.column_stack([filled[:-1] + 1, filled[1:]])
    n_expected = np.cumsum(is_expected)
    lengths = n_expected[gaps[:, 1] - 1] - n_expected[gaps[:, 0] - 1]
    gaps = gaps[lengths > 0]
    lengths = lengths[lengths > 0]

    is_yearly = np.zeros(len(gaps), dtype=bool)
    for k, (first, end) in enumerate(gaps):
        alike = gaps[PAUSES * lengths >= lengths[k]]
        for shift in (-YEAR, YEAR):
            overlaps = np.minimum(alike[:, 1], end + shift) - np.maximum(alike[:, 0], first + shift)
            is_yearly[k] |= (overlaps > -YEARLY_DRIFT).any()
        has_another_year = first >= YEAR or end + YEAR <= len(counts)
        is_yearly[k] |= not has_another_year and is_year_end(start + first, start + end)

    n_alike = np.array([np.count_nonzero(PAUSES * lengths[~is_yearly] >= length) for length in lengths])
    return gaps, is_yearly | (n_alike >= FEWEST_REGULAR)


def _as_usual(counts: np.ndarray, first: int, end: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each weekday's chance of being empty and its usual number of rows, both in shape (7,).

    They are those of the quieter side of the gap. A weekday is a day's position modulo 7.
    """
    days = pd.Series(counts)
    sides = [days.iloc[max(first - DAYS_COMPARED, 0) : first], days.iloc[end : end + DAYS_COMPARED]]
    sides = [side for side in sides if len(side) >= FEWEST_DAYS_COMPARED]
    if not sides:
        return np.ones(7), np.zeros(7)
    least_chance = PRIOR_DAYS / (sum(map(len, sides)) / 7)
    chances = [(side == 0).groupby(side.index % 7).mean() + least_chance for side in sides]
    usual = [side.groupby(side.index % 7).median() for side in sides]
    return np.max(chances, axis=0), np.min(usual, axis=0)
