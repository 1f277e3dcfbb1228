"""Writes a user's query in the dialect of one engine.

DuckDB gets it in its own words. For another engine it is translated, or refused by the part that cannot be.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from foldwise.core.errors import InputError
from foldwise.core.table import SOURCE, Column, JoinGuard
from foldwise.export.sql import cells
from foldwise.export.sql.query_ties import has_ties_to_test, unless_ties_matter
from foldwise.export.sql.query_translation import SqlColumn, SqlTable, Translator
from foldwise.export.sql.query_values import Digits, Kind, NotPortableError, SqlValue
from foldwise.export.sql.respelling import Respelling
from foldwise.export.sql.writer import LINE_BREAK, Writer, indented, select
from foldwise.reading.engine import is_integer
from foldwise.reading.sql.join_keys import WORDS, compared_names
from foldwise.reading.sql.lookups import guards_of
from foldwise.reading.sql.queries import Node, Query, nodes
from foldwise.reading.sql.scans import tables_read
from foldwise.reading.sql.scoring_query import ScoringQuery, for_scoring
from foldwise.reading.sql.ties import order_dependent_parts, with_ties_broken

KINDS: dict[str, Kind] = {"numeric": "number", "date": "date"}
# DuckDB's functions whose result is an instant, or a day, by the clock of the connection's time zone.
ZONED_FUNCTIONS = (
    *("to_timestamp", "timezone", "make_timestamptz", "now", "today", "current_date", "current_timestamp"),
    *("get_current_timestamp", "transaction_timestamp", "localtimestamp", "current_localtimestamp"),
)
UTC_NAMES = ("UTC", "Etc/UTC", "GMT", "Etc/GMT")


class QueriedTable(NamedTuple):
    """A table as a query reads it."""

    stage: str
    columns: Mapping[str, Column]  # By their names in that stage.


# It takes a further table's name, the query that names it, and the columns that are wanted from that query.
ReadTable = Callable[[str, Query, Sequence[str]], QueriedTable]


class WrittenQuery(NamedTuple):
    """A query written in the target dialect."""

    select: str
    aliases: dict[str, str]  # The alias of each wanted column in `select`.
    as_integers: bool  # Whether it must see whole numbers as BIGINT.
    stages: Sequence[tuple[str, str]] = ()  # The name and the SELECT of each further stage that it reads.


def query_source(sql: Writer, stage: str, columns: Sequence[Column]) -> QueriedTable:
    """Return the table that a query calls `source`, with the aliases that its columns need in the stage."""
    return QueriedTable(stage, {sql.alias("q", column.name.lower()): column for column in columns})


def write_query(
    sql: Writer,
    plan: ScoringQuery,
    source: QueriedTable,
    wanted: Sequence[Column],
    read_table: ReadTable,
    blanks: Sequence[str],
    merged: Collection[str],
    target: str | None = None,
) -> WrittenQuery:
    """Return the query that gives the `wanted` columns, and stops where ties or joins would spoil them.

    `merged` names the source's columns of words whose spellings are to be merged first.
    """
    query = plan.query
    names = [column.name for column in wanted]
    further = {name: read_table(name, query, names) for name in plan.tables}
    stages = []
    respelling = _respelling(sql, query, source, further.values(), merged)
    if respelling:
        stage = sql.alias("foldwise_respelt", source.stage.removeprefix("foldwise_"))
        stages = respelling.stages(stage, source.columns)
        source = source._replace(stage=stage)

    tables = {SOURCE: source, **further}
    try:
        written = in_dialect(sql, query, tables, names)
    except NotPortableError as error:
        raise InputError(
            f"The query uses `{str(error)[:80]}`, which may mean something else in {sql.dialect.title}. "
            "Export for DuckDB, or train on a view that makes that column."
        ) from None
    text = written.select
    if has_ties_to_test(query):
        opposite = in_dialect(sql, query, tables, names, reverse_ties=True).select
        if opposite != text:
            columns = {written.aliases[column.name]: column for column in wanted}
            text = unless_ties_matter(sql, text, opposite, columns, order_dependent_parts(query), blanks)
    tests = list(_join_tests(sql, guards_of(wanted), plan, tables, target))
    if tests:
        text = f"SELECT * FROM (\n{indented(text)}\n) AS t\nWHERE {' AND '.join(tests)}"
    return written._replace(select=text, stages=stages)


def _join_tests(
    sql: Writer,
    guards: Sequence[JoinGuard],
    plan: ScoringQuery,
    tables: Mapping[str, QueriedTable],
    target: str | None,
) -> Iterator[str]:
    """Yield, for each guard of a join that the plan keeps, a condition that holds or ends the statement."""
    joinable = {name: [column.name for column in table.columns.values()] for name, table in tables.items()}
    for guard in guards:
        query = Query.parse(guard.sql)
        test = for_scoring(
            query, [guard.RESULT], joinable[SOURCE], target, needs_target=False, joinable=joinable
        )
        named = {scan["table_name"].lower() for scan in test.query.scans}
        if not (test.reads <= plan.reads and named <= tables_read(plan.query.root, plan.query)):
            continue
        written = in_dialect(sql, test.query, tables, [guard.RESULT])
        excess = written.aliases[guard.RESULT]
        rows = f"(\n{indented(written.select)}\n) AS t WHERE {excess} > 0"
        yield sql.unless_any(rows, f"{guard.found}. {guard.remedy}", f"MAX({excess})")


def _respelling(
    sql: Writer,
    query: Query,
    source: QueriedTable,
    further: Collection[QueriedTable],
    merged: Collection[str],
) -> Respelling:
    """Return the new spellings of the source's columns that are joined to words, or are to be `merged`."""
    compared = compared_names(query, [column.name for column in source.columns.values()])
    respelling = Respelling(sql, source.stage)
    for alias, column in source.columns.items():
        partners = [
            (table.stage, key)
            for table in further
            for key, partner in table.columns.items()
            if (column.name.lower(), partner.name.lower()) in compared and partner.kind in WORDS
        ]
        if partners and column.kind in WORDS:
            respelling.match(alias, partners)
        elif column.name in merged:
            respelling.merge(alias, column)
    return respelling


