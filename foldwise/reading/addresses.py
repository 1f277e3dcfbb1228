"""What a `source` names: files, or a database server. Nothing here reads a table."""

import glob
import hashlib
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from foldwise.core.errors import InputError
from foldwise.reading.redaction import SCHEME, VARIABLE, public_address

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
# Hidden files, Spark's _SUCCESS, and the lock file of an open workbook.
NOT_TABLES = (".", "_", "~$")

# From the SQL types of a server's columns to a condition that the server applies, if there is one.
RowFilter = Callable[[Mapping[str, str]], str | None]


def expanded(source: str, origin: str | None = None) -> str:
    """Return `source` with each `${VARIABLE}` replaced by its value. An error starts with `origin`."""

    def value(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            raise InputError(
                f"{origin or public_address(source)}: the environment variable {match[1]} is not set. "
                "Set it where foldwise runs."
            )
        return os.environ[match[1]]

    return VARIABLE.sub(value, source)


def is_server(source: str) -> bool:
    return bool(SCHEME.match(source) or SCHEME.match(expanded(source)))


def anchored(source: str, folder: str | Path) -> str:
    """`source` as an absolute path, taking a relative one to start in `folder`."""
    if SCHEME.match(source) or VARIABLE.match(source):
        return source
    return os.path.abspath(Path(folder, os.path.expanduser(source)))


def source_stem(source: str) -> str:
    """A word for the source, from which an experiment's default name is made."""
    if variable := VARIABLE.fullmatch(source):
        return variable[1].lower()
    is_address = SCHEME.match(source) or public_address(source) != source
    if is_address:
        return public_address(source).partition("?")[0].rstrip("/").rpartition("/")[2]
    path = Path(os.path.abspath(source))
    stem = Path(path.name.removesuffix(".gz")).stem
    return re.sub(r"[*?]", "", stem).strip("_-. ") or path.parent.name.strip("*")


def source_files(source: str) -> list[Path]:
    """The files that `source` names now, in order. There are none for a server or a missing file."""
    if is_server(source):
        return []
    path = Path(expanded(source)).expanduser()
    if path.is_dir():
        files = [file for file in path.rglob("*") if _is_shown(file, path) and file.is_file()]
        by_suffix = (
            [file for file in files if file.name.lower().endswith(ends)]
            for ends in (TABLE_SUFFIXES, OTHER_SUFFIXES)
        )
        return sorted(next(filter(None, by_suffix), []))
    if path.exists():
        return [path]
    # Brackets are common in names, as in data[1].csv, so only * and ? make a pattern.
    found = map(Path, glob.glob(str(path).replace("[", "[[]"), recursive=True))
    return sorted(file for file in found if file.is_file() and not file.name.startswith("~$"))


def would_be_read(file: Path, source: str) -> bool:
    """Whether a new table at `file` would become part of a source that is a folder or a pattern."""
    if is_server(source):
        return False
    file, path = file.resolve(), Path(expanded(source)).expanduser().resolve()
    if path.is_dir():
        return file.is_relative_to(path) and _is_shown(file, path)
    pattern = (
        re.escape(path.as_posix()).replace(r"\*\*/", "(.+/)?").replace(r"\*", "[^/]*").replace(r"\?", "[^/]")
    )
    return re.fullmatch(pattern, file.as_posix()) is not None


def _is_shown(file: Path, folder: Path) -> bool:
    return not any(part.startswith(NOT_TABLES) for part in file.relative_to(folder).parts)


def source_stamp(source: str) -> str | None:
    """A short text that changes when the source's files do. A server has none."""
    if is_server(source):
        return None
    states = []
    for file in source_files(source):
        # A database keeps its newest rows in a log beside it.
        for part in (file, Path(f"{file}-wal"), Path(f"{file}.wal")):
            with suppress(OSError):
                status = part.stat()
                if part == file or status.st_size:
                    states.append((str(part), status.st_size, status.st_mtime_ns, status.st_ino))
    return hashlib.sha256(ascii(states).encode()).hexdigest()[:16]
