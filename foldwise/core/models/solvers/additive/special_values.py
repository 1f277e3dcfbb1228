"""Finds the repeated values of a number that stand apart from the rest, and so get an effect of their own.

A sentinel (`codes` here), such as -9 or 999, is no amount at all: it leaves the curve, as a blank does. Any
other special value, such as a spike at 0, stays on the curve and may depart from it.
"""

import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from foldwise.core.models.effects import Shape

SAME_VALUE_TOLERANCE = 1e-14  # Relative. A knot on each side of a rounding error would make a cliff.
FEWEST_ROWS = 10
FEWEST_ROWS_OF_A_SENTINEL = 5
FEWEST_ORDINARY_VALUES = 3
MOST_SPECIAL_VALUES = 6  # This limits the codes at each end, and separately the other special values.
MOST_SMALL_NEGATIVES = 3  # Such as -1, -2 and -3, which no gap parts from 0.
NEIGHBOURS = 4  # The distinct values on each side that a value's rows and gap are compared with.
WIDE_GAP = 3  # A wide gap is over this many times the widest gap between those neighbours.
SPIKE_HEIGHT = 4  # A spike has at least this many times the mean rows of those neighbours.
LEAST_SPIKE_SHARE = 0.05
FEWEST_ROWS_TO_COMPARE = 30
LEAST_DEPARTURE = 3.5  # In standard errors.
# Nines, or one digit repeated: 97, 99, 998, 999.9, 77, 8888.
SENTINEL_PATTERN = re.compile(r"9[9.]*[5-9]|([78])\1+|([1-6])\2{2,}")


@dataclass(frozen=True)
class SpecialValues:
    """A column's special values, ascending, and the knots that keep each apart from its neighbours."""

    values: np.ndarray
    codes: np.ndarray  # Those of the values that are codes. They lie below or above all that are not.
    knots: np.ndarray


def first_of_each_value(ordered: np.ndarray) -> np.ndarray:
    """Return the index at which each distinct value starts among these ascending numbers."""
    return np.flatnonzero(np.diff(ordered, prepend=-np.inf) > SAME_VALUE_TOLERANCE * np.abs(ordered))


def find_special_values(
    column: np.ndarray, ordered: np.ndarray, residuals: np.ndarray, shape: Shape, *, only_codes: bool
) -> SpecialValues:
    """Return the values that stand apart by their place, their number of rows, or their target.

    `ordered` is `column` sorted and without blanks. `residuals` has shape (n_scores, n_rows).
    """
    starts = first_of_each_value(ordered)
    distinct = ordered[starts]
    counts = np.diff(starts, append=len(ordered))
    if len(distinct) <= FEWEST_ORDINARY_VALUES or counts.max() < FEWEST_ROWS_OF_A_SENTINEL:
        return SpecialValues(np.empty(0), np.empty(0), np.empty(0))

    is_spike = _are_spikes(counts)
    is_repeated = counts >= FEWEST_ROWS
    departures = np.zeros(len(distinct))
    if is_repeated.any() and (not only_codes or distinct[0] < 0):
        is_known = ~np.isnan(column)
        places = np.searchsorted(distinct, column[is_known], side="right") - 1
        departures[is_repeated] = np.max(
            [_departures(each[is_known], places, counts, is_repeated) for each in residuals], axis=0
        )
    departs = departures > LEAST_DEPARTURE

    is_code = _high_sentinels(distinct, counts, is_spike)
    is_code |= _high_sentinels(-distinct[::-1], counts[::-1], is_spike[::-1])[::-1]
    is_code |= _negative_sentinels(distinct, counts, is_spike | departs)
    if np.count_nonzero(~is_code) < FEWEST_ORDINARY_VALUES:
        is_code[:] = False

    is_special = is_code.copy()
    if not only_codes:
        is_candidate = departs | (is_spike & (counts >= LEAST_SPIKE_SHARE * len(ordered)))
        is_candidate |= is_repeated & (_are_beyond_a_gap(distinct) | _are_small_negatives(distinct))
        candidates = np.flatnonzero(is_candidate & ~is_code)
        clearest_first = np.argsort(-departures[candidates], kind="stable")
        is_special[candidates[clearest_first[:MOST_SPECIAL_VALUES]]] = True
    knots = _isolating_knots(distinct, is_special, is_code, shape)
    return SpecialValues(distinct[is_special], distinct[is_code], knots)


def _are_spikes(counts: np.ndarray) -> np.ndarray:
    """Return a mask of the distinct values that have several times as many rows as their neighbours."""
    totals = np.concatenate([[0], np.cumsum(counts)])
    places = np.arange(len(counts))
    first = np.maximum(places - NEIGHBOURS, 0)
    last = np.minimum(places + NEIGHBOURS + 1, len(counts))
    usual = (totals[last] - totals[first] - counts) / (last - first - 1)
    return (counts >= FEWEST_ROWS) & (counts >= SPIKE_HEIGHT * usual)


