"""Writes a scoring query for another engine, from the syntax tree that DuckDB made of it.

Stars, aliases and CTEs are resolved here, and every conversion is spelt out, so that nothing rests on the
other engine's own rules. What is not known to mean the same there raises NotPortableError.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import NamedTuple

from foldwise.core.table import Column
from foldwise.export.sql import cells
from foldwise.export.sql.middle_rows import middle_picking_windows
from foldwise.export.sql.query_functions import FUNCTIONS, Call
from foldwise.export.sql.query_values import NotPortableError, SqlValue, SqlValues
from foldwise.export.sql.query_windows import aggregate, blank_in_large_ties, window
from foldwise.export.sql.writer import Writer, indented
from foldwise.reading.sql.queries import Node, Query, aggregate_functions, mentions
from foldwise.reading.sql.syntax import (
    expression_text,
    group_keys_of,
    groups_by_all,
    groups_rows,
    item_name,
    item_position,
    lowered,
    table_alias,
    windows_in,
)

COMPARISONS = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOTEQUAL": "<>",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
}
CLAUSES = {"qualify": "QUALIFY", "sample": "USING SAMPLE"}
# By DuckDB's kind of reference and kind of join.
JOINS = {("REGULAR", "INNER"): "JOIN", ("REGULAR", "LEFT"): "LEFT JOIN", ("CROSS", "INNER"): "CROSS JOIN"}


class SqlColumn(NamedTuple):
    """A column's name in lower case, with its translated value."""

    name: str
    value: SqlValue


class SqlTable(NamedTuple):
    """A table or subquery that can follow FROM, with its columns. Each column's SQL is its bare name."""

    sql: str
    fields: Sequence[SqlColumn]


class FromClause(NamedTuple):
    """One table or several joined, with their columns. The SQL of each is qualified by its table."""

    sql: str
    columns: Sequence[SqlColumn]  # As a star lists them.
    tables: Mapping[str, Sequence[SqlColumn]]  # By the names that the query gives them.


@dataclass(frozen=True)
class TranslationScope:
    """The names that an expression can use."""

    ctes: Mapping[str, tuple[Node, "TranslationScope"]] = field(default_factory=dict)
    tables: Mapping[str, Sequence[SqlColumn]] = field(default_factory=dict)
    columns: Sequence[SqlColumn] = ()
    items: Sequence[SqlColumn] = ()  # The earlier items of the select list.
    # In a select that groups, the columns that can stand outside an aggregate. Otherwise None.
    keys: frozenset[str] | None = None
    outer: "TranslationScope | None" = None
    row_keys: Sequence[SqlValue] = ()  # The values that tell the select's rows apart.

    def find(self, path: Sequence[str]) -> SqlValue:
        """Return the value of a column reference such as ["t", "x"], from this scope or an outer one."""
        *qualifier, name = (each.lower() for each in path)
        candidates = self.tables.get(".".join(qualifier), [])
        if not qualifier:
            is_column = self.keys is None or name in self.keys
            candidates = [*self.columns, *self.items] if is_column else [*self.items, *self.columns]
        for candidate in candidates:
            if candidate.name == name:
                return candidate.value
        if self.outer is None:
            raise NotPortableError
        return self.outer.find(path)


