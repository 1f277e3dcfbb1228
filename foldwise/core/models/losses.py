"""The losses that tuning can minimise. Regression losses are on the scale that the model is fitted on."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from foldwise.core.models.predictors import Linear
from foldwise.core.models.spec import Loss
from foldwise.core.preprocessing.design import Design
from foldwise.core.tasks.classification import balanced_weights, brier_scores, log_losses
from foldwise.core.tasks.regression import pinball


def _squared(design: Design, predictors: Sequence[Linear], _settings: Any) -> np.ndarray:
    weights = np.hstack([predictor.weights for predictor in predictors])
    return design.mean_squared_errors(weights[0], weights[1:])


def _pinball(design: Design, predictors: Sequence[Linear], settings: Any) -> np.ndarray:
    return np.array([pinball(design.y - each.output(design.X), settings.quantile) for each in predictors])


def _absolute(design: Design, predictors: Sequence[Linear], _settings: Any) -> np.ndarray:
    return np.array([np.abs(design.y - each.output(design.X)).mean() for each in predictors])


def _of_probabilities(name: str, per_row: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Loss:
    def measure(design: Design, predictors: Sequence[Any], settings: Any) -> np.ndarray:
        weights = balanced_weights(design.y) if settings.class_weight else None
        return np.array(
            [np.average(per_row(design.y, each.output(design.X)), weights=weights) for each in predictors]
        )

    return Loss(name, measure)


SQUARED_ERROR = Loss("mse", _squared)
ABSOLUTE_ERROR = Loss("mae", _absolute)
PINBALL = Loss("pinball", _pinball)
LOG_LOSS = _of_probabilities("log_loss", log_losses)
BRIER = _of_probabilities("brier", brier_scores)
