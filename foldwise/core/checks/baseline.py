"""Is the model any better than a guess that ignores the features?"""

import math

import numpy as np

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.losses import loss_name
from foldwise.core.finding import Finding, Status
from foldwise.core.wording import amount, listing, metric_name

# The least gain that counts, however many rows prove it: in ROC AUC, or as a share of the guess's loss.
GAIN = Thresholds(0.02, 0.02)
STANDARD_ERRORS = 2
LEAST_RECALL = 0.05


def baseline(evidence: Evidence) -> Finding:
    """The value is the ROC AUC less 0.5, or the share of the guess's loss that the model removes."""
    if not evidence.task.has_target:
        return Finding(Status.SKIP, "There is no target, so there is no guess to beat.")
    gain, noise, measured = _ranking(evidence) if evidence.task.has_classes else _error(evidence)
    if math.isnan(gain):
        return Finding(Status.SKIP, "Too few held-out rows differ from each other to compare with a guess.")
    scale = GAIN.set_by(evidence, "baseline")
    status = scale.status(gain) if gain > noise else Status.FAIL
    limits = f"where a gain of {max(noise, scale.warn):.3f} is needed, given the spread over folds"
    if status is not Status.PASS:
        how = (
            "is worse than"
            if gain < -max(noise, scale.warn)
            else "hardly beats"
            if gain > 0
            else "does not beat"
        )
        message = f"The model {how} a guess: {measured}, {limits}. Add informative columns, or rows."
        return Finding(status, message, gain)
    if evidence.task.has_classes and (missed := _missed_classes(evidence, gain)):
        return missed
    return Finding(status, f"The model beats a guess: {measured}, {limits}.", gain)


def _noise(gains: list[float], least: float, most: float) -> float:
    """A few folds show their spread only roughly, so it is held between what luck alone can give."""
    known = [gain for gain in gains if math.isfinite(gain)]
    spread = np.std(known, ddof=1) / math.sqrt(len(known)) if len(known) > 1 else math.inf
    return float(np.clip(STANDARD_ERRORS * spread, least, most))


def _independent_share(evidence: Evidence) -> float:
    """The rows of a group may all say the same thing."""
    group, frame = evidence.experiment.group, evidence.sample.frame
    return (frame[group].nunique() + frame[group].isna().sum()) / len(frame) if group else 1.0


def _ranking(evidence: Evidence) -> tuple[float, float, str]:
    area = evidence.metrics.cv["roc_auc"]
    sizes = evidence.confusion.sum(axis=1)
    sizes = sizes[sizes > 0]
    # The deviation of the Mann-Whitney statistic when the scores are noise, for the mean over the classes.
    each = (sizes.sum() + 1) / (12 * sizes * np.maximum(sizes.sum() - sizes, 1))
    luck = math.sqrt(each.mean() / max(len(sizes) - 1, 1))
    # Folds train on each other's rows, which makes a cross-validated area vary about 1.3 times as much.
    least, most = 2.7 * luck, 4 * luck / math.sqrt(_independent_share(evidence))
    noise = _noise([fold.metrics["roc_auc"] for fold in evidence.folds], min(least, 0.45), min(most, 0.45))
    return area - 0.5, noise, f"its ROC AUC of {area:.3f} gains {area - 0.5:.3f} on 0.5"


def _error(evidence: Evidence) -> tuple[float, float, str]:
    metric, rows = loss_name(evidence.model), sum(fold.n_test for fold in evidence.folds)

    def gain(model: dict[str, float], guess: dict[str, float]) -> float:
        return 1 - model[metric] / guess[metric] if guess[metric] > 0 else math.nan

    least, most = (1 - math.exp(-luck / rows) for luck in (3, 10 / _independent_share(evidence)))
    noise = _noise([gain(fold.metrics, fold.baseline) for fold in evidence.folds], least, most)
    cv, guess = evidence.metrics.cv, evidence.metrics.baseline
    power, name, constant = (
        (0.5, "pooled RMSE", "mean") if metric == "mse" else (1, "pinball loss", "quantile")
    )
    measured = (
        f"its {name} is {amount(cv[metric] ** power)}, against {amount(guess[metric] ** power)} for the "
        f"plain {constant}. The share of the {metric_name(metric)} that it removes is {gain(cv, guess):.3f}"
    )
    return gain(cv, guess), noise, measured


def _missed_classes(evidence: Evidence, gain: float) -> Finding | None:
    confusion = evidence.confusion
    actual, called, classes = confusion.sum(axis=1), confusion.sum(axis=0), evidence.model.features.classes
    missed = np.flatnonzero(confusion.diagonal() < LEAST_RECALL * actual)
    if not len(missed):
        return None
    labels, target = listing([repr(classes[k]) for k in missed]), (str(evidence.experiment.target),)
    how = (
        f"finds only {confusion.diagonal()[missed].sum():,}" if called[missed].any() else "never predicts any"
    )
    message = (
        f"The model ranks the rows better than chance (ROC AUC {gain + 0.5:.3f}), but {how} of the "
        f"{actual[missed].sum():,} held-out rows of {labels}."
    )
    remedy = None
    if len(classes) == 2 and evidence.experiment.cutoff != "auto":
        remedy = "--cutoff auto"
    elif not evidence.model.params.get("class_weight"):
        remedy = "--param class_weight=balanced"
    status = Status.FAIL if np.count_nonzero(called) == 1 else Status.WARN
    return Finding(status, f"{message} Use {remedy or 'more rows of it'}.", gain, target, remedy=remedy)


BASELINE = Check("baseline", "The model beats a guess that ignores the features", baseline, better="higher")
