"""Looks at every cell of a column, and counts the evidence for how to read it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldwise.core.data.spellings import BLANK_WORDS, BLANKS, DASHES
from foldwise.reading.arrays import DATE, NUMBER, among, blanked, is_null, matches, text_bytes
from foldwise.reading.parsing.dates import ParsedDates, distinct_years
from foldwise.reading.parsing.numbers import (
    ACCOUNTING,
    CURRENCY,
    CURRENCY_DASH,
    PROVES_POINT,
    Numerals,
    plain_numbers,
)
from foldwise.reading.parsing.words import distinct_cells
from foldwise.reading.raw_table import MOST_LINES_KEPT, Piece, RawTable
from foldwise.reading.spool import Chunk

MOST_EXAMPLES = 25
LEADING_ZERO = r"^0\d+(?:[.,]\d+)?$"
HUNDREDS = r"^[^\d.,]*(?:[1-8]\d\d|9[0-8]\d|99[0-8])\D*$"  # 999 is often a code for a missing value.
LONG_DIGITS = r"^-?\d{16,}$"

BOUND = r"(?i)^(?:[<>≤≥]|(?:under|over|below|above|(?:less|more) than) \S*\d)|\d ?(?:\+|or (?:more|less))$"
# B and m are left out, since 12B is as often a house number, and 12m a length.
ABBREVIATED = r"^[^\pL\d]*[\d.,]*\d ?(?:[kKM]|(?i:mn|mio\.?|bn|thousand|[mb]illion))$"


@dataclass
class CellTally:
    """A count of the cells of one sort, with the first rows that hold one and some example values."""

    count: int = 0
    rows: list[int] = field(default_factory=list)
    examples: dict[str, None] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.count > 0

    @property
    def example(self) -> str:
        return next(iter(self.examples))

    def add(
        self, which: np.ndarray, values: pa.Array, first_row: int, index: np.ndarray | None = None
    ) -> None:
        """Count the `values` that `which` marks. With `index`, row i holds `values[index[i]]`."""
        if not which.any():
            return
        rows = np.flatnonzero(which if index is None else which[index])
        self.count += len(rows)
        self.rows += (first_row + rows[: MOST_LINES_KEPT - len(self.rows)]).tolist()
        if len(self.examples) < MOST_EXAMPLES:
            shown = values.take(np.flatnonzero(which)[:1000]).unique()[:MOST_EXAMPLES]
            # A stored date can lie beyond the year 9999, where Python's dates end.
            listed = shown.to_numpy(zero_copy_only=False) if shown.type == DATE else shown.to_pylist()
            self.examples |= dict.fromkeys(map(str, listed))


@dataclass
class Ambiguity:
    """The evidence for two ways to read a column, such as with a decimal point or a decimal comma.

    `proofs` tallies, for each way, the cells that can only be read that way. `either` tallies the cells
    that can be read both ways.
    """

    proofs: dict[str, CellTally] = field(default_factory=lambda: defaultdict(CellTally))
    either: CellTally = field(default_factory=CellTally)

    @property
    def proven(self) -> set[str]:
        """Return the ways of reading that at least one cell requires."""
        return {way for way, proof in self.proofs.items() if proof}


@dataclass
class CellCounts:
    """How many of a column's cells are numbers, dates, words or blanks, and how they are written."""

    # Every cell that is not empty is counted in just one of these.
    numbers: CellTally = field(default_factory=CellTally)
    dates: CellTally = field(default_factory=CellTally)
    words: CellTally = field(default_factory=CellTally)
    blanks: CellTally = field(default_factory=CellTally)
    dashes: CellTally = field(default_factory=CellTally)

    # The decimal mark ("." or ",") and the date order ("day" or "month" first) are counted by file,
    # since a folder's files may differ.
    marks: dict[str, Ambiguity] = field(default_factory=lambda: defaultdict(Ambiguity))
    orders: dict[str, Ambiguity] = field(default_factory=lambda: defaultdict(Ambiguity))

    codes: CellTally = field(default_factory=CellTally)  # Digits that would lose something as a number.
    bounds: CellTally = field(default_factory=CellTally)  # Words such as <100 and 500+.
    abbreviated: CellTally = field(default_factory=CellTally)  # Words such as 2.5k.
    fractions: bool = False
    accounting: bool = False
    currencies: set[str] = field(default_factory=set)
    percentages: int = 0
    largest_percentage: float = 0.0  # It is a fraction, without its sign.
    # Whole numbers from 100 to 998. They are counted only while no cell has shown the decimal mark.
    hundreds: CellTally = field(default_factory=CellTally)
    zeros: int = 0
    # The values of the chunks that proved to be plain numbers, so that they are not parsed twice.
    parsed: dict[int, Chunk] = field(default_factory=dict)
    blank_words: Counter[str] = field(default_factory=Counter)
    zone_names: set[str] = field(default_factory=set)
    short_years: set[int] = field(default_factory=set)  # Written with two digits, so in any century.
    full_years: set[int] = field(default_factory=set)  # Written with four.

    @property
    def filled(self) -> int:
        return self.numbers.count + self.dates.count + self.words.count

    @classmethod
    def of(cls, raw: RawTable, chunks: Sequence[Chunk], blanks: Sequence[str]) -> "CellCounts":
        """Return the counts of one column's chunks. `blanks` are the user's own spellings of a blank."""
        counts = cls()
        for number, (piece, chunk) in enumerate(zip(raw.pieces, chunks, strict=True)):
            array = chunk()
            if array.type in (NUMBER, DATE):
                counts._count_typed(array, piece.first_row)
                continue
            plain = plain_numbers(blanked(array, among(array, blanks)) if blanks else array)
            if plain:
                text, values = plain
                counts.parsed[number] = raw.spool.keep(values)
                counts._count_plain(text, piece)
                if text.null_count > array.null_count:
                    counts._count_blanks(array, piece.first_row)
            else:
                counts._count_text(*distinct_cells(array, blanks), piece)
        return counts

    def _count_typed(self, array: pa.Array, first_row: int) -> None:
        """Count a chunk that the source already stores as numbers or dates."""
        tally = self.numbers if array.type == NUMBER else self.dates
        filled = ~np.isnan(array.to_numpy(zero_copy_only=False))
        self._count(tally, filled, array, first_row)

    def _count(self, tally: CellTally, filled: np.ndarray, array: pa.Array, first_row: int) -> None:
        """Tally the start of a chunk in full and merely count the rest, which is most of a large table."""
        tally.add(filled[:200], array, first_row)
        if tally:
            tally.count += int(np.count_nonzero(filled[200:]))
        else:
            tally.add(filled, array, first_row)

    def _count_plain(self, text: pa.Array, piece: Piece) -> None:
        """Count a chunk of plain numbers, and record any codes and any evidence of the decimal mark."""
        first_row = piece.first_row
        marks = self.marks[piece.file]
        self._count(self.numbers, ~is_null(text), text, first_row)
        data = text_bytes(text)
        if b"." not in data:
            self.codes.add(matches(text, f"{LEADING_ZERO}|{LONG_DIGITS}"), text, first_row)
            return
        self.fractions = True
        self.codes.add(_starts_with_zero_and_digit(text), text, first_row)
        for part in (text[:20], text):
            if not marks.proofs["."]:
                marks.proofs["."].add(matches(part, PROVES_POINT), part, first_row)
        if not marks.proofs["."]:
            marks.either.add(matches(text, r"\."), text, first_row)
            self.hundreds.add(matches(text, HUNDREDS), text, first_row)
        elif not marks.either:
            # One ambiguous cell is enough to record, in case a later chunk has decimal commas.
            marks.either.add(matches(text[:1000], r"^-?[1-9]\d{0,2}\.\d{3}$"), text, first_row)

    def _count_blanks(self, text: pa.Array, first_row: int, index: np.ndarray | None = None) -> np.ndarray:
        """Count the cells that spell a blank, such as NA, and return a mask of them over `text`."""
        blank = among(text, [*BLANKS, *BLANK_WORDS])
        self.blanks.add(blank, text, first_row, index)
        is_word = among(text, BLANK_WORDS)
        if is_word.any():
            words = text.take(np.flatnonzero(is_word) if index is None else index[is_word[index]])
            self.blank_words.update(
                {each["values"]: each["counts"] for each in words.value_counts().tolist()}
            )
        return blank

    def _count_text(self, text: pa.Array, index: np.ndarray, piece: Piece) -> None:
        """Count a chunk of arbitrary text, in which row i holds `text[index[i]]`."""
        first_row = piece.first_row
        marks = self.marks[piece.file]
        orders = self.orders[piece.file]

        def see(tally: CellTally, which: np.ndarray) -> None:
            tally.add(which, text, first_row, index)

        dash = among(text, DASHES)
        unclassified = ~(is_null(text) | self._count_blanks(text, first_row, index) | dash)
        if matches(text, r"[\pN\p{Sc}]").any():
            numerals = Numerals.of(text)
            valid = numerals.valid
            priced_dash = matches(numerals.text, CURRENCY_DASH)
            dash = dash | priced_dash
            unclassified &= ~(valid | dash)
            self.accounting |= bool(priced_dash.any())
            if valid.any():
                see(self.numbers, valid)
                see(marks.proofs["."], valid & ~numerals.with_comma)
                see(marks.proofs[","], valid & ~numerals.with_point)
                see(marks.either, numerals.ambiguous)
                if not marks.proven:
                    see(self.hundreds, valid & matches(text, HUNDREDS))
                see(self.codes, matches(text, f"{LEADING_ZERO}|{LONG_DIGITS}"))
                self._record_style(
                    numerals.text.filter(valid), np.bincount(index, minlength=len(text))[valid]
                )
            dates = ParsedDates.of(blanked(text, ~unclassified))
            unclassified &= ~dates.valid
            see(self.dates, dates.valid)
            if unclassified.any():
                see(self.bounds, unclassified & matches(text, BOUND))
                see(self.abbreviated, unclassified & matches(text, ABBREVIATED))
            self.zone_names |= dates.zone_names
            self.short_years |= dates.short_years
            has_full_year = dates.valid & ~dates.has_short_year
            self.full_years.update(distinct_years(dates.values(day_first=True)[has_full_year]))
            see(orders.proofs["day"], dates.valid & np.isnat(dates.month_first))
            see(orders.proofs["month"], dates.valid & np.isnat(dates.day_first))
            see(orders.either, dates.ambiguous)
        see(self.dashes, dash)
        see(self.words, unclassified)

    def _record_style(self, numbers: pa.Array, sizes: np.ndarray) -> None:
        """Record fractions, percentages, zeros and currencies. `sizes` counts the rows of each number."""
        self.fractions |= bool(matches(numbers, r"[^-\d]").any())
        is_percentage = matches(numbers, "%")
        if is_percentage.any():
            self.percentages += int(sizes[is_percentage].sum())
            largest = np.abs(Numerals.of(numbers.filter(is_percentage)).values(".")).max()
            self.largest_percentage = max(self.largest_percentage, float(largest))
        self.zeros += int(sizes[matches(numbers, r"^[0.,]+$")].sum())
        priced = matches(numbers, ACCOUNTING)
        if priced.any():
            self.accounting = True
            signs = pc.extract_regex(numbers.filter(priced), f"(?P<sign>{CURRENCY})").flatten()[0]
            self.currencies.update(signs.drop_null().unique().to_pylist())


def _starts_with_zero_and_digit(text: pa.Array) -> np.ndarray:
    """Return a mask of the numbers with a leading zero, such as 007 or 008.45.

    The bytes are tested first, since a regular expression over every plain number would be slow.
    """
    data = np.frombuffer(text_bytes(text) + b"  ", np.uint8)
    offsets = np.frombuffer(text.buffers()[1], np.int64)[text.offset : text.offset + len(text) + 1]
    starts = offsets[:-1] - offsets[0]
    second_byte = data[starts + 1]
    found = (
        (data[starts] == ord("0"))
        & (second_byte >= ord("0"))
        & (second_byte <= ord("9"))
        & (np.diff(offsets) > 1)
    )
    return found & matches(text, LEADING_ZERO) if found.any() else found
