"""Recognises a change of unit from two samples of a column, whose rows cannot be paired."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.units.conversions import (
    STANDARD_ERRORS,
    TEMPERATURES,
    Conversion,
    known_conversion,
    plausible_factors,
)

FEWEST_ROWS = 5  # So many nonzero values can show a large factor.
FEWEST_VALUES = 20  # A known conversion is smaller, and needs this many.
FEWEST_DISTINCT_VALUES = 10
SPREAD_TOLERANCE = 0.1  # Of the logarithm of the ratio of two standard deviations.
CELSIUS_RANGE = (-90, 150)
PERIODS = 6  # A sample along time is cut into this many, to see how far it moves by itself.
MOST_DECIMALS = 4
ROUND_STEPS = 10  # A multiple of this many steps is a round number.
# Degrees Fahrenheit that are rounded as finely as the degrees Celsius were have an alignment of 0.56.
LEAST_ALIGNMENT = 0.4
ALIGNMENT_STANDARD_ERRORS = 5
MOST_SHIFT_LEFT = 0.4  # The share of the column's shift that may remain once it is converted back.


@dataclass(frozen=True)
class ColumnSamples:
    """A numeric column's earlier and present values, without blanks."""

    name: str
    before: np.ndarray
    now: np.ndarray
    is_along_time: bool = False  # Whether `before` is in the order of the experiment's `time`.

    @cached_property
    def are_amounts(self) -> bool:
        """Whether both samples have enough values, and enough distinct ones, to show a unit."""
        n_distinct = min(len(np.unique(self.before)), len(np.unique(self.now)))
        return len(self.now) >= FEWEST_VALUES and n_distinct >= FEWEST_DISTINCT_VALUES

    @cached_property
    def sizes(self) -> tuple[np.ndarray, np.ndarray]:
        """The absolute values other than zero, before and now."""
        return np.abs(self.before[self.before != 0]), np.abs(self.now[self.now != 0])

    @cached_property
    def logs(self) -> tuple[np.ndarray, np.ndarray]:
        """The logarithms of `sizes`."""
        return np.log(self.sizes[0]), np.log(self.sizes[1])

    @cached_property
    def log_factor(self) -> float:
        """The logarithm of the ratio of the present values' geometric mean to that of the earlier ones."""
        before, now = self.logs
        return float(now.mean() - before.mean())

    @cached_property
    def standard_error(self) -> float:
        """The standard error of `log_factor`."""
        logs = self.logs[0]
        variance = logs.var() * (1 / len(logs) + 1 / np.count_nonzero(self.now))
        if self.is_along_time and len(logs) >= PERIODS:
            # A column with seasons or a trend moves between periods by more than its rows' noise.
            period_means = [period.mean() for period in np.array_split(logs, PERIODS)]
            variance += max(np.var(period_means, ddof=1) - PERIODS * logs.var() / len(logs), 0)
        return float(np.sqrt(variance))

    @cached_property
    def keeps_its_relative_spread(self) -> bool:
        """Whether the logarithms have the standard deviation that they had, as they do under a factor."""
        return _have_the_same_spread(*self.logs)

    @cached_property
    def is_rounded_more_finely(self) -> bool:
        """Whether most values lie between the steps to which the earlier ones were rounded."""
        step = _rounding_step(self.before)
        return bool(step and _are_whole(self.now / step).mean() < 0.5)

    def conversion_by_rounding(self) -> Conversion | None:
        """Return the conversion whose undoing puts the values back on the steps to which they were rounded.

        Whole kilograms become multiples of 2.20462 pounds. No real change in the weights would do that.
        """
        step = _rounding_step(self.before)
        if not (step and self.are_amounts):
            return None
        before = np.unique(self.before)
        now = np.unique(self.now)
        is_rounded_as_before = _alignment(now, step) > LEAST_ALIGNMENT
        # Round numbers can land on a step by themselves: 5,000 feet are just 1,524 metres.
        now = now[~_are_whole(now / (ROUND_STEPS * step))]
        if not len(now):
            return None
        least = max(LEAST_ALIGNMENT, ALIGNMENT_STANDARD_ERRORS / np.sqrt(2 * len(now)))
        for conversion in (*plausible_factors(self.name), *self._plausible_temperatures()):
            # Smaller numbers that are rounded as before reach every step, and so leave no trace.
            if conversion.factor == 1 or (conversion.factor < 1 and is_rounded_as_before):
                continue
            was_converted_too = _alignment(conversion.undo(before), step) > LEAST_ALIGNMENT / 2
            rival = conversion.round_rival(self.name)
            rival_alignment = _alignment(rival.undo(now), step) if rival else 0
            is_aligned = _alignment(conversion.undo(now), step) > max(least, rival_alignment)
            if is_aligned and not was_converted_too and self._explains_the_shift(conversion):
                return conversion
        return None

    def conversion_by_distribution(self) -> Conversion | None:
        """Return the conversion whose undoing restores the column's mean and spread, if there is one."""
        if not self.are_amounts:
            return None
        temperature = next(filter(self._restores_the_temperatures, self._plausible_temperatures()), None)
        if temperature or not self.keeps_its_relative_spread:
            return temperature
        return known_conversion(self.name, self.log_factor, self.standard_error)

    def _plausible_temperatures(self) -> Iterator[Conversion]:
        """Yield the conversions from degrees Celsius and to them, where those values could be such."""
        lowest, highest = CELSIUS_RANGE
        for known in TEMPERATURES:
            for conversion, celsius in ((known, self.before), (known.inverse, self.now)):
                if lowest <= celsius.min() and celsius.max() <= highest and celsius.std() < known.offset / 2:
                    yield conversion

    def _explains_the_shift(self, conversion: Conversion) -> bool:
        """Return whether undoing the conversion takes the values most of the way back."""
        if not conversion.offset:
            return bool(
                abs(self.log_factor - np.log(conversion.factor)) < MOST_SHIFT_LEFT * abs(self.log_factor)
            )
        usual = self.before.mean()
        left = abs(conversion.undo(self.now).mean() - usual)
        return bool(left < MOST_SHIFT_LEFT * abs(self.now.mean() - usual))

    def _restores_the_temperatures(self, conversion: Conversion) -> bool:
        """Return whether undoing the conversion restores the mean and the spread, and no factor would."""
        before = self.before
        now = self.now
        # Far above zero, a temperature's formula is close to a plain factor, which may be real growth.
        if before.mean() and now.mean() and _have_the_same_spread(before / before.mean(), now / now.mean()):
            return False
        restored = conversion.undo(now)
        # A unit moves the mean far more than the weather does, so half a standard deviation is allowed.
        is_close = abs(restored.mean() - before.mean()) < before.std() / 2
        return bool(is_close and _have_the_same_spread(before, restored))


