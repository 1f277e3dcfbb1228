"""The features along which a regression's errors change in size, beyond what its prediction explains."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from foldwise.core.data.features import Features, Rows

FALSE_ALARM_RATE = 0.005  # Over all the features together.
LEAST_RATIO = 1.5  # Of a feature's largest factor to its smallest.
MOST_SCALES = 3
MOST_NUMBERS_TESTED = 50
MOST_BANDS = 10
ROWS_PER_BAND = 40
FEWEST_ROWS_OF_A_LEVEL = 20
PRIOR_ROWS = 4  # Each group's factor is shrunk towards 1 as if by this many rows of the usual size.
LEAST_FACTOR = 0.05
LARGEST_SIZE = 20  # The high cap on a tested error, in usual sizes.
BACKFITTING_ROUNDS = 3

Columns = dict[str, np.ndarray]  # By feature, floats for a number and integer codes for a category.
UsualSizes = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class ErrorScale:
    """The factor on the size of an error, in each level of a category or each band of a number.

    Group 0 holds a number's blanks, or a category's rare levels.
    """

    column: str
    edges: tuple[float, ...] = ()  # Between a number's bands, ascending.
    codes: tuple[int, ...] = ()  # The levels that have a group to themselves, ascending.
    factors: tuple[float, ...] = ()  # One for each group.

    @classmethod
    def grouping(cls, column: str, values: np.ndarray) -> "ErrorScale":
        """Return the groups that these values fall into, as yet without factors."""
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        if values.dtype.kind == "i":
            return cls(column, codes=tuple(distinct[counts >= FEWEST_ROWS_OF_A_LEVEL].tolist()))
        n_bands = np.clip(counts.sum() // ROWS_PER_BAND, 2, MOST_BANDS)
        # Equal values go by their middle rank, so even a rare flag gets a band of its own.
        bands = (np.cumsum(counts) - counts / 2) * n_bands // counts.sum()
        before_edge = np.flatnonzero(np.diff(bands))
        return cls(column, edges=tuple(((distinct[before_edge] + distinct[before_edge + 1]) / 2).tolist()))

    def groups(self, values: np.ndarray) -> np.ndarray:
        """Return the number of each value's group."""
        if values.dtype.kind == "i":
            return np.where(np.isin(values, self.codes), np.searchsorted(self.codes, values) + 1, 0)
        return np.where(np.isnan(values), 0, np.searchsorted(self.edges, values) + 1)

    def fitted(self, values: np.ndarray, sizes: np.ndarray) -> "ErrorScale":
        """Return this scale with each group's mean size of an error, relative to that of all rows."""
        groups = self.groups(values)
        # One wild error should not widen the intervals of its whole group.
        caps = pd.Series(sizes).groupby(groups).transform("quantile", 0.99, interpolation="lower")
        capped = np.minimum(sizes, caps.to_numpy())
        n_groups = len(self.edges) + len(self.codes) + 2
        totals = np.bincount(groups, capped / (capped.mean() or 1.0), n_groups)
        factors = (totals + PRIOR_ROWS) / (np.bincount(groups, minlength=n_groups) + PRIOR_ROWS)
        return replace(self, factors=tuple(np.maximum(factors, LEAST_FACTOR).tolist()))

    def at(self, values: np.ndarray) -> np.ndarray:
        """Return each value's factor. A new level gets that of the rare levels, but at least 1."""
        factors = np.array(self.factors)[self.groups(values)]
        return np.where(values < 0, np.maximum(factors, 1), factors) if values.dtype.kind == "i" else factors


def columns_of(features: Features, rows: Rows) -> Columns:
    """Return the values of each numeric and categorical feature in these rows."""
    return dict(zip([*features.numbers, *features.levels], [*rows.numbers.T, *rows.codes.T], strict=True))


def factor_of(scales: Iterable[ErrorScale], columns: Columns) -> np.ndarray:
    """Return the product of the scales' factors for each row, or a single 1 without any scale."""
    return np.prod([scale.at(columns[scale.column]) for scale in scales], axis=0)


