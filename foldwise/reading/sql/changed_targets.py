"""Runs a query again with the target changed in chosen rows, and reports which cells of its result move."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldwise.core.table import Profile, Table
from foldwise.core.wording import quoted
from foldwise.reading.engine import QUERY_MEGABYTES, connected, sql_names, store
from foldwise.reading.sql.queries import Query
from foldwise.reading.sql.randomness import without_randomness
from foldwise.reading.sql.row_order import ROW_NUMBER, order_as_source
from foldwise.reading.sql.syntax import as_text
from foldwise.reading.sql.ties import repeatable_sql

MOST_ROWS = 50_000  # Of each table.
# A sample takes whole blocks, since rows that refer to each other often stand together.
ROWS_IN_A_BLOCK = 100
SIGNATURE_BITS = 32


@dataclass(frozen=True)
class Trial:
    """What to change, and which of the result's columns to watch."""

    table: str
    column: str  # The column of that table that the target is made of.
    target: str
    features: Sequence[str]
    keys: Sequence[str]  # Columns that no target affects. They recognise a row from one run to the next.
    # The features that read only rows which the query sorts before their own. That order is believed unless
    # the time contradicts it, so it may tell apart the rows of one time.
    ordered: Sequence[str]
    time: str | None = None
    clock: str | None = None  # The column of that table that the time is made of.


@contextmanager
def reruns_of(
    query: Query, names: Sequence[str], tables: Mapping[str, Table], trial: Trial
) -> Iterator["Reruns"]:
    """Yield the reruns of a query whose result has these column `names`, on a sample of each large table."""
    width = sum(len(table.profile.columns) for table in tables.values())
    with connected(n_columns=width, spare_megabytes=QUERY_MEGABYTES) as database:
        for name, table in tables.items():
            store(_Sample(table), database, name, whole_as_integers=True)
        yield Reruns(database, query, names, trial, list(tables[trial.table].profile.by_name))


