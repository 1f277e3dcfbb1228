"""Retraining that is left alone. test_service.py has the same triggers under the real daemon."""

import dagster as dg
import numpy as np
import pandas as pd
import pytest

from foldwise.pipelines.definitions import read_experiments
from foldwise.pipelines.project import Project
from tests.pipeline.desk import TRAINING, files_holding, sales, schedule_tick


@pytest.mark.slow
def test_each_week_the_right_model_is_champion_and_drift_names_the_column(desk):
    grown = pd.concat([sales(1), sales(2, n=100)])

    def shifted(seed, by):
        table = sales(seed, n=500)
        return table.assign(price=table["price"] + by, units=table["units"] - 3 * by)

    weeks = [
        (sales(1), 1, "SKIP", None),
        (grown, 2, "PASS", None),
        (shifted(3, by=2), 3, "WARN", "price"),
        (shifted(4, by=2)[:120], 3, "FAIL", None),
        (shifted(5, by=2).assign(visits=np.nan), 3, "FAIL", "visits"),
        (shifted(6, by=2).rename(columns={"stock": "inventory"}), 3, "FAIL", "stock"),
        (shifted(7, by=4), 7, "WARN", "price"),
    ]
    for week, (table, champion, status, column) in enumerate(weeks, start=1):
        ran = desk.train(table)
        drift = ran.json["checks"]["drift"]
        assert (week, desk.champion(), drift["status"]) == (week, champion, status)
        assert ran.status == (3 if status == "FAIL" else 0)
        assert column is None or column in drift["columns"]


def test_a_tick_is_skipped_until_data_or_experiment_differ_from_the_newest_version(used_desk):
    keys = {"folds": 3, "schedule": "0 6 * * 1", "timezone": "Europe/Berlin"}
    used_desk.experiment(**keys)
    assert "version 3" in schedule_tick(used_desk)

    sales(3, noise=900).to_csv(used_desk.folder / "sales.csv", index=False, sep=";")
    used_desk("promote", "sales", 1)
    assert "version 3" in schedule_tick(used_desk)

    used_desk.experiment(**keys, seed=1)
    assert schedule_tick(used_desk) is None

    used_desk.experiment(**keys)
    used_desk.export(sales(2))
    assert schedule_tick(used_desk) is None

    (used_desk.folder / "sales.csv").unlink()
    assert schedule_tick(used_desk) is None
    assert (
        used_desk.definitions().resolve_schedule_def("schedule_sales").execution_timezone == "Europe/Berlin"
    )


def test_the_sensor_waits_for_a_file_that_is_still_being_written(desk, sensor_ticks):
    desk.experiment(watch=True)
    for rows in (100, 200, 300):
        desk.export(sales()[:rows])
        assert "still being written" in sensor_ticks(desk, "watch_sales", 1)[0]

    assert sensor_ticks(desk, "watch_sales", 2) == [None, "Nothing has changed."]


@pytest.mark.slow
def test_a_run_that_died_before_its_decision_is_not_taken_as_done_nor_undoes_a_rollback(used_desk):
    used_desk.export(sales(4))
    used_desk.experiment(folds=3, schedule="@daily")
    assert used_desk.materialize(*TRAINING).success
    assert schedule_tick(used_desk) is None

    used_desk("promote", "sales", 1)
    assert used_desk.materialize("champion").success

    assert used_desk.champion() == 1
    assert "after this run had read its data" in used_desk.registry.find("sales", 4).decisions[0].reason


@pytest.mark.slow
def test_a_candidate_is_judged_again_if_the_champion_changed_while_it_trained(used_desk):
    used_desk.mlflow.delete_registered_model_alias("sales", "champion")
    used_desk.export(sales(4)[:120])
    used_desk.experiment(folds=3)
    assert used_desk.materialize(*TRAINING).success

    used_desk.mlflow.set_registered_model_alias("sales", "champion", "2")
    assert used_desk.materialize("champion").success

    assert used_desk.champion() == 2
    assert "fails drift" in used_desk.registry.find("sales", 4).decisions[0].reason


@pytest.mark.slow
def test_scores_stay_fresh_while_candidates_fail_and_someone_is_told(used_desk, sensor_ticks, webhook):
    used_desk.export(sales(8, n=100), "new.csv")
    file = used_desk.experiment(
        folds=3, score={"source": "../new.csv", "out": "../out.csv"}, webhook=webhook.address
    )

    assert used_desk("run", file).status == 3
    assert set(pd.read_csv(used_desk.folder / "out.csv")["model_version"]) == {2}
    assert [(m["event"], m["experiment"], m["version"]) for m in webhook.messages] == [
        ("model_refused", "sales", 4)
    ]
    assert "already" in sensor_ticks(used_desk, "rescore_sales", 2)[1]
    assert not files_holding(used_desk.home.path, "s3cret-t0ken")

    used_desk("promote", "sales", 1)
    assert sensor_ticks(used_desk, "rescore_sales", 2)[1] is None

    used_desk.export(sales(9).assign(visits=lambda table: table["visits"] * 3), "new.csv")
    assert sensor_ticks(used_desk, "rescore_sales", 2)[1] is None
    (check,) = used_desk.materialize("predictions").get_asset_check_evaluations()
    assert (check.passed, "visits" in str(check.metadata)) == (False, True)
    assert pd.read_csv(used_desk.folder / "out.csv")["model_version"].tolist() == [1] * 400


@pytest.mark.slow
def test_a_failed_run_is_told_of_and_a_webhook_that_fails_harms_nothing(used_desk, webhook, monkeypatch):
    monkeypatch.setenv("HOOK", webhook.address)
    used_desk.export(sales(4))
    webhook.status = 500
    file = used_desk.experiment(
        folds=3, score={"source": "../absent.csv", "out": "../out.csv"}, webhook="${HOOK}"
    )

    ran = used_desk("run", file, "--json")

    assert (ran.status, ran.json["registry"]["champion"]) == (2, True)
    assert "webhook was not reached (500)" in ran.err
    assert [(m["event"], "absent.csv" in m["reason"]) for m in webhook.messages] == [("run_failed", True)]


def test_a_broken_experiment_is_shown_and_the_others_still_load(empty_desk):
    for name in ("good-one", "good_one", "class"):
        empty_desk.experiment(name, schedule="@weekly", watch=True)
    empty_desk.experiment("typo", modle="ridge")
    (empty_desk.folder / "experiments" / "syntax.yaml").write_text("source: [")

    defs = empty_desk.definitions()
    dg.Definitions.validate_loadable(defs)

    specs = {spec.key.to_user_string(): spec for spec in defs.resolve_all_asset_specs()}
    assert {"good-one/champion", "class/champion", "good_one/broken", "syntax/broken"} < set(specs)
    assert "Did you mean" in specs["typo/broken"].description


def test_a_run_from_flags_is_kept_for_the_ui_until_a_file_takes_its_name(used_desk):
    project = Project(used_desk.folder, used_desk.home)
    (kept,), _ = read_experiments(project)
    assert (kept.name, kept.target, kept.folds) == ("sales", "units", 3)

    used_desk.experiment(folds=4)
    (own,), faults = read_experiments(project)
    assert (own.folds, faults) == (4, {})


def test_a_waiver_of_drift_does_not_outlive_its_run(used_desk):
    project = Project(used_desk.folder, used_desk.home)
    (experiment,), _ = read_experiments(project)

    project.keep(experiment.changed(waive={"drift": "now in cents", "outliers": "bulk orders"}), None)

    (kept,), _ = read_experiments(project)
    assert kept.waive == {"outliers": "bulk orders"}
