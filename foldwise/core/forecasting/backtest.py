"""The origins that a forecaster learns from and is scored on, as an ordinary table with its own folds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from foldwise.core.data.folds import Folds
from foldwise.core.data.roles import resolve_columns
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.forecasting.history import read_panel, roles_of
from foldwise.core.forecasting.origins import at_origins, with_shared_effects
from foldwise.core.forecasting.panel import Panel
from foldwise.core.forecasting.plans import unlearned_plans
from foldwise.core.forecasting.terms import window_length
from foldwise.core.table import Column, Note, Table
from foldwise.core.wording import counted

MOST_ROWS = 200_000
MOST_WINDOW_CELLS = 6_000_000
MOST_FOLDS = 20
FEWEST_VALUES = 3  # A series needs this many values up to an origin.
SPARE_PERIODS = 8  # A series needs this many periods beyond the horizon.
LARGEST_CORRECTION = 3  # The model learns from errors that are capped at this many usual errors.


class Backtest:
    """A Table with a row for each origin and step whose outcome is known.

    Fold k's model learns the outcomes up to its cutoff, and forecasts from each origin up to the next cutoff.
    """

    def __init__(self, source: Table, experiment: Experiment, *, blends: bool = False) -> None:
        experiment = resolve_columns(experiment, source.profile)
        self.source = source
        self.roles = roles_of(experiment, source.profile)
        panel = read_panel(source, experiment, blends=blends)
        series, period, self.all_origins = _chosen_origins(panel)
        self.panel = panel = with_shared_effects(panel, series, period)
        self.origins = at_origins(panel, series, period)
        self.actual = panel.y[self.origins.targets]
        self.cutoffs = _cutoffs(panel, period, self.actual)
        # This is each origin's fold. The origins of fold 0 are only learned from, and never scored.
        self.fold = np.searchsorted(self.cutoffs, period, side="right")
        self._known = ~np.isnan(self.actual).ravel()
        # A closed period is scored, and teaches nothing: its terms and its correction are all 0.
        is_open = (self.origins.factor > 0).reshape(-1, 1)
        frame = (self.origins.frame() * is_open)[self._known].reset_index(drop=True)
        self.terms = [name for name in frame if np.ptp(frame[name].to_numpy()) > 1e-6]
        if not self.terms or np.nanmin(panel.y) == np.nanmax(panel.y):
            raise InputError(
                f"The target {experiment.target!r} never changes, so there is nothing to forecast. Check "
                "that it is the right column."
            )
        corrections = np.nan_to_num(self.origins.correction(self.actual).ravel()[self._known])
        corrections = corrections.clip(-LARGEST_CORRECTION, LARGEST_CORRECTION)
        self._frame = frame[self.terms].assign(**{str(experiment.target): corrections})
        columns = tuple(Column(name, "numeric", 0, max(len(frame), 3)) for name in self._frame)
        self.profile = replace(source.profile, n_rows=len(frame), columns=columns, notes=())

    def batches(self, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
        yield self._frame[list(columns)]

    @property
    def folds(self) -> Folds:
        """Return the folds, which record each row's origin's fold and when its outcome is known."""
        outcome_fold = np.searchsorted(self.cutoffs, self.origins.targets[1])
        n_blocks = len(self.cutoffs) + 1
        pair_codes = (self.fold[:, None] * n_blocks + outcome_fold).ravel()
        pairs, cells = np.unique(pair_codes[self._known], return_inverse=True)
        blocks = tuple(tuple(np.flatnonzero(pairs // n_blocks == k).tolist()) for k in range(n_blocks))
        return Folds(
            cells.astype(np.int16), blocks, ordered=True, known_in=tuple((pairs % n_blocks).tolist())
        )

    @cached_property
    def naive_forecasts(self) -> dict[str, np.ndarray]:
        """Return the naive and seasonal naive forecasts by name, each of shape (n_origins, horizon).

        Without a season there is only the naive forecast. It also stands in for the seasonal one wherever
        a series has no value a cycle before.
        """
        y = self.panel.y
        season = self.panel.inputs.calendar.season
        series, ahead = self.origins.targets
        naive = np.broadcast_to(y[series, self.origins.period[:, None]], ahead.shape)
        if season == 1:
            return {"naive": naive}
        before = ahead - season * (np.arange(ahead.shape[1]) // season + 1)
        seasonal = np.where(before >= 0, y[series, before.clip(0)], np.nan)
        return {"naive": naive, "seasonal_naive": np.where(np.isnan(seasonal), naive, seasonal)}

    @cached_property
    def scale(self) -> np.ndarray:
        """Return the divisor of MASE, in shape (n_origins, 1).

        It is the mean absolute error of the seasonal naive forecast up to each origin. Where that is 0 or
        rests on too few values, it is the naive forecast's, and NaN if that is unusable too.
        """
        y = self.panel.y
        scale = np.full(len(self.fold), np.nan)
        for lag in {self.panel.inputs.calendar.season: None, 1: None}:
            lagged = np.pad(y, ((0, 0), (lag, 0)), constant_values=np.nan)[:, :-lag]
            errors = np.abs(y - lagged)
            total, count = (
                np.cumsum(each, axis=1)[self.origins.series, self.origins.period]
                for each in (np.nan_to_num(errors), ~np.isnan(errors))
            )
            usable = np.isnan(scale) & (total > 0) & (count >= min(lag, FEWEST_VALUES))
            scale[usable] = total[usable] / count[usable]
        return scale[:, None]

    def error_metrics(
        self, forecasts: np.ndarray, which: np.ndarray, step: slice = slice(None)
    ) -> dict[str, float]:
        """Return MASE, MAE, RMSE and MSE over the selected origins and steps.

        `forecasts` has shape (n_origins, horizon), and `which` is a boolean mask of the origins.
        """
        errors = (self.actual - forecasts)[which, step]
        mse = nan_mean(errors**2)
        mase = nan_mean(np.abs(errors) / self.scale[which])
        return {"mase": mase, "mae": nan_mean(np.abs(errors)), "rmse": mse**0.5, "mse": mse}

    def notes(self) -> Iterator[Note]:
        """Yield notes for the user on the calendar, the folds, the origins used and blank known values."""
        panel = self.panel
        calendar = self.panel.inputs.calendar
        yield from panel.notes
        if calendar.opening_times:
            yield Note(
                f"The table has no rows {calendar.closures_in_words()}, so those times are not forecast."
            )
        if panel.closed_as_zero.any():
            yield Note(
                "Where a series is regularly 0 at the same time, it is treated as closed then, and "
                "forecast as 0."
            )
        if calendar.seasons:
            yield Note(f"The season repeats every {calendar.season} {calendar.name}s.")
        else:
            yield Note(
                f"{panel.experiment.time!r} shows no season, so no seasonal pattern is modelled. If the "
                "series has one, give the periods as dates.",
                warning=calendar.unit == "number" and not 1000 < calendar.start < 2200,
            )
        count = len(self.cutoffs)
        if count < panel.experiment.folds:
            yield Note(
                f"Used {counted(count, 'fold')}, not {panel.experiment.folds}, because the history has "
                "too few periods to forecast from."
            )
        if len(self.fold) < self.all_origins:
            yield Note(
                f"The backtest used a random {len(self.fold):,} of the {self.all_origins:,} possible "
                "origins (the periods from which a series is forecast)."
            )
        for name in panel.inputs.known:
            blanks = int((np.isnan(panel.columns[name]) & ~np.isnan(panel.y)).sum())
            if blanks:
                message = (
                    f"The known column {name!r} has {counted(blanks, 'blank')} in the history. Its usual "
                    "value is assumed there."
                )
                yield Note(message, name, warning=True)
        yield from unlearned_plans(panel)


def nan_mean(values: np.ndarray) -> float:
    """Return the mean of the values that are not NaN. Unlike NumPy's, it does not warn if there are none."""
    values = values[~np.isnan(values)]
    return float(values.mean()) if len(values) else np.nan


