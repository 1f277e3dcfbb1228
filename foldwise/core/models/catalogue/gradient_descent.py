"""Least squares by gradient descent: on whole batches, mini-batches or single rows.

The loss is half the mean squared error, plus alpha |slopes|^2 / 2n: alpha is that of ridge.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from foldwise.core.models.catalogue.ridge import leverage_root
from foldwise.core.models.predictors import Linear
from foldwise.core.models.spec import Count, Fit, ModelSpec, PenalisedSettings, Penalty, Positive, one_by_one
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.moments import MOST_TERMS_DIAGNOSED
from foldwise.core.tasks import REGRESSION

# Relative gradients: descent stops at the first, and counts as converged below the second.
WHOLE_BATCH_GOALS = 1e-10, 1e-4
SMALL_BATCH_GOALS = 1e-4, 2e-2
DIVERGENCE_RATIO = 1e12  # Descent gives up when the loss is this many times the first.
# Without `max_iter`, whole batches get as many passes as read this many cells, within these bounds.
CELL_BUDGET = 10**10
FEWEST_PASSES = 1_000
MOST_PASSES = 100_000
MOST_CURVE_POINTS = 1_000


class DescentSettings(PenalisedSettings):
    alpha: Penalty = 0.0
    batch_size: Literal["all"] | Count = "all"
    learning_rate: Positive | Literal["auto", "constant", "eta0/(1+t)"] = "auto"
    eta0: Positive | None = None
    max_iter: Count | None = None


class DescentObjective:
    """The loss as a function of the weights. The last weight is the intercept, less the mean response."""

    def __init__(self, design: Design, alpha: float, whole: bool) -> None:
        self.n = design.n
        self.level = design.encoding.response_mean * design.intercept
        mean_weight = design.total / design.n  # Weights are scaled to a mean of 1.
        if whole and design.p <= min(design.n, MOST_TERMS_DIAGNOSED):
            # These few rows have the table's cross-products, and so its gradients.
            moments = design.moments
            root = np.sqrt(design.n)
            rows = np.vstack(
                [
                    root * (moments.mean - np.r_[np.zeros(design.p), self.level]),
                    moments.centred / np.sqrt(mean_weight),
                ]
            )
            self.X = rows[:, :-1]
            self.y = rows[:, -1]
            ones = np.r_[root, np.zeros(len(rows) - 1)]
        else:
            self.X = design.X
            self.y = design.y - self.level
            ones = np.ones(design.n)
            if design.rows.weight is not None:
                ones = np.sqrt(design.rows.weight / mean_weight)
                self.X = self.X * ones[:, None]
                self.y = self.y * ones
        self.roots = ones
        self.X = np.ascontiguousarray(np.column_stack([self.X, ones * design.intercept]))
        self.shrink = np.r_[np.full(design.p, alpha * design.penalty_scale / design.total), 0]

    def at(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss and its gradient at `weights`, which has shape (n_terms + 1,)."""
        errors = self.X @ weights - self.y
        loss = (errors @ errors / self.n + self.shrink @ np.square(weights)) / 2
        return float(loss), self.X.T @ errors / self.n + self.shrink * weights

    def largest_eigenvalue(self) -> float:
        """Return the Hessian's largest eigenvalue. Whole-batch descent is stable at rates below 2 over it."""
        from scipy.sparse.linalg import LinearOperator, eigsh

        size = len(self.shrink)
        if size <= 500:
            return float(np.linalg.eigvalsh(self.X.T @ self.X / self.n + np.diag(self.shrink))[-1])
        hessian = LinearOperator((size, size), lambda v: self.X.T @ (self.X @ v) / self.n + self.shrink * v)
        start = np.random.default_rng(0).normal(size=size)
        return float(eigsh(hessian, k=1, v0=start, tol=1e-10, return_eigenvectors=False)[0])


