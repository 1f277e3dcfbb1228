"""Reads one sheet of an Excel workbook as cells."""

import datetime
import io
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from foldwise.core.data.roles import matching_names, name_key
from foldwise.core.errors import InputError, suggestion
from foldwise.core.experiment import ReadOptions
from foldwise.reading.arrays import from_values, value_as_text
from foldwise.reading.formats.body import TableBody
from foldwise.reading.formats.header import ROWS_SEARCHED, TextRow, find_heading
from foldwise.reading.raw_table import RawTable, rows_in_a_batch

MOST_UNPACKED_BYTES = 256 * 2**20
# The reader allocates the whole rectangle, however few of its cells are filled.
MOST_CELLS_SPANNED = 20_000_000
FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s(?:[^>]*?\s)?r=["']([A-Z]+)(\d+)["'][^>]*(?<!/)>""")


def read_workbook(path: Path, raw: RawTable, read: ReadOptions, needed: Collection[str]) -> None:
    """Read one sheet into `raw`: `read.sheet`, or else the only one that has the `needed` columns."""
    try:
        if zipfile.is_zipfile(path):
            _check_size(path, raw.origin)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            name = _choose_sheet(book, raw.origin, read, needed)
            raw.note(f"Read the sheet {name!r}.", warning=read.sheet is None and len(book.sheet_names) > 1)
            if len(book.sheet_names) > 1:
                raw.origin += f", sheet {name!r}"
            _read_sheet(book.get_sheet_by_name(name), raw, read, _EarlyDates(path, name))
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise InputError(
            f"{raw.origin}: it cannot be read as a workbook ({error}). "
            "Save it again as xlsx or CSV, without a password."
        ) from None


def _check_size(path: Path, origin: str) -> None:
    """Refuse a workbook that is encrypted, or that would take too much memory to read."""
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        size = sum(member.file_size for member in members)
        if size > MOST_UNPACKED_BYTES:
            raise InputError(
                f"{origin}: the workbook unpacks to {size / 2**20:,.0f} MB, and the limit is "
                f"{MOST_UNPACKED_BYTES // 2**20} MB. Save the sheet as CSV or Parquet."
            )
        if any(member.flag_bits & 1 for member in members):
            raise zipfile.BadZipFile("it is encrypted")
        # Reading each member to its end also proves that its stated size is true.
        for member in members:
            with archive.open(member) as part:
                letters, last_row = _last_cell(part)
            width = sum(26**place * (letter - ord("@")) for place, letter in enumerate(reversed(letters)))
            if width * last_row > MOST_CELLS_SPANNED:
                raise InputError(
                    f"{origin}: a sheet reaches to column {letters.decode()} and row {last_row:,}, "
                    f"and the limit is {MOST_CELLS_SPANNED:,} cells. "
                    "Clear stray cells far from the table, or save it as CSV."
                )


def _last_cell(part: IO[bytes]) -> tuple[bytes, int]:
    """Return the letters of the last filled column, and the last filled row, in a sheet's XML."""
    letters = {b""}
    last_row = 0
    tail = b""
    while block := part.read(2**22):
        found = FILLED_CELL.findall(tail + block)
        if found:
            columns, rows = zip(*found, strict=True)
            letters.update(columns)
            last_row = max(last_row, *(int(row[:12]) for row in set(rows)))
        tail = block[-500:]
    return max(letters, key=lambda column: (len(column), column))[:8], last_row


def _choose_sheet(book: CalamineWorkbook, origin: str, read: ReadOptions, needed: Collection[str]) -> str:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if read.sheet is not None:
        matching = matching_names(read.sheet, names)
        if matching:
            return matching[0]
        if read.sheet.isdecimal() and 1 <= int(read.sheet) <= len(names):
            return names[int(read.sheet) - 1]
        raise InputError(f"{origin}: there is no sheet {read.sheet!r}. {suggestion(read.sheet, names)}")
    names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible] or names
    if len(names) == 1:
        return names[0]
    heads = {
        name: [row for row in _first_rows(book.get_sheet_by_name(name), 0) if row.filled] for name in names
    }
    keys = set(map(name_key, needed))
    tables = [name for name in names if sum(len(row.filled) > 1 for row in heads[name]) > 1]
    matching = [name for name in tables if any(keys <= set(map(name_key, row.cells)) for row in heads[name])]
    choices = matching or tables or [name for name in names if heads[name]] or names[:1]
    if len(choices) != 1:
        raise InputError(
            f"{origin}: several sheets could hold the table: {', '.join(map(repr, choices))}. "
            "Choose one with --read sheet=NAME."
        )
    return choices[0]


