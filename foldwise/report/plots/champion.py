"""How a model, and its table, differ from the champion's."""

import numpy as np

from foldwise.core.result import Result
from foldwise.report.drivers import marked
from foldwise.report.plots import scales
from foldwise.report.plots.canvas import GREY, MAIN, Canvas, Pen
from foldwise.report.plots.charts import RowChart

BEFORE = Pen(GREY, shape="square")
MOST_ROWS = 10


def drift(result: Result) -> Canvas | None:
    succession = result.evidence.succession
    if not (succession and succession.drift and succession.drift.shifts):
        return None
    canvas = Canvas(
        "Columns that have shifted", "From 0, for values like the champion's, to 1, for none in common."
    )
    distances = {shift.column: shift.distance for shift in succession.drift.shifts[:MOST_ROWS]}
    scale = scales.linear("Distance from the champion's table", 0, 1)
    RowChart(canvas, scale, list(distances)).bars(list(distances.values()))
    return canvas


def coefficient_change(result: Result) -> Canvas | None:
    if (succession := result.evidence.succession) is None:
        return None
    before = {(row.term, row.label): row.standardized for row in succession.coefficients if row.columns}
    pairs = [
        (row, before[key]) for row in result.evidence.coefficients if (key := (row.term, row.label)) in before
    ]
    if not pairs:
        return None
    pairs = sorted(pairs, key=lambda pair: -abs(pair[0].standardized - pair[1]))[:MOST_ROWS]
    values = np.array([(then, row.standardized) for row, then in pairs])
    canvas = Canvas("Coefficients then and now", "Of the terms that both models have, those that moved most.")
    canvas.legend([(f"Version {succession.version}", BEFORE, "dot"), ("This model", MAIN, "dot")])
    rows = RowChart(
        canvas, scales.linear("Standardized coefficient", values, 0), [marked(row) for row, _ in pairs]
    )
    xs = rows.x(values)
    for ends, y in zip(xs, rows.ys, strict=True):
        canvas.line(ends, y, BEFORE)
    canvas.dots(xs[:, 0], rows.ys, BEFORE, 11)
    canvas.dots(xs[:, 1], rows.ys, MAIN, 7)
    return canvas
