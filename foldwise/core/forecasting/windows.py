"""What is known at each origin: the target's recent past on its working scale, and the known columns."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from foldwise.core.forecasting.closures import latest_same_phase
from foldwise.core.forecasting.known_effects import WindowRegression, floor_of_logged, without_effects
from foldwise.core.forecasting.panel import Panel
from foldwise.core.forecasting.terms import window_length, without_spikes

CELLS_AT_ONCE = 250_000
# A window is logged unless some value is under this share of the mean of its neighbours.
NEAR_ZERO = 0.1
# A special day whose factor is further from 1 than this says too little of the ordinary level.
MILD_FACTOR = 2
STRAY_ZEROS = 0.03


@dataclass(frozen=True)
class Regressor:
    """A numeric known column, a level of a categorical one, or a holiday, as numbers around each origin."""

    name: str
    before: np.ndarray  # The values up to the origin, in shape (n_windows, width).
    after: np.ndarray  # The values after the origin, in shape (n_windows, horizon).
    # Where a logged number is far below its usual values, and so is held at its floor. None if not logged.
    is_floored: tuple[np.ndarray, np.ndarray] | None = None
    has_terms: bool = True  # Whether the model corrects its effect.


@dataclass(frozen=True)
class Windows:
    """The recent past at a batch of origins. Every array has a row for each origin."""

    series: np.ndarray
    period: np.ndarray  # The origin's position on the panel's time axis.
    logged: np.ndarray
    size: np.ndarray  # What a series that is not logged is divided by.
    floor: np.ndarray  # Zero for a series that has never been negative.
    scaled: np.ndarray  # Shape (n_windows, width), as if on ordinary days. NaN where closed or unknown.
    is_spike: np.ndarray  # Shape (n_windows, width).
    is_closed_ahead: np.ndarray  # Shape (n_windows, horizon).
    regressors: tuple[Regressor, ...]
    lagged: dict[str, np.ndarray]

    def regression(self, season: int) -> WindowRegression:
        """Return each window's regression of the scaled target on the regressors."""
        return WindowRegression.fit(
            self.scaled, np.stack([each.before for each in self.regressors], axis=1), season
        )


