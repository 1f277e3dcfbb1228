"""Adverse reasons: the columns that push a row's score towards a bad outcome, against an average row."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from foldwise.core.data.clocks import offset_column, offset_text
from foldwise.core.data.features import Rows, factorize, spelling
from foldwise.core.data.roles import matching_names
from foldwise.core.errors import InputError, suggestion
from foldwise.core.families.categorical import Brier
from foldwise.core.families.family import weights_of
from foldwise.core.interpretation.swapping import as_scores, outputs, swapped
from foldwise.core.models.model import Model
from foldwise.core.models.predictors import Boosted, Tree
from foldwise.core.preprocessing.expressions import Cells, Product
from foldwise.core.preprocessing.terms import values_of
from foldwise.core.serialization import Array
from foldwise.core.wording import excerpt

USUAL_REASONS = 4
MOST_REASONS = 50
BACKGROUND_VALUES = 32
NEGLIGIBLE = 1e-12
LONGEST_VALUE = 120


@dataclass(frozen=True)
class Averages:
    """What a row is compared with. It holds no training row, since it travels with the saved model."""

    # For a model that is a sum, this holds each summand's mean, with shape (n_summands, n_scores).
    summands: Array | None = None
    # A user's estimator keeps some quantiles of each column, from which no row can be rebuilt.
    numbers: Array | None = None
    codes: Array | None = None
    clocks: Array | None = None
    left_shares: Array | None = None  # A tree or a boosted model keeps `Forest.left_shares` instead.
    factors: Array | None = None  # A model with powers keeps the mean of each column's factor in each term.

    @classmethod
    def of(cls, model: Model, rows: Rows) -> "Averages":
        """Return the averages over these training rows, each counted by its weight."""
        if not model.task.has_target:
            return cls()
        if isinstance(model.predictor, Tree | Boosted):
            X = model.predictor.inputs(model.encoding, rows)
            return cls(left_shares=model.predictor.forest.left_shares(X, weights_of(rows)))
        # Where a new level is scored at the mean of all training rows, it is more exact than their sample.
        is_averaged = np.array([bool(category.shares) for category in model.encoding.categories], dtype=bool)
        rows = replace(rows, codes=np.where(is_averaged, -1, rows.codes))
        if model.encoding.basis.degree > 1:
            means = [np.average(own, weights=rows.weight) for _, _, own, _ in _factorised_terms(model, rows)]
            return cls(factors=np.array(means))
        total = model.predictor.as_sum(model.encoding)
        if total is None:
            # Evenly spaced quantiles describe a column far better than as many random rows. Those of a date
            # could all fall on one weekday or hour, so they are then drawn at random within their strata.
            random = np.random.default_rng(model.experiment.seed)
            offsets = random.random(BACKGROUND_VALUES) if model.features.dates else 0.5
            shares = (np.arange(BACKGROUND_VALUES) + offsets) / BACKGROUND_VALUES
            return cls(
                numbers=_quantiles(rows.numbers, shares, rows.weight),
                codes=_quantiles(rows.codes, shares, rows.weight),
                clocks=None if rows.clocks is None else _quantiles(rows.clocks, shares, rows.weight),
            )
        summands = np.zeros((len(total.summands), len(total.base)))
        if model.predictor.coefficients is not None:  # Fitted effects have a mean of 0 already.
            values = values_of(Cells(model.features, rows))
            summands[:] = [np.average(each.of(values), 1, rows.weight) for each in total.summands]
        return cls(summands=summands)


def _factorised_terms(model: Model, rows: Rows) -> Iterator[tuple[int, str, np.ndarray, np.ndarray]]:
    """Yield each term's position and each of its columns, with that column's factor and the others' product.

    Both have shape (n_rows,), and they multiply to the term before it is scaled.
    """
    cells = Cells(model.features, rows)
    for j, term in enumerate(model.terms):
        factors = term.expression.factors if isinstance(term.expression, Product) else (term.expression,)
        for column in term.columns:
            own, others = np.ones((2, len(rows)))
            for factor in factors:
                product = own if column in factor.columns else others
                product *= cells.remembered(factor)
            yield j, column, own, others


def _quantiles(values: np.ndarray, shares: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """Return each column's weighted quantiles, with shape (n_shares, n_columns). Blanks count as the highest.

    `values` has shape (n_rows, n_columns). Every quantile is one of the column's own values.
    """
    weight = np.ones(len(values)) if weight is None else weight
    quantiles = np.empty((len(shares), values.shape[1]), dtype=values.dtype)
    for j, column in enumerate(values.T):
        order = np.argsort(column, kind="stable")
        cumulative_weight = np.cumsum(weight[order])
        quantiles[:, j] = column[order[np.searchsorted(cumulative_weight, shares * cumulative_weight[-1])]]
    return quantiles


class AdverseReasons:
    """Finds the columns that push each row furthest towards a bad outcome.

    `outcome` is the bad one: a class or, for a number, `high` or `low`. `count` is the number of reasons for
    each row.

    A column's contribution is how much nearer that outcome the row's score is than it would be with an
    average value there. So the baseline level of a category can be a reason like any other.
    """

    def __init__(self, model: Model, averages: Averages, outcome: Any, count: int | None = None) -> None:
        self._model = model
        self._averages = averages
        if not model.task.has_target:
            raise InputError(
                f"Adverse reasons need a model with a target. This is a {model.task.name} model."
            )
        count = USUAL_REASONS if count is None else operator.index(count)
        if not 1 <= count <= MOST_REASONS:
            raise InputError(f"The number of reasons must be between 1 and {MOST_REASONS}, but is {count}.")
        self._count = count
        self._direction = _direction(model.features.classes, spelling(outcome))

    def columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the column, value and contribution of each reason, for each of these typed rows.

        A row with fewer reasons than were asked for has blanks after its last.
        """
        names = list(self._model.features.columns)
        rows = self._model.rows(frame)
        parts = rows.parts(self._model.rows_per_step)
        pushes = np.hstack([np.empty((len(names), 0)), *map(self._contributions, parts)])
        order = np.argsort(-pushes, axis=0, kind="stable")[: self._count]
        columns = {}
        for rank, which in enumerate(order, 1):
            push = pushes[which, np.arange(len(rows))]
            which = np.where(push > NEGLIGIBLE, which, -1)
            values = np.full(len(rows), None, dtype=object)
            for j in np.unique(which[which >= 0]):
                values[which == j] = _cells_as_text(frame[which == j], names[j])
            columns[f"adverse_{rank}"] = pd.array(np.array([*names, None], dtype=object)[which], dtype="str")
            columns[f"adverse_{rank}_value"] = pd.array(values, dtype="str")
            columns[f"adverse_{rank}_contribution"] = np.where(which >= 0, push, np.nan)
        return pd.DataFrame(columns, index=frame.index)

    def _contributions(self, rows: Rows) -> np.ndarray:
        """Return how far each column pushes each row towards the bad outcome: (n_columns, n_rows)."""
        model = self._model
        if isinstance(model.predictor, Tree | Boosted) and self._averages.left_shares is not None:
            return self._of_forest(model.predictor, self._averages.left_shares, rows)
        if self._averages.factors is not None:
            return self._of_polynomial(self._averages.factors, rows)
        total = model.predictor.as_sum(model.encoding)
        if total is None or self._averages.summands is None:
            return self._by_swapping(rows)
        pushes = {column: np.zeros(len(rows)) for column in model.features.columns}
        values = values_of(Cells(model.features, rows))
        for summand, mean in zip(total.summands, self._averages.summands, strict=True):
            push = self._direction @ _departure(summand.of(values), mean[:, None])
            for column in summand.columns:  # A pair's push is split evenly between its columns.
                pushes[column] += push / len(summand.columns)
        return np.array(list(pushes.values()))

    def _of_forest(self, predictor: Tree | Boosted, left_shares: np.ndarray, rows: Rows) -> np.ndarray:
        """Return the exact fall in each row's score when a column is averaged over its training values."""
        forest = predictor.forest
        X = predictor.inputs(self._model.encoding, rows)
        values = predictor.node_scores(self._direction)
        own_score = forest.averaged_sum(X, values, (), left_shares)
        pushes = {column: np.zeros(len(rows)) for column in self._model.features.columns}
        for columns in dict.fromkeys(forest.tested(node).columns for node in forest.inner_nodes):
            push = own_score - forest.averaged_sum(X, values, columns, left_shares)
            for column in columns:  # That of the span between two dates is split evenly between them.
                pushes[column] += push / len(columns)
        return np.array(list(pushes.values()))

    def _of_polynomial(self, means: np.ndarray, rows: Rows) -> np.ndarray:
        """Return the same for a linear model with powers, in which a term is linear in a column's factor."""
        model = self._model
        weights = model.predictor.weights_by_term()
        assert weights is not None
        slopes = weights[1:] @ self._direction / model.encoding.scales
        pushes = {column: np.zeros(len(rows)) for column in model.features.columns}
        for (j, column, own, others), mean in zip(_factorised_terms(model, rows), means, strict=True):
            pushes[column] += slopes[j] * others * _departure(own, mean)
        return np.array(list(pushes.values()))

    def _by_swapping(self, rows: Rows) -> np.ndarray:
        """Return the mean fall in each row's score when one column takes its quantiles in turn.

        A fall is given as 0 if the error of that mean could account for it.
        """
        numbers = np.asarray(self._averages.numbers)
        background = Rows(
            np.arange(len(numbers)), numbers, np.asarray(self._averages.codes), np.zeros(len(numbers))
        )
        background = replace(background, clocks=self._averages.clocks)
        if rows.words is not None:  # A text is compared with an empty one.
            background = replace(background, words=sparse.csr_array((len(numbers), rows.words.shape[1])))
        own_score = self._score(outputs(self._model, rows))
        falls, variation = np.zeros((2, len(self._model.features.columns), len(rows)))
        last_scores: dict[int, np.ndarray] = {}
        # A few rows meet several donors in one call, since a user's Pipeline is slow to start.
        for some in background.parts(max(self._model.rows_per_step // len(rows), 1)):
            repeated = rows[np.tile(np.arange(len(rows)), len(some))]
            donors = some[np.arange(len(some)).repeat(len(rows))]
            for j, output in enumerate(swapped(self._model, repeated, donors)):
                scores = self._score(output).reshape(len(some), len(rows))
                falls[j] += (own_score - scores).sum(axis=0)
                variation[j] += np.abs(np.diff(scores, axis=0, prepend=last_scores.get(j, scores[:1]))).sum(0)
                last_scores[j] = scores[-1:]
        # At each step of the score, the quantiles misplace up to half a stratum's rows (Koksma's inequality).
        return np.where(falls > variation / 2, falls / len(background), 0.0)

    def _score(self, output: np.ndarray) -> np.ndarray:
        """Return one score for each row that rises towards the bad outcome, with shape (n_rows,).

        It is on the scale of the link, except for a tree, whose probability is used because it can be 0.
        """
        if isinstance(self._model.family, Brier):
            return np.asarray(self._direction @ output.T[int(output.shape[1] == 2) :])
        return np.asarray(self._direction @ as_scores(output))


def _departure(values: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return the values less their mean, and 0 where only rounding sets the two apart."""
    return np.where(np.isclose(values, mean, rtol=NEGLIGIBLE, atol=0), 0.0, values - mean)


def _direction(classes: tuple[str, ...], outcome: str) -> np.ndarray:
    """Return the weights, with shape (n_scores,), that make a score which rises towards the bad outcome."""
    options = classes or ("low", "high")
    matching = matching_names(outcome, options)
    if len(matching) != 1:
        what = "a class of the target" if classes else "`high` or `low`"
        raise InputError(
            f"The adverse outcome must be {what}, but is {outcome!r}. {suggestion(outcome, options)}"
        )
    chosen = options.index(matching[0])
    if len(options) == 2:
        return np.array([1.0 if chosen else -1.0])
    return np.where(np.arange(len(options)) == chosen, 1, -1 / (len(options) - 1))


def _cells_as_text(frame: pd.DataFrame, name: str) -> np.ndarray:
    """Return a column's cells as text of one short line each. A time is given as it was written."""
    column = frame[name]
    zones = np.full(len(column), "", dtype=object)
    if offset_column(name) in frame:
        minutes = frame[offset_column(name)]
        column = column + pd.to_timedelta(minutes.fillna(0), "min").dt.as_unit("us")
        codes, offsets = pd.factorize(minutes)
        zones = np.array([*(offset_text(round(each)) for each in offsets), ""], dtype=object)[codes]
    codes, levels = factorize(column)
    if column.dtype.kind == "M" and offset_column(name) not in frame:
        levels = [level.removesuffix(" 00:00:00") for level in levels]
    return (
        np.array([excerpt(level, LONGEST_VALUE) or "blank" for level in levels], dtype=object)[codes] + zones
    )
