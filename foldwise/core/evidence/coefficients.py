"""What a linear or logistic model says of each term."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from foldwise.core.evidence.collinearity import variance_inflation
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.serialization import Array
from foldwise.core.training.fitting import FoldResult, Trained
from foldwise.core.training.grid import PENALTIES
from foldwise.core.training.study import Study

CONFIDENCE = 0.95
MOST_TERMS_TRACED = 200


@dataclass(frozen=True)
class Coefficient:
    """One row of the coefficient table: a term's estimate, its spread over folds, and any test."""

    term: str
    columns: tuple[str, ...]
    label: str | None  # Among more than two classes, the one that this sets against the first.
    estimate: float  # In the column's own units.
    standardized: float  # Per standard deviation of a number; against the baseline for a level.
    by_fold: tuple[float, ...]  # `standardized` in each fold that has the term.
    fold_std: float | None  # Of `estimate`.
    vif: float | None = None
    odds_ratio: float | None = None
    relativity: float | None = None  # exp(estimate): what a unit, or the level, multiplies the mean by.
    std_error: float | None = None
    statistic: float | None = None
    p_value: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None


@dataclass(frozen=True)
class CoefficientPath:
    """The standardized coefficients along a penalty; among more than two classes, those of the second."""

    setting: str
    values: tuple[float, ...]
    terms: tuple[str, ...]
    coefficients: Array  # A row for each value.


def _both_scales(weights: np.ndarray, encoding: Encoding) -> tuple[np.ndarray, np.ndarray]:
    """Return the design's coefficients in the columns' own units, and per standard deviation.

    `weights` and both results have shape (1 + n_terms, n_scores), with the intercept first.
    """
    return encoding.to_own_units() @ weights, weights * np.r_[1, encoding.term_deviations][:, None]


def tabulate(trained: Trained, folds: Sequence[FoldResult]) -> tuple[Coefficient, ...]:
    """Return a row for each term and class, or no rows for a model that has no coefficients."""
    predictor = trained.fit.predictor
    encoding = trained.design.encoding
    inference = trained.fit.inference
    if predictor.coefficients is None:
        return ()
    estimates, standardized = _both_scales(predictor.coefficients, encoding)
    estimates = inference.estimates if inference else estimates
    # Its axes are the scale (own units, then standardized), the term, the class and the fold.
    fold_values = np.full((2, *estimates.shape, len(folds)), np.nan)
    for number, fold in enumerate(folds):
        weights = fold.model.predictor.coefficients
        if weights is None or fold.model.spec is not trained.model.spec:  # `auto` picked another there.
            continue
        final_rows, fold_rows = (
            np.array([-1, *side]) + 1 for side in encoding.shared_terms(fold.model.encoding)
        )
        of_fold = np.array(_both_scales(weights, fold.model.encoding))
        fold_values[..., number][:, final_rows] = of_fold[:, fold_rows]
    inflation = variance_inflation(trained.design)
    classes = encoding.features.classes
    family = encoding.features.family
    terms = [("intercept", ()), *((term.name, term.columns) for term in encoding.terms)]
    table = []
    for j, k in np.ndindex(estimates.shape):
        if j == 0 and not encoding.basis.intercept:
            continue
        fold_estimates, fold_standardized = fold_values[:, j, k, ~np.isnan(fold_values[0, j, k])]
        with np.errstate(over="ignore", invalid="ignore"):
            row = Coefficient(
                *terms[j],
                label=classes[k + 1] if len(classes) > 2 else None,
                estimate=float(estimates[j, k]),
                standardized=float(standardized[j, k]),
                by_fold=tuple(fold_standardized.tolist()),
                fold_std=float(fold_estimates.std(ddof=1)) if len(fold_estimates) > 1 else None,
                vif=float(inflation[j - 1]) if j and inflation is not None else None,
                odds_ratio=float(np.exp(standardized[j, k])) if j and classes else None,
                relativity=float(np.exp(estimates[j, k]))
                if family.log_link and not family.log_target
                else None,
            )
        if inference and not np.isnan(inference.std_errors[j, k]):
            dof = inference.clusters - 1 if inference.clusters else inference.dof
            row = _with_test(row, inference.std_errors[j, k], dof)
        table.append(row)
    return tuple(table)


def _with_test(row: Coefficient, std_error: Any, dof: float) -> Coefficient:
    """Return the row with its standard error, two-sided p-value and confidence interval.

    They come from Student's t distribution, or from the normal distribution if `dof` is infinite.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = row.estimate / std_error
    tail = stdtr(dof, -abs(statistic)) if dof < np.inf else ndtr(-abs(statistic))
    margin = std_error * (stdtrit(dof, (1 + CONFIDENCE) / 2) if dof < np.inf else ndtri((1 + CONFIDENCE) / 2))
    return replace(
        row,
        std_error=float(std_error),
        statistic=float(statistic),
        p_value=float(2 * tail),
        ci_low=float(row.estimate - margin),
        ci_high=float(row.estimate + margin),
    )


def regularization_path(study: Study, trained: Trained) -> CoefficientPath | None:
    """Return the regularization path of the coefficients, or None if there is none to show.

    It runs over the penalties that tuning tried. Without tuning it runs over the usual range, but only for a
    model that is fitted from the moments, where further fits cost next to nothing.
    """
    key = study.spec.path
    encoding = trained.design.encoding
    tried = (
        {point.params[key] for point in trained.tuning.curve if key in point.params}
        if trained.tuning
        else set()
    )
    if key is None or not (tried or study.spec.streams):
        return None
    values = sorted(tried or {*PENALTIES, getattr(trained.settings, key)})
    candidates = [trained.settings.model_copy(update={key: value}) for value in values]
    fits = study.fit(trained.design, candidates)
    slopes = np.array([fit.predictor.coefficients[1:, 0] for fit in fits])
    slopes = slopes * encoding.term_deviations
    by_size = np.argsort(-np.abs(slopes).sum(axis=0), kind="stable")
    largest = np.sort(by_size[:MOST_TERMS_TRACED])
    return CoefficientPath(
        key, tuple(values), tuple(encoding.terms[j].name for j in largest), slopes[:, largest]
    )
