"""How training went: the folds, the tuning, the penalty's path and the descent."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.core.result import Result
from foldwise.core.tasks import CLUSTERING
from foldwise.core.training.grid import AXES
from foldwise.core.training.tuning import Tuning
from foldwise.core.wording import metric_name
from foldwise.report.formats import capitalized, setting
from foldwise.report.plots import scales
from foldwise.report.plots.canvas import ACCENT, BLUE, GREY, GUIDE, INK, MAIN, Canvas, Key, Pen, blend
from foldwise.report.plots.charts import Plane

BASELINE = Pen(GREY, shape="square")
TRAINING = Pen(INK, "5 4", width=1.3)
MOST_TERMS_NAMED = 6
MOST_TERMS_DRAWN = 40
# Values that span more than this factor get a logarithmic axis.
WIDE = 8
MANY_PASSES = 50


def scores_by_fold(result: Result) -> Canvas:
    evidence = result.evidence
    metrics = evidence.metrics
    folds = evidence.folds
    # Folds too small for the judged metric still have an error each.
    usable = [name for name in (metrics.judged, *metrics.cv) if name not in metrics.pooled]
    metric = next((name for name in usable if np.isfinite(metrics.cv[name])), metrics.judged)
    values = [fold.metrics[metric] for fold in folds]
    baselines = [fold.baseline.get(metric, np.nan) for fold in folds]
    canvas = Canvas(
        "Scores by fold",
        "Each fold is scored by a model that was not trained on it. The closer the scores, the more reliable "
        "their mean.",
    )
    keys: list[Key] = [("Held out", MAIN, "dot"), ("Training rows", TRAINING, "line")]
    canvas.legend([*keys, ("Baseline", BASELINE, "dot")] if metrics.baseline else keys)
    # An axis that hugs the scores would make a difference of 0.001 look large.
    context = metrics.cv[metric] * np.array([0.95, 1.0])
    up = scales.linear(capitalized(metric_name(metric)), values, baselines, metrics.train[metric], context)
    plane = Plane(canvas, scales.named("Fold", [str(fold.k) for fold in folds]), up, 180)
    plane.level(metrics.train[metric], TRAINING)
    size = 9 if len(folds) < 25 else 4
    plane.dots(range(len(folds)), baselines, BASELINE, size)
    plane.dots(range(len(folds)), values, MAIN, size)
    return canvas


def tuning_curve(result: Result) -> Canvas | None:
    """Draw a panel for each tuned setting, with the others at their chosen values."""
    tuning = result.evidence.fit.tuning
    if tuning is None:
        return None
    what = "loss"
    better = "Lower"
    if result.evidence.task is CLUSTERING:
        what = "silhouette"
        better = "Higher"
        curve = [replace(p, validation=1 - p.validation, train=1 - (p.train or 0)) for p in tuning.curve]
        tuning = Tuning(tuning.chosen, "silhouette", tuple(curve))
    caption = f"The line is the {what} on inner folds, with a band of one standard error. {better} is better."
    if not all(point.admitted for point in tuning.curve):
        caption += " Grey squares were rejected, because a segment would be too small."
    if len(tuning.chosen) > 1:
        caption += " Each panel holds the other settings at their chosen values."
    canvas = Canvas("Tuning curve", caption)
    canvas.legend(
        [("Held out", MAIN, "line"), ("Training rows", TRAINING, "line"), ("Chosen", ACCENT, "dot")]
    )
    for key in tuning.chosen:
        _tuning_panel(canvas, tuning, key)
    return canvas


def _tuning_panel(canvas: Canvas, tuning: Tuning, key: str) -> None:
    """Draw the validation and the training loss along the setting `key`."""
    points = [point for point in tuning.curve if point.params | {key: tuning.chosen[key]} == tuning.chosen]
    if len(points) == 1:
        # The chosen penalty was refined after this setting was settled, so each value shows its best.
        best = {str(p.params[key]): p for p in sorted(tuning.curve, key=lambda p: -p.validation)}
        points = [point for point in tuning.curve if best[str(point.params[key])] is point]
    values = [point.params[key] for point in points]
    across, xs = _setting_scale(key, values)
    losses, errors, training = np.array([(p.validation, p.std_error, p.train) for p in points], dtype=float).T
    finite = losses[np.isfinite(losses)]
    label = capitalized(metric_name(tuning.loss))
    if len(finite) and 0 < finite.min() < finite.max() / WIDE:
        up = scales.logarithmic(label, losses + errors, losses, np.maximum(training, finite.min() / WIDE))
    else:
        up = scales.linear(label, losses - errors, losses + errors, training)
    plane = Plane(canvas, across, up, 200 if len(tuning.chosen) == 1 else 150)
    order = np.argsort(xs)
    floor = up.ends[0]
    band = np.r_[(losses + errors)[order], np.maximum(losses - errors, floor)[order[::-1]]]
    plane.area(np.r_[xs[order], xs[order[::-1]]], band, blend(BLUE, 0.18))
    plane.line(xs[order], np.where(training >= floor, training, np.nan)[order], TRAINING)
    plane.line(xs[order], losses[order])
    barred = np.array([not point.admitted for point in points])
    plane.dots(xs[barred], losses[barred], BASELINE)
    chosen = values.index(tuning.chosen[key])
    plane.dots(xs[chosen], losses[chosen], ACCENT, 10)


def _setting_scale(key: str, values: Sequence[Any]) -> tuple[scales.Scale, np.ndarray]:
    """Return the scale for a setting, and each value's position on it. A penalty's scale is logarithmic."""
    numeric = all(type(value) in (int, float) and math.isfinite(value) for value in values)
    if numeric and not (key in AXES and AXES[key].is_penalty):
        return scales.linear(key, values, whole=type(values[0]) is int), np.array(values)
    if numeric and min(values) > 0:
        return scales.logarithmic(key, values), np.array(values)
    return scales.named(key, [setting(value) for value in values]), np.arange(len(values))


def coefficient_path(result: Result) -> Canvas | None:
    model = result.evidence.model
    path = result.evidence.fit.path
    if path is None or not path.terms:
        return None
    values = np.array(path.values, dtype=float)
    drawable = (values > 0) & np.isfinite(values)
    if drawable.sum() < 2:
        return None
    values = values[drawable]
    slopes = path.coefficients[drawable]
    used = float(model.params[path.setting])
    at_used = np.abs(slopes[np.argmin(np.abs(values - used))])
    order = np.lexsort((-np.abs(slopes).sum(axis=0), -at_used))[:MOST_TERMS_DRAWN]
    classes = model.features.classes
    canvas = Canvas(
        "Coefficient path",
        f"The coefficients shrink as the penalty grows. The vertical line marks this model's {path.setting}."
        + (f" They compare {classes[1]} with {classes[0]}." if len(classes) > 2 else ""),
    )
    canvas.legend([(path.terms[j], Pen.nth(n), "line") for n, j in enumerate(order[:MOST_TERMS_NAMED])])
    up = scales.linear("Standardized coefficient", slopes[:, order], 0)
    plane = Plane(canvas, scales.logarithmic(path.setting, values), up, 200)
    for n, j in reversed(list(enumerate(order))):
        plane.line(
            values, slopes[:, j], Pen.nth(n) if n < MOST_TERMS_NAMED else Pen(blend(GREY, 0.6), width=1)
        )
    plane.upright(used, replace(GUIDE, dash=""))
    return canvas


def loss_curve(result: Result) -> Canvas | None:
    curve = result.evidence.fit.loss_curve
    if curve is None:
        return None
    passes, losses = curve.T
    canvas = Canvas("Loss curve", "The training loss falls and levels off when descent converges.")
    label = "Passes over the rows"
    across = scales.linear(label, passes, whole=True)
    if passes[-1] > MANY_PASSES:
        # The axis is logarithmic, since nearly all of the fall comes in the first few passes.
        passes = passes[1:]
        losses = losses[1:]
        across = scales.logarithmic(label, passes)
    up = scales.logarithmic if 0 < losses.min() < losses.max() / WIDE else scales.linear
    plane = Plane(canvas, across, up("Loss", losses), 200)
    plane.line(passes, losses)
    plane.dots(passes[-1], losses[-1], size=6)
    return canvas
