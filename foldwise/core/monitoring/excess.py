"""How far a batch's errors exceed those of held-out rows that had the same predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtr

# The places of the measures in each array of an `Excess`.
LOSS = 0
# The residual times the prediction. It is negative when predictions tell rows apart less than they claim.
SLOPE = 1
# The mean residual. With more than two classes there is one for each class.
BIAS = slice(2, None)
# The level of each one-sided test. A year of weekly batches makes some 600 of them, which overlap.
FALSE_ALARM = 2e-4


@dataclass(frozen=True)
class Excess:
    """The mean of each measure over some rows, less that of comparable held-out rows.

    Every array has shape (n_measures,), and is indexed by LOSS, SLOPE and BIAS.
    """

    rows: int
    mean: np.ndarray
    variance: np.ndarray  # The variance of `mean` that comes from the noise in these rows.
    reference_variance: np.ndarray  # The variance from the held-out rows, which more batches do not lessen.
    scale: np.ndarray  # Turns the loss, and the square of each other mean, into a share of the expected loss.

    @classmethod
    def pooled(cls, batches: Sequence["Excess"]) -> "Excess":
        """Return the excess of all these batches' rows taken together."""
        rows = np.array([batch.rows for batch in batches])
        shares = rows / rows.sum()
        return cls(
            rows=int(rows.sum()),
            mean=shares @ np.array([batch.mean for batch in batches]),
            variance=np.square(shares) @ np.array([batch.variance for batch in batches]),
            reference_variance=shares @ np.array([batch.reference_variance for batch in batches]),
            scale=shares @ np.array([batch.scale for batch in batches]),
        )

    @property
    def costs(self) -> np.ndarray:
        """What each measure adds to the loss, as a share of the expected loss. A bias costs its square."""
        with np.errstate(over="ignore"):
            lost_slope = min(self.mean[SLOPE], 0)
            costs = np.r_[self.mean[LOSS], np.square(lost_slope), np.square(self.mean[BIAS])]
            return costs / np.maximum(self.scale, np.finfo(float).tiny)

    @property
    def largest_cost(self) -> float:
        return float(self.costs.max())

    def beyond_noise(self, level: float = FALSE_ALARM) -> np.ndarray:
        """Return a mask of the measures that differ from zero, by a one-sided t-test at this level."""
        levels = np.full(len(self.mean), level)
        levels[BIAS] /= len(levels[BIAS])
        return stdtr(self.rows - 1, -self._t_statistics) < levels

    def alarm_ratio(self, tolerance: float) -> float:
        """Return a number that exceeds about 1 when a measure is significant and above `tolerance`."""
        size = self.costs / tolerance
        certainty = np.square(self._t_statistics / ndtri(FALSE_ALARM))
        return float(np.fmin(size, certainty).max())

    @property
    def _t_statistics(self) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.abs(self.mean) / np.sqrt(self.variance + self.reference_variance)
