"""A total that unusually many blank targets have lowered is unknown."""

import numpy as np
import pandas as pd
import pytest

from foldwise.core.errors import InputError
from foldwise.core.experiment import DATAFRAME, Experiment
from foldwise.core.forecasting.blank_totals import periods_with_lost_values
from foldwise.core.forecasting.history import read_panel
from foldwise.core.table import NO_FRAMES
from foldwise.forecasts import outcomes_by_period
from foldwise.reading.sources import open_table
from tests.core.forecasting.series import fitted
from tests.sweeps import quick_at

PERIODS = np.arange(80)
LAST_FOUR = PERIODS >= 76
OF_ONE_SERIES = np.outer([True, False, False], LAST_FOUR)


@pytest.mark.parametrize(
    ("n_series", "rate", "share_blank", "is_lost"),
    quick_at(
        {0, 3},
        [
            (3, 70, np.where(OF_ONE_SERIES, 0.5, 0.02), OF_ONE_SERIES),
            (50, 2, np.where(LAST_FOUR, 0.55, 0.1), LAST_FOUR),
            (1, 70, np.where(PERIODS % 25 >= 22, 0.5, 0), PERIODS % 25 >= 22),
            (50, 2, 0.3, False),
            (1, 200, np.random.default_rng(0).beta(2, 18, 80), False),
            (1, 200, np.where(PERIODS % 7 == 6, 0.5, 0.02), False),
            (1, np.where(PERIODS >= 60, 140, 70), np.where(PERIODS >= 60, 0.5, 0), False),
        ],
    ),
    ids=["one series", "small series", "three faults", "steady", "bursts", "Sundays", "extra rows"],
)
def test_values_are_lost_where_the_blanks_are_unusual(n_series, rate, share_blank, is_lost):
    random = np.random.default_rng(0)
    shape = n_series, len(PERIODS)
    sizes = random.poisson(rate, shape)
    cells = np.repeat(np.arange(sizes.size), sizes.ravel())
    is_blank = random.random(len(cells)) < np.broadcast_to(share_blank, shape).ravel()[cells]
    keys = [pd.Series(key) for key in np.divmod(cells, len(PERIODS))]

    found = periods_with_lost_values(pd.DataFrame({"rows": 1, "blanks": is_blank}), keys)

    np.testing.assert_array_equal(found, np.broadcast_to(is_lost, shape)[sizes > 0])


@pytest.mark.slow
@pytest.mark.parametrize("shops", [["A"], ["B", None, "A"]])
def test_such_weeks_lower_no_forecast_and_are_no_outcomes(shops):
    days = pd.date_range("2023-01-02", periods=7 * 80)
    log = pd.DataFrame({"t": days.repeat(10)}).merge(pd.DataFrame({"shop": shops}), how="cross")
    log["y"] = np.random.default_rng(0).poisson(10, len(log)).astype(float)
    log.loc[(log.t >= days[-28]) & (log.shop == "A") & (log.index % 2 == 0), "y"] = np.nan

    result = fitted(log, 2, period="week")

    with pytest.warns() as caught:
        forecast = result.forecast()
    assert any("far more often than usual in 4 weeks: 2024-06-17" in str(each.message) for each in caught)
    np.testing.assert_allclose(forecast.prediction, 700, rtol=0.05)
    with open_table(result.evidence.experiment, log) as table:
        [outcomes] = outcomes_by_period(table, result.evidence, ["shop", "t", "y"])
    assert len(outcomes) == 80 * len(shops) - 4
    assert outcomes.y.min() > 600


