"""Is this model at least as good as the champion?"""

import math

import numpy as np
from scipy.special import stdtrit

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.evidence.champion_comparison import ChampionComparison, HeadToHead, Migration
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.tasks.metric_names import LOSSES, shortfall
from foldwise.core.wording import amount, counted, listing, metric_name

# How much more loss than the champion's, as a share of it, is too little to refuse a model for.
EXCESS = Thresholds(0.02, 0.02, higher_is_better=False)
CONFIDENCE = 0.999
# The share of the rows that may change their segment. No answer is the right one, so by default none FAILs.
MOVED = Thresholds(0.1, None, higher_is_better=False)
# Between two nearly perfect models, a large ratio of losses means nothing.
LEAST_BRIER = 1e-3
LEAST_SHARE_OF_BASELINE = 1e-9
# Beside a change in the kind of model, a dropped column is named only if it had this share of the importance.
LEAST_SHARE_TO_BLAME = 0.02
LEARNING_KEYS = ("params", "estimator", "code_digests", "missing", "weight", "exposure")
WHERE = {
    "new rows": "that the champion never saw",
    "refit": "with the champion's experiment refitted on these folds",
    "old table": "of the champion's table, with this experiment refitted on its folds",
    "own tables": "that both tables hold, with each model scored on its own columns",
}


def challenger(evidence: Evidence) -> Finding:
    """Judge whether the candidate is worse than the champion on the same rows, beyond noise.

    The value is the candidate's loss divided by the champion's, less 1. For a score such as R2, the loss is 1
    less the score. Between segmentations the value is the share of the rows that change their segment.
    """
    comparison = evidence.champion_comparison
    if comparison is None:
        return Finding(Status.SKIP, "There is no champion to compare the model with.")
    rival = f"the champion, version {comparison.version}"
    if comparison.unloadable:
        return Finding(Status.FAIL, f"The model could not be compared with {rival}. {comparison.unloadable}")
    if comparison.why_not_compared:
        return Finding(
            Status.SKIP, f"The model cannot be compared with {rival}. {comparison.why_not_compared}"
        )
    if comparison.migration:
        return _judge_migration(evidence, comparison.migration, rival)
    scores = comparison.head_to_head
    if scores is None:
        raise RuntimeError(comparison.crashes["challenger"])
    if scores.withheld:
        rival += f", without {listing(scores.withheld)}, which `protected` rules out"
    least_loss = LEAST_BRIER
    if not evidence.task.has_classes or scores.metric == "cost":
        least_loss = LEAST_SHARE_OF_BASELINE * shortfall(
            scores.metric, evidence.metrics.baseline[scores.metric]
        )
    excess = scores.difference / max(shortfall(scores.metric, scores.champion), least_loss)
    scale = EXCESS.set_by(evidence, "challenger")
    noise = stdtrit(scores.rows - 1, CONFIDENCE) * scores.std_error + scores.handicap
    message = (
        f"On {counted(scores.rows, 'row')} {WHERE[scores.method]}, {_scores_in_words(scores)} for {rival}"
    )
    if scores.difference <= 0:
        return Finding(Status.PASS, f"{message}.", excess)
    if (
        scores.difference <= max(noise, least_loss) < math.inf
        or (status := scale.status(excess)) is Status.PASS
    ):
        return Finding(Status.PASS, f"{message}: no worse beyond noise, or by over {scale.warn:.0%}.", excess)
    worse = (
        f"more {metric_name(scores.metric)}" if scores.metric in LOSSES else "further from a perfect score"
    )
    message += f": {excess:.0%} {worse}, which is beyond noise."
    dropped = tuple(name for name in comparison.dropped if name not in scores.withheld)
    replaced = (*dropped, *scores.redefined)
    if replaced and set(replaced) <= set(comparison.leaks):
        message += (
            f" No remedy is needed: that is to be expected without {listing(replaced)}, which `leakage` "
            "named in the champion."
        )
        return Finding(Status.WARN, message, excess, replaced)
    suspects = tuple(name for name in _useful_columns_dropped(comparison) if name not in scores.withheld)
    advice = _advice(evidence, comparison, suspects, scores.redefined)
    message += f" No remedy is tried, since the champion is already the better model. {advice}"
    return Finding(status, message, excess, (*suspects, *scores.redefined))


def _learning_changes(comparison: ChampionComparison) -> list[str]:
    """Return the settings of the learner that differ from the champion's."""
    keys = [change.key for change in comparison.diff.settings] if comparison.diff else []
    return [key for key in keys if key.partition(".")[0] in LEARNING_KEYS]


def _useful_columns_dropped(comparison: ChampionComparison) -> tuple[str, ...]:
    """Return the champion's features that the candidate lacks, less those known to have added little."""
    if comparison.diff is None:
        return comparison.dropped
    importance = {change.column: change.before for change in comparison.diff.importance if change.before}
    # Where the kind of model is the same, even a small part of a precise model can be what is missed.
    least = LEAST_SHARE_TO_BLAME if comparison.diff.before.model != comparison.diff.after.model else 0.0
    return tuple(
        name
        for name in comparison.diff.columns.removed
        if name in comparison.dropped or not importance
        if name not in importance or (importance[name].is_clear and importance[name].share >= least)
    )


def _advice(
    evidence: Evidence, comparison: ChampionComparison, suspects: tuple[str, ...], redefined: tuple[str, ...]
) -> str:
    """Return sentences on what has changed that could explain a worse score."""
    sentences = []
    if comparison.model != evidence.model.spec.name:
        sentences.append(f"It is {comparison.model}, and this model is {evidence.model.spec.name}.")
    elif keys := _learning_changes(comparison):
        sentences.append(f"The two differ in {listing(keys)}.")
    if suspects:
        sentences.append(
            f"This model lacks the champion's {listing(suspects)}, so bring back what was useful."
        )
    if redefined:
        sentences.append(f"The two define {listing(redefined)} differently, so check that change.")
    return " ".join(sentences) or "Look at what changed in the table or the settings."


def _judge_migration(evidence: Evidence, migration: Migration, rival: str) -> Finding:
    """Judge the share of rows that are in another segment than under the champion."""
    moved = migration.moved
    scale = MOVED.set_by(evidence, "challenger")
    message = (
        f"Of the same {counted(migration.rows, 'row')}, {moved:.1%} are in another segment than under {rival}"
    )
    status = scale.status(moved)
    if status is Status.PASS:
        return Finding(status, f"{message} ({scale}).", moved)
    moves = np.array(migration.counts)
    np.fill_diagonal(moves, 0)
    before, after = np.unravel_index(moves.argmax(), moves.shape)
    message += (
        f" ({scale}). The largest move is of {counted(int(moves.max()), 'row')}, from segment {before} to "
        f"{after}. No setting mends this: read the profiles again, and tell those who act on the segments."
    )
    return Finding(status, message, moved)


def _scores_in_words(scores: HeadToHead) -> str:
    """Return a clause that gives the candidate's score and the champion's."""
    if scores.metric == "mse":
        return f"the RMSE is {amount(scores.candidate**0.5)}, against {amount(scores.champion**0.5)}"
    return (
        f"the {metric_name(scores.metric)} is {amount(scores.candidate)}, against {amount(scores.champion)}"
    )


CHALLENGER = Check("challenger", "The model is no worse than the champion", challenger, better="lower")
