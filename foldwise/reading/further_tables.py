"""Opens an experiment's `tables`: each is read and typed, and then goes through its own `query`."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pandas as pd

from foldwise.core.data.roles import find_column, matching_names
from foldwise.core.errors import InputError
from foldwise.core.events import KeyedTable
from foldwise.core.experiment import DATAFRAME, Experiment, FurtherTable
from foldwise.core.table import NO_FRAMES, SOURCE, Column, Frames, Profile, TableSummary
from foldwise.reading.events.as_of import ended_before, table_before
from foldwise.reading.events.copied_rows import refuse_copies
from foldwise.reading.events.keyed_tables import keyed_table, time_column
from foldwise.reading.events.lookahead import with_table_lookahead
from foldwise.reading.formats.dispatch import read_source
from foldwise.reading.formats.frames import read_frame
from foldwise.reading.parsing.kinds import Wanted
from foldwise.reading.parsing.subtotals import MIXED_BY_QUERY, refuse_totals
from foldwise.reading.parsing.typed_table import TypedTable, as_typed, typed
from foldwise.reading.querying import made_by, query_cells
from foldwise.reading.raw_table import RawTable
from foldwise.reading.spool import Spool
from foldwise.reading.sql.coded_inputs import with_codes
from foldwise.reading.sql.lookups import guards_of, require_joins_as_trained, with_join_guards
from foldwise.reading.sql.read_clocks import require_trained_zones, with_clock_use
from foldwise.reading.sql.stored_levels import with_levels
from foldwise.reading.table_order import all_queries, joined_by, own_query, reading_order

SOURCE_FLAG = re.compile(r"--(read|kind) ")


@contextmanager
def open_tables(
    experiment: Experiment,
    frames: Frames = NO_FRAMES,
    *,
    trained: Sequence[TableSummary] = (),
    keyed: Sequence[KeyedTable] = (),
    only: Collection[str] | None = None,
) -> Iterator[dict[str, TypedTable]]:
    """Yield the further tables by name, as `read_tables` gives them."""
    with Spool() as spool:
        yield read_tables(experiment, frames, spool, trained=trained, keyed=keyed, only=only)


def read_tables(
    experiment: Experiment,
    frames: Frames,
    spool: Spool,
    *,
    trained: Sequence[TableSummary] = (),
    keyed: Sequence[KeyedTable] = (),
    only: Collection[str] | None = None,
) -> dict[str, TypedTable]:
    """Return the further tables by name, each after its own query, in the experiment's order.

    With a model's `trained` summaries, each column is read as it was in training. With its `keyed` tables,
    their times stand for what they did then. With `only`, no more is read than those tables and the ones
    that their queries name.
    """
    summaries = {summary.name: summary for summary in trained}
    dated = {each.name: each for each in keyed}
    tables: dict[str, TypedTable] = {}
    finished = [name for name, given in frames.items() if not isinstance(given, pd.DataFrame)]
    for name in reading_order(experiment, only, finished):
        given = frames.get(name)
        if given is None or isinstance(given, pd.DataFrame):
            tables[name] = _read_named(experiment, name, given, tables, summaries.get(name), spool)
        else:
            tables[name] = table_before(as_typed(given, spool), experiment, name, spool)
        if experiment.as_of and experiment.tables[name].key:
            dating = dated.get(name) or keyed_table(experiment, name, tables[name])
            tables[name] = ended_before(tables[name], dating, experiment.as_of, spool)
    return {name: tables[name] for name in experiment.tables if name in tables}


def uncut_tables(experiment: Experiment, frames: Frames, spool: Spool) -> dict[str, TypedTable]:
    """Return the keyed tables that `as_of` cuts, as they are today. It is empty without `as_of`."""
    names = [name for name, table in experiment.tables.items() if table.key and table.time]
    if not (experiment.as_of and names):
        return {}
    # A snapshot may be cut already, so it serves only where there is no source to read.
    whole = {
        name: given
        for name, given in frames.items()
        if isinstance(given, pd.DataFrame) or name == SOURCE or experiment.tables[name].source == DATAFRAME
    }
    try:
        return read_tables(experiment.model_copy(update={"as_of": None}), whole, spool, only=names)
    except InputError:  # A fault in the later rows must not stop a replay of the time before it.
        return {}


def _read_named(
    experiment: Experiment,
    name: str,
    frame: pd.DataFrame | None,
    others: Mapping[str, TypedTable],
    trained: TableSummary | None,
    spool: Spool,
) -> TypedTable:
    """Return one table, with messages that name it and its own settings."""
    compared = joined_by(experiment, name)  # A fault in another query is not this table's.
    try:
        raw = _read_cells(name, experiment.tables[name], frame, spool)
        table = _typed_and_queried(experiment, name, raw, others, trained, compared)
    except InputError as error:
        raise InputError(f"tables.{name}: {_with_own_flags(str(error), name)}") from None
    profile = table.profile
    notes = [replace(note, message=_with_own_flags(note.message, name)) for note in profile.notes]
    columns = [
        replace(c, error_if_used=c.error_if_used and _with_own_flags(c.error_if_used, name))
        for c in profile.columns
    ]
    return replace(table, profile=replace(profile, columns=tuple(columns), notes=tuple(notes)))


def _with_own_flags(message: str, name: str) -> str:
    """Return the message with each --read or --kind option rewritten as the option for this table."""
    keys = {"read": "read", "kind": "kinds"}
    return SOURCE_FLAG.sub(lambda flag: f"--table {name}.{keys[flag[1]]}.", message)


def _read_cells(name: str, keys: FurtherTable, frame: pd.DataFrame | None, spool: Spool) -> RawTable:
    """Return a further table's raw cells, from the DataFrame if there is one, or else from its source."""
    if frame is not None:
        return read_frame(frame, f"{DATAFRAME} {name}", spool)
    if keys.source == DATAFRAME:
        raise InputError(
            "it was given as a DataFrame, and no snapshot of it with these settings is stored. Materialize "
            "its asset, train again, or give it a file as its `source`."
        )
    needed = [] if keys.query else [column for column in (keys.key, keys.time) if column]
    return read_source(keys.source, keys.read, spool, needed)


