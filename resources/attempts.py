"""The files that one training's steps hand to each other."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from foldwise.core import serialization
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.reading.atomic import replacing
from foldwise.resources.home import Home

Record = TypeVar("Record")


@dataclass(frozen=True)
class Request:
    """A record of what `raw_table` read, for which experiment, and when."""

    experiment: Experiment
    snapshot: str
    started: datetime
    # The snapshot of each further table and, if there are any, of the source.
    tables: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ComparedChampion:
    """The champion that `evaluation` measured the candidate against."""

    version: int | None


@dataclass(frozen=True)
class AttemptFolder:
    """The folder in which the steps of one training store their records.

    Each materialization of `raw_table` gets its own, so that no step mixes two tables or two experiments.
    """

    folder: Path

    @property
    def request(self) -> Request:
        return self.load("raw_table", Request)

    def holds(self, step: str) -> bool:
        """Return whether the step has stored its record."""
        return self.file(step).exists()

    def save(self, step: str, record: object) -> None:
        with replacing(self.file(step)) as draft:
            serialization.save(record, draft)

    def load(self, step: str, kind: type[Record]) -> Record:
        if not self.holds(step):
            raise InputError(
                f"{self.folder.parent.name}: {step} has not been materialized since the table was last "
                "read. Materialize it first."
            )
        return serialization.load(kind, self.file(step))

    @contextmanager
    def prediction_sink(self, fold: int) -> Iterator[Callable[[pd.DataFrame], None]]:
        """Yield a function that appends a batch of the fold's out-of-fold predictions to its file."""
        writer = None

        def append(batch: pd.DataFrame) -> None:
            nonlocal writer
            rows = pa.Table.from_pandas(batch, preserve_index=False)
            writer = writer or pq.ParquetWriter(draft, rows.schema, use_dictionary=False)
            writer.write_table(rows.cast(writer.schema))

        with replacing(self.predictions / f"fold_{fold}.parquet") as draft:
            try:
                yield append
            finally:
                if writer:
                    writer.close()
            draft.touch()

    @property
    def predictions(self) -> Path:
        """Return the folder of out-of-fold predictions, which has one Parquet file for each fold."""
        return self.folder / "out_of_fold"

    def file(self, step: str) -> Path:
        return self.folder / f"{step}.zip"


def attempts_in(home: Home, name: str = "*") -> list[AttemptFolder]:
    """Return the stored attempts of the named experiment or, by default, of all experiments."""
    return [AttemptFolder(file.parent) for file in home.path.glob(f"attempts/{name}/*/raw_table.zip")]
