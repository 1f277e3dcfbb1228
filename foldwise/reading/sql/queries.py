"""An experiment's `query` as DuckDB parses it, and what it names."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, TypeVar

import duckdb

from foldwise.core.errors import InputError
from foldwise.reading.engine import connected

# DuckDB lists these as macros, though each stands for an aggregate.
AGGREGATE_MACROS = frozenset(
    {"geomean", "geometric_mean", "wavg", "weighted_avg", "variant_group_array"}
    | {"json_group_array", "json_group_object", "json_group_structure"}
)

# It starts the message of an error() that foldwise has written into a query.
REFUSAL = "foldwise: "

# A part of DuckDB's syntax tree.
Node = dict[str, Any]
Named = TypeVar("Named")


class QueryError(InputError):
    """DuckDB could not run the query on this table."""


def nodes(tree: Any) -> Iterator[Node]:
    """Yield every node of a syntax tree, each before those within it."""
    if isinstance(tree, dict):
        yield tree
        tree = tree.values()
    elif not isinstance(tree, list):
        return
    for branch in tree:
        if isinstance(branch, (dict, list)):
            yield from nodes(branch)


def mentions(tree: Any) -> set[str]:
    """Return the columns that a part of the query names, in lower case, as all names here are."""
    names = set()
    for node in nodes(tree):
        if node.get("class") == "COLUMN_REF":
            names.add(node["column_names"][-1].lower())
        # DuckDB parses x.abs() as the function abs of a schema called x.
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
    """Return the result of DuckDB's `function` that turns SQL into a JSON syntax tree, or the reverse.

    It is cached, because a saved model converts the same query for every request.
    """
    with _parser().cursor() as cursor:  # Each thread needs a cursor of its own.
        return cursor.execute(f"SELECT {function}(?)", [text]).fetchall()[0][0]


@cache
def _parser() -> duckdb.DuckDBPyConnection:
    """Return an empty database that only parses and prints SQL. Opening one costs more than that work."""
    settings = {"threads": "1", "enable_external_access": "false", "autoload_known_extensions": "false"}
    return duckdb.connect(config=dict(settings))


@dataclass(frozen=True)
class Query:
    """One SELECT, as text and as DuckDB's syntax tree."""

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
        """Return the outermost SELECT or set operation."""
        return self.tree["statements"][0]["node"]

    @cached_property
    def all_nodes(self) -> list[Node]:
        """Return the tree's nodes as they were on first use.

        They are cached, because a saved model asks for them once for each of its columns.
        """
        return list(nodes(self.tree))

    @property
    def scans(self) -> list[Node]:
        """Return each node at which the query reads a table or a CTE by its name."""
        return [node for node in nodes(self.tree) if node.get("type") == "BASE_TABLE"]

    def among(self, tables: Mapping[str, Named]) -> dict[str, Named]:
        """Return those of the tables that the query names."""
        named = {scan["table_name"].lower() for scan in self.scans} if tables else ()
        return {name: table for name, table in tables.items() if name.lower() in named}

    @property
    def random_draws(self) -> int:
        """Return the number of samples without a seed, plus the number of calls of random()."""
        return sum(
            node.get("repeatable") is False or node.get("function_name") == "random"
            for node in nodes(self.tree)
        )

    @cached_property
    def definitions(self) -> list[tuple[str, set[str]]]:
        """Return each column that the query makes, with the columns that it is made of."""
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
        """Return the columns whose values matter to the query, without those that it merely passes on."""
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
