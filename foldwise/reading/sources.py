"""Opens a source as a typed table."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment, ReadOptions
from foldwise.core.table import Column, Profile, Table
from foldwise.reading.addresses import source_files, source_stamp

__all__ = ["open_scoring_table", "open_table", "source_files", "source_stamp"]


@dataclass
class FrameTable:
    frame: pd.DataFrame
    profile: Profile

    def batches(self, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
        step = max(1, 1_500_000 // len(self.frame.columns))
        for start in range(0, len(self.frame), step):
            yield self.frame[list(columns)].iloc[start : start + step]


def _read(source: str) -> pd.DataFrame:
    if not source_files(source):
        raise InputError(f"{source}: there is no such file.")
    if source.endswith(".parquet"):
        return pd.read_parquet(source)
    return pd.read_csv(source, sep=None, engine="python", dtype=str, na_values=[" ", "?"])


def _typed(frame: pd.DataFrame, origin: str, kinds: Mapping[str, str]) -> FrameTable:
    typed, columns = {}, []
    for name, cells in frame.items():
        name = str(name)
        kind = kinds.get(name, "date" if cells.dtype.kind == "M" else "numeric")
        if kind == "numeric":
            try:
                cells = cells.astype(float)
            except (ValueError, TypeError):
                kind = "category"
        if kind in ("category", "text"):
            cells = cells.astype("str").str.strip()
        typed[name] = pd.to_datetime(cells) if kind == "date" else cells
        mean = float(cells.mean()) if kind == "numeric" else None
        columns.append(Column(name, kind, int(cells.isna().sum()), cells.nunique(), mean))
    frame = pd.DataFrame(typed).reset_index(drop=True)
    digest = hashlib.sha256(pd.util.hash_pandas_object(frame).to_numpy().tobytes()).hexdigest()[:16]
    return FrameTable(frame, Profile(origin, digest, len(frame), tuple(columns)))


@contextmanager
def open_table(experiment: Experiment, frame: pd.DataFrame | None = None) -> Iterator[Table]:
    yield _typed(_read(experiment.source) if frame is None else frame, experiment.source, experiment.kinds)


@contextmanager
def open_scoring_table(
    source: str,
    trained: Sequence[Column],
    *,
    optional: Sequence[Column] = (),
    read: ReadOptions,
    query: str | None = None,
    levels: Mapping[str, Sequence[str]] = {},
) -> Iterator[Table]:
    frame = _read(source)
    for column in trained:
        if column.name not in frame:
            raise InputError(f"{source}: the column {column.name!r} is missing.")
    kinds = {column.name: column.kind for column in (*optional, *trained) if column.name in frame}
    yield _typed(frame[list(kinds)], source, kinds)
