"""Joins an experiment's prediction log to its outcomes, and keeps the latest verdict."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import Experiment, Monitoring
from foldwise.core.families.family import Targets
from foldwise.core.models.model import Model
from foldwise.core.monitoring.history_json import as_document
from foldwise.core.monitoring.live_performance import Batch, Review, live_performance, review, with_falls
from foldwise.core.monitoring.outcomes import Labels, RowKey, hashes
from foldwise.core.monitoring.promise import Promise
from foldwise.core.result import Result
from foldwise.reading.addresses import is_server, source_files, source_stamp
from foldwise.reading.atomic import replacing
from foldwise.resources.home import Home
from foldwise.resources.lineage import digest
from foldwise.resources.live.outcome_sources import read_outcomes
from foldwise.resources.live.prediction_log import PredictionLog
from foldwise.resources.tracking.registry import Registry

VERDICT_FILE = "monitor.json"
NO_ID = "The model has no id, so predictions cannot be joined to outcomes. Name one with `id`, and retrain."
LEFT_OUT = {
    "trained": "the version that made them may have learned from those labels. If an id gets a new label "
    "in each period, name the period with `time`.",
    "repeated": "their id was scored before, and only its first prediction is judged. To judge each, "
    "give the scored rows and the outcomes the experiment's `time` column.",
    "ambiguous": "other rows of their batch have the same id, so it is not known which outcome is whose. "
    "Name a column that tells them apart with `id`.",
    "impossible": "their outcome is a class or a value that the model cannot have.",
}


def monitor(registry: Registry, experiment: Experiment, *, insist: bool = False) -> dict[str, Any]:
    """Outcomes that cannot be read are a note, and those known so far are judged, unless one `insist`s."""
    name, home = experiment.name, registry.home
    log, champion = PredictionLog(home, name), registry.champion(name)
    with home.lock(f"log-{name}"):
        join = _Join(registry, experiment, log, insist)
        versions = {version.number: version for version in registry.versions(name)}
        reviews: list[Review] = []
        logged = log.batches()
        for number in sorted({batch.version for batch in logged}):
            batches = [batch for batch in logged if batch.version == number]
            try:
                result = registry.result(versions[number])
            except (InputError, KeyError):
                join.notes.append(f"Version {number} is gone from MLflow, so its batches cannot be judged.")
                reviews += map(Review, batches)
            else:
                reviews += join.reviews(result, batches)
        reviews = with_falls(sorted(reviews, key=lambda one: one.batch.scored_at))
        in_use = champion.number if champion else None
        document = as_document(name, in_use, reviews, live_performance(reviews, in_use), join.all_notes())
        if reviews:
            with replacing(log.folder / VERDICT_FILE) as draft:
                draft.write_text(json.dumps(document), encoding="utf-8")
    return document


def last_monitored(home: Home, name: str) -> dict[str, Any] | None:
    """What `monitor` last returned."""
    file = PredictionLog(home, name).folder / VERDICT_FILE
    return json.loads(file.read_text(encoding="utf-8")) if file.exists() else None


def outcomes_source(experiment: Experiment) -> str:
    return (experiment.outcomes and experiment.outcomes.source) or experiment.source


def monitoring_mark(home: Home, experiment: Experiment) -> str:
    """A text that changes when predictions are logged, or the files that hold the outcomes change."""
    logged = (file.name for file in PredictionLog(home, experiment.name).files())
    try:
        stamp = source_stamp(outcomes_source(experiment))
    except InputError:
        stamp = None
    return digest(str(stamp), repr(experiment.outcomes), *logged)


def mark_file(home: Home, name: str) -> Path:
    """Holds the mark of the experiment's last scheduled monitoring."""
    return home.folder("monitored") / name


