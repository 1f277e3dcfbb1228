"""The search for a large slice of the rows where the model does worse than elsewhere.

A slice is a level, a run of bands, or two of those together. It is weak if its errors are larger than the
model's predictions should make them, or lean one way. Bonferroni's bound allows for the search.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import gammaincc, ndtr, stdtr

from foldwise.core.data.binning import strata_of
from foldwise.core.evidence.losses import std_error
from foldwise.core.families.categorical import brier_scores
from foldwise.core.interpretation.bands import bands
from foldwise.core.interpretation.conditions import Condition, runs, searched_columns
from foldwise.core.interpretation.held_out import HeldOut
from foldwise.core.interpretation.slices import Slice, measure
from foldwise.core.interpretation.swapping import as_scores

Fault = Literal["errors", "bias"]

FALSE_ALARM_RATE = 0.03
LEAST_SHARE = 0.05
MOST_SHARE = 0.6
FEWEST_ROWS = 30
MOST_PAIRED = 40
MOST_STRATA = 10
ROWS_PER_STRATUM = 100
# On a large table any difference is significant. As shares of the slice's usual error, these matter.
LEAST_EXCESS = 0.2
LEAST_BIAS = 0.25
# One wild row must not make a weak slice: `outliers` names it.
CAPPED_AT = 0.995
LEAST_PROBABILITY = 1e-3


@dataclass(frozen=True)
class WeakSlice:
    """A slice in which the model's errors are too large or biased, beside the other rows."""

    columns: tuple[str, ...]
    fault: Fault
    p_value: float  # Adjusted for the number of slices that were searched.
    slice: Slice  # Its level is the rule.
    rest: Slice


@dataclass(frozen=True)
class WeakSliceSearch:
    """The outcome of the search: how many slices were tried, and the weakest if it is significant."""

    searched: int  # How many slices; none for a table too short to hold a large one.
    weak: WeakSlice | None


class SliceTest(NamedTuple):
    """The values for each row by which one kind of fault is tested."""

    fault: Fault
    # For each row: a value whose mean is 0 in a sound slice, its variance and third moment there, the least
    # mean that matters, and a value whose mean must not be negative.
    terms: np.ndarray


@np.errstate(all="ignore")
def search(held_out: HeldOut, features: Sequence[str]) -> WeakSliceSearch:
    """Return the most significant weak slice, if any. `features` must have the most important first."""
    slice_tests = _slice_tests(held_out)
    count = held_out.count
    terms = np.vstack([np.ones(count), *(slice_test.terms for slice_test in slice_tests)])
    columns = searched_columns(held_out, features)
    found = [each for name in columns for each in _conditions(held_out, name, terms)]
    if not found:
        return WeakSliceSearch(0, None)
    conditions = [each for each, _ in found]
    totals = np.array([total for _, total in found]).T
    singles = _log_p_values(totals, count, slice_tests)

    # Only the most suspect are paired, but all pairs count, since the rows chose among them all.
    suspects = np.argsort(_log_p_values(totals, count, slice_tests, any_size=True).min(axis=0))[:MOST_PAIRED]
    members = np.array([conditions[k].holds for k in suspects], dtype=np.float64)
    left, right = np.triu_indices(len(suspects), 1)
    suspect_columns = np.array([conditions[k].bands.column for k in suspects], dtype=object)
    left, right = (side[suspect_columns[left] != suspect_columns[right]] for side in (left, right))
    pairs = _log_p_values(
        np.array([((members * each) @ members.T)[left, right] for each in terms]), count, slice_tests
    )
    all_pairs = len(conditions) * (len(conditions) - 1) // 2

    candidates = [[each] for each in conditions]
    candidates += [
        [conditions[suspects[a]], conditions[suspects[b]]] for a, b in zip(left, right, strict=True)
    ]
    # Single conditions and pairs each get half of the false alarms, which the signals share.
    tests = (
        2 * len(slice_tests) * np.r_[np.full(len(conditions), len(conditions)), np.full(len(left), all_pairs)]
    )
    adjusted = np.hstack([singles, pairs]) + np.log(tests)
    which, best = np.unravel_index(np.argmin(adjusted), adjusted.shape)
    inside = np.logical_and.reduce([each.holds for each in candidates[best]])
    p_value = max(
        np.exp(adjusted[which, best]), tests[best] * _clustered_p_value(held_out, slice_tests[which], inside)
    )
    searched = len(conditions) + all_pairs
    if not p_value < FALSE_ALARM_RATE:
        return WeakSliceSearch(searched, None)
    rule = " and ".join(each.rule for each in candidates[best])
    weak = WeakSlice(
        tuple(each.bands.column for each in candidates[best]),
        slice_tests[which].fault,
        float(p_value),
        measure(held_out, np.flatnonzero(inside), rule),
        measure(held_out, np.flatnonzero(~inside), "the other rows"),
    )
    return WeakSliceSearch(searched, weak)


