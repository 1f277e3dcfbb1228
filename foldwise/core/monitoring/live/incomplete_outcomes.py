"""How much of a batch's excess could come from the way its outcomes were collected, and not from the model.

The excess is how far a batch's errors exceed those of comparable held-out rows: see `excess.Excess`.
Each `allow_for_` function supposes that the model is sound and that the outcomes are distorted in one common
way. It fits the size of that distortion to the batch, and returns the excess that is then left.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from foldwise.core.data.frequency_tables import repeat_by_count
from foldwise.core.families.family import Targets, weights_of
from foldwise.core.monitoring.excess import BIAS, FALSE_ALARM, Excess
from foldwise.core.monitoring.reference import ReferencePerformance, group_means

# Rows that all share one outcome are no accident if this many were expected to have another.
FEWEST_EXPECTED_OTHERS = 10
# The numbers of a regression are put into at most this many ranges, each reported at its own rate.
MOST_RANGES = 20
ROWS_IN_A_RANGE = 50
# An outcome that is never reported keeps a trace of weight, so that no stratum is left empty.
LEAST_REPORTING_RATE = 1e-3
FAIR_SAMPLE_DEVIATIONS = 2.5
# The variance of a share can be no larger.
LARGEST_SHARE_VARIANCE = 0.25
# The share that is carried over may exceed the agreement with earlier labels by this many standard errors.
AGREEMENT_DEVIATIONS = 2.5
FEWEST_ROWS_FOR_AGREEMENT = 20


@dataclass(frozen=True)
class LiveOutcomes:
    """The rows of a batch whose outcome is known, and the predictions of those that still wait for one."""

    targets: Targets
    output: np.ndarray
    awaited_output: np.ndarray
    # Flags the known outcomes that nobody gave as final, such as the labels of the training source.
    provisional: np.ndarray
    # For each known row, the label that the same id had before it was scored, or NaN.
    earlier: np.ndarray

    @classmethod
    def final(cls, targets: Targets, output: np.ndarray, known: np.ndarray) -> "LiveOutcomes":
        """Return outcomes that are all final, of ids that had no earlier label.

        `known` is a mask over the rows of `output`, and `targets` holds the outcomes of the masked rows.
        """
        count = len(targets.y)
        return cls(targets, output[known], output[~known], np.zeros(count, bool), np.full(count, np.nan))

    def by_case(self) -> "LiveOutcomes":
        """Return these outcomes with each row repeated for the cases that its weight counts.

        The count of an awaited row is not known yet, and is taken to be the mean of the others.
        """
        if self.targets.weight is None or not len(self.output):
            return self
        copied, counts = repeat_by_count(self.targets.weight)
        return LiveOutcomes(
            targets=self.targets.take(copied)._replace(weight=counts),
            output=self.output[copied],
            awaited_output=np.repeat(self.awaited_output, round(len(copied) / len(self.output)), axis=0),
            provisional=self.provisional[copied],
            earlier=self.earlier[copied],
        )

    def without(self, rows: np.ndarray) -> "LiveOutcomes":
        """Return these outcomes, with the flagged rows among those that still wait."""
        return LiveOutcomes(
            targets=self.targets.take(~rows),
            output=self.output[~rows],
            awaited_output=np.concatenate([self.awaited_output, self.output[rows]]),
            provisional=self.provisional[~rows],
            earlier=self.earlier[~rows],
        )


def is_one_value(y: np.ndarray) -> bool:
    return bool(len(y) and (y == y[0]).all())


def is_implausibly_uniform(reference: ReferencePerformance, y: np.ndarray, output: np.ndarray) -> bool:
    """Return whether all these rows have one outcome, where many were expected to have another."""
    if not is_one_value(y):
        return False
    if reference.has_classes:
        expected_others = (1 - reference.calibrated(output)[:, y[0]]).sum()
    else:
        expected_others = len(y) * np.mean(reference.targets.y != y[0])
    return bool(expected_others >= FEWEST_EXPECTED_OTHERS)


def allow_for_carry_over(
    reference: ReferencePerformance,
    outcomes: LiveOutcomes,
    excess: Excess,
    carried: np.ndarray,
    largest_share: float,
    largest_variance: float = LARGEST_SHARE_VARIANCE,
) -> tuple[Excess, float]:
    """Suppose that a share of the rows show the value in `carried`, whatever their prediction.

    That value is a placeholder for "not yet", or the label that the id had before. `carried` has one for
    each known row, or NaN where the row cannot have one. The share is fitted to the bias alone, so a
    reversed effect still shows in the loss and the slope. Return the excess that is left, and the share.
    """
    rows = ~np.isnan(carried)
    weight = weights_of(outcomes.targets)
    y = carried[rows].astype(np.intp) if reference.has_classes else carried[rows]
    # Every measure is a mean over rows, so a share of carried values moves it by that share of this.
    full_shift = weight[rows] @ reference.excess_by_row(y, outcomes.output[rows]) / weight.sum()
    bias = full_shift[BIAS]
    if not (np.isfinite(full_shift).all() and bias.any()):
        return excess, 0.0

    least_squares = bias / (bias @ bias)
    share = float(np.clip(least_squares @ excess.mean[BIAS], 0, largest_share))
    if share == 0:
        return excess, 0.0
    bias_variance = (excess.variance + excess.reference_variance)[BIAS]
    share_variance = min(np.square(least_squares) @ bias_variance, largest_variance)
    left = replace(
        excess,
        mean=excess.mean - share * full_shift,
        variance=excess.variance + share_variance * np.square(full_shift),
    )
    return left, share


def allow_for_earlier_labels(
    reference: ReferencePerformance, outcomes: LiveOutcomes, excess: Excess
) -> tuple[Excess, float]:
    """Suppose that a share of the ids repeat their earlier label, as far as the outcomes agree with those.

    Return the excess that is left, and the share.
    """
    agreement, variance = _agreement_with_earlier_labels(reference, outcomes)
    largest_share = float(np.clip(agreement + AGREEMENT_DEVIATIONS * np.sqrt(variance), 0, 1))
    largest_variance = min(variance, LARGEST_SHARE_VARIANCE)
    return allow_for_carry_over(
        reference, outcomes, excess, outcomes.earlier, largest_share, largest_variance
    )


def _agreement_with_earlier_labels(
    reference: ReferencePerformance, outcomes: LiveOutcomes
) -> tuple[float, float]:
    """Return the slope of the outcome on the earlier label, given the prediction, and the slope's variance.

    The slope estimates the share of ids that repeat their label. Earlier labels that are all alike cannot
    show it, and the variance is then infinite.
    """
    rows = ~np.isnan(outcomes.earlier)
    output = outcomes.output[rows]
    labels = np.column_stack([outcomes.earlier[rows], outcomes.targets.y[rows]])
    controls = np.column_stack([np.ones(len(output)), output])
    if is_one_value(labels[:, 0]) or len(labels) < FEWEST_ROWS_FOR_AGREEMENT:
        return 0.0, np.inf
    if reference.has_classes:
        # Of two classes, one's flag says all that the other's does.
        classes = np.arange(output.shape[1]) if output.shape[1] > 2 else np.array([1])
        labels = (labels[:, :, None] == classes).reshape(len(labels), -1).astype(float)
    else:
        controls[:, 1] = reference.model.family.mean(output)
    earlier, later = np.hsplit(labels - controls @ np.linalg.lstsq(controls, labels)[0], 2)

    information = np.square(earlier).sum()
    slope = (earlier * later).sum() / information
    errors = later - slope * earlier
    # The sandwich estimate is too small where only a few earlier labels differ from the rest.
    sandwich = np.square((earlier * errors).sum(axis=1)).sum() / information**2
    return float(slope), float(max(sandwich, np.square(errors).mean() / information))


def allow_for_placeholders(
    reference: ReferencePerformance, outcomes: LiveOutcomes, excess: Excess
) -> list[tuple[Excess, float]]:
    """Return the excess that is left, and the value, for each value that could stand for "not yet"."""
    y = outcomes.targets.y[outcomes.provisional]
    if not len(y):
        return []
    trained = reference.targets.y
    # A count or an amount that starts at zero may also be part of the way to its total.
    starts_at_zero = not reference.has_classes and trained.min() == 0

    allowances = []
    for value in _possible_placeholders(reference, y):
        largest_share = 1.0 if starts_at_zero and value == 0 else float(np.mean(y == value))
        carried = np.where(outcomes.provisional, value, np.nan)
        left, share = allow_for_carry_over(reference, outcomes, excess, carried, largest_share)
        if share > 0:
            allowances.append((left, value))
    return allowances


def _possible_placeholders(reference: ReferencePerformance, y: np.ndarray) -> set[float]:
    trained = reference.targets.y
    if reference.has_classes and reference.output.shape[1] > 2:
        return set(np.unique(y).astype(float))
    if reference.has_classes:
        # A row starts as the negative class, as in `renewed`, or as the commoner one, as in `active`.
        return {0.0, float(np.bincount(trained).argmax())}

    placeholders = {0.0} if 0 in y or trained.min() == 0 else set()
    values, counts = np.unique(y, return_counts=True)
    commonest = float(values[counts.argmax()])
    # A code such as -1 repeats, and no training row had it.
    if counts.max() > 1 and commonest not in trained:
        placeholders.add(commonest)
    return placeholders


def allow_for_selective_reporting(
    reference: ReferencePerformance, outcomes: LiveOutcomes, excess: Excess
) -> Excess | None:
    """Suppose that some outcomes are reported more readily than others, as leavers are before stayers.

    The held-out rows are thinned in the same way, and the excess over those is returned. The result is
    None if no outcome is awaited, or if the predictions show that the reported rows are a fair sample.
    """
    if not len(outcomes.awaited_output):
        return None
    strata = reference.strata
    output = np.concatenate([outcomes.output, outcomes.awaited_output])
    reference_kinds, known_kinds, probabilities = _kinds_of_outcome(reference, outcomes.targets.y, output)

    # The awaited rows are taken to be the outcomes that the batch is short of. If there are few of them,
    # they can explain only a small shortfall.
    reported = np.bincount(known_kinds, minlength=probabilities.shape[1])
    shortfall = np.maximum(probabilities.sum(axis=0) - reported, 0)
    unreported = len(outcomes.awaited_output) * shortfall / shortfall.sum()
    rates = np.divide(reported, reported + unreported, out=np.ones(len(reported)), where=unreported > 0)
    rates = np.maximum(rates / rates.max(), LEAST_REPORTING_RATE)
    if _is_fair_sample(strata.of(output), len(outcomes.output), probabilities @ rates):
        return None

    stratum = strata.of_reference
    weight = weights_of(reference.targets) * rates[reference_kinds]
    shifts = group_means(strata.deviations, stratum, weight)
    variances = group_means(np.square(strata.deviations - shifts[stratum]), stratum, weight)
    effective_sizes = np.square(np.bincount(stratum, weight)) / np.bincount(stratum, np.square(weight))
    shares = strata.shares(outcomes.output, weights_of(outcomes.targets))
    reference_variance = (np.square(shares) / effective_sizes) @ variances
    return replace(
        excess,
        mean=excess.mean - shares @ shifts,
        reference_variance=np.maximum(excess.reference_variance, reference_variance),
    )


def _kinds_of_outcome(
    reference: ReferencePerformance, y: np.ndarray, output: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort outcomes into kinds, which are the classes or else ranges of the number.

    Return the kind of each held-out row, the kind of each of `y`, and the probability of each kind for
    each row of `output`, with shape (n_rows, n_kinds).
    """
    trained = reference.targets.y
    if reference.has_classes:
        return trained, y, reference.calibrated(output)
    count = int(np.clip(len(trained) // ROWS_IN_A_RANGE, 2, MOST_RANGES))
    quantiles = np.quantile(trained, np.arange(1, count) / count, method="lower")
    # Reports may be cut off at some size, so ranges also end where the reported numbers do.
    edges = np.unique([*quantiles, np.nextafter(y.min(), -np.inf), y.max()])
    kinds = np.searchsorted(edges, trained)
    flags = kinds[:, None] == np.arange(len(edges) + 1)
    by_stratum = group_means(flags, reference.strata.of_reference, np.ones(len(trained)))
    return kinds, np.searchsorted(edges, y), by_stratum[reference.strata.of(output)]


def _is_fair_sample(stratum: np.ndarray, n_known: int, chance_of_report: np.ndarray) -> bool:
    """Return whether the first `n_known` rows have predictions like a random draw, and unlike a biased one.

    If leavers are reported first, the reported rows have higher predictions than the others.
    """
    standard_error = stratum.std() * np.sqrt(1 / n_known - 1 / len(stratum))
    observed = stratum[:n_known].mean()
    from_fair = abs(observed - stratum.mean())
    from_biased = abs(observed - np.average(stratum, weights=chance_of_report))
    is_like_fair = from_fair < FAIR_SAMPLE_DEVIATIONS * standard_error
    return bool(is_like_fair and from_biased > -ndtri(FALSE_ALARM) * standard_error)
