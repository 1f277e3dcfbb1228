"""Opens a source as a typed table."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pandas as pd

from foldwise.core.data.roles import find_column, fitting_names
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment, Kind
from foldwise.core.table import Table
from foldwise.reading.addresses import RowFilter
from foldwise.reading.formats.dispatch import read_source
from foldwise.reading.formats.frames import read_frame
from foldwise.reading.parsing.kinds import Wanted
from foldwise.reading.parsing.typed_table import TypedTable, typed
from foldwise.reading.raw_table import RawTable
from foldwise.reading.spool import Spool


@contextmanager
def open_table(experiment: Experiment, frame: pd.DataFrame | None = None) -> Iterator[Table]:
    """The experiment's table, after its `query`. With a `frame`, its `source` is only a label."""
    with Spool() if frame is None else Spool(room=math.inf) as spool:
        table = _read(experiment, frame, spool)
        if experiment.expect:
            from foldwise.reading.sql.expectations import require

            require(experiment.expect, table)
        yield table


def _read(experiment: Experiment, frame: pd.DataFrame | None, spool: Spool) -> TypedTable:
    if experiment.query:
        return _read_and_query(experiment, experiment.query, frame, spool)
    named = [name for name in (experiment.target, *experiment.features) if name]
    raw = _raw_table(experiment, frame, spool, named)
    return typed(raw, _wanted(experiment.kinds, experiment, raw), experiment.read)


def _read_and_query(experiment: Experiment, sql: str, frame: pd.DataFrame | None, spool: Spool) -> TypedTable:
    from foldwise.reading.sql.leaks import with_leaks
    from foldwise.reading.sql.passed_clocks import with_passed_clocks
    from foldwise.reading.sql.pushdown import server_filter
    from foldwise.reading.sql.queries import Query, run_query
    from foldwise.reading.sql.rehearsal import with_scoring_needs

    query = Query.parse(sql)
    raw = _raw_table(experiment, frame, spool, (), partial(server_filter, query, experiment.kinds))
    made = {name for name, _ in query.definitions}
    # A kind applies to the column that the model will see: after the query, if the query makes it.
    late = {name: kind for name, kind in experiment.kinds.items() if fitting_names(name, made)}
    early = {name: kind for name, kind in experiment.kinds.items() if name not in late}
    before, after = _wanted(early, experiment, raw), {name: Wanted(kind) for name, kind in late.items()}
    source = typed(raw, before, experiment.read)
    try:
        result = run_query(query, source, spool, after)
    except InputError:
        # A query such as replace(weight, ' kg', '') needs the cells as they are written.
        plain = {
            name: how for name, how in source.plain_readings.items() if name.lower() in query.computes_with
        }
        if not plain:
            raise
        source = typed(raw, before | plain, experiment.read)
        result = run_query(query, source, spool, after)
    result = with_passed_clocks(result, query, source, spool)
    profile = with_scoring_needs(result.profile, query, source, experiment.target)
    if experiment.target is not None:
        profile = with_leaks(profile, query, source.profile, experiment.target)
    return replace(result, profile=profile)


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


def _wanted(kinds: Mapping[str, Kind], experiment: Experiment, raw: RawTable) -> dict[str, Wanted]:
    wanted = {name: Wanted(target=True) for name in fitting_names(experiment.target or "", raw.columns)}
    for name, kind in kinds.items():
        wanted[find_column(name, raw.columns, key="kinds", origin=raw.origin)] = Wanted(kind)
    if experiment.study_kind.keeps_local_clock:
        wanted = {name: replace(wanted.get(name, Wanted()), local_clock=True) for name in raw.columns}
    return wanted