def _conditions(held_out: HeldOut, name: str, terms: np.ndarray) -> Iterator[tuple[Condition, np.ndarray]]:
    """Yield each large part of the column, and each large run of bands, with its totals of `terms`.

    `terms` has shape (n_terms, n_rows).
    """
    parts = bands(name, held_out.column(name))
    totals = np.array([np.bincount(parts.codes, each) for each in terms])
    for condition in runs(parts):
        total = totals[:, condition.first : condition.last + 1].sum(axis=1)
        if _is_large(total[0], held_out.count):
            yield condition, total


def _is_large(rows: np.ndarray, count: int) -> np.ndarray:
    return (rows >= max(FEWEST_ROWS, LEAST_SHARE * count)) & (rows <= MOST_SHARE * count)


def _slice_tests(held_out: HeldOut) -> list[SliceTest]:
    """Return the signals to test: the size of the errors, their bias and, for two classes, their order."""
    model = held_out.evidence.model
    y = held_out.targets.y
    output = held_out.output
    scale = np.sqrt(held_out.weight / held_out.weight.mean())
    # A row near even odds, or with a small count, errs in its own way: it is set against rows like it.
    strata = strata_of(held_out.expected, ROWS_PER_STRATUM, MOST_STRATA)
    if model.task.has_classes:
        # The Brier score less what the stated probabilities lead one to expect (Spiegelhalter, 1986).
        usual = (1 - np.square(output).sum(axis=1)) / (2 if output.shape[1] == 2 else 1)
        losses = brier_scores(y, output)
        residuals = held_out.actual - held_out.expected
        excess = losses - usual
    elif model.family.takes_exposure:
        errors, information = model.family.errors_and_information(y, output)
        residuals = _capped(errors / np.sqrt(information) * scale)
        losses = excess = np.square(residuals)
    else:
        residuals = _capped(model.family.residuals(y, output) * scale)
        strata = np.zeros(len(y), dtype=np.intp)
        losses = excess = np.abs(residuals)
    slice_tests = [
        # Errors that are larger than expected, yet smaller than elsewhere, make no weak slice.
        SliceTest("errors", _test_terms(excess, strata, LEAST_EXCESS * losses, losses - losses.mean())),
        SliceTest("bias", _test_terms(residuals, strata, LEAST_BIAS * np.abs(residuals), np.zeros(len(y)))),
    ]
    if len(model.features.classes) == 2 and np.bincount(y, minlength=2).min() >= FEWEST_ROWS:
        slice_tests.append(_calibration_slope_test(held_out, strata))
    return slice_tests


