"""Finds the columns of a query that take a missing-value code or a placeholder date for an amount.

A query may well handle such a value itself, in more ways than its syntax could show. So its results decide.
A column at fault gets an `error_if_used`, and one that no model reads does no harm.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import duckdb
import numpy as np

from foldwise.core.data.features import as_dates, as_numbers, spelling
from foldwise.core.data.missing_codes import is_customary, may_hold_codes
from foldwise.core.data.number_samples import NumberSample, scored_codes
from foldwise.core.data.placeholder_dates import EARLIEST, LATEST, USUAL_DAYS, looks_typed, real_date_range
from foldwise.core.data.roles import matching_names
from foldwise.core.table import SOURCE, Column, Note, Table
from foldwise.core.wording import quoted
from foldwise.reading.engine import as_source, sql_names
from foldwise.reading.parsing.blanks import blank_flag
from foldwise.reading.parsing.kinds import Wanted
from foldwise.reading.parsing.typed_table import TypedTable
from foldwise.reading.sql.queries import Query, mentions, nodes
from foldwise.reading.sql.syntax import as_text
from foldwise.reading.sql.ties import checksum

DAYS_MOVED = 400  # A placeholder date is moved by over a year, so that its year changes too.
ARITHMETIC = frozenset(
    {"COLUMN_REF", "CONSTANT", "CAST", "+", "-", "*", "/", "**", "^", "pow", "power", "sqrt", "date_diff"}
)
FILTERS = ("where_clause", "condition", "having", "qualify")


def with_codes(column: Column, table: Table, wanted: Mapping[str, Wanted]) -> Column:
    """Return a column of numbers or dates with its `missing_codes` and `limits`.

    One whose kind is declared in `wanted` gets neither, since its values are all meant as they are.
    """
    if any(how.kind and matching_names(name, [column.name]) for name, how in wanted.items()):
        return replace(column, missing_codes=(), limits=None)
    if column.kind == "numeric" and not column.counter:
        sample = NumberSample(column.name)
        for values in _values(table, column.name):
            sample.add(values)
        codes = sample.codes() if may_hold_codes(column) else ()
        return replace(column, missing_codes=codes, limits=sample.limits(codes))
    if column.kind != "date":
        return column
    days = np.empty(0)
    for values in _values(table, column.name):
        days = np.union1d(days, np.floor(values[~np.isnan(values)]))
    first, last = real_date_range(days)
    placeholders = [day for day in days[(days < first) | (days > last)].tolist() if looks_typed(day)]
    real_days = np.setdiff1d(days, placeholders)
    earliest = EARLIEST if (real_days < USUAL_DAYS[0]).any() else USUAL_DAYS[0]
    latest = LATEST if (real_days > USUAL_DAYS[1]).any() else USUAL_DAYS[1]
    return replace(column, missing_codes=tuple(placeholders), limits=(earliest, latest))


def _values(table: Table, name: str) -> Iterator[np.ndarray]:
    """Yield a column's numbers, or its days since 1970, batch by batch."""
    return (as_numbers(batch[name]) for batch in table.batches([name]))


def with_codes_traced(
    result: TypedTable,
    query: Query,
    source: TypedTable,
    tables: Mapping[str, TypedTable],
    wanted: Mapping[str, Wanted],
) -> TypedTable:
    """Return the result of a training query, with an error on each number that takes a code for an amount.

    Those numbers and their `parts` also get their limits. `wanted` has the declared kinds of the source.
    """
    made = [column for column in result.profile.columns if column.made_from and column.kind == "numeric"]
    if not made:
        return result
    parts = tuple(with_codes(part, source, wanted) for part in made[0].parts)
    named = query.among(tables)
    joined = [(name, column) for name, table in named.items() for column in table.profile.columns]
    inputs = [*((SOURCE, part) for part in parts), *joined]
    coded = [
        (table, column)
        for table, column in inputs
        if column.missing_codes and any(each.comes_from([column.name]) for each in made)
    ]
    names = [column.name for column in made]
    errors = {}
    filtered = {}
    if coded:
        with as_source(source, named) as database:
            for table, column in coded:
                for code in column.missing_codes:
                    for name in results_following(database, query, names, table, column, code):
                        errors[name] = code_error(result.profile.origin, name, table, column, code)
                if table == SOURCE and _is_filtered_out(database, query, column):
                    filtered[column.name] = tuple(_spelt(column, code) for code in column.missing_codes)
    parts = tuple(replace(part, filtered_codes=filtered.get(part.name, ())) for part in parts)

    def described(column: Column) -> Column:
        if not column.made_from:
            return replace(column, filtered_codes=filtered.get(column.name, ()))
        if column not in made:
            return replace(column, parts=parts)
        error = column.error_if_used or errors.get(column.name)
        joined_parts = tuple(
            (table, part) for table, part in joined if part.limits and column.comes_from([part.name])
        )
        column = with_codes(column, result, {})
        column = replace(column, parts=parts, joined_parts=joined_parts, error_if_used=error)
        if column.limits and _is_plain_arithmetic(query, column.name):
            # Nothing can have handled a code, so it need not throw the number far to be at fault.
            return replace(column, limits=(column.low or 0.0, column.high or 0.0))
        return column

    columns = tuple(map(described, result.profile.columns))
    notes = (*result.profile.notes, *_inherited_warnings(result, query, source, named, parts, made))
    return replace(result, profile=replace(result.profile, columns=columns, notes=notes))


