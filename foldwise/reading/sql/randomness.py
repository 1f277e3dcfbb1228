"""Rewrites a query without its random draws, so that two runs on different rows can be compared."""

from copy import deepcopy
from typing import Any

from foldwise.reading.sql.queries import Node, Query, mentions, nodes
from foldwise.reading.sql.syntax import as_text, conjunction, conjuncts, expression, is_query

FILTERS = ("where_clause", "having", "qualify")


def without_randomness(query: Query) -> Query:
    """Return a query that keeps every row which this one might draw, and has a constant for random().

    A query that draws nothing is returned as it is.
    """
    if not any(node.get("sample") or _is_random_call(node) for node in query.all_nodes):
        return query
    tree = deepcopy(query.tree)
    random_columns = _random_columns(query)

    def is_random(part: Any) -> bool:
        return any(map(_is_random_call, nodes(part))) or bool(mentions(part) & random_columns)

    def is_random_itself(term: Node) -> bool:
        """Return whether a filter draws. One that only holds a subquery which draws does not."""
        return is_random(term) and not any(map(is_query, nodes(term)))

    for node in list(nodes(tree)):
        if node.get("sample"):
            node["sample"] = None
        for clause in FILTERS:
            if node.get(clause):
                terms = conjuncts(node[clause])
                node[clause] = conjunction([term for term in terms if not is_random_itself(term)])
        if is_random(node.get("modifiers")):  # As in ORDER BY random() LIMIT 1000.
            node["modifiers"] = []
    for node in list(nodes(tree)):
        if node.get("class") == "WINDOW" and is_random([node["orders"], node["partitions"]]):
            _replace(node, "NULL")
        elif _is_random_call(node):
            _replace(node, "0.5::DOUBLE")
    return Query.parse(as_text(tree))


def _is_random_call(node: Node) -> bool:
    return node.get("function_name") == "random"


def _random_columns(query: Query) -> set[str]:
    """Return the names of the columns that the query computes from random(), directly or through others."""
    items = [item for node in query.all_nodes for item in node.get("select_list", ())]
    names = {item["alias"].lower() for item in items if any(map(_is_random_call, nodes(item)))}
    for _ in query.definitions:
        names |= {name for name, parts in query.definitions if parts & names}
    return names


def _replace(node: Node, sql: str) -> None:
    """Turn the node into this expression, under the same alias."""
    replacement = expression(sql) | {"alias": node["alias"]}
    node.clear()
    node.update(replacement)
