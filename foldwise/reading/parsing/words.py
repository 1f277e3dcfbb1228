"""Tidies text cells, and decides which are blanks and which spellings are the same level."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldwise.core.data.spellings import (
    INVISIBLE,
    NUMBER_AS_LEVEL,
    NUMBER_IN_A_CELL,
    ODD_SPACES,
    TRUTHS,
    ZERO_WIDTH_SPACES,
)
from foldwise.core.table import Column
from foldwise.reading.arrays import TEXT, among, blanked, interval_seconds, text_bytes
from foldwise.reading.parsing.code_pages import other_readings

EMAIL = r"^[^@\s]+@[^@\s]+\.[\pL]+$"
MOST_WORDS_THAT_HIDE_A_CODE_PAGE = 100  # A file with more that are not ASCII has shown its own.
FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
PLAIN_CHARACTERS = FULL_WIDTH | dict.fromkeys(map(ord, ZERO_WIDTH_SPACES), ord(" "))
# Models that took an INTERVAL for a category have levels such as this, and are given seconds to score.
STORED_INTERVAL = re.compile(r"MonthDayNano\(months=(-?\d+), days=(-?\d+), nanoseconds=(-?\d+)\)")


def tidied(text: pa.Array, blanks: Sequence[str] = ()) -> pa.Array:
    """Return the cells without invisible differences. Empty cells and the user's `blanks` become null."""
    data = text_bytes(text)
    if not data.isascii() or b"\0" in data:
        text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFC"), ODD_SPACES, " ")
        text = pc.utf8_trim(text, INVISIBLE + " ")
    if b"\r" in data:
        text = pc.replace_substring_regex(text, "\r\n?", "\n")
    text = pc.utf8_trim_whitespace(text)
    return blanked(text, among(text, ["", *(blank.strip() for blank in blanks)]))


def distinct_cells(text: pa.Array, blanks: Sequence[str]) -> tuple[pa.Array, np.ndarray]:
    """Return each distinct cell once, tidied, and an array of shape (n_rows,) that indexes into them."""
    encoded = pc.dictionary_encode(text, null_encoding="encode")
    return tidied(encoded.dictionary, blanks), encoded.indices.to_numpy()


def usual_spellings(counts: Mapping[str, int], fixed: Iterable[str] = ()) -> dict[str, str]:
    """Return a map from each other spelling of a level to its `fixed` spelling, or else its commonest.

    Spellings are the same level if they differ only in case, spacing, character width or a final full stop.
    """
    usual = {level_key(level): level for level in fixed}
    ranked = sorted(counts, key=lambda level: (-counts[level], level))
    spellings = {level: usual.setdefault(level_key(level), level) for level in ranked}
    return {level: spelling for level, spelling in spellings.items() if level != spelling}


def trained_spellings(levels: Iterable[str], trained: Sequence[str]) -> dict[str, str]:
    """Return a map from each new spelling of a trained level to the spelling that it had in training.

    For example, 1, 01, 1.0 and yes all match each other. A spelling that fits several levels is left out,
    unless `levels_by_number` settles it. So is one such as 1,000, whose comma may separate thousands.
    """
    spellings: dict[str, str] = {}
    unseen = set(levels).difference(trained)
    for key in (level_key, _number_key):
        known: dict[str, list[str]] = {}
        for level in trained:
            known.setdefault(key(level), []).append(level)
        for level in unseen.difference(spellings):
            matching = known.get(key(level), [])
            if len(matching) == 1 and not (key is _number_key and level[-4:-3] == ","):
                spellings[level] = matching[0]

    by_number = levels_by_number(trained) if len(spellings) < len(unseen) else {}
    for level in unseen.difference(spellings):
        digits = with_decimal_point(level)
        if re.fullmatch(NUMBER_IN_A_CELL, digits) and float(digits) in by_number:
            spellings[level] = by_number[float(digits)]
    return spellings


def levels_by_number(levels: Sequence[str]) -> dict[float, str]:
    """Return the level that each number stands for.

    The number 1 may stand for the level 1, 01, 1.0 or yes. If several levels share a number, the one that is
    written plainly gets it. If there is no such level, the number is left out.
    """
    candidates: dict[float, list[str]] = {}
    for level in levels:
        digits = TRUTHS.get(level.casefold(), level).replace(",", ".")
        if NUMBER_AS_LEVEL.fullmatch(digits) and abs(float(digits)) < 2**53:
            # Adding zero drops the sign of -0.
            candidates.setdefault(float(digits) + 0.0, []).append(level)
    codes = {code: alike[0] for code, alike in candidates.items() if len(alike) == 1}
    plain = {code: repr(code).removesuffix(".0") for code in candidates}
    return codes | {code: level for code, level in plain.items() if level in candidates[code]}


def with_decimal_point(cell: str) -> str:
    """Return the cell with a point for a decimal comma. In 1,000 the comma stays, as it may not be one."""
    return cell if cell[-4:-3] == "," else cell.replace(",", ".")


def garbled_spellings(levels: Iterable[str], trained: Sequence[str]) -> dict[str, str]:
    """Return a map from each level that was misread as Windows-1252 to the trained one that it spells."""
    known = set(trained)
    spellings = {}
    for level in levels:
        matching = other_readings(level).keys() & known
        if len(matching) == 1:
            spellings[level] = matching.pop()
    return spellings


def ungarbled_spellings(column: Column, trained: Sequence[str]) -> dict[str, str]:
    """Return a map from each text that training may have misread as one of its levels to that level."""
    doubtful = [level for level in trained if not level.isascii()]
    if column.assumed_encoding is False or len(doubtful) > MOST_WORDS_THAT_HIDE_A_CODE_PAGE:
        return {}
    pairs = [(reading, level) for level in doubtful for reading in other_readings(level)]
    n_levels = Counter(reading for reading, _ in pairs)
    taken = {*trained, *trained_spellings(n_levels, trained)} if pairs else set()
    return {reading: level for reading, level in pairs if n_levels[reading] == 1 and reading not in taken}


def respelt(text: pa.Array, spellings: Mapping[str, str]) -> pa.Array:
    """Return the text with each cell that is a key of `spellings` replaced by its value."""
    found = pc.index_in(text, pa.array(spellings.keys(), TEXT))
    return pc.coalesce(pa.array(spellings.values(), TEXT).take(found), text)


def level_key(level: str) -> str:
    """Return a key that ignores case, spacing, character width and a full stop after a final letter."""
    # `name_key` is not used, since its compatibility forms would make m² and m2 one level.
    key = " ".join(level.translate(PLAIN_CHARACTERS).casefold().split())
    return key[:-1] if key.endswith(".") and key[-2:-1].isalpha() else key


def _number_key(level: str) -> str:
    """Return a key under which equal numbers, truth values and stored intervals match."""
    interval = STORED_INTERVAL.fullmatch(level)
    if interval:
        months, days, nanoseconds = map(int, interval.groups())
        level = repr(interval_seconds(months, days, nanoseconds))
    key = level_key(level)
    number = NUMBER_AS_LEVEL.fullmatch(TRUTHS.get(key, level))
    if not number:
        return key
    sign, whole, fraction = number.groups("")
    return f"{sign}{whole}.{fraction}" if fraction or whole != "0" else "0."
