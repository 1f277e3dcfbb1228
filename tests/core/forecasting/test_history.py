"""The history that a forecast starts from: broken exports, unfinished periods, and totals of a log."""

import os
import warnings

import numpy as np
import pandas as pd
import pytest

from foldwise import InputError
from foldwise.core.forecasting.log_outages import closed_days, outage_days
from tests.core.forecasting.series import around, fitted, point_forecast, weekly
from tests.sweeps import quick_at

TABLE = weekly(161)
LAST = TABLE.t.max()
NEWEST = TABLE.t == LAST


def scaled(which, factor, table=TABLE):
    return table.assign(y=table.y * np.where(which, factor, 1))


@pytest.fixture(scope="module")
def result():
    return fitted(TABLE[~NEWEST], 4)


@pytest.mark.parametrize(
    ("history", "cause"),
    quick_at(
        {0, 3},
        [
            (scaled(NEWEST, 100), "in the latest period"),
            (scaled(NEWEST & (TABLE.shop == "A"), 100), "in the latest period"),
            (scaled(True, 0.001), "0.001 times what it was"),
            (TABLE[TABLE.shop == "A"], "the number of series fell from 4 to 1"),
            (TABLE[TABLE.t < "2023-06-01"], "end at 2023-05-29, and ended at 2024-01-22"),
        ],
    ),
)
def test_a_broken_export_gives_no_forecast(result, history, cause):
    with pytest.raises(InputError, match=f"broken export.*{cause}"):
        result.forecast(history=history)


@pytest.mark.slow
def test_a_leap_in_a_first_table_is_named():
    with pytest.warns(match="over 7.5 times the largest earlier value: 2024-01-29 of A"):
        point_forecast(scaled(NEWEST & (TABLE.shop == "A"), 100), 4)


@pytest.mark.parametrize(
    ("shops", "share"), quick_at({1}, [("ABCD", 1 / 7), ("ABCD", 5 / 7), ("ABCD", 0), ("A", 2 / 7)])
)
def test_an_unfinished_last_period_is_left_out_and_forecast(shops, share):
    table = scaled(NEWEST, share)[TABLE.shop.isin(list(shops))]
    with pytest.warns(match="week of 2024-01-29 looks unfinished"):
        found = fitted(table, 4).forecast()
    pd.testing.assert_frame_equal(found, point_forecast(table[table.t < LAST], 4))


def test_a_week_that_lacks_one_day_in_many_steady_series_is_left_out():
    table = weekly(161, noise=0.02)
    with pytest.warns(match="week of 2024-01-29 looks unfinished"):
        assert point_forecast(scaled(NEWEST, 6 / 7, table), 4).t.min() == LAST


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "table",
    [
        pytest.param(
            scaled(NEWEST & (TABLE.shop < "C"), 0.2), id="only some series fall", marks=pytest.mark.slow
        ),
        pytest.param(scaled((LAST - TABLE.t).dt.days % 364 == 0, 0.2), id="as every year"),
        pytest.param(
            scaled((LAST - TABLE.t).dt.days <= 7, 0.3), id="since the week before", marks=pytest.mark.slow
        ),
        pytest.param(scaled((LAST - TABLE.t).dt.days == 7, 5), id="after a peak", marks=pytest.mark.slow),
    ],
)
def test_a_real_fall_is_kept(table):
    assert point_forecast(table, 4).t.min() > LAST


WALK = weekly(121, "A").assign(y=1000 * np.exp(np.random.default_rng(3).normal(0, 0.03, 121).cumsum()))


def five_days_of_the_last_week(table):
    return scaled(table.t == table.t.max(), 5 / 7, table)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*check their unit")
