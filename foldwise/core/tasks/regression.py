"""Predicting a number. The metrics are added up a batch at a time, which scikit-learn's cannot be."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from foldwise.core.families.family import Observed, total_weight, weighted_sum
from foldwise.core.tasks.task import Context, Task


class RegressionTally(NamedTuple):
    """The weighted sums over one batch of rows from which the regression metrics are computed."""

    n: float  # The rows' total weight.
    first: float  # The target of the batch's first row.
    offset: float  # The mean less the first value, which keeps the digits of a large mean.
    spread: float  # The target's sum of squares about the batch's mean.
    squared_error: float
    absolute_error: float
    own: Any  # What the family's own metrics need.


class Regression(Task):
    """The task of predicting a number. The output is on the scale of the link, with shape (n_rows,)."""

    name = "regression"
    primary = "r2"
    has_target = has_gaussian_residuals = True

    def tally(self, context: Context, X: np.ndarray, rows: Observed, output: np.ndarray) -> RegressionTally:
        family = context.features.family
        y = rows.y
        weight = rows.weight
        errors = y - family.mean(output)
        shifted = y - y[0]
        offset = np.average(shifted, weights=weight)
        with np.errstate(over="ignore"):
            parts = np.square(shifted - offset), np.square(errors), np.abs(errors)
            totals = (weighted_sum(part, weight) for part in parts)
            return RegressionTally(total_weight(rows), y[0], offset, *totals, family.tally(rows, output))  # type: ignore[call-arg]

    def metrics(self, context: Context, tallies: Sequence[RegressionTally]) -> dict[str, float]:
        n, first, offset, spread, squared, absolute = np.array([tally[:-1] for tally in tallies]).T
        means = first - first[0] + offset
        total_squares = spread.sum() + n @ np.square(means - np.average(means, weights=n))
        mse = squared.sum() / n.sum()
        metrics = {
            "r2": 1 - squared.sum() / total_squares if total_squares > 0 else np.nan,
            "mse": mse,
            "rmse": np.sqrt(mse),
            "mae": absolute.sum() / n.sum(),
            **context.features.family.metrics([tally.own for tally in tallies]),
        }
        return {name: float(value) for name, value in metrics.items()}

    def predictions(self, context: Context, output: np.ndarray) -> dict[str, np.ndarray]:
        return {"prediction": context.features.family.mean(output)}
