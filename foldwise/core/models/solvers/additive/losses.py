"""Each family's loss on the scale of its link. Scores have shape (n_scores, n_rows)."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from foldwise.core.families import Categorical, Family, Gaussian
from foldwise.core.families.family import Targets

Derivatives = tuple[np.ndarray, np.ndarray, np.ndarray]


class AdditiveLoss(Protocol):
    """What the additive solver needs of a loss.

    `has_dispersion` says whether the dispersion is estimated from the rows. `scores` is the number of scores
    of a row: one or, beyond two classes, one for each class.
    """

    @property
    def has_dispersion(self) -> bool: ...

    @property
    def scores(self) -> int: ...

    def constant(self, y: np.ndarray, weight: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """Return the constant scores to start from, with shape (n_scores,)."""

    def derivatives(self, y: np.ndarray, scores: np.ndarray) -> Derivatives:
        """Return the losses, of shape (n_rows,), and gradients and expected curvatures like `scores`."""


def loss_for(family: Family) -> AdditiveLoss:
    if isinstance(family, Gaussian):
        return Huber()
    return (
        Softmax(family.classes)
        if isinstance(family, Categorical) and family.classes > 2
        else Deviance(family)
    )


@dataclass(frozen=True)
class Deviance:
    """Half the deviance of a family with one score.

    The dispersion is estimated for counts too, because overdispersion would otherwise pass for signal.
    """

    family: Family
    scores = 1

    @property
    def has_dispersion(self) -> bool:
        return not isinstance(self.family, Categorical)

    def constant(self, y: np.ndarray, weight: np.ndarray, offset: np.ndarray) -> np.ndarray:
        if isinstance(self.family, Categorical):
            return np.diff(Softmax(2).constant(y, weight, offset))
        return self.family.best_constant([Targets(y, weight, offset)])[None]

    def derivatives(self, y: np.ndarray, scores: np.ndarray) -> Derivatives:
        losses, gradient, curvature = self.family.derivatives(y, scores, expected=True)
        return losses, gradient, curvature(0, 0)[None]


@dataclass
class Huber:
    """Half the squared error, continued as a straight line beyond `limit`."""

    limit: float = np.inf
    has_dispersion = True
    scores = 1

    def constant(self, y: np.ndarray, weight: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return np.array([np.average(y - offset, weights=weight)])

    def derivatives(self, y: np.ndarray, scores: np.ndarray) -> Derivatives:
        errors = scores - y
        clipped = np.clip(errors, -self.limit, self.limit)
        return (clipped * (errors - clipped / 2))[0], clipped, np.ones_like(errors)


@dataclass(frozen=True)
class Softmax:
    """The multinomial log-loss. Every class has a score, so that the prior favours none of them."""

    scores: int
    has_dispersion = False

    def constant(self, y: np.ndarray, weight: np.ndarray, offset: np.ndarray) -> np.ndarray:
        logs = np.log(np.bincount(y, weight, self.scores) + weight.mean() / 2)
        return logs - logs.mean()

    def derivatives(self, y: np.ndarray, scores: np.ndarray) -> Derivatives:
        actual = y, np.arange(len(y))
        scores = scores - scores.max(axis=0)
        # A floor keeps the products clear of subnormal numbers, which are very slow.
        probabilities = np.exp(np.maximum(scores, -50.0))
        total = probabilities.sum(axis=0)
        probabilities /= total
        # Scores that sum to 0 move against each other, which the Hessian's diagonal alone understates.
        curvature = probabilities * (1 - probabilities) * (self.scores / (self.scores - 1))
        probabilities[actual] -= 1
        return np.log(total) - scores[actual], probabilities, curvature
