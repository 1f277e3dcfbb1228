"""Each row's loss, so that two sets of predictions can be compared row by row."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from foldwise.core.families.categorical import brier_scores
from foldwise.core.families.family import Targets
from foldwise.core.families.location import pinball_losses
from foldwise.core.models.model import Model

LEAST_PREDICTION = 1e-4  # As a share of the mean target.
JACKKNIFE_PARTS = 40


def loss_name(model: Model) -> str:
    if model.task.has_classes:
        return "brier"
    return model.family.loss_name if model.family.metric else "mse"


def floored_log(predicted: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A rival may predict zero or less, which has no logarithm."""
    return np.log(np.maximum(predicted, LEAST_PREDICTION * (y.mean() or 1.0)))


def row_losses(model: Model, y: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """Each row's loss, from probabilities or values in the target's units, so that any rival can share it."""
    family = model.family
    with np.errstate(over="ignore"):
        if model.task.has_classes:
            losses = brier_scores(y, predicted)
        elif family.quantile:
            losses = pinball_losses(y - predicted, family.quantile)
        elif family.takes_exposure:
            losses = family.losses(y, floored_log(predicted, y))
        else:
            losses = np.square(y - predicted)
    return family.weighted(losses, y, weight)


def std_error(values: np.ndarray, clusters: np.ndarray | None = None) -> float:
    """The standard error of the mean; cluster-robust, given `clusters` numbered from 0."""
    apart = values - values.mean()
    totals = apart if clusters is None else np.bincount(clusters, apart)[np.bincount(clusters) > 0]
    if len(totals) < 2:
        return 0.0
    return float(np.linalg.norm(totals) * np.sqrt(len(totals) / (len(totals) - 1)) / len(values))


def metrics_of(
    model: Model, targets: Targets, output: np.ndarray, cutoffs: np.ndarray | float
) -> dict[str, float]:
    """Every metric of these rows taken together."""
    context = replace(model.context, cutoff=cutoffs)
    return model.task.metrics(context, [model.task.tally(context, np.empty(0), targets, output)])


def jackknife(
    statistic: Callable[[np.ndarray], float], count: int, clusters: np.ndarray | None = None
) -> float:
    """The standard error of a statistic of `count` rows, from leaving out each of a few parts in turn.

    `statistic` gets the positions of the rows that are kept. A cluster's rows stay in one part.
    """
    units = np.arange(count) if clusters is None else np.unique(clusters, return_inverse=True)[1]
    # Dealt at random, since a table may repeat a pattern every few rows.
    parts = np.random.default_rng(0).permutation(units.max() + 1)[units] % JACKKNIFE_PARTS
    if not parts.any():
        return 0.0
    values = [statistic(np.flatnonzero(parts != part)) for part in range(parts.max() + 1)]
    return float(np.std(values) * np.sqrt(len(values) - 1))
