"""Runs that race, are killed, or cannot write."""

import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from pkgutil import resolve_name

import dagster as dg
import pandas as pd
import psutil
import pytest

from foldwise.cli.loading import DAGSTER, MLFLOW
from tests.pipeline.dagster_caches import dagster_caches
from tests.pipeline.desk import Desk, eventually, finished, sales, schedule_tick

pytestmark = pytest.mark.server

RUN = ("--target", "units", "--name", "sales", "--folds", 3, "--json")
# A function that a run calls, just after which it is stopped.
CREATING = {
    "Dagster's store": "dagster._core.storage.event_log:SqliteEventLogStorage._initdb",
    "MLflow's store": "alembic.operations:Operations.create_table",
}
STEPS = {
    "raw_table": "foldwise.resources.attempts:AttemptFolder.save",
    "snapshot": "foldwise.resources.warehouse:write_snapshot",
    "standardized": "foldwise.resources.warehouse:Warehouse.prepare",
    "fold": "foldwise.resources.training:fit_fold",
    "evaluation": "foldwise.resources.training:judge",
    "MLflow run": "mlflow:MlflowClient.create_run",
    "model files": "mlflow.sklearn:save_model",
    "version": "mlflow:MlflowClient.create_model_version",
    "alias": "mlflow:MlflowClient.set_registered_model_alias",
}
PREDICT = ("predict", "sales", "new.csv", "--out", "scores.csv", "--log")
MONITOR = ("monitor", "sales", "--outcomes", "new.csv", "--json")
LOGGING_STEPS = {
    "scores": (PREDICT, "foldwise.core.models.model:Model.score"),
    "scores written": (PREDICT, "foldwise.resources.scorer:write_scores"),
    "log": (PREDICT, "foldwise.resources.live.logged_rows:_training_flags"),
    "log written": (PREDICT, "foldwise.resources.live.prediction_log:PredictionLog._prune"),
    "outcomes": (MONITOR, "foldwise.core.monitoring.live.outcomes:Labels.y"),
    "outcomes written": (MONITOR, "foldwise.resources.live.prediction_log:PredictionLog.keep_outcomes"),
}

# Each child is a real process that starts with the stack imported.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        __name__,
        *DAGSTER,
        *MLFLOW,
        "mlflow.sklearn",
        "skops.io",
        "foldwise.report.page",
        "foldwise.saved_model",
    ]
)


def disturbed(folder, arguments, function, disturbance, report=None):
    """Runs a command that, just after `function`, gets this signal or finds this file filling its disk."""
    module, _, path = function.partition(":")
    owner, _, name = path.rpartition(".")
    holder = resolve_name(f"{module}:{owner}")
    original = getattr(holder, name)

    def interrupted(*arguments, **options):
        value = original(*arguments, **options)
        if isinstance(disturbance, Path):
            with suppress(OSError), disturbance.open("ab", buffering=0) as ballast:
                while True:
                    ballast.write(bytes(2**16))
        else:
            os.kill(os.getpid(), disturbance)
        return value

    setattr(holder, name, interrupted)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # As the program does when it starts.
    with dagster_caches():
        ran = Desk(folder)(*arguments)
    if report:
        report.send(ran)
    raise SystemExit(ran.status)


def survived(desk, arguments, function, disturbance):
    ours, theirs = PROCESSES.Pipe(duplex=False)
    with theirs:
        child = PROCESSES.Process(
            target=disturbed, args=(desk.folder, arguments, function, disturbance, theirs)
        )
        child.start()
    try:
        assert ours.poll(300), function
        return ours.recv()
    finally:
        child.join(30)
        child.kill()


def killed(desk, function, arguments=("run", "sales.csv", *RUN)):
    child = PROCESSES.Process(target=disturbed, args=(desk.folder, arguments, function, signal.SIGKILL))
    child.start()
    child.join(300)
    assert child.exitcode == -signal.SIGKILL


