"""Predictors whose scores are weighted sums of the design's terms."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from scipy.special import softmax

from foldwise.core.data.features import Rows
from foldwise.core.models.predictors.predictor import Predictor, Sum, Summand
from foldwise.core.preprocessing.compact import CompactMatrix
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.preprocessing.terms import Term, TermValues
from foldwise.core.serialization import Array

Weighted = tuple[Term, np.ndarray]  # A term, and its weight in each score.


class WeightedSum(Predictor):
    """A model with coefficients."""

    @abstractmethod
    def weights_by_term(self) -> np.ndarray: ...

    def batches(self, design: Design) -> Iterator[tuple[Rows, Any]]:
        # The output only multiplies the design, so the levels can stay codes.
        return design.batches(compact=True)

    def as_sum(self, encoding: Encoding) -> Sum:
        """Return the sum in which all terms of the same columns count as one summand."""
        intercept, *slopes = self.weights_by_term()
        by_columns: dict[tuple[str, ...], list[Weighted]] = {}
        for term, weights in zip(encoding.terms, slopes, strict=True):
            by_columns.setdefault(term.columns, []).append((term, weights))
        summands = [Summand(columns, partial(_weighted_sum, terms)) for columns, terms in by_columns.items()]
        return Sum(intercept, summands)


def _weighted_sum(terms: Sequence[Weighted], values: TermValues) -> np.ndarray:
    """Return the sum of these terms times their weights, with shape (n_scores, n_rows)."""
    return np.asarray(sum(weights[:, None] * values(term) for term, weights in terms))


@dataclass(frozen=True)
class Linear(WeightedSum):
    """A linear predictor of a number, on the scale of the link."""

    intercept: float
    slopes: Array
    kind: Literal["linear"] = "linear"

    @property
    def weights(self) -> np.ndarray:
        """The intercept and then the slopes, as one column."""
        return np.concatenate([[self.intercept], self.slopes])[:, None]

    @property
    def coefficients(self) -> np.ndarray:
        return self.weights

    def weights_by_term(self) -> np.ndarray:
        return self.weights

    def output(self, X: np.ndarray | CompactMatrix) -> np.ndarray:
        return self.intercept + X @ self.slopes


@dataclass(frozen=True)
class Logit(WeightedSum):
    """A binomial or multinomial logistic regression."""

    weights: Array  # The intercept and then the slopes; a column for each class against the first.
    kind: Literal["logit"] = "logit"

    @property
    def coefficients(self) -> np.ndarray:
        return self.weights

    def weights_by_term(self) -> np.ndarray:
        if self.weights.shape[1] == 1:
            return self.weights
        return np.column_stack([np.zeros(len(self.weights)), self.weights])

    def output(self, X: np.ndarray | CompactMatrix) -> np.ndarray:
        """Return the probability of each class."""
        log_odds = self.weights[0] + X @ self.weights[1:]
        return softmax(np.vstack([np.zeros(len(X)), log_odds.T]), axis=0).T