def in_dialect(
    sql: Writer,
    query: Query,
    tables: Mapping[str, QueriedTable],
    wanted: Sequence[str],
    *,
    reverse_ties: bool = False,
) -> WrittenQuery:
    """Return a SELECT of the query's `wanted` columns. Raise NotPortableError if it cannot be translated.

    `tables` has the source and every other table that the query names. DuckDB takes tied rows in the order
    of those tables, and any other engine in the order of the rows' values.
    """
    aliases = {name: sql.alias("q", name.lower()) for name in wanted}
    sources = {
        name.lower(): SqlTable(
            table.stage, [_field(alias, column) for alias, column in table.columns.items()]
        )
        for name, table in tables.items()
    }
    copies = _numbered_copies(query, wanted, sources)
    translator = Translator(sql, sources, ties_descend=reverse_ties)
    if sql.dialect.name == "duckdb":
        as_integers = _needs_integers(translator, query)
        # DuckDB numbers a subquery's repeated names from 1.
        renumbered = {name: f"{stem}_{copy - 1}" for name, (stem, copy) in copies.items()}
        results = {renumbered.get(name, name): alias for name, alias in aliases.items()}
        text = _for_duckdb(sql, query, tables, results, as_integers=as_integers, reverse=reverse_ties)
        return WrittenQuery(text, aliases, as_integers)

    translated = translator.translate(query)
    # In a join, the first of several columns keeps the name.
    usual_copy = 1 if len(tables) > 1 else None
    columns = []
    for name, alias in aliases.items():
        stem, copy = copies.get(name, (name, usual_copy))
        columns.append((alias, _result_column(translated, stem, copy)))
    return WrittenQuery(select(columns, f"{translated.sql} AS t"), aliases, as_integers=False)


