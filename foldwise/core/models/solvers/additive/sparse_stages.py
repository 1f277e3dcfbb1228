"""The stages of a fit that add codes, words, surfaces and fine grids to its dense terms."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from foldwise.core.models.effects import Axis
from foldwise.core.models.solvers.additive import finer_grids
from foldwise.core.models.solvers.additive.dense_fit import LATER_UPDATES, AdditiveFit
from foldwise.core.models.solvers.additive.monotone import is_monotone
from foldwise.core.models.solvers.additive.pairs import spread_of
from foldwise.core.models.solvers.additive.sparse_blocks import (
    Grid,
    Words,
    likeliest_variance,
    matrix_of,
)
from foldwise.core.models.solvers.additive.sparse_fit import DenseTerms, SparseFit
from foldwise.core.models.solvers.additive.stacked import StackedMatrix
from foldwise.core.models.solvers.additive.tables import EffectTable

FIRST_SPARSE_UPDATES = 10
COLLAPSED_SHARE = 0.05  # A code's first variance is too small under this share of that of its rarer levels.
ERROR_DRAWS = 32  # A standard error from so many draws is itself accurate to about an eighth.
DRAWS_AT_ONCE = 8


def add_sparse_blocks(fit: AdditiveFit) -> None:
    """Add the codes, the words, and a surface for each place."""
    blocks = list(fit.problem.sparse_blocks)
    axes = _free_axes(fit)
    for place in fit.problem.places if fit.problem.pairs else ():
        if all((False, column) in axes for column in place):
            grids = finer_grids.surface_grids(axes[False, place[0]], axes[False, place[1]], fit.rows)
            blocks += [(grid, None) for grid in grids]
    if not blocks:
        return
    gradient, curvature = fit.by_row()
    for block, is_used in blocks:
        variance = likeliest_variance(matrix_of([block], fit.cases, is_used), gradient, curvature)[0]
        if isinstance(block, Grid) and block.axes[0].shape == "levels":
            # A code's commonest levels are fitted already. If they are most of its levels, their residuals
            # suggest a variance of almost 0, from which the updates do not recover.
            is_pooled = np.append(fit.problem.pooled_levels[block.axes[0].column], False)
            of_pooled = likeliest_variance(matrix_of([block], fit.cases, is_pooled), gradient, curvature)[0]
            if variance < COLLAPSED_SHARE * of_pooled:
                variance = of_pooled
        fit.sparse = fit.sparse.with_block(block, variance or 1.0, is_used)
    _learn_sparse(fit, FIRST_SPARSE_UPDATES)
    fit.learn(LATER_UPDATES)


def add_finer_grids(fit: AdditiveFit) -> None:
    """Add the fine grids that the residuals call for, and fit all the sparse blocks again."""
    added = _finer_grids(fit) if fit.problem.pairs and fit.rows >= finer_grids.FEWEST_ROWS else []
    for grid, variance in added:
        fit.sparse = fit.sparse.with_block(grid, variance)
    if fit.sparse.blocks:
        _learn_sparse(fit, FIRST_SPARSE_UPDATES if added else LATER_UPDATES)


def _finer_grids(fit: AdditiveFit) -> list[tuple[Grid, float]]:
    """Return the fine grids that the residuals support, with their variances, within the limit on pairs."""
    axes = _free_axes(fit)
    spreads = {
        block.axes[0]: spread_of(table, fit.margins[block.axes[0]].shares)
        for block, table in zip(fit.prior.blocks, fit.tables(), strict=True)
        if len(block.axes) == 1 and block.axes[0].key in axes
    }
    fitted = [[axis.key for axis in block.axes] for block in fit.prior.blocks if len(block.axes) == 2]
    free = [(axes[first], axes[second]) for first, second in fitted if first in axes and second in axes]
    surfaces = [{(False, column) for column in place} for place in fit.problem.places]
    grids = [
        grid for grid in finer_grids.pair_grids(spreads, free) if {a.key for a in grid.axes} not in surfaces
    ]
    for axis in axes.values():
        if axis.shape == "lines" and axis.column not in fit.problem.periods:
            finer = finer_grids.period_grid if axis.column in fit.problem.times else finer_grids.value_grid
            grids += filter(None, [finer(axis, fit.cases)])

    chosen = []
    pairs = {frozenset(keys) for keys in fitted}
    for grid, variance in finer_grids.supported_grids(grids, fit.cases, *fit.by_row()):
        pairs_with_grid = (
            pairs | {frozenset(axis.key for axis in grid.axes)} if len(grid.axes) == 2 else pairs
        )
        if len(pairs_with_grid) <= fit.problem.pairs:
            pairs = pairs_with_grid
            chosen.append((grid, variance))
    return chosen[: finer_grids.MOST_GRIDS]


def _learn_sparse(fit: AdditiveFit, updates: int) -> None:
    """Fit the sparse blocks together with the dense terms, and then hold them in the rows' offsets."""
    matrix = fit.sparse.matrix(fit.cases)
    dense = DenseTerms(fit.cases, fit.posterior, fit.point.coefficients)
    cases = replace(fit.memory.cases, offset=fit.own_offset)
    sparse_fit = SparseFit(fit.sparse, StackedMatrix([matrix]), cases, fit.loss, fit.problem.seed, dense)
    sparse_fit.learn(updates)
    fit.sparse = sparse_fit.terms
    fit.sparse_information = sparse_fit.information / sparse_fit.dispersion
    offset = fit.own_offset[:, None] + matrix @ fit.sparse.coefficients.T
    fit.cases = replace(fit.cases, offset=offset)
    fit.memory.cases = replace(fit.memory.cases, offset=offset)
    fit.point = fit.memory.at(dense.coefficients)


