"""Makes the table to learn from: the label's rows or the user's own, with the keyed tables' features."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from foldwise.core.data.roles import matching_names
from foldwise.core.errors import InputError
from foldwise.core.events import EventFeatures, KeyedTable, Recipe
from foldwise.core.experiment import CUTOFF_TIME, Experiment, Label
from foldwise.core.span import moment_text
from foldwise.core.table import Note, Table
from foldwise.core.wording import counted
from foldwise.reading.arrays import DATE, NUMBER, as_text, is_null
from foldwise.reading.events.as_of import known_rows
from foldwise.reading.events.blank_days import without_lost_amounts
from foldwise.reading.events.columns import (
    feature_column,
    new_column,
    table_of,
    taken_column,
    taken_rows,
    whole_column,
    with_columns,
)
from foldwise.reading.events.dating import period_ended_by_dates
from foldwise.reading.events.entities import carried_columns, entity_table, id_column
from foldwise.reading.events.extent import TableExtent, extent_of
from foldwise.reading.events.features import feature_columns
from foldwise.reading.events.incomplete_windows import complete_cutoffs
from foldwise.reading.events.keyed_tables import keyed_tables, time_column
from foldwise.reading.events.keys import NO_ENTITY, Entities, check_keys, with_key_spelling
from foldwise.reading.events.labels import active_at, cutoff_times, label_column
from foldwise.reading.events.lookahead import with_feature_leaks
from foldwise.reading.events.parts import Cutoffs
from foldwise.reading.events.recipes import DAY, choose_recipes, choose_spans, spans_of_periods
from foldwise.reading.events.split_periods import refuse_split_periods
from foldwise.reading.events.survivors import refuse_survivors
from foldwise.reading.events.test_sample import divide_rows
from foldwise.reading.events.time_notes import dated_table_notes, undated_table_notes, zone_notes
from foldwise.reading.events.undated import examine_undated
from foldwise.reading.parsing.typed_table import TypedTable
from foldwise.reading.spool import Spool


def with_events(
    experiment: Experiment,
    source: TypedTable,
    tables: Mapping[str, Table],
    spool: Spool,
    uncut: Mapping[str, Table] | None = None,
) -> TypedTable:
    """Return the rows to learn from, with their features, given the source after its `query`.

    The further `tables` are already cut at `as_of`. The source is today's all the same, so it is tested
    against the `uncut` tables, which reach no row.
    """
    label = experiment.label
    source = (
        entity_table(experiment, source, tables, spool) if label else known_rows(experiment, source, spool)
    )
    keyed = keyed_tables(experiment, tables)
    if not keyed:
        return source

    entity = id_column(experiment, source.profile)
    ids = whole_column(source, entity.name)
    events = EventFeatures(entity.name, None, keyed, ())
    if entity.kind in ("category", "text"):
        events = with_key_spelling(events, Entities(ids), tables, are_entities=label is not None)
    entities = Entities(ids, events.ignores_case)
    notes = [note for each in keyed for note in check_keys(entities, entity, events, each, tables[each.name])]
    extents = {each.name: extent_of(tables[each.name], each) for each in keyed if each.time}
    logs = {**tables, **(uncut or {})}
    if label:
        refuse_survivors(entities, events.table(label.table), logs[label.table], source.profile.origin)
        rows, cutoffs, events = _labelled_rows(
            experiment, label, events, source, entities, tables, extents, spool
        )
        if experiment.test:
            rows = divide_rows(experiment, rows, spool)
            cutoffs = _cutoffs_of(rows, events)
            events = replace(events, cutoffs=tuple(np.unique(np.asarray(cutoffs.times)).tolist()))
    else:
        rows = source
        time = time_column(source.profile, str(experiment.time), "time") if extents else None
        times = whole_column(source, time).to_numpy("datetime64[us]") if time else None
        cutoffs = Cutoffs(entities, entities.codes, times)
        events = replace(events, time=time)

    training_events = {each.name: tables[each.name] for each in keyed}
    if rows.test_rows:
        training_events = {
            each.name: _seen_in_training(each, tables[each.name], cutoffs, spool) for each in keyed
        }
    recipes, recipe_notes = _all_recipes(experiment, keyed, training_events, extents, cutoffs)
    _require_new_names(recipes, rows)
    events = replace(events, recipes=tuple(recipes))
    rows = _with_features(rows, events, tables, cutoffs, spool)
    rows = with_feature_leaks(rows, events, tables, label)
    test = rows.test_rows
    if test:
        rows = replace(rows, test_rows=_with_features(test, events, tables, _cutoffs_of(test, events), spool))
    notes += recipe_notes
    notes += _time_notes(experiment, events, rows, tables, extents, cutoffs)
    if uncut:
        extents = {each.name: extent_of(logs[each.name], each) for each in keyed if each.time}
    events = replace(events, undated=examine_undated(experiment, events, rows, logs, extents))
    return replace(rows, profile=replace(rows.profile, events=events, notes=(*rows.profile.notes, *notes)))


def _with_features(
    rows: TypedTable, events: EventFeatures, tables: Mapping[str, Table], cutoffs: Cutoffs, spool: Spool
) -> TypedTable:
    recipes = events.by_name
    features = feature_columns(events.tables, events.recipes, tables, cutoffs)
    return with_columns(rows, [feature_column(recipes[name], values, spool) for name, values in features])


def _cutoffs_of(rows: Table, events: EventFeatures) -> Cutoffs:
    times = whole_column(rows, events.time) if events.time else None
    return Cutoffs.of(whole_column(rows, events.entity), times, events)


def _seen_in_training(keyed: KeyedTable, table: Table, cutoffs: Cutoffs, spool: Spool) -> Table:
    """Return the events that a training row can see, so that those of the test rows choose no recipe."""
    is_seen = cutoffs.entities.find(whole_column(table, keyed.key)) != NO_ENTITY
    if keyed.time:
        is_seen &= (whole_column(table, keyed.time) < pd.Series(cutoffs.times).max()).to_numpy()
    return taken_rows(table, np.flatnonzero(is_seen), spool) if is_seen.any() else table


def _labelled_rows(
    experiment: Experiment,
    label: Label,
    events: EventFeatures,
    source: TypedTable,
    entities: Entities,
    tables: Mapping[str, Table],
    extents: Mapping[str, TableExtent],
    spool: Spool,
) -> tuple[TypedTable, Cutoffs, EventFeatures]:
    """Return a row for each cutoff and active entity, the rows' cutoffs, and `events` updated to match.

    The source has one row for each of the `entities`, in their order.
    """
    keyed = events.table(label.table)
    table = tables[label.table]
    carried, notes = carried_columns(experiment, source.profile)
    extent = extents[label.table]
    refuse_split_periods(experiment, events, tables, extent)
    if experiment.as_of and extent.scoring_time > experiment.as_of:
        extent = replace(extent, is_last_day_finished=False)
    times = cutoff_times(label, keyed, extent, table.profile.origin)
    times, warnings = complete_cutoffs(label, keyed, table, extent, times)
    notes += warnings
    places, codes = active_at(label, keyed, table, entities, times)
    if not len(codes):
        span = f"in the {label.active} before" if label.active else "before"
        raise InputError(
            f"{table.profile.origin}: no entity has a row of {label.table!r} {span} any cutoff from "
            f"{moment_text(times[0])} to {moment_text(times[-1])}, so there is nothing to learn from. "
            "Lengthen the label's `active`, or shorten its `within`."
        )
    cutoffs = Cutoffs(entities, codes, np.array(times, "datetime64[us]")[places])
    times = [times[place] for place in np.unique(places)]
    target = _target(experiment, label, label_column(label, keyed, table, cutoffs))
    columns = [
        taken_column(source, events.entity, codes, spool),
        new_column(CUTOFF_TIME, pa.array(cutoffs.times, DATE), spool),
        *(taken_column(source, name, codes, spool) for name in carried),
        new_column(str(experiment.target), target, spool),
    ]
    notes.append(
        Note(
            f"The `label` setting built {counted(len(codes), 'row')} at {counted(len(times), 'cutoff')}, "
            f"from {moment_text(times[0])} to {moment_text(times[-1])}. The outcomes of later cutoffs are "
            "not known yet."
        )
    )
    n_blank = columns[-1].column.missing
    if n_blank:
        message = (
            f"The label is blank in {counted(n_blank, 'row')}, which cannot be learned from. A mean or a "
            "maximum is blank for an entity with no event in the window. To keep such rows, give `value` a "
            "default with coalesce()."
        )
        notes.append(Note(message, warning=True))
    events = replace(
        events,
        time=CUTOFF_TIME,
        cutoffs=tuple(time.to_pydatetime() for time in times),
        entity_columns=tuple(carried),
    )
    return table_of(columns, len(codes), source.profile, notes), cutoffs, events


def _target(experiment: Experiment, label: Label, values: pa.Array) -> pa.Array:
    """Return the labels in the kind that `kinds` gives the target. Raise if they leave nothing to learn."""
    found = as_text(values.filter(~is_null(values)).unique()[:2]).to_pylist()
    if len(found) < 2:
        value = f"{found[0]!r:.40}" if found else "blank"
        raise InputError(
            f"label.value: {label.value!r:.200} is {value} for every entity and cutoff, so there is nothing "
            f"to predict. Check it, and the window of {label.within}."
        )
    kinds = [
        kind for name, kind in experiment.kinds.items() if matching_names(name, [str(experiment.target)])
    ]
    if kinds == ["numeric"] and values.type != NUMBER:
        raise InputError(
            f"kinds: the label gives values such as {found[0]!r:.40}, which are not numbers. "
            "Remove the target's kind, or cast `value` with ::INTEGER."
        )
    return as_text(values) if kinds and kinds[0] in ("category", "text") else values


def _all_recipes(
    experiment: Experiment,
    keyed: Sequence[KeyedTable],
    tables: Mapping[str, Table],
    extents: Mapping[str, TableExtent],
    cutoffs: Cutoffs,
) -> tuple[list[Recipe], list[Note]]:
    """Return the recipes of every keyed table, and notes on the columns that give no features."""
    window = experiment.label.within if experiment.label else experiment.gap
    newest = None if cutoffs.times is None else pd.Series(cutoffs.times).max()
    recipes = []
    notes = []
    for each in keyed:
        if each.time and newest <= extents[each.name].first:
            continue
        spans = choose_spans(window, newest - extents[each.name].first) if each.time else ()
        # A label's cutoffs lie whole periods apart, so a span can hold the same number of them at each.
        ended = period_ended_by_dates(each, tables[each.name]) if experiment.label else None
        period = each.period or ended
        if period:
            spans = spans_of_periods(spans, period)
        elif each.is_dated_by_day and extents[each.name].is_mostly_dates:
            spans = tuple(span for span in spans if span >= DAY)
        kinds = experiment.tables[each.name].kinds
        chosen, remarks = choose_recipes(each, tables[each.name], kinds, spans, newest)
        if each.time:
            end = extents[each.name].scoring_time
            chosen, warnings = without_lost_amounts(experiment, each, tables[each.name], chosen, newest, end)
            remarks += warnings
        recipes += chosen
        notes += remarks
    return recipes, notes


def _require_new_names(recipes: Sequence[Recipe], rows: Table) -> None:
    """Raise if a feature would have the name of a column or of another feature."""
    taken = set(rows.profile.by_name)
    for recipe in recipes:
        if recipe.name in taken:
            raise InputError(
                f"{rows.profile.origin}: the table {recipe.table!r} gives a feature {recipe.name!r}, and "
                "another column has that name. Rename that column in a `query`, or rename the table."
            )
        taken.add(recipe.name)


def _time_notes(
    experiment: Experiment,
    events: EventFeatures,
    rows: Table,
    tables: Mapping[str, Table],
    extents: Mapping[str, TableExtent],
    cutoffs: Cutoffs,
) -> list[Note]:
    """Return the notes on each keyed table's times, and on any mix of times with and without a zone."""
    notes: list[Note] = []
    time_columns = {}
    if events.time and not experiment.label:
        time_columns["the source"] = rows.profile.by_name[events.time]
    for keyed in events.tables:
        table = tables[keyed.name]
        if keyed.time:
            time_columns[repr(keyed.name)] = table.profile.by_name[keyed.time]
            times = pd.Series(pd.unique(cutoffs.times))
            is_declared = experiment.tables[keyed.name].period is not None
            notes += dated_table_notes(keyed, table, extents[keyed.name], times, is_declared=is_declared)
        elif experiment.time:
            notes += undated_table_notes(keyed, table)
    return [*notes, *zone_notes(time_columns)]
