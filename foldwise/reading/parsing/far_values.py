"""Finds the values that lie far from the rest of their column: placeholders for a blank, and wild cells."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from foldwise.core.data.missing_codes import (
    MANY_VALUES,
    MOST_AT_ONE_END,
    TIMES_THE_WIDEST_GAP,
    count_outer_values,
)
from foldwise.core.wording import counted
from foldwise.reading.parsing.blanks import blank_flag
from foldwise.reading.spool import Chunk

# These limits are gaps to the nearest other value, as multiples of the range of the other values.
FAR = 1
VERY_FAR = 3
EXTREMELY_FAR = 50
# A real value may repeat far out too, as a big city's does. One that looks typed needs a smaller gap.
SENTINEL_PATTERN = re.compile(r"-\d0+\.0|-?(?:9[9.]*[5-9]|([1-8])\1{2,})(?:\.0)?")
NINES = [10.0**digits - 1 for digits in range(2, 10)]
# These need less evidence than other values: they are pointed out even in one row of a short column.
COMMON_SENTINELS = frozenset({-9.0, -99.9, -999.9, 999.9, -999.25, *NINES, *(-code for code in NINES)})


def far_values(name: str, chunks: Sequence[Chunk], sample: np.ndarray) -> dict[float, str]:
    """Return a warning for each value that lies far from the rest of a numeric column.

    `sample` has shape (n_sampled,), and holds some of the column's values and both its extremes. The chunks
    are read only if the sample shows a candidate, which in most columns it does not.
    """
    values = np.unique(sample)
    if _is_compact(values) or not any(_far_groups(values, lambda _: MANY_VALUES)):
        return {}
    sizes = Counter[float]()
    for chunk in chunks:
        sizes.update(count_outer_values(chunk().to_numpy()))
    values = np.union1d(values, list(sizes))
    far = sorted({value for group in _far_groups(values, sizes.__getitem__) for value in group})
    rest = values[~np.isin(values, far)]
    advice = {value: _advice(name, value, sizes[value], rest) for value in far}
    if sum(sizes[value] > 1 for value in far) > 1:
        advice[far[-1]] += (
            " But a model treats all blanks alike. If these codes mean different things, keep them. "
            "A customary code gets its own effect, and with --model additive so does any other."
        )
    return advice


def _is_compact(values: np.ndarray) -> bool:
    """Return whether neither end of these sorted, distinct values adds more than the inner values' range.

    This quickly rules out most columns. It is False for a column with few values, and for one in which only
    the lowest few are negative.
    """
    if len(values) < MANY_VALUES or values[0] < 0 <= values[MOST_AT_ONE_END]:
        return False
    low, inner_low, inner_high, high = values[[0, MOST_AT_ONE_END, -1 - MOST_AT_ONE_END, -1]].tolist()
    inner_range = inner_high - inner_low
    return bool(max(inner_low - low, high - inner_high) <= FAR * inner_range)


def _far_groups(values: np.ndarray, size_of: Callable[[float], int]) -> Iterator[list[float]]:
    """Yield each group of the lowest or the highest values that stands apart from the rest.

    `values` is sorted and distinct, and `size_of` gives the number of rows that hold a value.
    """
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
    """Return whether a value that `size` rows hold is suspiciously far from the sorted values in `rest`."""
    low = float(rest[0])
    high = float(rest[-1])
    gap = max(low - value, value - high)
    width = high - low
    if value == 0:  # Zero is usually real: nothing was spent, or nothing is owed.
        return False
    if value in COMMON_SENTINELS and (gap > VERY_FAR * width or value < 0 <= low):
        return True
    has_many_values = len(rest) >= MANY_VALUES
    if size < 3:
        return (has_many_values and gap > EXTREMELY_FAR * width) or (
            value == -1 and low > 0 and len(rest) > 10
        )
    # A negative whole number is suspect among amounts that are otherwise never negative.
    is_negative = value < 0 <= low and value == round(value) and (value < -4 or low > 0)
    if is_negative and len(rest) > 10 and gap > 3 * np.diff(rest[:6]).mean():
        return True
    if has_many_values:
        return gap > (FAR if size >= 5 and SENTINEL_PATTERN.fullmatch(repr(value)) else VERY_FAR) * width
    return len(rest) > 2 and gap > max(VERY_FAR * width, TIMES_THE_WIDEST_GAP * np.diff(rest).max())


def _advice(name: str, value: float, size: int, rest: np.ndarray) -> str:
    """Return the warning about one far value, worded to follow the column's name."""
    code = repr(value).removesuffix(".0")
    # A value that another column could well hold is blanked in this one alone.
    flag = f"--read blanks={code}" if value <= -99 or value >= 9_999 else blank_flag(name, code)
    meaning = "a code for missing," if size > 1 else "an error or a code for missing, correct it or"
    return (
        f"holds {code} in {counted(size, 'row')}, far from its other values, which run from "
        f"{rest[0]:.6g} to {rest[-1]:.6g}. If that is {meaning} add {flag}."
    )
