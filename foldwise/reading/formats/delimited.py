"""Reads delimited text as cells, and accounts for every line."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from foldwise.core.errors import InputError
from foldwise.core.experiment import ReadOptions
from foldwise.reading.arrays import TEXT, from_arrow, text_bytes
from foldwise.reading.formats.body import TableBody, is_empty
from foldwise.reading.formats.decoding import open_table_text
from foldwise.reading.formats.header import ROWS_SEARCHED, TextRow, find_heading
from foldwise.reading.formats.row_names import QUOTED_NAMES_BETWEEN_SPACES, has_row_names
from foldwise.reading.raw_table import RawTable, check_width

BLOCK = 2**23
LONGEST_LINE = 2**24
SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma"}
SEPARATOR_NAMES = {name: separator for separator, name in SEPARATORS.items()} | {
    "\\t": "\t",
    "pipe": "|",
    "space": " ",
}
SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[\s,;]*', re.IGNORECASE)
# This matches a separator left inside a field, other than a comma between digits or before a space.
UNSPLIT = re.compile(r"[\t;|]|(?<!\d),(?! )|,(?![\d ])")
# This matches HTML or XML, but not a first column called <5 years or <DATE>.
MARKUP = re.compile(r"(?is)<(?:[!?]|html\b|[a-z][^<>,;\t]*>[ \n]*<|[a-z][^\n]*?(?:</|xmlns))")
NUMBER_WITH_COMMA = re.compile(r"\s*(-?\d+(,\d+)?)?\s*")

csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))


class _Lines:
    """A file's lines, counted, with a way to put some back."""

    def __init__(self, file: IO[str], origin: str) -> None:
        self.origin = origin
        self.taken = 0
        self._file = file
        self._back = io.StringIO()

    def __iter__(self) -> Iterator[str]:
        while line := self._back.readline() or self._rest_of_line():
            self.taken += 1
            yield line

    def block(self) -> str:
        """Return a block of whole lines, which the caller must either count as taken or put back."""
        text = self._back.read() + self._file.read(BLOCK)
        return text + self._rest_of_line()

    def put_back(self, text: str) -> None:
        self._back = io.StringIO(text + self._back.read())

    def _rest_of_line(self) -> str:
        line = self._file.readline(LONGEST_LINE)
        if len(line) == LONGEST_LINE:
            raise InputError(
                f"{self.origin}: a line is longer than the limit of 16 MB. Check that it is a table."
            )
        return line


def read_delimited(path: Path, raw: RawTable, read: ReadOptions) -> None:
    raw.unit = "line"
    with open_table_text(path, read.encoding, raw) as file:
        lines = _Lines(file, raw.origin)
        head = _first_lines(lines, ROWS_SEARCHED + (read.header_row or 0))
        declared = SEPARATOR_LINE.fullmatch(head[0]) if head else None
        if declared:
            del head[0]
        separator = raw.separator = _given_separator(read.separator) or (
            declared[1] if declared else _detected_separator(head)
        )
        lines.taken = bool(declared)
        lines.put_back("".join(head))
        rows = _first_rows(head, separator, lines.taken)
        check_width(max((len(row.filled) for row in rows), default=0), raw.origin)
        heading = find_heading(rows, read.header_row, raw.origin, raw.unit)
        # Passing over titles line by line forgives a stray quote in one of them.
        for _ in islice(lines, max(heading.header.line - 1 - lines.taken, 0)):
            pass
        for line, _ in _records(lines, separator) if heading.header.line else ():
            if line >= heading.last_line:
                break
        body_rows = [row for row in rows if row.line > heading.last_line and any(row.cells)]
        if body_rows and heading.header.line:
            first_line = head[body_rows[0].line - 1 - bool(declared)]
            if has_row_names(heading.header, body_rows, first_line, separator, raw.origin):
                heading = replace(heading, header=TextRow(heading.header.line, ["", *heading.header.cells]))
                raw.note(
                    "The header is one field short, so the first field of each line is read as a row name, "
                    "as R writes it. If the header lacks another name, add it.",
                    # Only R's own quotes make it certain.
                    warning=not first_line.startswith('"'),
                )
        width_counts = Counter(len(row.cells) for row in body_rows)
        header_width = len(heading.header.cells)
        # The header, or else all the rows, may end in spare separators.
        usual_width = max(
            width_counts, key=lambda width: (width_counts[width], width == header_width), default=header_width
        )
        usual_width = (
            usual_width
            if usual_width > heading.header.filled[-1] and width_counts[usual_width] > 1
            else header_width
        )
        body = TableBody(raw, heading, header_width)
        _read_body(lines, separator, body, header_width, usual_width)
        encoding = file.encoding.removesuffix("-sig")
    raw.note(f"Read as {encoding} text, with {SEPARATORS.get(separator, repr(separator))} as the separator.")
    body.finish()


def _first_lines(lines: _Lines, count: int) -> list[str]:
    """Return the first `count` lines, or fewer if they are very long. Refuse binary data, PDF and markup."""
    head = []
    size = 0
    for line in islice(lines, count):
        head.append(line)
        size += len(line)
        if size > BLOCK and len(head) > count - ROWS_SEARCHED + 5:
            break
    if not head:
        return head
    is_binary = head[0].count("\0") > 1 or sum("\0" in line for line in head[:5]) > 3
    if is_binary or head[0].startswith("%PDF-") or MARKUP.match("".join(head[:5])):
        raise InputError(
            f"{lines.origin}: it is not a table of text. Save it as CSV, xlsx, Parquet or JSON. "
            "If it is UTF-16 with no byte-order mark, add --read encoding=utf-16-le."
        )
    return head