class Translator:
    """A translator of one query, from DuckDB's syntax tree to another engine's SQL."""

    def __init__(self, sql: Writer, sources: Mapping[str, SqlTable], ties_descend: bool = False) -> None:
        """Take the tables that the query can name as `sources`, by their names in lower case.

        Rows that tie in a window are put in the order of their values, or its reverse with `ties_descend`.
        """
        self._ties_descend = ties_descend
        self._middle_pickers: list[Node] = []
        self._sql = sql
        self._sources = sources
        self._tables = count(1)
        self.values = SqlValues(sql)

    def translate(self, query: Query) -> SqlTable:
        """Return the query as a subquery in brackets."""
        root = query.root
        self._middle_pickers = middle_picking_windows(query) if self._ties_descend else []
        # The first pass finds the operations that must raise an error: see `SqlValues`.
        self._select(root, TranslationScope())
        self._tables = count(1)
        return self._select(root, TranslationScope())

    def _select(self, select: Node, outer: TranslationScope) -> SqlTable:
        _require_portable_clauses(select)
        ctes = dict(outer.ctes)
        for entry in select["cte_map"]["map"]:
            ctes[entry["key"].lower()] = (entry["value"], replace(outer, ctes=dict(ctes)))
        clause = self._from(select["from_table"], replace(outer, ctes=ctes))
        scope = TranslationScope(ctes, clause.tables, clause.columns, outer=outer)

        keys = group_keys_of(select)
        group_scope = replace(scope, keys=frozenset(mentions(keys)) if groups_rows(select) else None)
        items = self._select_list(select, group_scope)
        if windows_in(select["select_list"]):
            # A key of GROUP BY may name an item, so the items are translated again once the keys are known.
            row_keys = [value for _, value in clause.columns]
            if groups_rows(select):
                row_keys = [self._value(key, replace(scope, items=items)) for key in keys]
            varying = [key for key in row_keys if key.kind != "blank" and key.constant is None]
            items = self._select_list(select, replace(group_scope, row_keys=varying))
        is_distinct = any(modifier["type"] == "DISTINCT_MODIFIER" for modifier in select["modifiers"])
        if is_distinct:
            items = [SqlColumn(name, self.values.exact(value)) for name, value in items]
        names = _unique([self._sql.alias("q", name) for name, _ in items])
        listed = ",\n".join(f"{value.sql} AS {name}" for name, (_, value) in zip(names, items, strict=True))
        lines = ["SELECT DISTINCT" if is_distinct else "SELECT", indented(listed)]
        if clause.sql:
            lines.append(f"FROM {clause.sql}")
        if select["where_clause"]:
            lines.append(f"WHERE {self._condition(select['where_clause'], replace(scope, items=items))}")
        if keys:
            lines.append(f"GROUP BY {self._grouping(keys, replace(scope, items=items))}")
        if select["having"]:
            lines.append(f"HAVING {self._condition(select['having'], replace(group_scope, items=items))}")
        fields = [
            SqlColumn(name, replace(value, sql=own, constant=None))
            for own, (name, value) in zip(names, items, strict=True)
        ]
        return SqlTable("(\n" + indented("\n".join(lines)) + "\n)", fields)

    def _select_list(self, select: Node, scope: TranslationScope) -> list[SqlColumn]:
        items: list[SqlColumn] = []
        for item in select["select_list"]:
            items += self._items(item, replace(scope, items=tuple(items)))
        return items

    def _from(self, node: Node, scope: TranslationScope) -> FromClause:
        if node["type"] == "JOIN":
            return self._join(node, scope)
        table = self._table(node, scope)
        alias = f"t{next(self._tables)}"
        columns = [
            SqlColumn(name, replace(value, sql=f"{alias}.{value.sql}")) for name, value in table.fields
        ]
        return FromClause(table.sql and f"{table.sql} AS {alias}", columns, {table_alias(node): columns})

    def _join(self, join: Node, scope: TranslationScope) -> FromClause:
        words = JOINS.get((join["ref_type"], join["join_type"]))
        if words is None:
            kind = join["join_type"] if join["ref_type"] == "REGULAR" else join["ref_type"]
            raise NotPortableError(f"{kind.replace('FULL_OUTER', 'FULL')} JOIN")
        if join["right"]["type"] == "JOIN" or join.get("alias") or join["sample"]:
            raise NotPortableError("a JOIN in brackets")
        left = self._from(join["left"], scope)
        right = self._from(join["right"], scope)
        shared = [name.lower() for name in join["using_columns"]]
        columns = [*left.columns, *(column for column in right.columns if column.name not in shared)]
        tables = {**left.tables, **right.tables}

        conditions = []
        for name in shared:
            first, second = (TranslationScope(columns=side.columns).find([name]) for side in (left, right))
            try:
                conditions.append(self._comparison("COMPARE_EQUAL", first, second).sql)
            except NotPortableError:
                raise NotPortableError(f"USING ({name})") from None
        if join["condition"]:
            joined = TranslationScope(scope.ctes, tables, columns, outer=scope)
            conditions.append(self._condition(join["condition"], joined))
        on = f" ON {' AND '.join(conditions)}" if conditions else ""
        return FromClause(f"{left.sql}\n{words} {right.sql}{on}", columns, tables)

    def _table(self, table: Node, scope: TranslationScope) -> SqlTable:
        name = table.get("table_name", "").lower()
        if table["sample"]:
            raise NotPortableError("TABLESAMPLE")
        if table["type"] == "EMPTY":
            return SqlTable("", [])
        if table["type"] == "SUBQUERY":
            found = self._select(table["subquery"]["node"], scope)
        elif name in scope.ctes:
            cte, visible = scope.ctes[name]
            found = _renamed(self._select(cte["query_node"], visible), cte["aliases"])
        elif name in self._sources:
            found = self._sources[name]
        else:
            raise NotPortableError(table["type"].replace("EXPRESSION_LIST", "VALUES").replace("_", " "))
        return _renamed(found, table["column_name_alias"])

    def _items(self, item: Node, scope: TranslationScope) -> Iterator[SqlColumn]:
        """Yield the columns that one item of a select list gives. A star is expanded."""
        if item["class"] != "STAR":
            yield SqlColumn(item_name(item), self._value(item, scope))
            return
        if item["columns"] or item["expr"]:
            raise NotPortableError(expression_text(item))
        excluded = lowered(item["exclude_list"])
        excluded_values = [
            value
            for each in item["qualified_exclude_list"]
            for name, value in scope.tables.get(each["table"].lower(), ())
            if name == each["column"].lower()
        ]
        replaced = {each["key"].lower(): each["value"] for each in item["replace_list"]}
        renamed = {each["key"]["column"].lower(): each["value"].lower() for each in item["rename_list"]}
        for name, value in scope.tables.get(item["relation_name"].lower(), scope.columns):
            if name not in excluded and value not in excluded_values:
                value = self._value(replaced[name], scope) if name in replaced else value
                yield SqlColumn(renamed.get(name, name), value)

    def _grouping(self, keys: list[Node], scope: TranslationScope) -> str:
        """Return the keys of GROUP BY, by number where they are items, which every engine understands."""
        listed = [value.sql for _, value in scope.items]
        texts = [self.values.defined(self._value(key, scope)).sql for key in keys]
        return ", ".join(str(listed.index(text) + 1) if text in listed else text for text in texts)

    def _condition(self, node: Node, scope: TranslationScope) -> str:
        return self.values.converted(self._value(node, scope), "truth").sql

    def _value(self, node: Node, scope: TranslationScope) -> SqlValue:
        """Return an expression's translation, or raise with the smallest part of it that has none."""
        try:
            return self._translated(node, scope)
        except NotPortableError as error:
            raise (error if error.args else NotPortableError(expression_text(node))) from None

    def _translated(self, node: Node, scope: TranslationScope) -> SqlValue:
        translate = partial(self._value, scope=scope)
        match node["class"]:
            case "COLUMN_REF":
                return scope.find(node["column_names"])
            case "CONSTANT":
                return self.values.literal(node["literal"]["kind"], node["literal"].get("text", ""))
            case "FUNCTION" if node["function_name"] in aggregate_functions() and not node["schema"]:
                return aggregate(self.values, node, partial(self._value, scope=replace(scope, keys=None)))
            case "FUNCTION" if node["function_name"] in FUNCTIONS and node["schema"] in ("", "main"):
                arguments = [translate(each["expression"]) for each in node["arguments"]]
                name = node["function_name"]
                return FUNCTIONS[name](Call(self.values, name, arguments, id(node)))
            case "WINDOW":
                value = window(self.values, node, translate, scope.row_keys, self._ties_descend)
                if any(node is each for each in self._middle_pickers):
                    return blank_in_large_ties(self.values, value, node, translate, scope.row_keys)
                return value
            case "COMPARISON":
                return self._comparison(node["type"], translate(node["left"]), translate(node["right"]))
            case "BETWEEN":
                value, lower, upper = self._compared(
                    [translate(node[key]) for key in ("input", "lower", "upper")]
                )
                return SqlValue(
                    f"({self.values.sortable(value)} BETWEEN {lower.sql} AND {upper.sql})", "truth"
                )
            case "CONJUNCTION":
                word = node["type"].removeprefix("CONJUNCTION_")
                terms = [self._condition(child, scope) for child in node["children"]]
                return SqlValue(f"({f' {word} '.join(terms)})", "truth")
            case "OPERATOR":
                return self._operator(node, scope)
            case "CASE":
                return self._case(node, scope)
            case "CAST" if not node["try_cast"]:
                return self._cast(translate(node["child"]), node["type_expr"].get("type_name", "").upper())
            case "SUBQUERY":
                return self._subquery(node, scope)
        raise NotPortableError

    def _compared(self, operands: Sequence[SqlValue]) -> list[SqlValue]:
        """Return the operands as one kind, and rounded where their last digit could upset a comparison."""
        return [self.values.exact(each) for each in self.values.alike(operands)]

    def _comparison(self, kind: str, left: SqlValue, right: SqlValue) -> SqlValue:
        left, right = self._compared([left, right])
        if kind in COMPARISONS:
            is_ordered = COMPARISONS[kind] not in ("=", "<>")
            first = self.values.sortable(left) if is_ordered else left.sql
            return SqlValue(f"({first} {COMPARISONS[kind]} {right.sql})", "truth")
        # DuckDB parses IS TRUE as IS NOT DISTINCT FROM TRUE. Some engines lack the one or the other.
        same = f"COALESCE({left.sql} = {right.sql}, {left.sql} IS NULL AND {right.sql} IS NULL)"
        return SqlValue(same if kind == "COMPARE_NOT_DISTINCT_FROM" else f"(NOT {same})", "truth")

    def _operator(self, node: Node, scope: TranslationScope) -> SqlValue:
        kind = node["type"]
        if kind == "OPERATOR_NOT":
            return SqlValue(f"(NOT {self._condition(node['children'][0], scope)})", "truth")
        if kind not in (
            "OPERATOR_IS_NULL",
            "OPERATOR_IS_NOT_NULL",
            "OPERATOR_COALESCE",
            "COMPARE_IN",
            "COMPARE_NOT_IN",
        ):
            raise NotPortableError
        operands = [self.values.defined(self._value(child, scope)) for child in node["children"]]
        words = kind.partition("_")[2].replace("_", " ")
        if words.startswith("IS"):
            return SqlValue(f"({operands[0].sql} {words})", "truth")
        if words == "COALESCE":
            operands = self.values.alike(operands)
            texts = [each.sql for each in operands]
            return self.values.one_of(f"COALESCE({', '.join(texts)})" if texts[1:] else texts[0], operands)
        value, *choices = self._compared(operands)
        return SqlValue(f"({value.sql} {words} ({', '.join(each.sql for each in choices)}))", "truth")

    def _case(self, node: Node, scope: TranslationScope) -> SqlValue:
        checks = node["case_checks"]
        conditions = [self._condition(check["when_expr"], scope) for check in checks]
        choices = [*(check["then_expr"] for check in checks), node["else_expr"]]
        results = self.values.alike([self._value(choice, scope) for choice in choices])
        branches = [
            f"WHEN {condition} THEN {result.sql}"
            for condition, result in zip(conditions, results, strict=False)
        ]
        return self.values.one_of(f"CASE {' '.join(branches)} ELSE {results[-1].sql} END", results)

    def _cast(self, value: SqlValue, sql_type: str) -> SqlValue:
        """Translate a CAST. One to an integer or to text is refused, since engines round differently."""
        if sql_type in ("BOOLEAN", "BOOL"):
            return self.values.converted(value, "truth")
        if sql_type in ("DATE", "TIMESTAMP", "DATETIME") and value.kind == "text" and value.constant:
            return self.values.date(value.constant, sql_type)
        if sql_type not in ("DOUBLE", "FLOAT8"):
            raise NotPortableError
        if value.kind == "text":
            return SqlValue(cells.as_number(self._sql, value.sql, Column("", "numeric", 0, 0), ()), "number")
        number = self.values.converted(value, "number")
        number = self.values.exact(number) if number.digits == "rounded" else number
        return SqlValue(self.values.double(number), "number", undefined=number.undefined)

    def _subquery(self, node: Node, scope: TranslationScope) -> SqlValue:
        """Return the translation of an EXISTS, a scalar subquery or an IN. No other kind is portable."""
        table = self._select(node["subquery"]["node"], scope)
        if node["subquery_type"] == "EXISTS":
            return SqlValue(f"(EXISTS {table.sql})", "truth")
        result = table.fields[0].value
        if node["subquery_type"] == "SCALAR":
            return replace(result, sql=table.sql)
        if node["comparison_type"] != "COMPARE_EQUAL" or len(table.fields) > 1 or result.digits == "rounded":
            raise NotPortableError
        value = self.values.converted(self._value(node["child"], scope), self.values.defined(result).kind)
        return SqlValue(f"({self.values.exact(value).sql} IN {table.sql})", "truth")


