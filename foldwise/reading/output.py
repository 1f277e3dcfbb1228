"""Writes a table as CSV, Parquet or a workbook: streamed, all or nothing, and never over an input."""

import gzip
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from foldwise.core.errors import InputError
from foldwise.core.redaction import public_address
from foldwise.reading.addresses import source_files, would_be_read
from foldwise.reading.arrays import SMALLEST_LONG_INTEGER, TEXT, as_text, from_arrow, matches, text_bytes
from foldwise.reading.atomic import replacing

MOST_SHEET_ROWS = 1_048_576
MOST_SHEET_COLUMNS = 16_384
LONGEST_SHEET_TEXT = 32_767
# A spreadsheet would run such text as a formula. A signed number, or a sign alone, is harmless.
FORMULA = r"^\s*[-=+@]|^[\t\r]"
SIGNS_OR_NUMBER = r"^[-+]+$|^[-+]?[\d.,]+(?:[eE][-+]?\d+)?%?$"


def write_table(
    batches: Iterable[pd.DataFrame],
    path: str | Path,
    *,
    inputs: Iterable[str | Path] = (),
    shown_as: str | None = None,
) -> int:
    """Write the rows to `path`, in the format that its name gives, and return how many there were.

    `inputs` are sources, whether files, folders or patterns, that must not be overwritten. Where `path`
    is a temporary file, `shown_as` is what the messages call it.
    """
    path = Path(path)
    origin = shown_as or str(path)
    write = _writer(path, origin)
    refuse_to_replace(path, inputs)
    n_rows = 0

    def tables() -> Iterator[pa.Table]:
        nonlocal n_rows
        for frame in batches:
            n_rows += len(frame)
            yield _as_arrow(frame)

    rest = tables()
    first = next(rest, None)
    if first is None:
        raise InputError(f"{origin}: there are no rows to write.")
    try:
        with replacing(path.resolve()) as draft:
            write(first.schema, (table.cast(first.schema) for table in chain([first], rest)), draft)
    except OSError as error:
        raise InputError(
            f"{origin}: it cannot be written ({error.strerror or error}). "
            "Close it if it is open, and check the folder and the free space."
        ) from None
    return n_rows


def refuse_to_replace(path: Path, inputs: Iterable[str | Path]) -> None:
    """Raise if writing `path` would overwrite one of the `inputs`, or add a file to one."""
    for source in map(str, inputs):
        try:
            files = source_files(source)
            would_join = would_be_read(path, source)
        except InputError:  # The source may use a variable that is not set here.
            continue
        if path.exists() and any(map(path.samefile, files)):
            raise InputError(
                f"{path}: it is an input, and would be overwritten. Choose another name for the output."
            )
        if would_join:
            raise InputError(
                f"{path}: next time it would be read as part of the input {public_address(source)}. "
                "Write it elsewhere."
            )


def _writer(path: Path, origin: str) -> Callable[[pa.Schema, Iterable[pa.Table], Path], None]:
    writers = {
        ".csv": _write_text,
        ".csv.gz": _write_text,
        ".tsv": _write_text,
        ".parquet": _write_parquet,
        ".xlsx": _write_workbook,
    }
    for ending, write in writers.items():
        if path.name.lower().endswith(ending):
            return write
    raise InputError(
        f"{origin}: the name must end in .csv, .csv.gz, .tsv, .parquet or .xlsx, to give the format."
    )


def _as_arrow(frame: pd.DataFrame) -> pa.Table:
    arrays = []
    for _, column in frame.items():
        array = pa.array(column, from_pandas=True)
        if pa.types.is_dictionary(array.type):
            array = array.cast(array.type.value_type)
        # A column of text that starts with a batch of blanks has no type yet.
        arrays.append(array.cast(TEXT) if array.type in (pa.null(), pa.string()) else array)
    return pa.table(arrays, names=list(map(str, frame.columns)))


def _write_parquet(schema: pa.Schema, tables: Iterable[pa.Table], path: Path) -> None:
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for table in tables:
            writer.write_table(table)


def _write_text(schema: pa.Schema, tables: Iterable[pa.Table], path: Path) -> None:
    """Write CSV or TSV, with an apostrophe before any text that a spreadsheet would run as a formula."""
    separator = pa.scalar("\t" if path.suffix.lower() == ".tsv" else ",", TEXT)
    quote = pa.scalar('"', TEXT)
    apostrophe = pa.scalar("'", TEXT)
    nothing = pa.scalar("", TEXT)
    line_end = pa.scalar("\n", TEXT)

    def fields(array: pa.Array) -> pa.Array:
        array = from_arrow(array)
        text = as_text(array).fill_null("")
        if array.type != TEXT:
            return text
        formula = matches(text, FORMULA) & ~matches(text, SIGNS_OR_NUMBER)
        text = pc.if_else(formula, pc.binary_join_element_wise(apostrophe, text, nothing), text)
        in_quotes = pc.binary_join_element_wise(quote, pc.replace_substring(text, '"', '""'), quote, nothing)
        return pc.if_else(matches(text, '[,;"\t\r\n]'), in_quotes, text)

    header = [pa.array([name]) for name in schema.names]
    with gzip.open(path, "wb", 6) if path.suffix.lower() == ".gz" else path.open("wb") as file:
        for columns in chain([header], (table.columns for table in tables)):
            lines = pc.binary_join_element_wise(*map(fields, columns), separator)
            file.write(text_bytes(pc.binary_join_element_wise(lines, nothing, line_end)))


def _write_workbook(schema: pa.Schema, tables: Iterable[pa.Table], path: Path) -> None:
    import xlsxwriter

    def refuse(what: str) -> InputError:
        return InputError(f"{path.name}: a sheet holds at most {what}. Write CSV or Parquet instead.")

    def write_text(sheet: Any, row: int, column: int, text: str, *_: Any) -> int:
        if len(text) > LONGEST_SHEET_TEXT:
            raise refuse(f"{LONGEST_SHEET_TEXT:,} characters in a cell")
        return sheet.write_string(row, column, text)

    def write_whole(sheet: Any, row: int, column: int, number: int, *_: Any) -> int | None:
        # A spreadsheet keeps 15 digits.
        return sheet.write_string(row, column, str(number)) if abs(number) >= SMALLEST_LONG_INTEGER else None

    if len(schema) > MOST_SHEET_COLUMNS:
        raise refuse(f"{MOST_SHEET_COLUMNS:,} columns")
    settings = {
        "default_date_format": "yyyy-mm-dd hh:mm:ss",
        "remove_timezone": True,
        "nan_inf_to_errors": True,
    }
    try:
        with xlsxwriter.Workbook(path, settings | {"constant_memory": True, "tmpdir": path.parent}) as book:
            sheet = book.add_worksheet()
            sheet.add_write_handler(str, write_text)
            sheet.add_write_handler(int, write_whole)
            sheet.freeze_panes(1, 0)
            sheet.set_column(0, len(schema) - 1, 19)
            sheet.write_row(0, 0, schema.names)
            n_written = 1
            for table in tables:
                if n_written + table.num_rows > MOST_SHEET_ROWS:
                    raise refuse(f"{MOST_SHEET_ROWS:,} rows")
                for row in zip(*(column.to_pylist() for column in table.columns), strict=True):
                    sheet.write_row(n_written, 0, row)
                    n_written += 1
    except xlsxwriter.exceptions.FileCreateError as error:
        raise OSError(str(error)) from error
