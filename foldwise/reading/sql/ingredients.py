"""Finds the columns behind each column of a query, so that `protected` covers derived columns too."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from foldwise.core.table import Profile
from foldwise.reading.sql.lineage import Lineage, TooIntricateError, TracedValue
from foldwise.reading.sql.queries import Query
from foldwise.reading.sql.row_order import ROW_NUMBER
from foldwise.reading.sql.scans import Joinable, without_source
from foldwise.reading.sql.scoring_query import made_of


def ingredients(
    query: Query, names: Sequence[str], source: Profile, joinable: Joinable
) -> dict[str, tuple[str, ...]]:
    """Return, for each of the result's columns `names`, the others that it is computed from or looked up by.

    Those are columns of the query's tables, or of its result.
    """
    with suppress(TooIntricateError, RecursionError):
        lineage = Lineage(query.tree, list(source.by_name), without_source(joinable))
        values = [output.value for output in lineage.outputs if not output.name.startswith(ROW_NUMBER)]
        if len(values) == len(names):
            return _ingredients_by_lineage(lineage, dict(zip(names, values, strict=True)))
    # A query that cannot be followed still shows which names each definition mentions.
    made = {other: made_of(query, [other.lower()]) for other in (*source.by_name, *names)}
    return {
        name: tuple(other for other in made if other != name and name.lower() in made[other])
        for name in names
    }


def _ingredients_by_lineage(lineage: Lineage, outputs: dict[str, TracedValue]) -> dict[str, tuple[str, ...]]:
    """Return, for each output, the other columns that go into it, including the keys of its joins."""
    names_by_key = defaultdict(set, {key: {name} for key, name in lineage.names.items()})
    for name, value in outputs.items():
        names_by_key[value.key].add(name)
    join_keys = _join_keys(lineage)
    found = {}
    for name, value in outputs.items():
        keys = {key for key, _ in value.parts}
        for table in _tables_of(value, lineage):
            keys |= join_keys[table]
        found[name] = tuple(sorted({other for key in keys for other in names_by_key[key]} - {name}))
    return found


def _join_keys(lineage: Lineage) -> dict[str, set[int]]:
    """Return, for each further table, the keys of the source's columns that choose its rows."""
    join_keys: dict[str, set[int]] = defaultdict(set)
    for condition in lineage.conditions:
        if condition.sides:
            for table in _tables_of(condition.whole, lineage):
                join_keys[table] |= lineage.columns(condition.whole) - lineage.further_tables.keys()
    return join_keys


def _tables_of(value: TracedValue, lineage: Lineage) -> set[str]:
    """Return the further tables whose columns go into the value."""
    return {lineage.further_tables[key] for key in lineage.columns(value) if key in lineage.further_tables}
