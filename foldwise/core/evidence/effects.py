"""A model's curves, tables and pairs in the columns' own terms."""

from typing import Any

import numpy as np

from foldwise.core.data.column_uses import MOST_LEVELS
from foldwise.core.data.features import as_dates
from foldwise.core.models.effects import Effect, TermAxis
from foldwise.core.models.model import Model
from foldwise.core.preprocessing.expressions import WEEKDAYS, Lookup


def level_names(axis: TermAxis, model: Model) -> list[str]:
    """Return the name of each node along a category. A second `blank` or `other` gets an apostrophe."""
    if not isinstance(axis.term.expression, Lookup):
        return list(WEEKDAYS)
    levels = axis.term.expression.levels
    is_pooled = len(axis.knots) > len(levels)
    names = [level or "blank" for level in levels]
    if is_pooled:
        names.append("other")
    for twin in ("blank", "other"):
        for place in [place for place, name in enumerate(names) if name == twin][1:]:
            names[place] += "'"
    return names


def is_date(axis: TermAxis, model: Model) -> bool:
    """Return whether the axis runs along a date column itself, rather than along a part of it."""
    dates = {column.name for column in model.inputs if column.kind == "date"}
    return axis.term.is_whole_column and axis.name in dates


def count_levels(axis: TermAxis, model: Model) -> int:
    """Return how many levels the axis's column has in training, or 0 if it is no category."""
    is_category = isinstance(axis.term.expression, Lookup)
    return len(model.features.levels[axis.term.columns[0]]) if is_category else 0


def is_code(effect: Effect, model: Model) -> bool:
    """Return whether the effect is that of a code, whose levels are too many to list."""
    has_every_level = model.spec.any_column and len(effect.axes) == 1
    return has_every_level and count_levels(effect.axes[0], model) > MOST_LEVELS


def pairs_of(model: Model) -> list[Effect]:
    """Return the additive model's pairs, the strongest first. A place is shown as a map instead."""
    places = [{*place} for place in model.features.places]
    pairs = (each for each in model.predictor.fitted_effects if len(each.axes) > 1)
    return [each for each in pairs if {*each.columns} not in places]


def strongest(values: np.ndarray, most: int) -> np.ndarray:
    """Return the positions of the highest and the lowest of (n_scores, n) values, from the highest down.

    Beyond two classes they are those that most favour any class.
    """
    order = np.argsort(-values.max(axis=0), kind="stable")
    if len(values) > 1 or len(order) <= most:
        return order[:most]
    return np.concatenate([order[: most - most // 2], order[len(order) - most // 2 :]])


def level_rows(effect: Effect, rows_used: int) -> np.ndarray:
    """Return how many training rows hold each level."""
    return np.rint(np.asarray(effect.shares) * rows_used).astype(int)


def by_score(values: np.ndarray, model: Model) -> Any:
    """Return the only score's values or, for more than two classes, a dict of each class's values.

    The first dimension of `values` is the scores.
    """
    return values[0] if len(values) == 1 else dict(zip(model.features.classes, values, strict=True))


def describe(effect: Effect, model: Model) -> dict[str, Any]:
    """Return the effect as the result's JSON holds it. Each list of values runs over an axis's `points`."""
    axes = [_points(axis, model) for axis in effect.axes]
    shown = (slice(None), *(slice(len(axis["points"])) for axis in axes))
    values = {"values": by_score(effect.values[shown], model), "spread": effect.spread}
    if model.family.log_link:
        values["relativities"] = np.exp(effect.values[shown][0])
    if effect.shares is None or effect.std_errors is None:
        return {"columns": effect.names, "axes": axes, **values}
    errors = by_score(effect.std_errors[shown], model)
    shares = effect.shares[shown[1]]
    described = {"columns": effect.columns, **axes[0], **values, "std_errors": errors, "shares": shares}
    if effect.trend is not None and effect.trend.any():
        described["trend"] = by_score(effect.trend, model)
    return described


def describe_code(effect: Effect, model: Model, rows_used: int) -> dict[str, Any]:
    """Return what `describe` does, but only for a code's strongest levels, and with their row counts."""
    [axis] = effect.axes
    chosen = strongest(effect.values[:, :-1], MOST_LEVELS)
    names = level_names(axis, model)
    described = {
        "columns": effect.columns,
        "shape": axis.shape,
        "points": [names[level] for level in chosen],
        "values": by_score(effect.values[:, chosen], model),
        "spread": effect.spread,
        "std_errors": by_score(np.asarray(effect.std_errors)[:, chosen], model),
        "shares": np.asarray(effect.shares)[chosen],
        "rows": level_rows(effect, rows_used)[chosen],
        "left_out": count_levels(axis, model) - len(chosen),
    }
    if model.family.log_link:
        described["relativities"] = np.exp(effect.values[0, chosen])
    return described


def _points(axis: TermAxis, model: Model) -> dict[str, Any]:
    """Return the axis's shape and points. None stands for a blank number, or a level that has no entry."""
    points: list[Any] = axis.knots.tolist()
    if axis.shape == "levels":
        points = level_names(axis, model)
    elif is_date(axis, model):
        points = as_dates(axis.knots)
    described = {"shape": axis.shape, "points": [*points, None] if axis.uses_last_node else points}
    return described | ({"part": axis.term.cycle} if axis.term.cycle else {})
