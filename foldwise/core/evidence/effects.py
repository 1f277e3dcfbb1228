"""A model's curves, tables and pairs in the columns' own terms."""

from typing import Any

import numpy as np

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
    names = [level or "blank" for level in levels] + ["other"] * is_pooled
    for twin in ("blank", "other"):
        for place in [place for place, name in enumerate(names) if name == twin][1:]:
            names[place] += "'"
    return names


def is_date(axis: TermAxis, model: Model) -> bool:
    dates = {column.name for column in model.inputs if column.kind == "date"}
    return axis.term.is_whole_column and axis.name in dates


def by_score(values: np.ndarray, model: Model) -> Any:
    """The one score's values or, for more than two classes, those of each class."""
    return values[0] if len(values) == 1 else dict(zip(model.features.classes, values, strict=True))


def describe(effect: Effect, model: Model) -> dict[str, Any]:
    """For the result's JSON. A list of values runs over an axis's `points`."""
    axes = [_points(axis, model) for axis in effect.axes]
    shown = (slice(None), *(slice(len(axis["points"])) for axis in axes))
    values = {"values": by_score(effect.values[shown], model), "spread": effect.spread}
    if model.family.log_link:
        values["relativities"] = np.exp(effect.values[shown][0])
    if effect.shares is None or effect.std_errors is None:
        return {"columns": effect.names, "axes": axes, **values}
    errors = by_score(effect.std_errors[shown], model)
    return {**axes[0], **values, "std_errors": errors, "shares": effect.shares[shown[1]]}


def _points(axis: TermAxis, model: Model) -> dict[str, Any]:
    """None stands for a blank number, or for a level that has no entry."""
    points: list[Any] = axis.knots.tolist()
    if axis.shape == "levels":
        points = level_names(axis, model)
    elif is_date(axis, model):
        points = as_dates(axis.knots)
    return {"shape": axis.shape, "points": points + [None] * axis.uses_last_node}
