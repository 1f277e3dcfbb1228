"""Measures a typed column: its blanks, distinct values, mean and digest."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128

from foldwise.core.data.roles import named_like_an_id
from foldwise.core.data.words import UNSPACED_SCRIPTS
from foldwise.core.table import ROUNDING, Column
from foldwise.reading.arrays import matches, text_bytes
from foldwise.reading.parsing.centuries import first_year_around
from foldwise.reading.parsing.dates import distinct_years
from foldwise.reading.parsing.far_values import far_values
from foldwise.reading.parsing.kinds import kind_flag
from foldwise.reading.parsing.subtotals import TOTAL_LEVEL
from foldwise.reading.parsing.words import EMAIL
from foldwise.reading.spool import Chunk, in_runs

# Sums and digests are taken over runs of one length, so that they do not depend on the source's format.
RUN_LENGTH = 2**16
MOST_DISTINCT_COUNTED = 100
YEARS = range(1002, 2200)
SPREADSHEET_DAYS = (36_526, 49_310)  # These are the days from 2000 to 2035.
SAMPLED = 512  # About this many values are sampled from each run.
MEASURE_OF_TIME = re.compile(r"(?i)\bage\b|day|week|month|year|period|time|hour")

SUBTOTAL = r"^(?i:(?:grand )?totals?:?|(?:.{1,30} )?sub[- ]?totals?\b.{0,30})$|^.{1,30} Total$"
UNSPACED_PROSE = f"[{UNSPACED_SCRIPTS}]{{4}}"
MOST_TOTAL_LABELS = 3
FEWEST_VALUES_IN_FREE_TEXT = 20
FEWEST_WORDS_IN_A_SENTENCE = 5


@dataclass(frozen=True)
class MeasuredColumn:
    """A column's description and the digest of its values, with any warnings about those values."""

    column: Column
    digest: bytes
    advice: list[str] = field(default_factory=list)  # Warnings about its values, each to follow its name.
    names_totals: bool = False  # Some of its words are labels such as "East Total".
    total_labels: tuple[str, ...] = ()  # Its levels, such as "All", that may stand for all the others.
    far_values: dict[float, str] = field(default_factory=dict)  # Each with its warning, worded like `advice`.

    def with_facts(self, **facts: Any) -> "MeasuredColumn":
        """Return a copy with these fields set on its column, for facts that the values do not show."""
        return replace(self, column=replace(self.column, **facts))


class DistinctCounter:
    """Counts different values at eight bytes each, however long they are."""

    def __init__(self) -> None:
        self._hashes: list[np.ndarray] = []

    def add(self, values: np.ndarray) -> None:
        self._hashes.append(pd.util.hash_array(values, categorize=False))

    def count(self) -> int:
        hashes = np.concatenate([np.empty(0, np.uint64), *self._hashes])
        hashes.sort()
        return int(np.count_nonzero(hashes[1:] != hashes[:-1])) + bool(len(hashes))


