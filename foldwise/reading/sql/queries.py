"""Runs an experiment's `query`: one SELECT over the typed table `source`, which can reach nothing else."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import duckdb

from foldwise.core.data.roles import fitting_names
from foldwise.core.errors import InputError
from foldwise.core.experiment import ReadOptions
from foldwise.core.table import Column, Note
from foldwise.reading.arrays import TEXT
from foldwise.reading.engine import ARROW_TYPES, as_source, connected, sql_names
from foldwise.reading.formats.databases import add_result
from foldwise.reading.parsing.kinds import Wanted
from foldwise.reading.parsing.typed_table import TypedTable, typed
from foldwise.reading.raw_table import RawTable
from foldwise.reading.spool import Spool

# What only the source's cells show of a column, and scoring needs.
HOW_IT_WAS_WRITTEN = ("doubt", "convention", "percentages", "unit", "flags", "codes", "spellings")

# A part of DuckDB's syntax tree.
Node = dict[str, Any]


def nodes(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from nodes(branch)


def mentions(tree: Any) -> set[str]:
    """The columns that a part of the query names, in lower case, as all names here are."""
    return {node["column_names"][-1].lower() for node in nodes(tree) if node.get("class") == "COLUMN_REF"}


@cache
def aggregate_functions() -> frozenset[str]:
    listing = "SELECT function_name FROM duckdb_functions() WHERE function_type = 'aggregate'"
    with connected() as database:
        return frozenset(name for (name,) in database.execute(listing).fetchall())


@dataclass(frozen=True)
class Query:
    sql: str
    tree: Node

    @classmethod
    def parse(cls, sql: str) -> "Query":
        with connected() as database:
            tree = json.loads(database.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()[0][0])
        if tree["error"] or len(tree["statements"]) != 1:
            cause = f" ({tree['error_message']})" if tree.get("error_type") == "parser" else ""
            raise InputError(
                f"query: {sql!r:.200} is not one SELECT{cause}. "
                "Write it like: SELECT * FROM source WHERE age > 18"
            )
        return cls(sql, tree)

    @property
    def definitions(self) -> list[tuple[str, set[str]]]:
        """Each column that the query makes, with the columns that it is made of."""
        made = []
        for node in nodes(self.tree):
            made += [(item["alias"], mentions(item)) for item in node.get("select_list", ()) if item["alias"]]
            made += [(item["key"], mentions(item["value"])) for item in node.get("replace_list", ())]
            made += [(item["value"], {item["key"]["column"].lower()}) for item in node.get("rename_list", ())]
        return [(name.lower(), parts) for name, parts in made]

    @property
    def computes_with(self) -> set[str]:
        """The columns whose values matter to the query, as those that it merely passes on do not."""
        passed = {id(item) for node in nodes(self.tree) for item in node.get("select_list", ())}
        used = [
            node for node in nodes(self.tree) if node.get("class") == "COLUMN_REF" and id(node) not in passed
        ]
        return mentions(used).union(*(parts for _, parts in self.definitions))


def run_query(
    query: Query, source: TypedTable, spool: Spool, wanted: Mapping[str, Wanted], *, scoring: bool = False
) -> TypedTable:
    """A column that the query passes on keeps its kind. One that it makes has the kind of its SQL type."""
    before = {column.name: column for column in source.profile.columns}
    inputs = [column for name, column in before.items() if name.lower() in query.computes_with]
    for column in inputs:
        if column.doubt:
            raise InputError(column.doubt)
    raw = _result(query, source, spool)
    made = {name for name, _ in query.definitions}
    passed = {
        name: before[name]
        for name, chunks in raw.columns.items()
        if name in before and name.lower() not in made and chunks[0]().type == ARROW_TYPES[before[name].kind]
    }
    asked = {name: Wanted(words=chunks[0]().type == TEXT) for name, chunks in raw.columns.items()}
    asked |= {name: Wanted(old.kind, trained=old, exact=True) for name, old in passed.items()}
    asked |= {found: how for name, how in wanted.items() for found in fitting_names(name, asked)}
    result = typed(raw, asked, ReadOptions(), scoring=scoring)

    def described(column: Column) -> Column:
        if old := passed.get(column.name):
            return replace(column, **{key: getattr(old, key) for key in HOW_IT_WAS_WRITTEN})
        return replace(
            column, made_from=tuple((part.name, part.kind) for part in inputs), parts=tuple(inputs)
        )

    relevant = {None, *passed, *(column.name for column in inputs)}
    notes = (
        *(note for note in source.profile.notes if note.column in relevant and note not in source.advice),
        Note(f"The query made {raw.n_rows:,} rows from the source's {source.profile.n_rows:,}."),
        *result.profile.notes,
    )
    columns = tuple(map(described, result.profile.columns))
    return replace(
        result, profile=replace(result.profile, origin=source.profile.origin, columns=columns, notes=notes)
    )


def _result(query: Query, source: TypedTable, spool: Spool) -> RawTable:
    origin, columns = source.profile.origin, source.profile.columns
    raw = RawTable(f"{origin}, after the query", spool)
    with as_source(source) as database:
        try:
            database.execute("SELECT setseed(0)").fetchall()
            add_result(database, query.sql, raw)
        except duckdb.PermissionException:
            raise InputError(
                f"{origin}: the query may read only the table called source, and no file."
            ) from None
        except (duckdb.Error, OSError, OverflowError) as error:
            cause = " ".join(str(error).partition("\n\nLINE")[0].split())
            raise InputError(
                f"{origin}: the query failed. {cause:.400} (The table is called source. "
                "Put a column's name in \"double quotes\" and text in 'single quotes'.)"
            ) from None
    if not raw.n_rows:
        raise InputError(
            f"{origin}: the query leaves none of the {source.profile.n_rows:,} rows. Loosen its filter."
        )
    names = [column.name for column in columns]
    own_names = dict(zip(sql_names(names), names, strict=True))
    raw.columns = {own_names.get(name, name): chunks for name, chunks in raw.columns.items()}
    return raw
