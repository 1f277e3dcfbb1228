"""Reads one table of a DuckDB or SQLite file, or of a PostgreSQL server, as cells."""

import os
import sqlite3
from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from typing import Any

import duckdb

from foldwise.core.data.roles import fitting_names
from foldwise.core.errors import InputError, suggestion
from foldwise.reading.addresses import expanded, split_password
from foldwise.reading.arrays import from_arrow, from_values
from foldwise.reading.engine import connected, quoted
from foldwise.reading.raw_table import RawTable, rows_in_a_batch

CONNECT_SECONDS = 10
SPARE_MEGABYTES = 512  # For a table of unknown width, or a view that joins.
LIST_TABLES = """
    SELECT table_schema, table_name FROM information_schema.tables
    WHERE table_catalog = current_database() AND table_schema NOT IN ('pg_catalog', 'information_schema')
    ORDER BY 1, 2
"""
PRIMARY_KEY = """
    SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey)
    WHERE indrelid = %s::regclass AND indisprimary ORDER BY attnum
"""


def read_duckdb(path: Path, raw: RawTable, table: str | None) -> None:
    try:
        with connected(path, spare_megabytes=SPARE_MEGABYTES) as database:
            name = _choose_table(database.execute(LIST_TABLES).fetchall(), table, raw)
            add_result(database, f"FROM {name}", raw)
    except duckdb.Error as error:
        raise _unreadable(
            raw, error, "Close any program that is writing to it, or export the table."
        ) from None


def add_result(database: duckdb.DuckDBPyConnection, sql: str, raw: RawTable) -> None:
    result = database.sql(sql)
    names = raw.name_columns(result.columns)
    for batch in result.to_arrow_reader(rows_in_a_batch(len(names))):
        raw.add(dict(zip(names, map(from_arrow, batch.columns), strict=True)))


def read_sqlite(path: Path, raw: RawTable, table: str | None) -> None:
    listing = (
        "SELECT 'main', name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
    )
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            name = _choose_table(database.execute(listing).fetchall(), table, raw)
            _add_rows(database.execute(f"SELECT * FROM {name}"), raw)
    except sqlite3.Error as error:
        raise _unreadable(
            raw, error, "Close any program that is writing to it, or export the table."
        ) from None


def read_postgres(source: str, raw: RawTable, table: str | None) -> None:
    try:
        import psycopg
    except ImportError:
        raise InputError(
            f"{raw.origin}: reading PostgreSQL needs an extra. Install it: pip install 'foldwise[postgres]'"
        ) from None
    # The password is passed separately, since the driver's messages may quote the address.
    address, password = split_password(source)
    address, inner = split_password(expanded(address))
    password = expanded(password) if password else inner
    address = "postgresql://" + address.partition("://")[2]
    try:
        settings: dict[str, Any] = {"password": password} if password else {}
        if "connect_timeout" not in address and "PGCONNECT_TIMEOUT" not in os.environ:
            settings["connect_timeout"] = CONNECT_SECONDS
        with psycopg.connect(address, client_encoding="utf8", **settings) as database:
            database.read_only = True
            database.execute("SET TimeZone = 'UTC'; SET synchronize_seqscans = off")
            name = _choose_table(database.execute(LIST_TABLES).fetchall(), table, raw)
            # An UPDATE changes the order of an unsorted table, which would change the folds.
            key = ", ".join(quoted(column) for (column,) in database.execute(PRIMARY_KEY, [name]))
            with database.cursor("foldwise") as cursor:
                _add_rows(cursor.execute(f"SELECT * FROM {name} {'ORDER BY ' + key if key else ''}"), raw)
    except psycopg.Error as error:
        raise _unreadable(
            raw, error, "Check the address, the password and that the server is running."
        ) from None


def _choose_table(tables: Collection[tuple[str, str]], wanted: str | None, raw: RawTable) -> str:
    """The table as SQL names it."""
    qualified = {f"{schema}.{name}": f"{quoted(schema)}.{quoted(name)}" for schema, name in tables}
    usual = {
        name if schema in ("main", "public") else f"{schema}.{name}": qualified[f"{schema}.{name}"]
        for schema, name in tables
    }
    if not usual:
        raise InputError(f"{raw.origin}: the database has no table that this user may read.")
    if wanted is None and len(usual) > 1:
        raise InputError(f"{raw.origin}: name the table with --read table=NAME. {suggestion('', usual)}")
    fitting = list(usual) if wanted is None else fitting_names(wanted, qualified | usual)
    if len(fitting) != 1:
        raise InputError(f"{raw.origin}: there is no table {wanted!r}. {suggestion(str(wanted), usual)}")
    raw.note(f"Read the table {fitting[0]!r}.")
    return (qualified | usual)[fitting[0]]


def _add_rows(cursor: Any, raw: RawTable) -> None:
    names = raw.name_columns(column[0] for column in cursor.description)
    while rows := cursor.fetchmany(max(rows_in_a_batch(len(names)) // 8, 100)):
        raw.add(dict(zip(names, map(from_values, zip(*rows, strict=True)), strict=True)))


def _unreadable(raw: RawTable, error: Exception, remedy: str) -> InputError:
    cause = str(error).strip().partition("\n")[0]
    return InputError(f"{raw.origin}: the database cannot be read ({cause}). {remedy}")
