"""Reads a table that is to be scored, with the columns and kinds that a model was trained with."""

import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace

import pandas as pd

from foldwise.core.data.clocks import offset_columns
from foldwise.core.data.roles import find_column, matching_names
from foldwise.core.errors import InputError, suggestion
from foldwise.core.experiment import DATAFRAME, Kind, ReadOptions
from foldwise.core.models.model import Model
from foldwise.core.table import Column
from foldwise.core.wording import plural
from foldwise.reading.formats.decoding import is_unicode
from foldwise.reading.formats.dispatch import files_on_disk, read_source
from foldwise.reading.formats.frames import read_frame
from foldwise.reading.pandas_guesses import with_guesses_undone
from foldwise.reading.parsing.kinds import Wanted
from foldwise.reading.parsing.typed_table import TypedTable, typed
from foldwise.reading.raw_table import RawTable
from foldwise.reading.spool import Spool


def open_for_model(
    model: Model,
    source: str | pd.DataFrame,
    columns: Sequence[Column],
    *,
    optional: Sequence[Column],
    read: ReadOptions,
    tables: Mapping[str, TypedTable],
    filtered: bool = False,
) -> AbstractContextManager[TypedTable]:
    """Open a table like the model's training source, with these of the columns that its query makes of it."""
    experiment = model.experiment
    return open_scoring_table(
        source,
        columns,
        optional=optional,
        read=read,
        query=experiment.query,
        target=experiment.target,
        levels=model.levels,
        kinds=experiment.kinds,
        tables=tables,
        filtered=filtered,
    )


@contextmanager
def open_scoring_table(
    source: str | pd.DataFrame,
    trained: Sequence[Column],
    *,
    optional: Sequence[Column] = (),
    read: ReadOptions,
    query: str | None = None,
    target: str | None = None,
    levels: Mapping[str, Sequence[str]] = {},
    kinds: Mapping[str, Kind] = {},
    tables: Mapping[str, TypedTable] = {},
    filtered: bool = False,
) -> Iterator[TypedTable]:
    """Yield the `trained` columns, with their trained kinds and `levels`, and any `optional` ones present.

    `read` and `kinds` are the experiment's settings for reading. `target` names the result of the `query`
    that the table may lack, or leave blank. The query may name the further `tables`. With `filtered`, the
    rows that the query would leave out of training are left out here too.
    """
    # An id that finds rows in further tables must be read as in training, where `kinds` made 00017 a 17.
    declared = {name for given in kinds for name in matching_names(given, [each.name for each in optional])}
    wanted = {column.name: _as_an_id(column, bool(tables) and column.name in declared) for column in optional}
    wanted |= {
        column.name: Wanted(column.kind, trained=column, levels=levels.get(column.name)) for column in trained
    }
    columns = {column.name: column for column in (*optional, *trained)}
    needed = [column.name for column in trained if not column.made_from]
    # A feature that the query both passes on and computes with has the model's levels, however many.
    passed_levels = {
        name: known for name, known in levels.items() if name not in columns or not columns[name].made_from
    }
    inputs = {
        part.name: Wanted(part.kind, trained=part, levels=part.levels or passed_levels.get(part.name))
        for column in columns.values()
        for part in column.parts
    }

    with Spool() as spool:
        if isinstance(source, str):
            raw = _read_any_layout(source, read, spool, needed)
        else:
            frame, frame_notes = with_guesses_undone(source, trained)
            raw = read_frame(frame, DATAFRAME, spool)
            raw.notes += frame_notes
        _warn_of_gaps(raw)
        if query:
            from foldwise.reading.sql.join_keys import matched_to_partners
            from foldwise.reading.sql.queries import Query

            passed = {name: wanted[name] for name, column in columns.items() if not column.made_from}
            # An id by which the query groups or joins rows must have its spellings merged, as in training.
            words = {name: how for name, how in inputs.items() if how.kind == "category"}
            passed = {name: how for name, how in passed.items() if name in needed or name not in words}
            before = {name: Wanted(kind) for name, kind in kinds.items()} | inputs | passed
            _spell_as_trained(raw, before)
            if tables:
                before = matched_to_partners(before, Query.parse(query), raw.columns, tables)
            cells = typed(raw, before, read, scoring=True)
            table = _with_derived_columns(
                query, cells, trained, optional, target, wanted, spool, tables, filtered
            )
            del cells
        else:
            _spell_as_trained(raw, wanted)
            _require_columns(raw.origin, [column.name for column in trained], raw.columns, wanted)
            table = typed(raw, wanted, read, scoring=True)

        present = {column.name: column for column in table.profile.columns}
        for column in trained:
            error_if_used = present[column.name].error_if_used
            if error_if_used:
                raise InputError(error_if_used)
        kept = [name for name in wanted if name in present]
        notes = [note for note in table.profile.notes if note.column in (None, *kept, *inputs)]
        profile = replace(table.profile, columns=tuple(present[name] for name in kept), notes=tuple(notes))
        del raw  # Its cells need not stay in memory while the rows are scored.
        chunks = {name: table.chunks[name] for name in (*kept, *offset_columns(profile.columns))}
        yield TypedTable(profile, chunks, source_rows=table.source_rows)


