"""A user's working folder, and ways to run foldwise in it."""

import io
import json
import os
import subprocess
import sys
import time
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import dagster as dg
import numpy as np
import pandas as pd
import psutil
import pytest
import yaml

from foldwise.cli import execute
from foldwise.pipelines.definitions import definitions
from foldwise.pipelines.project import Project
from foldwise.resources.home import Home
from foldwise.resources.runs import open_instance
from foldwise.resources.tracking.registry import Registry
from foldwise.resources.tracking.store import MlflowStore
from tests.postgres import free_port

FOLDWISE = [sys.executable, "-m", "foldwise"]
TRAINING = ("raw_table", "standardized", "fold_1", "fold_2", "fold_3", "evaluation", "model")
AWKWARD = "<b>x</b> $_$ [a](b)"


def sales(seed=0, n=400, noise=1.0):
    """A sound regression table, or with a noise of hundreds one that fails `performance` and `baseline`."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(10, 2, (n, 3)).round(3), columns=["price", "visits", "stock"])
    table.insert(0, "order_id", [f"A{seed}-{row:05}" for row in range(n)])
    table["region"] = rng.choice(["east", "north", "west"], n)
    signal = (
        -3 * table["price"] + 2 * table["visits"] + 1.2 * table["stock"] + 2 * (table["region"] == "west")
    )
    return table.assign(units=(50 + signal + rng.normal(0, noise, n)).round(3))


@dataclass(frozen=True)
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


@dataclass(frozen=True)
class Desk:
    folder: Path

    @property
    def home(self):
        return Home.of(self.folder)

    @property
    def registry(self):
        return Registry(MlflowStore(self.home))

    @property
    def mlflow(self):
        return self.registry.store.client

    def instance(self):
        return open_instance(self.home)

    def definitions(self):
        defs = definitions(Project(self.folder, self.home))
        # Dagster resolves them with the last instance that was opened, which must still be alive.
        with self.instance():
            defs.get_repository_def()
        return defs

    def champion(self, name="sales"):
        version = self.registry.champion(name)
        return version and version.number

    def export(self, table, name="sales.csv"):
        table.to_csv(self.folder / name, index=False)
        return name

    def experiment(self, name="sales", **keys):
        file = self.folder / "experiments" / f"{name}.yaml"
        file.parent.mkdir(exist_ok=True)
        file.write_text(yaml.safe_dump({"source": "../sales.csv", "target": "units"} | keys))
        return f"experiments/{name}.yaml"

    def __call__(self, *arguments):
        """Run a command in this process, which saves importing the stack again."""
        out, err = io.StringIO(), io.StringIO()
        with (
            chdir(self.folder),
            redirect_stdout(out),
            redirect_stderr(err),
            pytest.raises(SystemExit) as exit,
        ):
            execute([str(argument) for argument in arguments])
        return Ran(exit.value.code or 0, out.getvalue(), err.getvalue())

    def train(self, table, *flags):
        self.export(table)
        return self(
            "run", "sales.csv", "--target", "units", "--name", "sales", "--folds", 3, "--json", *flags
        )

    def materialize(self, *steps, name="sales", **options):
        """As the Dagster UI does for a selection of assets."""
        job = self.definitions().resolve_implicit_global_asset_job_def()
        keys = [dg.AssetKey([name, step]) for step in steps]
        with self.instance() as instance:
            return job.execute_in_process(
                instance=instance, asset_selection=keys, raise_on_error=False, **options
            )

    def start(self, *arguments, program=FOLDWISE, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.Popen([*program, *map(str, arguments)], cwd=self.folder, text=True, **options)

    def process(self, *arguments, **options):
        return finished(self.start(*arguments, **options))

    @contextmanager
    def ui(self):
        ports = free_port(), free_port()
        environment = os.environ | {"FOLDWISE_WATCH_SECONDS": "3"}
        process = self.start(
            "ui", "--port", ports[0], "--mlflow-port", ports[1], env=environment, stderr=None
        )
        with stopping(process):
            addresses = [process.stdout.readline().split()[-1] for _ in ports]
            yield Ui(process, addresses[0], addresses[1].partition("/#")[0], addresses[1])


@dataclass(frozen=True)
class Ui:
    process: subprocess.Popen
    dagster: str
    mlflow: str
    mlflow_runs: str


def finished(process, seconds=600):
    with stopping(process):
        out, err = process.communicate(timeout=seconds)
    return Ran(process.returncode, out, err)


@contextmanager
def stopping(process):
    """Ends the process and its descendants afterwards, whatever became of the test."""
    try:
        yield process
    finally:
        if process.poll() is None:
            family = psutil.Process(process.pid).children(recursive=True)
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(40)
            process.kill()
            for member in family:
                with suppress(psutil.Error):
                    member.kill()
            process.wait()


def eventually(condition, seconds=240):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.5)
    return value


def fetch(request):
    """The body of the answer, or None while nothing answers."""
    try:
        with build_opener(ProxyHandler({})).open(request, timeout=60) as answer:
            return answer.read().decode() or " "
    except OSError:
        return None


def files_holding(folder, text):
    return [file for file in folder.rglob("*") if file.is_file() and text.encode() in file.read_bytes()]


def schedule_tick(desk):
    """None if the tick asks for a run, and otherwise why it is skipped."""
    with desk.instance() as instance:
        return evaluate_schedule(desk.definitions(), "schedule_sales", instance).skip_message


def evaluate_schedule(defs, name, instance):
    # The context opens an instance of its own. Left to the garbage collector, it would close that too late,
    # and so put an instance that is gone back into Dagster's global state.
    with dg.build_schedule_context(instance, repository_def=defs.get_repository_def()) as context:
        return defs.resolve_schedule_def(name).evaluate_tick(context)
