"""Every logged batch of predictions as an immutable DuckDB file, with the outcomes so far beside it.

A file is written under another name and renamed, so reading needs no lock, and a crash no repair.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa

from foldwise.core.errors import InputError
from foldwise.core.monitoring.live.known_outcomes import KnownOutcomes
from foldwise.core.monitoring.live.review import Batch
from foldwise.core.serialization import from_json, to_json
from foldwise.reading.atomic import replace_text
from foldwise.reading.engine import FAILED_WRITE, connected, new_database
from foldwise.reading.snapshots import is_locked
from foldwise.resources.home import Home

# This keeps a year of batches, and allows time for the last outcomes to come.
KEPT_FOR = timedelta(days=400)
MOST_BATCHES = 1_000
# Outcomes may come years late, so the first batch of each month stays for longer.
MONTHLY_KEPT_FOR = timedelta(days=5 * 365)
# After a label's window has closed, its table must catch up and `monitor` must run.
TIME_TO_BE_JUDGED = timedelta(days=30)
TIME_IN_NAME = "%Y%m%dT%H%M%S%f"


class PredictionLog:
    """The logged predictions of one experiment, with their outcomes so far."""

    def __init__(self, home: Home, name: str) -> None:
        self.home = home
        self.name = name
        self.folder = home.path / "predictions" / name

    def files(self) -> list[Path]:
        """Return the file of each batch, oldest first."""
        return sorted(self.folder.glob("[0-9]*.duckdb"))

    def batches(self) -> list[Batch]:
        return [_batch_in(file) for file in self.files()]

    def last_batch(self) -> Batch | None:
        files = self.files()
        return _batch_in(files[-1]) if files else None

    def add(self, batch: Batch, parts: Iterable[pa.Table]) -> None:
        """Log the batch whole or not at all, unless it was logged before."""
        with self.home.lock(f"log-{self.name}"):
            if any(self.folder.glob(f"*-{batch.key}.duckdb")):
                return
            self.home.mark_format()
            with _written(self._file(batch)) as database:
                database.execute("CREATE TABLE batch AS SELECT ? AS json", [to_json(batch)])
                for place, part in enumerate(parts):
                    rows = database.from_arrow(part)
                    (rows.insert_into if place else rows.create)("predictions")
            self._prune(batch.scored_at)

    def predictions(self, batch: Batch) -> pa.Table:
        return _read(self._file(batch), "predictions")

    def outcomes(self, batch: Batch) -> KnownOutcomes:
        """Return what is known so far of each of the batch's predictions."""
        file = self._outcomes_of(self._file(batch))
        if not file.exists():
            return KnownOutcomes.of(pd.DataFrame(index=range(batch.rows)))
        return KnownOutcomes.of(_read(file, "outcomes").to_pandas())

    def keep_outcomes(self, batch: Batch, outcomes: KnownOutcomes) -> None:
        self.home.mark_format()
        with _written(self._outcomes_of(self._file(batch))) as database:
            database.from_arrow(pa.Table.from_pandas(outcomes.as_frame())).create("outcomes")

    def first_read(self, fingerprint: str, now: datetime) -> datetime:
        """Return when a table of outcomes with this content was first read, which may be `now`."""
        times = self._first_reads()
        if fingerprint not in times:
            times[fingerprint] = now.isoformat()
            newest = dict(list(times.items())[-MOST_BATCHES:])
            replace_text(self._tables_file, json.dumps(newest))
        return datetime.fromisoformat(times[fingerprint])

    def forget_read(self, fingerprint: str) -> None:
        """Let a table that was refused count as new when it is next read."""
        times = self._first_reads()
        times.pop(fingerprint, None)
        replace_text(self._tables_file, json.dumps(times))

    def _first_reads(self) -> dict[str, str]:
        file = self._tables_file
        return json.loads(file.read_text(encoding="utf-8")) if file.exists() else {}

    @property
    def _tables_file(self) -> Path:
        return self.folder / "outcomes" / "tables.json"

    def removed_unjudged(self) -> int:
        """Return how many batches have been removed before any of their outcomes was known."""
        file = self._unjudged_file
        return int(file.read_text(encoding="utf-8")) if file.exists() else 0

    @property
    def _unjudged_file(self) -> Path:
        return self.folder / "removed_unjudged.txt"

    def _file(self, batch: Batch) -> Path:
        return self.folder / f"{batch.scored_at:{TIME_IN_NAME}}-{batch.key}.duckdb"

    def _outcomes_of(self, file: Path) -> Path:
        return self.folder / "outcomes" / file.name

    def _prune(self, now: datetime) -> None:
        """Remove the batches whose time is up. With a label, that time runs from the close of the window."""
        for file, lifetime in _lifetimes(self.files()):
            if _scored_at(file) + lifetime >= now:
                continue
            try:
                closes_at = _batch_in(file).closes_at
            except InputError:
                continue  # It may still be waiting, and `monitor` reports the file.
            if closes_at and closes_at + max(lifetime, TIME_TO_BE_JUDGED) >= now:
                continue
            outcomes = self._outcomes_of(file)
            if not outcomes.exists():
                replace_text(self._unjudged_file, str(self.removed_unjudged() + 1))
            outcomes.unlink(missing_ok=True)
            file.unlink(missing_ok=True)


def _lifetimes(files: list[Path]) -> Iterator[tuple[Path, timedelta]]:
    """Yield each of these files, which come oldest first, with the time for which it is kept."""
    previous = datetime.min.date()
    for place, file in enumerate(files):
        day = _scored_at(file).date()
        if (day.year, day.month) != (previous.year, previous.month):
            yield file, MONTHLY_KEPT_FOR
        elif day != previous or len(files) - place <= MOST_BATCHES:
            yield file, KEPT_FOR
        else:
            yield file, timedelta(0)
        previous = day


def _scored_at(file: Path) -> datetime:
    return datetime.strptime(file.name.partition("-")[0], TIME_IN_NAME).replace(tzinfo=UTC)


def _batch_in(file: Path) -> Batch:
    return from_json(Batch, _read(file, "batch")["json"][0].as_py(), str(file))


@contextmanager
def _written(path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield a connection to a new file of the log, and report a failed write as an InputError."""
    try:
        with new_database(path, n_columns=8) as database:
            yield database
    except (*FAILED_WRITE, OSError) as error:
        raise InputError(
            f"{path.parent}: the prediction log cannot be written ({error!s:.300}). Check the free space, "
            "and run the command again."
        ) from None


def _read(file: Path, table: str) -> pa.Table:
    """Return one table of a file of the log, even while someone is looking at the file in DuckDB."""
    try:
        try:
            return _table_in(file, table)
        except duckdb.IOException as error:
            if not is_locked(error) and os.access(file, os.R_OK):
                raise
        # DuckDB locks a file that is merely open. These files never change, so a copy is as good.
        with tempfile.TemporaryDirectory(prefix="foldwise-") as scratch:
            return _table_in(Path(shutil.copyfile(file, Path(scratch, file.name))), table)
    except OSError as error:
        raise InputError(
            f"{file}: this file of the prediction log cannot be opened ({error.strerror}). Close any "
            "program that has it open, check its permissions, and run the command again."
        ) from None
    except duckdb.Error as error:
        raise InputError(
            f"{file}: this file of the prediction log is damaged ({error!s:.300}). Restore or delete it."
        ) from None


def _table_in(file: Path, table: str) -> pa.Table:
    with connected(file, n_columns=8) as database:
        return database.table(table).to_arrow_table()
