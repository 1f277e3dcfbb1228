"""Predicting a number. The metrics are added up a batch at a time, which scikit-learn's cannot be."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foldwise.core.families.location import pinball_losses, quantile_of
from foldwise.core.tasks.task import Context, Task


class Tally(NamedTuple):
    n: int
    first: float
    offset: float  # The mean less the first value, which keeps the digits of a large mean.
    spread: float
    squared_error: float
    absolute_error: float
    pairs: tuple[np.ndarray, np.ndarray] | None  # Only a quantile's metric needs the rows themselves.


class Regression(Task):
    name, primary = "regression", "r2"
    has_target = has_gaussian_residuals = True

    def tally(self, context: Context, X: np.ndarray, y: np.ndarray, output: np.ndarray) -> Tally:
        errors, apart = y - context.features.in_units(output), y - y[0]
        with np.errstate(over="ignore"):
            totals = np.square(apart - apart.mean()).sum(), np.square(errors).sum(), np.abs(errors).sum()
        return Tally(
            len(y), y[0], apart.mean(), *totals, (y, errors) if context.features.family.quantile else None
        )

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
        if quantile := context.features.family.quantile:
            y, errors = np.hstack([tally.pairs for tally in tallies if tally.pairs])
            loss, plain = (
                pinball_losses(each, quantile).mean() for each in (errors, y - quantile_of(y, quantile))
            )
            metrics |= {"d2_pinball": 1 - loss / plain if plain > 0 else np.nan, "pinball": loss}
        return {name: float(value) for name, value in metrics.items()}

    def predictions(self, context: Context, output: np.ndarray) -> dict[str, np.ndarray]:
        return {"prediction": context.features.in_units(output)}
