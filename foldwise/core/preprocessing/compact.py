"""A matrix whose flags are held as codes, so that products cost by the column and not by the level."""

from collections.abc import Sequence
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


class Joined(NamedTuple):
    """Some neighbouring categories as one code."""

    lookups: list[tuple[int, np.ndarray]]  # Each category, and what each of its levels adds to the code.
    span: slice  # Their flags, among all flags.
    flags: np.ndarray  # Those that each code sets.


class FlagLayout:
    """`lookups` give, for each category, the flag that each level sets or -1. Flags ascend by category."""

    def __init__(self, lookups: Sequence[np.ndarray]) -> None:
        self.joined: list[Joined] = []
        self.count = 0
        for category, lookup in enumerate(lookups):
            size = int(lookup.max()) + 1 - self.count
            if size <= 0:
                continue
            if not self.joined or len(self.joined[-1].flags) * (size + 1) > MOST_COMBINATIONS:
                self.joined.append(Joined([], slice(self.count, self.count), np.zeros((1, 0))))
            known, span, flags = self.joined.pop()
            own = np.eye(size + 1)[:, 1:]
            codes = np.where(lookup < 0, 0, lookup + 1 - self.count)
            self.count += size
            self.joined.append(
                Joined(
                    [*known, (category, codes * len(flags))],
                    slice(span.start, self.count),
                    np.hstack([np.tile(flags, (len(own), 1)), own.repeat(len(flags), axis=0)]),
                )
            )

    def matrix(self, dense: np.ndarray, levels: np.ndarray) -> "CompactMatrix":
        """The dense columns, and then the flags of rows with these levels."""
        codes = np.zeros((len(self.joined), len(dense)), dtype=np.intp)
        for code, joined in zip(codes, self.joined, strict=True):
            for category, lookup in joined.lookups:
                code += lookup.take(levels[:, category])
        return CompactMatrix(dense, codes, self)


@dataclass(frozen=True)
class CompactMatrix:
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
        """[1, X]' times each row of `weights`."""
        by_level = [
            np.array([np.bincount(code, each, len(flags)) for each in weights]) @ flags
            for code, (_, _, flags) in zip(self.codes, self.layout.joined, strict=True)
        ]
        return np.column_stack([weights.sum(axis=1), weights @ self.dense, *by_level])

    def cross_products(self, weights: np.ndarray) -> np.ndarray:
        """[1, X]' diag(weights) [1, X], for weights that are not negative."""
        (n, width), roots = self.dense.shape, np.sqrt(weights)
        scaled = np.empty((n, 1 + width), order="C" if len(self.codes) else "F")
        scaled[:, 0] = roots
        np.multiply(self.dense, roots[:, None], out=scaled[:, 1:])
        products = np.zeros((1 + width + self.layout.count,) * 2)
        products[: 1 + width, : 1 + width] = scaled.T @ scaled
        mixed = products[1 + width :, : 1 + width]
        among = products[1 + width :, 1 + width :]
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
                mixed[span] = flags.T @ sums
                among[span, span] = flags.T * sums[:, 0] @ flags
        for (first, (_, rows, left)), (second, (_, columns, right)) in combinations(parts, 2):
            table = np.bincount(first * len(right) + second, weights, len(left) * len(right))
            among[rows, columns] = left.T @ table.reshape(len(left), -1) @ right
            among[columns, rows] = among[rows, columns].T
        products[: 1 + width, 1 + width :] = mixed.T
        return products


def without_codes(X: np.ndarray) -> CompactMatrix:
    return CompactMatrix(X, np.empty((0, len(X)), dtype=np.intp), FlagLayout([]))
