"""Finds the windows that can pick a row from the middle of several tied rows.

Opposite orders agree on the middle one of three rows, so running a query in both does not test such a window.
"""

from foldwise.reading.sql.queries import Node, Query, mentions, nodes

# With fewer tied rows, the two opposite orders are all that there are.
FEWEST_WITH_A_MIDDLE = 3


def middle_picking_windows(query: Query) -> list[Node]:
    """Return the windows that can give the same result in opposite orders of ties, and another in a third."""
    return [node for node in nodes(query.tree) if node.get("class") == "WINDOW" and _picks(node, query)]


def _picks(window: Node, query: Query) -> bool:
    if window["function_name"] == "row_number":
        return _limited_sides(window, query) == {"below", "above"}
    return (window["start"], window["end"]) == ("EXPR_PRECEDING_ROWS", "EXPR_FOLLOWING_ROWS")


def _limited_sides(window: Node, query: Query) -> set[str]:
    """Return the sides, of "below" and "above", from which the query's conditions limit a row's number.

    `= 1` and `BETWEEN 1 AND 3` take the first rows, and so count as neither.
    """
    items = [item for node in nodes(query.tree) for item in node.get("select_list", ())]
    names = {item["alias"].lower() for item in items if any(node is window for node in nodes(item))}
    for _ in query.definitions:
        names |= {name for name, parts in query.definitions if parts & names}

    def reads_number(operand: Node) -> bool:
        return bool(mentions(operand) & names) or any(node is window for node in nodes(operand))

    sides = set()
    for node in nodes(query.tree):
        kind = node.get("type")
        if not (isinstance(kind, str) and kind.startswith("COMPARE_") and reads_number(node)):
            continue
        operands = [node[key] for key in ("left", "right", "lower") if key in node]
        if "LESSTHAN" in kind or "GREATERTHAN" in kind:
            sides.add("above" if ("LESSTHAN" in kind) == reads_number(node["left"]) else "below")
        elif not any(each.get("literal", {}).get("text") == "1" for each in operands):
            sides |= {"below", "above"}
    return sides