def windows_at(panel: Panel, series: np.ndarray, period: np.ndarray) -> Iterator[Windows]:
    """Yield the windows that end at these origins, in their order and a batch at a time."""
    width = window_length(panel.inputs.calendar.seasons)

    def sliding(array: np.ndarray, before_the_start: float = np.nan) -> np.ndarray:
        padded = np.pad(array, ((0, 0), (width - 1, 0)), constant_values=before_the_start)
        return sliding_window_view(padded, width, axis=1)

    values = sliding(panel.y)
    ordinary = sliding(_on_ordinary_days(panel))
    closures = sliding(panel.closed_as_zero, False)
    columns = {name: sliding(array) for name, array in panel.columns.items()}
    holidays = {name: sliding(counts[None], 0)[0] for name, counts in panel.holidays.items()}
    past_phases = latest_same_phase(np.arange(1 - width, 1), panel.cycle) - 1
    future_phases = latest_same_phase(np.arange(1, panel.horizon + 1), panel.cycle) - 1

    batch_size = max(CELLS_AT_ONCE // width, 1)
    for start in range(0, len(series), batch_size):
        origins = series[start : start + batch_size], period[start : start + batch_size]
        ahead = origins[0][:, None], origins[1][:, None] + np.arange(1, panel.horizon + 1)
        raw = values[origins]
        closed = closures[origins]
        y = np.where((raw == 0) & (closed | closed[:, past_phases]), np.nan, ordinary[origins])
        y = np.where(np.isnan(y).all(axis=1, keepdims=True), raw, y)
        despiked = without_spikes(y, panel.inputs.calendar.season)
        size = np.nanmean(np.abs(despiked), axis=1, keepdims=True)
        size = np.where(size > 0, size, 1)

        regressors = []
        for name in panel.inputs.known:
            regressors += _regressors(panel, name, columns[name][origins], panel.columns[name][ahead])
        for name, counts in panel.holidays.items():
            regressors.append(Regressor(name, holidays[name][origins[1]], counts[ahead[1]], has_terms=False))
        logged = _is_far_from_zero(despiked)
        if panel.inputs.effects and regressors:
            logged |= _has_only_known_dips(despiked, logged, regressors, panel.inputs.calendar.season)
        yield Windows(
            *origins,
            logged=logged,
            size=size,
            floor=np.where(((despiked < 0) & (raw < 0)).any(axis=1, keepdims=True), -np.inf, 0),
            scaled=np.where(logged, np.log(np.where(y > 0, y, np.nan)), y / size),
            is_spike=np.isnan(despiked) & ~np.isnan(y),
            is_closed_ahead=closed[:, future_phases],
            regressors=tuple(regressors),
            lagged={name: columns[name][origins] for name in panel.inputs.lagged},
        )


def _on_ordinary_days(panel: Panel) -> np.ndarray:
    """Return the target less the effects of special days."""
    special = panel.special_days
    is_mild = (special.factor > 1 / MILD_FACTOR) & (special.factor < MILD_FACTOR) & (special.shift == 0)
    return panel.y / np.where(is_mild, special.factor, np.nan)


def _is_far_from_zero(windows: np.ndarray) -> np.ndarray:
    """Return a mask of shape (n_windows, 1) of the windows that stay far enough from 0 to be logged.

    Such a window is taken to move in proportion to its level, and so is its season.
    """
    # The geometric mean is used so that the periods beside a tall peak are no dips.
    neighbours = np.sqrt(np.abs(windows[:, :-2] * windows[:, 2:]))
    dips = (windows[:, 1:-1] < NEAR_ZERO * neighbours).any(axis=1)
    return ~(dips | (windows <= 0).any(axis=1))[:, None]


def _has_only_known_dips(
    windows: np.ndarray, logged: np.ndarray, regressors: list[Regressor], season: int
) -> np.ndarray:
    """Return which of the windows that are not `logged` are far from zero but for the known columns."""
    found = np.zeros(logged.shape, dtype=bool)
    is_candidate = ~logged[:, 0] & ~(windows <= 0).any(axis=1)
    if is_candidate.any():
        logs = np.log(windows[is_candidate])
        x = np.stack([each.before[is_candidate] for each in regressors], axis=1)
        slopes = WindowRegression.fit(logs, x, season).own_effects()
        found[is_candidate] = _is_far_from_zero(np.exp(without_effects(logs, x, slopes)))
    return found


def _regressors(panel: Panel, name: str, before: np.ndarray, after: np.ndarray) -> list[Regressor]:
    """Return the regressors that encode a known column. No planned value changes the encoding of another."""
    levels = panel.inputs.known[name]
    if levels is not None:
        return [
            Regressor(f"{name}[{level}]", _level_indicator(before, k), _level_indicator(after, k))
            for k, level in enumerate(levels)
        ]
    is_logged = logs_column(panel, name, before)
    if not is_logged.any() and panel.inputs.effects:
        return [Regressor(name, before, after)]
    floor = floor_of_logged(before)
    is_floored = is_logged & (before < floor), is_logged & (after < floor)
    number = Regressor(
        name,
        np.where(is_logged, np.log(np.maximum(before, floor)), before),
        np.where(is_logged, np.log(np.maximum(after, floor)), after),
        is_floored,
    )
    # A price of 0 may mean free, or not on sale, or not recorded. Its own flag learns which.
    flag = Regressor(f"{name}[near 0]", is_floored[0] * 1.0, is_floored[1] * 1.0, has_terms=False)
    return [number, flag]


def logs_column(panel: Panel, name: str, before: np.ndarray) -> np.ndarray:
    """Return whether a known number is logged, in shape (n_windows, 1), given its windows."""
    if panel.inputs.effects:
        return np.full((len(before), 1), name in panel.inputs.effects.logged)
    # The series share one coefficient, of the logarithm wherever the past has one.
    n_values = (~np.isnan(before)).sum(axis=1, keepdims=True)
    is_positive = (before <= 0).sum(axis=1, keepdims=True) <= STRAY_ZEROS * n_values
    return is_positive & bool(panel.experiment.series)


def _level_indicator(codes: np.ndarray, level: int) -> np.ndarray:
    """Return the indicator of one level of a coded category, which is NaN where the code is."""
    return np.where(np.isnan(codes), np.nan, codes == level)
