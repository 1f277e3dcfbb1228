"""`mlflow models serve`, in an environment that holds the model's requirements and no foldwise."""

import json
import os
import shutil
import subprocess
import sys
from urllib.request import Request

import pandas as pd
import pytest

from foldwise.saved_model import save_model
from tests.pipeline.desk import Desk, eventually, fetch, stopping
from tests.postgres import free_port
from tests.scoring.engines import assert_same_scores
from tests.scoring.tables import trained
from tests.stored_homes import unpack

pytestmark = [pytest.mark.install, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """A saved classifier with a query, and the folder of programs of an environment made for it."""
    if not shutil.which("uv"):
        pytest.skip("uv is not installed")
    folder = tmp_path_factory.mktemp("served")
    result, cells, file = trained("curves of two classes", folder, with_query=True)
    save_model(result.evidence, folder / "model")
    programs = folder / "env" / "bin"
    environment = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")
    }
    there = {"cwd": folder, "env": environment | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}}
    subprocess.run(["uv", "venv", "-q", "--python", sys.executable, "env"], check=True, **there)
    install = ["uv", "pip", "install", "-q", "--python", "env", "-r", "model/requirements.txt"]
    subprocess.run(install, check=True, **there)
    assert subprocess.run(
        [programs / "python", "-c", "import foldwise"], capture_output=True, **there
    ).returncode
    return result, cells, file, programs, there


def test_csv_and_json_requests_get_predicts_labels_and_probabilities(elsewhere):
    result, cells, file, programs, there = elsewhere
    port = free_port()
    split = {"dataframe_split": cells.to_dict("split", index=False)}
    requests = [
        ("text/csv", file.read_text(encoding="utf-8")),
        ("application/json", f'{{"dataframe_records": {pd.read_csv(file).to_json(orient="records")}}}'),
        ("application/json", json.dumps(split)),
        ("application/json", json.dumps(split | {"params": {"output": "scores"}})),
    ]

    serve = ["models", "serve", "-m", "model", "--env-manager", "local", "--host", "127.0.0.1"]
    server = subprocess.Popen(
        [programs / "mlflow", *serve, "--port", str(port)], start_new_session=True, **there
    )
    with stopping(server):
        eventually(lambda: server.poll() is not None or fetch(f"http://127.0.0.1:{port}/health"))
        *labels, scores = (
            json.loads(
                fetch(Request(f"http://127.0.0.1:{port}/invocations", body.encode(), {"Content-Type": kind}))
            )
            for kind, body in requests
        )

    expected = result.predict(file)
    for answer in labels:
        assert answer["predictions"] == expected.prediction.tolist()
    assert_same_scores(pd.DataFrame(scores["predictions"]), expected)


LOAD_IN_ORDER = """
import json, sys
import mlflow, pandas

loaded = [(mlflow.pyfunc.load_model(model), rows) for model, rows in json.loads(sys.argv[1])]
print(json.dumps({rows: model.predict(pandas.read_csv(rows)).tolist() for model, rows in loaded}))
"""


def test_a_released_version_and_a_new_one_load_in_one_process_in_either_order(elsewhere, tmp_path):
    result, _, file, programs, there = elsewhere
    old_home = Desk(unpack("a37af46", tmp_path))
    with old_home.registry.artifact(old_home.registry.find("sales", 1), "model") as folder:
        shutil.copytree(folder, tmp_path / "old")
    old_rows = str(old_home.folder / "new.csv")
    models = [(str(tmp_path / "old"), old_rows), ("model", str(file))]

    for order in (models, models[::-1]):
        command = [programs / "python", "-c", LOAD_IN_ORDER, json.dumps(order)]
        found = json.loads(subprocess.run(command, capture_output=True, check=True, **there).stdout)

        assert found[str(file)] == result.predict(file).prediction.tolist()
        said = pd.read_csv(old_home.folder / "said/sales.1.interval.csv")
        assert found[old_rows] == pytest.approx(said.prediction.tolist(), rel=1e-9)
