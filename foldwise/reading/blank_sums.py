"""Finds the totals that blank amounts have lowered, where a forecast's `query` sums a log."""

from collections.abc import Sequence
from copy import deepcopy

import pandas as pd

from foldwise.core.forecasting.blank_totals import blanks_note, periods_with_lost_values
from foldwise.core.forecasting.panel import keys_as_text
from foldwise.core.forecasting.periods import find_calendar
from foldwise.core.table import Note, Table
from foldwise.reading.querying import Queried
from foldwise.reading.spool import Spool
from foldwise.reading.sql.execution import run_query
from foldwise.reading.sql.queries import Node, Query, mentions, nodes
from foldwise.reading.sql.syntax import as_text, conjuncts, expression, expression_text

ARITHMETIC = ("+", "-", "*", "/", "round", "abs")


def totals_lost_to_blanks(
    queried: Queried, keys: Sequence[str], target: str, spool: Spool
) -> tuple[tuple[tuple[str, ...], ...], tuple[Note, ...]]:
    """Return the `keys`, as text, of the totals with far more blank amounts than usual, and any warning.

    `keys` holds the result's series columns and then its time.
    """
    name = _before_renaming(queried.query, target)
    total = _plain_sum(queried.query, name)
    if total is None or not _shows_blanks(queried, total):
        return (), ()
    time = keys[-1]
    cells = _cells(queried.result, keys, target).dropna(subset=time)
    periods_with_values = cells[time][cells[target].notna()].drop_duplicates()
    calendar = find_calendar(periods_with_values)
    last = calendar.numbers(periods_with_values).max()

    def counts(counted: str) -> pd.Series:
        query = _counting(queried.query, name, counted)
        result = run_query(query, queried.source, spool, queried.wanted, tables=queried.tables)
        return _cells(result, keys, target).groupby(list(keys), dropna=False)[target].sum()

    rows = counts("1")
    values = counts(expression_text(_arguments(total)[0])).reindex(rows.index)
    sizes = pd.DataFrame({"rows": rows, "blanks": rows - values}).reset_index(drop=True)
    cells = rows.index.to_frame(index=False)
    cells = cells[cells[time].notna() & sizes.blanks.notna() & (sizes.rows > 0)]
    cells = cells[~calendar.is_closed(cells[time])]
    periods = pd.Series(calendar.numbers(cells[time]), cells.index)
    periods = periods[periods <= last]  # Later rows are plans.
    in_order = cells.loc[periods.index].assign(**{time: periods}).sort_values(list(keys))
    sizes = sizes.loc[in_order.index]
    if not sizes.blanks.any():
        return (), ()
    lost = in_order.index[periods_with_lost_values(sizes, [in_order[key] for key in keys])]
    if lost.empty:
        return (), ()
    note = blanks_note(target, int(sizes.blanks.sum()), periods[lost].to_numpy(), calendar)
    return tuple(keys_as_text(cells.loc[lost]).itertuples(index=False, name=None)), (note,)


def _cells(table: Table, keys: Sequence[str], target: str) -> pd.DataFrame:
    return pd.concat(table.batches([*keys, target]), ignore_index=True)


def _definitions(query: Query, name: str) -> list[Node]:
    """Return the items of the query's select lists that compute a column of this name."""
    items = [item for node in nodes(query.tree) for item in node.get("select_list", ())]
    return [item for item in items if item["alias"].lower() == name.lower()]


def _before_renaming(query: Query, name: str) -> str:
    """Return the name under which an inner query computes a column that the outer one only renames."""
    items = _definitions(query, name)
    is_renamed = len(items) == 1 and items[0]["class"] == "COLUMN_REF"
    return items[0]["column_names"][-1] if is_renamed else name


def _plain_sum(query: Query, target: str) -> Node | None:
    """Return the sum that the target is, but for arithmetic on it, or None if it is anything else."""
    items = _definitions(query, target)
    if len(items) != 1:
        return None
    terms = _operands(items[0])
    is_sum = len(terms) == 1 and terms[0].get("function_name") == "sum" and terms[0]["class"] == "FUNCTION"
    return terms[0] if is_sum and not terms[0]["distinct"] else None


def _operands(node: Node) -> list[Node]:
    """Return what an expression computes with by arithmetic and casts alone, apart from constants."""
    if node["class"] == "CAST":
        return _operands(node["child"])
    if node["class"] == "FUNCTION" and node["function_name"] in ARITHMETIC:
        return [operand for child in _arguments(node) for operand in _operands(child)]
    return [] if node["class"] == "CONSTANT" else [node]


def _arguments(call: Node) -> list[Node]:
    return [argument["expression"] for argument in call["arguments"]]


def _shows_blanks(queried: Queried, total: Node) -> bool:
    """Return whether the summed amount has blanks, and these can only be the source's own."""
    query = queried.query
    amount = _arguments(total)[0]
    names = mentions(amount)
    is_plain = all(operand["class"] == "COLUMN_REF" for operand in _operands(amount))
    made = [item for name in names for item in _definitions(query, name)]
    is_redefined = any(item["class"] != "COLUMN_REF" and total not in _operands(item) for item in made)
    # A join to a calendar adds rows without an amount, which stand for no rows.
    further_tables = {name.lower() for name in queried.tables}
    adds_rows = any(
        join["join_type"] != "LEFT" or join["right"].get("table_name", "").lower() not in further_tables
        for join in query.all_nodes
        if join.get("join_type") in ("LEFT", "RIGHT", "FULL")
    )
    has_blanks = any(each.missing for each in queried.source.profile.columns if each.name.lower() in names)
    return has_blanks and is_plain and not (is_redefined or adds_rows)


def _counting(query: Query, target: str, counted: str) -> Query:
    """Return the query with a count of the expression `counted` in place of the target's sum."""
    query = Query(query.sql, deepcopy(query.tree))
    [item] = _definitions(query, target)
    [total] = _operands(item)
    summed = mentions(_arguments(total))
    [select] = [node for node in nodes(query.tree) if item in node.get("select_list", ())]
    select["having"] = None  # It may name the sum, which is now a count.
    # A filter such as `quantity > 0` is there for the returns, and would hide the blanks too.
    for term in conjuncts(select["where_clause"]):
        if term["class"] in ("COMPARISON", "BETWEEN") and mentions(term) and mentions(term) <= summed:
            _overwrite(term, expression(f"({expression_text(term)}) IS NOT FALSE"))
    count = expression(f"count({counted})")
    _overwrite(item, count | {"alias": item["alias"], "filter": total["filter"]})
    return Query.parse(as_text(query.tree))


def _overwrite(node: Node, replacement: Node) -> None:
    node.clear()
    node.update(replacement)
