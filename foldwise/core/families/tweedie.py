"""Families for counts and costs: a log link, and a variance that is a power of the mean."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from foldwise.core.families.family import Derivatives, Family, Observed, weights_of

# Stands in for the mean of rows that are all zero, whose logarithm is not finite.
TINY = 1e-20


@dataclass(frozen=True)
class Tweedie(Family):
    """The Tweedie family: Poisson at a power of 1, gamma at 2, and compound Poisson-gamma in between."""

    loss_name = "deviance"
    metric = "d2"
    takes_exposure = True
    log_link = True
    power: float = 1.5

    @property
    def name(self) -> str:
        return {1.0: "poisson", 2.0: "gamma"}.get(self.power, "tweedie")

    @property
    def dispersion(self) -> float | None:
        return 1.0 if self.power == 1 else None

    def outside_domain(self, y: np.ndarray) -> tuple[np.ndarray, str]:
        if self.power == 2:
            return y <= 0, "above 0. Use tweedie for amounts that can be 0"
        return y < 0, "of 0 or more"

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")
    def losses(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        """Return each row's unit deviance."""
        p = self.power
        if p == 1:
            half_deviance = xlogy(y, y) - y * output - y + np.exp(output)
        elif p == 2:
            log_ratio = np.log(y) - output
            half_deviance = np.expm1(log_ratio) - log_ratio
        else:
            half_deviance = y ** (2 - p) / ((1 - p) * (2 - p)) + self.derivatives(y, output[None]).losses
        return 2 * np.maximum(half_deviance, 0)

    def derivatives(self, y: np.ndarray, scores: np.ndarray, *, expected: bool = False) -> Derivatives:
        p = self.power
        score = scores[0]
        fitted = np.exp((2 - p) * score) if p < 2 else np.ones(len(y))
        actual = y * np.exp((1 - p) * score) if p > 1 else y
        losses = (fitted / (2 - p) if p < 2 else score) + (actual / (p - 1) if p > 1 else -y * score)
        return Derivatives(
            losses,
            (fitted - actual)[None],
            lambda _i, _j: fitted if expected or p == 1 else (2 - p) * fitted + (p - 1) * actual,
        )

    def rates(self, rows: Observed) -> tuple[np.ndarray, np.ndarray]:
        """Return the target per unit of exposure, and weights that keep its deviance without an offset."""
        weight = weights_of(rows)
        if rows.offset is None:
            return rows.y, weight
        return rows.y * np.exp(-rows.offset), weight * np.exp((2 - self.power) * rows.offset)

    def best_constant(self, blocks: Iterable[Observed]) -> np.ndarray:
        total, weight = np.sum([(y @ each, each.sum()) for y, each in map(self.rates, blocks)], axis=0)
        return np.array(np.log(total / weight or TINY))

    def _about_the_mean(self, rates: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
        """Return the weighted mean rate, and the total deviance of the rates from it."""
        mean = float(rates @ weight / weight.sum())
        if rates.min() == rates.max():
            return mean, 0.0
        return mean, float(self.losses(rates, np.full(len(rates), np.log(mean))) @ weight)

    def tally(self, rows: Observed, output: np.ndarray) -> tuple[float, ...]:
        """Return a batch's total weight and deviance, and its rates' total weight, mean and deviance."""
        weight = weights_of(rows)
        rates, rate_weight = self.rates(rows)
        deviance = self.losses(rows.y, output) @ weight
        return weight.sum(), deviance, rate_weight.sum(), *self._about_the_mean(rates, rate_weight)

    def metrics(self, tallies: Sequence[tuple[float, ...]]) -> dict[str, float]:
        """Return the mean deviance, and D2 against the best constant rate for these rows.

        Like a sum of squares, the null deviance is the sum of a part within the batches and a part between
        them.
        """
        weight, deviance, rate_weight, rates, within = np.array(tallies).T
        null_deviance = within.sum() + self._about_the_mean(rates, rate_weight)[1]
        return {
            "d2": 1 - deviance.sum() / null_deviance if null_deviance > 0 else np.nan,
            "deviance": deviance.sum() / weight.sum(),
        }