@pytest.mark.slow
@pytest.mark.parametrize(
    ("total", "condition", "is_unknown"),
    [
        ("sum(y)", "true", True),
        ("round(sum(y * price) / 2)", "y > 0", True),
        ("sum(coalesce(y, 0))", "true", False),
        ("sum(CASE WHEN price > 1 THEN y END)", "y IS NOT NULL", False),
    ],
)
def test_a_sum_in_a_query_is_tested_like_a_period(total, condition, is_unknown):
    days = pd.date_range("2023-01-02", periods=7 * 80)
    log = pd.DataFrame({"day": days.repeat(10), "y": 10.0, "price": 2.0})
    log = log.merge(pd.DataFrame({"shop": ["B", None]}), how="cross")
    log.loc[(log.day >= days[-28]) & log.shop.isna() & (log.index % 4 == 1), "y"] = np.nan
    query = f"""
        WITH weeks AS (
            SELECT shop, date_trunc('week', day) AS t, {total} AS total
            FROM source WHERE {condition} GROUP BY ALL
        )
        SELECT shop, t, total AS y FROM weeks ORDER BY t DESC"""
    keys = {"target": "y", "time": "t", "series": ["shop"], "horizon": 2, "query": query}
    experiment = Experiment.parse({"name": "sums", "source": DATAFRAME} | keys)

    with open_table(experiment, log) as table:
        panel = read_panel(table, experiment)

    last_four = panel.y[:, 76:80]
    np.testing.assert_array_equal(last_four[panel.keys.shop.notna()], 700)
    np.testing.assert_array_equal(last_four[panel.keys.shop.isna()], np.nan if is_unknown else 350)


WEEK = "date_trunc('week', day) AS t"
DAILY = "SELECT day, sum(y) AS y FROM source GROUP BY 1"
CALENDAR = "range(DATE '2023-01-02', DATE '2024-07-15', INTERVAL 1 DAY) AS calendar(day)"


def weekly(total, rows="source"):
    return f"SELECT {WEEK}, {total} AS y FROM {rows} GROUP BY 1"


def log_of(is_blank, amounts=10.0):
    """Return a log of 80 weeks with ten rows a day."""
    days = pd.date_range("2023-01-02", periods=7 * 80)
    log = pd.DataFrame({"day": days.repeat(10), "y": np.resize(amounts, 5600), "fee": 1.0, "kind": "sale"})
    return log.assign(y=log.y.mask(is_blank))


def totals_of(query, source, period=None, frames=NO_FRAMES, table_query=None):
    """Return the known weekly values that the query makes of the source and the further tables."""
    tables = {name: {"source": DATAFRAME, "query": table_query} for name in frames}
    keys = {"target": "y", "time": "t", "horizon": 2, "query": query, "period": period, "tables": tables}
    experiment = Experiment.parse({"name": "sums", "source": DATAFRAME} | keys)
    with open_table(experiment, source, frames) as table:
        return read_panel(table, experiment).y[0, :-2]


def history_of(query, is_blank, period=None):
    return totals_of(query, log_of(is_blank), period)


HALF_OF_LAST_FOUR = LAST_FOUR.repeat(70) & (np.arange(70 * 80) % 2 == 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "period"),
    [
        (weekly("sum(CASE WHEN kind = 'return' THEN -y ELSE y END)"), None),
        (f"WITH days AS ({DAILY}) {weekly('sum(y)', 'days')}", None),
        (weekly("sum(y)", f"{CALENDAR} LEFT JOIN source USING (day)"), None),
        (weekly("sum(coalesce(y, 0))", f"{CALENDAR} LEFT JOIN ({DAILY}) USING (day)"), None),
        (weekly("coalesce(sum(y), 0)"), None),
        (f"SELECT * FROM ({weekly('sum(y)')}) WHERE y > 100", None),
        ("SELECT day AS t, sum(y) AS y FROM source GROUP BY 1", "week"),
        ("SELECT day AS t, y FROM source WHERE y > 0", "week"),
    ],
    ids=["case", "sum of sums", "calendar", "filled calendar", "coalesce", "outer filter", "days", "rows"],
)
def test_lowered_totals_are_unknown_whatever_the_form_of_the_query(query, period):
    np.testing.assert_array_equal(history_of(query, HALF_OF_LAST_FOUR, period), np.full(76, 700))