def _fit(design: Design, settings: DescentSettings) -> Fit:
    """Return the fit by gradient descent, with its loss curve and any reason why it did not converge."""
    size = design.n if settings.batch_size == "all" else min(settings.batch_size, design.n)
    whole = size == design.n
    problem = DescentObjective(design, settings.alpha, whole)
    curvature = problem.largest_eigenvalue() or 1.0
    steepest = curvature if whole else (np.square(problem.X).sum(axis=1).max() + problem.shrink.max()) or 1.0
    ceiling = 2 / steepest
    given_rate = settings.learning_rate if isinstance(settings.learning_rate, float) else settings.eta0
    rate = first_rate = given_rate or ceiling / 2
    goal, enough = WHOLE_BATCH_GOALS if whole else SMALL_BATCH_GOALS
    affordable = int(np.clip(CELL_BUDGET // problem.X.size, FEWEST_PASSES, MOST_PASSES))
    epoch = _epoch_function(problem, size, design)

    weights = np.zeros(design.p + 1)
    loss, gradient = problem.at(weights)
    losses = [loss]
    gradient_scale = np.sqrt(2 * loss * curvature)
    with np.errstate(over="ignore", invalid="ignore"):
        for t in range(settings.max_iter or (affordable if whole else FEWEST_PASSES)):
            if np.linalg.norm(gradient) <= goal * gradient_scale or loss > DIVERGENCE_RATIO * losses[0]:
                break
            rate = first_rate / (1 + t) if settings.learning_rate == "eta0/(1+t)" else rate
            trial = weights - rate * gradient if whole else epoch(weights, rate)
            loss, gradient = problem.at(trial)
            if not loss < 1e200:
                loss = np.inf
                gradient = np.full(1, np.inf)
                break
            if settings.learning_rate == "auto" and not whole and loss > losses[-1]:
                rate /= 2  # The loss has reached the noise that this step size makes.
            weights = trial
            losses.append(loss)

    bound = f"{ceiling:.4g}, which is 2 / {'lambda_max' if whole else 'the largest squared row norm'}"
    left = np.linalg.norm(gradient) / (gradient_scale or 1.0)
    problem_text = None
    if first_rate >= ceiling and (loss > losses[0] or (whole and rate >= ceiling and left > goal)):
        problem_text = (
            f"Gradient descent diverged, because the learning rate {first_rate:g} is too high. It "
            f"must be below the ceiling {bound}. Choose a lower `learning_rate`, or leave it out."
        )
    elif not left <= enough:
        problem_text = (
            f"Gradient descent did not converge in {len(losses) - 1:,} passes. The gradient is still "
            f"{left:.2g} times its first size. The learning rate was {first_rate:.4g}, and the "
            f"largest stable rate is {bound}. Raise `max_iter` or `alpha`."
        )
    statistics = {
        "step_ceiling": float(ceiling),
        "learning_rate": float(first_rate),
        "iterations": len(losses) - 1,
    }
    predictor = Linear(float(weights[-1] + problem.level), weights[:-1])
    return Fit(predictor, problem_text, statistics=statistics, loss_curve=_loss_curve(losses))


def _epoch_function(
    problem: DescentObjective, size: int, design: Design
) -> Callable[[np.ndarray, float], np.ndarray]:
    """Return a function of (weights, rate) that makes one pass over the rows, in a new order each time."""
    random = np.random.default_rng(design.seed)
    X = problem.X
    y = problem.y

    def mini_batches(weights: np.ndarray, rate: float) -> np.ndarray:
        order = random.permutation(len(y))
        for start in range(0, len(y), size):
            rows = order[start : start + size]
            batch = X[rows]
            # A short last batch takes a shorter step, so that every row counts the same.
            weights = weights - rate / size * (
                batch.T @ (batch @ weights - y[rows]) + len(rows) * problem.shrink * weights
            )
        return weights

    def single_rows(weights: np.ndarray, rate: float) -> np.ndarray:
        from sklearn.linear_model import SGDRegressor

        plain = X[:, :-1] if design.rows.weight is None else design.X
        # Its compiled loop clips large errors, so it is given a target of unit size.
        unit = np.abs(y).max() or 1.0
        step = SGDRegressor(
            alpha=problem.shrink.max(),
            fit_intercept=design.intercept,
            learning_rate="constant",
            eta0=rate,
            max_iter=1,
            tol=None,
            random_state=random.integers(2**31),
        )
        try:
            step.fit(
                plain, y / problem.roots / unit, weights[:-1] / unit, weights[-1] / unit, problem.roots**2
            )
        except ValueError:  # It overflowed.
            return weights + np.inf
        return np.r_[step.coef_, step.intercept_] * unit

    return single_rows if size == 1 and design.p else mini_batches


def _loss_curve(losses: list[float]) -> np.ndarray:
    """Return the loss curve as (pass, loss) rows. A long run keeps only geometrically spaced passes."""
    passes = np.arange(len(losses))
    if len(losses) > MOST_CURVE_POINTS:
        passes = np.unique(np.geomspace(1, len(losses), MOST_CURVE_POINTS).round().astype(int)) - 1
    return np.column_stack([passes, np.array(losses)[passes]])


def _with_leverage(design: Design, settings: DescentSettings, fit: Fit) -> Fit:
    if design.p > MOST_TERMS_DIAGNOSED:
        return fit
    return replace(fit, leverage_root=leverage_root(design.moments, settings.alpha * design.penalty_scale))


GD = ModelSpec(
    name="gd",
    description="Least squares by gradient descent, for very wide tables",
    task=REGRESSION,
    settings=DescentSettings,
    fit=one_by_one(_fit),
    finish=_with_leverage,
    least_squares=True,
)
