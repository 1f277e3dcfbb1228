"""What an additive model is made of: a table of values for each column, and for a few pairs of columns."""

from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple, Protocol, cast

import numpy as np

from foldwise.core.preprocessing.expressions import WordSum
from foldwise.core.preprocessing.terms import Term, TermValues
from foldwise.core.serialization import Array

Shape = Literal["lines", "steps"]


class Columns(Protocol):
    """Rows as two matrices: one of the numeric columns, and one of the categorical columns."""

    @property
    def numbers(self) -> np.ndarray:
        """The numeric columns, with shape (n_rows, n_numbers) and NaN for a blank."""

    @property
    def codes(self) -> np.ndarray:
        """The level codes, with shape (n_rows, n_categories) and -1 for a level unseen in training."""


class Position(NamedTuple):
    """Where rows lie on an Axis: at a node and, on a broken line, some fraction of the way to the next."""

    node: np.ndarray
    fraction: np.ndarray | None = None

    def corners(self) -> list[tuple[np.ndarray, np.ndarray | float]]:
        """Return the (node, weight) pairs to interpolate between, with an entry for each row."""
        if self.fraction is None:
            return [(self.node, 1.0)]
        return [(self.node, 1 - self.fraction), (self.node + (self.fraction > 0), self.fraction)]


class Nodes:
    """A column as nodes: one for each knot or level, and a last one for a blank number or an unseen level.

    Lines run straight between knots, and a step runs from its knot up to the next. Both are flat beyond.
    """

    shape: Shape | Literal["levels"]
    knots: np.ndarray  # They ascend. For levels, they are the codes.

    @property
    def size(self) -> int:
        return len(self.knots) + 1

    def place(self, values: np.ndarray) -> Position:
        """Return the position among the nodes of each value, which is a number or a level's code."""
        last = len(self.knots)
        if self.shape == "levels":
            return Position(np.where(values < 0, last, values))
        if self.shape == "steps":
            return Position(
                np.where(np.isnan(values), last, np.searchsorted(self.knots[1:], values, side="right"))
            )
        along = np.where(np.isnan(values), last, np.interp(values, self.knots, np.arange(last)))
        node = along.astype(np.intp)
        return Position(node, along - node)

    def shares(self, position: Position) -> np.ndarray:
        """Return the share of these rows at each node, with shape (n_nodes,)."""
        counts = sum(
            np.bincount(node, np.broadcast_to(weight, node.shape), self.size)
            for node, weight in position.corners()
        )
        return np.asarray(counts) / len(position.node)


@dataclass(frozen=True, eq=False)
class Axis(Nodes):
    """The nodes along one column of the matrices that the solver works on."""

    column: int  # Among the numbers or, for levels, among the categories.
    shape: Shape | Literal["levels"]
    knots: np.ndarray
    is_closed: bool = False  # Its last knot is its first again, as midnight is.

    @property
    def key(self) -> tuple[bool, int]:
        """The identity of the column, which is the same for all axes along it."""
        return self.shape == "levels", self.column

    def locate(self, rows: Columns) -> Position:
        return self.place((rows.codes if self.shape == "levels" else rows.numbers)[:, self.column])


@dataclass(frozen=True, eq=False)
class TermAxis(Nodes):
    """The nodes along one term of a fitted model."""

    term: Term  # A number, or a category's code.
    shape: Shape | Literal["levels"]
    knots: Array
    # The flag that sends a row to the last node. Without one, a blank number is scored as its fill.
    blank: Term | None = None

    @property
    def name(self) -> str:
        return self.term.subject

    @property
    def uses_last_node(self) -> bool:
        return self.shape == "levels" or self.blank is not None

    def locate(self, values: TermValues) -> Position:
        along = coordinates(self.term, self.blank, values)
        return self.place(along.astype(np.intp) if self.shape == "levels" else along)


def coordinates(term: Term, blank: Term | None, values: TermValues) -> np.ndarray:
    """Return the term's values, with NaN where its flag for a blank is set."""
    return values(term) if blank is None else np.where(values(blank) > 0, np.nan, values(term))


def interpolate(values: np.ndarray, *positions: Position) -> np.ndarray:
    """Return a table's interpolated value at each row, with shape (n_scores, n_rows).

    `values` has shape (n_scores, n_nodes) for one position, and (n_scores, n_nodes, n_other_nodes) for two.
    """
    flat = values.reshape(len(values), -1)
    fraction = positions[0].fraction
    if len(positions) == 1 and fraction is not None:
        # This form gives exactly the same value everywhere between two nodes of equal value.
        node = positions[0].node
        return flat.take(node, axis=1) + fraction * np.diff(flat, append=0.0).take(node, axis=1)
    total = np.zeros((len(values), len(positions[0].node)))
    for corner in product(*(position.corners() for position in positions)):
        (node, weight), *others = corner
        for other, other_weight in others:
            node = node * values.shape[2] + other
            weight = weight * other_weight
        total += weight * flat.take(node, axis=1)
    return total


@dataclass(frozen=True)
class Effect:
    """What one column, or one pair, adds on the scale of the link. Its mean over the training rows is 0."""

    axes: tuple[TermAxis, ...]
    values: Array  # For each score (one, or one a class), a value at each node or pair of nodes.
    spread: float  # Its standard deviation over the training rows.
    shares: Array | None = None  # Of one column: the share of the training rows at each node.
    std_errors: Array | None = None  # Of one column: the posterior deviation of each value.
    trend: Array | None = None  # Of a curve along time: each score's slope beyond the last knot.

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @property
    def columns(self) -> tuple[str, ...]:
        """The table's columns that it depends on."""
        return tuple(dict.fromkeys(column for axis in self.axes for column in axis.term.columns))

    def of(self, values: TermValues) -> np.ndarray:
        """Return what it adds for some rows, with shape (n_scores, n_rows)."""
        added = interpolate(self.values, *(axis.locate(values) for axis in self.axes))
        if self.trend is None:
            return added
        [axis] = self.axes
        beyond = np.fmax(coordinates(axis.term, axis.blank, values) - axis.knots[-1], 0)
        return added + self.trend[:, None] * beyond

    def values_with_fills(self) -> np.ndarray:
        """Return `values` with the effect of a blank at the last node of every axis.

        On an axis without a flag for blanks, that is the effect at the value that fills them.
        """
        values = self.values
        for dimension, axis in enumerate(self.axes, 1):
            if not axis.uses_last_node:
                weights = np.eye(axis.size)
                at_fill = axis.place(np.array([axis.term.mean]))
                weights[:, -1] = interpolate(np.eye(axis.size), at_fill)[:, 0]
                values = np.moveaxis(np.moveaxis(values, dimension, -1) @ weights, -1, dimension)
        return values


@dataclass(frozen=True)
class WordEffect:
    """What one text adds on the scale of the link. Its mean over the training rows is 0."""

    terms: tuple[Term, ...]  # For each score, the sum of the words' weights.
    spread: float  # Its standard deviation over the training rows.
    rows: Array  # How many training rows hold each word.

    @property
    def columns(self) -> tuple[str, ...]:
        return self.terms[0].columns

    @property
    def words(self) -> tuple[str, ...]:
        return self._sums[0].words

    @property
    def weights(self) -> np.ndarray:
        """The weight of each word, with shape (n_scores, n_words)."""
        return np.array([each.weights for each in self._sums])

    @property
    def _sums(self) -> list[WordSum]:
        return [cast(WordSum, term.expression) for term in self.terms]

    def of(self, values: TermValues) -> np.ndarray:
        """Return what it adds for some rows, with shape (n_scores, n_rows)."""
        return np.array([values(term) for term in self.terms])
