"""Scores two models' predictions of the same rows, with the standard error of the difference."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from foldwise.core.evidence.champion_comparison import HeadToHead
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.losses import floored_log, jackknife, loss_name, metrics_of, row_losses, std_error
from foldwise.core.families.family import Targets
from foldwise.core.models.model import Model
from foldwise.core.monitoring.challenger.predictions import Predicted
from foldwise.core.monitoring.versions.pair import IncomparableError
from foldwise.core.tasks.metric_names import OF_FAMILIES, oriented

# As a share of the champion's loss. Rows that move a fit by far more are no bad luck, but faults.
MOST_NOISE_OF_A_FIT = 0.01
USUAL_SHARE_TRAINED_ON = 0.8  # That of five folds, for which the limits of `challenger` are set.


def compare_predictions(
    method: str, basis: Evidence, candidate: Model, ours: Predicted, theirs: Predicted, rows: np.ndarray
) -> HeadToHead:
    """Return the paired comparison of two models' predictions, on the rows of `basis`'s sample in `rows`.

    `rows` is a boolean mask. `ours` is the candidate's predictions and `theirs` the champion's. The
    `candidate`'s experiment may name the metric.
    """
    sample = basis.sample
    model = basis.model
    rows = rows & ~np.isnan(np.column_stack([ours.values, theirs.values])).any(axis=1)
    if rows.sum() < 2:
        raise IncomparableError("There are no rows that both models score.")
    targets = sample.outcomes[rows].targets
    sides = [Predicted(side.values[rows], side.cutoffs[rows]) for side in (ours, theirs)]
    # Errors may be correlated within a fold, which shares a model, and within an entity or a group.
    clusters = [None, sample.fold[rows]]
    if basis.entities is not None:
        clusters.append(basis.entities[rows])
    group = basis.experiment.group
    if group:
        clusters.append(pd.factorize(sample.frame[group][rows], use_na_sentinel=False)[0])
    with np.errstate(invalid="ignore", over="ignore"):
        metric = candidate.experiment.metric
        measured = None
        if metric and (model.family == candidate.family or metric not in OF_FAMILIES):
            measured = _compare_in_metric(
                metric, replace(model, experiment=candidate.experiment), targets, sides, clusters
            )
        if metric is None or measured is None:
            metric = loss_name(model)
            losses = [row_losses(model, targets.y, side.values, targets.weight) for side in sides]
            noise = max(std_error(losses[0] - losses[1], each) for each in clusters)
            if method == "new rows":
                noise = np.hypot(noise, min(_noise_of_the_fit(basis), MOST_NOISE_OF_A_FIT * losses[1].mean()))
            measured = float(losses[0].mean()), float(losses[1].mean()), noise
    our_score, their_score, noise = measured
    # The rows' noise leaves out that of the folds' own fits, which grows as each learns from fewer rows.
    noise *= np.sqrt(max(USUAL_SHARE_TRAINED_ON / (1 - 1 / basis.experiment.folds), 1))
    handicap = 0.0
    if method == "new rows":
        # Half the gap between training and held-out loss is the cost of estimation, which falls as 1 / n.
        gap = oriented(metric, basis.metrics.train[metric] - basis.metrics.cv[metric])
        trained_on = np.array([fold.n_train for fold in basis.folds])[sample.fold[rows] - 1].mean()
        handicap = max(gap, 0) / 2 * (1 - trained_on / basis.data.rows_used)
    return HeadToHead(method, int(rows.sum()), metric, our_score, their_score, float(noise), float(handicap))  # type: ignore[arg-type]


def _noise_of_the_fit(evidence: Evidence) -> float:
    """Return the standard error of the loss that the model owes to being estimated from these rows.

    That loss is half the gap between held-out and training loss. It is uncertain where a few rows of a long
    tail make up most of it, since another sample of the same process may lack such rows.
    """
    model = evidence.model
    sample = evidence.sample
    outcomes = sample.outcomes[sample.scored]
    held_out_losses, training_losses = (
        row_losses(model, outcomes.y, model.family.mean(output), outcomes.prior_weights)
        for output in (sample.output[sample.scored], outcomes.fitted)
    )
    return std_error(held_out_losses - training_losses) / 2


def _compare_in_metric(
    metric: str,
    model: Model,
    targets: Targets,
    sides: Sequence[Predicted],
    clusters: Sequence[np.ndarray | None],
) -> tuple[float, float, float] | None:
    """Return both scores and the jackknife standard error of their difference, or None if undefined.

    The error is the largest under any of the groupings in `clusters`.
    """
    outputs = [
        floored_log(side.values, targets.y) if model.family.log_link else side.values for side in sides
    ]

    def scores(which: np.ndarray) -> list[float]:
        return [
            metrics_of(model, targets.take(which), output[which], side.cutoffs[which])[metric]
            for output, side in zip(outputs, sides, strict=True)
        ]

    count = len(targets.y)
    ours, theirs = scores(np.arange(count))
    noise = np.max([jackknife(lambda which: np.diff(scores(which))[0], count, each) for each in clusters])
    return (ours, theirs, float(noise)) if np.isfinite([ours, theirs, noise]).all() else None