def _require_portable_clauses(select: Node) -> None:
    if select["type"] != "SELECT_NODE":
        raise NotPortableError(select.get("setop_type", "WITH RECURSIVE").replace("_", " "))
    for key, words in CLAUSES.items():
        if select[key]:
            raise NotPortableError(words)
    by_place = groups_by_all(select) or any(
        item_position(key) is not None for key in select["group_expressions"]
    )
    if by_place and any(item["class"] == "STAR" for item in select["select_list"]):
        raise NotPortableError("GROUP BY with *")
    if len(select["group_sets"]) > 1:
        raise NotPortableError("GROUPING SETS")
    # An ORDER BY alone is left out: nothing that is translated depends on the order of rows.
    for modifier in select["modifiers"]:
        if modifier["type"] == "LIMIT_MODIFIER" or modifier.get("distinct_on_targets"):
            raise NotPortableError("LIMIT" if modifier["type"] == "LIMIT_MODIFIER" else "DISTINCT ON")


def _renamed(table: SqlTable, names: Sequence[str]) -> SqlTable:
    """Return the table with its first columns renamed, as in `AS t(a, b)`."""
    given = [SqlColumn(name.lower(), value) for name, (_, value) in zip(names, table.fields, strict=False)]
    return SqlTable(table.sql, [*given, *table.fields[len(given) :]])


def _unique(names: Sequence[str]) -> list[str]:
    """Return the names, with its position appended to each one that repeats an earlier name."""
    return [f"{name}__{place}" if name in names[:place] else name for place, name in enumerate(names)]
