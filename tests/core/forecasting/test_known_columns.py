"""The effects of columns that are known in advance."""

import warnings

import numpy as np
import pandas as pd
import pytest

from foldwise import InputError
from foldwise.core.forecasting.known_effects import WindowRegression
from tests.core.forecasting.series import around, fitted, point_forecast, weekly
from tests.sweeps import quick_at

NEXT_WEEKS = pd.date_range("2024-01-29", periods=4, freq="7D")
PLAN = pd.DataFrame({"t": NEXT_WEEKS, "price": [9.0, 11, 10, 10], "discount": 0.0})


def sales_at(price, discount=0.0):
    return 1000 * (price / 10) ** -2 * np.exp(2 * discount)


@pytest.fixture(scope="module")
def priced():
    table = weekly(names="ABC")
    random = np.random.default_rng(1)
    table["price"] = random.uniform(8, 12, len(table))
    table["discount"] = random.choice([0, 0, 0, 0.1, 0.2], len(table))
    return table.assign(y=table.y / 1000 * sales_at(table.price, table.discount))


@pytest.fixture(scope="module")
def result(priced):
    return fitted(priced, 4, known=["price", "discount"])


@pytest.fixture(scope="module")
def as_planned(result):
    return result.forecast(0.9, future=PLAN)


@pytest.mark.parametrize("seed", quick_at({0, 11}, range(12)))
def test_a_known_value_changes_only_its_own_step_and_never_explodes(result, as_planned, seed):
    random = np.random.default_rng(seed)
    step = random.integers(4)
    changed = PLAN.copy()
    changed.loc[step, ["price", "discount"][seed % 2]] = [0, -5, 1e-6, 0.5, 2, 6][seed // 2]

    with warnings.catch_warnings(action="ignore"):
        after = result.forecast(0.9, future=changed)

    others = as_planned.step != step + 1
    pd.testing.assert_frame_equal(after[others], as_planned[others], check_exact=True)
    assert after.prediction.max() < 10_000


def test_a_planned_price_of_zero_is_named_and_sells_more_than_any_price_seen(result):
    with pytest.warns(match="'price' is far from its usual values in 2024-02-19 of A"):
        found = result.forecast(future=PLAN.assign(price=[9, 11, 10, 0]))
    assert (found.query("step == 4").prediction > sales_at(8)).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_planned_zero_is_usual_in_a_logged_column_that_often_is_zero():
    table = weekly(names="ABC")
    table["spend"] = np.random.default_rng(1).choice([0, 10, 100, 1000], len(table))
    table["y"] *= np.where(table.spend > 0, table.spend**0.2, 1)
    trained = fitted(table, 4, known=["spend"])
    assert trained.evidence.backtest.inputs.effects.logged == ("spend",)

    found = trained.forecast(future=pd.DataFrame({"t": NEXT_WEEKS, "spend": 0}))

    np.testing.assert_allclose(found.prediction, 1000, rtol=0.05)


@pytest.mark.slow
def test_a_far_planned_price_is_named_and_held_to_a_nearer_one(result):
    with pytest.warns(match="'price' is far from its usual values in 2024-02-05 of A"):
        far = result.forecast(future=PLAN.assign(price=[9, 200, 10, 10]))
        nearer = result.forecast(future=PLAN.assign(price=[9, 40, 10, 10]))
    pd.testing.assert_frame_equal(far, nearer)


@pytest.mark.slow
@pytest.mark.parametrize(("row", "typed"), [(5, 0), (158, 0), (5, -1), (80, 1000), (80, 0.01)])
def test_one_mistyped_price_in_the_history_spoils_no_series(priced, result, row, typed):
    history = priced.copy()
    history.loc[row, "price"] = typed
    retrained = fitted(history, 4, known=["price", "discount"])

    for found in (result.forecast(future=PLAN, history=history), retrained.forecast(future=PLAN)):
        np.testing.assert_allclose(found.prediction, np.tile(sales_at(PLAN.price), 3), rtol=0.04)


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "share"), [(3, 0.25), (3, 0.03), (20, 0.5), (0.1, 0.1)])
def test_a_large_effect_is_learned_whole(factor, share):
    table = weekly(164, names="A").drop(columns="shop")
    table["promotion"] = np.r_[np.random.default_rng(0).random(160) < share, 1, 0, 1, 0]
    table["y"] *= factor**table.promotion

    result = fitted(table[:160], 4, known="promotion")

    assert result.verdict == "PASS"
    np.testing.assert_allclose(
        result.forecast(future=table[160:]).prediction, [1000 * factor, 1000] * 2, rtol=0.07
    )


