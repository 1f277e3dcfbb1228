"""Replaces a table of scores in each kind of database, so that a reader sees all old or all new rows.

A table that foldwise wrote, and whose columns still fit, is emptied and filled in one transaction, which
keeps its indexes, constraints, comments, grants and views. Any other table is made anew, and so is one that
has no transactions.
"""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from foldwise.reading.connections import LOCK_SECONDS, MYSQL
from foldwise.reading.destinations.database import Outcome, Scores, TargetTable
from foldwise.reading.score_tables import draft_prefix, mark_for

HAS_DEPENDENTS = "2BP01"  # PostgreSQL's code for a table that cannot be dropped.
MYSQL_ENGINE = sa.text(
    "SELECT engine FROM information_schema.tables WHERE table_schema = :schema AND table_name = :name"
)
MYSQL_REFERRER = sa.text(
    "SELECT table_name FROM information_schema.referential_constraints "
    "WHERE unique_constraint_schema = :schema AND referenced_table_name = :name"
)
MYSQL_CHARSET = sa.text(
    "SELECT default_character_set_name FROM information_schema.schemata WHERE schema_name = :schema"
)


class ReplacementError(Exception):
    """An error whose message says why the table was left as it is, and what to do about it."""


def replace_table(connection: sa.Connection, family: str, target: TargetTable, scores: Scores) -> Outcome:
    """Make the scores the table's only rows, and return how. `family` is the kind of database."""
    _wait_for_other_writers(connection, family, target, scores)
    has_same_columns = target.is_ours and _has_columns_of(connection, target, scores)
    if has_same_columns and _has_transactions(connection, family, target):
        _refill(connection, target, scores)
        return Outcome.REFILLED
    create = CREATIONS.get(family, _by_two_renamings)
    create(connection, target, scores)
    return Outcome.CREATED_WITHOUT_TRANSACTION if has_same_columns else Outcome.CREATED


def _wait_for_other_writers(
    connection: sa.Connection, family: str, target: TargetTable, scores: Scores
) -> None:
    """Take a lock that holds off other scorings until this one ends, where the database has such a lock."""
    if family == "postgresql":
        connection.execute(sa.text(f"SET LOCAL lock_timeout = '{LOCK_SECONDS}s'"))
        if target.exists:
            # Readers go on.
            name = _sql_name(connection, _table_definition(target, scores))
            connection.exec_driver_sql(f"LOCK TABLE {name} IN EXCLUSIVE MODE")
    elif family == "sqlite":
        # Besides, Python's driver would not begin a transaction before DROP or CREATE.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    elif family == "mysql":
        prefix = draft_prefix(target.name)
        # The lock is held until the connection ends.
        if not connection.scalar(sa.select(sa.func.get_lock(prefix, LOCK_SECONDS))):
            raise ReplacementError("Another scoring is still writing it. Try again later.")
        for name in sa.inspect(connection).get_table_names(target.schema):
            if name.startswith(prefix):  # A broken connection left this draft behind.
                _table_definition(target, scores, name).drop(connection)


def _has_columns_of(connection: sa.Connection, target: TargetTable, scores: Scores) -> bool:
    """Return whether the table has the scores' columns, each of the same kind."""
    # SQLAlchemy's inspector garbles some names in MySQL, so those are taken from a query.
    no_rows = sa.select(sa.text("*")).select_from(_table_definition(target, scores)).where(sa.false())
    with connection.execute(no_rows) as result:
        names = list(result.keys())
    columns = sa.inspect(connection).get_columns(target.name, target.schema or None)
    if names != scores.schema.names or len(columns) != len(names):
        return False
    kinds = (_column_types(kind)[0] for kind in scores.schema.types)
    return all(isinstance(column["type"], kind) for column, kind in zip(columns, kinds, strict=True))


