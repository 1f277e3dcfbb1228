"""The effects of fixed dates and of holidays on series of days or hours, learned from earlier years.

A day is compared with the same weekday in the weeks around it. Where the same date or holiday has stood out
the same way before, its median effect is expected again. Each hour of the day is treated as a series of days.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import xlogy

from foldwise.core.forecasting.opening_times import DAY
from foldwise.core.forecasting.periods import Calendar
from foldwise.core.forecasting.public_holidays import name_days

NEIGHBOURS = (-21, -14, -7, 7, 14, 21)  # In days.
NOISE_DAYS = 91
LEAST_NOISE = 1e-6  # As a share of the values.
MOST_OCCURRENCES = 6
# The standard errors that an effect must pass. Some of a year's 366 dates would pass a lower limit by chance.
DATE_Z_SCORE = 3.0
# The user has said that holidays matter. Above one standard error, an estimate beats assuming no effect.
HOLIDAY_Z_SCORE = 1.0
# For a holiday that is judged by other holidays, since it is not yet in the history.
NEW_HOLIDAY_Z_SCORE = 2.0
# A day counts as closed if random gaps are less likely than this to fall on all its earlier occurrences.
DATE_CHANCE = 1e-4
HOLIDAY_CHANCE = 1e-2
# Until several years show otherwise, an effect is taken to change between them by this share of its size.
USUAL_CHANGE = 0.3
CELLS_AT_ONCE = 500_000


@dataclass(frozen=True)
class SpecialDays:
    """The effects of fixed dates and holidays, as arrays of shape (n_series, n_periods).

    A period's value is `factor` times that of an ordinary day, plus `shift`.
    """

    factor: np.ndarray
    shift: np.ndarray  # For a series that is usually 0, or can be negative.
    is_absent: np.ndarray  # The same date or holiday has never had a row.
    std_error: np.ndarray  # Of the shift if there is one, and otherwise of the factor.

    @classmethod
    def none(cls, shape: tuple[int, ...]) -> "SpecialDays":
        """Return no effects, in read-only arrays that take no memory."""
        return cls(*(np.broadcast_to(value, shape) for value in (1.0, 0.0, False, 0.0)))

    @classmethod
    def to_fill(cls, shape: tuple[int, ...]) -> "SpecialDays":
        """Return no effects, in arrays that can be written to."""
        return cls(np.ones(shape), np.zeros(shape), np.zeros(shape, dtype=bool), np.zeros(shape, np.float32))


@dataclass(frozen=True)
class _Recurrence:
    """One way in which days recur: by date, or by holiday."""

    earlier: np.ndarray  # By day, its latest earlier occurrences, filled up with -1.
    fewest: int
    least_z_score: float
    chance: float
    # For holidays: by day, the latest holidays of any name, laid out as `earlier` is.
    peers: np.ndarray | None = None


def find_special_days(
    y: np.ndarray,
    known: Sequence[np.ndarray],
    calendar: Calendar,
    first: int,
    horizon: int,
    country: str | None,
) -> SpecialDays:
    """Return the effects that are expected in `y`, of shape (n_series, n_periods), from period `first` on.

    An effect is what the `known` numbers, each in the shape of `y`, leave unexplained. It rests only on
    values from before any origin that the period is forecast from.
    """
    assert calendar.periods_in_a_week
    seconds = calendar.moments(first + np.arange(y.shape[1])).astype(np.int64)
    day = seconds // DAY - seconds[0] // DAY
    slot = np.unique(seconds % DAY, return_inverse=True)[1]
    days = (seconds[0] // DAY + np.arange(day[-1] + 1)).astype("datetime64[D]")
    horizon_days = int((day[horizon:] - day[:-horizon]).max())
    # A day can be judged once the noise, the weeks after it, and any known effects of its quarter are there.
    judged = np.arange(len(days))
    judged = (judged // NOISE_DAYS + 1) * NOISE_DAYS if known else np.maximum(judged, NOISE_DAYS)
    recurrences = _recurrences(days, judged + NEIGHBOURS[-1] + horizon_days, country)
    if not recurrences:
        return SpecialDays.none(y.shape)

    found = SpecialDays.to_fill(y.shape)
    grid = slot.max() + 1, len(days)
    count = max(CELLS_AT_ONCE // (grid[0] * grid[1]), 1)

    def by_day(values: np.ndarray) -> np.ndarray:
        spread = np.full((len(values), *grid), np.nan)
        spread[:, slot, day] = values
        return spread.reshape(-1, len(days))

    for start in range(0, len(y), count):
        series = slice(start, start + count)
        effects = _effects(by_day(y[series]), [by_day(each[series]) for each in known], recurrences)
        for name, values in vars(effects).items():
            getattr(found, name)[series] = values.reshape(-1, *grid)[:, slot, day]
    return found


def _recurrences(days: np.ndarray, usable_after: np.ndarray, country: str | None) -> list[_Recurrence]:
    """Return the ways in which these days recur. Where two give a day an effect, the later one's holds."""

    def by_holiday(earlier: np.ndarray, peers: np.ndarray) -> _Recurrence:
        return _Recurrence(earlier, 1, HOLIDAY_Z_SCORE, HOLIDAY_CHANCE, peers)

    def by_date(dates: pd.Series) -> _Recurrence:
        return _Recurrence(_earlier_occurrences(dates, usable_after), 2, DATE_Z_SCORE, DATE_CHANCE)

    dates = pd.Series(pd.DatetimeIndex(days).strftime("%m-%d"))
    recurrences = [by_date(dates)]
    if country:
        named = name_days(country, days).reset_index(drop=True)
        fixed = _earlier_occurrences(named["name"].mask(named["moves"]), usable_after)
        moving = _earlier_occurrences(named["name"].where(named["moves"]), usable_after)
        peers = _earlier_occurrences(named["is_holiday"].where(named["is_holiday"]), usable_after)
        # A holiday that has not come round yet is taken to be like the latest other ones.
        others = peers.copy()
        others[(fixed[:, 0] >= 0) | (moving[:, 0] >= 0)] = -1
        recurrences = [
            _Recurrence(others, 2, NEW_HOLIDAY_Z_SCORE, DATE_CHANCE),
            by_holiday(fixed, peers),
            by_date(dates.mask(named["moves"])),
            by_holiday(moving, peers),
        ]
    return [each for each in recurrences if (each.earlier[:, each.fewest - 1] >= 0).any()]


