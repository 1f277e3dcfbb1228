"""The training query, made fit for a table that is to be scored.

Its filters chose the rows to learn from, often by a target that the new rows lack, so they go: every row
gets a score. Its derived columns stay, but for those made of columns that the new table does not have.
"""

import copy
import json
from collections.abc import Collection, Iterator

from foldwise.reading.engine import connected
from foldwise.reading.sql.queries import Node, Query, aggregate_functions, mentions, nodes


def unavailable(query: Query, present: Collection[str]) -> dict[str, str]:
    """Each name in the query that the `present` columns cannot give, with the missing column to blame."""
    have = {name.lower() for name in present}
    definitions = query.definitions
    made = {name for name, parts in definitions if name not in parts}
    named = mentions(query.tree) | {name.lower() for node in nodes(query.tree) for name in _starred(node)}
    named |= {part for _, parts in definitions for part in parts}
    blame = {name: name for name in named - have - made - _not_columns(query)}
    for _ in definitions:
        for name, parts in definitions:
            if lost := sorted(parts & blame.keys()):
                blame.setdefault(name, blame[lost[0]])
    return blame


def for_scoring(query: Query, lost: Collection[str]) -> Query:
    tree = copy.deepcopy(query.tree)
    null = Query.parse("SELECT NULL").tree["statements"][0]["node"]["select_list"][0]
    with connected() as database:
        for select in _selects_of_rows(tree):
            if _summarizes(select):
                continue
            select |= {"where_clause": None, "qualify": None, "sample": None, "modifiers": []}
            if "sample" in select["from_table"]:
                select["from_table"]["sample"] = None
        for node in list(nodes(tree)):
            _leave_out(node, set(lost), null)
        sql = database.execute("SELECT json_deserialize_sql(?)", [json.dumps(tree)]).fetchall()[0][0]
    return Query(sql, tree)


def depends_on_other_rows(query: Query) -> bool:
    """Whether a row's derived values depend on the rows that come with it, as a rank or a share does."""
    aggregates = aggregate_functions()
    items = [node["select_list"] for node in nodes(query.tree) if "select_list" in node]
    return any(
        node.get("class") == "WINDOW" or node.get("function_name") in aggregates for node in nodes(items)
    )


def _in_values(tree: Node) -> set[int]:
    """The ids of the nodes within a subquery that gives a value."""
    return {id(inner) for node in nodes(tree) if node.get("class") == "SUBQUERY" for inner in nodes(node)}


def _selects_of_rows(tree: Node) -> Iterator[Node]:
    """The SELECTs through which the rows flow. A filter inside a value, a join or a union is part of it."""
    in_values = _in_values(tree)
    for node in nodes(tree):
        if node.get("type") in ("SET_OPERATION_NODE", "JOIN"):
            in_values.update(map(id, nodes(node)))
        if node.get("type") == "SELECT_NODE" and id(node) not in in_values:
            yield node


def _summarizes(select: Node) -> bool:
    """Whether the SELECT groups rows, in which case its filter is part of what its columns mean."""
    in_values = _in_values(select)
    calls = (node for node in nodes(select["select_list"]) if node.get("class") == "FUNCTION")
    return bool(select["group_expressions"]) or any(
        call["function_name"] in aggregate_functions() and id(call) not in in_values for call in calls
    )


def _leave_out(node: Node, lost: set[str], null: Node) -> None:
    if node.get("class") == "STAR":
        node["exclude_list"] = [name for name in node["exclude_list"] if name.lower() not in lost]
        node["replace_list"] = [item for item in node["replace_list"] if item["key"].lower() not in lost]
        node["rename_list"] = [
            item for item in node["rename_list"] if item["key"]["column"].lower() not in lost
        ]
    if node.get("type") == "SELECT_NODE":
        # A blank keeps the item's place, which GROUP BY 2 may count on.
        node["select_list"] = [
            null | {"alias": item["alias"] or min(mentions(item) & lost)}
            if item["class"] != "STAR" and mentions(item) & lost
            else item
            for item in node["select_list"]
        ]
        for clause in ("where_clause", "having"):
            if mentions(node[clause]) & lost:
                node[clause] = None


def _starred(node: Node) -> list[str]:
    return [*node.get("exclude_list", ()), *(item["key"] for item in node.get("replace_list", ()))]


def _not_columns(query: Query) -> set[str]:
    """Names that the syntax tree files as columns: a lambda's parameters, and functions without brackets."""
    parameters = mentions([node["lhs"] for node in nodes(query.tree) if node.get("class") == "LAMBDA"])
    return parameters | {"current_date", "current_timestamp", "localtimestamp", "rowid"}
