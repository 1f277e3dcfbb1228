"""The effects of the `known` columns, estimated in each window and shrunk towards what all series share.

Windows are as in `terms`: a row for each origin, the oldest period first, and NaN for no value.
"""

from dataclasses import dataclass

import numpy as np

from foldwise.core.forecasting.terms import FEWEST_CHANGES, seasonal_share

STRAY_NEGATIVES = 0.01  # A column with more than this share below 0, or half at 0, has no logarithm.
CLEARLY_BETTER = 0.9  # What the raw values may leave unexplained, as a share of what their logarithms leave.
LOW_QUANTILE = 0.05
LEVERAGE = 3  # Times a column's usual change. A larger change counts no more than one of this size.
CAUCHY_SCALE = 6  # Times the median residual. Such a residual has half the weight.
PASSES = 3
ROUNDING = 1e-11
# A window's own effect counts only as far as it is over this many standard errors from the shared one.
OWN_Z_SCORE = 1.5
LEAST_NOISE = 0.1  # Pooling adds this noise, so that one series without any does not outweigh all others.
LEAST_UNTRIED_EFFECT = 0.2  # On the working scale, where it is about 20% of the target.


def should_be_logged(x: np.ndarray, y: np.ndarray) -> bool:
    """Return whether a numeric known column should be logged, so that its effect is per percentage change.

    The column `x` and the target `y` have shape (n_series, n_periods). A price is logged, even if a few
    are 0. A discount that is mostly 0 is not, nor is a temperature whose raw changes explain the target's
    clearly better.
    """
    values = x[~np.isnan(x)]
    if len(np.unique(values)) <= 2 and (values <= 0).any():
        return False
    if not len(values) or (values < 0).mean() > STRAY_NEGATIVES or (values <= 0).mean() >= 0.5:
        return False
    x = np.where(x > 0, x, np.nan)
    is_positive = ~(y <= 0).any(axis=1, keepdims=True)
    y = np.where(is_positive, np.log(np.where(y > 0, y, np.nan)), y)
    return _unexplained_share(x, y) >= CLEARLY_BETTER * _unexplained_share(np.log(x), y)


def _unexplained_share(x: np.ndarray, y: np.ndarray) -> float:
    """Return the share of the variance of y's changes that x's changes leave, on average over the series."""
    dx = np.diff(x)
    dy = np.diff(y)
    is_missing = np.isnan(dx + dy)
    dx[is_missing] = 0
    dy[is_missing] = 0
    squares = (dx * dx).sum(axis=1) * (dy * dy).sum(axis=1)
    varies = squares > 0
    # The term that is subtracted from 1 is each series' R2 through the origin.
    return float(np.mean(1 - (dx * dy).sum(axis=1)[varies] ** 2 / squares[varies])) if varies.any() else 1.0


def floor_of_logged(windows: np.ndarray) -> np.ndarray:
    """Return the value at which a logged column is floored in each window, in shape (n_windows, 1).

    It is half of a low quantile of the window's positive values, and NaN if there are none.
    """
    ordered = np.sort(np.where(windows > 0, windows, np.nan), axis=1)
    place = (LOW_QUANTILE * (windows > 0).sum(axis=1, keepdims=True)).astype(int)
    return np.take_along_axis(ordered, place, axis=1) / 2


@dataclass(frozen=True)
class WindowRegression:
    """Each window's robust regression of the target's changes on the columns' changes."""

    gram: np.ndarray  # X'X, in shape (n_windows, n_columns, n_columns).
    moments: np.ndarray  # X'y, in shape (n_windows, n_columns).
    noise: np.ndarray  # The residual variance, in shape (n_windows, 1).

    @classmethod
    def fit(cls, y: np.ndarray, x: np.ndarray, season: int) -> "WindowRegression":
        """Fit `y`, of shape (n_windows, width), on `x`, of shape (n_windows, n_columns, width).

        The season is a random effect, so a column is not credited with a pattern that comes every cycle.
        """
        changes = np.diff(np.concatenate([y[:, None], x], axis=1), prepend=np.nan)
        # A period's mean of one price varies by rounding, and a slope fitted to that has no bound.
        changes[:, 1:][np.abs(changes[:, 1:]) < ROUNDING * np.maximum(np.abs(x), 1)] = 0
        # A blank in one column says nothing of that column, and need not cost the others the period.
        is_used = ~np.isnan(changes[:, :1])
        changes = np.where(is_used, np.nan_to_num(changes), 0)
        count = is_used.sum(axis=2)
        n_varying = (changes[:, 1:] != 0).any(axis=2).sum(axis=1, keepdims=True)
        dof = count - n_varying
        leverage_weights = _leverage_weights(changes[:, 1:]) * (dof >= FEWEST_CHANGES)

        filtered = changes
        weights = leverage_weights
        for remaining in reversed(range(PASSES)):
            products = (filtered * weights[:, None]) @ filtered.transpose(0, 2, 1)
            regression = cls(products[:, 1:, 1:], products[:, 1:, 0], np.zeros((len(y), 1)))
            slopes = regression.own_effects()
            if remaining:
                adjusted = without_effects(y, x, slopes)
                filtered = _without_season(changes, is_used, season, seasonal_share(adjusted, season))
            residuals = filtered[:, 0] - (slopes[:, None] @ filtered[:, 1:])[:, 0]
            weights = leverage_weights * _residual_weights(np.where(is_used[:, 0], residuals, np.nan))
        noise = (weights * residuals**2).sum(axis=1, keepdims=True) / np.maximum(dof, 1)
        return cls(regression.gram, regression.moments, np.maximum(noise, 1e-18))

    def own_effects(self) -> np.ndarray:
        """Return the least-squares slopes, in shape (n_windows, n_columns). A constant column's is 0."""
        return (self._inverse() @ self.moments[:, :, None])[:, :, 0]

    def information(self) -> np.ndarray:
        """Return each slope's precision times the noise variance, which is 0 for a constant column."""
        varies = np.diagonal(self.gram, axis1=1, axis2=2) > 0
        return varies / np.diagonal(self._inverse(), axis1=1, axis2=2)

    def effects(self, shared: np.ndarray) -> np.ndarray:
        """Return the slopes, each shrunk towards `shared` as far as its distance from it may be noise."""
        information = self.information()
        distance = self.own_effects() - shared
        variance = self.noise / np.where(information > 0, information, np.nan)
        prior_variance = np.nan_to_num(np.maximum(distance**2 - OWN_Z_SCORE**2 * variance, 0))
        # The ridge regression with these prior variances, in a form that allows a variance of 0.
        root = np.sqrt(prior_variance / self.noise)
        system = root[:, :, None] * self.gram * root[:, None, :]
        diagonal = np.arange(shared.shape[1])
        system[:, diagonal, diagonal] = system[:, diagonal, diagonal] * (1 + 1e-9) + 1
        gradient = self.moments - (self.gram @ shared[:, :, None])[:, :, 0]
        return shared + root * np.linalg.solve(system, (root * gradient)[:, :, None])[:, :, 0]

    def _inverse(self) -> np.ndarray:
        """Return the inverse of X'X with a small ridge, in shape (n_windows, n_columns, n_columns)."""
        squares = np.diagonal(self.gram, axis1=1, axis2=2)
        # The small ridge divides an effect evenly between columns that always move together.
        ridge = np.where(squares > 0, 1e-4 * squares, 1)
        return np.linalg.inv(self.gram + ridge[:, :, None] * np.eye(squares.shape[1]))


