"""Whether a curve along time is carried on beyond the training rows, and at what slope."""

import numpy as np

PERIODS = 40  # The training span is cut into so many, and each counts as one observation.
FEWEST_PERIODS = 8
ORIGINS = (0.5, 0.625, 0.75, 0.875)  # The shares of the periods from which a trend is tried on the next ones.
HORIZON = 0.25
RECENT = 0.1  # The share of the periods that sets the present level.
WINDOWS = (1.0, 0.5)  # The latest shares of the periods that a slope is taken from.
LEAST_WINS = 3
MOST_ERROR = 0.9  # Of a trend that is kept, as a share of a level forecast's squared error.
LEAST_T = 3.0


def validated_slope(times: np.ndarray, effects: np.ndarray, weights: np.ndarray) -> float:
    """Return the slope at which the effect of time goes on, or 0 if staying level predicts as well.

    `effects` are the partial residuals of time, on the scale of the link. A slope is fitted to the earlier
    rows and tried on the later ones, from several origins.
    """
    period = np.minimum((times - times.min()) / (np.ptp(times) or 1) * PERIODS, PERIODS - 1).astype(np.intp)
    totals = np.bincount(period, weights)
    is_seen = totals > 0
    if is_seen.sum() < FEWEST_PERIODS:
        return 0.0
    weight = totals[is_seen]
    time = np.bincount(period, weights * times)[is_seen] / weight
    level = np.bincount(period, weights * effects)[is_seen] / weight

    staying = _forecast_errors(time, level, weight, window=0)
    errors = {window: _forecast_errors(time, level, weight, window) for window in WINDOWS}
    window = min(WINDOWS, key=lambda each: errors[each].sum())
    if (errors[window] < staying).sum() < LEAST_WINS or errors[window].sum() > MOST_ERROR * staying.sum():
        return 0.0
    slope, t_statistic = _line(time, level, weight, window)
    return slope if abs(t_statistic) >= LEAST_T else 0.0


def _forecast_errors(time: np.ndarray, level: np.ndarray, weight: np.ndarray, window: float) -> np.ndarray:
    """Return the squared error after each origin. With a window of 0 the forecast stays level."""
    errors = []
    for share in ORIGINS:
        origin = int(share * len(time))
        recent = slice(origin - max(int(RECENT * len(time)), 1), origin)
        ahead = slice(origin, origin + int(HORIZON * len(time)))
        slope = _line(time[:origin], level[:origin], weight[:origin], window)[0] if window else 0.0
        elapsed = time[ahead] - np.average(time[recent], weights=weight[recent])
        forecast = np.average(level[recent], weights=weight[recent]) + slope * elapsed
        errors.append(weight[ahead] @ np.square(level[ahead] - forecast))
    return np.array(errors)


def _line(time: np.ndarray, level: np.ndarray, weight: np.ndarray, window: float) -> tuple[float, float]:
    """Return the weighted least-squares slope over the latest periods, and its t statistic."""
    latest = slice(-max(int(window * len(time)), 3), None)
    weight = weight[latest]
    x = time[latest] - np.average(time[latest], weights=weight)
    y = level[latest] - np.average(level[latest], weights=weight)
    slope = (weight * x) @ y / (weight @ np.square(x))
    variance = weight @ np.square(y - slope * x) / (len(x) - 2) / (weight @ np.square(x))
    return float(slope), float(slope / np.sqrt(variance)) if variance else np.inf
