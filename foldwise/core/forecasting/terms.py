"""From the periods up to an origin, a first forecast and the terms that a model corrects it with.

Every function here is given windows that end at their origin, so nothing later can reach a forecast.
A window is a row of an array, the oldest period first, with NaN for a period that has no value.
"""

from dataclasses import dataclass

import numpy as np

CYCLES = 8  # A window holds at least this many cycles of the season.
SHORTEST_WINDOW = 48
LONG_CYCLES = 3
# The weight of a cycle against the one after it, in the usual pattern and in the recent one.
USUAL_DECAY = 0.8
RECENT_DECAY = 0.45
# The first forecast has this share of the trend, as in the theta method. A model learns the rest.
TREND_SHARE = 0.5
TREND_CYCLES = 3
DAMPING = 0.98  # The share of the trend that each step keeps.
DEVIATION_DECAY = 0.75  # The share of the latest deviation that each step keeps.
LEAST_ALPHA = 0.1
FEWEST_CHANGES = 8
SPIKE_RATIO = 8  # An outlier lies this many times further from its neighbours than is usual.


@dataclass(frozen=True)
class SmoothingParameters:
    """The smoothing parameters that each window's own past suggests.

    `gain` and `seasonality` have shape (n_windows,), and `spread` has shape (n_windows, horizon).
    """

    season: int
    gain: np.ndarray  # The share of the latest value in the level, as in exponential smoothing.
    seasonality: np.ndarray  # The share of the seasonal pattern that is not noise.
    spread: np.ndarray  # The usual size of an error, by window and step.


