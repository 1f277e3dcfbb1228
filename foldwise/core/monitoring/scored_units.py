"""Finds the columns that come in another unit in a table to be scored than in the training table."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.distribution_drift import sample_to_compare
from foldwise.core.monitoring.event_features import grow_with_time
from foldwise.core.monitoring.unit_change import BEYOND_GROWTH, LEAST_FACTOR, rescaling_clause, unit_factor
from foldwise.core.table import Table


def columns_in_another_unit(evidence: Evidence, table: Table) -> Iterator[str]:
    """Yield a clause, such as "price has been multiplied by about 100", for each column in another unit.

    The rows to score may be a special group, such as the largest or the newest customers. So a jump in size
    counts only if it also takes most of the values out of the training range.
    """
    features = evidence.model.features
    moving_with_time = {features.time, *grow_with_time(evidence.data.profile)}
    amounts = [name for name in (*features.numbers, evidence.experiment.exposure) if name]
    names = [name for name in amounts if name in table.profile.by_name and name not in moving_with_time]
    if not (names and table.profile.n_rows):
        return

    scored = sample_to_compare(evidence, table, names)
    for name in names:
        before = _nonzero_numbers(evidence.sample.frame[name])
        now = _nonzero_numbers(scored[name])
        factor = unit_factor(before, now, LEAST_FACTOR)
        if factor is None:
            continue
        typical = np.median(np.abs(now))
        is_too_large = factor > 1 and typical > np.abs(before).max()
        # New customers have a short tenure and few orders, so only a very large fall counts.
        is_too_small = 0 < factor < 1 / BEYOND_GROWTH and typical < np.abs(before).min()
        if is_too_large or is_too_small:
            yield f"{name} {rescaling_clause(factor)}"


def _nonzero_numbers(column: pd.Series) -> np.ndarray:
    """Return the column's values other than blanks and zeros, or none if it does not hold numbers."""
    if column.dtype.kind != "f":
        return np.empty(0)
    values = column.dropna().to_numpy()
    return values[values != 0]
