"""Whether logged predictions came true as often as cross-validation promised. See docs/monitoring.md."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

import numpy as np
from scipy.special import stdtr

from foldwise.core.families.family import Targets
from foldwise.core.finding import Finding, Status
from foldwise.core.monitoring.promise import Gap, Promise
from foldwise.core.tasks.metric_names import LOSSES
from foldwise.core.wording import amount, counted, metric_name

CHECK = "live_performance"
# How many of a version's newest batches are pooled: a sharp fall shows in one, a slight one in several.
WINDOWS = (1, 2, 4)
# Of each one-sided test. A year of weekly batches makes some 600 of them, which overlap.
FALSE_ALARM = 2e-4
FEWEST_ROWS = 20
# A model of little skill can lose all of it while its loss hardly moves.
SHARE_OF_SKILL, LEAST_TOLERANCE = 0.5, 0.01
# The first retraining after a fall has seen few rows since the change, so it goes on for this many batches.
RECOVERY_BATCHES = 8


@dataclass(frozen=True)
class Batch:
    """One table that one version scored."""

    key: str
    scored_at: datetime
    version: int
    rows: int
    drift: tuple[str, ...] = ()  # Sentences on how its inputs are unlike the training rows.
    inputs: dict[str, dict[str, float | None]] = field(default_factory=dict)  # Each one's mean and blanks.


@dataclass(frozen=True)
class Review:
    """A batch beside what then happened."""

    batch: Batch
    matched: int = 0
    metric: str | None = None  # None for a model without a target.
    metrics: dict[str, float] = field(default_factory=dict)
    promised: dict[str, float] = field(default_factory=dict)
    band: tuple[float, float] | None = None
    estimated: dict[str, float] | None = None  # From the probabilities alone.
    gap: Gap | None = None  # None while the outcomes cannot be judged.
    tolerance: float = 0.0
    harm: float | None = None  # The loss beyond the expected, as a share of it.
    fall: str | None = None  # A clause that says what fell.


def review(
    batch: Batch,
    promise: Promise,
    output: np.ndarray,
    known: np.ndarray,
    targets: Targets,
    *,
    tolerance: float,
    calibrated: bool,
) -> Review:
    """`output` is of all the batch's rows, and `targets` of those that `known` flags."""
    has_classes, matched = promise.model.task.has_classes, len(targets.y)
    # Where only those who left are reported at first, the rows so far say nothing of the batch.
    one_sided = has_classes and matched < len(output) and len(set(targets.y.tolist())) < 2
    skill = promise.skill
    gain = skill / (1 - skill) if skill is not None and skill < 1 else np.inf
    return Review(
        batch,
        matched,
        promise.metric,
        promise.metrics(targets, output[known]) if matched else {},
        promise.scores,
        promise.band(matched or batch.rows),
        promise.estimate(output) if has_classes and calibrated else None,
        promise.gap(targets, output[known]) if matched and not one_sided else None,
        min(tolerance, max(SHARE_OF_SKILL * gain, LEAST_TOLERANCE)),
    )


def with_falls(reviews: Sequence[Review]) -> list[Review]:
    """Judges each batch, oldest first, together with those that its version scored just before it."""
    gaps: dict[int, list[Gap]] = {}
    judged = []
    for one in reviews:
        if one.gap is not None:
            earlier = gaps.setdefault(one.batch.version, [])
            earlier.append(one.gap)
            if sum(gap.rows for gap in earlier[-max(WINDOWS) :]) >= FEWEST_ROWS:
                falls = (_fall(earlier[-size:], one.tolerance) for size in WINDOWS if size <= len(earlier))
                one = replace(one, harm=float(_harm(one.gap).max()), fall=next(filter(None, falls), None))
        judged.append(one)
    return judged


@np.errstate(over="ignore")
def _harm(gap: Gap) -> np.ndarray:
    """A bias costs its square, so that it is measured as the loss is."""
    cost = np.r_[gap.mean[0], min(gap.mean[1], 0) ** 2, np.square(gap.mean[2:])]
    return cost / np.maximum(gap.scale, np.finfo(float).tiny)


