"""Stops the exported statement where the order of tied rows changes what the query gives.

`predict` takes tied rows in the table's order, which a warehouse does not promise to keep. So the statement
runs the query with its ties in two opposite orders, and compares the results. A tie that changes nothing
passes.
"""

from collections.abc import Mapping, Sequence

from foldwise.core.table import Column
from foldwise.core.wording import listing
from foldwise.export.sql import cells
from foldwise.export.sql.writer import Writer, indented, number, select
from foldwise.reading.sql.queries import Query, nodes
from foldwise.reading.sql.ties import counts_rows, order_dependent_parts

# Computed numbers are compared in steps of this share of their range in training.
PRECISION = 1e-7
LONGEST_QUOTATION = 80


def has_ties_to_test(query: Query) -> bool:
    """Return whether the query should give the same rows in any order of its tables, but might not."""
    windows = [node for node in nodes(query.tree) if node.get("class") == "WINDOW"]
    asks_for_stored_order = any(counts_rows(window) and not window["orders"] for window in windows)
    if asks_for_stored_order or query.random_draws:
        return False
    return bool(order_dependent_parts(query))


def unless_ties_matter(
    sql: Writer,
    ascending: str,
    descending: str,
    columns: Mapping[str, Column],
    parts: Sequence[str],
    blanks: Sequence[str],
) -> str:
    """Return a SELECT of the `ascending` query's rows, which fails unless `descending` gives the same rows.

    `columns` has the queries' columns by alias, and `parts` quotes what depends on the order of rows.
    """
    compared = [(alias, _comparable(sql, alias, column, blanks)) for alias, column in columns.items()]
    first = select([*compared, ("side", "1")], "foldwise_ties_ascending")
    second = select([*compared, ("side", "-1")], "foldwise_ties_descending")
    both = indented(f"{first}\nUNION ALL\n{second}")
    unmatched = (
        f"SELECT SUM(side) AS surplus FROM (\n{both}\n) AS t\n"
        f"GROUP BY {', '.join(columns)}\nHAVING SUM(side) > 0"
    )
    quotations = listing([f"`{part[:LONGEST_QUOTATION]}`" for part in parts], most=3)
    words = (
        f"rows tie in the order of {quotations}, so their scores would depend on the engine. End that "
        "ORDER BY with a unique column and train again, or score with foldwise predict"
    )
    orders_agree = sql.unless_any(f"(\n{indented(unmatched)}\n) AS t", words, "SUM(surplus)")
    return (
        f"WITH foldwise_ties_ascending AS (\n{indented(ascending)}\n), "
        f"foldwise_ties_descending AS (\n{indented(descending)}\n)\n"
        f"SELECT * FROM foldwise_ties_ascending\nWHERE {orders_agree}"
    )


def _comparable(sql: Writer, alias: str, column: Column, blanks: Sequence[str]) -> str:
    """Return SQL for the column without the last digits, in which sums taken in two orders differ."""
    if column.kind != "numeric" or not column.made_from:
        return alias
    low = column.low or 0.0
    high = column.high or 0.0
    step = PRECISION * (high - low or abs(high) or 1.0)
    step = min(step, 0.001) if column.whole else step
    # The odd offset keeps round numbers, such as 0, away from the edge of a step.
    return f"FLOOR({cells.as_number(sql, alias, column, blanks)} / {number(step)} + 0.3183e0)"
