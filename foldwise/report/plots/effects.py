"""Each column's curve or level table, and an additive model's pairs, the most important first."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from foldwise.core.evidence.effects import is_code, is_date, pairs_of
from foldwise.core.interpretation.dependence import MOST_FOLDS
from foldwise.core.models.effects import Effect, TermAxis
from foldwise.core.models.model import Model
from foldwise.core.result import Result
from foldwise.core.wording import listing
from foldwise.report.answers import overlapping
from foldwise.report.curves import (
    knot_names,
    leading_score,
    multiplies,
    scale_of_score,
    trend_in_words,
    value_in_words,
)
from foldwise.report.drivers import UNSTABLE
from foldwise.report.formats import capitalized, percent
from foldwise.report.plots import scales
from foldwise.report.plots.canvas import BLUE, COLOURS, GREY, INNER, ORANGE, Canvas, Pen, blend, shortened
from foldwise.report.plots.charts import Plane, RowChart, grid, that_fit
from foldwise.report.plots.heat import heat_map, place_map
from foldwise.report.plots.strongest import strongest_levels, strongest_words

MOST_COLUMNS, MOST_PAIRS, MOST_LEVELS = 8, 4, 12
MOST_EFFECTS = 20  # A date has several.
EFFECT_NAMES = tuple(f"effect_{k + 1}" for k in range(MOST_EFFECTS))
PAIR_NAMES = tuple(f"pair_{k + 1}" for k in range(MOST_PAIRS))
NAMES = (*EFFECT_NAMES, *PAIR_NAMES)
CARRIED = 0.2  # How far a trend is drawn beyond the training rows, as a share of their span.
LONG_TAIL = 0.5  # Of the range of the rest. A longer one is left out, or it would squeeze the curve flat.

Drawing = Callable[[Result], Canvas]


def drawings(result: Result) -> dict[str, Drawing]:
    found = result.interpretation
    # A curve of noise would only invite a story.
    columns = [each.column for each in found.importance if each.is_clear][:MOST_COLUMNS]
    singles: dict[object, Drawing] = {}
    for column in columns:
        singles |= _of_a_column(result, column)
    named = dict(zip(EFFECT_NAMES, singles.values(), strict=False))
    pairs = (drawing_of(pair) for pair in pairs_of(result.evidence.model))
    return named | dict(zip(PAIR_NAMES, pairs, strict=False))


def _of_a_column(result: Result, column: str) -> Iterator[tuple[object, Drawing]]:
    """Yield the column's drawings, each under a key that is the same for the two columns that share it."""
    found = result.interpretation
    place = found.map_of(column)
    if place:
        title = shortened(" with ".join(place.columns), 0.8 * INNER)
        yield place.columns, lambda result: place_map(place, result.evidence.model, title)
        return
    if column in found.words:
        yield (column, "words"), partial(strongest_words, found.words[column])
    for effect in found.effects_of(column):
        yield effect.names, drawing_of(effect)


def drawing_of(effect: Effect) -> Drawing:
    """Return the drawing of a curve, a level table or a pair."""
    return partial(_draw, effect)


def _draw(effect: Effect, result: Result) -> Canvas:
    model = result.evidence.model
    is_fitted = any(effect is each for each in model.predictor.fitted_effects)
    if effect.std_errors is not None and not is_fitted:
        # A jackknife over a few folds is itself unsure, and Student's t allows for that.
        widening = stdtrit(min(len(result.evidence.folds), MOST_FOLDS) - 1, 0.975) / 1.96
        effect = replace(effect, std_errors=np.nan_to_num(effect.std_errors * widening))
    if is_code(effect, model):
        canvas = strongest_levels(effect, result)
    elif len(effect.axes) == 2:
        canvas = _pair(effect, model)
    else:
        canvas = (_levels if effect.axes[0].shape == "levels" else _curve)(effect, model)
    names = effect.names
    if others := [
        name for each in overlapping(result) if names[0] in each for name in each if name not in names
    ]:
        canvas.caption += f" {UNSTABLE} It overlaps with {listing(others, 3)}, and cannot be read alone."
    return canvas


def _title(effect: Effect, model: Model) -> str:
    is_elapsed_time = len(effect.axes) == 1 and effect.names[0] in model.features.dates
    return shortened(" with ".join(effect.names) + ": elapsed time" * is_elapsed_time, 0.8 * INNER)


def _marks(effect: Effect, model: Model) -> np.ndarray:
    """The values, and the ends of their 95% bands, as they are shown."""
    return scales.as_shown(
        effect.values + np.multiply.outer([0, -1.96, 1.96], np.asarray(effect.std_errors)), model
    )


def _scores(effect: Effect, model: Model, canvas: Canvas) -> list[int]:
    """Beyond two classes, those that the effect moves most, with a legend."""
    if len(effect.values) == 1:
        return [0]
    scores = sorted(
        np.argsort(-np.square(effect.values) @ np.asarray(effect.shares))[: len(COLOURS)].tolist()
    )
    mark: Literal["dot", "line"] = "dot" if effect.axes[0].shape == "levels" else "line"
    canvas.legend([(model.features.classes[score], Pen.nth(k), mark) for k, score in enumerate(scores)])
    return scores