@pytest.mark.parametrize(
    ("export", "days_in", "is_left_out"),
    [
        (five_days_of_the_last_week(WALK), 5.2, True),
        (five_days_of_the_last_week(WALK), 8, False),
        (WALK, 5.2, False),
    ],
)
def test_a_short_week_is_left_out_if_the_file_was_written_during_it(tmp_path, export, days_in, is_left_out):
    file = tmp_path / "export.csv"
    export.to_csv(file, index=False)
    written = (WALK.t.max() + pd.Timedelta(days=days_in)).to_pydatetime().timestamp()
    os.utime(file, (written, written))

    with warnings.catch_warnings(record=True) as caught:
        found = fitted(WALK[:-2], 2).forecast(history=file)

    assert (found.t.min() == WALK.t.max()) == is_left_out
    assert any("had not ended" in str(each.message) for each in caught) == is_left_out


@pytest.mark.slow
def test_a_short_week_is_left_out_if_the_last_exports_was_filled_up_later():
    result = fitted(five_days_of_the_last_week(WALK[:-1]), 2)

    with pytest.warns(match="earlier export had only 71% of its final total"):
        found = result.forecast(history=five_days_of_the_last_week(WALK))

    pd.testing.assert_frame_equal(found, result.forecast(history=WALK[:-1]))
    assert result.forecast(history=WALK).t.min() > WALK.t.max()


def orders(end, per_day=6, weekdays=7, start="2022-01-03"):
    """A log in which the product `rare` begins late, and sells in few periods."""
    random = np.random.default_rng(0)
    days = pd.date_range(start, end)
    days = days[days.day_of_week < weekdays].repeat(per_day)
    times = days + pd.to_timedelta(random.integers(9 * 3600, 18 * 3600, len(days)), unit="s")
    is_rare = (random.random(len(days)) < 0.02) & (days > "2022-10-01")
    columns = {"t": times, "shop": np.where(is_rare, "rare", "usual"), "y": random.integers(1, 5, len(days))}
    return pd.DataFrame(columns | {"customer": random.integers(1, 99, len(days))})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("period", "frequency"), quick_at({1}, [("day", "D"), ("week", "W-SUN"), ("month", "M")])
)
def test_totals_forecast_as_the_table_that_pandas_makes_of_the_log(period, frequency):
    log = orders("2023-12-31", start="2022-08-01")
    wide = log.pivot_table("y", log.t.dt.to_period(frequency), "shop", aggfunc="sum")
    wide = wide.fillna(0).where(wide.notna().cummax())
    table = wide.to_timestamp().melt(ignore_index=False, value_name="y").dropna().reset_index()

    found = fitted(log.sample(frac=1, random_state=0), 3, period=period)

    pd.testing.assert_frame_equal(found.forecast(0.9), fitted(table, 3).forecast(0.9), check_dtype=False)
    assert found.out_of_fold.actual.min() == table[table.t >= found.out_of_fold.t.min()].y.min()


@pytest.mark.filterwarnings("ignore:.*unfinished")
@pytest.mark.parametrize(
    ("log", "period", "first_forecast"),
    quick_at(
        {1, 2},
        [
            (orders("2023-12-26"), "week", "2023-12-25"),
            (orders("2023-12-30"), "week", "2023-12-25"),
            (orders("2023-12-29", weekdays=5), "week", "2024-01-01"),
            (orders("2023-12-27"), "month", "2023-12-01"),
            (orders("2023-12-29", weekdays=5), "month", "2024-01-01"),
            (
                orders("2023-12-27", 40, start="2023-09-01").query("t < '2023-12-27 15:00'"),
                "day",
                "2023-12-27",
            ),
            (around(100, pd.date_range("2021-01-01", "2023-12-01", freq="MS")), "month", "2024-01-01"),
        ],
    ),
)
def test_a_period_is_unfinished_if_the_rows_end_before_they_usually_do(log, period, first_forecast):
    assert point_forecast(log, 2, period=period).t.min() == pd.Timestamp(first_forecast)


