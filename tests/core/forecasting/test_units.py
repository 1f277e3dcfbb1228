"""A change of unit in a forecast's target, known columns or lagged columns."""

import numpy as np
import pandas as pd
import pytest

from foldwise import InputError
from tests.core.forecasting.series import fitted, weekly
from tests.sweeps import quick_at

KNOWN = ["price", "discount", "temp", "fair"]
POUNDS = 2.20462


def shops():
    """Six shops with 60 weeks to train on, 6 new ones, and 4 that are planned."""
    table = weekly(70, "ABCDEF")
    random = np.random.default_rng(1)
    n = len(table)
    table["price"] = random.uniform(8, 12, n)
    table["discount"] = random.choice([0, 0, 0, 0.1, 0.2], n)
    table["temp"] = 10 + 10 * np.sin(table.index % 70 / 8.3) + random.normal(0, 2, n)
    table["fair"] = 0.0
    table["visits"] = random.lognormal(5, 0.2, n)
    table["y"] *= (table.price / 10) ** -2 * np.exp(2 * table.discount + 0.02 * table.temp)
    return table.assign(y=table.y.where(table.index % 70 < 66))


TABLE = shops()
WEEK = TABLE.index % 70
NEW = WEEK >= 62
PLANNED = WEEK >= 66


def times(column, factor, where=True):
    return TABLE.assign(**{column: TABLE[column] * np.where(where, factor, 1)})


@pytest.fixture(scope="module")
def result():
    return fitted(TABLE[WEEK < 60], 4, known=KNOWN)


@pytest.mark.parametrize(
    ("history", "cause"),
    quick_at(
        {0, 8, 12},
        [
            (times("price", 100, PLANNED), "price has been multiplied by about 100 in the planned values"),
            (times("price", 0.01, PLANNED), "price has been divided by about 100 in the planned values"),
            (times("price", 150, PLANNED), "price has been multiplied by about 1[56]0"),
            (times("price", 10, PLANNED), "price has been multiplied by about 10 "),
            (times("price", 100, TABLE.index == 67), "100 in the planned values for 2022-04-18 of A"),
            (times("price", 100, NEW & ~PLANNED), "100 in the values for 2022-03-14 to 2022-04-04"),
            (times("price", 100, NEW & (TABLE.shop == "B")), "2022-03-14 to 2022-05-02 of B"),
            (times("discount", 100, NEW), "discount has been multiplied"),
            (times("discount", 100), "discount is now 100 times what it was"),
            (TABLE.assign(temp=TABLE.temp.mask(PLANNED, 1.8 * TABLE.temp + 32)), "Celsius and Fahrenheit"),
            (times("visits", 0.001, WEEK == 65), "visits has been divided by about"),
            (times("y", POUNDS), "y has been converted between kilograms and pounds"),
            (times("y", 6.5, NEW), r"y has been multiplied by about [67][.0-9]* since 2022-03-14"),
            (times("y", 1 / 7, NEW), "y has been divided by about [67]"),
            (times("price", 100, WEEK >= 55), "price has been multiplied by about 100 in the values"),
            (times("y", 7, WEEK >= 55), "y has been multiplied by about [67]"),
            (times("y", 7, WEEK == 65), "y has been multiplied by about [67]"),
        ],
    ),
)
def test_another_unit_gives_no_forecast(result, history, cause):
    with pytest.raises(InputError, match=cause):
        result.forecast(history=history)


@pytest.mark.slow
def test_the_table_of_future_values_is_tested_and_replaces_the_sources_plans(result):
    in_cents = times("price", 100, PLANNED)
    with pytest.raises(InputError, match=r"table of future values.*price has been multiplied"):
        result.forecast(history=TABLE[~PLANNED], future=in_cents[PLANNED])
    found = result.forecast(history=in_cents, future=TABLE[PLANNED])
    pd.testing.assert_frame_equal(found, result.forecast(history=TABLE))


@pytest.mark.filterwarnings("error", "ignore:.*far from its usual values")
@pytest.mark.parametrize(
    "history",
    quick_at(
        {0},
        [
            times("price", 0.1, WEEK == 67),
            times("price", 0, PLANNED),
            times("price", 0.001, WEEK == 69),
            times("price", 100, TABLE.index == 62),
            TABLE.assign(discount=TABLE.discount.mask(PLANNED, 0.9)),
            times("y", 3, WEEK == 62),
            TABLE.assign(temp=TABLE.temp.mask(WEEK == 62, 1.8 * TABLE.temp + 32)),
        ],
    ),
    ids=["90% off", "free", "a cent", "mistyped", "a clearance", "a peak that has passed", "one wild degree"],
)
def test_a_promotion_is_no_unit(result, history):
    assert len(result.forecast(history=history)) == 24


@pytest.mark.slow
@pytest.mark.parametrize(
    "history",
    [
        times("y", 1.3, NEW),
        times("y", POUNDS, NEW),
        times("y", 1 / 4, NEW),
        times("y", np.where(TABLE.shop < "D", 2, 5), NEW),
        times("y", 3, NEW).assign(fair=NEW * 1.0),
        times("price", POUNDS, PLANNED),
        times("visits", 200, NEW),
    ],
    ids=[
        "a small factor",
        "twice the demand",
        "a lockdown",
        "each by its own",
        "a first fair",
        "a price that may have doubled",
        "a launch",
    ],
)
def test_a_jump_that_may_be_real_is_named(result, history):
    with pytest.warns(match="may be a change of unit"):
        result.forecast(history=history)


