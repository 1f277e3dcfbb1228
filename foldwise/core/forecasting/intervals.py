"""Prediction intervals from a backtest's errors, by step ahead."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from foldwise.core.errors import InputError
from foldwise.core.forecasting.origins import Origins
from foldwise.core.serialization import Array

LEVELS = np.linspace(0, 1, 1_001)
LARGEST_ERROR = 6  # In estimating how errors grow, each is capped at this many times the typical one.


@dataclass(frozen=True)
class StepIntervals:
    """Prediction intervals whose width depends on the series and on the step ahead.

    The scale of an error is the series' own spread at that step, times the growth that the backtest's
    errors show for the step.
    """

    growth: Array  # The factor on the spread at each step, in shape (horizon,).
    quantiles: Array  # The quantiles at LEVELS of the absolute errors, divided by their scale.
    dof: float  # Degrees of freedom. They are fewer than the origins, since neighbouring errors overlap.
    widens_on_special_days: bool = False

    @classmethod
    def fit(cls, errors: np.ndarray) -> "StepIntervals":
        """Return the intervals that fit a backtest's errors.

        `errors` has shape (n_origins, horizon). It is in units of each origin's spread, and is NaN where
        the outcome is not known.
        """
        sizes = np.abs(errors)
        known = ~np.isnan(errors)
        counts = known.sum(axis=0)
        log_steps = np.log(np.arange(1, errors.shape[1] + 1))
        typical = float(np.nanquantile(sizes, 0.75))
        slope = 0.0
        if typical > 0 and np.count_nonzero(counts) > 1:
            means = np.nansum(np.minimum(sizes / typical, LARGEST_ERROR), axis=0) / np.maximum(counts, 1)
            slope = np.polyfit(log_steps, np.log(np.maximum(means, 0.01)), 1, w=np.sqrt(counts))[0]
        growth = np.exp(np.clip(slope, -0.15, 0.6) * log_steps)
        dof = max(len(errors) / np.sqrt(errors.shape[1]) / 2, 3.0)
        return cls(
            growth, np.quantile((sizes / growth)[known], LEVELS), float(dof), widens_on_special_days=True
        )

    def bounds(self, origins: Origins, correction: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper bounds in the target's units, each of shape (n_origins, horizon).

        `correction` is the model's prediction in the same shape, and `level` is the coverage, such as 0.9.
        """
        if not 0 < level < 1:
            raise InputError(
                f"The level of an interval must lie between 0 and 1, such as 0.9. It is {level:g}."
            )
        small_sample_factor = stdtrit(self.dof, (1 + level) / 2) / ndtri((1 + level) / 2)
        error_scale = np.maximum.accumulate(origins.spread * self.growth, axis=1) / origins.spread
        half_width = np.interp(level, LEVELS, self.quantiles) * small_sample_factor * error_scale
        low = origins.in_units(correction - half_width)
        high = origins.in_units(correction + half_width)
        if not self.widens_on_special_days:
            return low, high

        # The error of a holiday's or a date's effect is independent of the others, so their squares add.
        forecasts = origins.in_units(correction)
        reach = ndtri((1 + level) / 2) * origins.special_day_error(forecasts)
        wider_low = np.maximum(forecasts - np.hypot(forecasts - low, reach), origins.floor)
        wider_high = forecasts + np.hypot(high - forecasts, reach)
        return np.where(reach > 0, wider_low, low), np.where(reach > 0, wider_high, high)
