"""Runs an experiment's `query`: one SELECT over `source` and the further tables, and nothing else."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Any, TypeVar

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

MOST_LEVELS_STORED = 100
# DuckDB lists these as macros, though each stands for an aggregate.
AGGREGATE_MACROS = frozenset(
    {"geomean", "geometric_mean", "wavg", "weighted_avg", "variant_group_array"}
    | {"json_group_array", "json_group_object", "json_group_structure"}
)

# A part of DuckDB's syntax tree.
Node = dict[str, Any]
Named = TypeVar("Named")


class QueryError(InputError):
    """DuckDB could not run the query on this table."""


def nodes(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from nodes(branch)


def mentions(tree: Any) -> set[str]:
    """The columns that a part of the query names, in lower case, as all names here are."""
    names = set()
    for node in nodes(tree):
        if node.get("class") == "COLUMN_REF":
            names.add(node["column_names"][-1].lower())
        # DuckDB files x.abs() as the function abs of a schema called x.
        elif node.get("class") == "FUNCTION" and node["schema"] not in ("", "main"):
            names.add(node["schema"].lower())
    return names


@cache
def aggregate_functions() -> frozenset[str]:
    listing = "SELECT function_name FROM duckdb_functions() WHERE function_type = 'aggregate'"
    with connected() as database:
        return frozenset(name for (name,) in database.execute(listing).fetchall()) | AGGREGATE_MACROS


@lru_cache(maxsize=256)
def converted(function: str, text: str) -> str:
    """Return SQL as a syntax tree in JSON, or the reverse. Opening a connection costs more than either."""
    with connected() as database:
        return database.execute(f"SELECT {function}(?)", [text]).fetchall()[0][0]


@dataclass(frozen=True)
class Query:
    sql: str
    tree: Node

    @classmethod
    def parse(cls, sql: str) -> "Query":
        tree = json.loads(converted("json_serialize_sql", sql))
        if tree["error"] or len(tree["statements"]) != 1:
            cause = f" ({tree['error_message']})" if tree.get("error_type") == "parser" else ""
            raise InputError(
                f"query: {sql!r:.200} is not one SELECT{cause}. "
                "Write it like: SELECT * FROM source WHERE age > 18"
            )
        return cls(sql, tree)

    @property
    def root(self) -> Node:
        """The outermost SELECT or set operation."""
        return self.tree["statements"][0]["node"]

    @cached_property
    def all_nodes(self) -> list[Node]:
        """The nodes of the tree as it first was. A saved model asks for them once for each of its columns."""
        return list(nodes(self.tree))

    @property
    def scans(self) -> list[Node]:
        """Each place where the query reads a table or a CTE by its name."""
        return [node for node in nodes(self.tree) if node.get("type") == "BASE_TABLE"]

    def among(self, tables: Mapping[str, Named]) -> dict[str, Named]:
        """Return those of the tables that the query names."""
        named = {scan["table_name"].lower() for scan in self.scans} if tables else ()
        return {name: table for name, table in tables.items() if name.lower() in named}

    @property
    def random_draws(self) -> int:
        """The number of samples without a seed, and of calls of random()."""
        return sum(
            node.get("repeatable") is False or node.get("function_name") == "random"
            for node in nodes(self.tree)
        )

    @cached_property
    def definitions(self) -> list[tuple[str, set[str]]]:
        """Each column that the query makes, with the columns that it is made of."""
        made = []
        for node in nodes(self.tree):
            made += [(item["alias"], mentions(item)) for item in node.get("select_list", ()) if item["alias"]]
            made += [(item["key"], mentions(item["value"])) for item in node.get("replace_list", ())]
            made += [(item["value"], {item["key"]["column"].lower()}) for item in node.get("rename_list", ())]
        return [(name.lower(), parts) for name, parts in made]

    @cached_property
    def mentioned(self) -> set[str]:
        return mentions(self.tree)

    @property
    def computes_with(self) -> set[str]:
        """The columns whose values matter to the query, as those that it merely passes on do not."""
        # The last DISTINCT only chooses final rows.
        parts = list(nodes(self.root | {"modifiers": []}))
        compared = {id(inner) for node in parts if _compares(node) for inner in nodes(node)}
        selects = [node for node in parts if id(node) not in compared]
        passed = {id(item) for node in selects for item in node.get("select_list", ())}
        joined = {name.lower() for node in nodes(self.tree) for name in node.get("using_columns", ())}
        used = [
            node for node in nodes(self.tree) if node.get("class") == "COLUMN_REF" and id(node) not in passed
        ]
        return mentions(used).union(joined, *(parts for _, parts in self.definitions))


def _compares(node: Node) -> bool:
    """Return whether the node compares, groups or renames a select list's items, or takes their values."""
    return (
        node.get("class") == "SUBQUERY"
        or bool(node.get("aliases") or node.get("column_name_alias"))
        or node.get("type") == "SET_OPERATION_NODE"
        or node.get("aggregate_handling") == "FORCE_AGGREGATES"
        or any(key["class"] == "CONSTANT" for key in node.get("group_expressions", ()))
        or any(modifier["type"] == "DISTINCT_MODIFIER" for modifier in node.get("modifiers", ()))
    )