@contextmanager
def paused(desk, source, function):
    """A live run that stands still for the length of the block, and then ends."""
    child = PROCESSES.Process(
        target=disturbed, args=(desk.folder, ("run", source, *RUN), function, signal.SIGSTOP)
    )
    child.start()
    try:
        eventually(lambda: psutil.Process(child.pid).status() == psutil.STATUS_STOPPED)
        yield
        os.kill(child.pid, signal.SIGCONT)
        child.join(300)
        assert child.exitcode == 0
    finally:
        child.kill()


def unfinished(desk):
    """How many runs Dagster and MLflow each show as going."""
    with desk.instance() as instance:
        started = instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED]))
    experiments = [experiment.experiment_id for experiment in desk.mlflow.search_experiments()]
    return len(started), len(desk.mlflow.search_runs(experiments, "attributes.status = 'RUNNING'"))


def assert_the_champion_predicts(desk):
    import mlflow

    rows = sales(9, n=20)
    desk.export(rows, "new.csv")
    assert desk("predict", "sales", "new.csv", "--out", "scores.csv").status == 0
    loaded = mlflow.pyfunc.load_model(desk.mlflow.get_model_version_by_alias("sales", "champion").source)
    assert loaded.predict(rows) == pytest.approx(
        pd.read_csv(desk.folder / "scores.csv")["prediction"].to_numpy()
    )


def test_four_first_runs_at_once_all_finish_with_four_versions(empty_desk):
    runs = [empty_desk.start("run", empty_desk.export(sales(n), f"{n}.csv"), *RUN) for n in range(4)]
    ran = [finished(run) for run in runs]

    assert [(one.status, one.err) for one in ran] == [(0, "")] * 4
    assert sorted(one.json["registry"]["version"] for one in ran) == [1, 2, 3, 4]
    newest = max(empty_desk.registry.versions("sales"), key=lambda version: version.facts.started)
    assert empty_desk.champion() == newest.number


def test_a_slow_run_is_not_taken_for_dead_and_does_not_displace_a_newer_champion(desk):
    with paused(desk, desk.export(sales(1), "older.csv"), STEPS["model files"]):
        assert desk.train(sales(2)).json["registry"]["champion"]
        assert unfinished(desk) == (1, 1)

    assert (desk.champion(), unfinished(desk)) == (1, (0, 0))
    assert "after this run had read its data" in desk.registry.find("sales", 2).decisions[0].reason


@pytest.mark.parametrize("store", CREATING)
def test_a_kill_while_a_store_is_created_leaves_a_home_that_works(empty_desk, store):
    empty_desk.export(sales())
    killed(empty_desk, CREATING[store])

    assert empty_desk.train(sales()).json["registry"]["champion"]
    assert unfinished(empty_desk) == (0, 0)


@pytest.mark.parametrize("step", STEPS)
def test_after_a_kill_the_champion_predicts_and_the_next_run_clears_up(used_desk, step):
    used_desk.export(sales(4))
    killed(used_desk, STEPS[step])

    assert unfinished(used_desk)[0] == 1
    assert used_desk.champion() == (4 if step == "alias" else 2)
    assert_the_champion_predicts(used_desk)
    assert used_desk.train(sales(4)).json["registry"]["champion"]
    assert unfinished(used_desk) == (0, 0)
    if step == "alias":
        assert "died" in used_desk.registry.find("sales", 4).decisions[0].reason


def test_someone_is_told_of_a_run_that_died(used_desk, webhook):
    used_desk.export(sales(4))
    killed(used_desk, STEPS["fold"])

    assert used_desk("run", used_desk.experiment(webhook=webhook.address)).status == 0
    assert [(m["event"], "died" in m["reason"]) for m in webhook.messages] == [("run_failed", True)]


