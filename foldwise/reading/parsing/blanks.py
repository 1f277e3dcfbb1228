"""Which cells of one column are blanks: the user's own spellings, and words such as NA and None."""

import re
import shlex
from collections.abc import Collection, Sequence

from foldwise.core.data.spellings import ABBREVIATED_BLANKS, BLANK_WORDS, TRUTHS
from foldwise.reading.parsing.cell_counts import CellCounts

REGION_COLUMN = re.compile(r"(?i)region|continent|territor|market|\bgeo")
REGION = re.compile(r"(?i)\b(?:europe|asia|africa|oceania|america|emea|apac|apj|latam|eu|anz)\b")
CODE_SHAPES = {"NA": "[A-Z]{2}", "Na": "[A-Z][a-z]?", "na": "[a-z]{2}"}


def blank_flag(name: str, value: str) -> str:
    return f"--read {shlex.quote(f'blanks={name}={value}')}"


def blank_words_of(name: str, counts: CellCounts, declared: bool, elsewhere: Collection[str]) -> set[str]:
    """The words that are blanks in a column of levels, judged by the other levels.

    `elsewhere` holds those that the source uses for a blank among numbers. They count only beside yes and
    no, where nothing in the column can tell a third answer from no answer.
    """
    levels = list(counts.words.examples)
    if not levels:
        return set(ABBREVIATED_BLANKS if declared or not counts.filled else BLANK_WORDS)
    if declared:
        return set()
    if all(level.casefold() in (*TRUTHS, "y", "n", "t", "f") for level in levels):
        return {*ABBREVIATED_BLANKS, *elsewhere}
    kept = {word for word, shape in CODE_SHAPES.items() if _most(levels, re.compile(f"^{shape}$"))}
    # NA is North America among regions that do not name it otherwise, if it is not far rarer than they are.
    regions = (REGION_COLUMN.search(name) or _most(levels, REGION)) and "north america" not in str(
        levels
    ).lower()
    if regions and 4 * counts.blank_words["NA"] * len(levels) >= counts.words.count:
        kept.add("NA")
    return set(ABBREVIATED_BLANKS) - kept


def _most(levels: Sequence[str], pattern: re.Pattern[str]) -> bool:
    return 2 * sum(bool(pattern.search(level)) for level in levels) >= len(levels)
