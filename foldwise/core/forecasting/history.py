"""Reads a table's series into a Panel, with notes on gaps and other problems in them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from foldwise.core.data.roles import Role, assign_roles
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.forecasting.coded_cells import without_missing_codes
from foldwise.core.forecasting.known_effects import should_be_logged
from foldwise.core.forecasting.known_levels import with_levels_found, with_new_levels, with_unlearned_levels
from foldwise.core.forecasting.panel import ForecastInputs, KnownEffects, Panel, coded, keys_as_text
from foldwise.core.forecasting.period_labels import DIGIT_MONTHS, may_be_weeks
from foldwise.core.forecasting.periods import Calendar, find_calendar
from foldwise.core.forecasting.totals import CALENDARS, require_room, total_by_period
from foldwise.core.forecasting.unfinished import without_unfinished_period
from foldwise.core.table import Note, PartialPeriods, Profile, Table
from foldwise.core.wording import amount, counted, listing

MOST_MISSING = 0.5
OTHER_UNIT = 7.5  # A smaller factor cannot be told from growth.
FEWEST_BEFORE_A_JUMP = 20


def roles_of(experiment: Experiment, profile: Profile) -> dict[str, Role]:
    """Return the roles of the table's own columns. A feature that is not `known` is lagged."""
    roles = assign_roles(experiment, profile)
    for column in profile.columns:
        name = column.name
        is_unasked = roles[name].name == "feature" and name not in experiment.features
        if name in experiment.series:
            roles[name] = Role("series")
        elif name == experiment.time:
            roles[name] = Role("time")
        elif name in experiment.known:
            if column.error_if_used:
                raise InputError(column.error_if_used)
            roles[name] = Role("feature", "known in advance")
        elif is_unasked and column.counter:
            roles[name] = Role("id", "a row counter")
        elif is_unasked and experiment.period:
            roles[name] = Role("ignored", "not listed in known or features, so it is not totalled")
        elif roles[name].name == "feature":
            lagged = column.kind == "numeric"
            roles[name] = Role("feature", "lagged") if lagged else Role("ignored", "not listed in known")
    return roles


def read_panel(
    table: Table,
    experiment: Experiment,
    trained: ForecastInputs | None = None,
    *,
    blends: bool = False,
    ends_in_outcomes: bool = False,
    spellings: Mapping[str, Mapping[str, str]] = {},
) -> Panel:
    """Return the table's series. Without a `trained` model's inputs, they are found from the table.

    `spellings` gives, by known category, the trained level that each other spelling stands for. If a log
    `ends_in_outcomes` that a user has supplied, those may follow a long pause, and a fall in them is real.
    """
    origin = table.profile.origin
    lagged = trained.lagged if trained else _lagged_columns(experiment, table.profile)
    frame, notes = _dated_rows(table, experiment, trained, lagged)
    frame = frame.replace(dict(spellings))
    is_cut_short = False
    if experiment.period:
        frame, more_notes, is_cut_short = total_by_period(frame, experiment, lagged, ends_in_outcomes)
        notes += more_notes
    calendar = _calendar(frame, experiment, trained)
    notes += _guess_notes(frame[experiment.time], calendar)
    partial = table.profile.partial_periods
    if partial:
        frame = _without_partial_totals(frame, experiment, calendar, partial, lagged)
        notes += partial.notes
        is_cut_short |= partial.is_last_partial
    frame, more_notes = _usable_rows(frame, experiment, calendar, origin)
    notes += more_notes

    if trained:
        inputs = with_new_levels(replace(trained, calendar=calendar), frame)
    else:
        known = dict.fromkeys(experiment.known)
        inputs = ForecastInputs(calendar, known, lagged, learns_days=True, blends=blends)
        inputs = with_levels_found(inputs, frame, frame[experiment.target].notna())
    panel = _build_panel(frame, experiment, inputs, origin)
    if not trained:
        panel = replace(panel, inputs=replace(inputs, effects=KnownEffects(_logged_columns(panel))))
    if is_cut_short:
        panel = replace(panel, is_cut_short=True)
    elif not ends_in_outcomes:
        panel = without_unfinished_period(panel)
    if not trained:
        panel = with_unlearned_levels(panel)
    notes += [*panel.notes, *_gap_notes(panel, origin), *_jump_notes(panel)]
    return replace(panel, notes=tuple(notes))


