"""Is the model's score good enough?"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from foldwise.core.checks.check import Check, Thresholds, has_limits
from foldwise.core.checks.remedy import (
    Remedy,
    additive_model_remedies,
    auto_model_remedies,
    regularization_remedies,
    setting,
)
from foldwise.core.checks.searches.extreme_values import row_filter_remedies
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.tasks import CLUSTERING, DECOMPOSITION
from foldwise.core.tasks.metric_names import LOSSES, oriented
from foldwise.core.wording import metric_name, row_list

SKILL = Thresholds(0.05, 0)
SCALES = {
    "accuracy": Thresholds(0.80, 0.65),
    "balanced_accuracy": Thresholds(0.80, 0.65),
    "r2": Thresholds(0.80, 0.60),
    "d2": Thresholds(0.80, 0.60),
    "d2_pinball": Thresholds(0.55, 0.35),
    "silhouette": Thresholds(0.40, 0.25),
    "explained_variance": Thresholds(0.80, 0.60),
}
MOST_ROWS_BLAMED = 3


def _default_limits(metric: str) -> Thresholds:
    """Return the metric's default limits. Those of a metric that has none let every value pass."""
    return SCALES.get(metric) or Thresholds(oriented(metric, -math.inf), None, metric not in LOSSES)


def _against_limits(evidence: Evidence, metric: str, scale: Thresholds) -> Finding:
    """Judge the metric's value against these limits, or against the user's own."""
    value = evidence.judged_metrics[metric]
    scale = scale.set_by(evidence, "performance")
    subject = f"{'Cross-validated' if evidence.task.has_target else 'The'} {metric_name(metric)}"
    if math.isnan(value):
        return Finding(
            Status.FAIL, f"{subject} cannot be computed, because too few rows have distinct values."
        )
    return Finding(scale.status(value), f"{subject} is {scale.format(value)} ({scale}).", value)


def classic(evidence: Evidence) -> Finding:
    """Judge the task's primary metric, or the experiment's `metric` if there are limits for it."""
    metric = evidence.metrics.primary
    asked = evidence.experiment.metric
    if asked and (asked in SCALES or has_limits(evidence, "performance")):
        metric = asked
    return _against_limits(evidence, metric, _default_limits(metric))


def scaled(evidence: Evidence) -> Finding:
    """Judge the model's skill: the share of the baseline's loss that it removes.

    The value is the judged metric. What counts as good in it is for the user to say, so the user's limits
    apply to that value instead. A model without a target has no skill, and by default only warns of a low
    score.
    """
    metric = evidence.metrics.judged
    skill = evidence.metrics.skill
    value = evidence.judged_metrics[metric]
    if has_limits(evidence, "performance") or math.isnan(value):
        return _against_limits(evidence, metric, _default_limits(metric))
    if skill is None:
        return _against_limits(evidence, metric, replace(_default_limits(metric), fail=None))
    status = SKILL.status(skill)
    message = (
        f"Cross-validated {metric_name(metric)} is {value:.3f}. The skill is {SKILL.format(skill)} "
        f"({SKILL}). "
        f"Skill is the share of the baseline's {metric_name(evidence.model.family.loss_name)} that the model "
        "removes, where the baseline predicts the same for every row."
    )
    rows = _rows_with_most_loss(evidence) if status is Status.FAIL else ()
    if rows:
        message += f" Most of the error comes from {row_list(rows)}, so look there first."
    return Finding(status, message, value, rows=rows)


def _rows_with_most_loss(evidence: Evidence) -> tuple[int, ...]:
    """Return the few rows whose wild predictions make up most of the held-out loss, if any do."""
    sample = evidence.sample
    scored = evidence.sample.scored
    losses = sample.outcomes[scored].losses(evidence.model, sample.output[scored])
    worst = np.argsort(-losses)[: min(MOST_ROWS_BLAMED, len(losses) // 10)]
    enough = np.flatnonzero(np.cumsum(losses[worst]) > losses.sum() / 2)
    return tuple(sample.outcomes.rows[scored][worst[: enough[0] + 1]].tolist()) if len(enough) else ()


def remedies(evidence: Evidence, finding: Finding) -> Iterator[Remedy]:
    if evidence.task is DECOMPOSITION:
        predictor = evidence.model.components
        enough = SCALES["explained_variance"].set_by(evidence, "performance").warn
        count = min(int(np.searchsorted(np.cumsum(predictor.ratios), enough)) + 1, len(predictor.ratios))
        yield setting(evidence, f"keeping {count} components", n_components=count)
    elif evidence.task is CLUSTERING:
        yield setting(evidence, "tuning the number of segments", n_clusters="auto")
    else:
        yield from row_filter_remedies(evidence, finding.rows)
        yield from auto_model_remedies(evidence)
        yield from regularization_remedies(evidence)
        yield from additive_model_remedies(evidence)


PERFORMANCE = Check(
    "performance",
    "The cross-validated score is high enough",
    scaled,
    better=lambda experiment: "lower" if experiment.metric in LOSSES else "higher",
    remedies=remedies,
    fallback_advice="look for more informative columns, or add rows",
    improvements=auto_model_remedies,
)
CLASSIC_PERFORMANCE = replace(PERFORMANCE, rule=classic, improvements=lambda evidence: ())