def _departures(
    residuals: np.ndarray, places: np.ndarray, counts: np.ndarray, is_asked: np.ndarray
) -> np.ndarray:
    """Return how far each flagged value's mean residual lies outside its neighbours', in standard errors.

    `places` gives each row's distinct value. A value in the middle is compared with the rows on each side.
    One at an end is compared with the rows beside it and with their trend, so a steep curve is no departure.
    """
    rows = len(residuals)
    sums = np.bincount(places, residuals)
    rows_so_far = np.append(0, np.cumsum(counts))
    sums_so_far = np.append(0, np.cumsum(sums))
    starts = rows_so_far[:-1][is_asked]
    sizes = counts[is_asked]
    ends = starts + sizes
    window = np.maximum(np.minimum(sizes, (rows - sizes) // 4), FEWEST_ROWS_TO_COMPARE)

    # The means of two windows of rows below each value, of the value itself, and of two windows above it.
    edges = np.array([starts - 2 * window, starts - window, starts, ends, ends + window, ends + 2 * window])
    edges = edges.clip(0, rows)
    totals = np.diff(np.interp(edges, rows_so_far, sums_so_far), axis=0)
    further_below, below, own, above, further_above = totals / np.maximum(np.diff(edges, axis=0), 1)
    first_guess = np.where(starts < window, 2 * above - further_above, below)
    second_guess = np.where(rows - ends < window, 2 * below - further_below, above)
    nearest = np.clip(own, np.minimum(first_guess, second_guess), np.maximum(first_guess, second_guess))

    # One wild target raises its own value's variance, and so makes no departure.
    own_variance = np.bincount(places, np.square(residuals))[is_asked] / sizes - np.square(own)
    std_error = np.sqrt(np.maximum(own_variance, residuals.var()) * (1 / sizes + 1 / window))
    return np.asarray(
        np.divide(np.abs(own - nearest), std_error, out=np.zeros_like(own), where=std_error > 0)
    )


def _is_wide_gap(rest: np.ndarray, value: float) -> bool:
    """Return whether `value` lies far above the ascending `rest`, relative to the gaps among its highest."""
    if len(rest) < FEWEST_ORDINARY_VALUES:
        return False
    highest = rest[-NEIGHBOURS - 1 :].tolist()
    return bool(value - highest[-1] > WIDE_GAP * max(high - low for low, high in pairwise(highest)))


def _are_beyond_a_gap(distinct: np.ndarray) -> np.ndarray:
    """Return a mask of the few lowest or highest values that a wide gap separates from the rest."""
    flags = np.zeros(len(distinct), dtype=bool)
    mirrored = -distinct[::-1]
    for count in range(1, min(MOST_SPECIAL_VALUES, len(distinct) // 3) + 1):
        flags[-count:] |= _is_wide_gap(distinct[:-count], distinct[-count])
        flags[:count] |= _is_wide_gap(mirrored[:-count], mirrored[-count])
    return flags


def _are_small_negatives(distinct: np.ndarray) -> np.ndarray:
    """Return a mask of -1, -2 and -3, if the column has no other negative values."""
    is_negative = distinct < 0
    return is_negative & np.isin(distinct[is_negative], -1.0 - np.arange(MOST_SMALL_NEGATIVES)).all()


def _high_sentinels(distinct: np.ndarray, counts: np.ndarray, is_spike: np.ndarray) -> np.ndarray:
    """Return a mask of the highest values if they look like sentinels, such as 999, and lie beyond a gap."""
    flags = np.zeros(len(distinct), dtype=bool)
    for count in range(1, min(MOST_SPECIAL_VALUES, len(distinct) - FEWEST_ORDINARY_VALUES) + 1):
        value = distinct[-count]
        if value <= 0 or not SENTINEL_PATTERN.fullmatch(f"{value:.15g}"):
            break
        rest = distinct[:-count]
        skips_values = value - rest[-1] > np.median(np.diff(rest[-NEIGHBOURS - 1 :]))
        stands_apart = _is_wide_gap(rest, value) or (skips_values and is_spike[-count:].any())
        are_prices = np.mean(rest % 10 >= 9) > 0.5  # Beside 199 and 499, 999 is an amount.
        if stands_apart and not are_prices and counts[-count:].max() >= FEWEST_ROWS_OF_A_SENTINEL:
            flags[-count:] = True
    return flags


def _negative_sentinels(distinct: np.ndarray, counts: np.ndarray, is_unusual: np.ndarray) -> np.ndarray:
    """Return a mask of the negative values, if they are a few whole numbers that stand apart as sentinels."""
    is_negative = distinct < 0
    negatives = distinct[is_negative]
    rest = distinct[~is_negative]
    are_few = 0 < len(negatives) <= min(MOST_SPECIAL_VALUES, len(rest) // 2)
    if not are_few or (negatives % 1).any() or counts[is_negative].max() < FEWEST_ROWS_OF_A_SENTINEL:
        return np.zeros(len(distinct), dtype=bool)
    is_detached = _is_wide_gap(-rest[::-1], -negatives[-1])
    is_small_and_unusual = (_are_small_negatives(distinct) & is_unusual).any()
    return is_negative & (is_detached or is_small_and_unusual or is_unusual[is_negative].all())


def _isolating_knots(
    distinct: np.ndarray, is_special: np.ndarray, is_code: np.ndarray, shape: Shape
) -> np.ndarray:
    """Return knots at the special values and beside them, so that no other row shares their nodes.

    The knot between a code and the amounts lies next to the code, so that a new amount in the gap is not
    scored as the code. Amounts that are never negative start at 0.
    """
    knots = []
    for place in np.flatnonzero(is_special):
        value = distinct[place]
        reach = 1.0 if is_code[place] else np.inf
        knots.append(value)
        if place + 1 < len(distinct):
            following = distinct[place + 1]
            if is_code[place] and value < 0 <= following:
                knots.append(0.0)
            elif not is_code[place : place + 2].all():
                knots.append(min(following, value + reach))
        if place > 0 and shape == "lines" and not is_code[place - 1 : place + 1].all():
            knots.append(max(distinct[place - 1], value - reach))
    return np.unique(knots)
