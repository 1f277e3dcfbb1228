"""Whether a curve along time is carried on beyond the training rows, and at what slope."""

import numpy as np

PERIODS = 40  # The training span is cut into so many, and each counts as one observation.
FEWEST_PERIODS = 8
STRAY_SHARE = 0.02  # The most rows that may be left out for lying long before all the others.
ORIGINS = (0.5, 0.625, 0.75, 0.875)  # The shares of the periods from which a trend is tried on the next ones.
HORIZON = 0.25
RECENT = 0.1  # The share of the periods that sets the present level.
WINDOWS = (1.0, 0.5)  # The latest shares of the periods that a slope is taken from.
LEAST_WINS = 3
MOST_ERROR = 0.9  # A trend is kept only if its squared error is at most this share of a flat forecast's.
LEAST_T = 3.0
LAST_SHARES = (0.15, 0.25)  # The latest shares of the periods in which a trend may be seen to have stopped.
FIRST_SHARES = (0.25, 0.5)  # The earliest shares, in which it may be seen to have run the other way.
STOPPED_T = 2.5
STEP_T = 2.0


def validated_slope(
    times: np.ndarray, effects: np.ndarray, weights: np.ndarray, shortest_span: float = 0.0
) -> float:
    """Return the slope at which the effect of time goes on, or 0 if staying level predicts as well.

    `effects` are the partial residuals of time, on the scale of the link. A slope is fitted to the earlier
    rows and tried on the later ones, from several origins. The slope is 0 if the times span less than
    `shortest_span`.
    """
    # A few times long before the rest would squeeze all the other rows into one period.
    first, last = np.quantile(times, [STRAY_SHARE, 1 - STRAY_SHARE])
    is_kept = times >= first - (last - first)
    times = times[is_kept]
    effects = effects[is_kept]
    weights = weights[is_kept]
    if np.ptp(times) < shortest_span:
        return 0.0

    share_of_span = (times - times.min()) / (np.ptp(times) or 1)
    period = np.minimum(share_of_span * PERIODS, PERIODS - 1).astype(np.intp)
    totals = np.bincount(period, weights)
    is_seen = totals > 0
    if is_seen.sum() < FEWEST_PERIODS:
        return 0.0
    weight = totals[is_seen]
    time = np.bincount(period, weights * times)[is_seen] / weight
    level = np.bincount(period, weights * effects)[is_seen] / weight

    flat_errors = _forecast_errors(time, level, weight, window=0)
    errors = {window: _forecast_errors(time, level, weight, window) for window in WINDOWS}
    window = min(WINDOWS, key=lambda each: errors[each].sum())
    n_wins = (errors[window] < flat_errors).sum()
    if n_wins < LEAST_WINS or errors[window].sum() > MOST_ERROR * flat_errors.sum():
        return 0.0
    slope, t_statistic = _slope_and_t(time, level, weight, window)
    if abs(t_statistic) < LEAST_T:
        return 0.0

    # A line also beats staying level across a single step, along one side of a wave, and up to a plateau.
    latest = _latest(len(time), window)
    if _is_one_step(time[latest], level[latest], weight[latest]):
        return 0.0
    if _has_turned(time, level, weight, slope) or _has_stopped(time, level, weight, slope):
        return 0.0
    return slope


def _is_one_step(time: np.ndarray, level: np.ndarray, weight: np.ndarray) -> bool:
    """Return whether two flat stretches fit better than a line, and show no clear slope within them."""

    def within(values: np.ndarray, cut: int) -> np.ndarray:
        stretches = zip(np.split(values, [cut]), np.split(weight, [cut]), strict=True)
        return np.concatenate([own - np.average(own, weights=weights) for own, weights in stretches])

    cut = min(range(1, len(time)), key=lambda each: weight @ np.square(within(level, each)))
    x = within(time, cut)
    y = within(level, cut)
    step_error = weight @ np.square(y)
    slope = _slope_and_t(time, level, weight, window=1)[0]
    residuals = level - slope * time
    line_error = weight @ np.square(residuals - np.average(residuals, weights=weight))
    gain_from_slope = ((weight * x) @ y) ** 2 / (weight @ np.square(x))
    variance = (step_error - gain_from_slope) / (len(time) - 3)
    return bool(line_error - step_error > STEP_T**2 * variance and gain_from_slope <= LEAST_T**2 * variance)


def _has_turned(time: np.ndarray, level: np.ndarray, weight: np.ndarray, slope: float) -> bool:
    """Return whether the series began by clearly running against the slope, as a wave does."""
    lengths = [max(int(share * len(time)), 4) for share in FIRST_SHARES]
    t_statistics = [_slope_and_t(time[:n], level[:n], weight[:n], window=1)[1] for n in lengths]
    return any(np.sign(slope) * t_statistic <= -LEAST_T for t_statistic in t_statistics)


def _has_stopped(time: np.ndarray, level: np.ndarray, weight: np.ndarray, slope: float) -> bool:
    """Return whether the last periods have under half of the slope, and fall short of it beyond noise."""
    # Differences between neighbours measure the noise whatever the course of the series.
    changes = np.diff(level - slope * time)
    variance = np.mean(np.square(changes) / (1 / weight[1:] + 1 / weight[:-1]))
    for share in LAST_SHARES:
        last = _latest(len(time), share)
        x = time[last] - np.average(time[last], weights=weight[last])
        std_error = np.sqrt(variance / (weight[last] @ np.square(x)))
        shortfall = np.sign(slope) * (slope - _slope_and_t(time, level, weight, share)[0])
        if shortfall > max(abs(slope) / 2, STOPPED_T * std_error):
            return True
    return False


def _latest(n_periods: int, share: float) -> slice:
    """Return the slice of the latest `share` of the periods, and of at least three."""
    return slice(-max(int(share * n_periods), 3), None)


def _forecast_errors(time: np.ndarray, level: np.ndarray, weight: np.ndarray, window: float) -> np.ndarray:
    """Return the squared error after each origin. With a window of 0 the forecast stays level."""
    errors = []
    for share in ORIGINS:
        origin = int(share * len(time))
        recent = slice(origin - max(int(RECENT * len(time)), 1), origin)
        ahead = slice(origin, origin + int(HORIZON * len(time)))
        slope = _slope_and_t(time[:origin], level[:origin], weight[:origin], window)[0] if window else 0.0
        elapsed = time[ahead] - np.average(time[recent], weights=weight[recent])
        forecast = np.average(level[recent], weights=weight[recent]) + slope * elapsed
        errors.append(weight[ahead] @ np.square(level[ahead] - forecast))
    return np.array(errors)


def _slope_and_t(
    time: np.ndarray, level: np.ndarray, weight: np.ndarray, window: float
) -> tuple[float, float]:
    """Return the weighted least-squares slope over the latest periods, and its t statistic."""
    latest = _latest(len(time), window)
    weight = weight[latest]
    x = time[latest] - np.average(time[latest], weights=weight)
    y = level[latest] - np.average(level[latest], weights=weight)
    slope = (weight * x) @ y / (weight @ np.square(x))
    variance = weight @ np.square(y - slope * x) / (len(x) - 2) / (weight @ np.square(x))
    return float(slope), float(slope / np.sqrt(variance)) if variance else np.copysign(np.inf, slope)
