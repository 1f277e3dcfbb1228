"""Families for a number with additive noise: they predict its mean, its median or another quantile."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from foldwise.core.families.family import Derivatives, Family, Observed, Targets, total_weight, weighted_sum

ROUNDING = 256 * np.finfo(np.float64).eps


def _weighted_mean(
    blocks: Iterable[Observed], of: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> np.ndarray:
    """Return the weighted mean of `of(y)` over all blocks, as an array of no dimensions."""
    sums = [(weighted_sum(of(rows.y), rows.weight), total_weight(rows)) for rows in blocks]
    return np.array(np.divide(*np.sum(sums, axis=0)))


def quantile_of(values: np.ndarray, quantile: float, weight: np.ndarray | None = None) -> np.ndarray:
    """Return the weighted quantile. If a range of values has the least pinball loss, return its midpoint."""
    if weight is None:
        return np.array(np.quantile(values, quantile, method="averaged_inverted_cdf"))
    # NumPy takes weights only for the lowest such constant, so the highest comes from the values negated.
    low = np.quantile(values, quantile, method="inverted_cdf", weights=weight)
    high = -np.quantile(-values, 1 - quantile, method="inverted_cdf", weights=weight)
    return np.array((low + high) / 2)


def pinball_losses(errors: np.ndarray, quantile: float) -> np.ndarray:
    return np.maximum(quantile * errors, (quantile - 1) * errors)


@dataclass(frozen=True)
class Location(Family):
    """A family whose noise is added to the target or, with `log_target`, to its logarithm."""

    log_target: bool = False

    def residuals(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        """Return the residuals on the scale of the fit, where the model expects a constant variance."""
        response = self.response(y)
        residuals = response - output
        return np.where(np.abs(residuals) > ROUNDING * np.abs(response).max(), residuals, 0.0)

    def errors_and_information(self, y: np.ndarray, output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.residuals(y, output), np.ones(len(y))


class Gaussian(Location):
    """The family of least squares, which predicts the mean."""

    name = "gaussian"
    loss_name = "mse"
    least_squares = True

    def losses(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.square(self.response(y) - output)

    def derivatives(self, y: np.ndarray, scores: np.ndarray, *, expected: bool = False) -> Derivatives:
        errors = scores - self.response(y)
        return Derivatives(np.square(errors[0]) / 2, errors, lambda _i, _j: np.ones(len(y)))

    def best_constant(self, blocks: Iterable[Observed]) -> np.ndarray:
        return _weighted_mean(blocks, self.response)

    def baseline(self, blocks: Iterable[Observed]) -> np.ndarray:
        """Return the output that predicts the mean in the target's own units, where R2 is measured."""
        return np.array(self.response(_weighted_mean(blocks)))


class Laplace(Location):
    """The family whose loss is the absolute error, and whose best constant is the median."""

    name = "laplace"
    loss_name = "mae"

    def losses(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        return np.abs(self.response(y) - output)

    def best_constant(self, blocks: Iterable[Observed]) -> np.ndarray:
        return Quantile(self.log_target).best_constant(blocks)

    def baseline(self, blocks: Iterable[Observed]) -> np.ndarray:
        return Gaussian(self.log_target).baseline(blocks)


@dataclass(frozen=True)
class Quantile(Location):
    """The family of the pinball loss, which predicts one quantile."""

    name = "quantile"
    loss_name = "pinball"
    metric = "d2_pinball"
    quantile: float = 0.5

    def losses(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        return pinball_losses(self.response(y) - output, self.quantile)

    def best_constant(self, blocks: Iterable[Observed]) -> np.ndarray:
        y, weight = _concatenated([Targets(self.response(rows.y), rows.weight) for rows in blocks])
        return quantile_of(y, self.quantile, weight)

    def tally(self, rows: Observed, output: np.ndarray) -> tuple[Targets, np.ndarray]:
        return Targets(rows.y, rows.weight), rows.y - self.mean(output)

    def metrics(self, tallies: Sequence[tuple[Targets, np.ndarray]]) -> dict[str, float]:
        """Return the pinball loss and its D2. Like every other metric, they use the target's own units."""
        y, weight = _concatenated([rows for rows, _ in tallies])
        errors = np.concatenate([errors for _, errors in tallies]), y - quantile_of(y, self.quantile, weight)
        loss, null_loss = (np.average(pinball_losses(each, self.quantile), weights=weight) for each in errors)
        return {"d2_pinball": 1 - loss / null_loss if null_loss > 0 else np.nan, "pinball": loss}


def _concatenated(parts: Sequence[Targets]) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the targets and the weights of all the parts, each concatenated."""
    ys, weights, _ = zip(*parts, strict=True)
    return np.concatenate(ys), None if weights[0] is None else np.concatenate(weights)
