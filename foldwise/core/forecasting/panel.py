"""A table of series as arrays of series by periods, with nothing filled in."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from foldwise.core.data.features import spelling
from foldwise.core.data.roles import Role, assign_roles
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.forecasting.periods import Calendar, find_calendar
from foldwise.core.table import Note, Profile, Table
from foldwise.core.wording import counted, listing

MOST_CELLS = 50_000_000
MOST_LEVELS = 30
MOST_MISSING = 0.5


@dataclass(frozen=True)
class Inputs:
    """What a forecaster reads besides the target."""

    calendar: Calendar
    known: dict[str, tuple[str, ...] | None]  # The levels of a category, or None for a number.
    lagged: tuple[str, ...]


@dataclass(frozen=True)
class Panel:
    """The arrays run `horizon` periods past the last value of the target."""

    experiment: Experiment
    inputs: Inputs
    keys: pd.DataFrame  # The `series` columns, a row for each series.
    first: int  # The number of the first period.
    y: np.ndarray
    rows: np.ndarray  # Each cell's position in the table, or -1.
    columns: dict[str, np.ndarray]  # A category is the position of its level, or -1 for none of them.
    notes: tuple[Note, ...]

    @property
    def horizon(self) -> int:
        return self.experiment.horizon or 0

    @property
    def ends(self) -> np.ndarray:
        """The place of each series' last value."""
        return self.y.shape[1] - 1 - np.isnan(self.y)[:, ::-1].argmin(axis=1)

    def name(self, series: int) -> str:
        return " / ".join(_spelt(self.keys.iloc[[series]]).iloc[0]) or str(self.experiment.target)

    def place(self, series: int, period: int) -> str:
        """One cell, for a message."""
        when = self.inputs.calendar.label(self.first + period)
        return f"{when} of {self.name(series)}" if self.experiment.series else when

    def keyed(self, series: np.ndarray, periods: np.ndarray, columns: dict[str, Any]) -> pd.DataFrame:
        """These columns, after those that name each cell's series and period."""
        keys = self.keys.iloc[series].reset_index(drop=True)
        whole = [name for name in keys if keys[name].dtype.kind == "f" and not (keys[name] % 1).any()]
        keys = keys.astype(dict.fromkeys(whole, "Int64"))
        keys[self.experiment.time] = self.inputs.calendar.labels(self.first + periods)
        return keys.rename(columns={name: f"id_{name}" for name in columns}).assign(**columns)

    def with_future(self, frame: pd.DataFrame) -> "Panel":
        """With the `known` columns of later periods. A row that names no series holds for all."""
        time, shared = str(self.experiment.time), [name for name in self.keys if name in frame]
        frame = frame.dropna(subset=time).reset_index(drop=True)
        periods = self.inputs.calendar.numbers(frame[time]) - self.first
        given = _spelt(frame[shared]).assign(**{time: periods})
        if (repeated := given.duplicated()).any():
            when = self.inputs.calendar.label(self.first + periods[repeated.argmax()])
            raise InputError(f"The table of future values has {when} twice for one series. Keep one row.")
        wanted = _spelt(self.keys[shared]).loc[self.keys.index.repeat(self.horizon)]
        series = wanted.index.to_numpy()
        steps = (self.ends[:, None] + np.arange(1, self.horizon + 1)).ravel()
        rows = pd.MultiIndex.from_frame(given).get_indexer(
            pd.MultiIndex.from_frame(wanted.assign(**{time: steps}))
        )
        columns, found = dict(self.columns), rows >= 0
        for name, levels in self.inputs.known.items():
            columns[name] = columns[name].copy()
            columns[name][series[found], steps[found]] = _values(frame[name], levels)[rows[found]]
        return replace(self, columns=columns)


def roles_of(experiment: Experiment, profile: Profile) -> dict[str, Role]:
    """Of the table's own columns. A feature that is not `known` is lagged."""
    roles = assign_roles(experiment, profile)
    for column in profile.columns:
        name = column.name
        if name in experiment.series:
            roles[name] = Role("series")
        elif name == experiment.time:
            roles[name] = Role("time")
        elif name in experiment.known:
            if column.doubt:
                raise InputError(column.doubt)
            roles[name] = Role("feature", "known in advance")
        elif roles[name].name == "feature" and column.counter and name not in experiment.features:
            roles[name] = Role("id", "a row counter")
        elif roles[name].name == "feature":
            lagged = column.kind == "numeric"
            roles[name] = Role("feature", "lagged") if lagged else Role("ignored", "not listed in known")
    return roles


