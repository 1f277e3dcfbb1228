"""A line for each run that ends while `foldwise ui` is up."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import dagster as dg

from foldwise.assets.bad_input import flags_as_keys
from foldwise.assets.displays.champion import OUTCOME
from foldwise.core.wording import listing
from foldwise.resources.runs import failure_of, warnings_of

ENDED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE]
ABOUT_ASSETS = {dg.DagsterEventType.ASSET_MATERIALIZATION, dg.DagsterEventType.ASSET_OBSERVATION}
# A run's end is stamped before it is committed, so each reading reaches back before the last.
OVERLAP = timedelta(minutes=1)


class ReportLine(NamedTuple):
    """One line for the terminal, and whether it reports a failure or a warning."""

    text: str
    is_trouble: bool


class RunReporter:
    """A reader of Dagster's history that reports each newly ended run once."""

    def __init__(self, instance: dg.DagsterInstance) -> None:
        self._instance = instance
        self._last_read = datetime.now(UTC)
        self._reported = {run.run_id for run in self._ended_lately()}

    def new_lines(self) -> Iterator[ReportLine]:
        """Yield a line for each run that has ended since the last call, and one for each of its warnings."""
        for run in self._ended_lately():
            if run.run_id not in self._reported:
                self._reported.add(run.run_id)
                what = self._success(run) if run.is_success else self._failure(run)
                start = f"{datetime.now():%Y-%m-%d %H:%M} {_subject(run)}:"
                yield ReportLine(f"{start} {what}", not run.is_success)
                # Some trouble, such as a fall in live performance, fails no run and shows only as a warning.
                for warning in warnings_of(self._instance, run.run_id):
                    yield ReportLine(f"{start} {warning}", True)

    def _ended_lately(self) -> list[dg.DagsterRun]:
        since = self._last_read - OVERLAP
        self._last_read = datetime.now(UTC)
        return list(
            self._instance.get_runs(dg.RunsFilter(statuses=ENDED, updated_after=since), ascending=True)
        )

    def _success(self, run: dg.DagsterRun) -> str:
        """Return what a successful run did, in sentences made from its assets' metadata."""
        sentences = []
        for entry in self._instance.all_logs(run.run_id, of_type=ABOUT_ASSETS):
            event = entry.asset_materialization or entry.asset_observation
            if event is None:
                continue
            step = event.asset_key.path[-1]
            shown = {label: item.value for label, item in event.metadata.items()}
            if step == "champion" and OUTCOME in shown:
                sentences.append(str(shown[OUTCOME]))
            elif step == "raw_table" and entry.asset_observation:
                sentences.append(str(event.description))
            elif step == "predictions" and "model_version" in shown:
                sentences.append(
                    f"Version {shown['model_version']} made {shown['dagster/row_count']:,} predictions."
                )
            elif step == "monitoring" and "outcomes" in shown:
                sentences.append(
                    f"{shown['outcomes']:,} of {shown['predictions']:,} logged predictions have outcomes."
                )
        return " ".join(sentences) or "Finished."

    def _failure(self, run: dg.DagsterRun) -> str:
        """Return why a run failed, in words for the terminal."""
        failure = failure_of(self._instance, run.run_id)
        if failure.kind != "check":
            return flags_as_keys(failure.reason, failure.step)
        entries = self._instance.all_logs(run.run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION)
        checks = [entry.get_dagster_event().asset_check_evaluation_data for entry in entries]
        failed = [c.check_name for c in checks if not c.passed and c.severity is dg.AssetCheckSeverity.ERROR]
        return f"The new version failed {listing(failed)}, so it is not put in use."


def _subject(run: dg.DagsterRun) -> str:
    """Return the experiments whose assets were picked in the UI, or else the job's name."""
    return ", ".join(sorted({key.path[0] for key in run.asset_selection or ()})) or run.job_name
