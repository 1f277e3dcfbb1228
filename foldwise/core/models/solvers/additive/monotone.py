"""Holding the model to rise, or to fall, along a column: whatever the other columns of its pairs hold."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy.optimize import nnls

from foldwise.core.models.effects import Axis, interpolate
from foldwise.core.models.solvers.additive.likelihood import Likelihood, Point
from foldwise.core.models.solvers.additive.posterior import Posterior, Prior
from foldwise.core.models.solvers.additive.terms import Block

Directions = Mapping[int, int]  # By position among the numbers: 1 to rise, -1 to fall.
MOST_ROUNDS_OF_CUTS = 40
SLACK = 1e-9  # On the scale of the link. `straighten` takes up what is left.


def is_held(axis: Axis, directions: Directions) -> bool:
    return axis.shape != "levels" and axis.column in directions


def _held(blocks: Sequence[Block], directions: Directions) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """The block of each held column, and its pairs as (block, the column's side of it)."""
    for own, block in enumerate(blocks):
        if len(block.axes) == 1 and is_held(block.axes[0], directions):
            column = {block.axes[0].column: 0}
            sides = ((j, side, axis) for j, b in enumerate(blocks) for side, axis in enumerate(b.axes))
            yield own, [(j, side) for j, side, axis in sides if j != own and is_held(axis, column)]


def _rises(values: np.ndarray, axis: Axis, along: Axis, directions: Directions) -> np.ndarray:
    """How far each row of values on `axis` goes the right way, from each knot of `along` to the next."""
    return directions[axis.column] * np.diff(interpolate(values, axis.place(along.knots)))


def _violated(prior: Prior, coefficients: np.ndarray, directions: Directions) -> np.ndarray:
    """The constraints, as rows c with c @ coefficients >= 0, that these coefficients break the most."""
    blocks, cuts = prior.blocks, [np.empty((0, len(coefficients)))]
    for own, pairs in _held(blocks, directions):
        axis = blocks[own].axes[0]
        alone = np.zeros((len(axis.knots) - 1, len(coefficients)))
        alone[:, prior.slices[own]] = _rises(blocks[own].factors[0], axis, axis, directions).T
        together = alone.copy()
        for j, side in pairs:
            factors, terms = blocks[j].factors, prior.slices[j]
            rises, other = _rises(factors[side], blocks[j].axes[side], axis, directions), factors[1 - side]
            worst = ((rises.T * coefficients[terms]) @ other).argmin(axis=1)
            together[:, terms] = (rises * other[:, worst]).T
        cuts += [alone, together] if pairs else [alone]
    every = np.vstack(cuts)
    return every[every @ coefficients < -SLACK]


def _nearest(posterior: Posterior, free: np.ndarray, directions: Directions) -> np.ndarray:
    """The coefficients that meet the constraints and that the posterior puts nearest, by cutting planes."""
    root, nearest, cuts = posterior.roots[0], free, np.empty((0, len(free)))
    # The dual is a non-negative least squares, in the coordinates where the posterior is round.
    whitened = np.linalg.solve(root.T, free)
    for _ in range(MOST_ROUNDS_OF_CUTS):
        if not len(broken := _violated(posterior.prior, nearest, directions)):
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
    directions: Directions,
    steps: int,
    gain: float,
) -> Point:
    """From the free optimum to the constrained one, by projected Newton steps."""
    if not len(_violated(posterior.prior, point.coefficients[0], directions)):
        return point
    point = likelihood.at(_nearest(posterior, point.coefficients[0], directions)[None])
    for _ in range(steps):
        gradient = posterior.gradient(point)
        free = point.coefficients - posterior.solve(gradient)
        step = _nearest(posterior, free[0], directions)[None] - point.coefficients
        if -np.vdot(step, gradient) / 2 < gain * posterior.dispersion:
            break
        point = posterior.downhill(likelihood, point, step)
    return point


def straighten(blocks: Sequence[Block], tables: Sequence[np.ndarray], directions: Directions) -> None:
    """Steepen each held curve, in place, by whatever the solver's tolerance left going the wrong way."""
    for own, pairs in _held(blocks, directions):
        axis = blocks[own].axes[0]
        needed = np.zeros(len(axis.knots) - 1)
        for j, side in pairs:
            grid = np.moveaxis(tables[j][0], side, 1)
            needed -= _rises(grid, blocks[j].axes[side], axis, directions).min(axis=0)
        # Pairs that cancel the curve's rise exactly would leave the sign of the sum to rounding.
        needed = np.maximum(needed + 1e-12 * bool(pairs), 0)
        rises = np.maximum(_rises(tables[own], axis, axis, directions)[0], needed)
        tables[own][0, 1:-1] = tables[own][0, 0] + directions[axis.column] * np.cumsum(rises)