@pytest.mark.slow
@pytest.mark.parametrize(("total", "last"), [("avg(y)", 10), ("sum(fee) FILTER (y > 0)", 35)])
def test_blanks_that_are_not_summed_leave_the_values_known(total, last):
    np.testing.assert_array_equal(history_of(weekly(total), HALF_OF_LAST_FOUR)[76:], np.full(4, last))


@pytest.mark.slow
def test_a_steady_share_of_blanks_leaves_the_totals_known():
    is_blank = np.random.default_rng(1).random(70 * 80) < 0.3
    expected = 10 * (~is_blank).reshape(80, 70).sum(axis=1)
    np.testing.assert_array_equal(history_of(weekly("coalesce(sum(y), 0)"), is_blank), expected)


EVERY_OTHER_LAST_DAY = LAST_FOUR.repeat(70) & (np.arange(70 * 80) // 10 % 2 == 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "amounts", "total"),
    [
        (weekly("sum(y)", "source WHERE y < 0"), [10] * 9 + [-4], -28),
        (weekly("sum(CASE WHEN y > 50 THEN y ELSE 0 END)"), [10] * 9 + [60], 420),
        (weekly("sum(y)", "source WHERE y BETWEEN 1 AND 10"), range(1, 11), 385),
        (weekly("sum(y)", "(SELECT DISTINCT day, y FROM source)"), range(1, 11), 385),
        (weekly("sum(y) - 10 * sum(fee)"), [9, 11], 0),
        (weekly("sum(y) + 10 * sum(fee)"), [9, 11], 1400),
    ],
    ids=["returns", "large orders", "range", "distinct", "net", "half of the total"],
)
def test_lowered_totals_are_unknown_whichever_amounts_count(query, amounts, total):
    log = log_of(EVERY_OTHER_LAST_DAY, np.array(amounts, dtype=float))
    np.testing.assert_array_equal(totals_of(query, log), np.full(76, total))


@pytest.mark.slow
def test_blanks_in_a_hundredth_of_the_total_leave_it_known():
    totals = history_of(weekly("sum(y) + 1000 * sum(fee)"), HALF_OF_LAST_FOUR)
    np.testing.assert_array_equal(totals[76:], np.full(4, 70_350))


@pytest.mark.slow
@pytest.mark.parametrize("period", [None, "week"])
def test_the_amounts_may_be_in_a_further_table(period):
    log = log_of(HALF_OF_LAST_FOUR).rename_axis("line").reset_index()
    rows = "source JOIN lines USING (line)"
    query = f"SELECT day AS t, sum(y) AS y FROM {rows} GROUP BY 1" if period else weekly("sum(y)", rows)
    totals = totals_of(query, log[["line", "day"]], period, {"lines": log[["line", "y"]]})
    np.testing.assert_array_equal(totals, np.full(76, 700))


@pytest.mark.slow
@pytest.mark.parametrize("rows", ["source JOIN log USING (kind)", "source LEFT JOIN log USING (day)"])
def test_an_unfinished_week_of_a_further_table_is_left_out(rows):
    log = log_of(np.zeros(5600, dtype=bool))
    source = log[["kind" if "kind" in rows else "day"]].drop_duplicates()
    totals = totals_of(weekly("sum(y)", rows), source, frames={"log": log[:-10]})
    np.testing.assert_array_equal(totals, np.full(79, 700))


@pytest.mark.slow
def test_a_further_table_may_not_sum_blanks_away_in_its_own_query():
    log = log_of(HALF_OF_LAST_FOUR)
    query = weekly("sum(y)", "source JOIN log USING (day)")
    days = log[["day"]].drop_duplicates()
    with pytest.raises(InputError, match="log: its query sums 'y', which is blank in 140"):
        totals_of(query, days, frames={"log": log}, table_query=DAILY)

    coalesced = DAILY.replace("sum(y)", "sum(coalesce(y, 0))")
    totals = totals_of(query, days, frames={"log": log}, table_query=coalesced)
    np.testing.assert_array_equal(totals[76:], np.full(4, 350))
