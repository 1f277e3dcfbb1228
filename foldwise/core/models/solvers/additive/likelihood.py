"""The loss of a set of rows as a function of the coefficients, summed over batches."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import numpy as np
from scipy import sparse

from foldwise.core.data.features import RowArrays
from foldwise.core.models.effects import Axis, Position
from foldwise.core.models.solvers.additive.design import Locate, Terms
from foldwise.core.models.solvers.additive.losses import AdditiveLoss
from foldwise.core.models.solvers.additive.terms import TermBlock

ROWS_PER_BATCH = 2_000  # About what keeps a batch's terms in the processor's cache.
# Rows that weigh less than this share of the mean are left out of cross-products, which only steer steps.
NEGLIGIBLE = 0.02
# How far the rows' curvatures may move, relatively, before the Hessian is made anew.
MOST_CURVATURE_CHANGE = 0.4


@dataclass(frozen=True)
class Cases(RowArrays):
    """Training rows: numbers with NaN for a blank, and codes with -1 for a level that has no term."""

    numbers: np.ndarray
    codes: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    offset: np.ndarray  # With shape (n_rows,), or (n_rows, n_scores) once sparse blocks are in it.
    words: sparse.csr_array | None = None
    entities: np.ndarray | None = None  # None unless they repeat.
    counts: np.ndarray | None = None  # Of a frequency table: the independent cases that each row stands for.

    def as_single_cases(self, squares: np.ndarray) -> np.ndarray:
        """Return the rows' squared gradients as sums over their cases. The shape is (n_scores, n_rows)."""
        return squares if self.counts is None else squares / self.counts


class Products(Protocol):
    """The terms of some rows, as far as a gradient needs them."""

    def scores(self, coefficients: np.ndarray) -> np.ndarray: ...

    def sums(self, values: np.ndarray) -> np.ndarray: ...


@dataclass
class Point:
    """The loss, its gradient and other sums over the rows, at some coefficients.

    `coefficients` and `gradient` have shape (n_scores, n_terms).
    """

    coefficients: np.ndarray
    gradient: np.ndarray
    loss: float = 0.0
    squared_gradient: float = 0.0  # Divided by the total curvature, this is the dispersion.
    curvature: float = 0.0
    # Each row's gradient and curvature, by batch, if the rows are in memory.
    by_row: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)

    # A step that overflows gets a loss that is not finite, and is halved.
    @np.errstate(over="ignore", invalid="ignore")
    def add(self, terms: Products, cases: Cases, loss: AdditiveLoss) -> tuple[np.ndarray, np.ndarray]:
        """Add these rows to the sums. Return each one's gradient and curvature: (n_scores, n_rows)."""
        losses, gradient, curvature = loss.derivatives(
            cases.y, terms.scores(self.coefficients) + cases.offset.T
        )
        gradient = gradient * cases.weight
        curvature = curvature * cases.weight
        self.gradient += terms.sums(gradient)
        self.loss += float(losses @ cases.weight)
        self.curvature += float(curvature.sum())
        spread = np.square(gradient) if loss.has_dispersion else curvature * cases.weight
        self.squared_gradient += float(cases.as_single_cases(spread).sum())
        return gradient, curvature

    def include(self, other: "Point") -> None:
        """Add the sums of other rows at the same coefficients."""
        self.gradient += other.gradient
        self.loss += other.loss
        self.squared_gradient += other.squared_gradient
        self.curvature += other.curvature


class Likelihood(Protocol):
    """Anything that can compute the loss and its gradient at given coefficients."""

    def at(self, coefficients: np.ndarray) -> Point: ...


class InMemory:
    """The likelihood of rows whose terms are kept in memory.

    Its Hessian is computed again only when the rows' curvatures have changed enough.
    """

    def __init__(self, cases: Cases, loss: AdditiveLoss, blocks: Sequence[TermBlock], locate: Locate) -> None:
        self.cases = cases
        self.loss = loss
        self.locate = locate
        self.parts = [slice(start, start + ROWS_PER_BATCH) for start in range(0, len(cases), ROWS_PER_BATCH)]
        self.terms = [Terms(blocks, partial(self._within, part), len(cases.y[part])) for part in self.parts]
        self._products = np.empty((loss.scores, 0, 0))
        self._weights: list[np.ndarray] = []

    def _within(self, part: slice, axis: Axis) -> Position:
        """Return the position on `axis` of one batch of the rows."""
        node, fraction = self.locate(axis)
        return Position(node[part], None if fraction is None else fraction[part])

    def extend(self, blocks: Sequence[TermBlock]) -> None:
        """Append the terms of these blocks."""
        for terms, part in zip(self.terms, self.parts, strict=True):
            terms.extend(blocks, partial(self._within, part))

    def keep(self, kept: np.ndarray) -> None:
        """Keep only the terms that the boolean mask `kept` selects."""
        for terms in self.terms:
            terms.keep(kept)
        self._products = self._products[:, kept][:, :, kept]

    def scores(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the scores with their offsets, with shape (n_scores, n_rows)."""
        return np.hstack([terms.scores(coefficients) for terms in self.terms]) + self.cases.offset.T

    def at(self, coefficients: np.ndarray) -> Point:
        point = Point(coefficients, np.zeros_like(coefficients))
        for terms, part in zip(self.terms, self.parts, strict=True):
            point.by_row.append(point.add(terms, self.cases[part], self.loss))
        return point

    def products(self, point: Point) -> np.ndarray:
        """Return each score's Hessian as a lower triangle, with shape (n_scores, n_terms, n_terms).

        Only the rows of new terms are computed, unless the curvatures changed by over MOST_CURVATURE_CHANGE.
        """
        weights = [curvature for _, curvature in point.by_row]
        known = self._products.shape[1]
        curvature_change = sum(
            np.abs(new - old).sum() for new, old in zip(weights, self._weights, strict=False)
        )
        if not known or curvature_change > MOST_CURVATURE_CHANGE * point.curvature:
            self._weights = weights
            known = 0
        size = point.coefficients.shape[1]
        if known < size:
            products = np.zeros((self.loss.scores, size, size))
            products[:, :known, :known] = self._products[:, :known, :known]
            for terms, curvature in zip(self.terms, self._weights, strict=True):
                for total, own in zip(products, curvature, strict=True):
                    terms.add_products(total, own, known, NEGLIGIBLE)
            self._products = products
        return self._products


@dataclass(frozen=True)
class Quadratic:
    """The second-order approximation of a likelihood, which needs no rows."""

    around: Point
    hessians: np.ndarray

    def at(self, coefficients: np.ndarray) -> Point:
        around = self.around
        step = coefficients - self.around.coefficients
        lower = np.tril(self.hessians, -1)
        change = (lower @ step[:, :, None])[:, :, 0] + (step[:, None] @ lower)[:, 0]
        change += np.diagonal(self.hessians, axis1=1, axis2=2) * step
        loss = around.loss + float(np.vdot(step, around.gradient + change / 2))
        return Point(coefficients, around.gradient + change, loss, around.squared_gradient, around.curvature)

    def products(self, _point: Point) -> np.ndarray:
        return self.hessians
