"""Finds the code behind a number, where a program has read a category's digits as an amount.

pandas, spreadsheets and database loaders turn the code 01234 into 1234, and the code 1E5 into 100000.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldwise.core.table import Column
from foldwise.core.wording import listing
from foldwise.reading.arrays import TEXT, as_text, matches
from foldwise.reading.spool import Chunk

READ_AS_A_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
LARGEST_EXACT = 2**53  # A float cannot hold every whole number above this.


def code_widths(chunks: Sequence[Chunk]) -> tuple[int, ...]:
    """Return the ascending lengths of the cells that are all digits, or () if none has a leading zero."""
    widths: set[int] = set()
    is_padded = False
    for chunk in chunks:
        cells = chunk().unique()
        codes = cells.filter(matches(cells, r"^[0-9]+$"))
        is_padded |= bool(matches(codes, "^0.").any())
        widths.update(pc.binary_length(codes).unique().to_pylist())
    return tuple(sorted(widths)) if is_padded else ()


@dataclass(frozen=True)
class NumericCodes:
    """What training showed of a category's codes, arranged by the numbers that they turn into."""

    column: Column
    levels_by_number: dict[float, list[str]]
    knows_levels: bool  # The levels of an id, or of a long list that only a query reads, are not stored.

    @classmethod
    def of(cls, column: Column, levels: Sequence[str] | None) -> "NumericCodes":
        levels_by_number: dict[float, list[str]] = {}
        for level in levels or ():
            if READ_AS_A_NUMBER.fullmatch(level) and abs(float(level)) < LARGEST_EXACT:
                levels_by_number.setdefault(float(level), []).append(level)
        return cls(column, levels_by_number, bool(levels))

    @property
    def full_width(self) -> int:
        """The number of digits in the longest code, or 0 if no code has a leading zero."""
        return max(self.column.code_widths, default=0)

    @property
    def unclear_width(self) -> int:
        """The most digits that a number can have, and still fit codes of more than one length."""
        return max(self.column.code_widths[:-1], default=0)

    def restore(self, numbers: pa.Array) -> tuple[pa.Array, str | None]:
        """Return the numbers as codes, and the reason why one of them cannot be restored, if there is one."""
        encoded = numbers.dictionary_encode()
        distinct = encoded.dictionary
        codes = []
        first_problem = None
        for number, digits in zip(distinct.to_numpy(), as_text(distinct).to_pylist(), strict=True):
            codes.append(None if np.isnan(number) else self._code(number, digits))
            if digits and not first_problem:
                first_problem = self._problem(number, digits)
        return pa.array(codes, TEXT).take(encoded.indices), first_problem

    def _code(self, number: float, digits: str) -> str:
        """Return the level that equals the number, or else its digits with any leading zeros put back."""
        levels = self.levels_by_number.get(number)
        if levels:
            return levels[0]
        has_one_width = digits.isdigit() and len(digits) > self.unclear_width
        return digits.zfill(self.full_width) if has_one_width else digits

    def _problem(self, number: float, digits: str) -> str | None:
        """Return why the number does not show which code it was, or None if it does."""
        levels = self.levels_by_number.get(number, [])
        if len(levels) > 1:
            cause = f"Training had the levels {listing(list(map(repr, levels)))}, and it could be any of them"
        elif self.column.codes and abs(number) >= LARGEST_EXACT:
            cause = "A decimal number that large has lost the last digits of its code"
        elif not self.knows_levels and digits.isdigit() and len(digits) <= self.unclear_width:
            cause = "Training had codes of several lengths with leading zeros, so its own zeros are unknown"
        else:
            return None
        return (
            f"column {self.column.name!r} holds the number {digits} in place of a code. {cause}. Give the "
            "codes as text: use JSON strings in a request, and dtype=str with pandas.read_csv."
        )
