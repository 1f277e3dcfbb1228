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
from foldwise.core.models.spec import Count, Fit, Inference, LikelihoodSettings, ModelSpec
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.steps.step import Basis
from foldwise.core.tasks import CLASSIFICATION

ABSENT_CLASS_LOG_ODDS = 50.0  # The log-odds against a class that the training rows lack.


class LogisticSettings(LikelihoodSettings):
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
        likelihood,
        _intercept_only_weights(likelihood),
        earlier,
        penalties,
        [settings.max_iter for settings in candidates],
    )
    fits = []
    for settings, (weights, converged, unbounded) in zip(candidates, solutions, strict=True):
        problem = _separation_message(design, unbounded) if unbounded else None
        if not (converged or unbounded):
            problem = (
                f"The fit did not converge in {settings.max_iter:,} steps. Raise `max_iter` or lower `C`."
            )
        fits.append(
            Fit(_of_all_classes(weights, present, classes), problem, design.encoding.columns_of(unbounded))
        )
    return fits


def _intercept_only_weights(likelihood: Likelihood) -> np.ndarray:
    """Return the weights of the intercept-only model, with shape (n_scores, 1 + n_terms)."""
    guess = np.zeros(likelihood.shape)
    totals = likelihood.design.class_totals[likelihood.present]
    if likelihood.intercept and not likelihood.family.balanced:
        guess[:, 0] = np.log(totals[1:] / totals[0])
    return guess


def _of_all_classes(weights: np.ndarray, present: np.ndarray, classes: int) -> Logit:
    """Return a predictor of all classes, given the solver's weights for those `present` in training.

    A class that the training rows lack gets a probability of almost 0.
    """
    by_class = np.zeros((weights.shape[1], classes))
    by_class[0] = -ABSENT_CLASS_LOG_ODDS
    by_class[:, present] = np.column_stack([np.zeros(len(by_class)), weights.T])
    return Logit(by_class[:, 1:] - by_class[:, :1])


def _separation_message(design: Design, terms: list[int]) -> str:
    """Return the message that says that these terms separate the classes."""
    names = ", ".join(design.encoding.terms[j].name for j in terms)
    return (
        f"Perfect separation: {names} predicts a class without error, in all rows or in some of "
        "them. The coefficients would be infinite, so the fit cannot converge. Add a penalty "
        "with --param C=1, or exclude a column that reveals the target."
    )


def _with_inference(design: Design, settings: LogisticSettings, fit: Fit[Logit]) -> Fit[Logit]:
    """Return the fit with standard errors and tests if it has no penalty, and leverage for two classes."""
    # A reweighted likelihood is not that of the table, so it gives no tests.
    if fit.problem or design.family.balanced:
        return fit
    curvature = glm.curvature(Likelihood(design), fit.predictor.weights.T, design.penalty_scale / settings.C)
    if not curvature:
        return fit
    weights = curvature.weights.T
    fit = replace(
        fit, predictor=Logit(weights), leverage_root=curvature.root if weights.shape[1] == 1 else None
    )
    if settings.penalised:
        return fit
    std_errors = glm.std_errors(design, curvature.root) * np.sqrt(design.weight_per_case)
    inference = Inference(design.encoding.to_own_units() @ weights, std_errors, np.inf)
    return replace(
        fit, inference=inference, statistics=_statistics(design, -curvature.loss / design.weight_per_case)
    )


def _statistics(design: Design, log_likelihood: float) -> dict[str, float]:
    """Return the likelihood-ratio test against the null model, McFadden's pseudo-R2, AIC and BIC."""
    counts = design.class_totals
    null = float(xlogy(counts, counts / design.total if design.intercept else 1 / len(counts)).sum())
    null /= design.weight_per_case
    n_slopes = (len(counts) - 1) * design.moments.decomposition.rank
    n_parameters = n_slopes + (len(counts) - 1) * design.intercept
    return {
        "log_likelihood": log_likelihood,
        "null_log_likelihood": null,
        "pseudo_r2": 1 - log_likelihood / null,
        "likelihood_ratio": 2 * (log_likelihood - null),
        "likelihood_ratio_p_value": float(chdtrc(n_slopes, max(2 * (log_likelihood - null), 0))),
        "aic": 2 * n_parameters - 2 * log_likelihood,
        "bic": float(np.log(design.n_cases)) * n_parameters - 2 * log_likelihood,
        "rank": n_parameters,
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
    robust_errors="sandwich",
    iterates=True,
)
