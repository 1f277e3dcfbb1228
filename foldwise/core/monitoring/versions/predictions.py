"""Puts two models' predictions into one form, whatever their links, classes and class weights."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.models.model import Model


class Predicted(NamedTuple):
    """A model's predictions in the target's units, or its probabilities with each row's cutoff."""

    values: np.ndarray
    cutoffs: np.ndarray


def comparable_output(
    basis: Evidence, model: Model, output: np.ndarray, counts: np.ndarray | None
) -> np.ndarray:
    """Return a model's output in a form that compares with that of the model of `basis`.

    A regression gives predictions in the target's units, with shape (n_rows,). A classifier gives
    probabilities of that model's classes under its class weights, with shape (n_rows, n_classes).
    `counts` is a confusion matrix, whose row sums give the sizes of the classes.
    """
    if not model.task.has_classes:
        return model.family.mean(output)
    classes = basis.model.features.classes
    weighted = model.family.balanced
    basis_is_weighted = basis.model.family.balanced
    if weighted != basis_is_weighted:
        sizes = np.maximum(np.asarray(counts).sum(axis=1), 1)
        output = output * sizes if weighted else output / sizes
        output = output / output.sum(axis=1, keepdims=True)
    places = pd.Index(model.features.classes).get_indexer(list(classes))
    return np.where(places >= 0, output[:, places], 0.0)


def comparable_predictions(
    basis: Evidence,
    model: Model,
    output: np.ndarray,
    counts: np.ndarray | None,
    cutoffs: np.ndarray | None = None,
) -> Predicted:
    """Return the model's output and each row's cutoff, both converted by `comparable_output`.

    Without `cutoffs`, every row has the model's own.
    """
    if cutoffs is None:
        cutoffs = np.full(len(output), model.cutoff)
    if len(model.features.classes) == 2:
        cutoffs = comparable_output(basis, model, np.column_stack([1 - cutoffs, cutoffs]), counts)[:, 1]
    return Predicted(comparable_output(basis, model, output, counts), cutoffs)


def out_of_fold_predictions(evidence: Evidence) -> Predicted:
    """Return the out-of-fold predictions for the Evidence's own sample."""
    return Predicted(evidence.model.family.mean(evidence.sample.output), evidence.cutoffs)
