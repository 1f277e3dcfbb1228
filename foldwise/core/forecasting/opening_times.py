"""The times of the week at which a table has rows, where it regularly skips some days or hours."""

import numpy as np
from scipy.special import bdtr

HOUR = 3_600
DAY = 24 * HOUR
WEEK = 7 * DAY
MONDAY = 4 * DAY  # Seconds are counted from 1970, which began on a Thursday.

# A time that has a row in no more than this share of the weeks may still count as closed.
MOST_STRAY_SHARE = 0.1
LATEST_CYCLES = 3  # A time is open if it has a row in each of this many latest cycles.
SIGNIFICANCE = 0.05  # A time is closed only if random gaps are less likely than this to leave one as empty.
FEWEST_MOMENTS = 10
MOST_SLOTS = WEEK // 60
LEAST_FILLED = 0.5  # With rows in less than this share of the open periods, the table is irregular.


def find_opening_times(seconds: np.ndarray, commonest_gap: int) -> tuple[int, tuple[int, ...]]:
    """Return the length of a period, and the seconds into the week at which the open periods start.

    `seconds` are the table's distinct times since 1970, ascending. Where nothing is regularly closed, the
    answer is the commonest gap and no times.
    """
    always_open = commonest_gap, ()
    is_even = not (np.diff(seconds) % commonest_gap).any()
    if commonest_gap >= WEEK or len(seconds) < FEWEST_MOMENTS or (is_even and WEEK % commonest_gap):
        return always_open
    size = _period_length(seconds, commonest_gap)
    if WEEK // size > MOST_SLOTS:
        return always_open
    starts, counts = np.unique(seconds % size, return_counts=True)
    start = int(starts[counts.argmax()])
    periods = (seconds[seconds % size == start] - start) // size

    slots = np.arange(WEEK // size)
    closed = _closed_slots(periods, len(slots))
    if size < DAY:
        # A few days show the closed hours, where the week's own pattern would take weeks.
        closed |= np.tile(_closed_slots(periods, DAY // size), 7)
    spanned = np.arange(periods[0], periods[-1] + 1)
    n_open = np.count_nonzero(~closed[spanned % len(slots)])
    n_strays = np.count_nonzero(closed[periods % len(slots)])
    if not closed.any() or len(periods) < LEAST_FILLED * n_open or n_strays > MOST_STRAY_SHARE * len(periods):
        return always_open
    return size, tuple((start + size * slots[~closed]).tolist())


def _period_length(seconds: np.ndarray, commonest_gap: int) -> int:
    """Return the greatest common divisor of a day, the commonest gap and the gaps between recurring times.

    All are in seconds. A recurring time is a time of the week at which the table regularly has rows.
    """
    times, counts = np.unique(seconds % WEEK, return_counts=True)
    recurring = times[counts > max(1, MOST_STRAY_SHARE * counts.max())]
    return int(np.gcd.reduce([DAY, commonest_gap, *np.diff(recurring)]))


def _closed_slots(periods: np.ndarray, cycle: int) -> np.ndarray:
    """Return a mask of shape (cycle,) of the slots that have rows too seldom for chance to explain.

    `periods` holds the ascending numbers of the periods that have rows.
    """
    counts = np.bincount(periods % cycle, minlength=cycle)
    opportunities = np.bincount(np.arange(periods[0], periods[-1] + 1) % cycle, minlength=cycle)
    latest = periods[periods > periods[-1] - LATEST_CYCLES * cycle]
    has_opened = np.bincount(latest % cycle, minlength=cycle) == LATEST_CYCLES
    is_rare = (counts <= MOST_STRAY_SHARE * opportunities) & ~has_opened
    if is_rare.all():
        return ~is_rare
    fill_rate = counts[~is_rare].sum() / opportunities[~is_rare].sum()
    return is_rare & (opportunities > 1) & (cycle * bdtr(counts, opportunities, fill_rate) < SIGNIFICANCE)
