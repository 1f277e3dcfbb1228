"""Forecasts the periods after a table's last: the one route of the command, the asset and Python."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import ReadOptions
from foldwise.core.forecasting.origins import at_origins
from foldwise.core.forecasting.panel import Panel, read_panel
from foldwise.core.table import Table
from foldwise.core.training.forecaster import corrections
from foldwise.core.wording import counted, listing
from foldwise.reading.scoring import open_scoring_table


@dataclass(frozen=True)
class Forecast:
    rows: pd.DataFrame  # The series columns, the time column, step and prediction.
    warnings: list[str]


def forecast(
    evidence: Evidence,
    history: Table,
    *,
    future: str | pd.DataFrame | None = None,
    read: ReadOptions | None = None,
    interval: float | None = None,
    version: int | None = None,
) -> Forecast:
    """Each series' next `horizon` periods. `known` columns come from `future`, or else the history."""
    assert evidence.backtest
    panel = read_panel(history, evidence.experiment, evidence.backtest.inputs)
    if future is not None:
        panel = panel.with_future(_read_future(evidence, future, read or ReadOptions()))
    origins = at_origins(panel, np.arange(len(panel.keys)), panel.ends)
    series, periods = np.broadcast_arrays(*origins.targets)
    _require_known(panel, series, periods)
    correction = corrections(evidence.model, origins)
    columns = {"step": periods - origins.period[:, None], "prediction": origins.in_units(correction)}
    if interval is not None:
        bounds = evidence.backtest.intervals.bounds(origins, correction, interval)
        columns["prediction_low"], columns["prediction_high"] = bounds
    if version is not None:
        columns["model_version"] = np.full(periods.shape, version)
    rows = panel.keyed(
        series.ravel(), periods.ravel(), {name: each.ravel() for name, each in columns.items()}
    )
    return Forecast(rows, [note.message for note in panel.notes if note.warning])


def _read_future(evidence: Evidence, source: str | pd.DataFrame, read: ReadOptions) -> pd.DataFrame:
    assert evidence.backtest
    experiment, columns = evidence.experiment, {column.name: column for column in evidence.profile.columns}
    if not experiment.known:
        raise InputError(f"{experiment.name} has no `known` column, so it takes no table of future values.")
    needed = [columns[name] for name in (str(experiment.time), *experiment.known)]
    optional = [columns[name] for name in experiment.series]
    with open_scoring_table(
        source,
        needed,
        optional=optional,
        read=experiment.read.model_copy(update=read.model_dump(exclude_defaults=True)),
        query=experiment.query if any(column.made_from for column in (*needed, *optional)) else None,
        levels={name: levels for name, levels in evidence.backtest.inputs.known.items() if levels},
        kinds=experiment.kinds,
    ) as table:
        return pd.concat(table.batches([column.name for column in table.profile.columns]))


def _require_known(panel: Panel, series: np.ndarray, periods: np.ndarray) -> None:
    """Series that have ended need no plans, and are forecast with the column as usual."""
    current = (panel.ends == panel.ends.max())[:, None]
    for name in panel.inputs.known:
        if (lacking := np.isnan(panel.columns[name][series, periods]) & current).any():
            cells = zip(series[lacking][:3], periods[lacking][:3], strict=True)
            places = listing([panel.place(*cell) for cell in cells], total=int(lacking.sum()))
            raise InputError(
                f"The known column {name!r} has no value for {places}. Give it for the next "
                f"{counted(panel.horizon, panel.inputs.calendar.name)} with --future, or in rows of the "
                "source whose target is blank."
            )
