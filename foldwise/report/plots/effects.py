"""Each column's curve or level table, and an additive model's pairs, the most important first."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from foldwise.core.evidence.effects import is_code, is_date, pairs_of
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.interpretation.contrasts import pairs_with
from foldwise.core.interpretation.dependence import MOST_FOLDS
from foldwise.core.interpretation.support import node_shares, rows_near
from foldwise.core.models.effects import Effect, TermAxis
from foldwise.core.models.model import Model
from foldwise.core.result import Result
from foldwise.core.wording import counted, listing
from foldwise.report.answers import overlapping_sets
from foldwise.report.column_effects import trend_in_words
from foldwise.report.drivers import UNSTABLE
from foldwise.report.effect_labels import (
    knot_names,
    leading_score,
    multiplies,
    value_in_words,
)
from foldwise.report.formats import percent
from foldwise.report.plots import scales
from foldwise.report.plots.canvas import BLUE, GREY, INNER, MOST_SERIES, ORANGE, Canvas, Pen, blend, shortened
from foldwise.report.plots.charts import Plane, RowChart, grid, rows_that_fit
from foldwise.report.plots.heat import heat_map, pair_caption, place_map
from foldwise.report.plots.strongest import strongest_levels, strongest_words

MOST_COLUMNS = 8
MOST_PAIRS = 4
MOST_LEVELS = 12
TALLEST_PAIR = 640  # About half a printed sheet.
MOST_EFFECTS = 20  # A date has several.
EFFECT_NAMES = tuple(f"effect_{k + 1}" for k in range(MOST_EFFECTS))
PAIR_NAMES = tuple(f"pair_{k + 1}" for k in range(MOST_PAIRS))
NAMES = (*EFFECT_NAMES, *PAIR_NAMES)
EXTRAPOLATED_SHARE = 0.2  # How far a trend is drawn beyond the training rows, as a share of their span.
# A tail longer than this share of the inner knots' range would squeeze the curve to one side.
LONG_TAIL = 0.5
SHORTENED_TAIL = 0.25  # Such a tail is drawn in this share of the same range.
STRAIGHT = 0.05  # A tail that strays from a straight line by less than this share of the range adds nothing.

Drawing = Callable[[Result], Canvas]


def drawings(result: Result) -> dict[str, Drawing]:
    """Return the drawings, by name, of the important columns' effects and of the pairs."""
    interpretation = result.interpretation
    # Only clearly important columns are drawn, since a reader would find meaning in a curve of noise.
    columns = [each.column for each in interpretation.importance if each.is_clear][:MOST_COLUMNS]
    singles: dict[object, Drawing] = {}
    for column in columns:
        singles |= _of_a_column(result, column)
    named = dict(zip(EFFECT_NAMES, singles.values(), strict=False))
    pairs = (drawing_of(pair) for pair in pairs_of(result.evidence.model))
    return named | dict(zip(PAIR_NAMES, pairs, strict=False))


def _of_a_column(result: Result, column: str) -> Iterator[tuple[object, Drawing]]:
    """Yield the column's drawings, each with a key. A map has the same key for both of its columns."""
    interpretation = result.interpretation
    place = interpretation.map_of(column)
    if place:
        title = shortened(" with ".join(place.columns), 0.8 * INNER)
        yield place.columns, lambda result: place_map(place, result.evidence.model, title)
        return
    if column in interpretation.words:
        yield (column, "words"), partial(strongest_words, interpretation.words[column])
    for effect in interpretation.effects_of(column):
        yield effect.names, drawing_of(effect)


def drawing_of(effect: Effect) -> Drawing:
    """Return the drawing of a curve, a level table or a pair."""
    return partial(_draw, effect)


