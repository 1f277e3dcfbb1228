"""The held-out losses of a model and of the best constant, from which its skill is computed."""

import numpy as np

from foldwise.core.data.features import Rows
from foldwise.core.families import Family


class HeldOutLoss:
    """Adds up the losses of a model and of the training rows' best constant, a batch at a time."""

    def __init__(self, family: Family, constant: np.ndarray) -> None:
        self._family = family
        self._constant = constant
        # Balanced classes each count the same, and their sizes are known only at the end.
        self._totals = np.zeros((3, constant.size if family.balanced else 1))

    def add(self, rows: Rows, output: np.ndarray) -> None:
        """Add a batch's weighted losses. `output` holds the model's output for each of the rows."""
        baseline_output = rows.shifted(np.broadcast_to(self._constant, output.shape))
        weight = rows.weight
        groups = rows.y if self._family.balanced else np.zeros(len(rows), dtype=np.intp)
        losses = (
            self._family.losses(rows.y, each) * (1 if weight is None else weight)
            for each in (output, baseline_output)
        )
        self._totals += [np.bincount(groups, each, self._totals.shape[1]) for each in (*losses, weight)]

    def means(self) -> tuple[float, float]:
        """Return the weighted mean loss of the model, and that of the best constant."""
        totals = self._totals[:, self._totals[2] > 0]
        loss, baseline = (totals[:2] / totals[2]).mean(axis=1).tolist()
        return loss, baseline
