"""Each row's loss, so that two sets of predictions can be compared row by row."""

import numpy as np

from foldwise.core.families.categorical import brier_scores
from foldwise.core.families.location import pinball_losses
from foldwise.core.models.model import Model

LEAST_PREDICTION = 1e-4  # Of the mean.


def loss_name(model: Model) -> str:
    if model.task.has_classes:
        return "brier"
    return model.family.loss_name if model.family.metric else "mse"


def row_losses(model: Model, y: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """A loss that any rival's probabilities, or values in the target's units, can be held to as well."""
    family = model.family
    with np.errstate(over="ignore"):
        if model.task.has_classes:
            losses = brier_scores(y, predicted)
        elif family.quantile:
            losses = pinball_losses(y - predicted, family.quantile)
        elif family.takes_exposure:  # A rival may predict zero or less, which has no deviance.
            losses = family.losses(y, np.log(np.maximum(predicted, LEAST_PREDICTION * (y.mean() or 1.0))))
        else:
            losses = np.square(y - predicted)
    weights = family.row_weights(y, weight)
    return losses if weights is None else losses * (weights / weights.mean())


def std_error(values: np.ndarray, clusters: np.ndarray | None = None) -> float:
    """Of the mean, when the rows of a cluster (numbered from 0) may err together."""
    apart = values - values.mean()
    totals = apart if clusters is None else np.bincount(clusters, apart)[np.bincount(clusters) > 0]
    if len(totals) < 2:
        return 0.0
    return float(np.linalg.norm(totals) * np.sqrt(len(totals) / (len(totals) - 1)) / len(values))
