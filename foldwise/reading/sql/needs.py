"""Which columns of each table within a query go into the columns that are wanted of it.

Columns are followed by name. Two tables may share a name, so a column may be taken for needed when it is
not, but never the other way round.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

from foldwise.reading.sql.queries import Node, mentions
from foldwise.reading.sql.syntax import (
    column_names,
    is_query,
    item_name,
    joined_tables,
    lowered,
    names_read,
    own_nodes,
    table_alias,
)

UNNESTING = ("unnest", "unlist", "generate_subscripts", "regexp_split_to_table")


class ColumnUse(IntEnum):
    """How much of a table matters, beyond the columns that are asked for."""

    NAMED = 0
    COMPARED = 1  # Whole rows are compared with each other, as DISTINCT does.
    ALL = 2  # Columns are taken by their place or by a pattern, so any of them may be read.


@dataclass(frozen=True)
class NeededColumns:
    """The columns that are needed of a table, by name and by place from 0."""

    names: frozenset[str] = frozenset()
    places: frozenset[int] = frozenset()
    column_use: ColumnUse = ColumnUse.NAMED

    def __or__(self, other: "NeededColumns") -> "NeededColumns":
        return NeededColumns(
            self.names | other.names, self.places | other.places, max(self.column_use, other.column_use)
        )

    def by_place(self, names: Sequence[str], query: Node) -> "NeededColumns":
        """Return what is needed of a query whose first columns are known outside it by these names."""
        places = frozenset(place for place, name in enumerate(names) if name.lower() in self.names)
        if column_names(query) is None:
            return EVERY_COLUMN
        return replace(self, places=self.places | places)


EVERY_COLUMN = NeededColumns(column_use=ColumnUse.ALL)


def needed_positions(select: Node, needs: NeededColumns, clauses: Any) -> set[int]:
    """Return the places of the select list's items that the needs, or the select's own clauses, read."""
    items = select["select_list"]
    if needs.column_use == ColumnUse.ALL:
        return set(range(len(items)))
    places = {*needs.places, *(place for place, item in enumerate(items) if _matters_unnamed(item, needs))}
    places &= set(range(len(items)))
    names = needs.names | names_read(clauses)
    aliases: frozenset[str] = frozenset()
    # An item may name the alias of an earlier item. It reads a plain column from the table, not the list.
    for place, item in reversed(list(enumerate(items))):
        if place in places or item_name(item) in names or item["alias"].lower() in aliases:
            places.add(place)
            aliases |= names_read(item)
    return places


def _matters_unnamed(item: Node, needs: NeededColumns) -> bool:
    """Return whether the item may be needed under a name that it does not show, or makes more rows."""
    if any(node.get("class") == "STAR" or node.get("function_name") in UNNESTING for node in own_nodes(item)):
        return True
    if item_name(item):
        return False
    if needs.column_use == ColumnUse.COMPARED:
        return True
    # DuckDB names such an item by its text, which holds the name of each column in it.
    columns = mentions(item)
    texts = [name.replace('""', '"') for name in needs.names - columns if not name.isidentifier()]
    return not columns or any(all(column in text for column in columns) for text in texts)


def needs_of_tables(select: Node, needs: NeededColumns, clauses: Any) -> NeededColumns:
    """Return what a select needs of its FROM clause, once its unneeded items are blank."""
    expressions = [select["select_list"], clauses]
    names = names_read(expressions)
    column_use = ColumnUse.NAMED
    for item in select["select_list"]:
        if item["class"] == "STAR":
            replaced = lowered(entry["key"] for entry in item["replace_list"])
            names |= needs.names - replaced - lowered(item["exclude_list"])
            names |= lowered(entry["key"]["column"] for entry in item["rename_list"])
            column_use = ColumnUse.ALL if needs.places else needs.column_use
    tables = {table_alias(table) for table in joined_tables(select["from_table"])}
    if any(_reads_unnamed_columns(node, tables) for node in own_nodes(expressions) if not is_query(node)):
        column_use = ColumnUse.ALL
    return NeededColumns(names, column_use=column_use)


def _reads_unnamed_columns(node: Node, tables: set[str]) -> bool:
    """Return whether the node is COLUMNS(...), a place such as #1, or a table's name for its whole row."""
    if node.get("class") == "COLUMN_REF":
        return len(node["column_names"]) == 1 and node["column_names"][0].lower() in tables
    if node.get("class") == "FUNCTION":
        return any(argument["expression"]["class"] == "STAR" for argument in node["arguments"])
    return node.get("class") == "POSITIONAL_REFERENCE" or (node.get("class") == "STAR" and node["columns"])
