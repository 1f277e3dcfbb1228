"""Recognises a table that R's `write.table` saved, whose header has no field for the row names."""

import re
from collections.abc import Sequence
from itertools import pairwise

from foldwise.core.data.roles import named_like_an_id
from foldwise.core.errors import InputError
from foldwise.reading.formats.header import TextRow

# By default R puts quotes around each name, and a space between them.
QUOTED_NAMES_BETWEEN_SPACES = re.compile(r'"[^"]*"(?: "[^"]*")+\s*')
FEWEST_NUMBERED_ROWS = 3
BEFORE_A_COMMA = re.compile(r"\W*\d+")
AFTER_A_COMMA = re.compile(r"(?:\d+|\d{3}\.\d+)\W*")


def has_row_names(
    header: TextRow, rows: Sequence[TextRow], first_line: str, separator: str, origin: str
) -> bool:
    """Return whether each of `rows` starts with a row name, for which `header` has no field.

    `first_line` is the first of the rows as it was written. Taking the wrong field for a row name would
    put every column under its neighbour's name, so a table that has another explanation is refused.
    """
    _refuse_a_padded_header(header, rows, origin)
    width = len(header.cells) + 1
    full_rows = [row.cells for row in rows if len(row.cells) == width]
    if 2 * len(full_rows) <= len(rows):
        return False
    columns = list(zip(*full_rows, strict=True))
    is_quoted = first_line.startswith('"')
    # If the first name is that of an id, the field that never repeats must be the second one too.
    fits_the_names = _never_repeats(columns[0]) and (
        not named_like_an_id(header.at(0)) or _never_repeats(columns[1])
    )
    if not any(columns[-1]):
        # Rows that end in a spare separator look the same as R's rows with a blank last column.
        has_bare_cells = first_line.count('"') < 2 * len(header.cells)
        return (
            is_quoted
            and _counts_from_one(columns[0])
            and has_bare_cells
            and not named_like_an_id(header.at(0))
        )
    may_be_split = separator == "," and not is_quoted and (", " in first_line or _has_split_numbers(columns))
    if fits_the_names and not may_be_split:
        return True
    if len(full_rows) < max(len(rows), 2):
        return False  # Only some lines are at fault, and the first of them is named when it is read.
    raise InputError(
        f"{origin}, line {rows[0].line}: it has {width} fields, as the lines below it do, but the header on "
        f"line {header.line} has {width - 1}. If the first field holds row names, as R writes them, start "
        "the header with a name for it. Otherwise add the missing name, or put quotes around the values "
        "that hold the separator."
    )


def _refuse_a_padded_header(header: TextRow, rows: Sequence[TextRow], origin: str) -> None:
    """Refuse R's table as a spreadsheet saves it again: the missing name has become a blank last one."""
    n_names = len(header.filled)
    is_padded = n_names < len(header.cells) and header.filled == list(range(n_names))
    if not is_padded or len(rows) < FEWEST_NUMBERED_ROWS or named_like_an_id(header.at(0)):
        return
    if all(row.at(n_names) for row in rows) and _counts_from_one([row.at(0) for row in rows]):
        raise InputError(
            f"{origin}, line {header.line}: the last column has no name, and the first, {header.at(0)!r}, "
            "only counts the rows. If those are row names, as R writes them, move each name one column to "
            "the right. Otherwise give the last column a name."
        )


def _counts_from_one(cells: Sequence[str]) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells, 1))


def _never_repeats(cells: Sequence[str]) -> bool:
    return all(cells) and len(set(cells)) == len(cells)


def _has_split_numbers(columns: Sequence[Sequence[str]]) -> bool:
    """Return whether two neighbouring columns could be the halves of numbers such as 1,5 or 1,200."""
    return any(
        all(map(BEFORE_A_COMMA.fullmatch, before)) and all(map(AFTER_A_COMMA.fullmatch, after))
        for before, after in pairwise(columns)
    )
