"""Dates each row of a further table's source, so that its query can be run on the earlier rows alone."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from copy import deepcopy
from itertools import product
from typing import Any

import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.wording import quoted
from foldwise.reading.events.columns import whole_column
from foldwise.reading.parsing.kinds import Wanted
from foldwise.reading.querying import Queried
from foldwise.reading.spool import Spool
from foldwise.reading.sql.execution import run_query
from foldwise.reading.sql.queries import Node, Query, mentions, nodes
from foldwise.reading.sql.scans import reads_source
from foldwise.reading.sql.syntax import (
    aggregates_in,
    as_text,
    expression,
    expression_text,
    joined_tables,
    lowered,
    own_nodes,
    table_alias,
    windows_in,
)

MOST_WITH_SEVERAL_TIMES = 0.05  # The share of rows, in a source that counts as one of events.


def source_times(queried: Queried, time: str, spool: Spool) -> pd.Series | None:
    """Return the time of each source row, by the columns that the result's `time` comes from, or None.

    Rows that are joined to several times each, as products are to their orders, are no events. They all get
    the earliest time.
    """
    query = queried.query
    source = queried.source
    names = {time.lower()}
    for _ in query.definitions:
        names = names.union(*(parts for name, parts in query.definitions if name in names))
    parts = [column for column in source.profile.columns if column.name.lower() in names]
    if [column.kind for column in parts] == ["date"]:
        return whole_column(source, parts[0].name)
    calendar_keys = _dates_looked_up(queried, time)
    if len(calendar_keys) == 1:
        return whole_column(source, calendar_keys[0])
    # A number such as 20240131 is a date only on request. That comes last, since it may be a part of one.
    readings: list[dict[str, Wanted]] = [{}, {"event_time": Wanted("date")}]
    for wanted, sql in product(readings, _queries_of_times(queried, time)):
        with suppress(InputError):
            computed = run_query(Query.parse(sql), source, spool, wanted, tables=queried.tables)
            if computed.profile.columns[0].kind == "date":
                return whole_column(computed, "event_time")
    return None


def _dates_looked_up(queried: Queried, time: str) -> list[str]:
    """Return the source's dates by which `time` is looked up, as the start of a week is in a calendar."""
    all_nodes = queried.query.all_nodes
    equated = mentions([node for node in all_nodes if node.get("type") == "COMPARE_EQUAL"])
    equated |= lowered(name for node in all_nodes for name in node.get("using_columns", ()))
    dates = [column.name for column in queried.source.profile.columns if column.kind == "date"]
    looked_up_by = queried.result.profile.by_name[time].computed_from
    return [name for name in dates if name in looked_up_by and name.lower() in equated]


def _queries_of_times(queried: Queried, time: str) -> Iterator[str]:
    """Yield queries that may give each source row's `event_time`, from its own columns or through a join.

    The innermost expression comes first, since an outer one may round the time to a period.
    """
    query = queried.query
    definition = _inlined(time.lower(), query, lowered(queried.source.profile.by_name))
    selects = [node for node in reversed(query.all_nodes) if node.get("type") == "SELECT_NODE"]
    joins = [each for each in selects if each["from_table"]["type"] == "JOIN"]
    for part in reversed(list(nodes(definition))):
        if "class" not in part or mentions(part) != mentions(definition):
            continue
        if windows_in(part) or aggregates_in(part):
            continue
        as_written = expression_text(part | {"alias": ""})
        unqualified = expression_text(_unqualified(part) | {"alias": ""})
        # Each row must be kept, even one that the query's filter would have spared from being parsed.
        yield f"SELECT try({unqualified}) AS event_time FROM source"
        for select in joins:
            for text in dict.fromkeys([as_written, unqualified]):
                yield from _through_join(queried, select, text)


def _through_join(queried: Queried, select: Node, time_sql: str) -> Iterator[str]:
    """Yield the query that gives each source row the time that it has in the select's join."""
    query = queried.query
    tables = joined_tables(select["from_table"])
    qualifiers = {"", *(table_alias(table) for table in tables if reads_source(table, query))}
    clauses = list(own_nodes([select["from_table"], select["where_clause"], expression(time_sql)]))
    paths = [node["column_names"] for node in clauses if node.get("class") == "COLUMN_REF"]
    paths += [[name] for node in clauses for name in node.get("using_columns", ())]
    own_columns = lowered(queried.source.profile.by_name) - dict(query.definitions).keys()
    keys = {
        quoted(path[-1].lower()): ".".join(map(quoted, path))
        for path in paths
        if path[-1].lower() in own_columns and ".".join(path[:-1]).lower() in qualifiers
    }
    if not keys:
        return
    items = ", ".join(f"{written} AS {name}" for name, written in keys.items())
    joined = Query.parse(f"SELECT {items}, try({time_sql}) AS moment")
    outer_ctes = [] if select is query.root else query.root["cte_map"]["map"]
    joined.root["cte_map"]["map"] = [*outer_ctes, *select["cte_map"]["map"]]
    joined.root["from_table"] = select["from_table"]
    joined.root["where_clause"] = select["where_clause"]
    names = ", ".join(keys)
    are_events = f"avg((count(DISTINCT moment) > 1)::INT) OVER () <= {MOST_WITH_SEVERAL_TIMES}"
    moment = f"if({are_events}, min(moment), min(min(moment)) OVER ())"
    times = f"SELECT {names}, {moment} AS moment FROM ({as_text(joined.tree)}) GROUP BY {names}"
    yield f"SELECT times.moment AS event_time FROM source LEFT JOIN ({times}) AS times USING ({names})"


def _unqualified(part: Node) -> Node:
    """Return the expression with each column named without its table."""
    part = deepcopy(part)
    for node in nodes(part):
        if node.get("class") == "COLUMN_REF":
            node["column_names"] = node["column_names"][-1:]
    return part


def _inlined(name: str, query: Query, source_columns: Collection[str]) -> Node:
    """Return the expression that defines a column of the query, written in its tables' columns alone."""
    items = [item for node in query.all_nodes for item in node.get("select_list", ())]
    definitions = {item["alias"].lower(): item for item in items if item["alias"]}
    for node in query.all_nodes:
        definitions |= {item["key"].lower(): item["value"] for item in node.get("replace_list", ())}

    def inline(part: Any, within: frozenset[str]) -> Any:
        if isinstance(part, list):
            return [inline(each, within) for each in part]
        if not isinstance(part, dict):
            return part
        if part.get("class") != "COLUMN_REF":
            return {key: inline(each, within) for key, each in part.items()}
        column = part["column_names"][-1].lower()
        if column in source_columns or column in within or column not in definitions:
            return part
        return inline(definitions[column] | {"alias": ""}, within | {column})

    return inline(definitions.get(name) or expression(quoted(name)), frozenset([name]))
