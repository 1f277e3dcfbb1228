"""A row for each series, origin and step ahead, holding only what was known at the origin."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foldwise.core.data.features import RowArrays
from foldwise.core.forecasting.known_effects import ends_in_unseen_effect, shared_by_period, usual_values
from foldwise.core.forecasting.panel import Panel
from foldwise.core.forecasting.smoothing import holt_winters, last_cycle, theta
from foldwise.core.forecasting.terms import (
    DEVIATION_DECAY,
    SmoothingParameters,
    decompose,
    smoothing_parameters,
    unexplained,
    weighted_mean,
    window_length,
    without_spikes,
)
from foldwise.core.forecasting.windows import NEAR_ZERO, Regressor, Windows, windows_at

LARGEST_LOG = 50
HARMONICS = 3
TYPICAL_SEASON = 0.1  # As a share of the level. It puts the shared waves on the scale of the other terms.
LARGEST_DEVIATION = 5
TREND_TERMS = ("trend", "recent trend", "long mean")
# In a logged window, the known columns may move a forecast by this factor beyond any effect that they had.
FURTHEST_EFFECT = 5

Terms = dict[str, np.ndarray]  # By name, an array of origins by steps.


@dataclass(frozen=True)
class Origins(RowArrays):
    """The first forecast from each origin, and the terms from which a model learns to correct it.

    `series` and `period` have shape (n_origins,). `logged`, `size` and `floor` have shape (n_origins, 1),
    and `terms` has shape (n_origins, horizon, n_terms). The other arrays have shape (n_origins, horizon).

    A model predicts the correction, which is the error of `first` divided by `spread`.
    """

    series: np.ndarray
    period: np.ndarray  # The origin's position on the panel's time axis.
    logged: np.ndarray
    size: np.ndarray  # What a series that is not logged is divided by.
    floor: np.ndarray  # Zero for a series that has never been negative.
    first: np.ndarray  # The first forecast, on the window's scale and as if for an ordinary day.
    spread: np.ndarray
    factor: np.ndarray  # The factor of a special day, or 0 for a period that is closed.
    shift: np.ndarray
    std_error: np.ndarray  # Of a special day's shift if it has one, and otherwise of its factor.
    terms: np.ndarray  # By origin, step and term.
    names: tuple[str, ...]

    @property
    def targets(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the index that picks the forecast cells from a panel, in shape (n_origins, horizon)."""
        return self.series[:, None], self.period[:, None] + np.arange(1, self.first.shape[1] + 1)

    def frame(self) -> pd.DataFrame:
        """Return the terms as a table with a row for each origin and step."""
        return pd.DataFrame(self.terms.reshape(-1, len(self.names)), columns=list(self.names))

    def correction(self, y: np.ndarray) -> np.ndarray:
        """Return the correction that would forecast `y`. It is NaN for a closed period, which has none."""
        ordinary = (y - self.shift) / np.where(self.factor > 0, self.factor, np.nan)
        # A logged series may yet fall to zero.
        lowest = NEAR_ZERO * np.exp(self.first.clip(-LARGEST_LOG, LARGEST_LOG))
        logs = np.log(np.maximum(ordinary, lowest))
        return (np.where(self.logged, logs, ordinary / self.size) - self.first) / self.spread

    def in_units(self, correction: np.ndarray) -> np.ndarray:
        """Return the forecasts that these corrections make, in the target's units."""
        scaled = self.first + self.spread * correction
        ordinary = np.where(self.logged, np.exp(scaled.clip(-LARGEST_LOG, LARGEST_LOG)), scaled * self.size)
        return np.maximum(ordinary * self.factor + self.shift, self.floor)

    def special_day_error(self, forecasts: np.ndarray) -> np.ndarray:
        """Return the standard error that a special day's effect adds to each forecast, in its units."""
        ordinary = np.abs(forecasts) / np.where(self.factor > 0, self.factor, np.inf)
        return self.std_error * np.where(self.shift == 0, ordinary, 1)


def at_origins(panel: Panel, series: np.ndarray, period: np.ndarray) -> Origins:
    """Return the first forecasts and terms at these origins. Both arrays have shape (n_origins,)."""
    return Origins.join(
        [_origins_of_windows(panel, windows) for windows in windows_at(panel, series, period)]
    )


