"""Exponential smoothing and the theta method, fitted to many windows at once, for `auto` to blend in.

Windows are as in `terms`: a row for each origin, the oldest period first, and NaN for no value. A library
fits one series at a time by a numerical search, and a backtest has tens of thousands of windows. Here one
pass runs a grid of models over all windows, and their forecasts are averaged by how well each has fitted.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from foldwise.core.forecasting.terms import USUAL_DECAY, seasonal_pattern, weighted_mean

ALPHAS = (0.05, 0.12, 0.25, 0.45, 0.7, 1.0)
# Each entry has the trend's beta as a share of alpha, its damping, and its number of parameters.
# The entries are no trend, a constant drift, and three damped trends.
TRENDS = ((0.0, 1.0, 0), (0.0, 1.0, 1), (0.05, 0.98, 2), (0.2, 0.92, 2), (0.6, 0.85, 2))
GAMMA_SHARES = (0.0, 0.25, 0.55)  # Gamma, as a share of 1 - alpha.
EARLIER_CYCLE = 1.5  # The weight of a cycle against the one after it, in the season that a model starts from.
# Akaike's weights divide the criterion by 2. Flatter ones rely less on the model that happened to fit best.
TEMPERATURE = 4.0
THETA_ALPHAS = (0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0)
FLOOR_SHARE = 0.3  # A falling straight line stops at this share of a positive window's least value.


@dataclass(frozen=True)
class HoltWinters:
    """Additive damped Holt-Winters models, in the error correction form. Arrays have shape (n_models, 1)."""

    alpha: np.ndarray
    beta: np.ndarray
    gamma: np.ndarray
    damping: np.ndarray

    def run(
        self, windows: np.ndarray, level: np.ndarray, trend: np.ndarray, seasons: np.ndarray, power: int = 1
    ) -> np.ndarray:
        """Move the states, in place, from before each window's first value to its end.

        `level` and `trend` have shape (n_models, n_windows), and `seasons` has the phase before those.
        Returns the sum of the absolute one-step errors to this power, in the shape of `level`.
        """
        is_present = ~np.isnan(windows.T)
        values = np.ascontiguousarray(np.nan_to_num(windows.T))
        start = is_present.argmax(axis=0)
        loss = np.zeros(level.shape)
        for t in range(start.min(), len(values)):
            has_begun = t >= start
            season = seasons[t % len(seasons)]
            trend *= np.where(has_begun, self.damping, 1)
            level += trend * has_begun
            error = (values[t] - level - season) * is_present[t]
            level += self.alpha * error
            trend += self.beta * error
            season += self.gamma * error
            loss += np.abs(error) ** power
        return loss


def holt_winters(windows: np.ndarray, season: int, horizon: int) -> np.ndarray:
    """Return the weighted mean forecast of a grid of models, in shape (n_windows, horizon)."""
    gamma_shares = GAMMA_SHARES if season > 1 else (0.0,)
    grid = [(alpha, *trend, share) for alpha, trend, share in product(ALPHAS, TRENDS, gamma_shares)]
    alpha, beta_share, damping, trend_parameters, gamma_share = np.array(grid).T[:, :, None]
    models = HoltWinters(alpha, alpha * beta_share, gamma_share * (1 - alpha), damping)

    overall = seasonal_pattern(windows, season, 1.0)
    earliest = seasonal_pattern(windows, season, EARLIER_CYCLE)
    seasons = np.where(gamma_share > 0, earliest.T[:, None], overall.T[:, None])
    slope = weighted_mean((windows[:, season:] - windows[:, :-season]) / season, np.ones(1))
    trend = (trend_parameters > 0) * slope
    level = _starting_level(windows - np.tile(overall, windows.shape[1] // season), alpha, trend)
    loss = models.run(windows, level, trend, seasons)

    # The corrected Akaike criterion under Laplace errors, which one wild value does not settle.
    count = (~np.isnan(windows)).sum(axis=1)
    n_parameters = trend_parameters + (gamma_share > 0)
    penalty = 2 * n_parameters * count / np.maximum(count - n_parameters - 3, 1)
    aicc = 2 * count * np.log(loss + 1e-12) + penalty
    weights = _weights_from_costs(aicc / TEMPERATURE)

    damped_steps = np.cumsum(damping ** np.arange(1, horizon + 1), axis=1)
    pattern = (weights * seasons).sum(axis=1).T[:, np.arange(horizon) % season]
    return (weights * level).sum(axis=0)[:, None] + (weights * trend).T @ damped_steps + pattern


def theta(windows: np.ndarray, logged: np.ndarray, season: int, horizon: int) -> np.ndarray:
    """Return the theta method's forecast, with shape (n_windows, horizon).

    That is simple exponential smoothing with a drift of half the regression line's slope. The line is
    straight in the target's own units, even for the windows that are `logged`. The forecast is on the
    window's scale.
    """
    pattern = seasonal_pattern(windows, season, USUAL_DECAY)
    adjusted = windows - np.tile(pattern, windows.shape[1] // season)
    adjusted = np.where(logged, np.exp(np.where(logged, adjusted, 0)), adjusted)
    is_present = ~np.isnan(adjusted)
    times = np.where(is_present, np.arange(adjusted.shape[1]), np.nan)
    times -= weighted_mean(times, np.ones(1))[:, None]
    slope = np.nansum(times * adjusted, axis=1) / np.maximum(np.nansum(times**2, axis=1), 0.5)
    drift = slope / 2

    alpha = np.array(THETA_ALPHAS)[:, None]
    models = HoltWinters(alpha, 0 * alpha, 0 * alpha, np.ones(alpha.shape))
    first_values = np.nan_to_num(adjusted[np.arange(len(adjusted)), is_present.argmax(axis=1)])
    level = np.tile(first_values - drift, (len(alpha), 1))
    trend = np.tile(drift, (len(alpha), 1))
    # This also moves `level`, in place, to the end of each window.
    squared_errors = models.run(adjusted, level, trend, np.zeros((1, *level.shape)), power=2)
    weights = _weights_from_costs(is_present.sum(axis=1) / 2 * np.log(squared_errors + 1e-300))

    line = (weights * level).sum(axis=0)[:, None] + drift[:, None] * np.arange(1, horizon + 1)
    lowest = FLOOR_SHARE * np.fmin.reduce(adjusted, axis=1, keepdims=True)
    scaled = np.where(logged, np.log(np.where(logged, np.maximum(line, lowest), 1)), line)
    return scaled + pattern[:, np.arange(horizon) % season]


def last_cycle(windows: np.ndarray, season: int, horizon: int) -> np.ndarray:
    """Return the seasonal naive forecast with the last cycle's growth, which is NaN where it has a gap."""
    latest = windows[:, -season:]
    growth = weighted_mean(latest - windows[:, -2 * season : -season], np.ones(1))
    cycles, phases = np.divmod(np.arange(horizon), season)
    return latest[:, phases] + growth[:, None] * (cycles + 1)


def _starting_level(adjusted: np.ndarray, alpha: np.ndarray, trend: np.ndarray) -> np.ndarray:
    """Return each model's level just before each window's first value, by smoothing backwards.

    `alpha` has shape (n_models, 1). `trend` and the result have shape (n_models, n_windows).
    """
    is_present = ~np.isnan(adjusted)
    elapsed = np.arange(adjusted.shape[1]) - is_present.argmax(axis=1)[:, None]
    level = np.empty(trend.shape)
    for one_alpha in np.unique(alpha):
        weights = (1 - one_alpha) ** np.maximum(elapsed, 0)
        mean_time = weighted_mean(np.where(is_present, elapsed + 1, np.nan), weights)
        own = alpha[:, 0] == one_alpha
        level[own] = weighted_mean(adjusted, weights) - trend[own] * mean_time
    return level


def _weights_from_costs(costs: np.ndarray) -> np.ndarray:
    """Return weights in proportion to exp(-cost), which sum to 1 over the first axis."""
    weights = np.exp(costs.min(axis=0) - costs)
    return weights / weights.sum(axis=0)
