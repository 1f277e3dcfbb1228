"""Each row's loss, so that two sets of predictions can be compared row by row."""

import numpy as np

from foldwise.core.families.categorical import brier_scores
from foldwise.core.families.location import pinball_losses
from foldwise.core.models.model import Model


def loss_name(model: Model) -> str:
    return "brier" if model.task.has_classes else "pinball" if model.family.quantile else "mse"


def row_losses(model: Model, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The loss that suits the model, of probabilities or of values in the target's units."""
    if model.task.has_classes:
        weights = model.family.row_weights(y)
        return brier_scores(y, predicted) * (1 if weights is None else weights)
    errors = y - predicted
    if quantile := model.family.quantile:
        return pinball_losses(errors, quantile)
    with np.errstate(over="ignore"):
        return np.square(errors)


def std_error(values: np.ndarray, clusters: np.ndarray | None = None) -> float:
    """Of the mean, when the rows of a cluster (numbered from 0) may err together."""
    apart = values - values.mean()
    totals = apart if clusters is None else np.bincount(clusters, apart)[np.bincount(clusters) > 0]
    if len(totals) < 2:
        return 0.0
    return float(np.linalg.norm(totals) * np.sqrt(len(totals) / (len(totals) - 1)) / len(values))
