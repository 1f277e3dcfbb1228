"""Reads one table of a DuckDB or SQLite file, or of a PostgreSQL server, as cells."""

import datetime
import sqlite3
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from itertools import compress, islice
from pathlib import Path
from typing import Any
from urllib.parse import quote

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from foldwise.core.data.roles import matching_names
from foldwise.core.errors import MOST_CHOICES_LISTED, InputError, suggestion
from foldwise.core.redaction import redacted, with_options
from foldwise.core.wording import counted, quoted
from foldwise.reading.addresses import RowFilter
from foldwise.reading.arrays import DATE, from_arrow, from_values, is_duration
from foldwise.reading.engine import connected, literal
from foldwise.reading.extras import how_to_install
from foldwise.reading.raw_table import RawTable, rows_in_a_batch
from foldwise.reading.score_tables import is_marked
from foldwise.reading.server_addresses import filled_address, psycopg_settings

INFINITE_SECONDS = 10**12  # This many seconds from 1970 is outside any calendar, and stands for infinity.
SPARE_MEGABYTES = 512  # This allows for a table of unknown width, or a view that joins.
FILE_REMEDY = "Close any program that is writing to it, or export the table."
SERVER_REMEDY = "Check the address, the password and that the server is running."
LIST_TABLES = """
    SELECT table_schema, table_name FROM information_schema.tables
    WHERE table_catalog = current_database() AND table_schema NOT IN ('pg_catalog', 'information_schema')
    ORDER BY 1, 2
"""
# The standard listing leaves these out.
LIST_MATERIALIZED_VIEWS = """
    SELECT nspname, relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relkind = 'm' AND has_table_privilege(pg_class.oid, 'SELECT') ORDER BY 1, 2
"""
DUCKDB_COMMENT = """
    SELECT max(comment) FROM duckdb_tables()
    WHERE database_name = current_database() AND schema_name = ? AND table_name = ?
"""
POSTGRES_COMMENT = """
    SELECT max(obj_description(pg_class.oid, 'pg_class'))
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE nspname = %s AND relname = %s
"""
SQLITE_DEFINITION = "SELECT max(sql) FROM sqlite_master WHERE 'main' = ? AND name = ?"
COLUMN_TYPES = """
    SELECT attname, typname FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
# A server or a role may have other defaults, which change how values are written.
SESSION = (
    "SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET IntervalStyle = 'postgres'; "
    "SET extra_float_digits = 3; SET standard_conforming_strings = on; SET synchronize_seqscans = off"
)
# These reach Arrow as DuckDB's own bytes.
OPAQUE_TYPES = {
    "bignum": "DOUBLE",
    "uhugeint": "DOUBLE",
    "bit": "VARCHAR",
    "geometry": "VARCHAR",
    "variant": "VARCHAR",
}
NESTED_TYPES = ("list", "array", "struct", "map", "union")
PRIMARY_KEY = """
    SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey)
    WHERE indrelid = %s::regclass AND indisprimary ORDER BY attnum
