"""Tells from their names which files of a folder or a pattern are tables, on a disk or in a store."""

import re
from collections.abc import Collection
from pathlib import PurePath
from typing import TypeVar

TABLE_SUFFIXES = (
    *(
        f"{suffix}{packed}"
        for suffix in (".csv", ".tsv", ".json", ".jsonl", ".ndjson")
        for packed in ("", ".gz")
    ),
    *(".parquet", ".pq", ".xlsx", ".xlsm", ".xlsb", ".xls"),
)
# These count only in a folder with none of the above, where they are unlikely to be a README.
OTHER_SUFFIXES = (".txt", ".txt.gz", ".dat", ".tab", ".psv", ".duckdb", ".sqlite", ".db")
# These prefixes mark hidden files, Spark's _SUCCESS, and the lock file of an open workbook.
NOT_TABLES = (".", "_", "~$")

File = TypeVar("File", bound=PurePath)


def is_shown(file: PurePath, folder: PurePath) -> bool:
    """Return whether the file lies in the folder, and neither it nor a subfolder above it is hidden."""
    if not file.is_relative_to(folder):
        return False
    return not any(part.startswith(NOT_TABLES) for part in file.relative_to(folder).parts)


def tables_in(folder: PurePath, files: Collection[File]) -> list[File]:
    """Return those of a folder's files that are its tables, in order."""
    for suffixes in (TABLE_SUFFIXES, OTHER_SUFFIXES):
        tables = [file for file in files if file.name.lower().endswith(suffixes) and is_shown(file, folder)]
        if tables:
            return sorted(tables)
    return []


def as_glob(pattern: str) -> str:
    """Return the pattern with its brackets escaped, since they are common in names, as in data[1].csv."""
    return pattern.replace("[", "[[]")


def fits_pattern(file: PurePath, pattern: PurePath) -> bool:
    """Return whether a pattern with `*`, `**` or `?` names the file."""
    expression = re.escape(pattern.as_posix())
    expression = expression.replace(r"\*\*/", "(.+/)?").replace(r"\*", "[^/]*").replace(r"\?", "[^/]")
    return re.fullmatch(expression, file.as_posix()) is not None
