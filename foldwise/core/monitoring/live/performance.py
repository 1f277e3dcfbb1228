"""Judges whether logged predictions do as well as they did in cross-validation. See docs/monitoring.md."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foldwise.core.finding import Finding, Status
from foldwise.core.monitoring.excess import BIAS, LOSS, Excess
from foldwise.core.monitoring.live.review import FEWEST_ROWS, Review
from foldwise.core.tasks.metric_names import LOSSES
from foldwise.core.wording import amount, counted, metric_name

CHECK = "live_performance"
# How many of a version's newest batches are pooled: a sharp fall shows in one, a slight one in several.
WINDOWS = (1, 2, 4)
# The level at which a batch that may be unfinished must itself show a fall of the pooled batches.
ALPHA_IF_UNFINISHED = 0.005
# With under FEWEST_ROWS outcomes, a forecast passes if its error is at most this multiple of the usual one.
ORDINARY_RELATIVE_ERROR = 2
# The first retraining after a fall has seen few rows since the change, so it goes on for this many batches.
RECOVERY_BATCHES = 8


def judge_batches(reviews: Sequence[Review]) -> list[Review]:
    """Return the reviews, oldest first, each judged together with its version's batches just before it."""
    pools: dict[int, list[Review]] = defaultdict(list)
    judged = []
    for review in reviews:
        if review.excess is None:
            judged.append(replace(review, unsettled=review.why_unfinished))
            continue
        pool = pools[review.batch.version]
        verdict = _judge(_to_pool(pool, review))
        # A batch that looks unfinished would make the next ones look so too.
        if not (verdict.unsettled and verdict.why_unfinished):
            pool.append(review)
        judged.append(verdict)
    return judged


def _to_pool(earlier: Sequence[Review], newest: Review) -> list[Review]:
    """Return the newest review, after those before it that add evidence of their own.

    Weekly batches with windows of 90 days mostly repeat one another's outcomes, and so one another's noise.
    """
    pooled = [newest]
    for review in reversed(earlier):
        if len(pooled) < max(WINDOWS) and not review.batch.overlaps(pooled[0].batch):
            pooled.insert(0, review)
    return pooled


def _judge(recent: Sequence[Review]) -> Review:
    """Return the last of these reviews with its verdict. All have outcomes, and are of one version."""
    newest = recent[-1]
    assert newest.excess is not None
    judged = replace(newest, excess_loss=newest.excess.largest_cost)
    if newest.is_uniform:
        return newest
    if newest.is_far_off:
        times = amount(newest.relative_error or 0)
        return replace(judged, fall=f"its errors are {times} times those of similar backtest forecasts")
    if sum(review.matched for review in recent) < FEWEST_ROWS:
        return _judge_on_few_outcomes(newest, judged)

    looks_unfinished = newest.why_unfinished and _fallen_measures([newest.excess], newest.tolerance).any()
    reasons_to_wait = []
    for size in WINDOWS:
        window = recent[-size:]
        excesses = [review.excess for review in window if review.excess]
        fallen = _fallen_measures(excesses, newest.tolerance)
        if not fallen.any():
            continue
        least_excesses = [review.least_excess for review in window if review.least_excess]
        surely_fallen = _fallen_measures(least_excesses, newest.tolerance)
        if looks_unfinished:
            # What an allowance leaves is noisy, and must not pass for the rest of an earlier fall.
            surely_fallen &= least_excesses[-1].beyond_noise(ALPHA_IF_UNFINISHED)
        if surely_fallen.any():
            return replace(judged, fall=_describe_fall(excesses, fallen))
        reasons_to_wait += [review.why_unfinished for review in window if review.why_unfinished]
    if reasons_to_wait:
        return replace(newest, unsettled=newest.why_unfinished or reasons_to_wait[-1])
    return judged


def _judge_on_few_outcomes(newest: Review, judged: Review) -> Review:
    """Return the review of a batch with under FEWEST_ROWS outcomes.

    Only a forecast is judged on so few, since a short horizon may never have more.
    """
    if newest.relative_error is None:
        return newest
    if newest.relative_error <= ORDINARY_RELATIVE_ERROR:
        return judged
    unsettled = (
        f"Its errors are {amount(newest.relative_error)} times those of similar backtest forecasts. "
        f"With only {counted(newest.matched, 'outcome')}, that may be chance. Wait for further periods."
    )
    return replace(newest, unsettled=unsettled)


def _fallen_measures(batches: Sequence[Excess], tolerance: float) -> np.ndarray:
    """Return a mask of the measures whose pooled excess is significant and above `tolerance`.

    The newest batch must itself show more than half of the tolerance.
    """
    pooled = Excess.pooled(batches)
    matters = (pooled.costs > tolerance) & (batches[-1].costs > tolerance / 2)
    return pooled.beyond_noise() & matters & (pooled.rows >= FEWEST_ROWS)


def _describe_fall(batches: Sequence[Excess], fallen: np.ndarray) -> str:
    """Return a clause that says what got worse: the loss, or else the bias, or else the slope."""
    pooled = Excess.pooled(batches)
    over = f" over its last {len(batches)} batches" if len(batches) > 1 else ""
    if fallen[LOSS]:
        rise = pooled.costs[LOSS]
        size = f"{amount(1 + rise)} times" if rise > 4 else f"{rise:.0%} above"
        return f"its loss{over} is {size} that of held-out rows with the same predictions"
    if not fallen[BIAS].any():
        return f"its predictions{over} separate high outcomes from low ones less well than before"
    biases = pooled.mean[BIAS]
    if len(biases) > 1:
        return f"the classes{over} do not occur at the rates that it predicted"
    return f"the outcomes{over} are {'higher' if biases[0] > 0 else 'lower'} on average than it predicted"


