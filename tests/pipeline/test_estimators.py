"""Other libraries' estimators, from `run` to a champion that MLflow serves."""

import json
import os
from contextlib import chdir
from urllib.request import Request

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import foldwise
from foldwise.core.user_code import objects
from tests.own_code import write
from tests.pipeline.desk import fetch, sales
from tests.pipeline.test_servers import mlflow_serving

pytestmark = pytest.mark.server

OWN_PIPELINE = """
    import os
    from pathlib import Path

    import skrub
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    if "IMPORT_TRACE" in os.environ:
        Path(os.environ["IMPORT_TRACE"]).touch()

    def with_turnover(frame):
        return frame.assign(turnover=frame["price"] * frame["visits"])

    pipeline = make_pipeline(FunctionTransformer(with_turnover), skrub.TableVectorizer(), Ridge())
"""


def orders(seed):
    table = sales(seed)
    return table.assign(busy=np.where(table.pop("units") > 52, "yes", "no"))


def assert_served_as_predicted(desk, rows, requirement):
    desk.export(rows, "new.csv")
    assert desk("predict", "sales", "new.csv", "--out", "scores.csv").status == 0
    expected = pd.read_csv(desk.folder / "scores.csv")
    with desk.registry.artifact(desk.registry.champion("sales"), "model") as folder:
        assert any(line.startswith(requirement) for line in (folder / "requirements.txt").read_text().split())
        assert not list(folder.rglob("*.pkl"))

    serve = ("models", "serve", "-m", "models:/sales@champion", "--env-manager", "local")
    body = {"dataframe_split": rows.to_dict("split", index=False), "params": {"output": "scores"}}
    with mlflow_serving(desk, *serve, MLFLOW_TRACKING_URI=desk.registry.store.uri) as address:
        request = Request(
            f"{address}/invocations", json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        served = pd.DataFrame(json.loads(fetch(request))["predictions"])
    pd.testing.assert_frame_equal(served, expected, rtol=1e-12)


def test_lightgbm_named_by_a_flag_is_served(desk):
    pytest.importorskip("lightgbm")
    model = ("--model", "lightgbm.LGBMRegressor", "--param", "n_jobs=1", "--param", "num_leaves=[2,4]")

    ran = desk.train(sales(1), *model)

    assert (ran.status, ran.json["registry"]["champion"]) == (0, True)
    assert ran.json["tuning"]["chosen"] == {"num_leaves": 4}
    assert_served_as_predicted(desk, sales(2, n=5).drop(columns="units"), "lightgbm==")


def test_xgboost_as_an_object_is_served_and_a_worse_one_does_not_replace_it(desk):
    xgboost = pytest.importorskip("xgboost")
    keys = {"target": "busy", "name": "sales", "folds": 3}

    with chdir(desk.folder):
        good, worse = (
            foldwise.run(
                orders(1), model=xgboost.XGBClassifier(n_estimators=n, max_depth=2, n_jobs=1), **keys
            )
            for n in (30, 2)
        )

    assert good.registry["champion"]
    assert (worse.findings["challenger"].status, desk.champion()) == ("FAIL", 1)
    assert_served_as_predicted(desk, orders(2)[:5].drop(columns="busy"), "xgboost")


def test_a_skrub_pipeline_is_read_without_its_module_and_served_after_that_is_deleted(desk):
    pytest.importorskip("skrub")
    module = write(desk.folder / "experiments" / "sales_models.py", OWN_PIPELINE)
    desk.export(sales(1))
    trace = desk.folder / "imported"
    traced = os.environ | {"IMPORT_TRACE": str(trace)}

    ran = desk("run", desk.experiment(model="sales_models.pipeline", folds=2), "--json")

    assert (ran.status, ran.json["registry"]["champion"]) == (0, True)
    assert desk.process("report", "sales", "--out", "report.html", env=traced).status == 0
    assert "Passed to the Pipeline" in (desk.folder / "report.html").read_text(encoding="utf-8")
    assert desk.process("diff", "sales", 1, 1, "--json", env=traced).json["compared"]["on"] == "shared"
    assert not trace.exists()
    module.unlink()
    assert_served_as_predicted(desk, sales(2, n=5).drop(columns="units").assign(region="south"), "skrub==")


def test_a_pipeline_object_is_reproduced_and_monitored_after_its_session(desk, monkeypatch):
    desk.export(sales(1).drop(columns="region"))
    with chdir(desk.folder):
        foldwise.run("sales.csv", target="units", name="sales", folds=2, model=make_pipeline(Ridge()))
    monkeypatch.setattr(objects, "_held", {})

    assert desk("reproduce", "sales", "--json").json["same"]
    desk.export(sales(2), "new.csv")
    assert desk("predict", "sales", "new.csv", "--out", "scores.csv", "--log").status == 0
    live = desk("monitor", "sales", "--outcomes", "new.csv", "--json").json
    assert (live["batches"][0]["matched"], live["checks"]["live_performance"]["status"]) == (400, "PASS")


def test_a_function_of_the_session_can_be_evaluated_but_not_registered(empty_desk, monkeypatch):
    def halved(frame):
        return frame / 2

    halved.__module__, halved.__qualname__ = "__main__", "halved"
    monkeypatch.setattr("__main__.halved", halved, raising=False)
    table = sales(1).drop(columns="region")
    keys = {"target": "units", "folds": 2, "model": make_pipeline(FunctionTransformer(halved), Ridge())}

    assert foldwise.evaluate(table, **keys).verdict == "PASS"
    with (
        chdir(empty_desk.folder),
        pytest.raises(foldwise.InputError, match="only this Python session has halved"),
    ):
        foldwise.run(table, **keys)
