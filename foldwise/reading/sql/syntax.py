"""Inspects DuckDB's syntax tree, and turns it back into SQL. All names are in lower case."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from foldwise.reading.sql.queries import Node, Query, aggregate_functions, converted, mentions, nodes


def as_text(tree: Node) -> str:
    """Return the SQL of a whole statement's tree."""
    return converted("json_deserialize_sql", json.dumps(tree))


def expression(sql: str) -> Node:
    """Return the tree of one expression."""
    return Query.parse(f"SELECT {sql}").root["select_list"][0]


def expression_text(node: Node) -> str:
    """Return the SQL of one expression."""
    statement = Query.parse("SELECT 1")
    statement.root["select_list"] = [node]
    return as_text(statement.tree).removeprefix("SELECT ")


def is_query(node: Node) -> bool:
    return "cte_map" in node


def own_nodes(tree: Any) -> Iterator[Node]:
    """Yield the nodes of some expressions. A subquery is yielded, but nothing within it."""
    waiting = [tree]
    while waiting:
        part = waiting.pop()
        if isinstance(part, dict):
            yield part
            part = [] if is_query(part) else list(part.values())
        waiting += [branch for branch in reversed(part or ()) if branch and isinstance(branch, (dict, list))]


def queries_in(part: Node, ctes: Sequence[Node] = ()) -> Iterator[tuple[Node, Sequence[Node]]]:
    """Yield each query within this one and then itself, with the CTEs that it can name, outermost first."""
    for entry in part["cte_map"]["map"]:
        yield from queries_in(entry["value"]["query_node"], ctes)
        ctes = [*ctes, entry]
    for inner in filter(is_query, own_nodes([value for key, value in part.items() if key != "cte_map"])):
        yield from queries_in(inner, ctes)
    yield part, ctes


def cte_map(ctes: Sequence[Node]) -> Node:
    """Return a WITH clause of these CTEs, in which a later one replaces an earlier one of its name."""
    return {"map": list({entry["key"].lower(): entry for entry in ctes}.values())}


def windows_in(tree: Any) -> list[Node]:
    return [node for node in own_nodes(tree) if node.get("class") == "WINDOW"]


def aggregates_in(tree: Any) -> list[Node]:
    calls = (node for node in own_nodes(tree) if node.get("class") == "FUNCTION")
    return [call for call in calls if call["function_name"] in aggregate_functions()]


def groups_rows(query: Node) -> bool:
    """Return whether the query is a SELECT that makes one row of many."""
    if query["type"] != "SELECT_NODE":
        return False
    has_keys = bool(query["group_expressions"]) or groups_by_all(query)
    return has_keys or bool(aggregates_in([query["select_list"], query["having"]]))


def groups_by_all(select: Node) -> bool:
    return select["aggregate_handling"] == "FORCE_AGGREGATES"


def group_keys_of(select: Node) -> list[Node]:
    """Return the expressions that a select groups by, with each number and ALL replaced by its items."""
    items = select["select_list"]
    places = [item_position(key) for key in select["group_expressions"]]
    if not groups_by_all(select):
        keys = zip(select["group_expressions"], places, strict=True)
        return [key if place is None or place >= len(items) else items[place] for key, place in keys]
    aggregate_names: set[str] = set()
    plain_items = []
    for item in items:
        if aggregates_in(item) or windows_in(item) or mentions(item) & aggregate_names:
            # Beside `sum(x) AS x`, the name x is still the column.
            aggregate_names |= {item_name(item)} - mentions(item)
        elif mentions(item):
            plain_items.append(item)
    return plain_items


def conjuncts(condition: Node | None) -> list[Node]:
    """Return the terms that AND joins in a condition."""
    if condition is None:
        return []
    if condition["type"] != "CONJUNCTION_AND":
        return [condition]
    return [term for child in condition["children"] for term in conjuncts(child)]


def conjunction(terms: list[Node]) -> Node | None:
    """Return the condition that all the terms hold, or None if there are no terms."""
    if len(terms) < 2:
        return terms[0] if terms else None
    return {"class": "CONJUNCTION", "type": "CONJUNCTION_AND", "alias": "", "children": terms}


def item_name(item: Node) -> str:
    """Return the name of an item of a select list, or "" if DuckDB makes one up."""
    return (item["alias"] or item.get("column_names", [""])[-1]).lower()


def first_select(query: Node) -> Node:
    """Return the SELECT that names the columns of a query, which may be a set operation."""
    while query["type"] != "SELECT_NODE":
        query = query["children"][0] if query.get("children") else query["left"]
    return query


def column_names(query: Node) -> list[str] | None:
    """Return the names of a query's columns, or None if a star hides some."""
    items = first_select(query)["select_list"]
    if any(node.get("class") == "STAR" for node in own_nodes(items)):
        return None
    return [item_name(item) for item in items]


def item_position(key: Node) -> int | None:
    """Return the place, from 0, of the item that a key such as the 2 of `GROUP BY 2` stands for."""
    if key["class"] == "CONSTANT" and key["literal"]["kind"] == "INTEGER":
        return int(key["literal"]["text"]) - 1
    return key["index"] - 1 if key["class"] == "POSITIONAL_REFERENCE" else None


def table_alias(table: Node) -> str:
    return (table["alias"] or table.get("table_name", "")).lower()


def joined_tables(table: Node) -> list[Node]:
    """Return the tables of a FROM clause, from left to right."""
    if table["type"] != "JOIN":
        return [table]
    return [*joined_tables(table["left"]), *joined_tables(table["right"])]


def names_read(tree: Any) -> frozenset[str]:
    """Return each name that may be a column that a part of a query reads. In `s.a`, s may be a struct."""
    paths = (node["column_names"] for node in nodes(tree) if node.get("class") == "COLUMN_REF")
    return lowered(name for path in paths for name in path) | mentions(tree)


def lowered(names: Iterable[str]) -> frozenset[str]:
    return frozenset(name.lower() for name in names)


def columns_by_pattern(tree: Any) -> list[Node]:
    """Return each COLUMNS(...) in a part of a query."""
    return [node for node in nodes(tree) if node.get("class") == "STAR" and node["columns"]]
