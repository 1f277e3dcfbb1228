"""Fitting a generalized linear model: its start, when it stops, whether it has an optimum, and its errors."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from foldwise.core.models.solvers.likelihood import GlmPoint, Likelihood
from foldwise.core.models.solvers.newton import Newton, Optimum, inverse_root
from foldwise.core.preprocessing.design import Design

# Newton decrements: for a model that is kept, and for one that only places a point on the tuning curve.
FINAL_TOLERANCE = 1e-13
TUNING_TOLERANCE = 1e-5
# Beyond this many rows a pass is slow. A fit then starts from that of a sample and stops when CLOSE, a few
# thousandths of a standard error from the optimum. The model of all rows takes one more step.
MANY_ROWS = 100_000
SAMPLED_ROWS = 30_000


class GlmSolution(NamedTuple):
    """The fit under one penalty. `weights` has shape (n_scores, 1 + n_terms), with the intercept first."""

    weights: np.ndarray
    converged: bool
    unbounded: list[int]  # The terms whose coefficients would grow without end.


class Curvature(NamedTuple):
    """The weights and the loss at the optimum, and a square root of the weights' covariance."""

    weights: np.ndarray
    loss: float
    root: np.ndarray  # root @ root.T inverts the penalised information: the covariance at a dispersion of 1.


def solve(
    likelihood: Likelihood,
    constant: np.ndarray,
    earlier: np.ndarray | None,
    penalties: Sequence[float],
    max_iters: Sequence[int],
) -> Iterator[GlmSolution]:
    """Yield the optimum under each penalty in turn, each started from the one before.

    `constant` holds the weights of the intercept-only model, and `earlier` those of a fit on similar rows.
    Both have shape (n_scores, 1 + n_terms). `max_iters` has a limit for each penalty.
    """
    newton = Newton(likelihood)
    large = likelihood.n > MANY_ROWS
    one_penalty = len(penalties) == 1
    sample = Likelihood(likelihood.design, likelihood.n // SAMPLED_ROWS) if large else likelihood
    guess = earlier if earlier is not None and earlier.shape == likelihood.shape else None
    if guess is None and large and newton.has_hessian:
        # The sample always gets some penalty, since a rare level may separate its classes.
        rough = Newton(sample)
        penalty = max(penalties[0] / sample.every, 0.1 * sample.unit)
        guess = rough.minimise(rough.start(constant), penalty, 1.0, 20).weights
        sample_hessian = rough.start(guess).hessian if rough.hessian is None else rough.hessian
        hessian = (sample_hessian + rough.penalty_hessian(penalty)) * sample.every
        point = newton.start_after(guess, hessian, penalties[0])
    else:
        point = newton.start(constant if guess is None else guess)
    # Through a log link, one far row that the guess never saw can make it far worse than none.
    if guess is not None and not point.loss < sample.at(constant).loss * sample.every + likelihood.n:
        point = newton.start(constant)
    for penalty, max_iter in zip(penalties, max_iters, strict=True):
        optimum = newton.minimise(
            point,
            penalty,
            FINAL_TOLERANCE if one_penalty and not large else TUNING_TOLERANCE,
            max_iter,
            ahead=large,
        )
        may_diverge = one_penalty and not penalty and not (large and _has_settled(newton, optimum))
        if may_diverge and large and optimum.converged:
            optimum = newton.minimise(optimum.point, penalty, TUNING_TOLERANCE, max_iter)
        point = optimum.point
        yield GlmSolution(
            optimum.weights, optimum.converged, _separating_terms(newton, point) if may_diverge else []
        )


def _has_settled(newton: Newton, found: Optimum) -> bool:
    """Return whether the last step was short, which it never is for a coefficient that diverges."""
    deviations = np.r_[1, newton.likelihood.design.encoding.term_deviations]
    step = np.abs((found.weights - found.point.weights) * deviations).max()
    return newton.has_hessian and found.converged and step < 0.02


def _separating_terms(newton: Newton, point: GlmPoint) -> list[int]:
    """Return the indices of up to ten terms that separate the classes, or the zeros from the rest.

    At a true optimum a Newton step moves nothing. Under separation the likelihood has gone flat, yet
    each step still adds about 1 to the scores of the separated rows.
    """
    likelihood = newton.likelihood
    design = newton.likelihood.design
    has_classes = bool(design.encoding.features.classes)
    if (has_classes and point.loss < 1e-6) or not newton.has_hessian:
        direction = point.weights
        separated = has_classes and point.loss < 1e-2
    else:
        hessian = np.asarray(likelihood.at(point.weights, with_hessian=True).hessian)
        root = inverse_root(hessian)
        direction = -(root @ (root.T @ point.gradient.ravel())).reshape(likelihood.shape)
        separated = likelihood.largest_score(direction) > 0.05 and -(direction * point.gradient).sum() < 1e-4
        # Rows whose probabilities have rounded to 0 or 1 drop out of the Hessian, and its rank falls.
        rank = len(direction) * (design.moments.decomposition.rank + design.intercept)
        if not separated and root.shape[1] < rank and has_classes:
            informed = root @ (root.T @ hessian @ point.weights.ravel())
            direction = point.weights - informed.reshape(likelihood.shape)
            separated = likelihood.largest_score(direction) > 10
    if not separated:
        return []
    extremes = np.vstack([end for _, X in design.batches() for end in (X.min(axis=0), X.max(axis=0))])
    score_ranges = np.abs(direction[:, 1:]).max(axis=0, initial=0) * np.ptp(extremes, axis=0)
    return [j for j in np.argsort(-score_ranges)[:10].tolist() if score_ranges[j] > 0.2 * score_ranges.max()]


def curvature(likelihood: Likelihood, weights: np.ndarray, penalty: float) -> Curvature | None:
    """Return the Curvature at the fitted `weights`, or None if there are too many for a Hessian.

    On more than MANY_ROWS rows, where the fit stopped early, the weights take one more Newton step.
    """
    newton = Newton(likelihood)
    if not newton.has_hessian:
        return None
    point = likelihood.at(weights, with_hessian=True, expected=True)
    root = inverse_root(point.hessian + newton.penalty_hessian(penalty))
    if likelihood.n > MANY_ROWS:
        newton_step = root @ (root.T @ newton.objective(point, penalty)[1])
        weights = weights - newton_step.reshape(weights.shape)
    return Curvature(weights, point.loss * likelihood.unit, root / np.sqrt(likelihood.unit))


def std_errors(design: Design, root: np.ndarray) -> np.ndarray:
    """Return the standard errors of the unscaled coefficients, with shape (1 + n_terms, n_scores).

    `root @ root.T` is the covariance of the flattened weights. A coefficient that is not estimable gets NaN.
    """
    to_own_units = design.encoding.to_own_units()
    parts = np.split(root, len(root) // (design.p + 1))
    errors = np.column_stack([np.linalg.norm(to_own_units @ part, axis=1) for part in parts])
    errors[~design.moments.estimable(to_own_units)] = np.nan
    return errors