def _typed_and_queried(
    experiment: Experiment,
    name: str,
    raw: RawTable,
    others: Mapping[str, TypedTable],
    trained: TableSummary | None,
    compared: Collection[str],
) -> TypedTable:
    """Return a further table, typed, put through its own query, and cut at `as_of`.

    `compared` holds the names, in lower case, by which other queries may join it.
    """
    keys = experiment.tables[name]
    query = own_query(experiment, name)
    declared = _declared(keys)
    after_query = {
        column: how for column, how in declared.items() if query and made_by(query, column, raw, others)
    }
    # Keys that differ in case alone are different keys.
    before = {column: Wanted(exact=True) for column in raw.columns if column.lower() in compared}
    for column, how in declared.items():
        if column not in after_query:
            before[find_column(column, raw.columns, key=_key_naming(column, keys), origin=raw.origin)] = how
    if trained:
        before = _as_trained(_keep_trained_columns(raw, trained.source_columns), before)
        after_query = _as_trained([column for column in trained.columns if column.made_from], after_query)

    scoring = trained is not None
    # The query must not see the rows past `as_of` either.
    cut_at_as_of = partial(table_before, experiment=experiment, name=name, spool=raw.spool)
    if query:
        queried = query_cells(
            query,
            raw,
            keys.read,
            before=before,
            after=after_query,
            tables=others,
            scoring=scoring,
            order_ties=trained is None or any(column.ordered_ties for column in trained.columns),
            restrict=cut_at_as_of,
        )
        source = queried.source
        table = queried.result
        if trained:
            require_joins_as_trained(query, source, queried.tables, guards_of(trained.columns))
        else:
            table = with_join_guards(table, query, source, queried.tables, is_totalled=bool(keys.key))
    else:
        source = table = typed(raw, before, keys.read, scoring=scoring)
    if trained:
        require_trained_zones(source.profile, trained.source_columns)
    _require_key_and_time(keys, table.profile)
    if query:
        told_apart = query.computes_with | {column.lower() for column in table.profile.by_name}
        refuse_totals(source.profile, MIXED_BY_QUERY, told_apart, name)
    if keys.key:
        refuse_totals(table.profile, "Its totals would count each amount twice", [keys.key.lower()], name)
    table = cut_at_as_of(table)
    if keys.key:
        refuse_copies(table, keys.key, keys.time, queried if query else None, raw.spool)
    if query and not scoring:
        table = with_table_lookahead(table, experiment, keys, queried, raw.spool)
    queries = all_queries(experiment)
    columns = tuple(with_levels(column, table, queries) for column in table.profile.columns)
    if not scoring:
        columns = tuple(with_codes(column, table, declared) for column in columns)
    as_read = (
        tuple(with_levels(column, source, queries) for column in source.profile.columns) if query else ()
    )
    if query:
        as_read = tuple(with_clock_use(column, queries) for column in as_read)
    else:
        columns = tuple(with_clock_use(column, queries) for column in columns)
    return replace(table, profile=replace(table.profile, columns=columns, before_query=as_read))


