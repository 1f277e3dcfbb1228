"""A design matrix whose one-hot columns (flags) are held as integer codes.

The cost of a matrix product then grows with the number of categories, and not with the number of levels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse

# Categories are joined into one code while their combinations stay this few. Fewer codes mean fewer
# passes over the rows, but the table of two codes has this many cells squared.
MOST_COMBINATIONS = 256
# With no more flags than this, dense columns are as fast.
FEW_FLAGS = 8

NO_TERM = -1
SHARE_OF_EACH = -2  # In place of one flag, a level sets each flag of its category to a fraction.


class JoinedCategories(NamedTuple):
    """Neighbouring categories that share one code, which numbers the combinations of their levels."""

    lookups: list[tuple[int, np.ndarray]]  # Each category, and what each of its levels adds to the code.
    span: slice  # The positions of their flags among all flags.
    flags: np.ndarray  # The flags that each code sets, in shape (n_codes, n_flags).


class FlagLayout:
    """The grouping of categories into joined codes, and the flags that each code stands for.

    `lookups` has an array for each category, which gives the flag that each level sets, or NO_TERM.
    The flags are numbered in the order of the categories. If rows will hold a level that is SHARE_OF_EACH,
    `shares` must have its category's position, with what the level puts in every flag, in shape (n_flags,).
    """

    def __init__(self, lookups: Sequence[np.ndarray], shares: Mapping[int, np.ndarray]) -> None:
        self.joined: list[JoinedCategories] = []
        self.count = 0
        for category, lookup in enumerate(lookups):
            size = int(lookup.max()) + 1 - self.count
            if size <= 0:
                continue
            if not self.joined or len(self.joined[-1].flags) * (size + 1) > MOST_COMBINATIONS:
                self.joined.append(JoinedCategories([], slice(self.count, self.count), np.zeros((1, 0))))
            earlier_lookups, span, flags = self.joined.pop()
            one_hot = np.eye(size + 1)[:, 1:]
            codes = np.where(lookup < 0, 0, lookup + 1 - self.count)
            if category in shares:
                one_hot = np.vstack([one_hot, shares[category][self.count : self.count + size]])
                codes[lookup == SHARE_OF_EACH] = size + 1
            self.count += size
            self.joined.append(
                JoinedCategories(
                    [*earlier_lookups, (category, codes * len(flags))],
                    slice(span.start, self.count),
                    np.hstack([np.tile(flags, (len(one_hot), 1)), one_hot.repeat(len(flags), axis=0)]),
                )
            )

    def matrix(self, dense: np.ndarray, levels: np.ndarray) -> "CompactMatrix":
        """Return the matrix of the dense columns followed by the flags of these levels.

        `dense` has shape (n_rows, n_dense), and `levels` has shape (n_rows, n_categories).
        """
        codes = np.zeros((len(self.joined), len(dense)), dtype=np.intp)
        for code, joined in zip(codes, self.joined, strict=True):
            for category, lookup in joined.lookups:
                code += lookup.take(levels[:, category])
        return CompactMatrix(dense, codes, self)


@dataclass(frozen=True)
class CompactMatrix:
    """A matrix X of shape (n_rows, n_dense + n_flags), held as its dense columns and its flags' codes."""

    dense: np.ndarray
    codes: np.ndarray  # A row for each of the layout's joined categories.
    layout: FlagLayout

    def __len__(self) -> int:
        return len(self.dense)

    def __matmul__(self, weights: np.ndarray) -> np.ndarray:
        width = self.dense.shape[1]
        product = self.dense @ weights[:width]
        for code, (_, span, flags) in zip(self.codes, self.layout.joined, strict=True):
            product += (flags @ weights[width:][span]).take(code, axis=0)
        return product

    def column_sums(self, weights: np.ndarray) -> np.ndarray:
        """Return `weights @ [1, X]`, of shape (k, 1 + n_columns), for `weights` of shape (k, n_rows)."""
        by_level = [
            np.array([np.bincount(code, each, len(flags)) for each in weights]) @ flags
            for code, (_, _, flags) in zip(self.codes, self.layout.joined, strict=True)
        ]
        return np.column_stack([weights.sum(axis=1), weights @ self.dense, *by_level])

    def cross_products(self, weights: np.ndarray) -> np.ndarray:
        """Return [1, X]' diag(weights) [1, X], of shape (1 + n_columns, 1 + n_columns).

        `weights` has shape (n_rows,), and must not be negative.
        """
        n, width = self.dense.shape
        roots = np.sqrt(weights)
        scaled = np.empty((n, 1 + width), order="C" if len(self.codes) else "F")
        scaled[:, 0] = roots
        np.multiply(self.dense, roots[:, None], out=scaled[:, 1:])
        products = np.zeros((1 + width + self.layout.count,) * 2)
        products[: 1 + width, : 1 + width] = scaled.T @ scaled
        flags_by_dense = products[1 + width :, : 1 + width]
        flags_by_flags = products[1 + width :, 1 + width :]
        parts = list(zip(self.codes, self.layout.joined, strict=True))
        if parts:
            starts = np.cumsum([0, *(len(joined.flags) for joined in self.layout.joined)])
            entries = (
                roots.repeat(len(parts)),
                (self.codes.T + starts[:-1]).ravel(),
                np.arange(n + 1) * len(parts),
            )
            by_code = sparse.csc_array(entries, shape=(starts[-1], n)) @ scaled
            for sums, (_, span, flags) in zip(
                np.split(by_code, starts[1:-1]), self.layout.joined, strict=True
            ):
                flags_by_dense[span] = flags.T @ sums
                flags_by_flags[span, span] = flags.T * sums[:, 0] @ flags
        for (first, (_, rows, left)), (second, (_, columns, right)) in combinations(parts, 2):
            table = np.bincount(first * len(right) + second, weights, len(left) * len(right))
            flags_by_flags[rows, columns] = left.T @ table.reshape(len(left), -1) @ right
            flags_by_flags[columns, rows] = flags_by_flags[rows, columns].T
        products[: 1 + width, 1 + width :] = flags_by_dense.T
        return products


def without_codes(X: np.ndarray) -> CompactMatrix:
    """Return a dense matrix as a CompactMatrix that has no codes."""
    return CompactMatrix(X, np.empty((0, len(X)), dtype=np.intp), FlagLayout([], {}))
