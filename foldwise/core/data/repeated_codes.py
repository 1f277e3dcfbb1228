"""Refuses a table to be scored that repeats a code, such as 99, too near the amounts to be blanked.

Such a value may be an amount in a single row, and a row's score must not depend on the others. So the table
is refused instead. `export.sql.repeated_codes` has the same test for SQL.
"""

from dataclasses import dataclass

import numpy as np

from foldwise.core.data.missing_codes import SCORED_CODES

LEAST_SURPLUS = 3  # Outside the usual range, codes must outnumber all other values by this many rows.
SMALL_CODE = 9  # Up to this size a code may well be a temperature or a change.


@dataclass(frozen=True)
class UsualRange:
    """A column's training range, widened by the gap that sets a repeated code apart in training."""

    lower: float
    upper: float
    far_negative: float  # Below this, any whole number may be a code, such as -200 among ages.

    @property
    def codes(self) -> list[float]:
        """The common codes that lie outside the range."""
        below = [-size for size in SCORED_CODES if -size < self.lower]
        return [*below, *(size for size in SCORED_CODES if size > self.upper)]

    def outside(self, values: np.ndarray) -> np.ndarray:
        """Return those of the values that lie outside the range."""
        return np.asarray(values[(values < self.lower) | (values > self.upper)])

    def repeated_codes(self, outside: np.ndarray, highest: float) -> np.ndarray:
        """Return the codes among a column's values `outside` the range, or none if they may be amounts.

        `highest` is the column's highest value. Amounts that have really moved on pass through other values.
        """
        is_code = np.isin(outside, self.codes) | ((outside < self.far_negative) & (outside % 1 == 0))
        # One cold day gives all rows the same small negative number.
        is_slightly_negative = highest < 0 and outside.min(initial=0) >= -SMALL_CODE
        if is_slightly_negative or is_code.sum() - (~is_code).sum() < LEAST_SURPLUS:
            return np.empty(0)
        return np.asarray(outside[is_code])
