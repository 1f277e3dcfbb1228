"""Predicting one of two or more classes."""

import re
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from foldwise.core.families.categorical import TINY, brier_scores, log_losses
from foldwise.core.tasks.task import Context, Task

Tally = tuple[np.ndarray, np.ndarray]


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


def ranked(positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct score from the highest, with the positives and the negatives at or above it."""
    order = np.argsort(-scores)
    ends = np.r_[np.flatnonzero(np.diff(scores[order])), len(order) - 1]
    hits = np.cumsum(positive[order])[ends]
    return scores[order][ends], hits, ends + 1 - hits


def areas(positive: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """The area under the ROC curve and the average precision, from one sort: scikit-learn sorts for each."""
    if positive.all() or not positive.any():
        return np.nan, np.nan
    _, hits, false_alarms = ranked(positive, scores)
    recall = np.r_[0, hits / hits[-1]]
    roc = np.trapezoid(recall, np.r_[0, false_alarms / false_alarms[-1]])
    return float(roc), float(np.diff(recall) @ (hits / (hits + false_alarms)))


class Classification(Task):
    name, primary = "classification", "accuracy"
    has_target = has_classes = True

    def tally(self, context: Context, X: np.ndarray, y: np.ndarray, output: np.ndarray) -> Tally:
        return y, output

    def counts(self, context: Context, tallies: Sequence[Tally]) -> np.ndarray:
        """Rows are the actual classes, and columns the predicted ones."""
        y, probabilities = map(np.concatenate, zip(*tallies, strict=True))
        k = probabilities.shape[1]
        return np.bincount(y * k + called(probabilities, context.cutoff), minlength=k * k).reshape(k, k)

    def metrics(self, context: Context, tallies: Sequence[Tally]) -> dict[str, float]:
        """Of the positive class; with more than two classes, the plain mean over those that occur."""
        y, probabilities = map(np.concatenate, zip(*tallies, strict=True))
        confusion = self.counts(context, tallies)
        right, actual, predicted = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
        present = np.flatnonzero(actual)
        judged = np.array([1]) if len(actual) == 2 else present
        roc_auc, pr_auc = np.mean([areas(y == k, probabilities[:, k]) for k in judged], axis=0)
        with np.errstate(invalid="ignore"):
            metrics = {
                "accuracy": right.sum() / len(y),
                "balanced_accuracy": (right / actual)[present].mean() if len(present) > 1 else np.nan,
                "precision": (right / np.maximum(predicted, 1))[judged].mean(),
                "recall": (right / actual)[judged].mean(),
                "f1": (2 * right / (actual + predicted))[judged].mean(),
                "roc_auc": roc_auc,
                "pr_auc": pr_auc,
                "log_loss": log_losses(y, probabilities).mean(),
                "brier": brier_scores(y, probabilities).mean(),
            }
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
        own, before = output[np.arange(len(y)), y], np.arange(output.shape[1]) < y[:, None]
        if output.shape[1] > 2:  # From the least likely class up, so that a surprise lies in a tail.
            before = (output < own[:, None]) | (before & (output == own[:, None]))
        return ndtri(np.clip((output * before).sum(axis=1) + own * random.random(len(y)), TINY, 1 - TINY))
