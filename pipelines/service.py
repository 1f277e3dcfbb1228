"""The processes behind `foldwise ui`: Dagster's code server, daemon and web server, and MLflow's."""

import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import psutil
import yaml

from foldwise.core.errors import InputError
from foldwise.core.redaction import redacted
from foldwise.pipelines.project import Project
from foldwise.reading.addresses import is_server, source_files
from foldwise.reading.atomic import replace_text
from foldwise.resources.tracking.store import MlflowStore
from foldwise.resources.tracking.tracker import Tracker

LOOPBACK = "127.0.0.1"
LOCATION = "foldwise"
RELATIVE = "Paths in an experiment file are relative to that file."
GRACE_SECONDS = 10
RELOAD = f'mutation {{ reloadRepositoryLocation(repositoryLocationName: "{LOCATION}") {{ __typename }} }}'


class ServiceStopped(Exception):
    """One of the processes ended unexpectedly."""


class Service:
    """The server processes of one `foldwise ui`, which are started, watched and stopped together."""

    def __init__(self, project: Project, port: int, mlflow_port: int) -> None:
        self._project = project
        self._ports = {"--port": port, "--mlflow-port": mlflow_port}
        self._environment = {"FOLDWISE_HOME": str(project.home.path)}
        self._store = MlflowStore(project.home)
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._waiting: dict[str, list[str]] = {}
        self._code_port = 0
        self.dagster_address = f"http://{LOOPBACK}:{port}"

    @property
    def mlflow_address(self) -> str:
        return self._store.address

    def mlflow_runs_address(self) -> str:
        """Return where MLflow lists the runs. A server that is down holds up nothing until a run needs it."""
        try:
            return Tracker(self._store).link_to_runs()
        except InputError:
            return self.mlflow_address

    def start(self) -> None:
        self._refuse_taken_ports()
        from filelock import Timeout

        from foldwise.resources.runs import dagster_home

        home = self._project.home
        self._lock = home.lock("ui")
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"{home.path}: `foldwise ui` is already running for this home. A second would start each "
                "scheduled run twice. Use that one, or stop it first."
            ) from None
        self._environment["DAGSTER_HOME"] = str(dagster_home(home))
        self._start_dagster()
        if not self._store.is_server:
            self._start_mlflow()

    def _start_dagster(self) -> None:
        """Start Dagster's code server, and queue the daemon and the web server for `is_ready` to start.

        One code server serves both the daemon and the UI, so that one reload reaches both.
        """
        with socket.create_server((LOOPBACK, 0)) as probe:
            self._code_port = probe.getsockname()[1]
        workspace = self._project.home.folder("ui") / "workspace.yaml"
        server = {"host": LOOPBACK, "port": self._code_port, "location_name": LOCATION}
        replace_text(workspace, yaml.safe_dump({"load_from": [{"grpc_server": server}]}))
        definitions = ["-m", "foldwise.pipelines.definitions", "-a", "defs", "--location-name", LOCATION]
        self._spawn(
            "code",
            ["dagster", "code-server", "start", "-h", LOOPBACK, "-p", str(self._code_port), *definitions],
        )
        common = ["-w", str(workspace), "--log-level", "warning"]
        self._waiting = {
            "daemon": ["dagster._daemon", "run", *common],
            "webserver": ["dagster_webserver", "-h", LOOPBACK, "-p", str(self._ports["--port"]), *common],
        }

    def _start_mlflow(self) -> None:
        self._store.client  # noqa: B018  (creates the store under a lock, before the server can race to)
        replace_text(self._store.port_file, str(self._ports["--mlflow-port"]))
        address = ["--host", LOOPBACK, "--port", str(self._ports["--mlflow-port"])]
        self._spawn(
            "mlflow",
            ["mlflow", "server", *address, "--workers", "1", "--no-serve-artifacts"],
            MLFLOW_BACKEND_STORE_URI=self._store.uri,
            MLFLOW_DEFAULT_ARTIFACT_ROOT=self._store.artifact_root,
            MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        )

    def is_ready(self) -> bool:
        """Return whether both UIs answer. Start the daemon and the web server once they have code to load."""
        self.require_alive()
        if self._waiting:
            with suppress(OSError):
                socket.create_connection((LOOPBACK, self._code_port), timeout=1).close()
                for name in list(self._waiting):
                    self._spawn(name, self._waiting.pop(name))
            return False
        mlflow_answers = self._store.is_server or _is_responding(f"{self.mlflow_address}/health")
        return mlflow_answers and _is_responding(f"{self.dagster_address}/server_info")

    def require_alive(self) -> None:
        """Raise ServiceStopped if any of the processes has ended."""
        for name, process in self._processes.items():
            if process.poll() is not None:
                raise ServiceStopped(
                    f"The {name} process ended with status {process.returncode}. See {self._log(name)}"
                )

    def reload(self) -> bool:
        """Ask Dagster to load the definitions again, and return whether it answered."""
        body = json.dumps({"query": RELOAD}).encode()
        request = Request(f"{self.dagster_address}/graphql", body, {"Content-Type": "application/json"})
        return _is_responding(request, timeout=180)

    def faults(self) -> list[str]:
        """Return a message for each fault that stops an experiment loading, or would fail its next run."""
        from foldwise.pipelines.definitions import read_experiments

        experiments, broken = read_experiments(self._project)
        faults = list(broken.values())
        for experiment in experiments:
            try:
                for source in experiment.sources:
                    if not (is_server(source) or source_files(source)):
                        faults.append(f"{experiment.name}: {redacted(source)} does not exist yet. {RELATIVE}")
            except InputError as error:
                faults.append(f"{experiment.name}: {error}")
        return faults

    def stop(self) -> None:
        """End every process that was started, and all that they started."""
        family = []
        for process in self._processes.values():
            with suppress(psutil.Error):
                parent = psutil.Process(process.pid)
                family += [parent, *parent.children(recursive=True)]
        for member in family:
            with suppress(psutil.Error):
                member.terminate()
        for member in psutil.wait_procs(family, GRACE_SECONDS)[1]:
            with suppress(psutil.Error):
                member.kill()
        # What was started meanwhile, or has lost its parent, is still in the parent's process group.
        for process in self._processes.values() if sys.platform != "win32" else ():
            with suppress(OSError):
                os.killpg(process.pid, 9)

    def _refuse_taken_ports(self) -> None:
        ports = {
            flag: port for flag, port in self._ports.items() if flag == "--port" or not self._store.is_server
        }
        if len(set(ports.values())) < len(ports):
            raise InputError("--port and --mlflow-port are the same. Give each UI a port of its own.")
        for flag, port in ports.items():
            try:
                socket.create_server((LOOPBACK, port)).close()
            except OSError as error:
                raise InputError(
                    f"Port {port} cannot be used ({os.strerror(error.errno or 0)}). Free it, or "
                    f"choose another with {flag}."
                ) from None

    def _spawn(self, name: str, command: list[str], **environment: str) -> None:
        with self._log(name).open("wb") as log:
            self._processes[name] = subprocess.Popen(
                # -P keeps the working folder's own Python files from standing in for libraries.
                [sys.executable, "-P", "-m", *command],
                cwd=self._project.folder,
                env=os.environ | self._environment | environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                # In a session of its own it misses Ctrl-C, so that this process can stop them all in order.
                start_new_session=True,
            )

    def _log(self, name: str) -> Path:
        return self._project.home.folder("ui") / f"{name}.log"


def _is_responding(request: Any, timeout: float = 2) -> bool:
    """Return whether an HTTP request succeeds within the timeout."""
    try:
        # A proxy that the environment names cannot reach this machine's loopback.
        build_opener(ProxyHandler({})).open(request, timeout=timeout).close()
    except OSError:
        return False
    return True