def column_samples(name: str, old: Evidence, rows: pd.DataFrame) -> ColumnSamples:
    """Return a numeric column's values in the sample that a model was trained on, and in these rows."""
    before = values_in_time_order(old, name)
    return ColumnSamples(
        name, before, rows[name].dropna().to_numpy(), is_along_time=bool(old.experiment.time)
    )


def values_in_time_order(evidence: Evidence, name: str) -> np.ndarray:
    """Return a numeric column of the sample without its blanks, ordered by `time` if there is one."""
    frame = evidence.sample.frame
    values = frame[name].to_numpy()
    if evidence.experiment.time:
        values = values[frame[evidence.experiment.time].array.argsort()]
    return values[~np.isnan(values)]


def unit_factor(before: np.ndarray, now: np.ndarray, least: float) -> float | None:
    """Return the factor between two samples, if it is at least `least` and looks like that of a unit.

    A unit moves the logarithms, and leaves their spread and the signs as they were. A factor of -1 stands
    for values of the same size that all have the other sign.
    """
    samples = ColumnSamples("", before[before != 0], now[now != 0])
    if min(map(len, samples.sizes)) < FEWEST_ROWS:
        return None
    spreads = [logs.std() for logs in samples.logs]
    if max(spreads) > 2.5 * min(spreads) + 1e-9:
        return None

    jump = samples.log_factor
    sign_change = abs((samples.before < 0).mean() - (samples.now < 0).mean())
    if sign_change > 0.9 and abs(jump) < np.log(1.25):
        return -1.0
    # The factor must reach `least`, and be significantly above half of it.
    significant_from = np.log(max(least / 2, 1)) + STANDARD_ERRORS * samples.standard_error
    is_far = abs(jump) >= max(np.log(least), significant_from)
    return float(np.exp(jump)) if is_far and sign_change < 0.4 else None


def _have_the_same_spread(before: np.ndarray, now: np.ndarray) -> bool:
    """Return whether the two standard deviations differ by no more than noise and SPREAD_TOLERANCE."""
    noise = np.sqrt(1 / (2 * len(before)) + 1 / (2 * len(now)))
    return bool(abs(np.log(now.std() / before.std())) <= SPREAD_TOLERANCE + STANDARD_ERRORS * noise)


def _rounding_step(values: np.ndarray) -> float | None:
    """Return the largest step, such as 0.1 or 5, of which all values are multiples, or None if unrounded."""
    for decimals in range(MOST_DECIMALS + 1):
        scaled = values * 10**decimals
        if np.abs(scaled).max(initial=0) < 1e9 and _are_whole(scaled).all():
            return float(np.gcd.reduce(scaled.round().astype(np.int64)) / 10**decimals)
    return None


def _are_whole(values: np.ndarray) -> np.ndarray:
    return np.abs(values - values.round()) <= 1e-3


def _alignment(values: np.ndarray, step: float) -> float:
    """Return 1 if all values are multiples of the step, and about 0 if they lie anywhere between them.

    It is the mean cosine of the V test for angles, whose standard error by chance is 1 / sqrt(2 n).
    """
    return float(np.cos(2 * np.pi * values / step).mean())
