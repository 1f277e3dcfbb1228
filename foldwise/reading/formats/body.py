"""Reads the rows below a header, and notes the empty rows, totals and footnotes that it leaves out."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldwise.core.errors import InputError
from foldwise.core.wording import counted
from foldwise.reading.arrays import TEXT, among, as_mask, as_text, is_null
from foldwise.reading.formats.header import Heading, TextRow, is_word
from foldwise.reading.raw_table import RawTable, check_width

MOST_FOOT_ROWS = 30
TOTAL = re.compile(
    r"(?:grand |sub ?|overall )?(?:totals?|sum|average|mean|summe"
    r"|gesamt(?:summe|ergebnis)?|totale?s?|totaal|suma?|summa|somme|итого|合计|合計)"
    r"(?: général| general| result)?\W*(?:\(.*\))?",
    re.IGNORECASE,
)
NOTE = re.compile(
    r"[*©`\x1a]|# |\(?\d+ (?:rows?|records?)\b|(?:sources?|notes?|quelle|fuente|total\b.*)\s*:"
    r"|(?:generated|exported|printed|created) (?:on|by|at)\b|end of (?:report|file|data)",
    re.IGNORECASE,
)


@dataclass
class _Block:
    """Some rows of a table, as one array for each column, with the line that each row came from."""

    arrays: list[pa.Array]
    lines: np.ndarray

    def where(self, kept: np.ndarray) -> "_Block":
        return self if kept.all() else _Block([array.filter(kept) for array in self.arrays], self.lines[kept])

    def rows_where(self, test: Callable[[int, pa.Array], np.ndarray]) -> np.ndarray:
        """Return a mask of the rows in which every cell passes. The first column rules out nearly all."""
        passed = np.ones(len(self.lines), bool)
        for column, array in enumerate(self.arrays):
            if passed.any():
                passed &= test(column, array)
        return passed

    def last_rows(self) -> list[TextRow]:
        tails = (as_text(array[-MOST_FOOT_ROWS:]).fill_null("").to_pylist() for array in self.arrays)
        rows = zip(self.lines[-MOST_FOOT_ROWS:].tolist(), zip(*tails, strict=True), strict=True)
        return [TextRow(line, [cell.strip() for cell in cells]) for line, cells in rows]


class TableBody:
    """Takes the rows below a heading a block at a time, and fills `raw` with those of the table."""

    def __init__(self, raw: RawTable, heading: Heading, width: int) -> None:
        check_width(len(heading.header.filled), raw.origin)
        self._raw = raw
        self._heading = heading
        self._headers = [heading.header.at(column) for column in range(width)]
        self._used = set(heading.header.filled)
        self._held: list[_Block] = []  # The last blocks, which may end in totals or notes.
        self._empty: list[int] = []
        self._repeated: list[int] = []
        self._short: dict[int, int] = {}
        raw.columns = {str(column): [] for column in range(width)}

    def add(self, arrays: list[pa.Array], lines: np.ndarray) -> None:
        """Take a block of rows, given as one array for each column, with the line of each row."""
        block = _Block(arrays, lines)
        empty = block.rows_where(lambda _, array: is_empty(array))
        repeated = block.rows_where(self._is_header) & (len(self._used) > 1)
        self._empty += lines[empty].tolist()
        self._repeated += lines[repeated].tolist()
        block = block.where(~(empty | repeated))
        if len(block.lines):
            self._held.append(block)
        if len(self._held) > 2:
            self._keep(self._held.pop(0))

    def admit_short(self, line: int, n_fields: int) -> None:
        """Record a line with too few fields. It is refused unless it is a total or a footnote."""
        self._short[line] = n_fields
        if len(self._short) > MOST_FOOT_ROWS:
            raise self.ragged(line, n_fields)

    def ragged(self, line: int, n_fields: int) -> InputError:
        """Return the error for the first line with the wrong number of fields, which may be earlier."""
        line, n_fields = min([(line, n_fields), *self._short.items()])
        header = self._heading.header
        remedy = "Put quotes around a value that holds the separator"
        if n_fields < len(header.cells):
            remedy = "Check that the file was not cut short"
        return InputError(
            f"{self._raw.origin}, line {line}: it has {counted(n_fields, 'field')}, but the header on line "
            f"{header.line} has {len(header.cells)}. {remedy}, or correct the line. "
            "If the header or the separator is mistaken, set header_row or separator with --read."
        )

    def finish(self) -> None:
        """Add the last rows without totals and footnotes, name the columns, and note what was skipped."""
        raw = self._raw
        heading = self._heading
        totals, notes = self._foot()
        for line, n_fields in self._short.items():
            if line not in totals + notes:
                raise self.ragged(line, n_fields)
        for block in self._held:
            self._keep(block.where(~np.isin(block.lines, totals + notes)))
        chunks = list(raw.columns.values())
        raw.columns = {}
        used = sorted(self._used)
        names = raw.name_columns(self._headers[column] for column in used)
        raw.columns = {name: chunks[column] for name, column in zip(names, used, strict=True)}
        raw.may_end_in_totals = not totals
        raw.may_hold_subtotals = True
        raw.note_lines(
            f"The header is on {raw.unit} {heading.header.line}. Skipped the text above it",
            heading.above,
            warning=heading.above_like_rows,
        )
        raw.note_lines(
            "Set aside a row of units, or a second header, below the header", heading.units, warning=True
        )
        raw.note_lines("Skipped empty rows", self._empty)
        raw.note_lines("Skipped repeats of the header", self._repeated)
        raw.note_lines("Set aside totals at the foot", totals, warning=True)
        raw.note_lines("Set aside notes at the foot", notes, warning=True)
        unused = len(chunks) - len(used)
        if unused:
            raw.note(f"Skipped {counted(unused, 'column')} with no name and no values.")

    def _keep(self, block: _Block) -> None:
        for column, array in enumerate(block.arrays):
            if column not in self._used and not is_empty(array).all():
                self._used.add(column)
        self._raw.add(dict(zip(self._raw.columns, block.arrays, strict=True)), block.lines)

    def _is_header(self, column: int, array: pa.Array) -> np.ndarray:
        """Return a mask of the cells that repeat this column's header."""
        if not self._headers[column]:
            return is_empty(array)
        if array.type != TEXT:
            return np.zeros(len(array), bool)
        header = self._headers[column]
        return among(pc.utf8_trim_whitespace(array), [header, "\N{BYTE ORDER MARK}" + header])

    def _foot(self) -> tuple[list[int], list[int]]:
        """Return the lines of the totals, and the lines of the notes, with which the table ends."""
        rows = [row for block in self._held for row in block.last_rows()][-MOST_FOOT_ROWS:]
        if len(self._used) < 2:
            return [], []
        totals: list[int] = []
        notes: list[int] = []
        unsure: list[int] = []  # Rows of a word or two, which are notes only below a gap or a total.
        for row in reversed(rows[1:]):
            first = row.at(row.filled[0])
            if self._is_total(row):
                totals.append(row.line)
            elif len(row.filled) > (2 if len(self._used) > 4 or row.line in self._short else 1):
                break
            elif NOTE.match(first) or (" " in first and is_word(first)) or first.endswith(":"):
                unsure.append(row.line)
                if not NOTE.match(first) and row.line - 1 not in self._empty[-MOST_FOOT_ROWS:]:
                    continue
            else:
                break
            notes = notes + unsure
            unsure = []
        return sorted(totals), sorted(notes)

    def _is_total(self, row: TextRow) -> bool:
        """Return whether the row starts with a label such as Total, and otherwise holds values and blanks.

        A label that recurs in the last rows of its column is a level, and does not count.
        """
        words = [column for column in row.filled if is_word(row.at(column))]
        if not words or not all(TOTAL.fullmatch(row.at(column)) for column in words):
            return False
        column = (as_text(block.arrays[words[0]]) for block in self._held)
        uses = sum(among(pc.utf8_trim_whitespace(cells), [row.at(words[0])]).sum() for cells in column)
        return words[0] == row.filled[0] and uses == 1


def is_empty(array: pa.Array) -> np.ndarray:
    """Return a mask of the cells that are null or hold only white space."""
    if array.type != TEXT:
        return is_null(array)
    return ~as_mask(pc.greater(pc.binary_length(pc.utf8_trim_whitespace(array)), 0))
