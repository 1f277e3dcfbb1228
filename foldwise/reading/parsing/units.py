"""Numbers with something after them: a unit (23.4 kmpl), a flag (125 b), or minutes and seconds (1:05:30)."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldwise.reading.arrays import TEXT, among, as_mask, matches
from foldwise.reading.parsing.cell_counts import CellCounts
from foldwise.reading.parsing.dates import MONTH_NUMBERS, digits_as_integers
from foldwise.reading.parsing.kinds import MOST_STEPS_IN_A_SCALE, MOST_STRAYS
from foldwise.reading.parsing.numbers import Numerals
from foldwise.reading.parsing.words import distinct_cells
from foldwise.reading.spool import Chunk, Spool

UNIT = r"(?:[°/\pL]|\p{Sc}/)[\pL°/²³^.·%]*[23]?(?:/\d+ ?\pL+)?(?: \pL[\pL./]*)?"
SUFFIXED = rf"^(?P<number>[^\pL\d]*[\d.,' ]*\d) *(?P<suffix>{UNIT}|[*†‡]+|[(\[]\pL\pL?[)\]]|\")$"
# 1A and 1960s are labels. Only these letters, joined to a whole number, are units.
LABEL = r"^\d+[^\PLghklmxKLMVW]$|^\d+(?i:st|nd|rd|th)$"
NOT_UNITS = frozenset({"am", "pm", "a.m", "p.m", "or more", "or less", "plus", *MONTH_NUMBERS})
# The marks of statistical offices: break in series, estimated, provisional, revised, unreliable and so on.
FLAG = re.compile(r"[bepru]|[bdepu]{2}|[*†‡]+|[(\[].*")
FLAG_OR_UNIT = re.compile(r"[cdfnsz]")
MULTIPLIER = re.compile(r"(?i)k|mm?|mn|mio|b|bn|thousand|[mb]illion|l|lakh|lac|cr|crore")
CLOCK = (
    r"^(?:(?P<days>\d{1,6}) days?,? )?(?P<hours>\d{1,4}):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d)(?:\.(?P<fraction>\d{1,6})\d*)?)?$"
)
CLOCK_UNITS = ("h:mm", "h:mm:ss")
MOST_UNITS = 8  # With more, the words after the numbers are streets or names.
FEWEST_AMOUNTS = 3  # Two values make the same model as two levels, which keep their spelling.


@dataclass(frozen=True)
class Suffixes:
    """What follows the numbers of one column."""

    sizes: Counter[str]  # The cells that have each suffix, under its commonest spelling.
    bare: int  # The numbers with none, zeros aside.
    distinct: int  # At least this many different numbers have one.

    @classmethod
    def of(cls, chunks: Sequence[Chunk], counts: CellCounts, blanks: Sequence[str]) -> "Suffixes | None":
        """None unless the column's words are mostly numbers with one of a few suffixes."""
        if not counts.words or not _split(pa.array(list(counts.words.examples), TEXT))[1].drop_null():
            return None
        spellings, distinct = Counter[str](), set[str]()
        for chunk in chunks:
            if (array := chunk()).type == TEXT:
                text, index = distinct_cells(array, blanks)
                numbers, suffixes = _split(text)
                distinct.update(numbers.filter(suffixes.is_valid())[:100].to_pylist())
                found = pc.value_counts(suffixes.take(index).drop_null()).flatten()
                spellings.update(dict(zip(*(part.to_pylist() for part in found), strict=True)))
            if len(spellings) > 4 * MOST_UNITS:
                return None
        usual, sizes = dict[str, str](), Counter[str]()
        for spelling, size in spellings.most_common():
            sizes[usual.setdefault(unit_key(spelling), spelling)] += size
        if len(sizes) > MOST_UNITS or 2 * (sizes.total() + counts.numbers.count) < counts.filled:
            return None
        return cls(sizes, counts.numbers.count - counts.zeros, len(distinct)) if sizes else None

    @property
    def are_flags(self) -> bool:
        """Flags mark some of the numbers, whereas a unit follows them all."""
        if self.bare:
            return all(map(is_flag, self.sizes))
        return len(self.sizes) > 1 and all(map(FLAG.fullmatch, self.sizes))

    @property
    def unit(self) -> str | None:
        """The unit of the column, if it has just one but for a few strays."""
        unit, size = self.sizes.most_common(1)[0]
        total = self.sizes.total()
        # A unit that is seldom written may be written because it differs, and 5k is not 5.
        unlike_bare = self.bare > size or MULTIPLIER.fullmatch(unit_key(unit)) or unit in CLOCK_UNITS
        return None if total - size > MOST_STRAYS * total or (self.bare and unlike_bare) else unit

    @property
    def are_amounts(self) -> bool:
        """Whether there are too many different values for labels, as 36 months and 60 months are."""
        is_clock = not self.sizes.keys().isdisjoint(CLOCK_UNITS)
        return self.distinct >= (MOST_STEPS_IN_A_SCALE + 1 if is_clock else FEWEST_AMOUNTS)

    def __str__(self) -> str:
        sizes = [f"{suffix!r} in {size:,}" for suffix, size in self.sizes.most_common()]
        return ", ".join(sizes + [f"none in {self.bare:,}"] * bool(self.bare))


