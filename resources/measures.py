"""A result as MLflow's parameters, metrics and tags, under keys that line up from model to model."""

import math
import re
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from foldwise.core.evidence.coefficients import Path
from foldwise.core.result import Result

if TYPE_CHECKING:
    from mlflow.entities import Metric, Param

Document = dict[str, Any]
LONGEST_VALUE = 500
MOST_PATHS = 12  # result.json has them all.


def score_of(document: Document) -> float | None:
    """The cross-validated value of the primary metric."""
    metrics = document["metrics"]
    return metrics.get("cv", {}).get(metrics["primary"])


def tags_of(document: Document) -> dict[str, str]:
    return {
        "verdict": document["verdict"],
        "fingerprint": document["data"]["fingerprint"],
        **{f"check.{name}": check["status"] for name, check in document["checks"].items()},
    }


def params_of(result: Result, document: Document) -> list["Param"]:
    from mlflow.entities import Param

    experiment = result.evidence.experiment
    params = {
        "task": document["task"],
        "model": document["model"],
        "metric": document["metrics"]["primary"],
        **experiment.model_dump(
            mode="json", include={"target", "folds", "seed", "rules", "missing", "group", "time", "cutoff"}
        ),
        "weight": experiment.weight,
        "exposure": experiment.exposure,
        **{f"params.{name}": value for name, value in document["params"].items()},
    }
    return [Param(key, str(value)[:LONGEST_VALUE]) for key, value in params.items() if value is not None]


def metrics_of(result: Result, document: Document) -> list["Metric"]:
    from mlflow.entities import Metric

    now = int(time.time() * 1000)
    return [
        Metric(key, float(value), now, step)
        for key, step, value in _points(result, document)
        if isinstance(value, int | float) and math.isfinite(value)
    ]


def _points(result: Result, document: Document) -> Iterator[tuple[str, int, Any]]:
    """Each metric's key, step and value."""
    metrics = document["metrics"]
    yield "score", 0, score_of(document)
    yield "rows_used", 0, document["data"]["rows_used"]
    for part in ("cv", "train", "baseline"):
        for name, value in metrics.get(part, {}).items():
            yield f"{part}_{name}", 0, value
    for fold in result.evidence.folds:
        for name, value in fold.metrics.items():
            yield f"fold_{name}", fold.k, value
    for step, point in enumerate(document.get("tuning", {}).get("curve", ())):
        for name, value in point.items():
            yield f"tuning/{name}", step, value
    if path := result.evidence.path:
        yield from _path_points(path)


def _path_points(path: Path) -> Iterator[tuple[str, int, Any]]:
    strongest = np.argsort(-np.abs(path.coefficients).max(axis=0), kind="stable")[:MOST_PATHS]
    series = {path.setting: path.values}
    for rank, j in enumerate(strongest, start=1):
        # MLflow refuses most punctuation in a key, and drops the whole batch. The rank keeps keys apart.
        plain = re.sub(r"[\W_]+", "_", path.terms[j]).strip("_")[:60]
        series[f"{rank:02}_{plain}"] = path.coefficients[:, j].tolist()
    for key, values in series.items():
        for step, value in enumerate(values):
            yield f"path/{key}", step, value
