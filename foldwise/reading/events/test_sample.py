"""Sets apart the rows that an experiment's `test` names, so that nothing is learned from them."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import duckdb
import numpy as np

from foldwise.core.data.panels import gap_of
from foldwise.core.data.roles import matching_names
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment, ReadOptions
from foldwise.core.span import moment_text
from foldwise.core.table import SOURCE, Column, Note, Table, TestSample, packed
from foldwise.core.wording import counted, listing
from foldwise.reading.engine import as_source
from foldwise.reading.events.columns import as_array, taken_rows, whole_column
from foldwise.reading.events.test_neighbours import splits_groups, unbiased_rows
from foldwise.reading.parsing.kinds import Wanted
from foldwise.reading.parsing.typed_table import TypedTable, source_rows_of, typed
from foldwise.reading.raw_table import RawTable
from foldwise.reading.spool import Spool
from foldwise.reading.sql.expectations import HOW_TO_WRITE, condition_query
from foldwise.reading.sql.misread_words import refuse_misread_words
from foldwise.reading.sql.queries import Query, mentions
from foldwise.reading.sql.scoring_query import depends_on_other_rows
from foldwise.reading.sql.stored_levels import levels_of
from foldwise.reading.sql.syntax import as_text, expression, groups_rows

SOURCE_ROW = '"foldwise source row"'

# A RowBuilder runs a query on the flagged rows of the source, as if it had no others.
RowBuilder = Callable[[np.ndarray, str | None], TypedTable]


def divide_source(
    experiment: Experiment, source: TypedTable, rows: TypedTable, build: RowBuilder, spool: Spool
) -> TypedTable:
    """Return the rows to train on, with the others as their `test_rows`.

    `rows` were made of the whole `source`. If the test rows can be traced to rows of the source, the others
    are made again without them. They then reach neither the typing nor the query.
    """
    query = Query.parse(experiment.query) if experiment.query else None
    derived = {name for name, _ in query.definitions} if query else set()
    named = _named_columns(experiment, source, rows, derived)
    if named & derived or not named <= _lowercase_names(source):
        divided = divide_rows(experiment, rows, spool)
        n_test = divided.profile.test.n_rows if divided.profile.test else 0
        traced = _traced_flags(experiment, query, source, n_test) if query else None
        if traced is None:
            return divided
        is_test = traced
    else:
        is_test = _test_flags(experiment, source)
    training = build(~is_test, experiment.query)
    if not (query or experiment.as_of):
        return _with_test_rows(
            experiment, training, taken_rows(rows, np.flatnonzero(is_test), spool), spool, is_test
        )

    # The test rows are made as scoring would make them, with training's table-wide statistics.
    scoring_query = next(
        (each.scoring_query for each in training.profile.columns if each.scoring_query), None
    )
    if scoring_query:
        rows = build(np.ones_like(is_test), scoring_query)
    mixes_rows = query is not None and depends_on_other_rows(query)
    if mixes_rows and not _come_later(source, named, is_test):
        training = unbiased_rows(experiment, training, rows, is_test, spool)

    # A window such as lag() may rightly look back from a test row to the training rows.
    if named <= _lowercase_names(rows):
        test = taken_rows(rows, np.flatnonzero(_test_flags(experiment, rows)), spool)
        return _with_test_rows(experiment, training, test, spool)
    ends = source_rows_of(rows) if mixes_rows else None
    if ends is not None and not splits_groups(is_test, ends) and is_test[ends].any():
        test = taken_rows(rows, np.flatnonzero(is_test[ends[:, 0]]), spool)
    elif query and ends is None and any(node.get("class") == "WINDOW" for node in query.all_nodes):
        raise InputError(
            f"{source.profile.origin}: the query's result does not show which rows are test rows, and its "
            f"windows need the other rows too. Select {listing(sorted(named))} in it, and `exclude` that."
        )
    else:
        test = build(is_test, scoring_query or experiment.query)
    return _with_test_rows(experiment, training, test, spool)


def _come_later(source: Table, named: set[str], is_test: np.ndarray) -> bool:
    """Return whether the test rows follow all the others, in a time or a number that the condition names.

    The training rows are then the table as it once was, and their features must not see what came later.
    """
    for column in source.profile.columns:
        if column.name.lower() in named and column.kind in ("numeric", "date"):
            values = whole_column(source, column.name)
            if values[is_test].min() > values[~is_test].max():
                return True
    return False


def divide_rows(experiment: Experiment, rows: TypedTable, spool: Spool) -> TypedTable:
    """Return the rows to train on, with the others as their `test_rows`.

    This serves a `test` condition on rows that a query or a label has made.
    """
    is_test = _test_flags(experiment, rows)
    notes = []
    nodes = Query.parse(experiment.query).all_nodes if experiment.query and not experiment.label else []
    if any(node.get("class") in ("WINDOW", "SUBQUERY") for node in nodes):
        message = (
            "`test` names a column that the query makes, so the query's windows and subqueries see the test "
            "rows too. To keep those rows from the query, write `test` on the source's own columns."
        )
        notes.append(Note(message, warning=True))
    training = taken_rows(rows, np.flatnonzero(~is_test), spool, notes)
    return _with_test_rows(experiment, training, taken_rows(rows, np.flatnonzero(is_test), spool), spool)


def _traced_flags(experiment: Experiment, query: Query, source: Table, n_test: int) -> np.ndarray | None:
    """Return a flag for each row of the source that the query turns into one of its `n_test` test rows.

    It is None unless the query is a plain SELECT from the source, which keeps or drops each row by itself.
    """
    tree = copy.deepcopy(query.tree)
    select = tree["statements"][0]["node"]
    is_plain = (
        select["type"] == "SELECT_NODE"
        and select["from_table"].get("table_name", "").lower() == SOURCE
        and not (select["cte_map"]["map"] or select["qualify"] or groups_rows(select))
        and not (select["sample"] or select["from_table"]["sample"])
        and all(modifier["type"] == "ORDER_MODIFIER" for modifier in select["modifiers"])
    )
    if not is_plain or "rowid" in _lowercase_names(source):
        return None
    select["select_list"].append(expression(f"rowid AS {SOURCE_ROW}"))
    condition = str(experiment.test).strip().rstrip(";")
    queries = [as_text(tree)]
    if select["where_clause"]:
        # Rows that the query drops are flagged too if they meet the condition, or they would sway the typing.
        dropped = expression("NOT coalesce(kept, false)")
        dropped["children"][0]["children"][0] = select["where_clause"]
        select["where_clause"] = dropped
        queries.append(as_text(tree))
    positions: list[np.ndarray] = []
    with as_source(source) as database, suppress(duckdb.Error):
        # The condition may need the result's columns as they are typed afterwards, and then fails here.
        for sql in queries:
            found = database.sql(f"SELECT {SOURCE_ROW} AS place FROM ({sql}) WHERE (\n{condition}\n)")
            positions.append(np.asarray(found.fetchnumpy()["place"]))
    if not positions or len(positions[0]) != n_test:
        return None
    return np.isin(np.arange(source.profile.n_rows), np.concatenate(positions))


def _lowercase_names(table: Table) -> set[str]:
    return {name.lower() for name in table.profile.by_name}


def _named_columns(experiment: Experiment, source: Table, rows: Table, made: set[str]) -> set[str]:
    """Return the columns that the condition names, in lower case."""
    mentioned = mentions(condition_query(str(experiment.test), "test").tree)
    return mentioned & (_lowercase_names(source) | _lowercase_names(rows) | made)


def _test_flags(experiment: Experiment, table: Table) -> np.ndarray:
    """Return a mask of the rows that meet the `test` condition. As in WHERE, null counts as false."""
    condition = str(experiment.test)
    where = f"{table.profile.origin}: test"
    query = condition_query(condition, "test")
    if query.random_draws:
        raise InputError(
            f"{where} uses random numbers, so each run would have different test rows. Write the condition "
            "on the columns, such as hash(id) % 5 = 0."
        )
    refuse_misread_words(query, [table], "test")
    named = mentions(query.tree)
    for column in table.profile.columns:
        if column.error_if_used and column.name.lower() in named:
            raise InputError(column.error_if_used)
    with as_source(table) as database:
        try:
            tested = database.sql(query.sql)
            kind = str(tested.types[1])
            if kind != "BOOLEAN":
                raise InputError(f"{where} gives {kind}, and not true or false. {HOW_TO_WRITE}")
            places = tested.filter("met").fetchnumpy()["place"]
        except duckdb.Error as error:
            cause = " ".join(str(error).partition("\n\nLINE")[0].split())
            raise InputError(f"{where} cannot be evaluated. {cause:.400} {HOW_TO_WRITE}") from None
    is_test = np.zeros(table.profile.n_rows, dtype=bool)
    is_test[np.asarray(places) - 1] = True
    if is_test.all() or not is_test.any():
        found = (
            "every row, so none is left to train on" if is_test.any() else "no row, so the test set is empty"
        )
        raise InputError(f"{where}: {condition!r:.200} holds for {found}. Change it, or leave `test` out.")
    return is_test


def _with_test_rows(
    experiment: Experiment,
    training: TypedTable,
    test: TypedTable,
    spool: Spool,
    is_test: np.ndarray | None = None,
) -> TypedTable:
    """Return the training rows with their test rows. `is_test` flags those among the source's own rows."""
    is_near = _within_gap(experiment, training, test)
    n_near = int(is_near.sum())
    if n_near:
        first = moment_text(whole_column(test, _time_column(experiment, test)).min())
        why = f"whose gap of {gap_of(experiment)} had not passed by {first}, when the test rows begin"
        if is_near.all():
            raise InputError(f"{training.profile.origin}: `test` leaves only rows {why}. Start it later.")
        note = Note(f"Left out {counted(n_near, 'row')} {why}.")
        training = taken_rows(training, np.flatnonzero(~is_near), spool, [note])
    is_left_out = None
    if is_test is not None:
        is_left_out = is_test.copy()
        is_left_out[~is_test] = is_near
    problem = None
    try:
        test = _read_as_trained(test, training, spool)
    except InputError as error:
        problem = str(error)
    left_out = "" if is_left_out is None else packed(is_left_out)
    sample = TestSample(test.profile.n_rows, test.profile.fingerprint, n_near, left_out, problem)
    return replace(training, profile=replace(training.profile, test=sample), test_rows=test)


