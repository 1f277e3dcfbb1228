"""Writes training's table-wide statistics into the query, so that scoring does not compute them again.

The mean in `area - avg(area) OVER ()` is learned, as a scaler's is. Taken from the scored rows, it would make
any house an average one. But the end of a time, as in `max(day) OVER () - day`, is today, and must move.
"""

import datetime
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from math import isfinite
from typing import Any

import duckdb

from foldwise.core.table import Table
from foldwise.reading.engine import as_source, literal
from foldwise.reading.sql.queries import REFUSAL, Node, Query, mentions, nodes
from foldwise.reading.sql.scans import reads_source, tables_read
from foldwise.reading.sql.scoring_query import made_of
from foldwise.reading.sql.syntax import (
    aggregates_in,
    as_text,
    columns_by_pattern,
    cte_map,
    expression,
    expression_text,
    group_keys_of,
    lowered,
    queries_in,
    windows_in,
)

ESTIMATES = frozenset(
    {"avg", "mean", "geomean", "median", "mad", "quantile", "quantile_cont", "quantile_disc", "min", "max"}
    | {"stddev", "stddev_samp", "stddev_pop", "variance", "var_samp", "var_pop", "approx_quantile"}
)
TOTALS = frozenset({"sum", "count", "count_star"})
RANKS = frozenset({"rank", "dense_rank", "row_number"})
PERCENTILES = frozenset({"percent_rank", "cume_dist", "ntile"})
# A smaller table is refused if it would move the percentile of one of training's quartiles by more than this.
MOST_PERCENTILE_SHIFT = 0.15


@dataclass(frozen=True)
class Statistic:
    """A call that gives one value for the whole table, with the select that it stands in."""

    call: Node
    select: Node
    value: object


def scoring_sql(query: Query, source: Table, tables: Mapping[str, Table], time: str | None) -> str | None:
    """Return the query with the values that its statistics have on this source, or None if it has none."""
    fixed = Query.parse(query.sql)
    selects = [(part, ctes) for part, ctes in queries_in(fixed.root) if _table_wide_calls(part, fixed)]
    if query.random_draws or not selects:
        return None
    dates = [column.name.lower() for column in source.profile.columns if column.kind == "date"]
    times = set(made_of(query, [*dates, *lowered(filter(None, [time]))]))
    statistics: list[Statistic] = []
    replacements: list[tuple[Node, str]] = []
    with as_source(source, query.among(tables)) as database:
        for select, ctes in selects:
            measure = partial(_values, select=select, ctes=ctes, database=database)
            calls = _table_wide_calls(select, fixed)
            # A select that reads a row of an outer query cannot be run alone, and has no single value.
            with suppress(duckdb.Error):
                values = measure(calls)
                statistics += [
                    Statistic(call, select, each) for call, each in zip(calls, values, strict=False)
                ]
                replacements += _guarded_percentiles(calls, measure, times)
    learned = _learned(statistics, fixed, times)
    replacements += [(each.call, str(_constant(each.value))) for each in learned]
    if not replacements:
        return None

    summaries = [each.select for each in learned if each.call["class"] != "WINDOW"]
    _name_items(fixed, [call for call, _ in replacements])
    for call, sql in replacements:
        replacement = expression(sql) | {"alias": call["alias"]}
        call.clear()
        call.update(replacement)
    for select in summaries:
        if not aggregates_in(select["select_list"]):  # With its FROM, it would now give a row for each row.
            select.update(Query.parse("SELECT 1").root | {"select_list": select["select_list"]})
    return as_text(fixed.tree)


def _table_wide_calls(select: Node, query: Query) -> list[Node]:
    """Return the select's aggregates and windows that take in all of its rows, if those are the source's."""
    if select["type"] != "SELECT_NODE" or not reads_source(select["from_table"], query):
        return []
    windows = windows_in([select["select_list"], select["qualify"]])
    calls = [window for window in windows if _covers_table(window)]
    if not group_keys_of(select):
        calls += aggregates_in(select["select_list"])
    known = ESTIMATES | TOTALS | PERCENTILES
    return [call for call in calls if call["function_name"] in known and not columns_by_pattern(call)]


def _covers_table(window: Node) -> bool:
    if window["partitions"] or window["exclude_clause"] != "NO_OTHER":
        return False
    if window["function_name"] in PERCENTILES:
        return bool(window["orders"])
    has_no_end = window["end"] == "CURRENT_ROW_RANGE" and not window["orders"]
    return window["start"] == "UNBOUNDED_PRECEDING" and (has_no_end or window["end"] == "UNBOUNDED_FOLLOWING")


def _values(
    calls: Sequence[Node], *, select: Node, ctes: Sequence[Node], database: duckdb.DuckDBPyConnection
) -> tuple[Any, ...]:
    """Return what the calls give for the first row of the select, or nothing if it has no row."""
    named = [call | {"alias": f"foldwise_value_{place}"} for place, call in enumerate(calls)]
    statement = Query.parse("SELECT 1")
    statement.root.update(select, select_list=[*select["select_list"], *named], qualify=None, modifiers=[])
    statement.root["cte_map"] = cte_map(ctes)
    names = ", ".join(call["alias"] for call in named)
    return database.execute(f"SELECT {names} FROM ({as_text(statement.tree)}) LIMIT 1").fetchone() or ()


