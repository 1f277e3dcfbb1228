"""The history of live performance, drawn from what `foldwise monitor --json` gives."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from foldwise.core.wording import metric_name
from foldwise.report.plots import Plot, scales
from foldwise.report.plots.canvas import (
    ACCENT,
    BLUE,
    GREY,
    GUIDE,
    LINE,
    MAIN,
    MUTED,
    Canvas,
    Key,
    Pen,
    blend,
    text_width,
)
from foldwise.report.plots.charts import Plane

ESTIMATED = Pen(GREY, shape="square")
BAND = Pen(blend(BLUE, 0.15), width=9)
MOST_BATCHES = 104


def history_plots(document: Mapping[str, Any]) -> list[Plot]:
    """Return the plot of the latest batches' scores, or no plot if no batch has an expected range."""
    batches = [batch for batch in document["batches"] if batch["promised"]][-MOST_BATCHES:]
    if not batches:
        return []
    canvas = _scores(batches)
    return [Plot("live_scores", canvas.title, canvas.svg(), True, canvas.caption)]


def _scores(batches: Sequence[Mapping[str, Any]]) -> Canvas:
    """Draw each batch's actual or estimated score, over the band in which it was expected."""
    metric = batches[-1]["promised"]["metric"]
    xs = np.arange(len(batches))

    def series(part: str, name: str) -> np.ndarray:
        return np.array([batch[part].get(name) for batch in batches], dtype=float)

    has_same_metric = np.array([batch["promised"]["metric"] == metric for batch in batches])
    low, high = (np.where(has_same_metric, series("promised", end), np.nan) for end in ("low", "high"))
    actual = series("metrics", metric)
    fell = np.array([bool(batch["fell"]) for batch in batches])
    # The score of an unfinished batch says little of the model, so its estimate is drawn instead.
    actual[[bool(batch["unsettled"]) for batch in batches]] = np.nan
    has_estimate = np.array([batch["expected_from"] == "probabilities" for batch in batches])
    waiting = has_estimate & np.isnan(actual)
    estimated = np.where(waiting, series("expected", metric), np.nan)
    canvas = Canvas(
        "Score of each logged batch",
        f"From {batch_date(batches[0])} to {batch_date(batches[-1])}. The band is the range expected from "
        "cross-validation: 95% of batches score within it, if their rows are like the training rows. The "
        "version that scored each batch is named above it.",
    )
    changes = np.flatnonzero(np.diff([batch["version"] for batch in batches])) + 1
    # Dagster shows the plot without its caption, so the legend explains every mark.
    keys: list[tuple[Key, bool]] = [
        (("Expected range (95%)", BAND, "line"), True),
        (("Actual", MAIN, "dot"), bool(np.isfinite(actual[~fell]).any())),
        (("Significant fall", ACCENT, "dot"), bool(fell.any())),
        (("Estimated, no outcomes yet", ESTIMATED, "dot"), bool(waiting.any())),
        (("Change of version", GUIDE, "line"), bool(len(changes))),
    ]
    canvas.legend([key for key, is_shown in keys if is_shown])
    canvas.bottom += LINE  # Room for the versions.
    plane = Plane(canvas, _dates(batches), scales.linear(metric_name(metric), low, high, actual, estimated))
    steps = np.column_stack([xs - 0.5, xs + 0.5]).ravel()
    plane.area(np.r_[steps, steps[::-1]], np.r_[high.repeat(2), low.repeat(2)[::-1]], BAND.colour)
    for change in changes:
        plane.upright(change - 0.5, GUIDE)
    for start, end in pairwise([0, *changes, len(batches)]):
        _name_version(plane, batches[start]["version"], start, end)
    size = 7 if len(batches) < 30 else 5
    plane.dots(xs, estimated, ESTIMATED, size)
    plane.dots(xs[~fell], actual[~fell], MAIN, size)
    plane.dots(xs[fell], actual[fell], ACCENT, size + 1)
    return canvas


def _dates(batches: Sequence[Mapping[str, Any]]) -> scales.Scale:
    """Return an axis with a place for each batch, and each date at the first batch that has it."""
    firsts: dict[str, int] = {}
    for place, batch in enumerate(batches):
        firsts.setdefault(batch_date(batch), place)
    label = "Batch, by its as-of date" if batches[-1].get("as_of") else "Batch, by the date of scoring"
    return scales.Scale(label, -0.6, len(batches) - 0.4, [(place, date) for date, place in firsts.items()])


def _name_version(plane: Plane, version: int, start: int, end: int) -> None:
    """Write the version above its batches, from `start` up to `end`, as fully as there is room."""
    left, right = plane.x([start - 0.5, end - 0.5])
    names = (f"Version {version}", f"v{version}", str(version))
    name = next((name for name in names if text_width(name) + 2 <= right - left), None)
    if name:
        plane.canvas.text((left + right) / 2, plane.top - LINE / 2, name, "middle", MUTED)


def batch_date(batch: Mapping[str, Any]) -> str:
    """Return the date that a batch was scored as of, if it has one, or else the date when it was scored."""
    return (batch.get("as_of") or batch["scored_at"])[:10]
