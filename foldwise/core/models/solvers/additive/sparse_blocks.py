"""Blocks of thousands of terms, of which a row touches only a few: levels of a code, words, cells of a grid.

All terms of a block have the same prior variance, which is learned from the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import sparse

from foldwise.core.models.effects import Axis
from foldwise.core.models.solvers.additive.likelihood import Cases

# The prior variances that are tried, as multiples of the sampling variance of a typical term's estimate.
STRENGTHS = 4.0 ** np.arange(-4, 4)


@dataclass(frozen=True, eq=False)
class Grid:
    """A term for each node of one axis, or for each pair of nodes of two."""

    axes: tuple[Axis, ...]
    # If set, the first and last knots get no term, so that one odd day cannot set the level of later ones.
    has_level_ends: bool = False

    def __len__(self) -> int:
        return int(np.prod([axis.size for axis in self.axes]))

    def matrix(self, cases: Cases) -> sparse.csr_array:
        """Return each row's weight at each node, with shape (n_rows, n_terms)."""
        nodes = []
        weights = []
        for corner in product(*(axis.locate(cases).corners() for axis in self.axes)):
            node = np.zeros(len(cases), dtype=np.int32)
            weight = np.ones(len(cases))
            for axis, (own_node, own_weight) in zip(self.axes, corner, strict=True):
                node = node * axis.size + _tied_nodes(axis)[own_node]
                weight *= own_weight
            nodes.append(node)
            weights.append(weight)
        starts = np.arange(len(cases) + 1, dtype=np.int32) * len(nodes)
        entries = np.column_stack(weights).ravel(), np.column_stack(nodes).ravel(), starts
        matrix = sparse.csr_array(entries, shape=(len(cases), len(self)))
        if self.has_level_ends:
            matrix.data[(matrix.indices == 0) | (matrix.indices == len(self) - 2)] = 0
        matrix.eliminate_zeros()
        return matrix

    def table(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the values at the nodes, given coefficients with shape (n_scores, n_terms)."""
        table = coefficients.reshape(len(coefficients), *(axis.size for axis in self.axes))
        for dimension, axis in enumerate(self.axes, 1):
            table = table.take(_tied_nodes(axis), axis=dimension)
        return table


def _tied_nodes(axis: Axis) -> np.ndarray:
    """Return the node whose term each node takes: its own, but the first for the end of a cycle."""
    nodes = np.arange(axis.size, dtype=np.int32)
    if axis.is_closed:
        nodes[-2] = 0
    return nodes


@dataclass(frozen=True, eq=False)
class Words:
    """A term for each of some neighbouring columns of the cases' words."""

    span: slice

    def __len__(self) -> int:
        return int(self.span.stop - self.span.start)

    def matrix(self, cases: Cases) -> sparse.csr_array:
        assert cases.words is not None
        return cases.words[:, self.span]


SparseBlock = Grid | Words


def matrix_of(
    blocks: Sequence[SparseBlock], cases: Cases, is_used: np.ndarray | None = None
) -> sparse.csr_array:
    """Return the terms of all the blocks side by side. Those that `is_used` does not flag are left empty."""
    matrix = sparse.hstack([block.matrix(cases) for block in blocks], format="csr")
    if is_used is not None:
        matrix.data *= is_used[matrix.indices]
        matrix.eliminate_zeros()
    return matrix


def likeliest_variance(
    matrix: sparse.csr_array, gradient: np.ndarray, curvature: np.ndarray
) -> tuple[float, float]:
    """Return the prior variance that the residuals favour for these terms, and its log Bayes factor.

    The terms are taken as independent. Each row's `gradient` and `curvature` are over the dispersion, and
    have shape (n_scores, n_rows).
    """
    squares = matrix.power(2)
    information = curvature @ squares
    if not information.any():
        return 0.0, -np.inf
    # Where the residuals are wider than the family expects, a large score means less.
    observed = np.maximum(np.square(gradient) @ squares, information / 2)
    is_seen = information > 0
    information = information[is_seen]
    squared_scores = np.square(gradient @ matrix)[is_seen] * information / observed[is_seen]
    variances = STRENGTHS[:, None] / information.mean()
    shrinkage = 1 + variances * information
    evidence = (squared_scores * variances / shrinkage - np.log(shrinkage)).sum(axis=1) / 2
    return float(variances[evidence.argmax(), 0]), float(evidence.max())
