"""Keeps a query's rows in the source's order, which windows and joins would otherwise change."""

import copy
from collections import Counter

from foldwise.reading.sql.queries import Node, Query, nodes
from foldwise.reading.sql.syntax import as_text, columns_by_pattern, expression, groups_rows, table_alias

ROW_NUMBER = "foldwise_row_"  # The prefix of the columns that carry the source's row number.


def in_source_order(query: Query) -> Query:
    """Return a query whose rows, and so whose folds, do not depend on how DuckDB chooses to join them."""
    tree = copy.deepcopy(query.tree)
    return Query(as_text(tree), tree) if order_as_source(tree["statements"][0]["node"]) else query


def order_as_source(root: Node) -> bool:
    """Sort the query, in place, by the source row that each result row comes from, if there is one.

    Return whether it was sorted. The row's number is passed up through each select on the way.
    """
    chain = _selects_down_to_source(root)
    if not chain or root["modifiers"] or columns_by_pattern(root):
        return False
    column = "rowid"
    for depth, (select, table) in enumerate(reversed(chain)):
        qualifier = [table_alias(table)] if table_alias(table) else []
        number = expression("rowid") | {"column_names": [*qualifier, column]}
        if select is root:
            order = {"type": "ORDER_DEFAULT", "null_order": "ORDER_DEFAULT", "expression": number}
            root["modifiers"] = [{"type": "ORDER_MODIFIER", "orders": [order]}]
        else:
            column = f"{ROW_NUMBER}{depth}"
            select["select_list"].append(number | {"alias": column})
    return True


def _selects_down_to_source(root: Node) -> list[tuple[Node, Node]]:
    """Return each select with its first table, from the result down, or nothing if rows merge on the way."""
    entries = [entry for node in nodes(root) if "cte_map" in node for entry in node["cte_map"]["map"]]
    ctes = {entry["key"].lower(): entry["value"]["query_node"] for entry in entries}
    uses = Counter(node["table_name"].lower() for node in nodes(root) if node.get("type") == "BASE_TABLE")
    if len(ctes) < len(entries) or "source" in ctes:
        return []
    chain = []
    select = root
    while select["type"] == "SELECT_NODE" and not groups_rows(select) and not _is_distinct(select):
        table = select["from_table"]
        while table["type"] == "JOIN" and table["join_type"] in ("INNER", "LEFT", "SEMI", "ANTI"):
            table = table["left"]
        chain.append((select, table))
        name = table.get("table_name", "").lower()
        if name == "source":
            return chain
        if table["type"] == "SUBQUERY":
            select = table["subquery"]["node"]
        elif name in ctes and uses[name] == 1:
            select = ctes[name]
        else:
            break
    return []


def _is_distinct(select: Node) -> bool:
    return any(modifier["type"] == "DISTINCT_MODIFIER" for modifier in select["modifiers"])
