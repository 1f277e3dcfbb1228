"""Where each number's knots go, and how many: more for more rows, fewer for more columns and classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from foldwise.core.models.effects import Axis, Columns, Position, Shape, interpolate
from foldwise.core.models.solvers.additive.special_values import (
    SAME_VALUE_TOLERANCE,
    SpecialValues,
    find_special_values,
    first_of_each_value,
)

FEWEST_KNOTS = 6
MOST_KNOTS = {"lines": 32, "steps": 10}
PIECES_OF_A_CYCLE = {"lines": 24, "steps": 12}
KNOTS_IN_ALL = 500
TAIL_SHARE = 0.002  # The share of the rows at each end that may form a tail.
SHORTEST_TAIL = 0.02  # A tail is longer than this share of the range of the other rows.
# In a short table that share is no row or two. A few more make a tail if they reach much further.
FEW_ROWS = 4
MOST_TAIL_SHARE = 0.02
SHORTEST_FAR_TAIL = 0.4
MOST_VALUES_WITH_A_BIN_EACH = MOST_KNOTS["steps"]


def _no_nodes() -> np.ndarray:
    return np.empty(0, dtype=np.intp)


@dataclass(frozen=True)
class Margin:
    """One column, as the training rows show it. The fields after `has_blanks` are empty for a category."""

    axis: Axis
    position: Position  # Where each row lies on the axis.
    shares: np.ndarray  # The share of the rows at each node.
    has_blanks: bool  # Some training rows are at the last node.
    # Where each knot lies on the scale that smoothness is judged on, from 0 to 1.
    scale: np.ndarray = field(default_factory=_no_nodes)
    # Where each knot lies in the column's own units: from 0 to 1 over the body, and beyond that in a tail.
    along: np.ndarray = field(default_factory=_no_nodes)
    # The nodes at which the curve bends. They leave out the tails, and the knots of special values.
    body: np.ndarray = field(default_factory=_no_nodes)
    special: np.ndarray = field(default_factory=_no_nodes)  # The nodes that have an effect of their own.
    codes: np.ndarray = field(default_factory=_no_nodes)  # Those of them that are not on the curve.

    @property
    def amounts(self) -> np.ndarray:
        """The nodes of all knots except the codes, such as 999. These nodes are consecutive."""
        return np.delete(np.arange(len(self.axis.knots)), self.codes)


def find_margins(
    cases: Columns,
    residuals: np.ndarray,
    levels: Sequence[int],
    blanks: Sequence[int],
    shape: Shape,
    periods: Mapping[int, float],
) -> list[Margin]:
    """Return the Margin of each number, and then of each category.

    In a table too wide for every number to have a curve, those least related to the target stay straight.
    `residuals` has shape (n_scores, n_rows). `levels` holds each category's number of levels, `blanks` the
    indices of the numbers with blanks, and `periods` the length of the cycle of each cyclic number.
    """

    def margin(column: int, knots: int) -> Margin:
        if column in periods:
            return _cycle_margin(cases.numbers[:, column], column, periods[column], shape, column in blanks)
        return _number_margin(cases.numbers[:, column], residuals, column, knots, shape, column in blanks)

    sample = np.sort(cases.numbers[:: max(len(cases.numbers) // 200, 1)], axis=0)
    n_increases = (np.diff(sample, axis=0) > 0).sum(axis=0)
    n_varied = max(int((n_increases > FEWEST_KNOTS).sum()), 1)
    budget = KNOTS_IN_ALL / np.sqrt(max(len(residuals) - 1, 1))
    wanted_knots = min(np.sqrt(len(cases.numbers)), budget / n_varied)
    knots = int(np.clip(wanted_knots, FEWEST_KNOTS, MOST_KNOTS[shape]))
    numbers = [margin(column, knots) for column in range(cases.numbers.shape[1])]
    if knots * n_varied > budget:
        relations = np.array([_between_bin_variance(each, residuals) for each in numbers])
        for column in np.argsort(-relations, kind="stable")[int(budget / knots) :].tolist():
            numbers[column] = margin(column, 2)
    return numbers + [_level_margin(cases.codes[:, j], j, count) for j, count in enumerate(levels)]


def _level_margin(codes: np.ndarray, column: int, levels: int) -> Margin:
    axis = Axis(column, "levels", np.arange(levels))
    position = axis.place(codes)
    shares = axis.shares(position)
    return Margin(axis, position, shares, bool(shares[-1]))


def _cycle_margin(values: np.ndarray, column: int, period: float, shape: Shape, has_blanks: bool) -> Margin:
    """Return the margin of a curve whose ends meet, on evenly spaced knots."""
    scale = np.linspace(0, 1, PIECES_OF_A_CYCLE[shape] + 1)[: None if shape == "lines" else -1]
    axis = Axis(column, shape, scale * period, is_closed=shape == "lines")
    position = axis.place(values)
    return Margin(axis, position, axis.shares(position), has_blanks, scale, scale, np.arange(len(scale)))


def _number_margin(
    values: np.ndarray, residuals: np.ndarray, column: int, knots: int, shape: Shape, has_blanks: bool
) -> Margin:
    """Return the margin of a curve on about so many knots, with further ones for its special values."""
    ordered = np.sort(values[~np.isnan(values)])
    if not len(ordered):
        ordered = np.zeros(1)
    has_few_values = len(first_of_each_value(ordered)) <= min(knots, MOST_VALUES_WITH_A_BIN_EACH)
    stays_straight = knots < FEWEST_KNOTS
    special = find_special_values(
        values, ordered, residuals, shape, only_codes=has_few_values or stays_straight
    )
    amounts = ordered[~np.isin(ordered, special.codes)]
    curve, body_knots, scale = _curve(amounts, column, knots, shape)
    along = (curve.knots - body_knots[0]) / ((body_knots[-1] - body_knots[0]) or 1)

    axis = _with_special_values(curve, special, amounts[0])
    if axis is not curve:
        scale, along = interpolate(np.array([scale, along]), curve.place(axis.knots))
    position = axis.place(values)
    return Margin(
        axis,
        position,
        axis.shares(position),
        has_blanks,
        scale,
        along,
        body=np.searchsorted(axis.knots, body_knots, side="right") - 1,
        special=np.searchsorted(axis.knots, special.values),
        codes=np.searchsorted(axis.knots, special.codes),
    )


def _curve(ordered: np.ndarray, column: int, knots: int, shape: Shape) -> tuple[Axis, np.ndarray, np.ndarray]:
    """Return the axis of a curve through these values, the knots of its body, and each knot's `scale`.

    Knots are evenly spaced along a blend of rank and value. So they are dense where the rows are, and still
    reach into a long tail.
    """
    body = np.clip(ordered, *_body_limits(ordered))
    starts = first_of_each_value(body)
    distinct = body[starts]
    ranks = (starts + np.append(starts[1:], len(body))) / 2
    scale = (
        2 * _to_unit_range(ranks) + _to_unit_range(distinct) + _to_unit_range(np.arange(len(distinct)))
    ) / 4
    chosen = evenly_spaced_indices(scale, knots, shape)
    low, high = (int(shape == "lines" and body[end] != ordered[end]) for end in (0, -1))
    axis = Axis(column, shape, np.concatenate([ordered[:low], distinct[chosen], ordered[::-1][:high]]))
    return axis, distinct[chosen], np.concatenate([[0] * low, _to_unit_range(scale[chosen]), [1] * high])


def _with_special_values(curve: Axis, special: SpecialValues, least_amount: float) -> Axis:
    """Return the curve's axis with the knots that the special values need."""
    if not len(special.values):
        return curve
    knots = curve.knots
    if curve.shape == "steps":
        # The first bin of amounts starts just after the codes below it, or else at the least amount.
        follows_a_code = special.knots[0] < least_amount
        knots = knots[1:] if follows_a_code else np.append(least_amount, knots[1:])
    return replace(curve, knots=np.union1d(knots, special.knots))


