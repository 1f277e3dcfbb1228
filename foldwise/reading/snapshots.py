"""A typed table, kept as one immutable DuckDB file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pandas as pd
from pydantic import TypeAdapter

from foldwise.core.table import Profile, Table
from foldwise.reading.output import replacing
from foldwise.reading.sources import FrameTable


def write_snapshot(table: Table, path: Path) -> None:
    frame = pd.concat(table.batches([column.name for column in table.profile.columns]))
    with replacing(Path(path)) as draft, duckdb.connect(draft) as database:
        database.from_df(frame).create("cells")
        database.execute(
            "CREATE TABLE profile AS SELECT ?", [TypeAdapter(Profile).dump_json(table.profile).decode()]
        )


@contextmanager
def open_snapshot(path: Path) -> Iterator[Table]:
    with duckdb.connect(path, read_only=True) as database:
        profile = TypeAdapter(Profile).validate_json(database.execute("FROM profile").fetchall()[0][0])
        yield FrameTable(database.execute("FROM cells").df(), profile)
