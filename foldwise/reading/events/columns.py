"""Takes whole columns out of a typed table, and makes a typed table of such columns."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from foldwise.core.data.clocks import offset_column
from foldwise.core.events import Recipe
from foldwise.core.table import Column, Note, Profile, Table
from foldwise.reading.arrays import DATE, NUMBER, TEXT
from foldwise.reading.parsing.offsets import with_offsets
from foldwise.reading.parsing.profiling import measure_dates, measure_numbers, measure_words
from foldwise.reading.parsing.typed_table import TypedTable
from foldwise.reading.spool import Chunk, Spool

ROWS_IN_A_CHUNK = 2**17
MOST_SAMPLED = 3_000
# The fields of a Column that its values decide. The others say how it was written or derived.
MEASURED = ("missing", "distinct", "mean", "whole", "counter", "low", "high", "only_rounding")


@dataclass(frozen=True)
class SpooledColumn:
    """A column's description and its values, ready to join a table."""

    column: Column
    digest: str
    chunks: Sequence[Chunk]
    offsets: Sequence[Chunk] = ()  # These are the offsets from UTC of times written with a zone.


def as_array(cells: pd.Series) -> pa.Array:
    """Return a typed column in the Arrow type that tables hold: numbers with NaN, dates, or text."""
    if cells.dtype.kind in "fiu":
        return pa.array(cells.to_numpy(dtype=np.float64, na_value=np.nan), NUMBER)
    array = pa.array(cells, from_pandas=True).cast(DATE if cells.dtype.kind == "M" else TEXT, safe=False)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def whole_column(table: Table, name: str) -> pd.Series:
    """Return all the cells of one column."""
    return pd.concat([batch[name] for batch in table.batches([name])], ignore_index=True)


def whole_table(table: Table, names: Iterable[str] | None = None) -> pd.DataFrame:
    """Return all the rows of these columns, or of every column."""
    return pd.concat(table.batches(list(names or table.profile.by_name)), ignore_index=True)


def some_values(table: Table, name: str) -> pd.Series:
    """Return a seeded sample of up to MOST_SAMPLED of a column's distinct values."""
    values = whole_column(table, name).dropna().drop_duplicates()
    return values.sample(min(len(values), MOST_SAMPLED), random_state=0)


def rows_of(table: Table, key: str, values: pd.Series, names: Iterable[str]) -> pd.DataFrame:
    """Return these columns, which include `key`, of the rows whose key is among the values."""
    batches = table.batches(list(names))
    return pd.concat([batch[batch[key].isin(values)] for batch in batches], ignore_index=True)


def new_column(name: str, values: pa.Array, spool: Spool) -> SpooledColumn:
    """Return computed values as a column. Text is a category."""
    kind = {NUMBER: "numeric", DATE: "date", TEXT: "category"}[values.type]
    starts = range(0, len(values), ROWS_IN_A_CHUNK)
    chunks = [spool.keep(values[start : start + ROWS_IN_A_CHUNK]) for start in starts]
    kept = _measured(Column(name, kind, 0, 0), chunks)  # type: ignore[arg-type]
    # A count that happens to rise by one from row to row is still a measurement.
    return replace(kept, column=replace(kept.column, counter=False))


def feature_column(recipe: Recipe, values: pa.Array, spool: Spool) -> SpooledColumn:
    """Return a recipe's values as a column."""
    kept = new_column(recipe.name, values, spool)
    return replace(kept, column=replace(kept.column, summarises=recipe.table))