def window_length(seasons: tuple[float, ...]) -> int:
    """Return the number of periods in a window, which is a whole number of cycles of the first season."""
    season = int(seasons[0]) if seasons else 1
    longest = max(CYCLES * season, SHORTEST_WINDOW, *(int(LONG_CYCLES * s) + season for s in seasons[1:]))
    return -(-longest // season) * season


def weighted_mean(values: np.ndarray, weights: np.ndarray, axis: int = -1) -> np.ndarray:
    """Return the weighted mean along an axis, ignoring NaN. It is 0 where there is no value."""
    weights = np.where(np.isnan(values), 0.0, weights)
    total = weights.sum(axis=axis)
    return (np.nan_to_num(values) * weights).sum(axis=axis) / np.where(total > 0, total, 1)


def _ages(windows: np.ndarray) -> np.ndarray:
    """Return how many periods before the origin each column of the windows lies, in shape (width,)."""
    return np.arange(windows.shape[1] - 1.0, -1, -1)


def _moving_average(windows: np.ndarray, length: int) -> np.ndarray:
    """Return the centred moving average over `length` periods, in the shape of `windows`.

    Near either end of the values, it stays at the mean of the first or last `length` periods.
    """
    present = ~np.isnan(windows)
    width = windows.shape[1]
    sums, counts = (np.pad(np.cumsum(a, axis=1), ((0, 0), (1, 0))) for a in (np.nan_to_num(windows), present))
    with np.errstate(invalid="ignore"):
        means = (sums[:, length:] - sums[:, :-length]) / (counts[:, length:] - counts[:, :-length])
    first = np.minimum(present.argmax(axis=1), width - length)[:, None]
    starts = [
        np.clip(np.arange(width) - half, first, width - length) for half in {length // 2, (length - 1) // 2}
    ]
    return np.mean([np.take_along_axis(means, start, axis=1) for start in starts], axis=0)


def _slope(windows: np.ndarray, lag: int, memory: float) -> np.ndarray:
    """Return each window's trend per period, in shape (n_windows,), from its changes over `lag` periods.

    A change's weight falls by a factor of e for every `memory` periods of its age.
    """
    changes = (windows[:, lag:] - windows[:, :-lag]) / lag
    return weighted_mean(changes, np.exp(-_ages(changes) / memory))


def _detrended_cycles(windows: np.ndarray, season: int) -> np.ndarray:
    """Return the detrended windows, in shape (n_windows, n_cycles, season).

    Phase 0, on the last axis, is that of the first step ahead.
    """
    level = windows + _slope(windows, season, np.inf)[:, None] * _ages(windows)
    return (level - _moving_average(level, season)).reshape(len(windows), -1, season)


def _pattern(cycles: np.ndarray, decay: float) -> np.ndarray:
    """Return the weighted mean of the cycles, centred on 0, in shape (n_windows, season).

    `decay` is the weight of a cycle against the one after it.
    """
    cycle_ages = np.arange(cycles.shape[1] - 1.0, -1, -1)[:, None]
    pattern = weighted_mean(cycles, decay**cycle_ages, axis=1)
    return pattern - pattern.mean(axis=1, keepdims=True)


def _seasonality(cycles: np.ndarray) -> np.ndarray:
    """Return the share of each window's seasonal pattern that is not noise, in shape (n_windows,).

    It is the James-Stein factor 1 - 1/F, where F comes from an analysis of variance between the phases.
    """
    counts = (~np.isnan(cycles)).sum(axis=1)
    means = np.nansum(cycles, axis=1) / np.maximum(counts, 1)
    dof = np.maximum(counts - 1, 0).sum(axis=1)
    within = np.nansum(np.square(cycles - means[:, None]), axis=(1, 2)) / np.maximum(dof, 1)
    between = (counts * means**2).sum(axis=1) / np.maximum((counts > 0).sum(axis=1) - 1, 1)
    share = np.clip(1 - within / np.where(between > 0, between, np.inf), 0, 1)
    # Until a phase has come round again, a pattern cannot be told from noise.
    return np.where(dof >= 3, share, 0.5 * (counts > 0).all(axis=1))


def seasonal_share(windows: np.ndarray, season: int) -> np.ndarray:
    """Return the share of each window's seasonal pattern that is not noise, which is 0 with no season."""
    return _seasonality(_detrended_cycles(windows, season)) if season > 1 else np.zeros(len(windows))


def seasonal_pattern(windows: np.ndarray, season: int, decay: float) -> np.ndarray:
    """Return the pattern, shrunk as far as it is noise, by window and phase from the first step ahead.

    `decay` is the weight of a cycle against the one after it.
    """
    if season == 1:
        return np.zeros((len(windows), 1))
    cycles = _detrended_cycles(windows, season)
    return _seasonality(cycles)[:, None] * _pattern(cycles, decay)


def without_spikes(windows: np.ndarray, season: int) -> np.ndarray:
    """Return the windows with each lone outlier, such as a typing error, replaced by NaN.

    Such a value would otherwise echo through the season for years. It is recognised by lying far from its
    two neighbours, when the values a season before and after it do not.
    """
    curvature = np.pad(np.abs(np.diff(windows, 2)), ((0, 0), (1, 1)), constant_values=np.nan)
    count = (~np.isnan(curvature)).sum(axis=1, keepdims=True)
    ordered = np.sort(curvature, axis=1)
    median, usual = (np.take_along_axis(ordered, (share * count).astype(int), axis=1) for share in (0.5, 0.9))
    padded = np.pad(curvature, ((0, 0), (season, season)), constant_values=np.nan)
    width = windows.shape[1]

    def either_side(lag: int) -> np.ndarray:
        return np.fmax(*(padded[:, start : start + width] for start in (season - lag, season + lag)))

    usual = np.maximum(usual, either_side(season)) if season > 1 else usual
    # A step is no spike: it sets two values equally far from their neighbours.
    is_spike = (curvature > SPIKE_RATIO * usual) & (curvature > 1.5 * either_side(1)) & (median > 0)
    return np.where(is_spike, np.nan, windows)


def unexplained(windows: np.ndarray, columns: list[np.ndarray]) -> np.ndarray:
    """Return the windows less the linear effects that these columns seem to have in each.

    Those effects would otherwise pass for noise. Each column has the shape of `windows`.
    """
    for column in columns:
        x = np.diff(column)
        y = np.diff(windows)
        x, y = (np.where(np.isnan(x + y), 0, each) for each in (x, y))
        squares = (x * x).sum(axis=1, keepdims=True)
        slope = (x * y).sum(axis=1, keepdims=True) / np.where(squares > 0, squares, np.inf)
        # A few changes explain each other by chance.
        slope *= np.count_nonzero(y, axis=1)[:, None] >= FEWEST_CHANGES * len(columns)
        centred = column - weighted_mean(column, np.ones(1))[:, None]
        windows = windows - slope * np.nan_to_num(centred)
    return windows


def smoothing_parameters(windows: np.ndarray, season: int, horizon: int) -> SmoothingParameters:
    """Return the smoothing parameters of each window, from a local level model.

    The level is a random walk that is observed with noise. A change over k periods then has the variance 2
    * noise + k * walk, so the changes over short and longer lags give both variances.
    """
    windows = windows[:, -window_length((season,)) :]
    seasonality = np.zeros(len(windows))
    adjusted = windows
    inflation = np.ones(len(windows))
    if season > 1:
        cycles = _detrended_cycles(windows, season)
        seasonality = _seasonality(cycles)
        adjusted = windows - np.tile(seasonality[:, None] * _pattern(cycles, USUAL_DECAY), cycles.shape[1])
        # The pattern was fitted to these same periods, and so leaves less of them than it will of the next.
        self_weight = seasonality / np.clip((~np.isnan(windows)).sum(axis=1) / season, 1, 6)
        inflation = (1 + self_weight) / (1 - np.minimum(self_weight, 0.6))
    adjusted = adjusted + TREND_SHARE * _slope(adjusted, season, np.inf)[:, None] * _ages(adjusted)

    def variance(lag: int) -> np.ndarray:
        changes = np.abs(adjusted[:, lag:] - adjusted[:, :-lag])
        return weighted_mean(changes, np.exp(-2 * _ages(changes) / windows.shape[1])) ** 2

    short_variance = variance(1)
    long_variance = (variance(4) + variance(5) + variance(6)) / 3
    # The variance has a floor, since forecasts of a very short or so far constant series have errors too.
    count = np.maximum((~np.isnan(windows)).sum(axis=1), 2)
    window_variance = np.nanvar(windows, axis=1)
    has_varied = (count > FEWEST_CHANGES) & (window_variance > 1e-24)
    min_variance = np.where(has_varied, 1e-6 * window_variance, (0.3 / count**2) ** 2)
    short_variance = np.maximum(np.where(short_variance > 0, short_variance, long_variance), min_variance)
    walk = np.clip((long_variance - short_variance) / 4, short_variance * 0.005, short_variance)
    noise = (short_variance - walk) / 2
    # This is the steady state of the Kalman filter.
    level_variance = (walk + np.sqrt(walk**2 + 4 * walk * noise)) / 2
    first_step_variance = level_variance + noise
    growth_per_step = 0.5 * walk + 0.015 * short_variance
    error_variance = first_step_variance[:, None] + growth_per_step[:, None] * np.arange(horizon)
    gain = np.clip(level_variance / (level_variance + noise), LEAST_ALPHA, 0.99)
    return SmoothingParameters(season, gain, seasonality, np.sqrt(error_variance * inflation[:, None]))


def decompose(
    windows: np.ndarray, smoother: SmoothingParameters, long: tuple[float, ...]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the first forecast, and the terms by name, each of shape (n_windows, horizon).

    The first forecast is the smoothed level, plus a damped share of the trend and the seasonal pattern.
    `long` holds the lengths of the seasons beyond the smoother's own.
    """
    season = smoother.season
    steps = np.arange(1, smoother.spread.shape[1] + 1)
    phases = (steps - 1) % season
    terms = dict[str, np.ndarray]()
    length = window_length((season,))
    pattern = np.zeros((len(windows), season))
    if season > 1:
        cycles = _detrended_cycles(windows[:, -length:], season)
        usual = _pattern(cycles, USUAL_DECAY)
        pattern = smoother.seasonality[:, None] * usual
        terms["season"] = pattern[:, phases]
        terms["recent season"] = (_pattern(cycles, RECENT_DECAY) - usual)[:, phases]
        neighbour_mean = (np.roll(usual, 1, axis=1) + np.roll(usual, -1, axis=1)) / 2
        terms["neighbouring season"] = ((neighbour_mean - usual) * (1 - smoother.seasonality[:, None]))[
            :, phases
        ]
    deseasonalised = windows - np.tile(pattern, windows.shape[1] // season)
    adjusted = deseasonalised[:, -length:]
    ages = _ages(adjusted)
    cycle = max(season, 4)
    trend = _slope(adjusted, season, TREND_CYCLES * cycle)[:, None]
    damped_steps = np.cumsum(DAMPING**steps)
    detrended = adjusted + TREND_SHARE * trend * ages
    n_trailing_blanks = np.isnan(detrended)[:, ::-1].argmin(axis=1)[:, None]
    periods_to_last_value = np.maximum(ages - n_trailing_blanks, 0)
    level = weighted_mean(detrended, (1 - smoother.gain[:, None]) ** periods_to_last_value)[:, None]
    fading = DEVIATION_DECAY ** (steps - 1)

    def mean_of(count: int) -> np.ndarray:
        return weighted_mean(detrended, periods_to_last_value < count)[:, None] - level

    terms |= {
        "latest": mean_of(1) * fading,
        "mean of 3": mean_of(3) * fading,
        "cycle mean": mean_of(cycle) * np.ones(len(steps)),
        "long mean": mean_of(length) * (1 - 0.95**steps),
        "trend": trend * damped_steps,
        "recent trend": (_slope(adjusted, season, cycle / 3)[:, None] - trend) * np.cumsum(0.85**steps),
    }
    if long:
        smooth = _moving_average(deseasonalised, season)
    for period in long:
        lags = np.rint(period * np.arange(1, LONG_CYCLES + 1)).astype(int)[:, None]
        origin = deseasonalised.shape[1] - 1 - lags
        target = np.minimum(origin + steps, deseasonalised.shape[1] - 1)
        is_observed = (steps <= lags) * 1.0
        terms[f"lag {period:.0f}"] = weighted_mean((deseasonalised - smooth)[:, target], is_observed, axis=1)
        if period == long[0]:
            terms["long season"] = weighted_mean(
                smooth[:, target] - smooth[:, origin - season // 2], is_observed, axis=1
            )
    return level + TREND_SHARE * trend * damped_steps + pattern[:, phases], terms
