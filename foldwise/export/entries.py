"""A model as entries to look up and add: a base, and then one for each column or pair of columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from foldwise.core.evidence.effects import as_dates, is_date
from foldwise.core.models.effects import Axis, interpolate
from foldwise.core.models.model import Model
from foldwise.core.models.predictors import Additive
from foldwise.core.preprocessing.steps.levels import Levels
from foldwise.export.weights import Weighted, weights_of

Kind = Literal["base", "per unit", "fill", "knot", "from", "level", "blank", "other"]


class Place(NamedTuple):
    """The cells of a column that an entry is for."""

    column: str | None
    kind: Kind
    level: str | None = None  # Of a date, the day that `at` counts.
    at: float | None = None


@dataclass(frozen=True)
class Entry:
    places: tuple[Place, ...]
    effects: np.ndarray  # On the scale of the link, for each score.


def entries(model: Model) -> list[Entry]:
    """The base comes first, and holds the effect of each category's base level, whose own is then zero."""
    predictor = model.predictor
    assert isinstance(predictor, Additive | Weighted)
    base, *found = (
        _of_additive(predictor, model) if isinstance(predictor, Additive) else _of_weights(predictor, model)
    )
    of_levels = [each for each in found if len(each.places) == 1 and each.places[0].column in model.levels]
    shifts = {each.places[0].column: each.effects for each in reversed(of_levels)}
    for k, each in enumerate(found):
        if len(each.places) == 1:
            found[k] = Entry(each.places, each.effects - shifts.get(each.places[0].column, 0))
    return [Entry(base.places, base.effects + sum(shifts.values())), *found]


def _level_places(name: str, kept: list[str]) -> list[Place]:
    return [
        *(Place(name, "level", level) if level else Place(name, "blank") for level in kept),
        Place(name, "other"),
    ]


def _of_weights(predictor: Weighted, model: Model) -> Iterator[Entry]:
    encoding, count = model.encoding, len(model.encoding.powers)
    intercept, *weights = encoding.to_own_units() @ weights_of(predictor)
    yield Entry((Place(None, "base"),), intercept)
    flags, nothing = iter(weights[count:]), np.zeros_like(intercept)
    blanks = {j: next(flags) for j in encoding.blanks}
    for j, term in enumerate(encoding.terms[:count]):
        yield Entry((Place(term.name, "per unit"),), weights[j])
        if j < len(encoding.mean):
            name, fill, extra = term.columns[0], float(encoding.mean[j]), blanks.get(j, nothing)
            if encoding.basis.degree == 1:
                yield Entry((Place(name, "blank"),), fill * weights[j] + extra)
            else:
                yield Entry((Place(term.name, "fill", at=fill),), extra)
    for name, kept, pooled in encoding.step(Levels).kept_levels():
        effects = [nothing if k < encoding.basis.drop_first else next(flags) for k in range(len(kept))]
        effects.append(next(flags) if pooled else nothing)
        for place, each in zip(_level_places(name, kept), effects, strict=True):
            yield Entry((place,), each)


def _of_additive(predictor: Additive, model: Model) -> Iterator[Entry]:
    yield Entry((Place(None, "base"),), predictor.intercept)
    for effect in predictor.effects:
        for cell in product(*(_along(axis, model) for axis in effect.axes)):
            values = effect.values
            for _, nodes in reversed(cell):
                values = values @ nodes
            yield Entry(tuple(place for place, _ in cell), values)


def _along(axis: Axis, model: Model) -> list[tuple[Place, np.ndarray]]:
    """Each place on the axis, with its weight at each node."""
    name, nodes = axis.name(model.features), np.eye(axis.size)
    if axis.shape == "levels":
        _, kept, _ = list(model.encoding.step(Levels).kept_levels())[axis.column]
        return list(zip(_level_places(name, kept), nodes, strict=False))
    if axis.column not in model.encoding.blanks:
        nodes[-1] = interpolate(np.eye(axis.size), axis.place(model.encoding.mean[[axis.column]]))[:, 0]
    kind: Kind = "knot" if axis.shape == "lines" else "from"
    days = as_dates(axis.knots) if is_date(axis, model) else [None] * len(axis.knots)
    places = [Place(name, kind, day, at) for day, at in zip(days, axis.knots.tolist(), strict=True)]
    return list(zip([*places, Place(name, "blank")], nodes, strict=True))
