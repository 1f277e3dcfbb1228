"""Measures a typed column: its blanks, distinct values, mean and digest."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128

from foldwise.core.data.roles import named_like_an_id
from foldwise.core.table import Column, Note
from foldwise.core.wording import counted
from foldwise.reading.arrays import matches, text_bytes
from foldwise.reading.parsing.kinds import kind_flag
from foldwise.reading.parsing.words import EMAIL
from foldwise.reading.spool import Chunk, in_runs

# Sums and digests are taken over runs of one length, so that they do not depend on the source's format.
RUN = 2**16
MOST_DISTINCT_COUNTED = 100
YEARS = range(1002, 2200)
SPREADSHEET_DAYS = (36_526, 49_310)  # From 2000 to 2035.
NINES = [10.0**digits - 1 for digits in range(2, 10)]
CODES_FOR_MISSING = frozenset({-1.0, -9.0, -99.9, -999.9, 999.9, -999.25, *NINES, *(-code for code in NINES)})

SUBTOTAL = r"^(?i:(?:grand |sub[- ]?)?totals?:?)$|^.{1,30} Total$"
FEWEST_VALUES_IN_FREE_TEXT = 20
FEWEST_WORDS_IN_A_SENTENCE = 5


@dataclass(frozen=True)
class Measured:
    column: Column
    digest: bytes
    advice: list[Note] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)


class Distinct:
    """Counts different values at eight bytes each, however long they are."""

    def __init__(self) -> None:
        self._hashes: list[np.ndarray] = []

    def add(self, values: np.ndarray) -> None:
        self._hashes.append(pd.util.hash_array(values, categorize=False))

    def count(self) -> int:
        hashes = np.concatenate([np.empty(0, np.uint64), *self._hashes])
        hashes.sort()
        return int(np.count_nonzero(hashes[1:] != hashes[:-1])) + bool(len(hashes))


def measure_numbers(name: str, chunks: Sequence[Chunk]) -> Measured:
    digest, few, codes = xxh3_128(), set[float](), Counter[float]()
    exact = Distinct() if named_like_an_id(name) else None
    sums: list[float] = []
    n_rows = filled = 0
    low, high, first = math.inf, -math.inf, math.nan  # The range leaves out codes for missing.
    whole = counter = True
    for run in in_runs(chunks, RUN):
        values = run.to_numpy()
        digest.update(values)
        first = first if n_rows else values[0]
        counter = counter and all(
            np.array_equal(part, first + np.arange(n_rows, n_rows + len(part)))
            for part in (values[:9], values)
        )
        n_rows += len(values)
        if (blank := np.isnan(values)).any():
            values = values[~blank]
        if not len(values):
            continue
        filled += len(values)
        # Scaling by a power of two is exact, and keeps a sum of huge values finite.
        with np.errstate(over="ignore", invalid="ignore"):
            total = values.sum()
        sums.append(total / 2**64 if math.isfinite(total) else (values / 2**64).sum())
        whole = whole and all(np.array_equal(part, np.floor(part)) for part in (values[:9], values))
        _note_distinct(few, values)
        if exact and whole:
            exact.add(pd.unique(values))
        ends = values.min(), values.max()
        if suspects := CODES_FOR_MISSING.intersection(ends):
            codes.update({float(code): np.count_nonzero(values == code) for code in suspects})
            values = values[~np.isin(values, list(suspects))]
            ends = values.min(initial=math.inf), values.max(initial=-math.inf)
        low, high = min(low, float(ends[0])), max(high, float(ends[1]))
    column = Column(
        name,
        "numeric",
        missing=n_rows - filled,
        distinct=exact.count() if exact and whole else min(len(few), MOST_DISTINCT_COUNTED + 1),
        mean=math.fsum(sums) / filled * 2**64 if filled else None,
        whole=whole and filled > 0,
        counter=counter
        and whole
        and n_rows > 1
        and not (int(first) in YEARS and int(first) + n_rows in YEARS),
    )
    notes = [
        _code_for_missing(name, code, count)
        for code, count in sorted(codes.items())
        if _stands_apart(code, low, high, len(few))
    ]
    if whole and len(few) > 10 and SPREADSHEET_DAYS[0] <= low <= high <= SPREADSHEET_DAYS[1]:
        notes.append(_days_of_a_spreadsheet(name))
    return Measured(column, digest.digest(), notes)


def _note_distinct(few: set[float], values: np.ndarray) -> None:
    for part in (values[: 2 * MOST_DISTINCT_COUNTED], values):
        if len(few) <= MOST_DISTINCT_COUNTED:
            few.update(pd.unique(part)[: MOST_DISTINCT_COUNTED + 1].tolist())


def _stands_apart(code: float, low: float, high: float, distinct: int) -> bool:
    if not low < high:
        return False
    if code < 0 <= low and (code < -1 or (low > 0 and distinct > 10)):
        return True
    return max(low - code, code - high) > 3 * (high - low)


def _code_for_missing(name: str, code: float, count: int) -> Note:
    return Note(
        f"Column {name!r} holds {code:.10g} in {counted(count, 'row')}, far from all its other values. "
        f"If that is a code for missing, add --read blanks={code:.10g}.",
        name,
        warning=True,
    )


def _days_of_a_spreadsheet(name: str) -> Note:
    return Note(
        f"Column {name!r} is read as numbers, but they all look like a spreadsheet's count of days. "
        f"If they are dates, add {kind_flag(name, 'date')}.",
        name,
        warning=True,
    )


def measure_dates(name: str, chunks: Sequence[Chunk]) -> Measured:
    digest, few, missing = xxh3_128(), set[float](), 0
    for run in in_runs(chunks, RUN):
        ticks = run.to_numpy(zero_copy_only=False).view(np.int64)
        digest.update(ticks)
        missing += run.null_count
        _note_distinct(few, run.drop_null().to_numpy().view(np.int64))
    return Measured(Column(name, "date", missing, min(len(few), MOST_DISTINCT_COUNTED + 1)), digest.digest())


def measure_words(name: str, chunks: Sequence[Chunk]) -> Measured:
    """A category, unless its values never repeat, or are e-mail addresses or free text."""
    digest, distinct = xxh3_128(), Distinct()
    missing = filled = spaced = emails = sentences = 0
    totals: list[str] = []
    for run in in_runs(chunks, RUN):
        digest.update(pc.binary_length(run).fill_null(-1).to_numpy())
        digest.update(text_bytes(run.drop_null()))
        missing += run.null_count
        filled += len(run) - run.null_count
        levels, counts = pc.value_counts(run.drop_null()).flatten()
        counts = counts.to_numpy()
        distinct.add(levels.to_numpy(zero_copy_only=False))
        spaced += counts[matches(levels, r"\s")].sum()
        emails += counts[matches(levels, EMAIL)].sum()
        totals += levels.filter(matches(levels, SUBTOTAL))[:1].to_pylist()
        sentences += _count_rare_sentences(levels, counts)
    n_levels = distinct.count()
    spaces, addresses = bool(2 * spaced > filled), bool(2 * emails > filled)
    free = spaces and (
        n_levels > max(filled / 2, FEWEST_VALUES_IN_FREE_TEXT)
        or min(sentences, n_levels) >= max(3, n_levels / 4)
    )
    is_text = n_levels == filled > 1 or addresses or free
    column = Column(
        name, "text" if is_text else "category", missing, n_levels, spaces=spaces, emails=addresses
    )
    return Measured(column, digest.digest(), [_subtotals(name, level) for level in totals[:1]])


def _subtotals(name: str, level: str) -> Note:
    return Note(
        f"Column {name!r} holds {level!r}. If such rows sum other rows, leave them out with --query.",
        name,
        warning=True,
    )


def _count_rare_sentences(levels: pa.Array, counts: np.ndarray) -> int:
    """Long values that occur once, which mark free text. Fixed answers may be long too, but they repeat."""
    return int(
        matches(levels.filter(counts == 1), rf"(?:\S+\s+){{{FEWEST_WORDS_IN_A_SENTENCE - 1}}}\S").sum()
    )
