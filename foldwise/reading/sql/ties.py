"""Rewrites a query so that rows which tie in an ORDER BY come in the table's order.

SQL leaves their order open. DuckDB's sort is not stable, so a tie's outcome would change with any other row
or window of the query, and scoring would not repeat training.
"""

from collections.abc import Iterator
from copy import deepcopy
from itertools import count

import duckdb

from foldwise.core.wording import quoted
from foldwise.reading.sql.lineage import has_lambda, matches
from foldwise.reading.sql.queries import Node, Query, mentions, nodes
from foldwise.reading.sql.syntax import (
    aggregates_in,
    as_text,
    columns_by_pattern,
    conjuncts,
    expression,
    expression_text,
    groups_rows,
    joined_tables,
    own_nodes,
    table_alias,
    windows_in,
)

POSITIONAL_WINDOWS = frozenset({"row_number", "lag", "lead", "ntile"})
ORDERED_AGGREGATES = frozenset(
    {"first", "last", "any_value", "arbitrary", "first_value", "last_value", "nth_value", "mode"}
    | {"list", "array_agg", "string_agg", "group_concat", "listagg"}
    | {"arg_min", "arg_max", "argmin", "argmax", "min_by", "max_by", "arg_min_null", "arg_max_null"}
)


def counts_rows(window: Node) -> bool:
    """Return whether a window's value, or its frame, depends on a row's place among the rows it ties with."""
    if window["function_name"] in POSITIONAL_WINDOWS:
        return True
    has_rows_frame = window["start"].endswith("_ROWS") or window["end"].endswith("_ROWS")
    is_rank = window["function_name"] in ("rank", "dense_rank", "percent_rank", "cume_dist")
    return has_rows_frame and not is_rank and window["exclude_clause"] not in ("GROUP", "TIES")


def order_dependent_parts(query: Query) -> list[str]:
    """Return the text of each part of the query whose result may depend on the order of tied rows."""
    parts = []
    for node in nodes(query.tree):
        picks_a_row = node.get("function_name") in ORDERED_AGGREGATES
        if picks_a_row or (node.get("class") == "WINDOW" and counts_rows(node)):
            parts.append(expression_text(node | {"alias": ""}))
        elif node.get("type") == "LIMIT_MODIFIER":
            parts.append("LIMIT")
        elif node.get("distinct_on_targets"):
            parts.append("DISTINCT ON")
        elif node.get("ref_type") == "ASOF":
            parts.append("ASOF JOIN")
    return list(dict.fromkeys(parts))


def with_ties_broken(query: Query, *, has_rowids: bool = True) -> Query:
    """Return the query with a last key, which gives the table's order, in each ORDER BY that needs one.

    A query that needs none, or that draws at random, is returned as it is. `has_rowids` says that the
    tables are stored ones. Otherwise their rows are numbered as they come.
    """
    if query.random_draws or not order_dependent_parts(query):
        return query
    rewritten = Query.parse(query.sql)
    _TieBreaker(rewritten, has_rowids).rewrite()
    sql = as_text(rewritten.tree)
    return query if sql == as_text(query.tree) else Query.parse(sql)


def repeatable_sql(query: Query, database: duckdb.DuckDBPyConnection) -> str:
    """Return SQL for the query that takes tied rows in the table's order.

    It is the query's own text if that gives the same rows. A rewritten query may give them in another
    sequence, and so in other folds.
    """
    rewritten = with_ties_broken(query)
    if rewritten is query:
        return query.sql
    try:
        is_same = checksum(rewritten.sql, database) == checksum(query.sql, database)
    except duckdb.Error:  # A fault of the query is reported in the user's own words.
        return query.sql
    return query.sql if is_same else rewritten.sql


def checksum(sql: str, database: duckdb.DuckDBPyConnection) -> list[tuple[int]]:
    """Return a checksum of a query's rows, which ignores their sequence and the last digits of floats."""
    result = database.sql(sql)
    cells = [
        f"TRY_CAST(#{place} AS FLOAT)" if kind.id == "double" else f"#{place}"
        for place, kind in enumerate(result.types, 1)
    ]
    return result.aggregate(f"sum(hash({', '.join(cells)}))").fetchall()


