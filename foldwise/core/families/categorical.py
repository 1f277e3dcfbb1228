"""The binomial and multinomial families. A predictor's output is the probability of each class."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from foldwise.core.families.family import Family, Observed

TINY = np.finfo(np.float64).eps


def log_losses(y: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    return -np.log(np.maximum(probabilities[np.arange(len(y)), y], TINY))


def brier_scores(y: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Of two classes, the squared error of the positive one's probability; of more, the sum over all."""
    errors = np.square(probabilities - (y[:, None] == np.arange(probabilities.shape[1]))).sum(axis=1)
    return errors / 2 if probabilities.shape[1] == 2 else errors


@dataclass(frozen=True)
class Categorical(Family):
    loss_name = "log_loss"
    classes: int
    balanced: bool = False

    @property
    def name(self) -> str:
        return "binomial" if self.classes == 2 else "multinomial"

    def losses(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        return log_losses(y, output)

    def row_weights(self, y: np.ndarray) -> np.ndarray | None:
        if not self.balanced:
            return None
        counts = np.bincount(y)
        return len(y) / np.count_nonzero(counts) / counts[y]

    def best_constant(self, blocks: Iterable[Observed]) -> np.ndarray:
        shares = self.baseline(blocks)
        return (shares > 0) / np.count_nonzero(shares) if self.balanced else shares

    def baseline(self, blocks: Iterable[Observed]) -> np.ndarray:
        """Each class's share of the rows."""
        counts = np.sum([np.bincount(rows.y, minlength=self.classes) for rows in blocks], axis=0)
        return counts / counts.sum()

    def residuals(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        """y less the probability; with more than two classes, one less that of the actual class."""
        residuals = y - output[:, 1] if output.shape[1] == 2 else 1 - output[np.arange(len(y)), y]
        return np.where(np.abs(residuals) > 1e-12, residuals, 0.0)


class Brier(Categorical):
    """For a model that can give a probability of 0, whose log-loss one wrong row would make infinite."""

    loss_name = "brier"

    def losses(self, y: np.ndarray, output: np.ndarray) -> np.ndarray:
        return brier_scores(y, output)
