"""Finds subtotals among the rows: labelled as a spreadsheet labels them, and proved by their sums."""

from collections.abc import Mapping, Sequence

import numpy as np

from foldwise.core.table import Profile
from foldwise.reading.arrays import matches
from foldwise.reading.spool import Chunk

# A plain "Total" is left out. Statistical offices use it as a level, beside "Male" and "Female".
LABEL = r"^(?i:(?:.{1,30} )?sub[- ]?totals?\b.{0,30})$|^.{1,30} Total$"
# A sheet shows its cells rounded, but sums them unrounded.
ROUNDING = 1e-4


def subtotal_rows(profile: Profile, chunks: Mapping[str, Sequence[Chunk]], names: Sequence[str]) -> list[int]:
    """Return the rows that the first suitable one of these columns labels as subtotals, counted from 0.

    In some column of numbers, every such row must hold the sum of the rows since the one before it.
    """
    numbers = [column.name for column in profile.columns if column.kind == "numeric"]
    for name in names:
        rows = np.flatnonzero(np.concatenate([matches(chunk(), LABEL) for chunk in chunks[name]]))
        if any(_hold_sums(rows, chunks[number]) for number in numbers):
            return rows.tolist()
    return []


def _hold_sums(rows: np.ndarray, chunks: Sequence[Chunk]) -> bool:
    """Return whether each of `rows` holds the sum of the column's values since the previous one."""
    starts = np.append(0, rows + 1)[:-1]
    # One match, or matches with a single row each, could be chance.
    if len(rows) < 2 or (rows - starts).max() < 2:
        return False
    values = np.concatenate([chunk().to_numpy() for chunk in chunks])
    sums = [np.nansum(values[start:row]) for start, row in zip(starts, rows, strict=True)]
    return bool(np.any(sums) and np.allclose(values[rows], sums, rtol=ROUNDING, atol=0))
