"""Forecasts with a registered version, from the source as it is now."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pyarrow as pa

from foldwise.core import serialization
from foldwise.core.evidence.evidence import Evidence, backtest_of
from foldwise.core.evidence.outlook import Outlook
from foldwise.core.experiment import Experiment, ReadOptions
from foldwise.core.monitoring.live.outcomes import RowKey
from foldwise.core.monitoring.live.review import Batch
from foldwise.core.result import Result
from foldwise.forecasts import Forecast, forecast
from foldwise.reading.addresses import last_written
from foldwise.reading.atomic import replacing
from foldwise.reading.destinations import Destination, Input, inputs_of, write_scores
from foldwise.resources.lineage import digest
from foldwise.resources.live.outcome_sources import training_table
from foldwise.resources.live.prediction_log import PredictionLog
from foldwise.resources.table_snapshots import table_sources
from foldwise.resources.tracking.registry import Registry
from foldwise.resources.tracking.versions import Version


def write_forecast(
    registry: Registry,
    version: Version,
    current: Experiment | None,
    destination: Destination,
    *,
    future: str | None = None,
    read: ReadOptions | None = None,
    interval: float | None = None,
    log: bool = False,
) -> Forecast:
    """Forecast with the version, write the rows if `destination` names a place, and return the forecast.

    `current` is the experiment as it stands now, which has the source's present address and password. With
    `log`, the forecast is also added to the prediction log and kept for the report.
    """
    evidence = registry.result(version).evidence
    evidence.experiment.study_kind.require("forecast", evidence.experiment.name)
    tables = table_sources(registry, version, evidence, current, latest=current is not None)
    current = current or evidence.experiment
    experiment = tables.experiment.changed(read=current.read.model_dump(), expect=current.expect)
    with training_table(registry, experiment, version) as history:
        new_forecast = forecast(
            evidence,
            history,
            future=future,
            read=read,
            interval=interval,
            version=version.number,
            tables=tables,
            written_at=last_written(experiment.source),
        )
    if destination.out:
        plans = [Input.beside(evidence.experiment, future, read)] if future else []
        inputs = [*plans, *inputs_of(evidence.experiment, current)]
        write_scores([new_forecast.rows], destination, inputs, new_forecast.warnings.append)
    if log:
        _log_forecast(registry, version, evidence, new_forecast.rows)
        with replacing(_outlook_file(registry, version)) as draft:
            serialization.save(new_forecast.outlook(evidence), draft)
    return new_forecast


def latest_outlook(registry: Registry, version: Version) -> Outlook | None:
    """Return the last forecast that this version logged, as it is shown."""
    file = _outlook_file(registry, version)
    return serialization.load(Outlook, file) if file.exists() else None


def with_latest_outlook(registry: Registry, version: Version) -> Result:
    """Return the version's result, with any forecast that it has logged in place of the one from training."""
    result = registry.result(version)
    outlook = latest_outlook(registry, version)
    if outlook is None:
        return result
    backtest = replace(backtest_of(result.evidence), outlook=outlook)
    return replace(result, evidence=replace(result.evidence, backtest=backtest))


def _outlook_file(registry: Registry, version: Version) -> Path:
    return registry.home.folder("outlooks", version.name) / f"{version.run_id}.zip"


def _log_forecast(registry: Registry, version: Version, evidence: Evidence, rows: pd.DataFrame) -> None:
    """Add the forecast's rows to the prediction log as one batch, unless the log already has it."""
    key = RowKey.of(evidence)
    key_texts = key.spelt(rows.iloc[:, : len(key.columns)].set_axis(key.columns, axis=1))
    columns = {name: pa.array(key_texts[name], pa.string(), from_pandas=True) for name in key_texts}
    unseen = pa.array([False] * len(rows))
    columns |= {name: pa.array(rows[name]) for name in ("step", "prediction")}
    part = pa.table(columns | {"trained_on_id": unseen, "trained_on_period": unseen})
    batch_key = digest(version.run_id, key_texts.assign(prediction=rows["prediction"]).to_csv())
    batch = Batch(batch_key, datetime.now(UTC), version.number, len(rows))
    PredictionLog(registry.home, version.name).add(batch, [part])
