"""A forecast as people read it: a table of the periods to come, and the lines of the largest series."""

from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pandas as pd

from foldwise.core.forecasting.intervals import StepIntervals
from foldwise.core.forecasting.origins import at_origins
from foldwise.core.forecasting.panel import Panel
from foldwise.core.forecasting.periods import Calendar
from foldwise.core.forecasting.plans import unlearned_plans
from foldwise.core.models.model import Model
from foldwise.core.serialization import Frame
from foldwise.core.training.forecaster import corrections

LEVEL = 0.9
MOST_SERIES_SHOWN = 4
MOST_PERIODS_KEPT = 1_000
MOST_ROWS_LISTED = 500  # But a series is listed whole.


@dataclass(frozen=True)
class Outlook:
    """The forecast of the largest series, as a table and as lines to plot.

    Both frames hold the largest series first. A `period` is a period's number in the calendar.
    """

    calendar: Calendar
    n_series: int  # Shown or not.
    lines: Frame  # series, period, actual, backtest, forecast, low and high.
    rows: Frame  # series, period, forecast, low and high. The interval is at LEVEL.
    has_plans: bool = False  # Every `known` column had a value in each of the rows.
    made_at: datetime | None = None  # None for the one that is made in training.

    def with_backtest(self, backtest: pd.DataFrame) -> "Outlook":
        """Return this with the column `backtest` of another frame, joined by series and period."""
        keys = ["series", "period"]
        forecasts = backtest[[*keys, "backtest"]].drop_duplicates(keys)
        return replace(self, lines=self.lines.drop(columns="backtest").merge(forecasts, "left", keys))


def largest_series(panel: Panel) -> np.ndarray:
    """Return all the series, from the largest total to the smallest."""
    return np.argsort(-np.nansum(np.abs(panel.y), axis=1), kind="stable")


def outlook_of(panel: Panel, model: Model, intervals: StepIntervals) -> Outlook:
    """Return the forecast from the end of the largest series, as yet without a backtest."""
    n_listed = max(MOST_ROWS_LISTED // panel.horizon, 1)
    listed = largest_series(panel)[: max(n_listed, MOST_SERIES_SHOWN)]
    origins = at_origins(panel, listed, panel.ends[listed])
    correction = corrections(model, origins)
    low, high = intervals.bounds(origins, correction, LEVEL)
    values = {"forecast": origins.in_units(correction), "low": low, "high": high}
    ahead = origins.targets[1]
    is_open = ~panel.closed_as_absent[origins.targets]

    rows = []
    lines = []
    for k, series in enumerate(listed):
        name = panel.name(series)
        columns = {key: each[k, is_open[k]] for key, each in values.items()}
        rows.append(pd.DataFrame({"series": name, "period": panel.first + ahead[k, is_open[k]], **columns}))
        if k < MOST_SERIES_SHOWN:
            start = max(panel.ends[series] - MOST_PERIODS_KEPT, np.isnan(panel.y[series]).argmin())
            places = np.arange(start, ahead[k, -1] + 1)
            past = {"series": name, "period": panel.first + places, "actual": panel.y[series, places]}
            lines.append(pd.DataFrame(past).assign(backtest=np.nan).merge(rows[-1], how="left"))
    has_plans = not any(unlearned_plans(panel)) and not any(
        np.isnan(panel.columns[name][origins.targets])[is_open].any() for name in panel.inputs.known
    )
    return Outlook(
        panel.inputs.calendar,
        len(panel.keys),
        pd.concat(lines, ignore_index=True),
        pd.concat(rows[:n_listed], ignore_index=True),
        has_plans,
    )
