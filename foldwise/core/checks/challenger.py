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
ROWS_COMPARED = {
    "new rows": "that the champion never saw",
    "refit": "(with the champion's settings refitted on this table)",
    "old table": "of the champion's table (with this model's settings refitted on it)",
    "own tables": "that both tables hold (each model using its own columns)",
}


def challenger(evidence: Evidence) -> Finding:
    """Judge whether the candidate is worse than the champion on the same rows, beyond noise.

    The value is the candidate's loss divided by the champion's, less 1. For a score such as R2, the loss is 1
    less the score. Between segmentations the value is the share of the rows that change their segment.
    """
    comparison = evidence.champion_comparison
    if comparison is None:
        return Finding(Status.SKIP, "There is no champion to compare the model with.")
    rival = f"the champion (version {comparison.version})"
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
        rival += f" without {listing(scores.withheld)}, which `protected` rules out"
    least_loss = LEAST_BRIER
    if not evidence.task.has_classes or scores.metric == "cost":
        least_loss = LEAST_SHARE_OF_BASELINE * shortfall(
            scores.metric, evidence.metrics.baseline[scores.metric]
        )
    excess = scores.difference / max(shortfall(scores.metric, scores.champion), least_loss)
    limits = EXCESS.set_by(evidence, "challenger")
    noise = stdtrit(scores.rows - 1, CONFIDENCE) * scores.std_error + scores.handicap
    rows = f"{counted(scores.rows, 'row')} {ROWS_COMPARED[scores.method]}"
    message = f"On {rows}, {_scores_in_words(scores)} for {rival}."
    if scores.difference <= 0:
        return Finding(Status.PASS, message, excess)
    if scores.difference <= max(noise, least_loss) < math.inf:
        return Finding(Status.PASS, f"{message} The difference is not statistically significant.", excess)
    status = limits.status(excess)
    if status is Status.PASS:
        return Finding(
            status, f"{message} The difference is within the {limits.warn:.0%} that is allowed.", excess
        )

    share = limits.format(excess, ".0%")
    if scores.metric in LOSSES:
        message += f" Its {metric_name(scores.metric)} is {share} higher"
    else:
        message += f" It is {share} further from a perfect score"
    message += ", and the difference is statistically significant."
    dropped = tuple(name for name in comparison.dropped if name not in scores.withheld)
    replaced = (*dropped, *scores.redefined)
    if replaced and set(replaced) <= set(comparison.leaks):
        message += (
            f" No remedy is needed: the champion's score relied on {listing(replaced)}, which `leakage` "
            "flagged in it."
        )
        return Finding(Status.WARN, message, excess, replaced)
    suspects = tuple(name for name in _useful_columns_dropped(comparison) if name not in scores.withheld)
    advice = _advice(evidence, comparison, suspects, scores.redefined)
    message += f" No remedy is tried, since the champion is already the better model. {advice}"
    return Finding(status, message, excess, (*suspects, *scores.redefined))


def _changed_learner_settings(comparison: ChampionComparison) -> list[str]:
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
    """Return sentences on what has changed that could explain a worse score.

    `suspects` are useful columns of the champion that the candidate lacks, and `redefined` are those that
    the two derive or read differently.
    """
    sentences = []
    keys = _changed_learner_settings(comparison)
    if comparison.model != evidence.model.spec.name:
        sentences.append(f"The champion is {comparison.model}, and this model is {evidence.model.spec.name}.")
    elif keys:
        sentences.append(f"The two differ in {listing(keys)}.")
    if suspects:
        them = "it" if len(suspects) == 1 else "them"
        sentences.append(
            f"The champion uses {listing(suspects)}, which this model lacks. Try adding {them} back."
        )
    if redefined:
        sentences.append(f"The two define {listing(redefined)} differently, so check that change.")
    return " ".join(sentences) or "Look at what changed in the table or the settings."


def _judge_migration(evidence: Evidence, migration: Migration, rival: str) -> Finding:
    """Judge the share of rows that are in another segment than under the champion."""
    moved = migration.moved
    limits = MOVED.set_by(evidence, "challenger")
    message = (
        f"This model and {rival} put {limits.format(moved, '.1%')} of the same "
        f"{counted(migration.rows, 'row')} in different segments ({limits.describe('{:.0%}'.format)})."
    )
    status = limits.status(moved)
    if status is Status.PASS:
        return Finding(status, message, moved)
    moves = np.array(migration.counts)
    np.fill_diagonal(moves, 0)
    before, after = np.unravel_index(moves.argmax(), moves.shape)
    message += (
        f" The largest move is of {counted(int(moves.max()), 'row')}, from segment {before} to {after}. "
        "No setting fixes this. Read the segments' profiles again, and tell those who act on them."
    )
    return Finding(status, message, moved)


def _scores_in_words(scores: HeadToHead) -> str:
    """Return a clause that gives the candidate's score and the champion's."""
    name = "RMSE" if scores.metric == "mse" else metric_name(scores.metric)
    power = 0.5 if scores.metric == "mse" else 1
    candidate = amount(scores.candidate**power)
    champion = amount(scores.champion**power)
    return f"this model's {name} is {candidate}, compared with {champion}"


CHALLENGER = Check("challenger", "The model is no worse than the champion", challenger, better="lower")