def _learned(statistics: Sequence[Statistic], query: Query, times: set[str]) -> list[Statistic]:
    """Return those of the statistics that describe the training rows, rather than the table at hand."""
    todays = [mentions(each.call) for each in statistics if _is_today(each, query, times)]
    has_today = bool(todays) or "current_date" in query.mentioned
    table_wide = {id(each.call) for each in statistics}
    # A group's share of a total does not change with the table's size, provided that both are recomputed.
    has_parts = any(
        node.get("function_name") in TOTALS | RANKS and id(node) not in table_wide for node in query.all_nodes
    )

    def is_learned(statistic: Statistic) -> bool:
        function = statistic.call["function_name"]
        if function in PERCENTILES or (function in TOTALS and has_parts):
            return False
        # With today, the start of a time gives the table's span.
        if function in ("min", "max") and mentions(statistic.call) in todays:
            return False
        if isinstance(statistic.value, datetime.date) and function != "min":
            return False
        # The mean of the last 30 days moves with today.
        return not (has_today and mentions(_own_filters(statistic, query)) & times)

    return [each for each in statistics if _constant(each.value) and is_learned(each)]


def _is_today(statistic: Statistic, query: Query, times: set[str]) -> bool:
    """Return whether it is a maximum that scales nothing, and may be the end of a time.

    That is so of a time, of whole numbers such as weeks, and of any number that is subtracted from it.
    """
    call = statistic.call
    if call["function_name"] != "max":
        return False
    aliases = made_of(query, lowered(filter(None, [call["alias"]])))

    def holds_it(part: Node) -> bool:
        return any(node is call for node in nodes(part)) or bool(mentions(part) & aliases.keys())

    def is_set_against(its_side: Node, other_side: Node) -> bool:
        return holds_it(its_side) and not holds_it(other_side) and bool(mentions(other_side) & mentions(call))

    def operands(operator: str) -> list[list[Node]]:
        calls = (node["arguments"] for node in query.all_nodes if node.get("function_name") == operator)
        return [arguments for arguments in calls if len(arguments) == 2]

    if any(is_set_against(divisor, dividend) for dividend, divisor in operands("/")):
        return False
    is_subtracted = any(is_set_against(*pair) or is_set_against(*pair[::-1]) for pair in operands("-"))
    return is_subtracted or not isinstance(statistic.value, float) or bool(mentions(call) & times)


def _own_filters(statistic: Statistic, query: Query) -> list[Node | None]:
    """Return the conditions that choose the statistic's rows, without those that choose a window's rows."""
    call = statistic.call
    if call["class"] == "WINDOW":
        return [call["filter_expr"]]
    read = tables_read(statistic.select["from_table"], query)
    ctes = [
        entry for node in query.all_nodes for entry in node.get("map", ()) if entry["key"].lower() in read
    ]
    parts = nodes([statistic.select, ctes])
    return [part.get(clause) for part in parts for clause in ("where_clause", "filter", "qualify")]


def _guarded_percentiles(
    calls: Sequence[Node], measure: Callable[[Sequence[Node]], tuple[Any, ...]], times: set[str]
) -> Iterator[tuple[Node, str]]:
    """Yield each percentile with SQL for it that fails on a small table that is unlike the training table.

    No single number can stand for a percentile. A table of about training's size is a population of its own.
    """
    for call in calls:
        if call["function_name"] not in PERCENTILES or mentions(call["orders"][0]) & times:
            continue
        key = expression_text(call["orders"][0]["expression"])
        quartiles = [f"quantile_disc({key}, {share}) OVER ()" for share in (0.25, 0.5, 0.75)]
        n_rows, *cuts = measure([expression(sql) for sql in ("count(*) OVER ()", *quartiles)]) or (0, None)
        if not all(map(_constant, cuts)):
            continue
        shares = [f"avg((({key}) <= {_constant(cut)})::INTEGER) OVER ()" for cut in cuts]
        trained = measure([expression(sql) for sql in shares])
        shifts = [f"abs({now} - {_constant(then)})" for now, then in zip(shares, trained, strict=True)]
        message = (
            f"{REFUSAL}the query's {call['function_name']}() ranks each row by {key:.60} among the scored "
            f"rows. They are too few, and too unlike training's {n_rows:,}, to get the ranks that the model "
            "learned from. Score them within the whole table, or train on the value itself."
        )
        is_unlike = (
            f"2 * count(*) OVER () < {n_rows} AND greatest({', '.join(shifts)}) > {MOST_PERCENTILE_SHIFT}"
        )
        percentile = expression_text(call | {"alias": ""})
        yield call, f"CASE WHEN {is_unlike} THEN error({literal(message)}) ELSE {percentile} END"


def _constant(value: object) -> str | None:
    """Return the SQL of a finite number or a date, and None for any other value."""
    if isinstance(value, datetime.datetime):
        return None if value.tzinfo else f"TIMESTAMP '{value}'"
    if isinstance(value, datetime.date):
        return f"DATE '{value}'"
    if isinstance(value, float | Decimal):
        return f"({float(value):.16e})" if isfinite(value) else None
    return f"({value})" if isinstance(value, int) else None


def _name_items(query: Query, calls: Sequence[Node]) -> None:
    """Give each unnamed item that holds one of the calls the name that DuckDB makes of its text."""
    replaced = {id(call) for call in calls}
    items = [item for node in query.all_nodes for item in node.get("select_list", ())]
    for item in items:
        is_unnamed = not item["alias"] and item["class"] != "STAR"
        if is_unnamed and any(id(node) in replaced for node in nodes(item)):
            item["alias"] = expression_text(item)
