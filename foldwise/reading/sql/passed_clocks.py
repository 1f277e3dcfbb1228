"""Restores the UTC offsets of the times that a query passes on, since the query itself sees only UTC."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import duckdb
import pyarrow as pa

from foldwise.core.data.clocks import offset_column, offsets_in
from foldwise.core.table import Column, Note
from foldwise.core.wording import quoted
from foldwise.reading.arrays import from_arrow
from foldwise.reading.engine import as_source
from foldwise.reading.parsing.offsets import OffsetsAsColumns, with_offsets
from foldwise.reading.parsing.typed_table import TypedTable
from foldwise.reading.spool import Chunk, Spool, in_runs
from foldwise.reading.sql.queries import Query, nodes
from foldwise.reading.sql.row_order import in_source_order
from foldwise.reading.sql.syntax import as_text, expression, groups_rows
from foldwise.reading.sql.ties import repeatable_sql

RUN_LENGTH = 2**16


def with_passed_clocks(
    result: TypedTable, query: Query, source: TypedTable, spool: Spool, tables: Mapping[str, TypedTable] = {}
) -> TypedTable:
    """Return the query's result, with the offsets of each column that it passes on under any name."""
    tables = query.among(tables)
    origins = _origins(query, [*reversed(tables.values()), source])
    columns = result.profile.by_name
    chunks = dict(result.chunks)
    notes = list(result.profile.notes)
    for name, column in result.profile.by_name.items():
        origin = origins.get(name.lower())
        if origin is None or column.kind != "date" or column.local_clock:
            continue
        offsets: list[Chunk] | None
        if origin.zone and not origin.unzoned:
            offsets = _offsets_in_zone(origin.zone, chunks[name], spool)
        else:
            offsets = _offsets_through_query(query, source, tables, column, origins, chunks[name], spool)
        if offsets is None:
            offsets = _offsets_in_zone("UTC", chunks[name], spool)
            message = (
                f"Column {name!r} has times in several zones, and the query merges or compares its rows. So "
                "their local clocks are lost, and they are read in UTC."
            )
            notes.append(Note(message, name, warning=True))
        columns[name] = with_offsets(column, chunks[name], offsets, [origin.zone] if origin.zone else [])
        chunks[offset_column(name)] = offsets
    profile = replace(result.profile, columns=tuple(columns.values()), notes=tuple(notes))
    return replace(result, profile=profile, chunks=chunks)


def _origins(query: Query, tables: Sequence[TypedTable]) -> dict[str, Column]:
    """Return the column with zones that each name in the query stands for, unchanged.

    Where several of the tables have a name, it stands for that of the last.
    """
    columns = {column.name.lower(): column for table in tables for column in table.profile.columns}
    origins = {name: column for name, column in columns.items() if column.offsets}
    if not origins:
        return {}
    definitions = list(_definitions(query))
    for _ in definitions:
        origins |= {name: origins[old] for name, old in definitions if old in origins and name not in origins}
    for _ in definitions:
        changed = {name for name, old in definitions if origins.get(old) is not origins.get(name)}
        origins = {name: column for name, column in origins.items() if name not in changed}
    return origins


def _definitions(query: Query) -> Iterator[tuple[str, str]]:
    """Yield each name that the query gives, with the column that it renames, or "" if it computes one."""
    for node in nodes(query.tree):
        items = [(item["alias"], item) for item in node.get("select_list", ()) if item["alias"]]
        items += [(entry["key"], entry["value"]) for entry in node.get("replace_list", ())]
        for name, item in items:
            yield name.lower(), item["column_names"][-1].lower() if item["class"] == "COLUMN_REF" else ""
        for entry in node.get("rename_list", ()):
            yield entry["value"].lower(), entry["key"]["column"].lower()


def _offsets_in_zone(zone: str, moments: Sequence[Chunk], spool: Spool) -> list[Chunk]:
    """Return the zone's UTC offset at each of the times, chunk by chunk."""
    return [
        spool.keep(pa.array(offsets_in(zone, chunk().to_numpy(zero_copy_only=False)))) for chunk in moments
    ]


def _offsets_through_query(
    query: Query,
    source: TypedTable,
    tables: Mapping[str, TypedTable],
    column: Column,
    origins: dict[str, Column],
    moments: Sequence[Chunk],
    spool: Spool,
) -> list[Chunk] | None:
    """Return the offsets of a result's column, found by running the query again with offsets included.

    This is a separate run, since a DISTINCT or a COLUMNS would see the offsets too. Return None if it fails,
    or does not repeat the first run's times exactly.
    """
    carrying = _carrying_offsets(in_source_order(query) if tables else query, origins)
    times: list[Chunk] = []
    offsets: list[Chunk] = []
    further = {each: OffsetsAsColumns(table, table.profile.columns) for each, table in tables.items()}
    with as_source(OffsetsAsColumns(source, source.profile.columns), further) as database:
        if column.ordered_ties:
            carrying = repeatable_sql(Query.parse(carrying), database)
        sql = f"SELECT {quoted(column.name)}, {quoted(offset_column(column.name))} FROM ({carrying})"
        try:
            database.execute("SELECT setseed(0)").fetchall()
            for batch in database.sql(sql).to_arrow_reader(RUN_LENGTH):
                times.append(spool.keep(from_arrow(batch.column(0))))
                offsets.append(spool.keep(from_arrow(batch.column(1))))
        except duckdb.Error:
            return None
    return offsets if _are_equal(times, moments) else None


def _carrying_offsets(query: Query, origins: dict[str, Column]) -> str:
    """Return the query with the offsets selected wherever the times are. A star selects them by itself."""
    tree = copy.deepcopy(query.tree)
    for select in [node for node in nodes(tree) if node.get("type") == "SELECT_NODE"]:
        is_grouped = groups_rows(select)
        for item in list(select["select_list"]):
            if item["class"] == "COLUMN_REF":
                passed = [(item["column_names"], item["alias"] or item["column_names"][-1])]
            else:
                passed = [([each["key"]["column"]], each["value"]) for each in item.get("rename_list", ())]
            for (*tables, old), new in passed:
                if old.lower() not in origins:
                    continue
                offsets = ".".join(map(quoted, [*tables, offset_column(old)]))
                if is_grouped:
                    is_mixed = f"min({offsets}) <> max({offsets})"
                    offsets = f"CASE WHEN {is_mixed} THEN error('several zones') ELSE min({offsets}) END"
                select["select_list"].append(expression(f"{offsets} AS {quoted(offset_column(new))}"))
    return as_text(tree)


def _are_equal(first: Sequence[Chunk], second: Sequence[Chunk]) -> bool:
    if sum(len(chunk()) for chunk in first) != sum(len(chunk()) for chunk in second):
        return False
    return all(
        one.equals(other)
        for one, other in zip(in_runs(first, RUN_LENGTH), in_runs(second, RUN_LENGTH), strict=True)
    )
