"""Regressions that outlying targets cannot drag: Huber's, RANSAC and quantile regression."""

import warnings
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import ndtri

from foldwise.core.families import Family, Laplace, Quantile
from foldwise.core.families.location import quantile_of
from foldwise.core.models.catalogue.ols import least_squares
from foldwise.core.models.predictors import Linear
from foldwise.core.models.spec import Count, Fit, ModelSpec, Positive, RegressionSettings, one_by_one
from foldwise.core.preprocessing.design import Design
from foldwise.core.tasks import REGRESSION

MAD_OF_A_GAUSSIAN = ndtri(0.75)


class RobustSettings(RegressionSettings):
    def make_family(self, classes: int) -> Family:
        return Laplace(super().make_family(classes).log_target)


class HuberSettings(RobustSettings):
    k: Positive = 1.345
    max_iter: Count = 1_000


class RansacSettings(RobustSettings):
    residual_threshold: Positive | None = None
    min_samples: Count | None = None
    max_trials: Count = 100


class QuantileSettings(RegressionSettings):
    quantile: Annotated[float, Field(gt=0, lt=1)] = 0.5

    def make_family(self, classes: int) -> Family:
        return Quantile(super().make_family(classes).log_target, self.quantile)


class Orthonormal:
    """The design with orthonormal columns. These models do not depend on the basis, and their solvers do."""

    def __init__(self, design: Design) -> None:
        self.root = design.moments.with_intercept(design.moments.decomposition.whitener)
        self.Q = self.root[0] + design.X @ self.root[1:]
        self.level = design.encoding.response_mean if design.intercept else 0.0
        self.y = design.y - self.level
        # The columns are orthonormal under the weights. Scaling those to a mean of 1 keeps the tolerances.
        self.given = design.rows.weight
        self.weight = np.ones(design.n) if self.given is None else self.given * (design.n / design.total)
        self.root, self.Q = (each * np.sqrt(design.total / design.n) for each in (self.root, self.Q))

    def predictor(self, coordinates: np.ndarray) -> Linear:
        """Return the predictor on the design's own terms, given the coefficients of the columns of `Q`."""
        weights = self.root @ coordinates
        return Linear(float(weights[0] + self.level), weights[1:])


def _huber(design: Design, settings: HuberSettings) -> Fit:
    """Return Huber's M-estimate, by iteratively reweighted least squares with the MAD as its scale."""
    basis = Orthonormal(design)
    Q = basis.Q
    y = basis.y
    coordinates = Q.T @ (basis.weight * y)
    floor = 1e-13 * np.abs(design.y).max()
    problem: str | None = f"The Huber fit did not converge in {settings.max_iter:,} steps. Raise `max_iter`."
    for _ in range(settings.max_iter):
        residuals = y - Q @ coordinates
        scale = float(quantile_of(np.abs(residuals), 0.5, basis.given)) / MAD_OF_A_GAUSSIAN
        threshold = max(settings.k * scale, floor, 1e-300)
        weights = threshold / np.maximum(np.abs(residuals), threshold)
        weighted = Q * (weights * basis.weight)[:, None]
        step = np.linalg.lstsq(weighted.T @ Q, weighted.T @ residuals)[0]
        coordinates = coordinates + step
        # A step of this length moves the fit by a hundred-millionth of a standard error.
        if np.linalg.norm(step) <= max(1e-8 * scale, 1e-11 * np.linalg.norm(y), floor * np.sqrt(len(y))):
            problem = None
            break
    statistics = {"scale": float(scale), "rows_downweighted": int((weights < 1).sum())}
    return Fit(basis.predictor(coordinates), problem, statistics=statistics, row_weights=weights)


def _ransac(design: Design, settings: RansacSettings) -> Fit:
    """Return the least-squares fit of the inliers that RANSAC finds, or of all rows if it finds none."""
    from sklearn.linear_model import LinearRegression, RANSACRegressor

    basis = Orthonormal(design)
    search = RANSACRegressor(
        LinearRegression(fit_intercept=False),
        min_samples=settings.min_samples or min(design.p + 1, design.n),
        residual_threshold=settings.residual_threshold,
        max_trials=settings.max_trials,
        random_state=design.seed,
    )
    try:
        with warnings.catch_warnings(action="ignore"):  # It scores sets of one row on the way.
            search.fit(basis.Q, basis.y, sample_weight=basis.given)
    except ValueError:
        problem = (
            f"RANSAC found no subset of the {design.n:,} rows that one linear fit describes. The "
            "model is ordinary least squares instead, which outliers can distort. Raise "
            "`residual_threshold` or `max_trials`, lower `min_samples`, or use --model huber."
        )
        return Fit(least_squares(design.moments), problem)
    inliers = search.inlier_mask_
    statistics = {"inliers": int(inliers.sum()), "outliers": int((~inliers).sum())}
    return Fit(
        basis.predictor(search.estimator_.coef_), statistics=statistics, row_weights=inliers.astype(float)
    )


def _quantile(design: Design, settings: QuantileSettings) -> Fit:
    """Return the quantile regression, found by solving the dual linear programme.

    It has the same optimum as scikit-learn's primal, but a constraint for each term and not for each row.
    """
    from scipy.optimize import linprog

    basis = Orthonormal(design)
    if not basis.Q.shape[1]:
        return Fit(basis.predictor(np.zeros(0)))
    start = basis.Q.T @ (basis.weight * basis.y)
    residuals = basis.y - basis.Q @ start
    spread = np.abs(residuals).mean() or 1.0
    stretch = np.sqrt(design.n)
    solution = linprog(
        -residuals / spread,
        A_eq=basis.Q.T * stretch,
        b_eq=np.zeros(len(start)),
        bounds=np.outer(basis.weight, [settings.quantile - 1, settings.quantile]),
        method="highs-ipm",
        options={"presolve": False},
    )
    if not solution.success:
        return Fit(basis.predictor(start), f"The linear programme was not solved: {solution.message}")
    return Fit(basis.predictor(start - solution.eqlin.marginals * spread * stretch))


HUBER = ModelSpec(
    name="huber",
    description="Regression that gives outlying rows less weight",
    task=REGRESSION,
    settings=HuberSettings,
    fit=one_by_one(_huber),
    robust=True,
)
RANSAC = ModelSpec(
    name="ransac",
    description="Least squares on the largest set of rows that agree",
    task=REGRESSION,
    settings=RansacSettings,
    fit=one_by_one(_ransac),
    robust=True,
)
QUANTILE = ModelSpec(
    name="quantile",
    description="Regression for the median, or another quantile",
    task=REGRESSION,
    settings=QuantileSettings,
    fit=one_by_one(_quantile),
    robust=True,
)
