"""The lasso and the elastic net, by coordinate descent on the moments."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from scipy import linalg

from foldwise.core.models.catalogue.ols import least_squares
from foldwise.core.models.catalogue.ridge import leverage_root
from foldwise.core.models.predictors import Linear
from foldwise.core.models.spec import Count, Fit, ModelSpec, PenalisedSettings
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.moments import Moments
from foldwise.core.tasks import REGRESSION

TOLERANCE = 1e-9
# How far the optimality conditions may be missed, as a share of the largest gradient at zero.
SLACK = 1e-7
NOT_CONVERGED = "Coordinate descent did not converge. Raise `alpha` or `max_iter`."

Penalties = float | np.ndarray


class LassoSettings(PenalisedSettings):
    max_iter: Count = 1_000
    l1_ratio: ClassVar[float] = 1.0


class ElasticNetSettings(PenalisedSettings):
    max_iter: Count = 1_000
    l1_ratio: Annotated[float, Field(ge=0, le=1)] = 0.5


SparseSettings = LassoSettings | ElasticNetSettings


def _fit(
    design: Design, candidates: Sequence[SparseSettings], _start: Fit[Linear] | None
) -> list[Fit[Linear]]:
    """Return a fit for each candidate. Those that differ only in `alpha` share one regularisation path."""
    moments = design.moments
    fits = dict[int, Fit[Linear]]()
    order = sorted(range(len(candidates)), key=lambda i: (*_path_of(candidates[i]), -candidates[i].alpha))
    for (l1_ratio, max_iter), group in groupby(order, key=lambda i: _path_of(candidates[i])):
        members = list(group)
        alphas = np.array([candidates[i].alpha for i in members])
        path = _coordinate_descent(moments, alphas, l1_ratio, max_iter)
        settled = _polished_fits(moments, path, alphas * moments.total, l1_ratio, alone=len(candidates) == 1)
        fits.update(zip(members, settled, strict=True))
    return [fits[i] for i in range(len(candidates))]


def _path_of(settings: SparseSettings) -> tuple[float, int]:
    """Return the settings that candidates must share to lie on one regularisation path."""
    return settings.l1_ratio, settings.max_iter


def _coordinate_descent(moments: Moments, alphas: np.ndarray, l1_ratio: float, max_iter: int) -> np.ndarray:
    """Return the slopes at each of these descending penalties, with shape (n_terms, n_alphas)."""
    from sklearn import config_context
    from sklearn.linear_model import enet_path

    X = np.asfortranarray(moments.X)
    y = np.ascontiguousarray(moments.y)
    if not X.shape[1]:
        return np.zeros((0, len(alphas)))
    # A small penalty is reached soonest from larger ones.
    Xy = X.T @ y
    largest = np.abs(Xy).max() / moments.total
    warm_up = largest * 0.25 ** np.arange(1, 10)
    steps = np.r_[warm_up[warm_up > alphas[0]], alphas] * moments.total / len(X)
    # Convergence is judged by the optimality conditions. Validation would take longer than the descent.
    with warnings.catch_warnings(action="ignore"), config_context(skip_parameter_validation=True):
        path = enet_path(
            X,
            y,
            l1_ratio=l1_ratio,
            alphas=steps,
            precompute=X.T @ X if X.shape[1] <= len(X) else False,
            Xy=Xy,
            tol=TOLERANCE,
            max_iter=max_iter,
            check_input=False,
        )[1]
    return path[:, -len(alphas) :]


def _polished_fits(
    moments: Moments, path: np.ndarray, penalties: np.ndarray, l1_ratio: float, *, alone: bool
) -> Iterator[Fit[Linear]]:
    """Yield a fit for each column of `path`, polished by the active-set method where that is needed.

    `alone` means that there is one candidate, whose model is kept, so it is always polished. Any other is
    polished only if coordinate descent missed the optimality conditions.
    """
    X = moments.X
    y = moments.y
    l1s = penalties * l1_ratio
    l2s = penalties * (1 - l1_ratio)
    allowed = SLACK * np.abs(X.T @ y).max(initial=0)
    misses = _kkt_violations(X, y[:, None], path, l1s, l2s).max(axis=0, initial=0)
    for slopes, l1, l2, missed in zip(path.T, l1s, l2s, misses, strict=True):
        if l1 == l2 == 0:
            yield Fit(least_squares(moments))
            continue
        if alone or missed > allowed:
            slopes = _active_set(X, y, slopes, l1, l2, steps=20 * X.shape[1] if alone else 30)
        fell_short = alone and _kkt_violations(X, y, slopes, l1, l2).max(initial=0) > allowed
        yield Fit(Linear(moments.intercept_for(slopes), slopes), NOT_CONVERGED if fell_short else None)


def _kkt_violations(
    X: np.ndarray, y: np.ndarray, slopes: np.ndarray, l1: Penalties, l2: Penalties
) -> np.ndarray:
    """Return how far each slope misses the optimality (KKT) conditions.

    `slopes` and the result have shape (n_terms,) for one model, or (n_terms, n_models) for many.
    """
    negative_gradient = X.T @ (y - X @ slopes) - l2 * slopes
    return np.where(
        slopes != 0,
        np.abs(negative_gradient - l1 * np.sign(slopes)),
        np.maximum(np.abs(negative_gradient) - l1, 0),
    )


def _active_set(
    X: np.ndarray, y: np.ndarray, slopes: np.ndarray, l1: float, l2: float, steps: int
) -> np.ndarray:
    """Return the slopes after at most `steps` steps of an active-set method, with shape (n_terms,).

    Once the signs are known, the optimum solves a linear system, which collinear terms do not slow down. Each
    step moves towards that solution. It drops a term that reaches zero on the way, or else adds the term
    whose gradient most exceeds `l1`.
    """
    slopes = slopes.copy()
    signs = np.sign(slopes)
    for _ in range(steps):
        active = np.flatnonzero(signs)
        if len(active):
            active_slopes = slopes[active]
            move, best_length = _descent_direction(X[:, active], y, active_slopes, l1 * signs[active], l2)
            with np.errstate(divide="ignore", invalid="ignore"):
                to_zero = np.where(move * signs[active] < 0, -active_slopes / move, np.inf)
            length = min(to_zero.min(), best_length)
            if not np.isfinite(length):
                break
            slopes[active] += length * move
            if length < best_length:
                slopes[active[to_zero.argmin()]] = signs[active[to_zero.argmin()]] = 0
                continue
        negative_gradient = np.where(signs == 0, X.T @ (y - X @ slopes), 0)
        if np.abs(negative_gradient).max(initial=0) <= l1 * (1 + 1e-9):
            break
        signs[np.abs(negative_gradient).argmax()] = np.sign(
            negative_gradient[np.abs(negative_gradient).argmax()]
        )
    return slopes


def _descent_direction(
    X: np.ndarray, y: np.ndarray, now: np.ndarray, l1: np.ndarray, l2: float
) -> tuple[np.ndarray, float]:
    """Return a descent direction for the active slopes `now`, and the best step length along it.

    Both hold only while no slope changes sign. `l1` is the penalty times each slope's sign. The length is 1
    for a Newton step, and infinite for a direction that lowers the penalty without changing the fit.
    """
    units = np.sqrt(np.square(X).sum(axis=0) + l2)
    augmented = np.vstack([X, np.sqrt(l2) * np.eye(len(now))])
    _, values, right = linalg.svd(augmented[: None if l2 else len(X)] / units, full_matrices=False)
    kept = values > 1e-11 * values[0]
    right = right[kept]
    values = values[kept]
    # Among dependent terms the fit can stay as it is while the penalty falls.
    in_null_space = l1 / units - right.T @ (right @ (l1 / units))
    if np.linalg.norm(in_null_space) > 1e-7 * np.linalg.norm(l1 / units):
        return -in_null_space / units, np.inf
    negative_gradient = (X.T @ (y - X @ now) - l2 * now - l1) / units
    return right.T @ (right @ negative_gradient / values**2) / units, 1.0


def _with_terms_kept(design: Design, settings: SparseSettings, fit: Fit[Linear]) -> Fit[Linear]:
    """Return the fit with the names of the terms whose slopes are not zero, and with its leverage."""
    kept = np.flatnonzero(fit.predictor.slopes)
    root = leverage_root(design.moments, settings.alpha * design.total * (1 - settings.l1_ratio), kept)
    names = [design.encoding.terms[j].name for j in kept]
    return replace(fit, statistics={"terms_kept": names}, leverage_root=root)


LASSO = ModelSpec(
    name="lasso",
    description="Least squares that drops the terms it does not need",
    task=REGRESSION,
    settings=LassoSettings,
    fit=_fit,
    finish=_with_terms_kept,
    defaults={"alpha": "auto"},
    path="alpha",
    streams=True,
    least_squares=True,
)
ELASTIC_NET = replace(
    LASSO, name="elastic_net", description="A blend of the lasso and ridge", settings=ElasticNetSettings
)
