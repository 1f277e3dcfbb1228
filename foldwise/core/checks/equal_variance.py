"""Is the error about as large everywhere?"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc, ndtri

from foldwise.core.checks.check import Check, Thresholds, has_limits
from foldwise.core.checks.remedy import Remedy, log_target_remedies, other_model, setting
from foldwise.core.checks.searches.sampling import sample_note, some_rows, working_residuals
from foldwise.core.data.binning import bands_of
from foldwise.core.data.features import BLANK
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.residuals import Outcomes
from foldwise.core.finding import Finding, Status
from foldwise.core.tasks import REGRESSION
from foldwise.core.wording import amount

RATIO = Thresholds(1.5, None, higher_is_better=False)
FALSE_ALARM_RATE = 0.005
NEAR_POISSON_POWER = 1.05
ROWS = 5_000
FEWEST_ROWS = 20
ROWS_FOR_FIFTHS = 200
FEWEST_ROWS_OF_A_LEVEL = 10  # A smaller level's own term absorbs much of its errors.
ROBUST_NAMES = {"hc3": "HC3", "sandwich": "sandwich"}


def equal_variance(evidence: Evidence) -> Finding:
    """Judge whether the errors vary as the standard errors assume, by their weights and by their spread."""
    of_weights = _design_effect(evidence)
    if of_weights and (of_weights.fired or evidence.task.has_classes):
        return of_weights
    return _spread(evidence)


def _design_effect(evidence: Evidence) -> Finding | None:
    """Judge whether weights that may be a survey's make the standard errors too small.

    The value is the design effect. Return None for other weights, and where the residuals bear them out.
    """
    value = evidence.fit.design_effect
    if value is None or not (evidence.model.family.dispersion or _grows_with_the_weight(evidence)):
        return None
    weight = str(evidence.experiment.weight)
    meaning = "numbers of cases" if evidence.model.family.dispersion else "the precision of each row"
    scale = RATIO.set_by(evidence, "equal_variance")
    message = (
        f"The standard errors take the weights in {weight!r} for {meaning}. As survey weights, they would "
        f"multiply the coefficients' variances by about {scale.format(value, ',.2f')} ({scale})."
    )
    status = scale.status(value)
    if status is Status.PASS:
        return Finding(status, message, value)
    message += f" If they are a survey's, the standard errors are {value**0.5:,.1f} times too small."
    return Finding(status, message, value, (weight,))


def _grows_with_the_weight(evidence: Evidence) -> bool:
    """Return whether the squared Pearson residuals rise with the weight, which they do not for a precision.

    The test takes each row's own variance, so that a few large residuals cannot pass it.
    """
    outcomes = evidence.sample.outcomes
    if _fits_exactly(outcomes):
        return False
    squares = np.square(working_residuals(evidence.model.family, outcomes)[1])
    ranks = pd.Series(outcomes.prior_weights).rank().to_numpy()
    products = (ranks - ranks.mean()) * (squares - squares.mean())
    return bool(products.sum() > -ndtri(FALSE_ALARM_RATE) * np.linalg.norm(products))


def _fits_exactly(outcomes: Outcomes) -> bool:
    return bool(outcomes.residuals.std() <= 1e-9 * np.abs(outcomes.fitted).max())


def _spread(evidence: Evidence) -> Finding:
    """Judge whether the residuals' spread changes with the prediction, or with a feature.

    The value is the widest spread divided by the narrowest, among bands or levels. For a family that takes
    an exposure, such as Poisson, it is the dispersion.
    """
    model = evidence.model
    if evidence.task is not REGRESSION or model.family.quantile:
        return Finding(Status.SKIP, f"The {model.spec.name} model does not assume equal error variance.")
    if model.family.takes_exposure:
        return _dispersion(evidence)
    if evidence.data.rows_used < evidence.n_terms + FEWEST_ROWS:
        return Finding(Status.SKIP, f"The test needs at least {FEWEST_ROWS} more rows than terms.")
    places = some_rows(evidence, ROWS)
    outcomes = evidence.sample.outcomes[places]
    note = sample_note(evidence, len(places))
    if _fits_exactly(outcomes):
        return Finding(Status.PASS, "The model fits exactly, so there are no residuals to test.", 1.0)
    scale = RATIO.set_by(evidence, "equal_variance")
    ratio = 1.0
    column = None
    spreads = np.ones(1)
    p = 1.0
    levels: list[str] = []
    for name, tested_spreads, tested_levels, p_value, n_tried in _tests(evidence, places):
        if p_value * n_tried < FALSE_ALARM_RATE and scale.status(ratio) is Status.PASS:
            ratio = tested_spreads.max() / tested_spreads.min()
            column = name
            spreads = tested_spreads
            levels = tested_levels
            p = p_value
    status = scale.status(ratio)
    if status is Status.PASS:
        message = (
            "The size of the errors shows no statistically significant change by a factor above "
            f"{scale.warn:g}."
        )
        return Finding(status, message + note, float(ratio))
    where = levels or ["low", *["medium"] * (len(spreads) - 2), "high"]
    widest = where[spreads.argmax()]
    narrowest = where[spreads.argmin()]
    if narrowest == widest:
        narrowest = f"in another {widest} range"
    message = (
        f"The size of the errors varies (heteroscedasticity). The typical error is {amount(spreads.max())} "
        f"where {column or 'the prediction'} is {widest}, and {amount(spreads.min())} where "
        f"it is {narrowest}. That is a ratio of {scale.format(ratio, ',.2f')} (Brown-Forsythe "
        f"p = {p:.2g})."
    )
    if "clusters" in evidence.fit.statistics and not has_limits(evidence, "equal_variance"):
        return Finding(
            Status.PASS, f"{message} The clustered standard errors allow for that.{note}", float(ratio)
        )
    errors = model.params.get("std_errors")
    if errors not in (None, "classic"):
        return Finding(
            Status.PASS, f"{message} The robust (HC3) standard errors allow for that.{note}", float(ratio)
        )
    if errors is None and not has_limits(evidence, "equal_variance"):
        return Finding(
            Status.PASS,
            f"{message} That does no harm, because this model does not assume equal variance.{note}",
            float(ratio),
        )
    message += f" The limit for that ratio is {scale.warn:g}."
    message += (
        " The standard errors and intervals assume equal variance, so they may mislead." if errors else ""
    )
    return Finding(status, message + note, float(ratio), (column,) if column else ())


def _dispersion(evidence: Evidence) -> Finding:
    """Judge the dispersion, which is Pearson's statistic over its degrees of freedom. Poisson assumes 1."""
    model = evidence.model
    outcomes = evidence.sample.outcomes
    statistics = evidence.fit.statistics
    errors, information = model.family.errors_and_information(outcomes.y, outcomes.fitted)
    weight = 1 if outcomes.prior_weights is None else outcomes.prior_weights / evidence.fit.weight_per_case
    cases_per_row = evidence.n_cases / evidence.data.rows_used
    mean_square = float(np.mean(weight * np.square(errors) / information)) / cases_per_row
    value: float = statistics.get("dispersion", mean_square)
    if np.isnan(value):
        return Finding(Status.SKIP, "The dispersion can be measured only with more rows than terms.")
    if not model.family.dispersion:
        return Finding(
            Status.PASS,
            f"The dispersion is {amount(value)}, which this model estimates and allows for.",
            value,
        )
    scale = RATIO.set_by(evidence, "equal_variance")
    dof = statistics.get("residual_dof", len(errors))
    message = f"The counts have {scale.format(value, ',.2f')} times the variance that a Poisson model assumes"
    status = scale.status(value)
    if status is Status.PASS or chdtrc(dof, value * dof) > FALSE_ALARM_RATE:
        limits = scale if status is Status.PASS else "not statistically significant"
        return Finding(Status.PASS, f"{message} ({limits}).", value)
    has_errors = any(row.std_error for row in evidence.fit.coefficients) and "std_errors" not in statistics
    if not (has_errors or has_limits(evidence, "equal_variance")):
        return Finding(
            Status.PASS, f"{message}. That overdispersion affects nothing that this model reports.", value
        )
    message += f" ({scale}). That overdispersion makes the standard errors {value**0.5:,.1f} times too small."
    return Finding(status, message, value)


