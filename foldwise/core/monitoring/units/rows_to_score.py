"""Finds the columns that come in another unit in a table to be scored than in the training table."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from foldwise.core.monitoring.distributions.differences import of_numbers
from foldwise.core.monitoring.distributions.scored_batch import ScoredBatch
from foldwise.core.monitoring.distributions.shifts import FALSE_ALARM_RATE
from foldwise.core.monitoring.units.factors import BEYOND_GROWTH, LEAST_FACTOR, is_within, rescaling_clause
from foldwise.core.monitoring.units.samples import ColumnSamples, column_samples, unit_factor

SAME_FACTOR = 0.3  # The relative difference within which two columns have jumped alike.
LEAST_UNEXPLAINED = 3  # The factor that must remain once the other columns have explained what they can.
MOST_SHARE_EXPLAINED = 0.25  # The share of a known conversion's logarithm that they may explain.
FAR_BEYOND_THE_RANGE = 10  # From this factor beyond the training range, the values' spread is of no account.
FEWEST_TO_SHOW_A_SHAPE = 50
DECILES = np.arange(1, 10) / 10
# The deciles' mean deviation from one factor, in standard deviations of the logarithms.
SHAPE_TOLERANCE = 0.15
EVEN_SPREAD = 0.7  # The logarithms of values that run evenly down towards zero vary by more than this.
UNLIKE_A_TAIL = 0.3  # A Kolmogorov-Smirnov distance.


def columns_in_another_unit(batch: ScoredBatch) -> Iterator[tuple[str, str]]:
    """Yield each column in another unit, with a clause such as "has been multiplied by about 100".

    The rows to score may be a special group, such as the largest or the newest customers. So a jump in size
    counts only if it takes most of the values out of the training range or keeps their distribution's shape,
    and if the rows' other columns do not account for it.
    """
    samples = {name: column_samples(name, batch.evidence, batch.rows) for name in batch.amounts}
    factors = {name: _large_factor(each) for name, each in samples.items()}
    yield from _known_conversions(batch, samples)
    for name, factor in factors.items():
        if factor is None:
            continue
        is_far = _leaves_the_range(samples[name], factor)
        if not (is_far or _is_rescaled_whole(samples[name])):
            continue
        controls = [other for other in samples if not _is_suspect_too(samples[other], factors[other], factor)]
        if is_within(factor / _expected_factor(batch, name, controls), LEAST_UNEXPLAINED):
            continue
        # A new product or country has sizes and prices of its own.
        if is_far or (not batch.with_new_levels and batch.moves_scores({name: batch.rows[name] / factor})):
            yield name, rescaling_clause(factor)


def _is_suspect_too(samples: ColumnSamples, own_factor: float | None, factor: float) -> bool:
    """Return whether a column may be in a new unit itself, and so cannot explain a jump by `factor`."""
    if own_factor is None:
        return False
    return bool(np.isclose(own_factor, factor, rtol=SAME_FACTOR)) or _leaves_the_range(samples, own_factor)


def _large_factor(samples: ColumnSamples) -> float | None:
    """Return the factor by which the column has jumped, if its spread or its sheer size suggests a unit."""
    factor = unit_factor(samples.before, samples.now, LEAST_FACTOR)
    if factor is not None or not samples.are_amounts or abs(samples.log_factor) < np.log(BEYOND_GROWTH):
        return factor
    before, now = samples.logs
    margin = np.log(FAR_BEYOND_THE_RANGE)
    is_far_above = np.median(now) > before.max() + margin
    # The values of new customers run down towards zero, which widens their relative spread.
    is_far_below = np.median(now) < before.min() - margin and now.std() < before.std()
    return float(np.exp(samples.log_factor)) if is_far_above or is_far_below else None


def _known_conversions(batch: ScoredBatch, samples: dict[str, ColumnSamples]) -> Iterator[tuple[str, str]]:
    """Yield each column that has been converted, as from kilograms to pounds, with a clause on that.

    No target can confirm it here, and some group of rows may be larger by just that factor. So unless the
    values' rounding shows it, the column must be named like such a quantity, and have moved on its own.
    """
    measured = {name: each.conversion_by_distribution() for name, each in samples.items()}
    controls = [name for name, conversion in measured.items() if conversion is None]
    for name, each in samples.items():
        conversion = each.conversion_by_rounding()
        suspected = measured[name]
        if conversion is None and suspected and suspected.suits(name):
            explained = np.log(_expected_factor(batch, name, controls)) / each.log_factor
            conversion = suspected if explained < MOST_SHARE_EXPLAINED else None
        if conversion:
            yield name, conversion.clause


def _leaves_the_range(samples: ColumnSamples, factor: float) -> bool:
    """Return whether a jump by this factor has taken most of the values out of the training range."""
    before, now = samples.sizes
    typical = np.median(now)
    is_too_large = factor > 1 and typical > before.max()
    # New customers have a short tenure and few orders, so only a very large fall counts.
    is_too_small = 0 < factor < 1 / BEYOND_GROWTH and typical < before.min()
    return bool(is_too_large or is_too_small)


def _is_rescaled_whole(samples: ColumnSamples) -> bool:
    """Return whether one factor has moved all the deciles, in a way that choosing some rows would not."""
    before, now = samples.logs
    if not samples.are_amounts or len(now) < FEWEST_TO_SHOW_A_SHAPE:
        return False
    shifts = np.quantile(now, DECILES) - np.quantile(before, DECILES)
    if np.abs(shifts - np.median(shifts)).mean() > SHAPE_TOLERANCE * before.std():
        return False
    # The newest tenth of evenly spread tenures has the shape of them all. But it is also rounded as they are,
    # and like the training rows in its own range.
    if samples.is_rounded_more_finely:
        return True
    in_its_range = np.sort(before[(now.min() <= before) & (before <= now.max())])
    if not len(in_its_range):
        return samples.log_factor > 0 or now.std() < EVEN_SPREAD
    difference = next(of_numbers(in_its_range, np.sort(now)))
    return bool(difference.distance > UNLIKE_A_TAIL and difference.p < FALSE_ALARM_RATE)


def _expected_factor(batch: ScoredBatch, name: str, others: list[str]) -> float:
    """Return the factor by which the column should have moved, given the categories and these other numbers.

    It comes from a regression of logarithms on the training rows. New customers have paid little in total,
    and their short tenure says so.
    """
    before = _logarithms(batch.trained, [name, *others])
    return float(np.exp(batch.expected_shift(before[name], before[others], _logarithms(batch.rows, others))))


def _logarithms(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Return the logarithm of each cell's size. It is NaN for a zero, a blank or a cell that is no number."""
    sizes = frame[names].select_dtypes(float).reindex(columns=names).abs()
    return sizes.where(sizes > 0).apply(np.log)
