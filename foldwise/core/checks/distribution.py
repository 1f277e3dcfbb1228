"""Are the classes balanced, or the residuals Gaussian?"""

import numpy as np

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.checks.searches.remedies import TAKING_LOGS, logged
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status

RAREST_SHARE = Thresholds(0.25, 0.10)
ENOUGH_OF_THE_RAREST = 100
# Shapiro-Wilk p-values, and above 100 rows the W under which a departure is large enough to matter.
CLASSIC_P, SCALED_P, SCALED_W = Thresholds(0.05, None), Thresholds(0.01, None), 0.98
MOST_RESIDUALS = 5_000  # Beyond this, the test's p-value is not accurate.


def _judge(evidence: Evidence, scaled: bool) -> Finding:
    if not evidence.task.has_target:
        return Finding(Status.SKIP, "There is no target, so there are no classes or residuals to judge.")
    return (
        _balance(evidence, scaled)
        if evidence.task.has_classes
        else _normality(evidence, scaled and evidence.rows_used > 100)
    )


def _balance(evidence: Evidence, scaled: bool) -> Finding:
    sizes, scale = np.asarray(evidence.counts).sum(axis=1), RAREST_SHARE.set_by(evidence, "distribution")
    share, label = float(sizes.min() / sizes.sum()), evidence.model.features.classes[sizes.argmin()]
    message = (
        f"The rarest class, {label!r}, has {sizes.min():,} of the rows, a share of {share:.3f} ({scale})."
    )
    if (status := scale.status(share)) is Status.PASS:
        return Finding(status, message, share)
    if scaled and sizes.min() >= ENOUGH_OF_THE_RAREST:
        status = Status.WARN
        message += " That many rows are enough to learn from, but accuracy flatters such a model."
    else:
        message += " Collect more rows of that class."
    if evidence.metrics.judged != "balanced_accuracy":
        message += " To have it count as much as the others, use --param class_weight=balanced."
    return Finding(status, message, share, (str(evidence.experiment.target),))


def _normality(evidence: Evidence, with_effect_size: bool) -> Finding:
    from scipy.stats import shapiro

    residuals, note = evidence.sample.outcomes.residuals, ""
    if len(residuals) < 3:
        return Finding(Status.SKIP, "The Shapiro-Wilk test needs at least 3 rows.")
    if not np.ptp(residuals):
        return Finding(Status.PASS, "The model fits exactly, so there are no residuals to judge.", 1.0)
    if len(residuals) > MOST_RESIDUALS:
        residuals = np.random.default_rng(evidence.experiment.seed).choice(
            residuals, MOST_RESIDUALS, replace=False
        )
    if len(residuals) < evidence.rows_used:
        note = f" on a seeded sample of {len(residuals):,}"
    statistic, p = map(float, shapiro(residuals / (np.abs(residuals).max() or 1.0)))
    scale = (SCALED_P if with_effect_size else CLASSIC_P).set_by(evidence, "distribution")
    status = Status.PASS if with_effect_size and statistic >= SCALED_W else scale.status(p)
    limits = f"p from {scale.warn:g}" + f" or W from {SCALED_W}" * with_effect_size
    measured = f"Shapiro-Wilk W = {statistic:.3f}, p = {p:.2g}{note}; PASS with {limits}"
    if status is Status.PASS:
        return Finding(status, f"The residuals look Gaussian ({measured}).", p)
    remedy = TAKING_LOGS if logged(evidence) else None
    advice = f"Try {remedy}." if remedy else "Look for outlying rows or a missing term."
    message = f"The residuals are not Gaussian ({measured}), so intervals may mislead. {advice}"
    return Finding(status, message, p, remedy=remedy)


DISTRIBUTION = Check(
    "distribution",
    "The classes are balanced, or the residuals Gaussian",
    scaled=lambda evidence: _judge(evidence, scaled=True),
    classic=lambda evidence: _judge(evidence, scaled=False),
    better="higher",
)
