"""What a release stored opens, whole, in every later one. The archives are never made again.

tests/test_stored_records.py compares every score. These tests go through the commands and MLflow.
"""

import hashlib
import json
import shutil
import zipfile

import mlflow.pyfunc
import mlflow.sklearn
import numpy as np
import pandas as pd
import pytest

from foldwise.core.migrations import FORMAT
from foldwise.saved_model import pipeline_of
from tests.pipeline.desk import Desk
from tests.pipeline.homes.make import demand, shops
from tests.scoring.engines import assert_same_scores, in_duckdb
from tests.stored_homes import RELEASES, assert_same_table, differences, said, unpack

pytestmark = pytest.mark.slow

STORED_FILES = ("artifacts/**/*", "snapshots/*", "predictions/*/*.duckdb")
with_a_log = pytest.mark.parametrize("old_desk", ["a37af46"], indirect=True)


def digests(desk):
    files = (file for pattern in STORED_FILES for file in desk.home.path.glob(pattern) if file.is_file())
    return {file: hashlib.sha256(file.read_bytes()).digest() for file in files}


@pytest.fixture(scope="module")
def restored(tmp_path_factory):
    desks = {}
    for release in RELEASES:
        desk = Desk(unpack(release, tmp_path_factory.mktemp(release)))
        # The manual's step for an MLflow that is newer than the home.
        upgrade = desk.process("tool", "mlflow", "db", "upgrade", "sqlite:///.foldwise/mlflow.db")
        assert upgrade.status == 0, upgrade.err
        desks[release] = desk
    return desks


@pytest.fixture(params=RELEASES)
def old_desk(request, restored, tmp_path):
    """A copy of the release's home. Whatever a test does in it, no stored file may change."""
    desk = Desk(shutil.copytree(restored[request.param].folder, tmp_path / "work"))
    before = digests(desk)
    yield desk
    assert before.items() <= digests(desk).items()
    shutil.rmtree(desk.folder)


def champions(desk):
    """Return the first call that was recorded of each champion, by name."""
    calls = [call for call in reversed(said(desk.folder, "calls")) if call["version"] == 1]
    return {call["name"]: call for call in calls}


def marked_format(desk):
    return int((desk.home.path / "format").read_text())


def succeeded(ran):
    assert ran.status == 0, ran.out + ran.err
    return ran


def test_each_history_and_report_opens_and_the_old_release_could_still_read_the_home(old_desk):
    format_before = marked_format(old_desk)
    for name in champions(old_desk):
        history = old_desk("history", name, "--json").json
        succeeded(old_desk("report", name, "--out", "report.html"))

        assert list(differences(said(old_desk.folder, f"{name}.history"), history)) == []
    succeeded(old_desk("report", "sales", "--version", 3, "--out", "failed.html"))
    succeeded(old_desk("predict", "sales", "new.csv", "--interval", 0.9, "--out", "now.csv"))

    assert "Do not use this model" in (old_desk.folder / "failed.html").read_text(encoding="utf-8")
    assert_same_table(old_desk.folder / "now.csv", old_desk.folder / "said/sales.1.interval.csv")
    assert marked_format(old_desk) == format_before < FORMAT


def test_each_champion_exports_what_it_said(old_desk):
    rows = pd.read_csv(old_desk.folder / "tidy.csv")
    rows["discount"] = rows["discount"].str.rstrip("%").astype(float) / 100
    rows["opened"] = pd.to_datetime(pd.read_csv(old_desk.folder / "new.csv")["opened"], dayfirst=True)
    for name, call in champions(old_desk).items():
        if call["verb"] == "forecast":
            continue
        succeeded(old_desk("export", name, "--out", "model.sql"))
        if not name.startswith("boosted"):
            succeeded(old_desk("export", name, "--out", "model.xlsx"))

        found = in_duckdb((old_desk.folder / "model.sql").read_text(), rows.drop(columns=["paid", "area"]))
        dates = ["opened"] if name == "derived" else []
        assert_same_scores(found, pd.read_csv(old_desk.folder / call["said"], parse_dates=dates))


def test_plain_mlflow_loads_each_champion_with_the_inputs_and_answers_that_it_had(old_desk):
    rows = pd.read_csv(old_desk.folder / "tidy.csv")
    for name, call in champions(old_desk).items():
        if call["verb"] == "forecast":
            continue
        source = old_desk.mlflow.get_model_version_by_alias(name, "champion").source
        pipeline = mlflow.sklearn.load_model(source)
        stored = said(old_desk.folder, f"{name}.served")

        answers = {method: np.asarray(getattr(pipeline, method)(rows)).tolist() for method in stored}
        assert list(differences(stored, answers, name)) == []
        if name in ("derived", "odds"):
            served = mlflow.pyfunc.load_model(source).predict(rows)
            assert list(differences(stored["predict"], np.asarray(served).tolist(), name)) == []


