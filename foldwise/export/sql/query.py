"""The experiment's `query` in another dialect: its derived columns, without the filters that chose rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.annotate_types import annotate_types
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
from sqlglot.optimizer.pushdown_projections import pushdown_projections
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import traverse_scope

from foldwise.core.errors import InputError
from foldwise.core.table import Column
from foldwise.export.sql import cells
from foldwise.export.sql.writer import LINE_BREAK, Writer, case
from foldwise.reading.engine import SQL_TYPES, is_integer

SOURCE = "foldwise_source"
# What gives the same answer for 3 as for 3.0, in every dialect. SQLGlot translates much more, but some of
# it into SQL that runs and means something else, such as a LIKE that ignores case.
PORTABLE = (
    *(exp.Select, exp.From, exp.Table, exp.TableAlias, exp.Subquery, exp.With, exp.CTE, exp.Alias, exp.Star),
    *(exp.Column, exp.Identifier, exp.Literal, exp.Boolean, exp.Null, exp.Paren, exp.Var, exp.DataType),
    *(exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Neg, exp.Abs, exp.Sign, exp.Floor, exp.Ceil),
    *(exp.Ln, exp.Log, exp.Exp, exp.Sqrt, exp.Pow, exp.Sin, exp.Cos, exp.Pi, exp.Greatest, exp.Least),
    *(exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Is, exp.In, exp.Between),
    *(exp.And, exp.Or, exp.Not, exp.Case, exp.If, exp.Coalesce, exp.Nullif),
    *(exp.Lower, exp.Upper, exp.Trim, exp.Length, exp.Substring, exp.Replace),
    *(exp.Where, exp.Group, exp.Having, exp.Sum, exp.Avg, exp.Min, exp.Max, exp.Count),
    *(exp.Window, exp.WindowSpec, exp.Order, exp.Ordered, exp.Lag, exp.Lead),
)
DATE_PARTS: dict[type, str] = {exp.Year: "year", exp.Month: "month", exp.Day: "day", exp.Hour: "hour"}
DATE_PARTS |= {exp.DayOfMonth: "day", exp.DayOfWeek: "dow"}
SQLITE_PARTS = {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H", "dow": "%w"}


@dataclass(frozen=True)
class Derived:
    needs: list[Column]  # Of the user's table.
    source: list[tuple[str, str]]  # Those columns as the query must see them.
    select: str
    aliases: dict[str, str]  # Of each wanted column in `select`.


def derive(
    sql: Writer, query: str, wanted: Sequence[Column], columns: Sequence[Column], blanks: Sequence[str]
) -> Derived:
    parts = {part.name.lower(): part for column in columns for part in column.parts}
    known = {column.name.lower(): column for column in columns if not column.made_from} | parts
    aliases = {column.name: sql.alias("q", column.name.lower()) for column in wanted}
    try:
        tree = _parsed(sql, query, known, wanted)
        foreign = next((node for node in tree.walk() if not _is_portable(node)), None)
        if foreign and sql.dialect.name != "duckdb":
            raise InputError(
                f"The query uses `{_as_written(foreign)}`, which may mean something else in "
                f"{sql.dialect.title}. Export for DuckDB, or train on a view that makes that column."
            )
        read = {
            column.name
            for scope in traverse_scope(tree)
            for column in scope.columns
            if isinstance(scope.sources.get(column.table), exp.Table)
        }
        text = _translated(sql, tree)
    except sqlglot.errors.SqlglotError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"The query cannot be written for {sql.dialect.title}: {cause}") from None
    needs = [column for name, column in known.items() if sql.alias("q", name) in read]
    source = []
    for column in needs:
        cell = f"t.{sql.name(column.name)}"
        if column.name.lower() in parts:
            cell = _typed(sql, cell, column, blanks, exact=foreign is not None)
        source.append((sql.alias("q", column.name.lower()), cell))
    return Derived(needs, source, text, aliases)


def _parsed(sql: Writer, query: str, known: dict[str, Column], wanted: Sequence[Column]) -> Any:
    """The query with our aliases for names, no stars, and only what the wanted columns need."""
    tree: Any = normalize_identifiers(sqlglot.parse_one(query, "duckdb"), "duckdb")
    for node in tree.walk():
        node.comments = None
    for select in list(_selects_of_rows(tree)):
        if not (select.args.get("group") or any(map(_aggregates, select.selects))):
            for clause in ("where", "qualify", "sample", "distinct", "order", "limit", "offset"):
                select.set(clause, None)
            if table := select.args.get("from_"):
                table.this.set("sample", None)
    for name in tree.find_all(exp.Identifier):
        is_source = name.name == "source" and (
            isinstance(name.parent, exp.Table | exp.TableAlias) or name.arg_key == "table"
        )
        name.set("this", SOURCE if is_source else sql.alias("q", name.name.lower()))
        name.set("quoted", False)
    schema: Any = {SOURCE: {sql.alias("q", name): SQL_TYPES[column.kind] for name, column in known.items()}}
    tree = qualify(tree, "duckdb", schema=schema, quote_identifiers=False, validate_qualify_columns=False)
    names = [sql.alias("q", column.name.lower()) for column in wanted]
    for column, name in zip(wanted, names, strict=True):
        if tree.named_selects.count(name) != 1:
            raise InputError(f"The query must give {column.name!r} its name with AS, once. Train it so.")
    outer = pushdown_projections(exp.select(*(f"kept.{name}" for name in names)).from_(tree.subquery("kept")))
    return annotate_types(outer.args["from_"].this.this.pop(), schema, dialect="duckdb")


def _selects_of_rows(tree: Any) -> Iterator[Any]:
    """The SELECTs through which the rows flow. A filter inside a value, a join or a union is part of it."""
    for select in tree.find_all(exp.Select):
        node = select
        while isinstance(node.parent, exp.Subquery | exp.From | exp.CTE | exp.With | exp.Select):
            if node.arg_key == "expressions" and isinstance(node.parent, exp.Select):
                break
            if isinstance(node, exp.From) and node.parent.args.get("joins"):
                break
            node = node.parent
        if node is tree:
            yield select


def _aggregates(item: Any) -> bool:
    calls = item.find_all(exp.AggFunc)
    return any(not call.find_ancestor(exp.Window) and call.parent_select is item.parent for call in calls)


def _date_part(node: Any) -> str | None:
    part = node.name.lower() if isinstance(node, exp.Extract) else DATE_PARTS.get(type(node))
    return part if part in SQLITE_PARTS else None


def _fixed_date(node: Any) -> str | None:
    """Of a date that is written out, with its type or as text beside a date."""
    if (
        isinstance(node, exp.Cast)
        and node.is_type("date", "timestamp", "timestampntz")
        and node.this.is_string
    ):
        return node.name
    if node.is_string and not isinstance(node.parent, exp.Cast):
        beside = node.parent.iter_expressions()
        if any(each.type and each.is_type(*exp.DataType.TEMPORAL_TYPES) for each in beside):
            return node.name
    return None


def _counts_days(node: Any) -> bool:
    return isinstance(node, exp.DateDiff) and node.text("unit").lower() == "day"


def _is_portable(node: Any) -> bool:
    if _fixed_date(node) or _counts_days(node):
        return True
    if isinstance(node, exp.Cast):  # Engines round differently on the way to a whole number or to text.
        return node.is_type("double") and not isinstance(node, exp.TryCast)
    if isinstance(node, exp.DPipe):
        return all(side.is_type(*exp.DataType.TEXT_TYPES) for side in (node.left, node.right))
    return isinstance(node, PORTABLE) or _date_part(node) is not None


def _as_written(node: Any) -> str:
    return node.sql("duckdb").replace(f"{SOURCE}.", "").replace("q_", "")[:80]


def _stays_infinite(node: Any) -> bool:
    """Whether an infinite value here makes its column's value infinite too."""
    while isinstance(node.parent, exp.Paren | exp.Add | exp.Sub | exp.Mul | exp.Neg | exp.Abs) or (
        isinstance(node.parent, exp.Div) and node.arg_key == "this"
    ):
        node = node.parent
    return isinstance(node.parent, exp.Alias)


