"""The experiment's `query` as a stage of the exported SQL. It is the same scoring query that `predict` runs.

DuckDB gets it in its own words. For another engine it is translated, or refused by the part that cannot be.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from warnings import warn

from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.table import Column
from foldwise.core.wording import listing
from foldwise.export.sql import cells, clocks
from foldwise.export.sql.query_ties import unless_ties_matter
from foldwise.export.sql.query_translation import SqlColumn, SqlTable, Translator
from foldwise.export.sql.query_values import Digits, Kind, NotPortableError, SqlValue
from foldwise.export.sql.writer import LINE_BREAK, Writer, case, indented, select
from foldwise.reading.engine import is_integer, sql_names
from foldwise.reading.sql.derived import Derivation
from foldwise.reading.sql.needs import ColumnUse
from foldwise.reading.sql.queries import Node, Query, nodes
from foldwise.reading.sql.scoring_query import ScoringQuery, given_names
from foldwise.reading.sql.stored_groups import with_tested_groups
from foldwise.reading.sql.syntax import columns_by_pattern, lowered
from foldwise.reading.sql.ties import TieOrder, order_dependent_parts, untested_ties, with_ties_broken

SOURCE = "foldwise_source"
KINDS: dict[str, Kind] = {"numeric": "number", "date": "date"}
# DuckDB's functions whose result is an instant, or a day, by the clock of the connection's time zone.
ZONED_FUNCTIONS = (
    *("to_timestamp", "timezone", "make_timestamptz", "now", "today", "current_date", "current_timestamp"),
    *("get_current_timestamp", "transaction_timestamp", "localtimestamp", "current_localtimestamp"),
)
UTC_NAMES = ("UTC", "Etc/UTC", "GMT", "Etc/GMT")


@dataclass(frozen=True)
class QueryStages:
    """The experiment's query as SQL, with what it reads from the source and what it gives the model."""

    needs: list[Column]  # The columns that the user's table must have.
    source: list[tuple[str, str]]  # The alias and the SQL of each, as the query must see it.
    select: str
    aliases: dict[str, str]  # The alias of each wanted column in `select`.
    remark: str  # For the statement's comment: which of the query's filters apply.
    in_utc: frozenset[str]  # The model's columns of times that the query passes on without their offsets.


class JoinedTable(NamedTuple):
    """A further table as a query reads it."""

    stage: str
    columns: Mapping[str, Column]  # By their names in that stage.


# It takes a further table's name, the query that names it, and the columns that are wanted from that query.
ReadTable = Callable[[str, Query, Sequence[str]], JoinedTable]


class WrittenQuery(NamedTuple):
    """A query written in the target dialect."""

    select: str
    aliases: dict[str, str]  # The alias of each wanted column in `select`.
    as_integers: bool  # Whether it must see whole numbers as BIGINT.


def write_query(
    sql: Writer,
    plan: ScoringQuery,
    source: str,
    needs: Sequence[Column],
    wanted: Sequence[Column],
    read_table: ReadTable,
    blanks: Sequence[str],
) -> WrittenQuery:
    """Return the query that gives the `wanted` columns, from the stage `source` with the columns `needs`.

    It stops with an error if they depend on the order of tied rows.
    """
    names = [column.name for column in wanted]
    written = _with_tie_order(sql, plan, source, needs, names, read_table, "ascending")
    parts = order_dependent_parts(plan.query)
    if not parts:
        return written
    # The other engines get none of these forms, but for those that the translator spells out.
    untested = untested_ties(plan.query) if sql.dialect.name == "duckdb" else []
    if untested:
        warn(
            f"The statement cannot test the query for tied rows, because it has {listing(untested)}. If rows "
            "tie, their scores may differ from those of `foldwise predict`. Make sure that each ORDER BY "
            "ends with a unique column.",
            stacklevel=2,
        )
    opposite = _with_tie_order(sql, plan, source, needs, names, read_table, "descending")
    if opposite == written:
        return written
    columns = {written.aliases[column.name]: column for column in wanted}
    return written._replace(
        select=unless_ties_matter(sql, written.select, opposite.select, columns, parts, blanks)
    )


