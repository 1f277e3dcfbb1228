"""Forecasts the periods after a table's last. The command, the asset and the Python call all use it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence, backtest_of
from foldwise.core.evidence.outlook import Outlook, outlook_of
from foldwise.core.experiment import ReadOptions
from foldwise.core.forecasting.history import read_panel
from foldwise.core.forecasting.panel import ForecastInputs, Panel
from foldwise.core.forecasting.plans import require_plans, with_capped_plans, with_future
from foldwise.core.forecasting.unfinished import without_running_period
from foldwise.core.monitoring.drift.forecasts import history_changes, usual_unfinished_share
from foldwise.core.table import Profile, Table
from foldwise.core.training.forecaster import forecast_rows
from foldwise.core.wording import listing
from foldwise.reading.parsing.words import trained_spellings
from foldwise.reading.scoring import open_scoring_table
from foldwise.reading.table_sources import TableSources


@dataclass(frozen=True)
class Forecast:
    """The forecast rows, with their warnings and the history that they were made from."""

    rows: pd.DataFrame  # The series columns, the time column, step and prediction.
    warnings: list[str]
    history: Panel  # The series that the forecast continues.

    def outlook(self, evidence: Evidence) -> Outlook:
        """Return the forecast as the report shows it, beside the backtest of the model that made it."""
        backtest = backtest_of(evidence)
        outlook = outlook_of(self.history, evidence.model, backtest.intervals)
        return replace(outlook.with_backtest(backtest.outlook.lines), made_at=datetime.now(UTC))


def forecast(
    evidence: Evidence,
    history: Table,
    *,
    future: str | pd.DataFrame | None = None,
    read: ReadOptions | None = None,
    interval: float | None = None,
    version: int | None = None,
    tables: TableSources | None = None,
    written_at: datetime | None = None,
) -> Forecast:
    """Return the forecast of each series' next `horizon` periods after `history`.

    The values of the `known` columns come from `future`, which is read with the options `read`, or else from
    the history. `interval` is the level of a prediction interval to add. `version` is written to the column
    `model_version`. `tables` says where the further tables are, if not where training found them.
    `written_at` is the local time at which the history was written, which shows a period that had not ended.
    """
    backtest = backtest_of(evidence)
    spellings = _other_spellings(history, backtest.inputs)
    panel = read_panel(history, evidence.experiment, backtest.inputs, spellings=spellings)
    panel = without_running_period(panel, written_at, usual_unfinished_share(evidence, panel))
    if future is not None:
        plans = _read_future(
            evidence,
            history,
            panel.inputs,
            future,
            read or ReadOptions(),
            tables or TableSources.of(evidence),
        )
        panel = with_future(panel, plans)
    doubts = _refuse_broken_export(evidence, panel, history.profile, has_future=future is not None)
    require_plans(panel)
    panel = with_capped_plans(panel)
    rows = forecast_rows(panel, evidence.model, backtest.intervals, interval)
    if version is not None:
        rows = rows.rename(columns={"model_version": "id_model_version"}).assign(model_version=version)
    return Forecast(rows, [*doubts, *(note.message for note in panel.notes if note.warning)], panel)


def outcomes_by_period(
    table: Table, evidence: Evidence, columns: list[str], ends_in_outcomes: bool = False
) -> Iterator[pd.DataFrame]:
    """Yield the table's outcomes, keyed as a forecast's rows are: totalled by `period`, whole periods only.

    `columns` are those of the series, the time and the target that the table has. `ends_in_outcomes` is as
    for `read_panel`.
    """
    experiment = evidence.experiment
    inputs = replace(backtest_of(evidence).inputs, known={}, lagged=(), unlearned={})
    try:
        panel = read_panel(table, experiment.changed(known=()), inputs, ends_in_outcomes=ends_in_outcomes)
    except InputError:
        if experiment.period:
            raise
        # Outcomes need not make whole series: a later row may correct an earlier one.
        yield from table.batches(columns)
    else:
        series, periods = np.nonzero(~np.isnan(panel.y))
        yield panel.keyed(series, periods, {str(experiment.target): panel.y[series, periods]})


def _other_spellings(history: Table, inputs: ForecastInputs) -> dict[str, dict[str, str]]:
    """Return, by known category, the trained level that each of the history's other spellings stands for."""
    spellings = {}
    for name in inputs.categories.keys() & history.profile.by_name.keys():
        cells = {str(cell) for batch in history.batches([name]) for cell in batch[name].dropna().unique()}
        spellings[name] = trained_spellings(cells, inputs.all_levels(name))
    return {name: found for name, found in spellings.items() if found}


def _refuse_broken_export(
    evidence: Evidence, history: Panel, profile: Profile, *, has_future: bool
) -> list[str]:
    """Raise InputError if the history or its plans look broken, and return warnings on lesser signs.

    A forecast continues from its history, so a table that `drift` would refuse gives no forecast either.
    """
    changes = history_changes(evidence, history, profile)
    faults = [change.text for change in changes if change.broken]
    if faults:
        origin = f"{profile.origin} or the table of future values" if has_future else profile.origin
        raise InputError(
            f"{origin} looks like a broken export, so no forecast was made. Compared with the table that "
            f"the model was trained on, {listing(faults)}. Correct those values. If they are meant, train "
            "on a source that holds them, and waive `drift` for that run."
        )
    return [
        f"{change.text}. The forecast takes the values as they are, so check their unit."
        if change.column
        else f"Since training, {change.text}. Check that the export is whole and up to date."
        for change in changes
    ]


def _read_future(
    evidence: Evidence,
    history: Table,
    inputs: ForecastInputs,
    source: str | pd.DataFrame,
    read: ReadOptions,
    sources: TableSources,
) -> pd.DataFrame:
    """Return the planned values of the `known` columns, with their time and any series columns."""
    experiment = evidence.experiment
    if not experiment.known:
        raise InputError(
            f"{experiment.name} has no `known` column, so it cannot use a table of future values. Leave "
            "that table out."
        )
    columns = evidence.data.profile.by_name
    # The plans' periods must be read by the same clock as the history's.
    time = history.profile.by_name[str(experiment.time)]
    needed = [time, *(columns[name] for name in experiment.known)]
    optional = [columns[name] for name in experiment.series]
    is_derived = any(column.made_from for column in (*needed, *optional))
    with (
        sources.open(None if is_derived else ()) as tables,
        open_scoring_table(
            source,
            needed,
            optional=optional,
            read=experiment.read.amended_by(read),
            query=experiment.query if is_derived else None,
            target=experiment.target,
            levels={name: inputs.all_levels(name) for name in inputs.categories},
            kinds=experiment.kinds,
            tables=tables,
        ) as table,
    ):
        return pd.concat(table.batches([column.name for column in table.profile.columns]))
