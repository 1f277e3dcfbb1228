"""A result as MLflow's parameters, metrics and tags, under keys that line up from model to model."""

import math
import re
import time
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from foldwise.core.checks.own import own_checks
from foldwise.core.evidence.coefficients import CoefficientPath
from foldwise.core.redaction import redacted
from foldwise.core.result import Result
from foldwise.resources.tracking.about import about_as_markdown

if TYPE_CHECKING:
    from mlflow.entities import Metric, Param

Document = dict[str, Any]
LONGEST_VALUE = 500
MOST_ITEMS = 12  # The most items of one kind, such as coefficient paths, to log. result.json has them all.
CHARTED = (
    "rows",
    "score",
    "actual",
    "expected",
    "lift",
    "gain",
    "cutoff",
    "flagged",
    "precision",
    "recall",
    "cost",
)


def score_of(document: Document) -> float | None:
    """Return the cross-validated value of the primary metric, or None if there is none."""
    metrics = document["metrics"]
    return metrics.get("cv", {}).get(metrics["primary"])


def chosen_model(document: Document) -> str | None:
    """Return the model that `auto` picked, or None if the experiment named its own."""
    return document.get("selection", {}).get("chosen")


def tags_of(document: Document) -> dict[str, str]:
    tags = {"verdict": document["verdict"], "fingerprint": document["data"]["fingerprint"]}
    about = document.get("about")
    if about:
        tags["mlflow.note.content"] = about_as_markdown(about)
        for rank, (heading, text) in enumerate(islice(about.items(), MOST_ITEMS), 1):
            tags[f"about.{_ranked_key(rank, heading)}"] = text[:LONGEST_VALUE]
    weak = document["metrics"].get("weak_slice")
    if weak:
        tags["weak_slice"] = weak["rule"][:LONGEST_VALUE]
    spots = document["metrics"].get("blind_spots")
    if spots:
        tags["blind_spot"] = spots[0]["rule"][:LONGEST_VALUE]
    return tags | {f"check.{name}": check["status"] for name, check in document["checks"].items()}


def params_of(result: Result, document: Document) -> list["Param"]:
    from mlflow.entities import Param

    experiment = result.evidence.experiment
    params = {
        "task": document["task"],
        "model": document["model"],
        "chosen": chosen_model(document),
        "estimator": document.get("estimator", {}).get("description"),
        "metric": document["metrics"]["primary"],
        **experiment.model_dump(
            mode="json", include={"target", "folds", "seed", "rules", "missing", "group", "time", "cutoff"}
        ),
        "judged": document["metrics"]["judged"],
        "features": ", ".join(experiment.features) or None,
        "exclude": ", ".join(experiment.exclude) or None,
        "query": experiment.query and redacted(experiment.query),
        "slices": ", ".join(experiment.slices) or None,
        **{f"costs.{kind}": cost for kind, cost in experiment.costs or ()},
        "protected": ", ".join(experiment.protected) or None,
        "test": experiment.test and redacted(experiment.test),
        "weight": experiment.weight,
        "exposure": experiment.exposure,
        **{f"params.{name}": value for name, value in document["params"].items()},
    }
    return [Param(key, str(value)[:LONGEST_VALUE]) for key, value in params.items() if value is not None]


def metrics_of(result: Result, document: Document) -> list["Metric"]:
    """Return the result's metrics for MLflow, without any value that is not a finite number."""
    from mlflow.entities import Metric

    now = int(time.time() * 1000)
    return [
        Metric(key, float(value), now, step)
        for key, step, value in _metric_points(result, document)
        if isinstance(value, int | float) and math.isfinite(value)
    ]


def _metric_points(result: Result, document: Document) -> Iterator[tuple[str, int, Any]]:
    """Yield the key, step and value of each metric."""
    metrics = document["metrics"]
    yield "score", 0, score_of(document)
    yield "rows_used", 0, document["data"]["rows_used"]
    for part in ("cv", "train", "baseline", "test"):
        for name, value in metrics.get(part, {}).items():
            yield f"{part}_{name}", 0, value
    for fold in result.evidence.folds:
        for name, value in fold.metrics.items():
            yield f"fold_{name}", fold.k, value
    for step, point in enumerate(document.get("tuning", {}).get("curve", ())):
        for name, value in point.items():
            yield f"tuning/{name}", step, value
    path = result.evidence.fit.path
    if path:
        yield from _path_points(path)
    yield from _decision_points(document)
    yield from _fairness_points(metrics.get("fairness", {}))
    for name in own_checks(result.evidence.experiment):
        yield f"check/{name}", 0, document["checks"][name]["value"]


def _decision_points(document: Document) -> Iterator[tuple[str, int, Any]]:
    """Yield the metrics that support decisions, such as importance, lift, cutoffs and slices."""
    metrics = document["metrics"]
    for name in ("gini", "ks"):
        yield f"cv_{name}", 0, metrics.get(name)
    yield "segments_moved", 0, document.get("migration", {}).get("moved")
    for rank, (column, share) in enumerate(islice(document.get("importance", {}).items(), MOST_ITEMS), 1):
        yield f"importance/{_ranked_key(rank, column)}", 0, share
    tables = {name: metrics.get(name, ()) for name in ("lift", "cutoffs")}
    tables |= {name: [metrics[name]] for name in ("least_cost", "weak_slice") if name in metrics}
    for rank, (column, slices) in enumerate(islice(metrics.get("slices", {}).items(), MOST_ITEMS), 1):
        tables[f"slices/{_ranked_key(rank, column)}"] = slices
    for table, rows in tables.items():
        for step, row in enumerate(rows):
            yield from ((f"{table}/{name}", step, row[name]) for name in CHARTED if name in row)


def _fairness_points(by_column: Document) -> Iterator[tuple[str, int, Any]]:
    """Yield each protected column's ratios and its groups' metrics, without their intervals."""
    for rank, (column, fairness) in enumerate(islice(by_column.items(), MOST_ITEMS), 1):
        prefix = f"fairness/{_ranked_key(rank, column)}"
        for name in ("selection_ratio", "mae_ratio"):
            yield f"{prefix}/{name}", 0, fairness.get(name)
        for place, group in enumerate(fairness.get("groups", [])[:MOST_ITEMS], 1):
            for name, value in group.items():
                if not name.endswith(("_low", "_high")):
                    yield f"{prefix}/{_ranked_key(place, group['group'])}/{name}", 0, value


def _ranked_key(rank: int, name: str) -> str:
    """Return the name as part of an MLflow key, after its rank, which keeps similar names apart.

    Punctuation is replaced, since MLflow refuses most of it in a key and then drops the whole batch.
    """
    plain = re.sub(r"[\W_]+", "_", name).strip("_")[:60]
    return f"{rank:02}_{plain}"


def _path_points(path: CoefficientPath) -> Iterator[tuple[str, int, Any]]:
    """Yield the setting's value at each step of the path, and the largest coefficients along it."""
    peak_sizes = np.abs(path.coefficients).max(axis=0)
    strongest = np.argsort(-peak_sizes, kind="stable")[:MOST_ITEMS]
    series = {path.setting: path.values}
    for rank, j in enumerate(strongest, start=1):
        series[_ranked_key(rank, path.terms[j])] = path.coefficients[:, j].tolist()
    for key, values in series.items():
        for step, value in enumerate(values):
            yield f"path/{key}", step, value
