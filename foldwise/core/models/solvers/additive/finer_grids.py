"""Finer grids for places, pairs and single values, where the rows support more detail than curves give."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from foldwise.core.models.effects import Axis
from foldwise.core.models.solvers.additive.likelihood import Cases
from foldwise.core.models.solvers.additive.sparse_blocks import Grid, likeliest_variance

FEWEST_ROWS = 1_000  # A shorter table has too few rows in a cell to be worth the search.
MOST_CANDIDATES = 10  # All pairs among this many of the strongest columns are tried.
MOST_CELLS = 2_500
MOST_GRIDS = 12
LEAST_EVIDENCE = 8.0  # A log Bayes factor.
MOST_VALUES = 1_000  # A number with more distinct values than this gets no effect for each.
FEWEST_ROWS_A_VALUE = 10  # On average.
MOST_PERIODS = 400
SURFACE_ZOOM = 3  # Each of a surface's grids is this many times as fine as the one before.
ROWS_FOR_THE_FINEST = 2_000


def surface_grids(latitude: Axis, longitude: Axis, n_rows: int) -> list[Grid]:
    """Return grids from coarse to fine. Their sum is a smooth surface, with detail where rows are many.

    The second grid has the knots of the two columns' own curves, which are dense where the rows are.
    """
    grids = [Grid((_coarser(latitude), _coarser(longitude))), Grid((latitude, longitude))]
    if n_rows >= ROWS_FOR_THE_FINEST:
        grids.append(Grid((_finer(latitude), _finer(longitude))))
    return grids


def _coarser(axis: Axis) -> Axis:
    return replace(axis, knots=np.union1d(axis.knots[::SURFACE_ZOOM], axis.knots[-1:]))


def _finer(axis: Axis) -> Axis:
    places = np.arange((len(axis.knots) - 1) * SURFACE_ZOOM + 1) / SURFACE_ZOOM
    return replace(axis, knots=np.unique(np.interp(places, np.arange(len(axis.knots)), axis.knots)))


def pair_grids(spreads: Mapping[Axis, float], fitted: Sequence[tuple[Axis, Axis]]) -> Iterator[Grid]:
    """Yield a grid on the curves' own knots for the fitted pairs, and for those of the strongest columns."""
    strongest = sorted(spreads, key=lambda axis: -spreads[axis])[:MOST_CANDIDATES]
    pairs = {frozenset(pair): pair for pair in [*combinations(strongest, 2), *fitted]}
    return (grid for grid in map(Grid, pairs.values()) if len(grid) <= MOST_CELLS)


def value_grid(axis: Axis, cases: Cases) -> Grid | None:
    """Return a grid with a term for each value of a column of whole numbers, or None if it is unsuitable.

    Such a column may be a code, or have amounts that stand out. It is unsuitable if its curve has as many
    knots as it has values, or if the values are too many for the rows.
    """
    values = cases.numbers[:, axis.column]
    values = values[~np.isnan(values)]
    if (values % 1).any():
        return None
    distinct = np.unique(values)
    if len(axis.knots) < len(distinct) <= min(MOST_VALUES, len(cases) / FEWEST_ROWS_A_VALUE):
        return Grid((replace(axis, knots=distinct),))
    return None


def period_grid(axis: Axis, cases: Cases) -> Grid | None:
    """Return a grid with a term for each day, or each few days, along a curve of elapsed time.

    Return None if it would be no finer than the curve, or have too few rows in a period.
    """
    first, last = axis.knots[[0, -1]]
    days = np.ceil((last - first) / MOST_PERIODS)
    knots = np.arange(np.ceil(first), last, days) if days else np.empty(0)
    if not len(axis.knots) < len(knots) <= len(cases) / FEWEST_ROWS_A_VALUE:
        return None
    return Grid((replace(axis, knots=np.union1d(knots, [first, last])),), has_level_ends=True)


def supported_grids(
    grids: Sequence[Grid], cases: Cases, gradient: np.ndarray, curvature: np.ndarray
) -> list[tuple[Grid, float]]:
    """Return the grids that the residuals support, the likeliest first, each with its prior variance.

    `gradient` and `curvature` are divided by the dispersion, and have shape (n_scores, n_rows).
    """
    judged = [(grid, *likeliest_variance(grid.matrix(cases), gradient, curvature)) for grid in grids]
    judged.sort(key=lambda each: -each[2])
    return [(grid, variance) for grid, variance, evidence in judged if evidence > LEAST_EVIDENCE]
