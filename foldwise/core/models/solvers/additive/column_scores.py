"""Target encoding of codes and texts, for a model that cannot take thousands of sparse terms."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from foldwise.core.models.solvers.additive.columns import SolverColumns
from foldwise.core.models.solvers.additive.description import word_terms
from foldwise.core.models.solvers.additive.likelihood import Cases
from foldwise.core.models.solvers.additive.losses import AdditiveLoss, Huber, loss_for
from foldwise.core.models.solvers.additive.sparse_blocks import Words, likeliest_variance, matrix_of
from foldwise.core.models.solvers.additive.sparse_fit import SparseFit, SparseTerms, without_terms
from foldwise.core.models.solvers.additive.stacked import StackedMatrix
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.expressions import Expression, Lookup, Sum
from foldwise.core.preprocessing.terms import Term

FOLDS = 5
UPDATES = 5
NEWTON_STEPS = 3


def column_scores(design: Design) -> Iterator[tuple[Term, np.ndarray]]:
    """Yield a term for each code or text and each score, with the values to train on for `design.rows`.

    The term is a ridge regression on the column's levels and words. A row's own target is in that fit, so
    its value to train on comes from a fit that left the row out.
    """
    columns = SolverColumns(design)
    blocks = {name: list(columns.sparse_blocks_of(name)) for name in design.encoding.features.columns}
    if not any(blocks.values()):
        return
    loss = loss_for(design.family)
    cases = _with_constant_offset(columns.cases(design.rows), loss)
    _, gradient, curvature = loss.derivatives(cases.y, cases.offset.T)
    for name, column_blocks in blocks.items():
        if not column_blocks:
            continue
        terms = SparseTerms.none(loss.scores)
        for block, is_used in column_blocks:
            variance, _ = likeliest_variance(
                matrix_of([block], cases, is_used), gradient * cases.weight, curvature * cases.weight
            )
            terms = terms.with_block(block, variance or 1.0, is_used)
        terms, held_out = _cross_fitted(terms, cases, loss, design.seed)
        yield from zip(_score_terms(name, terms, columns), held_out, strict=True)


def _with_constant_offset(cases: Cases, loss: AdditiveLoss) -> Cases:
    """Return the rows with the best constant added to their offsets, and weights scaled to a mean of 1.

    A least-squares target is scaled to a standard deviation of 1, as the priors expect.
    """
    y = cases.y / (cases.y.std() or 1.0) if isinstance(loss, Huber) else cases.y
    weight = cases.weight / cases.weight.mean()
    offset = cases.offset[:, None] + loss.constant(y, weight, cases.offset)
    return replace(cases, y=y, weight=weight, offset=offset)


def _cross_fitted(
    terms: SparseTerms, cases: Cases, loss: AdditiveLoss, seed: int
) -> tuple[SparseTerms, np.ndarray]:
    """Return the terms fitted on all rows, and each row's out-of-fold scores: (n_scores, n_rows)."""
    matrix = terms.matrix(cases)
    targets = without_terms(cases)
    whole = SparseFit(terms, StackedMatrix([matrix]), targets, loss, seed)
    whole.learn(UPDATES)

    unfitted = replace(whole.terms, coefficients=np.zeros_like(terms.coefficients), dof=0.0)
    # An entity's rows share a fold, since its other rows would leak a row's own target.
    units = (
        np.arange(len(cases)) if cases.entities is None else np.unique(cases.entities, return_inverse=True)[1]
    )
    fold = np.random.default_rng(seed).permutation(units.max() + 1)[units] % FOLDS
    held_out = np.zeros((loss.scores, len(cases)))
    for k in range(FOLDS):
        fit = SparseFit(unfitted, StackedMatrix([matrix[fold != k]]), targets[fold != k], loss, seed)
        fit.descend(1 if isinstance(loss, Huber) else NEWTON_STEPS, whole.dispersion)
        held_out[:, fold == k] = (matrix[fold == k] @ fit.terms.coefficients.T).T
    return whole.terms, held_out


def _score_terms(column: str, terms: SparseTerms, columns: SolverColumns) -> Iterator[Term]:
    """Yield for each score the sum of the column's level effect and its words' weights."""
    features = columns.design.encoding.features
    parts: list[list[Expression]] = [[] for _ in terms.coefficients]
    word_weights = np.zeros((len(parts), len(columns.is_common_word)))
    for block, own in zip(terms.blocks, terms.slices, strict=True):
        if isinstance(block, Words):
            word_weights[:, block.span] = terms.coefficients[:, own]
            continue
        levels = next(code.levels for code in columns.codes if code.term.columns == (column,))
        for expressions, effects in zip(parts, terms.coefficients[:, own].tolist(), strict=True):
            expressions.append(Lookup(column, levels, tuple(effects[:-1]), default=0.0))
    if column in features.words:
        sums = word_terms(columns, column, word_weights[:, features.word_spans[column]])
        for expressions, term in zip(parts, sums, strict=True):
            expressions.append(term.expression)
    labels = [f" for {label}" for label in features.classes] if len(parts) > 1 else [""]
    for label, expressions in zip(labels, parts, strict=True):
        expression = expressions[0] if len(expressions) == 1 else Sum(tuple(expressions))
        yield Term(f"{column}: score{label}", "number", "scores", expression)