def _lagged_columns(experiment: Experiment, profile: Profile) -> tuple[str, ...]:
    """Return the features that are not known in advance."""
    features = [name for name, role in roles_of(experiment, profile).items() if role.name == "feature"]
    return tuple(name for name in features if name not in experiment.known)


def _dated_rows(
    table: Table, experiment: Experiment, trained: ForecastInputs | None, lagged: Sequence[str]
) -> tuple[pd.DataFrame, list[Note]]:
    """Return the columns that the forecaster reads, of the rows with a time, indexed by their position."""
    profile = table.profile
    time = str(experiment.time)
    target = str(experiment.target)
    names = [*experiment.series, time, target, *experiment.known, *lagged]
    known_numbers = [name for name, levels in trained.known.items() if levels is None] if trained else []
    for name in names:
        if name not in profile.by_name:
            raise InputError(
                f"{profile.origin} has no column {name!r}, which the forecast needs. Add it to the table."
            )
        kind = profile.by_name[name].kind
        if name in (target, *lagged, *known_numbers) and kind != "numeric":
            raise InputError(
                f"{profile.origin}: a forecast needs numbers in {name!r}, which was read as {kind}. "
                "Correct its cells, or derive a column of numbers with --query."
            )
    frame = pd.concat(table.batches(names), ignore_index=True).dropna(subset=time)
    if frame[target].isna().all():
        raise InputError(f"{profile.origin} has no row with both {time!r} and {target!r}.")
    frame, notes = without_missing_codes(frame, [target, *experiment.known, *lagged], experiment)
    dropped = profile.n_rows - len(frame)
    if dropped:
        notes.append(Note(f"Dropped {counted(dropped, 'row')} with a blank time {time!r}.", warning=True))
    return frame, notes


def _calendar(frame: pd.DataFrame, experiment: Experiment, trained: ForecastInputs | None) -> Calendar:
    """Return the calendar that `period` names, or else the trained model's, or else the time column's."""
    if experiment.period:
        return CALENDARS[experiment.period]
    times = frame[experiment.time]
    if trained:
        return trained.calendar.dated_like(times, experiment.holidays)
    calendar = find_calendar(times, holidays=experiment.holidays)
    if experiment.holidays and calendar.unit == "number":
        raise InputError(
            f"`holidays` needs dates, but {experiment.time!r} holds plain numbers. Give the periods as "
            "dates, or remove `holidays`."
        )
    return calendar


def _guess_notes(times: pd.Series, calendar: Calendar) -> Iterator[Note]:
    """Yield a warning if the periods were read as months, and nothing shows that they are not weeks."""
    if calendar.template == DIGIT_MONTHS and times.dtype.kind == "f" and may_be_weeks(times):
        yield Note(
            f"The periods {times.min():.0f} to {times.max():.0f} in {times.name!r} are read as months, but "
            "could also be weeks. To settle it, put `month` or `week` in the column's name.",
            str(times.name),
            warning=True,
        )


def _without_partial_totals(
    frame: pd.DataFrame,
    experiment: Experiment,
    calendar: Calendar,
    partial: PartialPeriods,
    lagged: Sequence[str],
) -> pd.DataFrame:
    """Return the rows with blanks for the totals of the periods that the source covers in part."""
    target = str(experiment.target)
    has_value = frame[target].notna() & ~calendar.is_closed(frame[experiment.time])
    periods = calendar.numbers(frame[experiment.time][has_value])
    is_partial = partial.is_first_partial & (periods == periods.min())
    is_partial |= partial.is_last_partial & (periods == periods.max())
    in_outages = calendar.positions(np.array(partial.in_outages, dtype="datetime64[s]"))
    is_partial |= np.isin(periods, in_outages)
    frame = frame.copy()
    frame.loc[frame.index[has_value][is_partial], [target, *lagged]] = np.nan
    if partial.unknown_totals:
        keys = keys_as_text(frame[[*experiment.series, experiment.time]])
        frame.loc[pd.MultiIndex.from_frame(keys).isin(partial.unknown_totals), target] = np.nan
    return frame


