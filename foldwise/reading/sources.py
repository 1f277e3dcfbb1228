"""Opens a source as a typed table."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from foldwise.core.data.roles import find_column, matching_names
from foldwise.core.experiment import CUTOFF_TIME, DATAFRAME, Experiment, Kind
from foldwise.core.table import NO_FRAMES, SOURCE, Frames, Table, test_rows_of
from foldwise.reading.addresses import RowFilter
from foldwise.reading.events.copied_rows import refuse_copies
from foldwise.reading.formats.dispatch import read_source
from foldwise.reading.formats.frames import read_frame
from foldwise.reading.parsing.kinds import ReadingRole, Wanted
from foldwise.reading.parsing.subtotals import MIXED_BY_QUERY, refuse_totals
from foldwise.reading.parsing.typed_table import (
    TypedTable,
    among_all_rows,
    flagged_cells,
    typed,
    typed_with_cells,
)
from foldwise.reading.raw_table import RawTable
from foldwise.reading.spool import Spool


@dataclass(frozen=True)
class OpenedTables:
    """An experiment's rows, with the tables that they were made of."""

    rows: Table
    source: Table  # As it was before the `query`.
    # What a version keeps beside its rows: each further table, and the source. It is empty without further
    # tables, unless the source is a forecast's log that cannot be read again.
    inputs: Mapping[str, Table] = field(default_factory=dict)


@contextmanager
def open_table(
    experiment: Experiment, frame: pd.DataFrame | None = None, frames: Frames = NO_FRAMES
) -> Iterator[Table]:
    """Yield the experiment's table, after its `query`.

    If a `frame` is given, it is read instead of the experiment's `source`, which is then only a label.
    `frames` likewise stand in for the sources of further tables.
    """
    with open_with_inputs(experiment, frame, frames) as opened:
        yield opened.rows


@contextmanager
def open_with_inputs(
    experiment: Experiment, frame: pd.DataFrame | None = None, frames: Frames = NO_FRAMES
) -> Iterator[OpenedTables]:
    """Yield what `open_table` does, with the tables that went into it."""
    # A DataFrame is in memory already, but what is built from further tables may be far larger.
    with Spool() if frame is None or experiment.tables else Spool(room=math.inf) as spool:
        opened = _read(experiment, frame, frames, spool)
        if experiment.expect:
            from foldwise.reading.sql.expectations import require

            require(experiment.expect, opened.rows)
            test_rows = test_rows_of(opened.rows)
            if test_rows:
                require(experiment.expect, test_rows)
        yield opened


def _read(experiment: Experiment, frame: pd.DataFrame | None, frames: Frames, spool: Spool) -> OpenedTables:
    if not (experiment.tables or experiment.label or experiment.as_of):
        source, rows = _before_and_after_query(experiment, frame, {}, spool)
        keeps_log = experiment.horizon and experiment.query and experiment.source == DATAFRAME
        return OpenedTables(rows, source, {SOURCE: source} if keeps_log else {})
    from foldwise.reading.events.lookahead import with_source_lookahead
    from foldwise.reading.events.rows import with_events
    from foldwise.reading.events.settings import check_settings
    from foldwise.reading.events.survivors import refuse_survivors_before_query
    from foldwise.reading.further_tables import read_tables, uncut_tables
    from foldwise.reading.table_summaries import with_summaries

    check_settings(experiment)
    tables = read_tables(experiment, frames, spool)
    source, queried = _before_and_after_query(experiment, frame, tables, spool)
    uncut = uncut_tables(experiment, frames, spool)
    rows = with_events(experiment, queried, tables, spool, uncut)
    refuse_survivors_before_query(experiment, source, rows, tables | uncut)
    rows = with_source_lookahead(rows, experiment, source, tables, spool)
    rows = replace(rows, profile=with_summaries(rows.profile, experiment, tables))
    return OpenedTables(rows, source, {SOURCE: source, **tables} if tables else {})


