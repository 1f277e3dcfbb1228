"""Writes a table as CSV, Parquet or a workbook."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A name to write under, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as folder:
        draft = Path(folder, path.name)
        yield draft
        os.replace(draft, path)


def write_table(
    batches: Iterable[pd.DataFrame], path: str | Path, *, inputs: Iterable[str | Path] = ()
) -> int:
    """Write the rows to `path` and return how many there were."""
    frame = pd.concat(batches)
    with replacing(Path(path)) as draft:
        writers = {".parquet": frame.to_parquet, ".xlsx": frame.to_excel}
        writers.get(draft.suffix, frame.to_csv)(draft, index=False)
    return len(frame)
