"""Writes scores to a database that SQLAlchemy reaches: a server, or a SQLite file."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from foldwise.core.errors import InputError
from foldwise.reading.addresses import is_server, is_store
from foldwise.reading.connections import MYSQL, connected_to, database_url, table_comment
from foldwise.reading.destinations.database import Outcome, Scores, TargetTable
from foldwise.reading.destinations.places import Destination
from foldwise.reading.destinations.replacement import CREATIONS, ReplacementError, replace_table
from foldwise.reading.score_tables import is_marked

REMEDY = (
    "It is not left half written. Check the address, the password, that the database is running, that "
    "this user may write the table, and that the scores meet its constraints."
)
# This takes one request, and unlike SHOW CREATE VIEW it needs no further privilege.
VIEWS = sa.text(
    "SELECT table_name, view_definition FROM information_schema.views WHERE table_schema = :schema"
)
SQLITE_DEFINITION = sa.text("SELECT sql FROM sqlite_master WHERE name = :name")


@contextmanager
def open_database(destination: Destination, sqlite_file: Path | None) -> Iterator["SqlDatabase"]:
    url = sa.URL.create("sqlite", database=str(sqlite_file)) if sqlite_file else database_url(destination.out)
    finding = f"the table {destination.table!r} cannot be written"
    with connected_to(url, destination.out, finding, REMEDY) as connection:
        yield SqlDatabase(connection, destination)


class SqlDatabase:
    """An open SQLAlchemy connection, which implements the `Database` protocol."""

    def __init__(self, connection: sa.Connection, destination: Destination) -> None:
        self._connection = connection
        self._destination = destination
        self._inspector = sa.inspect(connection)
        self._family = _family(connection.engine.url)
        self.usual_schema = self._inspector.default_schema_name or ""
        if self._family == "mysql" and not self.usual_schema and "." not in str(destination.table):
            raise InputError(
                f"{destination.origin}: the address names no database. Add /DATABASE after the host."
            )

    def schemas(self) -> list[str]:
        return self._inspector.get_schema_names()

    def tables(self, schema: str) -> list[str]:
        return self._inspector.get_table_names(schema or None)

    def views(self, schema: str) -> dict[str, str]:
        if self._family in ("mysql", "postgresql"):
            rows = self._connection.execute(VIEWS, {"schema": schema})
            views = {name: definition or "" for name, definition in rows}
        else:
            views = dict.fromkeys(self._inspector.get_view_names(schema or None), "")
            with suppress(NotImplementedError):
                views = {name: self._inspector.get_view_definition(name, schema or None) for name in views}
        if self._family == "postgresql":
            views |= dict.fromkeys(self._inspector.get_materialized_view_names(schema), "")
        return views

    def is_ours(self, schema: str, name: str) -> bool:
        if self._family == "sqlite":
            return is_marked(name, self._connection.scalar(SQLITE_DEFINITION, {"name": name}))
        return is_marked(name, table_comment(self._inspector, schema or None, name))

    def schemas_read_by(self, source: str) -> list[str] | None:
        """Return the schemas in which `source` looks for a bare name, or None if it is another database.

        One server goes by many names, so hosts are not compared. Only the kind of database and its name
        are.
        """
        if not is_server(self._destination.out):
            return ["main"] if self._destination.shares_file_with(source) else None
        if not is_server(source) or is_store(source):
            return None
        url = database_url(source)
        if _family(url) != self._family:
            return None
        if self._family == "mysql":
            # Here a database is a schema, and any connection reaches them all.
            return [schema for schema in self.schemas() if _database_name(url) in (None, schema.lower())]
        own_name = _database_name(self._connection.engine.url)
        if self._family == "postgresql":
            own_name = str(self._connection.scalar(sa.text("SELECT current_database()"))).lower()
        if own_name and _database_name(url) not in (None, own_name):
            return None
        if self._family == "postgresql":
            return [schema for schema in self.schemas() if schema != "information_schema"]
        return [self.usual_schema]

    def replace(self, target: TargetTable, scores: Scores) -> Outcome:
        origin = self._destination.origin
        if self._family not in CREATIONS and target.schema != self.usual_schema:
            # Warehouses disagree on the schema in which a renamed table ends up.
            raise InputError(f"{origin}: name the schema in the address, and give the table's name alone.")
        longest = self._connection.dialect.max_identifier_length
        for name in (target.name, *scores.schema.names):
            # PostgreSQL would cut it short without an error.
            if len(name.encode()) > longest:
                raise InputError(
                    f"{origin}: the name {name!r} is longer than this database's {longest} bytes. Shorten it."
                )
        self._connection.rollback()
        try:
            return replace_table(self._connection, self._family, target, scores)
        except ReplacementError as error:
            raise InputError(f"{origin}: the table {target.name!r} is left as it is. {error}") from None


def _family(url: sa.URL) -> str:
    """Return the name of the address's kind of database, with "mysql" for all of MySQL's variants."""
    backend = url.get_backend_name()
    return "mysql" if backend in MYSQL else backend


def _database_name(url: sa.URL) -> str | None:
    """Return the name of the address's database in lower case, or None where it is left to a default."""
    name = url.query.get("dbname") or url.query.get("database") or url.database
    # Some warehouses take database/schema.
    return str(name).partition("/")[0].lower() if name else None