def _draw(effect: Effect, result: Result) -> Canvas:
    """Draw an effect in the form that suits it, and add its caveats to the caption."""
    model = result.evidence.model
    is_fitted = any(effect is each for each in model.predictor.fitted_effects)
    if effect.std_errors is not None and not is_fitted:
        # A jackknife over a few folds is itself uncertain, and Student's t allows for that.
        degrees_of_freedom = min(len(result.evidence.folds), MOST_FOLDS) - 1
        widening = stdtrit(degrees_of_freedom, 0.975) / 1.96
        effect = replace(effect, std_errors=np.nan_to_num(effect.std_errors * widening))
    if is_code(effect, model):
        canvas = strongest_levels(effect, result)
    elif len(effect.axes) == 2:
        canvas = _pair(effect, result.evidence)
    else:
        canvas = (_levels if effect.axes[0].shape == "levels" else _curve)(effect, model)
    names = effect.names
    if len(effect.values) > 1:
        canvas.caption += " Divide one class's factor by another's to get the odds ratio between the two."
    pairs = pairs_with(model, effect.axes[0]) if len(names) == 1 else []
    if pairs:
        canvas.caption += f" The plot leaves out the column's {counted(len(pairs), 'pair')} (interactions)."
    others = [
        name for each in overlapping_sets(result) if names[0] in each for name in each if name not in names
    ]
    if others:
        canvas.caption += f" {UNSTABLE} Its effect cannot be separated from that of {listing(others, 3)}."
    return canvas


def _title(effect: Effect, model: Model) -> str:
    is_elapsed_time = len(effect.axes) == 1 and effect.names[0] in model.features.dates
    return shortened(" with ".join(effect.names) + (": elapsed time" if is_elapsed_time else ""), 0.8 * INNER)


def _values_and_bands(effect: Effect, model: Model) -> np.ndarray:
    """Return the effect's values and the lower and upper ends of their 95% bands, as they are shown.

    The result has shape (3, n_scores, n_nodes).
    """
    return scales.as_shown(
        effect.values + np.multiply.outer([0, -1.96, 1.96], np.asarray(effect.std_errors)), model
    )


def _scores_to_draw(effect: Effect, model: Model, canvas: Canvas) -> list[int]:
    """Return the indices of the scores to draw.

    Beyond two classes, they are those that the effect moves most, and their legend is drawn on the canvas.
    """
    if len(effect.values) == 1:
        return [0]
    strongest_first = np.argsort(-np.square(effect.values) @ np.asarray(effect.shares))
    scores = sorted(strongest_first[:MOST_SERIES].tolist())
    if len(scores) < len(effect.values):
        canvas.caption += f" The {len(scores)} most affected of {len(effect.values)} classes are shown."
    mark: Literal["dot", "line"] = "dot" if effect.axes[0].shape == "levels" else "line"
    canvas.legend([(model.features.classes[score], Pen.nth(score), mark) for score in scores])
    return scores


