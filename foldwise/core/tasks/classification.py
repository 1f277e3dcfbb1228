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


class ClassificationTally(NamedTuple):
    """The summary of one batch of rows from which the classification metrics are computed."""

    rows: np.ndarray  # The confusion matrix, as counts of rows.
    confusion: np.ndarray  # The confusion matrix, as sums of weights.
    log_loss: float
    brier: float
    # Only the areas under the curves need the rows themselves.
    y: np.ndarray
    weight: np.ndarray | None
    probabilities: np.ndarray  # With two classes, only the positive class's column is kept.


def predict_classes(probabilities: np.ndarray, cutoff: float | np.ndarray) -> np.ndarray:
    """Return the index of each row's predicted class, given probabilities of shape (n_rows, n_classes).

    With two classes, a row is positive at or above `cutoff`. With more, it gets the likeliest class.
    """
    if probabilities.shape[1] == 2:
        return (probabilities[:, 1] >= cutoff).astype(np.intp)
    return probabilities.argmax(axis=1)


def labels(classes: Sequence[str]) -> np.ndarray:
    """Return the class labels in the table's own type, so that integers and booleans are not text."""
    if all(re.fullmatch(r"0|-?[1-9]\d{0,14}", label) for label in classes):
        return np.array([int(label) for label in classes])
    if set(classes) == {"False", "True"}:
        return np.array([label == "True" for label in classes])
    return np.array(classes, dtype=object)


