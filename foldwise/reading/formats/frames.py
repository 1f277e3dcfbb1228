"""Reads a DataFrame, or a Parquet file, as cells."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from foldwise.core.errors import InputError
from foldwise.reading.arrays import from_arrow, from_values, is_duration
from foldwise.reading.raw_table import RawTable, rows_in_a_batch
from foldwise.reading.spool import Chunk, Spool

COLUMNS_AT_ONCE = 12
UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
OPAQUE_TYPE = re.compile(r" \((?:Variant|Geometry|Geography)\(")


def with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with each named level of its index as a column, unless a column has that name."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame


def read_frame(frame: pd.DataFrame, origin: str, spool: Spool) -> RawTable:
    raw = RawTable(origin, spool)
    frame = with_index_as_columns(frame)
    headers = (" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns)
    columns = dict(zip(raw.name_columns(headers), (column for _, column in frame.items()), strict=True))
    raw.kinds = {name: "category" for name, column in columns.items() if _is_coded(column)}
    raw.durations = {name for name, column in columns.items() if column.dtype.kind == "m"}
    zones = {name: _time_zone(column) for name, column in columns.items()}
    raw.zones = {("", name): zone for name, zone in zones.items() if zone}
    floats = _contiguous(
        {name: column.to_numpy() for name, column in columns.items() if column.dtype == float}
    )
    try:
        arrays = {
            name: pa.array(floats[name]) if name in floats else _as_arrow(column)
            for name, column in columns.items()
        }
    except UnicodeEncodeError as error:
        raise InputError(
            f"{origin}: {error.object!a:.60} holds half a character (a lone surrogate). "
            "Load the data again with the right encoding."
        ) from None
    raw.add(arrays)
    return raw


def _time_zone(column: pd.Series) -> str | None:
    return getattr(pa.array(column.iloc[:0]).type, "tz", None) if column.dtype.kind == "M" else None


def _is_coded(column: pd.Series) -> bool:
    """Return whether the column holds numbers that the user has made categorical."""
    return isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.categories.dtype.kind in "iuf"


def _contiguous(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the columns as contiguous arrays, copying those that are not.

    A frame made from a matrix may be stored row by row. Copying a band of rows at a time stays in the
    processor's cache.
    """
    scattered = {name: values for name, values in columns.items() if not values.flags.c_contiguous}
    copies = {name: np.empty(len(values)) for name, values in scattered.items()}
    band = max(2**17 // max(len(scattered), 1), 1024)
    for start in range(0, max(map(len, scattered.values()), default=0), band):
        for name, values in scattered.items():
            copies[name][start : start + band] = values[start : start + band]
    return columns | copies


def _as_arrow(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    elif isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    plain = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    if (
        plain.dtype != object
        and plain.dtype.kind != "c"
        and not isinstance(plain.dtype, pd.IntervalDtype | pd.PeriodDtype)
    ):
        return from_arrow(pa.array(column, from_pandas=True))
    return from_values(column.astype(object).where(column.notna(), None).tolist())


def read_parquet(path: Path, raw: RawTable) -> None:
    try:
        with path.open("rb") as data, ParquetFile(data, buffer_size=2**18, pre_buffer=False) as file:
            headers = _headers(file, raw.origin)
            if _has_opaque_types(file):
                # DuckDB is slow to import, so only such files load it.
                from foldwise.reading.formats.databases import read_parquet_with_duckdb

                read_parquet_with_duckdb(path, raw, headers)
            else:
                _add_columns(file, headers, raw)
    except (pa.ArrowException, OSError, OverflowError, UnicodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise InputError(
            f"{raw.origin}: it is not a whole Parquet file ({error}). Export it again."
        ) from None


def _has_opaque_types(file: ParquetFile) -> bool:
    """Return whether a column is a variant or a geometry, which Arrow gives as undecoded bytes."""
    is_geoparquet = b"geo" in (file.metadata.metadata or {})
    # Only the printed schema shows the logical type of a group of fields.
    return is_geoparquet or OPAQUE_TYPE.search(str(file.schema)) is not None


def _headers(file: ParquetFile, origin: str) -> list[str]:
    """Return the file's column names, without pandas' unnamed index. A repeated name is refused."""
    headers = [header for header in file.schema_arrow.names if not UNNAMED_INDEX.fullmatch(header)]
    if len(set(headers)) < len(headers):
        raise InputError(f"{origin}: two columns are called {max(headers, key=headers.count)!r}. Rename one.")
    return headers


def _add_columns(file: ParquetFile, headers: list[str], raw: RawTable) -> None:
    """Read the columns into `raw` a few at a time, since Arrow holds pages of every column it is reading."""
    types = dict(zip(file.schema_arrow.names, file.schema_arrow.types, strict=True))
    names = dict(zip(headers, raw.name_columns(headers), strict=True))
    raw.durations = {name for header, name in names.items() if is_duration(types[header])}
    zones = {name: getattr(types[header], "tz", None) for header, name in names.items()}
    raw.zones = {("", name): zone for name, zone in zones.items() if zone}
    chunks: dict[str, list[Chunk]] = {name: [] for name in names.values()}
    for start in range(0, len(headers), COLUMNS_AT_ONCE):
        group = headers[start : start + COLUMNS_AT_ONCE]
        for batch in file.iter_batches(rows_in_a_batch(COLUMNS_AT_ONCE), columns=group, use_threads=False):
            batch.validate(full=True)
            for header in group:
                chunks[names[header]].append(raw.spool.keep(from_arrow(batch.column(header))))
            if not start:
                raw.add_piece(batch.num_rows)
    raw.columns = chunks
