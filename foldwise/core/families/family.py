"""The interface of a family: its link, loss, derivatives, row weights, baseline and residuals."""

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
    """The target, weights and offsets of some rows, without their features."""

    y: np.ndarray
    weight: np.ndarray | None = None
    offset: np.ndarray | None = None

    def take(self, which: np.ndarray) -> "Targets":
        """Return the rows that `which`, a boolean mask or an array of indices, selects."""
        return Targets(self.y[which], *(None if each is None else each[which] for each in self[1:]))


def weighted_sum(values: np.ndarray, weight: np.ndarray | None) -> float:
    return values.sum() if weight is None else values @ weight


def weights_of(rows: Observed) -> np.ndarray:
    """Return the rows' weights, or ones if they have none."""
    return np.ones(len(rows.y)) if rows.weight is None else rows.weight


def total_weight(rows: Observed) -> float:
    return len(rows.y) if rows.weight is None else rows.weight.sum()


class Derivatives(NamedTuple):
    """Half of each row's deviance, and its derivatives with respect to the row's scores.

    A row has one score, or one for each class but the first. `gradient` has shape (n_scores, n_rows).
    `losses` and the result of `curvature` have shape (n_rows,).
    """

    losses: np.ndarray  # Up to a term that depends on the target alone.
    gradient: np.ndarray
    curvature: Callable[[int, int], np.ndarray]  # The second derivative by scores i and j.


class Family(ABC):
    """The distribution that a model assumes for its target, with the link and the loss that go with it.

    In every method, `y` is the target in its own units or the index of each row's class, with shape
    (n_rows,). `output` is what a predictor returns: a value on the scale of the link, with shape (n_rows,),
    or class probabilities, with shape (n_rows, n_classes).
    """

    loss_name: ClassVar[str]
    metric: ClassVar[str | None] = None  # The family's own metric that a model is judged on, if any.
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
        """The fixed dispersion, or None if it is estimated from the rows."""
        return None

    def outside_domain(self, y: np.ndarray) -> tuple[np.ndarray, str] | None:
        """Return a mask of the impossible targets, and words that complete "It needs targets ...".

        A family that allows every target returns None.
        """
        return None

    def response(self, y: np.ndarray) -> np.ndarray:
        """Return the target on the scale that the model is fitted on."""
        return np.log(y) if self.log_target else y

    def link(self, mean: np.ndarray) -> np.ndarray:
        """Return the output that gives this prediction. It is the inverse of `mean`."""
        return np.log(mean) if self.log_link else mean

    def mean(self, output: np.ndarray) -> np.ndarray:
        """Return the prediction in the target's units."""
        with np.errstate(over="ignore"):
            return np.exp(output) if self.log_link else output

    @abstractmethod
    def losses(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        """Return each row's loss. Fitting, tuning and the measure of skill all use this loss."""

    def derivatives(self, y: np.ndarray, scores: np.ndarray, *, expected: bool = False) -> Derivatives:
        """Return half the deviance and its derivatives at `scores`, which has shape (n_scores, n_rows).

        With `expected`, the curvature is its expectation over the target, which is Fisher's information.
        """
        raise NotImplementedError(f"The {self.name} loss has no curvature.")

    def errors_and_information(self, y: np.ndarray, output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's negative gradient and expected curvature, from which its influence follows."""
        derivatives = self.derivatives(y, output[None], expected=True)
        return -derivatives.gradient[0], derivatives.curvature(0, 0)

    def row_weights(self, y: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray | None:
        """Return the weight of each row's loss, or None if all rows count the same.

        Pass a whole set of rows and not one batch, because balancing depends on the totals of the classes.
        """
        return weight

    def weighted(self, losses: np.ndarray, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        """Return the losses, scaled so that their plain mean is the weighted mean loss."""
        weights = self.row_weights(y, weight)
        return losses if weights is None else losses * (weights / weights.mean())

    @abstractmethod
    def best_constant(self, blocks: Iterable[Observed]) -> np.ndarray:
        """Return the constant output, before any offset, that has the least loss on these rows."""

    def baseline(self, blocks: Iterable[Observed]) -> np.ndarray:
        """Return the constant output that is best by the task's metrics, which may not be the loss."""
        return self.best_constant(blocks)

    def tally(self, rows: Observed, output: np.ndarray) -> Any:
        """Return the summary of one batch of rows that `metrics` needs."""
        return None

    def metrics(self, tallies: Sequence[Any]) -> dict[str, float]:
        """Return the regression metrics that this family adds to R2, MSE, RMSE and MAE."""
        return {}

    def residuals(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        """Return the deviance residuals, with zero for any that is only rounding error.

        A family that has simpler residuals overrides this.
        """
        errors = y - self.mean(output)
        return np.where(
            np.abs(errors) > 1e-7 * np.abs(y), np.sign(errors) * np.sqrt(self.losses(y, output)), 0.0
        )
