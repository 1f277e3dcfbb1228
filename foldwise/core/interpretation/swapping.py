"""What a model would predict for some rows if one column held other values."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from foldwise.core.data.features import Rows
from foldwise.core.models.model import Model
from foldwise.core.models.predictors import Summand, from_scores
from foldwise.core.preprocessing.expressions import Cells
from foldwise.core.preprocessing.terms import matrix_of, values_of
from foldwise.core.preprocessing.typed_frame import typed_frame

TINY = 1e-300


def is_a_sum_of_columns(model: Model) -> bool:
    """Return whether the model is a regression in which no column's effect depends on another column."""
    if model.predictor.coefficients is None or model.encoding.basis.degree > 1:
        return False
    return all(len(term.columns) == 1 for term in model.terms)


def has_closed_form(model: Model) -> bool:
    """Return whether `swapped` costs about two predictions a row, and not one for each column."""
    return model.encoding.basis.degree == 1 and model.predictor.as_sum(model.encoding) is not None


def outputs(model: Model, rows: Rows) -> np.ndarray:
    """Return the predictor's output for these rows, without any exposure."""
    predictor = model.predictor
    parts = rows.parts(model.rows_per_step)
    return np.concatenate([predictor.output(predictor.inputs(model.encoding, part)) for part in parts])


def as_scores(output: np.ndarray, least: float = TINY) -> np.ndarray:
    """Return a predictor's output on the scale of the link, with shape (n_scores, n_rows).

    A regression has one score, and two classes have one, the log-odds. More classes have a centred log
    probability each. Probabilities are first raised to at least `least`.
    """
    if output.ndim == 1:
        return output[None]
    logs = np.log(np.maximum(output.T, least))
    return logs[1:] - logs[:1] if len(logs) == 2 else logs - logs.mean(axis=0)


def with_column(rows: Rows, j: int, values: np.ndarray) -> Rows:
    """Return the rows with column j set to `values`.

    `j` counts the numbers and then the categories, as `Features.columns` does.
    """
    name, place = ("numbers", j) if j < rows.numbers.shape[1] else ("codes", j - rows.numbers.shape[1])
    changed = np.array(getattr(rows, name), order="F")
    changed[:, place] = values
    if name == "codes" and rows.cells is not None:  # What a row held before is not the new level's name.
        cells = rows.cells.copy()
        cells[:, place] = None
        rows = replace(rows, cells=cells)
    return replace(rows, **{name: changed})


def swapped(model: Model, rows: Rows, donors: Rows) -> Iterator[np.ndarray]:
    """Yield, for each column, the output when it alone takes its values from the donors, row by row."""
    if model.features.typed:
        yield from _predicted_from_frames(model, rows, donors)
        return
    cells = Cells(model.features, rows)
    donated = Cells(model.features, donors)
    total = model.predictor.as_sum(model.encoding)
    if total is None or not has_closed_form(model):
        yield from _predicted_again(model, cells, donated)
        return
    scores = np.repeat(total.base[:, None], len(rows), axis=1)
    # Only the summands that read a column change with it.
    readers: dict[str, list[tuple[Summand, np.ndarray]]] = {column: [] for column in model.features.columns}
    for summand in total.summands:
        part = summand.of(values_of(cells))
        scores += part
        for column in summand.columns:
            readers[column].append((summand, part))
    for column, summands in readers.items():
        values = values_of(cells.with_column_from(column, donated))
        changed = scores
        for summand, part in summands:
            changed = changed - part + summand.of(values)
        yield from_scores(changed, model.task.has_classes)


def _predicted_again(model: Model, cells: Cells, donated: Cells) -> Iterator[np.ndarray]:
    """Yield the same outputs for any model, by computing again the terms that read each column."""
    X = model.predictor.inputs(model.encoding, cells.rows)
    for column in model.features.columns:
        own = [j for j, term in enumerate(model.terms) if column in term.columns]
        before = X[:, own]
        X[:, own] = matrix_of([model.terms[j] for j in own], cells.with_column_from(column, donated))
        yield model.predictor.output(X)
        X[:, own] = before


def _predicted_from_frames(model: Model, rows: Rows, donors: Rows) -> Iterator[np.ndarray]:
    """Yield the same outputs for a user's Pipeline. A call is slow to start, so it scores several swaps."""
    frame = typed_frame(model.features, rows)
    donated = typed_frame(model.features, donors)
    columns = model.features.columns
    swaps_per_call = max(model.rows_per_step // len(rows), 1)
    for start in range(0, len(columns), swaps_per_call):
        swaps = []
        for column in columns[start : start + swaps_per_call]:
            swaps.append(frame.copy(deep=False))
            swaps[-1][column] = donated[column]
        yield from np.split(model.predictor.output(pd.concat(swaps, ignore_index=True)), len(swaps))
