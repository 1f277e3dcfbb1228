"""The pieces of a statement in one dialect. SQLGlot spells names, text and types; the layout is ours."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlglot import exp

from foldwise.core.errors import InputError, suggestion

INDENT = "  "
# Stands for a line break inside a name or a level until the lines have been indented.
LINE_BREAK = "\0"
# Engines limit the depth of an expression, which a long sum reaches unless it is bracketed.
MOST_SUMMANDS = 100
LONGEST_ALIAS = 40


@dataclass(frozen=True)
class Dialect:
    name: str  # SQLGlot's.
    title: str
    seconds: str  # Whole seconds since 1970 of a timestamp.
    timestamp: str = "CAST({} AS TIMESTAMP)"
    weekday: str = "EXTRACT(DOW FROM {})"  # From 0 for Sunday.
    greatest: str = "GREATEST"
    materializes: bool = False  # It must be told to, or it computes a column again wherever it is used.


DIALECTS = {
    dialect.name: dialect
    for dialect in (
        Dialect("duckdb", "DuckDB", "FLOOR(EPOCH({}))"),
        Dialect("postgres", "PostgreSQL", "FLOOR(EXTRACT(EPOCH FROM {}))", materializes=True),
        Dialect("sqlite", "SQLite", "STRFTIME('%s', {})", "DATETIME({})", greatest="MAX", materializes=True),
        Dialect("bigquery", "BigQuery", "UNIX_SECONDS({})", weekday="(EXTRACT(DAYOFWEEK FROM {}) - 1)"),
        Dialect("snowflake", "Snowflake", "DATE_PART(EPOCH_SECOND, {})", weekday="(DAYOFWEEKISO({}) % 7)"),
        Dialect("spark", "Spark", "UNIX_SECONDS({})", weekday="(DAYOFWEEK({}) - 1)"),
    )
}


def find_dialect(name: str) -> Dialect:
    key = name.lower().replace("postgresql", "postgres")
    if key not in DIALECTS:
        raise InputError(f"There is no dialect {name!r}. {suggestion(key, DIALECTS)}")
    return DIALECTS[key]


class Writer:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._aliases: dict[tuple[str, str], str] = {}

    def name(self, column: str) -> str:
        """A name of the user's. Snowflake holds one that needs no quotes in capitals."""
        if self.dialect.name == "snowflake" and re.fullmatch(r"[a-z_][a-z0-9_]*", column):
            column = column.upper()
        return self._spelt(exp.to_identifier(column, quoted=True))

    def alias(self, prefix: str, column: str) -> str:
        """A name of ours for something made of the column, which is no keyword and needs no quotes."""
        if (prefix, column) not in self._aliases:
            letters = unicodedata.normalize("NFKD", column).encode("ascii", "ignore").decode().lower()
            stem = "_".join([prefix, *re.findall(r"[a-z0-9]+", letters)])[:LONGEST_ALIAS]
            taken, alias, copy = set(self._aliases.values()), stem, 1
            while alias in taken:
                alias = f"{stem}_{(copy := copy + 1)}"
            self._aliases[prefix, column] = alias
        return self._aliases[prefix, column]

    def literal(self, value: str | int | bool) -> str:
        return self._spelt(exp.convert(value))

    def literals(self, values: Iterable[str]) -> str:
        return f"({', '.join(self.literal(value) for value in dict.fromkeys(values) if chr(0) not in value)})"

    def cast(self, sql: str, kind: str) -> str:
        return f"CAST({sql} AS {exp.DataType.build(kind).sql(self.dialect.name)})"

    def as_text(self, sql: str) -> str:
        return f"TRIM({self.cast(sql, 'text')})"

    def failure(self, words: str, cell: str, kind: str) -> str:
        """An expression that ends the statement with an error that quotes the cell."""
        message = f"{self.literal(words + ': ')} || {self.cast(cell, 'text')}"
        if self.dialect.name == "sqlite":  # It casts anything, and has no function for raising an error.
            return f"JSON_EXTRACT('[]', {message})"
        return self.dialect.timestamp.format(message) if kind == "timestamp" else self.cast(message, kind)

    def _spelt(self, node: exp.Expr) -> str:
        return node.sql(self.dialect.name).replace("\n", LINE_BREAK)


def number(value: float) -> str:
    """With an exponent, since without one DuckDB and Spark would compute in decimals."""
    text = repr(float(value) + 0.0)
    return (
        text.removesuffix(".0") if text.endswith(".0") and len(text) < 9 else text + "e0" * ("e" not in text)
    )


def less(sql: str, value: float) -> str:
    return f"({sql} {'+' if value < 0 else '-'} {number(abs(value))})" if value else sql


def product(weight: float, factors: Sequence[str]) -> str:
    return " * ".join([number(weight), *factors])


def total(summands: Sequence[str], gap: str = "\n") -> str:
    if len(summands) > MOST_SUMMANDS:
        starts = range(0, len(summands), MOST_SUMMANDS)
        return total([f"({total(summands[start : start + MOST_SUMMANDS])})" for start in starts])
    first, *rest = summands
    return gap.join([first, *(f"- {each[1:]}" if each.startswith("-") else f"+ {each}" for each in rest)])


def case(branches: Iterable[tuple[str, str]], otherwise: str | None = None, of: str = "") -> str:
    lines = [f"WHEN {condition} THEN {value}" for condition, value in branches]
    if not lines:
        return otherwise or "NULL"
    body = "\n".join([*lines, *([f"ELSE {otherwise}"] if otherwise else [])])
    return f"{f'CASE {of}'.strip()}\n{indented(body)}\nEND"


def select(columns: Iterable[tuple[str, str]], table: str) -> str:
    """`columns` are (name, expression)."""
    items = ",\n".join(sql if sql == name else f"{sql} AS {name}" for name, sql in columns)
    return f"SELECT\n{indented(items)}\nFROM {table}"


def indented(text: str) -> str:
    return INDENT + text.replace("\n", "\n" + INDENT)
