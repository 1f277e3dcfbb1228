"""Is the model any better than a baseline that ignores the features?"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from foldwise.core.checks.check import Check, Thresholds, has_limits
from foldwise.core.checks.remedy import (
    Remedy,
    auto_model_remedies,
    lag_remedies,
    regularization_remedies,
    setting,
)
from foldwise.core.checks.searches.naive import best_naive
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.losses import loss_name, std_error
from foldwise.core.finding import Finding, Status
from foldwise.core.wording import amount, counted, distinct_texts, listing, metric_name

# The least gain that counts, however many rows prove it: in ROC AUC, and as a share of the baseline's loss.
# A real gain that is merely small is for `performance` to point out.
AREA_GAINED = Thresholds(0.02, 0.02)
LOSS_REMOVED = Thresholds(0.005, 0.005)
STANDARD_ERRORS = 2
LEAST_RECALL = 0.05


class _Gain(NamedTuple):
    """How much better the model is than the baseline."""

    value: float  # What the finding reports.
    judged: float  # What is compared with the limits.
    margin_of_error: float
    scores: str  # A sentence that gives the model's score and the baseline's.
    name: str  # What the judged gain is called, to start a sentence.


def baseline(evidence: Evidence) -> Finding:
    """Judge whether the model beats a constant prediction by more than the noise between folds.

    The value is the ROC AUC less 0.5, or the share of the baseline's loss that the model removes.
    """
    if not evidence.task.has_target:
        return Finding(Status.SKIP, "There is no target, so there is no baseline to compare with.")
    value, gain, noise, scores, gain_name = (
        _gain_in_auc(evidence) if evidence.task.has_classes else _gain_in_loss(evidence)
    )
    if math.isnan(gain):
        return Finding(Status.SKIP, "Too few held-out rows have distinct values to compare with a baseline.")
    scale = (AREA_GAINED if evidence.task.has_classes else LOSS_REMOVED).set_by(evidence, "baseline")
    status = scale.status(gain) if gain > noise else Status.FAIL
    needed = max(noise, scale.warn)
    shown_gain, shown_needed = distinct_texts(gain, needed)
    measured = (
        f"{scores} {gain_name} is {shown_gain}. It must be at least {shown_needed}, which allows for the "
        "variation between folds."
    )
    if status is not Status.PASS:
        how = "barely beats" if gain > 0 else "does not beat"
        if gain < -needed:
            how = "is worse than"
        return Finding(status, f"The model {how} the baseline. {measured}{_cause_in_counts(evidence)}", value)
    missed = _missed_classes(evidence, gain) if evidence.task.has_classes else None
    if missed:
        return missed
    naive = best_naive(evidence)
    if naive and naive.wins:
        message = (
            f"The model beats the mean, but simply repeating the value from {counted(naive.lag, 'period')} "
            f"earlier does better. That has an RMSE of {amount(naive.rmse)}, and the model has "
            f"{amount(naive.model_rmse)}."
        )
        return Finding(Status.WARN, message, value)
    return Finding(status, f"The model beats the baseline. {measured}", value)


def _cause_in_counts(evidence: Evidence) -> str:
    """Return sentences, after a space, on why a frequency table may score below its cases, or else ""."""
    features = evidence.model.features
    if features.is_frequency_table and not features.has_dealt_cases:
        return (
            " Each fold holds out whole combinations of this frequency table, whose levels its model may "
            "never have seen. To score new cases of known combinations, give a row for each case."
        )
    return ""


def _margin_of_error(gains: list[float], least: float, most: float) -> float:
    """Return the margin of error of the folds' mean gain, clipped to between `least` and `most`.

    A few folds show their spread only roughly, so it is held within the range that chance alone can give.
    """
    known = [gain for gain in gains if math.isfinite(gain)]
    spread = std_error(np.array(known)) if len(known) > 1 else math.inf
    return float(np.clip(STANDARD_ERRORS * spread, least, most))


def _independent_share(evidence: Evidence) -> float:
    """Return the number of entities or groups per sampled row, or 1 if there are none.

    The rows of a group or of an entity may all say the same thing, and then count as one.
    """
    if evidence.entities is not None:
        return float((evidence.entities.max() + 1) / len(evidence.entities))
    group = evidence.experiment.group
    frame = evidence.sample.frame
    return (frame[group].nunique() + frame[group].isna().sum()) / len(frame) if group else 1.0


def _gain_in_auc(evidence: Evidence) -> _Gain:
    """Return a classifier's gain in ROC AUC over ranking the rows at random."""
    auc = evidence.metrics.cv["roc_auc"]
    sizes = evidence.confusion.sum(axis=1)
    sizes = sizes[sizes > 0].astype(np.float64)
    # The deviation of the Mann-Whitney statistic when the scores are noise, for the mean over the classes.
    null_variances = (sizes.sum() + 1) / (12 * sizes * np.maximum(sizes.sum() - sizes, 1))
    null_deviation = math.sqrt(null_variances.mean() / max(len(sizes) - 1, 1))
    # Folds train on each other's rows, which makes a cross-validated area vary about 1.3 times as much.
    least = 2.7 * null_deviation
    most = 4 * null_deviation / math.sqrt(_independent_share(evidence))
    fold_aucs = [fold.metrics["roc_auc"] for fold in evidence.folds]
    noise = _margin_of_error(fold_aucs, min(least, 0.45), min(most, 0.45))
    scores = f"Its ROC AUC is {auc:.3f}, and ranking the rows at random gives 0.5."
    return _Gain(auc - 0.5, auc - 0.5, noise, scores, "The gain")


