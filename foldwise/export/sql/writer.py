"""The pieces of a statement in one dialect. SQLGlot spells names, text and types; the layout is ours."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from sqlglot import exp

from foldwise.core.errors import InputError
from foldwise.export.sql.dialects import Dialect

INDENT = "  "
# Stands for a line break inside a name or a level until the lines have been indented.
LINE_BREAK = "\0"
# Engines limit the depth of an expression, which a long sum reaches unless it is bracketed.
MOST_SUMMANDS = 100
LONGEST_ALIAS = 40
# BigQuery's names hold letters, digits, spaces and these few signs. Its loader makes any other an underscore.
FORBIDDEN_IN_BIGQUERY = re.compile(r"[^\w &%=+:'<>#|-]")
LONGEST_IN_BIGQUERY = 300


class Writer:
    """A writer of names, literals, casts and errors in one dialect, which keeps its aliases distinct."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._aliases: dict[tuple[str, str], str] = {}

    def name(self, column: str) -> str:
        """Return the user's name for a column or table, quoted, and spelt as the engine can store it."""
        if self.dialect.name == "bigquery":
            column = FORBIDDEN_IN_BIGQUERY.sub("_", column)[:LONGEST_IN_BIGQUERY]
        # Snowflake holds a name that needs no quotes in capitals.
        if self.dialect.name == "snowflake" and re.fullmatch(r"[a-z_][a-z0-9_]*", column):
            column = column.upper()
        return self._rendered(exp.to_identifier(column, quoted=True))

    def alias(self, prefix: str, column: str) -> str:
        """Return a generated name for something made from the column. It is no keyword and needs no quotes.

        The same prefix and column always get the same alias, and no other pair gets it.
        """
        if (prefix, column) not in self._aliases:
            letters = unicodedata.normalize("NFKD", column).encode("ascii", "ignore").decode().lower()
            stem = "_".join([prefix, *re.findall(r"[a-z0-9]+", letters)])[:LONGEST_ALIAS]
            taken = set(self._aliases.values())
            alias = stem
            copy = 1
            while alias in taken:
                copy += 1
                alias = f"{stem}_{copy}"
            self._aliases[prefix, column] = alias
        return self._aliases[prefix, column]

    def literal(self, value: str | int | bool) -> str:
        return self._rendered(exp.convert(value))

    def literals(self, values: Iterable[str]) -> str:
        """Return the distinct values as a bracketed list for IN, without any that holds a NUL character."""
        return f"({', '.join(self.literal(value) for value in dict.fromkeys(values) if chr(0) not in value)})"

    def cast(self, sql: str, kind: str) -> str:
        return f"CAST({sql} AS {exp.DataType.build(kind).sql(self.dialect.name)})"

    def as_text(self, sql: str) -> str:
        """Return SQL for the value as text, with spaces trimmed from its ends."""
        return f"TRIM({self.cast(sql, 'text')})"

    def matches(self, text: str, pattern: str) -> str:
        """Return the condition that a regular expression is found in the text. SQLite has none."""
        return self.dialect.matches.format(text, self.literal(pattern))

    def failure(self, words: str, cell: str, kind: str) -> str:
        """Return an expression of the type `kind` that ends the statement with an error quoting the cell."""
        message = f"{self.literal(words + ': ')} || {self.cast(cell, 'text')}"
        error = self.dialect.error.format(message)
        if self.dialect.name == "sqlite":
            return error
        if kind == "timestamp":
            return self.dialect.timestamp.format(error)
        # Where the error comes from a cast that fails, one to text would not do.
        return self.cast(self.cast(error, "double") if kind == "text" else error, kind)

    def unless_any(self, rows: str, words: str, count: str = "COUNT(*)") -> str:
        """Return a condition that holds if there are no `rows`, and otherwise ends the statement.

        `rows` is what follows FROM. The error gives the `words`, and the aggregate `count` of those rows.
        """
        failure = self.failure(f"{words}. Rows affected", count, "double")
        return passes(f"SELECT CASE WHEN COUNT(*) > 0 THEN {failure} ELSE 0 END\nFROM {rows}")

    def require_distinct(self, columns: Iterable[str]) -> None:
        """Raise if the engine would take two of the columns of one table for the same."""
        seen: dict[str, str] = {}
        for column in columns:
            name = self.name(column)
            other = seen.setdefault(name if self.dialect.keeps_case else name.lower(), column)
            if other != column:
                raise InputError(
                    f"{self.dialect.title} cannot tell the columns {other!r} and {column!r} apart. "
                    "Rename one of them, and train again."
                )

    def _rendered(self, node: exp.Expr) -> str:
        return node.sql(self.dialect.name).replace("\n", LINE_BREAK)


def placeholder(table: str) -> str:
    """Return what stands for one of the warehouse's tables until the statement is finished."""
    return f"\1{table}\1"


def number(value: float) -> str:
    """Return the number as an SQL literal.

    Any but a short whole number gets an exponent, since without one DuckDB and Spark would compute in
    decimals.
    """
    text = repr(float(value) + 0.0)
    is_short_integer = text.endswith(".0") and len(text) < 9
    return text.removesuffix(".0") if is_short_integer else text + ("e0" if "e" not in text else "")


def minus(sql: str, value: float) -> str:
    """Return SQL for the expression minus `value`."""
    return f"({sql} {'+' if value < 0 else '-'} {number(abs(value))})" if value else sql


def product(weight: float, factors: Sequence[str]) -> str:
    return " * ".join([number(weight), *factors])


def total(summands: Sequence[str], gap: str = "\n") -> str:
    """Return SQL for the sum, with `gap` between the summands. A long sum is bracketed in groups."""
    if len(summands) > MOST_SUMMANDS:
        starts = range(0, len(summands), MOST_SUMMANDS)
        return total([f"({total(summands[start : start + MOST_SUMMANDS])})" for start in starts])
    first, *rest = summands
    return gap.join([first, *(f"- {each[1:]}" if each.startswith("-") else f"+ {each}" for each in rest)])


def case(branches: Iterable[tuple[str, str]], otherwise: str | None = None, of: str = "") -> str:
    """Return a CASE over (condition, value) branches. With `of`, each condition is a value to match it."""
    lines = [f"WHEN {condition} THEN {value}" for condition, value in branches]
    if not lines:
        return otherwise or "NULL"
    body = "\n".join([*lines, *([f"ELSE {otherwise}"] if otherwise else [])])
    return f"{f'CASE {of}'.strip()}\n{indented(body)}\nEND"


def select(columns: Iterable[tuple[str, str]], table: str) -> str:
    """Return a SELECT from the table. Each of the `columns` is a pair of a name and its SQL."""
    items = ",\n".join(sql if sql == name else f"{sql} AS {name}" for name, sql in columns)
    return f"SELECT\n{indented(items)}\nFROM {table}"


def passes(test: str) -> str:
    """Return the condition that runs a `test`, which is a SELECT that either gives 0 or raises an error."""
    return f"0 = (\n{indented(test)}\n)"


def indented(text: str) -> str:
    return INDENT + text.replace("\n", "\n" + INDENT)
