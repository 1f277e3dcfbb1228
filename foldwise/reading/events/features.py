"""Computes stored recipes for given entities and times. Training and every way of scoring call this."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from foldwise.core.errors import InputError
from foldwise.core.events import EventFeatures, KeyedTable, Recipe
from foldwise.core.table import Table
from foldwise.reading.arrays import NUMBER, TEXT, as_text
from foldwise.reading.events.columns import as_array
from foldwise.reading.events.keyed_tables import require_columns
from foldwise.reading.events.parts import Cutoffs, event_times, query_by_entity, with_nulls
from foldwise.reading.events.running_totals import RunningTotals
from foldwise.reading.parsing.typed_table import as_frame


def compute_features(
    events: EventFeatures,
    tables: Mapping[str, Table],
    ids: pd.Series,
    times: pd.Series | None,
    names: Collection[str] | None = None,
) -> pd.DataFrame:
    """Return the features of each id as of its time, row for row, with the index of `ids`.

    `names` limits the result to the features that are among them. A row without an id, or without a time
    where the table has times, gets blanks.
    """
    recipes = [recipe for recipe in events.recipes if names is None or recipe.name in names]
    columns = dict(feature_columns(events.tables, recipes, tables, Cutoffs.of(ids, times, events)))
    return as_frame(columns, 0, len(ids)).set_axis(ids.index)


def feature_columns(
    keyed_tables: Sequence[KeyedTable],
    recipes: Sequence[Recipe],
    tables: Mapping[str, Table],
    cutoffs: Cutoffs,
) -> Iterator[tuple[str, pa.Array]]:
    """Yield each recipe's name and values, one column at a time. Blank numbers are NaN."""
    for keyed in keyed_tables:
        table_recipes = [recipe for recipe in recipes if recipe.table == keyed.name]
        if not table_recipes:
            continue
        for recipe, values in zip(
            table_recipes, _summarise(keyed, tables[keyed.name], table_recipes, cutoffs), strict=True
        ):
            yield recipe.name, values.fill_null(np.nan) if values.type == NUMBER else values


def _summarise(
    keyed: KeyedTable, table: Table, recipes: Sequence[Recipe], cutoffs: Cutoffs
) -> Iterator[pa.Array]:
    """Return an iterator over the values of each recipe, with one entry for each row of `cutoffs`."""
    is_category = {recipe.column: recipe.is_category for recipe in recipes if recipe.column}
    require_columns(keyed, table, is_category)
    codes = {recipe.column: recipe.missing_codes for recipe in recipes}
    fields = {name: f"column_{place}" for place, name in enumerate(is_category)}
    columns: dict[str, Callable[[pd.DataFrame], pa.Array]] = {}
    for name, field in fields.items():
        if is_category[name]:
            columns[field] = partial(_levels, name)
        else:
            _require_numbers(keyed, table, name)
            columns[field] = partial(_numbers, name, codes[name])
    if keyed.is_dated_by_day:
        columns["written"] = lambda batch: as_array(batch[str(keyed.time)])
    query = RunningTotals(recipes, fields, "written" if keyed.is_dated_by_day else "moment")
    edges = query.edges(cutoffs.times_for(keyed))
    columns["stretch"] = lambda batch: pa.array(
        edges.searchsorted(event_times(keyed, batch), "right"), pa.int32()
    )
    return query_by_entity(
        query.sql, cutoffs, keyed, table, columns, list(fields), width=query.width, finish=_as_text_or_numbers
    )


def _levels(name: str, batch: pd.DataFrame) -> pa.Array:
    return as_text(as_array(batch[name]))


def _numbers(name: str, codes: Sequence[float], batch: pd.DataFrame) -> pa.Array:
    cells = batch[name]
    return with_nulls(cells.mask(cells.isin(codes))).cast(NUMBER)


def _require_numbers(keyed: KeyedTable, table: Table, name: str) -> None:
    column = table.profile.by_name[name]
    if column.kind != "numeric" and column.missing < table.profile.n_rows:
        raise InputError(
            f"{table.profile.origin}: column {name!r} of the table {keyed.name!r} held numbers in training, "
            f"and is now read as {column.kind}. Correct its cells, or train again."
        )


def _as_text_or_numbers(values: pa.ChunkedArray) -> pa.Array:
    """Return a column of the query's result as one array of text or of floats."""
    is_text = pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
    return values.cast(TEXT if is_text else NUMBER).combine_chunks()