def taken_column(table: Table, name: str, positions: np.ndarray, spool: Spool) -> SpooledColumn:
    """Return the column's cells at these row positions, and measure them anew.

    A position may repeat, and the position -1 gives a blank.
    """

    def take(name: str) -> list[Chunk]:
        cells = as_array(whole_column(table, name))
        starts = range(0, len(positions), ROWS_IN_A_CHUNK)
        places = pa.array(positions, mask=positions < 0)
        parts = (cells.take(places[start : start + ROWS_IN_A_CHUNK]) for start in starts)
        return [spool.keep(part.fill_null(np.nan) if part.type == NUMBER else part) for part in parts]

    column = table.profile.by_name[name]
    kept = _measured(column, take(name))
    if not column.offsets:
        return kept
    offsets = take(offset_column(name))
    unzoned = replace(kept.column, offsets=(), zone=None, unzoned=0, offsets_digest="")
    zoned = with_offsets(unzoned, kept.chunks, offsets, [column.zone] if column.zone else [])
    return replace(kept, column=zoned, offsets=offsets)


def _measured(column: Column, chunks: Sequence[Chunk]) -> SpooledColumn:
    """Return the column with its MEASURED fields and its digest computed from these chunks."""
    measure = {"numeric": measure_numbers, "date": measure_dates}.get(column.kind, measure_words)
    measured = measure(column.name, chunks)
    facts = {field: getattr(measured.column, field) for field in MEASURED}
    return SpooledColumn(replace(column, **facts), measured.digest.hex(), chunks)


def table_of(
    columns: Sequence[SpooledColumn], n_rows: int, like: Profile, notes: Iterable[Note]
) -> TypedTable:
    """Return a table of these columns, with the origin and the notes of `like`, and then these notes."""
    profile = replace(
        like,
        fingerprint=_fingerprint(columns),
        n_rows=n_rows,
        columns=tuple(kept.column for kept in columns),
        notes=(*like.notes, *notes),
    )
    return TypedTable(profile, _chunks_by_name(columns))


def taken_rows(table: Table, positions: np.ndarray, spool: Spool, notes: Iterable[Note] = ()) -> TypedTable:
    """Return the table's rows at these positions, with the fingerprint that they would have if read alone."""
    columns = [taken_column(table, column.name, positions, spool) for column in table.profile.columns]
    taken = table_of(columns, len(positions), table.profile, notes)
    trace = table.source_rows if isinstance(table, TypedTable) else None
    if trace is None:
        return taken

    def source_rows() -> np.ndarray | None:
        ends = trace()
        return None if ends is None else ends[positions]

    return replace(taken, source_rows=source_rows)


def with_columns(table: TypedTable, columns: Sequence[SpooledColumn]) -> TypedTable:
    """Return the table with these columns after its own."""
    fingerprint = _fingerprint(columns, after=table.profile.fingerprint)
    described = (*table.profile.columns, *(kept.column for kept in columns))
    profile = replace(table.profile, fingerprint=fingerprint, columns=described)
    return replace(table, profile=profile, chunks={**table.chunks, **_chunks_by_name(columns)})


def with_numbers(table: TypedTable, name: str, numbers: pd.Series, spool: Spool) -> TypedTable:
    """Return the table with these numbers in place of those in the column `name`."""
    new = new_column(name, as_array(numbers), spool)
    columns = tuple(new.column if column.name == name else column for column in table.profile.columns)
    profile = replace(table.profile, columns=columns)
    return replace(table, profile=profile, chunks={**table.chunks, name: new.chunks})


def with_notes(table: TypedTable, notes: Iterable[Note]) -> TypedTable:
    """Return the table with these notes after its own."""
    return replace(table, profile=replace(table.profile, notes=(*table.profile.notes, *notes)))


def _fingerprint(columns: Sequence[SpooledColumn], after: str | None = None) -> str:
    """Return a hash of the columns' names, kinds and digests, and of the fingerprint `after`, if given."""
    content = [(kept.column.name, kept.column.kind, kept.digest) for kept in columns]
    return hashlib.sha256(json.dumps([after, content] if after else content).encode()).hexdigest()[:32]


def _chunks_by_name(columns: Sequence[SpooledColumn]) -> Mapping[str, Sequence[Chunk]]:
    """Return the chunks of each column by name, with any offsets from UTC as further columns."""
    values = {kept.column.name: kept.chunks for kept in columns}
    return values | {offset_column(kept.column.name): kept.offsets for kept in columns if kept.column.offsets}
