"""Fitted models as plain data. Each turns a design into its task's output."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy.special import softmax

from foldwise.core.models.effects import Effect
from foldwise.core.models.forest import Forest
from foldwise.core.models.layout import Layout
from foldwise.core.preprocessing.compact import CompactMatrix
from foldwise.core.serialization import Array

LEAF = -1


@dataclass(frozen=True)
class Linear:
    intercept: float
    slopes: Array
    kind: Literal["linear"] = "linear"

    @property
    def weights(self) -> np.ndarray:
        """The intercept and then the slopes, as one column."""
        return np.concatenate([[self.intercept], self.slopes])[:, None]

    def output(self, X: np.ndarray | CompactMatrix) -> np.ndarray:
        return self.intercept + X @ self.slopes


@dataclass(frozen=True)
class Logit:
    weights: Array  # The intercept and then the slopes; a column for each class against the first.
    kind: Literal["logit"] = "logit"

    def output(self, X: np.ndarray | CompactMatrix) -> np.ndarray:
        """The probability of each class."""
        log_odds = self.weights[0] + X @ self.weights[1:]
        return softmax(np.vstack([np.zeros(len(X)), log_odds.T]), axis=0).T


def from_scores(scores: np.ndarray, has_classes: bool) -> np.ndarray:
    """The output of a model with one row of scores or, for more than two classes, a row for each."""
    if not has_classes:
        return scores[0]
    return softmax(scores if len(scores) > 1 else np.vstack([np.zeros_like(scores), scores]), axis=0).T


@dataclass(frozen=True)
class Additive:
    layout: Layout
    intercept: Array  # For each score.
    effects: tuple[Effect, ...]  # Of single columns, and then of pairs.
    has_classes: bool
    kind: Literal["additive"] = "additive"

    def contributions(self, X: np.ndarray) -> Iterator[np.ndarray]:
        """What each effect adds to each score of each row."""
        columns = self.layout.columns(X)
        return (effect.of(columns) for effect in self.effects)

    def output(self, X: np.ndarray) -> np.ndarray:
        scores = np.repeat(self.intercept[:, None], len(X), axis=1)
        for contribution in self.contributions(X):
            scores += contribution
        return from_scores(scores, self.has_classes)


@dataclass(frozen=True)
class Branches:
    """One entry per node; the root is node 0. A row goes left when its term is at most the threshold."""

    left: Array  # LEAF for a leaf.
    right: Array
    term: Array
    threshold: Array
    rows: Array
    weight: Array
    impurity: Array
    importances: Array  # One per term.
    single_precision: bool = field(default=False, kw_only=True)

    def leaves(self, X: np.ndarray) -> np.ndarray:
        node = np.zeros(len(X), dtype=np.intp)
        while len(moving := np.flatnonzero(self.left[node] != LEAF)):
            at = node[moving]
            values = X[moving, self.term[at]]
            goes_left = (values.astype(np.float32) if self.single_precision else values) <= self.threshold[at]
            node[moving] = np.where(goes_left, self.left[at], self.right[at])
        return node

    def paths(self) -> Iterator[tuple[int, list[tuple[int, bool]]]]:
        """Each node, parents first, with the (node, went left) steps that lead to it."""
        pending: list[tuple[int, list[tuple[int, bool]]]] = [(0, [])]
        while pending:
            node, steps = pending.pop()
            yield node, steps
            if self.left[node] != LEAF:
                pending.append((int(self.right[node]), [*steps, (node, False)]))
                pending.append((int(self.left[node]), [*steps, (node, True)]))


@dataclass(frozen=True)
class Tree(Branches):
    probabilities: Array
    kind: Literal["tree"] = "tree"
    single_precision: bool = field(default=True, kw_only=True)  # The first release compared in float32.

    def output(self, X: np.ndarray) -> np.ndarray:
        """The probability of each class."""
        return self.probabilities[self.leaves(X)]


@dataclass(frozen=True)
class RegressionTree(Branches):
    values: Array  # The mean target.
    kind: Literal["regression_tree"] = "regression_tree"

    def output(self, X: np.ndarray) -> np.ndarray:
        return self.values[self.leaves(X)]


@dataclass(frozen=True)
class Boosted:
    layout: Layout
    intercept: Array  # For each score.
    forest: Forest
    has_classes: bool
    kind: Literal["boosted"] = "boosted"

    def output(self, X: np.ndarray) -> np.ndarray:
        scores = self.forest.scores(self.layout.with_codes(X), len(self.intercept))
        return from_scores(self.intercept[:, None] + scores, self.has_classes)


@dataclass(frozen=True)
class Centres:
    centres: Array
    kind: Literal["centres"] = "centres"

    def output(self, X: np.ndarray, along: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Two columns: the distance to the nearest centre, `along` these terms, and that centre's number."""
        middle = self.centres.mean(axis=0)
        X, centres = X - middle, self.centres - middle
        nearest = np.argmin(np.square(centres).sum(axis=1) - 2 * X @ centres.T, axis=1)
        distance = np.linalg.norm((X - centres[nearest])[:, along], axis=1)
        distance[distance < 1e-13 * np.abs(self.centres).max()] = 0
        return np.column_stack([distance, nearest])


@dataclass(frozen=True)
class Components:
    mean: Array
    loadings: Array  # A row for each component.
    variances: Array  # Along every direction, also those that were not kept.
    kind: Literal["components"] = "components"

    @property
    def ratios(self) -> np.ndarray:
        return self.variances / (self.variances.sum() or 1.0)

    def output(self, X: np.ndarray, along: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Each row's squared reconstruction error `along` these terms, and then its projection."""
        centred = X - self.mean
        projection = centred @ self.loadings.T
        error = np.square(centred - projection @ self.loadings)[:, along].sum(axis=1)
        error[error < 1e-25 * (self.variances.sum() + self.mean @ self.mean)] = 0
        return np.column_stack([error, projection])


def only_multiplies(predictor: object) -> bool:
    """Whether it can take its design as a CompactMatrix."""
    return isinstance(predictor, Linear | Logit)


Predictor = Annotated[
    Linear | Logit | Additive | Tree | RegressionTree | Boosted | Centres | Components,
    Field(discriminator="kind"),
]
