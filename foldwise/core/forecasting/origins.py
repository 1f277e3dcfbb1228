"""A row for each series, origin and step ahead, holding only what was known at the origin."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from foldwise.core.data.features import RowArrays
from foldwise.core.forecasting.panel import Panel
from foldwise.core.forecasting.terms import (
    FADING,
    Smoother,
    decompose,
    smoother,
    unexplained,
    weighted_mean,
    window_length,
    without_spikes,
)

CELLS_AT_ONCE = 250_000
# A window is logged unless some value is under this share of the mean of its neighbours.
NEAR_ZERO = 0.1
LARGEST_LOG = 50
HARMONICS = 3
TYPICAL_SEASON = 0.1  # As a share of the level. It puts the shared waves on the scale of the other terms.
LARGEST_SURPRISE = 5


@dataclass(frozen=True)
class Origins(RowArrays):
    """Arrays of origins by steps. A model predicts `correction`: what `first` misses, over `spread`."""

    series: np.ndarray
    period: np.ndarray  # Of the origin, as a place in the panel.
    logged: np.ndarray
    size: np.ndarray  # What a series that is not logged is divided by.
    floor: np.ndarray  # Zero for a series that has never been negative.
    first: np.ndarray
    spread: np.ndarray
    terms: np.ndarray  # By origin, step and term.
    names: tuple[str, ...]

    @property
    def targets(self) -> tuple[np.ndarray, np.ndarray]:
        """The panel's cells that are forecast."""
        return self.series[:, None], self.period[:, None] + np.arange(1, self.first.shape[1] + 1)

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.terms.reshape(-1, len(self.names)), columns=list(self.names))

    def correction(self, y: np.ndarray) -> np.ndarray:
        # A logged series may yet fall to zero.
        logs = np.log(np.maximum(y, NEAR_ZERO * np.exp(self.first.clip(-LARGEST_LOG, LARGEST_LOG))))
        return (np.where(self.logged, logs, y / self.size) - self.first) / self.spread

    def in_units(self, correction: np.ndarray) -> np.ndarray:
        scaled = self.first + self.spread * correction
        y = np.where(self.logged, np.exp(scaled.clip(-LARGEST_LOG, LARGEST_LOG)), scaled * self.size)
        return np.maximum(y, self.floor)


