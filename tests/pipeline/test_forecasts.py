"""A forecast through the registry, the gate and the prediction log."""

import shutil

import numpy as np
import pandas as pd
import pytest

import foldwise
from tests.core.forecasting.series import around, weekly


@pytest.mark.slow
def test_the_example_retrains_forecasts_and_shows_last_weeks_error(desk):
    desk("init")
    data = desk.folder / "data"
    assert desk("run", "experiments/demand.yaml").status == 0
    scheduled = pd.read_csv(desk.folder / "scores/demand.csv")
    assert desk("forecast", "demand", "--out", "by_hand.csv", "--interval", "0.9").status == 0
    pd.testing.assert_frame_equal(pd.read_csv(desk.folder / "by_hand.csv"), scheduled)
    checked = foldwise.evaluate(desk.folder / "experiments/demand.yaml").forecast()
    np.testing.assert_allclose(checked.prediction, scheduled.prediction)
    defs = desk.definitions()
    assert defs.resolve_schedule_def("schedule_demand").cron_schedule == "0 6 * * 1"

    shutil.copy(data / "demand_a_week_later.csv", data / "demand.csv")
    second = desk("run", "experiments/demand.yaml", "--json").json
    assert second["registry"]["champion"]
    assert {second["checks"][name]["status"] for name in ("drift", "challenger")} == {"PASS"}
    monitored = desk("monitor", "demand", "--json").json
    first, latest = monitored["batches"]
    happened = scheduled.merge(table := pd.read_csv(data / "demand.csv")).dropna()
    assert (first["matched"], latest["matched"]) == (6, 0)
    assert first["metrics"]["mae"] == pytest.approx((happened.units - happened.prediction).abs().mean())
    week = happened.week[0]
    backtest_mae = desk.registry.result(desk.registry.find("demand", 1)).to_dict()["metrics"]["by_step"][0][
        "mae"
    ]
    assert first["periods"] == {"first": week, "last": week, "backtest_mae": pytest.approx(backtest_mae)}
    assert f"6 outcomes of {week}" in monitored["checks"]["live_performance"]["message"]

    table.assign(units=table.units * 1000).to_csv(data / "demand.csv", index=False)
    third = desk("run", "experiments/demand.yaml", "--exclude", "price", "--unset", "known", "--json").json
    assert {third["checks"][name]["status"] for name in ("drift", "challenger")} == {"FAIL"}
    assert desk.champion("demand") == 2
    refused = desk("forecast", "demand", "--out", "by_hand.csv")
    assert refused.status == 2
    assert "broken export" in refused.err


@pytest.mark.slow
def test_totals_of_a_log_are_shown_afresh_and_judged_on_whole_weeks(desk):
    days = pd.date_range("2023-01-02", "2024-01-09")  # To a Tuesday.
    log = pd.concat(around(10 * k, days, k).assign(shop=f"<b>{k}") for k in range(1, 6))
    desk.export(log[log.t < "2024-01-01"], "log.csv")
    keys = {"target": "y", "time": "t", "series": "shop", "period": "week", "horizon": 2, "folds": 2}
    file = desk.experiment("orders", source="../log.csv", holidays="NO", score={"out": "../next.csv"}, **keys)
    assert desk("run", file).status == 0

    desk.export(log, "log.csv")
    ran = desk.materialize("predictions", name="orders")

    written = pd.read_csv(desk.folder / "next.csv").query("shop == '<b>5'")
    assert list(written.t) == ["2024-01-08", "2024-01-15"]
    metadata = ran.get_asset_materialization_events()[0].materialization.metadata
    shown = metadata["forecast"].records[1].data
    assert (shown["Series"], shown["Week"]) == ("<b>5", "2024-01-15")
    assert float(shown["90% high"]) == pytest.approx(written.prediction_high.iloc[1], rel=1e-3)
    assert "image/svg" in metadata["Forecast of <b>5"].value

    batch = desk("monitor", "orders", "--json").json["batches"][0]
    assert (batch["matched"], batch["periods"]["last"]) == (5, "2024-01-01")
    assert batch["metrics"]["mae"] < 10
    assert desk("report", "orders", "--out", "report.html").status == 0
    page = (desk.folder / "report.html").read_text()
    for text in (
        "2024-01-15",
        shown["Forecast"],
        "only the 4 largest are drawn",
        "mean absolute scaled error",
    ):
        assert text in page
    assert "<b>5" not in page


