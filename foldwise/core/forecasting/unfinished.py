"""Recognises a last period that is only partly there, such as one day of a week, by how all series fall."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import numpy as np

from foldwise.core.forecasting.latest_values import NEARLY_WHOLE
from foldwise.core.forecasting.opening_times import DAY, MONDAY, WEEK
from foldwise.core.forecasting.origins import at_origins
from foldwise.core.forecasting.panel import Panel
from foldwise.core.table import Note

FEWEST_PERIODS = 9
# One or two series have too few others to confirm a fall, so their fall must be deeper and clearer.
SEVERAL_SERIES = 3
# An unfinished period has under this share of its expected total, and falls by this many standard deviations.
FALLS_OF_SEVERAL_SERIES = ((0.8, 4), (0.9, 6))
FALLS_OF_FEW_SERIES = ((0.6, 6),)
STRAY_NEGATIVES = 0.01  # A target with a larger share of negative values is not taken for a total.
EARLIER_FALL = 0.5  # A period below this share of its forecast was itself a fall.
FALLING_TOGETHER = 0.8  # The share of the series that must fall at least half as far as the total.
# Where there is other evidence that the period is unfinished, a fall needs only so many standard deviations.
DEVIATIONS_WHILE_RUNNING = 3
DEVIATIONS_AFTER_A_REVISION = 1


def without_unfinished_period(panel: Panel) -> Panel:
    """Return the panel without its last period if that looks unfinished, with a note that says so."""
    falls = FALLS_OF_SEVERAL_SERIES if len(_current_series(panel)) >= SEVERAL_SERIES else FALLS_OF_FEW_SERIES
    share = _unfinished_share(panel, falls)
    return panel if share is None else _without_last_period(panel, share, "")


def without_running_period(panel: Panel, written_at: datetime | None, usual_share: float | None) -> Panel:
    """Return the panel without its last period if that falls short as other evidence says that it would.

    The period may not have ended when the source was written, at the local time `written_at`. Or the last
    period of an earlier export had only `usual_share` of its final total. Neither is enough by itself, since
    a level, such as a price, is final when its period starts.
    """
    if panel.is_cut_short:
        return panel
    elapsed = _elapsed_share(panel, written_at) if written_at else None
    if usual_share:
        expected = elapsed or usual_share
        n_deviations = DEVIATIONS_AFTER_A_REVISION
        evidence = f" The last period of an earlier export had only {usual_share:.0%} of its final total."
    elif elapsed:
        expected = elapsed
        n_deviations = DEVIATIONS_WHILE_RUNNING
        evidence = " It had not ended when the source was written."
    else:
        return panel
    # The total must be nearer to the share that the evidence gives than to a whole one.
    share = _unfinished_share(panel, [(np.sqrt(expected), n_deviations)], is_suspected=True)
    return panel if share is None else _without_last_period(panel, share, evidence)


def _elapsed_share(panel: Panel, moment: datetime) -> float | None:
    """Return the share of the last period that had passed at this moment, or None if nearly all or none."""
    calendar = panel.inputs.calendar
    label = calendar.moments(panel.first + panel.ends.max(keepdims=True))[0]
    if calendar.unit == "month":
        months = int(calendar.size)
        start = label.astype("datetime64[M]") - label.astype("datetime64[M]").astype(int) % months
        end = start + months
    elif calendar.unit == "second" and calendar.size in (DAY, WEEK):
        days = int(calendar.size // DAY)
        start = label.astype("datetime64[D]")
        if days > 1 and calendar.start // DAY != MONDAY // DAY:
            start -= days - 1  # Such a week may be dated by its last day, and then ends the soonest.
        end = start + days
    else:
        return None
    start, end = np.array([start, end], dtype="datetime64[s]")
    share = float((np.datetime64(moment, "s") - start) / (end - start))
    return share if 0 < share < NEARLY_WHOLE else None


def _without_last_period(panel: Panel, share: float, evidence: str) -> Panel:
    """Return the panel without its last period, which has only this share of its expected total."""
    last = int(panel.ends.max())
    y = panel.y.copy()
    y[:, last] = np.nan
    has_values = ~np.isnan(y).all(axis=1)
    calendar = panel.inputs.calendar
    note = Note(
        f"The {calendar.name} of {calendar.label(panel.first + last)} looks unfinished: its total is only "
        f"{share:.0%} of what was expected.{evidence} It is left out of the history, and is the first "
        f"period to be forecast. If the fall is real, it will be used once the next {calendar.name} is in "
        "the table.",
        panel.experiment.target,
        warning=True,
    )
    return replace(
        panel,
        keys=panel.keys[has_values].reset_index(drop=True),
        y=y[has_values, :-1],
        rows=panel.rows[has_values, :-1],
        columns={name: values[has_values, :-1] for name, values in panel.columns.items()},
        notes=(*panel.notes, note),
        is_cut_short=True,
    )


def _current_series(panel: Panel) -> np.ndarray:
    """Return the series that have a value in each of the last two periods."""
    last = int(panel.ends.max())
    return np.flatnonzero(~np.isnan(panel.y[:, max(last - 1, 0) : last + 1]).any(axis=1))


def _unfinished_share(
    panel: Panel, falls: Sequence[tuple[float, int]], *, is_suspected: bool = False
) -> float | None:
    """Return the last period's total as a share of its forecast, or None if it may well be whole.

    It must be under the share, and fall by the standard deviations, of one of the `falls`. Unless the period
    `is_suspected` on other evidence, a fall that has happened before is real.
    """
    last = int(panel.ends.max())
    if last < FEWEST_PERIODS:
        return None
    series = _current_series(panel)
    y = panel.y[series, : last + 1]
    if not len(series) or y[:, -1].sum() < 0 or (y < 0).mean() > STRAY_NEGATIVES:
        return None
    # The return to normal after a peak is no fall, however high the peak has lifted the forecast.
    recent_median = np.nanmedian(
        y[:, -1 - max(FEWEST_PERIODS, panel.inputs.calendar.periods_in_a_week or 0) : -1], axis=1
    )
    falls = tuple(fall for fall in falls if y[:, -1].sum() < fall[0] * recent_median.sum())
    if not falls:
        return None

    share, share_falling = _against_forecast(panel, series, last)
    changes = _changes_of_total(y)
    deviation = _robust_deviation(changes[:-1], panel.cycle)
    is_deep = any(share < min(limit, np.exp(-n_deviations * deviation)) for limit, n_deviations in falls)
    if is_suspected:
        return share if is_deep and share_falling > 0.5 else None
    if not is_deep or share_falling < FALLING_TOGETHER or _has_precedent(panel, changes):
        return None
    # Only one period can be unfinished, so a fall that began earlier is real.
    has_earlier = ~np.isnan(y[:, -1 - FEWEST_PERIODS : -2]).all(axis=1)
    began_earlier = has_earlier.any() and (
        _against_forecast(panel, series[has_earlier], last - 1)[0] < max(np.sqrt(share), EARLIER_FALL)
    )
    return None if began_earlier else share


def _against_forecast(panel: Panel, series: np.ndarray, period: int) -> tuple[float, float]:
    """Return these series' total as a share of its first forecast, and the share of series that fell.

    A series counts as fallen if it fell at least half as far below its forecast as the total did.
    """
    origins = at_origins(panel, series, np.full(len(series), period - 1))
    expected = origins.in_units(np.zeros(origins.first.shape))[:, 0]
    actual = panel.y[series, period]
    is_open = expected > 0
    if not is_open.any():
        return 1.0, 0.0
    share = float(actual[is_open].sum() / expected[is_open].sum())
    has_fallen = actual < expected * (1 + share) / 2
    return share, float(has_fallen[is_open].mean())


def _changes_of_total(y: np.ndarray) -> np.ndarray:
    """Return the logarithm of each period's total over the one before, of the series that have both."""
    has_both = ~np.isnan(y[:, 1:] + y[:, :-1])
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(y[:, 1:].sum(axis=0, where=has_both) / y[:, :-1].sum(axis=0, where=has_both))


