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
class Point:
    """The unpenalised loss at some weights. They have a row for each score, and the intercept first."""

    weights: np.ndarray
    loss: float
    gradient: np.ndarray
    hessian: np.ndarray | None = None


class Block(NamedTuple):
    X: CompactMatrix
    y: np.ndarray
    weight: np.ndarray | None
    offset: np.ndarray | None


class Likelihood:
    """Half the deviance, but for a constant, divided by `unit`.

    The unit is what a typical row's curvature is multiplied by, so that the solver's tolerances depend
    neither on the scale of the weights nor on that of the target.
    """

    def __init__(self, design: Design, every: int = 1) -> None:
        """`every` keeps one row in so many."""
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
            self.unit *= float(self.family.errors_and_information(self.family.mean(constant), constant)[1][0])
        self.shape = (len(self.present) - 1, design.p + 1)
        self.n = design.n // every

    def _block(self, rows: Rows) -> Block:
        design = self.design
        y = rows.y
        if len(self.present) < len(design.encoding.features.classes):
            y = np.searchsorted(self.present, y)
        return Block(design.compact(rows), y, design.row_weights(rows), rows.offset)

    def _rows(self) -> Iterator[Rows]:
        return self.design.blocks(compact=True, every=self.every)

    @cached_property
    def _kept(self) -> list[Block] | None:
        fits = 8 * self.n * (self.design.compact_width + 2) <= MOST_BYTES_KEPT
        return [self._block(rows) for rows in self._rows()] if fits else None

    def over_blocks(self, work: Callable[[Block], tuple]) -> Iterable[tuple]:
        if self._kept is None:
            return in_parallel(lambda rows: work(self._block(rows)), self._rows())
        return map(work, self._kept)

    def at(self, weights: np.ndarray, *, with_hessian: bool = False, expected: bool = False) -> Point:
        """`expected` asks for Fisher's information, which differs from the Hessian for some families."""
        count, size = self.shape
        pairs = list(combinations_with_replacement(range(count), 2)) if with_hessian else []

        @np.errstate(over="ignore", invalid="ignore")  # A step may be too long, and is then cut back.
        def sums(block: Block) -> tuple:
            X, y, weight, offset = block
            scores = _scores(X, weights)
            found = self.family.derivatives(
                y, scores if offset is None else scores + offset, expected=expected
            )

            def weighted(values: np.ndarray) -> np.ndarray:
                return values if weight is None else values * weight

            # Between two classes the second derivative is never positive.
            products = [X.cross_products(weighted(np.abs(found.curvature(i, j)))) for i, j in pairs]
            return weighted(found.losses).sum(), X.column_sums(weighted(found.gradient)), np.array(products)

        loss = 0.0
        gradient = np.zeros(self.shape)
        products = np.zeros((len(pairs), size, size))
        with np.errstate(over="ignore", invalid="ignore"):
            for own_loss, own_gradient, own_products in self.over_blocks(sums):
                loss = loss + own_loss / self.unit
                gradient = gradient + own_gradient / self.unit
                products += own_products.reshape(products.shape)
        if not self.intercept:
            gradient[:, 0] = products[:, 0] = products[:, :, 0] = 0
        point = Point(weights, float(loss), gradient)
        if not with_hessian:
            return point
        hessian = np.empty((count, size, count, size))
        for (i, j), part in zip(pairs, products / self.unit, strict=True):
            hessian[i, :, j] = hessian[j, :, i] = part if i == j else -part
        return replace(point, hessian=hessian.reshape(count * size, -1))

    def largest_score(self, weights: np.ndarray) -> float:
        """Of any row, without its offset."""
        return max(self.over_blocks(lambda block: (np.abs(_scores(block.X, weights)).max(),)))[0]


def _scores(X: CompactMatrix, weights: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray((X @ weights[:, 1:].T).T) + weights[:, :1]