def _chosen_origins(panel: Panel) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the series and the period of each origin to use, and the number of origins before sampling.

    An origin is a period that has a value, enough history and an outcome to forecast. If there are too
    many, a seeded sample is taken.
    """
    present = ~np.isnan(panel.y)
    horizon = panel.horizon
    calendar = panel.inputs.calendar
    counts = np.cumsum(present, axis=1)
    length = present.shape[1] - horizon
    # The first cycle shows no season yet, and is used only where little else is.
    start = min(calendar.season + 2, (length - horizon) // 3)
    usable = present[:, :length] & (counts[:, :length] >= FEWEST_VALUES) & (np.arange(length) >= start)
    has_outcome = counts[:, horizon:] > counts[:, :length]
    series, period = np.nonzero(usable & has_outcome)
    if length < horizon + SPARE_PERIODS or len(np.unique(period)) < 4:
        raise _too_short_error(panel)
    max_origins = min(MOST_ROWS // horizon, MOST_WINDOW_CELLS // window_length(calendar.seasons))
    if len(series) <= max_origins:
        return series, period, len(series)
    kept = np.sort(
        np.random.default_rng(panel.experiment.seed).choice(len(series), max_origins, replace=False)
    )
    return series[kept], period[kept], len(series)


def _cutoffs(panel: Panel, period: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Return the period of the first origin in each scored fold, in shape (n_folds,).

    The later half of the origins is scored, and more where the last step would otherwise have no score.
    """
    complete = np.unique(period[~np.isnan(actual[:, -1])])
    if len(complete) < 2:
        raise _too_short_error(panel)
    median_origin = np.sort(period)[len(period) // 2]
    latest_start = complete[-min(3, len(complete) - 1)]
    start = min(median_origin, latest_start)
    outcomes = (period[:, None] + np.arange(1, panel.horizon + 1))[~np.isnan(actual)]
    if (outcomes <= start).sum() < 2:
        raise _too_short_error(panel)
    scored = np.unique(period[period >= start])
    count = min(panel.experiment.folds, MOST_FOLDS, len(scored))
    return np.array([part[0] for part in np.array_split(scored, count)])


def _too_short_error(panel: Panel) -> InputError:
    name = panel.inputs.calendar.name
    longest = int((~np.isnan(panel.y)).sum(axis=1).max())
    return InputError(
        f"The longest series has {counted(longest, name)}, which is too few to backtest a horizon of "
        f"{panel.horizon}. At least {panel.horizon + SPARE_PERIODS} are needed. Lower --horizon, or add "
        "history."
    )
