"""The history of live performance, drawn from what `foldwise monitor --json` gives."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from foldwise.core.wording import metric_name
from foldwise.report.plots import Plot, scales
from foldwise.report.plots.canvas import ACCENT, BLUE, GREY, GUIDE, MAIN, Canvas, Key, Pen, blend
from foldwise.report.plots.charts import Plane

ESTIMATED, BAND = Pen(GREY, shape="square"), Pen(blend(BLUE, 0.15), width=9)
MOST_BATCHES = 104


def history_plots(document: Mapping[str, Any]) -> list[Plot]:
    batches = [batch for batch in document["batches"] if batch["promised"]][-MOST_BATCHES:]
    if not batches:
        return []
    canvas = _scores(batches, first=len(document["batches"]) - len(batches) + 1)
    return [Plot("live_scores", canvas.title, canvas.svg(), True, canvas.caption)]


def _scores(batches: Sequence[Mapping[str, Any]], first: int) -> Canvas:
    metric, xs = batches[-1]["promised"]["metric"], np.arange(len(batches)) + first

    def series(part: str, name: str) -> np.ndarray:
        return np.array([batch[part].get(name) for batch in batches], dtype=float)

    alike = np.array([batch["promised"]["metric"] == metric for batch in batches])
    low, high = (np.where(alike, series("promised", end), np.nan) for end in ("low", "high"))
    actual, fell = series("metrics", metric), np.array([bool(batch["fell"]) for batch in batches])
    # The score of an unfinished batch says little of the model, so its estimate is drawn instead.
    actual[[bool(batch["unsettled"]) for batch in batches]] = np.nan
    has_estimate = np.array([batch["expected_from"] == "probabilities" for batch in batches])
    waiting = has_estimate & np.isnan(actual)
    estimated = np.where(waiting, series("expected", metric), np.nan)
    canvas = Canvas(
        "Score of each logged batch",
        f"From {batch_date(batches[0])} to {batch_date(batches[-1])}. The band holds 19 in 20 "
        "batches that are like the training rows. A dashed line marks a change of version.",
    )
    keys: list[tuple[Key, bool]] = [
        (("Promised", BAND, "line"), True),
        (("Actual", MAIN, "dot"), bool(np.isfinite(actual[~fell]).any())),
        (("Fell", ACCENT, "dot"), bool(fell.any())),
        (("Estimated, no outcomes yet", ESTIMATED, "dot"), bool(waiting.any())),
    ]
    canvas.legend([key for key, is_shown in keys if is_shown])
    across = scales.linear("Batch", xs - 0.5, xs + 0.5, whole=True)
    plane = Plane(canvas, across, scales.linear(metric_name(metric), low, high, actual, estimated))
    steps = np.column_stack([xs - 0.5, xs + 0.5]).ravel()
    plane.area(np.r_[steps, steps[::-1]], np.r_[high.repeat(2), low.repeat(2)[::-1]], BAND.colour)
    for x in xs[1:][np.diff([batch["version"] for batch in batches]) != 0]:
        plane.upright(x - 0.5, GUIDE)
    size = 7 if len(batches) < 30 else 5
    plane.dots(xs, estimated, ESTIMATED, size)
    plane.dots(xs[~fell], actual[~fell], MAIN, size)
    plane.dots(xs[fell], actual[fell], ACCENT, size + 1)
    return canvas


def batch_date(batch: Mapping[str, Any]) -> str:
    """Return the date as of which a label's batch was scored, or else the date on which a batch was."""
    return (batch.get("as_of") or batch["scored_at"])[:10]
