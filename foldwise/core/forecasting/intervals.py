"""Prediction intervals from a backtest's errors, by step ahead."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from foldwise.core.errors import InputError
from foldwise.core.forecasting.origins import Origins
from foldwise.core.serialization import Array

LEVELS = np.linspace(0, 1, 1_001)
LARGEST_ERROR = 6  # Times the typical one, in judging how errors grow.


@dataclass(frozen=True)
class StepIntervals:
    """An error's size is its series' own spread at that step, times what the backtest shows for the step."""

    growth: Array  # By step.
    quantiles: Array  # Of the absolute errors over their size, at LEVELS.
    dof: float  # Errors from neighbouring origins overlap, so there are fewer than it seems.

    @classmethod
    def fit(cls, errors: np.ndarray) -> "StepIntervals":
        """`errors` are in spreads, by origin and step, and NaN where the outcome is not known."""
        sizes = np.abs(errors)
        known = ~np.isnan(errors)
        counts = known.sum(axis=0)
        steps = np.log(np.arange(1, errors.shape[1] + 1))
        typical = float(np.nanquantile(sizes, 0.75))
        slope = 0.0
        if typical > 0 and np.count_nonzero(counts) > 1:
            means = np.nansum(np.minimum(sizes / typical, LARGEST_ERROR), axis=0) / np.maximum(counts, 1)
            slope = np.polyfit(steps, np.log(np.maximum(means, 0.01)), 1, w=np.sqrt(counts))[0]
        growth = np.exp(np.clip(slope, -0.15, 0.6) * steps)
        dof = max(len(errors) / np.sqrt(errors.shape[1]) / 2, 3.0)
        return cls(growth, np.quantile((sizes / growth)[known], LEVELS), float(dof))

    def bounds(self, origins: Origins, correction: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        if not 0 < level < 1:
            raise InputError(f"An interval's level lies between 0 and 1, such as 0.9, and not at {level:g}.")
        doubt = stdtrit(self.dof, (1 + level) / 2) / ndtri((1 + level) / 2)
        size = np.maximum.accumulate(origins.spread * self.growth, axis=1) / origins.spread
        reach = np.interp(level, LEVELS, self.quantiles) * doubt * size
        return origins.in_units(correction - reach), origins.in_units(correction + reach)
