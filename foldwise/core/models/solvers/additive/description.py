"""Turns the solver's tables into the model's description: effects along terms, each with a mean of 0."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import compress

import numpy as np

from foldwise.core.models.effects import Axis, Effect, TermAxis, WordEffect, interpolate
from foldwise.core.models.predictors import Additive
from foldwise.core.models.solvers.additive.columns import SolverColumns
from foldwise.core.models.solvers.additive.problem import AdditiveSolution
from foldwise.core.models.solvers.additive.tables import EffectTable, added_up
from foldwise.core.preprocessing.expressions import IsBlank, WordSum
from foldwise.core.preprocessing.steps.blank_flags import BlankFlags
from foldwise.core.preprocessing.terms import Term


def describe(solution: AdditiveSolution, columns: SolverColumns) -> Additive:
    """Return the solution as a predictor, with each effect centred and its mean moved to the intercept."""
    encoding = columns.design.encoding
    sample = solution.sample
    locate = cache(partial(Axis.locate, rows=sample))
    level_rows = {code.column: code.rows for code in columns.codes}
    intercept = solution.intercept.copy()
    blanks = _blank_flags(solution, columns)
    effects = []
    draws = {
        table.columns: table.values for table in _with_coarse_tables_merged(solution.error_draws, columns)
    }
    for table in _with_coarse_tables_merged(solution.tables, columns):
        mean, spread = _mean_and_spread(interpolate(table.values, *map(locate, table.axes)), sample.weight)
        intercept += mean
        values = (table.values.T - mean).T
        axes = tuple(_term_axis(axis, columns, blanks) for axis in table.axes)
        if table.errors is None:
            effects.append(Effect(axes, values, spread))
            continue
        [axis] = table.axes
        shares = axis.shares(locate(axis))
        if axis.shape == "levels" and axis.column in level_rows:
            shares = np.append(level_rows[axis.column], 0) / columns.design.n
        errors = table.errors.copy()
        if table.columns in draws:
            errors = np.maximum(errors, _joint_errors(draws[table.columns], shares, n_scores=len(errors)))
        is_flagged = axis.shape != "levels" and axes[0].term.columns[0] in encoding.blank_flags
        if not (shares[-1] or is_flagged):  # What training never saw is taken for average.
            values[:, -1] = 0
            errors[:, -1] = 0
        trend = None if axis.shape == "levels" else solution.trends.get(axis.column)
        effects.append(Effect(axes, values, spread, shares, errors, trend))

    words = tuple(_word_effects(solution, columns))
    for effect in words:
        intercept += [term.centre for term in effect.terms]
    terms = {term.name: term for term in encoding.coded_terms}
    for term in (
        *columns.categories,
        *filter(None, blanks),
        *(t for each in words for t in each.terms),
    ):
        terms.setdefault(term.name, term)
    return Additive(tuple(terms.values()), intercept, tuple(effects), bool(encoding.features.classes), words)


def _joint_errors(draws: np.ndarray, shares: np.ndarray, n_scores: int) -> np.ndarray:
    """Return the standard errors of a centred effect, with shape (n_scores, n_nodes).

    `draws` holds its random errors, with shape (n_draws * n_scores, n_nodes).
    """
    centred = draws - (draws @ shares)[:, None]
    return np.asarray(np.sqrt(np.square(centred).reshape(-1, n_scores, len(shares)).mean(axis=0)))


def _mean_and_spread(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Return each score's mean over the rows, and one standard deviation for all scores."""
    mean = np.average(values, axis=1, weights=weights)
    variances = np.average(np.square(values.T - mean), axis=0, weights=weights)
    return mean, float(np.sqrt(variances.mean()))


def _blank_flags(solution: AdditiveSolution, columns: SolverColumns) -> list[Term | None]:
    """Return for each number the flag that sends a blank to its last node, or None to score it as the mean.

    A code such as 999 can pull the mean far from every amount. A blank is then scored as the average row.
    """
    flags = list(columns.blanks)
    for j, term in enumerate(columns.numbers):
        values = solution.sample.numbers[:, j]
        below = values[values < term.mean]
        above = values[values > term.mean]
        if flags[j] or not term.is_whole_column or not (len(below) and len(above)):
            continue
        gap = above.min() - below.max()
        if 0 < np.ptp(below) + np.ptp(above) < gap:
            flags[j] = Term(f"{term.name}[blank]", "blank", BlankFlags.name, IsBlank(term.columns[0]))
    return flags


def _term_axis(axis: Axis, columns: SolverColumns, blanks: Sequence[Term | None]) -> TermAxis:
    """Return the solver's axis as an axis along the term that its column was made from."""
    if axis.shape == "levels":
        return TermAxis(columns.categories[axis.column], axis.shape, axis.knots)
    return TermAxis(columns.numbers[axis.column], axis.shape, axis.knots, blanks[axis.column])


def _with_coarse_tables_merged(separate: Sequence[EffectTable], columns: SolverColumns) -> list[EffectTable]:
    """Return the tables, with the two of each many-level category added into one.

    Such a category has a coarse table for its commonest levels, and a table for all its levels.
    """
    tables = {table.columns: table for table in separate}
    for code in columns.codes:
        key = frozenset([(True, code.column)])
        coarse = tables.pop(frozenset([(True, code.coarse_column)]), None)
        if coarse:
            nodes = np.append(code.coarse_codes, -1)
            # A common level is estimated once in each table, and only the sum is known well.
            spread_out = replace(tables[key], values=coarse.values[:, nodes], errors=None)
            tables[key] = added_up([tables[key], spread_out])
    return list(tables.values())


def _word_effects(solution: AdditiveSolution, columns: SolverColumns) -> Iterator[WordEffect]:
    """Yield the effect of each text column, centred on the sample's rows."""
    features = columns.design.encoding.features
    for column, span in features.word_spans.items():
        assert solution.sample.words is not None
        weights = solution.word_weights[:, span]
        means, spread = _mean_and_spread(
            (solution.sample.words[:, span] @ weights.T).T, solution.sample.weight
        )
        terms = word_terms(columns, column, weights)
        centred = tuple(replace(term, centre=mean) for term, mean in zip(terms, means.tolist(), strict=True))
        yield WordEffect(centred, spread, columns.design.word_counts[span][columns.is_common_word[span]])


def word_terms(columns: SolverColumns, column: str, weights: np.ndarray) -> Iterator[Term]:
    """Yield for each score the sum of a text's word weights, which have shape (n_scores, n_words)."""
    features = columns.design.encoding.features
    is_common = columns.is_common_word[features.word_spans[column]]
    words = tuple(compress(features.words[column], is_common))
    labels = [f" for {label}" for label in features.classes] if len(weights) > 1 else [""]
    for label, own in zip(labels, weights[:, is_common].tolist(), strict=True):
        yield Term(f"{column}: words{label}", "number", "words", WordSum(column, words, tuple(own)))
