"""How a model, and its table, differ from the champion's."""

from collections.abc import Callable
from functools import partial

import numpy as np

from foldwise.core.evidence.version_diff import Curve, EffectChange, VersionDiff
from foldwise.core.result import Result
from foldwise.report.changed_effects import scale_in_words
from foldwise.report.drivers import term_label
from foldwise.report.formats import capitalized
from foldwise.report.plots import scales
from foldwise.report.plots.canvas import GREY, INNER, MAIN, Canvas, Pen, shortened
from foldwise.report.plots.charts import Plane, RowChart, rows_that_fit
from foldwise.report.version_diff import names_in_a_report
from foldwise.report.version_names import VersionNames

BEFORE = Pen(GREY, shape="square")
LINE_BEFORE = Pen(GREY, "6 4")
MOST_ROWS = 10
MOST_EFFECTS = 4
EFFECT_NAMES = tuple(f"effect_change_{k + 1}" for k in range(MOST_EFFECTS))
NAMES = ("importance_change", *EFFECT_NAMES)


def drawings(result: Result) -> dict[str, Callable[[Result], Canvas | None]]:
    """Return the drawings, by name, of two versions' importance and of their most changed effects."""
    comparison = result.evidence.champion_comparison
    if not (comparison and comparison.diff):
        return {}
    versions = names_in_a_report(result, comparison)
    # Effects on two scales share no axis.
    changes = [change for change in comparison.diff.effects if change.size is not None]
    effects = (partial(_effect_change, change, versions) for change in changes)
    importance = partial(_importance_change, comparison.diff, versions)
    return {"importance_change": importance, **dict(zip(EFFECT_NAMES, effects, strict=False))}


def _importance_change(diff: VersionDiff, versions: VersionNames, result: Result) -> Canvas | None:
    """Draw each column's share of the importance under both versions."""
    changes = diff.importance
    if not (any(each.before for each in changes) and any(each.after for each in changes)):
        return None
    shown = changes[: rows_that_fit([each.column for each in changes], MOST_ROWS)]
    shares = np.array([[100 * side.share if side else np.nan for side in (c.before, c.after)] for c in shown])
    caption = f"The first {len(shown)} of {len(changes):,} columns. " if len(shown) < len(changes) else ""
    canvas = Canvas(
        "Importance in both versions",
        caption + "A missing dot means that the version does not use the column.",
    )
    scale = scales.linear("Share of the importance, %", shares, 0)
    _paired_dots(canvas, versions, scale, [each.column for each in shown], shares)
    return canvas


def _effect_change(change: EffectChange, versions: VersionNames, result: Result) -> Canvas:
    """Draw one column's curve or levels under both versions."""
    multiplies = any(curve and curve.multiplies for curve in (change.before, change.after))
    title = shortened(change.name, 0.55 * INNER) + " in both versions"
    caption = f"{capitalized(scale_in_words(change, versions))}, compared with the average row."
    caption += " The effect has reversed." if change.is_reversed else ""
    caption += f" {versions.headings[0]} does not use the column." if change.before is None else ""
    caption += f" {versions.headings[1]} does not use the column." if change.after is None else ""
    canvas = Canvas(title, caption)

    def shown(curve: Curve | None) -> np.ndarray:
        if curve is None:
            return np.full(len(change.levels or change.points), np.nan)
        values = np.array(curve.values)
        return np.exp(values.clip(-scales.LARGEST_LOG, scales.LARGEST_LOG)) if multiplies else values

    values = np.column_stack([shown(change.before), shown(change.after)])
    if change.levels:
        places = _levels_that_moved_most(change)
        if len(places) < len(change.levels):
            canvas.caption += f" The {len(places)} common levels that changed most are shown."
        values = values[places]
    label = (
        "Factor on the odds"
        if change.classes
        else f"{'Factor on' if multiplies else 'Change in'} {versions.target}"
    )
    scale = scales.logarithmic(label, values, 1) if multiplies else scales.linear(label, values, 0)
    if change.levels:
        _paired_dots(canvas, versions, scale, [change.levels[k] for k in places], values, float(multiplies))
        return canvas

    canvas.legend([(versions.headings[0], LINE_BEFORE, "line"), (versions.headings[1], MAIN, "line")])
    points = np.array(change.points)
    plane = Plane(canvas, _horizontal_scale(change), scale, 170)
    plane.level(float(multiplies))
    for curve, heights, pen in zip((change.before, change.after), values.T, (LINE_BEFORE, MAIN), strict=True):
        if curve and curve.is_stepped:
            plane.line(points.repeat(2)[1:], heights.repeat(2)[:-1], pen)
        else:
            plane.line(points, heights, pen)
    return canvas


