"""Prediction intervals: the classical one of least squares, and a cross-conformal one for any regression."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from foldwise.core.data.binning import strata_of
from foldwise.core.errors import InputError
from foldwise.core.serialization import Array

MOST_BANDS, ROWS_PER_BAND = 10, 80
LEAST_SIZE = 0.05  # Of the mean error. A band that happens to be fitted exactly would get no width.
MOST_SCORES = 1_999


@dataclass(frozen=True)
class Uncertainty:
    """A new row's error has the deviation noise * sqrt(1 + |[1, x] root|^2), on `dof` degrees of freedom."""

    root: Array
    noise: float
    dof: float

    def reach(self, X: np.ndarray, level: float) -> np.ndarray:
        """Half the interval's width, on the scale that the model is fitted on."""
        leverage = np.square(self.root[0] + X @ self.root[1:]).sum(axis=1)
        return stdtrit(self.dof, (1 + level) / 2) * self.noise * np.sqrt(1 + leverage)


@dataclass(frozen=True)
class Conformal:
    """The out-of-fold errors, each divided by the usual size of an error at its prediction.

    The errors keep their sign, so the interval of a skewed target reaches further on its long side.
    """

    knots: Array  # Predictions, ascending.
    sizes: Array  # The mean absolute error at each.
    scores: Array  # Ascending; of many rows, evenly spaced quantiles.
    proportional: bool  # Past the last knot, errors grow with the prediction, as under a log link.
    floor: float  # Zero for a target that is never negative.

    @classmethod
    def fit(cls, y: np.ndarray, predicted: np.ndarray, *, proportional: bool) -> "Conformal":
        errors, band = y - predicted, strata_of(predicted, ROWS_PER_BAND, MOST_BANDS)
        knots, sizes = (np.bincount(band, each) / np.bincount(band) for each in (predicted, np.abs(errors)))
        sizes = np.maximum(sizes, LEAST_SIZE * np.abs(errors).mean() or 1.0)
        floor = 0.0 if y.min() >= 0 else -np.inf
        sized = cls(knots, sizes, errors, proportional, floor)
        scores = np.sort(errors / sized.size_at(predicted))
        if len(scores) > MOST_SCORES:
            scores = np.quantile(scores, np.arange(1, MOST_SCORES + 1) / (MOST_SCORES + 1), method="weibull")
        return cls(knots, sizes, scores, proportional, floor)

    def size_at(self, predicted: np.ndarray) -> np.ndarray:
        size = np.interp(predicted, self.knots, self.sizes)
        grows = self.proportional and self.knots[-1] > 0
        return size * np.maximum(predicted / self.knots[-1], 1) if grows else size

    @property
    def highest_level(self) -> float:
        """The chance that a new error lies between the least and the greatest of these."""
        return (len(self.scores) - 1) / (len(self.scores) + 1)

    def bounds(self, predicted: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        if level > self.highest_level + 1e-12:
            most = np.floor(1e3 * self.highest_level) / 1e3
            raise InputError(
                f"The held-out rows support an interval of up to {most:g}, and not {level:g}. Ask for less."
            )
        # A new score falls below the kth of n with a chance of k / (n + 1), which is Weibull's position.
        low, high = np.quantile(self.scores, [(1 - level) / 2, (1 + level) / 2], method="weibull")
        size = self.size_at(predicted)
        return np.maximum(predicted + low * size, self.floor), np.maximum(predicted + high * size, self.floor)
