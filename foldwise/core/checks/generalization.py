"""Does the model do as well on new rows as on those that it has seen?"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from foldwise.core.checks import performance
from foldwise.core.checks.check import Check, Thresholds, has_limits
from foldwise.core.checks.remedy import Remedy, regularization_remedies, setting
from foldwise.core.checks.searches.column_kinds import shrunken_columns
from foldwise.core.checks.searches.sampling import at_most, mean_baseline_loss, with_shuffled
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.tasks import CLUSTERING, DECOMPOSITION
from foldwise.core.wording import counted, listing, metric_name

GAP = Thresholds(0.15, 0.25, higher_is_better=False)
SMALLEST_CLUSTER = Thresholds(2, 2)
EXPLAINED_VARIANCE = Thresholds(0.80, None)
STANDARD_ERRORS = 2
ROWS_OF_EACH_FOLD = 1_000


def _against_limits(evidence: Evidence, metric: str) -> Finding:
    """Judge the gap between the training and the cross-validated score against the limits alone.

    A clustering is judged on its smallest cluster instead, and a decomposition on the variance that it keeps.
    """
    if evidence.task is CLUSTERING:
        return _smallest_cluster(evidence)
    if evidence.task is DECOMPOSITION:
        value = evidence.metrics.train[metric]
        scale = EXPLAINED_VARIANCE.set_by(evidence, "generalization")
        return Finding(
            scale.status(value),
            f"The share of the variance that the components explain is {scale.format(value)} ({scale}).",
            value,
        )
    train = evidence.metrics.train[metric]
    cv = evidence.metrics.cv[metric]
    gap = abs(train - cv)
    if math.isnan(gap):
        return Finding(Status.SKIP, f"Too few rows have distinct values to measure {metric_name(metric)}.")
    scale = GAP.set_by(evidence, "generalization")
    message = f"{_scores_in_words(evidence, metric)} The gap is {scale.format(gap)} ({scale})."
    return Finding(scale.status(gap), message, gap)


def _scores_in_words(evidence: Evidence, metric: str) -> str:
    """Return a sentence that gives the training and the cross-validated score."""
    train = evidence.metrics.train[metric]
    cv = evidence.metrics.cv[metric]
    return f"The {metric_name(metric)} is {train:.3f} on the training rows and {cv:.3f} on held-out rows."


def classic(evidence: Evidence) -> Finding:
    """Judge the gap in the task's primary metric against the classic limits."""
    return _against_limits(evidence, evidence.metrics.primary)


def scaled(evidence: Evidence) -> Finding:
    """Judge whether the model overfits, allowing for the noise between folds.

    The value is the plain gap between the training and the cross-validated score. The status rests on the gap
    in each fold, which for a regression compares losses on the same rows.
    """
    metrics = evidence.metrics
    metric = evidence.usual_metric
    plain = _against_limits(evidence, metric)
    if has_limits(evidence, "generalization") or evidence.task is CLUSTERING or plain.status is Status.SKIP:
        return plain
    message = _scores_in_words(evidence, metric)
    if evidence.task.has_classes or not evidence.task.has_target:
        gaps = metrics.train[metric] - np.array([f.metrics[metric] for f in evidence.folds])
        gain = metrics.cv[metric] - metrics.baseline.get(metric, -math.inf)
        message += " The gap is"
    else:
        gaps = _loss_gaps(evidence)
        gain = metrics.skill or 0.0
        message += " The gap in loss, as a share of the baseline's loss, is"
    gaps = gaps[~np.isnan(gaps)]
    if not len(gaps):
        return Finding(Status.SKIP, "The folds are too small to be scored separately.", plain.value)
    with np.errstate(invalid="ignore", over="ignore"):
        gap = gaps.mean()
        noise = STANDARD_ERRORS * gaps.std() / math.sqrt(max(len(gaps) - 1, 1))
    status = GAP.status(gap) if gap > noise else Status.PASS
    shrunken = shrunken_columns(evidence) if status is not Status.PASS else []
    if shrunken and GAP.status(_gap_without(evidence, shrunken)) is Status.PASS:
        why = (
            f"It comes from {listing(shrunken)}, where the effect of a rare level or word is learned partly "
            "from the training row itself. That is expected, and does not inflate the cross-validated score"
        )
        return replace(plain, status=Status.PASS, message=f"{message} {gap:.3f}. {why}.")
    # The held-out score is true whatever the gap. The fit is broken when it memorised more than it learned.
    if GAP.status(gap - noise) is not Status.FAIL or gap < gain:
        status = status.at_most(Status.WARN)
    if GAP.warn < gap <= noise:
        message += f" {gap:.3f}, which is within the variation between folds ({noise:.3f})."
    else:
        message += f" {GAP.format(gap)} (WARN above {GAP.warn:g})."
    if status is Status.WARN:
        message += " The model overfits: part of what it learned holds only for the training rows."
    if status is Status.FAIL:
        message += (
            f" The model overfits badly: the gap is above {GAP.fail:g}, and larger than the model's "
            "gain over the baseline."
        )
    return replace(plain, status=status, message=message)


