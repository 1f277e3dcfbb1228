"""Forecasts with a registered version, from the source as it is now."""

from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import Experiment, ReadOptions
from foldwise.core.monitoring.outcomes import RowKey
from foldwise.core.monitoring.review import Batch
from foldwise.forecasts import Forecast, forecast
from foldwise.reading.output import write_table
from foldwise.resources.lineage import digest
from foldwise.resources.live.outcome_sources import training_table
from foldwise.resources.live.prediction_log import PredictionLog
from foldwise.resources.tracking.registry import Registry, Version


def write_forecast(
    registry: Registry,
    version: Version,
    current: Experiment | None,
    out: str | None,
    *,
    future: str | None = None,
    read: ReadOptions | None = None,
    interval: float | None = None,
    log: bool = False,
) -> Forecast:
    """`current` is the experiment as it stands now, which knows where its source is and the password."""
    evidence = registry.result(version).evidence
    evidence.experiment.study_kind.require("forecast", evidence.experiment.name)
    current = current or evidence.experiment
    experiment = evidence.experiment.changed(
        source=current.source, read=current.read.model_dump(), expect=current.expect
    )
    with training_table(registry, experiment, version) as history:
        made = forecast(
            evidence, history, future=future, read=read, interval=interval, version=version.number
        )
    if out:
        write_table([made.rows], out, inputs=[experiment.source, *filter(None, [future])])
    if log:
        _log(registry, version, evidence, made.rows)
    return made


def _log(registry: Registry, version: Version, evidence: Evidence, rows: pd.DataFrame) -> None:
    key = RowKey.of(evidence)
    spelt = key.spelt(rows.iloc[:, : len(key.columns)].set_axis(key.columns, axis=1))
    columns = {name: pa.array(spelt[name], pa.string(), from_pandas=True) for name in spelt}
    unseen = pa.array([False] * len(rows))
    part = pa.table(
        columns
        | {"prediction": pa.array(rows["prediction"]), "trained_on_id": unseen, "trained_on_period": unseen}
    )
    same_batch = digest(version.run_id, spelt.assign(prediction=rows["prediction"]).to_csv())
    batch = Batch(same_batch, datetime.now(UTC), version.number, len(rows))
    PredictionLog(registry.home, version.name).add(batch, [part])