def _earlier_occurrences(keys: pd.Series, usable_after: np.ndarray) -> np.ndarray:
    """Return each day's latest usable days with the same key, in shape (n_days, MOST_OCCURRENCES)."""
    earlier = np.full((len(keys), MOST_OCCURRENCES), -1)
    for own in keys.groupby(keys).indices.values():
        n_usable = np.searchsorted(usable_after[own], own)
        places = n_usable[:, None] - 1 - np.arange(MOST_OCCURRENCES)
        earlier[own] = np.where(places >= 0, own[places.clip(0)], -1)
    return earlier


def _effects(y: np.ndarray, known: list[np.ndarray], recurrences: list[_Recurrence]) -> SpecialDays:
    """Return the effects for `y`, which has a row for each series and time of day, and a column a day."""
    neighbours = _neighbours(y)
    ordinary = _median(neighbours)
    level = np.abs(ordinary)
    if known:
        ordinary = ordinary + _explained_by_known(y - ordinary, ordinary, known)
    excess = y - ordinary
    is_positive = (np.fmin.reduce(neighbours, axis=-1) > 0) & (ordinary > 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        # Where a series has no noise, rounding is still no effect.
        noise = np.maximum(_daily_noise(excess), LEAST_NOISE * (np.abs(y) + level))
        z_scores = np.where(excess == 0, 0, excess / noise)
        ratio = np.where(is_positive & (y >= 0), y / ordinary, np.nan)
        relative_noise = np.where(is_positive, noise / ordinary, np.nan)
    is_gap = np.isnan(y) & _is_within(~np.isnan(y)) & ~np.isnan(ordinary)
    gap_rate = is_gap.sum(axis=1, keepdims=True) / np.maximum((~np.isnan(y)).sum(axis=1, keepdims=True), 1)
    # An occurrence of -1 means that there is none, and picks the column of NaN that is added here.
    z_scores, excess, ratio, noise, relative_noise, gaps = (
        np.pad(each, ((0, 0), (0, 1)), constant_values=np.nan)
        for each in (z_scores, excess, ratio, noise, relative_noise, is_gap * 1.0)
    )

    found = SpecialDays.to_fill(y.shape)
    for recurrence in recurrences:
        days = np.flatnonzero(recurrence.earlier[:, 0] >= 0)
        earlier_z_scores = z_scores[:, recurrence.earlier[days]]
        n_gaps = np.nansum(gaps[:, recurrence.earlier[days]], axis=-1)
        if recurrence.peers is not None:
            # One gap may be chance. It is a closure if other holidays have had no row either.
            n_peer_gaps = np.nansum(gaps[:, recurrence.peers[days]], axis=-1)
            n_gaps = np.where(n_gaps > 0, np.maximum(n_gaps, n_peer_gaps), 0)
        was_never_there = np.isnan(earlier_z_scores).all(axis=-1) & (n_gaps >= 2)
        found.is_absent[:, days] |= was_never_there & (gap_rate**n_gaps < recurrence.chance)

        shares = _credibility(earlier_z_scores, recurrence)
        rows, places = np.nonzero(shares)
        share = shares[rows, places]
        earlier = rows[:, None], recurrence.earlier[days[places]]
        usual_ratio = _median(ratio[earlier])
        factor = np.where((usual_ratio == 0) & (share > 0.5), 0, 1 + share * (usual_ratio - 1))
        found.factor[rows, days[places]] = np.where(np.isnan(factor), 1, factor)
        shift = share * _median(excess[earlier])
        found.shift[rows, days[places]] = np.where(np.isnan(factor), shift, 0)
        # A factor's size is its logarithm, here in the factor's own units.
        factor_size = xlogy(factor, factor)
        found.std_error[rows, days[places]] = np.where(
            np.isnan(factor),
            _std_error(shift, shift, excess[earlier], _median(noise[earlier])),
            _std_error(factor, factor_size, ratio[earlier], factor * _median(relative_noise[earlier])),
        )
    return found


def _std_error(
    effect: np.ndarray, size: np.ndarray, occurrences: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """Return how far the next occurrence may lie from each effect, beyond the `noise` of any day.

    That is the effect's own error, and its change from year to year, which grows with its `size`.
    `occurrences` has shape (n_effects, MOST_OCCURRENCES), and the other arrays have shape (n_effects,).
    """
    count = np.maximum((~np.isnan(occurrences)).sum(axis=-1), 1)
    dof = np.maximum(count - 1, 1)
    variance = np.nansum(np.square(occurrences - effect[:, None]), axis=-1) / dof
    usual_variance = np.square(np.nan_to_num(noise))
    # So few years measure the change poorly. This factor is near the square of t over z, at the level of 90%.
    measured = (variance - usual_variance) * (1 + 3 / dof)
    assumed = np.square(USUAL_CHANGE * size) / count
    between_years = np.maximum(measured, assumed)
    return np.sqrt(between_years + (between_years + usual_variance) / count)


def _neighbours(values: np.ndarray) -> np.ndarray:
    """Return, along a new last axis, the values on the same weekday of the weeks around each day."""
    reach = NEIGHBOURS[-1]
    padded = np.pad(values, ((0, 0), (reach, reach)), constant_values=np.nan)
    return np.stack([padded[:, reach + k : reach + k + values.shape[1]] for k in NEIGHBOURS], axis=-1)


def _by_quarter(values: np.ndarray) -> np.ndarray:
    """Return rows of days in shape (n_rows, n_quarters, NOISE_DAYS), filled up with NaN."""
    padded = np.pad(values, ((0, 0), (0, -values.shape[1] % NOISE_DAYS)), constant_values=np.nan)
    return padded.reshape(len(values), -1, NOISE_DAYS)


def _explained_by_known(excess: np.ndarray, ordinary: np.ndarray, known: list[np.ndarray]) -> np.ndarray:
    """Return the part of each day's excess that is due to the known numbers, so that it is not counted twice.

    It comes from a regression on their own excesses, over the days up to the end of the day's quarter.
    """
    # Effects are in proportion to the level, which is kept away from 0 by the size of the excesses.
    level = np.fmax(np.abs(ordinary), _daily_noise(excess))
    level = np.where(level > 0, level, 1)
    response = _by_quarter(excess / level)[..., None]
    X = np.stack([_by_quarter(each - _median(_neighbours(each))) for each in known], axis=-1)
    X = np.nan_to_num(X) * ~np.isnan(response)
    gram = np.cumsum(X.swapaxes(-1, -2) @ X, axis=1)
    moments = np.cumsum(X.swapaxes(-1, -2) @ np.nan_to_num(response), axis=1)
    slopes = np.linalg.pinv(gram, hermitian=True) @ moments
    return level * (X @ slopes).reshape(len(excess), -1)[:, : excess.shape[1]]


def _credibility(z_scores: np.ndarray, recurrence: _Recurrence) -> np.ndarray:
    """Return the share of an effect to apply, from 0 to 1, given how clear its earlier occurrences were.

    `z_scores` holds their excesses in standard deviations, in shape (n_rows, n_days, MOST_OCCURRENCES).
    The result has shape (n_rows, n_days).
    """
    count = (~np.isnan(z_scores)).sum(axis=-1)
    # Of the two middle values, the one nearer 0 is taken, so that one extreme year in two is no effect.
    typical = np.clip(0, *_middle_values(z_scores))
    # Only the majority that reaches this value bears it out.
    evidence = typical**2 * (count // 2 + 1)
    is_clear = (count >= recurrence.fewest) & (evidence > recurrence.least_z_score**2)
    return 1 - (recurrence.least_z_score**2 / np.where(is_clear, evidence, recurrence.least_z_score**2)) ** 2


def _daily_noise(excess: np.ndarray) -> np.ndarray:
    """Return a standard deviation for each day, from the 95% quantile in the quarter before its own."""
    ordered = np.sort(_by_quarter(np.abs(excess)), axis=-1)
    place = (0.95 * (~np.isnan(ordered)).sum(axis=-1, keepdims=True)).astype(int)
    by_quarter = np.take_along_axis(ordered, place, axis=-1)[..., 0] / 1.96
    return by_quarter[:, np.maximum(np.arange(excess.shape[1]) // NOISE_DAYS - 1, 0)]


def _is_within(is_present: np.ndarray) -> np.ndarray:
    """Return which cells lie between their row's first and last value."""
    return (np.cumsum(is_present, axis=1) > 0) & (np.cumsum(is_present[:, ::-1], axis=1)[:, ::-1] > 0)


def _middle_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and the upper median along the last axis, of the values that are there."""
    ordered = np.sort(values, axis=-1)
    count = (~np.isnan(values)).sum(axis=-1, keepdims=True)
    lower = np.take_along_axis(ordered, (count - 1) // 2, axis=-1)
    upper = np.take_along_axis(ordered, count // 2, axis=-1)
    return lower[..., 0], upper[..., 0]


def _median(values: np.ndarray) -> np.ndarray:
    """Return the median along the last axis, ignoring NaN."""
    lower, upper = _middle_values(values)
    return (lower + upper) / 2
