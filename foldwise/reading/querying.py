"""Types a table's cells and runs its `query`, for the source and for each further table alike."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from foldwise.core.data.roles import matching_names
from foldwise.core.errors import InputError
from foldwise.core.experiment import ReadOptions
from foldwise.core.table import SOURCE
from foldwise.reading.parsing.kinds import Wanted
from foldwise.reading.parsing.typed_table import TypedTable, among_all_rows, source_rows_of, typed
from foldwise.reading.raw_table import RawTable
from foldwise.reading.spool import Spool
from foldwise.reading.sql.coded_inputs import with_codes_traced
from foldwise.reading.sql.execution import run_query
from foldwise.reading.sql.join_keys import matched_to_partners, matched_to_source
from foldwise.reading.sql.passed_clocks import with_passed_clocks
from foldwise.reading.sql.queries import Query
from foldwise.reading.sql.source_rows import with_source_rows


@dataclass(frozen=True)
class Queried:
    """A query's result, with the tables and the settings that it was run on."""

    query: Query
    wanted: Mapping[str, Wanted]  # What is known of the result's columns.
    source: TypedTable  # This is the source as the query saw it.
    tables: Mapping[str, TypedTable]  # These are the further tables as the query saw them.
    result: TypedTable

    @property
    def inputs(self) -> dict[str, TypedTable]:
        """The source and the further tables that the query names."""
        return {SOURCE: self.source, **self.query.among(self.tables)}

    def result_with(self, name: str, table: TypedTable, spool: Spool) -> TypedTable:
        """Return the query's result if it reads this table in place of the input `name`."""
        tables = self.inputs | {name: table}
        source = tables.pop(SOURCE)
        return run_query(self.query, source, spool, self.wanted, tables=tables)


def query_cells(
    query: Query,
    raw: RawTable,
    read: ReadOptions,
    *,
    before: Mapping[str, Wanted],
    after: Mapping[str, Wanted],
    tables: Mapping[str, TypedTable],
    scoring: bool = False,
    order_ties: bool = True,
    restrict: Callable[[TypedTable], TypedTable] = lambda source: source,
) -> Queried:
    """Return the typed cells and the query's result over them and the further `tables`.

    `before` is what is known of the source's columns, and `after` of the result's. `restrict` may take rows
    out of the source before the query sees it.
    """
    before = matched_to_partners(before, query, raw.columns, tables)

    def read_as(wanted: Mapping[str, Wanted]) -> TypedTable:
        table = typed(raw, wanted, read, scoring=scoring)
        n_rows = table.profile.n_rows
        return restrict(replace(table, source_rows=lambda: np.indices((n_rows, 2))[0]))

    source = read_as(before)
    tables = matched_to_source(tables, query, source, raw.spool)
    run = partial(
        run_query, spool=raw.spool, wanted=after, tables=tables, scoring=scoring, order_ties=order_ties
    )
    try:
        result = run(query, source)
    except InputError:
        # A query such as replace(weight, ' kg', '') needs the cells as they are written.
        plain = {
            name: how for name, how in source.plain_readings.items() if name.lower() in query.computes_with
        }
        if not plain:
            raise
        source = read_as(before | plain)
        result = run(query, source)
    result = with_source_rows(result, query, partial(run, source=source))
    kept = source_rows_of(source) if source.profile.n_rows < raw.n_rows else None
    if kept is not None:
        result = among_all_rows(result, kept[:, 0])
    if not scoring:
        result = with_codes_traced(result, query, source, tables, {**before, **after})
    return Queried(query, after, source, tables, with_passed_clocks(result, query, source, raw.spool, tables))


def made_by(query: Query, name: str, raw: RawTable, tables: Mapping[str, TypedTable]) -> bool:
    """Return whether the query computes the column `name`, or takes it from a further table."""
    if matching_names(name, dict(query.definitions)):
        return True
    joinable = [column.name for table in query.among(tables).values() for column in table.profile.columns]
    return bool(matching_names(name, joinable)) and not matching_names(name, raw.columns)
