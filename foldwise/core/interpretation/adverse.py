"""Why a row came out worse than an average one: only the columns that count against it."""

import operator
from typing import Any

import numpy as np
import pandas as pd

from foldwise.core.data.features import Rows, factorize, spelling
from foldwise.core.data.roles import fitting_names
from foldwise.core.errors import InputError, suggestion
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.families.categorical import Brier
from foldwise.core.interpretation.swapping import (
    as_scores,
    column_parts,
    is_a_sum_of_columns,
    outputs,
    swapped,
)
from foldwise.core.models.predictors import Additive

USUAL_REASONS, MOST_REASONS = 4, 50
BACKGROUND_ROWS = 32
NEGLIGIBLE = 1e-12


class AdverseReasons:
    """`outcome` is the bad one: a class or, for a number, `high` or `low`.

    A column's contribution is how much nearer that outcome the row's score is than it would be with an
    average value there. So the baseline level of a category can be a reason like any other.
    """

    def __init__(self, evidence: Evidence, outcome: Any, count: int | None = None) -> None:
        self._model = model = evidence.model
        if not model.task.has_target:
            raise InputError(f"Adverse reasons are for a model with a target, and this is {model.task.name}.")
        count = USUAL_REASONS if count is None else operator.index(count)
        if not 1 <= count <= MOST_REASONS:
            raise InputError(f"The number of reasons lies between 1 and {MOST_REASONS}, and not at {count}.")
        self._count, self._direction = count, _direction(model.features.classes, spelling(outcome))
        rows, random = evidence.sampled_rows, np.random.default_rng(evidence.experiment.seed)
        self._background = rows[random.permutation(len(rows))[:BACKGROUND_ROWS]]
        if is_a_sum_of_columns(model):
            parts = rows.parts(model.rows_per_step)
            self._means = np.sum([self._own_parts(part).sum(axis=1) for part in parts], axis=0) / len(rows)

    def columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        """For these typed rows. A row with fewer reasons than were asked for has blanks after its last."""
        names, rows = list(self._model.features.columns), self._model.rows(frame)
        parts = rows.parts(self._model.rows_per_step)
        pushes = np.hstack([np.empty((len(names), 0)), *map(self._contributions, parts)])
        order, columns = np.argsort(-pushes, axis=0, kind="stable")[: self._count], {}
        for rank, which in enumerate(order, 1):
            push = pushes[which, np.arange(len(rows))]
            which = np.where(push > NEGLIGIBLE, which, -1)
            values = np.full(len(rows), None, dtype=object)
            for j in np.unique(which[which >= 0]):
                values[which == j] = _cells(frame[names[j]][which == j])
            columns[f"adverse_{rank}"] = pd.array(np.array([*names, None], dtype=object)[which], dtype="str")
            columns[f"adverse_{rank}_value"] = pd.array(values, dtype="str")
            columns[f"adverse_{rank}_contribution"] = np.where(which >= 0, push, np.nan)
        return pd.DataFrame(columns, index=frame.index)

    def _own_parts(self, rows: Rows) -> np.ndarray:
        return np.array([self._direction @ part for part in column_parts(self._model, rows)])

    def _contributions(self, rows: Rows) -> np.ndarray:
        model = self._model
        if is_a_sum_of_columns(model):
            return np.asarray(self._own_parts(rows) - self._means[:, None])
        if isinstance(predictor := model.predictor, Additive):
            pushes = np.zeros((len(model.features.columns), len(rows)))
            columns = predictor.layout.columns_of_rows(rows, model.encoding)
            for effect in predictor.effects:  # A pair's is split evenly between its columns.
                own = [model.features.columns.index(name) for name in effect.names(model.features)]
                pushes[own] += self._direction @ effect.of(columns) / len(own)
            return pushes
        others = (
            np.array(
                [self._score(each) for each in swapped(model, rows, self._background[np.full(len(rows), k)])]
            )
            for k in range(len(self._background))
        )
        own_score = self._score(outputs(model, rows))
        return np.asarray(sum(own_score - each for each in others) / len(self._background))

    def _score(self, output: np.ndarray) -> np.ndarray:
        """A tree's is its probability, which can be 0."""
        if isinstance(self._model.family, Brier):
            return np.asarray(self._direction @ output.T[int(output.shape[1] == 2) :])
        return np.asarray(self._direction @ as_scores(output))


def _direction(classes: tuple[str, ...], outcome: str) -> np.ndarray:
    """What weighs a model's scores into one that rises towards the bad outcome."""
    options = classes or ("low", "high")
    if len(fitting := fitting_names(outcome, options)) != 1:
        what = "a class of the target" if classes else "`high` or `low`"
        raise InputError(
            f"The adverse outcome is {what}, and not {outcome!r}. {suggestion(outcome, options)}"
        )
    chosen = options.index(fitting[0])
    if len(options) == 2:
        return np.array([1.0 if chosen else -1.0])
    return np.where(np.arange(len(options)) == chosen, 1, -1 / (len(options) - 1))


def _cells(column: pd.Series) -> np.ndarray:
    codes, levels = factorize(column)
    return np.array([level.removesuffix(" 00:00:00") or "blank" for level in levels], dtype=object)[codes]