"""


def read_duckdb(path: Path, raw: RawTable, table: str | None) -> None:
    """Read one table of a DuckDB file into `raw`: the one named, or else the only one."""
    try:
        with connected(path, spare_megabytes=SPARE_MEGABYTES) as database:
            tables = database.execute(LIST_TABLES).fetchall()
            name = _sql_name(
                *choose_table(tables, table, raw, _scores_table_predicate(database, DUCKDB_COMMENT))
            )
            add_query_result(database, f"FROM {name}", raw)
    except (duckdb.Error, OverflowError) as error:
        raise _unreadable_error(raw, error, FILE_REMEDY) from None


def add_query_result(database: duckdb.DuckDBPyConnection, sql: str, raw: RawTable) -> None:
    """Run the query in DuckDB, and add its rows to `raw`."""
    result = database.sql(sql)
    names = raw.name_columns(result.columns)
    casts = [_readable_type(kind) for kind in result.types]
    if any(casts):
        items = (f"#{place}::{cast}" if cast else f"#{place}" for place, cast in enumerate(casts, 1))
        result = result.project(", ".join(items))
    for batch in result.to_arrow_reader(rows_in_a_batch(len(names))):
        raw.durations.update(compress(names, map(is_duration, batch.schema.types)))
        zones = (getattr(kind, "tz", None) for kind in batch.schema.types)
        raw.zones |= {("", name): zone for name, zone in zip(names, zones, strict=True) if zone}
        raw.add(dict(zip(names, map(from_arrow, batch.columns), strict=True)))


def _readable_type(kind: DuckDBPyType) -> str | None:
    """Return the type to cast a column to, or None if Arrow can make sense of it as it is."""
    if kind.id in NESTED_TYPES:
        # An array lists its length among its children.
        inner_types = [child for _, child in kind.children if isinstance(child, DuckDBPyType)]
        return "VARCHAR" if any(map(_readable_type, inner_types)) else None
    return OPAQUE_TYPES.get(kind.id)


def read_parquet_with_duckdb(path: Path, raw: RawTable, columns: Sequence[str]) -> None:
    """Read these columns of a Parquet file that has types, such as VARIANT, which Arrow leaves as bytes."""
    with tempfile.TemporaryDirectory(prefix="foldwise-") as folder:
        # DuckDB would take a name such as d[1].parquet for a pattern, and a folder year=2024 for a column.
        link = Path(folder, "table.parquet")
        link.symlink_to(path.absolute())
        sql = f"SELECT {', '.join(map(quoted, columns))} FROM read_parquet({literal(str(link))})"
        try:
            with connected(spare_megabytes=SPARE_MEGABYTES, may_read=link) as database:
                add_query_result(database, sql, raw)
        except (duckdb.Error, OverflowError) as error:
            raise _unreadable_error(raw, error, "Export it again.") from None


def read_sqlite(path: Path, raw: RawTable, table: str | None) -> None:
    listing = (
        "SELECT 'main', name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
    )
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            tables = database.execute(listing).fetchall()
            name = _sql_name(
                *choose_table(tables, table, raw, _scores_table_predicate(database, SQLITE_DEFINITION))
            )
            add_rows(database.execute(f"SELECT * FROM {name}"), raw)
    except sqlite3.Error as error:
        raise _unreadable_error(raw, error, FILE_REMEDY) from None


def read_postgres(source: str, raw: RawTable, table: str | None, row_filter: RowFilter | None) -> None:
    try:
        import psycopg
    except ImportError:
        raise InputError(
            f"{raw.origin}: reading PostgreSQL needs a driver. {how_to_install('postgres')}"
        ) from None
    address = _for_the_driver(source)
    settings = psycopg_settings(names_a_timeout="connect_timeout" in address)
    try:
        with psycopg.connect(address, **settings) as database:
            database.read_only = True
            database.execute(SESSION)
            _add_postgres_rows(database, raw, table, row_filter)
    except psycopg.Error as error:
        raise _unreadable_error(raw, redacted(str(error), address), SERVER_REMEDY) from None


def _for_the_driver(source: str) -> str:
    """Return the address with its variables filled in, and each secret as an escaped option."""
    filled = filled_address(source)
    escaped = {name: quote(value, safe="") for name, value in filled.secrets.items()}
    return with_options("postgresql://" + filled.public.partition("://")[2], escaped)


def _add_postgres_rows(database: Any, raw: RawTable, table: str | None, row_filter: RowFilter | None) -> None:
    """Add the rows of a PostgreSQL table to `raw`, in the order of its primary key if it has one."""
    tables = database.execute(LIST_TABLES).fetchall()
    holds_scores = _scores_table_predicate(database, POSTGRES_COMMENT)
    if table is not None or len(_user_tables(tables, holds_scores)) != 1:
        tables += database.execute(LIST_MATERIALIZED_VIEWS).fetchall()
    name = _sql_name(*choose_table(tables, table, raw, holds_scores))
    types = dict(database.execute(COLUMN_TYPES, [name]).fetchall())
    # Python has no infinite date, so dates come as seconds since 1970.
    dates = [kind in ("date", "timestamp", "timestamptz") for kind in types.values()]
    items = (
        f"extract(epoch FROM {quoted(column)})::numeric" if is_date else quoted(column)
        for column, is_date in zip(types, dates, strict=True)
    )
    sql = f"SELECT {', '.join(items)} FROM {name} AS source"
    condition = row_filter and row_filter(types)
    if condition:
        sql += f" WHERE {condition}"
    # An UPDATE changes the order of an unsorted table, which would change the folds.
    key = ", ".join(f"source.{quoted(column)}" for (column,) in database.execute(PRIMARY_KEY, [name]))
    if key:
        sql += f" ORDER BY {key}"
    with database.cursor("foldwise") as cursor:
        converters = [_from_epoch if is_date else from_values for is_date in dates]
        add_rows(cursor.execute(sql), raw, dict(zip(types, converters, strict=True)))
    if condition and not raw.n_rows:
        raise InputError(f"{raw.origin}: the query leaves none of the table's rows. Loosen its filter.")
    if condition:
        raw.note(f"The server applied the query's filter, and sent {counted(raw.n_rows, 'row')}.")


def _from_epoch(seconds: Sequence[Any]) -> pa.Array:
    """Return seconds since 1970 as timestamps, with an infinite value clipped to INFINITE_SECONDS."""
    ticks = [
        None if each is None else int(10**6 * max(-INFINITE_SECONDS, min(each, INFINITE_SECONDS)))
        for each in seconds
    ]
    return pa.array(ticks, DATE)


def choose_table(
    tables: Collection[tuple[str, str]],
    wanted: str | None,
    raw: RawTable,
    holds_scores: Callable[[str, str], bool],
    usual_schemas: Collection[str] = ("main", "public"),
) -> tuple[str, str]:
    """Return the schema and the name of the table that is `wanted`, or else of the only one.

    Tables of scores are not counted, so that writing one beside the only table does not hide that table.
    """
    if wanted is None:
        tables = _user_tables(tables, holds_scores) or tables
    qualified = {f"{schema}.{name}": (schema, name) for schema, name in tables}
    by_short_name = {
        name if schema in usual_schemas else f"{schema}.{name}": (schema, name) for schema, name in tables
    }
    if not by_short_name:
        raise InputError(f"{raw.origin}: the database has no table that this user may read.")
    if wanted is None and len(by_short_name) > 1:
        raise InputError(
            f"{raw.origin}: the database has several tables, so name the table with --read table=NAME. "
            f"{suggestion('', by_short_name)}"
        )
    matching = list(by_short_name) if wanted is None else matching_names(wanted, qualified | by_short_name)
    if len(matching) != 1:
        raise InputError(
            f"{raw.origin}: there is no table {wanted!r}. {suggestion(str(wanted), by_short_name)}"
        )
    raw.note(f"Read the table {matching[0]!r}.")
    return (qualified | by_short_name)[matching[0]]


def _user_tables(
    tables: Collection[tuple[str, str]], holds_scores: Callable[[str, str], bool]
) -> list[tuple[str, str]]:
    """Return the first few tables that foldwise did not write, since each costs a request."""
    return list(islice((table for table in tables if not holds_scores(*table)), MOST_CHOICES_LISTED + 1))


def _scores_table_predicate(database: Any, sql: str) -> Callable[[str, str], bool]:
    """Return a test of whether a table holds scores. `sql` gives its description from its schema and name."""
    return lambda schema, name: is_marked(name, database.execute(sql, [schema, name]).fetchall()[0][0])


def _sql_name(schema: str, name: str) -> str:
    return f"{quoted(schema)}.{quoted(name)}"


def add_rows(cursor: Any, raw: RawTable, converters: Mapping[str, Callable[[Any], pa.Array]] = {}) -> None:
    """Add all of a cursor's rows to `raw`. `converters`, if given, has a function for every column."""
    headers = list(converters) or [column[0] for column in cursor.description]
    names = raw.name_columns(headers)
    while rows := cursor.fetchmany(max(rows_in_a_batch(len(names)) // 8, 100)):
        columns = list(zip(names, headers, zip(*rows, strict=True), strict=True))
        raw.durations.update(
            name for name, _, values in columns if datetime.timedelta in map(type, values[:100])
        )
        raw.add({name: converters.get(header, from_values)(values) for name, header, values in columns})


def _unreadable_error(raw: RawTable, error: Exception | str, remedy: str) -> InputError:
    cause = str(error).strip().partition("\n")[0]
    return InputError(f"{raw.origin}: the database cannot be read ({cause}). {remedy}")
