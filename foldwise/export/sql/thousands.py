"""SQL that stops at numbers such as 1.234, if they may have been loaded from the German text for 1234.

It stops at the numbers that `pandas_guesses` restores or refuses in a DataFrame. DuckDB's reader of CSV
misreads such cells just as pandas does.
"""

from collections.abc import Iterable

from foldwise.core.table import Column
from foldwise.export.sql.writer import Writer, case, indented, number
from foldwise.reading.parsing.conventions import thousands_limits

# How well a value shows that the points in its column are decimal points.
NO_SIGN = "0"
WEAK_SIGN = "1"
PROOF = "2"


def unless_thousands_are_misread(sql: Writer, table: str, columns: Iterable[Column]) -> str:
    """Return the user's table under the alias `t`, with a test of each column that had thousands points."""
    source = f"{table} AS t"
    tests = [f"0 = (\n{indented(_test(sql, source, each))}\n)" for each in columns if each.bare_thousands]
    if not tests:
        return source
    tested = f"SELECT * FROM {source}\nWHERE {' AND '.join(tests)}"
    return f"(\n{indented(tested)}\n) AS t"


def _test(sql: Writer, source: str, column: Column) -> str:
    """Return a SELECT of 0, which fails if a number is in doubt and the column's others do not clear it."""
    cell = f"t.{sql.name(column.name)}"
    # Text is judged by its own rule, and a column of integers cannot have been loaded from such cells.
    size = case([(f"NOT ({sql.dialect.is_text.format(cell)})", f"ABS({sql.cast(cell, 'double')})")])
    sizes = f"SELECT {size} AS size, {sql.as_text(cell)} LIKE '%.%' AS has_point\nFROM {source}"

    smallest, largest = map(number, thousands_limits(column))
    has_fraction = "size > FLOOR(size)"
    sign = case(
        [
            (f"{has_fraction} AND (size < 1 OR size >= 1000 OR {_has_more_decimals(3)})", PROOF),
            (f"size >= 1000 OR ({has_fraction} AND size > {largest})", WEAK_SIGN),
        ],
        NO_SIGN,
    )
    fits_as_thousands = f"has_point AND size >= 1 AND size < 1000 AND size <= {largest}"
    is_unlike_training = f"size < {smallest} OR {_has_more_decimals(column.decimals)}"
    sign_needed = case(
        [(f"{fits_as_thousands} AND ({is_unlike_training})", PROOF), (fits_as_thousands, WEAK_SIGN)], NO_SIGN
    )
    words = (
        f"training had thousands points in {column.name}, so a number may be 1000 times too small. Load the "
        "column without those points or, if its numbers are right, cast it to text. An example"
    )
    failure = sql.failure(words, f"MIN({case([(fits_as_thousands, 'size')])})", "double")
    verdict = case([(f"MAX({sign}) < MAX({sign_needed})", failure)], "0")
    # The limit leaves out NaN, which some engines take for the largest number.
    return f"SELECT {verdict}\nFROM (\n{indented(sizes)}\n) AS sizes\nWHERE size < 1e15"


def _has_more_decimals(decimals: int) -> str:
    """Return the condition that `size` has more than this many decimals."""
    return f"ABS(size * 1e{decimals} - FLOOR(size * 1e{decimals} + 0.5)) > 1e-7"
