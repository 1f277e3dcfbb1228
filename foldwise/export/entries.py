"""A model as entries to look up and add: a base, and then one for each column or pair of columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import singledispatch
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from foldwise.core.errors import InputError
from foldwise.core.evidence.effects import as_dates, is_date
from foldwise.core.models.effects import TermAxis, interpolate
from foldwise.core.models.model import Model
from foldwise.core.models.predictors import Additive, Predictor
from foldwise.core.preprocessing.steps.levels import Category
from foldwise.core.preprocessing.steps.numbers import Numbers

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
    for term in model.terms:
        if term.is_derived and term.step != Numbers.name:
            raise InputError(
                f"The term {term.name!r} of the step {term.step!r} cannot be written as a table. "
                "Export the model as .sql."
            )
    base, *found = _entries(model.predictor, model)
    of_levels = [each for each in found if len(each.places) == 1 and each.places[0].column in model.levels]
    shifts = {each.places[0].column: each.effects for each in reversed(of_levels)}
    for k, each in enumerate(found):
        if len(each.places) == 1:
            found[k] = Entry(each.places, each.effects - shifts.get(each.places[0].column, 0))
    return [Entry(base.places, base.effects + sum(shifts.values())), *found]


def level_place(column: str, level: str) -> Place:
    return Place(column, "level", level) if level else Place(column, "blank")


def _level_places(category: Category) -> list[Place]:
    return [
        *(level_place(category.column, level) for level in category.kept),
        Place(category.column, "other"),
    ]


@singledispatch
def _entries(predictor: Predictor, model: Model) -> Iterator[Entry]:
    """Yield the entries of a predictor whose scores are linear in its terms."""
    encoding = model.encoding
    design_weights = predictor.weights_by_term()
    if design_weights is None:
        raise InputError(
            f"A {model.spec.name} model is no sum of tables. Export it as .sql, or train `--model additive`."
        )
    intercept, *slopes = encoding.to_own_units() @ design_weights
    yield Entry((Place(None, "base"),), intercept)
    weighted = list(zip(encoding.terms, slopes, strict=True))
    blanks = {term.columns[0]: weights for term, weights in weighted if term.kind == "blank"}
    levels = {(term.columns[0], term.level): weights for term, weights in weighted if term.kind == "level"}
    numbers = [(term, weights) for term, weights in weighted if term.kind == "number"]
    nothing = np.zeros_like(intercept)
    for (term, weights), power in zip(numbers, encoding.powers, strict=True):
        yield Entry((Place(term.name, "per unit"),), weights)
        if len(power) > 1:
            continue
        [column] = term.columns
        fill = float(encoding.mean[power[0]])
        if encoding.basis.degree == 1:
            yield Entry((Place(column, "blank"),), fill * weights + blanks.get(column, nothing))
        else:
            yield Entry((Place(term.name, "fill", at=fill),), blanks.get(column, nothing))
    for category in encoding.categories:
        # A baseline has no term, and neither have the other levels unless they are pooled.
        for place, level in zip(_level_places(category), [*category.kept, None], strict=True):
            yield Entry((place,), levels.get((category.column, level), nothing))


@_entries.register
def _of_additive(predictor: Additive, model: Model) -> Iterator[Entry]:
    yield Entry((Place(None, "base"),), predictor.intercept)
    for effect in predictor.effects:
        for cell in product(*(_along(axis, model) for axis in effect.axes)):
            values = effect.values
            for _, nodes in reversed(cell):
                values = values @ nodes
            yield Entry(tuple(place for place, _ in cell), values)


def _along(axis: TermAxis, model: Model) -> list[tuple[Place, np.ndarray]]:
    """Return each place on the axis, with its weight at each node."""
    name = axis.name
    nodes = np.eye(axis.size)
    if axis.shape == "levels":
        return list(zip(_level_places(model.encoding.category(name)), nodes, strict=False))
    if axis.blank is None:
        nodes[-1] = interpolate(np.eye(axis.size), axis.place(np.array([axis.term.mean])))[:, 0]
    kind: Kind = "knot" if axis.shape == "lines" else "from"
    days = as_dates(axis.knots) if is_date(axis, model) else [None] * len(axis.knots)
    places = [Place(name, kind, day, at) for day, at in zip(days, axis.knots.tolist(), strict=True)]
    return list(zip([*places, Place(name, "blank")], nodes, strict=True))