def _with_tie_order(
    sql: Writer,
    plan: ScoringQuery,
    source: str,
    needs: Sequence[Column],
    wanted: Sequence[str],
    read_table: ReadTable,
    order: TieOrder,
) -> WrittenQuery:
    """Return the query in the target dialect, with tied rows in this order."""
    aliases = {name: sql.alias("q", name.lower()) for name in wanted}
    tables = {name: read_table(name, plan.query, wanted) for name in plan.tables}
    source_table = JoinedTable(source, {sql.alias("q", column.name.lower()): column for column in needs})
    sources = {
        name.lower(): SqlTable(
            table.stage, [_field(alias, column) for alias, column in table.columns.items()]
        )
        for name, table in {"source": source_table, **tables}.items()
    }
    copies = _numbered_copies(plan, wanted, sources)
    translator = Translator(sql, sources, ties_descend=order == "descending")
    try:
        table = translator.translate(plan.query)
    except NotPortableError as error:
        if sql.dialect.name != "duckdb":
            raise InputError(
                f"The query uses `{str(error)[:80]}`, which may mean something else in {sql.dialect.title}. "
                "Export for DuckDB, or train on a view that makes that column."
            ) from None
        table = None
    if table and sql.dialect.name != "duckdb":
        columns = []
        for name, alias in aliases.items():
            # In a join, the first of several columns keeps the name.
            stem, copy = copies.get(name, (name, 1 if tables else None))
            columns.append((alias, _result_column(table, stem, copy)))
        return WrittenQuery(select(columns, f"{table.sql} AS t"), aliases, as_integers=False)
    # What can be translated gives the same for 3 as for 3.0, so it can take a fraction too.
    as_integers = table is None or translator.values.needs_integers
    # DuckDB numbers a subquery's repeated names from 1.
    renumbered = {name: f"{stem}_{copy - 1}" for name, (stem, copy) in copies.items()}
    results = {renumbered.get(name, name): alias for name, alias in aliases.items()}
    text = _for_duckdb(sql, with_ties_broken(plan.query, order), source_table, tables, results, as_integers)
    return WrittenQuery(text, aliases, as_integers)


def _numbered_copies(
    plan: ScoringQuery, wanted: Sequence[str], sources: Mapping[str, SqlTable]
) -> dict[str, tuple[str, int]]:
    """Return the original name and the number of each wanted column whose name a join repeats.

    For example, region_2 gives ("region", 2).
    """
    if plan.query.root.get("from_table", {}).get("type") != "JOIN":
        return {}
    names = {field.name for table in sources.values() for field in table.fields}
    names.update(dict(plan.query.definitions))
    numbered = (re.fullmatch(r"(.+)_([2-9])", name) for name in wanted if name.lower() not in names)
    return {each[0]: (each[1], int(each[2])) for each in numbered if each and each[1].lower() in names}


def named_columns(columns: Sequence[Column], query: Query, results: Sequence[str]) -> list[Column]:
    """Return those of a table's columns that the query may read to give these results, and at least one."""
    takes_unnamed = any(
        node.get("ref_type") == "NATURAL"
        or node.get("type") in ("DISTINCT_MODIFIER", "SET_OPERATION_NODE")
        or node.get("column_name_alias")
        for node in query.all_nodes
    )
    if columns_by_pattern(query.tree) or (takes_unnamed and _has_star(query)):
        return list(columns)
    # A result x_2 may be the second of two columns named x, so x is needed too.
    names = query.mentioned | lowered(results) | lowered(name.rpartition("_")[0] for name in results)
    for node in query.all_nodes:
        names |= lowered([*node.get("using_columns", ()), *node.get("exclude_list", ())])
        names |= lowered(each["column"] for each in node.get("qualified_exclude_list", ()))
        names |= lowered(each["key"] for each in node.get("replace_list", ()))
        names |= lowered(each["key"]["column"] for each in node.get("rename_list", ()))
    return [column for column in columns if column.name.lower() in names] or list(columns[:1])


def _has_star(query: Query) -> bool:
    return any(node.get("class") == "STAR" or node.get("ref_type") == "NATURAL" for node in query.all_nodes)


