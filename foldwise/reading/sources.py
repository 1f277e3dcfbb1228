"""Opens a source as a typed table."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import pandas as pd

from foldwise.core.data.roles import find_column, fitting_names
from foldwise.core.experiment import Experiment, Kind, ReadOptions
from foldwise.core.table import Column, Table
from foldwise.reading.formats.dispatch import read_source
from foldwise.reading.formats.frames import read_frame
from foldwise.reading.parsing.kinds import Wanted
from foldwise.reading.parsing.typed_table import TypedTable, typed
from foldwise.reading.raw_table import RawTable
from foldwise.reading.scoring import read_for_scoring
from foldwise.reading.spool import Spool


@contextmanager
def open_table(experiment: Experiment, frame: pd.DataFrame | None = None) -> Iterator[Table]:
    """The experiment's table, after its `query`. With a `frame`, its `source` is only a label."""
    with Spool() if frame is None else Spool(room=math.inf) as spool:
        yield _read(experiment, frame, spool)


@contextmanager
def open_scoring_table(
    source: str,
    trained: Sequence[Column],
    *,
    optional: Sequence[Column] = (),
    read: ReadOptions,
    query: str | None = None,
    levels: Mapping[str, Sequence[str]] = {},
    kinds: Mapping[str, Kind] = {},
) -> Iterator[Table]:
    """The `trained` columns, with their trained kinds and `levels`, and any `optional` ones present."""
    with Spool() as spool:
        yield read_for_scoring(source, trained, optional, read, query, levels, kinds, spool)


def _read(experiment: Experiment, frame: pd.DataFrame | None, spool: Spool) -> TypedTable:
    if experiment.query:
        return _read_and_query(experiment, experiment.query, frame, spool)
    named = [name for name in (experiment.target, *experiment.features) if name]
    raw = _raw_table(experiment, frame, spool, named)
    return typed(raw, _declared(experiment.kinds, raw.columns, raw.origin), experiment.read)


def _read_and_query(experiment: Experiment, sql: str, frame: pd.DataFrame | None, spool: Spool) -> TypedTable:
    from foldwise.reading.sql.leaks import with_leaks
    from foldwise.reading.sql.queries import Query, run_query

    query = Query.parse(sql)
    raw = _raw_table(experiment, frame, spool, ())
    made = {name for name, _ in query.definitions}
    # A kind applies to the column that the model will see: after the query, if the query makes it.
    late = {name: kind for name, kind in experiment.kinds.items() if fitting_names(name, made)}
    early = {name: kind for name, kind in experiment.kinds.items() if name not in late}
    source = typed(raw, _declared(early, raw.columns, raw.origin), experiment.read)
    result = run_query(query, source, spool, {name: Wanted(kind) for name, kind in late.items()})
    if experiment.target is None:
        return result
    return replace(result, profile=with_leaks(result.profile, query, source.profile, experiment.target))


def _raw_table(
    experiment: Experiment, frame: pd.DataFrame | None, spool: Spool, needed: Collection[str]
) -> RawTable:
    if frame is None:
        return read_source(experiment.source, experiment.read, spool, needed)
    raw = RawTable(experiment.source, spool)
    read_frame(frame, raw)
    return raw


def _declared(kinds: Mapping[str, Kind], names: Collection[str], origin: str) -> dict[str, Wanted]:
    return {
        find_column(name, names, key="kinds", origin=origin): Wanted(kind) for name, kind in kinds.items()
    }
