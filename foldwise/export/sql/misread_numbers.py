"""SQL that stops at a column whose numbers have lost a mark that they were written with in training.

A loader may drop the sign of 5%, or take the German 1.234 for a fraction. The statement stops at the numbers
that `predict` refuses, and at those that `pandas_guesses` restores in a DataFrame.
"""

from collections.abc import Sequence

from foldwise.core.table import Column
from foldwise.export.sql import cells
from foldwise.export.sql.writer import Writer, case, indented, number, passes, select
from foldwise.reading.parsing.conventions import thousands_limits
from foldwise.reading.parsing.number_conversion import percentage_limits

# How well a value shows that the points in its column are decimal points.
NO_SIGN = "0"
WEAK_SIGN = "1"
PROOF = "2"


def unless_numbers_are_misread(
    sql: Writer, table: str, columns: Sequence[Column], blanks: Sequence[str]
) -> str:
    """Return the user's table under the alias `t`, with a test of each column that had such marks."""
    source = f"{table} AS t"
    tests = [_test_of_thousands(sql, source, column) for column in columns if column.bare_thousands]
    tests += [_test_of_percentages(sql, source, column, blanks) for column in columns if column.percentages]
    if not tests:
        return source
    tested = f"SELECT * FROM {source}\nWHERE {' AND '.join(map(passes, tests))}"
    return f"(\n{indented(tested)}\n) AS t"


def _test_of_percentages(sql: Writer, source: str, column: Column, blanks: Sequence[str]) -> str:
    """Return a SELECT of 0, which fails if the column is far too large for the shares that it held."""
    value = cells.as_number(sql, f"t.{sql.name(column.name)}", column, blanks)
    shares = select([("share", value)], source)
    largest_limit, mean_limit = map(number, percentage_limits(column))
    is_too_large = f"MAX(ABS(share)) > {largest_limit} AND ABS(AVG(share)) > {mean_limit}"
    words = f"{column.name} held percentages in training, so give 5% as 0.05. Its largest value is now"
    verdict = case([(is_too_large, sql.failure(words, "MAX(ABS(share))", "double"))], "0")
    return f"SELECT {verdict}\nFROM (\n{indented(shares)}\n) AS shares"


def _test_of_thousands(sql: Writer, source: str, column: Column) -> str:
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