@dataclass(frozen=True)
class _Sample:
    """A seeded sample of a table's blocks of rows, with at most MOST_ROWS rows."""

    table: Table

    @property
    def profile(self) -> Profile:
        return self.table.profile

    def batches(self, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
        n_blocks = math.ceil(self.profile.n_rows / ROWS_IN_A_BLOCK)
        is_taken = np.random.default_rng(0).permutation(n_blocks) < MOST_ROWS // ROWS_IN_A_BLOCK
        start = 0
        for batch in self.table.batches(columns):
            positions = np.arange(start, start + len(batch))
            start += len(batch)
            yield batch[is_taken[positions // ROWS_IN_A_BLOCK]]


class Reruns:
    """A query's training rows, and the means to see how they change with the targets of the table's rows.

    A "table row" is a row of the table whose column is changed. A "training row" is a row of the query's
    result that has a target, and that can be recognised in another run.
    """

    def __init__(
        self,
        database: duckdb.DuckDBPyConnection,
        query: Query,
        names: Sequence[str],
        trial: Trial,
        table_columns: Sequence[str],
    ) -> None:
        self._database = database
        self._trial = trial
        self._table = quoted(trial.table)
        self._in_sql = dict(zip(table_columns, map(quoted, sql_names(table_columns)), strict=True))
        self._moves: dict[bytes, dict[str, np.ndarray]] = {}
        self._cells = self._column(trial.column).to_arrow_table()[0]
        self.n_table_rows = len(self._cells)
        self.everything = np.ones(self.n_table_rows, dtype=bool)
        self._other_cells = _other_values(self._cells)

        tree = deepcopy(without_randomness(query).tree)
        root = tree["statements"][0]["node"]
        self._is_ordered = order_as_source(root)
        if self._is_ordered:
            source_row = root["modifiers"][0]["orders"][0]["expression"]
            root["select_list"].append(source_row | {"alias": f"{ROW_NUMBER}key"})
        self._sql = self._watching(repeatable_sql(Query.parse(as_text(tree)), database), names)
        labels, values = self._run()
        has_target = ~np.isnan(values[:, 1])
        self._labels = labels[has_target]
        self._values = values[has_target, 1:]
        self.times = values[has_target, 0]  # Of each training row, as a number or NaN.

    def moved(self, changed: np.ndarray) -> dict[str, np.ndarray]:
        """Return, for the target and each feature, a mask of the training rows in which it moves.

        `changed` is a mask of the table rows whose target is changed. A row that disappears has not moved.
        """
        key = np.packbits(changed).tobytes()
        if key not in self._moves:
            self._write(pc.if_else(changed, self._other_cells, self._cells))
            labels, values = self._run()
            places = pd.Index(labels).get_indexer(self._labels)
            after = self._values.copy()
            after[places >= 0] = values[places[places >= 0], 1:]
            moves = ~np.isclose(self._values, after, rtol=1e-9, atol=1e-12, equal_nan=True)
            self._moves[key] = dict(zip([self._trial.target, *self._trial.features], moves.T, strict=True))
        return self._moves[key]

    def mask(self, table_rows: np.ndarray) -> np.ndarray:
        """Return a mask of the table rows at these positions. The position -1 is none."""
        return np.isin(np.arange(self.n_table_rows), table_rows)

    @cached_property
    def origins(self) -> np.ndarray:
        """For each training row, the position of the one table row that makes its target, or -1.

        Each table row gets a random signature, and is changed in the runs for which that has a 1. So the runs
        in which a target moves spell the signature of its row.
        """
        signatures = np.random.default_rng(0).choice(2**SIGNATURE_BITS, self.n_table_rows, replace=False)
        spelt = np.zeros(len(self.times), dtype=np.int64)
        for bit in range(SIGNATURE_BITS):
            has_moved = self.moved((signatures >> bit) % 2 == 1)[self._trial.target]
            spelt += has_moved.astype(np.int64) << bit
        return pd.Index(signatures).get_indexer(spelt)

    @cached_property
    def table_times(self) -> np.ndarray:
        """The time of each table row: that of the training row whose target it makes, or NaN if unknown.

        A row that makes none is dated by the column that the time is made of, if the two rise together.
        """
        is_traced = self.origins >= 0
        times = np.full(self.n_table_rows, np.nan)
        times[self.origins[is_traced]] = self.times[is_traced]
        if self._trial.clock is None:
            return times
        column = self._column(self._trial.clock)
        clock = column.select(_as_number(1, column.types[0].id)).to_arrow_table()[0].to_numpy()
        pairs = pd.DataFrame({"clock": clock, "time": times}).dropna().drop_duplicates().sort_values("clock")
        if self._trial.clock == self._trial.time and pairs["clock"].equals(pairs["time"]):
            return clock
        if pairs.empty or not (pairs["clock"].is_unique and pairs["time"].is_monotonic_increasing):
            return times
        n_earlier = np.searchsorted(pairs["clock"], clock, side="right")
        return np.where(np.isnan(clock), np.nan, np.r_[-np.inf, pairs["time"]][n_earlier])

    def _column(self, name: str) -> duckdb.DuckDBPyRelation:
        return self._database.sql(f"SELECT {self._in_sql[name]} FROM {self._table}")

    def _watching(self, sql: str, names: Sequence[str]) -> str:
        """Return a SELECT of each row's key, time, target and features, all as numbers."""
        trial = self._trial
        result = self._database.sql(sql)
        own = [place for place, name in enumerate(result.columns, 1) if not name.startswith(ROW_NUMBER)]
        places = dict(zip(names, own, strict=True))
        kinds = {name: result.types[place - 1].id for name, place in places.items()}
        keys = [f"#{places[name]}" for name in trial.keys]
        if self._is_ordered:
            keys.append(f"#{len(result.columns)}")
        time = _as_number(places[trial.time], kinds[trial.time]) if trial.time else "NULL::DOUBLE"
        items = [f"hash({', '.join(['0', *keys])})", time]
        for name in (trial.target, *trial.features):
            cell = f"#{places[name]}"
            items.append(
                cell if kinds[name] == "double" else f"if({cell} IS NULL, NULL, hash({cell})::DOUBLE)"
            )
        return f"SELECT {', '.join(items)} FROM ({sql})"

    def _run(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a label that each row keeps from run to run, and its time, target and features.

        The shapes are (n_rows,) and (n_rows, 2 + n_features).
        """
        keys, *columns = self._database.sql(self._sql).to_arrow_table().columns
        values = np.column_stack([column.to_numpy() for column in columns])
        labels = keys.to_numpy()
        if pd.Index(labels).is_unique:
            return labels, values
        # Rows that share a key are told apart by their order, if that is fixed and their number is the same.
        alike = pd.Series(labels).groupby(labels)
        sizes = alike.transform("size").to_numpy()
        labels = labels + (sizes * (sizes - 1) + alike.cumcount().to_numpy()).astype(np.uint64)
        is_known = (sizes == 1) | self._is_ordered
        return labels[is_known], values[is_known]

    def _write(self, cells: pa.ChunkedArray) -> None:
        self._database.register("foldwise_cells", pa.table({"place": np.arange(len(cells)), "cell": cells}))
        self._database.execute(
            f"UPDATE {self._table} AS t SET {self._in_sql[self._trial.column]} = c.cell "
            "FROM foldwise_cells AS c WHERE t.rowid = c.place"
        )


def _other_values(cells: pa.ChunkedArray) -> pa.Array:
    """Return, for each cell, another of the column's values at random. A blank stays blank."""
    encoded = cells.combine_chunks().dictionary_encode()
    n_values = len(encoded.dictionary)
    steps = np.random.default_rng(0).integers(1, max(n_values, 2), len(cells))
    places = (encoded.indices.fill_null(0).to_numpy() + steps) % max(n_values, 1)
    return encoded.dictionary.take(pa.array(places, mask=encoded.is_null().to_numpy(zero_copy_only=False)))


def _as_number(place: int, sql_type: str) -> str:
    """Return SQL for the column at this place as a number in the same order. Other text is NULL."""
    is_date = sql_type.startswith(("date", "timestamp"))
    return f"epoch(#{place})" if is_date else f"TRY_CAST(#{place} AS DOUBLE)"
