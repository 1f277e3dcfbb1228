"""Runs an experiment's job now, for the command line."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import dagster as dg

from foldwise.assets import assets_of
from foldwise.core.evaluation import Progress
from foldwise.core.experiment import Experiment
from foldwise.pipelines import jobs
from foldwise.pipelines.executors import broker, executor, require_broker
from foldwise.resources.decisions import notify_of_decision
from foldwise.resources.home import Home
from foldwise.resources.lineage import without_secrets
from foldwise.resources.live.alerts import notify_of_a_fall
from foldwise.resources.live.monitor import last_monitored
from foldwise.resources.runs import (
    RunFailure,
    close_dead_runs,
    failure_of,
    notify_once,
    open_instance,
    run_leases,
    warn,
    warnings_of,
)
from foldwise.resources.stores import Stores
from foldwise.resources.tracking.registry import Registry

# The events are in Dagster's history, and the terminal has a progress bar.
QUIET_RUN_CONFIG = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@dataclass(frozen=True)
class JobOutcome:
    """How a run ended: its failure, if it had one, and the warnings that it recorded."""

    run_id: str
    failure: RunFailure | None
    warnings: list[str]


def launch(verb: str, experiment: Experiment, stores: Stores, progress: Progress) -> JobOutcome:
    """Run the experiment's `train` or `score` job to its end."""
    home = stores.home
    with open_instance(home) as instance:
        if broker():
            run_id = _run_on_workers(verb, experiment, home, instance, progress)
        else:
            run_id = str(uuid.uuid4())
            job = _job(verb, experiment, stores)
            instance.add_event_listener(run_id, _progress_listener(job, progress))
            with run_leases(home).holding(run_id):
                close_dead_runs(instance, home, [experiment])
                job.execute_in_process(QUIET_RUN_CONFIG, instance, run_id=run_id, raise_on_error=False)
        run = instance.get_run_by_id(run_id)
        assert run is not None
        if run.status is dg.DagsterRunStatus.CANCELED:
            raise KeyboardInterrupt
        failure = None if run.is_success else failure_of(instance, run_id)
        if broker():
            _notify_for_the_workers(instance, run, experiment, stores.registry)
        if failure and failure.kind != "check":
            notify_once(instance, run, experiment, "run_failed", failure.reason)
        if failure and failure.kind == "stopped":
            raise KeyboardInterrupt
        return JobOutcome(run_id, failure, warnings_of(instance, run_id))


def _notify_for_the_workers(
    instance: dg.DagsterInstance, run: dg.DagsterRun, experiment: Experiment, registry: Registry
) -> None:
    """Send the webhook messages for a run on workers: its promotion decision, and any fall in performance.

    The workers are not given the webhook, since Dagster would store it with the run.
    """
    version = registry.made_by(experiment.name, [run.run_id])
    home = registry.home
    if version and version.decisions:
        notify_of_decision(instance, run, experiment, version, version.decisions[0])
    trouble = notify_of_a_fall(home, experiment, last_monitored(home, experiment.name))
    if trouble:
        warn(instance, run, trouble)


def _job(verb: str, experiment: Experiment, stores: Stores) -> dg.JobDefinition:
    assets = assets_of(experiment)
    builder = jobs.Jobs(experiment)
    job = builder.training(assets) if verb == "train" else builder.scoring()
    return dg.Definitions(
        assets, jobs=[job], resources={"foldwise": stores}, executor=executor(stores.home, [experiment])
    ).resolve_job_def(job.name)


def rebuild_job(verb: str, experiment: str, home: str) -> dg.JobDefinition:
    """Return the job on a worker, rebuilt from the experiment's JSON and the home's path."""
    return _job(verb, Experiment.model_validate_json(experiment), Stores.of(Home(Path(home))))


def _run_on_workers(
    verb: str, experiment: Experiment, home: Home, instance: dg.DagsterInstance, progress: Progress
) -> str:
    """Run the job on the Celery workers, wait for its end, and return the run's id."""
    require_broker()
    # Dagster stores these arguments with the run.
    arguments = {
        "verb": verb,
        "experiment": without_secrets(experiment).model_dump_json(),
        "home": str(home.path),
    }
    job = dg.build_reconstructable_job(__name__, rebuild_job.__name__, reconstructable_kwargs=arguments)
    progress("Waiting for the workers", 0, 0)
    with dg.execute_job(job, instance, run_config=QUIET_RUN_CONFIG) as result:
        return result.run_id


def _progress_listener(job: dg.JobDefinition, progress: Progress) -> Callable[[dg.EventLogEntry], None]:
    """Return an event listener that reports the start of each step to `progress`."""
    started: list[str] = []

    def follow(entry: dg.EventLogEntry) -> None:
        if entry.dagster_event_type is dg.DagsterEventType.STEP_START and entry.step_key:
            progress(entry.step_key.rpartition("__")[2], len(started), len(job.nodes))
            started.append(entry.step_key)

    return follow
