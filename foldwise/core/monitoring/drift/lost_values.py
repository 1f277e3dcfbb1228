"""Tells values that are lost from values that have moved on, by the same rows' old values. It needs no model.

A balance that moves on still says much about the old one. One that is shuffled or overwritten says nothing.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foldwise.core.data.features import BLANK, as_numbers, factorize
from foldwise.core.monitoring.inversions.matched_rows import MORE_THAN_CORRECTIONS
from foldwise.core.monitoring.versions.matching import FEWEST_MATCHES, rank_correlation
from foldwise.core.table import ROUNDING

NEARLY_ALL = 0.95
FEWEST_VALUES_OF_AN_AMOUNT = 5  # Fewer, as of a flag, are compared as levels.
# Real moves between levels look like a shuffle of a few rows, so levels need this extent.
LEAST_EXTENT_OF_LEVELS = 0.4
LEAST_SHARE_BOTH_WAYS = 0.8
# Real changes can leave the counts of a few values as they were, but not those of this many.
FEWEST_VALUES_TO_COUNT = 20
LEAST_SHARE_FROM_OTHER_ROWS = 0.99
LEAST_CORRELATION = 0.05
TIMES_COMMONER = 3  # A default value has been put in this many times more rows than any other value.
# A cap is much nearer to the values that it replaces than the median is. A default value is not.
LEAST_DISTANCE_OF_A_DEFAULT = 0.8


@dataclass(frozen=True)
class ColumnEdit:
    """How a column's values differ between the same rows of two tables."""

    rows: np.ndarray  # A mask of the rows in question, with shape (n_rows,).
    extent: float  # Their number, as a share of the rows that a shuffle of the whole column would change.
    loss: str | None  # A clause on how the old values were lost, or None if they may have moved on.
    may_be_recomputed: bool = False  # The whole column may have been computed anew, in another way.
    is_shuffled: bool = False  # It holds its old amounts, in rows that have nothing to do with their own.


def column_edit(before: pd.Series, now: pd.Series, *, as_levels: bool, is_class: bool) -> ColumnEdit | None:
    """Return how a column has changed, or None if it has at most had a few corrections."""
    codes, spellings = factorize(pd.concat([before, now]))
    old_codes, new_codes = np.split(codes, 2)
    is_changed = old_codes != new_codes
    if before.dtype.kind == "f":
        is_changed &= ~np.isclose(before, now, rtol=ROUNDING, atol=0)
    n_changed_by_shuffle = len(before) * (1 - np.square(np.bincount(old_codes) / len(before)).sum())
    if is_changed.sum() < FEWEST_MATCHES or not n_changed_by_shuffle:
        return None

    def edit(rows: np.ndarray, loss: str | None, *, is_plausible: bool) -> ColumnEdit:
        extent = rows.sum() / n_changed_by_shuffle
        return ColumnEdit(rows, extent, loss, may_be_recomputed=is_plausible and extent >= 0.5)

    left = np.bincount(old_codes[is_changed], minlength=len(spellings))
    arrived = np.bincount(new_codes[is_changed], minlength=len(spellings))
    is_amount = not as_levels and before.dtype.kind in "fM" and before.nunique() >= FEWEST_VALUES_OF_AN_AMOUNT
    commonest = int(np.argmax(arrived - left))
    is_overwritten = is_changed & (new_codes == commonest)
    is_spike = arrived[commonest] >= TIMES_COMMONER * np.delete(arrived, commonest).max()
    if (
        is_spike
        and not is_class
        and _is_a_default(before, now, is_overwritten, is_changed, is_amount=is_amount)
    ):
        value = spellings[commonest] if is_amount else repr(spellings[commonest])
        if spellings[commonest] == BLANK:
            value = "blank"
        return edit(is_overwritten, f"has become {value}", is_plausible=True)

    extent = is_changed.sum() / n_changed_by_shuffle
    if extent < MORE_THAN_CORRECTIONS:
        return None
    share_from_other_rows = np.minimum(left, arrived).sum() / is_changed.sum()
    if is_amount:
        has_many_values = np.count_nonzero(left) >= FEWEST_VALUES_TO_COUNT
        is_mixed = has_many_values and share_from_other_rows >= LEAST_SHARE_FROM_OTHER_ROWS
    else:
        is_mixed = extent >= LEAST_EXTENT_OF_LEVELS and share_from_other_rows >= LEAST_SHARE_BOTH_WAYS
    if is_mixed:
        # Ranks that are computed anew are other rows' values too, but they follow the old ones.
        is_shuffled = is_amount and _are_unrelated(as_numbers(before), as_numbers(now))
        mixed = edit(is_changed, "has taken other rows' values", is_plausible=False)
        return replace(mixed, is_shuffled=is_shuffled)
    is_lost = is_amount and _are_unrelated(as_numbers(before), as_numbers(now))
    return edit(is_changed, "has lost its relation to its old values" if is_lost else None, is_plausible=True)


def _is_a_default(
    before: pd.Series, now: pd.Series, rows: np.ndarray, is_changed: np.ndarray, *, is_amount: bool
) -> bool:
    """Return whether the one value that the masked rows now have has overwritten whatever they held."""
    if rows.sum() < FEWEST_MATCHES:
        return False
    value = now[rows].iloc[:1]
    is_blank = bool(value.isna().all())
    n_left = np.sum(is_changed & before.isin(value).to_numpy())
    if n_left > (1 - NEARLY_ALL) * rows.sum():
        return False
    if is_blank:
        return True
    # A level that is renamed, or a flag that is raised, replaces a single value.
    if before[rows].nunique() < 2:
        return False
    if not is_amount:
        return bool(rows.sum() >= NEARLY_ALL * is_changed.sum())
    replaced = as_numbers(before[rows])
    distance = np.nanmean(np.abs(replaced - as_numbers(value)))
    usual_distance = np.nanmean(np.abs(replaced - np.nanmedian(as_numbers(before))))
    return bool(distance >= LEAST_DISTANCE_OF_A_DEFAULT * usual_distance)


def _are_unrelated(before: np.ndarray, now: np.ndarray) -> bool:
    """Return whether the numbers that have changed follow their old values no more than after a shuffle."""
    pairs = pd.DataFrame({"before": before, "now": now}).dropna()
    changed = pairs[pairs["before"] != pairs["now"]]
    # Totals and dates grow as time passes, by amounts that need not depend on the old ones.
    if len(changed) < FEWEST_MATCHES or np.mean(changed["now"] > changed["before"]) >= NEARLY_ALL:
        return False
    # Where values often repeat, leaving out the unchanged rows makes even a shuffle's correlation negative.
    shuffled = pairs.assign(now=np.random.default_rng(0).permutation(pairs["now"]))
    shuffled = shuffled[shuffled["before"] != shuffled["now"]]
    if min(changed.nunique().min(), shuffled.nunique().min()) < 2:
        return False
    observed, by_chance = (rank_correlation(each["before"], each["now"]) for each in (changed, shuffled))
    # A rank correlation of unrelated values has a standard error of about 1 / sqrt(n).
    return bool(observed - min(by_chance, 0) < max(LEAST_CORRELATION, 3 / np.sqrt(len(changed))))
