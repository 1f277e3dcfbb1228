"""Each row's loss, so that two sets of predictions can be compared row by row."""

import numpy as np

from foldwise.core.models.model import Model
from foldwise.core.tasks.classification import balanced_weights, brier_scores
from foldwise.core.tasks.regression import pinball_losses


def loss_name(model: Model) -> str:
    return "brier" if model.task.has_classes else "pinball" if model.params.get("quantile") else "mse"


def row_losses(model: Model, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The loss that suits the model, of probabilities or of values in the target's units."""
    if model.task.has_classes:
        return brier_scores(y, predicted) * (balanced_weights(y) if model.params.get("class_weight") else 1)
    errors = y - predicted
    if quantile := model.params.get("quantile"):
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
