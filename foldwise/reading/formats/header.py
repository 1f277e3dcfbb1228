"""Finds the header among the first rows of a sheet or a delimited file, below any titles and notes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile, pairwise, takewhile

from foldwise.core.data.spellings import BLANK_WORDS, BLANKS, DASHES
from foldwise.core.errors import InputError

ROWS_SEARCHED = 200
MOST_DETAILS = 20
DETAIL = re.compile(r".*:|# .*")
# A rough test is enough to tell a number or a date from a name.
VALUE = re.compile(
    r"[^\w]*(?:[A-Z]{3} )?\d[\d\W]*(?:[eE][-+]?\d+|T[\d\W]+Z?| ?[A-Z]{3}| ?[AP]M)?"
    r"|\d\d?[- ][A-Za-z]{3}[- ]\d{2,4}"
)
YEAR = re.compile(r"(19|20)\d\d")
NO_NAME = frozenset({"", *BLANKS, *BLANK_WORDS, *DASHES})


@dataclass(frozen=True)
class TextRow:
    """One of the first or last rows of a file, as text, with its line number."""

    line: int
    cells: Sequence[str]  # They are stripped of white space.

    def at(self, column: int) -> str:
        """Return the cell in this column, or "" if the row is shorter."""
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def filled(self) -> list[int]:
        """Return the positions of the cells that are not empty."""
        return [column for column, cell in enumerate(self.cells) if cell]


@dataclass(frozen=True)
class Heading:
    """A table's header row, with the lines around it that are not data."""

    header: TextRow
    above: list[int]  # The lines of titles and notes.
    units: list[int]  # The line of units below the header, if there is one.
    above_like_rows: bool  # Some of what is skipped could be rows of the table.

    @property
    def last_line(self) -> int:
        return max([self.header.line, *self.units])


def is_value(cell: str) -> bool:
    """Return whether the cell looks like a number or a date."""
    return len(cell) < 60 and VALUE.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    """Return whether the cell could be a name, being neither a blank nor a number or a date."""
    return cell not in NO_NAME and not is_value(cell)


def find_heading(head: Sequence[TextRow], header_row: int | None, origin: str, unit: str) -> Heading:
    """Return the heading among the first rows of a file.

    `header_row` is the header's line, or 0 if there is no header, or None to detect it. `unit` is what
    error messages call a line.
    """
    rows = [row for row in head if any(row.cells)]
    if not rows:
        raise InputError(f"{origin}: it is empty. Check that the export finished.")
    if header_row == 0:
        names = [f"column_{number}" for number in range(1, max(len(row.cells) for row in rows) + 1)]
        return Heading(TextRow(0, names), [], [], False)
    layout = _Layout([row for row in rows if row.line > (header_row or 0)] or rows)
    if header_row is None:
        header = _best_header(rows, layout)
        if layout.is_data(header):
            raise InputError(
                f"{origin}, {unit} {header.line}: the table starts with values, not with column names. "
                "Add a line of names, or use --read header_row=0 to call the columns column_1, column_2 and "
                f"so on. If these values really are the names, set header_row to {header.line}."
            )
    else:
        given = [row for row in rows if row.line == header_row]
        if not given:
            raise InputError(
                f"{origin}: header_row is {header_row}, but no header starts on that {unit}. "
                f"Give the number of the {unit} that holds the column names, counted from 1."
            )
        header = given[0]
    below = rows[rows.index(header) + 1 :]
    units = [row.line for row in below[:1] if len(below) > 2 and layout.is_units(row, below[1:])]
    above = [row for row in rows if row.line < header.line]
    like_rows = header_row is None and any(layout.is_wide(row) and layout.has_values(row) for row in above)
    return Heading(header, [row.line for row in above], units, like_rows)


