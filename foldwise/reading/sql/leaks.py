"""Finds the columns that a query computes from the target of the same or a later row.

A leak refuses a model, so a column is named only where the query shows one. Where it joins two separate
sets of rows, and nothing shows their order, the other rows may all be earlier, and nothing is named.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from foldwise.core.data.roles import matching_names
from foldwise.core.table import Note, Profile
from foldwise.reading.engine import sql_names
from foldwise.reading.sql.lineage import (
    MOST_SCANS,
    ROWS,
    Lineage,
    TooIntricateError,
    TracedCondition,
    TracedValue,
)
from foldwise.reading.sql.queries import Query
from foldwise.reading.sql.ranges import range_of
from foldwise.reading.sql.windows import Reach

EARLIER = -1
SAME = 0
LATER = 1
# For each comparison of a with b, the signs that a - b may have.
SIGNS = {
    "COMPARE_EQUAL": {0},
    "COMPARE_NOT_DISTINCT_FROM": {0},
    "COMPARE_NOTEQUAL": {-1, 1},
    "COMPARE_LESSTHAN": {-1},
    "COMPARE_LESSTHANOREQUALTO": {-1, 0},
    "COMPARE_GREATERTHAN": {1},
    "COMPARE_GREATERTHANOREQUALTO": {0, 1},
}


def with_leaks(
    result: Profile,
    query: Query,
    source: Profile,
    target: str,
    tables: Mapping[str, Profile] = {},
    time: str | None = None,
) -> Profile:
    """Return the profile of the query's result, with a `leak` on each column that has one."""
    names = [column.name for column in result.columns]
    inputs = [column.name for column in source.columns]
    joined = {name: sql_names(list(table.by_name)) for name, table in tables.items()}
    try:
        lineage = Lineage(query.tree, sql_names(inputs), joined)
    except (TooIntricateError, RecursionError):
        message = (
            f"The query is nested too deeply, or reads the source over {MOST_SCANS} times. So it was not "
            "searched for leakage: columns that are computed from the target. Check that yourself, or "
            "simplify the query."
        )
        return replace(result, notes=(*result.notes, Note(message, warning=True)))
    values = {each.name: each.value for each in reversed(lineage.outputs)}
    if len(lineage.outputs) == len(names):
        # DuckDB makes up the name of an expression that has no alias.
        values = {name: each.value for name, each in zip(names, lineage.outputs, strict=True)}
    targets = matching_names(target, values)
    if len(targets) != 1:
        return result
    input_columns = [column for table in (source, *tables.values()) for column in table.columns]
    numeric_keys = {
        key for key, each in zip(lineage.names, input_columns, strict=True) if each.kind == "numeric"
    }
    time_keys = {
        key
        for key, each in zip(lineage.names, input_columns, strict=True)
        if each.kind == "date" or matching_names(time or "", [each.name])
    }
    outcome = _LeakFinder(lineage, targets[0], values.pop(targets[0]), numeric_keys, time_keys)
    columns = (
        replace(c, leak=outcome.leak(values[c.name])) if c.name in values else c for c in result.columns
    )
    return replace(result, columns=tuple(columns))