def _has_transactions(connection: sa.Connection, family: str, target: TargetTable) -> bool:
    """Return whether a DELETE from the table can be rolled back."""
    if family == "mysql":
        return connection.scalar(MYSQL_ENGINE, {"schema": target.schema, "name": target.name}) == "InnoDB"
    if family in CREATIONS:
        return True
    # SQLAlchemy cannot say, and some drivers accept a rollback and do nothing. So it is tried on a draft.
    name = f"{draft_prefix(target.name)}{uuid.uuid4().hex[:8]}_try"
    trial = sa.Table(name, sa.MetaData(), sa.Column("n", sa.Integer), schema=target.schema or None)
    try:
        trial.create(connection)
        connection.execute(trial.insert(), {"n": 1})
        connection.commit()
        connection.execute(trial.delete())
        was_emptied = _is_empty(connection, trial)
        connection.rollback()
        return was_emptied and not _is_empty(connection, trial)
    except sa.exc.DBAPIError as error:
        if error.connection_invalidated:
            raise
        return False  # Some warehouses have no plain DELETE.
    finally:
        _discard(connection, trial)


def _is_empty(connection: sa.Connection, table: sa.Table) -> bool:
    return not connection.scalar(sa.select(sa.func.count()).select_from(table))


def _refill(connection: sa.Connection, target: TargetTable, scores: Scores) -> None:
    table = _table_definition(target, scores)
    connection.execute(table.delete())
    # Without a lock, DELETE misses the rows that another scoring has just written, and both sets would stay.
    if not _is_empty(connection, table):
        raise ReplacementError(
            "Rows remain after a DELETE, so something else may be writing it. Try again later."
        )
    _insert(connection, table, scores)
    connection.commit()


def _in_one_transaction(connection: sa.Connection, target: TargetTable, scores: Scores) -> None:
    """Drop, create and fill the table, in a database that can roll back DROP and CREATE."""
    table = _table_definition(target, scores)
    if connection.dialect.name == "sqlite":
        # SQLite has no comments, but keeps the name of a constraint.
        table.append_constraint(sa.CheckConstraint("1", name=mark_for(target.name)))
    try:
        if target.exists:
            table.drop(connection)
    except sa.exc.DBAPIError as error:
        if getattr(error.orig, "sqlstate", None) != HAS_DEPENDENTS:
            raise
        raise ReplacementError(
            "It must be made anew, but a view or a foreign key depends on it. "
            "Drop that, or choose another name."
        ) from None
    table.create(connection)
    _insert(connection, table, scores)
    connection.commit()


def _by_one_renaming(connection: sa.Connection, target: TargetTable, scores: Scores) -> None:
    """Fill a draft, and swap it in by one RENAME of both tables. In MySQL, DROP and CREATE commit at once."""
    place = {"schema": target.schema, "name": target.name}
    prefix = draft_prefix(target.name)
    referrer = connection.scalar(MYSQL_REFERRER, place)
    if referrer:
        raise ReplacementError(
            f"The table {referrer!r} has a foreign key to it. Drop that, or choose another name."
        )
    options = {"engine": "InnoDB"}
    # Where it can be, the database's collation is kept, since columns of two collations cannot be joined.
    if connection.scalar(MYSQL_CHARSET, {"schema": target.schema}) != "utf8mb4":
        options["charset"] = "utf8mb4"
    options = {f"{connection.dialect.name}_{option}": value for option, value in options.items()}
    table = _table_definition(target, scores)
    old = _table_definition(target, scores, f"{prefix}old")
    with _draft(connection, _table_definition(target, scores, f"{prefix}new", **options), scores) as draft:
        moves = [(table, old), (draft, table)] if target.exists else [(draft, table)]
        renamings = (
            f"{_sql_name(connection, start)} TO {_sql_name(connection, end)}" for start, end in moves
        )
        connection.exec_driver_sql(f"RENAME TABLE {', '.join(renamings)}")
    _discard(connection, old)


