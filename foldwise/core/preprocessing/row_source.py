"""Supplies a table's rows and sufficient statistics by cell. A large table is read again as needed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from foldwise.core.data.clocks import offset_columns
from foldwise.core.data.features import Features, Rows
from foldwise.core.data.folds import CellSet, Folds
from foldwise.core.data.frequency_tables import repeat_by_count
from foldwise.core.preprocessing.spool import SpooledRows
from foldwise.core.preprocessing.sufficient_statistics import Method, Summary, summarize
from foldwise.core.table import Table
from foldwise.core.threads import prefetched

MOST_BYTES_KEPT = 128 * 2**20
BYTES_OF_A_TEXT = 500  # The flags of some twenty words and their pairs.


@dataclass
class RowSource:
    """The source of the rows and summaries of any cells, the disjoint sets of rows that make up folds."""

    table: Table
    features: Features
    folds: Folds
    method: Method
    known: dict[int, Summary]  # The summaries by that method, if they have been made.
    spools: bool = False  # The model passes over the rows many times.
    _kept: list[tuple[int, Rows]] | None = field(default=None, init=False)

    @cached_property
    def repeated(self) -> "RowSource":
        """The source that repeats the rows of a frequency table by their counts."""
        return RepeatedCaseSource(self.table, self.features, self.folds, "totals", {})

    def summaries(self, cells: CellSet, *, exact: bool = False) -> list[Summary]:
        """Return the Summary of each of these cells.

        `exact` asks for factors from QR, which takes another pass if the method was a faster one.
        """
        if not self.known:
            self.known = self._summarize(self.method)
        summaries = self._exact_summaries if exact else self.known
        return [summaries[cell] for cell in cells]

    @cached_property
    def _exact_summaries(self) -> dict[int, Summary]:
        return self._summarize("qr")

    def _summarize(self, method: Method) -> dict[int, Summary]:
        return summarize(self._cell_blocks(self.folds.everything), self.features, method)

    def blocks(self, cells: CellSet) -> Iterator[Rows]:
        """Yield these cells' rows, in blocks that each lie within one cell and keep the table's order."""
        return (rows for _, rows in self._cell_blocks(cells))

    def _cell_blocks(self, cells: CellSet) -> Iterator[tuple[int, Rows]]:
        """Yield each block with its cell. A small table is kept in memory, and others are read again."""
        bytes_per_row = 8 * (len(self.features.columns) + 2) + BYTES_OF_A_TEXT * len(self.features.words)
        if len(self.folds.cells) * bytes_per_row > MOST_BYTES_KEPT:
            return self._spool.blocks(set(cells)) if self.spools else self._read_blocks(cells)
        wanted = set(cells)
        return (block for block in self._kept or self._read_and_keep() if block[0] in wanted)

    @cached_property
    def _spool(self) -> SpooledRows:
        return SpooledRows(self._read_blocks(self.folds.everything))

    def _read_and_keep(self) -> Iterator[tuple[int, Rows]]:
        """Yield all blocks, and keep them in memory once the pass is complete."""
        kept = []
        for block in self._read_blocks(self.folds.everything):
            kept.append(block)
            yield block
        self._kept = kept

    def _read_blocks(self, cells: CellSet) -> Iterator[tuple[int, Rows]]:
        for rows in prefetched(self._read(cells, by_cell=True)):
            found, starts = np.unique(self.folds.cells[rows.index], return_index=True)
            for cell, start, end in zip(found.tolist(), starts, [*starts[1:], len(rows)], strict=False):
                yield cell, rows[start:end]

    def rows(self, cells: CellSet) -> Rows:
        """Return the rows of these cells in memory, in the table's order."""
        rows = self._all_rows
        if cells == self.folds.everything:
            return rows
        take = np.flatnonzero(np.isin(self.folds.cells[rows.index], cells))
        # Indexing would leave the numbers by row, and they are used by column.
        return replace(replace(rows, numbers=rows.y)[take], numbers=rows.numbers.T.take(take, axis=1).T)

    def frame(self, columns: Sequence[str], positions: np.ndarray) -> pd.DataFrame:
        """Return these columns of the rows at these ascending positions, which become the index."""
        parts = []
        start = 0
        for batch in self.table.batches(columns):
            low, high = np.searchsorted(positions, [start, start + len(batch)])
            parts.append(batch.take(positions[low:high] - start))
            start += len(batch)
        frame = pd.concat(parts).set_axis(positions)
        # Whether text came as a pandas category depends on the source, and must not show in what is stored.
        categories = [name for name, dtype in frame.dtypes.items() if dtype.kind == "O" and dtype != "str"]
        return frame.astype(dict.fromkeys(categories, "str")) if categories else frame

    @cached_property
    def _all_rows(self) -> Rows:
        return Rows.join(list(self._read(self.folds.everything, by_cell=False)))

    def _read(self, cells: CellSet, *, by_cell: bool) -> Iterator[Rows]:
        """Yield these cells' rows from each batch of the table, sorted by cell if `by_cell` is set."""
        features = self.features
        start = 0
        offsets = features.offsets_among(offset_columns(self.table.profile.columns))
        for frame in self.table.batches([*features.to_train, *offsets]):
            cell_of_row = self.folds.cells[start : start + len(frame)]
            take = np.flatnonzero(np.isin(cell_of_row, cells))
            if by_cell:
                take = take[np.argsort(cell_of_row[take], kind="stable")]
            # An error names a row by its place in the source, which counts the test rows too.
            rows = features.rows(frame, self.table.profile.row_numbers(start + take) - 1, take)
            yield replace(rows, index=start + take)
            start += len(frame)


@dataclass
class CaseSource(RowSource):
    """The source of a frequency table, whose cells each hold some of a row's cases.

    Any set of cells gives a row once, weighted by its cases in them. So all cells give the table as it is.
    """

    _by_cells: dict[tuple[CellSet, Method], Summary] = field(default_factory=dict, init=False)

    def summaries(self, cells: CellSet, *, exact: bool = False) -> list[Summary]:
        """Return one Summary of all these cells, since a sum over the cells would count a row in each."""
        method: Method = "qr" if exact else self.method
        if (cells, method) not in self._by_cells:
            self._by_cells[cells, method] = summarize([(0, self.rows(cells))], self.features, method)[0]
        return [self._by_cells[cells, method]]

    def blocks(self, cells: CellSet) -> Iterator[Rows]:
        """Yield these cells' rows in one block."""
        yield self.rows(cells)

    def rows(self, cells: CellSet) -> Rows:
        """Return the rows that have cases in these cells, in the table's order."""
        rows = self._all_rows
        assert self.folds.cases is not None
        assert rows.weight is not None
        cases = self.folds.cases[rows.index]
        within = cases[:, cells].sum(axis=1)
        return replace(rows, weight=rows.weight / cases.sum(axis=1) * within)[within > 0]


class RepeatedCaseSource(CaseSource):
    """The source of a frequency table's rows, each repeated for its cases in the cells."""

    def rows(self, cells: CellSet) -> Rows:
        """Return the copies of the rows, each weighted by the cases that it stands for."""
        rows = super().rows(cells)
        assert rows.weight is not None
        copied, counts = repeat_by_count(rows.weight)
        return replace(rows[copied], weight=counts)
