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
    """Return the name of the metric that matches the loss in `row_losses`."""
    if model.task.has_classes:
        return "brier"
    return model.family.loss_name if model.family.metric else "mse"


def floored_log(predicted: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the logarithm of the predictions, after raising them to a small share of the mean target.

    Another model may predict zero or less, which has no logarithm.
    """
    return np.log(np.maximum(predicted, LEAST_PREDICTION * (y.mean() or 1.0)))


def row_losses(model: Model, y: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """Return each row's weighted loss, with shape (n_rows,).

    `predicted` holds probabilities, with shape (n_rows, n_classes), or values in the target's units, with
    shape (n_rows,). So the predictions of any other model can be scored by the same loss.
    """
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
    """Return the standard error of the mean of `values`, which has shape (n_rows,).

    Given `clusters`, which numbers each row's cluster from 0, it is cluster-robust. It is 0 if there are
    fewer than two rows or clusters.
    """
    deviations = values - values.mean()
    totals = deviations if clusters is None else np.bincount(clusters, deviations)[np.bincount(clusters) > 0]
    if len(totals) < 2:
        return 0.0
    return float(np.linalg.norm(totals) * np.sqrt(len(totals) / (len(totals) - 1)) / len(values))


def capped_gain(before: np.ndarray, after: np.ndarray) -> float:
    """Return how far the same rows' mean loss has fallen, in standard errors. Both have shape (n_rows,)."""
    if not len(before):
        return 0.0
    # Predictions in the wrong unit can be so wild that they would drown the difference in its own noise.
    losses = np.nan_to_num(np.array([before, after]), nan=np.inf)
    losses = np.minimum(losses, losses.max(axis=1).min())
    differences = losses[0] - losses[1]
    return float(differences.mean() / max(std_error(differences), np.finfo(float).eps * losses.max(), 1e-300))


def metrics_of(
    model: Model, targets: Targets, output: np.ndarray, cutoffs: np.ndarray | float
) -> dict[str, float]:
    """Return every metric of the model's task, computed on these rows taken together."""
    context = replace(model.context, cutoff=cutoffs)
    return model.task.metrics(context, [model.task.tally(context, np.empty(0), targets, output)])


def jackknife(
    statistic: Callable[[np.ndarray], float], count: int, clusters: np.ndarray | None = None
) -> float:
    """Return the standard error of a statistic of `count` rows, by leaving out a few parts in turn.

    `statistic` gets the positions of the rows that are kept. A cluster's rows stay in one part.
    """
    units = np.arange(count) if clusters is None else np.unique(clusters, return_inverse=True)[1]
    # The parts are drawn at random, since a table may repeat a pattern every few rows.
    parts = np.random.default_rng(0).permutation(units.max() + 1)[units] % JACKKNIFE_PARTS
    if not parts.any():
        return 0.0
    values = [statistic(np.flatnonzero(parts != part)) for part in range(parts.max() + 1)]
    return float(np.std(values) * np.sqrt(len(values) - 1))