def _levels_that_moved_most(change: EffectChange) -> np.ndarray:
    """Return the ascending indices of the levels whose effects changed most, as many as fit."""
    before, after = (np.array(curve.values if curve else 0.0) for curve in (change.before, change.after))
    order = np.argsort(-np.abs(after - before), kind="stable")
    return np.sort(order[: rows_that_fit([change.levels[k] for k in order], MOST_ROWS)])


def _horizontal_scale(change: EffectChange) -> scales.Scale:
    """Return the horizontal scale for an effect's curve."""
    if change.along == "time of day":
        return scales.hours("Time of day")
    if change.along == "time of year":
        return scales.months("Time of year")
    return (scales.days if change.along == "date" else scales.linear)(change.name, change.points)


def _paired_dots(
    canvas: Canvas,
    versions: VersionNames,
    scale: scales.Scale,
    labels: list[str],
    values: np.ndarray,
    origin: float = 0,
) -> None:
    """Draw a row for each label, with its two values joined by a line. `values` has shape (n_labels, 2)."""
    canvas.legend([(versions.headings[0], BEFORE, "dot"), (versions.headings[1], MAIN, "dot")])
    rows = RowChart(canvas, scale, labels, origin)
    xs = rows.x(values)
    for ends, y in zip(xs, rows.ys, strict=True):
        canvas.line(ends, y, BEFORE)
    canvas.dots(xs[:, 0], rows.ys, BEFORE, 11)
    canvas.dots(xs[:, 1], rows.ys, MAIN, 7)


def drift(result: Result) -> Canvas | None:
    """Draw a bar for each column whose distribution has shifted from the champion's table."""
    comparison = result.evidence.champion_comparison
    if not (comparison and comparison.drift and comparison.drift.shifts):
        return None
    canvas = Canvas(
        "Columns that have shifted",
        "A distance of 0 means the same distribution as in the champion's data, and 1 means no overlap.",
    )
    distances = {shift.column: shift.distance for shift in comparison.drift.shifts[:MOST_ROWS]}
    scale = scales.linear("Distance from the champion's table", 0, 1)
    RowChart(canvas, scale, list(distances)).bars(list(distances.values()))
    return canvas


def coefficient_change(result: Result) -> Canvas | None:
    """Draw the standardized coefficients that differ most from the champion's."""
    comparison = result.evidence.champion_comparison
    if comparison is None:
        return None
    before = {(row.term, row.label): row.standardized for row in comparison.coefficients if row.columns}
    shared = [row for row in result.evidence.fit.coefficients if (row.term, row.label) in before]
    pairs = [(row, before[row.term, row.label]) for row in shared]
    if not pairs:
        return None
    pairs = sorted(pairs, key=lambda pair: -abs(pair[0].standardized - pair[1]))[:MOST_ROWS]
    values = np.array([(then, row.standardized) for row, then in pairs])
    canvas = Canvas(
        "Coefficients in both versions", "These are the shared terms whose coefficients changed most."
    )
    scale = scales.linear("Standardized coefficient", values, 0)
    _paired_dots(
        canvas, names_in_a_report(result, comparison), scale, [term_label(row) for row, _ in pairs], values
    )
    return canvas
