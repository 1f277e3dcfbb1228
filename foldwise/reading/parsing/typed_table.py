"""Turns a source's cells into a table whose columns have their kinds."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from foldwise.core.data.clocks import offset_column, offset_columns
from foldwise.core.errors import InputError
from foldwise.core.experiment import ReadOptions
from foldwise.core.table import Note, Profile, Table
from foldwise.reading.arrays import DATE, NUMBER, TEXT
from foldwise.reading.parsing.conventions import Conventions
from foldwise.reading.parsing.conversion import convert
from foldwise.reading.parsing.counted_column import CountedColumn
from foldwise.reading.parsing.kinds import Wanted
from foldwise.reading.parsing.letter_case import outcome_tells_apart
from foldwise.reading.parsing.profiling import MeasuredColumn
from foldwise.reading.parsing.subtotals import level_of_totals, subtotal_rows
from foldwise.reading.raw_table import CELLS_IN_A_BATCH, RawTable, rows_in_a_batch
from foldwise.reading.spool import Chunk, Spool, in_runs

# Each thread holds a column's distinct values, so more of them would cost memory.
MOST_THREADS = 4
READER = 3  # Raise it with any change that reads an unchanged file differently.
Result = TypeVar("Result")


@dataclass(frozen=True)
class TypedTable:
    """A table of typed columns, held as chunks, with the profile that describes them."""

    profile: Profile
    chunks: Mapping[str, Sequence[Chunk]]
    advice: tuple[Note, ...] = ()  # The profile's notes that are about values, not how they were read.
    # Another way to read some columns, for a query that cannot run on them as they are.
    plain_readings: Mapping[str, Wanted] = field(default_factory=dict)
    test_rows: "TypedTable | None" = None
    # Of a query's result: finds the positions of each row's first and last row in the source, with shape
    # (n_rows, 2), or None if they cannot be traced.
    source_rows: Callable[[], np.ndarray | None] | None = None

    def batches(self, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
        starts = batch_starts(self.profile)
        runs = {name: in_runs(self.chunks[name], starts.step) for name in columns}
        for start in starts:
            arrays = {name: next(run) for name, run in runs.items()}
            yield as_frame(arrays, start, min(starts.step, starts.stop - start))


def as_typed(table: Table, spool: Spool) -> TypedTable:
    """Return any table, such as a snapshot, with its cells in the spool as if they had just been read."""
    if isinstance(table, TypedTable):
        return table
    columns = table.profile.columns
    types = {column.name: {"numeric": NUMBER, "date": DATE}.get(column.kind, TEXT) for column in columns}
    types |= dict.fromkeys(offset_columns(columns), NUMBER)
    chunks: dict[str, list[Chunk]] = {name: [] for name in types}
    for frame in table.batches(list(types)):
        for name, kind in types.items():
            # A blank number stays NaN, where any other blank is a null.
            cells = pa.array(frame[name], kind, from_pandas=kind != NUMBER)
            is_chunked = isinstance(cells, pa.ChunkedArray)
            chunks[name].append(spool.keep(cells.combine_chunks() if is_chunked else cells))
    return TypedTable(table.profile, chunks)


def source_rows_of(table: Table) -> np.ndarray | None:
    """Return the table's `source_rows`, or None if it is no query's result or they cannot be traced."""
    return table.source_rows() if isinstance(table, TypedTable) and table.source_rows else None


def among_all_rows(result: TypedTable, positions: np.ndarray) -> TypedTable:
    """Return the result of a query that saw only the source's rows at `positions`, traced to all of them."""

    def source_rows() -> np.ndarray | None:
        ends = source_rows_of(result)
        return None if ends is None else positions[ends]

    return replace(result, source_rows=source_rows)


def batch_starts(profile: Profile) -> range:
    """Return the first row of each batch in which a table with this profile is read."""
    return range(0, profile.n_rows, rows_in_a_batch(len(profile.columns)))