def remedies(evidence: Evidence, finding: Finding) -> Iterator[Remedy]:
    """Yield models that fit the variance better, unless the weights are at fault, then robust errors."""
    if finding.columns != (evidence.experiment.weight,):
        if evidence.model.family.dispersion:
            words = "switching to a nearly Poisson tweedie model, which estimates the dispersion,"
            yield other_model(evidence, words, "tweedie", power=NEAR_POISSON_POWER)
        yield from log_target_remedies(evidence)
    robust = evidence.model.spec.robust_errors
    if robust:
        yield setting(evidence, f"using robust ({ROBUST_NAMES[robust]}) standard errors", std_errors=robust)


def _tests(
    evidence: Evidence, places: np.ndarray
) -> Iterator[tuple[str | None, np.ndarray, list[str], float, int]]:
    """Yield a test along the prediction, along the likeliest number, and along each category.

    Each holds a name (None for the prediction), the spreads, a category's levels in words, the p-value, and
    the number of columns of its kind that were tried.
    """
    residuals = evidence.sample.outcomes[places].scaled_residuals
    for name, values, n_tried in _candidates(evidence, places):
        spreads, p_value = spreads_by_band(values, residuals)
        yield name, spreads, [], p_value, n_tried
    categories = evidence.model.features.levels
    for (name, levels), codes in zip(categories.items(), evidence.sampled_rows.codes[places].T, strict=True):
        kept, spreads, p_value = _brown_forsythe(codes, residuals, FEWEST_ROWS_OF_A_LEVEL)
        words = ["blank" if levels[code] == BLANK else repr(levels[code]) for code in kept]
        yield name, spreads, words, p_value, len(categories)


