"""Connects to the database at any SQLAlchemy address, and turns its failures into plain errors."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote_plus

import sqlalchemy as sa

from foldwise.core.errors import InputError
from foldwise.core.redaction import public_address
from foldwise.reading.extras import install_command
from foldwise.reading.server_addresses import filled_address, malformed, psycopg_settings
from foldwise.reading.variables import public_cause

LOCK_SECONDS = 60
MYSQL = ("mysql", "mariadb")
# The packages that teach SQLAlchemy a kind of database.
DIALECT_PACKAGES = {
    "awsathena": "pyathena[sqlalchemy]",
    "bigquery": "sqlalchemy-bigquery",
    "clickhouse": "clickhouse-sqlalchemy",
    "clickhousedb": "clickhouse-connect",
    "cockroachdb": "sqlalchemy-cockroachdb",
    "databricks": "databricks-sqlalchemy",
    "redshift": "sqlalchemy-redshift",
    "snowflake": "snowflake-sqlalchemy",
    "trino": "trino[sqlalchemy]",
}
# These modules are installed by a package of another name.
DRIVER_PACKAGES = {
    "MySQLdb": "mysqlclient",
    "mysql": "mysql-connector-python",
    "psycopg": "psycopg[binary]",
    "psycopg2": "psycopg2-binary",
}
# A server may have other defaults, under which it shifts times, cuts values short, or waits for a day.
MYSQL_SESSION = (
    "SET time_zone = '+00:00', sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES'), "
    f"lock_wait_timeout = {LOCK_SECONDS}"
)


def uses_psycopg(address: str) -> bool:
    """Return whether psycopg is to be used for the address.

    It is for any PostgreSQL address, unless the address names a driver and psycopg is not installed.
    """
    backend, _, driver = address.partition("://")[0].lower().partition("+")
    return backend.startswith("postgres") and (not driver or find_spec("psycopg") is not None)


def database_url(source: str) -> sa.URL:
    """Return the address with its variables filled in, whatever characters its secrets hold."""
    filled = filled_address(source, unquote_plus)
    try:
        url = sa.make_url(filled.public)
    except (sa.exc.ArgumentError, ValueError):
        raise malformed(source) from None
    secrets = dict(filled.secrets)
    url = url.set(drivername=_driver_name(filled.public), password=secrets.pop("password", None))
    return url.update_query_dict(secrets)


def _driver_name(address: str) -> str:
    scheme = address.partition("://")[0].lower()
    if uses_psycopg(address):
        return "postgresql+psycopg"
    # SQLAlchemy's default is mysqlclient, which needs a compiler to install.
    return f"{scheme}+pymysql" if scheme in MYSQL and not find_spec("MySQLdb") else scheme


@contextmanager
def connected_to(url: sa.URL, source: str, finding: str, remedy: str) -> Iterator[sa.Connection]:
    """Yield a connection. An error becomes an InputError with the `finding`, its cause and the `remedy`."""
    origin = public_address(source)
    try:
        with warnings.catch_warnings():
            # SQLAlchemy warns of a column type that it does not know, but the values are read all the same.
            warnings.simplefilter("ignore", sa.exc.SAWarning)
            with _engine(url, origin).connect() as connection:
                yield connection
    except InputError:
        raise
    except Exception as error:  # Each driver has errors of its own, and SQLAlchemy wraps only some.
        # The wrapper's text would quote the statement, and with it the user's rows.
        cause = public_cause(_without_error_code(getattr(error, "orig", None) or error), source)
        raise InputError(f"{origin}: {finding} ({cause}). {remedy}") from None


def _without_error_code(error: BaseException) -> BaseException:
    """Return the error without the code that MySQL's drivers put before their message."""
    has_code = len(error.args) == 2 and isinstance(error.args[0], int) and error.args[1]
    return Exception(error.args[1]) if has_code else error


def _engine(url: sa.URL, origin: str) -> sa.Engine:
    """Return an engine without a pool, or raise an error that names the driver to install."""
    backend = url.get_backend_name()
    try:
        if url.get_dialect().is_async:
            raise InputError(f"{origin}: that driver is for asyncio. Start the address with {backend}://.")
        engine = sa.create_engine(url, poolclass=sa.NullPool, connect_args=_connect_settings(url))
    except sa.exc.NoSuchModuleError:
        if backend not in DIALECT_PACKAGES:
            raise InputError(
                f"{origin}: {url.drivername}:// is not a store or database that fsspec or SQLAlchemy knows. "
                "Check its spelling, or install the package that adds it."
            ) from None
        raise _missing_driver_error(origin, backend, DIALECT_PACKAGES[backend]) from None
    except ModuleNotFoundError as error:
        module = (error.name or url.get_driver_name()).partition(".")[0]
        raise _missing_driver_error(origin, backend, DRIVER_PACKAGES.get(module, module)) from None
    if backend in MYSQL:
        sa.event.listen(engine, "connect", lambda connection, _: connection.cursor().execute(MYSQL_SESSION))
    if engine.driver == "pymysql":
        sa.event.listen(engine, "close", _forget_unread_rows)
    return engine


def _forget_unread_rows(connection: Any, _: Any) -> None:
    """Keep PyMySQL from reading the rest of a result from a broken connection, which prints a traceback."""
    if connection._result is not None:
        connection._result.unbuffered_active = False


def _connect_settings(url: sa.URL) -> dict[str, Any]:
    if url.get_backend_name() == "sqlite":
        return {"timeout": LOCK_SECONDS}
    if url.drivername != "postgresql+psycopg":
        return {}
    return psycopg_settings(names_a_timeout="connect_timeout" in url.query)


def _missing_driver_error(origin: str, backend: str, package: str) -> InputError:
    return InputError(
        f"{origin}: {backend}:// needs a driver. Add it to foldwise's environment: {install_command(package)}"
    )


def table_comment(inspector: sa.Inspector, schema: str | None, name: str) -> str | None:
    """Return the table's comment, or None where it has none or the database keeps none."""
    if not inspector.dialect.supports_comments:
        return None
    return inspector.get_table_comment(name, schema)["text"]
