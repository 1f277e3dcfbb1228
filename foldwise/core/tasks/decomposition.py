"""Reducing many columns to a few components."""

from collections.abc import Sequence

import numpy as np

from foldwise.core.families.family import Observed
from foldwise.core.tasks.task import Context, Task

DecompositionTally = tuple[int, float, float]


class Decomposition(Task):
    """The task of finding components. A row's output is its squared error, and then its projections."""

    name = "decomposition"
    primary = "explained_variance"

    def tally(
        self, context: Context, X: np.ndarray, rows: Observed, output: np.ndarray
    ) -> DecompositionTally:
        """Return the number of rows, and the sums of squares that the components lose and keep."""
        return len(output), output[:, 0].sum(), np.square(output[:, 1:]).sum()

    def metrics(self, context: Context, tallies: Sequence[DecompositionTally]) -> dict[str, float]:
        """Return the explained variance and the reconstruction error, both about the training rows' mean."""
        n, lost, kept = np.sum(tallies, axis=0).tolist()
        explained = kept / (kept + lost) if kept + lost else np.nan
        return {"explained_variance": explained, "reconstruction_error": lost / n}

    def predictions(self, context: Context, output: np.ndarray) -> dict[str, np.ndarray]:
        return {f"pc{k}": output[:, k] for k in range(1, output.shape[1])}

    def gaussian_residuals(
        self, y: np.ndarray, output: np.ndarray, residuals: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """Return the cube roots of the squared reconstruction errors.

        A squared error is about chi-squared, so its cube root is about Gaussian (Wilson-Hilferty).
        """
        return np.cbrt(residuals)
