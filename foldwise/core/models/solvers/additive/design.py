"""The terms of a batch of rows, and the three products that fitting needs of them."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from foldwise.core.models.effects import Axis, Position
from foldwise.core.models.solvers.additive.terms import Block

Locate = Callable[[Axis], Position]


def term_values(basis: np.ndarray, position: Position) -> np.ndarray:
    """A row for each term, and a column for each row of the table."""
    node, fraction = position
    if fraction is None:
        return basis.take(node, axis=1)
    hats = np.zeros((basis.shape[1] + 1, len(node)))
    each = np.arange(len(node))
    hats[node, each], hats[node + 1, each] = 1 - fraction, fraction
    return basis @ hats[:-1]


class Terms:
    """Blocks of flags come first and stay sparse. The others are dense, with a row for each term."""

    def __init__(self, blocks: Sequence[Block], locate: Locate, rows: int) -> None:
        flagged = [block for block in blocks if block.is_sparse]
        starts = np.cumsum([0, *map(len, flagged)])
        self.first_dense = int(starts[-1])
        self.flags = None
        if flagged:
            nodes = np.column_stack([locate(block.axes[0]).node for block in flagged]) + starts[:-1]
            has_flag = nodes < starts[1:]
            self.flags = sparse.csr_array(
                (np.ones(has_flag.sum()), nodes[has_flag], np.r_[0, has_flag.sum(axis=1).cumsum()]),
                shape=(rows, self.first_dense),
            )
        self.dense = np.empty((0, rows))
        self.extend(blocks[len(flagged) :], locate)

    def extend(self, blocks: Sequence[Block], locate: Locate) -> None:
        start = len(self.dense)
        dense = np.empty((start + sum(map(len, blocks)), self.dense.shape[1]))
        dense[:start] = self.dense
        for block in blocks:
            own = dense[start : start + len(block)]
            sides = [term_values(b, locate(axis)) for axis, b in zip(block.axes, block.bases, strict=True)]
            if len(sides) == 2:
                for term, first, second in zip(own, *block.picks, strict=True):
                    np.multiply(sides[0][first], sides[1][second], out=term)
            else:
                own[:] = sides[0] if sides else 1.0
            start += len(block)
        self.dense = dense

    def keep(self, terms: np.ndarray) -> None:
        self.dense = self.dense[terms[self.first_dense :]]

    def scores(self, coefficients: np.ndarray) -> np.ndarray:
        scores = coefficients[:, self.first_dense :] @ self.dense
        if self.flags is not None:
            scores += (self.flags @ coefficients[:, : self.first_dense].T).T
        return scores

    def sums(self, values: np.ndarray) -> np.ndarray:
        """The sum over the rows of each term times each row of `values`."""
        sums = values @ self.dense.T
        return sums if self.flags is None else np.hstack([values @ self.flags, sums])

    def add_products(
        self, total: np.ndarray, weights: np.ndarray, known: int = 0, negligible: float = 0.0
    ) -> None:
        """Add the weighted cross-products to the lower triangle of `total`, below its `known` rows.

        Rows that weigh under the share `negligible` of the mean may be left out.
        """
        dense = self.dense
        flags = self.flags
        first = self.first_dense
        heavy = np.flatnonzero(weights > negligible * weights.mean())
        if len(heavy) < 0.7 * len(weights):
            dense = dense.take(heavy, axis=1)
            weights = weights[heavy]
            flags = None if flags is None else flags[heavy]
        old = max(known - first, 0)
        root = np.sqrt(weights)
        new = dense[old:] * root
        total[first + old :, first + old :] += new @ new.T
        new *= root
        total[first + old :, first : first + old] += new @ dense[:old].T
        if flags is not None:
            total[first + old :, :first] += new @ flags
            if not known:
                total[:first, :first] += (flags.T @ flags.multiply(weights[:, None])).toarray()