def _calibration_slope_test(held_out: HeldOut, strata: np.ndarray) -> SliceTest:
    """Return the signal of Cox's test of the calibration slope.

    A rare class's loss mostly counts that class's rows, and so hides a wrong slope.
    """
    y = held_out.actual
    probability = held_out.expected
    log_odds = as_scores(held_out.output, LEAST_PROBABILITY)[0]
    centre = np.average(log_odds, weights=probability * (1 - probability) + 1e-12)
    excess = (y - probability) * (centre - log_odds)
    # The slice must also gain less on the overall rate than the other rows do.
    losses = np.square(y - probability)
    plain = np.square(y - y.mean())
    guard = losses - plain * losses.mean() / plain.mean()
    return SliceTest("errors", _test_terms(excess, strata, LEAST_EXCESS * np.abs(excess), guard))


def _capped(values: np.ndarray) -> np.ndarray:
    """Return the values winsorized and scaled to between -1 and 1, so that their cubes are finite."""
    values = np.nan_to_num(values)
    cap = np.quantile(np.abs(values), CAPPED_AT, method="lower") or np.abs(values).max() or 1.0
    return values.clip(-cap, cap) / cap


def _test_terms(values: np.ndarray, strata: np.ndarray, least: np.ndarray, guard: np.ndarray) -> np.ndarray:
    """Return the `terms` of a SliceTest, with shape (5, n_rows). Moments are those within each stratum."""

    def within(each: np.ndarray) -> np.ndarray:
        return np.asarray((np.bincount(strata, each) / np.bincount(strata))[strata])

    centred = values - within(values)
    return np.array([centred, within(centred**2), within(centred**3), within(least), guard])


def _log_p_values(
    totals: np.ndarray, count: int, slice_tests: Sequence[SliceTest], any_size: bool = False
) -> np.ndarray:
    """Return the log p-values, with shape (n_signals, n_slices).

    `totals` has shape (1 + 5 * n_signals, n_slices): each slice's number of rows, and then its sums of the
    signals' terms. Unless `any_size`, a slice that is too small or large, or differs by too little, gets 0.
    """
    rows = totals[0]
    found = []
    rest = 1 - rows / count
    for slice_test, (total, variance, third, least, guard) in zip(
        slice_tests, np.split(totals[1:], len(slice_tests)), strict=True
    ):
        sides = 2 if slice_test.fault == "bias" else 1
        sign = np.sign(total) if sides == 2 else 1
        z = sign * total / np.sqrt(variance * rest)
        skew = sign * third * (2 * rest - 1) / (variance**1.5 * np.sqrt(rest))
        # Where the tail is too small for a float, z still orders the slices.
        logs = np.log(np.maximum(sides * _upper_tail(z, skew), 1e-300)) - 1e-6 * z
        matters = any_size | (_is_large(rows, count) & (sign * total >= least * rest) & (guard >= 0))
        found.append(np.where(matters & np.isfinite(logs), logs, 0.0))
    return np.array(found)


def _upper_tail(z: np.ndarray, skew: np.ndarray) -> np.ndarray:
    """Return the chance of exceeding z under a standardized gamma distribution with this skewness.

    For rare events the normal tail would be far too thin. It is used where the skewness is not positive.
    """
    shape = 4 / np.maximum(skew, 1e-3) ** 2
    return np.where(skew > 1e-3, gammaincc(shape, np.maximum(shape + z * np.sqrt(shape), 0)), ndtr(-z))


def _clustered_p_value(held_out: HeldOut, slice_test: SliceTest, inside: np.ndarray) -> float:
    """Return the slice's p-value allowing for correlated errors within clusters.

    `inside` is a mask of the slice's rows. Without clusters it returns 0, since the caller takes the larger
    of this and the p-value for independent rows.
    """
    clusters = held_out.clusters
    if clusters is None:
        return 0.0
    signal = slice_test.terms[0]  # Each row's excess loss or residual, less its stratum's mean.
    contrast = signal * (inside - inside.mean())
    # Centred within each side, so that the difference itself does not count as noise.
    noise = contrast - np.where(inside, contrast[inside].mean(), contrast[~inside].mean())
    dof = len(np.unique(clusters[inside])) - 1
    return float(2 * stdtr(dof, -abs(contrast.mean()) / std_error(noise, clusters))) if dof else 1.0
