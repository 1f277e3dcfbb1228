"""Holds a source's cells before their kinds are known, with the line that each row came from."""

import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from foldwise.core.errors import InputError
from foldwise.core.experiment import Kind
from foldwise.core.table import Note
from foldwise.reading.spool import Chunk, Spool

MOST_COLUMNS = 10_000
CELLS_IN_A_BATCH = 1_500_000
MOST_LINES_KEPT = 100
MOST_LINES_NAMED = 5


def rows_in_a_batch(n_columns: int) -> int:
    return CELLS_IN_A_BATCH // max(n_columns, 1)


def check_width(n_columns: int, origin: str) -> None:
    if n_columns > MOST_COLUMNS:
        raise InputError(
            f"{origin}: the table has {n_columns:,} columns, and the limit is {MOST_COLUMNS:,}. "
            "Save a copy with only the columns that the model needs."
        )


def listed(unit: str, numbers: Sequence[int], count: int | None = None) -> str:
    """Return a phrase such as "lines 4, 9, 12, 20, 31 and 7 more". `count` is the total number."""
    shown = numbers[:MOST_LINES_NAMED]
    more = (count or len(numbers)) - len(shown)
    text = f"{unit}{'s' if len(numbers) > 1 else ''} {', '.join(map(str, shown))}"
    return f"{text} and {more:,} more" if more else text


@dataclass(frozen=True)
class Piece:
    """A run of consecutive rows, with the file and the lines that they came from."""

    first_row: int
    n_rows: int
    lines: Chunk
    file: str = ""  # It is set only when the source has several files.
    separator: str | None = None


@dataclass
class RawTable:
    """A source's untyped cells, which a reader adds a piece at a time.

    Each column has one chunk for each piece.
    """

    origin: str
    spool: Spool
    unit: str = "row"  # What the source calls the place of a row.
    columns: dict[str, list[Chunk]] = field(default_factory=dict)
    pieces: list[Piece] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    kinds: dict[str, Kind] = field(default_factory=dict)  # The source itself declares these.
    durations: set[str] = field(default_factory=set)  # These columns held durations, now read as seconds.
    # Typed times are held in UTC. This keeps their zones, by their piece's `file` and their column.
    zones: dict[tuple[str, str], str] = field(default_factory=dict)
    n_rows: int = 0
    separator: str | None = None
    assumed_encoding: bool = False  # Some text was read as Windows-1252 for want of a setting.
    may_end_in_totals: bool = False
    may_hold_subtotals: bool = False  # A sheet or a text file may, but not a database or a query's result.

    def name_columns(self, headers: Iterable[str]) -> list[str]:
        """Add a column for each header, under a tidy name of its own, and return the names."""
        tidy = [" ".join(unicodedata.normalize("NFC", text).replace("\0", "").split()) for text in headers]
        check_width(len(self.columns) + len(tidy), self.origin)
        reserved = set(tidy)
        names = []
        for header in tidy:
            name = stem = header or f"column_{len(self.columns) + 1}"
            copy = 1
            while name in self.columns or (name != header and name in reserved):
                copy += 1
                name = f"{stem}_{copy}"
            if header and name != header:
                self.note(f"The name {header!r} repeats, so a later column is called {name!r}.", name, True)
            self.columns[name] = [_blank_chunk(piece.n_rows) for piece in self.pieces]
            names.append(name)
        return names

    def add(self, arrays: Mapping[str, pa.Array], lines: Sequence[int] | np.ndarray | None = None) -> None:
        """Append rows, which are numbered on from the last unless `lines` is given."""
        n_rows = len(next(iter(arrays.values()), ()))
        if not n_rows:
            return
        for name, chunks in self.columns.items():
            chunks.append(self.spool.keep(arrays[name]) if name in arrays else _blank_chunk(n_rows))
        self.add_piece(n_rows, lines)

    def add_piece(self, n_rows: int, lines: Sequence[int] | np.ndarray | None = None) -> None:
        """Count rows whose chunks the caller puts in `columns` itself."""
        numbering = partial(pa.arange, self.n_rows + 1, self.n_rows + n_rows + 1)
        numbers = numbering if lines is None else self.spool.keep(pa.array(lines))
        self.pieces.append(Piece(self.n_rows, n_rows, numbers, separator=self.separator))
        self.n_rows += n_rows

    def note(self, message: str, column: str | None = None, warning: bool = False) -> None:
        self.notes.append(Note(message, column, warning=warning))

    def note_lines(self, message: str, lines: Sequence[int], warning: bool = False) -> None:
        """Add a note on what became of some lines that are not rows of the table, if there are any."""
        if lines:
            text = f"{message}: {listed(self.unit, lines)}."
            self.notes.append(Note(text, None, tuple(lines[:MOST_LINES_KEPT]), warning))

    def lines(self, rows: Sequence[int]) -> tuple[int, ...]:
        """Return the line in the source of each of these rows, which are counted from 0."""
        pieces = map(self.piece, rows)
        return tuple(
            piece.lines()[row - piece.first_row].as_py() for row, piece in zip(rows, pieces, strict=True)
        )

    def place(self, rows: Sequence[int], count: int | None = None) -> str:
        """Return where these rows are in the source, in words. They are the first of `count` rows."""
        file = self.piece(rows[0]).file
        lines = self.lines([row for row in rows[:MOST_LINES_NAMED] if self.piece(row).file == file])
        return f"{file}{', ' if file else ''}{listed(self.unit, lines, count)}"

    def piece(self, row: int) -> Piece:
        """Return the piece that holds this row."""
        return self.pieces[bisect_right(self.pieces, row, key=lambda piece: piece.first_row) - 1]


def _blank_chunk(n_rows: int) -> Chunk:
    return lambda: pa.repeat(np.nan, n_rows)
