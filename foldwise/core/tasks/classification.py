"""Predicting one of two or more classes."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri

from foldwise.core.experiment import Costs
from foldwise.core.families.categorical import TINY, brier_scores, log_losses
from foldwise.core.families.family import Observed, weighted_sum
from foldwise.core.tasks.task import Context, Task


class Tally(NamedTuple):
    rows: np.ndarray  # The confusion matrix, in rows.
    confusion: np.ndarray  # The same, in total weight.
    log_loss: float
    brier: float
    # Only the areas under the curves need the rows themselves.
    y: np.ndarray
    weight: np.ndarray | None
    probabilities: np.ndarray  # Of two classes, only the positive one's.


def called(probabilities: np.ndarray, cutoff: float | np.ndarray) -> np.ndarray:
    """The class that each row is given."""
    if probabilities.shape[1] == 2:
        return (probabilities[:, 1] >= cutoff).astype(np.intp)
    return probabilities.argmax(axis=1)


def labels(classes: Sequence[str]) -> np.ndarray:
    """The classes as the table held them: whole numbers and truth values do not come back as text."""
    if all(re.fullmatch(r"0|-?[1-9]\d{0,14}", label) for label in classes):
        return np.array([int(label) for label in classes])
    if set(classes) == {"False", "True"}:
        return np.array([label == "True" for label in classes])
    return np.array(classes, dtype=object)


def ranked(
    positive: np.ndarray, scores: np.ndarray, weight: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct score from the highest, with the positives and the negatives at or above it."""
    order = np.argsort(-scores)
    ends = np.r_[np.flatnonzero(np.diff(scores[order])), len(order) - 1]
    sides = (side if weight is None else side * weight for side in (positive == 1, positive != 1))
    hits, false_alarms = (np.cumsum(side[order])[ends] for side in sides)
    return scores[order][ends], hits, false_alarms


def cheapest_cutoff(scores: np.ndarray, hits: np.ndarray, false_alarms: np.ndarray, costs: Costs) -> float:
    """Takes `ranked`'s output. The cutoff lies between two scores, or past them all to flag none or all."""
    best = np.argmin(costs.of(np.r_[0, false_alarms], hits[-1] - np.r_[0, hits]))
    bounds = np.r_[1, scores, 0]
    return float(np.clip((bounds[best] + bounds[best + 1]) / 2, 1e-12, 1 - 1e-12))


def areas(positive: np.ndarray, scores: np.ndarray, weight: np.ndarray | None = None) -> tuple[float, float]:
    """The area under the ROC curve and the average precision.

    Each class is sorted once and on its own, in a fraction of the time and memory of scikit-learn's two.
    """
    if positive.all() or not positive.any():
        return np.nan, np.nan
    ours, theirs = (
        _Sorted(scores[side], None if weight is None else weight[side]) for side in (positive, ~positive)
    )
    below = theirs.below(ours.scores, "left")
    beaten = np.average(below + theirs.below(ours.scores, "right"), weights=ours.weight) / 2
    hits = ours.total - ours.below(ours.scores, "left")
    precision = np.average(hits / (hits + theirs.total - below), weights=ours.weight)
    return float(beaten / theirs.total), float(precision)


class _Sorted:
    def __init__(self, scores: np.ndarray, weight: np.ndarray | None) -> None:
        self.scores = scores
        self.weight = weight
        self.total = len(scores)
        if weight is not None:
            self.weight = weight[np.argsort(scores)]
            self._running = np.r_[0, np.cumsum(self.weight)]
            self.total = self._running[-1]
        scores.sort()

    def below(self, scores: np.ndarray, side: Literal["left", "right"]) -> np.ndarray:
        """The weight under each of these scores; from the right, at or under it."""
        places = np.searchsorted(self.scores, scores, side)
        return places if self.weight is None else self._running[places]


class Classification(Task):
    name = "classification"
    primary = "accuracy"
    has_target = has_classes = True

    def tally(self, context: Context, X: np.ndarray, rows: Observed, output: np.ndarray) -> Tally:
        y = rows.y
        weight = rows.weight
        k = output.shape[1]
        cells = y * k + called(output, context.cutoff)
        counts, confusion = (np.bincount(cells, each, k * k).reshape(k, k) for each in (None, weight))
        log_loss, brier = (weighted_sum(losses(y, output), weight) for losses in (log_losses, brier_scores))
        # Copies, which do not keep the whole of a batch in memory.
        kept = (
            y.astype(np.int8),
            None if weight is None else weight.copy(),
            np.array(output[:, int(k == 2) :]),
        )
        return Tally(counts, confusion, log_loss, brier, *kept)

    def counts(self, context: Context, tallies: Sequence[Tally]) -> np.ndarray:
        """Rows are the actual classes, and columns the predicted ones."""
        return np.sum([tally.rows for tally in tallies], axis=0)

    def metrics(self, context: Context, tallies: Sequence[Tally]) -> dict[str, float]:
        """Of the positive class; with more than two classes, the plain mean over those that occur."""
        _, confusions, log_loss, brier, ys, weights, probabilities = zip(*tallies, strict=True)
        confusion = np.sum(confusions, axis=0)
        y = np.concatenate(ys)
        weight = None if weights[0] is None else np.concatenate(weights)
        right = confusion.diagonal()
        actual = confusion.sum(axis=1)
        predicted = confusion.sum(axis=0)
        present = np.flatnonzero(actual)
        total = actual.sum()
        judged = np.array([1]) if len(actual) == 2 else present
        scores = (np.concatenate([each[:, k - len(actual)] for each in probabilities]) for k in judged)
        roc_auc, pr_auc = np.mean(
            [areas(y == k, each, weight) for k, each in zip(judged, scores, strict=True)], 0
        )
        with np.errstate(invalid="ignore"):
            metrics = {
                "accuracy": right.sum() / total,
                "balanced_accuracy": (right / actual)[present].mean() if len(present) > 1 else np.nan,
                "precision": (right / np.where(predicted > 0, predicted, 1))[judged].mean(),
                "recall": (right / actual)[judged].mean(),
                "f1": (2 * right / (actual + predicted))[judged].mean(),
                "roc_auc": roc_auc,
                "pr_auc": pr_auc,
                "log_loss": sum(log_loss) / total,
                "brier": sum(brier) / total,
            }
        if context.costs:
            metrics["cost"] = context.costs.of(confusion[0, 1], confusion[1, 0]) / total
        return {name: float(value) for name, value in metrics.items()}

    def predictions(self, context: Context, output: np.ndarray) -> dict[str, np.ndarray]:
        classes = context.features.classes
        prediction = {"prediction": labels(classes)[called(output, context.cutoff)]}
        if len(classes) == 2:
            return prediction | {"probability": output[:, 1]}
        return prediction | {f"probability_{label}": output[:, k] for k, label in enumerate(classes)}

    def gaussian_residuals(
        self, y: np.ndarray, output: np.ndarray, residuals: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """Randomized quantile residuals (Dunn and Smyth, 1996)."""
        own = output[np.arange(len(y)), y]
        before = np.arange(output.shape[1]) < y[:, None]
        if output.shape[1] > 2:  # From the least likely class up, so that a surprise lies in a tail.
            before = (output < own[:, None]) | (before & (output == own[:, None]))
        return ndtri(np.clip((output * before).sum(axis=1) + own * random.random(len(y)), TINY, 1 - TINY))