def _inherited_warnings(
    result: TypedTable,
    query: Query,
    source: TypedTable,
    tables: Mapping[str, TypedTable],
    parts: Sequence[Column],
    made: Sequence[Column],
) -> Iterator[Note]:
    """Yield the source's warnings of far values, other than codes, that the numbers `made` still follow."""
    warned = {(note.column, note.far_value) for note in result.advice}
    for part in parts:
        names = [column.name for column in made if column.comes_from([part.name])]
        for note in source.advice:
            value = note.far_value
            if not names or note.column != part.name or value is None:
                continue
            if value in part.missing_codes or (part.name, value) in warned:
                continue
            with as_source(source, tables) as database:
                is_followed = bool(results_following(database, query, names, SOURCE, part, value))
            if is_followed:
                yield note


def _is_plain_arithmetic(query: Query, name: str) -> bool:
    """Return whether the query computes `name` by arithmetic alone, from columns that it never tests."""
    items = [item for node in query.all_nodes for item in node.get("select_list", ())]
    defining = [item for item in items if item["alias"].lower() == name.lower()]
    if len(defining) != 1 or defining[0]["class"] != "FUNCTION":
        return False
    steps = {node.get("function_name", node["class"]) for node in nodes(defining) if "class" in node}
    tested_or_made = _tested_columns(query).union(dict(query.definitions))
    return steps <= ARITHMETIC and mentions(defining).isdisjoint(tested_or_made)


def _tested_columns(query: Query) -> set[str]:
    return mentions([node.get(clause) for node in query.all_nodes for clause in FILTERS])


def _is_filtered_out(database: duckdb.DuckDBPyConnection, query: Query, column: Column) -> bool:
    """Return whether a filter tests a source's column, and blanks in place of its codes change no result.

    Scoring may drop that filter, and the query would then compute with the codes.
    """
    if column.name.lower() not in _tested_columns(query):
        return False
    holds_code = " OR ".join(_holds(column, code) for code in column.missing_codes)
    cell = quoted(column.name)
    blanked = f"SELECT * REPLACE (CASE WHEN NOT ({holds_code}) THEN {cell} END AS {cell}) FROM {SOURCE}"
    sql = as_text(query.tree)
    try:
        return checksum(f"WITH {SOURCE} AS ({blanked}) FROM ({sql})", database) == checksum(sql, database)
    except duckdb.Error:
        return False


def _holds(column: Column, code: float) -> str:
    """Return the SQL condition that the column holds this code or placeholder day."""
    if column.kind == "date":
        return f"CAST({quoted(column.name)} AS DATE) = DATE '{_spelt(column, code)}'"
    return f"{quoted(column.name)} = {code!r}"


def results_following(
    database: duckdb.DuckDBPyConnection,
    query: Query,
    names: Sequence[str],
    table: str,
    column: Column,
    code: float,
) -> list[str]:
    """Return those of the query's results `names` whose lowest or highest value follows the size of a code.

    The query is run with the code, in this table's column, a little lower, as it is, and a little higher. An
    end follows it by moving the same way in both steps. Where the query tests for the code, it does not.
    """
    try:
        runs = [_ends(database, query, names, table, column, code, direction) for direction in (-1, 0, 1)]
    except duckdb.Error:
        return []  # The query runs on the code, but not on a value beside it. So it tests for the code.
    lower, same, higher = np.array(runs, dtype=float).reshape(3, len(names), 2)
    follows = ((lower < same) & (same < higher)) | ((lower > same) & (same > higher))
    # A result such as the year 9999 is a code in its turn, and the model sets it apart.
    is_amount = ~np.vectorize(is_customary)(same.round(3))
    return [name for name, flags in zip(names, follows & is_amount, strict=True) if flags.any()]


