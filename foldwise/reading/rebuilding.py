"""Builds a version's rows again from the snapshots of the tables that they were made of."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from foldwise.core.data.roles import matching_names
from foldwise.core.experiment import Experiment
from foldwise.core.table import SOURCE, Table
from foldwise.reading.events.as_of import known_rows
from foldwise.reading.events.columns import taken_rows
from foldwise.reading.events.rows import with_events
from foldwise.reading.events.test_sample import divide_source
from foldwise.reading.parsing.kinds import Wanted
from foldwise.reading.parsing.typed_table import TypedTable, among_all_rows, as_typed
from foldwise.reading.spool import Spool
from foldwise.reading.sql.execution import run_query
from foldwise.reading.sql.join_keys import matched_to_source
from foldwise.reading.sql.queries import Query
from foldwise.reading.sql.scoring_needs import with_scoring_needs
from foldwise.reading.sql.source_rows import with_source_rows


@contextmanager
def rebuilt_rows(
    experiment: Experiment, inputs: Mapping[str, Table], order_ties: bool = True
) -> Iterator[Table]:
    """Yield the rows, given the typed source and each further table after its own query."""
    with Spool() as spool:
        tables = {name: as_typed(inputs[name], spool) for name in experiment.tables}
        source = as_typed(inputs[SOURCE], spool)

        def build(flags: np.ndarray, query: str | None) -> TypedTable:
            positions = np.flatnonzero(flags)
            with_query = experiment.model_copy(update={"query": query})
            rows = _queried(with_query, taken_rows(source, positions, spool), tables, spool, order_ties)
            return known_rows(experiment, among_all_rows(rows, positions), spool)

        rows = _queried(experiment, source, tables, spool, order_ties)
        if experiment.test and not experiment.label:
            rows = divide_source(experiment, source, known_rows(experiment, rows, spool), build, spool)
        yield with_events(experiment, rows, tables, spool)


def _queried(
    experiment: Experiment,
    source: TypedTable,
    tables: Mapping[str, TypedTable],
    spool: Spool,
    order_ties: bool,
) -> TypedTable:
    """Return the result of the experiment's query on this source, or the source if there is no query."""
    if not experiment.query:
        return source
    query = Query.parse(experiment.query)
    made = dict(query.definitions)
    wanted = {
        name: Wanted(kind)
        for name, kind in experiment.kinds.items()
        if matching_names(name, made) or not matching_names(name, source.profile.by_name)
    }
    tables = matched_to_source(tables, query, source, spool)
    run = partial(run_query, source=source, spool=spool, wanted=wanted, tables=tables, order_ties=order_ties)
    result = with_source_rows(run(query), query, run)
    # Test rows are made with the scoring query.
    return replace(result, profile=with_scoring_needs(result.profile, query, source, experiment, tables))
