"""Finds the codes for a missing value among a column's numbers, such as -999 among ages.

In `Rows.numbers` a code is a NaN, and so is filled and skipped wherever a blank is. The NaN's spare bits say
which code it was, as they do for R's `NA` and for its tagged missing values. Copies of the array keep them.
"""

import re
from collections import Counter
from itertools import product

import numpy as np

from foldwise.core.data.column_uses import words_of_name
from foldwise.core.table import Column

# Such as -1, -9, 77, 98, 99.9, 999, 8888 and -9999. Well logs use -999.25.
CUSTOMARY_CODE = re.compile(r"-[1789]|-999\.25|-?(?:9[9.]*[5-9]|7{2,}|8{2,})")
# The commonest of those, without their signs. A scored row may hold one that training never saw. They are
# listed because not every SQL engine has patterns.
SCORED_CODES = (
    *(1, 7, 8, 9, 77, 88, 97, 98, 99, 99.9, 777, 888, 997, 998, 999, 999.25, 999.9),
    *(7777, 8888, 9997, 9998, 9999, 9999.9, 99_999, 999_999, 9_999_999, 99_999_999, 999_999_999),
)
PRICE = re.compile(r".*9|.*\.95")
PRICE_WORDS = frozenset({"price", "cost", "fee", "fare"})
MOST_AT_ONE_END = 4  # A survey may use -9, -8 and -7 for three kinds of missing answer.
VALUES_KEPT = 30  # At each end of a column.
MANY_VALUES = 20
# Codes need this many rows, and a gap of this many times the range of the other values. Either pair will do.
ROWS_AND_GAPS = ((3, 3.0), (10, 1.0))
# Among few values, the gap must dwarf theirs too, or the doses 1, 10, 100 and 1000 would qualify.
TIMES_THE_WIDEST_GAP = 15
# A pile of rows at a code such as 99 needs only a gap that is wide beside those between the nearest values.
FEWEST_ROWS_IN_A_SPIKE = 10
NEAREST_GAPS = 10
TIMES_THE_MEAN_GAP = 8  # Values that run on evenly leave such a gap 3 times in 1,000.
FEWEST_NEGATIVE_ROWS = 5
LEAST_AMOUNT_BESIDE_MINUS_ONE = 3
FEWEST_REPEATS = 5  # The rows that `additive` needs to set a code apart.
NAN_BITS = np.float64(np.nan).view(np.int64)


def tagged_nan(position: int) -> np.float64:
    """Return the NaN that stands for the code at this position among its column's codes."""
    return np.int64(NAN_BITS + 1 + position).view(np.float64)


def has_tag(values: np.ndarray, position: int) -> np.ndarray:
    """Return a mask of the values that stand for the code at this position among their column's codes."""
    return np.asarray(values.view(np.int64) == NAN_BITS + 1 + position)


def is_customary(value: float) -> bool:
    """Return whether the number looks like a code."""
    return _matches(CUSTOMARY_CODE, value)


def may_hold_codes(column: Column) -> bool:
    """Return whether the column's lowest or highest number looks like a code."""
    if column.kind != "numeric" or column.low is None or column.high is None:
        return False
    return is_customary(column.low) or is_customary(column.high) or _exceeds_refund(column.low, column.high)


def count_outer_values(values: np.ndarray) -> Counter[float]:
    """Return the number of rows that hold each of the lowest and the highest values."""
    found, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    outer = slice(None) if len(found) <= 2 * VALUES_KEPT else np.r_[:VALUES_KEPT, -VALUES_KEPT:0]
    return Counter(dict(zip(found[outer].tolist(), counts[outer].tolist(), strict=True)))


def find_missing_codes(sizes: Counter[float], name: str = "") -> tuple[float, ...]:
    """Return a column's codes in ascending order, given the total of `count_outer_values` over its rows."""
    values = sorted(sizes)
    # The widest cuts come first, since a code that is left in would make every gap look short.
    cuts = product(range(MOST_AT_ONE_END + 1), repeat=2)
    for n_low, n_high in sorted(cuts, key=sum, reverse=True):
        stop = len(values) - n_high
        if stop - n_low < 2:
            continue
        rest = np.array(values[n_low:stop])
        groups = [group for group in (values[:n_low], values[stop:]) if group]
        if all(_are_codes(group, sizes, rest, name) for group in groups):
            return tuple(value for group in groups for value in group)
    return ()


