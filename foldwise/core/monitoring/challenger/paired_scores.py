"""Scores two models' predictions of the same rows, with the standard error of the difference."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from foldwise.core.data.frequency_tables import repeat_by_count
from foldwise.core.evidence.champion_comparison import HeadToHead, HeadToHeadMethod
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.losses import (
    floored_log,
    jackknife,
    loss_name,
    metrics_of,
    row_losses,
    std_error,
)
from foldwise.core.families.family import Targets, weights_of
from foldwise.core.models.model import Model
from foldwise.core.monitoring.versions.pair import IncomparableError
from foldwise.core.monitoring.versions.predictions import Predicted
from foldwise.core.tasks.metric_names import OF_FAMILIES, oriented

# As a share of the champion's loss. Rows that move a fit by far more are no bad luck, but faults.
MOST_NOISE_OF_A_FIT = 0.01
USUAL_SHARE_TRAINED_ON = 0.8  # That of five folds, for which the limits of `challenger` are set.


class _PairedScores(NamedTuple):
    """Two models' scores on the same rows."""

    metric: str
    candidate: float
    champion: float
    std_error: float  # Of the difference.


def compare_predictions(
    method: HeadToHeadMethod,
    basis: Evidence,
    candidate: Model,
    ours: Predicted,
    theirs: Predicted,
    rows: np.ndarray,
) -> HeadToHead:
    """Return the paired comparison of the candidate's predictions, `ours`, with the champion's, `theirs`.

    Both are for the sample of `basis`, and `rows` is a mask over it. The score is the metric that the
    `candidate`'s experiment names, if both models have it, and otherwise the loss of the model of `basis`.
    """
    rows = rows & ~np.isnan(np.column_stack([ours.values, theirs.values])).any(axis=1)
    if rows.sum() < 2:
        raise IncomparableError("There are no rows that both models score.")
    targets = basis.sample.outcomes[rows].targets
    sides = [Predicted(side.values[rows], side.cutoffs[rows]) for side in (ours, theirs)]
    clusterings = _clusterings(basis, rows)
    if basis.model.features.has_dealt_cases:
        copied, counts = repeat_by_count(weights_of(targets))
        targets = targets.take(copied)._replace(weight=counts)
        sides = [Predicted(side.values[copied], side.cutoffs[copied]) for side in sides]
        clusterings = [None]
    is_stored_champion = method == "new rows"

    with np.errstate(invalid="ignore", over="ignore"):
        scores = _scores_in_chosen_metric(basis.model, candidate, targets, sides, clusterings)
        if scores is None:
            scores = _mean_losses(basis.model, targets, sides, clusterings)
            if is_stored_champion:
                fit_noise = min(_noise_of_the_fit(basis.by_case), MOST_NOISE_OF_A_FIT * scores.champion)
                scores = scores._replace(std_error=np.hypot(scores.std_error, fit_noise))

    # The rows' noise leaves out that of the folds' own fits, which grows as each learns from fewer rows.
    share_trained_on = 1 - 1 / basis.experiment.folds
    inflation = np.sqrt(max(USUAL_SHARE_TRAINED_ON / share_trained_on, 1))
    return HeadToHead(
        method=method,
        rows=len(targets.y),
        metric=scores.metric,
        candidate=scores.candidate,
        champion=scores.champion,
        std_error=float(scores.std_error * inflation),
        handicap=_handicap(basis, scores.metric, rows) if is_stored_champion else 0.0,
    )


def _clusterings(basis: Evidence, rows: np.ndarray) -> list[np.ndarray | None]:
    """Return each way to cluster the masked rows, as a number for each row. None leaves them independent.

    Errors may be correlated within a fold, which shares a model, and within an entity or a group. So a
    standard error is the largest under any of these.
    """
    sample = basis.sample
    clusterings = [None, sample.fold[rows]]
    if basis.entities is not None:
        clusterings.append(basis.entities[rows])
    group = basis.experiment.group
    if group:
        clusterings.append(pd.factorize(sample.frame[group][rows], use_na_sentinel=False)[0])
    return clusterings


def _scores_in_chosen_metric(
    model: Model,
    candidate: Model,
    targets: Targets,
    sides: Sequence[Predicted],
    clusterings: Sequence[np.ndarray | None],
) -> _PairedScores | None:
    """Return the scores in the candidate's `metric`, with a jackknife standard error.

    The result is None if it names no metric, or one that is undefined for `model` or for these rows.
    """
    metric = candidate.experiment.metric
    if not metric or (metric in OF_FAMILIES and model.family != candidate.family):
        return None
    model = replace(model, experiment=candidate.experiment)
    outputs = [
        floored_log(side.values, targets.y) if model.family.log_link else side.values for side in sides
    ]

    def scores(rows: np.ndarray) -> list[float]:
        return [
            metrics_of(model, targets.take(rows), output[rows], side.cutoffs[rows])[metric]
            for output, side in zip(outputs, sides, strict=True)
        ]

    def difference(rows: np.ndarray) -> float:
        return np.diff(scores(rows))[0]

    n_rows = len(targets.y)
    ours, theirs = scores(np.arange(n_rows))
    noise = np.max([jackknife(difference, n_rows, clusters) for clusters in clusterings])
    if not np.isfinite([ours, theirs, noise]).all():
        return None
    return _PairedScores(metric, ours, theirs, float(noise))


def _mean_losses(
    model: Model, targets: Targets, sides: Sequence[Predicted], clusterings: Sequence[np.ndarray | None]
) -> _PairedScores:
    """Return both sides' means of the model's own loss, with a clustered standard error."""
    ours, theirs = (row_losses(model, targets.y, side.values, targets.weight) for side in sides)
    noise = max(std_error(ours - theirs, clusters) for clusters in clusterings)
    return _PairedScores(loss_name(model), float(ours.mean()), float(theirs.mean()), noise)


def _handicap(evidence: Evidence, metric: str, rows: np.ndarray) -> float:
    """Return how much the score of the masked rows suffers because a fold trains on a part of the table."""
    # Half the gap between training and held-out loss is the cost of estimation, which falls as 1 / n.
    gap = oriented(metric, evidence.metrics.train[metric] - evidence.metrics.cv[metric])
    training_sizes = np.array([fold.n_train for fold in evidence.folds])
    mean_size = training_sizes[evidence.sample.fold[rows] - 1].mean()
    return float(max(gap, 0) / 2 * (1 - mean_size / evidence.n_cases))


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
