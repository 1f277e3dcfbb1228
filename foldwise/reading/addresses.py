"""Tells what a `source` names: local files, files in a store, or a database server. It reads no table."""

import glob
import hashlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from urllib.parse import quote, unquote

from foldwise.core.errors import InputError
from foldwise.core.file_names import as_glob, fits_pattern, is_shown, tables_in
from foldwise.core.redaction import FILE_ADDRESS, MASK, SCHEME, VARIABLE, is_store_scheme, public_address
from foldwise.reading.variables import expanded

# A RowFilter takes the SQL types of a server's columns, and returns a condition for the server, or None.
RowFilter = Callable[[Mapping[str, str]], str | None]


def is_server(source: str) -> bool:
    """Return whether the source is the address of a database server or of a store, and so no local file."""
    address = source if SCHEME.match(source) else expanded(source)
    return bool(SCHEME.match(address)) and not FILE_ADDRESS.fullmatch(address)


def is_store(source: str) -> bool:
    """Return whether the source names files that fsspec reaches, as in an object store or on the web."""
    return is_server(source) and is_store_scheme(source if SCHEME.match(source) else expanded(source))


def local_path(source: str) -> Path:
    """Return the path of a local source, which may be written as an address such as sqlite:///sales.db."""
    text = expanded(source)
    address = FILE_ADDRESS.fullmatch(text)
    return Path(unquote(address["path"]) if address else text).expanduser()


def anchored(source: str, folder: str | Path) -> str:
    """Return `source` with a relative path made absolute, starting from `folder`.

    A remote address, or a source that starts with a variable, is returned unchanged.
    """
    address = FILE_ADDRESS.fullmatch(source)
    if address and not address["path"].startswith(("/", "~", "${")):
        return f"{address['scheme']}{quote(os.path.abspath(folder))}/{address['path']}"
    if SCHEME.match(source) or VARIABLE.match(source):
        return source
    return os.path.abspath(Path(folder, os.path.expanduser(source)))


def source_stem(source: str) -> str:
    """Return a short name for the source, from which an experiment's default name is made."""
    variable = VARIABLE.fullmatch(source)
    if variable:
        return variable[1].lower()
    if is_store_scheme(source) or FILE_ADDRESS.fullmatch(source):
        source = re.sub(r"\?(\*{3}|\w+=.*)$", "", public_address(source)).replace(f"{MASK}@", "")
    elif SCHEME.match(source) or public_address(source) != source:
        return public_address(source).partition("?")[0].rstrip("/").rpartition("/")[2]
    path = Path(os.path.abspath(source))
    stem = Path(path.name.removesuffix(".gz")).stem
    return re.sub(r"[*?]", "", stem).strip("_-. ") or path.parent.name.strip("*")


def source_files(source: str) -> list[Path]:
    """Return the local files that `source` names now, sorted. A server or a missing file has none."""
    if is_server(source):
        return []
    path = local_path(source)
    if path.is_dir():
        return tables_in(path, [file for file in path.rglob("*") if is_shown(file, path) and file.is_file()])
    if path.exists():
        return [path]
    found = map(Path, glob.glob(as_glob(str(path)), recursive=True))
    return sorted(file for file in found if file.is_file() and not file.name.startswith("~$"))


def is_absent(source: str) -> bool:
    """Return whether the source names files, and there are none yet. A database is never absent."""
    if is_store(source):
        from foldwise.reading.remote_files import RemoteFiles

        # Reading a store that is out of reach will say so.
        with suppress(InputError):
            return not RemoteFiles(source).listing()
    return not (is_server(source) or source_files(source))


def would_be_read(file: Path, source: str) -> bool:
    """Return whether a new table at `file` would become part of a source that is a folder or a pattern."""
    if is_server(source):
        return False
    path = local_path(source).resolve()
    return is_shown(file.resolve(), path) if path.is_dir() else fits_pattern(file.resolve(), path)


def source_stamp(source: str) -> str | None:
    """Return a short text that changes when the source's files do.

    A database server has none, and neither has a store that does not tell when a file changed.
    """
    if is_store(source):
        from foldwise.reading.remote_files import RemoteFiles

        states = RemoteFiles(source).states()
        return None if states is None else _stamp([public_address(expanded(source)), *states])
    return None if is_server(source) else _stamp(_local_states(source))


def last_written(source: object) -> datetime:
    """Return the local time at which the source's files were last written. Without any, it is the present."""
    is_local = isinstance(source, str) and not is_store(source)
    times = [state[2] / 1e9 for state in _local_states(str(source))] if is_local else []
    return datetime.fromtimestamp(max(times)) if times else datetime.now()


def _local_states(source: str) -> list[tuple[str, int, int, int, int]]:
    """Return the path, size, modification time, change time and inode of each of the source's files."""
    states = []
    for file in source_files(source):
        # A database keeps its newest rows in a log beside it.
        for part in (file, Path(f"{file}-wal"), Path(f"{file}.wal")):
            with suppress(OSError):
                status = part.stat()
                if part == file or status.st_size:
                    # A copy such as `cp -p` sets the modification time, but cannot set the change time.
                    # SQLite renews the change time of its log whenever root opens the database.
                    changed = status.st_ctime_ns if part == file else 0
                    states.append((str(part), status.st_size, status.st_mtime_ns, changed, status.st_ino))
    return states


def _stamp(states: Sequence[object]) -> str:
    return hashlib.sha256(ascii(states).encode()).hexdigest()[:16]
