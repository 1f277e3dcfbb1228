"""Is there a trend left in the residuals that a change of model would turn into a better score?"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.checks.remedy import (
    Remedy,
    additive_model_remedies,
    log_link_remedies,
    log_target_remedies,
    new_column_remedies,
    setting,
)
from foldwise.core.checks.searches.curvature import MOST_TRENDS, ROWS, Trend, trends
from foldwise.core.checks.searches.sampling import sample_note
from foldwise.core.data.features import spelling
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.preprocessing.encoding import count_terms
from foldwise.core.wording import amount, listing, percent, quoted

# The share of the residuals' variance. A yes, no or count is mostly noise, so less of it can be a trend.
SHARE = Thresholds(0.05, None, higher_is_better=False)
SHARE_OF_CLASSES = Thresholds(0.02, None, higher_is_better=False)
FEWEST_SPARE_ROWS = 10
MOST_NEW_TERMS = 40  # More powers and products than this cannot be read.


def _limits(evidence: Evidence) -> Thresholds:
    """Return the limits on a trend's share of the residuals, which are lower for classes and counts."""
    is_noisy = evidence.task.has_classes or evidence.model.family.takes_exposure
    return (SHARE_OF_CLASSES if is_noisy else SHARE).set_by(evidence, "linearity")


def linearity(evidence: Evidence) -> Finding:
    """Judge whether a linear model has left a curve or an interaction in its residuals.

    The value is the share of the residuals' variance that the strongest trend explains.
    """
    if evidence.model.predictor.coefficients is None:
        return Finding(Status.SKIP, f"The {evidence.model.spec.name} model does not assume linear effects.")
    if evidence.data.rows_used < evidence.n_terms + FEWEST_SPARE_ROWS:
        return Finding(Status.SKIP, f"The test needs at least {FEWEST_SPARE_ROWS} more rows than terms.")
    scale = _limits(evidence)
    found = trends(evidence, scale.warn)
    note = sample_note(evidence, min(ROWS, len(evidence.sample.frame)))
    share = found[0].share if found else 0.0
    status = scale.status(share)
    if status is Status.PASS:
        message = (
            f"No statistically significant curve or interaction explains over {percent(scale.warn)} of the "
            "residual variance."
        )
        return Finding(status, message + note, share)
    named = [trend for trend in found if trend.share > scale.warn]
    patterns = ", and ".join(list(dict.fromkeys(map(_trend_in_words, named)))[:MOST_TRENDS])
    message = (
        f"The linear model misses {patterns}. The strongest "
        f"such pattern explains {scale.format(share, '.0%')} of the residual variance "
        f"({scale.describe(percent)}). It puts a typical prediction of {_unit(evidence)} off by "
        f"{amount(found[0].size)}.{note}"
    )
    return Finding(status, message, share, tuple(dict.fromkeys(n for trend in named for n in trend.columns)))


def _unit(evidence: Evidence) -> str:
    """Return the name of the scale on which the model is fitted."""
    features = evidence.model.features
    if features.classes:
        return "the log-odds"
    return f"log({features.target})" if features.family.log_link else str(features.target)


def _trend_in_words(trend: Trend) -> str:
    """Return words for the trend, such as "a curve in age"."""
    if trend.kind == "product":
        return f"an interaction between {listing(trend.columns)}"
    if trend.columns:
        return f"a curve in {trend.columns[0]}"
    return "a curve that shows in the plot of residuals against predictions"


def remedies(evidence: Evidence, finding: Finding) -> Iterator[Remedy]:
    """Yield changes that would fit the trends: another scale, the additive model, or more terms.

    The additive model scores best, but has no tests of coefficients. So for a model that has such tests, more
    terms are tried before it.
    """
    found = trends(evidence, _limits(evidence).warn)
    if any(trend.kind == "fit" for trend in found):
        yield from log_target_remedies(evidence)
        yield from log_link_remedies(evidence)
    groups = [additive_model_remedies(evidence), _more_terms(evidence, found)]
    has_tests = any(row.std_error is not None for row in evidence.fit.coefficients)
    for group in reversed(groups) if has_tests else groups:
        yield from group
    columns = {name: made for trend in found for name, made in _terms_for_trend(evidence, trend)}
    yield from new_column_remedies(evidence, f"adding {listing(list(columns))}", columns)


def _more_terms(evidence: Evidence, found: list[Trend]) -> Iterator[Remedy]:
    """Yield the settings that add curvature: logarithms of columns, and a higher polynomial degree."""
    features = evidence.model.features
    basis = evidence.model.encoding.basis
    bent = list(dict.fromkeys(trend.columns[0] for trend in found if trend.is_logarithmic))
    if bent:
        logs = dict.fromkeys(bent, "log") | features.transforms
        yield setting(evidence, f"taking the logarithm of {listing(bent)}", transform=logs)
    degree = max(basis.degree + 1, *(trend.degree for trend in found))
    terms = count_terms(features, replace(basis, degree=degree))
    # The powers of time would run away in the future.
    if evidence.experiment.time not in features.columns and (
        evidence.n_terms < terms < min(evidence.data.rows_used / 3, evidence.n_terms + MOST_NEW_TERMS)
    ):
        yield setting(evidence, f"adding powers and products up to degree {degree}", degree=degree)


def _terms_for_trend(evidence: Evidence, trend: Trend) -> Iterator[tuple[str, tuple[str, np.ndarray]]]:
    """Yield the name of each term that would fit this trend, with its SQL and its values on the sample.

    The factors are centred, so that the terms are not collinear with their columns.
    """
    frame = evidence.sample.frame
    names = trend.columns
    if not names or evidence.experiment.time in names or any(frame[n].dtype.kind != "f" for n in names):
        return
    features = evidence.model.features
    numbers = {name: features.numbers_of(frame, name) for name in names}
    centres = {name: float(f"{np.nanmean(numbers[name]):.3g}") for name in names}
    cells = {name: quoted(name) for name in names}
    for name in cells:
        for code in features.missing_codes.get(name, ()):
            cells[name] = f"nullif({cells[name]}, {spelling(code)})"
    products = {"_x_".join(names): names}
    if trend.kind == "column":
        powers = {"squared": 2, "cubed": 3}
        products = {f"{names[0]}_{word}": names * k for word, k in powers.items() if k <= trend.degree}
    for label, factors in products.items():
        sql = " * ".join(f"({cells[name]}::DOUBLE {-centres[name]:+})" for name in factors)
        yield label, (sql, np.prod([numbers[name] - centres[name] for name in factors], axis=0))


LINEARITY = Check(
    "linearity",
    "A linear model misses no curve or interaction",
    linearity,
    better="lower",
    remedies=remedies,
    aim="better",
    fallback_advice="add the missing term as a column, with `query`",
    stepwise=True,
)
