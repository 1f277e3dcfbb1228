"""Standard errors that allow for an entity's repeated rows (Liang and Zeger, 1986) or sampling weights."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from foldwise.core.models.solvers import glm
from foldwise.core.models.solvers.likelihood import Likelihood
from foldwise.core.models.spec import Fit
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.sufficient_statistics import r_factor

# Beyond this many sums, entities share a cluster. The estimate stays valid, and its memory is bounded.
MOST_SUMS = 10_000_000
# These tests of the whole model count every row as independent, and its weight as its precision.
TESTS_OF_INDEPENDENT_ROWS = ("f_statistic", "f_p_value", "likelihood_ratio_p_value")


def with_sandwich_errors(design: Design, fit: Fit) -> Fit:
    """Return the fit with the sandwich estimator's standard errors, if it has inference that needs them.

    It does if entities repeat, or with sampling weights. Without entities each row is a cluster. The
    correction for few clusters is that of Stata and statsmodels.
    """
    weights = fit.predictor.coefficients
    needs_sandwich = design.entities is not None or design.encoding.features.has_sampling_weights
    if fit.inference is None or weights is None or not needs_sandwich:
        return fit
    root = fit.leverage_root
    if root is None:  # Among more than two classes a row has no single leverage.
        curvature = glm.curvature(Likelihood(design), weights.T, penalty=0.0)
        assert curvature
        root = curvature.root
    scores = _scores_by_cluster(design, design.independent_units, weights)
    n_clusters = len(scores)
    correction = n_clusters / (n_clusters - 1) * (design.n - 1) / max(design.n - root.shape[1], 1)
    covariance_root = root @ r_factor(scores @ root).T * np.sqrt(correction)
    inference = replace(fit.inference, std_errors=glm.std_errors(design, covariance_root))
    statistics = {key: value for key, value in fit.statistics.items() if key not in TESTS_OF_INDEPENDENT_ROWS}
    if design.entities is None:
        statistics["std_errors"] = "sandwich"
    else:
        inference = replace(inference, clusters=n_clusters)
        statistics |= {"std_errors": "clustered", "clusters": n_clusters}
    return replace(fit, inference=inference, statistics=statistics)


def _scores_by_cluster(design: Design, entities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the gradient of each cluster's loss, with shape (n_clusters, n_scores * (1 + n_terms))."""
    n_clusters = min(int(entities.max()) + 1, MOST_SUMS // weights.size)
    sums = np.zeros((n_clusters, *weights.T.shape))
    for rows, X in design.batches():
        terms = np.column_stack([np.ones(len(X)), X])
        gradients = design.family.derivatives(rows.y, rows.shifted((terms @ weights).T)).gradient
        if rows.weight is not None:
            gradients = gradients * rows.weight
        clusters, places = np.unique(entities[rows.index] % n_clusters, return_inverse=True)
        for score, gradient in enumerate(gradients):
            sums[clusters, score] += sparse.csr_array((gradient, (places, np.arange(len(X))))) @ terms
    return sums.reshape(n_clusters, -1)
