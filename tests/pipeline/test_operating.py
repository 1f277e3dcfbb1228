"""What people do to a home that is in use: roll back, tag, delete, and steer it from Dagster."""

from textwrap import dedent

import dagster as dg
import pandas as pd
import pytest
import yaml

from foldwise.pipelines import triggers
from foldwise.resources.freshness import ONLY_IF_CHANGED
from tests.pipeline.desk import TRAINING, Desk, sales, schedule_tick


def champion_in_dagster(desk):
    with desk.instance() as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey(["sales", "champion"]))
        return event.asset_materialization.metadata["version"].value


def run_job(desk, name, **options):
    job = desk.definitions().resolve_job_def(name)
    with desk.instance() as instance:
        return job.execute_in_process(instance=instance, raise_on_error=False, **options)


@pytest.mark.slow
def test_dagster_follows_a_rollback_wherever_it_was_made(used_desk):
    used_desk("promote", "sales", 1)
    assert champion_in_dagster(used_desk) == 1

    used_desk.mlflow.set_registered_model_alias("sales", "champion", "2")
    defs = used_desk.definitions()
    with used_desk.instance() as instance:
        context = dg.build_sensor_context(instance, definitions=defs)
        (event,) = defs.resolve_sensor_def("champion_sales").evaluate_tick(context).asset_events
    assert (event.metadata["version"].value, "outside" in event.metadata["reason"].value) == (2, True)
    assert used_desk.materialize("champion").success
    assert champion_in_dagster(used_desk) == 2


@pytest.mark.slow
def test_a_rollback_in_mlflow_outlasts_a_run_in_progress_but_not_the_next(used_desk):
    used_desk.export(sales(4))
    used_desk.experiment(folds=3)
    assert used_desk.materialize(*TRAINING).success
    used_desk.mlflow.set_registered_model_alias("sales", "champion", "1")
    assert used_desk.materialize("champion").success
    assert used_desk.champion() == 1

    used_desk.mlflow.set_registered_model_alias("sales", "champion", "2")
    assert used_desk.train(sales(5)).json["registry"]["champion"]


@pytest.mark.slow
def test_a_tick_keeps_a_rollback_past_a_version_from_the_launchpad(used_desk):
    used_desk.export(sales(4))
    used_desk.experiment(folds=3, schedule="@daily")
    assert run_job(used_desk, "train_sales").success
    launchpad = {"ops": {"sales__raw_table": {"config": {"model": "ols"}}}}
    assert run_job(used_desk, "train_sales", run_config=launchpad).success
    assert (used_desk.champion(), schedule_tick(used_desk)) == (5, None)

    used_desk.mlflow.set_registered_model_alias("sales", "champion", "1")
    assert "version 4" in schedule_tick(used_desk)
    for number in (4, 2):
        used_desk("promote", "sales", number)
        assert "version 4" in schedule_tick(used_desk)
    assert run_job(used_desk, "train_sales", tags={ONLY_IF_CHANGED: "true"}).success
    assert used_desk.champion() == 2
    used_desk.mlflow.delete_registered_model_alias("sales", "champion")
    assert "version 4" in schedule_tick(used_desk)

    used_desk.export(sales(5))
    assert schedule_tick(used_desk) is None


def follow_the_champion(desk):
    """Records what a tick of the sensor finds, and returns the metadata of each of its events."""
    defs = desk.definitions()
    with desk.instance() as instance:
        context = dg.build_sensor_context(instance, definitions=defs)
        events = defs.resolve_sensor_def("champion_sales").evaluate_tick(context).asset_events
        for event in events:
            instance.report_runless_asset_event(event)
    return [{label: entry.value for label, entry in event.metadata.items()} for event in events]


@pytest.mark.slow
def test_a_failed_version_that_gets_the_alias_in_mlflow_scores_only_once_accepted(used_desk, sensor_ticks):
    used_desk.experiment(folds=3, score={"source": "../sales.csv", "out": "../out.csv"})
    used_desk.mlflow.set_registered_model_alias("sales", "champion", "3")

    (shown,) = follow_the_champion(used_desk)
    assert (shown["version"], shown["verdict"], "foldwise promote" in shown["warning"]) == (3, "FAIL", True)
    assert sensor_ticks(used_desk, "rescore_sales", 2)[1] is None
    failure = run_job(used_desk, "score_sales").failure_data_for_node("sales__predictions")
    assert "version 3 failed" in failure.error.message
    assert not (used_desk.folder / "out.csv").exists()

    used_desk("promote", "sales", 3, "--reason", "Noise is expected")
    assert follow_the_champion(used_desk) == []
    assert sensor_ticks(used_desk, "rescore_sales", 2)[1] is None
    assert run_job(used_desk, "score_sales").success


