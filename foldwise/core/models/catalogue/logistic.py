"""Logistic regression for two or more classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy.special import chdtrc, xlogy

from foldwise.core.families import Categorical, Family
from foldwise.core.models.predictors import Logit
from foldwise.core.models.solvers.newton import MOST_WEIGHTS_FOR_NEWTON, Likelihood, Point, inverse_root
from foldwise.core.models.spec import Count, Fit, Inference, LinearSettings, ModelSpec
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.steps.step import Basis
from foldwise.core.tasks import CLASSIFICATION

# Newton decrements: for a model that is kept, and for one that only places a point on the tuning curve.
EXACT, CLOSE = 1e-13, 1e-5
NEVER = 50.0  # The log-odds against a class that the training rows lack.


class LogisticSettings(LinearSettings):
    C: Annotated[float, Field(gt=0)] = 1.0
    class_weight: Literal["balanced"] | None = None
    max_iter: Count = 1_000

    @property
    def basis(self) -> Basis:
        # The intercept takes up a shift, unless there are powers to penalise.
        return replace(super().basis, always_centre=self.fit_intercept and self.degree == 1)

    @property
    def penalised(self) -> bool:
        return np.inf > self.C

    def make_family(self, classes: int) -> Family:
        return Categorical(classes, bool(self.class_weight))


def _likelihood(design: Design) -> tuple[Likelihood, np.ndarray]:
    """The likelihood of the classes that occur in these rows, and which those are."""
    occurs = np.bincount(design.y) > 0
    y = (np.cumsum(occurs) - 1)[design.y]
    return Likelihood(design.X, y, design.family.row_weights(y), design.intercept), np.flatnonzero(occurs)


def _fit(design: Design, candidates: Sequence[LogisticSettings], start: Fit | None) -> list[Fit]:
    likelihood, present = _likelihood(design)
    classes = len(design.encoding.features.classes)
    if len(present) == 1:
        return [Fit(_of_all_classes(np.zeros(likelihood.shape), present, classes))] * len(candidates)
    point = likelihood.at(_first_guess(likelihood, start if len(present) == classes else None))
    fits = []
    for settings in candidates:
        tolerance = EXACT if len(candidates) == 1 else CLOSE
        weights, point, converged = likelihood.maximise(point, settings.C, tolerance, settings.max_iter)
        fit = Fit(_of_all_classes(weights, present, classes))
        if (
            len(candidates) == 1
            and not settings.penalised
            and (names := _separating(design, likelihood, point))
        ):
            fit = replace(fit, problem=_separation(design, names), culprits=_columns(design, names))
        elif not converged:
            fit = replace(
                fit,
                problem=f"No optimum in {settings.max_iter:,} steps. Raise `max_iter` or lower `C`.",
            )
        fits.append(fit)
    return fits


def _first_guess(likelihood: Likelihood, start: Fit | None) -> np.ndarray:
    if start and isinstance(start.predictor, Logit) and start.predictor.weights.T.shape == likelihood.shape:
        return start.predictor.weights.T.copy()
    guess = np.zeros(likelihood.shape)
    if likelihood.intercept and likelihood.row_weights is None:
        shares = likelihood.actual.mean(axis=1)
        guess[:, 0] = np.log(shares / (1 - shares.sum()))
    return guess


def _of_all_classes(weights: np.ndarray, present: np.ndarray, classes: int) -> Logit:
    every = np.zeros((weights.shape[1], classes))
    every[0] = -NEVER
    every[:, present] = np.column_stack([np.zeros(len(every)), weights.T])
    return Logit(every[:, 1:] - every[:, :1])


def _separating(design: Design, likelihood: Likelihood, point: Point) -> list[int]:
    """The terms that separate the classes, if any do.

    At a true optimum a Newton step moves nothing. Under separation the likelihood has gone flat, yet
    each step still adds about 1 to the log-odds of the separated rows.
    """
    if point.loss < 1e-6 or point.weights.size > MOST_WEIGHTS_FOR_NEWTON:
        direction, separated = point.weights, point.loss < 1e-2
    else:
        hessian = likelihood.hessian(point)
        root = inverse_root(hessian)
        direction = -(root @ (root.T @ point.gradient.ravel())).reshape(likelihood.shape)
        separated = (
            np.abs(likelihood.log_odds(direction)).max() > 0.05 and -(direction * point.gradient).sum() < 1e-4
        )
        # Rows whose probabilities have rounded to 0 or 1 drop out of the Hessian, and its rank falls.
        if not separated and root.shape[1] < len(direction) * (
            design.moments.decomposition.rank + design.intercept
        ):
            direction = point.weights - (root @ (root.T @ hessian @ point.weights.ravel())).reshape(
                likelihood.shape
            )
            separated = np.abs(likelihood.log_odds(direction)).max() > 10
    if not separated:
        return []
    reach = np.abs(direction[:, 1:]).max(axis=0) * np.ptp(design.X, axis=0)
    return [j for j in np.argsort(-reach)[:10].tolist() if reach[j] > 0.2 * reach.max()]


def _columns(design: Design, terms: list[int]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(column for j in terms for column in design.encoding.terms[j].columns))


def _separation(design: Design, terms: list[int]) -> str:
    names = ", ".join(design.encoding.terms[j].name for j in terms)
    return (
        f"Perfect separation: {names} can tell a class from the others without error, in all rows or some, "
        "so no finite coefficients maximise the likelihood. Keep a penalty with --param C=1, or exclude a "
        "column that gives the target away."
    )


def _with_inference(design: Design, settings: LogisticSettings, fit: Fit) -> Fit:
    assert isinstance(fit.predictor, Logit)
    weights = fit.predictor.weights
    if fit.problem or weights.size > MOST_WEIGHTS_FOR_NEWTON:
        return fit
    likelihood, _ = _likelihood(design)
    point = likelihood.at(weights.T)
    root = inverse_root(likelihood.hessian(point) + likelihood.penalty_hessian(settings.C))
    if design.family.balanced:  # A reweighted likelihood is not that of the table, so it gives no tests.
        return fit
    fit = replace(fit, leverage_root=root) if weights.shape[1] == 1 else fit
    if settings.penalised:
        return fit
    to_own_units = design.encoding.to_own_units()
    std_errors = np.column_stack(
        [np.linalg.norm(to_own_units @ part, axis=1) for part in np.split(root, weights.shape[1])]
    )
    std_errors[~design.moments.estimable(to_own_units)] = np.nan
    inference = Inference(to_own_units @ weights, std_errors, np.inf)
    return replace(fit, inference=inference, statistics=_statistics(design, -point.loss))


def _statistics(design: Design, log_likelihood: float) -> dict[str, float]:
    counts = np.bincount(design.y)
    null = float(xlogy(counts, counts / design.n if design.intercept else 1 / len(counts)).sum())
    slopes = (len(counts) - 1) * design.moments.decomposition.rank
    estimated = slopes + (len(counts) - 1) * design.intercept
    return {
        "log_likelihood": log_likelihood,
        "null_log_likelihood": null,
        "pseudo_r2": 1 - log_likelihood / null,
        "likelihood_ratio": 2 * (log_likelihood - null),
        "likelihood_ratio_p_value": float(chdtrc(slopes, max(2 * (log_likelihood - null), 0))),
        "aic": 2 * estimated - 2 * log_likelihood,
        "bic": float(np.log(design.n)) * estimated - 2 * log_likelihood,
        "rank": estimated,
    }


LOGISTIC = ModelSpec(
    name="logistic",
    description="Probabilities of classes, with odds ratios",
    task=CLASSIFICATION,
    settings=LogisticSettings,
    fit=_fit,
    finish=_with_inference,
    to_compare={"C": "auto"},
    path="C",
)
