"""The likelihood of more rows than memory should hold, without ever forming their terms.

A row touches two nodes of a curve, though the curve may have thirty terms. So scores are read from tables,
and gradients are summed by node. Only the Hessian needs the terms, and it comes from a weighted sample.
"""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from foldwise.core.data.features import RowArrays
from foldwise.core.models.effects import Axis, Position, interpolate
from foldwise.core.models.solvers.additive.design import Locate, Terms
from foldwise.core.models.solvers.additive.likelihood import ROWS_PER_BATCH, Cases, Point
from foldwise.core.models.solvers.additive.losses import AdditiveLoss
from foldwise.core.models.solvers.additive.sparse_fit import without_terms
from foldwise.core.models.solvers.additive.terms import TermBlock
from foldwise.core.threads import in_parallel

# The Hessian's sample has about this many rows for each node, and no fewer in all than the second number.
SAMPLED_ROWS_A_NODE = 60
FEWEST_SAMPLED_ROWS = 20_000
ROWS_SAMPLED_BY_GRADIENT = 2_000


@dataclass(frozen=True)
class Positions(RowArrays):
    """Where some rows lie, with shape (n_rows, n_axes), in the smallest types that serve."""

    axes: dict[Axis, int]  # Each one's column. Broken lines come first, and only they have fractions.
    nodes: np.ndarray
    fractions: np.ndarray

    def locate(self, axis: Axis) -> Position:
        column = self.axes[axis]
        fraction = self.fractions[:, column].astype(float) if axis.shape == "lines" else None
        return Position(self.nodes[:, column].astype(np.intp), fraction)