def derive(sql: Writer, evidence: Evidence, wanted: Sequence[Column], read_table: ReadTable) -> QueryStages:
    """Return the stages that make the `wanted` columns from the cells of the table `t`."""
    experiment = evidence.experiment
    query = Query.parse(str(experiment.query))
    wanted, warnings = with_tested_groups(wanted, evidence)
    derivation = Derivation(query, wanted, (), experiment.target, filtered=experiment.label is not None)
    known = _known_columns(
        derivation, [each for each in evidence.data.profile.columns if not each.summarises]
    )
    known = {column.name.lower(): column for column in evidence.data.profile.before_query} | known
    plan, needs = _plan(derivation, known)
    refuse_stored_order(plan)
    _refuse_case_clashes(derivation, plan)
    text, aliases, as_integers = write_query(
        sql, plan, SOURCE, needs, wanted, read_table, experiment.read.blanks
    )

    computed = known.keys() & (
        plan.query.computes_with if plan.column_use == ColumnUse.NAMED else known.keys()
    )
    passed_clocks = _passed_clocks(evidence, [column for column in needs if column.name.lower() in computed])
    required = derivation.outcome if derivation.requires_target(plan) else frozenset()
    source = []
    for column in needs:
        cell = f"t.{sql.name(column.name)}"
        passed = passed_clocks.get(column.name)
        if passed:
            cell = clocks.for_the_query(sql, cell, column, passed[0], experiment.read.blanks)
        elif column.name.lower() in computed:
            cell = _typed_for_query(sql, cell, column, evidence, as_integers=as_integers)
        if column.name.lower() in required:
            cell = _unless_all_blank(sql, cell, column.name)
        source.append((sql.alias("q", column.name.lower()), cell))
    in_utc = frozenset(column.name for passed in passed_clocks.values() for column in passed)
    return QueryStages(needs, source, text, aliases, " ".join([_filter_remark(plan), *warnings]), in_utc)


def _unless_all_blank(sql: Writer, cell: str, target: str) -> str:
    """Return SQL for the target's cell, which stops the statement if no row has a value."""
    words = (
        f"the query chooses or compares rows by {target}, and the table has no value of it. So the features "
        "cannot be computed as in training. Rows affected"
    )
    failure = sql.failure(words, "COUNT(*) OVER ()", "double")
    # The test stands apart from the cell, so that the cell keeps its type.
    test = case([(f"COUNT({cell}) OVER () = 0", failure)], "0")
    return case([(f"{test} = 0", cell)])


def _passed_clocks(evidence: Evidence, computed: Sequence[Column]) -> dict[str, list[Column]]:
    """Return, for each time that the query computes with, the model's columns that read its local time."""
    passed: dict[str, list[Column]] = {}
    for column in clocks.clocked_columns(evidence.model):
        origins = lowered([name for name, _ in column.made_from] or [column.name])
        for source in computed:
            # A time that the query has changed keeps none of its source's offsets.
            is_changed = source.offsets and not column.offsets
            if source.kind == "date" and origins == {source.name.lower()} and not is_changed:
                passed.setdefault(source.name, []).append(column)
    return passed


def _known_columns(derivation: Derivation, results: Sequence[Column]) -> dict[str, Column]:
    """Return the source's columns that training described, by their names in lower case.

    They are the `results` that the query passed on unchanged, and the columns from which it made the others.
    """
    made = dict(derivation.query.definitions)
    passed = [column for column in results if not column.made_from and column.name.lower() not in made]
    parts = [part for column in results for part in column.parts]
    return {column.name.lower(): column for column in (*passed, *parts)}


def _plan(derivation: Derivation, known: Mapping[str, Column]) -> tuple[ScoringQuery, list[Column]]:
    """Return the scoring query and the columns that it reads, without the target if it can do without."""
    made = lowered(column.name for column in derivation.trained if column.made_from)
    undescribed = [name for name in _undescribed_columns(derivation.query, known) if name.lower() not in made]
    if derivation.joinable:
        own = lowered(derivation.joinable["source"])
        undescribed = [name for name in undescribed if name.lower() in own]
    undescribed += derivation.whole_row
    columns = {name.lower(): Column(name, "text", 0, 0) for name in undescribed} | dict(known)
    plan = derivation.plan(columns.keys() - derivation.outcome)
    if plan.column_use == ColumnUse.COMPARED and not derivation.whole_row:
        raise InputError(
            "The query compares whole rows, as DISTINCT * does, and this version does not record their "
            "columns. Train it again, or score with `foldwise predict`."
        )
    # Columns that are taken by their place must stand as they did in training.
    required = lowered(derivation.required(plan)) | plan.reads
    ordered = dict.fromkeys([*(name.lower() for name in derivation.whole_row), *columns])
    # A SELECT needs a column, even if the query only counts rows.
    names = [name for name in ordered if name in required] or list(columns)[:1]
    return derivation.plan(names), [columns[name] for name in names]


