"""The binomial and multinomial families. A predictor's output is the probability of each class."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from foldwise.core.families.family import Derivatives, Family, Observed

TINY = np.finfo(np.float64).eps


def log_losses(y: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return each row's log-loss. `y` holds class indices, and `probabilities` is (n_rows, n_classes)."""
    return -np.log(np.maximum(probabilities[np.arange(len(y)), y], TINY))


def brier_scores(y: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return each row's Brier score. `y` holds class indices, and `probabilities` is (n_rows, n_classes).

    With two classes this is the squared error of the positive class's probability. With more, it is the sum
    of the squared errors of all classes.
    """
    errors = np.square(probabilities - (y[:, None] == np.arange(probabilities.shape[1]))).sum(axis=1)
    return errors / 2 if probabilities.shape[1] == 2 else errors


def balanced_weights(y: np.ndarray, weight: np.ndarray | None, totals: np.ndarray) -> np.ndarray:
    """Return row weights that give every class the same total weight, and keep the overall total.

    `totals` holds each class's total weight before balancing, with shape (n_classes,).
    """
    even = totals.sum() / (np.count_nonzero(totals) * totals[y])
    return even if weight is None else even * weight


@dataclass(frozen=True)
class Categorical(Family):
    """The binomial family for two classes, or the multinomial family for more."""

    loss_name = "log_loss"
    dispersion = 1.0
    classes: int
    balanced: bool = False

    @property
    def name(self) -> str:
        return "binomial" if self.classes == 2 else "multinomial"

    def losses(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        return log_losses(y, output)

    def derivatives(self, y: np.ndarray, scores: np.ndarray, *, expected: bool = False) -> Derivatives:
        """Return the log-loss and its derivatives.

        `scores` are log-odds against the first class, with shape (n_classes - 1, n_rows).
        """
        largest_score = np.maximum(scores.max(axis=0), 0)
        probabilities = np.exp(scores - largest_score)
        total = probabilities.sum(axis=0) + np.exp(-largest_score)
        probabilities /= total
        actual = (y == np.arange(1, len(scores) + 1)[:, None]).astype(np.float64)
        return Derivatives(
            np.log(total) + largest_score - np.einsum("kn,kn->n", actual, scores),
            probabilities - actual,
            lambda i, j: probabilities[i] * ((i == j) - probabilities[j]),
        )

    def errors_and_information(self, y: np.ndarray, output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's residual y - p and its information p (1 - p). This is for two classes only."""
        return self.residuals(y, output), output.prod(axis=1)

    def row_weights(self, y: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray | None:
        return balanced_weights(y, weight, np.bincount(y, weight)) if self.balanced else weight

    def best_constant(self, blocks: Iterable[Observed]) -> np.ndarray:
        shares = self.baseline(blocks)
        return (shares > 0) / np.count_nonzero(shares) if self.balanced else shares

    def baseline(self, blocks: Iterable[Observed]) -> np.ndarray:
        """Return each class's weighted share of the rows."""
        counts = np.sum([np.bincount(rows.y, rows.weight, self.classes) for rows in blocks], axis=0)
        return counts / counts.sum()

    def residuals(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        """Return y minus the probability or, beyond two classes, 1 minus the actual class's probability."""
        residuals = y - output[:, 1] if output.shape[1] == 2 else 1 - output[np.arange(len(y)), y]
        return np.where(np.abs(residuals) > 1e-12, residuals, 0.0)


class Brier(Categorical):
    """A categorical family whose loss is the Brier score.

    It is for a model that can give a probability of 0, where one wrong row would make the log-loss infinite.
    """

    loss_name = "brier"

    def losses(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        return brier_scores(y, output)