def measure_numbers(name: str, chunks: Sequence[Chunk]) -> MeasuredColumn:
    """Return the description and the digest of a numeric column, with warnings about suspect values."""
    digest = xxh3_128()
    distinct_values = set[float]()
    steps = _Steps()
    id_counter = DistinctCounter() if named_like_an_id(name) else None
    sums: list[float] = []
    samples: list[np.ndarray] = []
    n_rows = 0
    filled = 0
    whole = True
    for run in in_runs(chunks, RUN_LENGTH):
        values = run.to_numpy()
        digest.update(values)
        n_rows += len(values)
        blank = np.isnan(values)
        if blank.any():
            values = values[~blank]
        if not len(values):
            continue
        filled += len(values)
        # Scaling by a power of two is exact, and keeps a sum of huge values finite.
        with np.errstate(over="ignore", invalid="ignore"):
            total = values.sum()
        sums.append(total / 2**64 if math.isfinite(total) else (values / 2**64).sum())
        whole = whole and all(np.array_equal(part, np.floor(part)) for part in (values[:9], values))
        _collect_distinct(distinct_values, values)
        if whole:
            steps.add(values)
            if id_counter:
                id_counter.add(pd.unique(values))
        samples.append(np.append(values[:: len(values) // SAMPLED + 1], [values.min(), values.max()]))
    if not filled:
        return MeasuredColumn(Column(name, "numeric", n_rows, 0), digest.digest())
    sample = np.concatenate(samples)
    low = float(sample.min())
    high = float(sample.max())
    are_years = whole and int(low) in YEARS and int(high) + 1 in YEARS
    column = Column(
        name,
        "numeric",
        missing=n_rows - filled,
        distinct=id_counter.count()
        if id_counter and whole
        else min(len(distinct_values), MOST_DISTINCT_COUNTED + 1),
        mean=math.fsum(sums) / filled * 2**64,
        whole=whole,
        counter=whole and not are_years and _is_counter(name, steps.single_share(n_rows), low),
        low=low,
        high=high,
        only_rounding=(not whole or max(-low, high) > 2**53)
        and _differ_by_rounding(distinct_values, low, high),
    )
    far = {} if column.only_rounding else far_values(name, chunks, sample)
    advice = []
    if whole and len(distinct_values) > 10 and SPREADSHEET_DAYS[0] <= low <= high <= SPREADSHEET_DAYS[1]:
        advice.append(
            "is read as numbers, but they all look like a spreadsheet's serial numbers for dates. "
            f"If they are dates, add {kind_flag(name, 'date')}."
        )
    return MeasuredColumn(column, digest.digest(), advice, far_values=far)


class _Steps:
    """A count of the steps between consecutive whole numbers, kept for as long as they all go one way."""

    def __init__(self) -> None:
        self._last = np.empty(0)
        self._directions: set[bool] = set()
        self._single = 0
        self._repeats = 0

    def add(self, values: np.ndarray) -> None:
        for part in (values[:9], values[9:]):
            if len(self._directions) < 2 and len(part):
                with np.errstate(over="ignore"):
                    steps = np.diff(part, prepend=self._last)
                self._directions.update(np.unique(steps[steps != 0] > 0).tolist())
                self._single += int(np.count_nonzero(np.abs(steps) == 1))
                self._repeats += int(np.count_nonzero(steps == 0))
                self._last = part[-1:]

    def single_share(self, n_rows: int) -> float:
        """Return the share of steps that are of size 1, or 0 if the numbers do not all go one way.

        It is also 0 if the numbers often repeat, as those of customers with several rows do.
        """
        counts_rows = len(self._directions) == 1 and self._repeats <= 0.02 * n_rows
        return self._single / (n_rows - 1) if counts_rows else 0.0


def _is_counter(name: str, single_steps: float, low: float) -> bool:
    """Return whether the column numbers the rows, even if some were deleted, repeated or left blank."""
    if single_steps == 1 or MEASURE_OF_TIME.search(name):
        return single_steps == 1
    # A table sorted by a whole measurement has mostly single steps too, but seldom starts at 0 or 1.
    return single_steps >= (0.6 if 0 <= low <= 3 else 0.95)


def _differ_by_rounding(few: set[float], low: float, high: float) -> bool:
    """Return whether the values are one number that was rounded in different ways, as p * 0.19 / p is."""
    size = max(-low, high)
    spread = high - low
    if spread <= ROUNDING * size or len(few) > MOST_DISTINCT_COUNTED:
        return 0 < spread <= ROUNDING * size
    values = np.array(list(few))
    # A sum that should be zero leaves small multiples of the last binary digit of what was summed.
    if 1e-25 < size < 1e-9:
        return bool((values * 2.0 ** (12 - math.frexp(size)[1]) % 1 == 0).all())
    if spread <= 4 * 2.0**-23 * size < 1e30 and (values.astype(np.float32) == values).all():
        return len(few) <= 5
    # Cancellation, as in p + 0.19 - p, leaves a larger error, in digits that no measurement has.
    return spread <= 1e-11 * size and size < 1e6 and any(float(f"{value:.15g}") != value for value in few)


def _collect_distinct(few: set[float], values: np.ndarray) -> None:
    """Add the distinct values to `few`, until it holds more than MOST_DISTINCT_COUNTED."""
    for part in (values[: 2 * MOST_DISTINCT_COUNTED], values):
        if len(few) <= MOST_DISTINCT_COUNTED:
            few.update(pd.unique(part)[: MOST_DISTINCT_COUNTED + 1].tolist())


def measure_dates(name: str, chunks: Sequence[Chunk]) -> MeasuredColumn:
    """Return the description and the digest of a column of dates."""
    digest = xxh3_128()
    distinct_values = set[float]()
    missing = 0
    years: set[int] = set()
    for run in in_runs(chunks, RUN_LENGTH):
        ticks = run.to_numpy(zero_copy_only=False).view(np.int64)
        digest.update(ticks)
        missing += run.null_count
        moments = run.drop_null().to_numpy()
        _collect_distinct(distinct_values, moments.view(np.int64))
        years.update(distinct_years(moments))
    distinct = min(len(distinct_values), MOST_DISTINCT_COUNTED + 1)
    column = Column(name, "date", missing, distinct, first_year=first_year_around(years))
    return MeasuredColumn(column, digest.digest())


def measure_words(name: str, chunks: Sequence[Chunk]) -> MeasuredColumn:
    """Return the description and the digest of a column of words.

    Its kind is "category", unless its values never repeat, or are e-mail addresses or free text.
    """
    digest = xxh3_128()
    distinct = DistinctCounter()
    missing = 0
    filled = 0
    spaced = 0
    unspaced = 0
    emails = 0
    sentences = 0
    totals: list[str] = []
    labels: set[str] = set()
    for run in in_runs(chunks, RUN_LENGTH):
        digest.update(pc.binary_length(run).fill_null(-1).to_numpy())
        digest.update(text_bytes(run.drop_null()))
        missing += run.null_count
        filled += len(run) - run.null_count
        levels, counts = pc.value_counts(run.drop_null()).flatten()
        counts = counts.to_numpy()
        distinct.add(levels.to_numpy(zero_copy_only=False))
        spaced += counts[matches(levels, r"\s")].sum()
        unspaced += counts[matches(levels, UNSPACED_PROSE)].sum()
        emails += counts[matches(levels, EMAIL)].sum()
        totals += levels.filter(matches(levels, SUBTOTAL))[:1].to_pylist()
        labels.update(levels.filter(matches(levels, TOTAL_LEVEL)).to_pylist())
        sentences += _count_rare_sentences(levels, counts)
    n_levels = distinct.count()
    spaces = bool(2 * spaced > filled)
    addresses = bool(2 * emails > filled)
    is_free_text = spaces and (
        n_levels > max(filled / 2, FEWEST_VALUES_IN_FREE_TEXT)
        or min(sentences, n_levels) >= max(3, n_levels / 4)
    )
    is_text = n_levels == filled > 1 or addresses or is_free_text
    column = Column(
        name,
        "text" if is_text else "category",
        missing,
        n_levels,
        spaces=spaces,
        unspaced=bool(2 * unspaced > filled),
        emails=addresses,
    )
    advice = [
        f"holds {level!r}. If such rows sum other rows, leave them out with --query." for level in totals[:1]
    ]
    return MeasuredColumn(
        column, digest.digest(), advice, bool(totals), tuple(sorted(labels, key=len)[:MOST_TOTAL_LABELS])
    )


def _count_rare_sentences(levels: pa.Array, counts: np.ndarray) -> int:
    """Return the number of long values that occur only once, which are a sign of free text.

    Fixed answers may be long too, but they repeat.
    """
    seen_once = levels.filter(counts == 1)
    return int(matches(seen_once, rf"(?:\S+\s+){{{FEWEST_WORDS_IN_A_SENTENCE - 1}}}\S").sum())
