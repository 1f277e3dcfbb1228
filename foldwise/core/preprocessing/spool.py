"""Rows as arrays in a temporary file, for a model that passes over more of them than memory should hold."""

import mmap
import tempfile
import weakref
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from foldwise.core.data.features import Rows

ArrayLayout = tuple[
    tuple[int, ...], np.dtype, int
]  # An array's shape and type, and where in its block it starts.


class SpooledRows:
    """Blocks of rows in a temporary file.

    Only the block in use is memory-mapped, and only those of its arrays that are touched are read.
    """

    def __init__(self, blocks: Iterable[tuple[int, Rows]]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        weakref.finalize(self, self._file.close)
        self._blocks = [(cell, *self._write(rows)) for cell, rows in blocks]
        self._file.flush()

    def _write(self, rows: Rows) -> tuple[int, int, dict[str, list[ArrayLayout]]]:
        """Append a block to the file, and return its start, its size in bytes and its arrays' places."""
        # A memory map can only start at a multiple of the allocation granularity.
        padding = -self._file.tell() % mmap.ALLOCATIONGRANULARITY
        start = self._file.seek(padding, 1)
        places: dict[str, list[ArrayLayout]] = {}
        for name, value in vars(rows).items():
            if value is None:
                continue
            places[name] = []
            for array in _as_arrays(value):
                places[name].append((array.shape, array.dtype, self._file.tell() - start))
                self._file.write(array.tobytes(order="F") + bytes(-array.nbytes % 8))
        return start, self._file.tell() - start, places

    def blocks(self, cells: Collection[int]) -> Iterator[tuple[int, Rows]]:
        """Yield each stored block of these cells, with its cell. The arrays are read-only."""
        for cell, start, size, places in self._blocks:
            if cell not in cells:
                continue
            mapped = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ, offset=start)
            fields = {
                name: _from_arrays(
                    [np.ndarray(shape, dtype, mapped, at, order="F") for shape, dtype, at in array_places]
                )
                for name, array_places in places.items()
            }
            yield cell, Rows(**fields)


def _as_arrays(value: Any) -> list[np.ndarray]:
    """Return the plain arrays that hold a dense or a sparse array. `_from_arrays` is the inverse."""
    if sparse.issparse(value):
        return [value.data, value.indices, value.indptr, np.array(value.shape)]
    return [value]


def _from_arrays(arrays: list[np.ndarray]) -> Any:
    return arrays[0] if len(arrays) == 1 else sparse.csr_array(tuple(arrays[:3]), shape=tuple(arrays[3]))
