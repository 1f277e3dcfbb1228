"""The weighted mean of a value in each group, with its interval, and tests of the gaps between groups."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit, xlogy

LEVEL = 0.95


@dataclass(frozen=True)
class GroupMeans:
    """The weighted mean of a value in each group, with what its interval needs.

    Each array has shape (n_groups,). A group without rows has a mean of NaN and a size of 0.
    """

    means: np.ndarray
    variances: np.ndarray  # The variance of a single row, not of the mean.
    sizes: np.ndarray  # Effective sample sizes: how many independent rows of equal weight would tell as much.
    are_shares: bool  # Whether every value is 0 or 1.

    def intervals(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper 95% limits: Wilson's for shares, and otherwise Student's."""
        means = self.means
        sizes = np.where(self.sizes > 0, self.sizes, np.nan)
        if not self.are_shares:
            half_width = stdtrit(sizes - 1, (1 + LEVEL) / 2) * np.sqrt(self.variances / sizes)
            return means - half_width, means + half_width
        z = ndtri((1 + LEVEL) / 2)
        shrinkage = 1 + z**2 / sizes
        centre = (means + z**2 / (2 * sizes)) / shrinkage
        half_width = z * np.sqrt(means * (1 - means) / sizes + z**2 / (4 * sizes**2)) / shrinkage
        return np.clip(centre - half_width, 0, means), np.clip(centre + half_width, means, 1)

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return every pair of groups that have rows: the one with the lower mean, and the other."""
        present = np.flatnonzero(self.sizes > 0)
        ascending = present[np.argsort(self.means[present], kind="stable")]
        lower, higher = np.triu_indices(len(ascending), k=1)
        return ascending[lower], ascending[higher]

    def p_values(self, lower: np.ndarray, higher: np.ndarray) -> np.ndarray:
        """Return for each pair the two-sided p-value of equal means. It is 1 where rows are too few."""
        test = self._test_shares if self.are_shares else self._test_numbers
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.nan_to_num(test(np.array([lower, higher])), nan=1.0)

    def _test_shares(self, pairs: np.ndarray) -> np.ndarray:
        """Return the p-values of the likelihood-ratio test for pairs of shape (2, n_pairs).

        Unlike Fisher's exact test, it takes sizes that are not whole numbers. It has half of Yates's
        correction: without any, tiny groups raise false alarms, and the whole one misses real gaps.
        """
        sizes = self.sizes[pairs]
        counts = self.means[pairs] * sizes
        expected = sizes * counts.sum(axis=0) / sizes.sum(axis=0)
        counts = counts - np.clip(counts - expected, -0.25, 0.25)
        others = sizes - counts
        cells = xlogy(counts, counts / expected) + xlogy(others, others / (sizes - expected))
        deviance = np.maximum(2 * cells.sum(axis=0), 0)
        return np.asarray(2 * ndtr(-np.sqrt(deviance)))

    def _test_numbers(self, pairs: np.ndarray) -> np.ndarray:
        """Return the p-values of a t-test with the larger of Welch's and the pooled variance.

        With skewed errors, a small group that draws no large one looks both low and steady, which fools
        Welch's test. One that draws a large one fools the pooled test.
        """
        sizes = self.sizes[pairs]
        variances = self.variances[pairs]
        separate = (variances / sizes).sum(axis=0)
        pooled = np.average(variances, weights=sizes, axis=0) * (1 / sizes).sum(axis=0)
        gap = self.means[pairs[1]] - self.means[pairs[0]]
        t = gap / np.sqrt(np.maximum(separate, pooled))
        return np.asarray(2 * stdtr(sizes.min(axis=0) - 1, -t))


def group_means(
    values: np.ndarray,
    weight: np.ndarray,
    groups: np.ndarray,
    n_groups: int,
    clusters: np.ndarray | None,
    *,
    are_counts: bool = False,
) -> GroupMeans:
    """Return the means of the values, which are shares if the values are boolean.

    All arrays have shape (n_rows,), and a row of weight 0 takes no part. Rows of one cluster may be alike,
    and then count for less (Kish, 1965). If the weights `are_counts`, a row stands for that many cases.
    """
    totals = np.bincount(groups, weight, n_groups)
    squared_weights = totals if are_counts else np.bincount(groups, weight**2, n_groups)
    with np.errstate(divide="ignore", invalid="ignore"):
        means = np.bincount(groups, weight * values, n_groups) / totals
        deviations = np.where(weight > 0, values - means[groups], 0.0)
        shared = 0.0 if clusters is None else _shared_weight(deviations, weight, groups, n_groups, clusters)
        sizes = np.nan_to_num(totals**2 / (squared_weights + shared))
        spread = np.bincount(groups, weight * deviations**2, n_groups) / totals
        variances = np.where(sizes > 1 + 1e-9, spread * sizes / (sizes - 1), np.nan)
    return GroupMeans(means, variances, sizes, are_shares=values.dtype == bool)


def _shared_weight(
    deviations: np.ndarray, weight: np.ndarray, groups: np.ndarray, n_groups: int, clusters: np.ndarray
) -> np.ndarray:
    """Return for each group the weight of its pairs of rows within a cluster, times their correlation.

    One correlation is estimated from all groups, since a small group has too few clusters to show its own.
    """
    cell_ids, cells = np.unique(clusters.astype(np.int64) * n_groups + groups, return_inverse=True)
    weighted = weight * deviations
    pair_weights = np.bincount(cells, weight) ** 2 - np.bincount(cells, weight**2)
    pair_products = np.bincount(cells, weighted) ** 2 - np.bincount(cells, weighted**2)
    variance = weighted @ deviations / weight.sum()
    correlation = np.nan_to_num(pair_products.sum() / pair_weights.sum() / variance)
    return np.asarray(np.clip(correlation, 0, 1) * np.bincount(cell_ids % n_groups, pair_weights, n_groups))
