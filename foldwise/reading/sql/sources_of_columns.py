"""Finds which of a query's columns can be computed from a single row of the source."""

from collections.abc import Sequence
from dataclasses import replace

from foldwise.core.table import Column
from foldwise.reading.sql.derived import Derivation
from foldwise.reading.sql.needs import ColumnUse
from foldwise.reading.sql.queries import Query, aggregate_functions, mentions, nodes
from foldwise.reading.sql.row_order import order_as_source
from foldwise.reading.sql.scoring_query import depends_on_other_rows
from foldwise.reading.sql.syntax import groups_rows


def sources_of_columns(
    sql: str, columns: Sequence[Column], target: str | None
) -> dict[str, list[str] | None]:
    """Return the source's columns behind each derived column, or None if it takes more than one row."""
    query = Query.parse(sql)
    made = dict(query.definitions)
    # A column that takes a table-wide statistic is sent ready-made too, so that its name keeps one meaning.
    columns = [replace(column, scoring_query=None) for column in columns]
    present = list(Derivation(query, columns, (), target).source_names.values())
    return {
        column.name: _sources(Derivation(query, [column], (), target), present)
        for column in columns
        if column.made_from or column.name.lower() in made
    }


def _sources(derivation: Derivation, present: Sequence[str]) -> list[str] | None:
    """Return the source's columns that the derivation reads, or None if one row of them is not enough."""
    plan = derivation.plan(present)
    if plan.tables or depends_on_other_rows(plan.query) or plan.column_use == ColumnUse.COMPARED:
        return None
    joins = any(node.get("type") == "JOIN" for node in nodes(plan.query.tree))
    if joins and not order_as_source(plan.query.root):
        return None
    return derivation.required(plan)


def group_keys(sql: str) -> list[str]:
    """Return the columns that the query's last GROUP BY reads, or nothing if it groups no rows."""
    selects = (node for node in nodes(Query.parse(sql).tree) if node.get("type") == "SELECT_NODE")
    select = next(filter(groups_rows, selects), None)
    if select is None:
        return []
    # However the keys are written, as names, places or ALL, they are the items that aggregate nothing.
    aggregates = aggregate_functions()
    items = [
        item
        for item in select["select_list"]
        if not any(node.get("function_name") in aggregates for node in nodes(item))
    ]
    return sorted(mentions(items))
