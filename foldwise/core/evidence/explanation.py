"""A model's importances and effects, stored because computing them again would run the user's code."""

from dataclasses import dataclass, field

import numpy as np

from foldwise.core.models.effects import Effect


@dataclass(frozen=True)
class Importance:
    """How much the model relies on one column."""

    column: str
    share: float
    loss_increase: float | None = None  # When the column is shuffled. None without a target.
    std_error: float | None = None
    is_held_out: bool = True  # False where it is the final model's, on its training rows.

    @property
    def is_used(self) -> bool:
        """Whether the column moves any of the model's predictions."""
        return self.loss_increase != 0

    @property
    def is_clear(self) -> bool:
        """Whether the model gains by the column beyond noise."""
        return self.share > 0 and (self.loss_increase or 1) > 2 * (self.std_error or 0)


@dataclass(frozen=True)
class ComparedClasses:
    """The class, or pair of classes, that a sentence about an effect describes.

    With more than two classes one score alone means nothing, since the probabilities must add up to 1. The
    difference of two is the log-odds of one class rather than the other.
    """

    score: int = 0
    rival: int | None = None

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray | None = None) -> "ComparedClasses":
        """Return the class that (n_scores, n) values move most, and the one that moves most against it."""
        if len(values) == 1:
            return cls()
        score = int(np.average(np.square(values), axis=1, weights=weights).argmax())
        distances = np.average(np.square(values - values[score]), axis=1, weights=weights)
        distances[score] = -1
        return cls(score, int(distances.argmax()))

    def along(self, values: np.ndarray) -> np.ndarray:
        """Return this score's values, less the rival's if there is one.

        The first dimension of `values` is the scores, and the result lacks that dimension.
        """
        return values[self.score] if self.rival is None else values[self.score] - values[self.rival]


@dataclass(frozen=True)
class Contrast:
    """The difference in an effect between two values of its column."""

    high: int  # Nodes of the effect's axis.
    low: int
    reading: ComparedClasses
    gap: float  # On the scale of the link.
    is_average: bool = False  # Whether the gap depends on what the other columns hold.
    # Of a model that can give a probability of 0, which has no odds: the mean probability at each node.
    probabilities: tuple[float, float] | None = None
    obstacle: str | None = None  # A column that differs wherever this one does.


@dataclass(frozen=True)
class Explanation:
    """The stored importance, effects and contrasts of a user's estimator."""

    importance: tuple[Importance, ...]
    effects: dict[str, Effect]
    contrasts: dict[str, Contrast] = field(default_factory=dict)  # By the name of the effect.
