"""Reads the columns by which a query joins tables so that equal keys compare as equal.

Each table is typed alone. So one could read `north` as `North`, or `007` as 7, where its partner does not.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from foldwise.core.table import Column
from foldwise.reading.arrays import as_text
from foldwise.reading.parsing.kinds import Wanted
from foldwise.reading.parsing.typed_table import TypedTable
from foldwise.reading.parsing.word_conversion import MOST_LEVELS_MERGED
from foldwise.reading.parsing.words import respelt, trained_spellings
from foldwise.reading.spool import Spool
from foldwise.reading.sql.queries import Query
from foldwise.reading.sql.stored_levels import levels_of
from foldwise.reading.sql.syntax import lowered

WORDS = ("category", "text")
EQUALITIES = ("COMPARE_EQUAL", "COMPARE_NOT_DISTINCT_FROM")


def equated_names(query: Query) -> Iterator[tuple[str, str]]:
    """Yield each pair of names that the query sets equal, by USING or by `=`, in both orders."""
    for node in query.all_nodes:
        yield from ((name, name) for name in lowered(node.get("using_columns", ())))
        sides = [node["left"], node["right"]] if node.get("type") in EQUALITIES else []
        if sides and all(side["class"] == "COLUMN_REF" for side in sides):
            left, right = (side["column_names"][-1].lower() for side in sides)
            yield from ((left, right), (right, left))


def compared_names(query: Query, names: Collection[str]) -> set[tuple[str, str]]:
    """Return the equated names, and each of the source's `names` with itself if a join is NATURAL."""
    pairs = set(equated_names(query))
    if any(node.get("ref_type") == "NATURAL" for node in query.all_nodes):
        pairs |= {(name, name) for name in lowered(names)}
    return pairs


def matched_to_partners(
    wanted: Mapping[str, Wanted], query: Query, names: Collection[str], tables: Mapping[str, TypedTable]
) -> dict[str, Wanted]:
    """Return `wanted`, changed so that a column joined to a text column takes that column's spellings."""
    matched = dict(wanted)
    tables = query.among(tables)
    if not tables:
        return matched
    pairs = compared_names(query, names)
    for name in names:
        how = matched.get(name, Wanted())
        partners = [
            (column, table)
            for table in tables.values()
            for column in table.profile.columns
            if (name.lower(), column.name.lower()) in pairs and column.kind in WORDS
        ]
        if partners and how.kind in (None, *WORDS):
            matched[name] = _spelt_like(how, partners)
    return matched


def _spelt_like(how: Wanted, partners: list[tuple[Column, TypedTable]]) -> Wanted:
    """Return `how`, changed to read text in the partners' levels or, if those are too many, as written."""
    if sum(column.distinct for column, _ in partners) > MOST_LEVELS_MERGED:
        return replace(how, words=True, exact=True)
    levels = {level for column, table in partners for level in levels_of(column, table)}
    return replace(how, words=True, levels=sorted(levels))


def matched_to_source(
    tables: Mapping[str, TypedTable], query: Query, source: TypedTable, spool: Spool
) -> dict[str, TypedTable]:
    """Return the tables, with each numeric column that is joined to the source's text converted to text.

    DuckDB would turn the text into numbers instead, and stop at a key such as A17.
    """
    matched = dict(tables)
    named = query.among(tables)
    pairs = compared_names(query, source.profile.by_name) if named else set()
    words = [column for column in source.profile.columns if column.kind in WORDS]
    for name, table in named.items():
        for column in table.profile.columns:
            partners = [each for each in words if (each.name.lower(), column.name.lower()) in pairs]
            if column.kind == "numeric" and partners:
                matched[name] = _with_column_as_category(
                    matched[name], column, levels_of(partners[0], source), spool
                )
    return matched


def _with_column_as_category(
    table: TypedTable, column: Column, levels: tuple[str, ...], spool: Spool
) -> TypedTable:
    """Return the table with this numeric column as a category, spelt as the `levels` where they match."""
    cells = [as_text(chunk()) for chunk in table.chunks[column.name]]
    keys = {key for array in cells for key in array.drop_null().unique().to_pylist()}
    spellings = trained_spellings(keys, levels)
    chunks = [spool.keep(respelt(array, spellings)) for array in cells]
    words = Column(column.name, "category", column.missing, len(keys))
    columns = tuple(words if each.name == column.name else each for each in table.profile.columns)
    return TypedTable(replace(table.profile, columns=columns), {**table.chunks, column.name: chunks})
