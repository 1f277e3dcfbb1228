"""Plots of a model's terms: coefficients, variance inflation, blanks, and a tree's rules."""

import numpy as np

from foldwise.core.evidence.coefficients import Coefficient
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.models.predictors import Tree
from foldwise.core.result import Result
from foldwise.core.tasks.classification import predict_classes
from foldwise.core.wording import counted
from foldwise.report.drivers import UNSTABLE, UNSTABLE_VIF, is_unstable, strongest, term_label, vif_name
from foldwise.report.formats import number, percent
from foldwise.report.plots import scales
from foldwise.report.plots.canvas import (
    ACCENT,
    BLUE,
    EDGE,
    GREY,
    GRID,
    GUIDE,
    LINE,
    MAIN,
    MUTED,
    ORANGE,
    Canvas,
    Key,
    Pen,
    shortened,
    text_width,
    wrapped,
)
from foldwise.report.plots.charts import AXIS, RIGHT, RowChart, bar_chart, rows_that_fit

MOST_TERMS = 15
MOST_NODES = 31
DEEPEST = 8
LARGEST_VIF = 1e4
LARGEST_LOG_ODDS = 30


def coefficients(result: Result) -> Canvas | None:
    """Draw the strongest coefficients, as odds ratios for classes and relativities for counts or costs."""
    evidence = result.evidence
    every = strongest(evidence)
    if not every:
        return None
    terms = every[: rows_that_fit([*map(term_label, every)], MOST_TERMS)]
    features = evidence.model.features
    # With powers, a standardized coefficient mixes several raw ones, and their intervals do not carry over.
    tested = evidence.model.encoding.basis.degree == 1 and any(row.ci_low is not None for row in terms)
    marks = np.array([(row.standardized, *_interval(row, tested)) for row in terms])
    caption = (
        f"{_shown_count_sentence(len(terms), len(every), 'strongest')}A number's effect is per standard "
        "deviation or, if it has only two values, for the step between them. "
        "A level is compared with the reference level. "
        + (
            "Lines are 95% confidence intervals."
            if tested
            else "Lines show the range over the folds, which is not a confidence interval."
        )
    )
    if features.classes:
        canvas = Canvas("Odds ratios", caption)
        origin = 1
        marks = np.exp(marks.clip(-LARGEST_LOG_ODDS, LARGEST_LOG_ODDS))
        of = f"for {features.classes[1]}" if len(features.classes) == 2 else f"against {features.classes[0]}"
        scale = scales.logarithmic(f"Odds ratio {of}", marks, origin)
    elif features.family.takes_exposure:
        canvas = Canvas("Relativities", caption)
        origin = 1
        marks = np.exp(marks.clip(-LARGEST_LOG_ODDS, LARGEST_LOG_ODDS))
        scale = scales.logarithmic(f"Factor on {features.target}", marks, origin)
    else:
        canvas = Canvas("Coefficients", caption)
        origin = 0
        target = f"log({features.target})" if features.family.log_link else features.target
        scale = scales.linear(f"Change in {target}", marks, origin)
    keys: list[Key] = [("95% interval" if tested else "Range over folds", MAIN, "line")]
    pens = [ACCENT if is_unstable(row) else MAIN for row in terms]
    if len(features.classes) > 2:  # A colour then means a class, as in the other plots.
        pens = [Pen.of_class(str(row.label), features.classes) for row in terms]
        by_class = {str(row.label): pen for row, pen in zip(terms, pens, strict=True)}
        keys = [(label, pen, "dot") for label, pen in by_class.items()]
        if any(map(is_unstable, terms)):
            canvas.caption += f" {UNSTABLE} Unstable."
    elif ACCENT in pens:
        keys.append((f"{UNSTABLE} Unstable", ACCENT, "dot"))
    canvas.legend(keys)
    rows = RowChart(canvas, scale, [term_label(row) for row in terms], origin)
    for pen, (value, low, high), y in zip(pens, rows.x(marks), rows.ys, strict=True):
        canvas.line([low, high], y, Pen(pen.colour))
        canvas.dots(value, y, pen)
    return canvas


def variance_inflation(result: Result) -> Canvas | None:
    shown = strongest(result.evidence)
    # `collinearity` leaves these out too: columns that are blank in the same rows are not redundant.
    blank_flags = {term.name for term in result.evidence.model.encoding.terms if term.flags_blanks}
    judged = [row for row in shown if row.term not in blank_flags]
    inflation = {row.term: row.vif for row in judged if row.vif is not None and row.vif > 0}
    if len(inflation) < 2:
        return None
    terms = sorted(inflation, key=lambda term: -inflation[term])
    terms = terms[: rows_that_fit(terms, 10)]
    values = np.array([inflation[term] for term in terms])
    canvas = Canvas(
        "Variance inflation",
        f"{_shown_count_sentence(len(terms), len(inflation), 'most inflated')}A high variance inflation "
        "factor (VIF) means that a term is collinear with others, so its coefficient is unreliable."
        + (f" Bars stop at {LARGEST_VIF:,.0f}." if values.max() > LARGEST_VIF else "")
        + (
            " ∞ marks a term that others determine exactly, as when several columns share a level."
            if np.isinf(values).any()
            else ""
        ),
    )
    canvas.legend([(f"Unstable above {UNSTABLE_VIF}", GUIDE, "line")])
    labels = [term + (" (∞)" if np.isinf(value) else "") for term, value in zip(terms, values, strict=True)]
    values = values.clip(1, LARGEST_VIF)
    scale = scales.logarithmic(vif_name(result.evidence, shown), values, 1, 1.2 * UNSTABLE_VIF)
    rows = RowChart(canvas, scale, labels, origin=1)
    rows.bars(values, [ORANGE if value > UNSTABLE_VIF else BLUE for value in values])
    rows.mark(UNSTABLE_VIF, GUIDE)
    return canvas


