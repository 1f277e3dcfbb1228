"""Sets one logged batch beside its outcomes. `performance` then judges the batches together."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

import numpy as np

from foldwise.core.monitoring.excess import Excess
from foldwise.core.monitoring.live.incomplete_outcomes import (
    LiveOutcomes,
    allow_for_earlier_labels,
    allow_for_placeholders,
    allow_for_selective_reporting,
    is_implausibly_uniform,
    is_one_value,
)
from foldwise.core.monitoring.reference import ReferencePerformance, winsorized
from foldwise.core.wording import amount, counted

FEWEST_ROWS = 20
# A model of little skill can lose all of it while its loss hardly moves.
SHARE_OF_SKILL = 0.5
LEAST_TOLERANCE = 0.01
# If more rows than this merely repeat their earlier label, the table may not have been brought up to date.
MOST_CARRIED_OVER = 0.75
# A forecast has fallen, however few its outcomes, when its error passes both of these.
TIMES_THE_USUAL_ERROR = 4
TIMES_THE_LARGE_ERROR = 2
OUTCOMES_NOT_UPDATED = (
    "Nearly all of its outcomes repeat the label that the id had before it was scored, so the table may not "
    "be up to date. Give the outcomes again once the period has closed."
)


@dataclass(frozen=True)
class Batch:
    """One table that one version scored."""

    key: str
    scored_at: datetime
    version: int
    rows: int
    drift: tuple[str, ...] = ()  # Sentences on how its inputs are unlike the training rows.
    inputs: dict[str, dict[str, float | None]] = field(default_factory=dict)  # Each one's mean and blanks.
    # With a label: the newest time as of which a row was scored, and when its window closes. Both in UTC.
    as_of: datetime | None = None
    closes_at: datetime | None = None

    @property
    def dated(self) -> datetime:
        """The date that the batch refers to. A replay of a past date is scored long after it."""
        return self.as_of or self.scored_at

    def overlaps(self, later: "Batch") -> bool:
        """Return whether the two batches' labels count some of the same events."""
        return bool(self.closes_at and later.as_of and later.as_of < self.closes_at)


@dataclass(frozen=True)
class ForecastPeriods:
    """The periods of a forecast whose outcomes are in."""

    first: str
    last: str
    backtest_mae: float  # At the same steps ahead, since the first steps are the easiest.

    @classmethod
    def of(cls, periods: np.ndarray, steps: np.ndarray, mae_by_step: Sequence[float]) -> "ForecastPeriods":
        """Return the periods of these forecasts, which each have a period's label and a step from 1."""
        backtest_mae = float(np.mean(np.array(mae_by_step)[steps - 1]))
        return cls(periods[steps.argmin()], periods[steps.argmax()], backtest_mae)

    def __str__(self) -> str:
        return self.first if self.first == self.last else f"{self.first} to {self.last}"


@dataclass(frozen=True)
class Review:
    """One batch's metrics on its known outcomes, beside what cross-validation led one to expect."""

    batch: Batch
    matched: int = 0
    metric: str | None = None  # None for a model without a target.
    metrics: dict[str, float] = field(default_factory=dict)
    cross_validated: dict[str, float] = field(default_factory=dict)
    band: tuple[float, float] | None = None
    estimated: dict[str, float] | None = None  # From the probabilities alone.
    tolerance: float = 0.0
    n_wild: int = 0  # The outcomes whose error is far beyond all others, as that of a typing error is.
    metrics_without_wild: dict[str, float] = field(default_factory=dict)

    excess: Excess | None = None  # None while there are no outcomes to compare.
    # What is left of `excess` if the outcomes are unfinished in the way that explains most of it.
    least_excess: Excess | None = None
    why_unfinished: str | None = None  # Sentences that say what that way is, and what would settle it.
    is_uniform: bool = False  # The few outcomes so far are all alike, so they count only beside others.
    follows_earlier_labels: bool = False  # `excess` was lessened for rows chosen by their earlier label.
    relative_error: float | None = None  # A forecast's mean absolute error, as a multiple of the usual one.
    is_far_off: bool = False  # That error is far beyond any in the backtest.
    span: ForecastPeriods | None = None  # Of a forecast with outcomes.

    # `judge_batches` fills in the rest.
    excess_loss: float | None = None  # As a share of the expected loss. None unless the batch was judged.
    fall: str | None = None  # A clause that says what fell.
    unsettled: str | None = None  # Why its outcomes allow no verdict, and what would settle it.


def review(
    batch: Batch,
    reference: ReferencePerformance,
    outcomes: LiveOutcomes,
    *,
    tolerance: float,
    estimated: dict[str, float] | None = None,
) -> Review:
    """Return the batch's metrics, and how far its errors exceed those of the held-out rows."""
    if reference.model.features.has_dealt_cases:
        outcomes = outcomes.by_case()
    caveat = None
    provisional = outcomes.provisional
    provisional_y = outcomes.targets.y[provisional]
    if is_implausibly_uniform(reference, provisional_y, outcomes.output[provisional]):
        caveat = _placeholder_caveat(reference, provisional_y[0])
        outcomes = outcomes.without(provisional)

    matched = len(outcomes.output)
    reviewed = Review(
        batch,
        matched,
        reference.metric,
        metrics=reference.metrics(outcomes.targets, outcomes.output) if matched else {},
        cross_validated=reference.scores,
        band=reference.band(matched or batch.rows),
        estimated=estimated,
        tolerance=_tolerance_for(reference.skill, tolerance),
        why_unfinished=caveat,
    )
    if not matched:
        return reviewed
    is_wild = reference.is_wild(outcomes.targets.y, outcomes.output)
    if is_wild.any():
        others = reference.metrics(outcomes.targets.take(~is_wild), outcomes.output[~is_wild])
        reviewed = replace(reviewed, n_wild=int(is_wild.sum()), metrics_without_wild=others)
    if reference.is_forecast:
        return _with_forecast_error(reviewed, reference, outcomes)

    uniform_caveat = _caveat_on_uniform_outcomes(reference, outcomes)
    if uniform_caveat and is_implausibly_uniform(reference, outcomes.targets.y, outcomes.output):
        return replace(reviewed, why_unfinished=uniform_caveat)
    # A small batch can be all alike by chance. To drop it would bias the batches that it is pooled with.
    return _with_excess(replace(reviewed, is_uniform=bool(uniform_caveat)), reference, outcomes)


