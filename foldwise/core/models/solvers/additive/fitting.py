"""The stages of a fit: the columns' own effects, rounds of pairs, then all the rows and the constraints."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from foldwise.core.models.effects import interpolate
from foldwise.core.models.solvers.additive.all_rows import extend_to_all_rows
from foldwise.core.models.solvers.additive.capped_errors import restore_capped_errors
from foldwise.core.models.solvers.additive.dense_fit import AdditiveFit
from foldwise.core.models.solvers.additive.likelihood import Likelihood
from foldwise.core.models.solvers.additive.losses import Huber
from foldwise.core.models.solvers.additive.monotone import constrain, remove_small_violations
from foldwise.core.models.solvers.additive.problem import AdditiveProblem, AdditiveSolution
from foldwise.core.models.solvers.additive.sparse_stages import (
    add_finer_grids,
    add_sparse_blocks,
    error_draws,
    sparse_tables,
    word_weights,
)
from foldwise.core.models.solvers.additive.tables import EffectTable, by_columns
from foldwise.core.models.solvers.additive.tails import limit_thin_tails
from foldwise.core.models.solvers.additive.terms import TermBlock
from foldwise.core.models.solvers.additive.trends import validated_slope

MOST_ROWS_IN_MEMORY = 50_000  # Of a longer table, a sample of this size chooses the knots and the pairs.
FIRST_UPDATES = 6
MOST_STEPS = 200
# The log-likelihood that may be left to gain at the end: in all, and per row of a table that streams.
TOLERANCE = 1e-2
TOLERANCE_PER_ROW = 1e-5


def fit_additive(problem: AdditiveProblem) -> AdditiveSolution:
    """Return the additive model that fits the problem, built up in stages on a sample of its rows."""
    fit = AdditiveFit(problem, problem.sample(MOST_ROWS_IN_MEMORY / problem.rows))
    fit.learn(FIRST_UPDATES)
    add_sparse_blocks(fit)
    fit.add_pairs()
    # A trend is judged before a fine grid takes up the ups and downs that it must stand out from.
    trends = _trends(fit)
    may_overlap = bool(fit.sparse.blocks)  # It has codes, words or surfaces.
    add_finer_grids(fit)
    draws = by_columns(list(error_draws(fit)), places=()) if may_overlap and problem.is_final else []
    return replace(_finish(fit, trends), error_draws=draws)


def _finish(fit: AdditiveFit, trends: Mapping[int, np.ndarray]) -> AdditiveSolution:
    """Fit to convergence on all rows, apply the constraints, and return the tables in the target's units."""
    likelihood: Likelihood = fit.memory
    streams = fit.problem.rows > MOST_ROWS_IN_MEMORY
    gain = TOLERANCE
    if streams:
        likelihood = extend_to_all_rows(fit)
        gain = TOLERANCE_PER_ROW * fit.problem.rows
    fit.point, converged = fit.posterior.descend(likelihood, fit.point, MOST_STEPS, gain)
    if isinstance(fit.loss, Huber) and not streams:
        restore_capped_errors(fit, fit.loss.limit)
        fit.point, _ = fit.posterior.descend(likelihood, fit.point, MOST_STEPS, gain)
    if fit.problem.monotone:
        fit.point = constrain(
            fit.posterior, likelihood, fit.point, fit.margins, fit.problem.monotone, MOST_STEPS, gain
        )
    limited = limit_thin_tails(fit.posterior, fit.point.coefficients, fit.margins, fit.cases, fit.loss)
    fit.point = replace(fit.point, coefficients=limited)
    tables = fit.tables()
    remove_small_violations(fit.prior.blocks, tables, fit.margins, fit.problem.monotone)
    intercept = fit.point.coefficients[:, fit.constant].copy()
    if isinstance(fit.loss, Huber) and not streams:  # Capped errors must not leave the total short.
        intercept += np.average(fit.errors(), weights=fit.cases.weight)
    spans = zip(fit.prior.blocks, fit.prior.slices, tables, strict=True)
    dense = [_dense_table(fit, block, own, table) for block, own, table in spans if block.axes]
    return AdditiveSolution(
        fit.centre + fit.unit * intercept,
        by_columns([*dense, *sparse_tables(fit)], fit.problem.places),
        word_weights(fit),
        trends,
        fit.cases,
        fit.dof + fit.sparse.dof,
        converged,
    )


def _trends(fit: AdditiveFit) -> dict[int, np.ndarray]:
    """Return each score's slope, by column, for the curves along time whose trend later rows confirm."""
    trends = {}
    gradient, curvature = fit.by_row()
    for block, table in zip(fit.prior.blocks, fit.tables(), strict=True):
        axis = block.axes[0] if len(block.axes) == 1 else None
        if axis is None or axis.shape != "lines" or axis.column not in fit.problem.times:
            continue
        times = fit.cases.numbers[:, axis.column]
        has_time = ~np.isnan(times)
        partial_residuals = interpolate(table, fit.locate(axis)) - gradient / np.maximum(curvature, 1e-300)
        pairs = zip(partial_residuals[:, has_time], curvature[:, has_time], strict=True)
        shortest_span = fit.problem.times[axis.column]
        slopes = fit.unit * np.array(
            [validated_slope(times[has_time], effects, weights, shortest_span) for effects, weights in pairs]
        )
        if slopes.any() and (slopes * fit.problem.monotone.get(axis.column, 0) >= 0).all():
            trends[axis.column] = slopes
    return trends


def _dense_table(fit: AdditiveFit, block: TermBlock, own: slice, values: np.ndarray) -> EffectTable:
    """Return the block's table in the target's units, with standard errors if it is of one column."""
    if len(block.axes) == 2:
        return EffectTable(block.axes, fit.unit * values)
    margin = fit.margins[block.axes[0]]
    terms = block.factors[0] - (block.factors[0] @ margin.shares)[:, None]
    errors = np.array(
        [np.linalg.norm(root[own.start :, own] @ terms, axis=0) for root in fit.posterior.roots]
    )
    dispersion = fit.posterior.dispersion * fit.design_effects.of(block.axes[0]) / fit.design_effects.mean
    return EffectTable(block.axes, fit.unit * values, fit.unit * np.sqrt(dispersion) * errors)
