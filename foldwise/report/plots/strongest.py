"""The strongest levels of a code, and the strongest words of a text, each with its rows."""

from collections.abc import Sequence

import numpy as np

from foldwise.core.evidence.effects import count_levels, level_names, level_rows, strongest
from foldwise.core.interpretation.words import StrongestWords
from foldwise.core.models.effects import Effect
from foldwise.core.models.model import Model
from foldwise.core.result import Result
from foldwise.core.wording import counted
from foldwise.report.effect_labels import multiplies
from foldwise.report.plots import scales
from foldwise.report.plots.canvas import BLUE, INNER, MOST_SERIES, ORANGE, Canvas, Pen, shortened, text_width
from foldwise.report.plots.charts import WIDEST_MARGIN, RowChart, rows_that_fit

MOST_SHOWN = 16


def strongest_levels(effect: Effect, result: Result) -> Canvas:
    model = result.evidence.model
    [axis] = effect.axes
    names = level_names(axis, model)
    rows = level_rows(effect, result.evidence.data.rows_used)
    values = effect.values[:, :-1]
    chosen = strongest(values, MOST_SHOWN)
    # Long names stand above their rows, so fewer of them fit.
    longest_first = sorted((f"{names[k]} ({rows[k]:,})" for k in chosen), key=text_width, reverse=True)
    chosen = strongest(values, rows_that_fit(longest_first, MOST_SHOWN))

    against = (
        "on top of what their words add"
        if axis.name in model.features.words
        else "relative to the average row"
    )
    caption = f"The {len(chosen)} strongest of {count_levels(axis, model):,} levels, {against}"
    if len(values) == 1:
        caption += ", with 95% intervals"
    caption += f". {_caption_ending(model)}"
    canvas = Canvas(shortened(axis.name, 0.8 * INNER), caption)
    labels = [f"{names[k]} ({rows[k]:,})" for k in chosen]
    _draw(canvas, model, labels, values[:, chosen], np.asarray(effect.std_errors)[:, chosen])
    return canvas


def strongest_words(found: StrongestWords, result: Result) -> Canvas:
    model = result.evidence.model
    chosen = strongest(found.values, MOST_SHOWN)
    caption = (
        f"The {len(chosen)} strongest of {found.count:,} words and two-word phrases. Each effect is for a "
        f"text of {counted(found.typical_length, 'word')}. A phrase's effect comes on top of those of its "
        f"two words. {_caption_ending(model)}"
    )
    canvas = Canvas(shortened(f"{found.column}: words", 0.8 * INNER), caption)
    labels = []
    for j in chosen:
        rows = f" ({found.rows[j]:,})"
        labels.append(shortened(found.words[j], WIDEST_MARGIN - text_width(rows) - 1) + rows)
    _draw(canvas, model, labels, found.values[:, chosen])
    return canvas


def _caption_ending(model: Model) -> str:
    """Return the end of the caption, which explains the row counts and where to find the other entries."""
    is_additive = bool(model.predictor.fitted_effects or model.predictor.word_effects)
    return "Brackets give the number of training rows." + (
        " foldwise export writes them all." if is_additive else ""
    )


def _draw(
    canvas: Canvas, model: Model, labels: Sequence[str], values: np.ndarray, errors: np.ndarray | None = None
) -> None:
    """Draw a row for each label. `values` and their standard errors have shape (n_scores, n_labels)."""
    shown = scales.as_shown(values, model)
    origin = float(multiplies(model))
    if len(values) > 1:
        scores = np.sort(np.argsort(-np.abs(values).max(axis=1))[:MOST_SERIES])
        canvas.legend([(model.features.classes[score], Pen.nth(score), "dot") for score in scores])
        chart = RowChart(canvas, scales.of_effects(model, shown[scores]), labels, origin)
        for score in scores:
            canvas.dots(chart.x(shown[score]), chart.ys, Pen.nth(score))
    elif errors is None:
        chart = RowChart(canvas, scales.of_effects(model, shown), labels, origin)
        chart.bars(shown[0], [BLUE if value > 0 else ORANGE for value in values[0]])
    else:
        ends = scales.as_shown(values + np.multiply.outer([-1.96, 1.96], errors[0]), model)
        chart = RowChart(canvas, scales.of_effects(model, ends), labels, origin)
        for interval, y in zip(ends.T, chart.ys, strict=True):
            canvas.line(chart.x(interval), y)
        canvas.dots(chart.x(shown[0]), chart.ys)
