"""Tries at training whether a query's columns come out the same for rows whose target is not yet known.

`WHERE y IS NOT NULL` before a sum, `GROUP BY customer, y` and `DISTINCT *` all read the target. Whether that
changes a feature depends on the data, and only the training table can show it.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

import duckdb

from foldwise.core.experiment import Experiment
from foldwise.core.table import Column, Profile
from foldwise.core.wording import quoted
from foldwise.reading.engine import as_source, sql_names
from foldwise.reading.parsing.typed_table import TypedTable
from foldwise.reading.sql.detail_columns import detail_columns
from foldwise.reading.sql.execution import joinable_columns
from foldwise.reading.sql.needs import ColumnUse
from foldwise.reading.sql.queries import Query
from foldwise.reading.sql.scoring_query import for_scoring, made_of, target_columns
from foldwise.reading.sql.syntax import as_text
from foldwise.reading.sql.table_statistics import scoring_sql
from foldwise.reading.sql.ties import repeatable_sql


def with_scoring_needs(
    result: Profile,
    query: Query,
    source: TypedTable,
    experiment: Experiment,
    tables: Mapping[str, TypedTable] = {},
) -> Profile:
    """Return the profile of the query's result, with the fields of each column that scoring needs."""
    target = experiment.target
    details = detail_columns(query, source, result)
    # A label's entities and a forecast's history are read whole whenever they are scored.
    is_read_whole = experiment.label or experiment.horizon
    scoring_query = None if is_read_whole else scoring_sql(query, source, tables, experiment.time)
    if scoring_query:
        query = Query.parse(scoring_query)
    inputs = tuple(column.name for column in source.profile.columns)
    joinable = joinable_columns(query, source, tables)
    outcome = target_columns(query, target)
    others = [column for column in result.columns if column.name.lower() not in outcome]
    made_from_target = made_of(query, outcome)
    # Most models use no column that is made of the target, such as its lag, so those are tried apart.
    plain = [column for column in others if column.name.lower() not in made_from_target]
    needs_by_column = dict.fromkeys(
        (column.name for column in plain), _needs_target(query, source, tables, plain, target)
    )
    if len(plain) < len(others):
        any_needs_target = _needs_target(query, source, tables, others, target)
        needs_by_column = {
            column.name: needs_by_column.get(column.name, any_needs_target) for column in others
        }

    plan = for_scoring(query, [column.name for column in others], inputs, target, joinable=joinable)
    # The order of columns also decides which of x and X the query knows as X_2.
    is_named = plan.column_use == ColumnUse.NAMED and sql_names(inputs) == list(inputs)
    whole_row = () if is_named else inputs
    columns = (
        replace(
            column,
            needs_target=needs_by_column.get(column.name),
            whole_row=whole_row,
            detail_columns=details,
            scoring_query=scoring_query if column.made_from else None,
        )
        for column in result.columns
    )
    return replace(result, columns=tuple(columns))


def _needs_target(
    query: Query,
    source: TypedTable,
    tables: Mapping[str, TypedTable],
    columns: Collection[Column],
    target: str | None,
) -> bool | None:
    """Return whether skipping the target changes a training row's values, or None if nothing skips it."""
    if target is None or not columns:
        return None
    wanted = [column.name for column in columns]
    inputs = source.profile.columns
    joinable = joinable_columns(query, source, tables)
    plan = for_scoring(
        query, wanted, [column.name for column in inputs], target, needs_target=False, joinable=joinable
    )
    if not plan.skips_target and plan.column_use == ColumnUse.NAMED:
        return None
    spare = target_columns(query, target) - plan.reads
    present = [column.name for column in inputs if column.name.lower() not in spare]
    plan = for_scoring(query, wanted, present, target, needs_target=False, joinable=joinable)
    without_target = ", ".join(map(quoted, present))
    # Sums over other sets of rows may differ in their last digits.
    values = ", ".join(
        f"CAST({quoted(column.name)} AS FLOAT)" if column.kind == "numeric" else quoted(column.name)
        for column in columns
    )
    scoring = f"WITH source AS (SELECT {without_target} FROM source) FROM ({plan.query.sql})"
    with as_source(source, query.among(tables)) as database:
        trained, scored = (
            repeatable_sql(Query.parse(sql), database) for sql in (as_text(query.tree), scoring)
        )
        lost_rows = f"SELECT {values} FROM ({trained}) EXCEPT ALL SELECT {values} FROM ({scored}) LIMIT 1"
        try:
            database.execute("SELECT setseed(0)").fetchall()
            return bool(database.execute(lost_rows).fetchall())
        except duckdb.Error:
            return True
