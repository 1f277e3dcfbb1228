"""Sets the limits of a column's plausible amounts, beyond which a scored value such as -999 is a blank.

One scored row cannot show that a value repeats. So the limits lie much further out than the gap that makes a
code in training, and further still wherever real amounts are known to reach far.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from foldwise.core.data.column_uses import words_of_name
from foldwise.core.data.features import Features, as_numbers
from foldwise.core.data.missing_codes import MANY_VALUES, are_prices, is_named_like_a_price, repeated_codes
from foldwise.core.data.repeated_codes import SMALL_CODE, UsualRange
from foldwise.core.data.roles import matching_names
from foldwise.core.experiment import Experiment
from foldwise.core.table import Profile

RANGES_BEYOND = 8  # So 999 is a code among ages from 0 to 110.
LEAST_MULTIPLE = 3  # Of the largest amount's size. So 999 is an amount among pressures from 980 to 990.
FURTHER = 100  # The limit of a price, or of a column that moves with time, lies this many times further out.
LARGE_CODE = 999
BEYOND_ALL_CODES = 1e9
FEWEST_ROWS_NEVER_NEGATIVE = 30
FEWEST_ROWS_AT_TOP_OF_SCALE = 5
FEWEST_VALUES_OFF_A_SCALE = 10
LEAST_TREND = 0.5
TEMPERATURE_WORDS = frozenset({"temp", "temperature", "tmin", "tmax", "celsius", "fahrenheit", "degrees"})
COLDEST_DAY = -60
GROWING_WORDS = frozenset(
    {"t", "time", "hour", "day", "week", "month", "quarter", "period", "step", "index", "id"}
)


def with_amount_limits(
    features: Features,
    rows: pd.DataFrame,
    profile: Profile,
    experiment: Experiment,
    *,
    is_sampled: bool,
    isolates_codes: bool,
) -> Features:
    """Return the features with the limits of each number that may hold a code when it is scored.

    `rows` are the training rows or, if `is_sampled`, some of them. `isolates_codes` says that the model sets
    a repeated code apart by itself.
    """
    if features.typed:  # A user's Pipeline is given the cells as they were written.
        return features
    columns = profile.by_name
    declared = {name for given in experiment.kinds for name in matching_names(given, columns)}
    in_time_order = rows[experiment.time].array.argsort() if experiment.time else slice(None)
    limits = {}
    usual = {}
    isolated = {}
    for name in features.numbers:
        column = columns[name]
        if name in declared or not has_amount_limits(name, profile, experiment):
            continue
        values = as_numbers(rows[name])[in_time_order]
        if is_sampled:  # No training row may lie beyond the limits.
            values = np.append(values, [column.low or 0.0, column.high or 0.0])
        own_codes = repeated_codes(column, values) if isolates_codes else ()
        if own_codes:
            isolated[name] = own_codes
        codes = features.missing_codes.get(name, own_codes)
        amounts = values[~np.isnan(values) & ~np.isin(values, codes)]
        if len(amounts) and np.ptp(amounts):
            limits[name] = amount_limits(name, amounts)
            usual[name] = usual_range(name, amounts)
    return replace(features, amount_limits=limits, usual_ranges=usual, isolated_codes=isolated)


def has_amount_limits(name: str, profile: Profile, experiment: Experiment) -> bool:
    """Return whether a feature is a number that stays within limits, unlike a time, a counter or a total."""
    column = profile.by_name[name]
    may_grow = column.counter or column.summarises or name == experiment.time
    return column.kind == "numeric" and not may_grow


def amount_limits(name: str, amounts: np.ndarray) -> tuple[float, float]:
    """Return the lowest and the highest value at which a customary code still counts as an amount.

    `amounts` has shape (n_rows,). It is in the order of time or of the table, and has no blanks or codes.
    """
    distinct = np.unique(amounts)
    low = distinct[0]
    high = distinct[-1]
    size = max(-low, high)
    reach = RANGES_BEYOND * _width(distinct)
    is_price, may_rise, may_fall = _outlook(name, amounts, distinct)
    upper = max(high + reach * (FURTHER if may_rise else 1), LEAST_MULTIPLE * size)
    # The top of a scale is common. That of a count is rare, and a larger table may well reach 99.
    is_whole = np.array_equal(distinct, np.rint(distinct))
    if is_whole and np.count_nonzero(amounts == high) < FEWEST_ROWS_AT_TOP_OF_SCALE:
        upper = max(upper, 100)
    lower = min(low - reach * (FURTHER if may_fall else 1), -LEAST_MULTIPLE * size)
    if low >= 0 and len(amounts) >= FEWEST_ROWS_NEVER_NEGATIVE and not may_fall:
        # A column that is never negative needs less of a gap below it, but a price may be refunded.
        lower = -LEAST_MULTIPLE * size if is_price else -min(high / 2, LARGE_CODE - 1)
    # Even -1 is a code among amounts that never come near zero, such as years.
    is_far_from_zero = low > max(reach, 100) and not may_fall
    lower = 0.0 if is_far_from_zero else min(lower, -SMALL_CODE)
    lower = max(lower, -BEYOND_ALL_CODES)
    upper = np.clip(upper, SMALL_CODE, BEYOND_ALL_CODES)
    return float(f"{lower:.3g}"), float(f"{upper:.3g}")


def usual_range(name: str, amounts: np.ndarray) -> UsualRange:
    """Return the range outside which training would take a repeated code for one.

    `amounts` are as for `amount_limits`. A side on which real amounts may reach far is left open.
    """
    distinct = np.unique(amounts)
    low = distinct[0]
    high = distinct[-1]
    size = max(-low, high)
    steps = np.diff(distinct)
    is_price, may_rise, may_fall = _outlook(name, amounts, distinct)
    # Among a few uneven values, such as doses or tariffs, a wide gap is nothing unusual.
    is_sparse = len(distinct) < MANY_VALUES and np.median(steps) != 1
    upper = max(high + _width(distinct), 2 * size, SMALL_CODE)
    lower = min(low - _width(distinct), -2 * size)
    far_negative = -BEYOND_ALL_CODES
    if low >= 0 and len(amounts) >= FEWEST_ROWS_NEVER_NEGATIVE and len(distinct) > FEWEST_VALUES_OFF_A_SCALE:
        # Just below 0 or 1, -1 may be the next step of a scale.
        lower = low / 2 if low + 1 > 3 * steps[:5].max() else -2
        far_negative = min(-high, low - _width(distinct), -SMALL_CODE)
    if not TEMPERATURE_WORDS.isdisjoint(words_of_name(name)):
        lower = min(lower, COLDEST_DAY)
        far_negative = min(far_negative, COLDEST_DAY)
    if may_rise or is_sparse:
        upper = BEYOND_ALL_CODES
    if may_fall or is_price:
        lower = -BEYOND_ALL_CODES
    ends = np.clip([lower, upper, far_negative], -BEYOND_ALL_CODES, BEYOND_ALL_CODES)
    return UsualRange(*(float(f"{end:.3g}") for end in ends))


def _width(distinct: np.ndarray) -> float:
    """Return the range of these ascending values, times a factor that grows with the weight of their tail."""
    sizes = np.abs(distinct)
    tail = max(sizes.max() / (2 * np.median(sizes)), 1)  # This is 1 for evenly spread amounts.
    return float(np.ptp(distinct) * tail)


def _outlook(name: str, amounts: np.ndarray, distinct: np.ndarray) -> tuple[bool, bool, bool]:
    """Return whether the amounts are prices, whether later ones may be far higher, and whether far lower."""
    words = words_of_name(name)
    is_price = is_named_like_a_price(name) or are_prices(distinct[-20:])
    direction = _direction(amounts)
    may_rise = is_price or direction > 0 or not GROWING_WORDS.isdisjoint(words)
    return is_price, may_rise, direction < 0


def _direction(amounts: np.ndarray) -> int:
    """Return 1 if the amounts rise along the rows, -1 if they fall, and otherwise 0.

    The steps from row to row also show a count that starts anew for each customer.
    """
    steps = np.sign(np.diff(amounts))
    scaled = amounts / np.abs(amounts).max()  # The squares of the amounts themselves may overflow.
    trends = (steps.sum() / np.count_nonzero(steps), np.corrcoef(np.arange(len(amounts)), scaled)[0, 1])
    strongest = max(trends, key=abs)
    return int(np.sign(strongest)) if abs(strongest) >= LEAST_TREND else 0
