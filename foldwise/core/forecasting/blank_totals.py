"""Finds the periods whose totals are too low because unusually many of their rows have a blank target."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import betainc

from foldwise.core.forecasting.periods import Calendar
from foldwise.core.table import Note
from foldwise.core.wording import counted, listing

# The share of its usual values that a period must lack: a multiple of the usual share of blanks, in limits.
TIMES_THE_USUAL = 1.5
LIMITS_OF_SHARE_LOST = (0.1, 0.25)
FALSE_ALARM_RATE = 0.001  # For a whole log.
LASTING_PERIODS = 7


def periods_with_lost_values(sizes: pd.DataFrame, keys: Sequence[pd.Series]) -> np.ndarray:
    """Return a mask of the series' periods that have far more blanks than usual, in the order of their keys.

    `sizes` counts the `rows` and `blanks` of each part of the log, such as a single row. `keys` holds those
    parts' series columns and then their period.
    """
    cells = sizes.groupby(list(keys), dropna=False).sum()
    periods = cells.index.get_level_values(-1)
    series = cells.groupby(level=list(range(len(keys) - 1)), dropna=False).ngroup() if keys[1:] else 0
    cells = cells.assign(series=series).reset_index(drop=True)
    of_series = cells.groupby("series").transform("sum")
    cells["expected"] = cells.rows * of_series.blanks / of_series.rows
    is_lost = _are_unusual(cells)
    # Small series show too little by themselves, so the rest are also judged together.
    rest = cells[~is_lost].groupby(periods[~is_lost]).sum().assign(series=0)
    return is_lost | periods.isin(rest.index[_are_unusual(rest)])


def blanks_note(target: str, n_blanks: int, lost_periods: np.ndarray, calendar: Calendar) -> Note:
    """Return the warning on a log's blank amounts. `lost_periods` has the period of each unknown total."""
    message = f"{target!r} is blank in {counted(n_blanks, 'row')}, which the totals therefore leave out."
    periods = np.unique(lost_periods)
    if len(periods):
        labels = listing([calendar.label(period) for period in periods[:3]], total=len(periods))
        message += (
            f" It is blank far more often than usual in {counted(len(periods), calendar.name)}: {labels}. "
            "The totals that this lowers are treated as unknown. If a blank means 0, fill it in with --query."
        )
    return Note(message, target, warning=True)


def _are_unusual(cells: pd.DataFrame) -> np.ndarray:
    """Return a mask of the cells in a run of periods with more blanks than the usual variation explains.

    A cell is a period of a series, with its `rows`, `blanks` and `expected` blanks. They are in time order.
    """
    values = cells.rows - cells.blanks
    share_lost = 1 - values / (cells.rows - cells.expected)
    limit = (TIMES_THE_USUAL * cells.expected / cells.rows).clip(*LIMITS_OF_SHARE_LOST)
    # Only a run's mean must pass the limit, so that a period that is lower by chance does not cut it in two.
    is_high = share_lost > limit / 2
    run = ((is_high != is_high.shift()) | (cells.series != cells.series.shift())).cumsum()
    runs = cells.assign(values=values, lost=share_lost, limit=limit, periods=1)[is_high].groupby(run).sum()
    runs = runs[runs.lost > runs.limit]

    # The binomial tail, of as many independent rows as the run's are worth.
    dispersion = _dispersion_outside(cells, run)[runs.index]
    blanks = runs.blanks / dispersion
    chance = betainc(blanks, runs["values"] / dispersion + 1, runs.expected / runs.rows)
    is_significant = chance * len(cells) < FALSE_ALARM_RATE

    # A new kind of row that never has a value, such as a delivery line, takes nothing from the totals.
    recent = values.groupby(cells.series).rolling(LASTING_PERIODS, min_periods=1).mean().droplevel(0)
    before = recent.groupby(cells.series).shift().groupby(run).first(skipna=False)[runs.index]
    halfway = before * (runs.periods - runs.lost / 2)
    are_extra_rows = (runs.periods >= LASTING_PERIODS) & (runs["values"] > halfway)
    return run.isin(runs.index[is_significant & ~are_extra_rows]).to_numpy()


def _dispersion_outside(cells: pd.DataFrame, run: pd.Series) -> pd.Series:
    """Return, by run, how many times the binomial variance its series' share of blanks has outside it.

    Blanks may come in bursts. It is measured on changes between periods, which a long fault hardly raises.
    """
    previous = cells.groupby("series").shift()
    usual = cells.expected / cells.rows
    change = cells.blanks / cells.rows - previous.blanks / previous.rows
    squares = change**2 / (usual * (1 - usual) * (1 / cells.rows + 1 / previous.rows))
    runs = squares.groupby([cells.series, run]).agg(["sum", "size"])
    of_series = runs.groupby(level=0).transform("sum")
    # A run holds the change into it, and the next run holds the change out of it.
    change_out = squares.groupby(run).first(skipna=False).shift(-1).fillna(0)
    outside = (of_series - runs).droplevel(0)
    return ((outside["sum"] - change_out) / outside["size"]).clip(lower=1)