def _free_axes(fit: AdditiveFit) -> dict[tuple[bool, int], Axis]:
    """Return the axis of each column that varies, and is not held to one direction."""
    axes = (block.axes[0] for block in fit.prior.blocks if len(block.axes) == 1)
    return {axis.key: axis for axis in axes if not is_monotone(axis, fit.problem.monotone)}


def sparse_tables(fit: AdditiveFit) -> Iterator[EffectTable]:
    """Yield each grid's table. Its standard errors treat each term alone: see `error_draws`."""
    errors = 1 / np.sqrt(fit.sparse_information + 1 / fit.sparse.term_variances)
    for block, own in zip(fit.sparse.blocks, fit.sparse.slices, strict=True):
        if isinstance(block, Grid):
            values = fit.unit * block.table(fit.sparse.coefficients[:, own])
            yield EffectTable(
                block.axes,
                values,
                fit.unit * block.table(errors[:, own]) if len(block.axes) == 1 else None,
            )


def error_draws(fit: AdditiveFit) -> Iterator[EffectTable]:
    """Yield the table of each block of one column, with random errors from the joint posterior as values.

    The values have shape (n_draws * n_scores, n_nodes). They show what the separate standard errors miss: a
    postcode's effect, for example, is hard to tell from that of its region.
    """
    dense = DenseTerms(fit.cases, fit.posterior, fit.point.coefficients)
    cases = replace(fit.memory.cases, offset=fit.own_offset)
    matrix = StackedMatrix([fit.sparse.matrix(fit.cases)])
    sparse_fit = SparseFit(fit.sparse, matrix, cases, fit.loss, fit.problem.seed, dense)
    sparse_fit.dispersion *= fit.rows / fit.problem.rows  # A sampled row stands for several.
    random = np.random.default_rng(fit.problem.seed)
    batches = [sparse_fit.draw_errors(DRAWS_AT_ONCE, random) for _ in range(ERROR_DRAWS // DRAWS_AT_ONCE)]
    dense_draws, sparse_draws = (fit.unit * np.vstack(draws) for draws in zip(*batches, strict=True))
    for dense_block, own in fit.prior.spans:
        if len(dense_block.axes) == 1:
            yield EffectTable(dense_block.axes, dense_block.table(dense_draws[:, own]))
    for block, own in zip(fit.sparse.blocks, fit.sparse.slices, strict=True):
        if isinstance(block, Grid) and len(block.axes) == 1:
            yield EffectTable(block.axes, block.table(sparse_draws[:, own]))


def word_weights(fit: AdditiveFit) -> np.ndarray:
    """Return the weight of every word, in the target's units, with shape (n_scores, n_words)."""
    words = fit.cases.words
    weights = np.zeros((fit.loss.scores, 0 if words is None else words.shape[1]))
    for block, own in zip(fit.sparse.blocks, fit.sparse.slices, strict=True):
        if isinstance(block, Words):
            weights[:, block.span] = fit.unit * fit.sparse.coefficients[:, own]
    return weights
