"""The interface that every predictor implements.

A *score* is a prediction on the scale of the link. A model has one or, beyond two classes, one a class.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from foldwise.core.data.features import Rows
from foldwise.core.models.effects import Effect, WordEffect
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.preprocessing.expressions import Cells
from foldwise.core.preprocessing.terms import Term, TermValues, matrix_of, values_in

MOST_REASONS = 3


class Summand(NamedTuple):
    """The part of a sum that depends on one column, or on one set of columns."""

    columns: tuple[str, ...]
    of: Callable[[TermValues], np.ndarray]  # What it adds, with shape (n_scores, n_rows).


class Sum(NamedTuple):
    """A model's scores, written as a constant plus parts that each depend on a few columns."""

    base: np.ndarray  # One value for each score.
    summands: Sequence[Summand]


@dataclass(frozen=True)
class Contributions:
    """Some rows' scores, taken apart: the base and a row's parts add up to its score."""

    base: np.ndarray  # One value for each score.
    columns: Sequence[tuple[str, ...]]  # What each part is credited to.
    parts: np.ndarray  # With shape (n_parts, n_scores, n_rows).


class Predictor(ABC):
    """A fitted model that turns the values of its terms into its task's output."""

    @abstractmethod
    def output(self, X: Any) -> np.ndarray:
        """Return the task's output. `X` holds the terms that it reads, with shape (n_rows, n_terms)."""

    def reads(self, encoding: Encoding) -> tuple[Term, ...]:
        """Return the terms that `output` takes."""
        return encoding.terms

    def inputs(self, encoding: Encoding, rows: Rows) -> np.ndarray:
        """Return what `output` takes for these rows."""
        terms = self.reads(encoding)
        if terms is encoding.terms:
            return encoding.apply(rows)
        return matrix_of(terms, Cells(encoding.features, rows))

    def batches(self, design: Design) -> Iterator[tuple[Rows, Any]]:
        """Yield the design's rows a block at a time, each with what `output` takes."""
        return ((rows, self.inputs(design.encoding, rows)) for rows in design.blocks())

    def as_sum(self, encoding: Encoding) -> Sum | None:
        """Return the scores as a sum over a few columns at a time, or None if they are no such sum."""
        return None

    def weights_by_term(self) -> np.ndarray | None:
        """Return the intercept and slopes, with shape (1 + n_terms, n_scores), if the scores are linear."""
        return None

    @property
    def coefficients(self) -> np.ndarray | None:
        """The intercept and the slopes of a regression, with a column for each class against the first."""
        return None

    @property
    def fitted_effects(self) -> tuple[Effect, ...]:
        """The curves and tables that the model is made of, the strongest first. Most models have none."""
        return ()

    @property
    def word_effects(self) -> tuple[WordEffect, ...]:
        """What each text adds, word by word. Most models have none."""
        return ()

    def variance_by_term(self, sizes: np.ndarray) -> np.ndarray | None:
        """Return each term's part in the variance that the segments or components explain.

        `sizes` holds the size of each segment. A model with a target returns None.
        """
        return None

    def contributions(self, encoding: Encoding, X: np.ndarray) -> Contributions:
        """Return what each column, or each set of columns, adds to each row's scores."""
        total = self.as_sum(encoding)
        if total is None:
            raise NotImplementedError(f"{type(self).__name__} gives no contributions.")
        values = values_in(X, self.reads(encoding))
        parts: dict[tuple[str, ...], np.ndarray] = {}
        for summand in total.summands:
            parts[summand.columns] = parts.get(summand.columns, 0) + summand.of(values)
        stacked = np.array(list(parts.values())).reshape(len(parts), len(total.base), len(X))
        return Contributions(total.base, list(parts), stacked)

    def reasons(self, encoding: Encoding, X: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns that `predict --explain` adds.

        For classes they are in log-odds: of the positive class or, beyond two classes, of the likeliest
        against the next.
        """
        contributions = self.contributions(encoding, X)
        names = ["*".join(columns) for columns in contributions.columns]
        if len(contributions.base) == 1:
            return _reason_columns(names, np.full(len(X), contributions.base[0]), contributions.parts[:, 0])
        scores = contributions.base[:, None] + contributions.parts.sum(axis=0)
        first, second = np.argsort(-scores, axis=0, kind="stable")[:2]
        rows = np.arange(len(X))
        base = contributions.base[first] - contributions.base[second]
        parts = contributions.parts[:, first, rows] - contributions.parts[:, second, rows]
        against = np.array(encoding.features.classes, dtype=object)[second]
        return {"against": against} | _reason_columns(names, base, parts)


def from_scores(scores: np.ndarray, has_classes: bool) -> np.ndarray:
    """Return a model's output, given its scores with shape (n_scores, n_rows)."""
    if not has_classes:
        return scores[0]
    return softmax(scores if len(scores) > 1 else np.vstack([np.zeros_like(scores), scores]), axis=0).T


def _reason_columns(names: list[str], base: np.ndarray, parts: np.ndarray) -> dict[str, np.ndarray]:
    """Return the base, each row's largest contributions and the rest. `parts` is (n_names, n_rows)."""
    largest = np.argsort(-np.abs(parts), axis=0, kind="stable")[:MOST_REASONS]
    listed = np.take_along_axis(parts, largest, axis=0)
    columns = {"base": base}
    for rank, (which, part) in enumerate(zip(largest, listed, strict=True), 1):
        columns[f"reason_{rank}"] = np.array(names, dtype=object)[which]
        columns[f"contribution_{rank}"] = part
    np.put_along_axis(parts, largest, 0, axis=0)
    return columns | {"contribution_rest": parts.sum(axis=0)}
