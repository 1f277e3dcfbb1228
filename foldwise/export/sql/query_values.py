"""The values of the experiment's query in another dialect, with DuckDB's implicit conversions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import duckdb

from foldwise.export.sql.writer import Writer, number
from foldwise.reading.engine import connected

Kind = Literal["number", "text", "date", "truth", "blank"]
# How DuckDB holds a number. Sums and products of whole numbers and decimals are exact there.
Digits = Literal["whole", "decimal", "rounded", "double"]
SQL_TYPES = {"number": "double", "text": "text", "date": "timestamp", "truth": "boolean"}
TRUE_WORDS = ("true", "t", "yes", "y", "1")
FALSE_WORDS = ("false", "f", "no", "n", "0")


class NotPortableError(Exception):
    """A part of the query is not known to mean the same in another engine. The argument names it."""


@dataclass(frozen=True)
class SqlValue:
    """A translated expression: its SQL, its kind, and how it may differ from DuckDB's result."""

    sql: str
    kind: Kind
    # "rounded" marks a number that is exact in DuckDB, and may be off in its last digit here.
    digits: Digits = "double"
    # The operations within it that give NULL here, where DuckDB gives infinity or NaN.
    undefined: frozenset[int] = frozenset()
    constant: str | None = None  # The text of a literal.


class SqlValues:
    """A maker and converter of values, which tracks the operations that must have a finite result.

    Division by zero, or the logarithm of a negative number, gives infinity or NaN in DuckDB. A feature that
    ends so is a blank, and NULL will do for it. In a comparison or a sum NULL would mean something else,
    so there the operation raises an error. That is known only once the whole query has been translated, so
    it is translated twice with the same `SqlValues`.
    """

    def __init__(self, sql: Writer) -> None:
        self.sql = sql
        self._must_be_defined: set[int] = set()
        self.needs_integers = False  # Whether DuckDB would give another answer for 3.0 than for 3.

    def defined(self, value: SqlValue) -> SqlValue:
        """Return the value for a use in which infinity and NULL differ.

        On the second pass, each operation within it raises an error where it would have given NULL.
        """
        self._must_be_defined |= value.undefined
        return replace(value, undefined=frozenset())

    def exact(self, value: SqlValue) -> SqlValue:
        """Return the value for a use in which its last digit matters, as in 3 * 0.1 = 0.3.

        A number that may be off in that digit is rounded to nine decimal places.
        """
        value = self.defined(value)
        if value.digits != "rounded":
            return value
        self.needs_integers = True
        return replace(value, sql=f"(FLOOR({self.double(value)} * 1e9 + 0.5e0) / 1e9)", digits="decimal")

    def guarded(self, operation: int, outside: str, words: str, operand: SqlValue, result: str) -> SqlValue:
        """Return the `result` of an operation that has no finite value where the condition `outside` holds.

        There it gives NULL or, if the operation must be defined, an error that quotes `words` and the
        operand.
        """
        is_error = operation in self._must_be_defined
        instead = self.sql.failure(words, operand.sql, "double") if is_error else "NULL"
        sql = f"CASE WHEN {outside} THEN {instead} ELSE {result} END"
        return SqlValue(sql, "number", undefined=operand.undefined | {operation})

    def double(self, value: SqlValue) -> str:
        """Return SQL for the number as a double, so that no engine treats it as an integer or a decimal."""
        return self.sql.cast(value.sql, "double")

    def literal(self, kind: str, text: str) -> SqlValue:
        """Return a constant, given DuckDB's name for its kind."""
        if kind == "STRING":
            return SqlValue(self.sql.literal(text), "text", constant=text)
        if kind == "BOOLEAN":
            return SqlValue(text.upper(), "truth")
        if kind == "NULL_LITERAL":
            return SqlValue("NULL", "blank", "whole")
        if kind not in ("INTEGER", "NUMERIC"):
            raise NotPortableError
        digits: Digits = "whole" if kind == "INTEGER" else "double" if "e" in text.lower() else "decimal"
        sql = number(float(text))
        return SqlValue(f"({sql})" if sql.startswith("-") else sql, "number", digits, constant=text)

    def date(self, text: str, sql_type: str = "TIMESTAMP") -> SqlValue:
        """Return a date literal. DuckDB parses its text, since engines accept different spellings."""
        parse_sql = f"SELECT strftime(CAST(? AS {sql_type}), '%Y-%m-%d %H:%M:%S.%f')"
        try:
            with connected() as database:
                moment = database.execute(parse_sql, [text]).fetchall()[0][0]
        except duckdb.Error:
            raise NotPortableError from None
        moment = moment.removesuffix(".000000")
        return SqlValue(self.sql.dialect.timestamp.format(self.sql.literal(moment)), "date")

    def converted(self, value: SqlValue, kind: Kind) -> SqlValue:
        """Return the value as this kind, as DuckDB would convert it."""
        if value.kind == kind:
            return value
        if value.kind == "blank":
            is_date = kind == "date"
            sql = (
                self.sql.dialect.timestamp.format("NULL")
                if is_date
                else self.sql.cast("NULL", SQL_TYPES[kind])
            )
            return SqlValue(sql, kind, "whole")
        if (value.kind, kind) == ("truth", "number"):
            return SqlValue(f"CASE {value.sql} WHEN TRUE THEN 1 WHEN FALSE THEN 0 END", kind, "whole")
        if (value.kind, kind) == ("number", "truth"):
            return SqlValue(f"({self.exact(value).sql} <> 0)", kind)
        if (value.kind, kind) == ("text", "truth"):
            return self._truth_of_text(value)
        if value.kind == "text" and value.constant is not None and kind == "date":
            return self.date(value.constant)
        if value.kind == "text" and (value.constant or "").lstrip("-").isdecimal() and kind == "number":
            return self.literal("INTEGER", str(value.constant))
        raise NotPortableError

    def alike(self, values: Sequence[SqlValue]) -> list[SqlValue]:
        """Return the values as one kind, which is needed to compare them or to choose among them."""
        kinds = {value.kind for value in values}
        order: tuple[Kind, ...] = ("date", "number", "truth", "text")
        kind = next((kind for kind in order if kind in kinds), None)
        return [self.converted(value, kind) for value in values] if kind else list(values)

    def one_of(self, sql: str, values: Sequence[SqlValue]) -> SqlValue:
        """Return `sql` as a value with the kind of `values`, which is the same for all of them.

        It takes the least exact of their `digits`, and all their undefined operations.
        """
        order: tuple[Digits, ...] = ("double", "rounded", "decimal", "whole")
        digits = next(digits for digits in order if any(value.digits == digits for value in values))
        undefined = frozenset().union(*(value.undefined for value in values))
        return SqlValue(sql, values[0].kind, digits, undefined)

    def sortable(self, value: SqlValue) -> str:
        """Return SQL that sorts as the value does in DuckDB."""
        value = self.exact(value)
        return self.sql.dialect.by_code_point.format(value.sql) if value.kind == "text" else value.sql

    def _truth_of_text(self, value: SqlValue) -> SqlValue:
        word = f"LOWER({value.sql})"
        refusal = self.sql.failure("not true or false", value.sql, "double")
        sql = (
            f"(CASE WHEN {word} IN {self.sql.literals(TRUE_WORDS)} THEN 1 "
            f"WHEN {word} IN {self.sql.literals(FALSE_WORDS)} THEN 0 "
            f"WHEN {value.sql} IS NOT NULL THEN {refusal} END = 1)"
        )
        return SqlValue(sql, "truth")