def run_query(
    query: Query,
    source: TypedTable,
    spool: Spool,
    wanted: Mapping[str, Wanted],
    *,
    tables: Mapping[str, TypedTable] = {},
    scoring: bool = False,
    if_empty: str = "Loosen its filter.",
) -> TypedTable:
    """Return the query's result. `if_empty` ends the message for a result that has no rows.

    A column that the query passes on keeps its kind. One that it makes has the kind of its SQL type.
    """
    before = {column.name: column for column in source.profile.columns}
    computes_with = query.computes_with
    inputs = [column for name, column in before.items() if name.lower() in computes_with]
    for column in inputs:
        if column.doubt:
            raise InputError(column.doubt)
    if not scoring:
        inputs = [with_levels(column, source) for column in inputs]
    raw = _result(query, source, query.among(tables), spool)
    if not raw.n_rows:
        given = source.profile
        raise InputError(f"{given.origin}: the query leaves none of the {given.n_rows:,} rows. {if_empty}")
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


def with_levels(column: Column, table: TypedTable) -> Column:
    """Return a category that has few levels with them, so that scoring can spell them as training did."""
    has_few = column.kind == "category" and column.distinct <= MOST_LEVELS_STORED
    return replace(column, levels=levels_of(column, table) if has_few else ())


def levels_of(column: Column, table: TypedTable) -> tuple[str, ...]:
    chunks = table.chunks[column.name]
    return tuple(sorted({level for chunk in chunks for level in chunk().drop_null().unique().to_pylist()}))


def _result(query: Query, source: TypedTable, tables: Mapping[str, TypedTable], spool: Spool) -> RawTable:
    origin, columns = source.profile.origin, source.profile.columns
    raw = RawTable(f"{origin}, after the query", spool)
    with as_source(source, tables) as database:
        try:
            database.execute("SELECT setseed(0)").fetchall()
            add_result(database, query.sql, raw)
        except duckdb.PermissionException:
            raise InputError(
                f"{origin}: the query may read only the table called source, and no file."
            ) from None
        except (duckdb.Error, OSError, OverflowError) as error:
            cause = " ".join(str(error).partition("\n\nLINE")[0].split())
            raise QueryError(
                f"{origin}: the query failed. {cause:.400} (The table is called source. "
                "Put a column's name in \"double quotes\" and text in 'single quotes'.)"
            ) from None
    names = [column.name for column in columns]
    own_names = dict(zip(sql_names(names), names, strict=True))
    raw.columns = {own_names.get(name, name): chunks for name, chunks in raw.columns.items()}
    return raw