def is_recovering(reviews: Sequence[Review]) -> bool:
    """Return whether new rows should still start a retraining."""
    judged = [review for review in reviews if review.excess_loss is not None]
    return any(review.fall for review in judged[-RECOVERY_BATCHES:])


def deciding_batch(versions: Sequence[int], has_fallen: Sequence[bool], champion: int | None) -> int:
    """Return the position of the judged batch that decides the status, given at least one, oldest first.

    It is the newest, unless the champion's own newest has fallen. After a rollback, or beside a version that
    is being tried out, another version's later batch must not hide that fall.
    """
    of_champion = [position for position, version in enumerate(versions) if version == champion]
    if of_champion and has_fallen[of_champion[-1]]:
        return of_champion[-1]
    return len(versions) - 1


def live_performance(
    reviews: Sequence[Review],
    champion: int | None,
    *,
    unusable: str | None = None,
    waiting: str | None = None,
) -> Finding:
    """Return FAIL if the deciding batch fell and is the champion's, and WARN if it is another version's.

    `unusable` says why the table of outcomes cannot be used, which is a WARN unless there is a fall to
    report. `waiting` says why no outcome has been joined, if that is known.
    """
    judged = [review for review in reviews if review.excess_loss is not None]
    versions = [review.batch.version for review in judged]
    has_fallen = [bool(review.fall) for review in judged]
    newest = judged[deciding_batch(versions, has_fallen, champion)] if judged else None
    latest = next((review for review in reversed(reviews) if review.unsettled or review is newest), None)
    if newest and newest.fall:
        finding = _finding_of_a_fall(newest, champion)
        if latest and latest.unsettled:
            return replace(finding, message=f"{finding.message} {_unsettled_sentences(latest)}")
        return finding
    if unusable:
        return Finding(Status.WARN, f"Live performance is not being checked. {unusable}")
    if latest is None:
        return Finding(Status.SKIP, _why_not_judged(reviews, waiting))
    if latest is newest:
        return _passing_finding(latest)
    message = _unsettled_sentences(latest)
    if newest:
        message += f" The last batch that could be judged, of {newest.batch.dated:%Y-%m-%d}, passed."
    return Finding(Status.SKIP, message)


def _unsettled_sentences(review: Review) -> str:
    return f"The batch of {review.batch.dated:%Y-%m-%d} cannot be judged yet. {review.unsettled}"


def _finding_of_a_fall(review: Review, champion: int | None) -> Finding:
    version = review.batch.version
    message = f"The performance of version {version} has fallen: {review.fall}. {_score_sentence(review)}"
    if review.n_wild:
        message += f" {_wild_sentences(review)}"
    if champion != version:
        return Finding(Status.WARN, f"{message} It is not the champion now.", _score(review))
    advice = "Check that the outcomes are complete, then retrain on the rows since the change."
    return Finding(Status.FAIL, f"{message} {advice}", _score(review))


def _passing_finding(review: Review) -> Finding:
    score = _score(review)
    low, high = review.band or (np.nan, np.nan)
    message = f"Version {review.batch.version} performs as expected. {_score_sentence(review)}"
    is_worse = score > high if review.metric in LOSSES else score < low
    if is_worse and review.n_wild:
        message += f" {_wild_sentences(review)}"
    elif is_worse:
        message += (
            " That is worse than the expected range, but raises no alarm. The gap is small, or may be "
            "chance, or comes from rows that are harder to predict."
        )
    if review.follows_earlier_labels:
        message += (
            " These ids repeat their earlier label more often than predicted, as loyal customers do. That is "
            "not counted as a fall, though a real change in that direction would look the same."
        )
    return Finding(Status.PASS, message, score)


def _wild_sentences(review: Review) -> str:
    metric = str(review.metric)
    return (
        f"That score includes {counted(review.n_wild, 'outcome')} with a far larger error than any other, so "
        f"check for typing errors. On the other outcomes, its {metric_name(metric)} is "
        f"{review.metrics_without_wild.get(metric, np.nan):.3f}."
    )


def _score(review: Review) -> float:
    return review.metrics.get(str(review.metric), np.nan)


def _score_sentence(review: Review) -> str:
    metric = str(review.metric)
    if review.span:
        return (
            f"On {counted(review.matched, 'outcome')} of {review.span}, forecast on "
            f"{review.batch.dated:%Y-%m-%d}, its MAE is {amount(_score(review))}. The backtest's is "
            f"{amount(review.span.backtest_mae)} at the same steps ahead."
        )
    low, high = review.band or (np.nan, np.nan)
    return (
        f"On {counted(review.matched, 'outcome')} of the batch of {review.batch.dated:%Y-%m-%d}, its "
        f"{metric_name(metric)} is {_score(review):.3f}. Cross-validation gave "
        f"{review.cross_validated[metric]:.3f}, and {low:.3f} to {high:.3f} is expected for this many rows."
    )


def _why_not_judged(reviews: Sequence[Review], waiting: str | None) -> str:
    if not reviews:
        return "No predictions are logged yet. Scheduled scoring logs them, and so does `predict --log`."
    if reviews[-1].metric is None:
        return waiting or "The model has no target, so there are no outcomes to compare it with."
    if any(review.matched for review in reviews):
        return (
            f"Too few outcomes are known. The check needs {FEWEST_ROWS}, and they must not all be the same."
        )
    return " ".join(filter(None, ["No outcome of a logged prediction is known yet.", waiting]))