def test_a_stored_version_trains_again_to_the_same_numbers(old_desk):
    for name, version in (("sales", 2), ("logged", 1), ("grades", 1), ("axes", 1)):
        assert old_desk("reproduce", name, "--version", version, "--json").json["differences"] == []


def test_a_stored_champion_is_succeeded_and_the_home_then_has_todays_format(old_desk):
    takes_derived_columns = marked_format(old_desk) == 1
    old_desk.export(pd.concat([shops(1), shops(4, n=100)]), "shops.csv")
    for name, version in (("sales", 4), ("derived", 2), ("odds", 2)):
        result = old_desk("run", f"experiments/{name}.yaml", "--json").json

        assert [result["checks"][check]["status"] for check in ("drift", "challenger")] == ["PASS", "PASS"]
        assert result["registry"]["version"] == version

    assert old_desk.champion("sales") == 4
    assert marked_format(old_desk) == FORMAT
    if not takes_derived_columns:
        assert old_desk.champion("derived") == 2
        return
    # Its query redefines `visits`, which clients of the stored version send ready-made.
    refusal = old_desk.registry.find("derived", 2).decisions[-1].reason
    assert old_desk.champion("derived") == 1
    assert "'visits'" in refusal and "foldwise promote derived 2" in refusal
    succeeded(old_desk("promote", "derived", 2))
    assert old_desk("run", "experiments/derived.yaml", "--seed", 1, "--json").json["registry"]["champion"]


def test_the_pipeline_of_a_stored_version_keeps_the_inputs_that_it_had(old_desk):
    rows = pd.read_csv(old_desk.folder / "tidy.csv")
    stored = old_desk.registry.result(old_desk.registry.find("derived", 1))

    found = pipeline_of(stored.evidence).predict(rows)

    np.testing.assert_allclose(found, said(old_desk.folder, "derived.served")["predict"], rtol=1e-9)


@with_a_log
def test_logged_batches_keep_their_outcomes_and_are_joined_by_new_ones(old_desk):
    for name in ("sales", "odds", "weighted", "demand"):
        [stored] = said(old_desk.folder, f"{name}.monitor")["batches"]
        [batch] = old_desk("monitor", name, "--json").json["batches"]

        facts = {key: stored[key] for key in ("batch", "scored_at", "version", "rows", "matched", "metrics")}
        assert list(differences(facts, batch, name)) == []
    week = old_desk.export(shops(5, n=80), "week.csv")

    succeeded(old_desk("predict", "sales", week, "--out", "now.csv", "--log"))
    batches = old_desk("monitor", "sales", "--outcomes", week, "--json").json["batches"]

    assert [batch["matched"] for batch in batches] == [60, 80]
    assert marked_format(old_desk) == FORMAT


@with_a_log
def test_a_stored_forecaster_forecasts_as_it_did_and_is_succeeded(old_desk):
    succeeded(old_desk("forecast", "demand", "--interval", 0.9, "--out", "now.csv"))
    assert_same_table(old_desk.folder / "now.csv", old_desk.folder / "said/demand.1.interval.csv")

    old_desk.export(demand(124), "demand.csv")
    result = old_desk("run", "experiments/demand.yaml", "--json").json

    assert [result["checks"][check]["status"] for check in ("drift", "challenger")] == ["PASS", "PASS"]
    assert (result["registry"]["version"], result["registry"]["champion"]) == (2, True)


@with_a_log
def test_a_version_from_a_newer_foldwise_is_refused_by_name_and_not_taken_for_gone(old_desk):
    """A shared MLflow server can hold such a version, whatever the home's own format."""
    record = old_desk.folder / champions(old_desk)["sales"]["run"] / "evaluation.zip"
    original = record.read_bytes()
    with zipfile.ZipFile(record, "w") as archive:
        archive.writestr("record.json", json.dumps({"format": FORMAT + 1}))

    runs = [old_desk("predict", "sales", "new.csv", "--out", "now.csv"), old_desk("monitor", "sales")]
    record.write_bytes(original)

    for ran in runs:
        assert ran.status == 2
        assert "sales version 1 was stored by a newer foldwise" in " ".join(ran.err.split())
