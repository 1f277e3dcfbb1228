"""Is the model's score good enough?"""

import math

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.wording import metric_name

SCALES = {
    "accuracy": Thresholds(0.80, 0.65),
    "balanced_accuracy": Thresholds(0.80, 0.65),
    "r2": Thresholds(0.80, 0.60),
    "d2_pinball": Thresholds(0.55, 0.35),
    "silhouette": Thresholds(0.40, 0.25),
    "explained_variance": Thresholds(0.80, 0.60),
}
ADVICE = {
    "silhouette": "Try other columns, or --param n_clusters=auto.",
    "explained_variance": "Keep more components with --param n_components=N.",
}


def _judge(evidence: Evidence, metric: str) -> Finding:
    value = evidence.judged_metrics[metric]
    scale = SCALES[metric].set_by(evidence, "performance")
    subject = f"{'Cross-validated' if evidence.task.has_target else 'The'} {metric_name(metric)}"
    if math.isnan(value):
        return Finding(Status.FAIL, f"{subject} is undefined: too few rows differ from each other. Add rows.")
    status, message = scale.status(value), f"{subject} is {value:.3f} ({scale})."
    if status is Status.PASS:
        return Finding(status, message, value)
    message += f" {ADVICE.get(metric, 'Add informative columns, or see other models with foldwise compare.')}"
    if status is Status.WARN or value <= max(evidence.metrics.baseline.get(metric, 0), 0):
        return Finding(status, message, value)
    floor = math.floor(value * 20) / 20
    remedy = f"--threshold performance={min(floor + 0.1, scale.warn):.2f},{max(floor - 0.05, 0):.2f}"
    message += f" Many useful models score less: if this is enough for you, set other limits, as in {remedy}."
    return Finding(status, message, value, remedy=remedy)


PERFORMANCE = Check(
    "performance",
    "The score is high enough",
    scaled=lambda evidence: _judge(evidence, evidence.metrics.judged),
    classic=lambda evidence: _judge(evidence, evidence.metrics.primary),
    better="higher",
)
