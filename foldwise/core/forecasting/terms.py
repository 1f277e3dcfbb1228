"""From the periods up to an origin, a first forecast and the terms that a model corrects it with.

Every function here is given windows that end at their origin, so nothing later can reach a forecast.
A window is a row of an array, the oldest period first, with NaN for a period that has no value.
"""

from dataclasses import dataclass

import numpy as np

CYCLES = 8  # Of the season, in a window.
SHORTEST_WINDOW = 48
LONG_CYCLES = 3
# The weight of a cycle against the one after it, in the usual pattern and in the recent one.
USUAL = 0.8
RECENT = 0.45
TREND_SHARE = 0.5  # Of the trend, in the first forecast, as in the theta method. A model learns the rest.
TREND_CYCLES = 3
DAMPING, FADING = 0.98, 0.75  # What each step keeps of the trend, and of the latest periods' surprise.
LEAST_GAIN = 0.1
FEWEST_CHANGES = 8
WILD = 8


@dataclass(frozen=True)
class Smoother:
    """The weights that one series' own past suggests, for each window."""

    season: int
    gain: np.ndarray  # The share of the latest value in the level, as in exponential smoothing.
    seasonality: np.ndarray  # The share of the seasonal pattern that is not noise.
    spread: np.ndarray  # The usual size of an error, by window and step.


