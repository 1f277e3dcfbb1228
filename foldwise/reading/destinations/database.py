"""Defines what the guards and the writer need of a database, whichever library reaches it."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Protocol

import pyarrow as pa
from pyarrow.parquet import ParquetFile

ROWS_IN_A_REQUEST = 10_000


@dataclass(frozen=True)
class TargetTable:
    """The table to write, spelt as the database has it."""

    schema: str
    name: str
    exists: bool = False
    is_ours: bool = False


@dataclass(frozen=True)
class Scores:
    """All the rows to write, in a temporary Parquet file. A table holds times in UTC, without a zone."""

    file: Path

    @property
    def schema(self) -> pa.Schema:
        with ParquetFile(self.file) as file:
            fields = file.schema_arrow
        return pa.schema(
            (field.name, pa.timestamp("us") if pa.types.is_timestamp(field.type) else field.type)
            for field in fields
        )

    def batches(self) -> Iterator[pa.RecordBatch]:
        schema = self.schema
        with ParquetFile(self.file) as file:
            for batch in file.iter_batches(ROWS_IN_A_REQUEST):
                yield batch.cast(schema, safe=False)

    def rows(self) -> Iterator[list[tuple]]:
        """Yield the rows of each batch, as Python's values."""
        for batch in self.batches():
            yield list(zip(*(column.to_pylist() for column in batch.columns), strict=True))


class Outcome(Enum):
    """How a table was written. Only one that is refilled keeps its indexes, constraints and grants."""

    REFILLED = auto()
    CREATED = auto()
    CREATED_WITHOUT_TRANSACTION = auto()  # Its columns fit, but a failure could have left it half filled.


class Database(Protocol):
    """An open database to which a table of scores can be written."""

    @property
    def usual_schema(self) -> str:
        """Return the schema of a table whose name does not give one."""

    def schemas(self) -> list[str]: ...

    def tables(self, schema: str) -> list[str]: ...

    def views(self, schema: str) -> dict[str, str]:
        """Return each view's definition by its name. A definition that the user may not see is empty."""

    def is_ours(self, schema: str, name: str) -> bool:
        """Return whether foldwise wrote this table."""

    def schemas_read_by(self, source: str) -> list[str] | None:
        """Return the schemas in which `source` looks for a bare name, or None if it is another database."""

    def replace(self, target: TargetTable, scores: Scores) -> Outcome:
        """Make the scores the table's only rows, whole or not at all, and return how that was done."""
