"""Families for a number with additive noise: they predict its mean, its median or another quantile."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from foldwise.core.families.family import Family, Observed


def _mean(values: Iterable[np.ndarray]) -> np.ndarray:
    total, count = np.sum([(part.sum(), len(part)) for part in values], axis=0)
    return np.array(total / count)


def quantile_of(values: np.ndarray, quantile: float) -> np.ndarray:
    """The middle of the constants with the least pinball loss."""
    return np.array(np.quantile(values, quantile, method="averaged_inverted_cdf"))


def pinball_losses(errors: np.ndarray, quantile: float) -> np.ndarray:
    return np.maximum(quantile * errors, (quantile - 1) * errors)


@dataclass(frozen=True)
class Gaussian(Family):
    name, loss_name, least_squares = "gaussian", "mse", True
    log_target: bool = False

    def losses(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.square(self.response(y) - output)

    def best_constant(self, blocks: Iterable[Observed]) -> np.ndarray:
        return _mean(self.response(rows.y) for rows in blocks)

    def baseline(self, blocks: Iterable[Observed]) -> np.ndarray:
        """The mean in the target's units, where R2 is measured."""
        return np.array(self.response(_mean(rows.y for rows in blocks)))


@dataclass(frozen=True)
class Laplace(Gaussian):
    name, loss_name, least_squares = "laplace", "mae", False

    def losses(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        return np.abs(self.response(y) - output)

    def best_constant(self, blocks: Iterable[Observed]) -> np.ndarray:
        return Quantile(self.log_target).best_constant(blocks)


@dataclass(frozen=True)
class Quantile(Family):
    name, loss_name = "quantile", "pinball"
    log_target: bool = False
    quantile: float = 0.5

    def losses(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        return pinball_losses(self.response(y) - output, self.quantile)

    def best_constant(self, blocks: Iterable[Observed]) -> np.ndarray:
        return quantile_of(np.concatenate([self.response(rows.y) for rows in blocks]), self.quantile)
