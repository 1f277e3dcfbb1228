"""The features that stand in for a protected column, since each tells much about a row's group."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import fdtrc

from foldwise.core.data.features import as_numbers
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.families.family import weights_of
from foldwise.core.interpretation.bands import bands

WEAKEST = 0.3  # A medium correlation (Cohen, 1988).
FEWEST_ROWS = 20  # In a group, and outside it.
BINS = 20
ALPHA = 0.01  # Over all features and groups.


@dataclass(frozen=True)
class Proxy:
    """A feature that is strongly associated with one group of a protected column."""

    feature: str
    group: str  # The group that it tells most about.
    strength: float  # The correlation ratio with being in that group, less what chance gives: 0 to 1.


def proxies_of(evidence: Evidence, column: str) -> list[Proxy]:
    """Return the model's features that stand in for the column, the strongest first."""
    groups = bands(column, evidence.sample.frame[column])
    places = _one_row_of_each_entity(evidence, groups.codes)
    frame = evidence.sample.frame.iloc[places]
    weight = weights_of(evidence.sample.outcomes.targets)[places]
    codes = groups.codes[places]
    are_counts = evidence.sample_counts_cases
    sizes = np.bincount(codes, weight if are_counts else None)
    effective_rows = weight.sum() if are_counts else weight.sum() ** 2 / (weight @ weight)
    large = np.flatnonzero(np.minimum(sizes, sizes.sum() - sizes) >= FEWEST_ROWS)
    features = [name for name in evidence.model.features.columns if name != column]
    if not len(large):
        return []
    if len(groups.labels) == 2:  # Either group tells the other.
        large = large[[np.argmin(sizes[large])]]

    membership = (codes[:, None] == large).astype(np.float64)
    found = []
    for name in features:
        levels = _levels(frame[name], is_category=name in evidence.model.features.levels)
        strengths, p_values = _correlation_ratios(levels, membership, weight, effective_rows)
        strengths[p_values > ALPHA / (len(features) * len(large))] = 0
        best = int(np.argmax(strengths))
        if strengths[best] >= WEAKEST:
            found.append(Proxy(name, groups.labels[large[best]], float(strengths[best])))
    return sorted(found, key=lambda proxy: -proxy.strength)


def _one_row_of_each_entity(evidence: Evidence, groups: np.ndarray) -> np.ndarray:
    """Return the sample positions of one random row of each entity, or of all rows if there are no entities.

    Over an entity's many rows, anything that identifies it would seem to predict its group. A `group` such as
    a branch, whose rows mostly belong to several of the `groups`, does not count as an entity.
    """
    entities = evidence.entities
    if entities is None and evidence.experiment.group:
        entities = pd.factorize(evidence.sample.frame[evidence.experiment.group], use_na_sentinel=False)[0]
    if entities is None or (pd.Series(groups).groupby(entities).nunique() > 1).mean() > 0.5:
        return np.arange(len(groups))
    shuffled = np.random.default_rng(0).permutation(len(groups))
    return shuffled[np.unique(entities[shuffled], return_index=True)[1]]


def _levels(cells: pd.Series, is_category: bool) -> np.ndarray:
    """Return a code from 0 for each row: its level, or its bin among numbers. Blanks have their own."""
    if is_category or cells.dtype.kind not in "fiM" or cells.nunique() <= BINS:
        return pd.factorize(cells, use_na_sentinel=False)[0]
    ranks = pd.Series(as_numbers(cells)).rank(pct=True)
    return pd.factorize(np.ceil(ranks * BINS), use_na_sentinel=False)[0]


def _correlation_ratios(
    levels: np.ndarray, membership: np.ndarray, weight: np.ndarray, n_rows: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the root of the adjusted R2 of each column of `membership` on the levels, and its F-test's p.

    `membership` has a column for each group, and `n_rows` is the effective sample size.
    """
    n_levels = levels.max() + 1
    if not 1 < n_levels < n_rows - FEWEST_ROWS:
        return np.zeros(membership.shape[1]), np.ones(membership.shape[1])
    centred = membership - np.average(membership, axis=0, weights=weight)
    by_level = sparse.csr_array((weight, (levels, np.arange(len(levels)))))
    between = (np.square(by_level @ centred) / np.bincount(levels, weight)[:, None]).sum(axis=0)
    r2 = np.minimum(between / (weight @ np.square(centred)), 1 - 1e-15)
    adjusted = 1 - (1 - r2) * (n_rows - 1) / (n_rows - n_levels)
    f = r2 / (n_levels - 1) / ((1 - r2) / (n_rows - n_levels))
    return np.sqrt(np.maximum(adjusted, 0)), fdtrc(n_levels - 1, n_rows - n_levels, f)