def read_own_table(
    experiment: Experiment, frame: pd.DataFrame | None, tables: Mapping[str, TypedTable], spool: Spool
) -> TypedTable:
    """Return the source after the experiment's `query`, which may name the further `tables`."""
    return _before_and_after_query(experiment, frame, tables, spool)[1]


def _before_and_after_query(
    experiment: Experiment, frame: pd.DataFrame | None, tables: Mapping[str, TypedTable], spool: Spool
) -> tuple[TypedTable, TypedTable]:
    """Return the whole source, and the rows that its query makes, less those that `test` sets apart."""
    if experiment.query:
        from foldwise.reading.sql.pushdown import server_filter
        from foldwise.reading.sql.queries import Query

        row_filter = partial(server_filter, Query.parse(experiment.query), experiment.kinds)
        raw = _raw_table(experiment, frame, spool, (), row_filter)
    else:
        named = [name for name in (experiment.target, *experiment.features) if name]
        raw = _raw_table(experiment, frame, spool, experiment.id if experiment.label else named)
    # A label's rows are divided once they are built.
    if experiment.test and not experiment.label:
        return _split_off_test_rows(experiment, raw, tables)
    return _typed_and_queried(experiment, raw, tables)


def _split_off_test_rows(
    experiment: Experiment, raw: RawTable, tables: Mapping[str, TypedTable]
) -> tuple[TypedTable, TypedTable]:
    """Return the whole source, and the rows to train on with the others as their `test_rows`."""
    from foldwise.reading.events.as_of import known_rows
    from foldwise.reading.events.test_sample import divide_source

    kinds = _kinds_by_stage(experiment, raw, tables)[0]
    whole, cells = typed_with_cells(raw, _wanted(kinds, experiment, raw), experiment.read)
    # Among some of the rows, one could pass for their totals by chance.
    cells = replace(cells, may_end_in_totals=False, may_hold_subtotals=False)

    def build(flags: np.ndarray, query: str | None) -> TypedTable:
        with_query = experiment.model_copy(update={"query": query})
        rows = _typed_and_queried(with_query, flagged_cells(cells, flags), tables)[1]
        return known_rows(experiment, among_all_rows(rows, np.flatnonzero(flags)), raw.spool)

    source, rows = _typed_and_queried(experiment, cells, tables) if experiment.query else (whole, whole)
    refuse_totals(rows.profile, "So `test` cannot keep its rows apart from training")
    return source, divide_source(experiment, whole, known_rows(experiment, rows, raw.spool), build, raw.spool)


def _kinds_by_stage(
    experiment: Experiment, raw: RawTable, tables: Mapping[str, TypedTable]
) -> tuple[dict[str, Kind], dict[str, Kind]]:
    """Return the `kinds` of the source's columns, and those of the columns that the query makes."""
    if not experiment.query:
        return experiment.kinds, {}
    from foldwise.reading.querying import made_by
    from foldwise.reading.sql.queries import Query

    query = Query.parse(experiment.query)
    query_kinds = {name: kind for name, kind in experiment.kinds.items() if made_by(query, name, raw, tables)}
    return {name: kind for name, kind in experiment.kinds.items() if name not in query_kinds}, query_kinds


