"""The DuckDB snapshots, and the attempts that train on them."""

import shutil
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.table import Profile, Table
from foldwise.core.training.plan import Plan
from foldwise.core.training.study import Study, prepare
from foldwise.reading.snapshots import open_snapshot, write_snapshot
from foldwise.reading.sources import open_table
from foldwise.resources.attempts import Attempt, Request, attempts_in
from foldwise.resources.home import Home
from foldwise.resources.lineage import digest, without_secrets


@dataclass(frozen=True)
class _ReadAhead:
    started: datetime
    table: Table
    plan: Plan


class Warehouse:
    """Keeps the last study open, so that steps in one process encode the rows once."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._open = ExitStack()
        self._ahead: _ReadAhead | None = None
        self._studies: dict[Attempt, Study] = {}

    def read_ahead(self, experiment: Experiment, frame: pd.DataFrame | None = None) -> None:
        """Read and plan for the next attempt, so that bad input is refused before anything is stored."""
        started = datetime.now(UTC)
        table = self._open.enter_context(open_table(experiment, frame))
        self._ahead = _ReadAhead(started, table, prepare(table, without_secrets(experiment)).plan)

    def begin(self, experiment: Experiment, run_id: str) -> tuple[Attempt, Profile]:
        """Read the source into a snapshot, and start an attempt on it."""
        ahead, self._ahead = self._ahead, None
        started = ahead.started if ahead else datetime.now(UTC)
        table = ahead.table if ahead else self._open.enter_context(open_table(experiment))
        profile = table.profile
        # The same rows can come with other notes on how they were read, which the snapshot holds too.
        snapshot = f"{profile.fingerprint}-{digest(repr(profile))[:8]}.duckdb"
        attempt = Attempt(self.home.folder("attempts", experiment.name) / run_id)
        # Pruning spares what an attempt names, so the name is stored before the snapshot is relied on.
        with self.home.lock("snapshots"):
            attempt.save("raw_table", Request(without_secrets(experiment), snapshot, started))
        if not self.snapshot(snapshot).exists():
            write_snapshot(table, self.snapshot(snapshot))
        self.close()
        if ahead:
            self._keep(attempt, lambda table: Study(table, ahead.plan))
        return attempt, profile

    def prepare(self, attempt: Attempt) -> Study:
        """Plan the attempt's study, and store the plan."""
        if attempt not in self._studies:
            self._keep(attempt, lambda table: prepare(table, attempt.request.experiment))
        attempt.save("standardized", self._studies[attempt].plan)
        return self._studies[attempt]

    def study(self, attempt: Attempt) -> Study:
        """The study that was planned for the attempt."""
        if attempt not in self._studies:
            self._keep(attempt, lambda table: Study(table, attempt.load("standardized", Plan)))
        return self._studies[attempt]

    def attempt(self, name: str, run_ids: Iterable[str]) -> Attempt:
        """The attempt that the first of these runs began, or else the experiment's newest."""
        with self.home.lock("snapshots"):
            attempts = {attempt.folder.name: attempt for attempt in attempts_in(self.home, name)}
            if not attempts:
                raise InputError(f"{name}: the table has not been read yet. Materialize raw_table first.")
            own = next((attempts[run_id] for run_id in run_ids if run_id in attempts), None)
            return own or max(attempts.values(), key=lambda attempt: attempt.request.started)

    def discard_attempts(self, name: str, is_over: Callable[[str], bool]) -> None:
        """Remove the files of the experiment's attempts whose runs are over."""
        with self.home.lock("snapshots"):
            for folder in self.home.folder("attempts", name).iterdir():
                if is_over(folder.name):
                    shutil.rmtree(folder, ignore_errors=True)

    def snapshot(self, name: str) -> Path:
        return self.home.path / "snapshots" / name

    def close(self) -> None:
        self._studies.clear()
        self._open.close()

    def _keep(self, attempt: Attempt, make: Callable[[Table], Study]) -> None:
        self.close()
        snapshot = self.snapshot(attempt.request.snapshot)
        if not snapshot.exists():
            raise InputError(f"{snapshot}: the snapshot is gone. Materialize raw_table again.")
        self._studies[attempt] = make(self._open.enter_context(open_snapshot(snapshot)))
