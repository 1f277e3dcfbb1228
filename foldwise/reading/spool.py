"""Keeps the chunks of a table's columns: in memory while they are few, and then in a temporary file."""

import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Self

import pyarrow as pa

from foldwise.core.errors import InputError

MOST_BYTES_IN_MEMORY = 48 * 2**20

# A Chunk is a function that returns some rows of one column.
Chunk = Callable[[], pa.Array]


class Spool:
    """A store for chunks, which holds `room` bytes in memory and the rest in a temporary file."""

    def __init__(self, room: float = MOST_BYTES_IN_MEMORY) -> None:
        self._room = room
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self._folders = ExitStack()
        # The copies of each remote source, which scoring may read twice.
        self.fetched: dict[str, dict[PurePosixPath, Path]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._folders.close()
        if self._file:
            with suppress(OSError):  # Closing tries again to write what a full disk refused.
                self._file.close()

    def folder(self) -> Path:
        """Return a new, empty folder that lasts as long as the spool."""
        return Path(self._folders.enter_context(tempfile.TemporaryDirectory(prefix="foldwise-")))

    def keep(self, array: pa.Array) -> Chunk:
        """Store the array, and return a function that fetches it for as long as the spool is open."""
        self._room -= array.nbytes
        if self._room >= 0:
            return lambda: array
        batch = pa.record_batch([array], ["cells"])
        data = batch.serialize()
        schema = batch.schema
        with self._lock:
            try:
                file = self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
                start = file.seek(0, 2)
                size = file.write(data)
                file.flush()
            except OSError as error:
                raise InputError(
                    f"{tempfile.gettempdir()}: a large table cannot be kept here while it is read "
                    f"({error.strerror}). Free some space, or set TMPDIR to a roomier folder."
                ) from None

        def fetch() -> pa.Array:
            with self._lock:
                file.seek(start)
                stored = file.read(size)
            return pa.ipc.read_record_batch(pa.py_buffer(stored), schema).column(0)

        return fetch


def in_runs(chunks: Iterable[Chunk], length: int) -> Iterator[pa.Array]:
    """Yield the chunks' cells in arrays of `length`, of which only the last may be shorter."""
    held: list[pa.Array] = []
    room = length
    for chunk in chunks:
        rest = chunk()
        while len(rest):
            held.append(rest[:room])
            rest = rest[room:]
            room = room - len(held[-1])
            if not room:
                yield held[0] if len(held) == 1 else pa.concat_arrays(held)
                held = []
                room = length
    if held:
        yield held[0] if len(held) == 1 else pa.concat_arrays(held)
