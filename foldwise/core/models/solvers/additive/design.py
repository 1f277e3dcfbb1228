"""The terms of a batch of rows, and the three products that fitting needs of them."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from foldwise.core.models.effects import Axis, Position
from foldwise.core.models.solvers.additive.terms import TermBlock

Locate = Callable[[Axis], Position]


def term_values(basis: np.ndarray, position: Position) -> np.ndarray:
    """Return each term's value at each row, with shape (n_terms, n_rows). `basis` is (n_terms, n_nodes)."""
    node, fraction = position
    if fraction is None:
        return basis.take(node, axis=1)
    hats = np.zeros((basis.shape[1] + 1, len(node)))
    each = np.arange(len(node))
    hats[node, each] = 1 - fraction
    hats[node + 1, each] = fraction
    return basis @ hats[:-1]


class Terms:
    """The design matrix of a batch of rows.

    Blocks of flags come first, and stay sparse in `flags`, with shape (n_rows, n_flags). The other terms are
    in `dense`, with shape (n_dense_terms, n_rows).
    """

    def __init__(self, blocks: Sequence[TermBlock], locate: Locate, rows: int) -> None:
        flagged = [block for block in blocks if block.is_sparse]
        starts = np.cumsum([0, *map(len, flagged)])
        self.first_dense = int(starts[-1])
        self.flags = None
        if flagged:
            nodes = np.column_stack([locate(block.axes[0]).node for block in flagged]) + starts[:-1]
            # An unseen level lies at the node after its block's last term, and gets no flag.
            has_flag = nodes < starts[1:]
            row_starts = np.r_[0, has_flag.sum(axis=1).cumsum()]
            self.flags = sparse.csr_array(
                (np.ones(has_flag.sum()), nodes[has_flag], row_starts),
                shape=(rows, self.first_dense),
            )
        self.dense = np.empty((0, rows))
        self.extend(blocks[len(flagged) :], locate)

    def extend(self, blocks: Sequence[TermBlock], locate: Locate) -> None:
        """Append the terms of these blocks to the dense terms."""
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
        """Keep only the dense terms that `terms`, a boolean mask over all terms, selects."""
        self.dense = self.dense[terms[self.first_dense :]]

    def scores(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the scores, with shape (n_scores, n_rows), for coefficients of (n_scores, n_terms)."""
        scores = coefficients[:, self.first_dense :] @ self.dense
        if self.flags is not None:
            scores += (self.flags @ coefficients[:, : self.first_dense].T).T
        return scores

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Return X' v for each row v of `values`: from (n_scores, n_rows) to (n_scores, n_terms)."""
        sums = values @ self.dense.T
        return sums if self.flags is None else np.hstack([values @ self.flags, sums])

    def add_products(
        self, total: np.ndarray, weights: np.ndarray, known: int = 0, negligible: float = 0.0
    ) -> None:
        """Add X' W X to the lower triangle of `total`, in place, except in its first `known` rows.

        `total` has shape (n_terms, n_terms), and `weights` (n_rows,). Rows whose weight is under `negligible`
        times the mean may be left out.
        """
        dense = self.dense
        flags = self.flags
        first = self.first_dense
        heavy = np.flatnonzero(weights > negligible * weights.mean())
        if len(heavy) < 0.7 * len(weights):
            dense = dense.take(heavy, axis=1)
            weights = weights[heavy]
            flags = None if flags is None else flags[heavy]
        n_known_dense = max(known - first, 0)
        root_weights = np.sqrt(weights)
        new = dense[n_known_dense:] * root_weights
        total[first + n_known_dense :, first + n_known_dense :] += new @ new.T
        new *= root_weights
        total[first + n_known_dense :, first : first + n_known_dense] += new @ dense[:n_known_dense].T
        if flags is not None:
            total[first + n_known_dense :, :first] += new @ flags
            if not known:
                total[:first, :first] += (flags.T @ flags.multiply(weights[:, None])).toarray()
