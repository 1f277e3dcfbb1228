"""Extends a fit from its sample to all the rows of a long table."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy import sparse

from foldwise.core.models.effects import Axis
from foldwise.core.models.solvers.additive.dense_fit import COARSE_TOLERANCE, LATER_UPDATES, AdditiveFit
from foldwise.core.models.solvers.additive.likelihood import Cases, Quadratic
from foldwise.core.models.solvers.additive.losses import Huber
from foldwise.core.models.solvers.additive.sparse_fit import SparseFit, without_terms
from foldwise.core.models.solvers.additive.stacked import StackedMatrix
from foldwise.core.models.solvers.additive.streamed import NodeTerms, Streamed, leverage_tables

MOST_ROWS_OF_SPARSE_BLOCKS = 2_000_000  # Their terms are held in memory.


def extend_to_all_rows(fit: AdditiveFit) -> Streamed:
    """Update the fit and its prior in place from all the rows, and return their streamed likelihood."""
    fit.prune()
    rows_per_sampled_row = fit.problem.rows / fit.rows
    squared_gradient = rows_per_sampled_row * fit.point.squared_gradient
    curvature = rows_per_sampled_row * np.hstack([own for _, own in fit.point.by_row])
    leverages = leverage_tables(fit.prior.blocks, fit.locate, curvature)
    del fit.memory
    if isinstance(fit.loss, Huber):
        fit.loss.limit = np.inf
    if fit.sparse.blocks:
        _learn_sparse_on_all_rows(fit)

    def with_sparse_scores(cases: Cases) -> Cases:
        cases = fit.scaled(cases)
        if not fit.sparse.blocks:
            return cases
        return replace(cases, offset=cases.offset[:, None] + fit.sparse.scores(cases).T, words=None)

    streamed = Streamed(map(with_sparse_scores, fit.problem.read()), fit.loss, fit.prior.blocks)
    fit.point, hessians = streamed.with_hessians(
        fit.point.coefficients, leverages, squared_gradient, fit.problem.seed
    )
    fit.rows = fit.problem.rows
    # The Hessians are estimates, whose error counts for less the shorter the step that is left. So the prior
    # is updated only after a first step under the sample's prior.
    for updates in (1, LATER_UPDATES):
        start = fit.point
        fit.learn(updates, Quadratic(start, hessians))
        fit.point, _ = fit.posterior.descend(streamed, start, steps=1, gain=COARSE_TOLERANCE)
    return streamed


def _learn_sparse_on_all_rows(fit: AdditiveFit) -> None:
    """Fit the sparse blocks again, as the sample has too few rows of each level and word.

    The dense terms stay as the sample gave them.
    """
    every = -(-fit.problem.rows // MOST_ROWS_OF_SPARSE_BLOCKS)
    targets = []

    def matrices() -> Iterator[sparse.csr_array]:
        """Yield the sparse terms of each batch, and meanwhile gather `targets`."""
        for block in fit.problem.read():
            cases = fit.scaled(block[::every] if every > 1 else block)
            dense = NodeTerms(fit.prior.blocks, cache(partial(Axis.locate, rows=cases)), len(cases))
            scores = cases.offset + dense.scores(fit.point.coefficients)
            targets.append(without_terms(replace(cases, offset=scores.T)))
            yield fit.sparse.matrix(cases)

    matrix = StackedMatrix(matrices())
    sparse_fit = SparseFit(fit.sparse, matrix, Cases.join(targets), fit.loss, fit.problem.seed)
    sparse_fit.learn(LATER_UPDATES)
    fit.sparse = sparse_fit.terms
    fit.sparse_information = sparse_fit.information / sparse_fit.dispersion