def _curve(effect: Effect, model: Model) -> Canvas:
    """Draw a numeric column's curve, with its band, the rows' distribution and any trend beyond its end."""
    [axis] = effect.axes
    shares = np.asarray(effect.shares)
    marks = _values_and_bands(effect, model)
    knots = axis.knots
    name = axis.name
    single = len(effect.values) == 1
    band = ", with a 95% band" if single else ""
    caption = f"The effect is relative to the average row{band}. Grey bars show where the rows lie."
    shown = np.arange(len(knots))
    trend = trend_in_words(effect, model)
    places = np.array(knots, dtype=float)
    shortened_ends = {}
    for end, inner in _long_tails(effect) if not trend else ():
        reached = knot_names(axis, model)[end]
        if _runs_straight(effect, end, inner):
            shown = shown[shown != end]
            caption += f" The line continues straight to {reached}, which only a few rows reach."
        else:
            places[end] = knots[inner] + (end - inner) * SHORTENED_TAIL * (knots[-2] - knots[1])
            shortened_ends[end] = reached
            caption += f" The axis is compressed towards {reached}, which only a few rows reach."
    if shares[-1] and single:
        blank = value_in_words(effect.values[0, -1], model)
        missing = "a blank or a code" if axis.name in model.features.missing_codes else "a blank"
        caption += f" The effect of {missing} ({percent(shares[-1])} of rows) is {blank}."
    xs = places[shown]
    at = shown
    if axis.shape == "steps":
        xs = np.append(xs, xs[-1] + (np.ptp(xs) or 1) / len(xs)).repeat(2)[1:-1]
        at = shown.repeat(2)
    if trend:
        caption += f" {trend} The dashed line shows this."
    elif name in (*model.features.dates, model.features.time):
        caption += " No trend is carried forward: after its end the curve stays level."
    canvas = Canvas(_title(effect, model), caption)
    scores = _scores_to_draw(effect, model, canvas)
    ahead = np.array([0, EXTRAPOLATED_SHARE * np.ptp(knots)]) if trend else np.empty(0)
    slopes = np.zeros(len(effect.values)) if effect.trend is None else effect.trend
    carried = scales.as_shown(effect.values[:, [-2]] + np.outer(slopes, ahead), model)
    up = scales.of_effects(model, marks[: 3 if single else 1, scores][:, :, at], carried[scores])
    across = _horizontal_scale(axis, model, np.append(xs, knots[-1] + ahead))
    plane = Plane(canvas, _with_ends(across, places, shortened_ends), up, 170)
    for end in shortened_ends:
        plane.upright(places[1 if end == 0 else -2])
    if single:
        plane.area(np.r_[xs, xs[::-1]], np.r_[marks[1, 0, at], marks[2, 0, at[::-1]]], blend(BLUE, 0.16))
    for x, share in zip(plane.x(places[shown]), shares[shown] / (shares[shown].max() or 1), strict=True):
        canvas.box(x - 1, plane.base - 14 * share, 2, 14 * share, GREY)
    plane.level(float(multiplies(model)))
    for score in scores:
        plane.line(xs, marks[0, score, at], Pen.nth(score))
        plane.line(knots[-1] + ahead, carried[score], Pen(ORANGE if single else Pen.nth(score).colour, "5 4"))
    return canvas


def _long_tails(effect: Effect) -> Iterator[tuple[int, int]]:
    """Yield each end knot that few rows reach and that lies far from the rest, with its neighbour."""
    [axis] = effect.axes
    knots = axis.knots
    if len(knots) <= 4 or axis.term.cycle:
        return
    for end, inner in ((0, 1), (len(knots) - 1, len(knots) - 2)):
        is_far = abs(knots[end] - knots[inner]) > LONG_TAIL * (knots[-2] - knots[1])
        if is_far and np.asarray(effect.shares)[end] < 0.005:
            yield end, inner


def _runs_straight(effect: Effect, end: int, inner: int) -> bool:
    """Return whether a tail only carries on a curve that is a straight line."""
    knots = effect.axes[0].knots
    values = effect.values[:, :-1]
    slopes = (values[:, -2] - values[:, 1]) / (knots[-2] - knots[1])
    strays = np.abs(values - values[:, [inner]] - np.outer(slopes, knots - knots[inner]))
    judged = [*range(1, len(knots) - 1), end]
    return bool(strays[:, judged].max() <= STRAIGHT * np.ptp(values[:, 1:-1]))


def _with_ends(scale: scales.Scale, places: np.ndarray, ends: dict[int, str]) -> scales.Scale:
    """Return the scale without the ticks along each shortened tail, and with a label at the tail's end."""
    if not ends:
        return scale
    low = places[1] if 0 in ends else -np.inf
    high = places[-2] if len(places) - 1 in ends else np.inf
    ticks = [(at, label) for at, label in scale.ticks if low <= at <= high]
    room = 0.08 * (scale.high - scale.low)  # For half of the label.
    ticks += [(float(places[end]), label) for end, label in ends.items()]
    return replace(
        scale,
        ticks=sorted(ticks),
        low=scale.low - room * np.isfinite(low),
        high=scale.high + room * np.isfinite(high),
    )


def _horizontal_scale(axis: TermAxis, model: Model, values: np.ndarray) -> scales.Scale:
    """Return the horizontal scale for a curve."""
    if axis.term.cycle == "time of day":
        return scales.hours("Time of day")
    if axis.term.cycle == "time of year":
        return scales.months("Time of year")
    return scales.days(axis.name, values) if is_date(axis, model) else scales.linear(axis.name, values)