def with_shared_effects(panel: Panel, series: np.ndarray, period: np.ndarray) -> Panel:
    """Return the panel with the known columns' effects that its series share, as seen from these origins."""
    effects = panel.inputs.effects
    if not (effects and panel.experiment.series and (panel.inputs.known or panel.holidays)):
        return panel
    names: list[str] = []
    regressions = []
    for windows in windows_at(panel, series, period):
        names = [each.name for each in windows.regressors]
        if not names:
            return panel
        regressions.append(windows.regression(panel.inputs.calendar.season))
    pooled_effects = shared_by_period(regressions, period, panel.y.shape[1])
    shared_then = dict(zip(names, pooled_effects.T, strict=True))
    shared = {name: float(by_period[-1]) for name, by_period in shared_then.items()}
    inputs = replace(panel.inputs, effects=replace(effects, shared=shared))
    return replace(panel, inputs=inputs, shared_then=shared_then)


def _origins_of_windows(panel: Panel, windows: Windows) -> Origins:
    """Return the first forecasts and terms for one batch of windows."""
    calendar = panel.inputs.calendar
    ahead = windows.period[:, None] + np.arange(1, panel.horizon + 1)
    scaled, effect_ahead, own_effects = _without_known_effects(panel, windows)
    # A column is smoothed over the very periods that the target is.
    known = [_masked_like_target(scaled, each) for each in windows.regressors if each.has_terms]
    adjusted = unexplained(scaled, [each.before for each in known])
    weights = smoothing_parameters(adjusted, calendar.season, panel.horizon)
    first, own_terms = decompose(scaled, weights, calendar.seasons[1:])
    if panel.inputs.blends:
        first, own_terms = _blended_forecast(panel, scaled, windows.logged, first, own_terms)

    terms = {f"{panel.experiment.target} ({name})": term for name, term in own_terms.items()}
    terms |= dict(_calendar_terms(panel, weights, scaled, ahead))
    for regressor in known:
        terms |= _known_terms(panel, regressor, weights, own_effects.get(regressor.name))
    terms = {name: term / weights.spread for name, term in terms.items()}
    for name, past in windows.lagged.items():
        terms[f"{name} (lagged)"] = _latest_deviation(past, calendar.season, panel.horizon)

    cells = windows.series[:, None], ahead
    is_open = ~windows.is_closed_ahead
    return Origins(
        windows.series,
        windows.period,
        windows.logged,
        windows.size,
        windows.floor,
        first=first + effect_ahead,
        spread=weights.spread,
        factor=panel.special_days.factor[cells] * is_open,
        shift=panel.special_days.shift[cells] * is_open,
        std_error=panel.special_days.std_error[cells] * is_open,
        terms=np.nan_to_num(np.stack(list(terms.values()), axis=-1)),
        names=tuple(terms),
    )


def _blended_forecast(
    panel: Panel, windows: np.ndarray, logged: np.ndarray, first: np.ndarray, terms: Terms
) -> tuple[np.ndarray, Terms]:
    """Return the mean of the first forecast, Holt-Winters and the theta method, and its terms."""
    calendar = panel.inputs.calendar
    season = calendar.season
    windows = windows[:, -window_length((season,)) :]
    others = {
        "Holt-Winters": holt_winters(windows, season, panel.horizon),
        "theta": theta(windows, logged, season, panel.horizon),
    }
    # A window whose latest cycles are all blank leaves those methods nothing to fit.
    is_blank = np.isnan(windows).all(axis=1, keepdims=True)
    others = {name: np.where(is_blank, first, each) for name, each in others.items()}
    blend = np.mean([first, *others.values()], axis=0)
    if season > 1:
        others["last cycle"] = last_cycle(windows, season, panel.horizon)
    if not calendar.periods_in_a_week:
        # How long trends lasted in past years says little of the next, so the model may not correct them.
        terms = {name: term for name, term in terms.items() if name not in TREND_TERMS}
    return blend, terms | {name: each - blend for name, each in others.items()}


