"""Predictions keep the labels of a DataFrame's rows, whatever the query does to those rows."""

import numpy as np
import pandas as pd
import pytest

import foldwise

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

RNG = np.random.default_rng(0)
SALES = pd.DataFrame({"n": range(90), "x": RNG.normal(size=90), "region": RNG.choice(list("abcd"), 90)})
SALES = SALES.assign(y=10 * SALES.x + RNG.normal(size=90)).sample(frac=1, random_state=0)
TAXES = {"taxes": {"source": pd.DataFrame({"region": list("abcc"), "tax": [1.0, 2, 4, 5]})}}


def evaluated(query, **keys):
    return foldwise.evaluate(SALES, target="y", model="ols", folds=2, query=query, **keys)


@pytest.mark.parametrize(
    ("query", "keys"),
    [
        ("SELECT x, y, tax FROM taxes JOIN source USING (region)", {"tables": TAXES}),
        ("SELECT x, y, x * x AS square FROM source WHERE n > 9 ORDER BY y", {"test": "n % 5 = 0"}),
        ("SELECT x, y, lag(x) OVER (PARTITION BY region ORDER BY n) AS before FROM source", {}),
        (
            "WITH s AS (SELECT DISTINCT * FROM source) "
            "SELECT x, y, x * m AS f FROM (SELECT sum(n) m FROM s), s",
            {},
        ),
        (
            "SELECT x, y, sum(tax) AS taxed FROM source JOIN taxes USING (region) GROUP BY ALL",
            {"tables": TAXES},
        ),
    ],
)
def test_each_prediction_joins_its_own_row(query, keys):
    result = evaluated(query, **keys)

    held_out = SALES.join(result.out_of_fold, how="inner")
    assert len(held_out) == len(result.out_of_fold)
    np.testing.assert_array_equal(held_out.actual, held_out.y)
    features = result.features(SALES)
    np.testing.assert_array_equal(features.x, SALES.x[features.index])
    assert result.predict(SALES).index.equals(features.index)


def test_groups_are_numbered_and_untraced_rows_join_nothing():
    grouped = evaluated("SELECT avg(x) AS x, avg(y) AS y FROM source GROUP BY n // 2")
    assert grouped.predict(SALES).index.tolist() == grouped.out_of_fold.index.tolist() == list(range(45))

    stacked = evaluated(
        "SELECT x, y FROM source WHERE n < 40 UNION ALL SELECT x, y FROM source WHERE n >= 40"
    )
    for predictions in (stacked.out_of_fold, stacked.predict(SALES)):
        with pytest.raises(ValueError, match="cannot join"):
            SALES.join(predictions)
