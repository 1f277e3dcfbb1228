"""Finds the pairs of groups whose figures differ by more than noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from foldwise.core.interpretation.fairness import GroupOutcomes, Measure
from foldwise.core.interpretation.group_means import GroupMeans

# The chances of a false alarm among groups that are alike, which add up to 5%. Each is shared out over all
# columns and pairs.
SELECTION_ALPHA = 0.03
PERCENTILE_ALPHA = 0.005
ERROR_ALPHA = 0.015
# A gap in the percentiles counts only if the selection rates themselves differ at this two-sided level.
SUPPORTING_ALPHA = 0.2
ERROR_RATES = ("false_positive_rate", "false_negative_rate", "error_rate")
ERRORS = (*ERROR_RATES, "mae", "mean_error")
# Error rates that differ by less than both of these count as equal, however many rows prove the gap.
SMALLEST_RATE_GAP = 0.05
LARGEST_RATE_RATIO = 0.8


@dataclass(frozen=True)
class Disparity:
    """Two groups that differ beyond noise in one measure."""

    outcomes: GroupOutcomes
    measure: Measure
    lower: int  # The group with the lower figure.
    higher: int
    parity: float  # What the limits judge: 1 for equal groups, and 0 for the widest gap.


def disparities(columns: Sequence[GroupOutcomes]) -> list[Disparity]:
    """Return the widest gap beyond noise for each column and measure, those of selection first."""
    return [*_widest(columns, ("selection_rate",), SELECTION_ALPHA), *_widest(columns, ERRORS, ERROR_ALPHA)]


def _widest(columns: Sequence[GroupOutcomes], keys: Sequence[str], alpha: float) -> Iterator[Disparity]:
    """Yield the pair of least parity for each of these measures, with Bonferroni's correction."""
    judged = [(each, measure) for each in columns for measure in each.measures if measure.key in keys]
    for outcomes, measure in judged:
        lower, higher = measure.by_group.pairs()
        if not len(lower):
            continue
        n_tests = len(judged) * len(lower)
        p_values = measure.by_group.p_values(lower, higher)
        is_significant = p_values < alpha / n_tests
        if measure.percentiles is not None:
            is_ranked_lower = _is_ranked_lower(measure.percentiles, lower, higher, PERCENTILE_ALPHA / n_tests)
            is_significant |= is_ranked_lower & (p_values < SUPPORTING_ALPHA)
        low = measure.by_group.means[lower]
        high = measure.by_group.means[higher]
        if measure.key in ERROR_RATES:
            is_significant &= (high - low >= SMALLEST_RATE_GAP) | (low < LARGEST_RATE_RATIO * high)
        if is_significant.any():
            real = np.flatnonzero(is_significant)
            parities = _parities(outcomes, measure, low[real], high[real])
            worst = real[np.argmin(parities)]
            yield Disparity(outcomes, measure, int(lower[worst]), int(higher[worst]), float(parities.min()))


def _is_ranked_lower(
    percentiles: GroupMeans, lower: np.ndarray, higher: np.ndarray, alpha: float
) -> np.ndarray:
    """Return for each pair whether the less often selected group has significantly lower probabilities.

    Where few rows are selected, their counts say little, while every row has a probability. So this rank
    test finds gaps that the test of the shares misses. The arrays have shape (n_pairs,).
    """
    agrees_in_direction = percentiles.means[lower] < percentiles.means[higher]
    return np.asarray(agrees_in_direction & (percentiles.p_values(lower, higher) < alpha))


def _parities(outcomes: GroupOutcomes, measure: Measure, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return how alike each pair of groups is in this measure, from 1 for equal down to 0.

    `low` and `high` hold each pair's two figures. They and the result have shape (n_pairs,).
    """
    if measure.key in ERROR_RATES:
        # This compares the shares predicted correctly, since a ratio of two rare errors would be extreme.
        return (1 - high) / (1 - low)
    if measure.key == "mean_error":
        return np.asarray(np.maximum(1 - (high - low) / outcomes.rmse, 0))
    return np.asarray(low / high)