def _without_known_effects(panel: Panel, windows: Windows) -> tuple[np.ndarray, np.ndarray | float, Terms]:
    """Return the windows less the known columns' effects and spikes, and those effects by step ahead.

    The third part has, by regressor, how far each window's slope is from the shared one.
    """
    effects = panel.inputs.effects
    if not (effects and windows.regressors):
        return np.where(windows.is_spike, np.nan, windows.scaled), 0.0, {}
    season = panel.inputs.calendar.season
    names = [each.name for each in windows.regressors]
    if panel.shared_then:
        shared = np.column_stack([panel.shared_then[name][windows.period] for name in names])
    else:
        shared = np.tile([effects.shared.get(name, 0.0) for name in names], (len(windows.period), 1))
    slopes = windows.regression(season).effects(shared)

    past = np.zeros(windows.scaled.shape)
    ahead = np.zeros(windows.is_closed_ahead.shape)
    for regressor, slope in zip(windows.regressors, slopes.T, strict=True):
        usual = usual_values(regressor.before)
        past += slope[:, None] * np.nan_to_num(regressor.before - usual)
        ahead += slope[:, None] * np.nan_to_num(regressor.after - usual)
    margin = np.where(windows.logged, np.log(FURTHEST_EFFECT), np.inf)
    ahead = ahead.clip(past.min(axis=1, keepdims=True) - margin, past.max(axis=1, keepdims=True) + margin)
    own_effects = dict(zip(names, (slopes - shared).T[:, :, None], strict=True))
    adjusted = windows.scaled - past
    adjusted[ends_in_unseen_effect(windows.scaled, past), -1] = np.nan
    return without_spikes(adjusted, season), ahead, own_effects


def _masked_like_target(scaled: np.ndarray, regressor: Regressor) -> Regressor:
    """Return the regressor without the periods that the target lacks, or in which it is held at its floor."""
    is_blank = np.isnan(scaled) | (regressor.is_floored[0] if regressor.is_floored else False)
    return replace(regressor, before=np.where(is_blank, np.nan, regressor.before))


def _known_terms(
    panel: Panel, regressor: Regressor, weights: SmoothingParameters, own_slope: np.ndarray | None
) -> Terms:
    """Return the terms by which a model corrects a known column's effect."""
    # The effect that is left in the target's first forecast is that of the column's own first forecast.
    usual, own_terms = decompose(regressor.before, weights, ())
    change = np.where(np.isnan(regressor.before).all(axis=1, keepdims=True), 0, regressor.after - usual)
    if own_slope is not None and regressor.is_floored:
        # A few such rows would outweigh all others in the model's slope.
        change = np.where(regressor.is_floored[1], 0, change)
    terms = {f"{regressor.name} (known)": change, f"{regressor.name} (latest)": own_terms["latest"]}
    if own_slope is not None and panel.experiment.series:
        terms[f"{regressor.name} (own effect)"] = own_slope * change
    return terms


def _calendar_terms(
    panel: Panel, weights: SmoothingParameters, windows: np.ndarray, ahead: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and values of each calendar term, in shape (n_windows, horizon).

    Monthly series get their number of weekdays. Tables with `series` get Fourier terms for a shared
    season.
    """
    calendar = panel.inputs.calendar
    time = panel.experiment.time
    season = weights.season
    if (calendar.unit, calendar.size) == ("month", 1):
        yield f"{time} (weekdays)", calendar.extra_weekdays(panel.first + ahead)
    if not panel.experiment.series:
        return
    # A series too short or too noisy to show its own season borrows that of the others.
    borrowed_share = TYPICAL_SEASON * (1 - weights.seasonality[:, None])
    ages = np.arange(season)[::-1]
    phases_ahead = (panel.first + ahead) % season
    phases_before = (panel.first + ahead[:, :1] - 1 - ages) % season
    level_weights = ~np.isnan(windows[:, -season:]) * (1 - weights.gain[:, None]) ** ages
    level_weights /= np.maximum(level_weights.sum(axis=1, keepdims=True), 1e-300)
    for k in range(1, min(HARMONICS, season // 2) + 1):
        for wave in (np.cos,) if 2 * k == season else (np.cos, np.sin):
            values = wave(2 * np.pi * k * np.arange(season) / season)
            change = values[phases_ahead] - (values[phases_before] * level_weights).sum(axis=1, keepdims=True)
            yield f"{time} ({wave.__name__} {k})", borrowed_share * change


def _latest_deviation(windows: np.ndarray, season: int, horizon: int) -> np.ndarray:
    """Return a lagged column's latest deviation from its recent mean, in shape (n_windows, horizon).

    The deviation is in units of the column's mean absolute change, and fades with each step ahead.
    """
    mean_change = weighted_mean(np.abs(np.diff(windows)), np.ones(1))
    change = windows[:, -1] - weighted_mean(windows[:, -max(season, 4) :], np.ones(1))
    deviation = np.clip(
        change / np.where(mean_change > 0, mean_change, np.inf), -LARGEST_DEVIATION, LARGEST_DEVIATION
    )
    return deviation[:, None] * DEVIATION_DECAY ** np.arange(horizon)
