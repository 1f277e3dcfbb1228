"""Finds dates such as 9999-12-31 and 1900-01-01, which stand for "no date" and are modelled as blanks."""

import numpy as np
import pandas as pd

from foldwise.core.data.missing_codes import stands_alone

MOST_AT_ONE_END = 3
FEWEST_REAL_DAYS = 4
SHORTEST_GAP = 3_652  # Ten years, in days.
# A column that holds no placeholder in training may hold one when it is scored. These limits catch that.
EARLIEST = float(np.datetime64("1000-01-01").astype(np.int64))
LATEST = float(np.datetime64("2900-01-01").astype(np.int64))
YEARS_1_TO_9999 = (-719_162.0, 2_932_897.0)  # The range of a column whose real dates pass those limits.
# A lone date between these may be a real one, such as a survey's late wave, so it keeps its place in time.
ORDINARY_DATES = (np.datetime64("1970-01-03"), np.datetime64("2049-01-01"))
# A scored date outside these days may be a placeholder that training never saw.
USUAL_DAYS = (
    float(np.datetime64("1900-01-02").astype(np.int64)),
    float(np.datetime64("2098-12-31").astype(np.int64)),
)
TYPED_DAYS = ("-01-01", "-12-30", "-12-31")
# Databases and spreadsheets count from these days, or end with them.
CUSTOMARY_DAYS = np.array(
    [
        *("1753-01-01", "1800-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1901-01-01", "1904-01-01"),
        *("1969-12-31", "1970-01-01", "2099-01-01", "2099-12-31", "2100-01-01", "2100-12-31"),
    ],
    "datetime64[D]",
).astype(float)


def real_date_range(days: np.ndarray) -> tuple[float, float]:
    """Return the first and the last day that count as real dates. A date outside them is a placeholder.

    `days` holds a column's distinct days since 1970, ascending and without blanks. Up to three at each end
    are placeholders if they lie apart from the others.
    """
    # The widest cuts come first, since a placeholder that is left in would make every gap look short.
    cuts = [(early, late) for early in range(MOST_AT_ONE_END + 1) for late in range(MOST_AT_ONE_END + 1)]
    for n_early, n_late in sorted(cuts, key=sum, reverse=True):
        stop = len(days) - n_late
        if stop - n_early < FEWEST_REAL_DAYS:
            continue
        rest = days[n_early:stop]
        if n_early and not _lies_apart(days[n_early - 1], rest):
            continue
        if n_late and not _lies_apart(days[stop], rest):
            continue
        # A margin of two days allows for a placeholder's time of day and its time zone.
        earliest = days[n_early - 1] + 2 if n_early else EARLIEST
        latest = days[stop] - 2 if n_late else LATEST
        if rest[0] > EARLIEST and rest[-1] < LATEST:
            return float(max(earliest, EARLIEST)), float(min(latest, LATEST))
        return YEARS_1_TO_9999
    return EARLIEST, LATEST


def _lies_apart(day: float, rest: np.ndarray) -> bool:
    """Return whether a day is over ten years from the ascending `rest`, and further than those days span.

    For a customary day, such as 1900-01-01, it is enough that they clearly end over ten years short of it.
    """
    gap = max(rest[0] - day, day - rest[-1])
    if gap <= SHORTEST_GAP:
        return False
    return bool(gap > rest[-1] - rest[0] or (day in CUSTOMARY_DAYS and stands_alone(day, rest)))


def looks_typed(day: float) -> bool:
    """Return whether a far day, counted from 1970, also looks like a placeholder."""
    date = np.datetime64(int(day), "D")
    is_ordinary = ORDINARY_DATES[0] <= date < ORDINARY_DATES[1]
    return not EARLIEST <= day <= LATEST or (str(date).endswith(TYPED_DAYS) and not is_ordinary)


def is_placeholder_time(times: pd.Series) -> np.ndarray:
    """Return a mask, with shape (n_rows,), of the dates that do not say when their row happened.

    `times` is a whole column. One that holds no dates has no placeholders.
    """
    if times.dtype.kind != "M":
        return np.zeros(len(times), dtype=bool)
    dates = times.to_numpy(dtype="datetime64[D]")
    days = dates.astype(np.int64)
    is_filled = ~np.isnat(dates)
    earliest, latest = real_date_range(np.unique(days[is_filled]))
    is_ordinary = (ORDINARY_DATES[0] <= dates) & (dates < ORDINARY_DATES[1])
    return np.asarray(is_filled & ~is_ordinary & ((days < earliest) | (days > latest)))


def real_times(times: pd.Series) -> pd.Series:
    """Return a whole column of times without its blanks and placeholders."""
    return times[~is_placeholder_time(times)].dropna()