def _gain_in_loss(evidence: Evidence) -> _Gain:
    """Return the share of a constant prediction's loss that a regression removes."""
    metric = loss_name(evidence.model)
    rows = sum(fold.n_test for fold in evidence.folds)
    cv = evidence.metrics.cv[metric]
    baseline_loss = evidence.metrics.baseline[metric]
    gain = 1 - cv / baseline_loss if baseline_loss > 0 else math.nan
    # With p useless terms, the rows times the skill is about chi-squared less 2p, which passes 3 in under
    # 3% of tables and 5 in about 1%, whatever p is.
    least, most = (1 - math.exp(-luck / rows) for luck in (3, 5 / _independent_share(evidence)))
    fold_skills = [1 - (f.loss or 0.0) / (f.baseline_loss or math.nan) for f in evidence.folds]
    noise = _margin_of_error(fold_skills, least, most)
    shown = "rmse" if metric == "mse" else metric
    model_score, baseline_score = (
        amount(scores[shown]) for scores in (evidence.metrics.cv, evidence.metrics.baseline)
    )
    constant = (
        "quantile" if evidence.model.family.quantile else "rate" if evidence.experiment.exposure else "mean"
    )
    skill = gain if evidence.metrics.skill is None else evidence.metrics.skill
    scores = (
        f"Its {metric_name(shown)} is {model_score}, and always predicting the overall {constant} gives "
        f"{baseline_score}."
    )
    # A robust or logged fit aims at the middle of a skewed target, and is no worse for missing its mean.
    judged = gain if has_limits(evidence, "baseline") else skill
    return _Gain(gain, judged, noise, scores, "The share of the baseline's loss that it removes")


def _missed_classes(evidence: Evidence, gain: float) -> Finding | None:
    """Return a WARN if the model ranks well but has next to no recall for some class, or else None."""
    confusion = evidence.confusion
    actual = confusion.sum(axis=1)
    predicted = confusion.sum(axis=0)
    classes = evidence.model.features.classes
    missed = np.flatnonzero(confusion.diagonal() < LEAST_RECALL * actual)
    # Among many classes a small one is seldom the likeliest, and its probability still serves.
    if not len(missed) or (len(classes) > 2 and np.count_nonzero(predicted) > 1):
        return None
    labels = listing([repr(classes[k]) for k in missed])
    target = (str(evidence.experiment.target),)
    found = f"only {confusion.diagonal()[missed].sum():,}" if predicted[missed].any() else "none"
    message = (
        f"The model ranks the rows better than chance (ROC AUC {gain + 0.5:.3f}), but its recall of {labels} "
        f"is under {LEAST_RECALL:.0%}. It correctly predicts {found} of the {actual[missed].sum():,} such "
        "held-out rows."
    )
    return Finding(Status.WARN, message, gain, target)


def remedies(evidence: Evidence, finding: Finding) -> Iterator[Remedy]:
    """Yield a cutoff or weights for a missed class, a lag if a naive forecast wins, or else other models."""
    naive = best_naive(evidence)
    if finding.columns:
        if len(evidence.model.features.classes) == 2:
            yield Remedy("tuning the probability cutoff", {"cutoff": "auto"}, metric="recall")
        weighted = setting(evidence, "giving each class the same weight", class_weight="balanced")
        yield replace(weighted, metric="balanced_accuracy")
    elif naive and naive.wins:
        yield from lag_remedies(evidence, naive.lag)
    else:
        yield from auto_model_remedies(evidence)
        yield from regularization_remedies(evidence)


BASELINE = Check(
    "baseline",
    "The model beats a baseline that ignores the features",
    baseline,
    better="higher",
    remedies=remedies,
    fallback_advice="look for more informative columns, or add rows",
)
