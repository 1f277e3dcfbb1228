"""Stores a typed table as one immutable DuckDB file.

The rows are in the table `cells`, and their Profile is in the table `profile`, as JSON.
Times are in UTC. If some were written with a zone, the table `offsets` holds each row's offset.
The rows that `test` sets apart have tables of their own, whose names start with `test_`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import duckdb
import pandas as pd

from foldwise.core.data.clocks import offset_columns
from foldwise.core.errors import InputError
from foldwise.core.serialization import from_json, to_json
from foldwise.core.table import Profile, Table, test_rows_of
from foldwise.core.wording import quoted
from foldwise.reading.arrays import from_arrow
from foldwise.reading.engine import FAILED_WRITE, connected, new_database, sql_names, store
from foldwise.reading.parsing.offsets import OffsetsAsColumns
from foldwise.reading.parsing.typed_table import as_frame, batch_starts

TEST = "test_"


@dataclass(frozen=True)
class Snapshot:
    """A table that is read from an open snapshot file."""

    profile: Profile
    database: duckdb.DuckDBPyConnection
    test_rows: "Snapshot | None" = None
    prefix: str = ""  # The names of its tables start with this.

    def batches(self, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
        names = [column.name for column in self.profile.columns]
        fields = dict(zip(names, map(quoted, sql_names(names)), strict=True))
        offsets = offset_columns(self.profile.columns)
        fields |= zip(offsets, map(quoted, sql_names(offsets)), strict=True)
        tables = f"stored.{self.prefix}cells"
        if {*offsets} & {*columns}:
            tables += f" POSITIONAL JOIN stored.{self.prefix}offsets"
        starts = batch_starts(self.profile)
        # Each pass has its own cursor, so that two passes can be under way at once.
        with self.database.cursor() as cursor:
            rows = cursor.sql(f"SELECT {', '.join(fields[name] for name in columns) or 'NULL'} FROM {tables}")
            for start, batch in zip(starts, rows.to_arrow_reader(starts.step), strict=True):
                arrays = dict(zip(columns, map(from_arrow, batch.columns), strict=False))
                yield as_frame(arrays, start, batch.num_rows)


def write_snapshot(table: Table, path: str | Path) -> None:
    """Write the table and any test rows to a new DuckDB file at `path`, whole or not at all."""
    try:
        with new_database(Path(path), len(table.profile.columns)) as database:
            _store_table(table, database, "")
            test_rows = test_rows_of(table)
            if test_rows:
                _store_table(test_rows, database, TEST)
    except FAILED_WRITE as error:
        raise OSError(f"{path}: the snapshot cannot be written. {error}") from error


def _store_table(table: Table, database: duckdb.DuckDBPyConnection, prefix: str) -> None:
    store(table, database, f"{prefix}cells")
    if offset_columns(table.profile.columns):
        store(OffsetsAsColumns(table), database, f"{prefix}offsets")
    database.execute(f"CREATE TABLE {prefix}profile AS SELECT ? AS json", [to_json(table.profile)])


def _stored_profile(database: duckdb.DuckDBPyConnection, prefix: str, path: str | Path) -> Profile:
    return from_json(Profile, database.execute(f"FROM {prefix}profile").fetchall()[0][0], str(path))


@contextmanager
def open_snapshot(path: str | Path) -> Iterator[Table]:
    """Yield the table in a snapshot file. Raise InputError if the file is locked, missing or damaged."""
    try:
        with connected(Path(path)) as database:
            profile = _stored_profile(database, "", path)
        with connected(Path(path), n_columns=len(profile.columns)) as database:
            test_rows = None
            if profile.test:
                test_rows = Snapshot(_stored_profile(database, TEST, path), database, prefix=TEST)
            yield Snapshot(profile, database, test_rows)
    except duckdb.IOException as error:
        if is_locked(error):
            raise InputError(
                f"{path}: another program has this snapshot open for writing. Close it there, or open it "
                "with `duckdb -readonly`. Then run the command again."
            ) from None
        raise InputError(
            f"{path}: the snapshot is missing or damaged ({error}). Delete it and run the experiment again."
        ) from None


@dataclass(frozen=True)
class SnapshotFile:
    """A snapshot that is open only while it is read, so that it can be handed around before it is needed."""

    path: Path

    @cached_property
    def profile(self) -> Profile:
        with open_snapshot(self.path) as table:
            return table.profile

    def batches(self, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
        with open_snapshot(self.path) as table:
            yield from table.batches(columns)


def is_locked(error: duckdb.Error) -> bool:
    """Return whether a file could not be opened because another process has it open for writing."""
    # DuckDB has no error class for this. The second wording is that of Windows.
    return "Could not set lock on file" in str(error) or "File is already open in" in str(error)
