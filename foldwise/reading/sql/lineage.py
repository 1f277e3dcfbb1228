"""Follows each column of a query back to the source: what it is computed from, and in which rows.

What cannot be followed, such as a table function, counts as computed from nothing, and sets `has_gaps`.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, product
from typing import Any, NamedTuple

from foldwise.reading.sql.queries import Node, aggregate_functions, mentions, nodes
from foldwise.reading.sql.windows import Reach, constant, frame_of

# A CTE is followed each time that it is named, so nested ones could double the work without end.
MOST_SCANS = 200
# These say where an expression stands or what it is called, and nothing of what it computes.
LABELS = frozenset({"alias", "query_location", "query_location_length"})
# The key of a scan's rows as such, which is all that count(*) reads.
ROWS = -1
NULL_TESTS = ("OPERATOR_COALESCE", "OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL")


class TooIntricateError(Exception):
    """The query reads the source more than MOST_SCANS times."""


@dataclass(frozen=True)
class TracedValue:
    """An expression of the query, with the expressions and the rows that go into it.

    A scan is one reading of a table: a query that joins the source to itself has two.
    """

    key: int  # Equal for equal expressions, whatever aliases they went through.
    # The rows that it reads, by the key of each expression within it and the scan that gave those rows.
    parts: Mapping[tuple[int, int], Reach] = field(default_factory=dict)
    moved: tuple[int, float] | None = None  # For `t - 7`: the key of t, and -7.
    running_sum_of: int | None = None
    literal: str | None = None  # The text of a constant.

    @property
    def scans(self) -> set[int]:
        return {scan for _, scan in self.parts}


class TracedColumn(NamedTuple):
    """A column that a table or a subquery offers to the query around it."""

    table: str
    name: str
    value: TracedValue
    hidden: bool = False  # The second copy of a column in USING, which `*` leaves out.


class TracedCondition(NamedTuple):
    """One term of a WHERE or an ON."""

    kind: str  # DuckDB's name for it, such as COMPARE_LESSTHAN.
    sides: tuple[TracedValue, ...]  # The two sides of a comparison. Other conditions have none.
    whole: TracedValue


@dataclass(frozen=True)
class LineageScope:
    """The columns and CTEs that an expression can name."""

    fields: Sequence[TracedColumn] = ()
    tables: Mapping[str, Any] = field(default_factory=dict)  # Each CTE, with the scope that it was made in.
    outer: "LineageScope | None" = None
    starred: Sequence[TracedValue] = ()  # What a COLUMNS(...) within the expression stands for.

    def find(self, names: Sequence[str]) -> TracedValue | None:
        *path, name = (each.lower() for each in names)
        for each in self.fields:
            if each.name.lower() == name and path[-1:] in ([], [each.table]):
                return each.value
        return self.outer.find(names) if self.outer else None


class Lineage:
    """The origin of each column of a query.

    `outputs` has the query's columns, and `conditions` has everything that filters or joins their rows.
    """

    def __init__(self, tree: Node, columns: Sequence[str], tables: Mapping[str, Sequence[str]] = {}) -> None:
        """Trace the query, given the source's `columns` and those of each further table in `tables`."""
        self._scans = count()
        self._keys: dict[Any, int] = defaultdict(count().__next__)
        self._tables = {
            table.lower(): {self._keys["column", table, name]: name for name in names}
            for table, names in {"source": columns, **tables}.items()
        }
        # `names` has the columns of all tables by their keys, with the source's first. `further_tables` has
        # the table of each column that is not the source's.
        self.names = {key: name for names in self._tables.values() for key, name in names.items()}
        self.further_tables = {key: table for table in tables for key in self._tables[table.lower()]}
        # The source's columns in each expression that holds no window.
        self.plain: dict[int, frozenset[int]] = {key: frozenset([key]) for key in self.names}
        self.conditions: list[TracedCondition] = []
        self.sort_keys: dict[int, int] = {}  # The first key of each window's ORDER BY, by the window's key.
        self._null_tests: list[TracedValue] = []
        self.has_gaps = False
        self.outputs = self._query(tree["statements"][0]["node"], LineageScope())

    def columns(self, value: TracedValue) -> frozenset[int]:
        """Return the keys of the tables' columns that go into the value."""
        return frozenset(key for key, _ in value.parts if key in self.names)

    def tested_for_null(self, value: TracedValue) -> set[int]:
        """Return the keys of what the value, or a filter, coalesces or tests for NULL row by row."""
        within = _merged_parts([value, *(condition.whole for condition in self.conditions)])
        tests = [test for test in self._null_tests if test.parts.keys() <= within.keys()]
        return {key for test in tests for (key, _), reach in test.parts.items() if reach == Reach()}

    def _query(self, node: Node, outer: LineageScope) -> list[TracedColumn]:
        for cte in node["cte_map"]["map"]:
            outer = replace(outer, tables={**outer.tables, cte["key"].lower(): (cte["value"], outer)})
        if node["type"] == "SET_OPERATION_NODE":
            return self._stacked(node["setop_type"], [self._query(each, outer) for each in node["children"]])
        if node["type"] == "RECURSIVE_CTE_NODE":
            return self._recursive(node, outer)
        if node["type"] != "SELECT_NODE":
            return []
        inputs = self._table(node["from_table"], outer)
        outputs: list[TracedColumn] = []
        for item in node["select_list"]:
            # An item may name an earlier one, though a column of that name comes first.
            outputs += self._item(item, inputs, LineageScope([*inputs, *outputs], outer.tables, outer))
        self._note(node["where_clause"], LineageScope([*inputs, *outputs], outer.tables, outer))
        rows = _rows_of(each.value for each in inputs)
        return [
            each if each.value.parts else each._replace(value=replace(each.value, parts=rows.parts))
            for each in outputs
        ]

    def _recursive(self, node: Node, outer: LineageScope) -> list[TracedColumn]:
        """Return the columns of a recursive CTE, as its first rows and one step from them give them."""
        first_rows = {"query_node": node["left"], "aliases": node["aliases"]}
        inner = replace(outer, tables={**outer.tables, node["cte_name"].lower(): (first_rows, outer)})
        return self._stacked("UNION", [self._query(node["left"], outer), self._query(node["right"], inner)])

    def _pivoted(self, node: Node, scope: LineageScope) -> list[TracedColumn]:
        """Return the columns of a PIVOT: its groups, and then each aggregate for each listed value."""
        inputs = self._table(node["source"], scope)
        within = LineageScope(inputs, scope.tables, scope)
        keys = [self._value(key, within) for pivot in node["pivots"] for key in pivot["pivot_expressions"]]
        consumed = mentions([node["aggregates"], [pivot["pivot_expressions"] for pivot in node["pivots"]]])
        groups = [name.lower() for name in node["groups"]]
        if groups:
            fields = [each for name in groups for each in inputs if each.name.lower() == name]
        else:
            fields = [each for each in inputs if each.name.lower() not in consumed]
        for entries in product(*(pivot["entries"] for pivot in node["pivots"])):
            heading = "_".join(map(_heading, entries))
            for aggregate in node["aggregates"]:
                name = f"{heading}_{aggregate['alias']}" if aggregate["alias"] else heading
                # Each column reads only the rows with its value, as an aggregate with a FILTER does.
                own_rows = aggregate | {"pivoted": heading}
                fields.append(
                    TracedColumn("", name, self._made("pivot", [self._value(own_rows, within), *keys]))
                )
        return fields

    def _unpivoted(self, node: Node, scope: LineageScope) -> list[TracedColumn]:
        """Return the columns of an UNPIVOT: those that stay, the stacked ones' names, and their values."""
        inputs = self._table(node["source"], scope)
        within = LineageScope(inputs, scope.tables, scope)
        [pivot] = node["pivots"]
        entries = [entry["star_expr"] for entry in pivot["entries"]]
        stacked = [each for entry in entries for each in self._item(entry, inputs, within)]
        consumed = {each.name.lower() for each in stacked} | mentions(entries)
        values = [each.value for each in stacked]
        fields = [each for each in inputs if each.name.lower() not in consumed]
        fields += [
            TracedColumn("", name, TracedValue(self._keys["heading", name]))
            for name in pivot["unpivot_names"]
        ]
        return fields + [TracedColumn("", name, self._made(name, values)) for name in node["unpivot_names"]]

    def _stacked(self, operation: str, tables: Sequence[Sequence[TracedColumn]]) -> list[TracedColumn]:
        """Return the columns of a set operation, such as UNION, given the columns of its branches."""
        columns: dict[object, list[TracedColumn]] = defaultdict(list)
        for table in tables if operation.startswith("UNION") else tables[:1]:
            for place, each in enumerate(table):
                columns[each.name.lower() if "NAME" in operation else place].append(each)
        stacked = []
        for alike in columns.values():
            values = [each.value for each in alike]
            same = len({value.key for value in values}) == 1
            value = (
                TracedValue(values[0].key, _merged_parts(values)) if same else self._made(operation, values)
            )
            stacked.append(TracedColumn("", alike[0].name, value))
        return stacked

    def _table(self, node: Node, scope: LineageScope) -> list[TracedColumn]:
        if node["type"] == "JOIN":
            return self._joined(node, scope)
        name = node.get("table_name", "").lower()
        fields = []
        if node["type"] == "SUBQUERY":
            fields = self._query(node["subquery"]["node"], scope)
        elif node["type"] == "PIVOT":
            fields = self._unpivoted(node, scope) if node["unpivot_names"] else self._pivoted(node, scope)
        elif node["type"] == "EXPRESSION_LIST":
            fields = [
                TracedColumn("", f"col{k}", self._value(item, scope))
                for k, item in enumerate(node["values"][0])
            ]
        elif name in scope.tables:
            cte, where = scope.tables[name]
            fields = _renamed(self._query(cte["query_node"], where), cte["aliases"])
        elif name in self._tables:
            scan = next(self._scans)
            if scan == MOST_SCANS:
                raise TooIntricateError
            columns = self._tables[name].items()
            fields = [
                TracedColumn("", each, TracedValue(key, {(key, scan): Reach()})) for key, each in columns
            ]
        elif node["type"] != "EMPTY":
            self.has_gaps = True
        table = (node["alias"] or name).lower()
        return [each._replace(table=table) for each in _renamed(fields, node.get("column_name_alias", ()))]

    def _joined(self, node: Node, scope: LineageScope) -> list[TracedColumn]:
        left = self._table(node["left"], scope)
        right = self._table(node["right"], LineageScope(left, scope.tables, scope))
        shared = [name.lower() for name in node["using_columns"]]
        if node["ref_type"] == "NATURAL":
            shared = [each.name.lower() for each in left if LineageScope(right).find([each.name])]
        start = len(self.conditions)
        self._note(node["condition"], LineageScope([*left, *right], scope.tables, scope))
        for name in shared:
            found = (LineageScope(side).find([name]) for side in (left, right))
            sides = [value for value in found if value]
            if len(sides) == 2:
                self._compare("COMPARE_EQUAL", sides)
        if node["join_type"] in ("SEMI", "ANTI"):
            return left
        on = [condition.whole for condition in self.conditions[start:]]
        right = [each._replace(hidden=each.hidden or each.name.lower() in shared) for each in right]
        # A constant that is looked up, as from a list of bands, is computed from what chose its row.
        return [
            each if each.value.parts else each._replace(value=self._made("on", [each.value, *on]))
            for each in (*left, *right)
        ]

    def _note(self, node: Node | None, scope: LineageScope) -> None:
        """Add each term of a WHERE or an ON to `conditions`."""
        if node is None:
            return
        if node["type"] == "CONJUNCTION_AND":
            for child in node["children"]:
                self._note(child, scope)
        elif node["class"] == "COMPARISON":
            self._compare(node["type"], [self._value(node[side], scope) for side in ("left", "right")])
        elif node["class"] == "BETWEEN":
            for kind, end in (("GREATER", "lower"), ("LESS", "upper")):
                sides = [self._value(node[side], scope) for side in ("input", end)]
                self._compare(f"COMPARE_{kind}THANOREQUALTO", sides)
        else:
            whole = self._value(node, scope)
            self.conditions.append(TracedCondition(node["type"], (), whole))

    def _compare(self, kind: str, sides: Sequence[TracedValue]) -> None:
        self.conditions.append(TracedCondition(kind, tuple(sides), self._made(kind, sides)))

    def _item(self, item: Node, inputs: Sequence[TracedColumn], scope: LineageScope) -> list[TracedColumn]:
        if item["class"] == "STAR":
            return list(self._star(item, inputs, scope))
        own = list(_outside_subqueries(item))
        star = next((node for node in own if node.get("class") == "STAR" and node["columns"]), None)
        chosen = list(self._star(star, inputs, scope)) if star else []
        if star and not any(node.get("type") == "OPERATOR_UNPACK" for node in own):
            return [
                one._replace(value=self._value(item, replace(scope, starred=[one.value]))) for one in chosen
            ]
        value = self._value(item, replace(scope, starred=[one.value for one in chosen]))
        return [TracedColumn("", item["alias"] or item.get("column_names", [""])[-1], value)]

    def _star(
        self, star: Node, inputs: Sequence[TracedColumn], scope: LineageScope
    ) -> Iterator[TracedColumn]:
        table = star["relation_name"].lower()
        is_struct = table and all(each.table != table for each in inputs)
        self.has_gaps |= bool(is_struct) or has_lambda(star["expr"])
        gone = {("", name.lower()) for name in star["exclude_list"]}
        gone |= {(each["table"].lower(), each["column"].lower()) for each in star["qualified_exclude_list"]}
        replaced = {each["key"].lower(): each["value"] for each in star["replace_list"]}
        renamed = {each["key"]["column"].lower(): each["value"] for each in star["rename_list"]}
        for each in inputs:
            name = each.name.lower()
            wanted = each.table == table if table else not each.hidden
            if wanted and not {("", name), (each.table, name)} & gone and matches(each.name, star["expr"]):
                value = self._value(replaced[name], scope) if name in replaced else each.value
                yield TracedColumn("", renamed.get(name, each.name), value)

    def _value(self, node: Node, scope: LineageScope) -> TracedValue:
        if node["class"] == "COLUMN_REF":
            names = node["column_names"]
            found = scope.find(names) or scope.find(names[:1])
            is_whole_row = found is None and any(each.table == names[0].lower() for each in scope.fields)
            self.has_gaps |= is_whole_row
            return found or TracedValue(self._keys["unknown", *names])
        if node["class"] == "POSITIONAL_REFERENCE" and node["index"] <= len(scope.fields):
            return scope.fields[node["index"] - 1].value
        if node["class"] == "STAR":
            return scope.starred[0] if len(scope.starred) == 1 else self._made("*", scope.starred)
        if node.get("syntax_type") == "LAMBDA_KEYWORD":
            parameters = [
                TracedColumn("", name, TracedValue(self._keys["parameter"])) for name in mentions(node["lhs"])
            ]
            scope = replace(scope, fields=parameters, outer=scope)
        operands: dict[int, TracedValue] = {}
        # y.abs() is parsed as the function abs of a schema called y.
        path = node.get("qualified_name", {}).get("path", ())[:-1]
        receiver = scope.find(path) if path else None
        if receiver:
            operands[id(node)] = receiver

        def shape(part: Any) -> Any:
            """Return the part, with each expression and subquery in it moved to `operands`."""
            if isinstance(part, list):
                return [shape(each) for each in part]
            if not isinstance(part, dict):
                return part
            if part is not node and "class" in part:
                operands[id(part)] = self._value(part, scope)
            elif "cte_map" in part:
                values = [each.value for each in self._query(part, scope)]
                exists = node["subquery_type"] == "EXISTS"
                operands[id(part)] = _rows_of(values) if exists else self._made("select", values)
            else:
                return {name: shape(each) for name, each in part.items() if name not in LABELS}
            return None

        return self._computed(node, json.dumps(shape(node)), operands, scope)

    def _computed(
        self, node: Node, shape: str, operands: dict[int, TracedValue], scope: LineageScope
    ) -> TracedValue:
        """Return the value of an expression from those of its operands, which are keyed by node id."""
        function = node.get("function_name", "")
        arguments = [each["expression"] for each in node.get("arguments", ())]
        given = [operands[id(each)] for each in arguments]
        if function == "count" and not node["distinct"] and given and given[0].key in self.names:
            # Rows without a target are dropped, so counting a column is counting rows.
            operands[id(arguments[0])] = _rows_of(given)
        if node["class"] == "WINDOW" or function in aggregate_functions():
            if not any(value.parts for value in operands.values()):
                operands[0] = _rows_of(each.value for each in scope.fields)
            if node["class"] == "WINDOW":
                return self._window(node, shape, operands)
            return self._made(
                shape, [_with_changed_reach(each, Reach.pooled, function) for each in operands.values()]
            )
        value = self._made(shape, list(operands.values()))
        if node["type"] in NULL_TESTS:
            self._null_tests.append(value)
        if node["class"] == "CONSTANT":
            return replace(value, literal=node["literal"].get("text"))
        if node["class"] == "CAST":
            child = operands[id(node["child"])]
            return replace(value, moved=child.moved, literal=child.literal)
        if function not in ("+", "-") or len(given) != 2:
            return value
        if function == "-" and given[0].running_sum_of == given[1].key:
            return self._made(shape, [_with_changed_reach(given[0], Reach.then, Reach(-1, -1))], plain=False)
        is_simple_shift = given[0].moved is None and not given[1].parts
        step = constant(arguments[1]) if is_simple_shift else None
        if step is not None:
            return replace(value, moved=(given[0].key, step if function == "+" else -step))
        return value

    def _window(self, node: Node, shape: str, operands: Mapping[int, TracedValue]) -> TracedValue:
        """Return the value of a window function, whose arguments reach the rows of its frame."""
        frame = frame_of(node)
        arguments = [each["expression"] for each in node["arguments"]]
        is_lag_or_lead = node["type"] in ("WINDOW_LAG", "WINDOW_LEAD")
        framed = {id(each) for each in (*arguments[: 1 if is_lag_or_lead else None], node["filter_expr"])}
        framed |= {id(each["expression"]) for each in node["arg_orders"]}
        own_row = Reach(by=frame.by)
        values = [
            _with_changed_reach(each, Reach.then, frame if k in framed else own_row)
            for k, each in operands.items()
        ]
        is_running_sum = node["function_name"] == "sum" and frame.last == 0
        summed = operands[id(arguments[0])].key if is_running_sum else None
        value = self._made(shape, values, plain=False)
        if node["orders"]:
            self.sort_keys[value.key] = operands[id(node["orders"][0]["expression"])].key
        return replace(value, running_sum_of=summed)

    def _made(self, shape: str, operands: Sequence[TracedValue], plain: bool = True) -> TracedValue:
        """Return a value computed from the operands. The same shape and operands give the same key."""
        key = self._keys[shape, *(each.key for each in operands)]
        parts = _merged_parts(operands)
        value = TracedValue(key, parts | {(key, scan): Reach() for _, scan in parts})
        if plain and all(each.key in self.plain or not self.columns(each) for each in operands):
            self.plain[key] = self.columns(value)
        return value


