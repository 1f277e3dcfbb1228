"""A forecast's plots: each of the largest series with its backtest and forecast, and the error by step."""

from collections.abc import Callable
from functools import partial

import numpy as np

from foldwise.core.evidence.evidence import backtest_of
from foldwise.core.evidence.outlook import LEVEL, MOST_SERIES_SHOWN, Outlook
from foldwise.core.experiment import Experiment
from foldwise.core.result import Result
from foldwise.core.wording import metric_name
from foldwise.report.formats import capitalized
from foldwise.report.plots import scales
from foldwise.report.plots.canvas import BLUE, INK, ORANGE, Canvas, Pen, blend, shortened
from foldwise.report.plots.charts import Plane

NAMES = tuple(f"forecast_{k}" for k in range(1, MOST_SERIES_SHOWN + 1))
PENS = {"actual": Pen(INK, width=1.2), "backtest": Pen(ORANGE, "3 3", width=1.4), "forecast": Pen(BLUE)}
FEWEST_PERIODS = 60
HORIZONS_SHOWN = 8
TITLE_ROOM = 220


def drawings() -> dict[str, Callable[[Result], Canvas | None]]:
    return {name: partial(series, k) for k, name in enumerate(NAMES)} | {"by_step": error_by_step}


def series(k: int, result: Result) -> Canvas | None:
    """Draw the k-th largest series, counting from 0, with the forecast that the Evidence holds."""
    return draw_series(k, result.evidence.experiment, backtest_of(result.evidence).outlook)


def draw_series(k: int, experiment: Experiment, outlook: Outlook) -> Canvas | None:
    """Return the plot of the k-th largest series, from 0, or None if there are fewer."""
    assert experiment.horizon
    names = outlook.lines["series"].unique()
    if k >= len(names):
        return None
    calendar = outlook.calendar
    rows = outlook.lines[outlook.lines["series"] == names[k]]
    rows = rows.tail(
        max(FEWEST_PERIODS, HORIZONS_SHOWN * experiment.horizon, calendar.season + experiment.horizon)
    )
    canvas = Canvas(
        f"Forecast of {shortened(names[k], TITLE_ROOM)}",
        f"The backtest line shows past forecasts. A new one starts every {experiment.horizon} "
        f"{calendar.name}s, from what was known then. The band is the {LEVEL:.0%} prediction interval.",
    )
    canvas.legend([(capitalized(name), pen, "line") for name, pen in PENS.items()])
    time = str(experiment.time)
    moments = calendar.moments(rows["period"].to_numpy())
    if calendar.unit == "number":
        across = scales.linear(time, moments)
    else:
        moments = moments.astype(np.int64) / 86_400
        across = scales.days(time, moments)
    plane = Plane(canvas, across, scales.linear(str(experiment.target), rows[[*PENS, "low", "high"]]))
    ahead = rows["forecast"].notna().to_numpy()
    low = rows["low"][ahead]
    high = rows["high"][ahead]
    plane.area(np.r_[moments[ahead], moments[ahead][::-1]], np.r_[low, high[::-1]], blend(BLUE, 0.2))
    for name, pen in PENS.items():
        values = rows[name].to_numpy()
        # A line is broken at a missing period, not drawn across it.
        for run in np.split(np.arange(len(values)), np.flatnonzero(np.isnan(values))):
            plane.line(moments[run], values[run], pen)
    if experiment.horizon == 1:
        plane.line(np.repeat(moments[ahead], 2), np.r_[low, high], Pen(blend(BLUE, 0.3), width=5))
        plane.dots(moments[ahead], rows["forecast"][ahead], size=6)
    return canvas


def error_by_step(result: Result) -> Canvas | None:
    """Draw the backtest's MASE at each step ahead, for the model and the naive forecasts."""
    backtest = result.evidence.backtest
    assert backtest
    if len(backtest.by_step) < 2:
        return None
    keys = {"Model": "mase"} | {capitalized(metric_name(name)): f"{name}_mase" for name in backtest.rivals}
    lines = {label: [step[key] for step in backtest.by_step] for label, key in keys.items()}
    canvas = Canvas("Error by step ahead", "Lower is better. The model should lie below the naive forecasts.")
    canvas.legend([(label, Pen.nth(n), "line") for n, label in enumerate(lines)])
    steps = np.arange(1, len(backtest.by_step) + 1)
    across = scales.linear(f"{capitalized(backtest.inputs.calendar.name)}s ahead", steps, whole=True)
    plane = Plane(canvas, across, scales.linear("MASE", 0, *lines.values()))
    for n, values in enumerate(lines.values()):
        plane.line(steps, values, Pen.nth(n))
    return canvas