@pytest.mark.parametrize("largest_file", [50_000, 400_000, 700_000])
def test_after_a_failed_write_the_champion_predicts_and_the_next_run_succeeds(used_desk, largest_file):
    assert used_desk.champion() == 2
    used_desk.export(sales(4, n=30_000))

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))

    ran = used_desk.process("run", "sales.csv", *RUN, preexec_fn=fill_the_disk)

    assert (ran.status != 0, used_desk.champion()) == (True, 2)
    assert_the_champion_predicts(used_desk)
    assert used_desk.train(sales(4)).json["registry"]["champion"]
    assert unfinished(used_desk) == (0, 0)


@pytest.fixture
def cramped_desk(three_versions, tmp_path):
    """A desk on a small disk of its own."""
    mount = ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs takes root")
    try:
        yield Desk(shutil.copytree(three_versions.folder, tmp_path / "work"))
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def assert_named_briefly(ran, step):
    """Dagster adds a few lines when it cannot write its own history."""
    assert (step, ran.status, "Error: " in ran.err) in ((step, 0, False), (step, 2, True)), ran.err
    assert len(ran.err.splitlines()) < 20 and "Traceback" not in ran.err, ran.err


def test_a_full_disk_at_each_step_of_training_is_named_and_loses_nothing(cramped_desk):
    desk, ballast = cramped_desk, cramped_desk.folder / "ballast"
    for seed, (step, function) in enumerate(STEPS.items(), start=4):
        before = len(desk.registry.versions("sales"))
        ran = survived(desk, ("run", desk.export(sales(seed)), *RUN), function, ballast)
        ballast.unlink()

        assert_named_briefly(ran, step)
        assert len(desk.registry.versions("sales")) >= before
        assert_the_champion_predicts(desk)
    assert desk.train(sales(20)).json["registry"]["champion"]
    assert unfinished(desk) == (0, 0)


@pytest.mark.parametrize("disk_fills", [False, True], ids=["killed", "a full disk"])
def test_at_each_step_of_scoring_and_logging_nothing_is_lost_or_logged_twice(request, disk_fills):
    desk = request.getfixturevalue("cramped_desk" if disk_fills else "used_desk")
    assert_the_champion_predicts(desk)
    for count, (step, (command, function)) in enumerate(LOGGING_STEPS.items(), start=1):
        desk.export(sales(count + 30, n=20), "new.csv")
        if command is MONITOR:
            assert desk(*PREDICT).status == 0
        if disk_fills:
            assert_named_briefly(survived(desk, command, function, desk.folder / "ballast"), step)
            (desk.folder / "ballast").unlink()
        else:
            killed(desk, function, command)

        assert len(pd.read_csv(desk.folder / "scores.csv")) == 20
        assert desk(*PREDICT).status == 0
        assert [batch["matched"] for batch in desk(*MONITOR).json["batches"]] == [20] * count


def test_a_run_that_is_told_to_end_does_so_quietly_and_history_lists_it_like_one_that_died(used_desk):
    ran = survived(used_desk, ("run", used_desk.export(sales(4)), *RUN), STEPS["fold"], signal.SIGTERM)
    assert (ran.status, ran.err.strip(), unfinished(used_desk)) == (130, "", (0, 0))

    killed(used_desk, STEPS["fold"])
    stopped, died = used_desk("history", "sales", "--json").json["failed_runs"]
    assert ("stopped" in stopped["reason"], "died" in died["reason"]) == (True, True)


def test_a_waiting_version_outlives_the_run_that_made_it_and_a_later_one(used_desk):
    used_desk.export(sales(4))
    run = ("run", used_desk.experiment(folds=3, promotion="approve", schedule="@daily"))

    # The decision is on record by now, and the alias is not yet given.
    killed(used_desk, "foldwise.resources.tracking.registry:Registry.record", run)
    assert "version 4, which is waiting" in schedule_tick(used_desk)
    killed(used_desk, STEPS["version"], run)

    assert "version 4, which is waiting" in schedule_tick(used_desk)
    aliases = used_desk.mlflow.get_registered_model("sales").aliases
    assert {alias: int(number) for alias, number in aliases.items()} == {"champion": 2, "candidate": 4}
    assert (used_desk("promote", "sales", 4).status, used_desk.champion()) == (0, 4)