@pytest.mark.slow
def test_a_history_in_another_currency_is_named_and_forecast_in_it(result):
    with pytest.warns(match="y is now 1.1 times what it was"):
        found = result.forecast(0.9, history=times("y", 1.1))
    expected = result.forecast(0.9, history=TABLE)
    np.testing.assert_allclose(found.filter(like="prediction"), 1.1 * expected.filter(like="prediction"))


@pytest.mark.slow
def test_a_first_table_that_mixes_units_fails_and_forecasts_only_if_waived():
    mixed = times("price", 100, WEEK >= 40)
    refused = fitted(mixed, 4, known=KNOWN)
    finding = refused.findings["data_validation"]
    assert (finding.status, finding.columns) == ("FAIL", ("price",))
    with pytest.raises(InputError, match="price has been multiplied by about 100"):
        refused.forecast()
    assert len(fitted(mixed, 4, known=KNOWN, waive={"data_validation": "real"}).forecast()) == 24


@pytest.mark.slow
def test_a_first_table_whose_target_has_just_changed_its_unit_warns():
    finding = fitted(times("y", 4, NEW), 4, known=KNOWN).findings["data_validation"]
    assert (finding.status, finding.columns) == ("WARN", ("y",))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "status"),
    [
        (times("y", 100, WEEK >= 30), "FAIL"),
        (times("y", 0.001, WEEK >= 45).query("shop == 'A'"), "FAIL"),
        (times("y", 0.01, (WEEK >= 30) & (WEEK < 40)), "WARN"),
        (times("y", 330, WEEK >= 30), "WARN"),
    ],
    ids=["cents", "thousands", "a closure", "a launch"],
)
def test_a_leap_of_the_target_is_found_anywhere_in_a_first_table(table, status):
    finding = fitted(table, 4, known=KNOWN).findings["data_validation"]
    assert (finding.status, finding.columns) == (status, ("y",))


@pytest.mark.slow
def test_a_campaign_in_a_first_table_only_warns():
    table = TABLE.assign(spend=TABLE.visits * np.where((WEEK >= 30) & (WEEK < 36), 100, 1))
    result = fitted(table.drop(columns="visits"), 4, known=[*KNOWN, "spend"])
    assert result.findings["data_validation"].status == "WARN"
    assert len(result.forecast()) == 24


@pytest.mark.slow
def test_a_waiver_accepts_the_planned_leap_that_it_saw_and_no_other():
    result = fitted(times("price", 100, WEEK >= 67), 4, known=KNOWN, waive={"data_validation": "real"})
    with pytest.warns(match="price has been multiplied|far from its usual values"):
        assert len(result.forecast()) == 24
    with pytest.raises(InputError, match="price has been multiplied"):
        result.forecast(history=times("price", 100, PLANNED))


STEADY = weekly(66, [f"shop {k:02}" for k in range(40)])
STEADY_WEEK = STEADY.index % 66
LAST_SHOP = STEADY.shop == "shop 39"


@pytest.fixture(scope="module")
def steady_result():
    return fitted(STEADY[STEADY_WEEK < 62], 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("factor", "first_week", "cause"),
    [
        (100, 0, "multiplied by about 100 in the past of shop 39"),
        (1 / 12, 0, "divided by about 12 in the past of shop 39"),
        (100, 62, "multiplied by about 100 in the values for .* of shop 39"),
        (65, 65, "multiplied by about .* of shop 39"),
        (0.01, 62, "divided by about 100 in the values for .* of shop 39"),
    ],
)
def test_one_series_among_many_may_not_change_its_unit(steady_result, factor, first_week, cause):
    history = STEADY.assign(y=STEADY.y * np.where(LAST_SHOP & (first_week <= STEADY_WEEK), factor, 1))
    with pytest.raises(InputError, match=cause):
        steady_result.forecast(history=history)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("factors", [[5, 5, 5, 5], [0.3, 0.05, 0.01, 0.002], [1, 100, 1, 1]])
def test_one_series_may_grow_be_sold_off_or_hold_an_outlier(steady_result, factors):
    history = STEADY.copy()
    history.loc[LAST_SHOP & (STEADY_WEEK >= 62), "y"] *= factors
    forecast = steady_result.forecast(history=history)
    np.testing.assert_allclose(forecast.prediction[forecast.shop != "shop 39"], 1000, rtol=0.1)


@pytest.mark.slow
def test_a_history_that_ends_a_month_early_is_refused_and_a_shorter_loss_is_named():
    table = weekly(160)
    week = table.index % 160
    result = fitted(table, 4)
    with pytest.raises(InputError, match="the series end at"):
        result.forecast(history=table[week < 156])
    with pytest.warns(UserWarning, match="Since training, the series end at"):
        result.forecast(history=table[week < 158])


@pytest.mark.slow
def test_spending_that_leaps_by_exactly_100_in_every_series_is_in_cents():
    table = TABLE.rename(columns={"visits": "ad_spend"})
    result = fitted(table[WEEK < 60], 4, known=[*KNOWN, "ad_spend"])
    with pytest.raises(InputError, match="ad_spend has been multiplied by about 100"):
        result.forecast(history=table.assign(ad_spend=table.ad_spend * np.where(PLANNED, 100, 1)))

    campaign = table.shop.map(dict(zip("ABCDEF", [60, 80, 100, 120, 200, 300], strict=True)))
    with pytest.warns(UserWarning, match="may be a change of unit|capped"):
        result.forecast(history=table.assign(ad_spend=table.ad_spend * np.where(PLANNED, campaign, 1)))