def _typed_and_queried(
    experiment: Experiment, raw: RawTable, tables: Mapping[str, TypedTable]
) -> tuple[TypedTable, TypedTable]:
    """Return the typed source and the result of the query. Without a query, both are the same table."""
    source_kinds, query_kinds = _kinds_by_stage(experiment, raw, tables)
    before = _wanted(source_kinds, experiment, raw)
    if not experiment.query:
        source = typed(raw, before, experiment.read)
        if experiment.period:
            refuse_copies(source, None, experiment.time, None, raw.spool)
        return source, source
    from foldwise.reading.events.as_of import source_before_as_of
    from foldwise.reading.querying import query_cells
    from foldwise.reading.sql.leaks import with_leaks
    from foldwise.reading.sql.lookups import MOST_UNMATCHED, with_join_guards
    from foldwise.reading.sql.queries import Query
    from foldwise.reading.sql.scoring_needs import with_scoring_needs
    from foldwise.reading.sql.stored_levels import with_levels

    query = Query.parse(experiment.query)
    after = {name: Wanted(kind) for name, kind in query_kinds.items()}
    cut = partial(source_before_as_of, experiment, spool=raw.spool)
    queried = query_cells(
        query, raw, experiment.read, before=before, after=after, tables=tables, restrict=cut
    )
    source = queried.source
    tables = queried.tables
    # A forecast rests on its last totals, where a few new keys can be most of the rows.
    most_unmatched = 0 if experiment.horizon else MOST_UNMATCHED
    result = with_join_guards(
        queried.result,
        query,
        source,
        tables,
        is_totalled=bool(experiment.period),
        most_unmatched=most_unmatched,
    )
    queried = replace(queried, result=result)
    told_apart = query.computes_with | {column.name.lower() for column in result.profile.columns}
    for name, table in queried.inputs.items():
        refuse_totals(table.profile, MIXED_BY_QUERY, told_apart, name)
    if experiment.horizon:
        from foldwise.reading.partial_periods import with_partial_periods

        refuse_copies(result, None, experiment.time, queried, raw.spool)
        result = with_partial_periods(experiment, queried, raw.spool)
    profile = with_scoring_needs(result.profile, query, source, experiment, tables)
    profile = with_leaks(profile, query, source, tables, experiment)
    if experiment.label:
        # Its filters choose the entities that are scored, so the exported SQL must type their columns.
        filtered_by = [each for each in source.profile.columns if each.name.lower() in query.computes_with]
        described = tuple(with_levels(each, source, [query]) for each in filtered_by)
        profile = replace(profile, before_query=described)
    return source, replace(result, profile=profile)


def _raw_table(
    experiment: Experiment,
    frame: pd.DataFrame | None,
    spool: Spool,
    needed: Collection[str],
    row_filter: RowFilter | None = None,
) -> RawTable:
    if frame is None:
        return read_source(experiment.source, experiment.read, spool, needed, row_filter)
    return read_frame(frame, experiment.source, spool)


def _names_by_role(experiment: Experiment, raw: RawTable) -> dict[ReadingRole, Collection[str | None]]:
    """Return the names of the source's columns whose role bears on how they are read."""
    target = None if experiment.label else experiment.target
    outcomes = [target]
    if target and experiment.query:
        from foldwise.reading.sql.queries import Query
        from foldwise.reading.sql.scoring_query import made_of

        query = Query.parse(experiment.query)
        outcomes += [name for name in raw.columns if target.lower() in made_of(query, [name.lower()])]
    return {"outcome": outcomes, "entity": [*experiment.id, experiment.group], "time": [experiment.time]}


def _wanted(kinds: Mapping[str, Kind], experiment: Experiment, raw: RawTable) -> dict[str, Wanted]:
    """Return what the experiment says about how to read each of the source's columns."""
    wanted = {name: Wanted(target=True) for name in matching_names(experiment.target or "", raw.columns)}
    for name, kind in kinds.items():
        if experiment.label and matching_names(name, [experiment.target or "", CUTOFF_TIME]):
            continue  # Only the rows that the label builds have these columns.
        wanted[find_column(name, raw.columns, key="kinds", origin=raw.origin)] = Wanted(kind)
    if any(table.key for table in experiment.tables.values()):
        # As in the tables that refer to them, ids that differ in case alone are different ids.
        for name in (found for each in experiment.id for found in matching_names(each, raw.columns)):
            wanted[name] = replace(wanted.get(name, Wanted()), exact=True)
    for role, names in _names_by_role(experiment, raw).items():
        for name in (found for each in names if each for found in matching_names(each, raw.columns)):
            wanted[name] = replace(wanted.get(name, Wanted()), role=role)
    if experiment.study_kind.keeps_local_clock:
        wanted = {name: replace(wanted.get(name, Wanted()), local_clock=True) for name in raw.columns}
    return wanted