class _Join:
    def __init__(self, registry: Registry, experiment: Experiment, log: PredictionLog, insist: bool) -> None:
        self._registry, self._experiment, self._log, self._insist = registry, experiment, log, insist
        self._monitoring = experiment.outcomes or Monitoring()
        self._labels: dict[object, Labels | None] = {}
        self._left_out: Counter[str] = Counter()
        self.notes: list[str] = []

    def all_notes(self) -> list[str]:
        left_out = (
            f"{count:,} of the predictions are not judged: {LEFT_OUT[why]}"
            for why, count in self._left_out.items()
            if count
        )
        return list(dict.fromkeys([*self.notes, *left_out]))

    def reviews(self, result: Result, batches: list[Batch]) -> Iterator[Review]:
        """Of one version's batches, oldest first."""
        evidence, calibration = result.evidence, result.findings.get("calibration")
        if not evidence.task.has_target:
            yield from map(Review, batches)
            return
        model, labels, promise = evidence.model, self._outcomes(evidence), Promise.of(evidence)
        unweighted = replace(promise, targets=promise.targets._replace(weight=None))
        earlier: list[np.ndarray] = []
        for batch in batches:
            rows = self._log.predictions(batch)
            y, weight = self._so_far(batch, rows, labels, model, earlier)
            known = ~np.isnan(y) & (weight != 0)
            is_weighted = bool(known.any() and (weight[known] > 0).all())
            targets = Targets(
                y[known].astype(np.intp) if model.task.has_classes else y[known],
                weight[known] if is_weighted else None,
                rows["log_exposure"].to_numpy()[known] if model.features.exposure else None,
            )
            yield review(
                batch,
                promise if is_weighted or not model.features.weight else unweighted,
                _output(rows, model),
                known,
                targets,
                tolerance=self._monitoring.tolerance,
                calibrated=not (calibration and calibration.fired),
            )

    def _so_far(
        self, batch: Batch, rows: pa.Table, labels: Labels | None, model: Model, earlier: list[np.ndarray]
    ) -> np.ndarray:
        """Each row's outcome and weight, or NaN. They are kept, so a table may hold only the newest."""
        stored = self._log.outcomes(batch)
        before = np.full((2, len(rows)), np.nan) if stored is None else np.array(stored.to_pandas().T)
        if labels is None:
            return before
        places = self._places(rows, labels, earlier)
        found = np.flatnonzero(places >= 0)
        y, now = labels.y(places[found], model), before.copy()
        self._left_out["impossible"] += int(np.isnan(y).sum())
        now[0, found] = y
        if labels.weight is not None:
            now[1, found] = labels.weight[places[found]]
        if not np.array_equal(now, before, equal_nan=True):
            self._log.keep_outcomes(batch, pa.table({"outcome": now[0], "weight": now[1]}))
        return now

    def _places(self, rows: pa.Table, labels: Labels, earlier: list[np.ndarray]) -> np.ndarray:
        wanted = hashes(rows.select(["id", "period"]).to_pandas())
        by_period = labels.has_periods and rows["period"].null_count < len(rows)
        places = labels.places(wanted, by_period=by_period)
        refused = {"trained": rows["trained_on_period" if by_period else "trained_on_id"].to_numpy()}
        refused["ambiguous"] = pd.Index(wanted[:, int(by_period)]).duplicated(keep=False)
        if not by_period:
            # The last prediction would not do: those who leave drop out of later batches because they left.
            ids = pd.Index(np.concatenate([*earlier, wanted[:, 0]]))
            refused["repeated"] = (repeats := ids.duplicated())[-len(rows) :]
            earlier[:] = [ids[~repeats].to_numpy()]
        for why, flags in refused.items():
            self._left_out[why] += int((flags & (places >= 0)).sum())
            places = np.where(flags, -1, places)
        return places

    def _outcomes(self, evidence: Evidence) -> Labels | None:
        """Read once for all the versions that ask the same question."""
        key, features = RowKey.of(evidence), evidence.model.features
        question = key, features.target, features.classes, features.weight
        if question not in self._labels:
            self._labels[question] = None
            try:
                self._labels[question] = self._read(evidence, key)
            except InputError as error:
                if self._insist:
                    raise
                self.notes.append(f"No outcomes were read. {error}")
        return self._labels[question]

    def _read(self, evidence: Evidence, key: RowKey) -> Labels:
        if not key.columns:
            raise InputError(NO_ID)
        source = self._monitoring.source
        if source and not (self._insist or is_server(source) or source_files(source)):
            raise InputError(f"There is no {source} yet.")
        return read_outcomes(self._registry, self._experiment, evidence)


def _output(rows: pa.Table, model: Model) -> np.ndarray:
    if not model.task.has_classes:
        return model.family.link(rows["prediction"].to_numpy())
    chances = rows["probability"].combine_chunks().flatten().to_numpy().reshape(len(rows), -1)
    return np.column_stack([1 - chances, chances]) if chances.shape[1] == 1 else chances
