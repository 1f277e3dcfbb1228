"""Takes out of a scoring query each join to a further table that gives nothing that is needed.

The usual one fetches the target. Left in, it would drop the very rows that are to be scored, since they have
no outcome yet.
"""

from collections.abc import Callable
from typing import Any

from foldwise.reading.sql.needs import ColumnUse, NeededColumns, needed_positions
from foldwise.reading.sql.queries import Node, nodes
from foldwise.reading.sql.syntax import conjuncts, expression, item_name, joined_tables, lowered, table_alias

# Returns the columns of a table in a FROM clause, if they are known and none of them is the source's.
PartnerColumns = Callable[[Node], frozenset[str] | None]


def drop_unused_joins(
    select: Node, needs: NeededColumns, clauses: Any, partner_columns: PartnerColumns
) -> None:
    """Remove, in place, the select's joins to further tables whose columns are not read.

    The select's filters must only choose final rows. `clauses` are its other clauses that stay.
    """
    if needs.column_use != ColumnUse.NAMED or needs.places:
        return
    for join in _joins(select["from_table"]):
        for side in ("left", "right") if join["join_type"] == "INNER" else ():
            other = join["right" if side == "left" else "left"]
            if partner_columns(join[side]) is not None and partner_columns(other) is None:
                _take_keys_from(other, join[side], join, select)
    while unused := _unused_side(select, needs, clauses, partner_columns):
        join, side = unused
        _remove_from_stars(select, join[side], partner_columns(join[side]) or frozenset(), _join_keys(join))
        other = join["left" if side == "right" else "right"]
        join.clear()
        join.update(other)


def _joins(table: Node) -> list[Node]:
    """Return the joins of a FROM clause, the last first."""
    return [table, *_joins(table["left"]), *_joins(table["right"])] if table["type"] == "JOIN" else []


def _take_keys_from(other: Node, partner: Node, join: Node, select: Node) -> None:
    """Let the select list take an inner join's keys from its `other` side, which has the same values."""
    alias = table_alias(partner)
    if not alias or not table_alias(other):
        return
    items = select["select_list"]
    stars = [item["relation_name"].lower() for item in items if item["class"] == "STAR"]
    for key in sorted(_join_keys(join) - {""}):
        for item in items:
            if [name.lower() for name in item.get("column_names", ())] == [alias, key]:
                item["column_names"] = [table_alias(other), item["column_names"][-1]]
        if stars == [alias] and key not in map(item_name, items):
            # The partner's star may go, and the key would go with it.
            items.append(expression("key") | {"column_names": [table_alias(other), key]})


def _unused_side(
    select: Node, needs: NeededColumns, clauses: Any, partner_columns: PartnerColumns
) -> tuple[Node, str] | None:
    """Return a join and its side, "left" or "right", that can be removed, or None if there is none."""
    joins = _joins(select["from_table"])
    if any(join["ref_type"] == "POSITIONAL" for join in joins):
        return None
    for join in joins:
        for side in "right", "left":
            table = join[side]
            columns = partner_columns(table)
            if columns is None:
                continue
            others = [each for each in joined_tables(select["from_table"]) if each is not table]
            if all(partner_columns(each) is not None for each in others):
                continue
            other_joins = [each for each in joins if each is not join]
            keys = _join_keys(join)
            if not _is_read(table, columns - keys, keys, select, needs, [clauses, others], other_joins):
                return join, side
    return None


def _join_keys(join: Node) -> frozenset[str]:
    """Return the names that the join finds equal on both sides, so that either side can give them."""
    keys = set(lowered(join["using_columns"]))
    for term in conjuncts(join["condition"]):
        if term["type"] == "COMPARE_EQUAL":
            left, right = (term[side].get("column_names", [""])[-1].lower() for side in ("left", "right"))
            keys |= {left} & {right}
    return frozenset(keys)


def _is_read(
    table: Node,
    columns: frozenset[str],
    keys: frozenset[str],
    select: Node,
    needs: NeededColumns,
    clauses: Any,
    joins: list[Node],
) -> bool:
    """Return whether the needed items, the clauses or the other joins may read one of these columns."""
    alias = table_alias(table)
    items = [select["select_list"][place] for place in needed_positions(select, needs, clauses)]
    stars = [item for item in items if item["class"] == "STAR"]
    # DuckDB calls the second of two columns x by the name x_1.
    stems = {name.rpartition("_")[0] for name in needs.names if name.rpartition("_")[2].isdigit()}
    for star in stars:
        if star["columns"] or _renames(star, columns):
            return True
        given = (columns | (keys & stems)) - lowered(star["exclude_list"])
        if star["relation_name"].lower() in ("", alias) and given & (needs.names | stems):
            return True
    if any(join["ref_type"] == "NATURAL" or columns & lowered(join["using_columns"]) for join in joins):
        return True
    parts = [items, clauses, [join["condition"] for join in joins]]
    paths = [node["column_names"] for node in nodes(parts) if node.get("class") == "COLUMN_REF"]
    paths += [[node["schema"]] for node in nodes(parts) if node.get("class") == "FUNCTION"]
    return any(path[0].lower() in {alias, *columns} - {""} for path in paths)


def _renames(star: Node, columns: frozenset[str]) -> bool:
    return bool(columns & lowered(entry["key"]["column"] for entry in star["rename_list"]))


def _remove_from_stars(select: Node, table: Node, columns: frozenset[str], keys: frozenset[str]) -> None:
    """Remove the table's own star from the select, and its columns from the EXCLUDE of other stars."""
    alias = table_alias(table)
    items = select["select_list"]
    items[:] = [item for item in items if not alias or item.get("relation_name", "").lower() != alias]
    for star in (item for item in items if item["class"] == "STAR"):
        excluded = star["qualified_exclude_list"]
        excluded[:] = [entry for entry in excluded if entry["table"].lower() != alias]
        if not star["relation_name"]:
            star["exclude_list"] = [
                name for name in star["exclude_list"] if name.lower() not in columns - keys
            ]
