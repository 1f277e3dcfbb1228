"""Which of all rows have an outlying residual, by the classic measure and by a robust one."""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc, ndtri

CLASSIC_CUTOFF = 2.5
MOST_ROWS_NAMED = 200
MOST_ROWS_IN_FULL_PRECISION = 1_000_000
STEP = 500_000
# How many times as far out as the next row some rows must lie to stand apart: beyond doubt, or beyond chance.
CLEAR_GAP_RATIO = 3.0
LEAST_GAP_RATIO = 1.3
# A long tail leaves a gap behind three or more rows far less often than behind one.
SEVERAL = 3
CLEAR_GAP_RATIO_OF_SEVERAL = 2.5
FALSE_ALARM_RATE = 0.02
MOST_OUTLIER_SHARE = 0.1  # Any larger share of the rows is a part of the distribution.
FEWEST_IN_A_TAIL = 20


@dataclass(frozen=True)
class Outliers:
    """The rows, among all that were used, whose standardized residual lies beyond a cut-off."""

    cutoff: float
    count: int
    rows: tuple[int, ...]  # The worst first.
    largest: float  # The largest abs(z) of any row.
    share: float  # Of the squared error, which these rows carry.


class ResidualStore:
    """A store of every row's residual, which an exact median needs.

    Large tables keep their residuals in single precision.
    """

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows  # Their numbers, which the caller fills in.
        precision = np.float64 if len(rows) <= MOST_ROWS_IN_FULL_PRECISION else np.float32
        self.values: np.ndarray = np.empty(len(rows), precision)
        self._unit = 0.0  # Keeps the values within the range of single precision.

    def put(self, span: slice, residuals: np.ndarray) -> None:
        """Store the residuals of the rows in `span`."""
        self._unit = self._unit or float(np.abs(residuals).max())
        self.values[span] = residuals / (self._unit or 1.0)

    def classic(self) -> Outliers:
        """Return the rows whose residual is over CLASSIC_CUTOFF standard deviations from the mean."""
        mean = float(self.values.mean(dtype=np.float64))
        deviation = np.sqrt(_sum_of_squares(self.values, mean) / len(self.values))
        return self._beyond(mean, deviation, CLASSIC_CUTOFF, two_sided=True)

    def robust(self, *, two_sided: bool, least_deviation: float, step: float) -> tuple[Outliers, Outliers]:
        """Return the outliers by the median and the MAD, and those of them that stand apart from the tail.

        The MAD is the median absolute deviation. The cut-off is one that only one Gaussian table in a hundred
        exceeds, and the standard deviation is taken to be at least `least_deviation`. `step` is the distance
        between neighbouring values of the target, and a gap of one step does not set a row apart.
        """
        work = self.values.copy()
        median = float(np.median(work, overwrite_input=True))
        np.abs(np.subtract(work, median, out=work), out=work)
        deviation = float(np.median(work, overwrite_input=True)) / ndtri(0.75)
        # When over half the rows fit exactly the MAD is zero, and the mean distance stands in for it.
        if deviation <= 1e-9 * float(work.mean()):
            deviation = float(work.mean()) * np.sqrt(np.pi / 2)
        deviation = max(deviation, least_deviation / (self._unit or 1.0))
        cutoff = float(-ndtri(0.005 / len(work)))
        far = self._beyond(median, deviation, cutoff, two_sided=two_sided)
        if not far.count:
            return far, far
        candidates = min(far.count, max(int(MOST_OUTLIER_SHARE * len(work)), 1))
        depth = min(3 * candidates + FEWEST_IN_A_TAIL, len(work) // 2 + 1)
        if not two_sided:
            np.subtract(self.values, median, out=work)
        work.partition(-depth)
        tail = -np.sort(-work[-depth:].astype(np.float64))
        edge = _outlier_threshold(np.maximum(tail, 1e-9 * tail[0]), candidates, step / (self._unit or 1.0))
        return far, self._beyond(median, deviation, edge / deviation, two_sided=two_sided)

    def _beyond(self, centre: float, deviation: float, cutoff: float, *, two_sided: bool) -> Outliers:
        """Return the rows that lie more than `cutoff` deviations from `centre`.

        The one-sided form is for distances. Their squared error is measured from the centre, and not from 0.
        """
        if not deviation > 1e-12 * abs(centre):
            return Outliers(cutoff, 0, (), 0.0, 0.0)
        zero = 0.0 if two_sided else centre
        largest = 0.0
        places = []
        for start in range(0, len(self.values), STEP):
            z = (self.values[start : start + STEP].astype(np.float64) - centre) / deviation
            z = np.abs(z) if two_sided else z
            largest = max(largest, float(z.max()))
            places.append(start + np.flatnonzero(z > cutoff))
        far = np.concatenate(places)
        worst = far[worst_first(np.abs(self.values[far] - centre), self.rows[far])]
        share = _sum_of_squares(self.values[far], zero) / _sum_of_squares(self.values, zero)
        return Outliers(cutoff, len(far), tuple(self.rows[worst].tolist()), largest, share)


def _outlier_threshold(sizes: np.ndarray, candidates: int, step: float) -> float:
    """Return a size that separates the tail from the rows that stand apart from it, or infinity.

    `sizes` holds the largest residuals in descending order, and the first `candidates` of them may stand
    apart. In a Pareto tail, however heavy, k * log(size[k] / size[k + 1]) is exponential with one mean for
    every k (Renyi, 1953). So a gap is tested against the mean of those that follow it, which is Hill's
    estimate. Many rows may trail off into the tail, so the gap behind k rows may span another k / 10.
    """
    logs = np.log(sizes)
    last = len(sizes) - 1
    totals = np.r_[0, np.cumsum(np.arange(1, len(sizes)) * -np.diff(logs))]
    k = np.arange(1, min(candidates, last - 1) + 1)
    end = np.minimum(k + k // 10, last - 1)
    width = end - k + 1
    n_following = np.minimum(np.maximum(k, FEWEST_IN_A_TAIL), last - end)
    gap = (totals[end] - totals[k - 1]) / width
    usual_gap = (totals[end + n_following] - totals[end]) / n_following
    is_significant = (
        fdtrc(2 * width, 2 * n_following, gap / np.maximum(usual_gap, 1e-9)) < FALSE_ALARM_RATE / k
    )
    ratio = sizes[k - 1] / sizes[end]
    is_wide = ratio > np.where(k >= SEVERAL, CLEAR_GAP_RATIO_OF_SEVERAL, CLEAR_GAP_RATIO)
    is_over_a_step = sizes[k - 1] - sizes[end] > 1.5 * step
    apart = (is_wide | (is_significant & (ratio > LEAST_GAP_RATIO))) & is_over_a_step
    if not apart.any():
        return np.inf
    first = k[apart][-1] - 1
    widest = first + np.argmax(-np.diff(logs[first : end[apart][-1] + 1]))
    return float(sizes[widest : widest + 2].mean())


def worst_first(sizes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the positions of the largest MOST_ROWS_NAMED sizes, from the largest down.

    `sizes` and `rows` have shape (n_rows,). Equal sizes come in the order of their row numbers.
    """
    places = np.arange(len(sizes))
    if len(sizes) > MOST_ROWS_NAMED:
        places = np.argpartition(-sizes, MOST_ROWS_NAMED)[:MOST_ROWS_NAMED]
    return places[np.lexsort((rows[places], -sizes[places]))]


def _sum_of_squares(values: np.ndarray, about: float) -> float:
    """Return the sum of squared distances from `about`, in double precision and a block at a time."""
    parts = (values[start : start + STEP].astype(np.float64) - about for start in range(0, len(values), STEP))
    return float(sum(part @ part for part in parts))
