"""Finds columns that hold each other's values, as when an export's header is in another order."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.versions.intent import is_redefined
from foldwise.core.monitoring.versions.matching import FEWEST_MATCHES, MatchedRows

# Every pair of columns is compared, and this many rows are enough to show a swap.
MOST_ROWS = 300
# A column holds another's values if they are this much nearer to it than its own old values are.
TIMES_NEARER = 10


def swapped_columns(old: Evidence, new: Evidence, matched: MatchedRows, names: Sequence[str]) -> list[Change]:
    """Return a Change for each of these columns that has changed places with others, in the same rows.

    Values that move one way, as from this month's column to last month's, form no cycle and do not count.
    """
    origins = column_origins(matched, names)
    return [
        Change(name, f"{name} holds the values that {origin} held", broken=not is_redefined(name, old, new))
        for name, origin in origins.items()
        if _is_in_a_cycle(name, origins)
    ]


def column_origins(matched: MatchedRows, names: Sequence[str]) -> dict[str, str]:
    """Return, for each of these columns that holds another's old values, the name of that other."""
    step = len(matched.now) // MOST_ROWS + 1
    before = matched.before.iloc[::step]
    now = matched.now.iloc[::step]
    shared = [name for name in names if name in before]
    numbers = [name for name in shared if before[name].dtype.kind == "f"]
    categories = [name for name in shared if before[name].dtype.kind not in "fM"]
    origins: dict[str, str] = {}
    for alike in filter(None, (numbers, categories)):
        origins.update(_origins(before[alike], now[alike]))
    return origins


def _origins(before: pd.DataFrame, now: pd.DataFrame) -> Iterator[tuple[str, str]]:
    """Yield each column that holds another's old values, with that other. All are of one kind."""
    cells = pd.concat([before, now]).to_numpy()
    are_numbers = cells.dtype.kind == "f"
    if not are_numbers:
        codes = pd.factorize(cells.ravel())[0].reshape(cells.shape)
        cells = np.where(codes < 0, np.nan, codes)
    old_cells, new_cells = np.split(cells, 2)
    for place, name in enumerate(now.columns):
        if np.sum(np.abs(new_cells[:, place] - old_cells[:, place]) > 0) < FEWEST_MATCHES:
            continue
        gaps = np.abs(new_cells[:, [place]] - old_cells)
        distances = pd.DataFrame(gaps if are_numbers else np.sign(gaps))
        means = distances.mean().where(distances.count() >= FEWEST_MATCHES)
        if TIMES_NEARER * means.min() < means[place]:
            yield name, now.columns[means.argmin()]


def _is_in_a_cycle(name: str, origins: dict[str, str]) -> bool:
    """Return whether following `origins` from this column leads back to it."""
    reached = name
    for _ in origins:
        reached = origins.get(reached, "")
        if reached == name:
            return True
    return False