def _tolerance_for(skill: float | None, tolerance: float) -> float:
    """Return the share of the expected loss by which a batch may exceed it.

    That is `tolerance`, or less for a model of little skill.
    """
    if skill is None or skill >= 1:
        return tolerance
    gain_over_a_constant = skill / (1 - skill)
    return min(tolerance, max(SHARE_OF_SKILL * gain_over_a_constant, LEAST_TOLERANCE))


def _with_forecast_error(reviewed: Review, reference: ReferencePerformance, outcomes: LiveOutcomes) -> Review:
    """Return the review with a forecast's excess and its relative error.

    A forecast's outcomes arrive in the order of time, whatever their size, so no allowance is made for those
    that are still missing.
    """
    excess = reference.excess(outcomes.targets, outcomes.output, robust=True)
    errors = reference.relative_errors(outcomes.targets.y, outcomes.output)
    if reviewed.matched >= FEWEST_ROWS:
        # One wild cell among many is no fall. Two may be a series that has broken away.
        errors = winsorized(errors, reference.relative_errors(reference.targets.y, reference.output), many=2)
    error = float(errors.mean())
    is_far_off = error > TIMES_THE_USUAL_ERROR and (
        error > TIMES_THE_LARGE_ERROR * reference.large_relative_error(reviewed.matched)
    )
    return replace(reviewed, excess=excess, least_excess=excess, relative_error=error, is_far_off=is_far_off)


def _with_excess(reviewed: Review, reference: ReferencePerformance, outcomes: LiveOutcomes) -> Review:
    """Return the review with its excess, and the least that is left if the outcomes are unfinished."""
    observed = reference.excess(outcomes.targets, outcomes.output, robust=True)
    excess = observed
    explanations: list[tuple[Excess, str | None]] = []

    def alarm_ratio(candidate: Excess) -> float:
        return candidate.alarm_ratio(reviewed.tolerance)

    # Customers who stayed once are likelier to stay again than their features show. So rows that were
    # chosen by their earlier label lean towards it, also under a sound model and with final outcomes.
    if not np.isnan(outcomes.earlier).all():
        left, share = allow_for_earlier_labels(reference, outcomes, observed)
        had_a_label = ~np.isnan(outcomes.earlier)
        unchanged = np.mean((outcomes.targets.y == outcomes.earlier)[had_a_label])
        if min(share, unchanged) > MOST_CARRIED_OVER:
            explanations.append((left, OUTCOMES_NOT_UPDATED))
        elif alarm_ratio(left) < alarm_ratio(observed):
            excess = left

    for left, value in allow_for_placeholders(reference, outcomes, observed):
        explanations.append((left, _placeholder_caveat(reference, value)))
    selective = allow_for_selective_reporting(reference, outcomes, observed)
    if selective is not None:
        explanations.append((selective, _awaited_caveat(outcomes)))

    least_excess, caveat = min([(excess, None), *explanations], key=lambda pair: alarm_ratio(pair[0]))
    return replace(
        reviewed,
        excess=excess,
        least_excess=least_excess,
        why_unfinished=caveat,
        follows_earlier_labels=alarm_ratio(excess) < 1 < alarm_ratio(observed),
    )


def _caveat_on_uniform_outcomes(reference: ReferencePerformance, outcomes: LiveOutcomes) -> str | None:
    """Return why outcomes that are all alike may be unfinished. None if they differ, or are surely final."""
    y = outcomes.targets.y
    if not is_one_value(y):
        return None
    if outcomes.provisional.any() and (reference.has_classes or y[0] == 0):
        return _placeholder_caveat(reference, y[0])
    if y[0] not in reference.targets.y:
        return None
    if len(outcomes.awaited_output):
        return _awaited_caveat(outcomes)
    if (outcomes.earlier == y).any():
        return OUTCOMES_NOT_UPDATED
    return None


def _placeholder_caveat(reference: ReferencePerformance, value: float) -> str:
    """Return the sentences that say that this outcome may only stand for "not yet"."""
    features = reference.model.features
    label = features.classes[int(value)] if reference.has_classes else amount(value)
    return (
        f"So far, more of its rows have {features.target} = {label} than predicted. That may be real, "
        'or the value may only mean "not yet", for an outcome that is still to come. Give the final outcomes '
        "in a separate table, with --outcomes or `outcomes.source`."
    )


def _awaited_caveat(outcomes: LiveOutcomes) -> str:
    """Return the sentences that say that the outcomes so far may be a biased sample."""
    return (
        f"The outcomes so far ({len(outcomes.output):,}) may not be a fair sample, since one kind of outcome "
        "is often reported sooner than another. Give the outcomes of the other "
        f"{counted(len(outcomes.awaited_output), 'row')}, including those to which nothing happened."
    )
