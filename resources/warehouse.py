"""The DuckDB snapshots, and the attempts that train on them."""

import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.experiment import DATAFRAME, Experiment
from foldwise.core.table import NO_FRAMES, SOURCE, Frames, Profile, Table
from foldwise.core.training.plan import Plan
from foldwise.core.training.study import Study, prepare
from foldwise.reading.addresses import source_stamp
from foldwise.reading.snapshots import SnapshotFile, open_snapshot, write_snapshot
from foldwise.reading.sources import open_with_inputs
from foldwise.resources.attempts import AttemptFolder, Request, attempts_in
from foldwise.resources.freshness import record_reading, table_stamp
from foldwise.resources.home import Home
from foldwise.resources.lineage import as_trained
from foldwise.resources.table_snapshots import LatestTables, snapshot_name


@dataclass(frozen=True)
class SourceReading:
    """An experiment's table that has just been read, before it is stored as a snapshot."""

    started: datetime
    table: Table
    stamp: str | None  # The `table_stamp`, taken before the source was read.
    table_stamps: Mapping[str, str | None]  # The stamp of each further table's source, taken likewise.
    inputs: Mapping[str, Table]  # What the table was made of: see `OpenedTables`.
    plan: Plan | None = None


class Warehouse:
    """The store of snapshots and attempts.

    It keeps the last study open, so that steps in one process encode the rows once.
    """

    def __init__(self, home: Home) -> None:
        self.home = home
        self.given_frame: pd.DataFrame | None = None  # The source, if a Python call handed it over.
        self._open = ExitStack()
        self._ahead: SourceReading | None = None
        self._studies: dict[AttemptFolder, Study] = {}

    def read_ahead(
        self, experiment: Experiment, frame: pd.DataFrame | None = None, frames: Frames = NO_FRAMES
    ) -> None:
        """Read and plan for the next attempt, so that bad input is refused before anything is stored."""
        self.given_frame = frame
        reading = self._read(experiment, frame, frames)
        self._ahead = replace(reading, plan=prepare(reading.table, as_trained(experiment)).plan)

    @property
    def started(self) -> datetime:
        """Return when the next attempt's table was read ahead, or else the present time."""
        return self._ahead.started if self._ahead else datetime.now(UTC)

    def read_table(
        self, experiment: Experiment, name: str, frame: pd.DataFrame | None
    ) -> tuple[Profile, Path]:
        """Store a further table as it was read ahead, or else as it is now. Return its profile and file."""
        from foldwise.reading.further_tables import open_tables

        latest = LatestTables(self.home, experiment)
        if self._ahead:
            table = self._ahead.inputs[name]
            return table.profile, latest.store(name, table, self._ahead.table_stamps[name])
        stamp = _stamp_of(experiment, name)
        others, _ = self._last_read(experiment, [other for other in experiment.tables if other != name])
        frames = others if frame is None else {**others, name: frame}
        with open_tables(experiment, frames, only=[name]) as tables:
            return tables[name].profile, latest.store(name, tables[name], stamp)

    def read(self, experiment: Experiment, frame: pd.DataFrame | None = None) -> SourceReading:
        """Return the table that was read ahead, or else read it now, with the further tables as last read."""
        reading = self._ahead
        self._ahead = None
        if reading is None:
            reading = self._read(experiment, frame, *self._last_read(experiment, experiment.tables))
        record_reading(self.home, experiment, reading.stamp, reading.table.profile)
        if experiment.source == DATAFRAME and reading.inputs and not experiment.as_of:
            # Scoring needs the newest entities, even if no model is trained on them.
            LatestTables(self.home, experiment).store(SOURCE, reading.inputs[SOURCE], None)
        return reading

    def _last_read(
        self, experiment: Experiment, names: Iterable[str]
    ) -> tuple[Frames, dict[str, str | None]]:
        """Return those of the tables whose latest reading can serve the experiment, and their stamps."""
        frames = {}
        stamps = {}
        for name in names:
            latest = LatestTables(self.home, experiment)
            reading = latest.find(name)
            if reading is None and not experiment.tables[name].query:
                # A whole table can still be cut at an `as_of` from the launchpad, as a query's result cannot.
                reading = LatestTables(self.home, experiment.changed(as_of=None)).find(name)
            if reading:
                frames[name] = SnapshotFile(latest.file(name, reading))
                stamps[name] = reading.stamp
        return frames, stamps

    def _read(
        self,
        experiment: Experiment,
        frame: pd.DataFrame | None,
        frames: Frames,
        known_stamps: Mapping[str, str | None] = {},
    ) -> SourceReading:
        started = datetime.now(UTC)
        stamps = {name: _stamp_of(experiment, name) for name in experiment.tables if name not in known_stamps}
        stamps |= known_stamps
        stamp = table_stamp(experiment, stamps)
        opened = self._open.enter_context(open_with_inputs(experiment, frame, frames))
        return SourceReading(started, opened.rows, stamp, stamps, opened.inputs)

    def begin(self, experiment: Experiment, run_id: str, reading: SourceReading) -> AttemptFolder:
        """Store the table as a snapshot, and start an attempt on it."""
        started = reading.started
        table = reading.table
        profile = reading.table.profile
        snapshot = snapshot_name(profile)
        tables = {name: snapshot_name(each.profile) for name, each in reading.inputs.items()}
        self.home.mark_format()
        attempt = AttemptFolder(self.home.folder("attempts", experiment.name) / run_id)
        # Pruning spares what an attempt names, so the name is stored before the snapshot is relied on.
        with self.home.lock("snapshots"):
            attempt.save("raw_table", Request(as_trained(experiment), snapshot, started, tables))
        file = self.home.snapshot(snapshot)
        if not file.exists():
            write_snapshot(table, file)
        for name, each in reading.inputs.items():
            LatestTables(self.home, experiment).keep(name, each)
        self.close()
        plan = reading.plan
        if plan:
            self._keep(attempt, lambda table: Study(table, plan))
        return attempt

    def prepare(self, attempt: AttemptFolder, positive: str | None = None) -> Study:
        """Plan the attempt's study, and store the plan. With `positive`, plan anew for that class."""
        if positive is not None:
            experiment = attempt.request.experiment.changed(positive=positive)
            self._keep(attempt, lambda table: prepare(table, experiment))
        elif attempt not in self._studies:
            self._keep(attempt, lambda table: prepare(table, attempt.request.experiment))
        attempt.save("standardized", self._studies[attempt].plan)
        return self._studies[attempt]

    def study(self, attempt: AttemptFolder) -> Study:
        """Return the study that was planned for the attempt."""
        if attempt not in self._studies:
            self._keep(attempt, lambda table: Study(table, attempt.load("standardized", Plan)))
        return self._studies[attempt]

    def attempt(self, name: str, run_ids: Iterable[str]) -> AttemptFolder:
        """Return the attempt of the first of these runs that began one, or else the experiment's newest."""
        with self.home.lock("snapshots"):
            attempts = {attempt.folder.name: attempt for attempt in attempts_in(self.home, name)}
            if not attempts:
                raise InputError(f"{name}: the table has not been read yet. Materialize raw_table first.")
            self.home.mark_format()  # The step will store a record, perhaps in an older release's attempt.
            own = next((attempts[run_id] for run_id in run_ids if run_id in attempts), None)
            return own or max(attempts.values(), key=lambda attempt: attempt.request.started)

    def discard_attempts(self, name: str, is_over: Callable[[str], bool]) -> None:
        """Remove the files of the experiment's attempts whose runs are over."""
        with self.home.lock("snapshots"):
            for folder in self.home.folder("attempts", name).iterdir():
                if is_over(folder.name):
                    shutil.rmtree(folder, ignore_errors=True)

    def close(self) -> None:
        self._studies.clear()
        self._open.close()

    def _keep(self, attempt: AttemptFolder, make: Callable[[Table], Study]) -> None:
        """Close what is open, and cache the study that `make` builds from the attempt's snapshot."""
        self.close()
        snapshot = self.home.snapshot(attempt.request.snapshot)
        if not snapshot.exists():
            raise InputError(f"{snapshot}: the snapshot is gone. Materialize raw_table again.")
        self._studies[attempt] = make(self._open.enter_context(open_snapshot(snapshot)))


def _stamp_of(experiment: Experiment, name: str) -> str | None:
    source = experiment.tables[name].source
    return None if source == DATAFRAME else source_stamp(source)
