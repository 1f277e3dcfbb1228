"""Decides whether case tells a column's values apart, as in AA, Aa and aa, or is only how they were typed."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from foldwise.core.data.spellings import TRUTHS
from foldwise.reading.parsing.words import level_key
from foldwise.reading.spool import Chunk

FEWEST_IDENTIFIERS = 21  # Fewer words than this may never repeat by chance.
FEWEST_CASE_PATTERNS = 4  # One or two may be a house style, as in CustID0017.
MOST_LETTERS_IN_A_SYMBOL = 2
ANSWERS = frozenset({*TRUTHS, "y", "n"})
FEWEST_ROWS_TESTED = 5  # Of each spelling. With fewer, the G statistic runs high by chance.
MOST_CLASSES_TESTED = 12
MOST_ROWS_TESTED = 200_000
CHANCE_MARGIN = 25  # With one degree of freedom, chance passes it once in five million tables.
LEAST_G_PER_ROW = 0.02  # This is about the share of the target's variance that the spellings explain.


def are_mixed_case_ids(values: Collection[str]) -> bool:
    """Return whether these distinct values are identifiers in which case is part of the code.

    Most of those have capitals where no typist would put them. Either many differ in nothing else, or all
    have one length and the capitals move about.
    """
    if len(values) < FEWEST_IDENTIFIERS:
        return False
    odd = [value for value in values if " " not in value and _has_odd_case(value)]
    if 2 * len(odd) <= len(values):
        return False
    n_twins = sum(size > 1 for size in Counter(map(str.casefold, odd)).values())
    patterns = {tuple(map(str.isupper, value)) for value in odd}
    has_one_length = len(set(map(len, values))) == 1
    return n_twins >= FEWEST_IDENTIFIERS or (has_one_length and len(patterns) >= FEWEST_CASE_PATTERNS)


def doubtful_spellings(
    sizes: Counter[str], spellings: Mapping[str, str], names_entities: bool
) -> dict[str, str]:
    """Return the common spellings whose case may matter, each with the level into which it would be merged.

    `sizes` counts the rows of each spelling, and `spellings` maps the rarer ones to their level. North and
    NORTH are one word, unless the column `names_entities`. But A and a, or AaBb and AAbb, may be two symbols.
    """
    alike: dict[str, list[str]] = {}
    for spelling, level in spellings.items():
        if spelling.casefold() == level.casefold() and sizes[spelling] >= FEWEST_ROWS_TESTED:
            alike.setdefault(level, [level]).append(spelling)
    return {
        spelling: level
        for level, group in alike.items()
        if names_entities or _is_symbol(level) or any(map(_has_odd_case, group))
        for spelling in group
    }


def outcome_tells_apart(
    cells: Sequence[Chunk],
    doubtful: Mapping[str, str],
    outcome: Sequence[Chunk],
    times: Sequence[Sequence[Chunk]],
) -> bool:
    """Return whether rows that differ only in the case of their `cells` clearly differ in their outcome.

    The evidence must be so strong that chance, and so the rows that a fold holds out, play no part in it.
    """
    rows = pd.DataFrame({"spelling": _sampled(cells), "outcome": _sampled(outcome)}).dropna()
    rows = rows.assign(level=rows["spelling"].map(doubtful)).dropna()
    for time in times:
        # A spelling that takes over from another shows a new export, and the outcome may have moved since.
        spans = rows.assign(time=_sampled(time)).groupby(["level", "spelling"])["time"].agg(["min", "max"])
        overlaps = spans["min"].groupby("level").max() <= spans["max"].groupby("level").min()
        rows = rows[rows["level"].isin(overlaps.index[overlaps])]
    if rows["outcome"].dtype.kind == "f" and rows["outcome"].nunique() > MOST_CLASSES_TESTED:
        rows["outcome"] = np.ceil(4 * rows["outcome"].rank(pct=True))
    if rows["level"].nunique() >= FEWEST_IDENTIFIERS:
        # Where capitals go with the outcome in all levels alike, they mark the system that wrote the row.
        styles = rows.assign(level="", spelling=rows["spelling"].map(str.isupper))
        if _spellings_differ(styles):
            return False
    return _spellings_differ(rows)


def _spellings_differ(rows: pd.DataFrame) -> bool:
    """Return whether, within levels, the outcome's class depends on the spelling, by a G-test."""

    def n_alike(*keys: str) -> pd.Series:
        return rows.groupby(list(keys))["level"].transform("size")

    expected = n_alike("spelling") * n_alike("level", "outcome") / n_alike("level")
    statistic = 2 * np.log(n_alike("spelling", "outcome") / expected).sum()
    degrees_of_freedom = (rows.groupby("level")[["spelling", "outcome"]].nunique() - 1).prod(axis=1).sum()
    return bool(statistic > max(2 * degrees_of_freedom + CHANCE_MARGIN, LEAST_G_PER_ROW * len(rows)))


def _sampled(chunks: Sequence[Chunk]) -> pd.Series:
    """Return a column's values or, if they are very many, a seeded sample that is the same in each column."""
    values = pa.chunked_array([chunk() for chunk in chunks])
    if len(values) > MOST_ROWS_TESTED:
        values = values.take(np.random.default_rng(0).choice(len(values), MOST_ROWS_TESTED, replace=False))
    return values.to_pandas()


def _is_symbol(level: str) -> bool:
    return sum(map(str.isalpha, level)) <= MOST_LETTERS_IN_A_SYMBOL and level_key(level) not in ANSWERS


def _has_odd_case(value: str) -> bool:
    """Return whether some word of the value is neither in small letters, nor in capitals, nor capitalised."""
    if value.islower() or value.isupper():
        return False
    words = re.findall(r"[^\W_]+", value)
    return any(word not in (word.lower(), word.upper(), word.capitalize(), word.title()) for word in words)
