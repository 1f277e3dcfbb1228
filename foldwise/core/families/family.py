"""What a family says: its link, loss, gradient and weights, baseline and residual."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar, Protocol

import numpy as np

ROUNDING = 256 * np.finfo(np.float64).eps


class Observed(Protocol):
    """The target of some rows."""

    @property
    def y(self) -> np.ndarray: ...


class Family(ABC):
    """`y` is the target in its own units, or a position among the classes. `output` is a predictor's."""

    loss_name: ClassVar[str]
    least_squares: ClassVar[bool] = False  # The loss follows from the fold summaries, without the rows.
    log_target: bool = False  # The model is fitted to the target's logarithm.
    quantile: float | None = None
    balanced: bool = False  # Each class has the same total weight.

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    def log_link(self) -> bool:
        """Whether the output is the logarithm of the prediction, so that effects multiply."""
        return self.log_target

    def response(self, y: np.ndarray) -> np.ndarray:
        """The target on the scale that the model is fitted on."""
        return np.log(y) if self.log_target else y

    def mean(self, output: np.ndarray) -> np.ndarray:
        """The prediction, in the target's units."""
        with np.errstate(over="ignore"):
            return np.exp(output) if self.log_link else output

    @abstractmethod
    def losses(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        """Each row's loss: the one that the model is fitted for, tuned on and has its skill measured in."""

    def row_weights(self, y: np.ndarray) -> np.ndarray | None:
        """What multiplies each of these rows' losses; None if they all count the same."""
        return None

    @abstractmethod
    def best_constant(self, blocks: Iterable[Observed]) -> np.ndarray:
        """The one output with the least loss on these rows."""

    def baseline(self, blocks: Iterable[Observed]) -> np.ndarray:
        """The one output that does best by the task's metrics, which may not be the family's loss."""
        return self.best_constant(blocks)

    def residuals(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        """On the scale where the family expects even noise. Those at rounding level are zero."""
        response = self.response(y)
        residuals = response - output
        return np.where(np.abs(residuals) > ROUNDING * np.abs(response).max(), residuals, 0.0)
