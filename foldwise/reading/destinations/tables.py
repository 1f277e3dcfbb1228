"""Writes scores as a table of a database file or server."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import pandas as pd

from foldwise.core.errors import InputError
from foldwise.reading.addresses import is_server, local_path
from foldwise.reading.atomic import replacing
from foldwise.reading.destinations.database import Database, Outcome, Scores, TargetTable
from foldwise.reading.destinations.guards import find_target, permitted_target
from foldwise.reading.destinations.places import Destination, Input
from foldwise.reading.output import refuse_to_replace, write_table


def write_to_table(
    batches: Iterable[pd.DataFrame],
    destination: Destination,
    inputs: Sequence[Input],
    warn: Callable[[str], None],
) -> int:
    """Make the rows the only ones of the destination's table, and return how many there were."""
    if not is_server(destination.out):
        _refuse_to_join_a_folder(local_path(destination.out), inputs)
    # The guards run before any row is scored, so that a refusal comes at once.
    if not _is_new_file(destination):
        with _opened(destination) as database:
            permitted_target(database, destination, inputs)
    # Scoring can be slow, and can fail, so the database is not held until all rows are ready.
    with tempfile.TemporaryDirectory(prefix="foldwise-") as folder:
        scores = Scores(Path(folder, "scores.parquet"))
        n_rows = write_table(batches, scores.file, shown_as=destination.origin)
        with _opened(destination, write=True) as database:
            target = permitted_target(database, destination, inputs)
            outcome = database.replace(target, scores)
    if target.exists and outcome is not Outcome.REFILLED:
        warn(_loss_warning(target, outcome))
    return n_rows


def _loss_warning(target: TargetTable, outcome: Outcome) -> str:
    """Return the warning for a table that was there, and has been created anew."""
    remedy = "Add those again."
    if not target.is_ours:
        cause = "foldwise had not written it"
    elif outcome is Outcome.CREATED:
        cause = "its columns have changed"
    else:
        cause = "it cannot be refilled in one transaction"
        remedy = "Add those again, or give grants on its schema."
    return (
        f"The table {target.name!r} was created anew, because {cause}. It has lost any indexes, "
        f"constraints, comments and grants that it had. {remedy}"
    )


def has_scores(destination: Destination) -> bool:
    """Return whether the destination's table is there, and is one that foldwise wrote."""
    if _is_new_file(destination):
        return False
    with _opened(destination) as database:
        return find_target(database, destination).is_ours


def _is_new_file(destination: Destination) -> bool:
    if is_server(destination.out):
        return False
    path = local_path(destination.out)
    return not (path.exists() and path.stat().st_size)


def _refuse_to_join_a_folder(path: Path, inputs: Iterable[Input]) -> None:
    """Raise if the database file would be read as a part of an input that is a folder or a pattern."""
    for each in inputs:
        try:
            # A source that is this very file is guarded table by table.
            if is_server(each.source) or local_path(each.source).is_file():
                continue
        except InputError:  # The source may use a variable that is not set here.
            continue
        refuse_to_replace(path, [each.source])


@contextmanager
def _opened(destination: Destination, *, write: bool = False) -> Iterator[Database]:
    """Open the destination's database. A new file is written as a draft, and moved into place on success."""
    if not _is_new_file(destination):
        path = None if is_server(destination.out) else local_path(destination.out)
        with _connected(destination, path, write) as database:
            yield database
        return
    try:
        path = local_path(destination.out).resolve()
        with replacing(path) as draft, _connected(destination, draft, write) as database:
            yield database
    except OSError as error:
        raise InputError(
            f"{destination.origin}: it cannot be written ({error.strerror or error}). "
            "Check the folder and the free space."
        ) from None


def _connected(destination: Destination, path: Path | None, write: bool) -> AbstractContextManager[Database]:
    # Each of the two libraries is slow to import.
    if path and destination.file_kind == "duckdb":
        from foldwise.reading.destinations.duckdb_file import open_duckdb

        return open_duckdb(destination, path, write)
    from foldwise.reading.destinations.sql_database import open_database

    return open_database(destination, path)
