"""Finds a lasting jump of all series at once, in the periods that a forecaster was not trained on.

A real shock moves each series by its own amount, and a season or a promotion is foreseen. A change of unit
moves them all by one factor, which the forecast from the period before did not expect.
"""

import numpy as np
import pandas as pd

from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.forecasting.origins import at_origins
from foldwise.core.forecasting.panel import Panel
from foldwise.core.forecasting.unfinished import SEVERAL_SERIES
from foldwise.core.monitoring.units.factors import LEAST_FACTOR, rescaling_clause

LEVEL_PERIODS = 5  # A level is the median of this many periods.
FEWEST_PERIODS = 15
FEWEST_CYCLES = 3
MOST_SERIES = 200
LEAST_JUMP = 1.05
LARGE_JUMP = 2  # From here on, a jump is named even if the history has had its like.
DEVIATIONS = 5  # A jump is this many standard deviations of the earlier shifts in level.
PRECEDENT = 0.5  # An earlier shift of this share of the jump shows that such things happen.
UNFORESEEN = 0.75  # The share of the jump in level that the forecast must have missed, and the converse.
# With one factor undone, this share of the series is within so many usual errors of its forecast.
ALIKE_SHARE = 0.9
USUAL_ERRORS = 4


def common_level_shift(panel: Panel, trained_until: int, least_factor: float = LEAST_FACTOR) -> Change | None:
    """Return a Change if the series jump together after the position `trained_until`, and stay there.

    It is `broken` only from the `least_factor` on, since a lockdown or a first Christmas is a jump too.
    """
    if not FEWEST_PERIODS <= trained_until < panel.ends.max():
        return None
    levels = _common_levels(panel, trained_until)
    found = _largest_lasting_step(levels, trained_until)
    if found is None:
        return None
    period, shift = found
    n_after = min(len(levels.loc[period:]), LEVEL_PERIODS)
    earlier = _shifts(levels.loc[:trained_until], n_after).abs().dropna()
    noise = (
        earlier.quantile(0.9) / 1.645
    )  # A robust standard deviation: 90% of normal shifts lie within 1.645.
    if not abs(shift) >= max(np.log(LEAST_JUMP), DEVIATIONS * noise) or np.isnan(noise):
        return None

    before = int(levels.loc[: period - 1].index[-1])
    log_ratios, is_one_factor = _against_forecast(panel, before, period)
    if not len(log_ratios):
        return None
    log_factor = float(np.median(log_ratios))
    has_precedent = earlier.max() >= PRECEDENT * abs(shift)
    if log_factor / shift < UNFORESEEN or (has_precedent and abs(log_factor) < np.log(LARGE_JUMP)):
        return None

    target = str(panel.experiment.target)
    is_large = bool(abs(log_factor) + min(noise, 0.05) >= np.log(least_factor))
    is_alike_in_all_series = (
        len(log_ratios) >= SEVERAL_SERIES and is_one_factor and shift / log_factor >= UNFORESEEN
    )
    may_be_real = has_precedent or _has_new_plan(panel, period)
    is_unit = is_alike_in_all_series and not may_be_real and is_large
    clause = rescaling_clause(np.exp(log_factor))
    since = panel.inputs.calendar.label(panel.first + period)
    cause = "in every series alike, as in a change of unit" if is_unit else "which may be a change of unit"
    return Change(target, f"{target} {clause} since {since}, {cause}", is_unit)


def _common_levels(panel: Panel, trained_until: int) -> pd.Series:
    """Return the series' mean logarithm by position, each less its own mean, and less what can be foreseen.

    That is their shared season and the known columns' effects. Periods in which most series have no
    positive value are left out.
    """
    y = np.abs(panel.y[:, : panel.ends.max() + 1])
    logs = pd.DataFrame(np.log(np.where(y > 0, y, np.nan)).T)
    logs -= logs.loc[:trained_until].mean()
    counts = logs.count(axis=1)
    levels = logs.mean(axis=1)[counts > counts[counts > 0].median() / 2]
    levels = _without_known_effects(levels, panel, trained_until)
    if trained_until < FEWEST_CYCLES * panel.cycle or panel.cycle == 1:
        return levels
    trained = levels.reindex(range(trained_until + 1))
    detrended = trained - trained.rolling(panel.cycle, min_periods=1, center=True).mean()
    season = detrended.groupby(detrended.index % panel.cycle).median()
    return levels - season.fillna(0).to_numpy()[levels.index % panel.cycle]