def window_length(seasons: tuple[float, ...]) -> int:
    season = int(seasons[0]) if seasons else 1
    longest = max(CYCLES * season, SHORTEST_WINDOW, *(int(LONG_CYCLES * s) + season for s in seasons[1:]))
    return -(-longest // season) * season


def weighted_mean(values: np.ndarray, weights: np.ndarray, axis: int = -1) -> np.ndarray:
    """Of the values that are there, and 0 where none is."""
    weights = np.where(np.isnan(values), 0.0, weights)
    total = weights.sum(axis=axis)
    return (np.nan_to_num(values) * weights).sum(axis=axis) / np.where(total > 0, total, 1)


def _ages(windows: np.ndarray) -> np.ndarray:
    return np.arange(windows.shape[1] - 1.0, -1, -1)


def _moving_average(windows: np.ndarray, length: int) -> np.ndarray:
    """Centred. Near either end of the values it stays at that of the first or last `length` periods."""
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
    changes = (windows[:, lag:] - windows[:, :-lag]) / lag
    return weighted_mean(changes, np.exp(-_ages(changes) / memory))


def _cycles(windows: np.ndarray, season: int) -> np.ndarray:
    """What the trend leaves, by window, cycle and phase. Phase 0 is that of the first step ahead."""
    level = windows + _slope(windows, season, np.inf)[:, None] * _ages(windows)
    return (level - _moving_average(level, season)).reshape(len(windows), -1, season)


def _pattern(cycles: np.ndarray, decay: float) -> np.ndarray:
    pattern = weighted_mean(cycles, decay ** np.arange(cycles.shape[1] - 1.0, -1, -1)[:, None], axis=1)
    return pattern - pattern.mean(axis=1, keepdims=True)


def _seasonality(cycles: np.ndarray) -> np.ndarray:
    """1 - 1/F of the phases' analysis of variance, which is the James-Stein factor."""
    counts = (~np.isnan(cycles)).sum(axis=1)
    means = np.nansum(cycles, axis=1) / np.maximum(counts, 1)
    freedom = np.maximum(counts - 1, 0).sum(axis=1)
    within = np.nansum(np.square(cycles - means[:, None]), axis=(1, 2)) / np.maximum(freedom, 1)
    between = (counts * means**2).sum(axis=1) / np.maximum((counts > 0).sum(axis=1) - 1, 1)
    share = np.clip(1 - within / np.where(between > 0, between, np.inf), 0, 1)
    # Until a phase has come round again, a pattern cannot be told from noise.
    return np.where(freedom >= 3, share, 0.5 * (counts > 0).all(axis=1))


def seasonal_share(windows: np.ndarray, season: int) -> np.ndarray:
    """Return the share of each window's seasonal pattern that is not noise, which is 0 with no season."""
    return _seasonality(_cycles(windows, season)) if season > 1 else np.zeros(len(windows))


def seasonal_pattern(windows: np.ndarray, season: int, decay: float) -> np.ndarray:
    """Return the pattern, shrunk as far as it is noise, by window and phase from the first step ahead.

    `decay` is the weight of a cycle against the one after it.
    """
    if season == 1:
        return np.zeros((len(windows), 1))
    cycles = _cycles(windows, season)
    return _seasonality(cycles)[:, None] * _pattern(cycles, decay)


def without_spikes(windows: np.ndarray, season: int) -> np.ndarray:
    """A lone wild value, such as a typing error, would echo through the season for years. It is blanked.

    It lies far from its two neighbours, as nothing does a season before or after it.
    """
    apart = np.pad(np.abs(np.diff(windows, 2)), ((0, 0), (1, 1)), constant_values=np.nan)
    count = (~np.isnan(apart)).sum(axis=1, keepdims=True)
    ordered = np.sort(apart, axis=1)
    median, usual = (np.take_along_axis(ordered, (share * count).astype(int), axis=1) for share in (0.5, 0.9))
    padded = np.pad(apart, ((0, 0), (season, season)), constant_values=np.nan)
    width = windows.shape[1]

    def either_side(lag: int) -> np.ndarray:
        return np.fmax(*(padded[:, start : start + width] for start in (season - lag, season + lag)))

    usual = np.maximum(usual, either_side(season)) if season > 1 else usual
    # A step is no spike: it sets two values equally far from their neighbours.
    is_wild = (apart > WILD * usual) & (apart > 1.5 * either_side(1)) & (median > 0)
    return np.where(is_wild, np.nan, windows)


def unexplained(windows: np.ndarray, columns: list[np.ndarray]) -> np.ndarray:
    """Less the effects that these columns seem to have in each window, which would pass for noise."""
    for column in columns:
        x = np.diff(column)
        y = np.diff(windows)
        x, y = (np.where(np.isnan(x + y), 0, each) for each in (x, y))
        squares = (x * x).sum(axis=1, keepdims=True)
        slope = (x * y).sum(axis=1, keepdims=True) / np.where(squares > 0, squares, np.inf)
        # A few changes explain each other by chance.
        slope *= np.count_nonzero(y, axis=1)[:, None] >= FEWEST_CHANGES * len(columns)
        windows = windows - slope * np.nan_to_num(column - weighted_mean(column, np.ones(1))[:, None])
    return windows


def smoother(windows: np.ndarray, season: int, horizon: int) -> Smoother:
    """A level that wanders under noise changes over k periods with the variance 2 noise + k wander."""
    windows = windows[:, -window_length((season,)) :]
    seasonality = np.zeros(len(windows))
    adjusted = windows
    inflation = np.ones(len(windows))
    if season > 1:
        cycles = _cycles(windows, season)
        seasonality = _seasonality(cycles)
        adjusted = windows - np.tile(seasonality[:, None] * _pattern(cycles, USUAL), cycles.shape[1])
        # The pattern was fitted to these same periods, and so leaves less of them than it will of the next.
        own = seasonality / np.clip((~np.isnan(windows)).sum(axis=1) / season, 1, 6)
        inflation = (1 + own) / (1 - np.minimum(own, 0.6))
    adjusted = adjusted + TREND_SHARE * _slope(adjusted, season, np.inf)[:, None] * _ages(adjusted)

    def variance(lag: int) -> np.ndarray:
        changes = np.abs(adjusted[:, lag:] - adjusted[:, :-lag])
        return weighted_mean(changes, np.exp(-2 * _ages(changes) / windows.shape[1])) ** 2

    near = variance(1)
    far = (variance(4) + variance(5) + variance(6)) / 3
    # A series of a few values, or one that has not moved yet, still errs.
    count = np.maximum((~np.isnan(windows)).sum(axis=1), 2)
    moved = np.nanvar(windows, axis=1)
    least = np.where((count > FEWEST_CHANGES) & (moved > 1e-24), 1e-6 * moved, (0.3 / count**2) ** 2)
    near = np.maximum(np.where(near > 0, near, far), least)
    wander = np.clip((far - near) / 4, near * 0.005, near)
    noise = (near - wander) / 2
    ahead = (wander + np.sqrt(wander**2 + 4 * wander * noise)) / 2  # The Kalman filter's steady state.
    spread = (ahead + noise)[:, None] + (0.5 * wander + 0.015 * near)[:, None] * np.arange(horizon)
    gain = np.clip(ahead / (ahead + noise), LEAST_GAIN, 0.99)
    return Smoother(season, gain, seasonality, np.sqrt(spread * inflation[:, None]))


def decompose(
    windows: np.ndarray, smoother: Smoother, long: tuple[float, ...]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The first forecast, and each term, by window and step. `long` are seasons beyond the smoother's."""
    season = smoother.season
    steps = np.arange(1, smoother.spread.shape[1] + 1)
    phases = (steps - 1) % season
    terms = dict[str, np.ndarray]()
    length = window_length((season,))
    pattern = np.zeros((len(windows), season))
    if season > 1:
        cycles = _cycles(windows[:, -length:], season)
        usual = _pattern(cycles, USUAL)
        pattern = smoother.seasonality[:, None] * usual
        terms["season"] = pattern[:, phases]
        terms["recent season"] = (_pattern(cycles, RECENT) - usual)[:, phases]
        near = (np.roll(usual, 1, axis=1) + np.roll(usual, -1, axis=1)) / 2
        terms["neighbouring season"] = ((near - usual) * (1 - smoother.seasonality[:, None]))[:, phases]
    whole = windows - np.tile(pattern, windows.shape[1] // season)
    adjusted = whole[:, -length:]
    ages = _ages(adjusted)
    cycle = max(season, 4)
    trend = _slope(adjusted, season, TREND_CYCLES * cycle)[:, None]
    reach = np.cumsum(DAMPING**steps)
    flat = adjusted + TREND_SHARE * trend * ages
    since = np.maximum(ages - np.isnan(flat)[:, ::-1].argmin(axis=1)[:, None], 0)
    level = weighted_mean(flat, (1 - smoother.gain[:, None]) ** since)[:, None]
    fading = FADING ** (steps - 1)

    def mean_of(count: int) -> np.ndarray:
        return weighted_mean(flat, since < count)[:, None] - level

    terms |= {
        "latest": mean_of(1) * fading,
        "mean of 3": mean_of(3) * fading,
        "cycle mean": mean_of(cycle) * np.ones(len(steps)),
        "long mean": mean_of(length) * (1 - 0.95**steps),
        "trend": trend * reach,
        "recent trend": (_slope(adjusted, season, cycle / 3)[:, None] - trend) * np.cumsum(0.85**steps),
    }
    if long:
        smooth = _moving_average(whole, season)
    for period in long:
        back = np.rint(period * np.arange(1, LONG_CYCLES + 1)).astype(int)[:, None]
        origin = whole.shape[1] - 1 - back
        target = np.minimum(origin + steps, whole.shape[1] - 1)
        seen = (steps <= back) * 1.0
        terms[f"lag {period:.0f}"] = weighted_mean((whole - smooth)[:, target], seen, axis=1)
        if period == long[0]:
            terms["long season"] = weighted_mean(
                smooth[:, target] - smooth[:, origin - season // 2], seen, axis=1
            )
    return level + TREND_SHARE * trend * reach + pattern[:, phases], terms
