"""Dagster's history: where it is kept, which runs are alive, and which failures were notified."""

import os
import re
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

import dagster as dg
import yaml

from foldwise.core.errors import FILE_ERROR, InputError
from foldwise.core.experiment import Experiment
from foldwise.core.redaction import redacted
from foldwise.reading.atomic import replacing
from foldwise.resources.home import Home
from foldwise.resources.leases import Leases
from foldwise.resources.lineage import digest
from foldwise.resources.webhook import Event, notify

EXPERIMENT_TAG = "foldwise/experiment"
# The last alternative is how MLflow's client reports a server that it cannot reach.
INFRASTRUCTURE_ERROR = re.compile(rf"^OSError|{FILE_ERROR.pattern}|API request to ")
# Dagster keeps only the name of an error's class. These are InputError and its subclasses, as older runs and
# the job that compares models raise them.
INPUT_ERRORS = {
    "EstimatorError",
    "InputError",
    "NewerFormatError",
    "OutsideDomainError",
    "NoMatchingKeyError",
    "QueryError",
    "UnmetError",
}
# The label under which a step's failure keeps an InputError's message, as the command line words it.
BAD_INPUT = "on the command line"
INTERRUPTIONS = {"DagsterExecutionInterruptedError", "KeyboardInterrupt"}
WARNING = "Warning: "
DIED = "The run's process died. It was killed, it ran out of memory, or its machine stopped."
MOST_RUNS_SEARCHED = 1_000
NOTIFIED_TAG = "foldwise/told"
UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]

# The same as dagster.yaml at the top of the repository, which says why.
SETTINGS = {
    "telemetry": {"enabled": False},
    "nux": {"enabled": False},
    "compute_logs": {
        "module": "dagster._core.storage.noop_compute_log_manager",
        "class": "NoOpComputeLogManager",
    },
    "concurrency": {"runs": {"max_concurrent_runs": 4}},
    "run_monitoring": {"enabled": True},
}


def dagster_home(home: Home) -> Path:
    """Return the folder that DAGSTER_HOME names, or else the one in the home, ready for use."""
    named = os.environ.get("DAGSTER_HOME")
    if named:
        folder = Path(named).expanduser().resolve()
        folder.mkdir(parents=True, exist_ok=True)
        return _url_safe_folder(folder)
    with home.lock("dagster"):
        folder = _url_safe_folder(home.path) / "dagster"
        if not folder.exists():
            with replacing(folder) as draft:
                draft.mkdir()
                (draft / "dagster.yaml").write_text(yaml.safe_dump(SETTINGS))
                with dg.DagsterInstance.from_config(str(draft)) as instance:
                    instance.get_runs_count()  # Creates the databases.
    return folder


def _url_safe_folder(folder: Path) -> Path:
    """Return the folder or, if its path holds something like %20 or ?, a link to it.

    Dagster puts the path into a URL without escaping it, and so would misread such a path.
    """
    if unquote(str(folder)) == str(folder) and "?" not in str(folder):
        return folder
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    link = cache / "foldwise" / "links" / digest(str(folder))
    try:
        link.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(folder, target_is_directory=True)
    except OSError as error:
        raise InputError(
            f"{folder}: Dagster misreads a path with % or ? in it, and no link to it can be made ({error}). "
            "Set DAGSTER_HOME to a folder with a plain name."
        ) from None
    return link


@contextmanager
def open_instance(home: Home) -> Iterator[dg.DagsterInstance]:
    folder = dagster_home(home)
    with _deferred_flushes(folder.resolve()):
        with home.lock("dagster"):
            instance = dg.DagsterInstance.from_config(str(folder))
        with instance:
            yield instance


@contextmanager
def _deferred_flushes(folder: Path) -> Iterator[None]:
    """Keep Dagster's SQLite files open during the block, which saves a run some 700 disk flushes.

    Dagster opens and closes a SQLite file for each event, and closing the last connection flushes the
    write-ahead log and folds it into the file. One idle connection puts that off until the end. A power
    cut can then cost the last events, but cannot damage the file.
    """
    from sqlalchemy import Engine, event

    idle: dict[str, sqlite3.Connection] = {}

    def on_connect(connection: Any, record: Any) -> None:
        if not isinstance(connection, sqlite3.Connection):
            return
        file = connection.execute("PRAGMA database_list").fetchone()[2]
        if (
            Path(file).is_relative_to(folder)
            and connection.execute("PRAGMA journal_mode").fetchone()[0] == "wal"
        ):
            connection.execute("PRAGMA synchronous = NORMAL")
            if file not in idle:
                idle[file] = sqlite3.connect(file, check_same_thread=False)
                idle[file].execute("PRAGMA schema_version").fetchall()

    event.listen(Engine, "connect", on_connect)
    try:
        yield
    finally:
        event.remove(Engine, "connect", on_connect)
        for connection in idle.values():
            connection.close()


def run_leases(home: Home) -> Leases:
    return Leases(home, "dagster")


def has_run_ended(instance: dg.DagsterInstance, home: Home, run_id: str) -> bool:
    """Return whether the run has ended.

    A run that this instance does not know may be in another Dagster history, so its lease decides.
    """
    run = instance.get_run_by_id(run_id)
    return run.is_finished if run else not run_leases(home).is_held(run_id)


def belongs_to(run: dg.DagsterRun, experiment: Experiment) -> bool:
    selected = {key.path[0] for key in run.asset_selection or ()}
    return experiment.name in {run.tags.get(EXPERIMENT_TAG), *selected}