def _without_known_effects(levels: pd.Series, panel: Panel, trained_until: int) -> pd.Series:
    """Return the levels less their regression on the known columns' means, fitted to the earlier changes."""
    effects = panel.inputs.effects
    regressors = []
    for name, categories in panel.inputs.known.items():
        values = panel.columns[name]
        if categories is not None:
            regressors += [values == k for k in range(len(categories))]
        elif effects and name in effects.logged:
            regressors += [np.log(np.where(values > 0, values, np.nan)), values <= 0]
        else:
            regressors.append(values)
    if not regressors:
        return levels
    frames = (pd.DataFrame(each.T, dtype=float) for each in regressors)
    centred_means = [(each - each.mean()).mean(axis=1) for each in frames]
    means = pd.concat(centred_means, axis=1).loc[levels.index].fillna(0)
    changes = np.diff(means.loc[:trained_until], axis=0)
    slopes = np.linalg.lstsq(changes, np.diff(levels.loc[:trained_until]), rcond=None)[0]
    return levels - means @ slopes


def _shifts(levels: pd.Series, n_after: int) -> pd.Series:
    """Return, by period, the level of the `n_after` periods from it on, less the level before it."""
    level_after = levels.rolling(n_after).median().shift(1 - n_after)
    return level_after - _level_before(levels)


def _level_before(levels: pd.Series) -> pd.Series:
    """Return, by period, the median of the LEVEL_PERIODS periods before it."""
    return levels.rolling(LEVEL_PERIODS).median().shift()


def _largest_lasting_step(levels: pd.Series, trained_until: int) -> tuple[int, float] | None:
    """Return the new period with the largest step that holds to the end, and the shift in level there."""
    steps = levels.diff().loc[trained_until + 1 :].dropna()
    level_before = _level_before(levels)[steps.index]
    still_held = np.sign(steps) * (levels.iloc[-1:].mean() - level_before)
    lasting = np.minimum(steps.abs(), still_held).dropna()
    if lasting.empty or lasting.max() <= 0:
        return None
    period = int(lasting.idxmax())
    shift = float(levels.loc[period:].iloc[:LEVEL_PERIODS].median() - level_before[period])
    return (period, shift) if lasting[period] >= abs(shift) / 2 else None


def _has_new_plan(panel: Panel, period: int) -> bool:
    """Return whether a known column takes an untried value in most series, as in a first promotion."""
    for name in panel.inputs.known:
        earlier = pd.DataFrame(panel.columns[name][:, :period])
        now = panel.columns[name][:, period]
        margin = earlier.diff(axis=1).abs().median(axis=1)  # A column with a trend always sets a record.
        is_untried = (now < earlier.min(axis=1) - 2 * margin) | (now > earlier.max(axis=1) + 2 * margin)
        if is_untried.mean() > 0.5:
            return True
    return False


def _against_forecast(panel: Panel, origin: int, period: int) -> tuple[np.ndarray, bool]:
    """Return each series' log ratio to its first forecast, and whether one factor explains them all.

    The forecast is made at the position `origin`, and the ratio is the mean of the periods from `period` on.
    """
    series = np.flatnonzero(~np.isnan(panel.y[:, [origin, period]]).any(axis=1))
    series = series[:: len(series) // MOST_SERIES + 1]
    if not len(series):
        return np.empty(0), False
    origins = at_origins(panel, series, np.full(len(series), origin))
    ahead = origins.targets[1]
    actual = np.where((ahead >= period) & (ahead < period + LEVEL_PERIODS), panel.y[origins.targets], np.nan)
    expected = origins.in_units(np.zeros(actual.shape))
    ratios = actual / np.where(actual * expected > 0, expected, np.nan)
    log_ratios = pd.DataFrame(np.log(ratios)).mean(axis=1).dropna().to_numpy()
    if not len(log_ratios):
        return log_ratios, False
    errors = pd.DataFrame(origins.correction(actual / np.exp(np.median(log_ratios)))).mean(axis=1).dropna()
    return log_ratios, bool((errors.abs() <= USUAL_ERRORS).mean() >= ALIKE_SHARE)
