"""Describes a destination, and the inputs that it must leave alone. Nothing here connects to either."""

from dataclasses import dataclass
from typing import Literal

from foldwise.core.errors import InputError
from foldwise.core.experiment import DATAFRAME, Experiment, ReadOptions
from foldwise.core.redaction import public_address
from foldwise.reading.addresses import is_server, is_store, local_path, source_files
from foldwise.reading.variables import expanded

FileKind = Literal["duckdb", "sqlite"]
KINDS_BY_SUFFIX: dict[str, FileKind] = {
    ".duckdb": "duckdb",
    ".ddb": "duckdb",
    ".sqlite": "sqlite",
    ".sqlite3": "sqlite",
    ".db": "sqlite",
}


@dataclass(frozen=True)
class Input:
    """A source that is read, with its table if it is a database and names one."""

    source: str
    table: str | None = None

    @classmethod
    def beside(cls, experiment: Experiment, source: str, read: ReadOptions | None) -> "Input":
        """Return the input for rows to score, plans or outcomes. Its table defaults to the experiment's."""
        return cls(source, (read and read.table) or experiment.read.table)


def inputs_of(*experiments: Experiment | None) -> list[Input]:
    """Return all that these experiments read: to train, to score, and to learn the outcomes."""
    inputs = []
    for experiment in filter(None, experiments):
        inputs.append(Input(experiment.source, experiment.read.table))
        inputs += [Input(table.source, table.read.table) for table in experiment.tables.values()]
        for keys in (experiment.score, experiment.outcomes):
            if keys and keys.source:
                inputs.append(Input.beside(experiment, keys.source, keys.read))
    return [each for each in dict.fromkeys(inputs) if each.source != DATAFRAME]


@dataclass(frozen=True)
class Destination:
    """Where scores are written: a file, an object in a store, or a table of a database."""

    out: str  # A path or an address, which may hold a secret.
    table: str | None = None
    replace: bool = False  # Whether a table that foldwise did not write may be replaced.

    @property
    def origin(self) -> str:
        """Return `out` without its secrets, for use in messages."""
        return public_address(self.out)

    def __str__(self) -> str:
        return f"the table {self.table!r} of {self.origin}" if self.table else self.origin

    @property
    def file_kind(self) -> FileKind | None:
        """Return the kind of local database file that `out` is, or None if it is not one.

        An existing file is judged by its first bytes, and a new one by its scheme or its suffix.
        """
        if is_server(self.out):
            return None
        path = local_path(self.out)
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as file:
                start = file.read(16)
            if start == b"SQLite format 3\0":
                return "sqlite"
            return "duckdb" if start[8:12] == b"DUCK" and b"\0" in start else None
        scheme = expanded(self.out).partition(":///")[0].partition("+")[0]
        return KINDS_BY_SUFFIX.get(f".{scheme}") or KINDS_BY_SUFFIX.get(path.suffix.lower())

    def require_fitting_table(self) -> None:
        """Refuse a database without a table's name, and a table's name without a database."""
        is_database = not is_store(self.out) if is_server(self.out) else self.file_kind is not None
        if is_database and not self.table:
            raise InputError(
                f"{self.origin}: it is a database. Name the table with --out-table or `score.table`."
            )
        if self.table and not is_database:
            raise InputError(
                f"{self.origin}: it is not a database, so it cannot hold the table {self.table!r}. Give a "
                "database's address, or a local DuckDB or SQLite file, or leave the table's name out."
            )

    def shares_file_with(self, source: str) -> bool:
        """Return whether the scores go into a table of a database file that `source` names."""
        if not self.table or is_server(self.out):
            return False
        path = local_path(self.out)
        return path.exists() and any(map(path.samefile, source_files(source)))
