"""foldwise against real servers: MLflow's, a served model, and a PostgreSQL source."""

import json
import os
import socket
import subprocess
import sys
import time
import zipfile
from contextlib import contextmanager
from urllib.request import Request

import pandas as pd
import pytest

from tests.pipeline.desk import eventually, fetch, files_holding, sales, stopping
from tests.pipeline.test_crashes import STEPS, unfinished
from tests.postgres import PASSWORD, free_port, running_postgres

pytestmark = pytest.mark.server


@contextmanager
def mlflow_serving(desk, *arguments, **environment):
    port = free_port()
    # `mlflow models serve` looks for uvicorn on the path.
    environment |= {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
    process = desk.start(
        *arguments,
        *("--host", "127.0.0.1", "--port", port, "--workers", 1),
        program=[sys.executable, "-m", "mlflow"],
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        stderr=None,
    )
    with stopping(process):
        eventually(lambda: process.poll() is not None or fetch(f"http://127.0.0.1:{port}/health"))
        yield f"http://127.0.0.1:{port}"


def test_everything_works_with_a_tracking_server(empty_desk, new_desk, monkeypatch):
    desk, elsewhere = empty_desk, new_desk()
    store = (
        "--backend-store-uri",
        elsewhere.registry.store.uri,
        "--artifacts-destination",
        elsewhere.folder / "files",
    )
    with mlflow_serving(elsewhere, "server", *store, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false") as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        desk.export(sales(1))
        first = desk.process("run", desk.experiment(folds=3), "--json")
        assert (first.status, first.err, first.json["registry"]["champion"]) == (0, "", True)

        assert desk.train(sales(2)[:100]).json["checks"]["drift"]["status"] == "FAIL"
        desk.export(sales(3))
        script = "from tests.pipeline.test_crashes import *; import pathlib, sys; "
        script += (
            f"disturbed(pathlib.Path(sys.argv[1]), ('run', 'sales.csv', *RUN), {STEPS['model files']!r}, 9)"
        )
        assert subprocess.run([sys.executable, "-c", script, desk.folder]).returncode == -9
        assert unfinished(desk) == (1, 1)
        assert desk.train(sales(3)).json["registry"]["champion"]
        assert unfinished(desk) == (0, 0)

        assert desk("promote", "sales", 1).status == 0
        assert desk("predict", "sales", "sales.csv", "--out", "scores.csv", "--json").json["version"] == 1
        assert (
            desk("reproduce", "sales").status == desk("report", "sales", "--out", "report.html").status == 0
        )
        assert len(desk("prune", "--keep", 0, "--yes", "--json").json["files"]) == 1
        assert len(desk("history", "sales", "--json").json["decisions"]) == 4
    assert not (desk.home.path / "mlflow.db").exists()


@pytest.mark.parametrize(
    "uri", ["http://ann:hunter2@127.0.0.1:{}", "postgresql+psycopg://ann:hunter2@127.0.0.1:{}/mlflow"]
)
@pytest.mark.parametrize("silent", [False, True], ids=["refusing", "silent"])
def test_with_the_tracking_server_down_a_run_fails_within_a_minute_and_says_why(
    desk, monkeypatch, uri, silent
):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if silent:
            port.listen()
        for variable in ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"):
            monkeypatch.setenv(variable, "")  # So that what the run puts there is taken out again.
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.format(port.getsockname()[1]))
        began = time.monotonic()
        ran = desk.train(sales())

    assert time.monotonic() - began < 50
    assert ran.status == 2
    assert "cannot be reached" in ran.err
    assert "MLFLOW_TRACKING_URI" in ran.err
    assert "hunter2" not in ran.err
    assert not files_holding(desk.home.path, "hunter2")


def test_a_served_champion_answers_as_predict_does(three_versions, tmp_path):
    rows = sales(9, n=30).drop(columns="units").assign(stock=lambda table: table["stock"].round().astype(int))
    rows.loc[0, "price"], rows.loc[1, "region"], rows.loc[2, "region"] = None, None, "south"
    rows.to_csv(tmp_path / "new.csv", index=False)
    assert (
        three_versions("predict", "sales", tmp_path / "new.csv", "--out", tmp_path / "scores.csv").status == 0
    )

    serve = ("models", "serve", "-m", "models:/sales@champion", "--env-manager", "local")
    with mlflow_serving(
        three_versions, *serve, MLFLOW_TRACKING_URI=three_versions.registry.store.uri
    ) as address:
        body = f'{{"dataframe_records": {rows.to_json(orient="records")}}}'.encode()
        answer = fetch(Request(f"{address}/invocations", body, {"Content-Type": "application/json"}))

    expected = pd.read_csv(tmp_path / "scores.csv")["prediction"].tolist()
    assert json.loads(answer)["predictions"] == pytest.approx(expected, rel=1e-10)


def test_a_model_trains_from_postgresql_and_the_password_is_kept_nowhere(desk):
    rows = ", ".join(str(row) for row in sales().itertuples(index=False, name=None))
    with running_postgres() as server:
        server.execute(
            "CREATE TABLE sales (id text, price real, visits real, stock real, region text, units real)"
        )
        server.execute(f"INSERT INTO sales VALUES {rows}")
        ran = [
            desk(
                command, server.url(), "--read", "table=sales", "--target", "units", "--name", "sales", *flags
            )
            for command, *flags in (["run"], ["check"], ["compare", "--record", "--folds", 2])
        ]
        assert [one.status for one in ran] == [0, 0, 0]
        score = {"source": server.url(), "out": "../scores.csv", "read": {"table": "sales"}}
        desk.experiment(source=server.url(), read={"table": "sales"}, score=score, watch=True)
        assert desk.materialize("raw_table", "predictions").success
    assert not desk.materialize("raw_table").success

    assert not any(PASSWORD in one.out + one.err for one in ran)
    assert not files_holding(desk.home.path, PASSWORD)
    for file in desk.home.path.rglob("*.zip"):
        with zipfile.ZipFile(file) as archive:
            assert not any(PASSWORD.encode() in archive.read(name) for name in archive.namelist())
    assert PASSWORD not in str([spec.description for spec in desk.definitions().resolve_all_asset_specs()])
