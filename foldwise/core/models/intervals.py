"""Prediction intervals: the classical one of least squares, and a cross-conformal one for any regression."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from foldwise.core.errors import InputError
from foldwise.core.models.error_scales import Columns, ErrorScale, factor_of, find_scales
from foldwise.core.serialization import Array

MOST_BANDS = 10
ROWS_PER_BAND = 80
# A share of the mean error. Without this floor, a band that happens to be fitted exactly would get no width.
LEAST_SIZE = 0.05
MOST_SCORES = 1_999
MOST_SCORES_OF_A_BAND = 199
# A band overrules the quantile of all the scores where its own lies this many standard errors further out,
# or further in. Widening takes less evidence, since a narrow interval is the worse mistake.
STANDARD_ERRORS_TO_WIDEN = 0.5
STANDARD_ERRORS_TO_NARROW = 1.5
FEWEST_REPEATS = 3  # The rows of a band that must share a target for it to count as repeated.
MOST_REPEATED_VALUES = 20


@dataclass(frozen=True)
class Uncertainty:
    """What the classical prediction interval of least squares needs.

    A new row's error has the standard deviation noise * sqrt(1 + |[1, x] root|^2), on `dof` degrees of
    freedom.
    """

    root: Array
    noise: float
    dof: float

    def reach(self, X: np.ndarray, level: float) -> np.ndarray:
        """Return half the width of each row's interval, on the scale that the model is fitted on.

        `X` is the design matrix, with shape (n_rows, n_terms).
        """
        leverage = np.square(self.root[0] + X @ self.root[1:]).sum(axis=1)
        return stdtrit(self.dof, (1 + level) / 2) * self.noise * np.sqrt(1 + leverage)


@dataclass(frozen=True)
class Band:
    """The held-out rows whose predictions lie around one knot."""

    rows: int
    scores: tuple[float, ...]  # Ascending; of many rows, evenly spaced quantiles.
    repeated: tuple[float, ...]  # The targets that several of the rows share, such as a count's 0.
    shares: tuple[float, ...]  # The share of the rows that hold each repeated target.

    @classmethod
    def of(cls, y: np.ndarray, scores: np.ndarray, weight: np.ndarray | None) -> "Band":
        """Return the summary of one band's rows, given their targets, scaled errors and weights."""
        values, places, counts = np.unique(y, return_inverse=True, return_counts=True)
        shares = counts / len(y)
        if weight is not None:
            shares = np.maximum(shares, np.bincount(places, weight) / weight.sum())
        repeated = np.flatnonzero(counts >= FEWEST_REPEATS)
        commonest = repeated[np.argsort(-shares[repeated], kind="stable")[:MOST_REPEATED_VALUES]]
        return cls(
            len(y),
            tuple(_even_quantiles(scores, weight, MOST_SCORES_OF_A_BAND).tolist()),
            tuple(values[commonest].tolist()),
            tuple(shares[commonest].tolist()),
        )

    def corrected(self, low: float, high: float, tail: float) -> tuple[float, float]:
        """Return the overall quantiles `low` and `high`, each moved as far as this band's scores demand.

        `tail` is the share of the rows that each bound should cut off.
        """
        scores = np.array(self.scores)
        return self._corrected_low(scores, low, tail), -self._corrected_low(-scores[::-1], -high, tail)

    def _corrected_low(self, scores: np.ndarray, low: float, tail: float) -> float:
        """Return `low`, clipped to a confidence range for the `tail` quantile of this band's scores."""
        std_error = np.sqrt(tail * (1 - tail) / self.rows)
        shares_below = _weibull_positions(len(scores))
        least = np.interp(tail - STANDARD_ERRORS_TO_NARROW * std_error, shares_below, scores, left=-np.inf)
        greatest = np.interp(tail + STANDARD_ERRORS_TO_WIDEN * std_error, shares_below, scores)
        return float(np.clip(low, least, greatest))

    def common_values(self, tail: float) -> set[float]:
        """Return the targets that more than `tail` of the rows hold, and so no bound may cut off."""
        return {value for value, share in zip(self.repeated, self.shares, strict=True) if share > tail}


