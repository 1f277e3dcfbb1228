import json

import numpy as np
import pandas as pd
import pytest

import foldwise
from foldwise import InputError
from tests.core.forecasting.series import forecaster, monthly, shops
from tests.sweeps import quick_at

PANEL = {"series": "shop", "known": "price"}


@pytest.fixture(scope="module")
def result():
    return forecaster(monthly())


@pytest.mark.parametrize("seed", quick_at({0}, range(6)))
def test_nothing_after_an_origin_changes_a_forecast_from_it(seed):
    random = np.random.default_rng(seed)
    origin, size, alpha = random.integers(35, 57), 10.0 ** random.integers(-3, 7), [1, 99][: 1 + seed % 2]
    table = shops(3, 60).assign(visits=np.random.default_rng(0).normal(size=180))
    changed, later = table.copy(), table.month > table.month[origin]
    changed.loc[later, ["sales", "visits"]] = size * random.normal(size=(later.sum(), 2))
    before, after = (
        forecaster(each, params={"alpha": alpha}, **PANEL).out_of_fold for each in (table, changed)
    )
    earlier = (before.row.to_numpy() - 1) % 60 - before.step.to_numpy() <= origin
    assert earlier.any()
    np.testing.assert_allclose(after.prediction[earlier], before.prediction[earlier], rtol=1e-9)
    assert not np.allclose(after.prediction[~earlier], before.prediction[~earlier])


def test_the_backtest_forecasts_as_a_model_trained_at_that_time_would(result):
    table = monthly()
    rows = result.out_of_fold.query("fold == 4")
    origin = (rows.row - rows.step).min()
    then = forecaster(table[:origin]).forecast()
    np.testing.assert_allclose(rows[rows.row - rows.step == origin].prediction, then.prediction, rtol=1e-9)


def test_scores_by_step_follow_from_the_definitions(result):
    rows = result.out_of_fold
    y = monthly().sales.to_numpy()
    metrics = result.to_dict()["metrics"]
    at, origin = rows.row.to_numpy() - 1, (rows.row - rows.step).to_numpy() - 1
    scale = np.array([np.abs(y[12 : t + 1] - y[: t - 11]).mean() for t in origin])
    for key, forecast in (
        ("mase", rows.prediction),
        ("naive_mase", y[origin]),
        ("seasonal_naive_mase", y[at - 12]),
    ):
        expected = (
            pd.Series(np.abs(y[at] - np.asarray(forecast)) / scale).groupby(rows.step.to_numpy()).mean()
        )
        np.testing.assert_allclose([step[key] for step in metrics["by_step"]], expected)
    assert metrics["cv"]["mase"] == pytest.approx(np.mean(np.abs(rows.actual - rows.prediction) / scale))
    json.dumps(result.to_dict(), allow_nan=False)


def test_a_trend_and_a_growing_season_are_carried_on():
    found = forecaster(monthly(noise=0.01), horizon=12).forecast()
    np.testing.assert_allclose(found.prediction, monthly(108, noise=0).sales[96:], rtol=0.03)
    assert list(found.month) == list(monthly(108).month[96:])


@pytest.mark.slow
def test_a_planned_price_moves_every_series_in_proportion():
    table = shops()
    past, future = table[table.month < "2015-07-01"], table[table.month >= "2015-07-01"]
    result = forecaster(past, **PANEL)
    found = result.forecast(future=future.drop(columns="sales")[::-1])
    assert list(found) == ["shop", "month", "step", "prediction"]
    assert np.abs(found.prediction / future.sales.to_numpy() - 1).mean() < 0.05
    dearer = result.forecast(future=future.assign(price=future.price * 1.1))
    np.testing.assert_allclose(dearer.prediction / found.prediction, 1.1**-2, rtol=0.01)
    planned = pd.concat([past, future.assign(sales=np.nan)])
    np.testing.assert_allclose(result.forecast(history=planned).prediction, found.prediction)
    with pytest.raises(InputError, match="'price' has no value for 2015-12-01 of shop 5"):
        result.forecast(future=future[:-1])


@pytest.mark.slow
def test_a_known_category_takes_its_effect():
    table = monthly(102, noise=0.01).assign(event=np.random.default_rng(1).choice([None, None, "fair"], 102))
    table.loc[table.event == "fair", "sales"] *= 1.5
    found = forecaster(table[:96], known="event").forecast(future=table[96:])
    np.testing.assert_allclose(found.prediction, table.sales[96:], rtol=0.05)


@pytest.mark.slow
def test_a_short_series_borrows_the_season_of_the_others():
    parts = [monthly(78, k).assign(shop=k)[(k > 9) * 3 * (k - 9) :] for k in range(30)]
    table = pd.concat([*parts, monthly(78, 99).assign(shop=99)[68:]])
    found = forecaster(table[table.month < "2016-01-01"], series="shop").forecast().query("shop == 99")
    actual = table.query("shop == 99").sales.to_numpy()
    assert np.abs(found.prediction - actual[4:]).mean() < 0.75 * np.abs(actual[3] - actual[4:]).mean()


