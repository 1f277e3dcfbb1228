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
    """`y` is always the target in its own units, and `output` is a predictor's."""

    name: ClassVar[str]
    primary: ClassVar[str]
    has_target: ClassVar[bool] = False
    has_classes: ClassVar[bool] = False
    has_gaussian_residuals: ClassVar[bool] = False  # Without a transformation.

    @abstractmethod
    def tally(self, context: Context, X: np.ndarray, rows: Observed, output: np.ndarray) -> Any:
        """All that `metrics` needs of one batch."""

    @abstractmethod
    def metrics(self, context: Context, tallies: Sequence[Any]) -> dict[str, float]:
        """NaN stands for a metric that these rows leave undefined."""

    @abstractmethod
    def predictions(self, context: Context, output: np.ndarray) -> dict[str, np.ndarray]:
        """The columns that a user is given."""

    def counts(self, context: Context, tallies: Sequence[Any]) -> np.ndarray | None:
        """The confusion matrix, or the size of each cluster."""
        return None

    def residuals(self, context: Context, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        """How badly each row is fitted. Without a target, that is the output's first column."""
        return context.features.family.residuals(y, output) if self.has_target else output[:, 0]

    def gaussian_residuals(
        self, y: np.ndarray, output: np.ndarray, residuals: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """The residuals, transformed so that a correct model makes them about Gaussian."""
        return residuals
