"""A table of series as arrays of series by periods, with nothing filled in."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from foldwise.core.data.features import spelling
from foldwise.core.experiment import Experiment
from foldwise.core.forecasting.closures import latest_same_phase, regular_closures
from foldwise.core.forecasting.periods import Calendar
from foldwise.core.forecasting.public_holidays import holiday_counts
from foldwise.core.forecasting.special_days import SpecialDays, find_special_days
from foldwise.core.table import Note


@dataclass(frozen=True)
class KnownEffects:
    """What is settled in training about the known columns, whose effects each window estimates."""

    logged: tuple[str, ...]  # The columns whose logarithm is used.
    shared: dict[str, float] = field(default_factory=dict)  # By regressor, the mean effect over the series.


@dataclass(frozen=True)
class ForecastInputs:
    """What a forecaster reads besides the target, and what goes into its first forecast."""

    calendar: Calendar
    known: dict[str, tuple[str, ...] | None]  # The levels of a category, or None for a number.
    lagged: tuple[str, ...]
    effects: KnownEffects | None = None  # None where the model alone learns the known columns' effects.
    learns_days: bool = False  # Whether closures, fixed dates and holidays are learned.
    blends: bool = False  # Whether the first forecast is averaged with Holt-Winters and the theta method.
    # By category, the level that the others are compared with, or None for the blank. It is not in `known`.
    references: dict[str, str | None] = field(default_factory=dict)
    # By category, those of its levels in `known` for which training saw no target.
    unlearned: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def categories(self) -> dict[str, tuple[str, ...]]:
        """Return the levels of each known column that is no number."""
        return {name: levels for name, levels in self.known.items() if levels is not None}

    def all_levels(self, name: str) -> list[str]:
        """Return a known category's levels, with its reference unless that is the blank."""
        return list(filter(None, [self.references.get(name), *self.categories[name]]))


@dataclass(frozen=True)
class Panel:
    """A table's series as arrays of shape (n_series, n_periods).

    The arrays run `horizon` periods past the target's last value.
    """

    experiment: Experiment
    inputs: ForecastInputs
    keys: pd.DataFrame  # The `series` columns, a row for each series.
    first: int  # The number of the first period.
    y: np.ndarray
    rows: np.ndarray  # Each cell's position in the table, or -1.
    columns: dict[str, np.ndarray]  # A category is the position of its level, or -1 for none of them.
    notes: tuple[Note, ...] = ()
    is_cut_short: bool = False  # Whether an unfinished last period has been left out.
    # In a backtest: by regressor, its shared effect as it was known in each period.
    shared_then: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def horizon(self) -> int:
        return self.experiment.horizon or 0

    @cached_property
    def ends(self) -> np.ndarray:
        """Return the position of each series' last value, in shape (n_series,)."""
        return self.y.shape[1] - 1 - np.isnan(self.y)[:, ::-1].argmin(axis=1)

    @property
    def gaps(self) -> np.ndarray:
        """Return a mask of the cells that have no value, between their series' first value and its last."""
        is_present = ~np.isnan(self.y)
        has_begun = np.cumsum(is_present, axis=1) > 0
        return ~is_present & has_begun & (np.arange(self.y.shape[1]) < self.ends[:, None])

    @property
    def cycle(self) -> int:
        """Return after how many periods closures recur: a week for days or hours, else a season."""
        return self.inputs.calendar.periods_in_a_week or self.inputs.calendar.season

    @cached_property
    def closed_as_zero(self) -> np.ndarray:
        """Return a mask of the cells whose place in the cycle had regularly been 0, up to that cell."""
        if not self.inputs.learns_days:
            return np.broadcast_to(False, self.y.shape)
        return regular_closures(self.y == 0, np.abs(self.y) > 0, self.cycle)

    @cached_property
    def special_days(self) -> SpecialDays:
        """Return the effects of fixed dates and holidays, which only series of days or shorter have."""
        calendar = self.inputs.calendar
        if not (self.inputs.learns_days and calendar.periods_in_a_week):
            return SpecialDays.none(self.y.shape)
        when_open = np.where(self.closed_as_zero, np.nan, self.y)
        known = []
        for name, levels in self.inputs.known.items():
            values = self.columns[name]
            known += [values] if levels is None else [(values == k) * 1.0 for k in range(len(levels))]
        return find_special_days(
            when_open, known, calendar, self.first, self.horizon, self.experiment.holidays
        )

    @cached_property
    def holidays(self) -> dict[str, np.ndarray]:
        """Return, by holiday, its number of days in each period. It is empty for days or shorter periods."""
        calendar = self.inputs.calendar
        if not self.experiment.holidays or calendar.periods_in_a_week:
            return {}
        return holiday_counts(self.experiment.holidays, calendar, self.first + np.arange(self.y.shape[1]))

    @cached_property
    def closed_as_absent(self) -> np.ndarray:
        """Return a mask of the cells that need no row, since their series is regularly closed then."""
        if not self.inputs.learns_days:
            return np.broadcast_to(False, self.y.shape)
        closed = regular_closures(self.gaps, ~np.isnan(self.y), self.cycle)
        ends = self.ends[:, None]
        latest = ends + latest_same_phase(np.arange(self.y.shape[1]) - ends, self.cycle)
        is_closed_now = np.take_along_axis(closed, latest.clip(0), axis=1) & (latest >= 0)
        return (closed & self.gaps) | is_closed_now | self.special_days.is_absent

    def name(self, series: int) -> str:
        """Return a series' name for a message: its keys, or the target's name if there are none."""
        return " / ".join(keys_as_text(self.keys.iloc[[series]]).iloc[0]) or str(self.experiment.target)

    def place(self, series: int, period: int) -> str:
        """Return one cell in words, for a message."""
        when = self.inputs.calendar.label(self.first + period)
        return f"{when} of {self.name(series)}" if self.experiment.series else when

    def keyed(self, series: np.ndarray, periods: np.ndarray, columns: dict[str, Any]) -> pd.DataFrame:
        """Return these columns, after those that name each cell's series and period."""
        keys = self.keys.iloc[series].reset_index(drop=True)
        whole = [name for name in keys if keys[name].dtype.kind == "f" and not (keys[name] % 1).any()]
        keys = keys.astype(dict.fromkeys(whole, "Int64"))
        keys[self.experiment.time] = self.inputs.calendar.labels(self.first + periods)
        return keys.rename(columns={name: f"id_{name}" for name in columns}).assign(**columns)


def keys_as_text(keys: pd.DataFrame) -> pd.DataFrame:
    """Return the `series` columns as text, which is the same however a table's columns were typed."""
    return keys.astype(object).map(lambda cell: "blank" if pd.isna(cell) else spelling(cell))


def coded(column: pd.Series, inputs: ForecastInputs, is_planned: pd.Series | bool) -> np.ndarray:
    """Return a column as `Panel.columns` holds it. A planned blank is a level only if it was in training."""
    name = str(column.name)
    levels = inputs.known.get(name)
    if levels is None:
        return column.to_numpy(dtype=float)
    codes = pd.Index(levels, dtype=object).get_indexer(column.astype(str).astype(object)).astype(float)
    if inputs.references[name] is not None:
        codes[column.isna() & is_planned] = np.nan
    return codes
