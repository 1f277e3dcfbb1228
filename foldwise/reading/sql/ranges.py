"""The range of values that a query's filters leave of one expression, such as `year >= 2020`."""

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from foldwise.core.span import parse_moment
from foldwise.reading.sql.lineage import TracedCondition

SECONDS_PER_DAY = 86_400


class Range(NamedTuple):
    """The values from `low` to `high` of the expression `key`, with both ends included."""

    key: int
    low: float
    high: float

    def overlaps(self, other: "Range") -> bool:
        return max(self.low, other.low) <= min(self.high, other.high)


def range_of(conditions: Iterable[TracedCondition]) -> Range | None:
    """Return the range that the conditions leave together.

    Return None unless each of them compares one and the same expression with a number or a date.
    """
    ranges = [_range(condition) for condition in conditions]
    known = [each for each in ranges if each]
    if len(known) < len(ranges) or len({each.key for each in known}) != 1:
        return None
    return Range(known[0].key, max(each.low for each in known), min(each.high for each in known))


def _range(condition: TracedCondition) -> Range | None:
    """Return the range that one comparison with a constant leaves, or None for any other condition."""
    if not condition.sides:
        return None
    is_reversed = condition.sides[0].literal is not None
    compared, constant = reversed(condition.sides) if is_reversed else condition.sides
    bound = _as_number(constant.literal)
    if bound is None:
        return None
    if condition.kind == "COMPARE_EQUAL":
        return Range(compared.key, bound, bound)
    if "THAN" not in condition.kind:
        return None
    is_upper_bound = ("LESS" in condition.kind) != is_reversed
    if not condition.kind.endswith("OREQUALTO"):
        # `year < 2020` and `year > 2019` share no row, so a whole number or day excludes one whole step.
        step = 1 if bound.is_integer() else math.ulp(bound)
        bound += -step if is_upper_bound else step
    return Range(compared.key, -math.inf, bound) if is_upper_bound else Range(compared.key, bound, math.inf)


def _as_number(literal: str | None) -> float | None:
    """Return a literal as a number, with a date counted in days, or None if it is neither."""
    if literal is None:
        return None
    with suppress(ValueError):
        return float(literal)
    with suppress(ValueError):
        moment = parse_moment(literal)
        return (
            moment.toordinal() + (3600 * moment.hour + 60 * moment.minute + moment.second) / SECONDS_PER_DAY
        )
    return None