def _needs_integers(translator: Translator, query: Query) -> bool:
    """Return whether the query may give another result for 3.0 than for 3. Most that translate do not."""
    try:
        translator.translate(query)
    except NotPortableError:
        return True
    return translator.values.needs_integers


def _numbered_copies(
    query: Query, wanted: Sequence[str], sources: Mapping[str, SqlTable]
) -> dict[str, tuple[str, int]]:
    """Return the original name and the number of each wanted column whose name a join repeats.

    For example, region_2 gives ("region", 2).
    """
    if query.root.get("from_table", {}).get("type") != "JOIN":
        return {}
    names = {field.name for table in sources.values() for field in table.fields}
    names.update(dict(query.definitions))
    numbered = (re.fullmatch(r"(.+)_([2-9])", name) for name in wanted if name.lower() not in names)
    return {each[0]: (each[1], int(each[2])) for each in numbered if each and each[1].lower() in names}


def _field(alias: str, column: Column) -> SqlColumn:
    digits: Digits = "whole" if is_integer(column) else "double"
    return SqlColumn(column.name.lower(), SqlValue(alias, KINDS.get(column.kind, "text"), digits))


def _result_column(table: SqlTable, name: str, copy: int | None) -> str:
    """Return the column of the translated query that has this name. `copy` picks among several, from 1."""
    found = [value.sql for each, value in table.fields if each == name.lower()]
    is_found = len(found) >= copy if copy else len(found) == 1
    if not is_found:
        raise InputError(f"The query must give {name!r} its name with AS, once. Train it so.")
    return f"t.{found[(copy or 1) - 1]}"


def _for_duckdb(
    sql: Writer,
    query: Query,
    tables: Mapping[str, QueriedTable],
    aliases: Mapping[str, str],
    *,
    as_integers: bool,
    reverse: bool,
) -> str:
    """Return the query in its own DuckDB text, over CTEs that restore the names of tables and columns.

    With `reverse`, each table is read from its last row to its first.
    """
    ctes = []
    for name, table in tables.items():
        # The source's stage has already converted its whole numbers.
        converts = as_integers and name != SOURCE
        columns = [
            (sql.name(column.name), cells.as_integer(sql, alias, alias, column) if converts else alias)
            for alias, column in table.columns.items()
        ]
        rows = select(columns, table.stage)
        if reverse:
            rows += "\nORDER BY ROW_NUMBER() OVER () DESC"
        ctes.append(f"{sql.name(name)} AS (\n{indented(rows)}\n)")
    query_text = indented(_in_the_tables_order(query).replace("\n", LINE_BREAK))
    result = select([(alias, sql.name(name)) for name, alias in aliases.items()], f"(\n{query_text}\n)")
    text = f"WITH {', '.join(ctes)}\n{result}"
    if not any(map(_reads_time_zone, nodes(query.tree))):
        return text
    message = sql.literal("The query reads the time zone, which in training was UTC. SET TimeZone to UTC.")
    is_utc = f"CURRENT_SETTING('TimeZone') IN {sql.literals(UTC_NAMES)}"
    return f"{text}\nWHERE CASE WHEN {is_utc} THEN TRUE ELSE ERROR({message}) END"


def _in_the_tables_order(query: Query) -> str:
    """Return the query's text, rewritten if need be to take tied rows as `predict` does."""
    # As a subquery, its own LIMIT or DISTINCT ON gets a last key too.
    nested = Query.parse(f"FROM (\n{query.sql}\n)")
    ordered = with_ties_broken(nested, has_rowids=False)
    return query.sql if ordered is nested else ordered.sql


def _reads_time_zone(node: Node) -> bool:
    name = node.get("function_name") or node.get("column_names", [""])[-1]
    sql_type = node.get("type_name", "").lower()
    is_format = node.get("kind") == "STRING" and "%z" in node.get("text", "").lower()
    return name.lower() in ZONED_FUNCTIONS or sql_type.endswith(("tz", "with time zone")) or is_format
