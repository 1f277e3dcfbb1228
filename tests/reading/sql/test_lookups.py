"""A price list with repeated or missing keys is refused before it spoils a total."""

import numpy as np
import pandas as pd
import pytest

from foldwise import InputError
from tests.reading.sql.test_joined_tables import joined, keys_of
from tests.scoring.engines import ENGINES, exported
from tests.scoring.tables import fitted
from tests.sweeps import quick_at

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RNG = np.random.default_rng(0)
PRICES = pd.DataFrame({"sku": [f"s{k}" for k in range(10)], "price": RNG.uniform(5, 50, 10).round(2)})
LINES = pd.DataFrame(
    {"cust": np.arange(300) % 50, "sku": RNG.choice(PRICES.sku, 300), "qty": RNG.integers(1, 5, 300)}
)
LINES["y"] = LINES.cust % 7
REPEATED = pd.concat([PRICES, PRICES.head(2)])
SPEND = (
    "SELECT cust, sum(qty * price) AS spend, max(y) AS y FROM source LEFT JOIN prices USING (sku) GROUP BY 1"
)


@pytest.mark.parametrize(
    ("prices", "cause"), quick_at([0], [(REPEATED, "repeats whole rows"), (PRICES[2:], "too low")])
)
def test_training_refuses_a_price_list_that_spoils_the_sums(prices, cause):
    with pytest.raises(InputError, match=f"'s0' and 's1'.*{cause}|{cause}.*'s0' and 's1'"):
        joined(LINES, SPEND, prices=prices)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "query", "prices"),
    [
        (LINES, SPEND.replace("* price", "* coalesce(price, 0)"), PRICES[2:]),
        (LINES, SPEND.replace("sum(qty * price)", "max(price)"), REPEATED),
        (LINES.assign(price=9.5), SPEND.replace("* price", "* source.price"), PRICES[2:]),
        (LINES, SPEND.replace("qty * price", "CASE WHEN price > 20 THEN qty ELSE 0 END"), PRICES[2:]),
        (LINES, SPEND, PRICES[:3]),  # A list of exceptions.
        (LINES.assign(sku=LINES.sku.mask(LINES.qty == 1)), SPEND, PRICES),
        (LINES.drop_duplicates("sku"), SPEND, REPEATED),  # Details, of which some are equal.
    ],
)
def test_training_accepts_joins_that_are_meant_so(source, query, prices):
    assert len(joined(source, query, prices=prices)[0]) == source.cust.nunique()


@pytest.mark.slow
@pytest.mark.parametrize(
    "query",
    [
        SPEND.replace("GROUP", "WHERE y IS NOT NULL GROUP"),
        "WITH paid AS (SELECT cust, y, qty * p.price AS v FROM prices p, source s WHERE p.sku = s.sku) "
        "SELECT cust, y, sum(v) OVER (PARTITION BY cust) AS spend FROM paid",
    ],
)
def test_every_route_refuses_a_price_list_that_has_changed_for_the_worse(query, tmp_path):
    keys = {"target": "y", "id": "cust", "model": "ols", "folds": 2}
    result = fitted(LINES, query=query, tables=keys_of(prices=PRICES), **keys)
    statements = {run: exported(result, tmp_path, dialect) for dialect, run in ENGINES.items()}
    new = LINES.drop(columns="y")

    unused = pd.concat([PRICES, pd.DataFrame({"sku": "old", "price": [1.0, 2.0]})])
    expected = result.predict(new, tables={"prices": unused}).prediction.mean()
    assert expected == pytest.approx(LINES.y.mean())
    for run, sql in statements.items():
        assert run(sql, {"source": new, "prices": unused}).prediction.mean() == pytest.approx(expected)
    for prices, cause in ((REPEATED, "several matches"), (PRICES[2:], "no match")):
        with pytest.raises(InputError, match=cause):
            result.predict(new, tables={"prices": prices})
        for run, sql in statements.items():
            with pytest.raises(Exception, match=cause):
                run(sql, {"source": new, "prices": prices})
