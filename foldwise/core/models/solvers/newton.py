"""Maximum likelihood for a linear model of any family, by Newton steps that reuse their Hessian."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from foldwise.core.models.solvers.likelihood import GlmPoint, Likelihood

MOST_WEIGHTS_FOR_NEWTON = 1_500
# A Hessian is kept while each step cuts the Newton decrement to this share of the last.
HESSIAN_REUSE_RATIO = 0.03


class Optimum(NamedTuple):
    """Where a minimisation ended, and whether it converged."""

    weights: np.ndarray
    point: GlmPoint  # The last that was visited: one step short of the weights.
    converged: bool


class Newton:
    """A minimiser of loss + penalty |slopes|^2 / 2, which keeps its Hessian from one penalty to the next."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood = likelihood
        n_scores, size = likelihood.shape
        # Beyond two classes the penalty is on each class's slopes less the mean of all, as in scikit-learn.
        self._coupling = np.eye(n_scores) - (1 / (n_scores + 1) if n_scores > 1 else 0)
        self._penalised = np.r_[0.0, np.ones(size - 1)] / likelihood.unit
        self.hessian: np.ndarray | None = None
        self.has_hessian = n_scores * size <= MOST_WEIGHTS_FOR_NEWTON

    def start(self, weights: np.ndarray) -> GlmPoint:
        """Return the point at these weights, and keep its Hessian for the steps that follow."""
        point = self.likelihood.at(weights, with_hessian=self.has_hessian)
        self.hessian = point.hessian
        return point

    def start_after(self, weights: np.ndarray, hessian: np.ndarray, penalty: float) -> GlmPoint:
        """Return a starting point one step on from `weights`, if that step lowers the objective.

        The step uses a sample's `hessian`, so that the full Hessian is first computed near the optimum.
        """
        point = self.likelihood.at(weights)
        value, gradient = self.objective(point, penalty)
        if not np.isfinite(gradient).all():
            return point
        moved = self.start(weights - _linear_solver(hessian)(gradient).reshape(weights.shape))
        return moved if self.objective(moved, penalty)[0] < value else self.start(weights)

    def objective(self, point: GlmPoint, penalty: float) -> tuple[float, np.ndarray]:
        """Return the penalised loss and its flattened gradient."""
        penalty_gradient = self._coupling @ point.weights * self._penalised * penalty
        return point.loss + float((penalty_gradient * point.weights).sum()) / 2, (
            point.gradient + penalty_gradient
        ).ravel()

    def penalty_hessian(self, penalty: float) -> np.ndarray:
        return np.kron(self._coupling, np.diag(self._penalised * penalty))

    def minimise(
        self, point: GlmPoint, penalty: float, tolerance: float, max_iter: int, *, ahead: bool = False
    ) -> Optimum:
        """Return the optimum under this penalty, by Newton steps from `point` with a backtracking search.

        `tolerance` bounds the Newton decrement, which is the squared distance to the optimum in standard
        errors. With `ahead` it bounds the next decrement, extrapolated from the last two, which saves the
        pass over the rows that would measure it.
        """
        if not self.has_hessian:
            return self._quasi_newton(point, penalty, max_iter)
        solve = None
        previous = np.inf
        shape = self.likelihood.shape
        for _ in range(max_iter):
            if self.hessian is None:
                point = self.start(point.weights)
                solve = None
            hessian_is_fresh = point.hessian is not None
            solve = solve or _linear_solver(self.hessian + self.penalty_hessian(penalty))
            value, gradient = self.objective(point, penalty)
            step = -solve(gradient)
            decrement = -gradient @ step
            if not hessian_is_fresh and decrement > HESSIAN_REUSE_RATIO * previous:
                self.hessian = None
                continue
            remaining = decrement * min(decrement / previous, 1) if ahead and previous < np.inf else decrement
            if remaining < tolerance * min(abs(value), 1.0) or decrement < 1e-17:
                return Optimum(point.weights + step.reshape(shape), point, True)
            for length in 0.5 ** np.arange(60 if hessian_is_fresh else 1):
                trial = self.likelihood.at(point.weights + length * step.reshape(shape))
                sufficient_value = value - 1e-4 * length * decrement + 1e-12 * (abs(value) + 1)
                if self.objective(trial, penalty)[0] <= sufficient_value:
                    point = trial
                    previous = decrement
                    break
            else:
                if hessian_is_fresh:
                    return Optimum(point.weights, point, decrement < 1e-6)
                self.hessian = None
        return Optimum(point.weights, point, False)

    def _quasi_newton(self, point: GlmPoint, penalty: float, max_iter: int) -> Optimum:
        """Return the optimum by L-BFGS, for a model that has too many weights for a Hessian."""
        from scipy.optimize import minimize

        likelihood = self.likelihood
        solution = minimize(
            lambda weights: self.objective(likelihood.at(weights.reshape(likelihood.shape)), penalty),
            point.weights.ravel(),
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": max_iter, "maxfun": 10 * max_iter, "ftol": 1e-15, "gtol": 1e-8},
        )
        point = likelihood.at(solution.x.reshape(likelihood.shape))
        return Optimum(point.weights, point, bool(np.abs(solution.jac).max() < 1e-5 * np.sqrt(likelihood.n)))


def inverse_root(hessian: np.ndarray) -> np.ndarray:
    """Return W, of shape (n_weights, rank), such that W W' inverts the Hessian outside its null space."""
    units = np.sqrt(hessian.diagonal())
    units = np.where(units > 0, units, np.inf)
    values, vectors = linalg.eigh(hessian / units / units[:, None])
    kept = values > 1e-14 * len(values) * values[-1]
    return vectors[:, kept] / np.sqrt(values[kept]) / units[:, None]


def _linear_solver(hessian: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that solves hessian @ x = gradient: by Cholesky, unless it is nearly singular."""
    factor, failed = linalg.lapack.dpotrf(hessian)
    if not failed and (np.square(factor.diagonal()) > 1e-10 * hessian.diagonal()).all():
        return lambda gradient: linalg.cho_solve((factor, False), gradient, check_finite=False)
    root = inverse_root(hessian)
    return lambda gradient: root @ (root.T @ gradient)
