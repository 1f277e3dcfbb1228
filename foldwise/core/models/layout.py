"""For models that want a design as columns again: numbers with their blanks, and one code a category."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from foldwise.core.data.features import Rows
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.preprocessing.steps.levels import NO_TERM, Levels


class Decoded(NamedTuple):
    numbers: np.ndarray  # NaN for a blank that has a flag. Other blanks hold the training mean.
    codes: np.ndarray  # Which of its category's flags a row sets, or -1.


@dataclass(frozen=True)
class Layout:
    """Where each column lies in a design that is unscaled and has a flag for every level."""

    numbers: int
    blanks: tuple[int, ...]  # The numbers that have a flag.
    levels: tuple[int, ...]  # How many flags each category has.

    @classmethod
    def of(cls, encoding: Encoding) -> Self:
        levels = tuple(len(category.kept) + category.pooled for category in encoding.categories)
        return cls(len(encoding.features.numbers), encoding.blanks, levels)

    def flags(self, category: int) -> range:
        start = self.numbers + len(self.blanks) + sum(self.levels[:category])
        return range(start, start + self.levels[category])

    def columns(self, X: np.ndarray) -> Decoded:
        numbers = np.array(X[:, : self.numbers], order="F")
        for flag, column in enumerate(self.blanks, self.numbers):
            numbers[X[:, flag] > 0, column] = np.nan
        return Decoded(numbers, self._codes(X))

    def with_codes(self, X: np.ndarray) -> np.ndarray:
        """Each category as one column, from 1 and with 0 for no flag; then the numbers and their flags."""
        return np.hstack([self._codes(X) + 1, X[:, : self.numbers + len(self.blanks)]])

    def _codes(self, X: np.ndarray) -> np.ndarray:
        codes = np.empty((len(X), len(self.levels)), dtype=np.intp, order="F")
        for category, count in enumerate(self.levels):
            flags = self.flags(category)
            codes[:, category] = X[:, flags.start : flags.stop] @ np.arange(1.0, count + 1) - 1
        return codes

    def columns_of_rows(self, rows: Rows, encoding: Encoding) -> Decoded:
        """The same as `columns` of these rows' design, without making it."""
        numbers = rows.numbers
        if unflagged := [j for j in encoding.features.with_blanks if j not in self.blanks]:
            numbers = np.array(numbers, order="F")
            numbers[:, unflagged] = encoding.filled(rows)[:, unflagged]
        codes, start = np.empty(rows.codes.shape, dtype=np.intp, order="F"), 0
        for category, lookup in enumerate(encoding.step(Levels).lookups):
            codes[:, category] = np.where(lookup == NO_TERM, -1, lookup - start)[rows.codes[:, category]]
            start += self.levels[category]
        return Decoded(numbers, codes)