def _rows(sheet: CalamineSheet) -> Iterator[list[Any]]:
    """Yield the sheet's rows from its first. A cell merged down a column fills each row that it covers."""
    if sheet.start is None:
        return
    merged: dict[int, list[tuple[int, int]]] = {}
    for (top, column), (bottom, right) in sheet.merged_cell_ranges or ():
        if column == right and 0 <= column - sheet.start[1] < sheet.width:
            merged.setdefault(top, []).append((column - sheet.start[1], bottom))
    covering: list[tuple[int, int, Any]] = []
    for number, row in enumerate(sheet.iter_rows()):
        covering = [(column, bottom, value) for column, bottom, value in covering if bottom >= number]
        for column, _, value in covering:
            row[column] = value
        covering += [(column, bottom, row[column]) for column, bottom in merged.get(number, ())]
        yield row


def _first_rows(sheet: CalamineSheet, header_row: int) -> list[TextRow]:
    """Return the sheet's first rows as text, among which the header is sought."""
    count = ROWS_SEARCHED + max(header_row, sheet.start[0] if sheet.start else 0)
    rows = enumerate(islice(_rows(sheet), count), 1)
    return [TextRow(line, [_cell_text(value) for value in row]) for line, row in rows]


def _cell_text(value: Any) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else value_as_text(value).strip()


def _read_sheet(sheet: CalamineSheet, raw: RawTable, read: ReadOptions, early: "_EarlyDates") -> None:
    heading = find_heading(_first_rows(sheet, read.header_row or 0), read.header_row, raw.origin, raw.unit)
    body = TableBody(raw, heading, sheet.width)
    line = heading.last_line
    rows = islice(_rows(sheet), line, None)
    while block := list(islice(rows, max(rows_in_a_batch(sheet.width) // 4, 100))):
        columns = [
            [None if value == "" else value for value in column] for column in zip(*block, strict=True)
        ]
        for number, column in enumerate(columns):
            if datetime.time in set(map(type, column)):
                early.restore(column, line, number + (sheet.start or (0, 0))[1])
        body.add(list(map(from_values, columns)), line + 1 + np.arange(len(block)))
        line += len(block)
    body.finish()
    if early.lost:
        raw.note(
            "A column holds times of day that may really be dates before 1900 (or 1904, from an old Mac). "
            "Such dates cannot be read from an xls file. Save it as xlsx or CSV.",
            warning=True,
        )


class _EarlyDates:
    """Recovers the dates before a workbook's first day, which the reader gives as mere times of day.

    They are stored as negative numbers, and the reader shows those in a copy that has no styles.
    """

    def __init__(self, path: Path, sheet: str) -> None:
        self._path = path
        self._sheet = sheet
        self.lost = False

    def restore(self, values: list[Any], first_row: int, column: int) -> None:
        """Replace, in place, each time of day in `values` that is really an early date.

        An xls file does not allow this, so `lost` is set if it may hold such dates.
        """
        times = [row for row, value in enumerate(values) if type(value) is datetime.time]
        if not zipfile.is_zipfile(self._path):
            has_dates = any(isinstance(value, datetime.date) for value in values)
            self.lost |= has_dates or all(values[row] == datetime.time() for row in times)
            return
        epoch, numbers = self._stored
        for row in times:
            days = numbers[first_row + row][column]
            if isinstance(days, int | float) and -690_000 < days < 0:
                values[row] = epoch + datetime.timedelta(seconds=round(days * 86_400))

    @cached_property
    def _stored(self) -> tuple[datetime.datetime, list[list[Any]]]:
        """Return the date from which the workbook counts days, and the sheet's cells without their styles."""
        copy = io.BytesIO()
        epoch = datetime.datetime(1899, 12, 30)
        with zipfile.ZipFile(self._path) as archive, zipfile.ZipFile(copy, "w") as unstyled:
            for name in archive.namelist():
                if Path(name).stem != "styles":
                    part = archive.read(name)
                    unstyled.writestr(name, part)
                    if Path(name).stem == "workbook" and re.search(rb"date1904=.(1|true)", part):
                        epoch = datetime.datetime(1904, 1, 1)
        copy.seek(0)
        with CalamineWorkbook.from_filelike(copy) as book:
            return epoch, book.get_sheet_by_name(self._sheet).to_python(skip_empty_area=False)