def _merged_parts(values: Iterable[TracedValue]) -> dict[tuple[int, int], Reach]:
    """Return the parts of all the values, with the reaches of any shared part combined."""
    parts: dict[tuple[int, int], Reach] = {}
    for value in values:
        parts |= {part: reach.beside(parts.get(part, reach)) for part, reach in value.parts.items()}
    return parts


def _with_changed_reach(value: TracedValue, step: Any, argument: Any) -> TracedValue:
    """Return the value with `step(reach, argument)` in place of each part's reach."""
    return TracedValue(value.key, {part: step(reach, argument) for part, reach in value.parts.items()})


def _rows_of(values: Iterable[TracedValue]) -> TracedValue:
    """Return a value that stands for the rows of these values' scans, and for none of their columns."""
    return TracedValue(ROWS, {(ROWS, scan): Reach() for value in values for scan in value.scans})


def _renamed(fields: Sequence[TracedColumn], names: Sequence[str]) -> list[TracedColumn]:
    return [
        *(each._replace(name=name) for each, name in zip(fields, names, strict=False)),
        *fields[len(names) :],
    ]


def _heading(entry: Node) -> str:
    """Return the name that a PIVOT gives the column for one of its listed values."""
    parts = list(nodes(entry["star_expr"]))
    texts = [part["literal"].get("text", "NULL") for part in parts if part.get("class") == "CONSTANT"]
    texts += [part["column_names"][-1] for part in parts if part.get("class") == "COLUMN_REF"]
    return entry["alias"] or "_".join(texts)


def _outside_subqueries(item: Node) -> Iterator[Node]:
    inner = {id(each) for node in nodes(item) if "cte_map" in node for each in nodes(node)}
    return (node for node in nodes(item) if id(node) not in inner)


def has_lambda(pattern: Node | None) -> bool:
    """Return whether COLUMNS(pattern) chooses by a lambda, which `matches` cannot evaluate."""
    return any(node.get("class") == "LAMBDA" for node in nodes(pattern))


def matches(name: str, pattern: Node | None) -> bool:
    """Return whether COLUMNS(pattern), with a regular expression or a list of names, takes the column."""
    if pattern is None or pattern["class"] == "STAR":
        return True
    texts = [node["literal"].get("text", "") for node in nodes(pattern) if node.get("class") == "CONSTANT"]
    if pattern["class"] != "CONSTANT":
        return pattern["class"] != "LAMBDA" and name.lower() in map(str.lower, texts)
    try:
        return bool(re.search(texts[0], name))
    except re.error:  # DuckDB's dialect has a few forms that Python's lacks.
        return False
