"""Schedules and sensors. A tick reads no large table, and each that is skipped says why."""

import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import dagster as dg

from foldwise.assets.displays.champion import unrecorded_champion
from foldwise.core.errors import InputError
from foldwise.core.experiment import DATAFRAME, Experiment, Scoring
from foldwise.core.redaction import is_store_scheme, is_web
from foldwise.core.table import SOURCE, Profile
from foldwise.pipelines.jobs import Jobs
from foldwise.reading.addresses import source_files, source_stamp
from foldwise.reading.sources import open_table
from foldwise.resources.freshness import (
    ONLY_IF_CHANGED,
    is_source_unchanged,
    newest_with_same_settings,
    unchanged_in_words,
)
from foldwise.resources.lineage import digest, experiment_digest
from foldwise.resources.live import monitor
from foldwise.resources.live.prediction_log import PredictionLog
from foldwise.resources.runs import close_dead_runs, failure_of, notify_once, unfinished_runs
from foldwise.resources.scheduled_scoring import is_scored, scored_sources, scored_stamp, scoring_mark
from foldwise.resources.tracking.registry import Registry

DEFAULT_WATCH_SECONDS = 30
# A database has no time of last change, so each look at one starts a run that reads the table.
POLLS_PER_DATABASE_READ = 20
# After this long, a change whose run came to nothing is tried again.
RETRY_SECONDS = 6 * 3600
# Reading this much costs less than starting a run that would.
LARGEST_SOURCE_IN_A_TICK = 2**20
BUSY = "Another run of this experiment is still in progress."
IF_CHANGED = {ONLY_IF_CHANGED: "true"}

Tick = dg.RunRequest | dg.SkipReason