def find_scales(
    errors: np.ndarray,
    usual_sizes: UsualSizes,
    columns: Columns,
    clusters: np.ndarray | None,
) -> tuple[ErrorScale, ...]:
    """Return a scale for each feature along which the errors differ in size, the clearest first.

    `usual_sizes` takes errors, and returns the size that each row's prediction leads one to expect of them.
    Rows with the same number in `clusters` may err together. All arrays have shape (n_rows,).
    """
    scales: list[ErrorScale] = []

    def unexplained_sizes() -> np.ndarray:
        scaled = errors / factor_of(scales, columns)
        return np.abs(scaled) / usual_sizes(scaled)

    untried = dict(columns)
    while untried and len(scales) < MOST_SCALES:
        found = _clearest_scale(unexplained_sizes(), usual_sizes, untried, clusters)
        if found is None:
            break
        scales.append(found)
        del untried[found.column]
        # Where a feature moves the prediction too, the sizes along the prediction had taken up part of it.
        for k in list(range(len(scales))) * BACKFITTING_ROUNDS:
            values = columns[scales[k].column]
            scales[k] = scales[k].fitted(values, unexplained_sizes() * scales[k].at(values))
    return tuple(scales)


def _clearest_scale(
    sizes: np.ndarray, usual_sizes: UsualSizes, columns: Columns, clusters: np.ndarray | None
) -> ErrorScale | None:
    """Return the scale of the feature whose groups differ most clearly in these sizes, and by enough."""
    # A few wild errors can make groups differ, and so can the many small errors of a target that is mostly 0.
    # So a difference must show under a low cap and under a high one. What a cap cuts off may depend on the
    # prediction, so the capped sizes are levelled again.
    capped = [np.minimum(sizes, cap) for cap in (np.quantile(sizes, 0.95), LARGEST_SIZE)]
    low_capped, high_capped = (each / usual_sizes(each) for each in capped)
    found = {}
    for name in _worth_testing(low_capped, columns):
        scale = ErrorScale.grouping(name, columns[name])
        groups = scale.groups(columns[name])
        statistic, p_value = _anova(low_capped, groups)
        p_value = max(p_value, _anova(high_capped, groups)[1])
        if clusters is not None:
            # The difference must also show where a cluster's rows in one group count as one row.
            cells = pd.factorize(clusters * (groups.max() + 1) + groups)[0]
            first_rows = np.unique(cells, return_index=True)[1]
            cell_means = np.bincount(cells, low_capped) / np.bincount(cells)
            p_value = max(p_value, _anova(cell_means, groups[first_rows])[1])
        if p_value * len(columns) < FALSE_ALARM_RATE:
            scale = scale.fitted(columns[name], sizes)
            if max(scale.factors) >= LEAST_RATIO * min(scale.factors):
                # Very clear differences all have a p-value of 0, so the statistic breaks ties.
                found[p_value, -statistic] = scale
    return found[min(found)] if found else None


def _worth_testing(sizes: np.ndarray, columns: Columns) -> list[str]:
    """Return the names of the categories, and of the numbers that are most correlated with the sizes."""
    numbers = [name for name, values in columns.items() if values.dtype.kind == "f"]
    categories = [name for name, values in columns.items() if values.dtype.kind == "i"]
    if len(numbers) > MOST_NUMBERS_TESTED:
        X = np.array([columns[name] for name in numbers])
        is_blank = np.isnan(X)
        X[is_blank] = 0
        X -= X.sum(axis=1, keepdims=True) / np.maximum((~is_blank).sum(axis=1, keepdims=True), 1)
        X[is_blank] = 0
        strengths = np.abs(X @ sizes) / np.maximum(np.linalg.norm(X, axis=1), np.finfo(float).tiny)
        numbers = [numbers[j] for j in np.argsort(-strengths)[:MOST_NUMBERS_TESTED]]
    return [*categories, *numbers]


def _anova(sizes: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Return the F statistic of the groups' mean sizes, and its p-value."""
    counts = np.bincount(groups)
    means = (np.bincount(groups, sizes) / np.maximum(counts, 1))[groups]
    dof_between = np.count_nonzero(counts) - 1
    dof_within = len(sizes) - dof_between - 1
    if not (dof_between and dof_within and np.ptp(sizes)):
        return 0.0, 1.0
    within = max(np.square(sizes - means).sum() / dof_within, 1e-12)
    statistic = np.square(means - sizes.mean()).sum() / dof_between / within
    return float(statistic), float(fdtrc(dof_between, dof_within, statistic))
