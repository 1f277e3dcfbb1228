"""Hands DuckDB a table's events a few entities at a time, so that memory does not grow with the table."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from foldwise.core.events import EventFeatures, KeyedTable
from foldwise.core.table import Table
from foldwise.reading.arrays import DATE, NUMBER, blanked
from foldwise.reading.engine import connected
from foldwise.reading.events.columns import as_array
from foldwise.reading.events.dating import last_moments, seen_at
from foldwise.reading.events.keys import NO_ENTITY, Entities
from foldwise.reading.spool import Chunk, Spool

CELLS_IN_A_PART = 8_000_000
SPARE_MEGABYTES = 640  # Beyond this, the events of one very busy entity spill to the temporary folder.
# In a table without times, every event gets the first of these times and every cutoff the second,
# so that every row sees all of the events.
UNDATED_EVENT = np.datetime64("1970-01-01", "us")
UNDATED_ROW = np.datetime64("1970-01-02", "us")


@dataclass(frozen=True)
class Cutoffs:
    """Rows that each stand for one entity at one time."""

    entities: Entities
    codes: np.ndarray  # Each row's entity.
    times: np.ndarray | None  # Each row's time, as datetime64[us] in UTC.

    @classmethod
    def of(cls, ids: pd.Series, times: pd.Series | None, events: EventFeatures) -> "Cutoffs":
        entities = Entities(ids, events.ignores_case)
        return cls(entities, entities.codes, None if times is None else times.to_numpy("datetime64[us]"))

    def times_for(self, keyed: KeyedTable) -> np.ndarray:
        """Return the time as of which each row sees this table."""
        if not keyed.time:
            return UNDATED_ROW.repeat(len(self.codes))
        assert self.times is not None, "A table with times needs rows with times."
        return seen_at(keyed, self.times)


def event_times(keyed: KeyedTable, batch: pd.DataFrame) -> np.ndarray:
    """Return the last moment at which each event in a batch of the table may have happened."""
    if not keyed.time:
        return UNDATED_EVENT.repeat(len(batch))
    return last_moments(keyed, batch[keyed.time].to_numpy("datetime64[us]"))


def query_by_entity(
    sql: str,
    cutoffs: Cutoffs,
    keyed: KeyedTable,
    table: Table,
    columns: Mapping[str, Callable[[pd.DataFrame], pa.Array]],
    reads: Sequence[str],
    *,
    width: int,
    finish: Callable[[pa.ChunkedArray], pa.Array],
) -> Iterator[pa.Array]:
    """Yield each column of the query's result, with an entry for each row of `cutoffs`, in their order.

    The query reads `cutoffs(row, entity, moment)` and `events(entity, moment, ...)`, whose other `columns`
    are computed from batches of the table's columns `reads`. It gives `row` first, and each row once.
    An event's `moment` is as `event_times` gives it.
    A row that lacks an id or a time is not shown to the query, and its entries are null.
    `width` is about how many numbers the query holds for each event or row, and sets the size of a part.
    `finish` converts each part's columns before they are kept.
    """
    n_rows = len(cutoffs.codes)
    times = cutoffs.times_for(keyed)
    n_parts = math.ceil((table.profile.n_rows + n_rows) * width / CELLS_IN_A_PART)
    n_parts = max(1, min(n_parts, len(cutoffs.entities)))
    usable_rows = np.flatnonzero((cutoffs.codes != NO_ENTITY) & ~np.isnat(times))

    with Spool() as spool:
        events = _events_by_part(cutoffs.entities, keyed, table, columns, reads, n_parts, spool)
        results: list[list[Chunk]] = []
        places = np.full(n_rows, -1)  # This is each row's position in the concatenated results.
        n_done = 0
        with connected(n_columns=width, spare_megabytes=SPARE_MEGABYTES) as database:
            for rows, part in zip(
                _split_into_parts(usable_rows, cutoffs.codes[usable_rows], n_parts), events, strict=True
            ):
                asked = {"row": rows, "entity": cutoffs.codes[rows], "moment": pa.array(times[rows], DATE)}
                database.register("cutoffs", pa.table(asked))
                database.register("events", part)
                result_rows, *values = database.sql(sql).to_arrow_table().columns
                places[result_rows.to_numpy()] = n_done + np.arange(len(result_rows))
                n_done += len(result_rows)
                results.append([spool.keep(finish(column)) for column in values])
        order = pa.array(places, mask=places < 0)
        for chunks in zip(*results, strict=True):
            yield pa.concat_arrays([chunk() for chunk in chunks]).take(order)


def with_nulls(cells: pd.Series) -> pa.Array:
    """Return a typed column as SQL should see it, with null for a blank number."""
    array = as_array(cells)
    return blanked(array, np.isnan(array.to_numpy())) if array.type == NUMBER else array


def _split_into_parts(positions: np.ndarray, codes: np.ndarray, n_parts: int) -> list[np.ndarray]:
    """Return the positions that fall in each part, given the entity at each."""
    parts = (codes % n_parts).astype(np.min_scalar_type(n_parts))
    ends = np.cumsum(np.bincount(parts, minlength=n_parts))
    return np.split(positions[np.argsort(parts, kind="stable")], ends[:-1])


def _events_by_part(
    entities: Entities,
    keyed: KeyedTable,
    table: Table,
    columns: Mapping[str, Callable[[pd.DataFrame], pa.Array]],
    reads: Sequence[str],
    n_parts: int,
    spool: Spool,
) -> Iterator[pa.Table]:
    """Read the table once, and then yield each part's events that have an entity and a time."""
    parts: list[dict[str, list[Chunk]]] = [{} for _ in range(n_parts)]
    for batch in table.batches(list(dict.fromkeys(filter(None, [keyed.key, keyed.time, *reads])))):
        codes = entities.find(batch[keyed.key])
        times = event_times(keyed, batch)
        arrays = {"entity": pa.array(codes), "moment": pa.array(times, DATE)}
        arrays |= {name: compute(batch) for name, compute in columns.items()}
        usable = np.flatnonzero((codes != NO_ENTITY) & ~np.isnat(times))
        for part, positions in zip(parts, _split_into_parts(usable, codes[usable], n_parts), strict=True):
            for name, array in arrays.items():
                part.setdefault(name, []).append(spool.keep(array.take(positions)))
    for part in parts:
        yield pa.table({name: pa.concat_arrays([chunk() for chunk in part[name]]) for name in part})
