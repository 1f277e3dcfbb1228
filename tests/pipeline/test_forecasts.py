"""A forecast through the registry, the gate and the prediction log."""

import shutil

import numpy as np
import pandas as pd
import pytest

import foldwise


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
    first, latest = desk("monitor", "demand", "--json").json["batches"]
    happened = scheduled.merge(table := pd.read_csv(data / "demand.csv")).dropna()
    assert (first["matched"], latest["matched"]) == (6, 0)
    assert first["metrics"]["mae"] == pytest.approx((happened.units - happened.prediction).abs().mean())

    table.assign(units=table.units * 1000).to_csv(data / "demand.csv", index=False)
    third = desk("run", "experiments/demand.yaml", "--exclude", "price", "--unset", "known", "--json").json
    assert {third["checks"][name]["status"] for name in ("drift", "challenger")} == {"FAIL"}
    assert desk.champion("demand") == 2
