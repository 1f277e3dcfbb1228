"""Finds the outages that leave some rows in a log: those of one series, and those with a few stray rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core.data.outages import FEWEST_EXPECTED, FEWEST_SILENT_DAYS
from foldwise.core.forecasting.log_outages import outage_days
from foldwise.core.forecasting.opening_times import DAY
from foldwise.core.forecasting.panel import keys_as_text
from foldwise.core.span import day_text
from foldwise.core.table import Note
from foldwise.core.wording import listing

STRAY_SHARE = 0.05  # A day with no more than this share of the usual rows is as good as empty.
BUSY_SHARE = 0.5  # The weeks on either side of such days have this share of them, unlike a low season.
RECENT_DAYS = 28  # A series that stopped longer ago has been discontinued.


@dataclass(frozen=True)
class SeriesOutage:
    """The days that one series lacks, or that all do."""

    key: tuple[str, ...]  # The series' keys, as text. It is empty for the whole log.
    days: np.ndarray  # Since 1970.

    def holds(self, keys: pd.DataFrame) -> np.ndarray:
        """Return a mask of the rows that belong to its series. `keys` has their series columns, as text."""
        if not self.key:
            return np.ones(len(keys), dtype=bool)
        return np.asarray((keys == list(self.key)).all(axis=1))


def series_outages(
    seconds: np.ndarray, is_zero: np.ndarray, keys: pd.DataFrame, column: str, country: str | None
) -> tuple[list[SeriesOutage], list[Note]]:
    """Return the outages on days that are not wholly empty, and warnings on them and on stopped series.

    `seconds` holds the rows' times, and `keys` their series columns. A row that `is_zero` in its amount may
    have been added to mark a closure, so it is never a stray.
    """
    days = seconds // DAY
    recorded_days = np.unique(days)
    outages = []
    stopped = []
    for key, rows in _busy_series(days, keys):
        kept = rows[~_are_strays(days[rows], is_zero[rows])]
        lost = outage_days(seconds[kept], column, country)[0]
        # Wholly empty days, and the strays of the whole log, are not this series' own outage.
        missing = np.setdiff1d(np.intersect1d(lost, recorded_days), days[kept])
        if len(missing) >= FEWEST_SILENT_DAYS:
            outages.append(SeriesOutage(key, lost))
        if not key:
            recorded_days = np.unique(days[kept])
        if _has_just_stopped(days[rows], recorded_days):
            stopped.append(f"{' / '.join(key)} after {day_text(days[rows].max())}")
    return outages, list(_notes(outages, stopped, column))


def _busy_series(days: np.ndarray, keys: pd.DataFrame) -> Iterator[tuple[tuple[str, ...], np.ndarray]]:
    """Yield the key and the rows of the whole log, and then of each series in which an outage could show."""
    yield (), np.arange(len(days))
    if not len(keys.columns):
        return
    last_day = days.max()
    for rows in keys.groupby(list(keys.columns), dropna=False).indices.values():
        if (
            len(rows) >= FEWEST_EXPECTED
            and _rows_in_thinnest_stretch(days[rows], last_day) >= FEWEST_EXPECTED
        ):
            yield tuple(keys_as_text(keys.iloc[rows[:1]]).iloc[0]), rows


def _rows_in_thinnest_stretch(days: np.ndarray, last_day: int) -> float:
    """Return how many rows a series would usually have in its longest run of nearly empty days.

    That is 0 for a series without rows on most days, such as a product whose orders come in bursts.
    """
    counts = np.bincount(days - days.min(), minlength=last_day + 1 - days.min())
    usual = float(np.median(counts))
    filled = np.flatnonzero(np.append(counts > STRAY_SHARE * usual, True))
    n_days = int(np.diff(filled, prepend=-1).max()) - 1
    # A slow series that pauses for months, such as a summer route, is more likely out of season.
    return usual * min(n_days, RECENT_DAYS) if n_days >= FEWEST_SILENT_DAYS else 0


def _are_strays(days: np.ndarray, is_zero: np.ndarray) -> np.ndarray:
    """Return a mask of the rows in runs of nearly empty days that begin and end abruptly."""
    places = days - days.min()
    counts = np.bincount(places)
    usual = np.median(counts)
    is_marked = np.bincount(places, is_zero) > 0
    filled = np.flatnonzero((counts > STRAY_SHARE * usual) | is_marked)
    is_stray = np.zeros(len(counts), dtype=bool)
    for k in np.flatnonzero(np.diff(filled) > FEWEST_SILENT_DAYS):
        first, end = filled[k] + 1, filled[k + 1]
        sides = counts[max(first - 7, 0) : first], counts[end : end + 7]
        is_stray[first:end] = min(side.mean() for side in sides) >= BUSY_SHARE * usual
    return is_stray[places]


def _has_just_stopped(days: np.ndarray, recorded_days: np.ndarray) -> bool:
    """Return whether a series has had no row on the log's last few days, in which it would have had many."""
    n_silent = int(np.count_nonzero(recorded_days > days.max()))
    daily_rows = int(np.count_nonzero(days > days.max() - RECENT_DAYS)) / RECENT_DAYS
    return FEWEST_SILENT_DAYS <= n_silent <= RECENT_DAYS and n_silent * daily_rows >= FEWEST_EXPECTED


def _notes(outages: list[SeriesOutage], stopped: list[str], column: str) -> Iterator[Note]:
    if outages:
        places = [f"{' / '.join(each.key) or 'all series'} from {day_text(each.days[0])}" for each in outages]
        message = (
            f"The log has next to no rows on usually busy days, for {listing(places, most=3)}. That is taken "
            "for an outage, so the periods that it touches are treated as unknown, not as 0. If the business "
            "was closed, add a row with 0 for each of those days."
        )
        yield Note(message, column, warning=True)
    if stopped:
        message = (
            f"The log has no rows for {listing(stopped, most=3)}, though that was busy until then. The days "
            "since count as 0, as they would after a closure. If rows are missing, add them."
        )
        yield Note(message, column, warning=True)
