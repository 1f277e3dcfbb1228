"""The values that the `known` columns are planned to take in the periods to be forecast."""

from dataclasses import replace

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.forecasting.coded_cells import without_missing_codes
from foldwise.core.forecasting.known_effects import floor_of_logged
from foldwise.core.forecasting.panel import Panel, coded, keys_as_text
from foldwise.core.forecasting.totals import in_time_order, known_by_period, period_starts
from foldwise.core.forecasting.windows import logs_column
from foldwise.core.table import Note
from foldwise.core.wording import amount, counted, listing

# A planned number may lie this many times the range of its column's history outside that range.
FURTHEST_RANGES = 2
FURTHEST_MULTIPLE = 3  # A logged column may be this many times its highest value in the series.


def with_future(panel: Panel, future: pd.DataFrame) -> Panel:
    """Return the panel with the planned values of its `known` columns filled in from `future`.

    A row that names no series holds for all series.
    """
    calendar = panel.inputs.calendar
    time = str(panel.experiment.time)
    key_columns = [name for name in panel.keys if name in future]
    future = future.dropna(subset=time).reset_index(drop=True)
    numbers = [name for name, levels in panel.inputs.known.items() if levels is None]
    future, notes = without_missing_codes(future, numbers, panel.experiment, panel.columns)
    if panel.experiment.period:
        future = in_time_order(future, time, panel.experiment.known)
        future[time] = period_starts(future[time], calendar)
        future = known_by_period(future, [*key_columns, time], panel.experiment.known).reset_index()
    future = future[~calendar.is_closed(future[time])]
    given = keys_as_text(future[key_columns]).assign(**{time: calendar.numbers(future[time])})
    is_repeated = given.duplicated().to_numpy()
    is_fault = is_repeated & ~calendar.may_be_clock_change(given[time].to_numpy())
    if is_fault.any():
        when = calendar.label(given[time].iloc[is_fault.argmax()])
        raise InputError(f"The table of future values has {when} twice for one series. Keep one row.")

    series, periods = (each.ravel() for each in cells_ahead(panel))
    wanted = keys_as_text(panel.keys[key_columns]).iloc[series].assign(**{time: panel.first + periods})
    rows = pd.MultiIndex.from_frame(given[~is_repeated]).get_indexer(pd.MultiIndex.from_frame(wanted))
    found = rows >= 0
    columns = dict(panel.columns)
    for name, levels in panel.inputs.known.items():
        columns[name] = columns[name].copy()
        columns[name][series[found], periods[found]] = coded(future[name][~is_repeated], levels)[rows[found]]
    return replace(panel, columns=columns, notes=(*panel.notes, *notes))


def cells_ahead(panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """Return the series and the place of each cell to be forecast, in shape (n_series, horizon)."""
    periods = panel.ends[:, None] + np.arange(1, panel.horizon + 1)
    return np.broadcast_to(np.arange(len(periods))[:, None], periods.shape), periods


def require_plans(panel: Panel) -> None:
    """Raise an InputError if a known column lacks a value in a period to be forecast.

    A series that ended before the others needs none: its known columns are taken to be as usual.
    """
    cells = cells_ahead(panel)
    is_current = (panel.ends == panel.ends.max())[:, None]
    may_not_exist = panel.closed_as_absent[cells] | panel.inputs.calendar.may_be_clock_change(
        panel.first + cells[1]
    )
    for name in panel.inputs.known:
        is_lacking = np.isnan(panel.columns[name][cells]) & is_current & ~may_not_exist
        if is_lacking.any():
            remarks = "".join(f" {note.message}" for note in panel.notes if note.column == name)
            raise InputError(
                f"The known column {name!r} has no value for {_places(panel, is_lacking)}. Give it for the "
                f"next {counted(panel.horizon, panel.inputs.calendar.name)} with --future, or in rows of the "
                f"source whose target is blank.{remarks}"
            )


def with_capped_plans(panel: Panel) -> Panel:
    """Return the panel with planned numbers capped near their history, and a warning on each such column."""
    cells = cells_ahead(panel)
    columns = dict(panel.columns)
    notes = list(panel.notes)
    for name in (name for name, levels in panel.inputs.known.items() if levels is None):
        past = np.where(np.isnan(panel.y), np.nan, columns[name])
        if np.isnan(past).all():
            continue
        planned = columns[name][cells]
        is_logged = logs_column(panel, name, past)
        ceiling = _ceiling(past)
        margin = FURTHEST_RANGES * (np.nanmax(past) - np.nanmin(past))
        capped = np.where(
            is_logged,
            np.where(planned > ceiling, ceiling, planned),
            planned.clip(np.nanmin(past) - margin, np.nanmax(past) + margin),
        )
        columns[name] = columns[name].copy()
        columns[name][cells] = capped
        # A logged column's floor is applied later, in each window, so here it is only reported.
        is_far = (np.abs(capped - planned) > 0) | (is_logged & (planned < floor_of_logged(past)))
        if is_far.any():
            message = (
                f"The known column {name!r} is far from its usual values in {_places(panel, is_far)}. The "
                f"first such value is {amount(planned[is_far][0])}. The history cannot show the effect of "
                "such a value, so the forecast uses a less extreme one. Check the planned values."
            )
            notes.append(Note(message, name, warning=True))
    return replace(panel, columns=columns, notes=tuple(notes))


def _ceiling(past: np.ndarray) -> np.ndarray:
    """Return the cap on a logged column's planned values, in shape (n_series, 1).

    It is infinite for a series that has had no positive value.
    """
    highest = np.fmax.reduce(past, axis=1, keepdims=True)
    return np.where(highest > 0, FURTHEST_MULTIPLE * highest, np.inf)


def _places(panel: Panel, which: np.ndarray) -> str:
    """Return the first few forecast cells that the mask `which` selects, in words for a message."""
    series, periods = (each[which][:3] for each in cells_ahead(panel))
    places = [panel.place(*cell) for cell in zip(series, periods, strict=True)]
    return listing(places, total=int(which.sum()))
