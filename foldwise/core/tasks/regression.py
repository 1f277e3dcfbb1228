"""Predicting a number. The metrics are added up a batch at a time, which scikit-learn's cannot be."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from foldwise.core.families.family import Observed, total_weight, weighted_sum
from foldwise.core.tasks.task import Context, Task


class Tally(NamedTuple):
    n: float  # The rows' total weight.
    first: float
    offset: float  # The mean less the first value, which keeps the digits of a large mean.
    spread: float
    squared_error: float
    absolute_error: float
    own: Any  # What the family's own metrics need.


class Regression(Task):
    name = "regression"
    primary = "r2"
    has_target = has_gaussian_residuals = True

    def tally(self, context: Context, X: np.ndarray, rows: Observed, output: np.ndarray) -> Tally:
        family = context.features.family
        y = rows.y
        weight = rows.weight
        errors = y - family.mean(output)
        apart = y - y[0]
        offset = np.average(apart, weights=weight)
        with np.errstate(over="ignore"):
            parts = np.square(apart - offset), np.square(errors), np.abs(errors)
            totals = (weighted_sum(part, weight) for part in parts)
            return Tally(total_weight(rows), y[0], offset, *totals, family.tally(rows, output))  # type: ignore[call-arg]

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
            **context.features.family.metrics([tally.own for tally in tallies]),
        }
        return {name: float(value) for name, value in metrics.items()}

    def predictions(self, context: Context, output: np.ndarray) -> dict[str, np.ndarray]:
        return {"prediction": context.features.family.mean(output)}