def counts_by_cutoff(
    positive: np.ndarray, scores: np.ndarray, weight: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct scores, descending, and the true and false positives at each as a cutoff.

    The arguments have shape (n_rows,), and the three results (n_distinct_scores,). A row counts, with its
    weight, if its score is at or above the cutoff.
    """
    order = np.argsort(-scores)
    ends = np.r_[np.flatnonzero(np.diff(scores[order])), len(order) - 1]
    sides = (side if weight is None else side * weight for side in (positive == 1, positive != 1))
    true_positives, false_positives = (np.cumsum(side[order])[ends] for side in sides)
    return scores[order][ends], true_positives, false_positives


def cheapest_cutoff(
    scores: np.ndarray, true_positives: np.ndarray, false_positives: np.ndarray, costs: Costs
) -> float:
    """Return the cutoff with the least total cost, given the three arrays that `counts_by_cutoff` returns.

    It lies midway between two scores, or beyond all of them if it is cheapest to flag no row or every row.
    """
    total_costs = costs.of(np.r_[0, false_positives], true_positives[-1] - np.r_[0, true_positives])
    best = np.argmin(total_costs)
    bounds = np.r_[1, scores, 0]
    return float(np.clip((bounds[best] + bounds[best + 1]) / 2, 1e-12, 1 - 1e-12))


def auc_and_average_precision(
    positive: np.ndarray, scores: np.ndarray, weight: np.ndarray | None = None
) -> tuple[float, float]:
    """Return the area under the ROC curve and the average precision, or NaNs if only one class occurs.

    `positive` is a boolean mask, and all arguments have shape (n_rows,). Each class is sorted once and on its
    own, which takes a fraction of the time and memory of scikit-learn's two functions.
    """
    if positive.all() or not positive.any():
        return np.nan, np.nan
    positives, negatives = (
        _Sorted(scores[side], None if weight is None else weight[side]) for side in (positive, ~positive)
    )
    negatives_below = negatives.below(positives.scores, "left")
    negatives_outranked = (
        np.average(negatives_below + negatives.below(positives.scores, "right"), weights=positives.weight) / 2
    )
    true_positives = positives.total - positives.below(positives.scores, "left")
    precision = np.average(
        true_positives / (true_positives + negatives.total - negatives_below), weights=positives.weight
    )
    return float(negatives_outranked / negatives.total), float(precision)


class _Sorted:
    """The scores of one class, which it sorts in place, with their cumulative weights."""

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
        """Return the total weight below each of `scores`. With side="right", ties count as below."""
        places = np.searchsorted(self.scores, scores, side)
        return places if self.weight is None else self._running[places]


class Classification(Task):
    """The task of predicting a class. The output holds probabilities, with shape (n_rows, n_classes)."""

    name = "classification"
    primary = "accuracy"
    has_target = has_classes = True

    def tally(
        self, context: Context, X: np.ndarray, rows: Observed, output: np.ndarray
    ) -> ClassificationTally:
        y = rows.y
        weight = rows.weight
        k = output.shape[1]
        cells = y * k + predict_classes(output, context.cutoff)
        counts, confusion = (np.bincount(cells, each, k * k).reshape(k, k) for each in (None, weight))
        log_loss, brier = (weighted_sum(losses(y, output), weight) for losses in (log_losses, brier_scores))
        # These are copies, because a view would keep the whole batch in memory.
        kept = (
            y.astype(np.int8),
            None if weight is None else weight.copy(),
            np.array(output[:, int(k == 2) :]),
        )
        return ClassificationTally(counts, confusion, log_loss, brier, *kept)

    def counts(self, context: Context, tallies: Sequence[ClassificationTally]) -> np.ndarray:
        """Return the confusion matrix, with a row for each actual class and a column for each prediction."""
        if context.features.has_dealt_cases:
            return np.rint(np.sum([tally.confusion for tally in tallies], axis=0)).astype(np.int64)
        return np.sum([tally.rows for tally in tallies], axis=0)

    def metrics(self, context: Context, tallies: Sequence[ClassificationTally]) -> dict[str, float]:
        """Return the classification metrics.

        Precision, recall, F1 and the areas are those of the positive class. With more than two classes, they
        are unweighted means over the classes that occur.
        """
        _, confusions, log_loss, brier, ys, weights, probabilities = zip(*tallies, strict=True)
        confusion = np.sum(confusions, axis=0)
        y = np.concatenate(ys)
        weight = None if weights[0] is None else np.concatenate(weights)
        correct = confusion.diagonal()
        actual = confusion.sum(axis=1)
        predicted = confusion.sum(axis=0)
        present = np.flatnonzero(actual)
        total = actual.sum()
        averaged_classes = np.array([1]) if len(actual) == 2 else present
        scores = (
            np.concatenate([each[:, k - len(actual)] for each in probabilities]) for k in averaged_classes
        )
        roc_auc, pr_auc = np.mean(
            [
                auc_and_average_precision(y == k, each, weight)
                for k, each in zip(averaged_classes, scores, strict=True)
            ],
            0,
        )
        with np.errstate(invalid="ignore"):
            metrics = {
                "accuracy": correct.sum() / total,
                "balanced_accuracy": (correct / actual)[present].mean() if len(present) > 1 else np.nan,
                "precision": (correct / np.where(predicted > 0, predicted, 1))[averaged_classes].mean(),
                "recall": (correct / actual)[averaged_classes].mean(),
                "f1": (2 * correct / (actual + predicted))[averaged_classes].mean(),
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
        prediction = {"prediction": labels(classes)[predict_classes(output, context.cutoff)]}
        if len(classes) == 2:
            return prediction | {"probability": output[:, 1]}
        return prediction | {f"probability_{label}": output[:, k] for k, label in enumerate(classes)}

    def gaussian_residuals(
        self, y: np.ndarray, output: np.ndarray, residuals: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """Return randomized quantile residuals (Dunn and Smyth, 1996)."""
        of_actual_class = output[np.arange(len(y)), y]
        before = np.arange(output.shape[1]) < y[:, None]
        if output.shape[1] > 2:  # Order the classes by probability, so that an unlikely one lies in a tail.
            before = (output < of_actual_class[:, None]) | (before & (output == of_actual_class[:, None]))
        mass_before = (output * before).sum(axis=1)
        return ndtri(np.clip(mass_before + of_actual_class * random.random(len(y)), TINY, 1 - TINY))
