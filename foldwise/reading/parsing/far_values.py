"""Finds the values that lie far from the rest of their column: placeholders for a blank, and wild cells."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from foldwise.core.wording import counted
from foldwise.reading.parsing.blanks import blank_flag
from foldwise.reading.spool import Chunk

MOST_AT_ONE_END = 4  # Such as -9, -8 and -7 for three kinds of no answer.
TAIL = 30
MANY_VALUES = 20
# Gaps to the nearest other value, in ranges of the other values.
FAR = 1
VERY_FAR = 3
WILD = 50
# Among few values, the gap must dwarf theirs too, or the doses 1, 10, 100 and 1000 would qualify.
TIMES_THE_WIDEST_GAP = 15
# A real value may repeat far out too, as a big city's does. One that looks typed needs a smaller gap.
MADE_UP = re.compile(r"-\d0+\.0|-?(?:9[9.]*[5-9]|([1-8])\1{2,})(?:\.0)?")
NINES = [10.0**digits - 1 for digits in range(2, 10)]
# These need less evidence than other values: they are pointed out even in one row of a short column.
CUSTOMARY = frozenset({-9.0, -99.9, -999.9, 999.9, -999.25, *NINES, *(-code for code in NINES)})


def far_values(name: str, chunks: Sequence[Chunk], sample: np.ndarray) -> list[str]:
    """`sample` holds some of the column's values and both its extremes. Most columns need no more."""
    values = np.unique(sample)
    if _is_compact(values) or not any(_far(values, lambda _: MANY_VALUES)):
        return []
    sizes = Counter[float]()
    for chunk in chunks:
        numbers = chunk().to_numpy()
        found, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
        ends = slice(None) if len(found) <= 2 * TAIL else np.r_[:TAIL, -TAIL:0]
        sizes.update(dict(zip(found[ends].tolist(), counts[ends].tolist(), strict=True)))
    values = np.union1d(values, list(sizes))
    far = sorted({value for group in _far(values, sizes.__getitem__) for value in group})
    rest = values[~np.isin(values, far)]
    advice = [_advice(name, value, sizes[value], rest) for value in far]
    if sum(sizes[value] > 1 for value in far) > 1:
        advice[-1] += " Blanks all share one effect. To give each code its own, use --model additive instead."
    return advice


def _is_compact(values: np.ndarray) -> bool:
    """A quick way to rule out most columns: their ends add less than the range of the inner values."""
    if len(values) < MANY_VALUES or values[0] < 0 <= values[MOST_AT_ONE_END]:
        return False
    low, inner_low, inner_high, high = values[[0, MOST_AT_ONE_END, -1 - MOST_AT_ONE_END, -1]].tolist()
    return bool(max(inner_low - low, high - inner_high) <= FAR * (inner_high - inner_low))


def _far(values: np.ndarray, size_of: Callable[[float], int]) -> Iterator[list[float]]:
    """Each group of the lowest or the highest of these distinct values that stands apart from the rest."""
    most = min(MOST_AT_ONE_END, len(values) - 2)
    for n_low in range(most + 1):
        for n_high in range(min(most, len(values) - 2 - n_low) + 1):
            rest = values[n_low : len(values) - n_high]
            groups = [
                group.tolist() for group in (values[:n_low], values[len(values) - n_high :]) if len(group)
            ]
            if groups and all(
                _stands_apart(value, size_of(value), rest) for group in groups for value in group
            ):
                yield from groups


def _stands_apart(value: float, size: int, rest: np.ndarray) -> bool:
    low = float(rest[0])
    high = float(rest[-1])
    gap = max(low - value, value - high)
    width = high - low
    if value == 0:  # Nothing spent, or nothing owed.
        return False
    if value in CUSTOMARY and (gap > VERY_FAR * width or value < 0 <= low):
        return True
    many = len(rest) >= MANY_VALUES
    if size < 3:
        return (many and gap > WILD * width) or (value == -1 and low > 0 and len(rest) > 10)
    # A negative round number among amounts that are never negative.
    is_negative = value < 0 <= low and value == round(value) and (value < -4 or low > 0)
    if is_negative and len(rest) > 10 and gap > 3 * np.diff(rest[:6]).mean():
        return True
    if many:
        return gap > (FAR if size >= 5 and MADE_UP.fullmatch(repr(value)) else VERY_FAR) * width
    return len(rest) > 2 and gap > max(VERY_FAR * width, TIMES_THE_WIDEST_GAP * np.diff(rest).max())


def _advice(name: str, value: float, size: int, rest: np.ndarray) -> str:
    code = repr(value).removesuffix(".0")
    # A value that another column could well hold is blanked in this one alone.
    flag = f"--read blanks={code}" if value <= -99 or value >= 9_999 else blank_flag(name, code)
    meaning = "a code for missing" if size > 1 else "an error or a code for missing, correct it or"
    return (
        f"holds {code} in {counted(size, 'row')}, far from its other values, which run from "
        f"{rest[0]:.6g} to {rest[-1]:.6g}. If that is {meaning}{',' * (size > 1)} add {flag}."
    )
