"""Does the model do as well on new rows as on those that it has seen?"""

import math

import numpy as np

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.tasks import CLUSTERING, DECOMPOSITION
from foldwise.core.wording import counted, metric_name

GAP = Thresholds(0.15, 0.25, higher_is_better=False)
SMALLEST_CLUSTER = Thresholds(2, 2)
EXPLAINED_VARIANCE = Thresholds(0.80, None)


def _judge(evidence: Evidence, metric: str) -> Finding:
    if evidence.task is CLUSTERING:
        return _smallest_cluster(evidence)
    if evidence.task is DECOMPOSITION:
        return _explained_variance(evidence)
    train, cv = evidence.metrics.train[metric], evidence.metrics.cv[metric]
    if math.isnan(gap := abs(train - cv)):
        return Finding(Status.SKIP, f"Too few rows differ from each other to measure {metric_name(metric)}.")
    scale = GAP.set_by(evidence, "generalization")
    message = (
        f"The {metric_name(metric)} is {train:.3f} on the training rows and {cv:.3f} cross-validated, "
        f"a gap of {gap:.3f} ({scale})."
    )
    if (status := scale.status(gap)) is not Status.PASS:
        worst = min(evidence.folds, key=lambda fold: fold.metrics[metric])
        if metric not in evidence.metrics.pooled and cv - worst.metrics[metric] > scale.warn:
            message += f" Fold {worst.k} alone scores {worst.metrics[metric]:.3f}, on {worst.n_test:,} rows."
        message += " Use a simpler model, a stronger penalty or fewer columns, or add rows."
    return Finding(status, message, gap)


def _smallest_cluster(evidence: Evidence) -> Finding:
    sizes = np.asarray(evidence.counts)
    smallest = int(sizes.min()) if len(sizes) == evidence.model.params["n_clusters"] else 0
    scale = SMALLEST_CLUSTER.set_by(evidence, "generalization")
    message = f"The smallest cluster has {counted(smallest, 'row')} ({scale})."
    if (status := scale.status(smallest)) is Status.PASS:
        return Finding(status, message, float(smallest))
    outcomes = evidence.sample.outcomes
    rows = outcomes.rows[sizes[outcomes.fitted[:, 1].astype(int)] == smallest][:100]
    message += " Lower n_clusters, or look at the rows that stand apart."
    return Finding(status, message, float(smallest), rows=tuple(rows.tolist()))


def _explained_variance(evidence: Evidence) -> Finding:
    value = evidence.metrics.train["explained_variance"]
    scale = EXPLAINED_VARIANCE.set_by(evidence, "generalization")
    message = f"The components keep {value:.3f} of the variance ({scale})."
    if (status := scale.status(value)) is not Status.PASS:
        message += " Keep more with --param n_components=N."
    return Finding(status, message, value)


GENERALIZATION = Check(
    "generalization",
    "The score holds on rows that the model has not seen",
    scaled=lambda evidence: _judge(evidence, evidence.metrics.judged),
    classic=lambda evidence: _judge(evidence, evidence.metrics.primary),
    better="either",
)
