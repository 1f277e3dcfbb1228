"""Maximum likelihood for logistic regression, by Newton steps that reuse their Hessian."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy import linalg

MOST_WEIGHTS_FOR_NEWTON = 1_500
CELLS_PER_STEP = 100_000
# A Hessian is kept while each step cuts the Newton decrement to this share of the last.
FAST_ENOUGH = 0.03


@dataclass(frozen=True)
class Point:
    """The unpenalised loss at some weights. Arrays have a row for each class but the first."""

    weights: np.ndarray
    loss: float
    gradient: np.ndarray
    probabilities: np.ndarray


class Likelihood:
    """Sum of weighted log-losses + |slopes|^2 / 2C, as scikit-learn has it. The intercept comes first."""

    def __init__(self, X: np.ndarray, y: np.ndarray, row_weights: np.ndarray | None, intercept: bool) -> None:
        self.X, self.row_weights, self.intercept = X, row_weights, intercept
        others = int(y.max())
        self.actual = (y == np.arange(1, others + 1)[:, None]).astype(np.float64)
        self.shape = (others, X.shape[1] + 1)
        # Beyond two classes the penalty is on each class's slopes less the mean of all, the first included.
        self.coupling = np.eye(others) - (1 / (others + 1) if others > 1 else 0)
        self.penalised = np.r_[0.0, np.ones(X.shape[1])]
        self._hessian: np.ndarray | None = None

    def log_odds(self, weights: np.ndarray) -> np.ndarray:
        return weights[:, :1] + weights[:, 1:] @ self.X.T

    def at(self, weights: np.ndarray) -> Point:
        odds = self.log_odds(weights)
        top = np.maximum(odds.max(axis=0), 0)
        probabilities = np.exp(odds - top)
        total = probabilities.sum(axis=0) + np.exp(-top)
        probabilities /= total
        losses = np.log(total) + top - np.einsum("kn,kn->n", self.actual, odds)
        errors = probabilities - self.actual
        if self.row_weights is not None:
            losses, errors = losses * self.row_weights, errors * self.row_weights
        gradient = np.column_stack([errors.sum(axis=1) * self.intercept, errors @ self.X])
        return Point(weights, float(losses.sum()), gradient, probabilities)

    def objective(self, point: Point, C: float) -> tuple[float, np.ndarray]:
        """The penalised loss and its gradient."""
        pull = self.coupling @ point.weights * self.penalised / C
        return point.loss + float((pull * point.weights).sum()) / 2, (point.gradient + pull).ravel()

    def hessian(self, point: Point) -> np.ndarray:
        others, size = self.shape
        blocks, step = np.zeros((others, size, others, size)), max(CELLS_PER_STEP // size, 2 * size)
        for i, j in combinations_with_replacement(range(others), 2):
            first, second = point.probabilities[i], point.probabilities[j]
            variance = first * (1 - first) if i == j else first * second
            roots = np.sqrt(variance if self.row_weights is None else variance * self.row_weights)
            for start in range(0, len(roots), step):
                root = roots[start : start + step]
                scaled = np.empty((len(root), size), order="F")
                scaled[:, 0] = root * self.intercept
                np.multiply(self.X[start : start + step], root[:, None], out=scaled[:, 1:])
                blocks[i, :, j] += scaled.T @ scaled * (1 if i == j else -1)
            blocks[j, :, i] = blocks[i, :, j]
        return blocks.reshape(others * size, -1)

    def penalty_hessian(self, C: float) -> np.ndarray:
        return np.kron(self.coupling, np.diag(self.penalised / C))

    def maximise(
        self, point: Point, C: float, tolerance: float, max_iter: int
    ) -> tuple[np.ndarray, Point, bool]:
        """The best weights, the last point visited and whether it converged.

        The decrement that `tolerance` bounds is the squared distance to the optimum in standard errors.
        """
        if point.weights.size > MOST_WEIGHTS_FOR_NEWTON:
            return self._quasi_newton(point, C, max_iter)
        solve, previous, fresh = None, np.inf, False
        for _ in range(max_iter):
            if self._hessian is None:
                self._hessian, solve, fresh = self.hessian(point), None, True
            solve = solve or _solver(self._hessian + self.penalty_hessian(C))
            value, gradient = self.objective(point, C)
            step = -solve(gradient)
            decrement = -gradient @ step
            if not fresh and decrement > FAST_ENOUGH * previous:
                self._hessian = None
                continue
            if decrement < tolerance * min(value, 1.0) or decrement < 1e-17:
                return point.weights + step.reshape(self.shape), point, True
            for length in 0.5 ** np.arange(40 if fresh else 1):
                trial = self.at(point.weights + length * step.reshape(self.shape))
                if self.objective(trial, C)[0] <= value - 1e-4 * length * decrement + 1e-12 * (value + 1):
                    point, previous, fresh = trial, decrement, False
                    break
            else:
                if fresh:
                    return point.weights, point, decrement < 1e-6
                self._hessian = None
        return point.weights, point, False

    def _quasi_newton(self, point: Point, C: float, max_iter: int) -> tuple[np.ndarray, Point, bool]:
        from scipy.optimize import minimize

        solution = minimize(
            lambda weights: self.objective(self.at(weights.reshape(self.shape)), C),
            point.weights.ravel(),
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": max_iter, "maxfun": 10 * max_iter, "ftol": 1e-15, "gtol": 1e-8},
        )
        point = self.at(solution.x.reshape(self.shape))
        return point.weights, point, bool(np.abs(solution.jac).max() < 1e-5 * np.sqrt(len(self.X)))


def inverse_root(hessian: np.ndarray) -> np.ndarray:
    """W such that W W' inverts the Hessian in every direction that the data inform."""
    units = np.sqrt(hessian.diagonal())
    units = np.where(units > 0, units, np.inf)
    values, vectors = linalg.eigh(hessian / units / units[:, None])
    kept = values > 1e-14 * len(values) * values[-1]
    return vectors[:, kept] / np.sqrt(values[kept]) / units[:, None]


def _solver(hessian: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    factor, failed = linalg.lapack.dpotrf(hessian)
    if not failed and (np.square(factor.diagonal()) > 1e-10 * hessian.diagonal()).all():
        return lambda gradient: linalg.cho_solve((factor, False), gradient, check_finite=False)
    root = inverse_root(hessian)
    return lambda gradient: root @ (root.T @ gradient)