def _as_an_id(column: Column, keeps_kind: bool) -> Wanted:
    """Return how to read an id: as text if a cell would otherwise be lost, unless `keeps_kind` is set.

    That does no harm to an id that is only copied to the output.
    """
    may_be_text = column.kind in ("numeric", "date") and not keeps_kind
    return Wanted(None if may_be_text else column.kind, trained=column, exact=True)


def _read_any_layout(source: str, read: ReadOptions, spool: Spool, needed: Collection[str]) -> RawTable:
    """Return the cells, read with the given settings or else with the file's own detected layout.

    The detected layout is used only if it finds the `needed` columns and the given settings do not.
    """

    def has_all(raw: RawTable) -> bool:
        return all(matching_names(name, raw.columns) for name in needed)

    # Any bytes decode as a legacy encoding, so a wrong one would show only as new levels.
    with suppress(OSError, EOFError, zlib.error):
        if (
            read.encoding
            and not read.encoding.lower().startswith("utf")
            and all(map(is_unicode, files_on_disk(source, spool)))
        ):
            read = read.model_copy(update={"encoding": None})
    failure = None
    try:
        raw = read_source(source, read, spool, needed)
        if has_all(raw):
            return raw
    except InputError as error:
        failure = error
    # Another table of a database is other data, whatever its columns.
    auto_detect = read.model_copy(update=dict.fromkeys(("sheet", "separator", "header_row", "encoding")))
    if auto_detect != read:
        with suppress(InputError):
            found = read_source(source, auto_detect, spool, needed)
            if has_all(found):
                message = "The `read` settings do not fit this file, so its own layout was detected and used."
                found.note(message, warning=True)
                return found
    if failure:
        raise failure
    return raw


def _warn_of_gaps(raw: RawTable) -> None:
    """Make a warning of each note on lines skipped between rows, which put scores and file out of step."""
    if raw.n_rows:
        first, last = raw.lines([0, raw.n_rows - 1])
        raw.notes = [
            replace(note, warning=True) if any(first < line < last for line in note.lines) else note
            for note in raw.notes
        ]


def _spell_as_trained(raw: RawTable, names: Collection[str]) -> None:
    """Rename, in place, each column of `raw` that is another spelling of one of the `names`."""
    others = [name for name in raw.columns if name not in names]
    spelt = {
        find_column(name, others, key="the model", origin=raw.origin): name
        for name in names
        if name not in raw.columns and matching_names(name, others)
    }
    raw.columns = {spelt.get(name, name): chunks for name, chunks in raw.columns.items()}
    raw.zones = {(file, spelt.get(name, name)): zone for (file, name), zone in raw.zones.items()}


def _require_columns(
    origin: str, needed: Sequence[str], present: Collection[str], known: Collection[str]
) -> None:
    """Raise if a `needed` column is not `present`, and suggest a similar name that is not `known`."""
    missing = [name for name in dict.fromkeys(needed) if name not in present]
    if missing:
        near = suggestion(missing[0], (name for name in present if name not in known))
        if near.endswith("?"):
            remedy = f"{near} If so, rename it."
        else:
            remedy = "Add what is missing. If it is not known at the time of scoring, train without it."
        names = ", ".join(map(repr, missing[:10]))
        if len(missing) > 10:
            names += ", ..."
        raise InputError(
            f"{origin}: the model needs the {plural('column', len(missing))} {names}, which the table lacks. "
            f"{remedy}",
            missing_columns=missing,
        )


def _with_derived_columns(
    sql: str,
    source: TypedTable,
    trained: Sequence[Column],
    optional: Sequence[Column],
    target: str | None,
    wanted: Mapping[str, Wanted],
    spool: Spool,
    tables: Mapping[str, TypedTable],
    filtered: bool,
) -> TypedTable:
    """Return the table with the columns that the query makes."""
    from foldwise.reading.sql.derived import Derivation
    from foldwise.reading.sql.queries import Query

    origin = source.profile.origin
    derivation = Derivation(Query.parse(sql), trained, optional, target, filtered)
    source = derivation.usable(source)
    present = [column.name for column in source.profile.columns]
    plan = derivation.plan(present)
    derivation.refuse_without_target(plan, present, origin)
    _require_columns(origin, derivation.required(plan), present, wanted)
    table = derivation.run(plan, source, wanted, spool, tables)
    _require_columns(origin, [column.name for column in trained], table.chunks, wanted)
    return table
