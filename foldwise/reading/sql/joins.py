"""Tells the table whose rows a join gives from the tables that only add columns to them.

A filter on the first chooses final rows. A filter on the others chooses a row's partners, and so its values.
"""

from collections.abc import Callable

from foldwise.reading.sql.queries import Node, mentions, nodes
from foldwise.reading.sql.syntax import (
    aggregates_in,
    column_names,
    conjuncts,
    first_select,
    groups_rows,
    item_name,
    joined_tables,
    lowered,
    table_alias,
)

# Returns the query behind a subquery, a CTE's name or a further table's, and None for any other table.
Definition = Callable[[Node], Node | None]


def leading_side(join: Node, definition: Definition) -> str | None:
    """Return "left" or "right" for the side whose rows the join extends, or None if neither leads."""
    if join["ref_type"] == "POSITIONAL":
        return None
    if join["join_type"] in ("LEFT", "SEMI", "ANTI"):
        return "left"
    if join["join_type"] != "INNER":
        return "right" if join["join_type"] == "RIGHT" else None
    if _is_summary(join["right"], definition):
        return "left"
    return "right" if _is_summary(join["left"], definition) else None


def chooses_partners(condition: Node, select: Node, definition: Definition) -> bool:
    """Return whether a term of the select's WHERE may decide which rows are joined to a row."""
    table = select["from_table"]
    while table["type"] == "JOIN":
        side = leading_side(table, definition)
        if side is None:
            return True
        other = table["right" if side == "left" else "left"]
        if not _is_lookup(other, table, definition) and _reads(condition, other, table, select, definition):
            return True
        table = table[side]
    return False


def _is_summary(table: Node, definition: Definition) -> bool:
    """Return whether the table holds groups, distinct values or constants, rather than the source's rows."""
    if table["type"] in ("TABLE_FUNCTION", "EXPRESSION_LIST", "EMPTY"):
        return True
    query = definition(table)
    if query is None:
        return False
    select = first_select(query)
    is_distinct = any(modifier["type"] == "DISTINCT_MODIFIER" for modifier in select["modifiers"])
    is_constant = select["from_table"]["type"] in ("TABLE_FUNCTION", "EXPRESSION_LIST", "EMPTY")
    is_summary = groups_rows(select) or is_constant or (is_distinct and column_names(select) is not None)
    return is_summary or is_apart_from_source(table, definition)


def is_apart_from_source(table: Node, definition: Definition) -> bool:
    """Return whether the table is made of further tables and constants alone."""
    followed: set[int] = set()
    waiting = [table]
    while waiting:
        for scan in (node for node in nodes(waiting.pop()) if node.get("type") == "BASE_TABLE"):
            query = definition(scan)
            if query is None:
                return False
            if id(query) not in followed:
                followed.add(id(query))
                waiting.append(query)
    return True


def partner_columns(table: Node, definition: Definition) -> frozenset[str] | None:
    """Return at least the columns of a table that is apart from the source, or None for any other."""
    query = definition(table)
    if query is None or not is_apart_from_source(table, definition):
        return None
    names = set(lowered(table.get("column_name_alias", ())))
    followed: set[int] = set()
    waiting = [query]
    while waiting:
        query = waiting.pop()
        followed.add(id(query))
        known = column_names(query)
        if known:
            names.update(known)
            continue
        # A star may pass on any name that is read or given beneath it.
        for node in nodes(query):
            names.update(lowered([node.get("alias") or "", *node.get("column_name_alias", ())]))
            names.update(lowered(entry["value"] for entry in node.get("rename_list", ())))
            inner = definition(node) if node.get("type") == "BASE_TABLE" else None
            waiting += [inner] if inner and id(inner) not in followed else []
    return frozenset(names - {""})


def _is_lookup(table: Node, join: Node, definition: Definition) -> bool:
    """Return whether the table is grouped, and joined on all its keys, so that a row has one partner."""
    query = definition(table)
    if query is None or not groups_rows(query) or table.get("column_name_alias"):
        return False
    keys = [item_name(item) for item in query["select_list"] if not aggregates_in(item) and mentions(item)]
    equalities = [term for term in conjuncts(join["condition"]) if term["type"] == "COMPARE_EQUAL"]
    matched = mentions(equalities) | lowered(join["using_columns"])
    return len(keys) >= len(query["group_expressions"]) and matched.issuperset(keys)


def _reads(condition: Node, side: Node, join: Node, select: Node, definition: Definition) -> bool:
    """Return whether the condition may read a column of one side of the join."""
    aliases = lowered(item["alias"] for item in select["select_list"])
    references = [node["column_names"] for node in nodes(condition) if node.get("class") == "COLUMN_REF"]
    qualifiers = lowered(path[0] for path in references if len(path) > 1)
    bare = lowered(path[0] for path in references if len(path) == 1) - lowered(join["using_columns"])
    for table in joined_tables(side):
        if table_alias(table) in qualifiers:
            return True
        query = definition(table)
        names = table.get("column_name_alias") or (query and column_names(query))
        names = names or partner_columns(table, definition)
        if bare & (lowered(names) | aliases) if names else bare:
            return True
    return False
