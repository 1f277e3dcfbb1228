"""Has every class enough rows, and are the residuals Gaussian where a figure assumes it?"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from foldwise.core.checks.check import Check, Thresholds, has_limits
from foldwise.core.checks.remedy import Remedy, log_link_remedies, log_target_remedies
from foldwise.core.checks.searches.sampling import sample_note, some_rows
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.wording import counted, listing, percent

RAREST_SHARE = Thresholds(0.25, 0.10)
ENOUGH_OF_THE_RAREST = 100
# With fewer rows, a class's recall is known no better than to within about 0.2.
FEWEST_IN_A_CLASS = 20
# Shapiro-Wilk p-values, and above 100 rows the W under which a departure is large enough to matter.
CLASSIC_P = Thresholds(0.05, None)
SCALED_P = Thresholds(0.01, None)
SCALED_W = 0.98
MOST_RESIDUALS = 5_000  # Beyond this, the test's p-value is not accurate.
MOST_BELOW_ZERO = 0.02
NEGATIVE_SHARE = Thresholds(MOST_BELOW_ZERO, None, higher_is_better=False)
NO_TARGET = Finding(Status.SKIP, "There is no target, so there are no classes or residuals to judge.")


def classic(evidence: Evidence) -> Finding:
    """Judge the rarest class's share of the rows, or the Shapiro-Wilk p-value of the residuals."""
    if not evidence.task.has_target:
        return NO_TARGET
    return (
        _class_balance(evidence)
        if evidence.task.has_classes
        else _normality(evidence, with_effect_size=False)
    )


def scaled(evidence: Evidence) -> Finding:
    """Judge whether each class has enough rows, or the residuals are Gaussian where that is assumed.

    It also warns of negative predictions for a target that is never negative. The value is the rarest class's
    share, or the Shapiro-Wilk p-value of the residuals.
    """
    if not evidence.task.has_target:
        return NO_TARGET
    if evidence.task.has_classes:
        return _class_sizes(evidence)
    found = _normality(evidence, with_effect_size=evidence.data.rows_used > 100)
    if has_limits(evidence, "distribution"):
        return found
    share = _share_below_zero(evidence)
    if share > MOST_BELOW_ZERO:
        message = (
            f"{evidence.experiment.target} is never negative, but "
            f"{NEGATIVE_SHARE.format(share, '.0%')} of the "
            f"held-out predictions are ({NEGATIVE_SHARE.describe(percent)}). Such predictions are impossible."
        )
        return Finding(Status.WARN, message, found.value)
    if not found.fired:
        return found
    if evidence.model.uncertainty is None:
        return replace(
            found,
            status=Status.PASS,
            message=f"{found.message} That does no harm, because this model does not assume normal errors.",
        )
    figures = (
        "p-values and prediction intervals" if evidence.data.rows_used <= 100 else "prediction intervals"
    )
    return replace(
        found, message=f"{found.message} The model's {figures} assume normal errors, so they may mislead."
    )


def _share_below_zero(evidence: Evidence) -> float:
    """Return the share of negative held-out predictions, for a skewed target that is never negative."""
    model = evidence.model
    y = evidence.sample.outcomes.y
    if model.family.log_link or model.family.quantile or y.min() < 0 or y.mean() <= np.median(y):
        return 0.0
    return float(np.mean(evidence.sample.output < -1e-3 * y.mean()))


def _unit(evidence: Evidence) -> str:
    """Return the word for what the sizes of the classes count."""
    return "case" if evidence.model.features.has_dealt_cases else "row"


def _class_balance(evidence: Evidence) -> Finding:
    """Judge the rarest class by its share of the rows."""
    sizes = np.asarray(evidence.fit.counts).sum(axis=1)
    scale = RAREST_SHARE.set_by(evidence, "distribution")
    share = float(sizes.min() / sizes.sum())
    label = evidence.model.features.classes[sizes.argmin()]
    unit = _unit(evidence)
    message = (
        f"The rarest class, {label!r}, has {counted(sizes.min(), unit)}. Its share of all {unit}s is "
        f"{scale.format(share)} ({scale})."
    )
    status = scale.status(share)
    return Finding(
        status, message, share, () if status is Status.PASS else (str(evidence.experiment.target),)
    )


