"""Two real Celery workers, with Redis and PostgreSQL, set up as docs/cluster.md says."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, chdir
from pathlib import Path

import dagster as dg
import psutil
import pytest

import foldwise
from foldwise.resources.attempts import attempts_in
from tests.own_code import write_house_rules
from tests.pipeline.desk import FOLDWISE, Desk, eventually, files_holding, finished, sales, stopping
from tests.postgres import PASSWORD, free_port, running_postgres

pytestmark = pytest.mark.server

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "cluster.md"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A desk on the shared folder, and its two workers by name."""
    pytest.importorskip("dagster_celery")
    if not shutil.which("redis-server"):
        pytest.skip("Redis is not installed")
    desk, port = Desk(tmp_path_factory.mktemp("shared")), free_port()
    (desk.folder / "dagster").mkdir()
    (desk.folder / "dagster" / "dagster.yaml").write_text(
        re.search(r"```yaml\n(.*?)```", MANUAL.read_text(), re.S)[1]
    )
    with ExitStack() as stack:
        postgres = stack.enter_context(running_postgres())
        redis = ["--bind", "127.0.0.1", "--port", port, "--save", "", "--requirepass", PASSWORD]
        stack.enter_context(stopping(desk.start(*redis, program=["redis-server"], stdout=subprocess.DEVNULL)))
        postgres.create_database("dagster")
        postgres.create_database("mlflow")
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for variable, value in {
            "FOLDWISE_HOME": str(desk.folder / "home"),
            "FOLDWISE_BROKER": f"redis://:{PASSWORD}@127.0.0.1:{port}/0",
            "FOLDWISE_RETRY_SECONDS": "45",
            "DAGSTER_HOME": str(desk.folder / "dagster"),
            "DAGSTER_DATABASE": postgres.url("dagster", "postgresql+psycopg2"),
            "MLFLOW_TRACKING_URI": postgres.url("mlflow", "postgresql+psycopg"),
        }.items():
            patch.setenv(variable, value)

        def worker(name):
            celery = [*FOLDWISE, "tool", "celery", "-A", "foldwise.pipelines.worker", "worker"]
            options = {"stdout": subprocess.DEVNULL, "stderr": None, "start_new_session": True}
            return stack.enter_context(
                stopping(desk.start("--concurrency", 1, "-n", name, program=celery, **options))
            )

        yield desk, {name: worker(f"{name}@here") for name in ("one", "two")}


def steps_by_worker(desk, run_id):
    with desk.instance() as instance:
        entries = instance.all_logs(run_id, of_type=dg.DagsterEventType.ENGINE_EVENT)
    tagged = [
        (entry.step_key, entry.dagster_event.engine_event_data.metadata.get("Celery worker"))
        for entry in entries
    ]
    return [(step, worker.value.partition("@")[0]) for step, worker in tagged if worker]


def test_two_workers_give_the_numbers_of_one_process_and_a_fail_blocks_the_champion(cluster, webhook):
    desk, _ = cluster
    desk.export(sales(1))
    write_house_rules(desk, limit=1000)
    file = desk.experiment(
        params={"alpha": "auto"}, checks=["house_rules:fits_the_shelf"], webhook=webhook.address
    )
    spread = desk.process("run", file, "--json")

    assert (spread.status, spread.err, spread.json["registry"]["champion"]) == (0, "", True)
    assert {k: v for k, v in spread.json.items() if k != "registry"} == desk("check", file, "--json").json
    steps = steps_by_worker(desk, desk.registry.champion("sales").facts.dagster_run_id)
    assert {worker for step, worker in steps if "fold" in step} == {"one", "two"}

    write_house_rules(desk, limit=10)
    assert desk.process("run", file).status == 3
    assert [version.facts.failed_checks for version in desk.registry.versions("sales")] == [
        "",
        "fits_the_shelf",
    ]
    assert desk.champion() == 1
    assert [(message["event"], message["version"]) for message in webhook.messages] == [("model_refused", 2)]
    assert not files_holding(desk.folder, PASSWORD)


def test_a_check_that_no_worker_could_import_is_refused(cluster):
    desk, _ = cluster

    def local(result): ...

    with chdir(desk.folder), pytest.raises(foldwise.InputError, match="workers cannot see local"):
        foldwise.run(desk.export(sales()), target="units", checks=[local])


def test_workers_follow_an_experiment_that_is_edited_between_runs(cluster):
    desk, _ = cluster
    desk.export(sales())
    launch = ["asset", "materialize", "-m", "foldwise.pipelines.definitions", "--select", "edited/raw_table"]
    for seed in (1, 2, 3):  # Three, so that one of the two workers meets the job twice.
        desk.experiment("edited", seed=seed)
        ran = desk.process(*launch, program=[sys.executable, "-m", "dagster"])
        assert ran.status == 0, ran.err
        assert [attempt.request.experiment.seed for attempt in attempts_in(desk.home, "edited")] == [seed]


@pytest.mark.parametrize("whole_machine", [False, True], ids=["its process", "its machine"])
def test_a_killed_worker_ends_in_a_retry_or_a_failed_run(cluster, whole_machine):
    desk, workers = cluster
    name = f"killed_{whole_machine}"
    desk.export(sales(3))
    with desk.instance() as instance, ExitStack() as stack:
        # While this lock is held, the `model` step cannot end.
        lock = stack.enter_context(desk.home.lock("registering"))
        run = stack.enter_context(stopping(desk.start("run", desk.experiment(name, folds=2), "--json")))
        (started,) = eventually(lambda: instance.get_runs(dg.RunsFilter(job_name=f"train_{name}")))
        victim = workers[
            eventually(lambda: dict(steps_by_worker(desk, started.run_id)).get(f"{name}__model"))
        ]
        if whole_machine:
            os.killpg(victim.pid, signal.SIGKILL)
        else:
            for child in psutil.Process(victim.pid).children():
                child.kill()
        lock.release()
        ran = finished(run)
        outcome = instance.get_run_by_id(started.run_id).status

    if whole_machine:
        assert (ran.status, outcome, desk.champion(name)) == (0, dg.DagsterRunStatus.SUCCESS, 1)
        assert len(desk.registry.versions(name)) == 1
    else:
        assert (ran.status, outcome, desk.champion(name)) == (1, dg.DagsterRunStatus.FAILURE, None)
        assert "WorkerLostError" in ran.err


def test_a_broker_that_is_down_is_named(cluster, monkeypatch):
    desk, _ = cluster
    desk.export(sales())
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("FOLDWISE_BROKER", f"redis://:{PASSWORD}@127.0.0.1:{unused.getsockname()[1]}/0")
        ran = desk("run", desk.experiment("unsent"))

    assert (ran.status, "FOLDWISE_BROKER" in ran.err, PASSWORD in ran.err) == (2, True, False)
