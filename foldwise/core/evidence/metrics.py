"""The scores of all folds, brought together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core.evidence.losses import metrics_of
from foldwise.core.families.family import Targets
from foldwise.core.models.model import Model
from foldwise.core.training.fitting import FoldResult

# On fewer rows a ratio such as R2 is mostly noise, and its mean over folds is ruled by the worst.
FEWEST_ROWS_FOR_A_RATIO = 5
MEANS_OVER_ROWS = ("mse", "rmse", "mae", "pinball", "deviance", "accuracy", "log_loss", "brier", "cost")


@dataclass(frozen=True)
class Metrics:
    """A model's scores on its training rows and across folds, beside those of the baseline."""

    primary: str
    judged: str  # The metric that `performance` and `compare` judge.
    train: dict[str, float]
    cv: dict[str, float]
    cv_std: dict[str, float]
    baseline: dict[str, float]
    pooled: tuple[str, ...]  # Computed once on all out-of-fold predictions, since a fold was too small.
    skill: float | None = None  # The share of the best constant's held-out loss that the model removes.


@dataclass(frozen=True)
class Coverage:
    """How often prediction intervals hold the target, on rows that did not size them."""

    method: str
    level: float
    coverage: float
    mean_width: float
    by_fifth: tuple[float, ...]  # From the lowest predictions to the highest; none for a short table.


def usual_metric(model: Model) -> str:
    """Return the metric that is judged unless the experiment names its `metric`. Higher is always better."""
    return USUAL_METRICS[model.experiment.rules](model)


def _scaled_metric(model: Model) -> str:
    """Return the metric that the scaled rules judge by default."""
    if model.family.metric:
        return model.family.metric
    if model.family.balanced or model.experiment.cutoff != 0.5:
        return "balanced_accuracy"
    return model.task.primary


def _classic_metric(model: Model) -> str:
    """Return the metric that the classic rules judge by default. For quantile regression that is R2."""
    if model.family.metric and not model.family.quantile:
        return model.family.metric
    return model.task.primary


USUAL_METRICS = {"scaled": _scaled_metric, "classic": _classic_metric}


def combine(model: Model, train: dict[str, float], folds: Sequence[FoldResult], sample: Targets) -> Metrics:
    """Return the Metrics of all folds. `sample` holds the targets of the Plan's sample.

    A metric is the mean over the folds. Where the folds are too small for that, and the sample holds every
    held-out row, it is computed once on their pooled predictions.
    """
    cv, spread = _mean_and_std([fold.metrics for fold in folds])
    baseline, _ = _mean_and_std([fold.baseline for fold in folds])
    pooled: tuple[str, ...] = ()
    if model.task.has_target and all(len(fold.places) == fold.n_test for fold in folds):
        has_small_fold = min(fold.n_test for fold in folds) < FEWEST_ROWS_FOR_A_RATIO
        pooled = tuple(
            name
            for name in cv
            if (has_small_fold and name not in MEANS_OVER_ROWS)
            or any(np.isnan(fold.metrics[name]) for fold in folds)
        )
    if pooled:
        actual = sample.take(np.concatenate([fold.places for fold in folds]))
        cutoffs = np.concatenate([np.full(fold.n_test, fold.model.cutoff) for fold in folds])
        outputs = np.concatenate([fold.output for fold in folds])
        # A fold's own baseline leans away from its held-out rows: pooled, they would rank below chance.
        constant = np.mean([np.asarray(fold.baseline_output) for fold in folds], axis=0)
        guesses = np.broadcast_to(constant, outputs.shape) + (0 if actual.offset is None else actual.offset)
        for scores, output, cutoff in ((cv, outputs, cutoffs), (baseline, guesses, 0.5)):
            pooled_scores = metrics_of(model, actual, output, cutoff)
            scores.update({name: pooled_scores[name] for name in pooled})
    judged = model.experiment.metric or usual_metric(model)
    return Metrics(model.task.primary, judged, train, cv, spread, baseline, pooled, _skill(folds))


def _skill(folds: Sequence[FoldResult]) -> float | None:
    """Return the share of the baseline's held-out loss that the model removes, or None without a loss."""
    if folds[0].loss is None:
        return None
    loss, baseline = np.mean([[fold.loss or 0.0, fold.baseline_loss or 0.0] for fold in folds], axis=0)
    return float(1 - loss / baseline) if baseline > 0 else np.nan


def _mean_and_std(scores: Sequence[dict[str, float]]) -> tuple[dict[str, float], dict[str, float]]:
    """Return the mean and the standard deviation of each metric, over the folds that define it."""
    frame = pd.DataFrame(list(scores))
    with np.errstate(over="ignore", invalid="ignore"):
        return frame.mean().to_dict(), frame.std().to_dict()
