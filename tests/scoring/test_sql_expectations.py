"""The exported SQL stops at a table that breaks `expect`, as `predict` does."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from foldwise import InputError
from tests.scoring.engines import assert_same_scores, exported, in_duckdb, in_sqlite
from tests.scoring.generated_queries import orders
from tests.scoring.shop import SPEND, shop, trained
from tests.scoring.tables import fitted

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

EXPECT = {
    "it's {{positive}}": "amount > 0 -- Refunds are in another table.",
    "known_status": "status IN ('paid', 'void', 'open');",
    "one_row_each": "count(*) OVER (PARTITION BY id) = 1",
    "labelled": "y IS NOT NULL",
    "early": "day < 1000",
}
SOUND = orders().dropna(subset="y").sort_values("id", ignore_index=True)
SOUND = SOUND.assign(amount=SOUND.amount.abs() + 1, status=np.where(SOUND.index % 2, "paid", "void"))
BREACHES = {
    "positive": SOUND.assign(amount=SOUND.amount.mask(SOUND.index < 2, -1.0)),
    "known_status": SOUND.assign(status=SOUND.status.mask(SOUND.index < 2, "lost")),
    "one_row_each": SOUND.assign(id=SOUND.id.mask(SOUND.index < 2, "twice")),
}


@cache
def model(query=None, **expect):
    features = ["amount", "status"]
    return fitted(SOUND, target="y", id="id", features=features, query=query, expect=expect or EXPECT)


def test_the_statement_refuses_the_tables_that_predict_refuses(run_exported):
    result = model()
    untidy = SOUND.drop(columns=["y", "day"]).assign(status=SOUND.status.str.upper())
    untidy.loc[0, "amount"] = None

    assert_same_scores(run_exported(result, untidy).sort_values("id"), result.predict(untidy))
    for name, table in BREACHES.items():
        with pytest.raises(InputError, match=name):
            result.predict(table)
        with pytest.raises(Exception, match=rf"{name}\S* does not hold. Rows affected: 2"):
            run_exported(result, table)


@pytest.mark.parametrize("dialect", ["duckdb", "sqlite"])
def test_an_expectation_is_tested_on_the_result_of_the_query(run_exported):
    result = model(
        "SELECT * REPLACE (amount + 5 AS amount) FROM source WHERE cust > 1", positive="amount > 0"
    )

    assert len(run_exported(result, SOUND.assign(amount=-4.0))) == len(SOUND)
    with pytest.raises(Exception, match="positive does not hold"):
        run_exported(result, SOUND.assign(amount=-6.0))


def test_the_comment_lists_the_expectation_on_a_column_that_the_statement_does_not_read(tmp_path):
    sql = exported(model(), tmp_path)

    assert "-- It does not test the expectation early: day < 1000" in sql
    assert "-- It stops if a row breaks the expectation one_row_each" in sql
    assert "labelled" not in sql


def test_a_condition_that_only_duckdb_can_run_is_named_for_other_engines(tmp_path):
    result = model(words="regexp_full_match(status, 'paid|void')")

    with pytest.raises(Exception, match="the expectation words does not hold"):
        in_duckdb(exported(result, tmp_path), BREACHES["known_status"])
    with pytest.warns(UserWarning, match="does not test the expectation 'words', because `regexp_full_match"):
        sql = exported(result, tmp_path, "sqlite")
    assert len(in_sqlite(sql, SOUND)) == len(SOUND)


def test_an_expectation_may_be_about_a_feature_of_events(tmp_path):
    count = "orders: number of rows, all time"
    events = shop()["orders"]
    tables = {"orders": {"source": events, "key": "customer_id", "time": "ordered_at"}}
    expect = {"few": f'"{count}" <= {events.customer_id.value_counts().max()}'}
    result = trained(shop()["source"], tables=tables, label=SPEND, features=[count], expect=expect)
    sql = exported(result, tmp_path)

    assert len(in_duckdb(sql, shop())) == len(result.predict())
    newest = events.dropna().sort_values("ordered_at").tail(2 * events.customer_id.value_counts().max())
    busiest = newest.assign(customer_id=result.predict().iloc[0, 0])
    with pytest.raises(Exception, match="the expectation few does not hold"):
        in_duckdb(sql, shop() | {"orders": pd.concat([events, busiest])})
