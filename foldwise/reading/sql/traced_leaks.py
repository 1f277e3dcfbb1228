"""Finds the columns that a query computes from the target of the same or a later row.

A leak refuses a model, so a column is named only where the query's text shows one. Where it joins two
separate sets of rows, and nothing shows their order, the column is left undecided.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import permutations
from typing import NamedTuple

from foldwise.core.data.roles import matching_names
from foldwise.core.table import Profile
from foldwise.reading.engine import sql_names
from foldwise.reading.sql.lineage import (
    ROWS,
    Lineage,
    TooIntricateError,
    TracedCondition,
    TracedValue,
)
from foldwise.reading.sql.queries import Query, mentions
from foldwise.reading.sql.ranges import range_of
from foldwise.reading.sql.scoring_query import made_of, target_columns
from foldwise.reading.sql.syntax import is_query, lowered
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


class Trace(NamedTuple):
    """What the query's text shows of its columns. One that is not listed reads the target, and is sound."""

    leaks: dict[str, str]  # For each column that leaks, a clause to follow its name.
    undecided: list[str]
    unaffected: list[str]  # The columns on which no target has any bearing.
    # The columns that read the target of rows which come earlier, but by something other than the time.
    otherwise_ordered: list[str]
    # Columns of the tables, in lower case, through which a target such as price / area can be changed.
    ingredients: frozenset[str] = frozenset()


def trace_leaks(
    result: Profile,
    query: Query,
    source: Profile,
    target: str,
    tables: Mapping[str, Profile] = {},
    time: str | None = None,
) -> Trace:
    """Return which of the result's columns leak its column `target`, and of which the query cannot say."""
    names = list(result.by_name)
    input_columns = [column for table in (source, *tables.values()) for column in table.columns]
    inputs = lowered(column.name for column in input_columns)
    passed = inputs - dict(query.definitions).keys() - target_columns(query, target)
    features = [name for name in names if name != target]
    untraced = Trace(
        leaks={},
        undecided=[name for name in features if name.lower() not in passed],
        unaffected=[name for name in features if name.lower() in passed],
        otherwise_ordered=[],
    )
    joined = {name: sql_names(list(table.by_name)) for name, table in tables.items()}
    try:
        lineage = Lineage(query.tree, sql_names(list(source.by_name)), joined)
    except (TooIntricateError, RecursionError):
        return untraced
    values = {each.name: each.value for each in reversed(lineage.outputs)}
    if len(lineage.outputs) == len(names):
        # DuckDB makes up the name of an expression that has no alias.
        values = {name: each.value for name, each in zip(names, lineage.outputs, strict=True)}
    if target not in values:
        return untraced
    numeric_keys = {
        key for key, each in zip(lineage.names, input_columns, strict=True) if each.kind == "numeric"
    }
    time_keys = {
        key
        for key, each in zip(lineage.names, input_columns, strict=True)
        if each.kind == "date" or matching_names(time or "", [each.name])
    }
    clocks = [values[name].key for name in matching_names(time or "", values)]
    finder = _LeakFinder(lineage, target, values.pop(target), numeric_keys, time_keys)
    has_gaps = lineage.has_gaps or len(lineage.outputs) != len(names)
    picks_by_target = _picks_rows_by(query, target_columns(query, target))
    trace = Trace({}, [], [], [], frozenset() if has_gaps else finder.ingredients(values.values()))
    for name in features:
        value = values.get(name, TracedValue(ROWS))
        leak = finder.leak(value)
        if leak:
            trace.leaks[name] = leak
        elif finder.is_undecided(value):
            trace.undecided.append(name)
        elif clocks and finder.orders_of_targets(value).difference(clocks):
            trace.otherwise_ordered.append(name)
        elif not finder.reads_ingredient(value):
            may_hide_target = has_gaps and name in untraced.undecided
            may_hide_target |= picks_by_target and bool(finder.other_scans(value))
            (trace.undecided if may_hide_target else trace.unaffected).append(name)
    return trace


def _picks_rows_by(query: Query, names: frozenset[str]) -> bool:
    """Return whether an inner query sorts or filters by these columns in a clause that is not traced."""
    inner = [node for node in query.all_nodes if is_query(node) and node is not query.root]
    clauses = [[node["modifiers"], node.get("having"), node.get("qualify")] for node in inner]
    return not mentions(clauses).isdisjoint(made_of(query, names))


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

    def is_undecided(self, feature: TracedValue) -> bool:
        """Return whether the feature reads the target of rows in an unknown order, or rows joined by it."""
        keys = self._keys | ({feature.key} & self._sources)
        for home, places in self._homes.items():
            for key, scan, _ in self._readings(feature, home):
                if key in keys and self._place(scan, places) is None:
                    return True
        joined_by_target = {
            scan
            for condition in self._lineage.conditions
            if len(condition.whole.scans) > 1 and any(key in self._keys for key, _ in condition.whole.parts)
            for scan in condition.whole.scans
        }
        return bool(self.other_scans(feature) & joined_by_target)

    def orders_of_targets(self, feature: TracedValue) -> set[int]:
        """Return the keys by which windows and joins order the rows, if the feature reads any target."""
        if not any(key in self._keys for home in self._homes for key, _, _ in self._readings(feature, home)):
            return set()
        sort_keys = self._lineage.sort_keys
        keys = {sort_keys[key] for key, _ in feature.parts if key in sort_keys}
        for condition in self._lineage.conditions:
            scans = condition.whole.scans
            if any(_order_of_scans(condition, *pair) == EARLIER for pair in permutations(scans, 2)):
                keys.update(side.moved[0] if side.moved else side.key for side in condition.sides)
        return keys

    def other_scans(self, feature: TracedValue) -> set[int]:
        """Return the scans that the feature reads, apart from those that give the target."""
        return feature.scans - self._homes.keys()

    def reads_ingredient(self, feature: TracedValue) -> bool:
        """Return whether the feature reads, in any row, a column that the target is made of."""
        return bool(self._lineage.columns(feature) & self._lineage.columns(self._target))

    def ingredients(self, features: Iterable[TracedValue]) -> frozenset[str]:
        """Return the columns that go into the target of their own row, and into nothing else of that row."""
        if any(reach.by for reach in self._target.parts.values()):
            return frozenset()
        known = {key for feature in features for key, scan in feature.parts if scan in self._homes}
        known.update(*(self._lineage.columns(condition.whole) for condition in self._lineage.conditions))
        return lowered(self._lineage.names[key] for key in self._lineage.columns(self._target) - known)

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
