"""Rows that tie in a query's ORDER BY are taken in the table's order."""

import pytest

from tests.scoring.generated_queries import orders
from tests.sweeps import quick_at

# DuckDB's sort leaves a few dozen rows in their order, and no more.
ORDERS = orders(900).drop(columns="status")
IN_ORDER = ORDERS.sort_values("day", kind="stable")
AMOUNTS = IN_ORDER.groupby("cust").amount
BY_DAY = "OVER (PARTITION BY cust ORDER BY day)"
LAGGED = f"SELECT *, lag(amount) {BY_DAY} AS f FROM"
FIRST = "FROM source JOIN ({}) USING (cust)"


@pytest.mark.parametrize(
    ("query", "expected"),
    quick_at(
        {1},
        [
            (f"{LAGGED} source", AMOUNTS.shift()),
            (
                f"WITH a AS (SELECT *, avg(amount) OVER (PARTITION BY y > 0) AS mean FROM source) {LAGGED} a",
                AMOUNTS.shift(),
            ),
            (f"{LAGGED} (SELECT DISTINCT * FROM source)", AMOUNTS.shift()),
            (f"{LAGGED} (FROM source WHERE day < 9 UNION ALL FROM source WHERE day >= 9)", AMOUNTS.shift()),
            (
                "SELECT *, sum(amount) OVER (PARTITION BY cust ORDER BY day ROWS UNBOUNDED PRECEDING) AS f "
                "FROM source",
                AMOUNTS.cumsum(),
            ),
            (
                f"SELECT *, last_value(amount) {BY_DAY} AS f FROM source",
                IN_ORDER.groupby(["cust", "day"]).amount.transform("last"),
            ),
            (
                FIRST.format(f"SELECT cust, amount AS f FROM source QUALIFY row_number() {BY_DAY} = 1"),
                AMOUNTS.transform("first"),
            ),
            (
                FIRST.format("SELECT cust, last(amount ORDER BY day) AS f FROM source GROUP BY cust"),
                AMOUNTS.transform("last"),
            ),
            (
                "SELECT *, amount - (SELECT sum(amount) FROM (FROM source ORDER BY day LIMIT 300)) AS f "
                "FROM source",
                ORDERS.amount - IN_ORDER.amount[:300].sum(),
            ),
            (
                "SELECT a.*, b.amount AS f FROM source a ASOF JOIN source b ON a.day >= b.day",
                ORDERS.groupby("day").amount.transform("first"),
            ),
        ],
    ),
)
def test_tied_rows_are_taken_in_the_tables_order(read, query, expected):
    rows = read(ORDERS, query=query).frame.set_index("id")

    assert rows.f[ORDERS.id].tolist() == pytest.approx(expected.sort_index().tolist(), nan_ok=True)
    assert not any(name.startswith("foldwise") for name in rows)