class _TieBreaker:
    """A rewriter, in place, that gives each table of a SELECT a key for its rows, and sorts by those keys."""

    def __init__(self, query: Query, has_rowids: bool) -> None:
        self._query = query
        self._has_rowids = has_rowids
        self._numbers = count()
        entries = [entry for node in nodes(query.tree) for entry in node.get("map", ())]
        self._cte_names = {entry["key"].lower() for entry in entries}
        subqueries = [node for node in nodes(query.tree) if node.get("type") == "SUBQUERY"]
        # The queries whose rows are read as a table.
        self._inner = [entry["value"]["query_node"] for entry in entries]
        self._inner += [node["subquery"]["node"] for node in subqueries if "class" not in node]

    def rewrite(self) -> None:
        for node in list(nodes(self._query.tree)):
            if node.get("ref_type") == "ASOF":
                _keep_one_partner(node)
            elif node.get("type") == "SET_OPERATION_NODE" and _order_by(node):
                _move_modifiers_outside(node)
        for node in list(nodes(self._query.tree)):
            if node.get("type") == "SELECT_NODE":
                self._select(node)

    def _select(self, select: Node) -> None:
        clauses = [select["select_list"], select["having"], select["qualify"], select["modifiers"]]
        # Aggregates sort the rows that enter the select. Windows and ORDER BY sort its groups.
        of_rows = list(_aggregate_orders(clauses))
        of_groups = [*_window_orders(clauses), *self._result_orders(select)]
        if not (of_rows or of_groups):
            return
        keys = [key for table in _visible_tables(select["from_table"]) for key in self._keys(table, select)]
        group_keys = [f"min({key})" for key in keys] if groups_rows(select) else keys
        for orders in of_rows:
            orders += map(_sort_key, keys)
        for orders in of_groups:
            orders += map(_sort_key, group_keys)
        select["modifiers"] = [each for each in select["modifiers"] if each.get("orders") != []]

    def _result_orders(self, select: Node) -> Iterator[list[Node]]:
        """Yield the select's own ORDER BY list if it needs a last key, and add that clause if it lacks it."""
        modifiers = select["modifiers"]
        order_by = _order_by(select)
        if order_by:
            sorts_by_all = order_by["orders"][0]["expression"]["class"] == "STAR"
            chooses_final_rows = select is self._query.root
            if not (sorts_by_all or chooses_final_rows):
                yield order_by["orders"]
            return
        # These steps lose the table's order, which the select that reads this one relies on.
        shuffles = select["from_table"]["type"] == "JOIN" or groups_rows(select)
        shuffles |= bool(windows_in([select["select_list"], select["qualify"]]))
        is_distinct = any(each["type"] == "DISTINCT_MODIFIER" for each in modifiers)
        is_inner = any(select is each for each in self._inner)
        restores_order = is_inner and (shuffles or is_distinct)
        picks_rows = any(each.get("distinct_on_targets") for each in modifiers)
        if restores_order or (picks_rows and select is not self._query.root):
            orders: list[Node] = []
            modifiers.insert(int(is_distinct), {"type": "ORDER_MODIFIER", "orders": orders})
            yield orders

    def _keys(self, table: Node, select: Node) -> list[str]:
        """Return the SQL of a key for the table's rows, and add it to the table. It may have none."""
        is_stored = table["type"] == "BASE_TABLE" and table["table_name"].lower() not in self._cte_names
        if is_stored and self._has_rowids:
            return [f"{quoted(table_alias(table))}.rowid"]
        name = f"foldwise_tie_{next(self._numbers)}"
        if table["type"] not in ("BASE_TABLE", "SUBQUERY", "PIVOT"):
            return []
        if self._would_read(name, table, select):
            return []
        _read_through(table, f"SELECT *, row_number() OVER () AS {name}")
        for node in own_nodes([select["select_list"], select["where_clause"]]):
            is_star = node.get("class") == "STAR" and not node["expr"]
            if is_star and node["relation_name"].lower() in ("", table_alias(table)):
                node["exclude_list"].append(name)
        return [name]

    def _would_read(self, name: str, table: Node, select: Node) -> bool:
        """Return whether the select would take in a new column of this name without naming it."""
        clauses = [part for clause, part in select.items() if clause not in ("cte_map", "from_table")]
        patterns = [star["expr"] for star in columns_by_pattern(clauses) if star["expr"]]
        if any(has_lambda(pattern) or matches(name, pattern) for pattern in patterns):
            return True
        has_positions = any(node.get("class") == "POSITIONAL_REFERENCE" for node in own_nodes(clauses))
        if has_positions and select["from_table"]["type"] == "JOIN":
            return True
        whole_rows = mentions(clauses) - {"source", *dict(self._query.definitions)}
        return table_alias(table) in whole_rows


