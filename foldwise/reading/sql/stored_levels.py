"""Stores a column's levels with it, so that SQL finds them in training's spelling when rows are scored."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from foldwise.core.table import Column
from foldwise.reading.parsing.typed_table import TypedTable
from foldwise.reading.parsing.word_conversion import MOST_LEVELS_MERGED
from foldwise.reading.parsing.words import level_key
from foldwise.reading.sql.misread_words import text_literals
from foldwise.reading.sql.queries import Query

MOST_LEVELS_STORED = 100
# A feature of events may be the share of such a level, though no SQL names it.
LEAST_COMMON_SHARE = 0.01
FEWEST_COMMON_ROWS = 5
SHORTEST_PART = 2


def with_levels(column: Column, table: TypedTable, queries: Sequence[Query]) -> Column:
    """Return a category with all its levels if they are few, or else with those whose spelling matters.

    `queries` are those that may compare the column with a literal.
    """
    if column.kind not in ("category", "text") or column.distinct > MOST_LEVELS_MERGED:
        return replace(column, levels=())
    if column.kind == "category" and column.distinct <= MOST_LEVELS_STORED:
        return replace(column, levels=levels_of(column, table))
    literals = [text for query in queries for text in text_literals(query)]
    return replace(column, levels=(), fixed_levels=_fixed_levels(column, table, literals))


def levels_of(column: Column, table: TypedTable) -> tuple[str, ...]:
    chunks = table.chunks[column.name]
    return tuple(sorted({level for chunk in chunks for level in chunk().drop_null().unique().to_pylist()}))


def _fixed_levels(column: Column, table: TypedTable, literals: Iterable[str]) -> tuple[str, ...]:
    """Return the levels that equal a literal, then those that are common, then those that hold a literal."""
    counts = _counts(column, table)
    keys = {level: level_key(level) for level in counts}
    literal_keys = {level_key(text) for text in literals}
    parts = [key for key in literal_keys if len(key) >= SHORTEST_PART]
    fewest = max(LEAST_COMMON_SHARE * table.profile.n_rows, FEWEST_COMMON_ROWS)

    named = [level for level in counts if keys[level] in literal_keys]
    common = [level for level in counts if counts[level] >= fewest]
    # A level that never repeats may be someone's name or note, which a saved model must not hold.
    repeated = [level for level in counts if counts[level] > 1]
    holding = [level for level in repeated if any(part in keys[level] for part in parts)]
    chosen = dict.fromkeys([*named, *common, *holding[:MOST_LEVELS_STORED]])
    # Identifiers that differ only in case stay apart.
    n_alike = Counter(keys.values())
    return tuple(sorted(level for level in chosen if n_alike[keys[level]] == 1))


def _counts(column: Column, table: TypedTable) -> dict[str, int]:
    """Return the number of rows of each level, from the commonest."""
    by_chunk = [chunk().drop_null().value_counts() for chunk in table.chunks[column.name]]
    pairs = pa.Table.from_struct_array(pa.chunked_array(by_chunk))
    totals = pairs.group_by("values").aggregate([("counts", "sum")])
    totals = totals.sort_by([("counts_sum", "descending"), ("values", "ascending")])
    return dict(zip(totals["values"].to_pylist(), totals["counts_sum"].to_pylist(), strict=True))