def _curve(effect: Effect, model: Model) -> Canvas:
    (axis,), shares, marks = effect.axes, np.asarray(effect.shares), _marks(effect, model)
    knots, name, single = axis.knots, axis.name, len(effect.values) == 1
    caption = f"Against the average row{', with a 95% band' * single}. Grey bars show where the rows lie."
    shown = np.arange(len(knots))
    trend = trend_in_words(effect, model)
    if len(knots) > 4 and not (trend or axis.term.cycle):
        is_far = np.diff(knots)[[0, -1]] > LONG_TAIL * (knots[-2] - knots[1])
        low, high = (is_far & (shares[[0, -2]] < 0.005)).astype(int)
        shown = shown[low : len(knots) - high]
        if far := [knot_names(axis, model)[end] for end in [0] * low + [-1] * high]:
            caption += f" A few rows reach {' and '.join(far)}."
    if shares[-1] and single:
        blank = value_in_words(effect.values[0, -1], model)
        caption += f" A blank, in {percent(shares[-1])} of rows, gives {blank}."
    xs, at = knots[shown], shown
    if axis.shape == "steps":
        xs = np.append(xs, xs[-1] + (np.ptp(xs) or 1) / len(xs)).repeat(2)[1:-1]
        at = shown.repeat(2)
    if trend:
        caption += f" {capitalized(trend)}, as the dashed line shows."
    elif name in (*model.features.dates, model.features.time):
        caption += " No trend is carried forward: after its end the curve stays level."
    canvas = Canvas(_title(effect, model), caption)
    scores = _scores(effect, model, canvas)
    ahead = np.array([0, CARRIED * np.ptp(knots)]) if trend else np.empty(0)
    slopes = np.zeros(len(effect.values)) if effect.trend is None else effect.trend
    carried = scales.as_shown(effect.values[:, [-2]] + np.outer(slopes, ahead), model)
    up = scales.of_effects(model, marks[: 3 if single else 1, scores][:, :, at], carried[scores])
    plane = Plane(canvas, _along(axis, model, np.append(xs, knots[-1] + ahead)), up, 170)
    if single:
        plane.area(np.r_[xs, xs[::-1]], np.r_[marks[1, 0, at], marks[2, 0, at[::-1]]], blend(BLUE, 0.16))
    for x, share in zip(plane.x(knots[shown]), shares[shown] / (shares[shown].max() or 1), strict=True):
        canvas.box(x - 1, plane.base - 14 * share, 2, 14 * share, GREY)
    plane.level(float(multiplies(model)))
    for k, score in enumerate(scores):
        plane.line(xs, marks[0, score, at], Pen.nth(k))
        plane.line(knots[-1] + ahead, carried[score], Pen(ORANGE if single else COLOURS[k], "5 4"))
    return canvas


def _along(axis: TermAxis, model: Model, values: np.ndarray) -> scales.Scale:
    if axis.term.cycle == "time of day":
        return scales.hours("Time of day")
    if axis.term.cycle == "time of year":
        return scales.months("Time of year")
    return scales.days(axis.name, values) if is_date(axis, model) else scales.linear(axis.name, values)


def _levels(effect: Effect, model: Model) -> Canvas:
    names, shares, marks = knot_names(effect.axes[0], model), np.asarray(effect.shares), _marks(effect, model)
    common = np.argsort(-shares[:-1], kind="stable")[: that_fit(names, MOST_LEVELS)]
    single = len(effect.values) == 1
    order = common[np.argsort(-effect.values[leading_score(effect), common], kind="stable")]
    if effect.axes[0].term.cycle:
        order = np.sort(order)
    caption = f"The {len(order)} commonest levels of {len(names)}. " * (len(order) < len(names))
    caption += f"Against the average row{', with 95% intervals' * single}. In brackets is the share of rows."
    canvas = Canvas(_title(effect, model), caption)
    scores, labels = _scores(effect, model, canvas), [f"{names[k]} ({percent(shares[k])})" for k in order]
    scale = scales.of_effects(model, marks[: 3 if single else 1, scores][:, :, order])
    rows = RowChart(canvas, scale, labels, float(multiplies(model)))
    for level, y in zip(order, rows.ys, strict=True):
        if single:
            canvas.line(rows.x(marks[1:, 0, level]), y)
        for k, score in enumerate(scores):
            canvas.dots(rows.x(marks[0, score, level]), y, Pen.nth(k))
    return canvas


def _pair(effect: Effect, model: Model) -> Canvas:
    is_fine = [
        axis.shape != "levels" and (axis.term.cycle or len(axis.knots) > MOST_LEVELS) for axis in effect.axes
    ]
    if any(is_fine):
        return heat_map(effect, model, _title(effect, model))
    score = leading_score(effect)
    values, (down, across) = effect.values[score, :-1, :-1], effect.axes
    if (across.shape == "levels", across.size) > (down.shape == "levels", down.size):
        values, down, across = values.T, across, down
    rows, columns = (
        np.sort(np.argsort(-np.abs(values).max(axis=1 - side), kind="stable")[:MOST_LEVELS])
        for side in (0, 1)
    )
    scale = scale_of_score(model, score)
    caption = (
        f"{scale}, on top of the two columns' own effects: {down.name} runs down, and {across.name} across."
    ) + f" The {MOST_LEVELS} levels that matter most are shown." * (max(values.shape) > MOST_LEVELS)
    canvas, values = Canvas(_title(effect, model), caption), values[np.ix_(rows, columns)]
    labels, headings = knot_names(down, model), knot_names(across, model)
    grid(
        canvas,
        [labels[k] for k in rows],
        [shortened(headings[k], 90) for k in columns],
        [[value_in_words(value, model) for value in row] for row in values],
        values / (np.abs(values).max() or 1),
    )
    return canvas
