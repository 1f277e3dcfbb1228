"""The posterior mode of the coefficients, and the prior that maximises the marginal likelihood.

Prior variances follow the marginal likelihood by Fellner-Schall updates (Wood and Fasiolo, 2017), each of
which costs one Cholesky factor and holds out no rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from foldwise.core.models.solvers.additive.likelihood import Likelihood, Point
from foldwise.core.models.solvers.additive.terms import PriorKind, TermBlock

# These bound an effect's prior variance, on the scale of the link. The upper bound keeps the effect of a
# column that separates the classes finite.
LEAST_VARIANCE = 1e-14
MOST_VARIANCE = 30.0
LEAST_PENALTY = 1e-11  # Relative to a term's own curvature: what a Cholesky factor can still tell from 0.
BORROWED_DOF = 1.0  # The degrees of freedom that each variance borrows from the others of its kind.
MOST_HALVINGS = 30


@dataclass(frozen=True)
class Prior:
    """Independent Gaussian priors, with a mean of 0, on the coefficients of some blocks."""

    blocks: tuple[TermBlock, ...]

    @cached_property
    def slices(self) -> list[slice]:
        """Where each block's terms lie among all the terms."""
        ends = np.cumsum([len(block) for block in self.blocks]).tolist()
        return [slice(end - len(block), end) for end, block in zip(ends, self.blocks, strict=True)]

    @property
    def spans(self) -> Iterator[tuple[TermBlock, slice]]:
        return zip(self.blocks, self.slices, strict=True)

    @cached_property
    def term_variances(self) -> np.ndarray:
        """The prior variance of each term, with shape (n_terms,)."""
        return np.concatenate([block.variances @ block.spectra for block in self.blocks])

    def updated(self, coefficients: np.ndarray, dof: np.ndarray) -> "Prior":
        """Return the prior after one Fellner-Schall update.

        Each variance becomes the sum of squares that it accounts for, divided by the degrees of freedom that
        it used. `coefficients` has shape (n_scores, n_terms), and `dof` (n_terms,).

        A variance that rests on few degrees of freedom is drawn towards the others of its kind. Left alone it
        would leap between nothing and too much, which is how a wide or a short table gets overfitted.
        """
        squared_coefficients = np.square(coefficients).sum(axis=0)
        by_term = np.array([squared_coefficients / self.term_variances, dof]) / self.term_variances
        squares, dof_used = np.hstack([by_term[:, own] @ block.spectra.T for block, own in self.spans])
        variances = np.concatenate([block.variances for block in self.blocks])
        parts = np.array([part for block in self.blocks for part in block.parts])
        squares = squares * variances**2
        dof_used = dof_used * variances + BORROWED_DOF
        squares_of_kind = np.bincount(parts, squares / dof_used)[parts]
        pooled = squares_of_kind / (np.bincount(parts, 1 - BORROWED_DOF / dof_used)[parts] + 1e-12)
        new = np.clip((squares + BORROWED_DOF * pooled) / dof_used, LEAST_VARIANCE, MOST_VARIANCE)
        new = np.where(parts == PriorKind.CONSTANT, variances, new)
        by_block = np.split(new, np.cumsum([len(block.parts) for block in self.blocks])[:-1])
        return Prior(tuple(replace(b, variances=own) for b, own in zip(self.blocks, by_block, strict=True)))


class Posterior:
    """The normal approximation to the posterior of the coefficients, under one prior.

    Each score gets its own Cholesky factor, as if the classes were independent.
    """

    def __init__(self, prior: Prior, hessians: np.ndarray, dispersion: float) -> None:
        self.prior = prior
        self.dispersion = dispersion
        self.information = np.diagonal(hessians, axis1=1, axis2=2)
        self.penalties = np.maximum(
            dispersion / prior.term_variances, LEAST_PENALTY * self.information.max(axis=0)
        )
        self.roots = [self._inverse_root(hessian) for hessian in hessians]
        inverse_diagonals = np.array([np.einsum("ij,ij->j", root, root) for root in self.roots])
        leverages = 1 - self.penalties * inverse_diagonals
        free = max(len(hessians) - 1, 1) / len(hessians)
        self.dof = np.maximum(leverages, 0).sum(axis=0) * free  # It has shape (n_terms,).

    def _inverse_root(self, hessian: np.ndarray) -> np.ndarray:
        """Return R, with shape (n_terms, n_terms), such that R'R inverts the penalised Hessian."""
        matrix = hessian.copy()
        matrix.flat[:: len(matrix) + 1] += self.penalties
        factor, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("The penalised Hessian is not positive definite.")
        return np.asarray(lapack.dtrtri(factor, overwrite_c=True)[0].T)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Return the inverse penalised Hessian times `vectors`, which has shape (n_scores, n_terms).

        With several scores, the result is centred so that it sums to 0 over them.
        """
        solved = np.array([(root @ vector) @ root for root, vector in zip(self.roots, vectors, strict=True)])
        return solved - solved.mean(axis=0) if len(solved) > 1 else solved

    def objective(self, point: Point) -> float:
        """Return the penalised loss."""
        return point.loss + float(np.square(point.coefficients).sum(axis=0) @ self.penalties) / 2

    def gradient(self, point: Point) -> np.ndarray:
        """Return the gradient of the penalised loss, with shape (n_scores, n_terms)."""
        return point.gradient + self.penalties * point.coefficients

    def descend(self, likelihood: Likelihood, point: Point, steps: int, gain: float) -> tuple[Point, bool]:
        """Return the point after at most `steps` steps of L-BFGS, and whether it converged.

        L-BFGS starts from this posterior's Hessian. It has converged when less than `gain` of log-likelihood
        is left to gain, or when no step lowers the objective.
        """
        history: list[tuple[np.ndarray, np.ndarray]] = []
        for _ in range(steps):
            gradient = self.gradient(point)
            step = -self._inverse_hessian_times(gradient, history)
            if -np.vdot(step, gradient) / 2 < gain * self.dispersion:
                return point, True
            reached = self.line_search(likelihood, point, step)
            if reached is point:
                return point, True
            moved = reached.coefficients - point.coefficients
            change = self.gradient(reached) - gradient
            if np.vdot(moved, change) > 0:
                history.append((moved, change))
            point = reached
        return point, False

    def line_search(self, likelihood: Likelihood, point: Point, step: np.ndarray) -> Point:
        """Return the point after `step`, halved until it lowers the objective, or else `point` itself."""
        for halvings in range(MOST_HALVINGS):
            trial = likelihood.at(point.coefficients + step / 2**halvings)
            if self.objective(trial) < self.objective(point):
                return trial
        return point

    def _inverse_hessian_times(
        self, gradient: np.ndarray, history: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> np.ndarray:
        """Return the L-BFGS estimate of the inverse Hessian times `gradient`, by the two-loop recursion."""
        amounts = []
        for moved, change in reversed(history):
            amounts.append(np.vdot(moved, gradient) / np.vdot(moved, change))
            gradient = gradient - amounts[-1] * change
        direction = self.solve(gradient)
        for (moved, change), amount in zip(history, reversed(amounts), strict=True):
            direction += (amount - np.vdot(change, direction) / np.vdot(moved, change)) * moved
        return direction
