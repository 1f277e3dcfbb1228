"""Standard errors that allow for an entity's repeated rows (Liang and Zeger, 1986) or sampling weights."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import chdtrc

from foldwise.core.data.folds import UNUSED
from foldwise.core.data.usable_rows import group_numbers
from foldwise.core.models.solvers import glm
from foldwise.core.models.solvers.likelihood import Likelihood
from foldwise.core.models.spec import Fit
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.sufficient_statistics import r_factor
from foldwise.core.training.study import Study

# Beyond this many sums, entities share a cluster. The estimate stays valid, and its memory is bounded.
MOST_SUMS = 10_000_000
SIGNIFICANCE = 0.01  # Of the test that residuals are correlated within groups.
# These tests of the whole model count every row as independent, and its weight as its precision.
TESTS_OF_INDEPENDENT_ROWS = ("f_statistic", "f_p_value", "likelihood_ratio_p_value")


def with_sandwich_errors(study: Study, design: Design, fit: Fit) -> Fit:
    """Return the fit with the sandwich estimator's standard errors, if it has inference that needs them.

    It does if entities repeat, if the residuals are correlated within groups, or with sampling weights. With
    those alone, each row is a cluster. The correction for few clusters is that of Stata and statsmodels.
    """
    weights = fit.predictor.coefficients
    if fit.inference is None or weights is None:
        return fit
    entities = _correlated_groups(study, design, weights) if design.entities is None else design.entities
    if entities is None and not design.encoding.features.has_sampling_weights:
        return fit
    root = fit.leverage_root
    if root is None:  # Among more than two classes a row has no single leverage.
        curvature = glm.curvature(Likelihood(design), weights.T, penalty=0.0)
        assert curvature
        root = curvature.root
    scores = _scores_by_cluster(design, design.independent_units if entities is None else entities, weights)
    n_clusters = len(scores)
    correction = n_clusters / (n_clusters - 1) * (design.n - 1) / max(design.n - root.shape[1], 1)
    covariance_root = root @ r_factor(scores @ root).T * np.sqrt(correction)
    inference = replace(fit.inference, std_errors=glm.std_errors(design, covariance_root))
    statistics = {key: value for key, value in fit.statistics.items() if key not in TESTS_OF_INDEPENDENT_ROWS}
    if entities is None:
        statistics["std_errors"] = "sandwich"
    else:
        inference = replace(inference, clusters=n_clusters)
        statistics |= {"std_errors": "clustered", "clusters": n_clusters}
    return replace(fit, inference=inference, statistics=statistics)


def _correlated_groups(study: Study, design: Design, weights: np.ndarray) -> np.ndarray | None:
    """Return the `group` of each row of the table, from 0, if residuals are correlated within the groups.

    Return None if they are not, or if the experiment chooses its own `std_errors`.
    """
    experiment = study.plan.experiment
    if not experiment.group or "std_errors" in experiment.params:
        return None
    used = study.plan.folds.cells != UNUSED
    groups = np.zeros(len(used), dtype=np.intp)
    groups[used] = group_numbers(pd.concat(study.table.batches([experiment.group]))[experiment.group][used])
    residuals = np.zeros((weights.shape[1], len(used)))
    for index, _, gradients in _gradients(design, weights):
        residuals[:, index] = gradients
    p_value = min(_correlation_p_value(each, groups) for each in residuals) * len(residuals)
    return groups if p_value < SIGNIFICANCE else None


def _correlation_p_value(residuals: np.ndarray, groups: np.ndarray) -> float:
    """Return the p-value of a positive correlation within groups. Both arguments have shape (n_rows,).

    The statistic is the sum of the groups' squared totals. Its mean and variance are those that random signs
    would give it, so the residuals need no equal variance. It is compared with a scaled chi-squared.
    """
    squares = np.square(residuals)
    mean = squares.sum()
    variance = 2 * (np.square(np.bincount(groups, squares)) - np.bincount(groups, np.square(squares))).sum()
    if variance <= 0:  # No group has two rows.
        return 1.0
    statistic = np.square(np.bincount(groups, residuals)).sum()
    scale = variance / (2 * mean)
    return float(chdtrc(mean / scale, statistic / scale))


def _scores_by_cluster(design: Design, entities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the gradient of each cluster's loss, with shape (n_clusters, n_scores * (1 + n_terms))."""
    n_clusters = min(int(entities.max()) + 1, MOST_SUMS // weights.size)
    sums = np.zeros((n_clusters, *weights.T.shape))
    for index, terms, gradients in _gradients(design, weights):
        clusters, places = np.unique(entities[index] % n_clusters, return_inverse=True)
        for score, gradient in enumerate(gradients):
            sums[clusters, score] += sparse.csr_array((gradient, (places, np.arange(len(terms))))) @ terms
    return sums.reshape(n_clusters, -1)


def _gradients(design: Design, weights: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each batch's positions in the table, its terms after a column of ones, and its gradients.

    The gradients have shape (n_scores, n_rows). They are the weighted residuals, with the opposite sign.
    """
    for rows, X in design.batches():
        terms = np.column_stack([np.ones(len(X)), X])
        gradients = design.family.derivatives(rows.y, rows.shifted((terms @ weights).T)).gradient
        yield rows.index, terms, gradients if rows.weight is None else gradients * rows.weight