def _sort_key(key: str) -> Node:
    return {"type": "ASCENDING", "null_order": "ORDER_DEFAULT", "expression": expression(key)}


def _aggregate_orders(clauses: list[Node]) -> Iterator[list[Node]]:
    """Yield the ORDER BY list of each aggregate that needs a last key."""
    for call in aggregates_in(clauses):
        orders = call["order_bys"]["orders"]
        # Without an ORDER BY, an aggregate takes the rows as they come. On one thread that is repeatable.
        if orders and call["function_name"] in ORDERED_AGGREGATES and not call["distinct"]:
            yield orders


def _window_orders(clauses: list[Node]) -> Iterator[list[Node]]:
    """Yield each ORDER BY list, of a window or of its arguments, that needs a last key."""
    for window in windows_in(clauses):
        picks_by_order = window["function_name"] in ORDERED_AGGREGATES and not window["distinct"]
        if counts_rows(window):
            yield window["orders"]
        elif picks_by_order and not window["arg_orders"]:
            # A further key in the window's own order would move the ends of its RANGE frame.
            window["arg_orders"] = deepcopy(window["orders"])
            yield window["arg_orders"]
            continue
        if window["arg_orders"] and (picks_by_order or window["function_name"] in POSITIONAL_WINDOWS):
            yield window["arg_orders"]


def _order_by(query: Node) -> Node | None:
    return next((each for each in query["modifiers"] if each["type"] == "ORDER_MODIFIER"), None)


def _visible_tables(table: Node) -> list[Node]:
    """Return the tables of a FROM clause whose columns the select can name."""
    if table["type"] != "JOIN":
        return [table]
    sides = ["left"] if table["join_type"] in ("SEMI", "ANTI") else ["left", "right"]
    return [each for side in sides for each in _visible_tables(table[side])]


def _read_through(table: Node, select_sql: str) -> None:
    """Turn the table into a subquery of the same name that reads it with this SELECT."""
    subquery = Query.parse(f"FROM ({select_sql} FROM source)").root["from_table"]
    subquery["alias"] = table_alias(table)
    subquery["subquery"]["node"]["from_table"] = dict(table)
    table.clear()
    table.update(subquery)


def _move_modifiers_outside(operation: Node) -> None:
    """Turn `a UNION b ORDER BY x` into a SELECT from the union, whose ORDER BY can take any key."""
    select = Query.parse("FROM (SELECT 1)").root
    select["modifiers"] = operation["modifiers"]
    select["from_table"]["subquery"]["node"] = operation | {"modifiers": []}
    operation.clear()
    operation.update(select)


def _keep_one_partner(join: Node) -> None:
    """Reduce an ASOF join's right table to one row for each key and time, since the join takes only one."""
    left_names = {table_alias(table) for table in joined_tables(join["left"])}
    right_name = table_alias(join["right"])

    def tables_of(side: Node) -> set[str]:
        paths = (node["column_names"] for node in nodes(side) if node.get("class") == "COLUMN_REF")
        return {".".join(path[:-1]).lower() for path in paths}

    keys = [quoted(name) for name in join["using_columns"]]
    for term in conjuncts(join["condition"]):
        sides = [term["left"], term["right"]] if term["class"] == "COMPARISON" else []
        on_the_right = [
            side
            for side, other in zip(sides, reversed(sides), strict=True)
            if mentions(side) and (tables_of(side) == {right_name} or tables_of(other) <= left_names - {""})
        ]
        if len(on_the_right) != 1:
            return
        keys.append(expression_text(on_the_right[0]))
    _read_through(join["right"], f"SELECT DISTINCT ON ({', '.join(keys)}) *")
