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
# Of the terms' design effects. The largest is mostly the noise of a rare level.
DESIGN_EFFECT_QUANTILE = 0.75
# These tests of the whole model count every row as independent, and its weight as its precision.
TESTS_OF_INDEPENDENT_ROWS = ("f_statistic", "f_p_value", "likelihood_ratio_p_value")


def with_sandwich_errors(study: Study, design: Design, fit: Fit) -> Fit:
    """Return the fit with the sandwich estimator's standard errors, if it has inference that needs them.

    It does if entities repeat, if the residuals are correlated within groups, with sampling weights, or if
    `std_errors` asks for them. Where the weights only may be a survey's, the errors stay as they are, and
    the inference gets their design effect.
    """
    inference = fit.inference
    weights = fit.predictor.coefficients
    if inference is None or weights is None:
        return fit
    features = design.encoding.features
    asked = study.plan.experiment.params.get("std_errors")
    entities = design.entities
    if entities is None and asked in (None, "sandwich"):
        entities = _correlated_groups(study, design, weights)
    if entities is not None or features.has_sampling_weights or asked == "sandwich":
        return _with_replaced_errors(design, fit, entities)
    if asked in (None, "classic") and features.has_fractional_weights and not features.is_frequency_table:
        return replace(fit, inference=replace(inference, design_effect=_design_effect(design, fit)))
    return fit


def _design_effect(design: Design, fit: Fit) -> float | None:
    """Return the upper quartile of the sandwich variances over the fit's own, or None if it has none."""
    assert fit.inference
    reported = fit.inference.std_errors
    is_known = reported > 0
    if not is_known.any():
        return None
    sandwich, _ = _sandwich_errors(design, fit, design.independent_units)
    return float(np.quantile(np.square(sandwich[is_known] / reported[is_known]), DESIGN_EFFECT_QUANTILE))


def _with_replaced_errors(design: Design, fit: Fit, entities: np.ndarray | None) -> Fit:
    """Return the fit with errors that are clustered by these entities, or else take each row as a cluster."""
    assert fit.inference
    std_errors, n_clusters = _sandwich_errors(
        design, fit, design.independent_units if entities is None else entities
    )
    inference = replace(fit.inference, std_errors=std_errors)
    statistics = {key: value for key, value in fit.statistics.items() if key not in TESTS_OF_INDEPENDENT_ROWS}
    if entities is None:
        statistics["std_errors"] = "sandwich"
    else:
        inference = replace(inference, clusters=n_clusters)
        statistics |= {"std_errors": "clustered", "clusters": n_clusters}
    return replace(fit, inference=inference, statistics=statistics)


def _sandwich_errors(design: Design, fit: Fit, clusters: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the standard errors, with shape (1 + n_terms, n_scores), and how many clusters they rest on.

    `clusters` has a number for each row of the table. The correction for few clusters is that of Stata and
    statsmodels.
    """
    weights = fit.predictor.coefficients
    root = fit.leverage_root
    if root is None:  # Among more than two classes a row has no single leverage.
        curvature = glm.curvature(Likelihood(design), weights.T, penalty=0.0)
        assert curvature
        root = curvature.root
    scores = _scores_by_cluster(design, clusters, weights)
    n_clusters = len(scores)
    correction = n_clusters / (n_clusters - 1) * (design.n - 1) / max(design.n - root.shape[1], 1)
    covariance_root = root @ r_factor(scores @ root).T * np.sqrt(correction)
    return glm.std_errors(design, covariance_root), n_clusters


def _correlated_groups(study: Study, design: Design, weights: np.ndarray) -> np.ndarray | None:
    """Return the `group` of each row of the table, from 0, if residuals are correlated within the groups.

    Return None if they are not, or if the experiment has no `group`.
    """
    experiment = study.plan.experiment
    if not experiment.group:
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
