"""What a model's held-out rows lead one to expect of the rows that it scores later."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize
from scipy.special import entr, log_softmax, softmax

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.losses import metrics_of
from foldwise.core.families.categorical import brier_scores
from foldwise.core.families.family import Targets, weights_of
from foldwise.core.models.model import Model
from foldwise.core.tasks.metric_names import LOSSES

RESAMPLES, RESAMPLED_ROWS = 100, 1_000
BAND_DEVIATIONS = 1.96
MOST_ROWS_IN_AN_ESTIMATE = 50_000
MOST_STRATA, ROWS_IN_A_STRATUM = 10, 100
# A tree gives probabilities of 0, which have no logarithm.
LEAST_PROBABILITY = 1e-6
# Holds the recalibration near to none at all, unless the held-out rows speak against that.
PRIOR_DEVIATION = 1.0


@dataclass(frozen=True)
class Gap:
    """How some rows differ from held-out rows with the same predictions.

    Each array has the loss, then the residual times the prediction, which is negative when the predictions
    tell rows apart less well than they claim, and then the residual: of each class, beyond two.
    """

    rows: int
    mean: np.ndarray
    variance: np.ndarray  # Of the mean, from these rows' own noise.
    doubt: np.ndarray  # And from that of the held-out rows, which more batches do not lessen.
    scale: np.ndarray  # Turns the loss, and the square of each other mean, into a share of the expected loss.


@dataclass(frozen=True)
class Promise:
    model: Model
    metric: str
    scores: dict[str, float]  # Cross-validated.
    skill: float | None
    targets: Targets  # Of the held-out rows.
    output: np.ndarray
    # The fold of each row, where folds are periods or groups and so differ by more than their rows' noise.
    periods: np.ndarray | None = None

    @classmethod
    def of(cls, evidence: Evidence) -> "Promise":
        sample, metrics, experiment = evidence.sample, evidence.metrics, evidence.experiment
        if evidence.backtest:
            # The log has no MASE: its divisor belongs to each origin. Rows of one origin err together.
            origin, actual, predicted = (
                evidence.backtest.outcomes[["origin", "actual", "prediction"]].to_numpy().T
            )
            return cls(evidence.model, "mae", metrics.cv, None, Targets(actual), predicted, origin)
        return cls(
            evidence.model,
            metrics.judged,
            metrics.cv,
            metrics.skill,
            sample.outcomes.targets.take(sample.scored),
            sample.output[sample.scored],
            sample.fold[sample.scored] if experiment.time or experiment.group else None,
        )

    def metrics(self, targets: Targets, output: np.ndarray) -> dict[str, float]:
        with np.errstate(all="ignore"):
            return metrics_of(self.model, targets, output, self.model.cutoff)

    def band(self, rows: int) -> tuple[float, float]:
        """Where the score of 19 in 20 batches of this size falls, if they are like the training rows."""
        reach = BAND_DEVIATIONS * self._deviation * np.sqrt(1 / rows + 1 / len(self.output))
        score = self.scores[self.metric]
        limits = (0, np.inf) if self.metric in LOSSES else (-np.inf, 1)
        low, high = np.clip([score - reach, score + reach], *limits).tolist()
        return low, high

    def estimate(self, output: np.ndarray) -> dict[str, float]:
        """A classifier's scores without outcomes: each row counts as each class, by its probability."""
        step = -(-output.size // (2 * MOST_ROWS_IN_AN_ESTIMATE))
        output = output[::step]
        n, k = output.shape
        targets = Targets(np.tile(np.arange(k), n), self.calibrated(output).ravel())
        return self.metrics(targets, np.repeat(output, k, axis=0))

    def calibrated(self, output: np.ndarray) -> np.ndarray:
        """The probabilities, corrected by a slope and a shift of their logarithms (Platt scaling)."""
        return softmax(_logits(self._recalibration, _logarithm(output)), axis=1)

    def gap(self, targets: Targets, output: np.ndarray) -> Gap:
        """Held-out rows are reweighted to these rows' predictions, so that harder rows are no fall."""
        edges, means, variances, counts, scales, between = self._strata
        strata = np.searchsorted(edges, _level(output))
        values, expected = self._surprises(targets.y, output)
        values -= means[strata]
        weight = weights_of(targets)
        weight = weight / weight.sum()
        mean, shares = weight @ values, np.bincount(strata, weight, len(counts))
        # The larger of the two, since one wild row must not pass for a fall, nor a quiet batch for proof.
        variance = np.square(weight) @ np.square(values - mean), np.square(weight) @ variances[strata]
        scale = shares @ scales
        if self.model.task.has_classes:
            # A squared mean over its variance is the deviance that a correction would remove.
            chances = self.calibrated(output)
            scale[0] += weight @ expected
            scale[1:] *= 2 * weight @ entr(chances).sum(axis=1)
        doubt = (np.square(shares) / counts) @ variances
        return Gap(len(output), mean, np.maximum(*variance) + between, doubt, scale)

    def _surprises(self, y: np.ndarray, output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's part in a Gap, and the loss that its probabilities foretold."""
        family = self.model.family
        if not self.model.task.has_classes:
            residuals = family.residuals(y, output)
            slope = (residuals - self._centre[1]) * (output - self._centre[0])
            return np.column_stack([family.losses(y, output), slope, residuals]), np.zeros(len(y))
        chances, k = self.calibrated(output), output.shape[1]
        expected = np.sum([chances[:, j] * brier_scores(np.full(len(y), j), chances) for j in range(k)], 0)
        residuals = (y[:, None] == np.arange(k)) - chances
        slope = (residuals * (_logarithm(chances) - self._centre)).sum(axis=1)
        losses = brier_scores(y, chances) - expected
        return np.column_stack([losses, slope, residuals[:, int(k == 2) :]]), expected

    @cached_property
    def _centre(self) -> np.ndarray:
        """What is taken off before residuals and predictions are multiplied, so that a bias adds nothing."""
        if not self.model.task.has_classes:
            residuals = self.model.family.residuals(self.targets.y, self.output)
            return np.array([self.output.mean(), residuals.mean()])
        chances = self.calibrated(self.output)
        information = chances * (1 - chances) + np.finfo(float).tiny
        return np.average(_logarithm(chances), axis=0, weights=information)

    @cached_property
    def _strata(self) -> tuple[np.ndarray, ...]:
        """The held-out rows in bands of their prediction: the bands' edges, and what each holds."""
        level, n = _level(self.output), len(self.output)
        count = int(np.clip(n // ROWS_IN_A_STRATUM, 1, MOST_STRATA))
        edges = np.unique(np.quantile(level, np.arange(1, count) / count, method="lower"))
        edges = edges[edges < level.max()]
        strata, values = np.searchsorted(edges, level), self._surprises(self.targets.y, self.output)[0]
        weight = weights_of(self.targets)

        def averaged(columns: np.ndarray, by: np.ndarray) -> np.ndarray:
            totals = np.column_stack([np.bincount(by, column * weight) for column in columns.T])
            return totals / np.bincount(by, weight)[:, None]

        means = averaged(values, strata)
        apart = values - means[strata]
        variances = averaged(np.square(apart), strata)
        between = np.zeros(values.shape[1])
        if self.periods is not None and len(set(self.periods)) > 1:
            periods = np.unique(self.periods, return_inverse=True)[1]
            noise = apart.var(axis=0) * np.mean(1 / np.bincount(periods))
            between = np.maximum(averaged(apart, periods).var(axis=0, ddof=1) - noise, 0)
        scales = np.column_stack([means[:, 0], variances[:, 1:]])
        if not self.model.task.has_classes:  # An exact fit's errors are rounding, whose size means nothing.
            scales += np.finfo(float).eps * level.var() * np.array([1, level.var(), 1])
        return edges, means, variances, np.bincount(strata), scales, between

    @cached_property
    def _deviation(self) -> float:
        """Of the score, times the root of the number of rows."""
        random, size = np.random.default_rng(0), min(len(self.output), RESAMPLED_ROWS)
        draws = random.integers(len(self.output), size=(RESAMPLES, size))
        scores = [self.metrics(self.targets.take(rows), self.output[rows]).get(self.metric) for rows in draws]
        finite = [score for score in scores if score is not None and np.isfinite(score)]
        return float(np.std(finite) * np.sqrt(size)) if finite else np.nan

    @cached_property
    def _recalibration(self) -> np.ndarray:
        logs, y, weight = _logarithm(self.output), self.targets.y, weights_of(self.targets)
        actual = y[:, None] == np.arange(logs.shape[1])
        weights = weight[:, None] / weight.mean()

        def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
            fitted = log_softmax(_logits(change, logs), axis=1)
            errors, prior = weights * (np.exp(fitted) - actual), change / PRIOR_DEVIATION**2
            gradient = np.r_[(errors * logs).sum(), errors.sum(axis=0)] + prior
            return change @ prior / 2 - (weights * fitted)[actual].sum(), gradient

        return minimize(loss, np.zeros(logs.shape[1] + 1), jac=True, method="L-BFGS-B").x


def _logarithm(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, LEAST_PROBABILITY))


def _logits(change: np.ndarray, logs: np.ndarray) -> np.ndarray:
    return (1 + change[0]) * logs + change[1:]


def _level(output: np.ndarray) -> np.ndarray:
    """One number that orders rows by their prediction."""
    if output.ndim == 1:
        return output
    return output[:, 1] if output.shape[1] == 2 else output.max(axis=1)