PAID = "FROM source WHERE status = 'paid'"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "is_frame"),
    [
        ({"query": PAID, "period": "week"}, False),
        ({"query": f"SELECT shop, date_trunc('week', t) AS t, sum(y) AS y {PAID} GROUP BY ALL"}, True),
    ],
    ids=["period", "query"],
)
def test_a_supplied_log_is_judged_on_its_complete_totals_alone(desk, monkeypatch, keys, is_frame):
    monkeypatch.chdir(desk.folder)
    days = pd.date_range("2023-01-02", periods=7 * 64).repeat(10)
    log = pd.concat(around(10, days, seed).assign(shop=shop) for seed, shop in enumerate("AB"))
    log = log.reset_index(drop=True).assign(status=np.resize(["paid"] * 4 + ["void"], 2 * len(days)))
    week = (log.t - days[0]).dt.days // 7
    desk.export(log[week < 60], "log.csv")
    keys = keys | {"name": "orders", "target": "y", "time": "t", "series": "shop", "horizon": 4, "folds": 2}
    foldwise.run(log[week < 60] if is_frame else "log.csv", **keys)
    assert desk("forecast", "orders", "--out", "next.csv", "--log").status == 0

    def monitored(outcomes):
        desk.export(outcomes, "outcomes.csv")
        return desk("monitor", "orders", "--outcomes", "outcomes.csv", "--json").json

    half_blank = log.assign(y=log.y.mask(log.index % 2 == 0))
    for incomplete in (half_blank[week == 60], log[(week == 60) & (log.t.dt.day_of_week < 3)]):
        document = monitored(incomplete)
        assert document["batches"][0]["matched"] == 0
        assert "2 of the supplied totals are not judged" in document["checks"]["live_performance"]["message"]

    ready_made = pd.DataFrame({"shop": ["A", "B"], "t": days[70 * 61], "y": 560, "status": "paid"})
    for n_matched, outcomes in [(1, log[(week == 63) & (log.shop == "A")]), (3, ready_made)]:
        batch = monitored(outcomes)["batches"][0]
        assert batch["matched"] == n_matched
        assert batch["metrics"]["mae"] < 10
    collapsed = monitored(log[week == 62].assign(y=log.y / 4))
    assert collapsed["checks"]["live_performance"]["status"] == "FAIL"
    assert desk("reproduce", "orders").status == 0


@pytest.mark.slow
def test_a_refused_run_changes_no_earlier_forecast(desk, monkeypatch):
    monkeypatch.chdir(desk.folder)
    table = weekly(60)
    keys = {"name": "shops", "target": "y", "time": "t", "series": "shop", "horizon": 2, "folds": 2}
    first = foldwise.run(table, **keys)
    before = first.forecast()

    assert foldwise.run(table.assign(y=table.y * 1000), **keys).verdict == "FAIL"

    pd.testing.assert_frame_equal(first.forecast(), before)
    pd.testing.assert_frame_equal(foldwise.load("shops").forecast(), before)


@pytest.mark.slow
def test_the_schedule_forecasts_nothing_from_plans_in_cents_and_leaves_out_a_week_that_will_grow(desk):
    table = weekly(62, "A").assign(price=np.random.default_rng(0).uniform(8, 12, 62))
    table["y"] = 1000 * np.exp(np.random.default_rng(3).normal(0, 0.03, 62).cumsum())
    score = {"source": "../plans.csv", "out": "../next.csv"}
    file = desk.experiment(target="y", time="t", known=["price"], horizon=2, folds=2, score=score)
    for n_weeks in (59, 60):
        desk.export(table[:n_weeks].assign(y=table.y.mask(table.index == n_weeks - 1, table.y * 5 / 7)))
        desk.export(table[["t", "price"]], "plans.csv")
        assert desk("run", file).status == 0
    written = pd.read_csv(desk.folder / "next.csv", parse_dates=["t"])
    assert written.t[0] == table.t[59]
    assert written.prediction[0] == pytest.approx(table.y[59], rel=0.1)

    desk.export(table[["t"]].assign(price=100 * table.price), "plans.csv")
    failure = desk.materialize("predictions").get_step_failure_events()[0].event_specific_data.error
    assert "price has been multiplied by about 100 in the planned values" in failure.to_string()
    pd.testing.assert_frame_equal(pd.read_csv(desk.folder / "next.csv", parse_dates=["t"]), written)


def test_the_command_forecasts_what_python_does(desk):
    history = weekly(60, "A")
    desk.export(history)
    file = desk.experiment(target="y", time="t", horizon=2, folds=2)
    assert desk("run", file).status == 0

    assert desk("forecast", "sales", "--out", "next.csv").status == 0

    written = pd.read_csv(desk.folder / "next.csv", parse_dates=["t"])
    assert list(written.t) == list(pd.date_range(history.t.max(), periods=3, freq="7D")[1:])
    np.testing.assert_allclose(
        written.prediction, foldwise.evaluate(desk.folder / file).forecast().prediction
    )
