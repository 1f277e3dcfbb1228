"""Traces each row of a query's result back to the rows of the source that it was made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.table import SOURCE, Table
from foldwise.core.wording import quoted
from foldwise.reading.parsing.typed_table import TypedTable
from foldwise.reading.sql.queries import Node, Query, nodes
from foldwise.reading.sql.row_order import ROW_NUMBER
from foldwise.reading.sql.syntax import as_text, expression, groups_rows, joined_tables, table_alias

ENDS = ("foldwise first row", "foldwise last row")


def with_source_rows(result: TypedTable, query: Query, run: Callable[[Query], TypedTable]) -> TypedTable:
    """Return the query's result with its `source_rows`, for which `run` must run a query as it ran this one.

    They take a run of their own, since another column could change the order of the rows, and so the folds.
    """
    return replace(result, source_rows=cache(partial(_traced, result, query, run)))


def _traced(result: TypedTable, query: Query, run: Callable[[Query], TypedTable]) -> np.ndarray | None:
    """Return each row's first and last source row, with shape (n_rows, 2), or None if they are not found."""
    numbered = Query.parse(query.sql)
    entries = [entry for node in nodes(numbered.tree) for entry in node.get("map", ())]
    ctes = {entry["key"].lower(): entry["value"]["query_node"] for entry in entries}
    if not _select_ends(numbered.root, ctes, ENDS):
        return None
    try:
        traced = run(Query.parse(as_text(numbered.tree)))
    except InputError:
        return None
    names = list(result.profile.by_name)
    if not {*names, *ENDS} <= traced.chunks.keys():
        return None
    expected = _row_hashes(result, names)
    found = _row_hashes(traced, names)
    ends = pd.concat(traced.batches(ENDS)).to_numpy()
    if not np.array_equal(np.sort(expected), np.sort(found)) or pd.isna(ends).any():
        return None
    # The two runs may give their rows in different orders, so equal rows are paired up.
    in_result_order = np.empty(ends.shape, dtype=np.int64)
    in_result_order[np.argsort(expected, kind="stable")] = ends[np.argsort(found, kind="stable")]
    return in_result_order


def _select_ends(select: Node, ctes: Mapping[str, Node], names: Sequence[str], depth: int = 0) -> bool:
    """Add each row's first and last source row to the select under these names, and return whether it could.

    Of a join, the first table is followed that has the source's own rows, or else the first that groups them.
    """
    if select["type"] != "SELECT_NODE":
        return False

    def body(table: Node) -> Node | None:
        is_subquery = table["type"] == "SUBQUERY"
        return table["subquery"]["node"] if is_subquery else ctes.get(table.get("table_name", "").lower())

    def is_grouped(table: Node) -> bool:
        inner = body(table)
        return inner is not None and groups_rows(inner)

    inner_names = [f"{ROW_NUMBER}{end}_{depth}" for end in ("first", "last")]
    for table in sorted(joined_tables(select["from_table"]), key=is_grouped):
        inner = body(table)
        name = table.get("table_name", "").lower()
        if inner is None and name == SOURCE:
            inner_names = ["rowid", "rowid"]
            break
        others = {key: cte for key, cte in ctes.items() if key != name}
        if inner is not None and _select_ends(inner, others, inner_names, depth + 1):
            break
    else:
        return False

    templates = ["min({})", "max({})"] if groups_rows(select) else ["{}", "{}"]
    distinct = [each for each in select["modifiers"] if each.get("distinct_on_targets") == []]
    if distinct and not groups_rows(select):
        # The first of several equal rows stands for them all.
        select["modifiers"].remove(distinct[0])
        select["aggregate_handling"] = "FORCE_AGGREGATES"
        templates = ["min({})", "min({})"]
    qualifier = f"{quoted(table_alias(table))}." if table_alias(table) else ""
    for template, inner_name, name in zip(templates, inner_names, names, strict=True):
        select["select_list"].append(
            expression(f"{template.format(qualifier + inner_name)} AS {quoted(name)}")
        )
    return True


def _row_hashes(table: Table, names: Sequence[str]) -> np.ndarray:
    """Return a hash of each row's cells in these columns."""
    return np.concatenate([pd.util.hash_pandas_object(batch, index=False) for batch in table.batches(names)])