@pytest.mark.parametrize("deletes_the_version", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_dagster_names_no_champion_once_the_alias_is_gone(used_desk, deletes_the_version):
    used_desk.experiment(folds=3)
    if deletes_the_version:
        used_desk.mlflow.delete_model_version("sales", "2")
        assert used_desk.materialize("champion").success
    else:
        used_desk.mlflow.delete_registered_model_alias("sales", "champion")
        assert len(follow_the_champion(used_desk)) == 1

    assert champion_in_dagster(used_desk) is None
    assert follow_the_champion(used_desk) == []


@pytest.mark.slow
def test_a_run_that_is_executed_again_and_fails_again_is_told_again(desk, webhook):
    desk.export(sales(3, noise=900))
    desk.experiment(folds=2, webhook=webhook.address)
    first = run_job(desk, "train_sales")
    with desk.instance() as instance:
        copied_tags = instance.get_run_by_id(first.run_id).tags

    second = run_job(desk, "train_sales", tags=copied_tags)

    assert [message["dagster_run_id"] for message in webhook.messages] == [first.run_id, second.run_id]


@pytest.mark.slow
def test_a_tick_reads_no_large_source_and_its_run_stops_if_nothing_changed(used_desk, monkeypatch):
    monkeypatch.setattr(triggers, "LARGEST_SOURCE_IN_A_TICK", 0)
    used_desk.experiment(folds=3, schedule="@daily")
    assert schedule_tick(used_desk) is None

    outcome = run_job(used_desk, "train_sales", tags={ONLY_IF_CHANGED: "true"})
    assert (outcome.success, outcome.get_asset_materialization_events()) == (True, [])
    assert "version 3" in schedule_tick(used_desk)

    used_desk.export(sales(4))
    assert schedule_tick(used_desk) is None


@pytest.mark.slow
def test_a_tick_retrains_when_only_the_offsets_of_the_times_have_changed(desk):
    table = sales()
    moments = pd.date_range("2024-01-01", periods=len(table), freq="7h", tz="UTC")
    desk.export(table.assign(sold=moments))
    assert desk("run", desk.experiment(folds=2, schedule="@daily")).status == 0

    desk.export(table.assign(sold=[moment.isoformat() for moment in moments]))
    assert "version 1" in schedule_tick(desk)

    desk.export(table.assign(sold=moments.tz_convert("Asia/Tokyo")))
    assert schedule_tick(desk) is None
    assert run_job(desk, "train_sales", tags={ONLY_IF_CHANGED: "true"}).success
    assert "version 2" in schedule_tick(desk)


@pytest.mark.slow
def test_a_refusal_says_why_and_its_remedy_can_be_entered_in_the_launchpad(desk):
    table = sales()
    desk.export(table.assign(invoiced=2 * table["units"]))
    desk.experiment(folds=2)

    reason = run_job(desk, "train_sales").failure_data_for_node("sales__model").error.message
    assert "leakage: " in reason and "invoiced" in reason
    config = yaml.safe_load(dedent(reason.split("launchpad:\n")[1].split("\n\n")[0]))

    assert run_job(desk, "train_sales", run_config=config).success
    assert desk.champion() == 2


@pytest.mark.slow
def test_an_unmet_expectation_is_a_failed_check_that_stops_training_and_scoring(used_desk):
    broken = sales(4).assign(price=lambda table: table["price"].mask(table.index == 6, -1))
    used_desk.export(broken)
    expect = {"has a price": "price > 0", "sold": "units IS NOT NULL"}
    file = used_desk.experiment(expect=expect, score={"source": "../sales.csv", "out": "../out.csv"})

    ran = used_desk("run", file)
    assert (ran.status, "does not hold in row 7" in ran.err) == (2, True)
    for step in ("raw_table", "predictions"):
        outcome = used_desk.materialize(step)
        checks = {check.check_name: check for check in outcome.get_asset_check_evaluations()}
        assert (outcome.success, checks["sold"].passed, checks["has_a_price"].passed) == (False, True, False)
        assert checks["has_a_price"].metadata["rows"].value == [7]
    assert not (used_desk.folder / "out.csv").exists()
    history = used_desk("history", "sales", "--json").json
    assert len(history["versions"]) == 3
    assert ["row 7" in run["reason"] for run in history["failed_runs"]] == [True, True]


@pytest.mark.slow
def test_a_fall_fails_the_check_starts_a_retraining_and_shows_in_the_report(used_desk, sensor_ticks):
    week = sales(6)
    week["units"] += 4 * (week["stock"] - 10)
    used_desk.export(week.drop(columns="units"), "new.csv")
    score = {"source": "../new.csv", "out": "../out.csv"}
    file = used_desk.experiment(folds=3, score=score, outcomes={"retrain": True})
    assert run_job(used_desk, "score_sales").success
    assert run_job(used_desk, "score_sales", tags={ONLY_IF_CHANGED: "true"}).success
    assert "compared with the predictions already" in sensor_ticks(used_desk, "outcomes_sales", 2)[1]
    assert "not fallen" in sensor_ticks(used_desk, "recover_sales", 2)[1]

    used_desk.export(week)
    assert sensor_ticks(used_desk, "outcomes_sales", 2)[1] is None
    (check,) = run_job(used_desk, "monitor_sales").get_asset_check_evaluations()
    assert (check.check_name, check.passed, check.severity.value) == ("live_performance", False, "ERROR")
    assert sensor_ticks(used_desk, "recover_sales", 2)[1] is None
    used_desk("report", "sales", "--out", "report.html")
    assert "The performance of version 2 has fallen" in (used_desk.folder / "report.html").read_text()

    assert used_desk("run", file, "--json").json["registry"]["champion"]
    assert [batch["matched"] for batch in used_desk("monitor", "sales", "--json").json["batches"]] == [400, 0]


@pytest.mark.slow
def test_no_tag_that_a_user_adds_harms_a_version(used_desk):
    tags = {"decision.owner": "ann", "decision.2": "keep it for now", "score": "good", "started": "in May"}
    for key, text in tags.items():
        used_desk.mlflow.set_model_version_tag("sales", "2", key, text)

    assert used_desk("predict", "sales", "sales.csv", "--out", "scores.csv").status == 0
    assert used_desk("promote", "sales", 2).status == used_desk("history", "sales").status == 0
    assert tags.items() <= used_desk.mlflow.get_model_version("sales", "2").tags.items()


@pytest.mark.server
def test_a_name_can_be_trained_again_after_mlflow_erased_its_experiment(used_desk):
    used_desk.mlflow.delete_experiment(used_desk.mlflow.get_experiment_by_name("sales").experiment_id)
    assert (ran := used_desk.process("tool", "mlflow", "gc")).status == 0, ran.err

    ran = used_desk("predict", "sales", "sales.csv", "--out", "scores.csv")
    assert (ran.status, "train a new one" in ran.err) == (2, True)
    trained = used_desk.train(sales(4))
    assert trained.json["registry"]["champion"]
    assert trained.json["verdict"] == "WARN" and "are gone from MLflow" in trained.out
    for command in (
        ["predict", "sales", "sales.csv", "--out", "scores.csv"],
        ["monitor", "sales"],
        ["prune"],
    ):
        assert used_desk(*command).status == 0


@pytest.mark.server
def test_a_home_whose_path_looks_percent_encoded_keeps_to_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (folder := tmp_path / "work" / "my%20models").mkdir(parents=True)
    desk = Desk(folder)

    assert [desk.train(sales(seed)).err for seed in (1, 2)] == ["", ""]
    assert desk("predict", "sales", "sales.csv", "--out", "scores.csv", "--log").status == 0
    assert list(folder.parent.iterdir()) == [folder]


@pytest.mark.parametrize(
    ("cron", "fires"),
    [("0 6 31 4 *", False), ("0 6 31 apr,jun *", False), ("0 6 31 4,5 *", True), ("0 6 L 4 *", True)],
)
def test_a_schedule_that_never_fires_is_refused(empty_desk, cron, fires):
    ran = empty_desk("run", empty_desk.experiment(schedule=cron))
    assert ("never fires" in ran.err, "sales.csv" in ran.err) == (not fires, fires)
