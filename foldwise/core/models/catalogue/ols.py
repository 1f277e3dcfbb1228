"""Ordinary least squares, with inference."""

from typing import Any, Literal

import numpy as np
from scipy.special import fdtrc

from foldwise.core.families.family import weights_of
from foldwise.core.models.predictors import Linear
from foldwise.core.models.solvers.refinement import refine
from foldwise.core.models.spec import Fit, Inference, ModelSpec, RegressionSettings, one_by_one
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.moments import Moments
from foldwise.core.tasks import REGRESSION


class OlsSettings(RegressionSettings):
    std_errors: Literal["classic", "hc3", "HC3"] = "classic"


def least_squares(moments: Moments) -> Linear:
    """Return the least-squares fit, computed from the design's moments alone."""
    slopes = moments.least_squares()
    return Linear(moments.intercept_for(slopes), slopes)


def _with_inference(design: Design, settings: OlsSettings, fit: Fit[Linear]) -> Fit[Linear]:
    """Return the fit refined to full precision, with its standard errors, tests and leverage."""
    moments = design.moments
    refined = refine(design, fit.predictor)
    decomposition = moments.decomposition
    leverage_root = moments.with_intercept(decomposition.whitener)
    dof = design.n_cases - decomposition.rank - design.intercept
    noise = np.sqrt(refined.squared_error / dof) if dof > 0 else np.nan
    robust = settings.std_errors != "classic"
    middle = (
        _hc3(design, refined.predictor, leverage_root) if robust else np.eye(refined.root.shape[1]) * noise**2
    )
    variances = ((refined.root @ middle) * refined.root).sum(axis=1)
    std_errors = np.sqrt(np.maximum(variances, 0))
    std_errors[~moments.estimable(design.encoding.to_own_units())] = np.nan
    statistics = _statistics(design, refined.squared_error, dof) | {"std_errors": settings.std_errors.lower()}
    if robust and decomposition.rank and np.isfinite(middle).all():
        # The Wald test that every slope is zero, in the coordinates that make the design orthonormal.
        slopes = (moments.X @ decomposition.whitener).T @ moments.y
        inner = middle[design.intercept :, design.intercept :]
        wald_statistic = slopes @ np.linalg.pinv(inner) @ slopes
        statistics |= _f_test(wald_statistic / len(slopes), len(slopes), dof)
    inference = Inference(refined.estimates[:, None], std_errors[:, None], float(dof), float(noise))
    return Fit(refined.predictor, statistics=statistics, leverage_root=leverage_root, inference=inference)


def _hc3(design: Design, predictor: Linear, leverage_root: np.ndarray) -> np.ndarray:
    """Return the middle matrix of the HC3 sandwich (MacKinnon and White, 1985) for the orthonormal design.

    It is square, with a row for each column of `leverage_root`. It is NaN if no degrees of freedom are left.
    """
    middle = np.zeros((leverage_root.shape[1],) * 2)
    for rows, X in design.batches():
        root_weights = np.sqrt(weights_of(rows))
        orthonormal = (leverage_root[0] + X @ leverage_root[1:]) * root_weights[:, None]
        one_minus_leverage = 1 - np.square(orthonormal).sum(axis=1)
        residuals = (design.family.response(rows.y) - predictor.output(X)) * root_weights
        # A row with a term of its own is fitted exactly, and says nothing about the noise.
        orthonormal *= np.divide(
            residuals, one_minus_leverage, out=np.zeros(len(X)), where=one_minus_leverage > 1e-10
        )[:, None]
        middle += orthonormal.T @ orthonormal
    return middle if design.n > len(middle) else middle * np.nan


def _statistics(design: Design, squared_error: float, dof: int) -> dict[str, Any]:
    """Return adjusted R2, the F test, the likelihood and the other statistics, as R and statsmodels do.

    Without an intercept, the model is compared with zero and not with the mean.
    """
    moments = design.moments
    features = design.encoding.features
    weighted = features.weight and not features.has_dealt_cases
    log_weights = sum(np.log(np.asarray(rows.weight)).sum() for rows in design.blocks()) if weighted else 0
    n = design.n_cases
    rank = moments.decomposition.rank
    total = moments.y @ moments.y
    n_parameters = rank + moments.intercept
    with np.errstate(divide="ignore", invalid="ignore"):
        unbiased = np.float64(squared_error) / dof if dof > 0 else np.float64(np.nan)
        log_likelihood = -n / 2 * (np.log(2 * np.pi * np.float64(squared_error) / n) + 1) + log_weights / 2
        statistics = {
            "adjusted_r2": 1 - unbiased / (total / (n - moments.intercept)),
            **({} if moments.intercept else {"r2_uncentred": 1 - squared_error / total}),
            **_f_test((total - squared_error) / np.float64(rank) / unbiased, rank, dof),
            "log_likelihood": log_likelihood,
            "aic": 2 * n_parameters - 2 * log_likelihood,
            "bic": np.log(n) * n_parameters - 2 * log_likelihood,
            "noise_variance_ml": squared_error / n,
            "noise_variance_unbiased": unbiased,
        }
    return {name: float(value) for name, value in statistics.items()} | {
        "rank": n_parameters,
        "residual_dof": dof,
    }


def _f_test(statistic: float, slopes: int, dof: int) -> dict[str, float]:
    return {"f_statistic": float(statistic), "f_p_value": float(fdtrc(slopes, dof, max(statistic, 0)))}


OLS = ModelSpec(
    name="ols",
    description="Least squares, with standard errors and tests",
    task=REGRESSION,
    settings=OlsSettings,
    fit=one_by_one(lambda design, _settings: Fit(least_squares(design.moments))),
    finish=_with_inference,
    robust_errors="hc3",
    streams=True,
    least_squares=True,
)