def _usable_rows(
    frame: pd.DataFrame, experiment: Experiment, calendar: Calendar, origin: str
) -> tuple[pd.DataFrame, list[Note]]:
    """Return the rows of open periods and of series with a value, with their time as its period's number."""
    time = str(experiment.time)
    target = str(experiment.target)
    notes = []
    is_closed = calendar.is_closed(frame[time])
    strays = frame[time][is_closed & frame[target].notna()]
    if len(strays):
        examples = [str(cell).removesuffix(" 00:00:00") for cell in strays.unique()]
        message = (
            f"Left out {counted(len(strays), 'row')} from times that are treated as closed, because the "
            f"table seldom has any {calendar.closures_in_words()}: {listing(examples, most=3)}."
        )
        notes.append(Note(message, time, warning=True))
    frame = frame[~is_closed]

    series = _series_numbers(frame, experiment)
    has_values = np.bincount(series, frame[target].notna(), minlength=1) > 0
    if not has_values.any():
        raise InputError(f"{origin} has no whole {calendar.name} with a value of {target!r}.")
    n_empty = int((~has_values).sum())
    if n_empty:
        notes.append(Note(f"Left out {n_empty:,} series with no value of {target!r}.", warning=True))
    frame = frame[has_values[series]]
    frame = frame.assign(**{time: calendar.numbers(frame[time])})

    # The hour that the clocks repeat has two rows, and one place in the day.
    at_night = frame[calendar.may_be_clock_change(frame[time].to_numpy())]
    hours = at_night.groupby([*experiment.series, time], dropna=False)[target]
    is_twice = hours.transform("size") == 2
    if is_twice.any():
        frame.loc[at_night.index[is_twice], target] = hours.transform("mean")[is_twice]
        frame = frame.drop(at_night.index[is_twice & (hours.cumcount() == 1)])
        first = calendar.label(at_night[time][is_twice].min())
        notes.append(
            Note(
                f"An hour occurs twice when the clocks go back, as at {first}. The mean of its two rows is "
                "used."
            )
        )
    return frame, notes


def _build_panel(frame: pd.DataFrame, experiment: Experiment, inputs: ForecastInputs, origin: str) -> Panel:
    """Return the rows as a Panel, which runs from the first target value to a horizon past the last."""
    series = _series_numbers(frame, experiment)
    periods = frame[experiment.time].to_numpy()
    filled = periods[frame[experiment.target].notna().to_numpy()]
    first = int(filled.min())
    n_series = int(series.max()) + 1
    n_periods = int(np.ptp(filled)) + 1 + (experiment.horizon or 0)
    shape = n_series, n_periods
    require_room(*shape, inputs.calendar, str(experiment.time))
    inside = (periods >= first) & (periods < first + shape[1])
    frame = frame[inside]
    cells = series[inside], periods[inside] - first

    def spread(values: np.ndarray, blank: float = np.nan) -> np.ndarray:
        array = np.full(shape, blank)
        array[cells] = values
        return array

    first_rows = np.unique(cells[0], return_index=True)[1]
    is_planned = frame[experiment.target].isna()
    others = (*inputs.known, *inputs.lagged)
    panel = Panel(
        experiment,
        inputs,
        keys=frame[list(experiment.series)].iloc[first_rows].reset_index(drop=True),
        first=first,
        y=spread(frame[experiment.target].to_numpy()),
        rows=spread(frame.index.to_numpy(), -1),
        columns={name: spread(coded(frame[name], inputs, is_planned)) for name in others},
    )
    _refuse_repeats(panel, cells, frame.index.to_numpy(), origin)
    return panel


