"""Writes scores to a file, an object in a store, or a database table, either whole or not at all."""

import tempfile
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.redaction import public_address
from foldwise.reading.addresses import is_absent, is_store, local_path
from foldwise.reading.destinations.places import Destination, Input, inputs_of
from foldwise.reading.output import write_table

__all__ = ["Destination", "Input", "inputs_of", "is_written", "write_scores"]


def write_scores(
    batches: Iterable[pd.DataFrame],
    destination: Destination,
    inputs: Sequence[Input],
    warn: Callable[[str], None] = warnings.warn,
) -> int:
    """Write the rows to the destination, unless it is one of the `inputs`, and return how many there were."""
    destination.require_fitting_table()
    sources = [each.source for each in inputs]
    if destination.table:
        from foldwise.reading.destinations.tables import write_to_table

        return write_to_table(batches, destination, inputs, warn)
    if is_store(destination.out):
        return _write_to_store(batches, destination.out, sources)
    return write_table(batches, local_path(destination.out), inputs=sources)


def is_written(destination: Destination) -> bool:
    """Return whether the destination's file or table exists. It is False if that cannot be reached."""
    try:
        if destination.table:
            from foldwise.reading.destinations.tables import has_scores

            return has_scores(destination)
        if is_store(destination.out):
            return not is_absent(destination.out)
        return local_path(destination.out).exists()
    except InputError:
        return False


def _write_to_store(batches: Iterable[pd.DataFrame], out: str, sources: Iterable[str]) -> int:
    from foldwise.reading.remote_files import RemoteFiles

    remote = RemoteFiles(out)
    remote.require_writable()
    for source in sources:
        is_input = False
        with suppress(InputError):  # The source may use a variable that is not set here.
            is_input = remote.is_part_of(source)
        if is_input:
            raise InputError(
                f"{remote.origin}: it would overwrite the input {public_address(source)}, or be read as a "
                "part of it. Write it elsewhere."
            )
    with tempfile.TemporaryDirectory(prefix="foldwise-") as folder:
        file = Path(folder, remote.name)
        n_rows = write_table(batches, file, shown_as=remote.origin)
        remote.store(file)
    return n_rows
