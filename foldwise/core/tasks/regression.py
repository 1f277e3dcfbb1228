"""Predicting a number."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from foldwise.core.tasks.task import Context, Task

ROUNDING = 256 * np.finfo(np.float64).eps


class Tally(NamedTuple):
    n: int
    first: float
    offset: float  # The mean less the first value, which keeps the digits of a large mean.
    spread: float
    squared_error: float
    absolute_error: float
    pairs: tuple[np.ndarray, np.ndarray] | None  # Only a quantile's metric needs the rows themselves.


def pinball_losses(errors: np.ndarray, quantile: float) -> np.ndarray:
    return np.maximum(quantile * errors, (quantile - 1) * errors)


def pinball(errors: np.ndarray, quantile: float) -> float:
    return float(pinball_losses(errors, quantile).mean())


class Regression(Task):
    name, primary = "regression", "r2"
    has_target = has_gaussian_residuals = True

    def tally(self, context: Context, X: np.ndarray, y: np.ndarray, output: np.ndarray) -> Tally:
        errors, apart = y - context.features.in_units(output), y - y[0]
        with np.errstate(over="ignore"):
            totals = np.square(apart - apart.mean()).sum(), np.square(errors).sum(), np.abs(errors).sum()
        return Tally(len(y), y[0], apart.mean(), *totals, (y, errors) if context.quantile else None)

    def metrics(self, context: Context, tallies: Sequence[Tally]) -> dict[str, float]:
        n, first, offset, spread, squared, absolute = np.array([tally[:-1] for tally in tallies]).T
        means = first - first[0] + offset
        total = spread.sum() + n @ np.square(means - np.average(means, weights=n))
        mse = squared.sum() / n.sum()
        metrics = {
            "r2": 1 - squared.sum() / total if total > 0 else np.nan,
            "mse": mse,
            "rmse": np.sqrt(mse),
            "mae": absolute.sum() / n.sum(),
        }
        if quantile := context.quantile:
            y, errors = np.hstack([tally.pairs for tally in tallies if tally.pairs])
            loss, plain = pinball(errors, quantile), pinball(y - _best_constant(y, quantile), quantile)
            metrics |= {"d2_pinball": 1 - loss / plain if plain > 0 else np.nan, "pinball": loss}
        return {name: float(value) for name, value in metrics.items()}

    def predictions(self, context: Context, output: np.ndarray) -> dict[str, np.ndarray]:
        return {"prediction": context.features.in_units(output)}

    def baseline(self, context: Context, design: Any) -> np.ndarray:
        if context.quantile:
            return np.array(_best_constant(design.y, context.quantile))
        if context.features.log_target:
            return np.array(np.log(sum(rows.y.sum() for rows in design.blocks()) / design.n))
        return np.array(design.encoding.response_mean)

    def residuals(self, context: Context, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        """On the scale that the model is fitted on, since that is where it assumes even, Gaussian noise."""
        response = context.features.response(y)
        residuals = response - output
        return np.where(np.abs(residuals) > ROUNDING * np.abs(response).max(), residuals, 0.0)


def _best_constant(y: np.ndarray, quantile: float) -> float:
    return float(np.quantile(y, quantile, method="averaged_inverted_cdf"))
