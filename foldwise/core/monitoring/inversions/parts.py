"""The parts of a table in which labels may be inverted: a run of rows or times, or a level of a column."""

import numpy as np
import pandas as pd

from foldwise.core.data.features import BLANK, factorize


def steps_along(rows: pd.DataFrame, time: str | None) -> np.ndarray:
    """Return each row's rank from 0 in the order of this column, or else of the table. A blank has -1."""
    return pd.factorize(rows.get(time, rows.index), sort=True)[0]


def best_run(steps: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Return a mask of the rows in the run of consecutive steps whose gains have the largest sum.

    Both arrays have shape (n_rows,). This is the maximum subarray, found from the cumulative sums.
    """
    gain_by_step = np.bincount(steps + 1, gains)[1:]
    totals = np.r_[0, gain_by_step.cumsum()]
    end = (totals - np.minimum.accumulate(totals)).argmax()
    start = totals[: end + 1].argmin()
    return (start <= steps) & (steps < end)


def run_clause(time: str, ends: pd.Series) -> str:
    """Return a clause such as "whose day is from 2024-05-06 to 2024-05-27", given those two times."""
    codes, spellings = factorize(ends)
    first, last = (spellings[code].removesuffix(" 00:00:00") for code in codes)
    return f"whose {time} is from {first} to {last}"


def level_clause(name: str, level: str) -> str:
    """Return a clause such as "whose region is 'north'"."""
    return f"whose {name} is {'blank' if level == BLANK else repr(level)}"