def at_origins(panel: Panel, series: np.ndarray, period: np.ndarray) -> Origins:
    width = window_length(panel.inputs.calendar.seasons)
    windows = {
        name: sliding_window_view(np.pad(array, ((0, 0), (width - 1, 0)), constant_values=np.nan), width, 1)
        for name, array in {str(panel.experiment.target): panel.y, **panel.columns}.items()
    }
    parts, count = [], max(CELLS_AT_ONCE // width, 1)
    for start in range(0, len(series), count):
        cells = series[start : start + count], period[start : start + count]
        parts.append(_origins(panel, *cells, {name: each[cells] for name, each in windows.items()}))
    return Origins.join(parts)


def _origins(panel: Panel, series: np.ndarray, period: np.ndarray, past: dict[str, np.ndarray]) -> Origins:
    calendar, target = panel.inputs.calendar, str(panel.experiment.target)
    y = without_spikes(past[target], calendar.season)
    ahead = period[:, None] + np.arange(1, panel.horizon + 1)
    logged, size = _is_far_from_zero(y), np.nanmean(np.abs(y), axis=1, keepdims=True)
    size = np.where(size > 0, size, 1)
    scaled = np.where(logged, np.log(np.where(logged, y, 1)), y / size)
    known: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    for name in panel.inputs.known:
        # The column is smoothed over the very periods that the target is.
        before, after = np.where(np.isnan(y), np.nan, past[name]), panel.columns[name][series[:, None], ahead]
        known |= _as_numbers(panel, name, before, after)
    weights = smoother(
        unexplained(scaled, [before for before, _ in known.values()]), calendar.season, panel.horizon
    )
    first, own = decompose(scaled, weights, calendar.seasons[1:])
    terms = {f"{target} ({name})": term for name, term in own.items()}
    terms |= dict(_calendar_terms(panel, weights, y, ahead))
    for name, (before, after) in known.items():
        # The target's first forecast holds the effect of the column's own, so only the difference counts.
        usual, own = decompose(before, weights, ())
        terms[f"{name} (known)"] = np.where(np.isnan(before).all(axis=1, keepdims=True), 0, after - usual)
        terms[f"{name} (latest)"] = own["latest"]
    terms = {name: term / weights.spread for name, term in terms.items()}
    for name in panel.inputs.lagged:
        terms[f"{name} (lagged)"] = _surprise(past[name], calendar.season, panel.horizon)
    floor = np.where((y < 0).any(axis=1, keepdims=True), -np.inf, 0)
    stacked = np.nan_to_num(np.stack(list(terms.values()), axis=-1))
    return Origins(series, period, logged, size, floor, first, weights.spread, stacked, tuple(terms))


def _is_far_from_zero(windows: np.ndarray) -> np.ndarray:
    """Such a series is taken to move in proportion to its level, its season too."""
    # The geometric mean, so that the periods beside a tall peak are no dips.
    neighbours = np.sqrt(np.abs(windows[:, :-2] * windows[:, 2:]))
    dips = (windows[:, 1:-1] < NEAR_ZERO * neighbours).any(axis=1)
    return ~(dips | (windows <= 0).any(axis=1))[:, None]


def _calendar_terms(
    panel: Panel, weights: Smoother, y: np.ndarray, ahead: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    calendar, time, season = panel.inputs.calendar, panel.experiment.time, weights.season
    if (calendar.unit, calendar.size) == ("month", 1):
        yield f"{time} (weekdays)", calendar.extra_weekdays(panel.first + ahead)
    if not panel.experiment.series:
        return
    # A series too short or too noisy to show its own season borrows that of the others.
    lacking, ages = TYPICAL_SEASON * (1 - weights.seasonality[:, None]), np.arange(season)[::-1]
    then, now = (panel.first + ahead) % season, (panel.first + ahead[:, :1] - 1 - ages) % season
    in_level = ~np.isnan(y[:, -season:]) * (1 - weights.gain[:, None]) ** ages
    in_level /= in_level.sum(axis=1, keepdims=True)
    for k in range(1, min(HARMONICS, season // 2) + 1):
        for wave in (np.cos,) if 2 * k == season else (np.cos, np.sin):
            values = wave(2 * np.pi * k * np.arange(season) / season)
            change = values[then] - (values[now] * in_level).sum(axis=1, keepdims=True)
            yield f"{time} ({wave.__name__} {k})", lacking * change


def _as_numbers(
    panel: Panel, name: str, before: np.ndarray, after: np.ndarray
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """A known column up to the origin and after it. A category gives a flag for each level."""
    if (levels := panel.inputs.known[name]) is not None:
        return {f"{name}[{level}]": (_flag(before, k), _flag(after, k)) for k, level in enumerate(levels)}
    if panel.experiment.series:
        # Series share the effect of a change in proportion, whatever the size of their prices.
        positive = ~(np.hstack([before, after]) <= 0).any(axis=1, keepdims=True)
        before, after = (np.where(positive, np.log(np.where(positive, x, 1)), x) for x in (before, after))
    return {name: (before, after)}


def _flag(codes: np.ndarray, level: int) -> np.ndarray:
    return np.where(np.isnan(codes), np.nan, codes == level)


def _surprise(windows: np.ndarray, season: int, horizon: int) -> np.ndarray:
    """How far a column is from its recent mean at the origin, in its usual changes."""
    usual = weighted_mean(np.abs(np.diff(windows)), np.ones(1))
    change = windows[:, -1] - weighted_mean(windows[:, -max(season, 4) :], np.ones(1))
    surprise = np.clip(change / np.where(usual > 0, usual, np.inf), -LARGEST_SURPRISE, LARGEST_SURPRISE)
    return surprise[:, None] * FADING ** np.arange(horizon)
