"""Reads a source as untyped cells: one file of any format, several of one layout, or a server's table."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path, PurePath, PurePosixPath

from foldwise.core.data.roles import matching_names
from foldwise.core.errors import InputError, suggestion
from foldwise.core.experiment import ReadOptions
from foldwise.core.redaction import public_address, redacted
from foldwise.reading.addresses import RowFilter, is_server, is_store, local_path, source_files
from foldwise.reading.formats.delimited import read_delimited
from foldwise.reading.formats.frames import read_parquet
from foldwise.reading.formats.json_records import read_json
from foldwise.reading.formats.workbooks import read_workbook
from foldwise.reading.raw_table import RawTable
from foldwise.reading.spool import Spool
from foldwise.reading.variables import expanded


def read_source(
    source: str,
    read: ReadOptions,
    spool: Spool,
    needed: Collection[str] = (),
    row_filter: RowFilter | None = None,
) -> RawTable:
    """Return the cells of a file, a folder, a pattern, an object store or a database's table.

    `needed` names columns that the table is known to have, which tells a workbook's sheets apart.
    `row_filter` is used only for PostgreSQL, where the server applies it.
    """
    origin = public_address(source)
    if is_store(source):
        return _read_copies(_fetched(source, spool), RawTable(origin, spool), read, needed)
    if is_server(source):
        return _read_database(source, RawTable(origin, spool), read.table, row_filter)
    try:
        paths = source_files(source)
        if not paths:
            # It may be an address whose scheme was mistyped.
            raise _not_found_error(source, redacted(origin))
        if paths == [local_path(source)]:
            return _read_file(paths[0], RawTable(origin, spool), read, needed)
        parts: dict[PurePath, RawTable] = {
            path: _read_file(path, RawTable(str(path), spool), read, needed) for path in paths
        }
    except OSError as error:
        if error.filename is None:  # The source is not at fault: the temporary folder may be full.
            raise
        raise InputError(
            f"{origin}: it cannot be opened ({error.strerror}). Check the path and its permissions."
        ) from None
    return _concatenated(parts, RawTable(origin, spool))


def files_on_disk(source: str, spool: Spool) -> list[Path]:
    """Return the source's own files, or the spool's copies of a store's. A database server has none."""
    return list(_fetched(source, spool).values()) if is_store(source) else source_files(source)


def _fetched(source: str, spool: Spool) -> dict[PurePosixPath, Path]:
    """Return the local copy of each of a store's files. They are downloaded once for each spool."""
    from foldwise.reading.remote_files import RemoteFiles

    if source not in spool.fetched:
        spool.fetched[source] = RemoteFiles(source).fetch(spool.folder())
    return spool.fetched[source]


def _read_copies(
    copies: Mapping[PurePosixPath, Path], raw: RawTable, read: ReadOptions, needed: Collection[str]
) -> RawTable:
    if len(copies) == 1:
        (copy,) = copies.values()
        return _read_file(copy, raw, read, needed)
    parts: dict[PurePath, RawTable] = {
        name: _read_file(copy, RawTable(f"{name} of {raw.origin}", raw.spool), read, needed)
        for name, copy in copies.items()
    }
    return _concatenated(parts, raw)


def _read_database(source: str, raw: RawTable, table: str | None, row_filter: RowFilter | None) -> RawTable:
    from foldwise.reading.connections import uses_psycopg
    from foldwise.reading.formats.databases import read_postgres
    from foldwise.reading.formats.servers import read_server

    if uses_psycopg(expanded(source)):
        read_postgres(source, raw, table, row_filter)
    else:
        read_server(source, raw, table)
    return raw


def _not_found_error(source: str, origin: str) -> InputError:
    """Return the error for a source that matches no file."""
    path = local_path(source)
    if path.is_dir():
        return InputError(f"{origin}: the folder holds no table. Put CSV, xlsx, Parquet or JSON files in it.")
    near = suggestion(path.name, (file.name for file in path.parent.glob("*"))) if source == origin else ""
    return InputError(f"{origin}: there is no such file. {near if near.endswith('?') else 'Check the path.'}")


def _read_file(path: Path, raw: RawTable, read: ReadOptions, needed: Collection[str]) -> RawTable:
    """Read one file into `raw`, and return it.

    The format is told mainly from the first bytes, since names mislead: report.xls is often text.
    """
    if not path.is_file():
        raise InputError(f"{raw.origin}: it is not an ordinary file. Save the table to one first.")
    with path.open("rb") as file:
        start = file.read(16)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if start.startswith(b"PAR1") or (suffix == ".parquet" and start):
        read_parquet(path, raw)
    elif start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        read_workbook(path, raw, read, needed)
    elif start == b"SQLite format 3\0" or (start[8:12] == b"DUCK" and b"\0" in start):
        # DuckDB is slow to import, so only databases and queries load it.
        from foldwise.reading.formats.databases import read_duckdb, read_sqlite

        (read_sqlite if start.startswith(b"SQLite") else read_duckdb)(path, raw, read.table)
    elif suffix in (".json", ".jsonl", ".ndjson") or b"".join(start.split()).startswith((b'{"', b'[{"')):
        read_json(path, raw, read)
    else:
        read_delimited(path, raw, read)
    return raw


def _concatenated(parts: dict[PurePath, RawTable], raw: RawTable) -> RawTable:
    """Append the rows of every file to `raw`, and return it. The files must have the same columns."""
    first = next(iter(parts.values()))
    raw.columns = {name: [] for name in first.columns}
    raw.unit = first.unit
    raw.note(f"Read {len(parts):,} files, from {first.origin} to {list(parts)[-1]}.")
    alike_names = len({path.name for path in parts}) < len(parts)
    for path, part in parts.items():
        candidates = {name: matching_names(name, part.columns) for name in raw.columns}
        name_in_part = {name: matching[0] for name, matching in candidates.items() if len(matching) == 1}
        lacking = [f"lacks {name!r}" for name in raw.columns if name not in name_in_part]
        extra = [f"adds {name!r}" for name in sorted(part.columns.keys() - name_in_part.values())]
        if lacking or extra:
            raise InputError(
                f"{part.origin}: its columns differ from those of {first.origin}: it "
                f"{', '.join(lacking[:3] + extra[:3])}. Correct it, or use a pattern that leaves it out."
            )
        label = str(path) if alike_names else path.name
        for name, chunks in raw.columns.items():
            chunks += part.columns[name_in_part[name]]
        raw.pieces += [
            replace(piece, first_row=raw.n_rows + piece.first_row, file=label) for piece in part.pieces
        ]
        raw.n_rows += part.n_rows
        raw.durations |= part.durations
        raw.assumed_encoding |= part.assumed_encoding
        raw.may_hold_subtotals |= part.may_hold_subtotals
        raw.zones |= {
            (label, name): part.zones["", name_in_part[name]]
            for name in name_in_part
            if ("", name_in_part[name]) in part.zones
        }
        # What every file has in common need be said only of the first.
        new_notes = [note for note in part.notes if part is first or note.lines or note not in first.notes]
        raw.notes += [replace(note, message=f"{label}: {note.message}") for note in new_notes]
        if not part.n_rows:
            raw.note(f"{label}: It has no rows.", warning=True)
    return raw
