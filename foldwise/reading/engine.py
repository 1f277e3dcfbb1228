"""Sets DuckDB up to stay offline, to use little memory, and to hold a typed table."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from foldwise.core.table import Column, Table
from foldwise.core.wording import quoted
from foldwise.reading.arrays import DATE, NUMBER, TEXT
from foldwise.reading.atomic import replacing
from foldwise.reading.raw_table import CELLS_IN_A_BATCH

ARROW_TYPES = {"numeric": NUMBER, "date": DATE, "category": TEXT, "text": TEXT}
SQL_TYPES = {"numeric": "DOUBLE", "date": "TIMESTAMP", "category": "VARCHAR", "text": "VARCHAR"}
ROWS_IN_A_VECTOR = 2048  # This is the rows in a DuckDB vector. A row group holds a whole number of vectors.
# Beyond this, a query's sorts and joins spill to the temporary folder.
QUERY_MEGABYTES = 256
MOST_COLUMNS_IN_MEMORY = 100  # In memory, each column takes a block of 256 kB however few its rows.
FAILED_WRITE = (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException)
LOCKED_SETTINGS = (
    "TimeZone = 'UTC'",
    "enable_progress_bar = false",
    "python_enable_replacements = false",
    # Trying these on every column costs more than the rest of a write, and gains little on measurements.
    "disabled_compression_methods = 'alp,alprd,chimp,patas,fsst,zstd'",
    "enable_external_access = false",
    "lock_configuration = true",
)


def literal(text: str) -> str:
    """Return the text as an SQL string literal."""
    return "'" + text.replace("'", "''") + "'"


def sql_names(names: Sequence[str]) -> list[str]:
    """Return names that are unique in SQL, which cannot tell `x` from `X`. The later one gains a number."""
    reserved = {name.lower() for name in names}
    used = set()
    unique = []
    for stem in names:
        name = stem
        copy = 1
        while name.lower() in used or (copy > 1 and name.lower() in reserved):
            copy += 1
            name = f"{stem}_{copy}"
        used.add(name.lower())
        unique.append(name)
    return unique


@contextmanager
def connected(
    path: Path | None = None,
    *,
    n_columns: int = 1,
    write: bool = False,
    spare_megabytes: int = 0,
    may_read: Path | None = None,
) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield a private connection that sees only the database at `path` and the file `may_read`.

    Its memory is enough to pass `n_columns` through, and `spare_megabytes` more. One thread keeps the order
    of rows, and so every result, the same from run to run.
    """
    with tempfile.TemporaryDirectory(prefix="foldwise-") as scratch:
        settings = {
            "threads": "1",
            "memory_limit": f"{128 + n_columns // 8 + spare_megabytes}MB",
            "temp_directory": scratch,
            "autoinstall_known_extensions": "false",
            "autoload_known_extensions": "false",
        }
        with duckdb.connect(config=dict(settings)) as database:
            if path is not None:
                # DuckDB holds a whole row group, and a block for each column, as it writes.
                row_group_size = ROWS_IN_A_VECTOR * max(
                    1, min(60, CELLS_IN_A_BATCH // n_columns // ROWS_IN_A_VECTOR)
                )
                mode = f"BLOCK_SIZE 16384, ROW_GROUP_SIZE {row_group_size}" if write else "READ_ONLY"
                database.execute(f"ATTACH {literal(str(path.absolute()))} AS stored (TYPE duckdb, {mode})")
                database.execute("USE stored")
            if may_read is not None:
                database.execute(f"SET allowed_paths = [{literal(str(may_read))}]")
            for setting in LOCKED_SETTINGS:
                database.execute(f"SET {setting}")
            yield database


@contextmanager
def new_database(path: Path, n_columns: int) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield a connection to a new database, which appears at `path` whole or not at all."""
    with replacing(path) as draft, connected(draft, write=True, n_columns=n_columns) as database:
        yield database
        # Closing would do this too, but would keep quiet about a full disk.
        database.execute("CHECKPOINT stored")


@contextmanager
def as_source(table: Table, tables: Mapping[str, Table] = {}) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield a connection for the user's SQL, which can only read `table`, as `source`, and the `tables`."""
    named = {"source": table, **tables}
    width = sum(len(each.profile.columns) for each in named.values())
    # A request's few rows take far less time to query than a file and a second connection take to open.
    if (
        all(each.profile.n_rows <= ROWS_IN_A_VECTOR for each in named.values())
        and width <= MOST_COLUMNS_IN_MEMORY
    ):
        with connected(n_columns=width, spare_megabytes=QUERY_MEGABYTES) as database:
            for name, each in named.items():
                store(each, database, name, whole_as_integers=True)
            yield database
        return
    with tempfile.TemporaryDirectory(prefix="foldwise-") as folder:
        path = Path(folder, "source.duckdb")
        with connected(path, write=True, n_columns=width) as database:
            for name, each in named.items():
                store(each, database, name, whole_as_integers=True)
        with connected(path, n_columns=width, spare_megabytes=QUERY_MEGABYTES) as database:
            yield database


def store(
    table: Table, database: duckdb.DuckDBPyConnection, name: str, *, whole_as_integers: bool = False
) -> None:
    """Copy the table's rows into a new DuckDB table called `name`.

    With `whole_as_integers`, each column for which `is_integer` holds is stored as BIGINT.
    """
    columns = table.profile.columns
    names = sql_names([column.name for column in columns])
    types = ["BIGINT" if whole_as_integers and is_integer(each) else SQL_TYPES[each.kind] for each in columns]
    fields = ", ".join(f"{quoted(field)} {kind}" for field, kind in zip(names, types, strict=True))
    schema = pa.schema(
        (field, ARROW_TYPES[column.kind]) for field, column in zip(names, columns, strict=True)
    )
    batches = (
        pa.record_batch([pa.array(cells, from_pandas=True) for _, cells in frame.items()], schema=schema)
        for frame in table.batches([column.name for column in columns])
    )
    database.execute(f"CREATE TABLE {quoted(name)} ({fields}); BEGIN")
    for batch in batches:
        database.from_arrow(batch).insert_into(quoted(name))
    database.execute("COMMIT")


def is_integer(column: Column) -> bool:
    """Return whether the user's SQL sees the column as integers."""
    return column.whole and abs(column.mean or 0) < 1e9