def _fall(gaps: Sequence[Gap], tolerance: float) -> str | None:
    """A fall is beyond noise, large enough to matter, and still there in the newest batch."""
    rows = sum(gap.rows for gap in gaps)
    if rows < FEWEST_ROWS:
        return None
    shares = np.array([gap.rows for gap in gaps]) / rows
    mean, variance, doubt, scale = (
        np.array([getattr(gap, name) for gap in gaps]) for name in ("mean", "variance", "doubt", "scale")
    )
    pooled = Gap(rows, shares @ mean, np.square(shares) @ variance, shares @ doubt, shares @ scale)
    with np.errstate(divide="ignore", invalid="ignore"):
        chance = stdtr(rows - 1, -np.abs(pooled.mean) / np.sqrt(pooled.variance + pooled.doubt))
    harm = _harm(pooled)
    limits = FALSE_ALARM / np.r_[1, 1, np.full(len(harm) - 2, len(harm) - 2)]
    fell = (chance < limits) & (harm > tolerance) & (_harm(gaps[-1]) > tolerance / 2)
    over = f" over its last {len(gaps)} batches" if len(gaps) > 1 else ""
    if fell[0]:
        size = f"{amount(1 + harm[0])} times" if harm[0] > 4 else f"{harm[0]:.0%} above"
        return f"its loss{over} is {size} that of held-out rows with the same predictions"
    if not fell.any():
        return None
    if not fell[2:].any():
        return f"its predictions{over} tell the rows apart less well than they did"
    if len(harm) > 3:
        return f"the classes{over} do not occur as often as it predicts"
    return f"the outcomes{over} run {'higher' if pooled.mean[2] > 0 else 'lower'} than it predicts"


def newest_judged(reviews: Sequence[Review]) -> Review | None:
    return next((one for one in reversed(reviews) if one.harm is not None), None)


def is_recovering(reviews: Sequence[Review]) -> bool:
    """Whether new rows should still start a retraining."""
    judged = [one for one in reviews if one.harm is not None]
    return any(one.fall for one in judged[-RECOVERY_BATCHES:])


def live_performance(reviews: Sequence[Review], champion: int | None) -> Finding:
    """FAIL when the champion's newest batch with outcomes fell; WARN when that of a replaced version did."""
    newest = newest_judged(reviews)
    if newest is None:
        return Finding(Status.SKIP, _why_not_judged(reviews))
    batch, metric = newest.batch, str(newest.metric)
    score, (low, high) = newest.metrics.get(metric, np.nan), newest.band or (np.nan, np.nan)
    seen = (
        f"On {counted(newest.matched, 'outcome')} of the batch of {batch.scored_at:%Y-%m-%d}, its "
        f"{metric_name(metric)} is {score:.3f}, where cross-validation promised "
        f"{newest.promised[metric]:.3f} ({low:.3f} to {high:.3f} for so many rows)."
    )
    if not newest.fall:
        is_worse = score > high if metric in LOSSES else score < low
        why = " The shortfall is small, within chance over many batches, or due to the mix of rows."
        message = f"Version {batch.version} holds up. {seen}{why * bool(is_worse)}"
        return Finding(Status.PASS, message, score)
    message = f"Version {batch.version} has fallen: {newest.fall}. {seen} "
    if champion != batch.version:
        return Finding(Status.WARN, f"{message}It is not the champion now.", score)
    advice = "Check that the outcomes are complete, then retrain on the rows since the change."
    return Finding(Status.FAIL, message + advice, score)


def _why_not_judged(reviews: Sequence[Review]) -> str:
    if not reviews:
        return "No predictions are logged yet. Scheduled scoring logs them, and so does `predict --log`."
    if reviews[-1].metric is None:
        return "A model without a target has no outcomes to be held to."
    if any(one.matched for one in reviews):
        return f"Too few outcomes are in: it takes {FEWEST_ROWS} that are not all alike."
    return "No outcome of a logged prediction is known yet."
