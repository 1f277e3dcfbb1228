"""Parses numbers with a unit (23.4 kmpl) or a flag (125 b) after them, and clock times (1:05:30)."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldwise.core.errors import InputError
from foldwise.core.table import unit_key
from foldwise.core.wording import counted
from foldwise.reading.arrays import TEXT, among, as_mask, matches, simplified_pattern
from foldwise.reading.parsing.cell_counts import CellCounts
from foldwise.reading.parsing.dates import MONTH_NUMBERS, digits_as_integers
from foldwise.reading.parsing.kinds import MOST_STEPS_IN_A_SCALE, MOST_STRAYS, Wanted, kind_of
from foldwise.reading.parsing.numbers import Numerals
from foldwise.reading.parsing.words import distinct_cells
from foldwise.reading.raw_table import RawTable
from foldwise.reading.spool import Chunk, Spool

UNIT = r"(?:[°/\pL]|\p{Sc}/)[\pL°/²³^.·%]*[23]?(?:/\d+ ?[\pL]+)?(?: [\pL][\pL./]*)?"
SUFFIXED = rf"^(?P<number>[^\pL\d]*[\d.,' ]*\d) *(?P<suffix>{UNIT}|[*†‡]+|[(\[][\pL][\pL]?[)\]]|\")$"
# 1A and 1960s are labels. Only these letters, joined to a whole number, are units.
LABEL = r"^\d+[^\PLghklmxKLMVW]$|^\d+(?i:st|nd|rd|th)$"
NOT_UNITS = frozenset({"am", "pm", "a.m", "p.m", "or more", "or less", "plus", *MONTH_NUMBERS})
# Statistical offices use these flags: break in series, estimated, provisional, revised, unreliable and so on.
FLAG = re.compile(r"[bepru]|[bdepu]{2}|[*†‡]+|[(\[].*")
FLAG_OR_UNIT = re.compile(r"[cdfnsz]")
MULTIPLIER = re.compile(r"(?i)k|mm?|mn|mio|b|bn|thousand|[mb]illion|l|lakh|lac|cr|crore")
CLOCK = (
    r"^(?:(?P<days>\d{1,6}) days?,? )?(?P<hours>\d{1,4}):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d)(?:\.(?P<fraction>\d{1,6})\d*)?)?$"
)
CLOCK_UNITS = ("h:mm", "h:mm:ss")
MIXED_REMEDY = "Convert them to one unit in the source, or with --query."
MOST_UNITS = 8  # With more, the words after the numbers are streets or names.
FEWEST_AMOUNTS = 3  # Two values make the same model as two levels, which keep their spelling.


@dataclass(frozen=True)
class Suffixes:
    """A count of the units or flags that follow the numbers of one column."""

    sizes: Counter[str]  # The cells that have each suffix, under its commonest spelling.
    bare: int  # The numbers with none, zeros aside.
    distinct: int  # At least this many different numbers have one.

    @classmethod
    def of(cls, chunks: Sequence[Chunk], counts: CellCounts, blanks: Sequence[str]) -> "Suffixes | None":
        """Return the column's suffixes, or None unless its cells are mostly numbers with few suffixes."""
        examples = pa.array(list(counts.words.examples), TEXT)
        if not matches(examples, r"\d").any() or not _split_suffixes(examples)[1].drop_null():
            return None
        spellings = Counter[str]()
        distinct = set[str]()
        for chunk in chunks:
            array = chunk()
            if array.type == TEXT:
                text, index = distinct_cells(array, blanks)
                numbers, suffixes = _split_suffixes(text)
                distinct.update(numbers.filter(suffixes.is_valid())[:100].to_pylist())
                found = pc.value_counts(suffixes.take(index).drop_null()).flatten()
                spellings.update(dict(zip(*(part.to_pylist() for part in found), strict=True)))
            if len(spellings) > 4 * MOST_UNITS:
                return None
        usual = dict[str, str]()
        sizes = Counter[str]()
        for spelling, size in spellings.most_common():
            sizes[usual.setdefault(unit_key(spelling), spelling)] += size
        if len(sizes) > MOST_UNITS or 2 * (sizes.total() + counts.numbers.count) < counts.filled:
            return None
        return cls(sizes, counts.numbers.count - counts.zeros, len(distinct)) if sizes else None

    @property
    def are_flags(self) -> bool:
        """Return whether the suffixes are flags, which mark some numbers, whereas a unit follows them all."""
        if self.bare:
            return all(map(is_flag, self.sizes))
        return len(self.sizes) > 1 and all(map(FLAG.fullmatch, self.sizes))

    @property
    def unit(self) -> str | None:
        """Return the column's unit if it has just one, apart from a few stray cells, or else None."""
        unit, size = self.sizes.most_common(1)[0]
        total = self.sizes.total()
        # A unit that is seldom written may be written because it differs, and 5k is not 5.
        unlike_bare = self.bare > size or MULTIPLIER.fullmatch(unit_key(unit)) or unit in CLOCK_UNITS
        return None if total - size > MOST_STRAYS * total or (self.bare and unlike_bare) else unit

    @property
    def are_amounts(self) -> bool:
        """Return whether there are too many different values to be labels, like 36 months and 60 months."""
        is_clock = not self.sizes.keys().isdisjoint(CLOCK_UNITS)
        return self.distinct >= (MOST_STEPS_IN_A_SCALE + 1 if is_clock else FEWEST_AMOUNTS)

    @property
    def remark(self) -> dict[str, bool]:
        """Return what to say once the column is read as numbers, mapped to whether it is a warning."""
        if self.are_flags:
            return {f"has footnote flags after its numbers: {self}. Only the numbers are read.": True}
        if self.unit in CLOCK_UNITS:
            return {f"holds times written as {self.unit}, which are read as seconds.": False}
        if self.bare or len(self.sizes) > 1:
            others = "Numbers with no unit are taken to be in that unit too"
            if len(self.sizes) > 1:
                others = "Numbers in other units are read as blank"
            return {f"is read as numbers in {self.unit!r}. {others}. The units are {self}.": True}
        return {f"is read as numbers in {self.unit!r}.": False}

    def __str__(self) -> str:
        sizes = [f"{suffix!r} in {counted(size, 'cell')}" for suffix, size in self.sizes.most_common()]
        if self.bare:
            sizes.append(f"none in {counted(self.bare, 'cell')}")
        return ", ".join(sizes)


