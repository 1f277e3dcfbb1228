"""Finds a forecast's series whose past values come in another unit, while those of the others do not."""

import numpy as np

from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.forecasting.latest_values import SeriesTotals
from foldwise.core.forecasting.panel import Panel
from foldwise.core.monitoring.units.factors import LEAST_EXACT_FACTOR, rescaling_clause

SPREAD_OF_FACTORS = 1.1  # Rounding may move a constant factor so much from one block of periods to another.


def rescaled_series(trained: SeriesTotals, history: Panel, last: int) -> Change | None:
    """Return a Change if some series' totals are one factor from those of training, in the same periods.

    `last` is the position in the history of the training table's last period.
    """
    before, now = trained.beside(history, last)
    factors = now / np.where(before > 0, before, np.nan)
    lowest = factors.min(axis=1)
    highest = factors.max(axis=1)
    is_constant = (lowest > 0) & (highest <= SPREAD_OF_FACTORS * lowest)
    is_large = (lowest >= LEAST_EXACT_FACTOR) | (highest <= 1 / LEAST_EXACT_FACTOR)
    rescaled = np.flatnonzero(is_constant & is_large)
    if not len(rescaled):
        return None
    target = str(history.experiment.target)
    text = (
        f"{target} {rescaling_clause(factors[rescaled[0]].mean())} in the past of {history.name(rescaled[0])}"
    )
    if len(rescaled) > 1:
        text += f", and likewise in {len(rescaled) - 1:,} more series"
    return Change(target, text, broken=True)
