"""How many held-out rows of one class a classifier catches, in any slice of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from foldwise.core.interpretation.held_out import HeldOut
from foldwise.core.tasks.classification import predict_classes

Z = 1.959964


@dataclass(frozen=True)
class Recall:
    """A class's recall among some rows.

    `positives` and `caught` count rows. `share` and its 95% interval are weighted, and NaN without any row.
    """

    positives: int
    caught: int
    share: float
    low: float
    high: float


@dataclass(frozen=True)
class ClassRows:
    """The held-out rows of one class. Each array has an entry for each of them."""

    code: int
    label: str
    places: np.ndarray  # Among the held-out rows.
    is_caught: np.ndarray  # At the cutoff of the fold that scored it.
    weight: np.ndarray
    clusters: np.ndarray | None

    @classmethod
    def of(cls, held_out: HeldOut, code: int) -> Self:
        places = np.flatnonzero((held_out.targets.y == code) & (held_out.weight > 0))
        is_caught = predict_classes(held_out.output[places], held_out.cutoffs[places]) == code
        clusters = None if held_out.clusters is None else held_out.clusters[places]
        label = held_out.evidence.model.features.classes[code]
        return cls(code, label, places, is_caught, held_out.weight[places], clusters)

    @property
    def count(self) -> int:
        return len(self.places)

    @property
    def share_caught(self) -> float:
        """The unweighted recall, or 0 for a class without rows."""
        return float(self.is_caught.sum() / max(self.count, 1))

    def recall(self, inside: np.ndarray) -> Recall:
        """Return the recall among the class's rows that this mask selects."""
        weight = self.weight[inside]
        is_caught = self.is_caught[inside]
        if not len(weight):
            return Recall(0, 0, np.nan, np.nan, np.nan)
        share = float(np.average(is_caught, weights=weight))
        kish_size = weight.sum() ** 2 / (weight @ weight)
        low, high = wilson(share, kish_size / self.design_effect(self.weight * inside))
        return Recall(len(weight), int(is_caught.sum()), share, max(low, 0.0), min(high, 1.0))

    def design_effect(self, contrast: np.ndarray) -> float:
        """Return how many times larger clusters make the variance of `contrast @ is_caught`; at least 1."""
        if self.clusters is None:
            return 1.0
        between_rows = _products_within(self.clusters, contrast)
        return max(1 + self._correlation * between_rows / float(contrast @ contrast), 1.0)

    @cached_property
    def _correlation(self) -> float:
        """The correlation of `is_caught` between two rows of a cluster.

        It is estimated from all of the class's rows, since a slice of nothing but misses has no variance.
        """
        assert self.clusters is not None
        centred = self.is_caught - self.share_caught
        most = _products_within(self.clusters, np.ones(self.count)) * centred.var()
        return float(np.clip(_products_within(self.clusters, centred) / most, 0, 1)) if most else 1.0


def _products_within(clusters: np.ndarray, values: np.ndarray) -> float:
    """Return the sum of the products of two values, over the ordered pairs of rows that share a cluster."""
    return float(np.square(np.bincount(clusters, values)).sum() - values @ values)


def wilson(rate: float, rows: float) -> tuple[float, float]:
    """Return Wilson's 95% interval for a proportion, which keeps its width at rates of 0 and 1."""
    middle = (rate * rows + Z**2 / 2) / (rows + Z**2)
    half_width = Z * np.sqrt(max(rate * (1 - rate), 0) * rows + Z**2 / 4) / (rows + Z**2)
    return float(middle - half_width), float(middle + half_width)