@dataclass(frozen=True)
class StrippedColumn:
    """A column's cells and their counts, with any unit or flags taken off the numbers."""

    chunks: Sequence[Chunk]
    counts: CellCounts
    unit: str | None = None
    flags: bool = False
    mixes_units: bool = False
    remarks: dict[str, bool] = field(default_factory=dict)  # What to say of the column, and whether to warn.


def strip_suffixes(
    name: str, raw: RawTable, counts: CellCounts, wanted: Wanted, blanks: Sequence[str]
) -> StrippedColumn:
    """Return the column with its unit or its flags taken off the numbers.

    The cells stay as they are unless they have a single unit or some flags. In scoring, only the unit or
    the flags that were found in training are taken off.
    """
    chunks = raw.columns[name]
    as_written = StrippedColumn(chunks, counts)

    def without(unit: str | None, flags: bool, remarks: dict[str, bool]) -> StrippedColumn:
        bare = _without_suffix(chunks, unit, flags, blanks, raw.spool)
        return StrippedColumn(bare, CellCounts.of(raw, bare, blanks), unit, flags, remarks=remarks)

    if not counts.words or wanted.kind not in (None, "numeric") or wanted.words or wanted.exact:
        return as_written
    trained = wanted.trained
    if trained:
        return without(trained.unit, trained.flags, {}) if trained.unit or trained.flags else as_written
    found = Suffixes.of(chunks, counts, blanks)
    if not found:
        return as_written
    if not (found.are_flags or found.unit):
        remark = f"mixes units, so its numbers cannot be compared: {found}. {MIXED_REMEDY}"
        if wanted.kind and not counts.numbers:
            raise InputError(f"{raw.origin}: column {name!r} {remark}")
        # A few values, such as 6 months and 1 year, serve well as levels.
        has_many_values = (
            found.distinct > MOST_STEPS_IN_A_SCALE and found.sizes.total() >= 0.9 * counts.words.count
        )
        return (
            StrippedColumn(chunks, counts, mixes_units=True, remarks={remark: True})
            if has_many_values
            else as_written
        )
    stripped = without(None if found.are_flags else found.unit, found.are_flags, found.remark)
    has_few_values = len(stripped.counts.numbers.examples) <= MOST_STEPS_IN_A_SCALE
    are_labels = (
        has_few_values if found.are_flags else (has_few_values and wanted.target) or not found.are_amounts
    )
    are_numbers = wanted.kind or (not are_labels and kind_of(stripped.counts, wanted) == "numeric")
    return stripped if are_numbers else as_written


def is_flag(suffix: str) -> bool:
    return bool(FLAG.fullmatch(suffix) or FLAG_OR_UNIT.fullmatch(suffix))


def _without_suffix(
    chunks: Sequence[Chunk], unit: str | None, flags: bool, blanks: Sequence[str], spool: Spool
) -> list[Chunk]:
    """Return the column with this unit, or its flags, taken off. Cells in other units stay as they are."""

    def stripped(array: pa.Array) -> pa.Array:
        text, index = distinct_cells(array, blanks)
        numbers, suffixes = _split_suffixes(text)
        known = [
            suffix
            for suffix in suffixes.drop_null().unique().to_pylist()
            if (unit and unit_key(suffix) == unit_key(unit)) or (flags and is_flag(suffix))
        ]
        return pc.if_else(among(suffixes, known), numbers, text).take(index)

    bare = []
    for chunk in chunks:
        array = chunk()
        bare.append(spool.keep(stripped(array)) if array.type == TEXT else chunk)
    return bare


def _split_suffixes(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return each cell's number and its suffix, as text. The suffix is null for any other sort of cell.

    A time such as 1:05:30 gives its seconds as the number, and one of CLOCK_UNITS as the suffix.
    """
    numbers, suffixes = pc.extract_regex(text, simplified_pattern(SUFFIXED, text)).flatten()
    is_other = matches(text, LABEL) | among(pc.utf8_rtrim(pc.utf8_lower(suffixes), "."), list(NOT_UNITS))
    # 12 EUR is a number already.
    fits = Numerals.of(numbers).valid & ~Numerals.of(text).valid & ~is_other
    suffixes = pc.if_else(fits, suffixes, pa.scalar(None, TEXT))
    clocks = pc.extract_regex(text, CLOCK)
    is_clock = as_mask(clocks.is_valid())
    if is_clock.any():
        parts = [part.fill_null("") for part in clocks.flatten()]
        days, hours, minutes, seconds = map(digits_as_integers, parts[:4])
        ticks = (((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 10**6
        ticks += digits_as_integers(pc.utf8_rpad(parts[4], 6, "0"))
        # Written with an exponent, the seconds read the same under either decimal mark.
        written = pc.replace_substring_regex(pa.array(ticks).cast(TEXT), r"(\d)$", r"\1e-6")
        units = pa.array(CLOCK_UNITS, TEXT).take(matches(parts[3], r"\d").astype(np.int8))
        numbers = pc.if_else(is_clock, written, numbers)
        suffixes = pc.if_else(is_clock, units, suffixes)
    return numbers, suffixes
