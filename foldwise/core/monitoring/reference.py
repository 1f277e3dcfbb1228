"""What a model's held-out rows lead one to expect of the rows that it scores later."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import entr, log_softmax, softmax

from foldwise.core.evidence.evidence import Evidence, backtest_of
from foldwise.core.evidence.losses import metrics_of
from foldwise.core.families.categorical import brier_scores
from foldwise.core.families.family import Targets, weights_of
from foldwise.core.models.model import Model
from foldwise.core.monitoring.excess import LOSS, SLOPE, Excess
from foldwise.core.study_kind import FORECAST, ROWS
from foldwise.core.tasks.metric_names import LOSSES

RESAMPLES = 100
RESAMPLED_ROWS = 1_000
BAND_DEVIATIONS = 1.96
MOST_ROWS_IN_AN_ESTIMATE = 50_000
MOST_STRATA = 10
ROWS_IN_A_STRATUM = 100
# A tree gives probabilities of 0, which have no logarithm.
LEAST_PROBABILITY = 1e-6
# This prior shrinks the recalibration towards no change, unless the held-out rows speak against that.
PRIOR_DEVIATION = 1.0
# A stratum that the backtest got exactly right must not make every later error infinitely large.
LEAST_SHARE_OF_MEAN_ERROR = 0.1
# A value is wild beyond this multiple of the largest held-out one, unless many in its batch are as large.
TIMES_THE_LARGEST = 3
# So many equal errors are significant however large they are, since their t statistic is the count's root.
MANY_WILD_ROWS = 16


@dataclass(frozen=True)
class Strata:
    """The held-out rows, in bands of their prediction."""

    edges: np.ndarray  # Shape (n_strata - 1,).
    of_reference: np.ndarray  # The stratum of each held-out row.
    means: np.ndarray  # The mean of each measure in each stratum, with shape (n_strata, n_measures).
    variances: np.ndarray  # The variances, with the same shape.
    deviations: np.ndarray  # Each held-out row's measures less its stratum's means: (n_rows, n_measures).

    def of(self, output: np.ndarray) -> np.ndarray:
        """Return the stratum of each of these outputs."""
        return np.searchsorted(self.edges, _ordering_score(output))

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.of_reference)

    def shares(self, output: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Return the share of these rows' weight that lies in each stratum."""
        return np.bincount(self.of(output), weight, len(self.means)) / weight.sum()