def read_panel(table: Table, experiment: Experiment, inputs: Inputs | None = None) -> Panel:
    """`inputs` are those of a trained model. Without them they are found from the table."""
    profile, time, target = table.profile, str(experiment.time), str(experiment.target)
    lagged = inputs.lagged if inputs else _lagged(experiment, profile)
    names = [*experiment.series, time, target, *experiment.known, *lagged]
    kinds = {column.name: column.kind for column in profile.columns}
    for name in names:
        if name not in kinds:
            raise InputError(f"{profile.origin} has no column {name!r}, which the forecaster reads.")
        is_number = name in (target, *lagged) or (inputs and inputs.known.get(name, ()) is None)
        if is_number and kinds[name] != "numeric":
            raise InputError(
                f"{profile.origin}: a forecast needs numbers in {name!r}, which was read as {kinds[name]}. "
                "Correct its cells, or derive a column of numbers with --query."
            )
    frame = pd.concat(table.batches(names), ignore_index=True).dropna(subset=time)
    notes = []
    if dropped := profile.n_rows - len(frame):
        notes.append(Note(f"Dropped {counted(dropped, 'row')} with a blank time {time!r}.", warning=True))
    series = _series_numbers(frame, experiment)
    has_values = np.bincount(series, frame[target].notna(), minlength=1) > 0
    if not has_values.any():
        raise InputError(f"{profile.origin} has no row with both {time!r} and {target!r}.")
    if empty := int((~has_values).sum()):
        notes.append(Note(f"Left out {empty:,} series with no value of {target!r}.", warning=True))
        series = _series_numbers(frame := frame[has_values[series]], experiment)
    inputs = inputs or Inputs(find_calendar(frame[time]), dict(_levels(frame, experiment)), lagged)
    periods = inputs.calendar.numbers(frame[time])
    filled = periods[frame[target].notna().to_numpy()]
    first = int(filled.min())
    shape = int(series.max()) + 1, int(np.ptp(filled)) + 1 + (experiment.horizon or 0)
    if shape[0] * shape[1] > MOST_CELLS:
        raise InputError(
            f"{shape[0]:,} series of {shape[1]:,} {inputs.calendar.name}s are more than the {MOST_CELLS:,} "
            f"cells that a forecast takes. Check {time!r} for a stray date, or filter the rows with --query."
        )
    inside = (periods >= first) & (periods < first + shape[1])
    frame, cells = frame[inside], (series[inside], periods[inside] - first)

    def spread(values: np.ndarray, blank: float = np.nan) -> np.ndarray:
        array = np.full(shape, blank)
        array[cells] = values
        return array

    panel = Panel(
        experiment,
        inputs,
        frame[list(experiment.series)].iloc[np.unique(cells[0], return_index=True)[1]].reset_index(drop=True),
        first,
        spread(frame[target].to_numpy()),
        spread(frame.index.to_numpy(), -1),
        {name: spread(_values(frame[name], inputs.known.get(name))) for name in (*inputs.known, *lagged)},
        (),
    )
    _refuse_repeats(panel, cells, frame.index.to_numpy(), profile.origin)
    return replace(panel, notes=(*notes, *_gaps(panel, profile.origin)))


def _lagged(experiment: Experiment, profile: Profile) -> tuple[str, ...]:
    """Return the features that are not known in advance."""
    features = [name for name, role in roles_of(experiment, profile).items() if role.name == "feature"]
    return tuple(name for name in features if name not in experiment.known)


def _series_numbers(frame: pd.DataFrame, experiment: Experiment) -> np.ndarray:
    if not experiment.series:
        return np.zeros(len(frame), dtype=np.intp)
    return frame.groupby(list(experiment.series), dropna=False, sort=False).ngroup().to_numpy()


def _spelt(keys: pd.DataFrame) -> pd.DataFrame:
    return keys.astype(object).map(lambda cell: "blank" if pd.isna(cell) else spelling(cell))


def _levels(frame: pd.DataFrame, experiment: Experiment) -> Iterator[tuple[str, tuple[str, ...] | None]]:
    """A category's baseline is its blanks, as in a column of holidays, or else its commonest level."""
    for name in experiment.known:
        if frame[name].dtype.kind == "f":
            yield name, None
            continue
        counts = frame[name].dropna().astype(str).value_counts()
        if len(counts) > MOST_LEVELS:
            raise InputError(
                f"The known column {name!r} has {len(counts):,} levels, and may have {MOST_LEVELS}. "
                "Pool them with --query."
            )
        yield name, tuple(sorted(counts.index[0 if frame[name].hasnans else 1 :]))


def _values(column: pd.Series, levels: tuple[str, ...] | None) -> np.ndarray:
    if levels is None:
        return column.to_numpy(dtype=float)
    return pd.Index(levels, dtype=object).get_indexer(column.astype(str).astype(object)).astype(float)


def _refuse_repeats(
    panel: Panel, cells: tuple[np.ndarray, np.ndarray], rows: np.ndarray, origin: str
) -> None:
    if (repeated := panel.rows[cells] != rows).any():
        at = int(repeated.argmax())
        series, period = cells[0][at], cells[1][at]
        raise InputError(
            f"{origin}: {panel.place(series, period)} is repeated, in rows {rows[at] + 1} and "
            f"{panel.rows[series, period] + 1}. A series has one row a period: name the columns that tell "
            "series apart with --series, or total the rows by period with --query."
        )


def _gaps(panel: Panel, origin: str) -> Iterator[Note]:
    present, name, ends = ~np.isnan(panel.y), panel.inputs.calendar.name, panel.ends
    missing = ~present & (np.cumsum(present, axis=1) > 0) & (np.arange(present.shape[1]) < ends[:, None])
    if count := int(missing.sum()):
        places = listing([panel.place(*cell) for cell in np.argwhere(missing)[:3]], total=count)
        if count > MOST_MISSING * (count + present.sum()):
            raise InputError(
                f"{origin}: the series is irregular, since most {name}s have no value: {places}. Total the "
                "rows by a longer period with --query or, if no row means 0, add those rows."
            )
        yield Note(
            f"No value for {counted(count, name)}: {places}. Such a gap is unknown, not 0: it is neither "
            "learned from nor scored, and lags keep their distance across it.",
            panel.experiment.time,
            warning=True,
        )
    if len(early := np.flatnonzero(ends < ends.max())):
        names = listing([panel.name(series) for series in early[:3]], total=len(early))
        yield Note(
            f"Series that end before the others are forecast from their own end: {names}.", warning=True
        )