def test_intervals_hold_their_share_of_the_future_and_widen():
    random = np.random.default_rng(0)
    y = 50 + random.normal(size=(300, 66)).cumsum(axis=1) + random.normal(size=(300, 66))
    table = pd.DataFrame(
        {"shop": np.repeat(range(300), 60), "month": [*range(60)] * 300, "sales": y[:, :60].ravel()}
    )
    found = forecaster(table, series="shop").forecast(0.9)
    actual = y[:, 60:].ravel()
    assert 0.87 < ((found.prediction_low <= actual) & (actual <= found.prediction_high)).mean() < 0.93
    assert ((found.prediction_high - found.prediction_low).groupby(found.step).mean().diff()[1:] > 0).all()


@pytest.mark.parametrize("kind", quick_at({0}, ["walk", "noise", "counts", "line", "repeating"]))
def test_a_sound_series_does_not_fail(kind):
    random = np.random.default_rng(0)
    sales = {
        "walk": random.normal(size=96).cumsum(),
        "noise": random.normal(size=96),
        "counts": random.poisson(0.7, 96),
        "line": 5 + 2.5 * np.arange(96),
        "repeating": np.tile(random.integers(1, 9, 12), 8),
    }[kind]
    result = forecaster(monthly().assign(sales=sales))
    assert result.verdict != "FAIL"
    assert (result.forecast(0.9).prediction_low >= 0).all() or sales.min() < 0


@pytest.mark.slow
def test_a_model_that_is_worse_than_naive_fails_baseline():
    walk = monthly(240).assign(sales=np.random.default_rng(0).normal(size=240).cumsum())
    result = forecaster(walk, model="ols", params={"degree": 3})
    assert result.findings["baseline"].status == "FAIL"
    assert "worse than the naive forecast" in result.findings["baseline"].message


def test_a_known_column_that_is_the_target_fails_leakage_and_its_remedy_works():
    table = monthly().assign(revenue=lambda rows: 3 * rows.sales)
    finding = forecaster(table, known="revenue").findings["leakage"]
    assert (finding.status, finding.columns) == ("FAIL", ("revenue",))
    assert forecaster(table, **finding.change).verdict == "PASS"
    assert forecaster(table).verdict == "PASS"


@pytest.mark.slow
def test_a_limit_on_performance_is_a_limit_on_mase():
    assert forecaster(monthly(), thresholds={"performance": {"warn": 0.01, "fail": 0.02}}).verdict == "FAIL"
    assert forecaster(monthly(), thresholds={"performance": {"fail": 2}}).verdict == "PASS"


@pytest.mark.parametrize("model", quick_at({0}, ["ols", "additive", "regression_tree", "boosting", "auto"]))
def test_other_models_forecast_and_report(model, tmp_path):
    result = forecaster(monthly(60), model=model, folds=2, horizon=3)
    np.testing.assert_allclose(result.forecast().prediction, monthly(63, noise=0).sales[60:], rtol=0.15)
    result.save_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "plot-forecast_1" in page
    assert "Could not draw" not in page


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"time": None}, "give --time and --target"),
        ({"horizon": None, "series": "shop"}, "`series` is for a forecast"),
        ({"group": "shop"}, "with --series"),
        ({"model": "logistic"}, "cannot forecast"),
        ({"model": "poisson"}, "without a log link"),
        ({"known": "sales"}, "both known and target"),
    ],
)
def test_keys_that_make_no_forecast_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        forecaster(shops(1), **keys)


@pytest.mark.slow
def test_a_forecast_scores_no_rows_and_a_regression_makes_no_forecast(result):
    with pytest.raises(InputError, match="foldwise forecast"):
        result.predict(monthly())
    with pytest.raises(InputError, match="has no `horizon`"):
        foldwise.evaluate(shops(1), target="sales").forecast()


@pytest.mark.slow
def test_with_time_alone_the_naive_scores_are_given_too():
    table = monthly().assign(x=np.random.default_rng(0).normal(size=96))
    result = foldwise.evaluate(table, target="sales", time="month")
    metrics, scored = result.to_dict()["metrics"], result.out_of_fold.index
    for name, lag in (("naive", 1), ("seasonal_naive", 12)):
        assert metrics[name]["rmse"] == pytest.approx((table.sales.diff(lag)[scored] ** 2).mean() ** 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("spoil", [lambda y: y.mask(y.index == 60, 1e5), lambda y: y + 1e9])
def test_neither_an_old_typing_error_nor_a_vast_level_spoils_the_forecast(spoil):
    table = monthly(102, noise=0.01)
    table["sales"] = spoil(table.sales)
    np.testing.assert_allclose(
        forecaster(table[:96]).forecast().prediction, table.sales[96:], rtol=0, atol=25
    )


@pytest.mark.slow
def test_a_peak_that_comes_every_year_is_kept():
    table = monthly(48, noise=0.01)
    table.loc[table.month.dt.month == 12, "sales"] *= 20
    found = forecaster(table[:42]).forecast().prediction
    np.testing.assert_allclose(found, table.sales[42:], rtol=0.1)


def test_a_date_and_a_target_alone_are_pointed_to_a_forecast():
    with pytest.raises(InputError, match="from its own past with --horizon"):
        foldwise.evaluate(monthly(), target="sales", time="month")


@pytest.mark.slow
def test_limits_on_the_coverage_of_the_intervals_are_applied():
    keys = {"target": "sales", "time": "month", "horizon": 6, "thresholds": {"calibration": {"fail": 1.01}}}

    assert foldwise.evaluate(monthly(), **keys).findings["calibration"].status == "FAIL"