def test_each_series_has_its_own_effect_and_one_that_was_never_promoted_borrows_theirs():
    table = weekly(164)
    table["promotion"] = (np.random.default_rng(0).random(len(table)) < 0.2) & (table.shop != "D")
    table["promotion"] = (table.promotion | (table.t >= NEXT_WEEKS[0])) * 1
    table["y"] *= table.shop.map({"A": 1.5, "B": 2, "C": 3, "D": 2}) ** table.promotion

    found = point_forecast(table.assign(y=table.y.where(table.t < NEXT_WEEKS[0])), 4, known="promotion")

    np.testing.assert_allclose(found.groupby("shop").prediction.mean(), [1500, 2000, 3000, 2080], rtol=0.1)


def test_the_slope_is_that_of_least_squares_on_the_changes():
    random = np.random.default_rng(0)
    x = random.uniform(size=(2, 400))
    y = 3 * x[0] - x[1] + random.uniform(-0.1, 0.1, 400).cumsum()

    slopes = WindowRegression.fit(y[None], x[None], season=1).own_effects()[0]

    np.testing.assert_allclose(slopes, np.linalg.lstsq(np.diff(x).T, np.diff(y))[0], atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("noise", [1, 0])
def test_a_calendar_flag_is_no_leak_and_is_not_counted_again_as_a_date(noise):
    days = pd.date_range("2021-01-01", "2024-07-04")
    expected = np.where(days.day == 1, 1000.0, 100.0)
    table = around(expected, days).assign(first=(days.day == 1) * 1)
    table["y"] = (table.y if noise else pd.Series(expected)).where(days <= "2024-06-20")

    result = fitted(table, 14, known="first")

    assert result.verdict != "FAIL"
    np.testing.assert_allclose(result.forecast().prediction, expected[-14:], rtol=0.04)


@pytest.mark.slow
def test_a_rounded_copy_of_the_target_is_still_a_leak():
    table = weekly(names="AB")
    assert (
        fitted(table.assign(boxes=(table.y / 2).round()), 4, known="boxes").findings["leakage"].status
        == "FAIL"
    )


@pytest.mark.parametrize(
    ("noise", "limits", "status"),
    quick_at(
        {1},
        [(2, {"fail": 0.2}, "FAIL"), (2, {"warn": 0.2}, "WARN"), (0.1, {"warn": 1e-6, "fail": 1e-7}, "PASS")],
    ),
)
def test_thresholds_for_leakage_judge_the_share_that_a_known_column_leaves(noise, limits, status):
    table = weekly(60, "A")
    table["orders"] = table.y + np.random.default_rng(1).normal(0, noise, len(table))
    dx = np.diff(table.orders)
    dy = np.diff(table.y)

    finding = fitted(table, 2, known="orders", thresholds={"leakage": limits}).to_dict()["checks"]["leakage"]

    assert finding["status"] == status
    assert finding["value"] == pytest.approx(1 - (dx @ dy) ** 2 / (dx @ dx * (dy @ dy)))


@pytest.mark.parametrize("weeks", quick_at({0}, [[159], [40, 41, 42, 43], range(5, 160, 20)]))
def test_a_missing_value_code_counts_as_a_blank(priced, weeks):
    is_coded = priced.index.isin(weeks)
    table = priced.assign(discount=priced.discount.mask(is_coded, -999))
    result = fitted(table, 4, known=["price", "discount"])

    with pytest.warns(match="takes -999 to stand for a missing value"):
        found = result.forecast(future=PLAN)

    np.testing.assert_allclose(found.prediction, np.tile(sales_at(PLAN.price), 3), rtol=0.05)
    with pytest.raises(InputError, match=r"'price' has no value for 2024-02-05.*takes -999 to stand"):
        result.forecast(future=PLAN.replace(11, -999))


@pytest.mark.parametrize(("column", "mistyped"), quick_at({0}, [("price", 100), ("discount", 2)]))
def test_a_mistyped_value_in_the_last_period_does_not_set_the_level(priced, column, mistyped):
    table = priced.copy()
    table.loc[159, column] = mistyped

    found = fitted(table, 4, known=["price", "discount"]).forecast(future=PLAN)

    np.testing.assert_allclose(found.prediction, np.tile(sales_at(PLAN.price), 3), rtol=0.05)


@pytest.mark.parametrize("cut", quick_at({0}, [0.8, 1]))
def test_the_rounding_in_a_mean_price_has_no_effect(cut):
    table = weekly(names="AB")
    table["price"] = np.where(table.index % 20 == 7, 10.0 * cut, 10.0)
    table["y"] *= sales_at(table.price) / 1000
    errors = np.random.default_rng(0).integers(-2, 3, len(table)) * 1e-15
    exact, rounded = (
        fitted(each, 4, known=["price"]).forecast(future=PLAN)
        for each in (table, table.assign(price=table.price + errors))
    )

    np.testing.assert_allclose(rounded.prediction, exact.prediction, rtol=0.01)