@dataclass(frozen=True)
class Conformal:
    """A cross-conformal interval, built on out-of-fold errors divided by their usual size at the prediction.

    These scores keep their sign, so the interval of a skewed target reaches further on its long side. Their
    shape can change along the prediction, as a count's does, so each band of it corrects their quantiles.
    """

    knots: Array  # Predictions, ascending.
    sizes: Array  # The mean absolute error at each.
    scores: Array  # Ascending; of many rows, evenly spaced quantiles.
    proportional: bool  # Past the last knot, errors grow with the prediction, as under a log link.
    floor: float  # Zero for a target that is never negative.
    bands: tuple[Band, ...] = ()  # One for each knot.
    # Unless proportional, how the size grows with each unit of the prediction below and above the knots.
    growth_below: float = 0.0
    growth_above: float = 0.0
    # Whether the lower bound follows a prediction that is itself below the floor, as a linear model's can be.
    follows_below_floor: bool = False
    scales: tuple[ErrorScale, ...] = ()  # The features that multiply the size by a factor of their own.

    @classmethod
    def fit(
        cls,
        y: np.ndarray,
        predicted: np.ndarray,
        weight: np.ndarray | None = None,
        *,
        proportional: bool,
        columns: Columns | None = None,
        clusters: np.ndarray | None = None,
    ) -> "Conformal":
        """Return the intervals that these held-out targets and predictions give.

        `columns` holds the features that may change the errors' size. Rows with the same number in `clusters`
        may err together.
        """
        band = _bands_of(predicted)
        rows = np.bincount(band)
        knots = np.bincount(band, predicted) / rows
        floor = 0.0 if y.min() >= 0 else -np.inf

        def sized_by(errors: np.ndarray) -> Conformal:
            sizes = np.bincount(band, np.abs(errors)) / rows
            sizes = np.maximum(sizes, LEAST_SIZE * np.abs(errors).mean() or 1.0)
            growth = (0.0, 0.0) if proportional else (_growth(knots, sizes, 0), _growth(knots, sizes, -1))
            return cls(knots, sizes, errors, proportional, floor, (), *growth, follows_below_floor=True)

        columns = columns or {}
        scales = find_scales(y - predicted, lambda each: sized_by(each).size_at(predicted), columns, clusters)
        errors = (y - predicted) / factor_of(scales, columns)
        unscored = replace(sized_by(errors), scales=scales)

        scores = errors / unscored.size_at(predicted)
        members = [band == k for k in range(len(knots))]
        bands = tuple(
            Band.of(y[in_band], scores[in_band], None if weight is None else weight[in_band])
            for in_band in members
        )
        return replace(unscored, scores=_even_quantiles(scores, weight, MOST_SCORES), bands=bands)

    def size_at(self, predicted: np.ndarray) -> np.ndarray:
        """Return the usual size of an error at each of these predictions."""
        size = np.interp(predicted, self.knots, self.sizes)
        size += self.growth_below * np.maximum(self.knots[0] - predicted, 0)
        size += self.growth_above * np.maximum(predicted - self.knots[-1], 0)
        grows = self.proportional and self.knots[-1] > 0
        return size * np.maximum(predicted / self.knots[-1], 1) if grows else size

    @property
    def highest_level(self) -> float:
        """The chance that a new error lies between the least and the greatest of these."""
        return (len(self.scores) - 1) / (len(self.scores) + 1)

    def bounds(
        self, predicted: np.ndarray, level: float, columns: Columns | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and the upper bound for each prediction. A target on a bound is inside.

        `columns` holds the same rows' features, which only `scales` need.
        """
        if level > self.highest_level + 1e-12:
            limit = np.floor(1e3 * self.highest_level) / 1e3
            raise InputError(
                f"There are too few held-out rows for an interval at level {level:g}. They support a "
                f"level of up to {limit:g}, so ask for that or a lower one."
            )
        tail = (1 - level) / 2
        overall = np.quantile(self.scores, [tail, (1 + level) / 2], method="weibull")
        by_knot = np.tile(overall, (len(self.knots), 1))
        for k, band in enumerate(self.bands):
            by_knot[k] = band.corrected(overall[0], overall[1], tail)

        size = self.size_at(predicted) * factor_of(self.scales, columns or {})
        low = predicted + size * np.interp(predicted, self.knots, by_knot[:, 0])
        high = predicted + size * np.interp(predicted, self.knots, by_knot[:, 1])
        low, high = self._holding_common_values(predicted, size, low, high, tail)
        low = np.maximum(low, self.floor)
        if self.follows_below_floor:
            low = np.where(predicted < self.floor, predicted, low)
        return low, np.maximum(high, self.floor)

    def _holding_common_values(
        self, predicted: np.ndarray, size: np.ndarray, low: np.ndarray, high: np.ndarray, tail: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds, moved out to any common target that they miss by under a usual error.

        Rows that share a target have slightly different scores. A quantile among those gives a bound just
        beside that target, such as 0.04 for a count, and so loses all of its rows.
        """
        common = [band.common_values(tail) for band in self.bands]
        lowest = low - size
        highest = high + size
        for value in set().union(*common):
            is_common_nearby = np.interp(predicted, self.knots, [value in each for each in common]) > 0
            is_held = is_common_nearby & (lowest <= value) & (value <= highest)
            low = np.where(is_held, np.minimum(low, value), low)
            high = np.where(is_held, np.maximum(high, value), high)
        return low, high


def _bands_of(predicted: np.ndarray) -> np.ndarray:
    """Return each row's band, from 0. Bands are halved towards both ends, where predictions spread most."""
    rows = len(predicted)
    count = int(np.clip(rows // ROWS_PER_BAND, 1, MOST_BANDS))
    cuts = list(np.arange(1, count) / count)
    outer_share = 1 / count / 2
    while outer_share * rows >= ROWS_PER_BAND:
        cuts = [outer_share, *cuts, 1 - outer_share]
        outer_share /= 2
    edges = np.quantile(predicted, cuts)
    return np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]


def _growth(knots: np.ndarray, sizes: np.ndarray, end: int) -> float:
    """Return the slope of the error's size from the middle knot out to knot `end`, or 0 if it shrinks."""
    middle = len(knots) // 2
    distance = abs(knots[end] - knots[middle])
    return float(max(sizes[end] - sizes[middle], 0) / distance) if distance else 0.0


def _weibull_positions(count: int) -> np.ndarray:
    """Return the chance that a new score falls below each of so many ascending ones: k / (count + 1)."""
    return np.arange(1, count + 1) / (count + 1)


def _even_quantiles(scores: np.ndarray, weight: np.ndarray | None, most: int) -> np.ndarray:
    """Return the scores in ascending order or, of more than `most`, that many evenly spaced quantiles.

    A weight may say how precise a row is, or how many rows it stands for. So each quantile is the further
    out of the plain and the weighted one, and an interval holds whichever was meant.
    """
    positions = _weibull_positions(min(len(scores), most))
    plain = np.sort(scores) if len(scores) <= most else np.quantile(scores, positions, method="weibull")
    if weight is None:
        return plain
    weighted = np.quantile(scores, positions, method="inverted_cdf", weights=weight)
    return np.where(positions < 0.5, np.minimum(plain, weighted), np.maximum(plain, weighted))