def unfinished_runs(instance: dg.DagsterInstance, experiment: Experiment) -> list[dg.DagsterRun]:
    return [
        run for run in instance.get_runs(dg.RunsFilter(statuses=UNFINISHED)) if belongs_to(run, experiment)
    ]


def close_dead_runs(instance: dg.DagsterInstance, home: Home, experiments: Iterable[Experiment]) -> None:
    """Mark as failed the runs that Dagster shows as unfinished although their process is gone."""
    for run_id in run_leases(home).abandoned():
        run = instance.get_run_by_id(run_id)
        if run and not run.is_finished:
            for experiment in experiments:
                notify_once(instance, run, experiment, "run_failed", DIED)
            instance.report_run_failed(run, DIED)


@dataclass(frozen=True)
class RunFailure:
    """Why a run failed."""

    kind: Literal["check", "input", "stopped", "fault"]
    reason: str
    traceback: str = ""
    step: str = ""  # The step that met bad input.


def failure_of(instance: dg.DagsterInstance, run_id: str) -> RunFailure:
    """Return why the run failed, from the first step that failed or else from the run's own error."""
    kinds = {dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.RUN_FAILURE}
    entry = instance.all_logs(run_id, of_type=kinds)[0]
    data = entry.get_dagster_event().event_specific_data
    error = getattr(data, "error", None)
    if error is None:
        return RunFailure("fault", entry.message)
    user_failure = getattr(data, "user_failure_data", None)
    if user_failure and BAD_INPUT in user_failure.metadata:
        return RunFailure(
            "input", user_failure.metadata[BAD_INPUT].value, step=str(entry.step_key).rpartition("__")[2]
        )
    is_refusal = user_failure and str(entry.step_key).endswith("__model")
    if is_refusal or error.cls_name == "DagsterAssetCheckFailedError":
        return RunFailure("check", "The model failed its checks.")
    cause = error.cause or error
    if {error.cls_name, cause.cls_name} & INTERRUPTIONS:
        return RunFailure("stopped", "The run was stopped.")
    if cause.cls_name in INPUT_ERRORS:
        return RunFailure("input", cause.message.strip().split(f"{cause.cls_name}: ", 1)[-1])
    # A library's error may quote the address of a server.
    message = redacted(cause.message.strip())
    if INFRASTRUCTURE_ERROR.search(cause.message):
        return RunFailure("input", f"A file or a server could not be used: {message:.1000}")
    return RunFailure("fault", message, redacted(cause.to_string()))


@dataclass(frozen=True)
class FailedTraining:
    """A training that ended without registering a version."""

    run_id: str
    started: datetime
    reason: str


def failed_trainings(home: Home, name: str, registered: Collection[str]) -> list[FailedTraining]:
    """Return the experiment's trainings that ended without a version, oldest first.

    `registered` holds the ids of the runs that made a version.
    """
    if not (home.is_writable and has_dagster_history(home)):
        return []
    ended = [dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED, dg.DagsterRunStatus.STARTED]
    first_step = dg.AssetKey([name, "raw_table"])
    failed = []
    with open_instance(home) as instance:
        for record in instance.get_run_records(dg.RunsFilter(statuses=ended), limit=MOST_RUNS_SEARCHED):
            run = record.dagster_run
            job = run.job_name.removeprefix("foldwise_")
            is_training = run.tags.get(EXPERIMENT_TAG) == name and job.startswith("train_")
            if run.run_id in registered or not (is_training or first_step in (run.asset_selection or ())):
                continue
            if run.is_failure:
                reason = failure_of(instance, run.run_id).reason
            elif run.is_finished or run_leases(home).is_abandoned(run.run_id):
                reason = "The run was stopped." if run.is_finished else DIED
            else:
                continue
            failed.append(FailedTraining(run.run_id, record.create_timestamp, reason))
    return failed[::-1]


def has_dagster_history(home: Home) -> bool:
    return bool(os.environ.get("DAGSTER_HOME")) or (home.path / "dagster").exists()


def notify_once(
    instance: dg.DagsterInstance,
    run: dg.DagsterRun,
    experiment: Experiment,
    event: Event,
    reason: str,
    **details: Any,
) -> None:
    """Notify the webhook at most once for each run of the experiment, whichever caller comes first.

    A notice that a version is waiting is counted separately, since its run may still fail afterwards.
    """
    if not experiment.webhook or not belongs_to(run, experiment):
        return
    entries = (instance.get_run_by_id(run.run_id) or run).tags.get(NOTIFIED_TAG, "").split()
    # Dagster copies a run's tags to its re-executions and retries, so each entry names its run.
    notified = [entry for entry in entries if entry.endswith(f":{run.run_id}")]
    subject = f"{experiment.name}:waiting" if event == "model_waiting" else experiment.name
    entry = f"{subject}:{run.run_id}"
    if entry in notified:
        return
    instance.add_run_tags(run.run_id, {NOTIFIED_TAG: " ".join([*notified, entry])})
    delivery_error = notify(experiment, event, reason, dagster_run_id=run.run_id, **details)
    if delivery_error:
        warn(instance, run, delivery_error)


def warn(instance: dg.DagsterInstance, run: dg.DagsterRun, message: str) -> None:
    """Put a warning in the run's log, from where the command line shows it too."""
    instance.report_engine_event(WARNING + message, run)


def warnings_of(instance: dg.DagsterInstance, run_id: str) -> list[str]:
    entries = instance.all_logs(run_id, of_type=dg.DagsterEventType.ENGINE_EVENT)
    return [entry.message.removeprefix(WARNING) for entry in entries if entry.message.startswith(WARNING)]
