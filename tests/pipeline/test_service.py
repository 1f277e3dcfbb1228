"""`foldwise ui`, with the real Dagster daemon."""

import json
import os
import signal
import socket
import sys
from pathlib import Path
from urllib.request import Request

import pandas as pd
import psutil
import pytest

from foldwise.pipelines.project import Project
from foldwise.pipelines.run_reporter import RunReporter
from foldwise.pipelines.service import Service
from tests.pipeline.desk import Desk, eventually, fetch, sales, stopping
from tests.postgres import free_port


def asset_keys(address):
    query = json.dumps({"query": "{ assetNodes { assetKey { path } } }"}).encode()
    answer = fetch(Request(f"{address}/graphql", query, {"Content-Type": "application/json"}))
    nodes = ((answer and json.loads(answer)["data"]) or {}).get("assetNodes", [])
    return {"/".join(node["assetKey"]["path"]) for node in nodes}


def skip_reasons(instance, name):
    states = [state for state in instance.all_instigator_state() if state.instigator_name == name]
    ticks = [tick for s in states for tick in instance.get_ticks(s.instigator_origin_id, s.selector_id)]
    return " ".join(tick.skip_reason or "" for tick in ticks)


@pytest.mark.parametrize("flag", ["--port", "--mlflow-port"])
def test_a_port_that_is_taken_is_named(empty_desk, flag, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)  # The test process keeps its own handlers.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ran = empty_desk("ui", "--port", free_port(), "--mlflow-port", free_port(), flag, port)

    assert (ran.status, f"Port {port}" in ran.err, f"with {flag}." in ran.err) == (2, True, True)


@pytest.mark.server
def test_the_daemon_retrains_on_schedule_and_on_change_and_stops_cleanly(desk, webhook):
    desk.export(sales(1))
    desk.export(sales(7), "weekly.csv")
    desk.export(sales(8, n=50), "new.csv")
    desk.experiment(folds=2, watch=True, score={"source": "../new.csv", "out": "../out.csv"})

    def fingerprints(name, count):
        versions = eventually(lambda: (found := desk.registry.versions(name))[count - 1 :] and found)
        return [version.facts.fingerprint for version in versions]

    with desk.ui() as ui, desk.instance() as instance:
        second = desk.process("ui", "--port", free_port(), "--mlflow-port", free_port())
        assert (second.status, "already" in second.err) == (2, True)

        # Added while it runs.
        desk.experiment(
            "weekly", source="../weekly.csv", folds=2, schedule="* * * * *", timezone="Asia/Tokyo"
        )
        desk.experiment("lost", source="../absent.csv", watch=True, webhook=webhook.address)
        desk.experiment("typo", modle="ridge")
        eventually(lambda: {"weekly/model", "typo/broken", "sales/model"} < asset_keys(ui.dagster))

        fingerprints("sales", 1)
        desk.export(sales(2))
        fingerprints("sales", 2)
        desk.export(sales(1))
        a, b, a_again = fingerprints("sales", 3)
        assert a == a_again != b

        eventually(lambda: "the same as for version 1" in skip_reasons(instance, "schedule_weekly"))
        assert len(fingerprints("weekly", 1)) == 1

        desk.export(sales(9, n=60), "new.csv")
        eventually(lambda: len(pd.read_csv(desk.folder / "out.csv")) == 60)
        (message,) = eventually(lambda: webhook.messages)
        assert (message["experiment"], "absent.csv" in message["reason"]) == ("lost", True)

        family = psutil.Process(ui.process.pid).children(recursive=True)
        listening = [c.laddr.ip for member in family for c in _connections(member) if c.status == "LISTEN"]
        assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
        ui.process.send_signal(signal.SIGTERM)
        assert ui.process.wait(60) == 0
        assert (
            "train_sales: Version 2. No check blocks it. It replaces version 1." in ui.process.stdout.read()
        )
    assert not working_in(desk.folder)


@pytest.mark.server
def test_ctrl_c_stops_everything_also_while_it_starts(desk):
    with stopping(desk.start("ui", "--port", free_port(), "--mlflow-port", free_port())) as process:
        eventually(lambda: len(working_in(desk.folder)) > 2)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert not working_in(desk.folder)


@pytest.mark.server
def test_dagster_dev_in_the_checkout_shows_the_examples(tmp_path):
    port, checkout = free_port(), Desk(Path(__file__).resolve().parents[2])
    environment = os.environ | {"FOLDWISE_HOME": str(tmp_path / "home"), "DAGSTER_HOME": str(tmp_path)}
    options = {
        "program": [sys.executable, "-m", "dagster"],
        "env": environment,
        "stdout": None,
        "stderr": None,
    }
    with stopping(checkout.start("dev", "--port", port, **options)) as process:
        keys = eventually(lambda: asset_keys(f"http://127.0.0.1:{port}"))
        process.send_signal(signal.SIGINT)

    assert {f"{name}/champion" for name in ("churn", "prices", "segments", "readings")} < keys
    assert "lapse/tables/orders" in keys


def working_in(folder):
    return [process for process in psutil.process_iter(["cwd"]) if process.info["cwd"] == str(folder)]


def _connections(process):
    try:
        return process.net_connections("tcp")
    except psutil.NoSuchProcess:
        return []


@pytest.mark.slow
def test_each_run_that_ends_is_told_of_once(used_desk):
    with used_desk.instance() as instance:
        reporter = RunReporter(instance)
        assert [used_desk.train(table).status for table in (sales(4), sales(5, noise=900))] == [0, 3]

        promoted, refused = reporter.new_lines()

        assert promoted.text.endswith("train_sales: Version 4. No check blocks it. It replaces version 2.")
        assert (refused.is_trouble, "failed performance" in refused.text) == (True, True)
        assert not list(reporter.new_lines())


def test_a_source_that_is_not_there_is_pointed_out_before_its_first_run(empty_desk):
    empty_desk.experiment(source="sales.csv")

    (fault,) = Service(Project(empty_desk.folder, empty_desk.home), 1, 2).faults()

    assert "relative to that file" in fault