def blanks(result: Result) -> Canvas | None:
    counts = result.evidence.data.blanks
    # The finding says all that a single bar would.
    if len(counts) < 2:
        return None
    columns = sorted(counts, key=lambda name: -counts[name])[:10]
    shown_count = _shown_count_sentence(len(columns), len(counts), "emptiest")
    caption = f"{shown_count}Blanks are filled in from each fold's training rows."
    label = f"Blank cells in {counted(result.evidence.data.rows_used, 'row')}"
    return bar_chart(Canvas("Blanks by column", caption), label, {c: counts[c] for c in columns}, whole=True)


def importances(result: Result) -> Canvas | None:
    model = result.evidence.model
    tree = model.predictor
    if not isinstance(tree, Tree) or not tree.importances.any():
        return None
    used = int(np.count_nonzero(tree.importances))
    order = np.argsort(-tree.importances, kind="stable")[: min(used, MOST_TERMS)]
    caption = _shown_count_sentence(len(order), used, "most important")
    caption += "Each bar is a term's share of the improvement from all of the tree's splits."
    values = {model.encoding.terms[j].name: tree.importances[j] for j in order}
    return bar_chart(Canvas("Importance in the tree", caption), "Share of the fall in impurity", values)


def tree(result: Result) -> Canvas | None:
    """Draw the tree as an indented outline, which stays legible on a phone where a fan of boxes would not."""
    model = result.evidence.model
    fitted_tree = model.predictor
    if not isinstance(fitted_tree, Tree):
        return None
    paths = list(fitted_tree.forest.paths())
    depths = np.sort([len(steps) for _, steps in paths])
    deepest = min(depths[MOST_NODES] - 1 if len(paths) > MOST_NODES else depths[-1], DEEPEST)
    canvas = Canvas(
        "The tree and its rules",
        "Follow the conditions that a row meets until you reach a dot. The bar there is "
        + ("the probability of the predicted class." if model.task.has_classes else "the prediction.")
        + (f" The first {deepest} of {depths[-1]} levels are drawn." if deepest < depths[-1] else ""),
    )
    places: dict[int, float] = {}
    for node, steps in (path for path in paths if len(path[1]) <= deepest):
        x = EDGE + 5 + 14 * len(steps)
        y = canvas.bottom + 10
        places[node] = y
        if steps:
            canvas.line([x - 14, x - 14, x], [places[steps[-1][0]], y, y], AXIS)
        size = f"{fitted_tree.rows[node]:,}" if steps else counted(fitted_tree.rows[node], "row")
        text = fitted_tree.condition(*steps[-1]) if steps else "All"
        canvas.text(RIGHT, y, size, "end", MUTED)
        room = RIGHT - x - 19 - text_width(size)
        for line in wrapped(text, room):
            canvas.text(x + 9, canvas.bottom + 10, line, room=room)
            canvas.bottom += LINE
        canvas.bottom += 3
        if fitted_tree.forest.is_leaf(node) or len(steps) == deepest:
            pen = _draw_leaf(canvas, result.evidence, x, fitted_tree, node)
            canvas.dots(x, y, pen if fitted_tree.forest.is_leaf(node) else Pen(GREY))
    return canvas


def _draw_leaf(canvas: Canvas, evidence: Evidence, x: float, fitted_tree: Tree, node: int) -> Pen:
    """Draw the bar and the label of a node's prediction, and return the pen for its dot."""
    y = canvas.bottom + 7
    start = x + 9
    if fitted_tree.has_classes:
        predicted = int(predict_classes(fitted_tree.values[[node]], evidence.model.cutoff)[0])
        classes = evidence.model.features.classes
        pen = Pen.of_class(classes[predicted], classes)
        length = fitted_tree.values[node, predicted]
        label = f"{shortened(classes[predicted], RIGHT - start - 120)}, {percent(length)}"
    else:
        lowest = min(fitted_tree.values.min(), 0)
        pen = MAIN
        label = number(fitted_tree.values[node])
        length = (fitted_tree.values[node] - lowest) / (fitted_tree.values.max() - lowest or 1)
    canvas.box(start, y - 5, 60, 10, GRID)
    canvas.box(start, y - 5, 60 * length, 10, pen.colour)
    canvas.text(start + 66, y, label, colour=MUTED)
    canvas.bottom += 20
    return pen


def _interval(row: Coefficient, tested: bool) -> tuple[float, float]:
    """Return a standardized coefficient's confidence interval if `tested`, or else its range over folds."""
    if not tested:
        return min(row.by_fold, default=np.nan), max(row.by_fold, default=np.nan)
    if row.ci_low is None or row.ci_high is None or not row.estimate:
        return np.nan, np.nan
    unit = row.standardized / row.estimate
    return row.ci_low * unit, row.ci_high * unit


def _shown_count_sentence(shown: int, total: int, which: str) -> str:
    """Return a sentence such as "The 10 strongest of 40. ", or "" if all are shown."""
    return f"The {shown} {which} of {total:,}. " if shown < total else ""
