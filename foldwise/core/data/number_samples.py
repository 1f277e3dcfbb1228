"""Gathers, batch by batch, as much of a numeric column as it takes to tell its codes from its amounts."""

from collections import Counter
from collections.abc import Collection
from itertools import product

import numpy as np

from foldwise.core.data.amount_limits import amount_limits
from foldwise.core.data.missing_codes import (
    MOST_AT_ONE_END,
    SCORED_CODES,
    count_outer_values,
    find_missing_codes,
)
from foldwise.core.table import Column

MOST_KEPT = 50_000
FEWEST_ROWS_BESIDE_LONE_CODE = 30


class NumberSample:
    """Evenly spaced values of one column, and the number of rows that hold each of its outermost values."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.sizes = Counter[float]()
        self._kept = np.empty(0)
        self._step = 1

    def add(self, values: np.ndarray) -> None:
        """Take in the column's next values, with shape (n_rows,). A blank is NaN."""
        self.sizes.update(count_outer_values(values))
        self._kept = np.append(self._kept, values[~np.isnan(values)][:: self._step])
        while len(self._kept) > MOST_KEPT:
            self._kept = self._kept[::2]
            self._step *= 2

    def limits(self, codes: Collection[float] = ()) -> tuple[float, float] | None:
        """Return the `amount_limits` of the values other than these codes, or None if those never vary."""
        amounts = self._without(codes)
        return amount_limits(self.name, amounts) if len(amounts) and np.ptp(amounts) else None

    def codes(self) -> tuple[float, ...]:
        """Return the column's codes in ascending order.

        Besides those that repeat beyond a gap, they are the ones that scoring would take for codes if
        training had not seen them.
        """
        known = set(find_missing_codes(self.sizes, self.name))
        values = sorted(self.sizes.keys() - known)
        # The widest cuts come first, since a code that is left in would widen the limits.
        cuts = product(range(min(MOST_AT_ONE_END, len(values) // 2) + 1), repeat=2)
        for n_low, n_high in sorted(cuts, key=sum, reverse=True):
            outer = [*values[:n_low], *values[len(values) - n_high :]]
            if outer and self._lie_beyond_limits(outer, known):
                # The lone codes may have hidden the gap beside a repeated one.
                others = Counter({value: size for value, size in self.sizes.items() if value not in outer})
                return tuple(sorted(known.union(outer, find_missing_codes(others, self.name))))
        return tuple(sorted(known))

    def _lie_beyond_limits(self, values: list[float], known: set[float]) -> bool:
        """Return whether these values are all common codes beyond the limits that the other values set."""
        if not all(abs(value) in SCORED_CODES for value in values):
            return False
        codes = known.union(values)
        limits = self.limits(codes)
        if limits is None or len(self._without(codes)) < FEWEST_ROWS_BESIDE_LONE_CODE:
            return False
        return not any(limits[0] <= value <= limits[1] for value in values)

    def _without(self, codes: Collection[float]) -> np.ndarray:
        """Return the kept values and the outermost ones, less these codes."""
        values = np.append(self._kept, np.setdiff1d(list(self.sizes), self._kept))
        return values[~np.isin(values, list(codes))]


def scored_codes(column: Column) -> tuple[float, ...]:
    """Return, in ascending order, the codes that a number held in training and those beyond its limits."""
    lower, upper = column.limits or (-np.inf, np.inf)
    common = (float(sign * size) for size in SCORED_CODES for sign in (-1, 1))
    return tuple(sorted({*column.missing_codes, *(code for code in common if not lower <= code <= upper)}))
