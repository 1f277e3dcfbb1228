"""Where each number's knots go, and how many: more for more rows, fewer for more columns and classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foldwise.core.models.effects import Axis, Columns, Position, Shape

FEWEST_KNOTS = 6
MOST_KNOTS = {"lines": 32, "steps": 10}
KNOTS_IN_ALL = 500
TAIL_SHARE = 0.002  # Of the rows, at each end.
SHORTEST_TAIL = 0.02  # Of the range of the rest.
SAME_VALUE = 1e-14  # Relative. A knot on each side of a rounding error would make a cliff.


@dataclass(frozen=True)
class Margin:
    """One column, as the training rows show it."""

    axis: Axis
    position: Position  # Of each row.
    shares: np.ndarray  # Of the rows, at each node.
    scale: np.ndarray  # Where each knot lies on the scale that smoothness is judged on, from 0 to 1.
    body: slice  # The knots, but for those at the end of a tail.
    has_blanks: bool  # Some training rows are at the last node.


def find_margins(
    cases: Columns, residuals: np.ndarray, levels: Sequence[int], blanks: Sequence[int], shape: Shape
) -> list[Margin]:
    """In a table too wide for every number to bend, those least related to the target stay straight."""

    def margin(column: int, knots: int) -> Margin:
        return _number_margin(cases.numbers[:, column], column, knots, shape, column in blanks)

    head = np.sort(cases.numbers[:: max(len(cases.numbers) // 200, 1)], axis=0)
    varied = max(int(((np.diff(head, axis=0) > 0).sum(axis=0) > FEWEST_KNOTS).sum()), 1)
    budget = KNOTS_IN_ALL / np.sqrt(max(len(residuals) - 1, 1))
    knots = int(np.clip(min(np.sqrt(len(cases.numbers)), budget / varied), FEWEST_KNOTS, MOST_KNOTS[shape]))
    numbers = [margin(column, knots) for column in range(cases.numbers.shape[1])]
    if knots * varied > budget:
        relations = np.array([_relation(each, residuals) for each in numbers])
        for column in np.argsort(-relations, kind="stable")[int(budget / knots) :].tolist():
            numbers[column] = margin(column, 2)
    return numbers + [_level_margin(cases.codes[:, j], j, count) for j, count in enumerate(levels)]


def _level_margin(codes: np.ndarray, column: int, levels: int) -> Margin:
    axis = Axis(column, "levels", np.arange(levels))
    position = axis.place(codes)
    shares = axis.shares(position)
    return Margin(axis, position, shares, np.empty(0), slice(None), bool(shares[-1]))


def _number_margin(values: np.ndarray, column: int, knots: int, shape: Shape, has_blanks: bool) -> Margin:
    """Knots go evenly along a blend of rank and value: thick where the rows are, yet into a long tail."""
    ordered = np.sort(values[~np.isnan(values)])
    if not len(ordered):
        ordered = np.zeros(1)
    body = np.clip(ordered, *_body(ordered))
    starts = np.flatnonzero(np.diff(body, prepend=-np.inf) > SAME_VALUE * np.abs(body))
    distinct, ranks = body[starts], (starts + np.append(starts[1:], len(body))) / 2
    scale = (2 * _unit(ranks) + _unit(distinct) + _unit(np.arange(len(distinct)))) / 4
    chosen = evenly(scale, knots, shape)
    inner = distinct[chosen]
    low, high = (int(shape == "lines" and body[end] != ordered[end]) for end in (0, -1))
    axis = Axis(column, shape, np.concatenate([ordered[:low], inner, ordered[::-1][:high]]))
    position = axis.place(values)
    along = np.concatenate([[0] * low, _unit(scale[chosen]), [1] * high])
    return Margin(axis, position, axis.shares(position), along, slice(low, low + len(inner)), has_blanks)


def _body(ordered: np.ndarray) -> tuple[float, float]:
    """The ends of the values, short of a tail that reaches well beyond the rest."""
    few = int(TAIL_SHARE * len(ordered))
    low, high = ordered[few], ordered[-1 - few]
    reach = SHORTEST_TAIL * (high - low) if high - low > SAME_VALUE * abs(high) else np.inf
    least, most = ordered[0], ordered[-1]
    return low if low - least > reach else least, high if most - high > reach else most


def evenly(scale: np.ndarray, count: int, shape: str) -> np.ndarray:
    """Which of these ascending points are nearest to `count` even marks. No step starts at the very end."""
    if len(scale) <= count:
        return np.arange(len(scale))
    marks = np.linspace(0, 1, count, endpoint=shape == "lines")
    return np.unique(np.rint(np.interp(marks, scale, np.arange(len(scale)))).astype(np.intp))


def _unit(ascending: np.ndarray) -> np.ndarray:
    return (ascending - ascending[0]) / ((ascending[-1] - ascending[0]) or 1)


def _relation(margin: Margin, residuals: np.ndarray) -> float:
    """The mean square of the residuals between the column's bins. With nothing to bend, the least."""
    node, fraction = margin.position
    node = node if fraction is None else node + (fraction > 0.5)
    counts = np.bincount(node)
    between = sum((np.square(np.bincount(node, each)) / np.maximum(counts, 1)).sum() for each in residuals)
    return float(between / max(int(np.count_nonzero(counts)) - 1, 1)) if len(margin.axis.knots) > 2 else 0.0
