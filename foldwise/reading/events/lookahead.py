"""Finds what a query takes from later events, by running it again on the tables as they stood earlier.

Features read only earlier rows. That is no protection if a query has already put later events into those
rows, as lead(), a total over an entity's whole history or a join to next week's refunds does.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd

from foldwise.core.data.roles import matching_names
from foldwise.core.errors import InputError
from foldwise.core.events import EventFeatures
from foldwise.core.experiment import Experiment, FurtherTable, Label
from foldwise.core.span import moment_text
from foldwise.core.table import Note, Table
from foldwise.reading.events.as_of import source_before_as_of, table_before
from foldwise.reading.events.columns import rows_of, some_values, taken_rows, whole_column, with_notes
from foldwise.reading.events.keyed_tables import has_source_of
from foldwise.reading.events.source_times import source_times
from foldwise.reading.parsing.kinds import Wanted
from foldwise.reading.parsing.typed_table import TypedTable
from foldwise.reading.querying import Queried
from foldwise.reading.spool import Spool
from foldwise.reading.sql.execution import run_query
from foldwise.reading.sql.join_keys import matched_to_source
from foldwise.reading.sql.queries import Query
from foldwise.reading.sql.randomness import without_randomness
from foldwise.reading.sql.syntax import groups_rows, is_query
from foldwise.reading.table_order import own_query

DAY = pd.Timedelta(days=1)
FEWEST_CHANGED = 5
# A column's change is 1 minus the rank correlation between its values now and in the replay.
# Ranks are used because rescaling by a total changes no rank.
LEAST_CHANGE = 0.005
LEAST_OTHER_ROWS = 0.05  # Trimming by a quantile of the whole table exchanges a smaller share of the rows.


def with_source_lookahead(
    rows: TypedTable,
    experiment: Experiment,
    source: TypedTable,
    tables: Mapping[str, TypedTable],
    spool: Spool,
) -> TypedTable:
    """Return the rows to learn from, with a `leak` on each column that `query` takes from later events.

    A leak on the id means that later events decide which entities there are. `source` is the table as the
    query saw it.
    """
    columns = rows.profile.by_name
    times = [name for name in matching_names(experiment.time or "", columns) if columns[name].kind == "date"]
    if not (experiment.query and times):
        return rows
    query = without_randomness(Query.parse(experiment.query))
    logs = [name for name, each in experiment.tables.items() if each.time and has_source_of(experiment, each)]
    # The user's own rows are searched for later targets by `sql.leaks`.
    holds_events = experiment.label is not None and bool(logs)
    may_look_ahead = _names_dated_table(query, experiment) or (holds_events and _reads_other_rows(query))
    if not may_look_ahead:
        return rows

    moment = _median_time(whole_column(rows, times[0]))
    # The user's own rows may be joined to what holds on their own day, such as its prices.
    end = moment if experiment.label else moment + DAY
    wanted = {name: Wanted(column.kind, exact=True) for name, column in columns.items()}
    matched = matched_to_source(tables, query, source, spool)
    try:
        result = run_query(query, source, spool, wanted, tables=matched)
        queried = Queried(query, wanted, source, matched, result)
        if holds_events:
            source = _log_before(moment, experiment, source, logs, tables, spool)
        replayed = _run_as_of(end, experiment, queried, source, spool)
    except InputError:  # Nothing was there yet.
        return rows

    result_columns = queried.result.profile.by_name
    keys = [name for given in (*experiment.id, times[0]) for name in matching_names(given, result_columns)]
    sampled = some_values(rows, keys[0])
    earlier = rows_of(rows, keys[0], sampled, dict.fromkeys([*keys, times[0]]))
    earlier = earlier[earlier[times[0]] <= moment][keys].drop_duplicates()
    # Rows that share their keys cannot be told apart.
    now, then = (
        rows_of(each, keys[0], sampled, result_columns).drop_duplicates(keys, keep=False).merge(earlier)
        for each in (queried.result, replayed)
    )
    changed = set(_changed_columns(now, then, keys)).difference(
        matching_names(experiment.target or "", result_columns)
    )
    rows = _with_leak(rows, changed, _leak_clause("`query`", end))
    if experiment.label and _keeps_other_entities(earlier[keys[0]], queried.result, replayed):
        clause = (
            f"is chosen by later events: before {moment_text(moment)}, `query` would have kept other "
            "entities. Choose the entities with the label's `active`, or by columns that do not change"
        )
        return _with_leak(rows, [keys[0]], clause)
    return rows


def _log_before(
    moment: pd.Timestamp,
    experiment: Experiment,
    source: TypedTable,
    logs: Sequence[str],
    tables: Mapping[str, TypedTable],
    spool: Spool,
) -> TypedTable:
    """Return the source's rows before the moment. `logs` names the dated tables that share the source."""
    earlier = source_before_as_of(experiment.model_copy(update={"as_of": moment}), source, spool)
    if earlier is not source:
        return earlier
    for name in logs:
        query = own_query(experiment, name) or Query.parse("FROM source")
        time = matching_names(str(experiment.tables[name].time), tables[name].profile.by_name)[0]
        others = matched_to_source(query.among(tables), query, source, spool)
        times = source_times(Queried(query, {}, source, others, tables[name]), time, spool)
        if times is not None:
            return taken_rows(source, np.flatnonzero(~(times >= moment)), spool)
    return source