def _ends(
    database: duckdb.DuckDBPyConnection,
    query: Query,
    names: Sequence[str],
    table: str,
    column: Column,
    code: float,
    direction: int,
) -> tuple[float | None, ...]:
    """Return the lowest and highest value of each result in turn, with the code moved a step this way."""
    cell = quoted(column.name)
    holds_code = _holds(column, code)
    if column.kind == "date":
        moved = f"{cell} + to_days({direction * DAYS_MOVED})"
        passed_on = []
    else:
        step = direction * max(round(abs(code) / 100), 1)
        moved = f"{cell} + {step}"
        passed_on = [*column.missing_codes, code + step]
    changed = f"CASE WHEN {holds_code} THEN {moved} ELSE {cell} END AS {cell}"
    rows = f"{quoted(table)} AS (SELECT * REPLACE ({changed}) FROM {quoted(table)})"
    # Sums that are taken in another order may differ in their last digits.
    ends = ", ".join(
        f"CAST({end}({name}) FILTER ({name} NOT IN {passed_on}) AS FLOAT)"
        for name in map(quoted, sql_names(names))
        for end in ("MIN", "MAX")
    )
    database.execute("SELECT setseed(0)").fetchall()
    return database.execute(f"WITH {rows} SELECT {ends} FROM ({as_text(query.tree)})").fetchall()[0]


def with_scored_codes_refused(
    result: TypedTable, tables: Mapping[str, TypedTable], wanted: Mapping[str, Wanted]
) -> TypedTable:
    """Return the result of a scoring query, with an error on each number that a code has thrown far out.

    That is a number with a value beyond its trained limits, where a column that it is computed from holds a
    code. `tables` has the source and the further tables by name, and `wanted` has the trained columns.
    """

    def described(column: Column) -> Column:
        trained = wanted.get(column.name, Wanted()).trained
        if trained is None or not _leaves_limits(result, column, trained):
            return column
        for table, part in coded_parts(trained):
            codes = _held_codes(tables[table], part) if table in tables else []
            if codes:
                error = code_error(result.profile.origin, column.name, table, part, codes[0])
                return replace(column, error_if_used=error)
        return column

    columns = tuple(map(described, result.profile.columns))
    return replace(result, profile=replace(result.profile, columns=columns))


def coded_parts(trained: Column) -> list[tuple[str, Column]]:
    """Return each table and column from which a code could throw this trained number beyond its limits."""
    if trained.kind != "numeric" or not trained.limits:
        return []
    own = [(SOURCE, part) for part in trained.parts if part.limits and trained.comes_from([part.name])]
    return [*own, *trained.joined_parts]


def _leaves_limits(result: TypedTable, column: Column, trained: Column) -> bool:
    """Return whether the column has a value beyond its trained limits, other than a code."""
    if column.kind != "numeric" or not trained.limits:
        return False
    lower, upper = trained.limits
    if lower <= (column.low or 0) and (column.high or 0) <= upper:
        return False
    far = np.concatenate([each[(each < lower) | (each > upper)] for each in _values(result, column.name)])
    return not np.isin(far, scored_codes(trained)).all()


def _held_codes(table: TypedTable, part: Column) -> list[float]:
    """Return the codes, or placeholder days, that a scored table holds in the trained column `part`."""
    names = matching_names(part.name, table.profile.by_name)
    batches = (values for name in names for values in _values(table, name))
    return [code for values in batches for code in np.unique(_codes_among(values, part)).tolist()]


def _codes_among(values: np.ndarray, part: Column) -> np.ndarray:
    """Return those of the values that are codes, or placeholder days, in the trained column `part`."""
    if part.kind == "numeric":
        return np.asarray(values[np.isin(values, scored_codes(part))])
    days = np.floor(values)
    first, last = part.limits or USUAL_DAYS
    return np.asarray(days[(days < first) | (days > last) | np.isin(days, part.missing_codes)])


def _spelt(column: Column, code: float) -> str:
    return as_dates(np.array([code]))[0] if column.kind == "date" else spelling(code)


def code_error(origin: str, name: str, table: str, column: Column, code: float) -> str:
    """Return the message for the result `name`, which takes a code of a table's column for an amount."""
    value = _spelt(column, code)
    flag = blank_flag(column.name, value, None if table == SOURCE else table)
    return (
        f"{origin}: column {column.name!r} holds {value}, which usually stands for a missing value. The "
        f"query computes {name!r} from it as if it were real. Add {flag}, or handle it in the query. If it "
        f"is real, train with the kind {column.kind} for {column.name!r}."
    )
