"""Which tables a part of a query reads, directly or through its CTEs. All names are in lower case."""

from collections.abc import Mapping, Sequence
from typing import Any

from foldwise.core.table import SOURCE
from foldwise.reading.sql.queries import Query, nodes

# The names of the columns of the source, and of each further table that a query names.
Joinable = Mapping[str, Sequence[str]]


def tables_read(part: Any, query: Query) -> set[str]:
    """Return each table that a part of the query reads, and each CTE on the way to them."""
    bodies: dict[str, list[Any]] = {}
    for node in nodes(query.tree):
        for entry in node.get("map", ()):
            bodies.setdefault(entry["key"].lower(), []).append(entry["value"])
    found: set[str] = set()
    waiting = [part]
    while waiting:
        scans = (node for node in nodes(waiting.pop()) if node.get("type") == "BASE_TABLE")
        new = {scan["table_name"].lower() for scan in scans} - found
        found |= new
        waiting += [bodies[name] for name in new if name in bodies]
    return found


def reads_source(part: Any, query: Query) -> bool:
    return SOURCE in tables_read(part, query)


def without_source(joinable: Joinable) -> dict[str, Sequence[str]]:
    """Return the columns of the further tables alone."""
    return {name: columns for name, columns in joinable.items() if name != SOURCE}


def further_columns(joinable: Joinable) -> frozenset[str]:
    return frozenset(column.lower() for columns in without_source(joinable).values() for column in columns)
