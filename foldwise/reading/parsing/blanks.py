"""Decides which cells of a column are blanks: the user's own spellings, and words such as NA and None."""

import re
import shlex
from collections.abc import Collection, Sequence

from foldwise.core.data.spellings import ABBREVIATED_BLANKS, BLANK_WORDS, TRUTHS
from foldwise.reading.parsing.cell_counts import CellCounts

REGION_COLUMN = re.compile(r"(?i)region|continent|territor|market|\bgeo")
REGION = re.compile(r"(?i)\b(?:europe|asia|africa|oceania|america|emea|apac|apj|latam|eu|anz)\b")
CODE_SHAPES = {"NA": "[A-Z]{2}", "Na": "[A-Z][a-z]?", "na": "[a-z]{2}"}


def blank_flag(name: str, value: str, table: str | None = None) -> str:
    """Return the command-line option that makes `value` a blank in the column `name`.

    `table` names the further table that has the column, if the source does not.
    """
    setting = f"blanks={name}={value}"
    return f"--table {shlex.quote(f'{table}.read.{setting}')}" if table else f"--read {shlex.quote(setting)}"


def blank_words_of(name: str, counts: CellCounts, declared: bool, elsewhere: Collection[str]) -> set[str]:
    """Return the words, such as NA, that are blanks in a categorical column, judged by its other levels.

    `declared` says that the column was asked for as a category or as text. `elsewhere` holds the words that
    the source uses for a blank in its numeric columns. They count only in a column of yes and no, where
    nothing in the column itself can tell a third answer from no answer.
    """
    levels = list(counts.words.examples)
    if not levels:
        return set(ABBREVIATED_BLANKS if declared or not counts.filled else BLANK_WORDS)
    if declared:
        return set()
    if all(level.casefold() in (*TRUTHS, "y", "n", "t", "f") for level in levels):
        return {*ABBREVIATED_BLANKS, *elsewhere}
    real_levels = {
        word for word, shape in CODE_SHAPES.items() if _mostly_match(levels, re.compile(f"^{shape}$"))
    }
    # NA is North America among regions that do not name it otherwise, if it is not far rarer than they are.
    may_be_north_america = (
        REGION_COLUMN.search(name) or _mostly_match(levels, REGION)
    ) and "north america" not in str(levels).lower()
    if may_be_north_america and 4 * counts.blank_words["NA"] * len(levels) >= counts.words.count:
        real_levels.add("NA")
    return set(ABBREVIATED_BLANKS) - real_levels


def _mostly_match(levels: Sequence[str], pattern: re.Pattern[str]) -> bool:
    """Return whether at least half of the levels match the pattern."""
    return 2 * sum(bool(pattern.search(level)) for level in levels) >= len(levels)
