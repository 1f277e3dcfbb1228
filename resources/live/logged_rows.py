"""Turns a scored table into a batch of the prediction log."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import xxhash

from foldwise.core.data.clocks import offset_columns
from foldwise.core.data.features import as_numbers
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.drift.thresholds import BROKEN_ROWS
from foldwise.core.monitoring.live.outcomes import Labels, RowKey, hashes
from foldwise.core.monitoring.live.review import Batch
from foldwise.core.monitoring.versions.matching import FEWEST_MATCHES
from foldwise.core.table import Table
from foldwise.reading.snapshots import open_snapshot
from foldwise.resources.home import Home
from foldwise.resources.lineage import digest
from foldwise.resources.live.prediction_log import PredictionLog
from foldwise.resources.tracking.versions import Version

NO_ID = (
    "Version {} has no id, so its predictions cannot be joined to outcomes, even if the scored rows have "
    "ids. To monitor a model, train it on a table with an id column, and name that with `id`."
)


def log_predictions(
    home: Home, version: Version, evidence: Evidence, table: Table, drift: Sequence[str]
) -> list[str]:
    """Log the version's predictions for the table, and return any warnings."""
    profile = table.profile
    key = RowKey.of(evidence)
    inputs = {
        column.name: {"mean": column.mean, "blank": column.missing / profile.n_rows}
        for column in profile.columns
        if column.name in evidence.model.features.to_score
    }
    batch_key = digest(version.run_id, _content_hash(table))
    batch = Batch(batch_key, datetime.now(UTC), version.number, profile.n_rows, tuple(drift), inputs)
    label = evidence.experiment.label
    if label:
        newest = max(rows[key.time].max() for rows in table.batches([str(key.time)])).tz_localize(UTC)
        closes_at = newest + label.within.offset
        batch = replace(batch, as_of=newest.to_pydatetime(), closes_at=closes_at.to_pydatetime())
    PredictionLog(home, version.name).add(batch, _log_parts(home, version, evidence, table, key))
    lacking = [name for name in key.ids or key.columns if name not in {c.name for c in profile.columns}]
    if lacking and evidence.task.has_target:
        return [
            f"The table lacks {lacking[0]!r}, so its logged predictions cannot be joined to outcomes later."
        ]
    return []


def missing_id_warnings(version: Version, evidence: Evidence, table: Table) -> list[str]:
    """Return a warning if the version has no id by which this table's predictions could get outcomes."""
    key = RowKey.of(evidence)
    if key.ids or not evidence.task.has_target:
        return []
    if key.time in table.profile.by_name:
        periods = pd.concat(frame[key.time] for frame in table.batches([key.time]))
        if periods.is_unique:  # The rows of a single series are known by their period.
            return []
    return [NO_ID.format(version.number)]


def length_before_cut(log: PredictionLog, evidence: Evidence, table: Table) -> int | None:
    """Return the size of the last logged batch if the table has just its first ids, and under half of them.

    Any other small batch may be a quiet day or a chosen group, and gives None.
    """
    n_rows = table.profile.n_rows
    key = RowKey.of(evidence)
    last = log.last_batch()
    has_ids = key.ids and {*key.ids} <= {*table.profile.by_name}
    if not (last and has_ids and FEWEST_MATCHES <= n_rows < BROKEN_ROWS * last.rows):
        return None
    ids = pd.concat(key.spelt(frame)["id"] for frame in table.batches(key.ids))
    first_ids = log.predictions(last)["id"][:n_rows]
    return last.rows if ids.is_unique and ids.tolist() == first_ids.to_pylist() else None


def _content_hash(table: Table) -> str:
    """Return a hash of the columns that were read for scoring, whatever their order.

    The table's own fingerprint would not do, since it covers all columns.
    """
    state = xxhash.xxh3_128()
    for frame in table.batches(sorted(column.name for column in table.profile.columns)):
        state.update(pd.util.hash_pandas_object(frame, index=False).to_numpy().tobytes())
    return state.hexdigest()


def _log_parts(
    home: Home, version: Version, evidence: Evidence, table: Table, key: RowKey
) -> Iterator[pa.Table]:
    """Yield the rows to log, a part at a time: their keys, their predictions and their training flags."""
    model = evidence.model
    trained_labels = training_labels(home, version, evidence, key)
    for frame in table.batches([*table.profile.by_name, *offset_columns(table.profile.columns)]):
        spelt = key.spelt(frame)
        scores = model.score(frame)
        columns = {name: pa.array(spelt[name], pa.string(), from_pandas=True) for name in spelt}
        if "prediction" in scores:
            columns["prediction"] = pa.array(scores["prediction"], from_pandas=True)
        if model.task.has_classes:
            probabilities = scores.drop(columns="prediction").to_numpy(dtype=np.float64)
            row_offsets = np.arange(0, probabilities.size + 1, probabilities.shape[1], dtype=np.int32)
            columns["probability"] = pa.ListArray.from_arrays(row_offsets, probabilities.ravel())
        if model.features.exposure:
            columns["log_exposure"] = pa.array(model.rows(frame).offset)
        if model.experiment.label and model.features.weight in frame:
            # A label gives the outcome alone, and the entity's weight may have changed by then.
            columns["weight"] = pa.array(as_numbers(frame[model.features.weight]))
        yield pa.table(columns | _training_flags(trained_labels, spelt))


def _training_flags(trained: Labels | None, spelt: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return whether the version was trained on each row's id, and on its id and period.

    Both are true where the training rows are unknown. They are logged now, since the snapshot may be pruned
    before the outcomes come.
    """
    wanted = hashes(spelt)
    return {
        name: trained.places(wanted, by_period=by_period) >= 0 if trained else np.ones(len(spelt), dtype=bool)
        for name, by_period in (("trained_on_id", False), ("trained_on_period", True))
    }


def training_labels(home: Home, version: Version, evidence: Evidence, key: RowKey) -> Labels | None:
    """Return the labels that the version learned from, or None where that cannot be known."""
    model = evidence.model
    snapshot = home.snapshot(version.facts.snapshot)
    if not (model.features.target and key.columns):
        return None
    if not evidence.is_sampled:
        return Labels.of([evidence.sample.frame], key, model)
    if not snapshot.exists():
        return None
    with open_snapshot(snapshot) as table:
        return Labels.of(table.batches([*key.columns, model.features.target]), key, model)
