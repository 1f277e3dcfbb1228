"""Looks for later information in the columns that have no date. The `leakage` check reports it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from foldwise.core.data.column_uses import NEARLY_ALL
from foldwise.core.data.later_events import (
    Summaries,
    equal_to_a_summary,
    function_of_a_summary,
    later_dates,
    later_rows,
)
from foldwise.core.data.roles import matching_names
from foldwise.core.events import EventFeatures, KeyedTable, UndatedColumn
from foldwise.core.experiment import Experiment
from foldwise.core.table import Table
from foldwise.reading.events.columns import rows_of, some_values, whole_column
from foldwise.reading.events.extent import TableExtent, rows_by_day
from foldwise.reading.events.features import compute_features
from foldwise.reading.events.keys import NO_ENTITY, Entities


def examine_undated(
    experiment: Experiment,
    events: EventFeatures,
    rows: Table,
    tables: Mapping[str, Table],
    extents: Mapping[str, TableExtent],
) -> tuple[UndatedColumn, ...]:
    """Return each column with one value for each entity, and any evidence that it reflects later events.

    The columns are examined on a seeded sample of the entities.
    """
    examined = {each.name: each for each in _constant_columns(experiment, events, rows, tables, extents)}
    for each in _features_of_later_rows(experiment, events, rows, tables, extents):
        if each.is_certain or not examined.get(each.name, UndatedColumn(each.name)).leak:
            examined[each.name] = each
    return tuple(examined.values())


def _features_of_later_rows(
    experiment: Experiment,
    events: EventFeatures,
    rows: Table,
    tables: Mapping[str, Table],
    extents: Mapping[str, TableExtent],
) -> Iterator[UndatedColumn]:
    """Yield the features of each table without `time` whose dates show that it holds later events."""
    described = rows.profile.by_name
    times = [
        name for name in matching_names(experiment.time or "", described) if described[name].kind == "date"
    ]
    undated = [keyed for keyed in events.tables if not keyed.time]
    if not (times and undated):
        return
    sampled = some_values(rows, events.entity)
    frame = rows_of(rows, events.entity, sampled, [events.entity, times[0]])
    entities = Entities(frame[events.entity], events.ignores_case)
    end = max((extent.last for extent in extents.values()), default=None)
    for keyed in undated:
        table = tables[keyed.name]
        codes = entities.find(whole_column(table, keyed.key))
        is_sampled = codes != NO_ENTITY
        n_rows = np.bincount(codes[is_sampled], minlength=len(entities))
        # One row for nearly every entity describes it, and is no event.
        if (n_rows == 1).mean() >= NEARLY_ALL:
            continue
        findings = []
        for column in table.profile.columns:
            if column.kind == "date":
                dates = whole_column(table, column.name)[is_sampled].set_axis(codes[is_sampled])
                row_times = frame[times[0]].set_axis(entities.codes)
                findings.append(later_rows(keyed.name, dates, row_times, end))
        finding = max(filter(None, findings), key=lambda each: each.is_certain, default=None)
        if finding:
            yield from (
                replace(finding, name=each.name) for each in events.recipes if each.table == keyed.name
            )


def _constant_columns(
    experiment: Experiment,
    events: EventFeatures,
    rows: Table,
    tables: Mapping[str, Table],
    extents: Mapping[str, TableExtent],
) -> tuple[UndatedColumn, ...]:
    """Return each column with one value for each entity, and whether it summarises a dated table."""
    if events.time is None:
        return ()
    dated = {recipe.name for recipe in events.recipes if events.table(recipe.table).time}
    not_examined = {
        events.entity,
        events.time,
        *matching_names(experiment.target or "", rows.profile.by_name),
        *dated,
    }
    names = [column.name for column in rows.profile.columns if column.name not in not_examined]
    if not names:
        return ()
    sampled = some_values(rows, events.entity)
    frame = rows_of(rows, events.entity, sampled, [events.entity, events.time, *names])
    frame = frame.dropna(subset=events.time, ignore_index=True)
    # A column of the user's own rows that changes within an entity is dated by those rows.
    n_values = frame.groupby(events.entity, observed=True)[names].nunique(dropna=False).max()
    names = [name for name in names if n_values[name] == 1]
    if not names:
        return ()

    first_rows = frame.sort_values(events.time, kind="stable").drop_duplicates(events.entity)
    summaries = [
        _summaries(events, keyed, tables, extents[keyed.name], first_rows)
        for keyed in events.tables
        if keyed.time and any(recipe.table == keyed.name for recipe in events.recipes)
    ]
    end = max(extent.last for extent in extents.values())
    examined = []
    for name in names:
        findings = [
            *(equal_to_a_summary(first_rows[name], each) for each in summaries),
            later_dates(frame[name], frame[events.time], end, is_shared=len(first_rows) < len(frame)),
            *(function_of_a_summary(first_rows[name], each) for each in summaries),
        ]
        examined.append(
            max(filter(None, findings), key=lambda each: each.is_certain, default=UndatedColumn(name))
        )
    return tuple(examined)


def _summaries(
    events: EventFeatures,
    keyed: KeyedTable,
    tables: Mapping[str, Table],
    extent: TableExtent,
    first_rows: pd.DataFrame,
) -> Summaries:
    """Return the table's features of each entity at its first row's time, halfway and at the end."""
    # The first event is the same whatever comes later, and a level has no neighbours.
    recipes = tuple(
        recipe
        for recipe in events.recipes
        if recipe.table == keyed.name
        and recipe.statistic != "days_since_first"
        and not (recipe.is_category and recipe.statistic == "last")
    )
    first_times = first_rows[events.time]
    cumulative_rows = rows_by_day(tables[keyed.name], str(keyed.time)).cumsum()
    is_past_halfway = 2 * cumulative_rows >= cumulative_rows.iloc[-1]
    middle_day = pd.Timestamp(int(is_past_halfway.idxmax()) + 1, unit="D")
    halfway = max(middle_day, first_times.min())
    n_entities = len(first_rows)
    times = pd.concat(
        [first_times, pd.Series([halfway] * n_entities), pd.Series([extent.scoring_time] * n_entities)]
    )
    ids = pd.concat([first_rows[events.entity]] * 3, ignore_index=True)
    features = compute_features(events, tables, ids, times, {recipe.name for recipe in recipes})
    at_first_row, at_halfway, at_the_end = (features[k * n_entities : (k + 1) * n_entities] for k in range(3))
    count_feature = next(each.name for each in recipes if each.statistic == "rows" and each.seconds is None)
    return Summaries(
        recipes,
        at_first_row,
        at_halfway,
        at_the_end,
        has_earlier_events=np.asarray(at_halfway[count_feature] > 0),
        has_later_events=at_the_end[count_feature].to_numpy() > at_first_row[count_feature].to_numpy(),
    )