def _keeps_other_entities(ids: pd.Series, result: Table, replayed: Table) -> bool:
    """Return whether the replayed query kept other entities. `ids` are some that had rows by then."""
    now, then = (whole_column(table, str(ids.name)) for table in (result, replayed))
    share_lost = (~ids.isin(then)).mean()
    share_gained = (~then.isin(now)).mean()
    return max(share_lost, share_gained) >= LEAST_OTHER_ROWS


def with_table_lookahead(
    table: TypedTable, experiment: Experiment, keys: FurtherTable, queried: Queried, spool: Spool
) -> TypedTable:
    """Return a further table, with a `leak` on each column that its query takes from later events.

    A leak on the key means that later events decide which rows there are. A leak on the time means that
    each row sums up a period that starts at that time.
    """
    query = queried.query
    if not (keys.key and keys.time):
        return table
    if not (_reads_other_rows(query) or _names_dated_table(query, experiment)):
        return table
    key, time = (matching_names(name, table.profile.by_name)[0] for name in (keys.key, keys.time))
    is_derived = time.lower() in dict(query.definitions) or time not in queried.source.profile.by_name
    compared = table
    repeatable = without_randomness(query)
    if repeatable is not query:
        compared = run_query(repeatable, queried.source, spool, queried.wanted, tables=queried.tables)
        queried = replace(queried, query=repeatable, result=compared)
    now = rows_of(compared, key, some_values(compared, key), table.profile.by_name)
    row_times = source_times(queried, time, spool)
    if row_times is None and _reads_other_rows(query):
        message = (
            f"The rows of this table's source could not be dated by {time!r}, so its query was not tested "
            "for reading later rows. Check that yourself, or give the source a column of dates."
        )
        table = with_notes(table, [Note(message, warning=True)])

    def changed_between(start: pd.Timestamp, end: pd.Timestamp) -> list[str]:
        """Return the columns whose values in this stretch depend on the events from its end on."""
        try:
            source = queried.source
            if row_times is not None:  # A row without a time stays.
                source = taken_rows(source, np.flatnonzero(~(row_times >= end)), spool)
            replayed = _run_as_of(end, experiment, queried, source, spool)
        except InputError:  # Nothing was there yet.
            return []
        then = rows_of(replayed, key, now[key], table.profile.by_name)
        # A change of zone moves some rows across the end.
        settled = end - DAY if is_derived else end
        if _has_other_rows(*(rows[key][rows[time].between(start, settled, "left")] for rows in (now, then))):
            return [key]
        latest = _latest_rows(then[then[time].between(start, end, "left")], key, time)
        return _changed_columns(_by_time(now, key, time), latest, [key, time])

    times = now[time].dropna()
    moment = _median_time(times)
    changed = changed_between(times.min(), moment)
    if changed:
        return _with_leak(table, changed, _leak_clause("the table's `query`", moment))
    within_period = moment + 2 * DAY
    if is_derived and times[times > moment].min() > within_period and changed_between(moment, within_period):
        clause = "counts events after its own time, since the table's `query` dates each period by its start"
        return _with_leak(table, [time], clause)
    return table


def with_feature_leaks(
    rows: TypedTable, events: EventFeatures, tables: Mapping[str, Table], label: Label | None
) -> TypedTable:
    """Return the rows, with the `leak` of each table's columns on the features that are made of them."""
    for keyed in events.tables:
        if not keyed.time:
            continue
        table = tables[keyed.name]
        columns = table.profile.by_name
        table_leak = columns[keyed.key].leak
        # In the label's own table, a period goes whole to the label or to the features.
        # A period that is known as one counts only from its end.
        if columns[keyed.time].leak and not (keyed.period or (label and label.table == keyed.name)):
            splits_a_period = ~whole_column(rows, str(events.time)).isin(whole_column(table, keyed.time))
            table_leak = columns[keyed.time].leak if splits_a_period.mean() > 1 / 2 else None
        for recipe in events.recipes:
            if recipe.table != keyed.name:
                continue
            leak = table_leak or columns[recipe.column or keyed.key].leak
            if leak:
                rows = _with_leak(rows, [recipe.name], leak)
    return rows


