"""The snapshots of an experiment's further tables: as they were last read, and as a version read them.

A table that has just been read waits in `tables/`, where the next reading replaces it. It joins the kept
snapshots only when a model is trained on it, so ticks that find nothing new fill no disk.
"""

from dataclasses import dataclass
from pathlib import Path

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import DATAFRAME, Experiment
from foldwise.core.serialization import from_json, to_json
from foldwise.core.table import SOURCE, Frames, Profile, Table
from foldwise.reading.addresses import source_stamp
from foldwise.reading.atomic import replace_text
from foldwise.reading.snapshots import SnapshotFile, write_snapshot
from foldwise.reading.table_sources import TableSources
from foldwise.resources.home import Home
from foldwise.resources.lineage import digest
from foldwise.resources.tracking.registry import Registry
from foldwise.resources.tracking.versions import Version

RECORD = "latest.json"


@dataclass(frozen=True)
class LatestReading:
    """What was last read for one table of an experiment."""

    snapshot: str
    settings: str  # The `reading_digest` of the experiment that it was read for.
    stamp: str | None  # The stamp of the table's source, taken before it was read.


def snapshot_name(profile: Profile) -> str:
    # The same rows can come with other notes on how they were read, which the snapshot holds too.
    return f"{profile.fingerprint}-{digest(repr(profile))[:8]}.duckdb"


def reading_digest(experiment: Experiment, name: str) -> str:
    """Return a text that is equal for experiments that make the same table of the same sources."""
    from foldwise.reading.table_order import reading_order

    tables = (experiment.tables[each] for each in reading_order(experiment, [name]))
    return digest(str(experiment.as_of), *sorted(each.model_dump_json(exclude={"source"}) for each in tables))


@dataclass(frozen=True)
class LatestTables:
    """The tables of one experiment, as each was last read."""

    home: Home
    experiment: Experiment

    def store(self, name: str, table: Table, stamp: str | None) -> Path:
        """Make this the table's latest reading, and return where its snapshot is."""
        reading = LatestReading(snapshot_name(table.profile), reading_digest(self.experiment, name), stamp)
        folder = self.home.folder("tables", self.experiment.name, name)
        self.home.mark_format()
        with self.home.lock(f"tables-{self.experiment.name}"):
            # Pruning spares what the record names, so the name is stored before the snapshot is relied on.
            with self.home.lock("snapshots"):
                replace_text(folder / RECORD, to_json(reading))
            if not self.file(name, reading).exists():
                write_snapshot(table, folder / reading.snapshot)
            for earlier in folder.glob("*.duckdb"):
                if earlier.name != reading.snapshot:
                    earlier.unlink()
        return self.file(name, reading)

    def find(self, name: str) -> LatestReading | None:
        """Return the table's latest reading, unless that is gone or was made with other settings."""
        record = self._folder(name) / RECORD
        reading = _reading_in(record) if record.exists() else None
        if reading and reading.settings == reading_digest(self.experiment, name):
            return reading if self.file(name, reading).exists() else None
        return None

    def file(self, name: str, reading: LatestReading) -> Path:
        """Return the reading's snapshot: the kept one if there is one, or else the one in `tables/`."""
        kept = self.home.snapshot(reading.snapshot)
        return kept if kept.exists() else self._folder(name) / reading.snapshot

    def keep(self, name: str, table: Table) -> None:
        """Put the table among the snapshots that versions rely on."""
        kept = self.home.folder("snapshots") / snapshot_name(table.profile)
        waiting = self._folder(name) / kept.name
        with self.home.lock(f"tables-{self.experiment.name}"):
            if waiting.exists():
                waiting.replace(kept)
            elif not kept.exists():
                write_snapshot(table, kept)

    def _folder(self, name: str) -> Path:
        return self.home.path / "tables" / self.experiment.name / name


def _reading_in(record: Path) -> LatestReading:
    return from_json(LatestReading, record.read_text(), str(record))


def latest_snapshots(home: Home) -> set[str]:
    """Return the snapshot of each table's latest reading, over all experiments."""
    return {_reading_in(record).snapshot for record in home.path.glob(f"tables/*/*/{RECORD}")}


def table_sources(
    registry: Registry,
    version: Version,
    evidence: Evidence,
    current: Experiment | None,
    *,
    latest: bool = False,
) -> TableSources:
    """Return where a stored version finds its further tables now.

    `current` is the experiment as it stands, which knows where they are and their passwords. A table that
    comes as a DataFrame is the version's own snapshot of it or, with `latest`, the one that was last read.
    """
    sources = TableSources.of(evidence).moved_to(current)
    if any(decision.is_move for decision in version.decisions):
        # A replay that a person has put in use scores today's rows.
        sources = sources.as_of(None)
    if latest:
        return sources.given(latest_frames(registry.home, sources.experiment))
    return sources.given(kept_frames(registry.home, sources.experiment, version))


def _given_as_frames(experiment: Experiment) -> list[str]:
    sources = zip((SOURCE, *experiment.tables), experiment.sources, strict=True)
    return [name for name, source in sources if source == DATAFRAME]


def latest_frames(home: Home, experiment: Experiment) -> Frames:
    """Return each table that comes as a DataFrame, as it was last read with these settings."""
    latest = LatestTables(home, experiment)
    readings = {name: latest.find(name) for name in _given_as_frames(experiment)}
    return {name: SnapshotFile(latest.file(name, reading)) for name, reading in readings.items() if reading}


def kept_frames(home: Home, experiment: Experiment, version: Version) -> Frames:
    """Return each table that came as a DataFrame, as the version read it."""
    snapshots = version.facts.table_snapshots
    names = [name for name in _given_as_frames(experiment) if name in snapshots]
    return {name: SnapshotFile(home.snapshot(snapshots[name])) for name in names}


def scoring_snapshots(experiment: Experiment, version: Version) -> set[str]:
    """Return the snapshots that the version scores with. Only a `label` reads that of the source."""
    names = [name for name in _given_as_frames(experiment) if name != SOURCE or experiment.label]
    return {file for name, file in version.facts.table_snapshots.items() if name in names}


def tables_stamp(home: Home, experiment: Experiment) -> str | None:
    """Return a text that changes whenever a further table does, or None where only reading it tells."""
    latest = LatestTables(home, experiment)
    stamps = [
        repr(latest.find(name)) if table.source == DATAFRAME else source_stamp(table.source)
        for name, table in experiment.tables.items()
    ]
    return None if None in stamps else digest(*map(str, stamps))