def _given_separator(separator: str | None) -> str | None:
    """Return the character that `read.separator` gives or names, or None if it is not set."""
    if separator is not None:
        separator = SEPARATOR_NAMES.get(separator.lower(), separator)
        if len(separator) != 1 or not separator.isascii() or separator in '"\n\r\0':
            raise InputError(
                f"read.separator is {separator!r}, but should be one character, or the word tab."
            )
    return separator


def _first_rows(head: list[str], separator: str, lines_before: int = 0) -> list[TextRow]:
    """Return the lines parsed into rows, each with the number of the line on which it starts."""
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    rows = []
    start = 1
    for fields in reader:
        rows.append(TextRow(lines_before + start, [field.strip() for field in fields]))
        start = reader.line_num + 1
    return rows


def _detected_separator(head: list[str]) -> str:
    """Return the separator under which most lines make a table, with fewest other separators in its cells.

    No library's sniffer is safe here. Those of DuckDB and Python split `1,5;2,5` at the commas, and
    CleverCSV splits a comma-separated file at the bars of a column such as `a|b|c|d`.
    """

    def tidiness(separator: str) -> float:
        rows = [row.cells if any(row.cells) else () for row in _first_rows(head, separator)]
        widths = Counter(len(row) for row in rows if row)
        width = max(widths, key=lambda width: (widths[width] * min(width, 3), width), default=0)
        if width < 2 or widths[width] < min(2, widths.total()):
            return 0
        shares = {
            number: sum(not UNSPLIT.search(cell) for cell in row) / width
            for number, row in enumerate(rows)
            if len(row) == width
        }
        # Lists such as a|b|c in every row make a table too, but an untidy one that starts below the header.
        first = min(shares)
        return sum(shares.values()) * (0.4 if first and rows[first - 1] and shares[first] < 1 else 1)

    if head and QUOTED_NAMES_BETWEEN_SPACES.fullmatch(head[0]):
        return " "
    if (
        len(head) > 1
        and "," not in head[0]
        and head[1].strip()
        and all(map(NUMBER_WITH_COMMA.fullmatch, head[1:]))
    ):
        return next((separator for separator in "\t|" if separator in head[0]), ";")  # It has one column.
    scores = {separator: tidiness(separator) for separator in SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] else max(",;\t|", key="".join(head[:1]).count)


def _records(lines: _Lines, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of the line on which each record starts, and the record's fields."""
    taken: list[str] = []

    def recorded() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line
        taken.append("")  # Within a record, only an open quote reads past the last line.

    def parse(text: Iterable[str], strict: bool) -> Iterator[list[str]]:
        return csv.reader(text, delimiter=separator, skipinitialspace=True, strict=strict)

    start = lines.taken + 1
    try:
        for fields in parse(recorded(), strict=False):
            if len(taken) > 1:
                # A stray quote would swallow the lines up to the next one, and leave a well-formed row.
                next(parse(taken, strict=True))
            yield start, fields
            start = lines.taken + 1
            taken.clear()
    except csv.Error:
        raise InputError(
            f"{lines.origin}, line {start}: a quote opens here and is not closed at the end of its field. "
            "Close it, or write a quote inside a quoted value twice."
        ) from None


def _read_body(lines: _Lines, separator: str, body: TableBody, named: int, usual: int) -> None:
    """Add the remaining lines to `body`. The header has `named` fields, and most rows have `usual`."""
    while block := lines.block():
        n_lines = block.count("\n") + (not block.endswith("\n"))
        arrays = _parse_regular_block(block, n_lines, separator, usual)
        if arrays and all(is_empty(array).all() for array in arrays[named:]):
            padding = [pa.nulls(n_lines, TEXT)] * (named - usual)
            body.add(arrays[:named] + padding, lines.taken + 1 + np.arange(n_lines))
            lines.taken += n_lines
            continue
        lines.put_back(block)
        end = lines.taken + n_lines
        starts = []
        rows = []
        for start, fields in _records(lines, separator):
            if len(fields) != named:
                _check_fields(fields, start, body, named, usual)
                fields = list(islice(chain(fields, [""] * named), named))
            starts.append(start)
            rows.append(fields)
            if lines.taken >= end:
                break
        columns = zip(*rows, strict=True)
        body.add([pa.array([cell or None for cell in column], TEXT) for column in columns], np.array(starts))


def _check_fields(fields: list[str], line: int, body: TableBody, named: int, usual: int) -> None:
    """Check a line whose number of fields differs from the header's.

    An empty line passes, as does one of the usual width with nothing in any spare field. Any other long
    line is refused, and a short one is recorded, since it may be a footnote.
    """
    if not "".join(fields).strip() or (len(fields) == usual and not "".join(fields[named:]).strip()):
        return
    if len(fields) > named:
        raise body.ragged(line, len(fields))
    body.admit_short(line, len(fields))


def _parse_regular_block(block: str, n_lines: int, separator: str, width: int) -> list[pa.Array] | None:
    """Return the block's columns if every line is one row of `width` fields, or else None.

    This is the fast path, which uses Arrow's parser.
    """
    if '"' in block and (f'{separator} "' in block or '  "' in block or '\n "' in block or block[0] == " "):
        return None
    data = (block if block.endswith("\n") else block + "\n").encode()
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, TEXT),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows != n_lines:
        return None
    arrays = list(map(from_arrow, table.columns))
    return None if b"\n" in text_bytes(arrays[-1][-1:]) else arrays
