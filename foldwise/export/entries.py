"""A model as table entries to look up and add: a base, and one entry for each column or pair of columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import singledispatch
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from foldwise.core.data.features import spelling
from foldwise.core.errors import InputError
from foldwise.core.evidence.effects import as_dates, is_date
from foldwise.core.models.effects import Effect, TermAxis
from foldwise.core.models.model import Model
from foldwise.core.models.predictors import Additive, Predictor
from foldwise.core.preprocessing.expressions import WEEKDAYS, Lookup, WordSum
from foldwise.core.preprocessing.steps.dates import Dates
from foldwise.core.preprocessing.steps.numbers import Numbers

Kind = Literal["base", "per unit", "fill", "knot", "from", "trend", "level", "blank", "code", "other", "word"]


class EntryKey(NamedTuple):
    """The values of a column to which an entry applies, such as one level, one knot or the blanks."""

    column: str | None
    kind: Kind
    level: str | None = None  # It may also hold a word, a missing-value code, or `at` written as a date.
    at: float | None = None


@dataclass(frozen=True)
class Entry:
    """One row of an exported table: where it applies, and what it adds to the scores."""

    places: tuple[EntryKey, ...]
    effects: np.ndarray  # Shape (n_scores,), on the scale of the link.


def entries(model: Model) -> list[Entry]:
    """Return the model's entries, with the base first.

    The effect of each category's base level is moved into the base, so that level's own entry is zero.
    """
    if not isinstance(model.predictor, Additive) and model.predictor.weights_by_term() is None:
        raise InputError(
            f"A {model.spec.name} model cannot be written as tables. Export it as .sql, or train "
            "`--model additive`."
        )
    _refuse_unknown_terms(model)
    base, *column_entries = _entries(model.predictor, model)
    level_entries = [
        each for each in column_entries if len(each.places) == 1 and each.places[0].column in model.levels
    ]
    base_level_effects = {each.places[0].column: each.effects for each in reversed(level_entries)}
    for k, each in enumerate(column_entries):
        if len(each.places) == 1:
            column_entries[k] = Entry(
                each.places, each.effects - base_level_effects.get(each.places[0].column, 0)
            )
    return [Entry(base.places, base.effects + sum(base_level_effects.values())), *column_entries]


def _refuse_unknown_terms(model: Model) -> None:
    for term in model.terms:
        is_known = term.step in (Numbers.name, Dates.name) or isinstance(term.expression, WordSum)
        if term.is_derived and not is_known:
            raise InputError(
                f"The term {term.name!r} of the step {term.step!r} cannot be written as a table. "
                "Export the model as .sql."
            )


def level_place(column: str, level: str) -> EntryKey:
    """Return the place of a level. The empty level stands for a blank."""
    return EntryKey(column, "level", level) if level else EntryKey(column, "blank")


@singledispatch
def _entries(predictor: Predictor, model: Model) -> Iterator[Entry]:
    """Yield the entries of a predictor whose scores are linear in its terms."""
    encoding = model.encoding
    design_weights = predictor.weights_by_term()
    assert design_weights is not None
    intercept, *slopes = encoding.to_own_units() @ design_weights
    yield Entry((EntryKey(None, "base"),), intercept)
    weighted = list(zip(encoding.terms, slopes, strict=True))
    flags = {(term.columns[0], term.level): weights for term, weights in weighted if term.kind != "number"}
    numbers = [(term, weights) for term, weights in weighted if term.kind == "number"]
    no_effect = np.zeros_like(intercept)
    for (term, weights), power in zip(numbers, encoding.powers, strict=True):
        yield Entry((EntryKey(term.name, "per unit"),), weights)
        if len(power) > 1:
            continue
        [column] = term.columns
        fill = float(encoding.mean[power[0]])
        # The entry for a code has it as its level, and that for a blank has none.
        for code in (None, *map(spelling, model.features.missing_codes.get(column, ()))):
            of_flag = flags.get((column, code), no_effect)
            if encoding.basis.degree == 1:
                yield Entry((EntryKey(column, "code" if code else "blank", code),), fill * weights + of_flag)
            else:
                yield Entry((EntryKey(term.name, "fill", code, fill),), of_flag)
    for category in encoding.categories:
        column = category.column
        # The reference level has no term. Levels that were not kept have one only if they are pooled.
        effects = {level: flags.get((column, level), no_effect) for level in category.kept}
        if category.shares:
            effects |= dict.fromkeys(category.rare, effects[category.stand_in])
        yield from (Entry((level_place(column, level),), effect) for level, effect in effects.items())
        of_others = flags.get((column, None), no_effect)
        if category.shares:
            of_others = np.array(category.shares) @ np.array([effects[level] for level in category.kept])
        yield Entry((EntryKey(column, "other"),), of_others)


@_entries.register
def _additive_entries(predictor: Additive, model: Model) -> Iterator[Entry]:
    word_means = sum(np.array([term.centre for term in effect.terms]) for effect in predictor.words)
    yield Entry((EntryKey(None, "base"),), predictor.intercept - word_means)
    for effect in predictor.effects:
        yield from _effect_entries(effect, model)
    for text in predictor.words:
        name = f"{text.columns[0]}: words"
        for word, weights in zip(text.words, text.weights.T, strict=True):
            yield Entry((EntryKey(name, "word", word),), weights)


def _effect_entries(effect: Effect, model: Model) -> Iterator[Entry]:
    """Yield an entry for each cell of the effect's table, and one for its trend if it has one."""
    values = effect.values_with_fills()
    for cell in product(*(_nodes_by_place(axis, model).items() for axis in effect.axes)):
        places, nodes = zip(*cell, strict=True)
        yield Entry(places, values[:, *nodes])
    if effect.trend is not None:
        [axis] = effect.axes
        *_, last_knot, _blank = _nodes_by_place(axis, model)
        yield Entry((last_knot._replace(kind="trend"),), effect.trend)


def _nodes_by_place(axis: TermAxis, model: Model) -> dict[EntryKey, int]:
    """Return the index of each place along the axis, with a category's base level first."""
    name = axis.name
    expression = axis.term.expression
    if isinstance(expression, Lookup):
        nodes = {level_place(name, level): node for node, level in enumerate(expression.levels)}
        nodes[EntryKey(name, "other")] = len(expression.levels)
        base_level = level_place(name, model.encoding.category(name).kept[0])
        return {base_level: nodes[base_level]} | nodes
    if axis.term.cycle == "weekday":
        places = [EntryKey(name, "level", day) for day in WEEKDAYS]
    else:
        kind: Kind = "knot" if axis.shape == "lines" else "from"
        knots = zip(_knot_labels(axis, model), axis.knots.tolist(), strict=True)
        places = [EntryKey(name, kind, label, at) for label, at in knots]
    return {place: node for node, place in enumerate([*places, EntryKey(name, "blank")])}


def _knot_labels(axis: TermAxis, model: Model) -> Sequence[str | None]:
    return as_dates(axis.knots) if is_date(axis, model) else [None] * len(axis.knots)
