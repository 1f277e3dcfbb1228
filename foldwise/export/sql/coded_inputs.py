"""Stops the exported statement where a missing-value code has thrown a query's number beyond its limits.

`reading.sql.coded_inputs` has the same test for `predict`.
"""

from collections.abc import Iterator, Mapping, Sequence

from foldwise.core.data.number_samples import scored_codes
from foldwise.core.table import Column
from foldwise.export.sql import cells
from foldwise.export.sql.writer import Writer, number, placeholder
from foldwise.reading.sql.coded_inputs import coded_parts


def unless_codes_are_amounts(
    sql: Writer,
    stage: str,
    results: Mapping[str, Column],
    table: str,
    needs: Sequence[Column],
    blanks: Sequence[str],
) -> str | None:
    """Return a SELECT of a query's `stage` that fails if it took a code for an amount, or None if it cannot.

    `results` has the stage's columns by alias. `needs` are the columns that the query reads from its `table`.
    """
    tests = list(_tests(sql, stage, results, placeholder(table), {column.name for column in needs}, blanks))
    return f"SELECT * FROM {stage}\nWHERE {' AND '.join(tests)}" if tests else None


def _tests(
    sql: Writer, stage: str, results: Mapping[str, Column], source: str, read: set[str], blanks: Sequence[str]
) -> Iterator[str]:
    """Yield, for each result that a code could reach, a condition that either holds or ends the statement."""
    for alias, column in results.items():
        parts = [part for part in coded_parts(column) if part.name in read]
        if not parts or not column.limits:
            continue
        lower, upper = map(number, column.limits)
        value = cells.as_number(sql, alias, column, blanks)
        is_far = f"{value} NOT BETWEEN {lower} AND {upper} AND NOT ({_is_among(value, scored_codes(column))})"
        holds_code = " OR ".join(_holds_code(sql, part, blanks) for part in parts)
        words = (
            f"{' or '.join(part.name for part in parts)} holds a code for a missing value, from which the "
            f"query computes {column.name} as if it were real. Make such cells NULL"
        )
        has_code = f"EXISTS (SELECT 1 FROM {source} AS t WHERE {holds_code})"
        yield sql.unless_any(f"{stage} WHERE {is_far}\nAND {has_code}", words)


def _holds_code(sql: Writer, part: Column, blanks: Sequence[str]) -> str:
    """Return the condition that a source's cell is a code or a placeholder date."""
    cell = cells.as_typed(sql, f"t.{sql.name(part.name)}", part, blanks)
    if part.kind == "numeric":
        return _is_among(cell, scored_codes(part))
    day = f"FLOOR({cells.as_days(sql, cell)})"
    first, last = map(number, part.limits or ())
    return f"{day} NOT BETWEEN {first} AND {last} OR {_is_among(day, part.missing_codes)}"


def _is_among(value: str, codes: Sequence[float]) -> str:
    return f"{value} IN ({', '.join(map(number, codes))})" if codes else "1 = 0"