@dataclass(frozen=True)
class Triggers:
    """The builder of one experiment's schedule and sensors."""

    jobs: Jobs
    registry: Registry
    upstream: Mapping[str, dg.AssetKey] = field(default_factory=dict)  # By table, or under `source`.

    @property
    def experiment(self) -> Experiment:
        return self.jobs.experiment

    def schedule(self, cron: str, job: Any) -> dg.ScheduleDefinition:
        @dg.schedule(
            cron,
            name=self.jobs.name("schedule"),
            job=job,
            execution_timezone=self.experiment.timezone,
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )
        def tick(context: dg.ScheduleEvaluationContext) -> Tick:
            """Retrains, unless nothing has changed."""
            # The next tick may be a week away, so only another training is a reason to miss this one.
            if any(run.job_name == job.name for run in self._live_runs(context.instance)):
                return dg.SkipReason(BUSY)
            return self._retrain()

        return tick

    def watch(self, job: Any) -> dg.SensorDefinition:
        """Return the sensor that retrains when a table or the experiment has changed."""
        tables = self.experiment.tables
        sources_without_assets = [table.source for name, table in tables.items() if name not in self.upstream]
        if SOURCE not in self.upstream:
            sources_without_assets.append(self.experiment.source)
        # A database gives no sign of a change, so the sensor must read it anew at each tick.
        polls = any(map(_is_database, sources_without_assets))
        return self._sensor("watch", job, self._table_state, self._retrain, polls=polls)

    def rescore(self, scoring: Scoring, job: Any) -> dg.SensorDefinition:
        """Return the sensor that scores again when the champion or the rows to score have changed.

        It is separate from training, so that scores stay fresh while candidates fail.
        """
        registry = self.registry
        experiment = self.experiment
        name = self.experiment.name
        # A database gives no sign of a change, so the sensor must read it anew at each tick.
        polls = any(_is_database(source, scoring) for source in scored_sources(experiment, scoring))

        def state(instance: dg.DagsterInstance | None = None) -> str:
            champion = registry.champion(name)
            if champion is None:
                return ""
            if champion.scoring_refusal:
                raise InputError(champion.scoring_refusal)
            return champion.run_id if polls else scoring_mark(registry, champion, experiment, scoring)

        def act() -> Tick:
            mark = _safe_state(state)
            if not mark:
                return dg.SkipReason("There is no champion yet.")
            if is_scored(registry, name, scoring, mark):
                return dg.SkipReason("The champion has scored these rows already.")
            return dg.RunRequest(tags=IF_CHANGED)

        return self._sensor("rescore", job, state, act, polls=polls)

    def outcomes(self, job: Any) -> dg.SensorDefinition:
        """Return the sensor that runs monitoring when new outcomes or predictions have come."""
        home = self.registry.home
        experiment = self.experiment

        def state(instance: dg.DagsterInstance | None = None) -> str:
            return monitor.monitoring_mark(home, experiment)

        def act() -> Tick:
            if not PredictionLog(home, experiment.name).files():
                return dg.SkipReason("No predictions are logged yet.")
            last = monitor.mark_file(home, experiment.name)
            is_seen = last.exists() and last.read_text() == _safe_state(state)
            if is_seen and not _is_database(monitor.outcomes_source(experiment)):
                return dg.SkipReason("These outcomes have been compared with the predictions already.")
            return dg.RunRequest()

        return self._sensor("outcomes", job, state, act)

    def recover(self, job: Any) -> dg.SensorDefinition:
        """Return the sensor that retrains after a fall in live performance.

        It goes on retraining on new rows until the fall is well past.
        """

        def batches() -> int:
            document = monitor.last_monitored(self.registry.home, self.experiment.name)
            return len(document["batches"]) if document and document["recovering"] else 0

        def act() -> Tick:
            return self._retrain() if batches() else dg.SkipReason("Live performance has not fallen.")

        return self._sensor(
            "recover", job, lambda instance: f"{batches()} {self._table_state(instance)}", act
        )

    def follow_the_champion(self) -> dg.SensorDefinition:
        @dg.sensor(
            name=self.jobs.name("champion"),
            minimum_interval_seconds=_watch_seconds(),
            default_status=dg.DefaultSensorStatus.RUNNING,
        )
        def tick(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
            """Records a champion that was moved outside Dagster, as in MLflow's UI."""
            if self._live_runs(context.instance):
                return dg.SkipReason(BUSY)
            try:
                event = unrecorded_champion(context.instance, self.registry, self.experiment.name)
            except InputError as error:
                return dg.SkipReason(str(error))
            return (
                dg.SensorResult(asset_events=[event])
                if event
                else dg.SkipReason("The champion has not changed.")
            )

        return tick

    def _retrain(self) -> Tick:
        """Return a request to train, or a skip if a version is known to have this data and these settings.

        Where only reading a large table would tell whether it has changed, the run does that.
        """
        experiment = self.experiment
        # On bad input the run meets the same trouble, where it is seen and someone is told.
        with suppress(InputError):
            newest = newest_with_same_settings(self.registry, experiment)
            if newest and (
                is_source_unchanged(self.registry.home, experiment, newest)
                or (_are_small(experiment.sources) and newest.facts.is_trained_on(_profile(experiment)))
            ):
                return dg.SkipReason(unchanged_in_words(newest))
        return dg.RunRequest(tags=IF_CHANGED)

    def _table_state(self, instance: dg.DagsterInstance) -> str:
        """Return a digest that changes with the sources' stamps, the upstream assets or the experiment."""
        stamps = [None if source == DATAFRAME else source_stamp(source) for source in self.experiment.sources]
        events = [instance.get_latest_materialization_event(key) for key in self.upstream.values()]
        upstream_times = [event.timestamp if event else None for event in events or [None]]
        return digest(*map(str, [*stamps, *upstream_times]), experiment_digest(self.experiment))

    def _sensor(
        self,
        verb: str,
        job: Any,
        state: Callable[[dg.DagsterInstance], str],
        act: Callable[[], Tick],
        *,
        polls: bool = False,
    ) -> dg.SensorDefinition:
        """Return a sensor that calls `act` on each new `state`, once that has held for two ticks.

        An unchanged state is acted on again after RETRY_SECONDS. A sensor that `polls` cannot see a
        change, so it acts at each tick, unless its last run failed for a reason other than a check.
        """

        @dg.sensor(
            name=self.jobs.name(verb),
            job=job,
            minimum_interval_seconds=_watch_seconds() * (POLLS_PER_DATABASE_READ if polls else 1),
            default_status=dg.DefaultSensorStatus.RUNNING,
        )
        def tick(context: dg.SensorEvaluationContext) -> Tick:
            now = _safe_state(lambda: state(context.instance))
            last_state, handled_at = json.loads(context.cursor or "[null, 0]")
            if now != last_state:
                context.update_cursor(json.dumps([now, 0]))
                if not polls:
                    return dg.SkipReason(
                        "Something changed. Waiting one more poll, in case it is still being written."
                    )
            elif time.time() - handled_at < RETRY_SECONDS:
                if not polls:
                    return dg.SkipReason("Nothing has changed.")
                if _last_run_errored(context.instance, job.name):
                    return dg.SkipReason("The last run failed. The next try is six hours after it.")
            if self._live_runs(context.instance):
                return dg.SkipReason(BUSY)
            context.update_cursor(json.dumps([now, time.time()]))
            return act()

        return tick

    def _live_runs(self, instance: dg.DagsterInstance) -> list[dg.DagsterRun]:
        """Return the experiment's unfinished runs, after closing those whose process has died."""
        close_dead_runs(instance, self.registry.home, [self.experiment])
        return unfinished_runs(instance, self.experiment)


def failures(experiments: list[Experiment], name: str = "tell_of_failures") -> dg.SensorDefinition:
    @dg.run_failure_sensor(
        name=name, default_status=dg.DefaultSensorStatus.RUNNING, minimum_interval_seconds=_watch_seconds()
    )
    def tick(context: dg.RunFailureSensorContext) -> None:
        """Posts to the experiment's webhook when a run fails."""
        run = context.dagster_run
        reason = failure_of(context.instance, run.run_id).reason
        for experiment in experiments:
            notify_once(context.instance, run, experiment, "run_failed", reason)

    return tick


def _are_small(sources: Sequence[str]) -> bool:
    """Return whether all of these are local files, and small even when they are taken together."""
    sizes = [sum(file.stat().st_size for file in source_files(source)) for source in sources]
    return all(sizes) and sum(sizes) <= LARGEST_SOURCE_IN_A_TICK


def _is_database(source: str, scoring: Scoring | None = None) -> bool:
    """Return whether only reading the source shows a change, as for a database server."""
    # Every run loads the definitions, and should not wait for a store that is known to keep times.
    if is_store_scheme(source) and not is_web(source):
        return False
    return not _safe_state(lambda: (scored_stamp(source, scoring) if scoring else source_stamp(source)) or "")


def _last_run_errored(instance: dg.DagsterInstance, job_name: str) -> bool:
    """Return whether the job's latest run failed for a reason other than a check."""
    runs = instance.get_runs(dg.RunsFilter(job_name=job_name), limit=1)
    return any(run.is_failure and failure_of(instance, run.run_id).kind != "check" for run in runs)


def _safe_state(state: Callable[[], str]) -> str:
    """Return the state, or "unreadable" if reading it raises an InputError.

    That is a state like any other: it starts one run, which fails and says why.
    """
    try:
        return state()
    except InputError:
        return "unreadable"


def _profile(experiment: Experiment) -> Profile:
    with open_table(experiment) as table:
        return table.profile


def _watch_seconds() -> int:
    return int(os.environ.get("FOLDWISE_WATCH_SECONDS", DEFAULT_WATCH_SECONDS))
