"""The exported SQL stops where the order of tied rows would change a feature, and only there."""

from functools import cache
from itertools import permutations

import duckdb
import pytest

from foldwise.reading.sql import execution
from tests.scoring.engines import ENGINES, exported
from tests.scoring.generated_queries import orders
from tests.scoring.test_query_features import as_stored_before, assert_scored_as_trained, trained
from tests.sweeps import quick_at

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

BY_DAY = "OVER (PARTITION BY cust ORDER BY day)"
OF_ROWS = "SELECT id, y, {} AS f FROM source"
OF_CUSTOMERS = "SELECT id, y, f FROM source JOIN ({}) USING (cust)"
NUMBERED = f"(SELECT *, row_number() {BY_DAY} AS place FROM source)"
GAPS = f"(SELECT *, day - lag(day) {BY_DAY} AS gap FROM source)"
OTHER_ENGINES = [
    "sqlite",
    pytest.param("postgres", marks=pytest.mark.server),
    pytest.param("spark", marks=pytest.mark.spark),
]
cached = cache(trained)


@pytest.mark.parametrize(
    "query",
    quick_at(
        {0},
        [
            OF_ROWS.format(f"lag(amount, 1, 0) {BY_DAY}"),
            OF_ROWS.format("avg(amount) OVER (PARTITION BY cust ORDER BY day ROWS 2 PRECEDING)"),
            OF_CUSTOMERS.format(f"SELECT cust, amount AS f FROM {NUMBERED} WHERE place = 2"),
        ],
    ),
)
def test_a_tie_that_changes_a_feature_stops_the_statement(run_exported, query):
    result, _ = cached(query)
    untied = orders().drop_duplicates(["cust", "day"])

    with pytest.raises(Exception, match=r"rows tie in the order of `.*OVER.*Rows affected: \d"):
        run_exported(result, orders())
    assert_scored_as_trained(
        run_exported(result, untied[::-1]), result.predict(untied).set_index("id").prediction
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "query",
    [
        OF_ROWS.format(f"rank() {BY_DAY} + sum(amount) {BY_DAY}"),
        OF_CUSTOMERS.format(f"SELECT cust, day AS f FROM {NUMBERED} WHERE place = 1"),
        OF_CUSTOMERS.format(f"SELECT cust, sum(gap / 7.3) + avg(amount) AS f FROM {GAPS} GROUP BY 1"),
    ],
)
def test_a_tie_that_changes_no_feature_does_not(run_exported, query):
    result, expected = cached(query)

    assert_scored_as_trained(run_exported(result, orders()[::-1]), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "query",
    [
        f"SELECT id, y, first_value({{}}) {BY_DAY} AS f FROM source",
        OF_ROWS.format("(SELECT {} FROM source b WHERE b.cust = source.cust ORDER BY day LIMIT 1)"),
        OF_CUSTOMERS.format("SELECT DISTINCT ON (cust) cust, {} AS f FROM source ORDER BY day"),
        OF_CUSTOMERS.format("SELECT cust, arg_max({}, day) AS f FROM source GROUP BY ALL"),
        "SELECT a.id, a.y, b.{} AS f FROM source a ASOF JOIN source b ON a.day >= b.day",
    ],
)
def test_duckdb_may_pick_one_of_several_tied_rows_only_if_their_values_are_equal(query, tmp_path):
    result, expected = trained(query.format("day"))
    assert_scored_as_trained(ENGINES["duckdb"](exported(result, tmp_path), orders()[::-1]), expected)

    result, _ = trained(query.format("amount"))
    with pytest.raises(Exception, match="rows tie in the order of"):
        ENGINES["duckdb"](exported(result, tmp_path), orders())


@pytest.mark.slow
def test_scoring_repeats_training_though_it_drops_a_window_and_a_filter():
    unused = "avg(amount) OVER (PARTITION BY status) AS unused"
    query = f"SELECT id, y, {unused}, lag(amount, 1, 0) {BY_DAY} AS f FROM source WHERE cust > 3"
    result, expected = trained(query, orders(900))

    assert_scored_as_trained(result.predict(orders(900)), expected)


@pytest.mark.slow
def test_an_older_version_keeps_the_order_that_it_was_trained_in(monkeypatch):
    query = OF_ROWS.format(f"lag(amount, 1, 0) {BY_DAY}")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(execution, "repeatable_sql", lambda query, _: query.sql)
        result, expected = trained(query, orders(900))

    assert_scored_as_trained(as_stored_before(result).predict(orders(900)), expected)
    with pytest.raises(AssertionError):  # The two orders do differ in this table.
        assert_scored_as_trained(result.predict(orders(900)), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "feature",
    ["max(amount) FILTER (place = 2)", "max(amount) FILTER (place > 1 AND 3 > place)", "max(around)"],
)
@pytest.mark.parametrize("dialect", OTHER_ENGINES)
def test_the_middle_of_three_tied_rows_stops_the_statement_unless_they_are_equal(run_exported, feature):
    around = "avg(amount) OVER (PARTITION BY cust ORDER BY day ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING)"
    rows = f"(SELECT *, {around} AS around FROM {NUMBERED})"
    result, _ = cached(f"SELECT cust AS id, avg(y) AS y, {feature} AS f FROM {rows} GROUP BY cust")
    tied = orders().head(3).assign(cust=1, day=1, amount=[90.0, 10.0, 50.0])
    equal = tied.assign(amount=10.0)

    with pytest.raises(Exception, match="rows tie in the order of"):
        run_exported(result, tied)
    assert_scored_as_trained(run_exported(result, equal), result.predict(equal).set_index("id").prediction)


@pytest.mark.slow
@pytest.mark.parametrize(
    "query",
    [
        f"SELECT cust AS id, avg(y) AS y, max(amount) FILTER (place = 1) AS f FROM {NUMBERED} GROUP BY cust",
        f"SELECT cust AS id, avg(y) AS y, max(amount) FILTER (place = 2) AS f FROM {NUMBERED} GROUP BY cust",
        "SELECT cust AS id, avg(y) AS y, list(amount ORDER BY day)[2] AS f FROM source GROUP BY cust",
        OF_CUSTOMERS.format("SELECT DISTINCT ON (cust) cust, amount AS f FROM source ORDER BY day"),
        OF_ROWS.format("amount + (SELECT amount FROM source ORDER BY day LIMIT 1 OFFSET 1)"),
    ],
)
def test_duckdb_gives_the_scores_of_predict_or_stops_in_every_order_of_three_tied_rows(query, tmp_path):
    result, _ = trained(query)
    sql = exported(result, tmp_path)
    tied = orders().head(3).assign(cust=1, day=1, amount=[10.0, 90.0, 10.0])
    n_scored = 0

    for order in permutations(range(3)):
        table = tied.iloc[list(order)]
        try:
            scores = ENGINES["duckdb"](sql, table)
        except duckdb.Error as error:
            assert "rows tie in the order of" in str(error)
        else:
            assert_scored_as_trained(scores, result.predict(table).set_index("id").prediction)
            n_scored += 1
    assert n_scored >= 2  # An order that reads the same backwards passes the test for ties.


@pytest.mark.slow
@pytest.mark.parametrize("window", ["OVER ()", "OVER (PARTITION BY cust)"])
def test_a_window_without_an_order_takes_the_rows_as_duckdb_stores_them(window, tmp_path):
    result, expected = trained(OF_ROWS.format(f"lag(amount, 1, 0) {window}"), orders(900))

    assert_scored_as_trained(ENGINES["duckdb"](exported(result, tmp_path), orders(900)), expected)
