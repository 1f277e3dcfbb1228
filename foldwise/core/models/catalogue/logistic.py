"""Logistic regression for two or more classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy.special import chdtrc, xlogy

from foldwise.core.families import Categorical, Family
from foldwise.core.models.predictors import Logit
from foldwise.core.models.solvers import glm
from foldwise.core.models.solvers.likelihood import Likelihood
from foldwise.core.models.spec import Count, Fit, Inference, LinearSettings, ModelSpec
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.steps.step import Basis
from foldwise.core.tasks import CLASSIFICATION

NEVER = 50.0  # The log-odds against a class that the training rows lack.


class LogisticSettings(LinearSettings):
    C: Annotated[float, Field(gt=0)] = 1.0
    class_weight: Literal["balanced"] | None = None
    max_iter: Count = 1_000

    @property
    def basis(self) -> Basis:
        # Centring changes only the intercept, unless there are powers.
        return replace(super().basis, always_centre=self.fit_intercept and self.degree == 1)

    @property
    def penalised(self) -> bool:
        return np.inf > self.C

    def make_family(self, classes: int) -> Family:
        return Categorical(classes, bool(self.class_weight))


def _fit(
    design: Design, candidates: Sequence[LogisticSettings], start: Fit[Logit] | None
) -> list[Fit[Logit]]:
    likelihood = Likelihood(design)
    classes = len(design.encoding.features.classes)
    present = likelihood.present
    if len(present) == 1:
        return [Fit(_of_all_classes(np.zeros(likelihood.shape), present, classes))] * len(candidates)
    earlier = start.predictor.weights.T if start else None
    penalties = [design.penalty_scale / settings.C for settings in candidates]
    solutions = glm.solve(
        likelihood, _constant(likelihood), earlier, penalties, [settings.max_iter for settings in candidates]
    )
    fits = []
    for settings, (weights, converged, unbounded) in zip(candidates, solutions, strict=True):
        problem = _separation(design, unbounded) if unbounded else None
        if not (converged or unbounded):
            problem = f"No optimum in {settings.max_iter:,} steps. Raise `max_iter` or lower `C`."
        fits.append(
            Fit(_of_all_classes(weights, present, classes), problem, design.encoding.columns_of(unbounded))
        )
    return fits


def _constant(likelihood: Likelihood) -> np.ndarray:
    guess = np.zeros(likelihood.shape)
    totals = likelihood.design.class_totals[likelihood.present]
    if likelihood.intercept and not likelihood.family.balanced:
        guess[:, 0] = np.log(totals[1:] / totals[0])
    return guess


def _of_all_classes(weights: np.ndarray, present: np.ndarray, classes: int) -> Logit:
    every = np.zeros((weights.shape[1], classes))
    every[0] = -NEVER
    every[:, present] = np.column_stack([np.zeros(len(every)), weights.T])
    return Logit(every[:, 1:] - every[:, :1])


def _separation(design: Design, terms: list[int]) -> str:
    names = ", ".join(design.encoding.terms[j].name for j in terms)
    return (
        f"Perfect separation: {names} can tell a class from the others without error, in all rows or some, "
        "so no finite coefficients maximise the likelihood. Keep a penalty with --param C=1, or exclude a "
        "column that gives the target away."
    )


def _with_inference(design: Design, settings: LogisticSettings, fit: Fit[Logit]) -> Fit[Logit]:
    # A reweighted likelihood is not that of the table, so it gives no tests.
    if fit.problem or design.family.balanced:
        return fit
    found = glm.curvature(Likelihood(design), fit.predictor.weights.T, design.penalty_scale / settings.C)
    if not found:
        return fit
    weights = found.weights.T
    fit = replace(fit, predictor=Logit(weights), leverage_root=found.root if weights.shape[1] == 1 else None)
    if settings.penalised:
        return fit
    inference = Inference(
        design.encoding.to_own_units() @ weights, glm.std_errors(design, found.root), np.inf
    )
    return replace(fit, inference=inference, statistics=_statistics(design, -found.loss))


def _statistics(design: Design, log_likelihood: float) -> dict[str, float]:
    counts = design.class_totals
    null = float(xlogy(counts, counts / design.total if design.intercept else 1 / len(counts)).sum())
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
    iterates=True,
)
