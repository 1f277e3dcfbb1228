"""Finds the amounts that go into a column of a query's result, and whose blanks the query leaves as such."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.table import SOURCE, Column, Profile
from foldwise.reading.sql.lineage import Lineage, TooIntricateError
from foldwise.reading.sql.queries import Query
from foldwise.reading.table_order import own_query

SUMS = frozenset({"sum", "fsum", "sumkahan", "kahan_sum"})


def amounts_in(
    name: str, query: Query, inputs: Mapping[str, Sequence[Column]], result: Profile
) -> list[tuple[str, Column]]:
    """Return the table and the column of each number that goes into the result's column `name`.

    `inputs` has the columns of the source and of the further tables that the query names. A number that is
    coalesced or tested for NULL row by row is left out, since the query says what its blanks mean.
    """
    columns = {table: {column.name: column for column in each} for table, each in inputs.items()}
    further = {table: list(each) for table, each in columns.items() if table != SOURCE}
    with suppress(TooIntricateError, RecursionError):
        lineage = Lineage(query.tree, list(columns[SOURCE]), further)
        if len(lineage.outputs) == len(result.columns):
            value = lineage.outputs[list(result.by_name).index(name)].value
            keys = sorted(lineage.columns(value) - lineage.tested_for_null(value))
            places = [(lineage.further_tables.get(key, SOURCE), lineage.names[key]) for key in keys]
            found = [(table, columns[table][column]) for table, column in places]
            return [(table, column) for table, column in found if column.kind == "numeric"]
    return []


def refuse_earlier_sums(experiment: Experiment, tables: Mapping[str, Profile], table: str, name: str) -> None:
    """Raise if the column `name` of a further table comes from an own query that sums amounts with blanks.

    Only that query's result is kept, so nothing can tell later which periods the blanks have lowered.
    """
    query = own_query(experiment, table) if table != SOURCE else None
    if query is None:
        return
    inputs = {other: profile.columns for other, profile in query.among(tables).items()}
    inputs[SOURCE] = tables[table].before_query
    has_sum = any(node.get("function_name") in SUMS for node in query.all_nodes)
    for owner, amount in amounts_in(name, query, inputs, tables[table]):
        if has_sum and amount.missing:
            raise InputError(
                f"tables.{table}: its query sums {amount.name!r}, which is blank in {amount.missing:,} of "
                "its rows. The totals to be forecast may be too low. Move the sum to the experiment's "
                "`query`, which tests each period for blanks. If a blank means 0, coalesce it before the sum."
            )
        refuse_earlier_sums(experiment, tables, owner, amount.name)
