"""Decides from the counts of a column's cells what kind it is."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from foldwise.core.experiment import Kind
from foldwise.core.table import Column
from foldwise.reading.parsing.cell_counts import LEADING_ZERO, MOST_EXAMPLES, CellCounts, CellTally

MOST_STRAYS = 0.05  # This is a share of the filled cells.
MOST_STEPS_IN_A_SCALE = 12
FEWEST_VALUES_IN_A_MEASUREMENT = 20
MOST_STRAY_CODES = 2
DIGITS = re.compile(r"(\d+)(?:[.,](\d+))?")
# An outcome is the target, or a column from which the query computes it. An entity is an id or a group.
ReadingRole = Literal["outcome", "time", "entity"]


@dataclass(frozen=True)
class Wanted:
    """What is known about a column before its cells are read."""

    kind: Kind | None = None
    words: bool = False  # It is a category or text, whichever its values show.
    trained: Column | None = None
    levels: Sequence[str] | None = None
    exact: bool = False  # It is an id, which is read as text if a cell would otherwise be lost.
    local_clock: bool = False  # Times with a zone may keep their own clock.
    target: bool = False  # A few values such as "3 stars" are then classes, not amounts.
    role: ReadingRole | None = None
    keeps_case: bool = False  # Words that differ only in case are different values.

    @property
    def is_case_sensitive(self) -> bool:
        return self.keeps_case or bool(self.trained and self.trained.keeps_case)


def kind_of(counts: CellCounts, wanted: Wanted) -> Kind:
    """Return the requested kind, or else the kind that the counts of the column's cells suggest.

    Words give "category", since free text shows only once its values are counted. An id that would lose
    something as a number or a date gives "text".
    """
    if wanted.kind or wanted.words:
        return wanted.kind or "category"
    numbers = counts.numbers
    dates = counts.dates
    words = counts.words
    if wanted.exact and (words or (numbers and dates) or counts.codes):
        return "text"
    if not (numbers or dates or words):
        return "category" if counts.blank_words else "numeric"
    if predominates(numbers, words, dates):
        return "category" if holds_codes(counts) else "numeric"
    return "date" if predominates(dates, words, numbers) else "category"


def holds_codes(counts: CellCounts) -> bool:
    """Return whether the digits are codes, such as 00123 or 008.45, that would lose something as numbers."""
    if not (counts.codes and counts.fractions):
        return bool(counts.codes)
    cells = [*counts.codes.examples, *counts.numbers.examples]
    if not re.match(LEADING_ZERO, counts.codes.example) or not all(map(DIGITS.fullmatch, cells)):
        return False
    whole_widths, decimal_widths = zip(*(map(len, DIGITS.findall(cell)[0]) for cell in cells), strict=True)
    if len(set(whole_widths)) > 1:
        return counts.codes.count > MOST_STRAY_CODES
    # Amounts padded to a fixed width have the same decimals throughout, and hardly repeat.
    hardly_repeat = len(counts.codes.examples) >= min(MOST_EXAMPLES, 0.8 * counts.codes.count)
    return not (
        len(set(decimal_widths)) == 1 and hardly_repeat and len(set(cells)) > FEWEST_VALUES_IN_A_MEASUREMENT
    )


def kind_flag(name: str, kind: Kind) -> str:
    """Return the command-line option that gives the column `name` this kind."""
    return f"--kind {shlex.quote(f'{name}={kind}')}"


def predominates(values: CellTally, *others: CellTally) -> bool:
    """Return whether there are `values`, and the `others` are few enough to be blanked as errors."""
    n_strays = sum(other.count for other in others)
    spellings = [example for other in others for example in other.examples]
    if not values or not n_strays:
        return bool(values)
    # In a scale such as 0, 1, 2, 3+ the cells that are not numbers are a level, not typing errors.
    look_like_levels = all(any(map(str.isdigit, spelling)) for spelling in spellings) and n_strays > len(
        spellings
    )
    if look_like_levels and len(values.examples) <= MOST_STEPS_IN_A_SCALE:
        return False
    return (
        n_strays <= MOST_STRAYS * (values.count + n_strays)
        or n_strays <= min(2, values.count / 3)
        # A column of many measurements may use a word such as "refused" for those not taken.
        or (len(spellings) <= 3 and len(values.examples) > FEWEST_VALUES_IN_A_MEASUREMENT)
    )