def repeated_codes(column: Column, values: np.ndarray) -> tuple[float, ...]:
    """Return the codes that occur several times among these values of the column, in ascending order."""
    if not may_hold_codes(column):
        return ()
    sizes = count_outer_values(values)
    return tuple(code for code in find_missing_codes(sizes, column.name) if sizes[code] >= FEWEST_REPEATS)


def find_target_codes(sizes: Counter[float], name: str = "") -> tuple[float, ...]:
    """Return the codes of a numeric target, as `find_missing_codes` does those of a feature."""
    codes = find_missing_codes(sizes, name)
    amounts = sorted(sizes.keys() - set(codes))
    # Beside returns that start near zero, -1 is the loss of all that was put in.
    if codes == (-1,) and amounts[0] < LEAST_AMOUNT_BESIDE_MINUS_ONE:
        return ()
    # A lost stake may well exceed every gain, so any but a customary code needs the wider gap.
    times = max(times for _, times in ROWS_AND_GAPS)
    return tuple(code for code in codes if is_customary(code) or amounts[0] - code > times * np.ptp(amounts))


def are_prices(values: np.ndarray) -> bool:
    """Return whether most of these distinct values end as prices do, such as 49 and 4.95."""
    return 2 * sum(_matches(PRICE, value) for value in values.tolist()) > len(values)


def is_named_like_a_price(name: str) -> bool:
    return not PRICE_WORDS.isdisjoint(words_of_name(name))


def _are_codes(group: list[float], sizes: Counter[float], rest: np.ndarray, name: str) -> bool:
    """Return whether some values at one end of a column are codes. `group` and `rest` are ascending."""
    if not all(is_customary(value) or _is_far_negative(value, sizes[value], rest) for value in group):
        return False
    n_rows = sum(sizes[value] for value in group)
    gap = max(rest[0] - group[-1], group[0] - rest[-1])
    steps = np.diff(rest)
    are_only_negatives = group[-1] < 0 <= rest[0]
    if are_only_negatives and len(rest) > 10 and n_rows >= FEWEST_NEGATIVE_ROWS:
        # Just below 0 or 1, -1 may be the next step of a scale.
        return bool(group[0] < -1 or gap > 3 * steps[:5].max())
    # Among a few uneven values, such as doses or tariffs, a wide gap is nothing unusual.
    is_sparse = len(rest) < MANY_VALUES and np.median(steps) != 1
    if group[0] > -99 and (is_sparse or are_prices(rest)):
        return False
    may_be_a_top_price = are_prices(rest) or (group[0] > 0 and is_named_like_a_price(name))
    # Two digits, as in 77 or 95, are too often an amount.
    is_spike = n_rows >= FEWEST_ROWS_IN_A_SPIKE and max(map(abs, group)) >= 99 and not may_be_a_top_price
    innermost = group[-1] if group[0] < rest[0] else group[0]
    return _is_wide_gap(gap, n_rows, rest) or (is_spike and stands_alone(innermost, rest))


def stands_alone(value: float, rest: np.ndarray) -> bool:
    """Return whether the ascending, distinct `rest` clearly ends short of a value that lies outside it.

    It does not if it runs up to the value, as it does to a cap that means "99 or more".
    """
    if len(rest) < MANY_VALUES:
        return False
    distances = np.sort(np.abs(rest - value))[:MANY_VALUES]
    gaps = np.diff(distances)
    # The second limit is for values that come in clusters.
    return bool(distances[0] > max(TIMES_THE_MEAN_GAP * gaps[:NEAREST_GAPS].mean(), 2 * gaps.max()))


def _is_far_negative(value: float, n_rows: int, rest: np.ndarray) -> bool:
    """Return whether a value such as -200 repeats far below the ascending `rest`, which is never negative."""
    if rest[0] < 0 or not _exceeds_refund(value, rest[-1]) or are_prices(rest):
        return False
    gap = rest[0] - value
    if len(rest) < MANY_VALUES and gap <= TIMES_THE_WIDEST_GAP * np.diff(rest).max():
        return False
    return _is_wide_gap(gap, n_rows, rest)


def _exceeds_refund(value: float, highest: float) -> bool:
    """Return whether the value is a negative whole number, and larger than a refund of the highest amount."""
    return bool(0 < highest < -value and value % 1 == 0)


def _is_wide_gap(gap: float, n_rows: int, rest: np.ndarray) -> bool:
    """Return whether this gap to the other values is wide enough for codes that `n_rows` rows hold."""
    return any(n_rows >= rows and gap > times * np.ptp(rest) for rows, times in ROWS_AND_GAPS)


def _matches(pattern: re.Pattern[str], value: float) -> bool:
    return bool(pattern.fullmatch(str(value).removesuffix(".0")))