def _by_two_renamings(connection: sa.Connection, target: TargetTable, scores: Scores) -> None:
    """Replace the table by filling a draft and renaming it, for a database that may lack transactions.

    Between the two renamings the table is briefly absent.
    """
    prefix = draft_prefix(target.name) + uuid.uuid4().hex[:8]
    table = _table_definition(target, scores)
    old = _table_definition(target, scores, f"{prefix}_old")

    def rename(start: sa.Table, end: sa.Table) -> None:
        new_name = connection.dialect.identifier_preparer.quote(end.name)
        connection.exec_driver_sql(f"ALTER TABLE {_sql_name(connection, start)} RENAME TO {new_name}")
        connection.commit()

    with _draft(connection, _table_definition(target, scores, f"{prefix}_new"), scores) as draft:
        if target.exists:
            rename(table, old)
        try:
            rename(draft, table)
        except BaseException:
            if target.exists:
                connection.rollback()
                rename(old, table)
            raise
    _discard(connection, old)


# How a table is made anew in each kind of database that foldwise knows.
CREATIONS: dict[str, Callable[[sa.Connection, TargetTable, Scores], None]] = {
    "mssql": _in_one_transaction,
    "mysql": _by_one_renaming,
    "postgresql": _in_one_transaction,
    "sqlite": _in_one_transaction,
}


@contextmanager
def _draft(connection: sa.Connection, draft: sa.Table, scores: Scores) -> Iterator[sa.Table]:
    """Yield a new table that holds the scores, and drop it if the block fails."""
    try:
        draft.create(connection)
        _insert(connection, draft, scores)
        connection.commit()
        yield draft
    except BaseException:
        _discard(connection, draft)
        raise


def _discard(connection: sa.Connection, table: sa.Table) -> None:
    """Drop the table if it exists, and ignore any failure."""
    # A draft that stays does no harm, and its error would hide what became of the scores.
    with suppress(sa.exc.SQLAlchemyError):
        connection.rollback()
        table.drop(connection, checkfirst=True)
        connection.commit()


def _insert(connection: sa.Connection, table: sa.Table, scores: Scores) -> None:
    if connection.dialect.driver == "psycopg":
        _copy_rows(connection, table, scores)
        return
    keys = table.columns.keys()
    for rows in scores.rows():
        connection.execute(table.insert(), [dict(zip(keys, row, strict=True)) for row in rows])


def _copy_rows(connection: sa.Connection, table: sa.Table, scores: Scores) -> None:
    """Send the rows by PostgreSQL's COPY, which is many times faster than INSERT."""
    from psycopg import sql

    statement = sql.SQL("COPY {} FROM STDIN").format(sql.Identifier(str(table.schema), table.name))
    driver: Any = connection.connection.driver_connection
    with driver.cursor() as cursor, cursor.copy(statement) as copy:
        for rows in scores.rows():
            for row in rows:
                copy.write_row(row)


def _table_definition(
    target: TargetTable, scores: Scores, name: str | None = None, **options: Any
) -> sa.Table:
    """Return the description of the target, or of a draft of it with this `name`."""
    # A column's name may hold any character, which the name of a bound value may not.
    columns = (
        sa.Column(field.name, _column_types(field.type)[1], key=f"c{place}")
        for place, field in enumerate(scores.schema)
    )
    return sa.Table(
        name or target.name,
        sa.MetaData(),
        *columns,
        schema=target.schema or None,
        comment=mark_for(target.name),
        **options,
    )


def _column_types(kind: pa.DataType) -> tuple[type | tuple[type, ...], Any]:
    """Return the kinds of column that can hold these values, and the type that a new column gets."""
    if pa.types.is_boolean(kind):
        return (sa.Boolean, mysql.TINYINT), sa.Boolean()
    if pa.types.is_integer(kind):
        # Some warehouses store BIGINT as a decimal type.
        return (sa.Integer, sa.Numeric), sa.BigInteger()
    if pa.types.is_floating(kind):
        return sa.Float, sa.Double()
    if pa.types.is_timestamp(kind):
        return sa.DateTime, sa.DateTime().with_variant(mysql.DATETIME(fsp=6), *MYSQL)
    if pa.types.is_date(kind):
        return sa.Date, sa.Date()
    return sa.String, sa.Text().with_variant(sa.Unicode(), "mssql")


def _sql_name(connection: sa.Connection, table: sa.Table) -> str:
    return connection.dialect.identifier_preparer.format_table(table)
