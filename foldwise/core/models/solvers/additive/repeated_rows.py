"""How much less an entity's repeated rows say about each column's effect than independent rows would."""

import numpy as np
import pandas as pd

from foldwise.core.data.panels import design_effect
from foldwise.core.models.effects import Axis
from foldwise.core.models.solvers.additive.likelihood import Cases


class DesignEffects:
    """For each column, the factor by which entities raise the variance of its effect. All start at 1.

    A column that stays the same within an entity has a large factor. One that varies freely has none.
    """

    def __init__(self, cases: Cases, share_sampled: float) -> None:
        self._entities = cases.entities
        self._share_sampled = share_sampled
        self._n_numbers = cases.numbers.shape[1]
        self._factors = np.ones(self._n_numbers + cases.codes.shape[1])
        if self._entities is not None:
            columns = pd.DataFrame(np.hstack([cases.numbers, cases.codes]))
            ranks = columns.rank(na_option="top").to_numpy().T
            self._ranks = ranks - ranks.mean(axis=1, keepdims=True)

    def measure(self, gradients: np.ndarray) -> None:
        """Estimate the factors from the rows' gradients, which have shape (n_scores, n_rows)."""
        if self._entities is None:
            return
        sampled = [
            [design_effect(each * ranks, self._entities) for each in gradients] for ranks in self._ranks
        ]
        # A sample holds only its share of the other rows of each row's entity.
        self._factors = 1 + (np.mean(sampled, axis=1) - 1) / self._share_sampled

    @property
    def mean(self) -> float:
        return float(self._factors.mean()) if len(self._factors) else 1.0

    def of(self, axis: Axis) -> float:
        """Return the design effect of the column that this axis runs along."""
        return float(self._factors[axis.column + self._n_numbers * (axis.shape == "levels")])
