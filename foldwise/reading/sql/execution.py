"""Runs an experiment's `query`: one SELECT over `source` and the further tables, and nothing else."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import duckdb

from foldwise.core.data.roles import matching_names
from foldwise.core.errors import InputError
from foldwise.core.experiment import ReadOptions
from foldwise.core.table import SOURCE, Column, Note
from foldwise.core.wording import listing
from foldwise.reading.arrays import TEXT
from foldwise.reading.engine import ARROW_TYPES, as_source, sql_names
from foldwise.reading.formats.databases import add_query_result
from foldwise.reading.parsing.kinds import Wanted
from foldwise.reading.parsing.typed_table import TypedTable, typed
from foldwise.reading.raw_table import RawTable
from foldwise.reading.spool import Spool
from foldwise.reading.sql.coded_inputs import with_scored_codes_refused
from foldwise.reading.sql.ingredients import ingredients
from foldwise.reading.sql.join_counts import join_notes
from foldwise.reading.sql.lineage import Lineage, TooIntricateError
from foldwise.reading.sql.misread_words import refuse_misread_words
from foldwise.reading.sql.queries import REFUSAL, Query, QueryError
from foldwise.reading.sql.read_clocks import with_clock_use
from foldwise.reading.sql.row_order import ROW_NUMBER, in_source_order
from foldwise.reading.sql.scans import Joinable, further_columns, without_source
from foldwise.reading.sql.stored_levels import levels_of, with_levels
from foldwise.reading.sql.syntax import lowered
from foldwise.reading.sql.ties import repeatable_sql

# Scoring needs these fields of a column, and only the source's cells show them.
HOW_IT_WAS_WRITTEN = (
    *("error_if_used", "convention", "bare_thousands", "decimals", "percentages", "unit", "flags"),
    *("codes", "code_widths", "spellings", "assumed_encoding"),
)


def joinable_columns(query: Query, source: TypedTable, tables: Mapping[str, TypedTable]) -> Joinable:
    """Return the columns of the source and of each table that the query names. Nothing if it names none."""
    named = query.among(tables)
    all_tables = {SOURCE: source, **named} if named else {}
    return {name: tuple(table.profile.by_name) for name, table in all_tables.items()}


def run_query(
    query: Query,
    source: TypedTable,
    spool: Spool,
    wanted: Mapping[str, Wanted],
    *,
    tables: Mapping[str, TypedTable] = {},
    scoring: bool = False,
    order_ties: bool = True,
    if_empty: str = "Loosen its filter.",
) -> TypedTable:
    """Return the query's result. `if_empty` ends the message for a result that has no rows.

    A column that the query passes on keeps its kind. One that it makes has the kind of its SQL type. Without
    `order_ties`, tied rows come as DuckDB sorts them, which is how an older version was trained.
    """
    joinable = joinable_columns(query, source, tables)
    inputs = _input_columns(query, source, tables, joinable)
    if not scoring:
        inputs = [with_clock_use(with_levels(column, source, [query]), [query]) for column in inputs]
    raw, joins = _execute(query, source, tables, spool, order_ties)
    if scoring and not _had_blanks(wanted):
        # Rows without a match are then new to the model.
        joins = [replace(note, warning=True) for note in joins]
    if not raw.n_rows:
        given = source.profile
        remedy = next((note.message for note in joins if note.warning), if_empty)
        raise InputError(f"{given.origin}: the query leaves none of the {given.n_rows:,} rows. {remedy}")

    all_tables = {SOURCE: source, **tables}
    unchanged = {}
    passed = set()
    for name, (table, old_name) in _origins(query, list(raw.columns), source, joinable).items():
        old = all_tables[table].profile.by_name[old_name]
        if raw.columns[name][0]().type == ARROW_TYPES[old.kind]:
            unchanged[name] = old
            passed |= {name} if table == SOURCE else set()
    computed_from = {} if scoring else ingredients(query, list(raw.columns), source.profile, joinable)
    # Case still matters in what the query makes of a column, as with trim().
    sources = {column.name for column in inputs if column.keeps_case}
    case_sensitive = {name for name, parts in computed_from.items() if not sources.isdisjoint(parts)}
    requested = {
        name: Wanted(words=chunks[0]().type == TEXT, keeps_case=name in case_sensitive)
        for name, chunks in raw.columns.items()
    }
    requested |= {name: Wanted(old.kind, trained=old, exact=True) for name, old in unchanged.items()}
    requested |= {found: how for name, how in wanted.items() for found in matching_names(name, requested)}
    result = typed(raw, requested, ReadOptions(), scoring=scoring)

    def described(column: Column) -> Column:
        column = replace(column, computed_from=computed_from.get(column.name, ()), ordered_ties=order_ties)
        column = replace(column, joinable=tuple((name, tuple(names)) for name, names in joinable.items()))
        old = unchanged.get(column.name)
        # A filter may have kept only the totals, or only the other rows.
        if old and old.total_level and column.distinct > 1 and old.total_level in levels_of(column, result):
            column = replace(column, total_level=old.total_level)
        if column.name in passed:
            return replace(column, **{key: getattr(old, key) for key in HOW_IT_WAS_WRITTEN})
        made_from = tuple((part.name, part.kind) for part in inputs)
        return replace(
            column,
            made_from=made_from,
            parts=tuple(inputs),
            error_if_used=old.error_if_used if old else column.error_if_used,
        )

    relevant = {None, *passed, *(column.name for column in inputs)}
    # The advice on such a column asks whether its rows are sums, which the source has shown.
    totalled = {name for name, old in unchanged.items() if old.total_level}
    notes = (
        *(note for note in source.profile.notes if note.column in relevant and note not in source.advice),
        *joins,
        Note(f"The query made {raw.n_rows:,} rows from the source's {source.profile.n_rows:,}."),
        *(note for note in result.profile.notes if note.column not in totalled or note not in result.advice),
    )
    columns = tuple(map(described, result.profile.columns))
    profile = replace(result.profile, origin=source.profile.origin, columns=columns, notes=notes)
    result = replace(result, profile=profile)
    return with_scored_codes_refused(result, all_tables, wanted) if scoring else result


def _had_blanks(wanted: Mapping[str, Wanted]) -> bool:
    """Return whether a column that the query made in training had blanks there."""
    return any(how.trained and how.trained.made_from and how.trained.missing for how in wanted.values())


def _input_columns(
    query: Query, source: TypedTable, tables: Mapping[str, TypedTable], joinable: Joinable
) -> list[Column]:
    """Return the source's columns whose values matter to the query.

    Raise InputError if the query computes with a column, of any table, whose values may have been misread.
    """
    used = query.computes_with
    if any(node.get("ref_type") == "NATURAL" for node in query.all_nodes):
        used |= further_columns(joinable) & lowered(source.profile.by_name)
    for table in (source, *query.among(tables).values()):
        for column in table.profile.columns:
            if column.error_if_used and column.name.lower() in used:
                raise InputError(column.error_if_used)
    inputs = [column for column in source.profile.columns if column.name.lower() in used]
    # A column counts as derived only if it has inputs. After a cross join, those are the whole row.
    return inputs or list(source.profile.columns if joinable else ())


def _origins(
    query: Query, names: Sequence[str], source: TypedTable, joinable: Joinable
) -> dict[str, tuple[str, str]]:
    """Return the (table, column) from which each result column comes, for those that are passed on."""
    made = dict(query.definitions)
    by_name = {
        column: (table, column) for table, columns in without_source(joinable).items() for column in columns
    }
    by_name |= {column: (SOURCE, column) for column in source.profile.by_name}
    origins = {name: by_name[name] for name in names if name in by_name and name.lower() not in made}
    if not joinable:
        return origins
    # A name that two tables have is the source's only if the query takes it from there.
    keys = lowered(key for node in query.all_nodes for key in node.get("using_columns", ()))
    with suppress(TooIntricateError, RecursionError):
        lineage = Lineage(query.tree, joinable[SOURCE], without_source(joinable))
        outputs = [output for output in lineage.outputs if not output.name.startswith(ROW_NUMBER)]
        if len(outputs) == len(names):
            for name, output in zip(names, outputs, strict=True):
                key = output.value.key
                if key in lineage.further_tables and not (name.lower() in keys and name in origins):
                    origins[name] = (lineage.further_tables[key], lineage.names[key])
    return origins


def _execute(
    query: Query, source: TypedTable, tables: Mapping[str, TypedTable], spool: Spool, order_ties: bool
) -> tuple[RawTable, list[Note]]:
    """Run the query, and return its untyped result with the notes on its joins."""
    origin = source.profile.origin
    columns = source.profile.columns
    raw = RawTable(f"{origin}, after the query", spool)
    named = query.among(tables)
    read_tables = [source, *named.values()]
    refuse_misread_words(query, read_tables, "query")
    raw.assumed_encoding = any(
        each.assumed_encoding for table in read_tables for each in table.profile.columns
    )
    names_hint = f"The tables are called {listing([SOURCE, *tables], 20)}" if tables else ""
    with as_source(source, named) as database:
        try:
            ordered = in_source_order(query) if named else query
            sql = repeatable_sql(ordered, database) if order_ties else ordered.sql
            database.execute("SELECT setseed(0)").fetchall()
            add_query_result(database, sql, raw)
            joins = join_notes(query, list(named), database) if named else []
        except duckdb.PermissionException:
            raise InputError(
                f"{origin}: the query may read only the table called source, and no file. "
                "Name any other table under `tables`."
            ) from None
        except (duckdb.Error, OSError, OverflowError) as error:
            cause = " ".join(str(error).partition("\n\nLINE")[0].split())
            if f"Error: {REFUSAL}" in cause:
                raise InputError(f"{origin}: {cause.partition(REFUSAL)[2]}") from None
            raise QueryError(
                f"{origin}: the query failed. {cause:.400} ({names_hint or 'The table is called source'}. "
                "Put a column's name in \"double quotes\" and text in 'single quotes'.)"
            ) from None
    names = [column.name for column in columns]
    own_names = dict(zip(sql_names(names), names, strict=True))
    raw.columns = {
        own_names.get(name, name): chunks
        for name, chunks in raw.columns.items()
        if not name.startswith(ROW_NUMBER)
    }
    return raw, joins