@pytest.mark.filterwarnings("ignore:.*unfinished")
@pytest.mark.parametrize(
    ("period", "label", "end"),
    quick_at(
        {0},
        [
            ("week", "date_trunc('week', t)", "2023-12-30"),
            ("week", "date_trunc('week', t) + INTERVAL 6 DAY", "2023-12-31"),
            ("week", "date_trunc('week', t) + INTERVAL 6 DAY", "2023-12-28"),
            ("month", "strftime(t, '%Y-%m')", "2023-12-27"),
            ("month", "last_day(t)", "2023-12-31"),
        ],
    ),
)
def test_totals_that_a_query_makes_leave_out_the_periods_that_period_does(period, label, end):
    log = orders(end, start="2022-01-10" if "INTERVAL" in label else "2022-01-12")[["t", "y"]]

    found = point_forecast(log, 2, query=f"SELECT {label} AS t, sum(y) AS y FROM source GROUP BY 1")

    np.testing.assert_allclose(found.prediction, point_forecast(log, 2, period=period).prediction)


@pytest.mark.filterwarnings("ignore:.*unfinished")
@pytest.mark.parametrize(
    ("rows", "first_forecast"),
    [
        ("source AS log WHERE log.t < '2023-12-21' AND y > 0", "2023-12-18"),
        ("(FROM source WHERE t < '2023-12-18')", "2023-12-18"),
        (
            "source WHERE y IN (SELECT y FROM source WHERE t < '2023-11-01')",
            "2023-12-25",
        ),
    ],
)
def test_a_week_that_a_filter_cuts_short_is_left_out(rows, first_forecast):
    log = orders("2023-12-28", start="2023-06-05")[["t", "y"]]
    log.loc[0, ["t", "y"]] = [pd.Timestamp("2200-01-01"), 9]
    query = f"SELECT date_trunc('week', t) AS t, sum(y) AS y FROM {rows} GROUP BY 1"

    assert point_forecast(log, 2, query=query).t.min() == pd.Timestamp(first_forecast)


@pytest.mark.filterwarnings("ignore:No value for")
@pytest.mark.parametrize(
    "keys",
    quick_at(
        {0},
        [
            {"period": "week"},
            {"query": "SELECT date_trunc('week', t) AS t, sum(y) AS y FROM source GROUP BY 1"},
        ],
    ),
)
def test_the_weeks_that_an_outage_touches_are_unknown(keys):
    log = orders("2023-12-31", start="2023-06-05")[["t", "y"]]
    weeks = log.groupby(log.t.dt.to_period("W").dt.start_time).y.sum().reset_index()

    with pytest.warns(match="no rows for 2023-12-06 to 2023-12-19.*outage"):
        found = point_forecast(log[~log.t.between("2023-12-06", "2023-12-20")], 2, **keys)

    expected = point_forecast(weeks[~weeks.t.between("2023-12-04", "2023-12-18")], 2)
    np.testing.assert_allclose(found.prediction, expected.prediction)


@pytest.mark.parametrize(
    ("rate", "empty", "n_lost"),
    [
        (20, "'2023-05-08' <= t <= '2023-05-21' or '2022-09-05' <= t <= '2022-09-08'", 18),
        (20, "'2023-05-08' <= t <= '2023-05-21' or t.dt.day_of_week >= 5", 10),
        (20, "t.dt.month == 8 and t.dt.day <= 21", 0),
        (20, "t.dt.day > 20", 0),
        (20, "t < '2022-06-01' or '2022-12-23' <= t <= '2023-01-02'", 0),
        (20, "t == '2023-05-08'", 0),
        (0.3, "'2023-05-08' <= t <= '2023-05-21'", 0),
    ],
    ids=["two", "weekdays", "yearly", "regular", "one Christmas", "one day", "sparse"],
)
def test_an_outage_is_a_gap_that_no_closure_or_chance_explains(rate, empty, n_lost):
    days = pd.DataFrame({"t": pd.date_range("2022-01-01", "2023-11-30")}).query(f"not ({empty})").t
    times = days.repeat(np.random.default_rng(0).poisson(rate, len(days))).to_numpy("datetime64[s]")
    assert len(outage_days(times.astype(np.int64), "t", None)[0]) == n_lost


