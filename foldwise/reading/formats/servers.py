"""Reads one table of any database that SQLAlchemy knows, as cells."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from foldwise.core.data.roles import matching_names
from foldwise.core.errors import InputError
from foldwise.reading.arrays import from_values
from foldwise.reading.connections import MYSQL, connected_to, database_url, table_comment
from foldwise.reading.formats.databases import SERVER_REMEDY, add_rows, choose_table
from foldwise.reading.raw_table import RawTable
from foldwise.reading.score_tables import is_marked


def read_server(source: str, raw: RawTable, table: str | None) -> None:
    url = database_url(source)
    with connected_to(url, source, "the database cannot be read", SERVER_REMEDY) as connection:
        inspector = sa.inspect(connection)
        schema, name = _find_table(inspector, table, raw)
        types = {column["name"]: column["type"] for column in inspector.get_columns(name, schema)}
        # Untyped columns give the driver's own values. SQLAlchemy would round a MySQL DOUBLE to 10 places.
        select = sa.select(sa.text("*")).select_from(sa.table(name, schema=schema))
        # An UPDATE may change the order of an unsorted table, which would change the folds.
        key = inspector.get_pk_constraint(name, schema)["constrained_columns"]
        select = select.order_by(*map(sa.column, key))
        rows = connection.execution_options(stream_results=True).execute(select)
        headers = rows.keys()
        add_rows(rows, raw, {column: _converter(types.get(column)) for column in headers})


def _find_table(inspector: sa.Inspector, wanted: str | None, raw: RawTable) -> tuple[str | None, str]:
    """Return the table's schema, which is None for the usual one, and its name."""
    # A server may hold thousands of schemas, so another is listed only if it is named.
    usual = inspector.default_schema_name or ""
    schemas = [usual]
    if not usual and inspector.dialect.name in MYSQL:
        if "." not in (wanted or ""):
            raise InputError(f"{raw.origin}: the address names no database. Add /DATABASE after the host.")
        schemas = []
    if wanted and "." in wanted:
        schemas += matching_names(wanted.partition(".")[0], inspector.get_schema_names())
    tables = [
        (schema, name)
        for schema in dict.fromkeys(schemas)
        for name in (*inspector.get_table_names(schema or None), *inspector.get_view_names(schema or None))
    ]

    def holds_scores(schema: str, name: str) -> bool:
        return is_marked(name, table_comment(inspector, schema or None, name))

    schema, name = choose_table(tables, wanted, raw, holds_scores, usual_schemas=[usual])
    return (None if schema == usual else schema), name


def _converter(kind: Any) -> Callable[[Sequence[Any]], pa.Array]:
    """Return the function that turns the driver's values of this SQLAlchemy type into an Arrow array."""
    if isinstance(kind, mysql.BIT):
        return _from_bits
    return _from_dates if isinstance(kind, sa.Date | sa.DateTime) else from_values


def _from_bits(values: Sequence[Any]) -> pa.Array:
    return from_values([int.from_bytes(value) if isinstance(value, bytes) else value for value in values])


def _from_dates(values: Sequence[Any]) -> pa.Array:
    """Return the dates, with a blank for 0000-00-00, by which MySQL means none."""
    return from_values(
        [None if isinstance(value, str) and value.startswith("0000-00-00") else value for value in values]
    )
