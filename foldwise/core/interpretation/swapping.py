"""What a model would say of some rows if one column held other values."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from foldwise.core.data.features import Rows
from foldwise.core.models.effects import interpolate
from foldwise.core.models.model import Model
from foldwise.core.models.predictors import Additive, Linear, Logit, from_scores

TINY = 1e-300


def is_a_sum_of_columns(model: Model) -> bool:
    return isinstance(model.predictor, Linear | Logit) and model.encoding.basis.degree == 1


def has_closed_form(model: Model) -> bool:
    """Whether `swapped` costs about two predictions a row, and not one for each column."""
    return is_a_sum_of_columns(model) or isinstance(model.predictor, Additive)


def outputs(model: Model, rows: Rows) -> np.ndarray:
    """The predictor's, and so without any exposure."""
    parts = rows.parts(model.rows_per_step)
    return np.concatenate([model.predictor.output(model.encoding.apply(part)) for part in parts])


def as_scores(output: np.ndarray, least: float = TINY) -> np.ndarray:
    """On the scale of the link: one row, or beyond two classes a row for each, centred."""
    if output.ndim == 1:
        return output[None]
    logs = np.log(np.maximum(output.T, least))
    return logs[1:] - logs[:1] if len(logs) == 2 else logs - logs.mean(axis=0)


def with_column(rows: Rows, j: int, values: np.ndarray) -> Rows:
    """`j` counts the numbers and then the categories, as `Features.columns` does."""
    name, place = ("numbers", j) if j < rows.numbers.shape[1] else ("codes", j - rows.numbers.shape[1])
    changed = np.array(getattr(rows, name), order="F")
    changed[:, place] = values
    return replace(rows, **{name: changed})


def column_of(rows: Rows, j: int) -> np.ndarray:
    return rows.numbers[:, j] if j < rows.numbers.shape[1] else rows.codes[:, j - rows.numbers.shape[1]]


def column_parts(model: Model, rows: Rows) -> Iterator[np.ndarray]:
    """Of a sum of columns: what each adds to each score of each row. The first class's score is 0."""
    assert isinstance(model.predictor, Linear | Logit)
    X, weights = model.encoding.apply(rows), model.predictor.weights[1:]
    terms: dict[str, list[int]] = {name: [] for name in model.features.columns}
    for place, term in enumerate(model.encoding.terms):
        terms[term.columns[0]].append(place)
    for own in terms.values():
        part = weights[own].T @ X[:, own].T
        yield part if len(part) == 1 else np.vstack([np.zeros(len(X)), part])


def swapped(model: Model, rows: Rows, donors: Rows) -> Iterator[np.ndarray]:
    """For each column, the output when it alone takes its values from the donors, row by row."""
    predictor, has_classes = model.predictor, model.task.has_classes
    if is_a_sum_of_columns(model):
        scores = as_scores(outputs(model, rows))
        for own, other in zip(column_parts(model, rows), column_parts(model, donors), strict=True):
            yield from_scores(scores - own + other, has_classes)
    elif isinstance(predictor, Additive):
        yield from _of_additive(predictor, model, rows, donors)
    else:
        for j in range(len(model.features.columns)):
            yield outputs(model, with_column(rows, j, column_of(donors, j)))


def _of_additive(predictor: Additive, model: Model, rows: Rows, donors: Rows) -> Iterator[np.ndarray]:
    ours, theirs = (predictor.layout.columns_of_rows(each, model.encoding) for each in (rows, donors))
    parts = [(effect, effect.names(model.features), effect.of(ours)) for effect in predictor.effects]
    scores = predictor.intercept[:, None] + sum((part for *_, part in parts), np.zeros(len(rows)))
    for name in model.features.columns:
        changed = scores
        for effect, names, part in (each for each in parts if name in each[1]):
            sources = (theirs if each == name else ours for each in names)
            positions = (axis.locate(source) for axis, source in zip(effect.axes, sources, strict=True))
            changed = changed - part + interpolate(effect.values, *positions)
        yield from_scores(changed, model.task.has_classes)