def as_frame(arrays: Mapping[str, pa.Array], start: int, n_rows: int) -> pd.DataFrame:
    """Return one batch as a DataFrame, indexed by row number. Numbers and text are not copied."""
    columns = {name: _for_pandas(array) for name, array in arrays.items()}
    return pd.DataFrame(columns, pd.RangeIndex(start, start + n_rows), copy=False)


def _for_pandas(array: pa.Array) -> np.ndarray | pd.api.extensions.ExtensionArray:
    if array.type == TEXT:
        return pd.array(array, dtype="str")
    return array.to_numpy(zero_copy_only=False)


def typed(
    raw: RawTable, wanted: Mapping[str, Wanted], read: ReadOptions, *, scoring: bool = False
) -> TypedTable:
    """Return the cells as a table whose columns have their kinds."""
    return typed_with_cells(raw, wanted, read, scoring=scoring)[0]


def typed_with_cells(
    raw: RawTable, wanted: Mapping[str, Wanted], read: ReadOptions, *, scoring: bool = False
) -> tuple[TypedTable, RawTable]:
    """Return the typed table, and the cells of its rows, which are those given less any rows of totals.

    Every column's cells are counted first, since one column can show another's decimal mark.
    """
    if not raw.n_rows:
        raise InputError(f"{raw.origin}: the table has no rows. Check that the export finished.")

    def count(name: str) -> CountedColumn:
        how = wanted.get(name) or Wanted()
        return CountedColumn(name, raw, replace(how, kind=how.kind or raw.kinds.get(name)), read, scoring)

    columns = _map_columns(count, raw.columns, raw)
    conventions = Conventions.of(
        [(each.counts, each.wanted) for each in columns.values()], raw, read, scoring
    )
    converted = _map_columns(lambda name: convert(columns[name], conventions), columns, raw)
    told_apart = [] if scoring else _told_apart_by_case(columns, converted)
    if told_apart:
        kept = {name: replace(wanted.get(name, Wanted()), keeps_case=True) for name in told_apart}
        return typed_with_cells(raw, {**wanted, **kept}, read)
    measures = [measured for _, measured in converted.values()]
    content = [(measured.column.name, measured.column.kind, measured.digest.hex()) for measured in measures]
    advice = tuple(
        Note(f"Column {name!r} {words}", name, warning=True, far_value=value)
        for name, (_, measured) in converted.items()
        for value, words in (*measured.far_values.items(), *((None, words) for words in measured.advice))
    )
    profile = Profile(
        origin=raw.origin,
        fingerprint=hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32],
        n_rows=raw.n_rows,
        columns=tuple(measured.column for measured in measures),
        notes=(*raw.notes, *(note for each in columns.values() for note in each.notes), *advice),
        reader=READER,
    )
    plain_readings = {name: each.plain_reading for name, each in columns.items()}
    plain = {name: reading for name, reading in plain_readings.items() if reading}
    values = {name: chunks for name, (chunks, _) in converted.items()}
    offsets = {offset_column(name): each.offsets for name, each in columns.items() if each.offsets}
    table = TypedTable(profile, values | offsets, advice, plain)
    labelled = [measured.column.name for measured in measures if measured.names_totals]
    subtotals = subtotal_rows(profile, table.chunks, labelled) if raw.may_hold_subtotals else []
    if subtotals:
        shorter = _without_rows(raw, subtotals, "subtotals, which sum the rows above them")
        return typed_with_cells(shorter, wanted, read, scoring=scoring)
    if raw.may_end_in_totals and _ends_in_sums(table):
        shorter = _without_rows(raw, [raw.n_rows - 1], "a totals row, which sums the rows above")
        return typed_with_cells(replace(shorter, may_end_in_totals=False), wanted, read, scoring=scoring)
    for measured in () if scoring else measures:
        if measured.total_labels and not wanted.get(measured.column.name, Wanted()).kind:
            table = _with_total_level(table, measured)
    pa.default_memory_pool().release_unused()
    return table, raw


