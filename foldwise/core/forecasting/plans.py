"""The values that the `known` columns are planned to take in the periods to be forecast."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.forecasting.coded_cells import without_missing_codes
from foldwise.core.forecasting.known_effects import floor_of_logged
from foldwise.core.forecasting.known_levels import with_new_levels
from foldwise.core.forecasting.panel import Panel, coded, keys_as_text
from foldwise.core.forecasting.totals import in_time_order, known_by_period, period_starts
from foldwise.core.forecasting.windows import logs_column
from foldwise.core.table import Note
from foldwise.core.wording import amount, counted, listing

FEWEST_TRIED = 5  # Fewer periods below a logged column's floor may be mistyped.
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
    plans = future[~is_repeated].iloc[rows[found]]
    inputs = with_new_levels(panel.inputs, plans)
    columns = dict(panel.columns)
    for name in inputs.known:
        columns[name] = columns[name].copy()
        columns[name][series[found], periods[found]] = coded(plans[name], inputs, is_planned=True)
    return replace(panel, inputs=inputs, columns=columns, notes=(*panel.notes, *notes))


def cells_ahead(panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """Return the series and the place of each cell to be forecast, in shape (n_series, horizon)."""
    periods = panel.ends[:, None] + np.arange(1, panel.horizon + 1)
    return np.broadcast_to(np.arange(len(periods))[:, None], periods.shape), periods


def require_plans(panel: Panel) -> None:
    """Raise an InputError if a known column lacks a usable value in a period to be forecast."""
    cells = cells_ahead(panel)
    needs_plan = _needs_plan(panel)
    for name in panel.inputs.known:
        is_lacking = np.isnan(panel.columns[name][cells]) & needs_plan
        if is_lacking.any():
            remarks = "".join(f" {note.message}" for note in panel.notes if note.column == name)
            reference = panel.inputs.references.get(name)
            if reference is not None:
                remarks += f" Training saw no blank in it, so name a level, such as {reference!r}."
            raise InputError(
                f"The known column {name!r} has no value for {_places(panel, is_lacking)}. Give it for the "
                f"next {counted(panel.horizon, panel.inputs.calendar.name)} with --future, or in rows of the "
                f"source whose target is blank.{remarks}"
            )
    for note in unlearned_plans(panel):
        raise InputError(note.message)


def unlearned_plans(panel: Panel) -> Iterator[Note]:
    """Yield a warning on each known category that is planned at a level whose effect was never learned."""
    cells = cells_ahead(panel)
    for name, unlearned in panel.inputs.unlearned.items():
        levels = panel.inputs.categories[name]
        codes = panel.columns[name][cells]
        is_new = np.isin(codes, [levels.index(level) for level in unlearned])
        is_new &= _needs_plan(panel) & ~panel.closed_as_zero[cells]
        if not is_new.any():
            continue
        planned = [repr(levels[int(code)]) for code in pd.unique(codes[is_new])]
        learned = [repr(level) for level in panel.inputs.all_levels(name) if level not in unlearned]
        if panel.inputs.references[name] is None:
            learned.append("a blank")
        message = (
            f"The known column {name!r} is planned as {listing(planned)} in {_places(panel, is_new)}. "
            "Training saw no outcome of such a period, so it cannot be forecast. The model knows "
            f"{listing(learned, most=len(learned))}. Map the new level to one of those, in the plan or with "
            "--query, or train again once the history holds it."
        )
        yield Note(message, name, warning=True)


def _needs_plan(panel: Panel) -> np.ndarray:
    """Return a mask of the cells to be forecast that need planned values, in shape (n_series, horizon).

    A series that ended before the others needs none: its known columns are taken to be as usual.
    """
    cells = cells_ahead(panel)
    is_current = (panel.ends == panel.ends.max())[:, None]
    may_be_skipped = panel.inputs.calendar.may_be_clock_change(panel.first + cells[1])
    return is_current & ~panel.closed_as_absent[cells] & ~may_be_skipped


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
        # A logged column's floor is applied later, in each window, so here it is only reported. Values
        # below it have an effect of their own if the history has some, as it does of a discount of 0.
        floor = floor_of_logged(past)
        is_untried = (past < floor).sum(axis=1, keepdims=True) < FEWEST_TRIED
        is_far = (np.abs(capped - planned) > 0) | (is_logged & (planned < floor) & is_untried)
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