def _translated(sql: Writer, tree: Any) -> str:
    dialect = sql.dialect
    # From the leaves up, with the dates found first, while what stands beside them still has its type.
    nodes = [] if dialect.name == "duckdb" else [(node, _fixed_date(node)) for node in tree.walk()]
    for node, day in reversed(nodes):
        if part := _date_part(node):
            moment = (node.expression if isinstance(node, exp.Extract) else node.this).sql(dialect.name)
            if dialect.name == "sqlite":
                text = f"STRFTIME('{SQLITE_PARTS[part]}', {moment})"
            elif part == "dow":
                text = dialect.weekday.format(moment)
            else:
                text = f"EXTRACT({part.upper()} FROM {moment})"
            node.replace(exp.var(sql.cast(text, "bigint")))
        elif day:
            node.replace(exp.var(dialect.timestamp.format(sql.literal(day))))
        elif _counts_days(node):
            end, start = (cells.as_days(sql, each.sql(dialect.name)) for each in (node.this, node.expression))
            node.replace(exp.var(f"(FLOOR({end}) - FLOOR({start}))"))
        elif isinstance(node, exp.Div) and not node.right.is_number:
            # DuckDB gives infinity, which is a blank in the end, but not on the way through a comparison.
            divisor = node.right.sql(dialect.name)
            instead = "NULL" if _stays_infinite(node) else sql.failure("division by zero", divisor, "double")
            guarded = f"CASE WHEN {divisor} = 0 THEN {instead} ELSE {sql.cast(divisor, 'double')} END"
            node.set("expression", exp.var(guarded))
        elif isinstance(node, exp.Greatest | exp.Least):
            # DuckDB passes over a NULL, where most engines give one.
            values = [node.this, *node.expressions]
            filled = [
                exp.func("coalesce", *values[k:], *values[:k]).sql(dialect.name) for k in range(len(values))
            ]
            name = node.sql_name()
            if dialect.name == "sqlite":
                name = {"GREATEST": "MAX", "LEAST": "MIN"}[name]
            node.replace(exp.var(f"{name}({', '.join(filled)})"))
        elif isinstance(node, exp.Log) and dialect.name == "postgres":  # It takes a base only for decimals.
            base, value = (node.this, node.expression) if node.expression else (exp.convert(10), node.this)
            node.replace(exp.var(f"(LN({value.sql(dialect.name)}) / LN({base.sql(dialect.name)}))"))
    for literal in tree.find_all(exp.Literal):
        literal.set("this", literal.name.replace("\n", LINE_BREAK) if literal.is_string else literal.name)
    return tree.sql(dialect.name, pretty=True, unsupported_level=sqlglot.ErrorLevel.RAISE)


def _typed(sql: Writer, cell: str, column: Column, blanks: Sequence[str], *, exact: bool) -> str:
    """With `exact`, whole numbers are integers, as in training, for what treats them otherwise."""
    if column.kind == "date":
        return cells.as_timestamp(sql, cell, column, blanks)
    if column.kind != "numeric":
        return cells.as_word(sql, cell, column, blanks)
    value = cells.as_number(sql, cell, column, blanks)
    if not (exact and is_integer(column)):
        return value
    refusal = sql.failure("not a whole number", cell, "bigint")
    return case([(f"{value} % 1 <> 0", refusal)], sql.cast(value, "bigint"))