def _declared(keys: FurtherTable) -> dict[str, Wanted]:
    """Return what the table's `kinds`, `key` and `time` say of its columns, by the names that they use."""
    declared = {column: Wanted(kind) for column, kind in keys.kinds.items()}
    if keys.key:
        declared[keys.key] = replace(declared.get(keys.key, Wanted()), exact=True)
    if keys.time:
        declared.setdefault(keys.time, Wanted())
    return declared


def _key_naming(column: str, keys: FurtherTable) -> str:
    """Return which of the table's settings names the column, in words for an error message."""
    return {keys.key: "its `key` setting", keys.time: "its `time` setting"}.get(column, "its `kinds` setting")


def _keep_trained_columns(raw: RawTable, trained: Sequence[Column]) -> list[Column]:
    """Keep only the trained columns in `raw`, in their trained order and spelling, and return them.

    A column that the table has gained since could take the place of another table's in a query.
    """
    found = {column.name: matching_names(column.name, raw.columns) for column in trained}
    present = {name: matching[0] for name, matching in found.items() if len(matching) == 1}
    if not present:
        raise InputError(f"{raw.origin}: it has none of the columns that it had in training. Check the file.")
    trained_names = {now: name for name, now in present.items()}
    raw.columns = {name: raw.columns[now] for name, now in present.items()}
    raw.zones = {(file, trained_names.get(name, name)): zone for (file, name), zone in raw.zones.items()}
    return [column for column in trained if column.name in present]


def _as_trained(columns: Sequence[Column], declared: Mapping[str, Wanted]) -> dict[str, Wanted]:
    """Return how to read these columns as training did.

    A key column keeps its own spellings. If it was numeric without being declared so, it may now be text.
    """
    exact = [name for name, how in declared.items() if how.exact]
    given_a_kind = [name for name, how in declared.items() if how.kind]
    wanted = {}
    for column in columns:
        if matching_names(column.name, exact):
            may_be_text = column.kind == "numeric" and not matching_names(column.name, given_a_kind)
            wanted[column.name] = Wanted(None if may_be_text else column.kind, trained=column, exact=True)
        elif column.distinct:  # One that was all blank has shown no kind.
            wanted[column.name] = Wanted(column.kind, trained=column, levels=column.levels or None)
    return wanted


def _require_key_and_time(keys: FurtherTable, profile: Profile) -> None:
    """Raise InputError unless the columns that the table's `key` and `time` name can be used."""
    if keys.key:
        key = profile.by_name[
            find_column(keys.key, profile.by_name, key="its `key` setting", origin=profile.origin)
        ]
        if key.error_if_used:
            raise InputError(key.error_if_used)
    if keys.time:
        time_column(profile, keys.time, "its `time` setting")
