"""A model's curves, tables and pairs in the columns' own terms."""

from typing import Any

import numpy as np

from foldwise.core.data.features import as_dates
from foldwise.core.models.effects import Axis, Effect
from foldwise.core.models.model import Model
from foldwise.core.models.predictors import Additive


def strongest(predictor: Additive) -> list[Effect]:
    return sorted(predictor.effects, key=lambda effect: -effect.spread)


def level_names(axis: Axis, model: Model) -> list[str]:
    name = axis.name(model.features)
    terms = (term.name for term in model.encoding.terms if term.kind == "level" and term.columns == (name,))
    # A level called `blank` or `other` has a twin, whose term ends in a prime.
    names = ["".join(term[len(name) + 1 :].rsplit("]", 1)) for term in terms]
    baseline = model.features.levels[name][model.encoding.categories[axis.column].kept[0]]
    return [baseline or "blank"] * model.encoding.basis.drop_first + names


def is_date(axis: Axis, model: Model) -> bool:
    name = axis.name(model.features)
    return any(column.name == name and column.kind == "date" for column in model.inputs)


def has_last_node(axis: Axis, model: Model) -> bool:
    """A number's blanks are scored as its mean, unless training saw enough of them."""
    return axis.shape == "levels" or axis.column in model.encoding.blanks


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
        return {"columns": effect.names(model.features), "axes": axes, **values}
    errors = by_score(effect.std_errors[shown], model)
    return {**axes[0], **values, "std_errors": errors, "shares": effect.shares[shown[1]]}


def _points(axis: Axis, model: Model) -> dict[str, Any]:
    """None stands for a blank number, or for a level that has no entry."""
    points: list[Any] = axis.knots.tolist()
    if axis.shape == "levels":
        points = level_names(axis, model)
    elif is_date(axis, model):
        points = as_dates(axis.knots)
    return {"shape": axis.shape, "points": points + [None] * has_last_node(axis, model)}
