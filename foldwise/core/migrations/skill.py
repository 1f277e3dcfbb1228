"""Gives a skill to Evidence that was stored before skill was measured.

The losses are written out here, and not taken from the families, so that they stay those of the ten
models with a target that existed then. None of those took weights or an exposure.
"""

import numpy as np

from foldwise.core.migrations.stored import Document, StoredRecord

# The loss that each model was fitted for, by the name of its metric. The others are least squares.
LOSSES = {"huber": "mae", "ransac": "mae", "quantile": "pinball", "logistic": "log_loss", "tree": "brier"}


def measure_skill(record: StoredRecord) -> None:
    """Give each fold its `loss` and `baseline_loss`, and the metrics their `skill`.

    Some losses need every row. Where the Evidence holds only a sample, such a skill stays unmeasured.
    """
    for evidence in record.each("Evidence"):
        has_target = evidence["sample"]["held_out"] is not None
        if not has_target or "skill" in evidence["metrics"]:
            continue
        params = evidence["model"]["params"]
        loss_name = LOSSES.get(evidence["model"]["experiment"]["model"], "mse")
        # A stored metric can stand for the loss only if the loss is like it: in the target's units, with
        # every row counted alike, and with the mean as its baseline.
        loss_is_a_metric = not (
            params.get("target_transform") or params.get("class_weight") or loss_name == "mae"
        )
        has_every_row = len(record.array(evidence["sample"]["fold"])) == evidence["rows_used"]
        if not (loss_is_a_metric or has_every_row):
            continue
        folds = evidence["folds"]
        for fold in folds:
            if loss_is_a_metric:
                losses = fold["metrics"][loss_name], fold["baseline"][loss_name]
            elif params.get("class_weight"):
                losses = _balanced_losses(record, evidence, fold, loss_name)
            else:
                losses = _regression_losses(record, evidence, fold, loss_name)
            fold["loss"], fold["baseline_loss"] = losses
        loss = sum(fold["loss"] for fold in folds)
        baseline_loss = sum(fold["baseline_loss"] for fold in folds)
        evidence["metrics"]["skill"] = 1 - loss / baseline_loss if baseline_loss > 0 else np.nan


def _balanced_losses(
    record: StoredRecord, evidence: Document, fold: Document, loss_name: str
) -> tuple[float, float]:
    """Return the held-out losses of the model and of even odds, where every class counts the same."""
    y = record.array(evidence["sample"]["outcomes"]["y"])[record.array(fold["places"])].astype(np.intp)
    probabilities = record.array(fold["output"])
    was_trained_on = record.array(fold["baseline_output"]) > 0
    even_odds = np.broadcast_to(was_trained_on / was_trained_on.sum(), probabilities.shape)
    actual = np.eye(probabilities.shape[1])[y]

    def mean_loss(output: np.ndarray) -> float:
        if loss_name == "log_loss":
            losses = -np.log(np.maximum((output * actual).sum(axis=1), np.finfo(np.float64).eps))
        else:
            losses = np.square(output - actual).sum(axis=1) / (2 if output.shape[1] == 2 else 1)
        return float(np.mean([losses[y == label].mean() for label in np.unique(y)]))

    return mean_loss(probabilities), mean_loss(even_odds)


def _regression_losses(
    record: StoredRecord, evidence: Document, fold: Document, loss_name: str
) -> tuple[float, float]:
    """Return the held-out losses of the model and of the training rows' best constant."""
    params = evidence["model"]["params"]
    quantile = params.get("quantile", 0.5)
    y = record.array(evidence["sample"]["outcomes"]["y"])
    response = np.log(y) if params.get("target_transform") else y
    training = response[_training_rows(record, evidence, fold)]
    held_out = response[record.array(fold["places"])]
    if loss_name == "mse":
        constant = training.mean()
    else:
        constant = np.quantile(training, quantile, method="averaged_inverted_cdf")

    def mean_loss(errors: np.ndarray) -> float:
        if loss_name == "mse":
            return float(np.square(errors).mean())
        if loss_name == "mae":
            return float(np.abs(errors).mean())
        return float(np.maximum(quantile * errors, (quantile - 1) * errors).mean())

    return mean_loss(held_out - record.array(fold["output"])), mean_loss(held_out - constant)


def _training_rows(record: StoredRecord, evidence: Document, fold: Document) -> np.ndarray:
    """Return the places in the sample of the fold's training rows."""
    sample = evidence["sample"]
    time = evidence["model"]["experiment"]["time"]
    if time is None:
        return np.flatnonzero(record.array(sample["fold"]) != fold["k"])
    earliest_first = np.argsort(record.frame(sample["frame"])[time].to_numpy(), kind="stable")
    return earliest_first[: fold["n_train"]]
