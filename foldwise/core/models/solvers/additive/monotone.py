"""Monotone constraints: the model rises, or falls, along a column whatever the other columns hold.

A blank and a code, such as -9 or 999, are not amounts, and so are not constrained.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy.optimize import nnls

from foldwise.core.models.effects import Axis, interpolate
from foldwise.core.models.solvers.additive.likelihood import Likelihood, Point
from foldwise.core.models.solvers.additive.margins import Margin
from foldwise.core.models.solvers.additive.posterior import Posterior, Prior
from foldwise.core.models.solvers.additive.terms import TermBlock

Directions = Mapping[int, int]  # By position among the numbers: 1 to rise, -1 to fall.
Margins = Mapping[Axis, Margin]
MOST_ROUNDS_OF_CUTS = 40
SLACK = 1e-9  # On the scale of the link. `remove_small_violations` takes up what is left.


def is_monotone(axis: Axis, directions: Directions) -> bool:
    """Return whether the axis runs along a column that is constrained to be monotone."""
    return axis.shape != "levels" and axis.column in directions


def _monotone_blocks(
    blocks: Sequence[TermBlock], directions: Directions
) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Yield the index of each monotone column's block, with its pairs as (block index, axis index)."""
    for own, block in enumerate(blocks):
        if len(block.axes) == 1 and is_monotone(block.axes[0], directions):
            column = {block.axes[0].column: 0}
            sides = ((j, side, axis) for j, b in enumerate(blocks) for side, axis in enumerate(b.axes))
            yield own, [(j, side) for j, side, axis in sides if j != own and is_monotone(axis, column)]


def _rises(values: np.ndarray, axis: Axis, along: Margin, directions: Directions) -> np.ndarray:
    """Return the change in the required direction from each amount of `along` to the next.

    `values` has shape (n_vectors, n_nodes) on `axis`, and the result (n_vectors, n_amounts - 1). A negative
    entry breaks the constraint.
    """
    knots = along.axis.knots[along.amounts]
    return directions[axis.column] * np.diff(interpolate(values, axis.place(knots)))


def _violated_constraints(
    prior: Prior, coefficients: np.ndarray, margins: Margins, directions: Directions
) -> np.ndarray:
    """Return the constraints that these coefficients break most, with shape (n_constraints, n_terms).

    Each row c stands for c @ coefficients >= 0.
    """
    blocks = prior.blocks
    cuts = [np.empty((0, len(coefficients)))]
    for own, pairs in _monotone_blocks(blocks, directions):
        axis = blocks[own].axes[0]
        margin = margins[axis]
        alone = np.zeros((len(margin.amounts) - 1, len(coefficients)))
        alone[:, prior.slices[own]] = _rises(blocks[own].factors[0], axis, margin, directions).T
        together = alone.copy()
        for j, side in pairs:
            factors = blocks[j].factors
            terms = prior.slices[j]
            rises = _rises(factors[side], blocks[j].axes[side], margin, directions)
            other = factors[1 - side]
            worst = ((rises.T * coefficients[terms]) @ other).argmin(axis=1)
            together[:, terms] = (rises * other[:, worst]).T
        cuts += [alone, together] if pairs else [alone]
    constraints = np.vstack(cuts)
    return constraints[constraints @ coefficients < -SLACK]


def _nearest_feasible(
    posterior: Posterior, free: np.ndarray, margins: Margins, directions: Directions
) -> np.ndarray:
    """Return the coefficients nearest to `free`, in the posterior's metric, that meet the constraints.

    They are found by cutting planes. Both have shape (n_terms,).
    """
    root = posterior.roots[0]
    nearest = free
    cuts = np.empty((0, len(free)))
    # The dual problem is non-negative least squares, in coordinates that whiten the posterior.
    whitened = np.linalg.solve(root.T, free)
    for _ in range(MOST_ROUNDS_OF_CUTS):
        broken = _violated_constraints(posterior.prior, nearest, margins, directions)
        if not len(broken):
            break
        normals = broken @ root.T
        cuts = np.vstack([cuts, normals / np.linalg.norm(normals, axis=1, keepdims=True)])
        multipliers = nnls(cuts.T, -whitened, maxiter=30 * len(cuts))[0]
        nearest = free + (multipliers @ cuts) @ root
    return nearest


def constrain(
    posterior: Posterior,
    likelihood: Likelihood,
    point: Point,
    margins: Margins,
    directions: Directions,
    steps: int,
    gain: float,
) -> Point:
    """Return the constrained optimum, reached from the unconstrained `point` by projected Newton steps."""
    if not len(_violated_constraints(posterior.prior, point.coefficients[0], margins, directions)):
        return point
    point = likelihood.at(_nearest_feasible(posterior, point.coefficients[0], margins, directions)[None])
    for _ in range(steps):
        gradient = posterior.gradient(point)
        free = point.coefficients - posterior.solve(gradient)
        step = _nearest_feasible(posterior, free[0], margins, directions)[None] - point.coefficients
        if -np.vdot(step, gradient) / 2 < gain * posterior.dispersion:
            break
        point = posterior.line_search(likelihood, point, step)
    return point


def remove_small_violations(
    blocks: Sequence[TermBlock], tables: Sequence[np.ndarray], margins: Margins, directions: Directions
) -> None:
    """Steepen each monotone curve, in place, to remove violations within the solver's tolerance."""
    for own, pairs in _monotone_blocks(blocks, directions):
        axis = blocks[own].axes[0]
        margin = margins[axis]
        first, *later = margin.amounts
        needed = np.zeros(len(later))
        for j, side in pairs:
            grid = np.moveaxis(tables[j][0], side, 1)
            needed -= _rises(grid, blocks[j].axes[side], margin, directions).min(axis=0)
        # Pairs that cancel the curve's rise exactly would leave the sign of the sum to rounding.
        needed = np.maximum(needed + 1e-12 * bool(pairs), 0)
        rises = np.maximum(_rises(tables[own], axis, margin, directions)[0], needed)
        tables[own][0, later] = tables[own][0, first] + directions[axis.column] * np.cumsum(rises)