@pytest.mark.parametrize(
    ("rate", "empty", "n_closed"),
    [
        (20, "t.dt.month == 8 and t.dt.day <= 21", 42),
        (20, "t < '2022-06-01' or '2022-12-23' <= t <= '2023-01-02'", 11),
        (200, "t.dt.month == 12 and 25 <= t.dt.day <= 26 or t.dt.day_of_week >= 5", 0),
        (0.9, "t.dt.month == 8 and t.dt.day <= 4", 0),
    ],
    ids=["yearly", "one Christmas", "short", "sparse"],
)
def test_a_long_closure_of_a_busy_log_gives_a_warning(rate, empty, n_closed):
    days = pd.DataFrame({"t": pd.date_range("2022-01-01", "2023-11-30")}).query(f"not ({empty})").t
    times = days.repeat(np.random.default_rng(0).poisson(rate, len(days))).to_numpy("datetime64[s]")
    closed, notes = closed_days(times.astype(np.int64), "t", None)
    assert (len(closed), [note.warning for note in notes]) == (n_closed, [True] if n_closed else [])


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [{"period": "week"}, {"query": "SELECT date_trunc('week', t) AS t, sum(y) AS y FROM source GROUP BY 1"}],
)
def test_a_break_at_christmas_counts_as_0_with_a_warning(keys):
    log = orders("2024-02-25", start="2023-06-05")[["t", "y"]]
    log = log[~log.t.between("2023-12-22", "2023-12-28")]
    weeks = log.groupby(log.t.dt.to_period("W").dt.start_time).y.sum().reset_index()

    with pytest.warns(match="no rows for 2023-12-22 to 2023-12-27.*closure"):
        found = point_forecast(log, 2, **keys)

    np.testing.assert_allclose(found.prediction, point_forecast(weeks, 2).prediction)


@pytest.mark.slow
def test_the_level_of_a_period_does_not_depend_on_the_order_of_the_log():
    days = pd.date_range("2023-01-02", periods=7 * 30)
    log = around(10, days).assign(weather=np.random.default_rng(0).choice(["dry", "wet"], len(days)))

    forwards, backwards = (fitted(rows, 2, period="week", known="weather") for rows in (log, log[::-1]))

    pd.testing.assert_frame_equal(backwards.out_of_fold, forwards.out_of_fold)


@pytest.mark.slow
def test_totals_take_the_mean_of_a_known_column_and_of_its_plans():
    days = pd.date_range("2022-01-03", periods=7 * 102)
    price = np.repeat(np.r_[np.random.default_rng(0).uniform(8, 12, 100), 8, 12], 7)
    log = around(1000 / price, days).assign(price=price)

    found = fitted(log[:-14], 2, period="week", known="price").forecast(future=log[-14:])

    np.testing.assert_allclose(found.prediction, [7000 / 8, 7000 / 12], rtol=0.02)


@pytest.mark.slow
def test_a_known_category_does_not_give_away_the_periods_without_orders():
    random = np.random.default_rng(0)
    days = pd.date_range("2023-01-02", periods=300)
    log = around(10, days).assign(weather=random.choice(["dry", "wet"], 300))[random.random(300) < 0.5]
    assert fitted(log, 2, period="day", known="weather").to_dict()["metrics"]["cv"]["mae"] > 4.5


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (lambda t: t.mask(t.index == 9, pd.Timestamp("2032-01-05")), "holds 2032-01-05, which is"),
        (lambda t: t.mask(t.index == 9, pd.Timestamp("1970-01-01")), "holds 1970-01-01, which is"),
        (lambda t: t.index // 6, "holds plain numbers"),
    ],
)
def test_a_log_that_cannot_be_totalled_is_refused_by_name(times, message):
    log = orders("2023-12-31")
    with pytest.raises(InputError, match=message):
        fitted(log.assign(t=times(log.t)), 2, period="week")
