"""How long `mlflow models serve` takes to answer, beside the same server with a scikit-learn pipeline.

python -m benchmarks.serving
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from statistics import median
from urllib.error import URLError
from urllib.request import ProxyHandler, Request, build_opener

import mlflow.sklearn
import numpy as np
import pandas as pd
import psutil
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import foldwise
from foldwise.examples.generate import customers

REPEATS = {1: 30, 100_000: 3}  # For each number of rows in a request.
QUERY = "SELECT *, ln(monthly_charge) AS log_charge FROM source"
OPENER = build_opener(ProxyHandler({}))


def save_peer(table: pd.DataFrame, path: str) -> None:
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    encoder = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
    )
    features = table.drop(columns=["customer_id", "churned"])
    pipeline = make_pipeline(encoder, LogisticRegression()).fit(features, table.churned)
    trusted = ["numpy.dtype", "sklearn.compose._column_transformer.make_column_selector"]
    mlflow.sklearn.save_model(
        pipeline, path, serialization_format="skops", skops_trusted_types=trusted, pip_requirements=[]
    )


@contextmanager
def serving(model: str) -> Iterator[str]:
    """Start a server on loopback, and yield its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", model, "--env-manager", "local"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    server = psutil.Popen([*command, "--host", "127.0.0.1", "--port", str(port)], **quiet)
    address = f"http://127.0.0.1:{port}"
    try:
        for _ in range(240):
            try:
                OPENER.open(f"{address}/health")
                break
            except URLError:
                time.sleep(0.5)
        yield address
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()


def milliseconds(address: str, rows: pd.DataFrame) -> float:
    """Return the median time of a request, after one that warms the server up."""
    body = f'{{"dataframe_split": {rows.to_json(orient="split", index=False)}}}'.encode()
    request = Request(f"{address}/invocations", body, {"Content-Type": "application/json"})
    times = []
    for _ in range(REPEATS[len(rows)] + 1):
        began = time.perf_counter()
        answers = json.load(OPENER.open(request))["predictions"]
        times.append(1000 * (time.perf_counter() - began))
    assert len(answers) == len(rows)
    return median(times[1:])


def main() -> None:
    random = np.random.default_rng(0)
    table = customers(random, 5_000)
    # A ready-made column is there for a saved model that does not run its query. Any other ignores it.
    requests = customers(random, max(REPEATS)).assign(log_charge=lambda rows: np.log(rows.monthly_charge))
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ |= {"FOLDWISE_HOME": folder, "MLFLOW_DISABLE_TELEMETRY": "true"}
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{folder}/mlflow.db"
        save_peer(table, "peer")
        foldwise.run(table, name="plain", target="churned")
        foldwise.run(table, name="derived", target="churned", query=QUERY)
        models = {
            "scikit-learn pipeline": "peer",
            "foldwise": "models:/plain/1",
            "foldwise, with a query": "models:/derived/1",
        }
        taken = {}
        for name, model in models.items():
            with serving(model) as address:
                taken[name] = np.array([milliseconds(address, requests[:rows]) for rows in REPEATS])
    print("Logistic regression behind `mlflow models serve`: median milliseconds, and the ratio to the peer")
    print(f"{'':24}" + "".join(f"{f'{rows:,} rows':>20}" for rows in REPEATS))
    for name, times in taken.items():
        ratios = times / taken["scikit-learn pipeline"]
        print(
            f"{name:24}" + "".join(f"{t:13.1f}{ratio:6.1f}x" for t, ratio in zip(times, ratios, strict=True))
        )


if __name__ == "__main__":
    main()
