"""Which columns matter, where the model is off, and how well it puts the rows in order."""

from collections.abc import Callable
from functools import partial

import numpy as np

from foldwise.core.result import Result
from foldwise.core.wording import metric_name
from foldwise.report.answers import measured_quantity, overlapping_sets
from foldwise.report.drivers import UNSTABLE
from foldwise.report.plots import scales
from foldwise.report.plots.canvas import ACCENT, BLUE, GREY, GUIDE, INK, INNER, MAIN, Canvas, Pen, shortened
from foldwise.report.plots.charts import Plane, RowChart, rows_that_fit

MOST_COLUMNS = 12
MOST_SLICED = 6
MOST_SLICES = 12
SLICES = tuple(f"slices_{k + 1}" for k in range(MOST_SLICED))


def importance(result: Result) -> Canvas | None:
    """Draw each column's share of the importance, with 95% intervals if the model has a target."""
    evidence = result.evidence
    importances = result.interpretation.importance
    if len(importances) < 2 or not importances[0].share:
        return None
    shown = importances[: rows_that_fit([each.column for each in importances], MOST_COLUMNS)]
    overlapped = {name for members in overlapping_sets(result) for name in members}
    if evidence.task.has_target:
        loss = metric_name(evidence.model.family.loss_name)
        whose = (
            f"the held-out {loss}"
            if importances[0].is_held_out
            else f"this model's {loss} on its training rows"
        )
        caption = (
            f"Importance is how much {whose} rises when a column is shuffled. Lines are 95% intervals. "
            "A grey bar is not significantly above 0."
        )
    else:
        which = "between the segments" if result.interpretation.segments else "that the components keep"
        caption = f"Importance is each column's share of the variance {which}."
    caption = (
        f"The {len(shown)} most important of {len(importances):,}. " if len(shown) < len(importances) else ""
    ) + caption
    if any(each.column in overlapped for each in shown):
        caption += f" {UNSTABLE} Closely related to other columns, so its importance is overstated."
    shares = np.array([each.share for each in shown])
    half_widths = (
        1.96 * np.array([each.std_error or 0 for each in shown]) * shares[0] / (shown[0].loss_increase or 1)
    )
    ends = np.column_stack([shares - half_widths, shares + half_widths]).clip(0, 1)
    top = next(top for top in (0.2, 0.4, 0.6, 0.8, 1.0) if top >= ends.max())
    canvas = Canvas("Importance by column", caption)
    labels = [each.column + (f" {UNSTABLE}" if each.column in overlapped else "") for each in shown]
    rows = RowChart(canvas, scales.shares("Share of the importance", top), labels)
    rows.bars(shares, [BLUE if each.is_clear else GREY for each in shown])
    for xs, y in zip(rows.x(ends), rows.ys, strict=True):
        if evidence.task.has_target:
            canvas.line(xs, y, Pen(INK, width=1.2))
    return canvas


def gains(result: Result) -> Canvas | None:
    """Draw the cumulative gains curve of the held-out rows."""
    ranking = result.interpretation.ranking
    if ranking is None:
        return None
    features = result.evidence.model.features
    canvas = Canvas(
        "Cumulative gains",
        "The curve shows how much of the total you find by taking the held-out rows in order, from the "
        "highest prediction down. The further above the dashed line, the better.",
    )
    canvas.legend([("This model", MAIN, "line"), ("At random", GUIDE, "line")])
    found = f"Share of {features.classes[1] if features.classes else features.target}"
    plane = Plane(
        canvas, scales.shares(f"Share of {features.exposure or 'the rows'}"), scales.shares(found), 200
    )
    xs = np.linspace(0, 1, len(ranking.deciles) + 1)
    ys = [0, *(each.gain for each in ranking.deciles)]
    plane.line([0, 1], [0, 1], GUIDE)
    plane.line(xs, ys)
    plane.dots(xs[1:], ys[1:], size=6)
    return canvas


def lift(result: Result) -> Canvas | None:
    """Draw the lift in each tenth of the held-out rows."""
    ranking = result.interpretation.ranking
    if ranking is None:
        return None
    canvas = Canvas(
        "Lift by decile",
        "Each bar is the actual mean in a tenth of the held-out rows, divided by the overall mean.",
    )
    canvas.legend([("At random", GUIDE, "line")])
    lifts = [each.lift for each in ranking.deciles]
    across = scales.named(
        "Decile (1 has the highest predictions)", [str(each.tenth) for each in ranking.deciles]
    )
    plane = Plane(canvas, across, scales.linear("Lift", lifts, 0), 200)
    for k, height in enumerate(lifts):
        plane.column(k, height, BLUE)
    plane.level(1)
    return canvas


def drawings(result: Result) -> dict[str, Callable[[Result], Canvas]]:
    """Return a drawing, by name, for each of the first sliced columns."""
    return {
        plot: partial(_slices, name) for plot, name in zip(SLICES, result.interpretation.slices, strict=False)
    }


def _slices(name: str, result: Result) -> Canvas:
    """Draw the actual and the expected value in the largest slices of the column `name`."""
    every = result.interpretation.slices[name]
    count = rows_that_fit([each.level for each in every], MOST_SLICES)
    largest_first = np.argsort([-each.rows for each in every], kind="stable")
    shown = [every[k] for k in sorted(largest_first[:count])]
    caption = f"The {len(shown)} largest of {len(every)}. " if len(shown) < len(every) else ""
    caption += "A diamond outside its line suggests that the model is biased in that slice. "
    caption += "Brackets give the number of held-out rows."
    canvas = Canvas(shortened(f"Actual and predicted by {name}", 0.85 * INNER), caption)
    canvas.legend([("Actual, with a 95% interval", MAIN, "dot"), ("Predicted", ACCENT, "dot")])
    marks = np.array([(each.actual, each.expected, each.actual_low, each.actual_high) for each in shown])
    scale = scales.linear(measured_quantity(result.evidence), marks)
    rows = RowChart(canvas, scale, [f"{each.level} ({each.rows:,})" for each in shown], scale.ends[0])
    xs = rows.x(marks)
    for ends, y in zip(xs[:, 2:], rows.ys, strict=True):
        canvas.line(ends, y)
    canvas.dots(xs[:, 0], rows.ys, MAIN, 9)
    canvas.dots(xs[:, 1], rows.ys, ACCENT, 7)
    return canvas
