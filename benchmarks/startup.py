"""How long a whole command takes, beside importing the libraries that it stands on.

python -m benchmarks.startup
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

from foldwise.examples.generate import customers, houses

ROWS = 10_000
STACK = "import duckdb, pandas, dagster, sklearn.linear_model, mlflow, skops.io"
FOLDWISE = ["-m", "foldwise"]
# Each case's arguments to Python, and the most that it may take, as a multiple of the first.
CASES = {
    "import the stack": (["-c", STACK], None),
    "foldwise run, logistic": ([*FOLDWISE, "run", "customers.csv", "--target", "churned"], 1.75),
    "foldwise run, ridge": ([*FOLDWISE, "run", "houses.csv", "--target", "price"], 1.75),
    "foldwise check": ([*FOLDWISE, "check", "customers.csv", "--target", "churned"], None),
    "foldwise --help": ([*FOLDWISE, "--help"], 0.1),
}


def seconds(arguments: list[str], folder: str) -> tuple[float, float]:
    """The wall and CPU time of one process."""
    elsewhere = ("FOLDWISE_", "DAGSTER_HOME", "MLFLOW_TRACKING_URI")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(elsewhere)}
    environment["MLFLOW_DISABLE_TELEMETRY"] = environment["MLFLOW_DISABLE_AGENT_HINT"] = "true"
    before, began = os.times(), time.perf_counter()
    subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL
    )
    wall, after = time.perf_counter() - began, os.times()
    return wall, after.children_user + after.children_system - before.children_user - before.children_system


def main(rounds: int = 3) -> None:
    """Cases take turns, and the first round, which creates the home and a champion, is not counted."""
    with tempfile.TemporaryDirectory() as folder:
        rng = np.random.default_rng(0)
        customers(rng, ROWS).to_csv(Path(folder, "customers.csv"), index=False)
        houses(rng, ROWS).to_csv(Path(folder, "houses.csv"), index=False)
        taken = [[seconds(arguments, folder) for arguments, _ in CASES.values()] for _ in range(rounds + 1)]
    medians = [[median(times) for times in zip(*case, strict=True)] for case in zip(*taken[1:], strict=True)]
    stack_wall, stack_cpu = medians[0]
    print(f"Start-up: whole processes on {ROWS:,} rows and an existing home, median of {rounds}")
    print(f"{'':24}{'wall s':>8}{'ratio':>7}{'CPU s':>8}{'ratio':>7}{'limit':>7}")
    for (name, (_, limit)), (wall, cpu) in zip(CASES.items(), medians, strict=True):
        print(f"{name:24}{wall:8.2f}{wall / stack_wall:7.2f}{cpu:8.2f}{cpu / stack_cpu:7.2f}{limit or '':>7}")


if __name__ == "__main__":
    main()
