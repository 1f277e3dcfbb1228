"""Writes scores to a table of a DuckDB file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb

from foldwise.core.errors import InputError
from foldwise.core.wording import quoted
from foldwise.reading.destinations.database import Outcome, Scores, TargetTable
from foldwise.reading.destinations.places import Destination
from foldwise.reading.engine import literal
from foldwise.reading.formats.databases import DUCKDB_COMMENT
from foldwise.reading.score_tables import is_marked, mark_for

OFFLINE = {"autoinstall_known_extensions": "false", "autoload_known_extensions": "false"}
THIS_DATABASE = "database_name = current_database()"


@contextmanager
def open_duckdb(destination: Destination, path: Path, write: bool) -> Iterator["DuckDBFile"]:
    """Open the file, read-only unless `write` is set, and report DuckDB's errors as InputError."""
    options = "TYPE duckdb" if write else "TYPE duckdb, READ_ONLY"
    try:
        with duckdb.connect(config=dict(OFFLINE)) as connection:
            connection.execute(f"ATTACH {literal(str(path.absolute()))} AS stored ({options}); USE stored")
            yield DuckDBFile(connection, destination)
    except duckdb.Error as error:
        cause = str(error).strip().partition("\n")[0]
        if isinstance(error, duckdb.ConstraintException | duckdb.CatalogException):
            remedy = "Drop the constraint that is in the way, or choose another name."
        else:
            remedy = "Close any program that has the file open, and check the free space."
        raise InputError(
            f"{destination.origin}: the table {destination.table!r} cannot be written ({cause}). "
            f"It is not left half written. {remedy}"
        ) from None


@dataclass(frozen=True)
class DuckDBFile:
    """An open DuckDB file, which implements the `Database` protocol."""

    connection: duckdb.DuckDBPyConnection
    destination: Destination
    usual_schema = "main"

    def schemas(self) -> list[str]:
        return [
            name for (name,) in self._rows(f"SELECT schema_name FROM duckdb_schemas() WHERE {THIS_DATABASE}")
        ]

    def tables(self, schema: str) -> list[str]:
        sql = f"SELECT table_name FROM duckdb_tables() WHERE {THIS_DATABASE} AND schema_name = ?"
        return [name for (name,) in self._rows(sql, schema)]

    def views(self, schema: str) -> dict[str, str]:
        sql = (
            f"SELECT view_name, sql FROM duckdb_views() WHERE {THIS_DATABASE} "
            "AND schema_name = ? AND NOT internal"
        )
        return dict(self._rows(sql, schema))

    def is_ours(self, schema: str, name: str) -> bool:
        [(comment,)] = self._rows(DUCKDB_COMMENT, schema, name)
        return is_marked(name, comment)

    def schemas_read_by(self, source: str) -> list[str] | None:
        return self.schemas() if self.destination.shares_file_with(source) else None

    def replace(self, target: TargetTable, scores: Scores) -> Outcome:
        table = f"stored.{quoted(target.schema)}.{quoted(target.name)}"
        self.connection.register("new_scores", scores.schema.empty_table())
        self.connection.execute("BEGIN")
        can_refill = target.is_ours and self._columns(table) == self._columns("temp.new_scores")
        if can_refill:
            self.connection.execute(f"DELETE FROM {table}")
        else:
            self.connection.execute(f"CREATE OR REPLACE TABLE {table} AS FROM temp.new_scores")
            self.connection.execute(f"COMMENT ON TABLE {table} IS {literal(mark_for(target.name))}")
        for batch in scores.batches():
            self.connection.register("new_scores", batch)
            self.connection.execute(f"INSERT INTO {table} FROM temp.new_scores")
        # Closing would make the checkpoint too, but would keep quiet about a full disk.
        self.connection.execute("COMMIT; CHECKPOINT stored")
        return Outcome.REFILLED if can_refill else Outcome.CREATED

    def _columns(self, table: str) -> list[tuple]:
        """Return the name and the type of each of the table's columns."""
        return self._rows(f"SELECT column_name, column_type FROM (DESCRIBE {table})")

    def _rows(self, sql: str, *parameters: str) -> list[tuple]:
        return self.connection.execute(sql, parameters).fetchall()
