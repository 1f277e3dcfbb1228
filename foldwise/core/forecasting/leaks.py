"""Finds the known columns that leak the target."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from foldwise.core.forecasting.panel import Panel

LEAK_THRESHOLD = 1e-3  # A leak leaves less than this share of the variance of the target's changes.
SMALL_CHANGES = 0.25  # The share of the target's changes that are taken for its noise.
LEAST_NOISE_EXPLAINED = 0.5
CALENDAR_PARTS = ("day", "day_of_week", "month", "hour", "is_month_end", "days_in_month", ("month", "day"))
FEWEST_CYCLES = 3


def leaking_columns(panel: Panel) -> Iterator[str]:
    """Yield the known numbers that move exactly as the target does, down to its noise.

    Changes are compared, since two series that merely grow together are no leak. Nor is a flag with a vast
    effect: it explains nearly all the variance, and nothing of the small changes in between.
    """
    target_changes = np.diff(panel.y)
    for name in (name for name, levels in panel.inputs.known.items() if levels is None):
        changes = np.diff(panel.columns[name])
        is_known = ~np.isnan(changes + target_changes)
        if _explained_share(changes, target_changes, is_known) <= 1 - LEAK_THRESHOLD:
            continue
        sizes = pd.DataFrame(np.where(is_known & (target_changes != 0), np.abs(target_changes), np.nan))
        is_small = sizes.le(sizes.quantile(SMALL_CHANGES, axis=1), axis=0).to_numpy()
        follows_noise = _explained_share(changes, target_changes, is_small) > LEAST_NOISE_EXPLAINED
        if follows_noise and not _follows_the_calendar(panel, panel.columns[name]):
            yield name


def unexplained_shares(panel: Panel) -> dict[str, float]:
    """Return, for each known number, the share of the variance of the target's changes that it leaves.

    Columns that the calendar determines are left out, since they cannot leak.
    """
    target_changes = np.diff(panel.y)
    shares = {}
    for name, levels in panel.inputs.known.items():
        if levels is None and not _follows_the_calendar(panel, panel.columns[name]):
            changes = np.diff(panel.columns[name])
            is_known = ~np.isnan(changes + target_changes)
            shares[name] = max(1 - _explained_share(changes, target_changes, is_known), 0.0)
    return shares


def _explained_share(x: np.ndarray, y: np.ndarray, which: np.ndarray) -> float:
    """Return the median over the series of the R2 through the origin, on the cells that `which` flags."""
    x = np.where(which, x, 0)
    y = np.where(which, y, 0)
    squares = (x * x).sum(axis=1) * (y * y).sum(axis=1)
    return float(np.median((x * y).sum(axis=1) ** 2 / np.where(squares > 0, squares, np.inf)))


def _follows_the_calendar(panel: Panel, column: np.ndarray) -> bool:
    """Return whether a part of the date, such as the weekday, settles the column in every series."""
    if panel.inputs.calendar.unit == "number":
        return False
    dates = pd.DatetimeIndex(panel.inputs.calendar.moments(panel.first + np.arange(column.shape[1])))
    by_period = pd.DataFrame(column.T)
    for parts in CALENDAR_PARTS:
        groups = by_period.groupby([getattr(dates, part) for part in np.atleast_1d(parts)])
        recurs = len(dates) >= FEWEST_CYCLES * groups.ngroups
        if recurs and not (groups.max() > groups.min()).any(axis=None):
            return True
    return False
