"""What a family says: its link, loss, gradient and weights, baseline and residual."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np


class Observed(Protocol):
    """Some rows' target and, where they have them, their weights and the logarithm of their exposure."""

    @property
    def y(self) -> np.ndarray: ...
    @property
    def weight(self) -> np.ndarray | None: ...
    @property
    def offset(self) -> np.ndarray | None: ...


class Targets(NamedTuple):
    y: np.ndarray
    weight: np.ndarray | None = None
    offset: np.ndarray | None = None

    def take(self, which: np.ndarray) -> "Targets":
        return Targets(self.y[which], *(None if each is None else each[which] for each in self[1:]))


def weighted_sum(values: np.ndarray, weight: np.ndarray | None) -> float:
    return values.sum() if weight is None else values @ weight


def weights_of(rows: Observed) -> np.ndarray:
    return np.ones(len(rows.y)) if rows.weight is None else rows.weight


def total_weight(rows: Observed) -> float:
    return len(rows.y) if rows.weight is None else rows.weight.sum()


class Derivatives(NamedTuple):
    """Derivatives of half of each row's deviance. A row has one score, or one per class but the first."""

    losses: np.ndarray  # Up to a term that depends on the target alone.
    gradient: np.ndarray
    curvature: Callable[[int, int], np.ndarray]  # The second derivative by scores i and j.


class Family(ABC):
    """`y` is the target in its own units, or a position among the classes. `output` is a predictor's."""

    loss_name: ClassVar[str]
    metric: ClassVar[str | None] = None  # One of its own metrics, which it is judged on.
    least_squares: ClassVar[bool] = False  # The loss follows from the fold summaries, without the rows.
    takes_exposure: ClassVar[bool] = False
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

    @property
    def dispersion(self) -> float | None:
        """None where it is estimated from the rows."""
        return None

    def outside_domain(self, y: np.ndarray) -> tuple[np.ndarray, str] | None:
        """Flags the targets that the family cannot have, and ends the sentence "It needs targets ..."."""
        return None

    def response(self, y: np.ndarray) -> np.ndarray:
        """The target on the scale that the model is fitted on."""
        return np.log(y) if self.log_target else y

    def link(self, mean: np.ndarray) -> np.ndarray:
        """The output that gives this prediction."""
        return np.log(mean) if self.log_link else mean

    def mean(self, output: np.ndarray) -> np.ndarray:
        """The prediction, in the target's units."""
        with np.errstate(over="ignore"):
            return np.exp(output) if self.log_link else output

    @abstractmethod
    def losses(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        """Each row's loss: the one that the model is fitted for, tuned on and has its skill measured in."""

    def derivatives(self, y: np.ndarray, scores: np.ndarray, *, expected: bool = False) -> Derivatives:
        """`expected` asks for the curvature's mean over the target: Fisher's information."""
        raise NotImplementedError(f"The {self.name} loss has no curvature.")

    def errors_and_information(self, y: np.ndarray, output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Minus each row's gradient, and its expected curvature, from which its influence follows."""
        found = self.derivatives(y, output[None], expected=True)
        return -found.gradient[0], found.curvature(0, 0)

    def row_weights(self, y: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray | None:
        """What multiplies the loss of each row of a whole set; None if they all count the same."""
        return weight

    def weighted(self, losses: np.ndarray, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        """These rows' losses, scaled so that their plain mean is the weighted mean loss."""
        weights = self.row_weights(y, weight)
        return losses if weights is None else losses * (weights / weights.mean())

    @abstractmethod
    def best_constant(self, blocks: Iterable[Observed]) -> np.ndarray:
        """The one output, before any offset, with the least loss on these rows."""

    def baseline(self, blocks: Iterable[Observed]) -> np.ndarray:
        """The one output that does best by the task's metrics, which may not be the family's loss."""
        return self.best_constant(blocks)

    def tally(self, rows: Observed, output: np.ndarray) -> Any:
        """What `metrics` needs of one batch."""
        return None

    def metrics(self, tallies: Sequence[Any]) -> dict[str, float]:
        """Those that a regression of this family has besides R2 and the errors."""
        return {}

    def residuals(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        """Deviance residuals, unless the family has plainer ones. Those at rounding level are zero."""
        errors = y - self.mean(output)
        return np.where(
            np.abs(errors) > 1e-7 * np.abs(y), np.sign(errors) * np.sqrt(self.losses(y, output)), 0.0
        )
