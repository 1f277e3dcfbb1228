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
from tests.pipeline.desk import eventually, fetch, stopping
from tests.postgres import free_port
from tests.scoring.engines import assert_same_scores
from tests.scoring.tables import trained

pytestmark = [pytest.mark.install, pytest.mark.filterwarnings("ignore::UserWarning")]


def test_csv_and_json_requests_get_predicts_numbers(tmp_path):
    if not shutil.which("uv"):
        pytest.skip("uv is not installed")
    result, cells, file = trained("additive", tmp_path)
    save_model(result.evidence, tmp_path / "model")
    programs, port = tmp_path / "env" / "bin", free_port()
    environment = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")
    }
    there = {"cwd": tmp_path, "env": environment | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}}
    subprocess.run(["uv", "venv", "-q", "--python", sys.executable, "env"], check=True, **there)
    install = ["uv", "pip", "install", "-q", "--python", "env", "-r", "model/requirements.txt"]
    subprocess.run(install, check=True, **there)
    assert subprocess.run(
        [programs / "python", "-c", "import foldwise"], capture_output=True, **there
    ).returncode
    requests = [
        ("text/csv", file.read_text(encoding="utf-8")),
        ("application/json", f'{{"dataframe_records": {pd.read_csv(file).to_json(orient="records")}}}'),
        ("application/json", json.dumps({"dataframe_split": cells.to_dict("split", index=False)})),
    ]

    serve = [
        "models",
        "serve",
        "-m",
        "model",
        "--env-manager",
        "local",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    server = subprocess.Popen([programs / "mlflow", *serve], start_new_session=True, **there)
    with stopping(server):
        eventually(lambda: server.poll() is not None or fetch(f"http://127.0.0.1:{port}/health"))
        answers = [
            fetch(Request(f"http://127.0.0.1:{port}/invocations", body.encode(), {"Content-Type": kind}))
            for kind, body in requests
        ]

    for answer in answers:
        found = pd.DataFrame({"prediction": json.loads(answer)["predictions"]})
        assert_same_scores(found, result.predict(file)[["prediction"]])
