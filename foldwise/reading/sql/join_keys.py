"""Reads the columns by which a query joins tables so that equal keys compare as equal.

Each table is typed alone. So one could read `north` as `North`, or `007` as 7, where its partner does not.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from foldwise.core.table import Column
from foldwise.reading.parsing.conversion import MOST_LEVELS_MERGED
from foldwise.reading.parsing.kinds import Wanted
from foldwise.reading.parsing.typed_table import TypedTable
from foldwise.reading.sql.execution import levels_of
from foldwise.reading.sql.queries import Query
from foldwise.reading.sql.syntax import lowered

EQUALITIES = ("COMPARE_EQUAL", "COMPARE_NOT_DISTINCT_FROM")


def equated_names(query: Query) -> Iterator[tuple[str, str]]:
    """Yield each pair of names that the query sets equal, by USING or by `=`, in both orders."""
    for node in query.all_nodes:
        yield from ((name, name) for name in lowered(node.get("using_columns", ())))
        sides = [node["left"], node["right"]] if node.get("type") in EQUALITIES else []
        if sides and all(side["class"] == "COLUMN_REF" for side in sides):
            left, right = (side["column_names"][-1].lower() for side in sides)
            yield from ((left, right), (right, left))


def matched_to_partners(
    wanted: Mapping[str, Wanted], query: Query, names: Collection[str], tables: Mapping[str, TypedTable]
) -> dict[str, Wanted]:
    """Return `wanted`, with each of these columns that is joined to words read in its partner's spellings."""
    matched = dict(wanted)
    tables = query.among(tables)
    if not tables:
        return matched
    pairs = set(equated_names(query))
    if any(node.get("ref_type") == "NATURAL" for node in query.all_nodes):
        pairs |= {(name, name) for name in lowered(names)}
    for name in names:
        how = matched.get(name, Wanted())
        partners = [
            (column, table)
            for table in tables.values()
            for column in table.profile.columns
            if (name.lower(), column.name.lower()) in pairs and column.kind in ("category", "text")
        ]
        if partners and how.kind in (None, "category", "text"):
            matched[name] = _spelt_like(how, partners)
    return matched


def _spelt_like(how: Wanted, partners: list[tuple[Column, TypedTable]]) -> Wanted:
    if sum(column.distinct for column, _ in partners) > MOST_LEVELS_MERGED:
        return replace(how, words=True, exact=True)
    levels = {level for column, table in partners for level in levels_of(column, table)}
    return replace(how, words=True, levels=sorted(levels))
