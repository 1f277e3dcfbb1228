"""Finds the columns that come in another unit in a table to be scored than in the training table."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.distributions.shifts import sample_to_compare
from foldwise.core.monitoring.units.factors import BEYOND_GROWTH, LEAST_FACTOR, is_within, rescaling_clause
from foldwise.core.monitoring.units.samples import ColumnSamples, column_samples, unit_factor
from foldwise.core.monitoring.versions.event_features import grow_with_time
from foldwise.core.table import Table

SAME_FACTOR = 0.3  # The relative difference within which two columns have jumped alike.
LEAST_UNEXPLAINED = 3  # The factor that must remain once the other columns have explained what they can.
MOST_SHARE_EXPLAINED = 0.25  # The share of a known conversion's logarithm that they may explain.
FAR_BEYOND_THE_RANGE = 10  # From this factor beyond the training range, the values' spread is of no account.


def columns_in_another_unit(evidence: Evidence, table: Table) -> Iterator[str]:
    """Yield a clause, such as "price has been multiplied by about 100", for each column in another unit.

    The rows to score may be a special group, such as the largest or the newest customers. So a jump in size
    counts only if it also takes most of the values out of the training range, and if the rows' other columns
    do not account for it.
    """
    features = evidence.model.features
    moving_with_time = {features.time, *grow_with_time(evidence.data.profile)}
    amounts = [name for name in (*features.numbers, evidence.experiment.exposure) if name]
    names = [name for name in amounts if name in table.profile.by_name and name not in moving_with_time]
    if not (names and table.profile.n_rows):
        return

    scored = sample_to_compare(evidence, table, names)
    trained = evidence.sample.frame
    numbers = [name for name in names if scored[name].dtype.kind == trained[name].dtype.kind == "f"]
    # A code such as 9999 is scored as a blank, and says nothing of the unit.
    is_new_code = {name: features.is_new_code(name, scored[name].to_numpy()) for name in numbers}
    scored = scored.assign(**{name: scored[name].mask(flags) for name, flags in is_new_code.items()})
    samples = {name: column_samples(name, evidence, scored) for name in numbers}
    factors = {name: _large_factor(each) for name, each in samples.items()}
    yield from _known_conversions(trained, scored, samples)
    for name, factor in factors.items():
        if factor is None or not _leaves_the_range(samples[name], factor):
            continue
        controls = [other for other in numbers if not _is_suspect_too(samples[other], factors[other], factor)]
        unexplained = factor / _expected_factor(trained, scored, name, controls)
        if not is_within(unexplained, LEAST_UNEXPLAINED):
            yield f"{name} {rescaling_clause(factor)}"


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


def _known_conversions(
    trained: pd.DataFrame, scored: pd.DataFrame, samples: dict[str, ColumnSamples]
) -> Iterator[str]:
    """Yield a clause for each column that has been converted, as from kilograms to pounds.

    No target can confirm it here, and some group of rows may be larger by just that factor. So unless the
    values' rounding shows it, the column must be named like such a quantity, and have moved on its own.
    """
    measured = {name: each.conversion_by_distribution() for name, each in samples.items()}
    controls = [name for name, conversion in measured.items() if conversion is None]
    for name, each in samples.items():
        conversion = each.conversion_by_rounding()
        suspected = measured[name]
        if conversion is None and suspected and suspected.suits(name):
            explained = np.log(_expected_factor(trained, scored, name, controls)) / each.log_factor
            conversion = suspected if explained < MOST_SHARE_EXPLAINED else None
        if conversion:
            yield f"{name} {conversion.clause}"


def _leaves_the_range(samples: ColumnSamples, factor: float) -> bool:
    """Return whether a jump by this factor has taken most of the values out of the training range."""
    before, now = samples.sizes
    typical = np.median(now)
    is_too_large = factor > 1 and typical > before.max()
    # New customers have a short tenure and few orders, so only a very large fall counts.
    is_too_small = 0 < factor < 1 / BEYOND_GROWTH and typical < before.min()
    return bool(is_too_large or is_too_small)


def _expected_factor(trained: pd.DataFrame, scored: pd.DataFrame, name: str, others: list[str]) -> float:
    """Return the factor by which the column should have moved, given how the other columns have.

    It comes from a regression of logarithms on the training rows. New customers have paid little in total,
    and their short tenure says so.
    """
    before = _logarithms(trained, [name, *others]).dropna(subset=name)
    shifts = (_logarithms(scored, others).mean() - before[others].mean()).fillna(0)
    centred = (before - before.mean()).fillna(0)
    slopes = np.linalg.lstsq(centred[others].to_numpy(), centred[name].to_numpy(), rcond=None)[0]
    return float(np.exp(shifts.to_numpy() @ slopes))


def _logarithms(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Return the logarithm of each cell's size. It is NaN for a zero, a blank or a cell that is no number."""
    sizes = frame[names].select_dtypes(float).reindex(columns=names).abs()
    return sizes.where(sizes > 0).apply(np.log)