def _loss_gaps(evidence: Evidence) -> np.ndarray:
    """Return each fold's held-out loss less the final model's on the same rows, with shape (n_folds,).

    Each is a share of the baseline's loss. A fold without sampled rows is left out.
    """
    sample = evidence.sample
    model = evidence.model
    held_out, trained = (
        sample.outcomes.losses(model, each) for each in (sample.output, sample.outcomes.fitted)
    )
    gaps = [(held_out - trained)[fold.places].mean() for fold in evidence.folds if len(fold.places)]
    return np.array(gaps) / mean_baseline_loss(evidence)


def _gap_without(evidence: Evidence, columns: list[str]) -> float:
    """Return the gap in loss that is left when these columns are shuffled, and so tell nothing of a row."""
    sample = evidence.sample
    gaps = []
    for fold in evidence.folds:
        places = at_most(ROWS_OF_EACH_FOLD, fold.places, evidence)
        if len(places):
            frame = with_shuffled(columns, sample.frame.iloc[places], evidence)
            outcomes = sample.outcomes[places]
            held_out = outcomes.losses(evidence.model, fold.model.output(frame))
            trained = outcomes.losses(evidence.model, evidence.model.output(frame))
            gaps.append((held_out - trained).mean())
    return float(np.mean(gaps) / mean_baseline_loss(evidence))


def _smallest_cluster(evidence: Evidence) -> Finding:
    """Judge the size of the smallest cluster, which is 0 if fewer were found than were asked for."""
    sizes = np.asarray(evidence.fit.counts)
    smallest = int(sizes.min()) if len(sizes) == evidence.model.params["n_clusters"] else 0
    scale = SMALLEST_CLUSTER.set_by(evidence, "generalization")
    message = f"The smallest cluster has {counted(smallest, 'row')} ({scale})."
    status = scale.status(smallest)
    if status is Status.PASS:
        return Finding(status, message, float(smallest))
    outcomes = evidence.sample.outcomes
    cluster_of_row = outcomes.fitted[:, 1].astype(int)
    rows = outcomes.rows[sizes[cluster_of_row] == smallest][:100]
    message += " So small a cluster usually consists of outliers, so check its rows." if len(rows) else ""
    return Finding(status, message, float(smallest), rows=tuple(rows.tolist()))


def remedies(evidence: Evidence, finding: Finding) -> Iterator[Remedy]:
    if evidence.task is CLUSTERING:
        fewer = int((np.asarray(evidence.fit.counts) >= SMALLEST_CLUSTER.warn).sum())
        if fewer > 1:
            yield setting(evidence, f"asking for {fewer} segments", n_clusters=fewer)
    elif evidence.task is DECOMPOSITION:
        yield from performance.remedies(evidence, finding)
    else:
        yield from regularization_remedies(evidence)


GENERALIZATION = Check(
    "generalization",
    "The model does not overfit its training rows",
    scaled,
    better=lambda experiment: "lower" if experiment.target else "higher",
    remedies=remedies,
    fallback_advice="use fewer columns, or add rows",
)
CLASSIC_GENERALIZATION = replace(GENERALIZATION, rule=classic)