def _levels(effect: Effect, model: Model) -> Canvas:
    """Draw the effects of a category's highest, lowest and commonest levels."""
    names = knot_names(effect.axes[0], model)
    shares = np.asarray(effect.shares)
    marks = _values_and_bands(effect, model)
    by_size = np.argsort(-shares[:-1], kind="stable").tolist()
    # The highest and the lowest level are always shown, however few rows they have.
    values = effect.values[leading_score(effect), :-1]
    ranked = dict.fromkeys([int(values.argmax()), int(values.argmin()), *by_size])
    count = rows_that_fit([names[k] for k in ranked], MOST_LEVELS)
    common = np.array(sorted([*ranked][:count], key=by_size.index))
    single = len(effect.values) == 1
    order = common[np.argsort(-effect.values[leading_score(effect), common], kind="stable")]
    if effect.axes[0].term.cycle:
        order = np.sort(order)
    caption = ""
    if len(order) < len(names):
        caption += f"{len(order)} of {len(names)} levels: the highest, the lowest and the commonest. "
    intervals = ", with 95% intervals" if single else ""
    caption += f"Effects are relative to the average row{intervals}. "
    caption += "Brackets give each level's share of the rows."
    canvas = Canvas(_title(effect, model), caption)
    scores = _scores_to_draw(effect, model, canvas)
    labels = [f"{names[k]} ({percent(shares[k])})" for k in order]
    scale = scales.of_effects(model, marks[: 3 if single else 1, scores][:, :, order])
    rows = RowChart(canvas, scale, labels, float(multiplies(model)))
    for level, y in zip(order, rows.ys, strict=True):
        if single:
            canvas.line(rows.x(marks[1:, 0, level]), y)
        for score in scores:
            canvas.dots(rows.x(marks[0, score, level]), y, Pen.nth(score))
    return canvas


def _pair(effect: Effect, evidence: Evidence) -> Canvas:
    """Return a pair's grid, without the cells in which no row lies."""
    model = evidence.model
    is_fine = [
        axis.shape != "levels" and (axis.term.cycle or len(axis.knots) > MOST_LEVELS) for axis in effect.axes
    ]
    if any(is_fine):
        return heat_map(effect, node_shares(evidence, effect), model, _title(effect, model))
    score = leading_score(effect)
    has_rows = rows_near(evidence, effect) > 0
    values = np.where(has_rows, effect.values[score], np.nan)[:-1, :-1]
    down, across = effect.axes
    if (across.shape == "levels", across.size) > (down.shape == "levels", down.size):
        values = values.T
        down, across = across, down
    caption = pair_caption(model, score, down, across)
    names = knot_names(down, model), knot_names(across, model)

    # Long names put a grid's columns in further blocks, which together can be taller than a sheet of paper.
    for most in range(MOST_LEVELS, 1, -1):
        canvas = Canvas(_title(effect, model), caption)
        _strongest_cells(canvas, values, *names, most, model)
        if canvas.bottom <= TALLEST_PAIR:
            break
        if across.shape != "levels":  # A curve with knots left out would mislead.
            return heat_map(effect, node_shares(evidence, effect), model, _title(effect, model))
    return canvas


def _strongest_cells(
    canvas: Canvas, values: np.ndarray, labels: list[str], headings: list[str], most: int, model: Model
) -> None:
    """Draw the `most` strongest rows and columns of `values`, whose shape is (n_labels, n_headings)."""
    sizes = np.nan_to_num(np.abs(values))
    rows, columns = (np.sort(np.argsort(-sizes.max(axis=axis), kind="stable")[:most]) for axis in (1, 0))
    canvas.caption += f" The {most} levels that matter most are shown." if max(values.shape) > most else ""
    shown = values[np.ix_(rows, columns)]
    canvas.caption += " Empty cells have no rows." if np.isnan(shown).any() else ""
    grid(
        canvas,
        [labels[k] for k in rows],
        [shortened(headings[k], 90) for k in columns],
        [["" if np.isnan(value) else value_in_words(value, model) for value in row] for row in shown],
        shown / (sizes.max() or 1),
    )