def shared_by_period(regressions: list[WindowRegression], period: np.ndarray, n_periods: int) -> np.ndarray:
    """Return the precision-weighted mean of the own effects at all origins up to each period.

    `period` has each origin's period, in the order of the regressions' windows. The result has shape
    (n_periods, n_columns), and is 0 until a column has varied.
    """
    effects = np.concatenate([each.own_effects() for each in regressions])
    weights = np.concatenate([each.information() / (each.noise + LEAST_NOISE**2) for each in regressions])
    totals = np.zeros((2, n_periods, effects.shape[1]))
    np.add.at(totals[0], period, weights * effects)
    np.add.at(totals[1], period, weights)
    weighted_sum, total_weight = np.cumsum(totals, axis=1)
    return weighted_sum / np.where(total_weight > 0, total_weight, 1)


def usual_values(x: np.ndarray) -> np.ndarray:
    """Return the mean along the last axis, which is kept. It is NaN where there is no value."""
    count = (~np.isnan(x)).sum(axis=-1, keepdims=True)
    return np.nansum(x, axis=-1, keepdims=True) / np.where(count > 0, count, np.nan)


def without_effects(y: np.ndarray, x: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Return `y` as if each column had its usual value throughout. Shapes are as in `WindowRegression`."""
    return y - np.nansum(slopes[:, :, None] * (x - usual_values(x)), axis=1)


def ends_in_unseen_effect(y: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """Return a mask of the windows whose last effect is far beyond any before, and does not show in `y`.

    A mistyped price gives such an effect. Taking it out of `y` would put a false level at the origin. Both
    arguments have shape (n_windows, width), and the result has shape (n_windows,).
    """
    earlier = effects[:, :-1]
    beyond = np.maximum(earlier.min(axis=1) - effects[:, -1], effects[:, -1] - earlier.max(axis=1))
    has_value = ~np.isnan(y[:, :-1])
    is_untried = (beyond > LEAST_UNTRIED_EFFECT) & (has_value.sum(axis=1) >= FEWEST_CHANGES)
    previous = np.arange(len(y)), (has_value * np.arange(has_value.shape[1])).argmax(axis=1)
    change = y[:, -1] - y[previous]
    expected_change = effects[:, -1] - effects[previous]
    return np.asarray(is_untried & (np.abs(change) < np.abs(change - expected_change)))


def _median_size(values: np.ndarray) -> np.ndarray:
    """Return the median absolute value of the nonzero values along the last axis, which is kept."""
    sizes = np.sort(np.where(np.abs(values) > 0, np.abs(values), np.inf), axis=-1)
    middle = np.isfinite(sizes).sum(axis=-1, keepdims=True) // 2
    return np.take_along_axis(sizes, middle, axis=-1)


def _leverage_weights(changes: np.ndarray) -> np.ndarray:
    """Return Mallows's weights by window and period, so that one mistyped price does not set the slope."""
    leverage = (np.abs(changes) / (LEVERAGE * _median_size(changes))).max(axis=1)
    return 1 / np.maximum(leverage, 1) ** 2


def _residual_weights(residuals: np.ndarray) -> np.ndarray:
    """Return Cauchy's weights, so that one mistyped target does not set the slope."""
    scaled = residuals / (CAUCHY_SCALE * _median_size(residuals))
    return np.nan_to_num(1 / (1 + scaled**2))


def _without_season(changes: np.ndarray, is_used: np.ndarray, season: int, share: np.ndarray) -> np.ndarray:
    """Return the changes less a part of their phase's mean, as in the random effects estimator."""
    by_cycle = changes.reshape(*changes.shape[:2], -1, season)
    counts = is_used.reshape(len(changes), 1, -1, season).sum(axis=2, keepdims=True)
    means = by_cycle.sum(axis=2, keepdims=True) / np.maximum(counts, 1)
    shrinkage = 1 - np.sqrt(1 - np.minimum(share, 0.999))
    return (by_cycle - shrinkage[:, None, None, None] * means).reshape(changes.shape) * is_used
