"""Rows as arrays in a temporary file, for a model that passes over more of them than memory should hold."""

import mmap
import tempfile
import weakref
from collections.abc import Collection, Iterable, Iterator
from dataclasses import fields

import numpy as np

from foldwise.core.data.features import Rows


class SpooledRows:
    """Only the block in use is mapped, and only the arrays of it that are touched are read."""

    def __init__(self, blocks: Iterable[tuple[int, Rows]]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        weakref.finalize(self, self._file.close)
        self._blocks = [(cell, *self._write(rows)) for cell, rows in blocks]
        self._file.flush()

    def _write(self, rows: Rows) -> tuple[int, int, list[tuple | None]]:
        start = self._file.seek(-self._file.tell() % mmap.ALLOCATIONGRANULARITY, 1)
        places: list[tuple | None] = []
        for array in (getattr(rows, field.name) for field in fields(Rows)):
            if array is None:
                places.append(None)
                continue
            places.append((array.shape, array.dtype, self._file.tell() - start))
            self._file.write(array.tobytes(order="F") + bytes(-array.nbytes % 8))
        return start, self._file.tell() - start, places

    def blocks(self, cells: Collection[int]) -> Iterator[tuple[int, Rows]]:
        for cell, start, size, places in self._blocks:
            if cell in cells:
                mapped = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ, offset=start)
                arrays = (
                    place and np.ndarray(place[0], place[1], mapped, place[2], order="F") for place in places
                )
                yield cell, Rows(*arrays)  # type: ignore[arg-type]