class _Layout:
    """Which columns the table uses and which hold values, judged from later rows that are past any title."""

    def __init__(self, rows: Sequence[TextRow]) -> None:
        later = rows[len(rows) // 3 :][-40:]
        self.used = {column for row in later for column in row.filled}
        self.of_values = set()
        for column in self.used:
            cells = [row.at(column) for row in later if row.at(column) not in NO_NAME]
            if cells and 2 * sum(map(is_value, cells)) >= len(cells):
                self.of_values.add(column)

    def is_wide(self, row: TextRow) -> bool:
        """Return whether the row spans the table. The first column may lack a name, as an index does."""
        filled = self.used.intersection(row.filled)
        return 2 * len(filled) > len(self.used) or filled == self.used - {min(self.used)} != set()

    def has_values(self, row: TextRow) -> bool:
        """Return whether the row has a number or a date in some column of values."""
        return any(is_value(row.at(column)) for column in self.of_values)

    def heads_values(self, row: TextRow) -> bool:
        """Return whether the row has a word in some column of values, as a header does."""
        return any(is_word(row.at(column)) for column in self.of_values)

    def names(self, row: TextRow) -> int:
        """Return the number of different words that the row has in the table's columns."""
        return len({row.at(column) for column in self.used if is_word(row.at(column))})

    def is_data(self, row: TextRow) -> bool:
        """Return whether a candidate header is a row of values.

        Years, dates or wavelengths in order are names.
        """
        cells = [row.at(column) for column in sorted(self.of_values) if row.at(column) not in NO_NAME]
        if not cells or not all(map(is_value, cells)) or (cells[0][0] in "<≤" and cells[-1][0] in ">≥"):
            return False
        if len(cells) > 1 and all(map(YEAR.fullmatch, cells)) and len(set(cells)) == len(cells):
            return False
        try:
            steps = [after - before for before, after in pairwise(map(float, cells))]
        except ValueError:
            return (
                len(set(cells)) < max(len(cells), 2) or len({re.sub(r"\d+", "0", cell) for cell in cells}) > 1
            )
        evenly_spaced = len(set(steps)) == 1 and steps[0] != 0 and (len(steps) > 1 or abs(steps[0]) == 1)
        return not (evenly_spaced or (len(steps) > 3 and (min(steps) > 0 or max(steps) < 0)))

    def is_units(self, row: TextRow, later: Sequence[TextRow]) -> bool:
        """Return whether the row has units, years or dashes over the value columns, and no known level."""
        years = [column for column in self.of_values if YEAR.fullmatch(row.at(column))]
        if len({row.at(column) for column in years}) == len(self.of_values) > 1:
            return not any(
                re.fullmatch(r"[12]\d{3}", other.at(column)) for column in years for other in later
            )
        if all(cell in DASHES for cell in row.cells if cell):
            return True
        n_words = sum(is_word(row.at(column)) for column in self.of_values)
        others = [column for column in row.filled if column not in self.of_values and is_word(row.at(column))]
        recurs = any(row.at(column) == other.at(column) for column in others for other in later)
        bracketed = all(cell[0] in "([" for cell in row.cells if is_word(cell))
        return (
            n_words >= (1 if bracketed else 2)
            and 2 * n_words > len(others)
            and not recurs
            and not self.has_values(row)
        )


def _best_header(rows: Sequence[TextRow], layout: _Layout) -> TextRow:
    """Return the first row with the most names, among the wide rows that come before the values."""
    wide = [row for row in rows if layout.is_wide(row)] or rows
    after_a_gap = {row.line for before, row in pairwise(rows) if row.line > before.line + 1}
    # Details of the export, such as its date, can pass for a narrow table. The header follows a gap.
    for number, row in enumerate(wide[1:MOST_DETAILS], 1):
        is_new_header = (
            layout.names(row) == len(layout.used) and layout.heads_values(row) and row.cells != wide[0].cells
        )
        if is_new_header and row.line in after_a_gap and 2 * number < len(wide):
            wide = wide[number:]
            break
    after_details = dropwhile(
        lambda row: DETAIL.fullmatch(row.at(row.filled[0])) and len(row.filled) <= 2, wide
    )
    wide = list(after_details) or wide
    before_values = takewhile(lambda row: not layout.has_values(row), wide)
    candidates = filter(layout.heads_values, before_values)
    return max(candidates, key=layout.names, default=wide[0])