class NodeTerms:
    """The same scores and sums as `Terms` gives, computed from each block's values at its nodes."""

    def __init__(self, blocks: Sequence[TermBlock], locate: Locate, rows: int) -> None:
        self._blocks = blocks
        self._locate = locate
        self._rows = rows

    def read(self, tables: Sequence[np.ndarray]) -> np.ndarray:
        """Return the sum of each row's entries in the blocks' tables, with shape (n_scores, n_rows)."""
        total = np.zeros((len(tables[0]), self._rows))
        for block, table in zip(self._blocks, tables, strict=True):
            total += interpolate(table, *map(self._locate, block.axes)) if block.axes else table
        return total

    def scores(self, coefficients: np.ndarray) -> np.ndarray:
        ends = np.cumsum([len(block) for block in self._blocks])
        by_block = zip(self._blocks, np.split(coefficients, ends[:-1], axis=1), strict=True)
        return self.read([block.table(own) if block.axes else own for block, own in by_block])

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Return the sum over the rows of each term times each row of `values`."""
        sums = []
        for block in self._blocks:
            by_node = node_sums(block.axes, self._locate, values)
            sums.append(block.sums(by_node) if block.axes else by_node)
        return np.hstack(sums)


def node_sums(axes: Sequence[Axis], locate: Locate, values: np.ndarray) -> np.ndarray:
    """Return each row of `values` shared out among the nodes, with shape (n_scores, *n_nodes)."""
    if not axes:
        return values.sum(axis=1, keepdims=True)
    shape = [axis.size for axis in axes]
    positions = [locate(axis) for axis in axes]
    first_nodes = positions[0].node if len(axes) == 1 else positions[0].node * shape[1] + positions[1].node
    sums = np.zeros((len(values), *shape))
    # Each corner of a row's cell is counted at the cell's first node, and then moved along to its own.
    for steps in product(*([0] if each.fraction is None else [0, 1] for each in positions)):
        shares = values
        for step, (_, fraction) in zip(steps, positions, strict=True):
            if fraction is not None:
                shares = shares * (fraction if step else 1 - fraction)
        counted = np.reshape([np.bincount(first_nodes, own, sums[0].size) for own in shares], sums.shape)
        to_nodes = (slice(step, None) for step in steps)
        from_nodes = (slice(size - step) for step, size in zip(steps, shape, strict=True))
        sums[:, *to_nodes] += counted[:, *from_nodes]
    return sums


def leverage_tables(blocks: Sequence[TermBlock], locate: Locate, curvature: np.ndarray) -> list[np.ndarray]:
    """Return tables whose sum, times a row's curvature, is its chance of being in the Hessian's sample.

    That chance follows the row's share of the curvature at its nodes, which approximates its leverage. So
    rare levels and thin tails keep all their rows. `curvature`, with shape (n_scores, n_rows), is that of
    some of the rows, scaled to sum to that of them all.
    """
    tables = []
    n_nodes = 0.0
    for block in blocks:
        information = node_sums(block.axes, locate, curvature)
        seen = max(int(np.count_nonzero(information[0])), 1)
        # A pair has many more nodes than terms, and needs rows only for the terms.
        share = min(len(block) / seen, 1.0) if len(block.axes) == 2 else 1.0
        tables.append(share / np.maximum(information, 1e-100))
        n_nodes += share * seen
    rows_a_node = max(SAMPLED_ROWS_A_NODE, FEWEST_SAMPLED_ROWS / n_nodes)
    return [rows_a_node * table for table in tables]


class Streamed:
    """The likelihood of rows that are read in batches.

    The rows are located on the axes once, and their positions are kept in a temporary file between passes.
    """

    def __init__(self, batches: Iterable[Cases], loss: AdditiveLoss, blocks: Sequence[TermBlock]) -> None:
        self._loss = loss
        self._blocks = blocks
        axes = dict.fromkeys(axis for block in blocks for axis in block.axes)
        # Only piecewise linear axes have fractions, so `Positions` needs them first.
        lines_first = sorted(axes, key=lambda axis: axis.shape != "lines")
        self._axes = {axis: column for column, axis in enumerate(lines_first)}
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        weakref.finalize(self, self._file.close)
        self._n_batches = 0
        for located in in_parallel(self._located, batches):
            pickle.dump(located, self._file, pickle.HIGHEST_PROTOCOL)
            self._n_batches += 1

    def _located(self, cases: Cases) -> tuple[np.ndarray, np.ndarray, Cases]:
        """Return the rows' nodes and fractions, as `Positions` holds them, and their targets."""
        node_type = np.min_scalar_type(max((axis.size for axis in self._axes), default=0))
        n_lines = sum(axis.shape == "lines" for axis in self._axes)
        nodes = np.empty((len(cases), len(self._axes)), node_type, order="F")
        fractions = np.empty((len(cases), n_lines), np.float32, order="F")
        for axis, column in self._axes.items():
            position = axis.locate(cases)
            nodes[:, column] = position.node
            if position.fraction is not None:
                fractions[:, column] = position.fraction
        return nodes, fractions, without_terms(cases)

    def _batches(self) -> Iterator[tuple[Positions, Cases]]:
        self._file.seek(0)
        for _ in range(self._n_batches):
            nodes, fractions, targets = pickle.load(self._file)
            yield Positions(self._axes, nodes, fractions), targets

    def at(self, coefficients: np.ndarray) -> Point:
        def of_batch(batch: tuple[Positions, Cases]) -> Point:
            positions, targets = batch
            batch_point = Point(coefficients, np.zeros_like(coefficients))
            batch_point.add(
                NodeTerms(self._blocks, cache(positions.locate), len(targets)), targets, self._loss
            )
            return batch_point

        point = Point(coefficients, np.zeros_like(coefficients))
        for batch_point in in_parallel(of_batch, self._batches()):
            point.include(batch_point)
        return point

    def with_hessians(
        self, coefficients: np.ndarray, leverages: Sequence[np.ndarray], squared_gradient: float, seed: int
    ) -> tuple[Point, np.ndarray]:
        """Return the exact sums, and an unbiased estimate of each score's Hessian as a lower triangle.

        A sampled row is weighted by 1 over its chance. That comes from the `leverage_tables`, and from its
        share of `squared_gradient`, the total to expect. The second finds rows that are rare in a way that
        no node shows, such as the few in which two columns differ.
        """
        point = Point(coefficients, np.zeros_like(coefficients))
        n_scores, n_terms = coefficients.shape

        def of_batch(batch: tuple[Positions, Cases]) -> tuple[Positions, Point, np.ndarray, np.ndarray]:
            positions, targets = batch
            own = Point(coefficients, np.zeros_like(coefficients))
            terms = NodeTerms(self._blocks, cache(positions.locate), len(targets))
            gradient, curvature = own.add(terms, targets, self._loss)
            chances = (curvature * terms.read(leverages)).mean(axis=0)
            chances += ROWS_SAMPLED_BY_GRADIENT * np.square(gradient).sum(axis=0) / (squared_gradient or 1)
            return positions, own, curvature, np.minimum(chances, 1)

        def sampled() -> Iterator[tuple[Positions, np.ndarray]]:
            """Yield the sample in batches with their weights, and meanwhile add all the rows to `point`."""
            generator = np.random.default_rng([seed, 1])
            rows = []
            weights = []
            for positions, own, curvature, chances in in_parallel(of_batch, self._batches()):
                point.include(own)
                drawn = np.flatnonzero(generator.random(len(chances)) < chances)
                rows.append(positions[drawn])
                weights.append(curvature[:, drawn] / chances[drawn])
                if sum(map(len, rows)) >= ROWS_PER_BATCH:
                    yield Positions.join(rows), np.hstack(weights)
                    rows.clear()
                    weights.clear()
            if sum(map(len, rows)):
                yield Positions.join(rows), np.hstack(weights)

        hessians = np.zeros((n_scores, n_terms, n_terms))
        for positions, weights in sampled():
            terms = Terms(self._blocks, positions.locate, len(positions))
            for hessian, own in zip(hessians, weights, strict=True):
                terms.add_products(hessian, own)
        return point, hessians
