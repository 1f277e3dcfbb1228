"""Computes the checksums by which a later export of an event table is compared with this one."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from foldwise.core.events import KeyedTable
from foldwise.core.table import DailyChecksums, Table

MOST_DAYS = 400
COUNTERS = 4


def daily_checksums(
    keyed: KeyedTable, table: Table, columns: Sequence[str], days_with_rows: Sequence[int]
) -> DailyChecksums:
    """Return the checksums of these columns for the latest days. The order of the rows plays no part."""
    time = str(keyed.time)
    days = pd.Index(days_with_rows[-MOST_DAYS:])
    events = np.zeros(len(days), np.uint32)
    counters = {name: np.zeros((len(days), COUNTERS)) for name in columns}
    for batch in table.batches([keyed.key, time, *columns]):
        positions = days.get_indexer(batch[time].to_numpy().astype("datetime64[D]").astype(np.int64))
        recent = batch[positions >= 0]
        positions = positions[positions >= 0]
        event_hashes = _row_hashes(recent[[keyed.key, time]])
        np.add.at(events, positions, event_hashes.astype(np.uint32))
        for name in columns:
            cell_hashes = pd.util.hash_array(event_hashes ^ _row_hashes(recent[[name]]))
            for counter in range(COUNTERS):
                signs = np.where((cell_hashes >> counter) & 1, 1, -1)
                counters[name][:, counter] += np.bincount(positions, signs, len(days))
    cells = {name: tuple(values.astype(int).ravel().tolist()) for name, values in counters.items()}
    return DailyChecksums(tuple(days.tolist()), tuple(events.tolist()), cells)


def _row_hashes(rows: pd.DataFrame) -> np.ndarray:
    """Return a 64-bit hash of each row's cells, in shape (n_rows,)."""
    return pd.util.hash_pandas_object(rows, index=False).to_numpy()