def _candidates(evidence: Evidence, places: np.ndarray) -> list[tuple[str | None, np.ndarray, int]]:
    """Return what the spread is tested along: the prediction, and the number that it follows most.

    Each entry holds a name (None for the prediction), the values with shape (n_places,), and the number of
    columns that it was picked from, which corrects its p-value.
    """
    outcomes = evidence.sample.outcomes[places]
    encoding = evidence.model.encoding
    candidates: list[tuple[str | None, np.ndarray, int]] = [(None, outcomes.fitted, 1)]
    names = encoding.features.numbers
    if names:
        X = encoding.filled(evidence.sampled_rows[places])
        sizes = np.abs(outcomes.scaled_residuals)
        deviations = np.where(encoding.deviation > 0, encoding.deviation, np.inf)
        scores = (sizes - sizes.mean()) @ X / deviations
        best = np.abs(scores).argmax()
        candidates.append((names[best], X[:, best], len(names)))
    return candidates


def spreads_by_band(values: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the residuals' spread in each band of `values`, and the Brown-Forsythe p-value.

    Both arguments have shape (n_rows,), and the spreads have shape (n_bands,). A spread is the mean distance
    from the band's median. Bands that are too small, or have no spread, are left out.
    """
    bands = bands_of(values, 5 if len(values) >= ROWS_FOR_FIFTHS else 3)
    _, spreads, p_value = _brown_forsythe(bands, residuals, 5)
    return spreads, p_value


def _brown_forsythe(
    groups: np.ndarray, residuals: np.ndarray, fewest_rows: int
) -> tuple[list[int], np.ndarray, float]:
    """Return the groups that can be compared, the spread in each, and the p-value. Group -1 is left out."""
    large = np.flatnonzero(np.bincount(groups[groups >= 0]) >= fewest_rows).tolist()
    parts = {group: residuals[groups == group] for group in large}
    # Rows that are all alike, such as a count's zeros at one value of the fit, have no spread to compare.
    parts = {group: part for group, part in parts.items() if np.ptp(part) > 1e-9 * np.ptp(residuals)}
    distances = [np.abs(part - np.median(part)) for part in parts.values()]
    if len(parts) < 2:
        return [], np.ones(1), 1.0
    means, sizes = np.array([[each.mean(), len(each)] for each in distances]).T
    grand_mean = sizes @ means / sizes.sum()
    between = sizes @ np.square(means - grand_mean) / (len(parts) - 1)
    dof = sizes.sum() - len(parts)
    within = sum(len(each) * each.var() for each in distances) / dof
    return list(parts), means, float(fdtrc(len(parts) - 1, dof, between / within)) if within else 1.0


EQUAL_VARIANCE = Check(
    "equal_variance",
    "The errors have about the same variance everywhere",
    equal_variance,
    better="lower",
    remedies=remedies,
    fallback_advice=(
        "get prediction intervals from quantile regression, which allows the error's size to vary"
    ),
)
