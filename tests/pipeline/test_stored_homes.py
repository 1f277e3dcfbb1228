"""The first home that was kept, from before records had a format. Its archive is never made again."""

import json
import shutil
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

from tests.pipeline.desk import Desk, sales
from tests.scoring.engines import assert_same_scores, in_duckdb

pytestmark = pytest.mark.slow

EXPERIMENTS = ("sales", "tuned", "odds", "rules", "segments", "axes")


def table(seed):
    """Return rows like those that the home's models were trained on."""
    rows = sales(seed, n=200)
    busy = rows["units"] + np.random.default_rng(seed).normal(0, 2, len(rows)) > 52
    return rows.assign(busy=np.where(busy, "yes", "no"), stock=rows["stock"].mask(rows.index % 40 == 0))


@pytest.fixture(scope="module")
def old_desk(tmp_path_factory):
    desk = Desk(tmp_path_factory.mktemp("restored"))
    archive = Path(__file__).with_name("homes") / "format_1.tar.xz"
    shutil.unpack_archive(archive, desk.folder, filter="data")
    # The manual's step for an MLflow that is newer than the home.
    upgrade = desk.process("tool", "mlflow", "db", "upgrade", "sqlite:///.foldwise/mlflow.db")
    assert upgrade.status == 0, upgrade.err
    return desk


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_each_champion_says_what_it_said_and_keeps_its_record(old_desk, name):
    folder = old_desk.folder
    history, stored = (
        old_desk("history", name, "--json").json,
        json.loads((folder / f"said/{name}.json").read_text()),
    )

    assert old_desk("predict", name, "new.csv", "--out", "now.csv").status == 0
    assert old_desk("report", name, "--out", "report.html").status == 0

    pd.testing.assert_frame_equal(
        *map(pd.read_csv, (folder / "now.csv", folder / f"said/{name}.csv")), rtol=1e-12
    )
    decisions = [{"by": None} | decision for decision in stored["decisions"]]
    assert (history["champion"], history["decisions"]) == (stored["champion"], decisions)
    assert all(
        then.items() <= now.items() for then, now in zip(stored["versions"], history["versions"], strict=True)
    )


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_each_champion_exports_what_it_said(old_desk, name):
    assert old_desk("export", name, "--out", "model.sql").status == 0
    assert old_desk("export", name, "--out", "model.xlsx").status == 0

    found = in_duckdb((old_desk.folder / "model.sql").read_text(), pd.read_csv(old_desk.folder / "new.csv"))
    assert_same_scores(found, pd.read_csv(old_desk.folder / f"said/{name}.csv"))


def test_plain_mlflow_loads_a_stored_champion(old_desk):
    model = mlflow.pyfunc.load_model(old_desk.mlflow.get_model_version_by_alias("sales", "champion").source)

    predicted = model.predict(pd.read_csv(old_desk.folder / "new.csv"))

    assert predicted == pytest.approx(pd.read_csv(old_desk.folder / "said/sales.csv")["prediction"], rel=1e-9)


def test_a_stored_version_trains_again_and_is_succeeded(old_desk, new_desk):
    desk = new_desk(old_desk)
    desk.export(table(4))

    assert desk("reproduce", "sales", "--version", 2, "--json").json["same"]
    result = desk("run", "experiments/sales.yaml", "--json").json

    assert (result["registry"]["version"], result["registry"]["champion"]) == (4, True)
    assert [result["checks"][check]["status"] for check in ("drift", "challenger")] == ["PASS", "PASS"]


def test_a_stored_champion_gains_a_prediction_log(old_desk, new_desk):
    desk = new_desk(old_desk)
    week = desk.export(rows := table(5), "week.csv")

    assert desk("predict", "sales", week, "--out", "now.csv", "--log").status == 0
    ran = desk("monitor", "sales", "--outcomes", week, "--json")

    assert [batch["matched"] for batch in ran.json["batches"]] == [len(rows)], ran.err
    assert ran.json["checks"]["live_performance"]["status"] == "PASS"