def _time_column(experiment: Experiment, table: Table) -> str:
    """Return the name of the table's `time` column if it holds dates, and otherwise an empty text."""
    columns = table.profile.by_name
    names = matching_names(experiment.time or "", columns)
    return names[0] if names and columns[names[0]].kind == "date" else ""


def _within_gap(experiment: Experiment, training: Table, test: Table) -> np.ndarray:
    """Return a flag for each training row whose outcome was still open when the test period began.

    A test sample that runs alongside the training rows in time, such as a region, has no such start.
    """
    gap = gap_of(experiment)
    time = _time_column(experiment, training)
    if not (gap and time and _time_column(experiment, test)):
        return np.zeros(training.profile.n_rows, dtype=bool)
    times = whole_column(training, time)
    test_times = whole_column(test, time)
    first = test_times.min()
    if ((times > first) & (times <= test_times.max())).any():
        return np.zeros(len(times), dtype=bool)
    return ((times <= first) & (times + gap.offset > first)).to_numpy()


def _read_as_trained(test: TypedTable, training: TypedTable, spool: Spool) -> TypedTable:
    """Return the test rows with the training rows' kinds and spellings, as scoring reads a table."""
    own = test.profile.by_name
    to_reread = [
        column
        for column in training.profile.columns
        if column.name in own and (column.kind == "category" or column.kind != own[column.name].kind)
    ]
    origin = f"{test.profile.origin}, among the test rows"
    columns = dict(own)
    chunks = dict(test.chunks)
    for column in to_reread:
        raw = RawTable(origin, spool, columns={column.name: []})
        for batch in test.batches([column.name]):
            raw.add({column.name: as_array(batch[column.name])})
        read = typed(raw, {column.name: _as_trained(column, training)}, ReadOptions(), scoring=True)
        columns[column.name] = read.profile.columns[0]
        chunks |= read.chunks
    return TypedTable(replace(test.profile, origin=origin, columns=tuple(columns.values()), notes=()), chunks)


def _as_trained(column: Column, training: TypedTable) -> Wanted:
    levels = levels_of(column, training) if column.kind == "category" else None
    return Wanted(column.kind, trained=column, levels=levels)