def _has_precedent(panel: Panel, changes: np.ndarray) -> bool:
    """Return whether the total fell much as far a season earlier, or twice at other times."""
    latest = changes[-1]
    if latest >= 0:
        return False
    # Weeks and days drift against the year.
    lags = {
        round(season) + drift * (season > 50)
        for season in panel.inputs.calendar.seasons
        for drift in (-1, 0, 1)
    }
    if any(changes[-1 - lag] <= latest / 2 for lag in lags if lag < len(changes)):
        return True
    # Closed Sundays are no precedent for a short Tuesday.
    falls = np.flatnonzero(changes[:-1] <= latest)
    is_routine = (falls < panel.cycle) | (changes[(falls - panel.cycle).clip(0)] <= latest / 2)
    return int(np.count_nonzero(~is_routine)) >= 2


def _robust_deviation(changes: np.ndarray, cycle: int) -> float:
    """Return a robust standard deviation of the changes, less their season if that makes it smaller."""
    with np.errstate(invalid="ignore"):
        candidates = [changes, (changes[cycle:] - changes[:-cycle]) / np.sqrt(2)]
    finite = [np.abs(each[np.isfinite(each)]) for each in candidates]
    deviations = [np.quantile(each, 0.9) / 1.645 for each in finite if len(each) >= FEWEST_PERIODS - 1]
    return float(min(deviations, default=np.inf))
