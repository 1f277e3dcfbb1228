"""DuckDB, set up to stay offline and small, and to hold a typed table."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from foldwise.core.table import Column, Table
from foldwise.reading.arrays import DATE, NUMBER, TEXT

ARROW_TYPES = {"numeric": NUMBER, "date": DATE, "category": TEXT, "text": TEXT}
SQL_TYPES = {"numeric": "DOUBLE", "date": "TIMESTAMP", "category": "VARCHAR", "text": "VARCHAR"}
# Trying these on every column costs more than all the rest of a write, and gains little on measurements.
SLOW_COMPRESSION = "alp,alprd,chimp,patas,fsst,zstd"


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def sql_names(names: Sequence[str]) -> list[str]:
    """SQL cannot tell `x` from `X`, so the later of the two gains a number."""
    reserved, used, unique = {name.lower() for name in names}, set(), []
    for stem in names:
        name, copy = stem, 1
        while name.lower() in used or (copy > 1 and name.lower() in reserved):
            copy += 1
            name = f"{stem}_{copy}"
        used.add(name.lower())
        unique.append(name)
    return unique


@contextmanager
def connected(
    path: Path | None = None, *, write: bool = False, megabytes: int = 256
) -> Iterator[duckdb.DuckDBPyConnection]:
    """A private connection that sees the database at `path` and no other file.

    One thread keeps the order of rows, and so every result, the same from run to run.
    """
    with tempfile.TemporaryDirectory(prefix="foldwise-") as scratch:
        settings = {
            "threads": "1",
            "memory_limit": f"{megabytes}MB",
            "temp_directory": scratch,
            "autoinstall_known_extensions": "false",
            "autoload_known_extensions": "false",
        }
        with duckdb.connect(config=dict(settings)) as database:
            if path is not None:
                # Small blocks, since each column holds one of its own.
                mode = "BLOCK_SIZE 16384" if write else "READ_ONLY"
                database.execute(
                    f"ATTACH {literal(str(path.absolute()))} AS stored (TYPE duckdb, {mode}); USE stored"
                )
            database.execute(
                "SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET python_enable_replacements = false;"
                f"SET disabled_compression_methods = '{SLOW_COMPRESSION}';"
                "SET enable_external_access = false; SET lock_configuration = true"
            )
            yield database


def room_for(columns: Sequence[Column]) -> int:
    """The megabytes that DuckDB needs to pass these columns through."""
    return 128 + len(columns) // 4


def store(
    table: Table, database: duckdb.DuckDBPyConnection, name: str, *, whole_as_integers: bool = False
) -> None:
    columns = table.profile.columns
    names = sql_names([column.name for column in columns])
    types = [_sql_type(column, whole_as_integers) for column in columns]
    fields = ", ".join(f"{quoted(field)} {kind}" for field, kind in zip(names, types, strict=True))
    schema = pa.schema(
        (field, ARROW_TYPES[column.kind]) for field, column in zip(names, columns, strict=True)
    )
    batches = (
        pa.record_batch([pa.array(cells, from_pandas=True) for _, cells in frame.items()], schema=schema)
        for frame in table.batches([column.name for column in columns])
    )
    database.execute(f"CREATE TABLE {name} ({fields}); BEGIN")
    for batch in batches:
        database.from_arrow(batch).insert_into(name)
    database.execute("COMMIT")


def _sql_type(column: Column, whole_as_integers: bool) -> str:
    small = column.whole and abs(column.mean or 0) < 1e9
    return "BIGINT" if whole_as_integers and small else SQL_TYPES[column.kind]
