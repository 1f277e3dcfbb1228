"""What differs between regression, classification, clustering and decomposition."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from foldwise.core.data.features import Features
from foldwise.core.experiment import Costs
from foldwise.core.families.family import Observed


@dataclass(frozen=True)
class Context:
    """What metrics and predictions depend on, besides the rows."""

    features: Features
    seed: int
    cutoff: float | np.ndarray = 0.5  # Pooled folds give one for each row.
    costs: Costs | None = None


class Task(ABC):
    """A kind of modelling problem, which defines the metrics, the predicted columns and the residuals.

    In every method, `y` is the target in its own units, and `output` is what a predictor returns.
    """

    name: ClassVar[str]
    primary: ClassVar[str]  # The metric that a model is judged on by default.
    has_target: ClassVar[bool] = False
    has_classes: ClassVar[bool] = False
    has_gaussian_residuals: ClassVar[bool] = False  # Whether they are Gaussian without a transformation.

    @abstractmethod
    def tally(self, context: Context, X: np.ndarray, rows: Observed, output: np.ndarray) -> Any:
        """Return the summary of one batch of rows that `metrics` needs."""

    @abstractmethod
    def metrics(self, context: Context, tallies: Sequence[Any]) -> dict[str, float]:
        """Return the metrics of all the batches together, with NaN for one that they leave undefined."""

    @abstractmethod
    def predictions(self, context: Context, output: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns of predictions that a user is given, by name."""

    def counts(self, context: Context, tallies: Sequence[Any]) -> np.ndarray | None:
        """Return the confusion matrix or the size of each cluster, or None if the task has neither."""
        return None

    def residuals(self, context: Context, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        """Return each row's residual. Without a target, that is the output's first column."""
        return context.features.family.residuals(y, output) if self.has_target else output[:, 0]

    def gaussian_residuals(
        self, y: np.ndarray, output: np.ndarray, residuals: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """Return the residuals, transformed so that a correct model makes them about Gaussian."""
        return residuals
