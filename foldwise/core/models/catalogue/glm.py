"""Poisson, gamma and Tweedie regression: linear models of the logarithm of the mean."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import gammaln, xlogy

from foldwise.core.families import Family, Tweedie
from foldwise.core.families.family import weighted_sum
from foldwise.core.models.predictors import Linear
from foldwise.core.models.solvers import glm
from foldwise.core.models.solvers.likelihood import EncodedRows, Likelihood
from foldwise.core.models.spec import (
    Count,
    Fit,
    Inference,
    LikelihoodSettings,
    ModelSpec,
    Penalty,
    TweediePower,
)
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.steps.step import Basis, LevelRows
from foldwise.core.tasks import REGRESSION


class GlmSettings(LikelihoodSettings):
    """The settings that Poisson, gamma and Tweedie regression share."""

    alpha: Penalty = 0.0
    max_iter: Count = 1_000
    min_level_rows: LevelRows | None = "auto"

    @property
    def basis(self) -> Basis:
        return replace(
            super().basis,
            always_centre=self.fit_intercept and self.degree == 1,
            pool_all_zero=self.min_level_rows == "auto",
        )

    @property
    def penalised(self) -> bool:
        return self.alpha > 0


class PoissonSettings(GlmSettings):
    def make_family(self, classes: int) -> Family:
        return Tweedie(1.0)


class GammaSettings(GlmSettings):
    def make_family(self, classes: int) -> Family:
        return Tweedie(2.0)


class TweedieSettings(GlmSettings):
    power: TweediePower = 1.5

    def make_family(self, classes: int) -> Family:
        return Tweedie(self.power)


def _predictor(weights: np.ndarray) -> Linear:
    """Return the predictor for the solver's weights, which have shape (1, 1 + n_terms)."""
    return Linear(float(weights[0, 0]), weights[0, 1:])


def _fit(design: Design, candidates: Sequence[GlmSettings], start: Fit[Linear] | None) -> list[Fit[Linear]]:
    likelihood = Likelihood(design)
    guess = np.zeros(likelihood.shape)
    guess[0, 0] = design.best_constant() * design.intercept
    if not design.encoding.response_mean:
        return [Fit(_predictor(guess), "The target is 0 in every training row of a fold.")] * len(candidates)
    earlier = start.predictor.weights.T if start else None
    penalties = [settings.alpha * design.total for settings in candidates]
    solutions = glm.solve(
        likelihood, guess, earlier, penalties, [settings.max_iter for settings in candidates]
    )
    fits = []
    for settings, (weights, converged, unbounded) in zip(candidates, solutions, strict=True):
        problem = (
            None
            if converged
            else f"The fit did not converge in {settings.max_iter:,} steps. Raise `max_iter`."
        )
        if unbounded:
            problem = (
                f"{', '.join(design.encoding.terms[j].name for j in unbounded)} identifies rows whose "
                "target is always 0. Its coefficient would be infinite, so the fit cannot converge. "
                "Add a penalty with "
                "--param alpha=auto, or leave those rows out."
            )
        fits.append(Fit(_predictor(weights), problem, design.encoding.columns_of(unbounded)))
    return fits


def _with_inference(design: Design, settings: GlmSettings, fit: Fit[Linear]) -> Fit[Linear]:
    """Return the fit with its leverage and deviance and, if it has no penalty, its standard errors."""
    if fit.problem:
        return fit
    likelihood = Likelihood(design)
    curvature = glm.curvature(likelihood, fit.predictor.weights.T, settings.alpha * design.total)
    if not curvature:
        return fit
    predictor = _predictor(curvature.weights)
    fit = replace(fit, predictor=predictor, leverage_root=curvature.root)
    statistics = _statistics(likelihood, predictor)
    if settings.penalised:
        return replace(
            fit, statistics={key: statistics[key] for key in ("deviance", "null_deviance", "dispersion")}
        )
    fixed_dispersion = design.family.dispersion
    dispersion = fixed_dispersion * design.weight_per_case if fixed_dispersion else statistics["dispersion"]
    inference = Inference(
        design.encoding.to_own_units() @ predictor.weights,
        glm.std_errors(design, curvature.root) * np.sqrt(dispersion),
        np.inf if fixed_dispersion else statistics["residual_dof"],
    )
    return replace(fit, inference=inference, statistics=statistics)


def _statistics(likelihood: Likelihood, predictor: Linear) -> dict[str, float]:
    """Return the deviances, the dispersion and the other statistics of the fit, as R's glm defines them.

    The dispersion is Pearson's estimate. It is reported for Poisson too, whose tests take it to be 1.
    """
    design = likelihood.design
    family = likelihood.family
    constant = design.best_constant() * design.intercept

    def sums(block: EncodedRows) -> tuple:
        X, y, weight, offset = block
        offset = np.zeros(len(y)) if offset is None else offset
        output = predictor.output(X) + offset
        errors, information = family.errors_and_information(y, output)
        saturated = xlogy(y, y) - y - gammaln(y + 1) if family.name == "poisson" else np.zeros(len(y))
        parts = (
            family.losses(y, output),
            family.losses(y, constant + offset),
            errors**2 / information,
            saturated,
        )
        return tuple(weighted_sum(part, weight) for part in parts)

    totals = np.sum(list(likelihood.over_blocks(sums)), axis=0) / design.weight_per_case
    deviance, null_deviance, pearson, saturated = totals.tolist()
    n_parameters = design.moments.decomposition.rank + design.intercept
    dof = design.n_cases - n_parameters
    statistics = {
        "deviance": deviance,
        "null_deviance": null_deviance,
        "dispersion": pearson / dof if dof > 0 else np.nan,
        "rank": n_parameters,
        "residual_dof": dof,
    }
    if family.name != "poisson":
        return statistics
    log_likelihood = saturated - deviance / 2
    return statistics | {
        "log_likelihood": log_likelihood,
        "aic": 2 * n_parameters - 2 * log_likelihood,
        "bic": float(np.log(design.n_cases)) * n_parameters - 2 * log_likelihood,
    }


POISSON = ModelSpec(
    name="poisson",
    description="Counts and rates, with relativities",
    task=REGRESSION,
    settings=PoissonSettings,
    fit=_fit,
    finish=_with_inference,
    to_compare={"alpha": "auto"},
    path="alpha",
    robust_errors="sandwich",
    iterates=True,
)
GAMMA = replace(
    POISSON, name="gamma", description="Positive amounts, with relativities", settings=GammaSettings
)
TWEEDIE = replace(
    POISSON,
    name="tweedie",
    description="Amounts that are often zero, with relativities",
    settings=TweedieSettings,
)
