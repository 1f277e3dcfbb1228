"""Marks the columns that a query computes from a target that will not be known when predicting.

The query's text decides where it can. For the other columns, the query is run again with changed targets.
"""

from collections.abc import Mapping
from dataclasses import replace

import duckdb
import numpy as np

from foldwise.core.data.roles import matching_names
from foldwise.core.experiment import Experiment
from foldwise.core.table import SOURCE, Note, Profile, Table
from foldwise.core.wording import listing
from foldwise.reading.sql.changed_targets import Trial, reruns_of
from foldwise.reading.sql.leaks_in_data import Dependence, dependence
from foldwise.reading.sql.queries import Query
from foldwise.reading.sql.scoring_query import target_columns
from foldwise.reading.sql.traced_leaks import Trace, trace_leaks


def with_leaks(
    result: Profile, query: Query, source: Table, tables: Mapping[str, Table], experiment: Experiment
) -> Profile:
    """Return the profile of the query's result, with a `leak` or a `possible_leak` on each such column."""
    targets = matching_names(experiment.target or "", result.by_name)
    if len(targets) != 1:
        return result
    tables = query.among(tables)
    profiles = {name: table.profile for name, table in tables.items()}
    trace = trace_leaks(result, query, source.profile, targets[0], profiles, experiment.time)
    found: dict[str, Dependence | None] = {name: Dependence(how, True) for name, how in trace.leaks.items()}
    if trace.undecided or trace.otherwise_ordered:
        tables = {SOURCE: source, **tables}
        trial = _trial(result, query, tables, trace, targets[0], experiment)
        if trial:
            found |= _found_in_data(result, query, tables, trial)

    columns = result.by_name
    for name, each in found.items():
        if each and each.is_leak:
            columns[name] = replace(columns[name], leak=each.clause)
        elif each:
            columns[name] = replace(columns[name], possible_leak=each.clause)
    notes = list(result.notes)
    untested = [name for name in trace.undecided if name not in found]
    if untested:
        message = (
            f"The query may compute {listing(untested)} from the target, and that could not be tested. Check "
            "it for leakage yourself, or let the query pass on the target and a unique id unchanged."
        )
        notes.append(Note(message, warning=True))
    unproven = [name for name in trace.otherwise_ordered if name not in found]
    if unproven:
        message = (
            f"The query computes {listing(unproven)} from the target of earlier rows, in another order than "
            f"that of {experiment.time!r}. It could not be tested that those rows are also earlier in time. "
            f"If they are not, the target leaks. Order the rows by {experiment.time!r}."
        )
        notes.append(Note(message, warning=True))
    return replace(result, columns=tuple(columns.values()), notes=tuple(notes))


def _trial(
    result: Profile,
    query: Query,
    tables: Mapping[str, Table],
    trace: Trace,
    target: str,
    experiment: Experiment,
) -> Trial | None:
    """Return the trial for what the trace leaves open, or None if no table has a column for the target."""
    candidates = [
        (table, column)
        for names in (target_columns(query, target), trace.ingredients)
        for table, rows in tables.items()
        for column in rows.profile.by_name
        if column.lower() in names
    ]
    if not candidates:
        return None
    # A column that the query defines again may not be the one that the target is made of.
    table, column = min(candidates, key=lambda each: each[1].lower() in dict(query.definitions))
    times = matching_names(experiment.time or "", result.by_name)
    named = (*experiment.id, *experiment.series)
    ids = [name for given in named for name in matching_names(given, result.by_name)]
    features = [*trace.undecided, *trace.otherwise_ordered]
    trial = Trial(table, column, target, features, [*trace.unaffected, *ids, *times], trace.otherwise_ordered)
    if not times:
        return trial
    inputs = tables[table].profile.by_name
    time = result.by_name[times[0]]
    clocks = [time.name] if time.name in inputs else [name for name in time.computed_from if name in inputs]
    # One of several parts, such as the month of make_date(year, month, 1), does not date a row.
    return replace(trial, time=time.name, clock=clocks[0] if len(clocks) == 1 else None)


def _found_in_data(
    result: Profile, query: Query, tables: Mapping[str, Table], trial: Trial
) -> dict[str, Dependence | None]:
    """Return how each of the trial's features depends on the target, without those that cannot be tested."""
    try:
        with reruns_of(query, list(result.by_name), tables, trial) as reruns:
            if not reruns.moved(reruns.everything)[trial.target].any():
                return {}
            # Only the times of the table's rows can show that another order follows time.
            untestable = trial.ordered if trial.ordered and np.isnan(reruns.table_times).all() else ()
            features = [name for name in trial.features if name not in untestable]
            return {name: dependence(reruns, name, trial) for name in features}
    except duckdb.Error:  # The query may fail on a changed target, as ln(y - x) does.
        return {}
