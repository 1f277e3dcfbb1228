"""Which rows a window function reads, counted from its own row: -1 is the one before."""

import re
from math import inf
from typing import NamedTuple

from foldwise.reading.sql.queries import Node, nodes


class Reach(NamedTuple):
    """The rows that go into a value, as offsets from the value's own row."""

    # The first of them that is not yet known once the row before has passed: 1 for a sum of the next
    # seven rows, 0 for a mean of all rows, and -1 for a mean of earlier ones.
    first_unknown: float = 0
    last: float = 0  # The latest of them.
    by: str = ""  # The step that brings in other rows, in words.

    def then(self, step: "Reach") -> "Reach":
        """Return the reach after a further step, such as a window over this value."""
        return Reach(
            self.first_unknown + step.first_unknown,
            self.last + step.last,
            self.by if self.last > 0 else step.by,
        )

    def pooled(self, aggregate: str) -> "Reach":
        """Return the reach after an aggregate over a group, whose rows include each other's neighbours."""
        return Reach(
            max(self.first_unknown, 0), max(self.last, 0), f"{aggregate.removesuffix('_star')}() over a group"
        )

    def beside(self, other: "Reach") -> "Reach":
        """Return the reach of a value that is computed from both this and the other."""
        return max(self, other, key=lambda reach: reach.last)._replace(
            first_unknown=max(self.first_unknown, other.first_unknown)
        )


def frame_of(window: Node) -> Reach:
    """Return the rows that a window function reads. A descending order reverses their offsets."""
    function = window["function_name"]
    orders = window["orders"]
    if window["type"] in ("WINDOW_LAG", "WINDOW_LEAD"):
        offsets = window["arguments"][1:2]
        step = _distance(offsets[0]["expression"]) if offsets else 1
        first = last = step if function == "lead" else -step
        by = f"{function}()"
    else:
        first, last = (
            _bound(window[end], window[f"{end}_expr"], bool(orders), end) for end in ("start", "end")
        )
        by = f"{function}() over a window"
    if orders and all(order["type"] == "DESCENDING" for order in orders):
        first, last = -last, -first
        by = f"{by} in descending order"
    if window["exclude_clause"] in ("CURRENT_ROW", "GROUP") and first <= 0 <= last:
        return Reach(1, last, by) if last else Reach(-1, -1, by)
    return Reach(last if last < 0 else max(first, 0), last, by)


def constant(expression: Node) -> float | None:
    """Return the number in `7`, `-7`, `INTERVAL 7 DAY` or `INTERVAL '7 days'`, or None if there is none."""
    parts = list(nodes(expression))
    texts = [part["literal"].get("text", "") for part in parts if part.get("class") == "CONSTANT"]
    number = re.match(r"\s*-?\d+(\.\d+)?", texts[0]) if len(texts) == 1 else None
    if number is None or any(part.get("class") == "COLUMN_REF" for part in parts):
        return None
    return float(number[0]) * (-1) ** sum(part.get("function_name") == "-" for part in parts)


def _distance(expression: Node) -> float:
    """Return an offset's number. A computed one counts as 1, in the direction that its keyword says."""
    number = constant(expression)
    return 1 if number is None else number


def _bound(kind: str, expression: Node, ordered: bool, end: str) -> float:
    """Return the start or the end of a frame as an offset from the current row, which may be infinite."""
    if kind.startswith("CURRENT_ROW"):
        # Without an order, every row is a peer of the current one.
        return 0 if ordered or kind.endswith("_ROWS") else inf if end == "end" else -inf
    distance = inf if kind.startswith("UNBOUNDED") else _distance(expression)
    return -distance if "PRECEDING" in kind else distance
