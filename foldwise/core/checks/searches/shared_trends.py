"""Tells a leak from two series that merely grow together (Granger and Newbold, 1974)."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from foldwise.core.evidence.evidence import Evidence

FEWEST_ROWS = 12
SMOOTH_VARIANCE_RATIO = 0.2  # The variance of a series' steps, over its own, below which it is mostly trend.
LEAST_UNEXPLAINED_SHARE = 0.25  # A column that leaves less than this of the target's ups and downs is a leak.

SORTED = "the table is sorted by the target, so the two may only share a trend"

SharedTrend = Literal["together", "unclear"]


def shared_trend(evidence: Evidence, columns: Sequence[str]) -> SharedTrend | None:
    """Return "together" if these columns follow the target only through a common trend, or else None.

    Return "unclear" if the only sign of a trend is that the table is sorted by its target.

    A copy follows the target from one period to the next too. Second differences take the trend out even
    where growth compounds, and their ranks are not swayed by the jump from one series to another.
    """
    rows = evidence.sampled_rows
    numbers = evidence.model.features.numbers
    if not set(columns) <= set(numbers):
        return None
    X = rows.numbers[:, [numbers.index(name) for name in columns]]
    y = rows.y
    for order, is_time in _orders(evidence):
        order = order[~np.isnan(X[order]).any(axis=1)]
        if len(order) < FEWEST_ROWS or np.diff(y[order]).var() > SMOOTH_VARIANCE_RATIO * y[order].var():
            continue
        forms = [np.column_stack([X, y])[order]]
        forms += [np.log(forms[0])] if forms[0].min() > 0 else []
        if (
            min(_unexplained_rank_variance(np.diff(form, 2, axis=0)) for form in forms)
            < LEAST_UNEXPLAINED_SHARE
        ):
            return None
        # In a table sorted by its target, the noise on a copy also swamps the steps between neighbours.
        steps = np.diff(y[order])
        is_sorted = (steps >= 0).all() or (steps <= 0).all()
        return "unclear" if is_sorted and not is_time else "together"
    return None


def _unexplained_rank_variance(changes: np.ndarray) -> float:
    """Return the share of the last column's variance that the others leave unexplained, by rank.

    `changes` has shape (n_rows, n_columns + 1), with the target's changes last.
    """
    X = changes[:, :-1]
    y = changes[:, -1]
    fitted_ranks, actual_ranks = (pd.Series(each).rank() for each in (X @ np.linalg.lstsq(X, y)[0], y))
    return (
        float(1 - fitted_ranks.corr(actual_ranks) ** 2) if fitted_ranks.std() and actual_ranks.std() else 1.0
    )


def _orders(evidence: Evidence) -> list[tuple[np.ndarray, bool]]:
    """Return the orders in which to look for a trend, each with whether it is an order in time.

    They run along `time` or, without it, along each of the first three dates. The table's own order comes
    last.
    """
    experiment = evidence.experiment
    frame = evidence.sample.frame
    dates = [column.name for column in evidence.data.profile.columns if column.kind == "date"]
    groups = pd.factorize(frame[experiment.group])[0] if experiment.group else np.zeros(len(frame))
    orders = [
        (np.lexsort((pd.factorize(frame[name], sort=True)[0], groups)), True)
        for name in ([experiment.time] if experiment.time else dates[:3])
    ]
    return [*orders, (np.arange(len(frame)), False)]
