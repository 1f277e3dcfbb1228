"""`test`, `protected` and `about` in a stored version, in MLflow and under a schedule."""

from contextlib import chdir

import numpy as np
import pandas as pd
import pytest

import foldwise
from foldwise.resources.tracking.registry import Registry
from tests.pipeline.desk import sales, schedule_tick

SALES = sales(n=300).assign(shop=np.arange(300) % 30, sex=["f", "m/x"] * 150, year=[1, 1, 2] * 100)
SHOPS = pd.DataFrame({"shop": range(30), "area": np.random.default_rng(1).normal(50, 5, 30).round(1)})


@pytest.mark.slow
def test_a_run_stores_and_shows_them_and_other_test_rows_train_nothing(new_desk):
    desk = new_desk()
    desk.export(SALES)
    desk.export(SHOPS, "shops.csv")
    file = desk.experiment(
        target="units",
        features=["price", "visits", "area"],
        folds=2,
        tables={"shops": {"source": "../shops.csv"}},
        query="FROM source LEFT JOIN shops USING (shop)",
        test="year = 2",
        protected=["sex"],
        about={"Owner": "[Risk](x)"},
        schedule="@daily",
    )
    metrics = desk("run", file, "--json").json["metrics"]
    with chdir(desk.folder):
        assert foldwise.evaluate(file).to_dict()["metrics"] == metrics
        assert foldwise.load("sales").to_dict()["metrics"] == metrics
        registry = Registry.here()
        logged = registry.store.client.get_run(registry.find("sales", 1).run_id).data

    assert metrics["test"]["rows"] == 100
    assert logged.metrics["test_r2"] == metrics["test"]["r2"]
    assert logged.metrics["fairness/01_sex/02_m_x/mae"] == metrics["fairness"]["sex"]["groups"][1]["mae"]
    assert r"\[Risk\]\(x\)" in logged.tags["mlflow.note.content"]
    assert desk("reproduce", "sales").status == 0

    desk.export(SALES.assign(units=SALES.units.where(SALES.year == 1, 0)))
    assert "the same as for version 1" in schedule_tick(desk)
