"""A family's loss as a function of a linear model's weights, added up a block of rows at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from foldwise.core.data.features import Rows
from foldwise.core.preprocessing.compact import CompactMatrix
from foldwise.core.preprocessing.design import Design
from foldwise.core.threads import in_parallel

MOST_BYTES_KEPT = 64 * 2**20


@dataclass(frozen=True)
class GlmPoint:
    """The unpenalised loss and its derivatives at some weights.

    `weights` and `gradient` have shape (n_scores, 1 + n_terms), with the intercept first. `hessian` is
    square, over the flattened weights.
    """

    weights: np.ndarray
    loss: float
    gradient: np.ndarray
    hessian: np.ndarray | None = None


class EncodedRows(NamedTuple):
    """One block of rows, encoded and ready for the loss to be computed."""

    X: CompactMatrix
    y: np.ndarray
    weight: np.ndarray | None
    offset: np.ndarray | None


class Likelihood:
    """The loss of a linear model: half the deviance, up to a constant, divided by `unit`.

    The unit is what a typical row's curvature is multiplied by, so that the solver's tolerances depend
    neither on the scale of the weights nor on that of the target.
    """

    def __init__(self, design: Design, every: int = 1) -> None:
        """Set up the loss on the design's rows or, with `every` above 1, on one row in every so many."""
        self.design = design
        self.family = design.family
        self.intercept = design.intercept
        self.every = every
        self.unit = design.total / design.n
        if design.encoding.features.classes:
            self.present = np.flatnonzero(design.class_totals)
        else:
            self.present = np.arange(2)
            constant = design.best_constant()[None]
            information = self.family.errors_and_information(self.family.mean(constant), constant)[1]
            self.unit *= float(information[0])
        self.shape = (len(self.present) - 1, design.p + 1)
        self.n = design.n // every

    def _block(self, rows: Rows) -> EncodedRows:
        design = self.design
        y = rows.y
        if len(self.present) < len(design.encoding.features.classes):
            y = np.searchsorted(self.present, y)
        return EncodedRows(design.compact(rows), y, design.row_weights(rows), rows.offset)

    def _rows(self) -> Iterator[Rows]:
        return self.design.blocks(compact=True, every=self.every)

    @cached_property
    def _kept(self) -> list[EncodedRows] | None:
        """The encoded blocks, or None if they are too large to keep between passes."""
        fits_in_memory = 8 * self.n * (self.design.compact_width + 2) <= MOST_BYTES_KEPT
        return [self._block(rows) for rows in self._rows()] if fits_in_memory else None

    def over_blocks(self, work: Callable[[EncodedRows], tuple]) -> Iterable[tuple]:
        """Return the result of `work` for each block of rows."""
        if self._kept is None:
            return in_parallel(lambda rows: work(self._block(rows)), self._rows())
        return map(work, self._kept)

    def at(self, weights: np.ndarray, *, with_hessian: bool = False, expected: bool = False) -> GlmPoint:
        """Return the loss and its derivatives at `weights`, which has shape (n_scores, 1 + n_terms).

        With `expected`, the Hessian is replaced by Fisher's information, which differs for some families.
        """
        n_scores, size = self.shape
        pairs = list(combinations_with_replacement(range(n_scores), 2)) if with_hessian else []

        @np.errstate(over="ignore", invalid="ignore")  # A step may be too long, and is then cut back.
        def sums(block: EncodedRows) -> tuple:
            X, y, weight, offset = block
            scores = _scores(X, weights)
            derivatives = self.family.derivatives(
                y, scores if offset is None else scores + offset, expected=expected
            )

            def weighted(values: np.ndarray) -> np.ndarray:
                return values if weight is None else values * weight

            # Between two classes the second derivative is never positive.
            products = [X.cross_products(weighted(np.abs(derivatives.curvature(i, j)))) for i, j in pairs]
            return (
                weighted(derivatives.losses).sum(),
                X.column_sums(weighted(derivatives.gradient)),
                np.array(products),
            )

        loss = 0.0
        gradient = np.zeros(self.shape)
        products = np.zeros((len(pairs), size, size))
        with np.errstate(over="ignore", invalid="ignore"):
            for block_loss, block_gradient, block_products in self.over_blocks(sums):
                loss = loss + block_loss / self.unit
                gradient = gradient + block_gradient / self.unit
                products += block_products.reshape(products.shape)
        if not self.intercept:
            gradient[:, 0] = products[:, 0] = products[:, :, 0] = 0
        point = GlmPoint(weights, float(loss), gradient)
        if not with_hessian:
            return point
        hessian = np.empty((n_scores, size, n_scores, size))
        for (i, j), part in zip(pairs, products / self.unit, strict=True):
            hessian[i, :, j] = hessian[j, :, i] = part if i == j else -part
        return replace(point, hessian=hessian.reshape(n_scores * size, -1))

    def largest_score(self, weights: np.ndarray) -> float:
        """Return the largest absolute score that these weights give any row, leaving out its offset."""
        return max(self.over_blocks(lambda block: (np.abs(_scores(block.X, weights)).max(),)))[0]


def _scores(X: CompactMatrix, weights: np.ndarray) -> np.ndarray:
    """Return the linear scores without offsets, with shape (n_scores, n_rows)."""
    return np.ascontiguousarray((X @ weights[:, 1:].T).T) + weights[:, :1]
