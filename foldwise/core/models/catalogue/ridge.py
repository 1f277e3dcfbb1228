"""Ridge regression: one SVD serves every penalty."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.core.models.catalogue.ols import least_squares
from foldwise.core.models.predictors import Linear
from foldwise.core.models.spec import Fit, ModelSpec, PenalisedSettings
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.moments import EPS, Moments, svd
from foldwise.core.tasks import REGRESSION

# A forecast's rows of one origin say much the same, so its penalty grows with their number.
PENALTY_PER_STEP = 10.0


class RidgeSettings(PenalisedSettings):
    alpha_per_row: bool = False

    def penalty(self, design: Design) -> float:
        """Return the amount that is added to the eigenvalues of X'X."""
        return self.alpha * (design.total if self.alpha_per_row else design.penalty_scale)


def _fit(
    design: Design, candidates: Sequence[RidgeSettings], _start: Fit[Linear] | None
) -> list[Fit[Linear]]:
    moments = design.moments
    left, values, right = svd(moments.X)
    # A singular value at rounding level is noise, which a tiny penalty would otherwise magnify.
    along = np.where(values > 8 * EPS * values.max(initial=0), values, 0) * (left.T @ moments.y)

    def solve(penalty: float) -> Linear:
        if penalty == 0:
            return least_squares(moments)
        slopes = right.T @ (along / (values**2 + penalty))
        return Linear(moments.intercept_for(slopes), slopes)

    return [Fit(solve(settings.penalty(design))) for settings in candidates]


def leverage_root(moments: Moments, penalty: float, terms: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Return W such that a row's leverage in a ridge regression on these terms is |[1, x] W|^2.

    W has 1 + n_terms rows, the intercept's first. A weighted row's leverage is that times its weight.
    """
    _, values, right = svd(moments.X[:, terms])
    kept = values > 1e-10 * values.max(initial=0)
    root = np.zeros((moments.X.shape[1], kept.sum()))
    root[terms] = right[kept].T / np.sqrt(values[kept] ** 2 + penalty)
    return moments.with_intercept(root)


def _with_prior(design: Design, settings: RidgeSettings, fit: Fit[Linear]) -> Fit[Linear]:
    """Return the fit with its leverage, its effective degrees of freedom and the prior that it implies."""
    moments = design.moments
    penalty = settings.penalty(design)
    root = leverage_root(moments, penalty)
    effective_dof = float(np.square(moments.X @ root[1:]).sum()) + design.intercept
    squared_error = float(np.square(moments.y - moments.X @ fit.predictor.slopes).sum())
    residual_dof = design.n_cases - effective_dof
    noise_variance = squared_error / residual_dof if residual_dof > 1e-6 else np.nan
    # As a Gaussian prior on the slopes, the penalty is the noise variance over the prior variance.
    prior_deviation = float(np.sqrt(noise_variance / penalty)) if penalty else np.inf
    statistics = {
        "effective_dof": effective_dof,
        "noise_variance": noise_variance,
        "prior_deviation": prior_deviation,
    }
    return replace(fit, statistics=statistics, leverage_root=root)


def _forecast_params(horizon: int) -> dict[str, Any]:
    """Return the params that shrink a forecast towards the first forecast, which its terms correct."""
    return {"alpha": PENALTY_PER_STEP * horizon, "standardize": False, "fit_intercept": False}


RIDGE = ModelSpec(
    name="ridge",
    description="Least squares with every coefficient shrunk",
    task=REGRESSION,
    settings=RidgeSettings,
    fit=_fit,
    finish=_with_prior,
    to_compare={"alpha": "auto"},
    to_forecast=_forecast_params,
    path="alpha",
    streams=True,
    least_squares=True,
)
