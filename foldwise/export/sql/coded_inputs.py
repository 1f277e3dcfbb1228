"""Stops the exported statement where a missing-value code has thrown a query's number beyond its limits.

`reading.sql.coded_inputs` has the same test for `predict`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from foldwise.core.data.number_samples import scored_codes
from foldwise.core.table import SOURCE, Column
from foldwise.export.sql import cells
from foldwise.export.sql.writer import Writer, number, placeholder
from foldwise.reading.sql.coded_inputs import coded_parts


class Ingredient(NamedTuple):
    """Where the statement finds a column that a query reads."""

    rows: str  # A table or a stage.
    cell: str  # The column's typed value, if those rows are called `t`.


# Given a further table's name and one of its columns, it returns None if the statement does not read that.
FindJoined = Callable[[str, Column], Ingredient | None]


def unless_codes_are_amounts(
    sql: Writer,
    stage: str,
    results: Mapping[str, Column],
    table: str,
    needs: Sequence[Column],
    blanks: Sequence[str],
    find_joined: FindJoined,
) -> str | None:
    """Return a SELECT of a query's `stage` that fails if it took a code for an amount, or None if it cannot.

    `results` has the stage's columns by alias. `needs` are the columns that the query reads from its `table`.
    """

    def find(owner: str, part: Column) -> Ingredient | None:
        if owner != SOURCE:
            return find_joined(owner, part)
        if part.name not in {column.name for column in needs}:
            return None
        return Ingredient(placeholder(table), cells.as_typed(sql, f"t.{sql.name(part.name)}", part, blanks))

    tests = list(_tests(sql, stage, results, find, blanks))
    return f"SELECT * FROM {stage}\nWHERE {' AND '.join(tests)}" if tests else None


def _tests(
    sql: Writer, stage: str, results: Mapping[str, Column], find: FindJoined, blanks: Sequence[str]
) -> Iterator[str]:
    """Yield, for each result that a code could reach, a condition that either holds or ends the statement."""
    for alias, column in results.items():
        names = []
        conditions: dict[str, list[str]] = {}
        for table, part in coded_parts(column):
            found = find(table, part)
            if found:
                names.append(part.name)
                conditions.setdefault(found.rows, []).append(_holds_code(sql, found.cell, part))
        if not names or not column.limits:
            continue
        lower, upper = map(number, column.limits)
        value = cells.as_number(sql, alias, column, blanks)
        is_far = f"{value} NOT BETWEEN {lower} AND {upper} AND NOT ({_is_among(value, scored_codes(column))})"
        has_code = " OR ".join(
            f"EXISTS (SELECT 1 FROM {rows} AS t WHERE {' OR '.join(each)})"
            for rows, each in conditions.items()
        )
        words = (
            f"{' or '.join(names)} holds a code for a missing value, from which the query computes "
            f"{column.name} as if it were real. Make such cells NULL"
        )
        yield sql.unless_any(f"{stage} WHERE {is_far}\nAND ({has_code})", words)


def _holds_code(sql: Writer, cell: str, part: Column) -> str:
    """Return the condition that a typed cell of the column `part` is a code or a placeholder date."""
    if part.kind == "numeric":
        return _is_among(cell, scored_codes(part))
    day = f"FLOOR({cells.as_days(sql, cell)})"
    first, last = map(number, part.limits or ())
    return f"{day} NOT BETWEEN {first} AND {last} OR {_is_among(day, part.missing_codes)}"


def _is_among(value: str, codes: Sequence[float]) -> str:
    return f"{value} IN ({', '.join(map(number, codes))})" if codes else "1 = 0"
