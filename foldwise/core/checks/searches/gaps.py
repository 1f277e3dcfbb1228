"""Finds the values of a column that lie beyond a wide gap from its bulk, unlike those of a long tail."""

import numpy as np
from scipy.special import rel_entr

# A gap runs from the bulk's edge to this many times the edge's distance from the median.
GAP = 3
# A few values may lie inside it, as small amounts do once they are in cents.
LEAST_SHARE_BEYOND = 0.8
# Real populations, such as weekends or big cities, lie apart too. So over this share of the values count
# only if the typical one is this many times as far out as the edge, and over the last share none do.
FEW = 0.05
GAP_OF_MANY = 20
LARGEST_SHARE = 0.25
FEWEST_VALUES = 20
LIGHTEST_TAIL = 0.55  # The extreme value index that the normal distribution's quantiles suggest.
LEAST_SURPRISE = 7  # Minus the logarithm of a p-value of about 0.001.


def beyond_a_gap(values: np.ndarray) -> np.ndarray:
    """Return a mask of the values beyond a gap that a Pareto tail, fitted to the others, would not leave.

    Each distance from the median is tried as the edge of the bulk, and the most surprising gap is taken.
    `values` has shape (n_rows,), and may hold NaN.
    """
    none = np.zeros(len(values), dtype=bool)
    if np.isfinite(values).sum() < FEWEST_VALUES:
        return none
    distances = np.abs(values - np.nanmedian(values))
    ordered = np.sort(distances[distances > 0])

    edges = np.unique(ordered[len(ordered) // 2 :])
    n_bulk = np.searchsorted(ordered, edges, side="right")
    n_outside = len(ordered) - n_bulk
    n_far = len(ordered) - np.searchsorted(ordered, GAP * edges, side="right")
    is_very_far = ordered[-1 - n_far // 2] > GAP_OF_MANY * edges
    most_far = np.where(is_very_far, LARGEST_SHARE, FEW) * len(values)
    is_gap = (n_far > 0) & (n_far <= most_far) & (n_far >= LEAST_SHARE_BEYOND * n_outside)
    if not is_gap.any():
        return none
    edges, n_bulk, n_outside, n_far = (each[is_gap] for each in (edges, n_bulk, n_outside, n_far))

    # The bulk's median and ninth decile give its tail index. A fifth as many rows lie beyond the second.
    tail_index = np.log(ordered[n_bulk * 9 // 10] / ordered[n_bulk // 2]) / np.log(5)
    nearest_far = ordered[-n_far]
    expected = (edges / nearest_far) ** (1 / np.maximum(tail_index, LIGHTEST_TAIL))
    observed = n_far / n_outside
    # This is Chernoff's bound on the binomial chance that so many of the rows outside are so far out.
    surprise = n_outside * (rel_entr(observed, expected) + rel_entr(1 - observed, 1 - expected))
    surprise[observed <= expected] = 0
    if surprise.max() < LEAST_SURPRISE:
        return none
    return np.asarray(distances >= nearest_far[surprise.argmax()])