def few_rows(rows: int) -> int:
    """Return the number of rows, out of this total, that are too few to shape a curve."""
    return min(FEW_ROWS, int(MOST_TAIL_SHARE * rows))


def _body_limits(ordered: np.ndarray) -> tuple[float, float]:
    """Return the ends of the values, short of a tail that reaches well beyond the rest."""
    rows = len(ordered)
    low, high = _without_tails(ordered, int(TAIL_SHARE * rows), SHORTEST_TAIL)
    far_low, far_high = _without_tails(ordered, few_rows(rows), SHORTEST_FAR_TAIL)
    return max(low, far_low), min(high, far_high)


def _without_tails(ordered: np.ndarray, rows: int, shortest_tail: float) -> tuple[float, float]:
    """Return the least and the greatest value, each moved in by `rows` rows if that cuts off a long tail.

    A tail is long if it reaches further than `shortest_tail` times the range of the other values.
    """
    low = ordered[rows]
    high = ordered[-1 - rows]
    reach = shortest_tail * (high - low) if high - low > SAME_VALUE_TOLERANCE * abs(high) else np.inf
    least = ordered[0]
    most = ordered[-1]
    return low if low - least > reach else least, high if most - high > reach else most


def evenly_spaced_indices(scale: np.ndarray, count: int, shape: str) -> np.ndarray:
    """Return the indices of the points of `scale` that are nearest to `count` evenly spaced marks.

    `scale` ascends from 0 to 1. For steps there is no mark at 1, since no step starts at the very end.
    """
    if len(scale) <= count:
        return np.arange(len(scale))
    marks = np.linspace(0, 1, count, endpoint=shape == "lines")
    return np.unique(np.rint(np.interp(marks, scale, np.arange(len(scale)))).astype(np.intp))


def _to_unit_range(ascending: np.ndarray) -> np.ndarray:
    """Return ascending values rescaled to run from 0 to 1."""
    return (ascending - ascending[0]) / ((ascending[-1] - ascending[0]) or 1)


def _between_bin_variance(margin: Margin, residuals: np.ndarray) -> float:
    """Return the residuals' mean square between the column's bins, or 0 if it has too few knots to bend."""
    node, fraction = margin.position
    node = node if fraction is None else node + (fraction > 0.5)
    counts = np.bincount(node)
    between = sum((np.square(np.bincount(node, each)) / np.maximum(counts, 1)).sum() for each in residuals)
    return float(between / max(int(np.count_nonzero(counts)) - 1, 1)) if len(margin.axis.knots) > 2 else 0.0