def _told_apart_by_case(
    columns: Mapping[str, CountedColumn], converted: Mapping[str, tuple[list[Chunk], MeasuredColumn]]
) -> list[str]:
    """Return the columns in which spellings were merged though their rows clearly differ in an outcome."""
    outcomes = [name for name, each in columns.items() if each.wanted.role == "outcome"]
    times = [
        chunks
        for name, (chunks, measured) in converted.items()
        if measured.column.kind == "date" or columns[name].wanted.role == "time"
    ]
    return [
        name
        for name, each in columns.items()
        if each.doubtful
        and name not in outcomes
        and any(
            outcome_tells_apart(each.unmerged, each.doubtful, converted[outcome][0], times)
            for outcome in outcomes
        )
    ]


def _with_total_level(table: TypedTable, measured: MeasuredColumn) -> TypedTable:
    """Return the table with the `total_level` of this column set, if the rows of some level are sums."""
    profile = table.profile
    name = measured.column.name
    level = level_of_totals(profile, table.chunks, name, measured.total_labels)
    if not level:
        return table
    columns = [replace(each, total_level=level) if each.name == name else each for each in profile.columns]
    # Its advice asked whether such rows are sums.
    notes = [note for note in profile.notes if note.column != name or note not in table.advice]
    return replace(table, profile=replace(profile, columns=tuple(columns), notes=tuple(notes)))


def _map_columns(work: Callable[[str], Result], names: Iterable[str], raw: RawTable) -> dict[str, Result]:
    """Return the result of `work` for each column name, using threads if the table is large."""
    threads = min(pa.cpu_count(), MOST_THREADS)
    if threads == 1 or raw.n_rows * len(raw.columns) < CELLS_IN_A_BATCH:
        return {name: work(name) for name in names}
    with ThreadPoolExecutor(threads) as pool:
        return dict(zip(names, pool.map(work, names), strict=True))


def _ends_in_sums(table: TypedTable) -> bool:
    """Return whether the last row holds the sums of the rows above, as a totals row does under any label."""
    n_filled = 0
    n_sums = 0
    for column in table.profile.columns:
        last = table.chunks[column.name][-1]()[-1]
        if last.type != NUMBER or column.mean is None or np.isnan(last.as_py()):
            continue
        value = last.as_py()
        n_filled += 1
        sum_above = column.mean * (table.profile.n_rows - column.missing) - value
        # A sheet shows its cells rounded, but sums them unrounded.
        tolerance = (0 if column.whole else 1e-4 * abs(value)) + 1e-9 * abs(value)
        close = abs(value - sum_above) <= tolerance
        n_sums += bool(value and close and column.distinct > 4)
    return 2 * n_sums >= n_filled and n_sums >= (1 if n_filled == 1 and table.profile.n_rows > 10 else 2)


def _without_rows(raw: RawTable, rows: Sequence[int], what: str) -> RawTable:
    """Return the table without these rows, and with a warning that says `what` they were."""
    shorter = flagged_cells(raw, ~np.isin(np.arange(raw.n_rows), rows))
    shorter.note_lines(f"Set aside {what}", raw.lines(rows), warning=True)
    return shorter


def flagged_cells(raw: RawTable, flags: np.ndarray) -> RawTable:
    """Return the cells of the flagged rows, each with the line that it came from."""
    shorter = replace(raw, columns={name: [] for name in raw.columns}, pieces=[], n_rows=0)
    for number, piece in enumerate(raw.pieces):
        kept = flags[piece.first_row : piece.first_row + piece.n_rows]
        if not kept.any():
            continue
        for name, chunks in raw.columns.items():
            chunk = chunks[number]
            shorter.columns[name].append(chunk if kept.all() else raw.spool.keep(chunk().filter(kept)))
        lines = raw.spool.keep(piece.lines().filter(kept))
        n_rows = int(kept.sum())
        shorter.pieces.append(replace(piece, first_row=shorter.n_rows, n_rows=n_rows, lines=lines))
        shorter.n_rows += n_rows
    return shorter