def _series_numbers(frame: pd.DataFrame, experiment: Experiment) -> np.ndarray:
    """Return the number of each row's series, counted in order of first appearance."""
    if not experiment.series:
        return np.zeros(len(frame), dtype=np.intp)
    return frame.groupby(list(experiment.series), dropna=False, sort=False).ngroup().to_numpy()


def _logged_columns(panel: Panel) -> tuple[str, ...]:
    """Return the numeric known columns to take logarithms of, judged only on periods that are not scored."""
    y = panel.y.copy()
    y[:, (y.shape[1] - 2 * panel.horizon) // 2 :] = np.nan
    numbers = [name for name, levels in panel.inputs.known.items() if levels is None]
    return tuple(name for name in numbers if should_be_logged(panel.columns[name], y))


def _refuse_repeats(
    panel: Panel, cells: tuple[np.ndarray, np.ndarray], rows: np.ndarray, origin: str
) -> None:
    """Raise an InputError if two rows have the same series and period."""
    is_repeated = panel.rows[cells] != rows
    if is_repeated.any():
        at = int(is_repeated.argmax())
        cell = cells[0][at], cells[1][at]
        raise InputError(
            f"{origin}: {panel.place(*cell)} is repeated, in rows {rows[at] + 1} and "
            f"{panel.rows[cell] + 1}. A series must have one row for each period. If the table holds "
            "several series, name the columns that identify them with --series. If it is a log, total its "
            "rows with --period."
        )


def _gap_notes(panel: Panel, origin: str) -> Iterator[Note]:
    """Yield warnings on missing periods and on series that end early. Refuse a table that is mostly gaps."""
    calendar = panel.inputs.calendar
    periods = np.arange(panel.y.shape[1])
    is_expected = ~panel.closed_as_absent
    gaps = panel.gaps & is_expected & ~calendar.may_be_clock_change(panel.first + periods)
    count = int(gaps.sum())
    if count:
        places = listing([panel.place(*cell) for cell in np.argwhere(gaps)[:3]], total=count)
        if count > MOST_MISSING * (count + np.count_nonzero(~np.isnan(panel.y))):
            raise InputError(
                f"{origin}: the series is irregular, since most {calendar.name}s have no value: {places}. "
                "If no row means 0, or a longer period would suit, total the rows with --period."
            )
        yield Note(
            f"No value for {counted(count, calendar.name)}: {places}. A missing period is treated as "
            "unknown, not as 0, so it is neither learned from nor scored. If it means 0, add a row for it.",
            panel.experiment.time,
            warning=True,
        )
    after_its_end = (periods > panel.ends[:, None]) & (periods <= panel.ends.max())
    early = np.flatnonzero((after_its_end & is_expected).any(axis=1))
    if len(early):
        names = listing([panel.name(series) for series in early[:3]], total=len(early))
        message = f"Some series end before the others: {names}. Each is forecast from its own last value."
        yield Note(message, warning=True)


def _jump_notes(panel: Panel) -> Iterator[Note]:
    """Yield a warning on series whose latest value is far above all earlier ones.

    A forecast starts from that value, so a change of unit there would spoil it.
    """
    earlier_sizes = np.abs(panel.y)
    latest_cells = np.arange(len(earlier_sizes)), panel.ends
    latest = earlier_sizes[latest_cells]
    earlier_sizes[latest_cells] = np.nan
    largest = np.nan_to_num(earlier_sizes).max(axis=1)
    is_jump = latest > OTHER_UNIT * largest
    has_enough_history = (earlier_sizes > 0).sum(axis=1) >= FEWEST_BEFORE_A_JUMP
    jumping = np.flatnonzero(is_jump & has_enough_history)
    if len(jumping):
        places = [f"{panel.place(k, panel.ends[k])} ({amount(latest[k])})" for k in jumping[:3]]
        yield Note(
            f"The latest value is over {OTHER_UNIT} times the largest earlier value: "
            f"{listing(places, total=len(jumping))}. The forecast starts from that value, so check that its "
            "unit has not changed.",
            panel.experiment.target,
            warning=True,
        )