def _class_sizes(evidence: Evidence) -> Finding:
    """Judge the classes by their numbers of rows or, if the user sets limits, by the rarest's share."""
    found = _class_balance(evidence)
    sizes = np.asarray(evidence.fit.counts).sum(axis=1)
    if has_limits(evidence, "distribution"):
        worst = Status.WARN if sizes.min() >= ENOUGH_OF_THE_RAREST else Status.FAIL
        return replace(found, status=found.status.at_most(worst))
    classes = evidence.model.features.classes
    order = np.argsort(sizes, kind="stable")
    unit = _unit(evidence)
    small = [f"{classes[k]!r} ({counted(sizes[k], unit)})" for k in order if sizes[k] < FEWEST_IN_A_CLASS]
    if not small:
        message = (
            f"The rarest class, {classes[order[0]]!r}, has {sizes.min():,} {unit}s ({found.value:.1%}). "
            f"That is enough to train and evaluate on (WARN below {FEWEST_IN_A_CLASS} {unit}s)."
        )
        return Finding(Status.PASS, message, found.value)
    message = (
        f"There are too few rows of {listing(small)}. A class with under {FEWEST_IN_A_CLASS} rows cannot be "
        "learned or evaluated reliably."
    )
    return Finding(Status.WARN, message, found.value, (str(evidence.experiment.target),))


def _normality(evidence: Evidence, with_effect_size: bool) -> Finding:
    """Judge the residuals by the Shapiro-Wilk test. `with_effect_size` lets a high W pass whatever p is."""
    from scipy.stats import shapiro

    residuals = evidence.sample.outcomes.scaled_residuals
    if len(residuals) < 3:
        return Finding(Status.SKIP, "The Shapiro-Wilk test needs at least 3 rows.")
    if not np.ptp(residuals):
        return Finding(Status.PASS, "The model fits exactly, so there are no residuals to judge.", 1.0)
    residuals = residuals[some_rows(evidence, MOST_RESIDUALS)]
    statistic, p = map(float, shapiro(residuals / (np.abs(residuals).max() or 1.0)))
    scale = (SCALED_P if with_effect_size else CLASSIC_P).set_by(evidence, "distribution")
    status = Status.PASS if with_effect_size and statistic >= SCALED_W else scale.status(p)
    measured = (
        f"Shapiro-Wilk W = {Thresholds(SCALED_W, None).format(statistic)}, p = {scale.format(p, '.2g')}"
    )
    rule = f"p is below {scale.warn:g}"
    if with_effect_size:
        rule += f" and W is below {SCALED_W}"
    verb = "look" if status is Status.PASS else "are not"
    message = f"The residuals {verb} normally distributed ({measured}). They count as not normal if {rule}."
    return Finding(status, message + sample_note(evidence, len(residuals)), p)


def remedies(evidence: Evidence, finding: Finding) -> Iterator[Remedy]:
    if not evidence.task.has_classes:
        logs = list(log_target_remedies(evidence))
        families = list(log_link_remedies(evidence))
        yield from families + logs if _share_below_zero(evidence) > MOST_BELOW_ZERO else logs + families


def _fallback_advice(evidence: Evidence) -> str:
    if evidence.task.has_classes:
        return "collect more rows of a small class, or merge it with another"
    if _share_below_zero(evidence) > MOST_BELOW_ZERO:
        return "treat a negative prediction as zero"
    return "get prediction intervals from quantile regression, which does not assume normal errors"


DISTRIBUTION = Check(
    "distribution",
    "Each class has enough rows, and the residuals are normal if the model assumes that",
    scaled,
    better="higher",
    remedies=remedies,
    fallback_advice=_fallback_advice,
)
CLASSIC_DISTRIBUTION = replace(DISTRIBUTION, rule=classic)