@dataclass(frozen=True)
class ReferencePerformance:
    """A model's held-out predictions and their outcomes, against which live batches are measured.

    An `output` is a predictor's: probabilities of shape (n_rows, n_classes), or else shape (n_rows,) on
    the scale of the link.
    """

    model: Model
    metric: str
    scores: dict[str, float]  # The cross-validated metrics.
    skill: float | None
    targets: Targets
    output: np.ndarray
    # The fold of each row, where folds are periods or groups and so differ by more than their rows' noise.
    # For a forecast it is the origin.
    clusters: np.ndarray | None = None
    is_forecast: bool = False

    @classmethod
    def of(cls, evidence: Evidence) -> "ReferencePerformance":
        """Return the reference that the model's kind of study gives."""
        return REFERENCES[evidence.experiment.study_kind](evidence)

    @property
    def has_classes(self) -> bool:
        return self.model.task.has_classes

    def metrics(self, targets: Targets, output: np.ndarray) -> dict[str, float]:
        """Return every metric of these rows."""
        with np.errstate(all="ignore"):
            return metrics_of(self.model, targets, output, self.model.cutoff)

    def band(self, rows: int) -> tuple[float, float]:
        """Return the 95% range of the score of a batch of this many rows that are like the training rows."""
        half_width = BAND_DEVIATIONS * self._score_deviation * np.sqrt(1 / rows + 1 / len(self.output))
        score = self.scores[self.metric]
        limits = (0, np.inf) if self.metric in LOSSES else (-np.inf, 1)
        low, high = np.clip([score - half_width, score + half_width], *limits).tolist()
        return low, high

    def estimate(self, output: np.ndarray) -> dict[str, float]:
        """Return a classifier's expected metrics, from its probabilities alone.

        Each row counts once as each class, weighted by its calibrated probability of that class.
        """
        step = math.ceil(output.size / (2 * MOST_ROWS_IN_AN_ESTIMATE))
        output = output[::step]
        n_rows, n_classes = output.shape
        targets = Targets(np.tile(np.arange(n_classes), n_rows), self.calibrated(output).ravel())
        return self.metrics(targets, np.repeat(output, n_classes, axis=0))

    def calibrated(self, output: np.ndarray) -> np.ndarray:
        """Return the probabilities, corrected by a slope and a shift of their logarithms (Platt scaling)."""
        return softmax(_logits(self._recalibration, log_probabilities(output)), axis=1)

    def excess(self, targets: Targets, output: np.ndarray, *, robust: bool = False) -> Excess:
        """Return how far these rows' errors exceed those of held-out rows with the same predictions.

        Comparing like with like keeps a batch of harder rows from passing for a worse model. With `robust`,
        wild errors and weights are winsorized, since the variance that one adds would hide any fall.
        """
        strata = self.strata
        weight = weights_of(targets)
        values = self.excess_by_row(targets.y, output)
        if robust:
            weight = winsorized(weight, weights_of(self.targets))
        if robust and not self.has_classes:
            values = winsorized(values, strata.deviations)
        weight = weight / weight.sum()
        shares = strata.shares(output, weight)

        mean = weight @ values
        observed_variance = np.square(weight) @ np.square(values - mean)
        expected_variance = np.square(weight) @ strata.variances[strata.of(output)]
        # The larger of the two, since one wild row must not pass for a fall, nor a quiet batch for proof.
        variance = np.maximum(observed_variance, expected_variance) + self._variance_between_clusters
        reference_variance = (np.square(shares) / strata.sizes) @ strata.variances

        scale = shares @ strata.variances
        scale[LOSS] = shares @ strata.means[:, LOSS]
        if self.has_classes:
            probabilities = self.calibrated(output)
            scale[LOSS] += weight @ _expected_brier_scores(probabilities)
            # A squared mean over its variance is the deviance that a correction would remove.
            scale[SLOPE:] *= 2 * weight @ entr(probabilities).sum(axis=1)
        else:
            # An exact fit's errors are rounding, whose size means nothing.
            spread = self.output.var()
            scale += np.finfo(float).eps * spread * np.array([1, spread, 1])
        return Excess(len(output), mean, variance, reference_variance, scale)

    def excess_by_row(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        """Return each row's measures less the means of its stratum, with shape (n_rows, n_measures)."""
        return self._measures(y, output) - self.strata.means[self.strata.of(output)]

    def is_wild(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        """Return a mask of the few rows whose loss is far beyond any other, held out or among these."""
        if self.has_classes:
            return np.zeros(len(y), dtype=bool)
        losses = self.excess_by_row(y, output)[:, LOSS]
        return losses > winsorized(losses, self.strata.deviations[:, LOSS])

    def relative_errors(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        """Return each row's absolute error, over the mean of those of held-out rows in its stratum."""
        errors = np.abs(self.targets.y - self.output)
        usual = np.bincount(self.strata.of_reference, errors) / self.strata.sizes
        rounding = np.sqrt(np.finfo(float).eps) * max(np.abs(self.targets.y).mean(), 1)
        usual = np.maximum(usual, max(LEAST_SHARE_OF_MEAN_ERROR * errors.mean(), rounding))
        return np.abs(y - output) / usual[self.strata.of(output)]

    def large_relative_error(self, rows: int) -> float:
        """Return the mean relative error that 99 in 100 sets of this many forecasts stayed under.

        Each set comes from one origin of the backtest, since such forecasts err together.
        """
        errors = self.relative_errors(self.targets.y, self.output)
        backtest = pd.DataFrame({"origin": self.clusters, "error": errors}).sample(frac=1, random_state=0)
        origins = backtest.groupby("origin")
        sets_in_origin = np.maximum(origins["error"].transform("size") // rows, 1)
        backtest["set"] = origins.cumcount() % sets_in_origin
        return float(backtest.groupby(["origin", "set"])["error"].mean().quantile(0.99))

    @cached_property
    def strata(self) -> Strata:
        scores = _ordering_score(self.output)
        count = int(np.clip(len(scores) // ROWS_IN_A_STRATUM, 1, MOST_STRATA))
        edges = np.unique(np.quantile(scores, np.arange(1, count) / count, method="lower"))
        edges = edges[edges < scores.max()]
        stratum = np.searchsorted(edges, scores)

        weight = weights_of(self.targets)
        values = self._measures(self.targets.y, self.output)
        means = group_means(values, stratum, weight)
        deviations = values - means[stratum]
        variances = group_means(np.square(deviations), stratum, weight)
        return Strata(edges, stratum, means, variances, deviations)

    def _measures(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        """Return each row's loss, residual times prediction, and residual: shape (n_rows, n_measures)."""
        if not self.has_classes:
            family = self.model.family
            residuals = family.residuals(y, output)
            # Both factors are centred, so that a bias adds nothing to their product.
            slope = (residuals - self._mean_residual) * (output - self.output.mean())
            return np.column_stack([family.losses(y, output), slope, residuals])

        probabilities = self.calibrated(output)
        n_classes = probabilities.shape[1]
        losses = brier_scores(y, probabilities) - _expected_brier_scores(probabilities)
        residuals = (y[:, None] == np.arange(n_classes)) - probabilities
        slope = (residuals * (log_probabilities(probabilities) - self._mean_log_probabilities)).sum(axis=1)
        # Of two classes, one's residual is minus the other's.
        biases = residuals[:, 1:] if n_classes == 2 else residuals
        return np.column_stack([losses, slope, biases])

    @cached_property
    def _mean_residual(self) -> float:
        return float(self.model.family.residuals(self.targets.y, self.output).mean())

    @cached_property
    def _mean_log_probabilities(self) -> np.ndarray:
        """The centre of each class's log probability, about which a bias adds nothing to the slope."""
        probabilities = self.calibrated(self.output)
        information = probabilities * (1 - probabilities) + np.finfo(float).tiny
        return np.average(log_probabilities(probabilities), axis=0, weights=information)

    @cached_property
    def _variance_between_clusters(self) -> np.ndarray:
        """How much each measure differed between periods or groups, beyond the noise of their rows."""
        deviations = self.strata.deviations
        if self.clusters is None or len(set(self.clusters)) < 2:
            return np.zeros(deviations.shape[1])
        cluster = np.unique(self.clusters, return_inverse=True)[1]
        means = group_means(deviations, cluster, weights_of(self.targets))
        noise = deviations.var(axis=0) * np.mean(1 / np.bincount(cluster))
        return np.maximum(means.var(axis=0, ddof=1) - noise, 0)

    @cached_property
    def _score_deviation(self) -> float:
        """The bootstrap standard error of the score, times the root of the number of rows."""
        size = min(len(self.output), RESAMPLED_ROWS)
        draws = np.random.default_rng(0).integers(len(self.output), size=(RESAMPLES, size))
        scores = [self.metrics(self.targets.take(rows), self.output[rows]).get(self.metric) for rows in draws]
        finite = [score for score in scores if score is not None and np.isfinite(score)]
        return float(np.std(finite) * np.sqrt(size)) if finite else np.nan

    @cached_property
    def _recalibration(self) -> np.ndarray:
        """The change of slope, and then each class's shift, that fit the held-out rows best."""
        logs = log_probabilities(self.output)
        actual = self.targets.y[:, None] == np.arange(logs.shape[1])
        weight = weights_of(self.targets)
        weights = weight[:, None] / weight.mean()

        def loss_and_gradient(change: np.ndarray) -> tuple[float, np.ndarray]:
            fitted = log_softmax(_logits(change, logs), axis=1)
            errors = weights * (np.exp(fitted) - actual)
            prior = change / PRIOR_DEVIATION**2
            loss = change @ prior / 2 - (weights * fitted)[actual].sum()
            return loss, np.r_[(errors * logs).sum(), errors.sum(axis=0)] + prior

        return minimize(loss_and_gradient, np.zeros(logs.shape[1] + 1), jac=True, method="L-BFGS-B").x


def _from_held_out_rows(evidence: Evidence) -> ReferencePerformance:
    metrics = evidence.metrics
    sample = evidence.by_case.sample
    has_clusters = evidence.experiment.time or evidence.experiment.group
    return ReferencePerformance(
        model=evidence.model,
        metric=metrics.judged,
        scores=metrics.cv,
        skill=metrics.skill,
        targets=sample.outcomes.targets.take(sample.scored),
        output=sample.output[sample.scored],
        clusters=sample.fold[sample.scored] if has_clusters else None,
    )


def _from_the_backtest(evidence: Evidence) -> ReferencePerformance:
    outcomes = backtest_of(evidence).outcomes
    return ReferencePerformance(
        model=evidence.model,
        metric="mae",  # The log has no MASE, whose divisor belongs to each origin.
        scores=evidence.metrics.cv,
        skill=None,
        targets=Targets(outcomes["actual"].to_numpy()),
        output=outcomes["prediction"].to_numpy(),
        clusters=outcomes["origin"].to_numpy(),
        is_forecast=True,
    )


REFERENCES = {ROWS: _from_held_out_rows, FORECAST: _from_the_backtest}


def winsorized(values: np.ndarray, held_out: np.ndarray, many: int = MANY_WILD_ROWS) -> np.ndarray:
    """Return `values`, with each column cut off far beyond its `many`th largest and any in `held_out`."""
    sizes = np.sort(np.abs(values), axis=0)
    limit = TIMES_THE_LARGEST * np.maximum(sizes[-min(many, len(sizes))], np.abs(held_out).max(axis=0))
    return np.clip(values, -limit, limit)


def group_means(values: np.ndarray, group: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the weighted mean of each column of `values` in each group: shape (n_groups, n_columns)."""
    totals = np.column_stack([np.bincount(group, column * weight) for column in values.T])
    return totals / np.bincount(group, weight)[:, None]


def _expected_brier_scores(probabilities: np.ndarray) -> np.ndarray:
    """Return each row's mean Brier score, if its probabilities are right."""
    impurity = 1 - np.square(probabilities).sum(axis=1)
    return impurity / 2 if probabilities.shape[1] == 2 else impurity


def log_probabilities(probabilities: np.ndarray) -> np.ndarray:
    """Return the logarithms, with a floor so that no single row can outweigh the rest."""
    return np.log(np.maximum(probabilities, LEAST_PROBABILITY))


def _logits(change: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """Return the recalibrated logits. `change` holds the change of slope, and then each class's shift."""
    return (1 + change[0]) * logs + change[1:]


def _ordering_score(output: np.ndarray) -> np.ndarray:
    """Return one number for each row that orders the rows by their prediction."""
    if output.ndim == 1:
        return output
    return output[:, 1] if output.shape[1] == 2 else output.max(axis=1)
