"""Which of the features from keyed tables a model keeps. Each training set chooses its own."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from foldwise.core.data.features import Features, Rows
from foldwise.core.data.folds import CellSet
from foldwise.core.families import Categorical, Gaussian
from foldwise.core.families.family import weights_of
from foldwise.core.models.spec import LinearSettings
from foldwise.core.training.forward_selection import Response, choose_columns
from foldwise.core.training.plan import MOST_EVENT_FEATURES
from foldwise.core.training.study import Study

MOST_ROWS = 60_000
MOST_CELLS = 4_000_000  # Rows times columns.
MOST_CLASSES = 5
MOST_LEVELS = 4  # This many of a category's commonest levels get a term each.
KNOT_QUANTILES = (1 / 3, 2 / 3)  # The knots of a piecewise linear term, as quantiles.
# A numeric target is winsorized by this share at each end, so that a few outliers do not choose the features.
TAIL = 0.005


def choose_event_features(study: Study, cells: CellSet) -> list[str]:
    """Return the features of `plan.selectable` that forward selection keeps, on the rows of these cells."""
    plan = study.plan
    features = plan.features
    rows = _sample_rows(study, cells)
    is_straight = isinstance(study.grid.first, LinearSettings)
    terms = {
        name: _terms(name, features, rows, is_straight) for name in (*features.numbers, *features.levels)
    }
    return choose_columns(
        candidates={name: terms[name] for name in plan.selectable if name in terms},
        fixed=[own for name, own in terms.items() if name not in plan.selectable],
        responses=list(_responses(features, rows)),
        entities=None if plan.folds.entities is None else plan.folds.entities[rows.index],
        most=MOST_EVENT_FEATURES,
    )


def _sample_rows(study: Study, cells: CellSet) -> Rows:
    """Return a seeded sample of the rows of these cells, or all of them if they are few."""
    most = min(MOST_ROWS, MOST_CELLS / len(study.plan.features.columns))
    share = most / sum(summary.n for summary in study.row_source.summaries(cells))
    random = np.random.default_rng(study.plan.experiment.seed)
    blocks = study.row_source.blocks(cells)
    return Rows.join([rows[np.flatnonzero(random.random(len(rows)) < share)] for rows in blocks])


def _terms(name: str, features: Features, rows: Rows, is_straight: bool) -> np.ndarray:
    """Return a feature's uncorrelated terms of unit variance, with shape (n_terms, n_rows).

    A number gets a linear term if `is_straight`, and otherwise a piecewise linear function of its ranks. Its
    blanks get an indicator. A category gets indicators of its commonest levels. A constant has no terms.
    """
    if name in features.levels:
        codes = rows.codes[:, features.category_positions[name]]
        commonest = np.argsort(-np.bincount(codes), kind="stable")[:MOST_LEVELS]
        return _orthonormal([codes == code for code in commonest])
    values = rows.numbers[:, features.number_positions[name]]
    is_blank = np.isnan(values)
    if is_blank.all():
        return np.empty((0, len(rows)))
    if not is_straight:
        values = pd.Series(values).rank(pct=True).to_numpy()
    line = np.where(is_blank, np.nanmean(values), values)
    bends = [] if is_straight else [np.maximum(line, bend) for bend in KNOT_QUANTILES]
    return _orthonormal([line, *bends, is_blank])


def _orthonormal(columns: list[np.ndarray]) -> np.ndarray:
    """Return the columns centred, orthogonalised in order and scaled to unit variance.

    The result has shape (n_terms, n_rows). A column that adds nothing to those before it is left out.
    """
    terms: list[np.ndarray] = []
    for column in columns:
        if column.min() == column.max():
            continue
        residual = (column - column.mean()) / column.std()
        for term in terms:
            residual -= term * (term @ residual) / len(residual)
        deviation = residual.std()
        if deviation > 1e-3:
            terms.append(residual / deviation)
    return np.array(terms, dtype=np.float32).reshape(len(terms), len(columns[0]))


def _responses(features: Features, rows: Rows) -> Iterator[Response]:
    """Yield the target or, with more than two classes, each of the commonest classes against the rest."""
    family = features.family
    weight = family.row_weights(rows.y, rows.weight)
    weight = weights_of(rows) if weight is None else weight
    weight = weight / weight.mean()
    zeros = np.zeros(len(rows))
    if features.classes:
        commonest = np.argsort(-np.bincount(rows.y), kind="stable")
        for label in commonest[: 1 if len(features.classes) == 2 else MOST_CLASSES]:
            y = (rows.y == label).astype(np.intp)
            log_odds = np.log((weight @ y + 0.5) / (weight @ (1 - y) + 0.5))
            yield Response(Categorical(2), y, weight, zeros + log_odds)
    elif family.takes_exposure and rows.y.any():
        # The family's curvature has the target's unit, which would otherwise set the strength of the ridge.
        constant = family.best_constant([rows])
        information = family.errors_and_information(family.mean(constant[None]), constant[None])[1]
        yield Response(family, rows.y, weight / information, rows.shifted(zeros + constant))
    else:
        y = family.response(rows.y)
        limits = np.quantile(y, [TAIL, 1 - TAIL])
        y = y.clip(*limits) if limits[0] < limits[1] else y
        yield Response(Gaussian(), (y - y.mean()) / (y.std() or 1.0), weight, zeros)