class _LeakFinder:
    """Finds whether a feature is computed from the target, or from an expression that determines it."""

    def __init__(
        self, lineage: Lineage, name: str, target: TracedValue, numeric: set[int], times: set[int]
    ) -> None:
        self._times = times
        self._lineage = lineage
        self._name = name
        self._target = target
        self._filters: dict[int, dict[int, TracedCondition]] = defaultdict(dict)
        self._links: dict[tuple[int, int], list[int | None]] = defaultdict(list)
        for condition in lineage.conditions:
            self._record(condition)
        places = {scan: self._places(scan) for scan in target.scans}
        # Of a change between two rows, the later row is the one that is not yet known.
        past = {b for a, b in self._links if a in places and places[a].get(b) not in (SAME, LATER)}
        self._homes = {scan: own for scan, own in places.items() if scan not in past}
        columns = lineage.columns(target)
        self._sources = {key for key, _ in target.parts if lineage.plain.get(key) == columns}
        # A target of price / area is not given away by area alone, nor one field of a text by another field.
        self._keys = {target.key} | (self._sources if columns <= numeric else set())

    def leak(self, feature: TracedValue) -> str | None:
        """Return how the feature leaks the target, as a clause to follow its name, or None if it does not."""
        for home, places in self._homes.items():
            known_from = {
                key: reach.first_unknown for (key, scan), reach in self._target.parts.items() if scan == home
            }
            keys = self._keys | ({feature.key} & self._sources)
            for key, scan, reach in self._readings(feature, home):
                place = self._place(scan, places)
                if key not in keys or key not in known_from or place in (None, EARLIER):
                    continue
                if reach.last + (place or 0) >= known_from[key]:
                    later = reach.first_unknown + (place or 0) > 0
                    return self._clause(
                        feature, key, later, reach.by or ("a join" if scan not in self._homes else "")
                    )
        return None

    def _place(self, scan: int, places: Mapping[int, int | None]) -> int | None:
        """Return the order of a scan's rows, given the `places` that one scan of the target gives."""
        if scan in self._homes:
            return SAME
        # In a union, a scan that is joined within another branch is judged by that branch's target.
        is_of_another_branch = any((home, scan) in self._links for home in self._homes)
        return places.get(scan, None if is_of_another_branch else SAME)

    def _readings(self, feature: TracedValue, home: int) -> Iterator[tuple[int, int, Reach]]:
        """Yield (expression key, scan, reach) for all that the feature reads, also through its filters."""
        for (key, scan), reach in feature.parts.items():
            yield key, scan, reach
            if scan in self._homes or not (key == ROWS or reach.by):
                continue
            # A count of the rows WHERE y = 1 reads y as much as a sum of y does.
            for condition in self._filters[scan].values():
                if "NULL" not in condition.kind and condition.whole.key not in self._filters[home]:
                    for (part, _), inner in condition.whole.parts.items():
                        yield part, scan, inner.then(reach)

    def _clause(self, feature: TracedValue, key: int, later: bool, by: str) -> str:
        """Return the words that say how the feature is computed from the target."""
        if feature.key == key and not later and not by:
            same = key == self._target.key
            return f"is {self._name} under another name" if same else f"is what {self._name} is computed from"
        what = self._name if key == self._target.key else self._lineage.names.get(key, self._name)
        clause = f"is computed from the {what} of {'a later' if later else 'its own'} row"
        clause += f", by {by}" if by else ""
        return clause + (f", and {what} makes the target" if what != self._name else "")

    def _record(self, condition: TracedCondition) -> None:
        """Record the condition as a filter on one scan, or as a link between each pair of its scans."""
        scans = condition.whole.scans
        if len(scans) == 1:
            self._filters[min(scans)][condition.whole.key] = condition
            return
        for first in scans:
            for second in scans - {first}:
                self._links[first, second].append(_order_of_scans(condition, first, second))

    def _places(self, home: int) -> dict[int, int | None]:
        """Return whether each linked scan's rows are EARLIER, the SAME or LATER than those of `home`.

        A scan has None if the query does not show its order.
        """
        places: dict[int, int | None] = {home: SAME}
        reached = [home]
        for scan in reached:
            for (first, second), orders in self._links.items():
                if first == scan and second not in places:
                    places[second] = _combined_order([places[scan], *orders])
                    reached.append(second)
        for scan in self._filters:
            order = self._order_by_filters(scan, home)
            if order != SAME:
                places[scan] = order
        return places

    def _order_by_filters(self, scan: int, home: int) -> int | None:
        """Return what the two scans' filters show of the order of their rows.

        It is SAME if they can share rows, and LATER if the scan keeps a later period than `home` does. It is
        None if they filter one column differently in any other way, as for last year's rows and this year's.
        """
        filters = [self._filters.get(each, {}) for each in (scan, home)]
        own_columns, home_columns = (
            {key for each in own.keys() - other.keys() for key in self._lineage.columns(own[each].whole)}
            for own, other in (filters, reversed(filters))
        )
        order = SAME
        for column in own_columns & home_columns:
            own_range, home_range = (
                range_of(each for each in own.values() if column in self._lineage.columns(each.whole))
                for own in filters
            )
            if not own_range or not home_range or own_range.key != home_range.key:
                return None
            if own_range.overlaps(home_range):
                continue
            if own_range.key not in self._times or own_range.low < home_range.low:
                return None
            order = LATER
        return order


def _combined_order(orders: list[int | None]) -> int | None:
    """Return the order that several conditions give together: EARLIER wins, then None, then LATER."""
    return EARLIER if EARLIER in orders else None if None in orders else LATER if LATER in orders else SAME


def _order_of_scans(condition: TracedCondition, first: int, second: int) -> int | None:
    """Return whether the condition makes the second scan's rows EARLIER, the SAME or LATER than the first's.

    Return None if it says nothing about their order.
    """
    scans = [side.scans for side in condition.sides]
    if condition.kind not in SIGNS or scans not in ([{first}, {second}], [{second}, {first}]):
        return None
    direction = 1 if scans[0] == {second} else -1
    (key, step), (other_key, other_step) = (side.moved or (side.key, 0) for side in condition.sides)
    if key != other_key:
        return None
    signs = {direction * sign for sign in SIGNS[condition.kind]}
    gap = direction * (other_step - step)
    if 1 not in signs and (gap < 0 or (gap == 0 and 0 not in signs)):
        return EARLIER
    return SAME if (gap > 0) - (gap < 0) in {-sign for sign in signs} else LATER