def is_flag(suffix: str) -> bool:
    return bool(FLAG.fullmatch(suffix) or FLAG_OR_UNIT.fullmatch(suffix))


def without_suffix(
    chunks: Sequence[Chunk], unit: str | None, flags: bool, blanks: Collection[str], spool: Spool
) -> list[Chunk]:
    """The column with this unit, or its flags, taken off. Cells in any other unit stay as they are."""

    def stripped(array: pa.Array) -> pa.Array:
        text, index = distinct_cells(array, list(blanks))
        numbers, suffixes = _split(text)
        known = [
            suffix
            for suffix in suffixes.drop_null().unique().to_pylist()
            if (unit and unit_key(suffix) == unit_key(unit)) or (flags and is_flag(suffix))
        ]
        return pc.if_else(among(suffixes, known), numbers, text).take(index)

    return [spool.keep(stripped(array)) if (array := chunk()).type == TEXT else chunk for chunk in chunks]


def _split(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each cell's number and its suffix, which is null where the cell is anything else."""
    numbers, suffixes = pc.extract_regex(text, SUFFIXED).flatten()
    is_other = matches(text, LABEL) | among(pc.utf8_rtrim(pc.utf8_lower(suffixes), "."), list(NOT_UNITS))
    # 12 EUR is a number already.
    fits = Numerals.of(numbers).valid & ~Numerals.of(text).valid & ~is_other
    suffixes = pc.if_else(fits, suffixes, pa.scalar(None, TEXT))
    clocks = pc.extract_regex(text, CLOCK)
    if (is_clock := as_mask(clocks.is_valid())).any():
        parts = [part.fill_null("") for part in clocks.flatten()]
        days, hours, minutes, seconds = map(digits_as_integers, parts[:4])
        ticks = (((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 10**6
        ticks += digits_as_integers(pc.utf8_rpad(parts[4], 6, "0"))
        # Written with an exponent, the seconds read the same under either decimal mark.
        written = pc.replace_substring_regex(pa.array(ticks).cast(TEXT), r"(\d)$", r"\1e-6")
        units = pa.array(CLOCK_UNITS, TEXT).take(matches(parts[3], r"\d").astype(np.int8))
        numbers, suffixes = pc.if_else(is_clock, written, numbers), pc.if_else(is_clock, units, suffixes)
    return numbers, suffixes


def unit_key(unit: str) -> str:
    """What the spellings of one unit share: CC and cc, year and years, but not mW and MW or Mb and MB."""
    unit = unit.replace(".", "").replace(" ", "").replace("²", "2").replace("³", "3")
    if re.fullmatch(r"[mM][A-Z]?[A-Za-z]?z?|[kKGT][bB]", unit) and unit.lower() not in ("ml", "mm", "mi"):
        return unit[0].replace("K", "k") + unit[1:]
    return (
        unit.casefold().removesuffix("s")
        if len(unit) > 2 and not re.search(":|ss$", unit, re.I)
        else unit.casefold()
    )
