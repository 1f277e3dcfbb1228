"""Builds the axes of plots: a range that holds some values, and its ticks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from foldwise.core.models.model import Model
from foldwise.core.preprocessing.expressions import DAYS_BEFORE_MONTH
from foldwise.core.wording import could_be_years
from foldwise.report.effect_labels import MONTHS, multiplies, scale_in_words
from foldwise.report.formats import number

PADDING = 0.04
MOST_STEPS = 6
LARGEST = 1e300  # The distance between two larger values would overflow.
LARGEST_LOG = 30
SUFFIXES = ((1e9, "B"), (1e6, "M"), (1e3, "k"))


@dataclass(frozen=True)
class Scale:
    """An axis, with its label, its range and its labelled ticks."""

    label: str
    low: float  # On a logarithmic scale, `low` and `high` are base-10 logarithms.
    high: float
    ticks: Sequence[tuple[float, str]]
    log: bool = False

    def share(self, values: ArrayLike) -> np.ndarray:
        """Return how far along the axis each value lies, from 0 to 1, or NaN if it cannot be placed."""
        return (_axis_coordinates(values, self.log) - self.low) / (self.high - self.low)

    @property
    def ends(self) -> np.ndarray:
        """The two ends of the axis, in the values' own units."""
        ends = np.array([self.low, self.high])
        return 10**ends if self.log else ends


def linear(label: str, *values: ArrayLike, whole: bool = False) -> Scale:
    """Return a linear scale that holds all the values. `whole` puts ticks at whole numbers only."""
    low, high = _padded_range(values, log=False)
    if could_be_years([low, high]):
        years = _round_ticks(low, high, whole=whole or high - low > 1)
        return Scale(label, low, high, [(year, text.replace(",", "")) for year, text in _labelled(years)])
    return Scale(label, low, high, _labelled(_round_ticks(low, high, whole)))


def logarithmic(label: str, *values: ArrayLike) -> Scale:
    """Return a logarithmic scale that holds all the positive values."""
    low, high = _padded_range(values, log=True)
    if high - low < 0.8:
        return Scale(label, low, high, _labelled(_round_ticks(10**low, 10**high)), log=True)
    leads = (1, 2, 5) if high - low < 2 else (1, 3) if high - low < 3 else (1,)
    stride = math.ceil((high - low) / MOST_STEPS)
    powers = [power for power in range(math.floor(low), math.ceil(high)) if power % stride == 0]
    ticks = [
        lead * 10.0**power for power in powers for lead in leads if low <= power + math.log10(lead) <= high
    ]
    return Scale(label, low, high, [_labelled([tick])[0] for tick in ticks], log=True)


def as_shown(effects: np.ndarray, model: Model) -> np.ndarray:
    """Return effects on the scale of the link as factors, if the model multiplies, or else as they are."""
    return np.exp(effects.clip(-LARGEST_LOG, LARGEST_LOG)) if multiplies(model) else effects


def of_effects(model: Model, *shown: ArrayLike) -> Scale:
    """Return a scale for values from `as_shown`. It includes the value that means no effect."""
    label = scale_in_words(model)
    return logarithmic(label, *shown, 1) if multiplies(model) else linear(label, *shown, 0)


def shares(label: str, top: float = 1) -> Scale:
    """Return a scale of percentages, for shares from 0 to `top`."""
    return Scale(label, -0.02 * top, 1.02 * top, [(top * k / 4, f"{top * k / 4:.0%}") for k in range(5)])


def days(label: str, values: ArrayLike) -> Scale:
    """Return a scale for dates, which are given as days since 1970."""
    low, high = _padded_range([values], log=False)
    unit = "m" if high - low < 4 else "D" if high - low < 130 else "M" if high - low < 1500 else "Y"
    first, last = (np.datetime64(round(end * 1440), "m").astype(f"M8[{unit}]") for end in (low, high))
    marks = np.arange(first + 1, last + 1, max((last - first).astype(int) // 4, 1))
    ticks = [(mark.astype("M8[m]").astype(float) / 1440, str(mark).replace("T", " ")) for mark in marks]
    return Scale(label, low, high, ticks)


def hours(label: str) -> Scale:
    """Return a scale for the time of day, in hours."""
    return Scale(label, -0.3, 24.3, [(hour, f"{hour:02}:00") for hour in range(0, 25, 6)])


def months(label: str) -> Scale:
    """Return a scale for the time of year, in days from 1 January."""
    return Scale(label, -4, 370, list(zip(DAYS_BEFORE_MONTH, MONTHS, strict=True)))


def named(label: str, names: Sequence[str]) -> Scale:
    """Return a scale with one position for each name, at 0, 1, 2 and so on."""
    return Scale(label, -0.6, len(names) - 0.4, list(enumerate(names)))


def _axis_coordinates(values: ArrayLike, log: bool) -> np.ndarray:
    """Return the values as floats, or their base-10 logarithms, with NaN for any that cannot be drawn."""
    numbers = np.asarray(values, dtype=float)
    numbers = np.where(np.abs(numbers) < LARGEST, numbers, np.nan)
    return np.log10(np.where(numbers > 1 / LARGEST, numbers, np.nan)) if log else numbers


def _padded_range(values: Sequence[ArrayLike], log: bool) -> tuple[float, float]:
    """Return the ends of an axis that holds all the values with a margin, as logarithms if `log` is set."""
    placed = np.concatenate([_axis_coordinates(part, log).ravel() for part in values])
    placed = placed[~np.isnan(placed)]
    low, high = (float(placed.min()), float(placed.max())) if len(placed) else (0.0, 1.0)
    if high - low <= max(1e-12 * abs(high), 1 / LARGEST):
        margin = abs(high) / 10 if abs(high) > 1 / LARGEST and not log else 1.0
    else:
        margin = (high - low) * PADDING
    return (max(low - margin, -307), min(high + margin, 307)) if log else (low - margin, high + margin)


def _round_ticks(low: float, high: float, whole: bool = False) -> list[float]:
    """Return evenly spaced round numbers between `low` and `high`."""
    least = (high - low) / MOST_STEPS
    unit = 10.0 ** math.floor(math.log10(least))
    leads = (1, 2, 5, 10, 20) if whole else (1, 2, 2.5, 5, 10, 20)
    step = max(next(unit * lead for lead in leads if unit * lead >= least), whole)
    return [k * step for k in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _labelled(ticks: Sequence[float]) -> list[tuple[float, str]]:
    """Return each tick with a label that has enough digits to tell it from its neighbours."""
    largest = max(map(abs, ticks), default=0)
    step = ticks[1] - ticks[0] if len(ticks) > 1 else largest
    digits = math.ceil(math.log10(largest / step)) + 2 if largest else 1
    fits = 1e4 <= largest < 1e12
    unit, suffix = next(((u, s) for u, s in SUFFIXES if fits and largest >= u and step > u / 11), (1, ""))
    return [(tick, number(tick / unit, max(digits, 4)) + suffix * bool(tick)) for tick in ticks]
