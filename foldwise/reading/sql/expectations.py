"""An experiment's `expect`: SQL conditions that every row of a table must meet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import duckdb

from foldwise.core.errors import InputError
from foldwise.core.table import Column, Profile, Table
from foldwise.core.wording import row_list
from foldwise.reading.engine import as_source
from foldwise.reading.sql.misread_words import refuse_misread_words
from foldwise.reading.sql.queries import Query, mentions

MOST_ROWS_NAMED = 20
ROW = '"foldwise row"'
HOW_TO_WRITE = (
    'Write a condition such as age >= 18, with a column\'s name in "double quotes" and text in '
    "'single quotes'."
)


@dataclass(frozen=True)
class Breach:
    """An expectation that does not hold, with the number of rows that break it."""

    name: str
    condition: str
    count: int
    rows: tuple[int, ...]  # The first few, counted from 1 in the table as read.

    def __str__(self) -> str:
        rows = row_list(self.rows, total=self.count)
        return f"{self.name!r} ({self.condition.strip()}) does not hold in {rows}"


class UnmetError(InputError):
    """Some rows of a table break the experiment's expectations."""

    def __init__(self, origin: str, breaches: Sequence[Breach]) -> None:
        self.origin = origin
        self.breaches = breaches
        causes = "; ".join(map(str, breaches))
        super().__init__(f"{origin}: the expectation {causes}. Correct the rows, or change `expect`.")

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.origin, self.breaches)


def require(expect: Mapping[str, str], table: Table) -> None:
    """Raise UnmetError if any row of the table breaks an expectation.

    As in SQL's CHECK, a condition that a blank leaves unknown counts as met.
    """
    if not expect:
        return
    queries = {name: condition_query(condition, f"expect.{name}") for name, condition in expect.items()}
    breaches = []
    with as_source(table) as database:
        for name, query in queries.items():
            refuse_misread_words(query, [table], f"expect.{name}")
            count, rows = _failing_rows(database, query, f"{table.profile.origin}: expect.{name}")
            if count:
                breaches.append(Breach(name, expect[name], count, tuple(rows)))
    if breaches:
        raise UnmetError(table.profile.origin, breaches)


def columns_tested(expect: Mapping[str, str], columns: Sequence[Column]) -> list[Column]:
    """Return those of the columns that the expectations name."""
    named = {
        column
        for name, condition in expect.items()
        for column in mentions(condition_query(condition, f"expect.{name}").tree)
    }
    return [column for column in columns if column.name.lower() in named]


def applicable(expect: Mapping[str, str], trained: Sequence[Column], scored: Profile) -> dict[str, str]:
    """Return the expectations that apply to a scored table: those that name no training column it lacks."""
    present = {column.name for column in scored.columns}
    absent = [column for column in trained if column.name not in present]
    return {name: sql for name, sql in expect.items() if not columns_tested({name: sql}, absent)}


def condition_query(condition: str, key: str) -> Query:
    """Return a query that gives each row's `place`, from 1, and whether the condition is `met`."""
    # The condition gets its own lines, so that a comment at its end cannot swallow the rest.
    sql = (
        f"SELECT {ROW} AS place, (\n{condition.strip().rstrip(';')}\n) AS met "
        f"FROM (SELECT *, row_number() OVER () AS {ROW} FROM source) AS source"
    )
    try:
        return Query.parse(sql)
    except InputError:
        raise InputError(f"{key}: {condition!r:.200} is not a SQL condition. {HOW_TO_WRITE}") from None


def _failing_rows(database: duckdb.DuckDBPyConnection, query: Query, where: str) -> tuple[int, list[int]]:
    """Return the number of rows that break the condition, and the first few of their row numbers."""
    try:
        tested = database.sql(query.sql)
        kind = str(tested.types[1])
        if kind != "BOOLEAN":
            raise InputError(f"{where} gives {kind} values, not true or false. {HOW_TO_WRITE}")
        return tested.filter("NOT met").aggregate(f"count(*), min(place, {MOST_ROWS_NAMED})").fetchall()[0]
    except duckdb.Error as error:
        cause = " ".join(str(error).partition("\n\nLINE")[0].split())
        raise InputError(f"{where} cannot be tested. {cause:.400} {HOW_TO_WRITE}") from None