def _undescribed_columns(query: Query, known: Mapping[str, Column]) -> list[str]:
    """Return the source's columns that the query names, but that training did not describe.

    If the query defines any columns, those that it computes with are already described, as their `parts`.
    """
    items = [item for node in nodes(query.tree) for item in node.get("select_list", ())]
    references = [item for item in items if not item["alias"]] if query.definitions else nodes(query.tree)
    names = [node["column_names"][-1] for node in references if "column_names" in node]
    names += [name for node in nodes(query.tree) for name in node.get("using_columns", ())]
    others = given_names(query).union(known, dict(query.definitions))
    return [name for name in names if name.lower() not in others]


def refuse_stored_order(plan: ScoringQuery) -> None:
    """Raise if the scoring query keeps a filter that picks rows at random or in their stored order."""
    for kept in plan.kept:
        if kept.arbitrary:
            raise InputError(
                f"The query's `{kept.text}` takes the rows that feed {kept.consumer} at random or as they "
                "are stored, and a database would take others. Choose them by a condition or an ORDER BY "
                "and train again, or score with `foldwise predict`."
            )


def _refuse_case_clashes(derivation: Derivation, plan: ScoringQuery) -> None:
    """Raise if the query reads a column whose name differs from another's only in case."""
    names = derivation.required(plan)
    twins = [name for name, in_sql in zip(names, sql_names(names), strict=True) if name != in_sql]
    if twins:
        raise InputError(
            f"The query reads {twins[0]!r}, and another column's name differs from that only in case. "
            "Rename one of them, and train again."
        )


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
    source: JoinedTable,
    tables: Mapping[str, JoinedTable],
    aliases: Mapping[str, str],
    as_integers: bool,
) -> str:
    """Return the query in its own DuckDB text, over CTEs that restore the names of tables and columns."""
    source_select = select(
        [(sql.name(column.name), alias) for alias, column in source.columns.items()], source.stage
    )
    ctes = [f"source AS (\n{indented(source_select)}\n)"]
    for name, table in tables.items():
        columns = [
            (sql.name(column.name), cells.as_integer(sql, alias, alias, column) if as_integers else alias)
            for alias, column in table.columns.items()
        ]
        ctes.append(f"{sql.name(name)} AS (\n{indented(select(columns, table.stage))}\n)")
    query_text = indented(query.sql.replace("\n", LINE_BREAK))
    result = select([(alias, sql.name(name)) for name, alias in aliases.items()], f"(\n{query_text}\n)")
    text = f"WITH {', '.join(ctes)}\n{result}"
    if not any(map(_reads_time_zone, nodes(query.tree))):
        return text
    message = sql.literal("The query reads the time zone, which in training was UTC. SET TimeZone to UTC.")
    is_utc = f"CURRENT_SETTING('TimeZone') IN {sql.literals(UTC_NAMES)}"
    return f"{text}\nWHERE CASE WHEN {is_utc} THEN TRUE ELSE ERROR({message}) END"


def _reads_time_zone(node: Node) -> bool:
    name = node.get("function_name") or node.get("column_names", [""])[-1]
    sql_type = node.get("type_name", "").lower()
    is_format = node.get("kind") == "STRING" and "%z" in node.get("text", "").lower()
    return name.lower() in ZONED_FUNCTIONS or sql_type.endswith(("tz", "with time zone")) or is_format


def _typed_for_query(sql: Writer, cell: str, column: Column, evidence: Evidence, *, as_integers: bool) -> str:
    """Return the cell as the query saw it in training. With `as_integers`, whole numbers are BIGINT."""
    blanks = evidence.experiment.read.blanks
    if column.kind == "date":
        return cells.as_timestamp(sql, cell, column, blanks)
    if column.kind != "numeric":
        is_passed = not evidence.data.profile.by_name.get(column.name, column).made_from
        levels = evidence.model.levels.get(column.name, ()) if is_passed else ()
        return cells.as_word(sql, cell, column, column.levels or levels, blanks)
    value = cells.as_number(sql, cell, column, blanks)
    return cells.as_integer(sql, value, cell, column) if as_integers else value


def _filter_remark(plan: ScoringQuery) -> str:
    """Return the sentences for the statement's comment that say which of the query's filters apply."""
    if not plan.kept:
        return "The experiment's query derives its columns, but its filters are left out."
    return (
        f"The experiment's query derives its columns, and applies {plan.kept_in_words} as in training. "
        "A row or group that this leaves out gets no score."
    )