def _names_dated_table(query: Query, experiment: Experiment) -> bool:
    return any(further.time for further in query.among(experiment.tables).values())


def _reads_other_rows(query: Query) -> bool:
    """Return whether a row of the result may depend on several rows of the query's own source."""
    n_scans = sum(scan["table_name"].lower() == "source" for scan in query.scans)
    has_window = any(
        node.get("class") == "WINDOW" or node.get("distinct_on_targets") for node in query.all_nodes
    )
    has_grouping = any(groups_rows(node) for node in query.all_nodes if is_query(node))
    return n_scans > 1 or has_window or has_grouping


def _median_time(times: pd.Series) -> pd.Timestamp:
    """Return the median time, rounded down to midnight unless no time would then lie before it."""
    middle = times.quantile(0.5, interpolation="higher")
    return middle.normalize() if middle.normalize() > times.min() else middle


def _run_as_of(
    moment: pd.Timestamp, experiment: Experiment, queried: Queried, source: TypedTable, spool: Spool
) -> TypedTable:
    """Return the query's result for this source, and for the dated tables as they stood at `moment`."""
    then = experiment.model_copy(update={"as_of": moment})
    named = queried.query.among(queried.tables)
    tables = {name: table_before(table, then, name, spool) for name, table in named.items()}
    return run_query(queried.query, source, spool, queried.wanted, tables=tables)


def _has_other_rows(now: pd.Series, then: pd.Series) -> bool:
    """Return whether two readings of the same stretch of time differ in their rows, given each row's key."""
    n_other = now.value_counts().sub(then.value_counts(), fill_value=0).abs().sum()
    return n_other >= max(FEWEST_CHANGED, LEAST_OTHER_ROWS * max(len(now), len(then)))


def _by_time(rows: pd.DataFrame, key: str, time: str) -> pd.DataFrame:
    """Return one row for each key and time, with the largest value of each column."""
    return rows.groupby([key, time], as_index=False).max()


def _latest_rows(rows: pd.DataFrame, key: str, time: str) -> pd.DataFrame:
    """Return each key's last row, which is the one that later events would change first."""
    return _by_time(rows[rows[time] == rows.groupby(key)[time].transform("max")], key, time)


def _changed_columns(now: pd.DataFrame, then: pd.DataFrame, keys: list[str]) -> list[str]:
    """Return the columns that differ between the rows that have the same keys."""
    now, then = now.set_index(keys).align(then.set_index(keys), join="inner")
    return [name for name in now.columns if _differ(now[name], then[name])]


def _differ(now: pd.Series, then: pd.Series) -> bool:
    """Return whether a column differs materially between the full run and the replay, aligned by row.

    At least FEWEST_CHANGED cells must differ. Numbers and dates must also change in rank, and levels in how
    they group the rows, so that mere rescaling or respelling does not count.
    """
    if now.dtype.kind != then.dtype.kind:  # A column that is all blank has no kind.
        return (now.isna() != then.isna()).sum() >= FEWEST_CHANGED
    is_same = (now == then) | (now.isna() & then.isna())
    if now.dtype.kind == "f":
        is_same |= np.isclose(now, then, rtol=1e-9, atol=0)
    if (~is_same).sum() < FEWEST_CHANGED:
        return False
    if now.dtype.kind not in "fM":
        # Ranks mean nothing for levels, and one level may be spelt otherwise in a shorter table.
        now, then = (pd.Series(pd.factorize(cells)[0]) for cells in (now, then))
        pairs = pd.crosstab(now, then)
        n_agreeing = min(pairs.max(axis=0).sum(), pairs.max(axis=1).sum())
        return 1 - n_agreeing / len(now) >= LEAST_CHANGE
    ranks, earlier_ranks = (cells.rank(na_option="bottom") for cells in (now, then.mask(is_same, now)))
    return np.square(ranks - earlier_ranks).mean() > LEAST_CHANGE * (ranks.var() + earlier_ranks.var())


def _leak_clause(query: str, moment: datetime) -> str:
    """Return the text of a `leak`, worded to follow a column's name."""
    return (
        f"depends on later events: with only the events before {moment_text(moment)}, {query} gives other "
        "values"
    )


def _with_leak(table: TypedTable, names: Collection[str], clause: str) -> TypedTable:
    columns = tuple(
        replace(column, leak=column.leak or clause) if column.name in names else column
        for column in table.profile.columns
    )
    return replace(table, profile=replace(table.profile, columns=columns))
