"""Schedules and sensors. Each skipped tick says why."""

import json
import os
import time
from collections.abc import Callable
from typing import Any

import dagster as dg

from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment, Scoring
from foldwise.pipelines.jobs import job_name
from foldwise.reading.addresses import source_stamp
from foldwise.reading.sources import open_table
from foldwise.resources.lineage import digest, experiment_digest
from foldwise.resources.registry import Registry
from foldwise.resources.runs import close_dead_runs, failure_of, tell_once, unfinished_runs
from foldwise.resources.scorer import mark_file, scoring_mark

DEFAULT_WATCH_SECONDS = 30
# A database has no time of last change, so each look at one reads the table.
LOOKS_PER_DATABASE_LOOK = 20
# After this long, a change whose run came to nothing is tried again.
RETRY_SECONDS = 6 * 3600
BUSY = "A run of this experiment is still going."

Tick = dg.RunRequest | dg.SkipReason


def schedule(experiment: Experiment, cron: str, job: Any, registry: Registry) -> dg.ScheduleDefinition:
    @dg.schedule(
        cron,
        name=job_name("schedule", experiment),
        job=job,
        execution_timezone=experiment.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def tick(context: dg.ScheduleEvaluationContext) -> Tick:
        """Retrains, unless nothing has changed."""
        # The next tick may be a week away, so only another training is a reason to miss this one.
        if any(run.job_name == job.name for run in _live_runs(context, experiment, registry)):
            return dg.SkipReason(BUSY)
        return retrain(experiment, registry)

    return tick


def watch(experiment: Experiment, job: Any, registry: Registry) -> dg.SensorDefinition:
    def state() -> str:
        return digest(
            source_stamp(experiment.source) or _fingerprint(experiment), experiment_digest(experiment)
        )

    return _sensor(
        "watch", experiment, experiment.source, job, registry, state, lambda: retrain(experiment, registry)
    )


def rescore(experiment: Experiment, scoring: Scoring, job: Any, registry: Registry) -> dg.SensorDefinition:
    """Apart from training, so that scores stay fresh while candidates fail."""

    def state() -> str:
        champion = registry.champion(experiment.name)
        return scoring_mark(registry, champion, scoring) if champion else ""

    def act() -> Tick:
        mark, last = _or_error(state), mark_file(registry, experiment.name)
        if not mark:
            return dg.SkipReason("There is no champion yet.")
        if last.exists() and last.read_text() == mark and os.path.exists(scoring.out):
            return dg.SkipReason("The champion has scored these rows already.")
        return dg.RunRequest()

    return _sensor("rescore", experiment, scoring.source, job, registry, state, act)


def failures(experiments: list[Experiment]) -> dg.SensorDefinition:
    @dg.run_failure_sensor(
        name="tell_of_failures",
        default_status=dg.DefaultSensorStatus.RUNNING,
        minimum_interval_seconds=_watch_seconds(),
    )
    def tick(context: dg.RunFailureSensorContext) -> None:
        """Posts to the experiment's webhook when a run fails."""
        run = context.dagster_run
        reason = failure_of(context.instance, run.run_id).reason
        for experiment in experiments:
            tell_once(context.instance, run, experiment, "run_failed", reason)

    return tick


def retrain(experiment: Experiment, registry: Registry) -> Tick:
    """Compares with the newest version alone, so that data which goes A, B, A retrains each time."""
    try:
        newest = registry.versions(experiment.name)[-1:]
        # A version without a decision is one whose run died before the champion step.
        if newest and newest[0].decisions:
            facts = newest[0].facts
            if (facts.experiment_digest, facts.fingerprint) == (
                experiment_digest(experiment),
                _fingerprint(experiment),
            ):
                return dg.SkipReason(
                    f"The data, experiment and foldwise release are those of version {newest[0].number}."
                )
    except InputError:
        pass  # The run meets the same trouble, where it is seen and someone is told.
    return dg.RunRequest()


def _sensor(
    verb: str,
    experiment: Experiment,
    source: str,
    job: Any,
    registry: Registry,
    state: Callable[[], str],
    act: Callable[[], Tick],
) -> dg.SensorDefinition:
    """Acts once on each new state, after it has stayed the same from one look to the next."""
    seconds = _watch_seconds() * (
        1 if _or_error(lambda: source_stamp(source) or "") else LOOKS_PER_DATABASE_LOOK
    )

    @dg.sensor(
        name=job_name(verb, experiment),
        job=job,
        minimum_interval_seconds=seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def tick(context: dg.SensorEvaluationContext) -> Tick:
        now = _or_error(state)
        seen, handled = json.loads(context.cursor or "[null, 0]")
        if now != seen:
            context.update_cursor(json.dumps([now, 0]))
            return dg.SkipReason("Something changed. Waiting to see that it is not still being written.")
        if time.time() - handled < RETRY_SECONDS:
            return dg.SkipReason("Nothing has changed.")
        if _live_runs(context, experiment, registry):
            return dg.SkipReason(BUSY)
        context.update_cursor(json.dumps([now, time.time()]))
        return act()

    return tick


def _or_error(state: Callable[[], str]) -> str:
    """Trouble is a state like any other: it starts one run, which fails and says why."""
    try:
        return state()
    except InputError:
        return "unreadable"


def _live_runs(context: Any, experiment: Experiment, registry: Registry) -> list[dg.DagsterRun]:
    close_dead_runs(context.instance, registry.store.home, [experiment])
    return unfinished_runs(context.instance, experiment)


def _fingerprint(experiment: Experiment) -> str:
    with open_table(experiment) as table:
        return table.profile.fingerprint


def _watch_seconds() -> int:
    return int(os.environ.get("FOLDWISE_WATCH_SECONDS", DEFAULT_WATCH_SECONDS))
