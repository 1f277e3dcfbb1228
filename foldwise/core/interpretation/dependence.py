"""Each column's curve or level table for any model: its partial dependence (Friedman, 2001).

They take the form of the additive model's own effects, which it gives exactly.
"""

from collections.abc import Sequence

import numpy as np

from foldwise.core.data.features import Rows, as_numbers
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.families.categorical import Brier
from foldwise.core.interpretation.swapping import as_scores, is_a_sum_of_columns, outputs, with_column
from foldwise.core.models.effects import Axis, Effect, interpolate
from foldwise.core.models.model import Model
from foldwise.core.models.predictors import Additive

QUANTILES = np.r_[0, 0.01, 0.05, np.arange(1, 10) / 10, 0.95, 0.99, 1]
MOST_FOLDS = 10
# A sum of columns has one curve for every row. Other models are averaged over this many.
BACKGROUND_ROWS = 40
MOST_COLUMNS, MOST_COSTLY_COLUMNS = 100, 20
LEAST_PROBABILITY = 1e-3  # A tree can say 0, which has no log-odds.


@np.errstate(all="ignore")
def effects(evidence: Evidence, names: Sequence[str]) -> dict[str, Effect]:
    """Of these columns or, if they are many, the first of them."""
    model = evidence.model
    if isinstance(model.predictor, Additive):
        own = {each.names(model.features): each for each in model.predictor.effects}
        return {name: own[name,] for name in names if (name,) in own}
    models = [model, *(fold.model for fold in evidence.folds[-MOST_FOLDS:])]
    is_cheap = all(map(is_a_sum_of_columns, models))
    rows, random = evidence.sampled_rows, np.random.default_rng(evidence.experiment.seed)
    background = rows[random.permutation(len(rows))[: 1 if is_cheap else BACKGROUND_ROWS]]
    found = {
        name: _effect(evidence, name, models, background)
        for name in names[: MOST_COLUMNS if is_cheap else MOST_COSTLY_COLUMNS]
    }
    return {name: effect for name, effect in found.items() if effect}


def _effect(evidence: Evidence, name: str, models: Sequence[Model], background: Rows) -> Effect | None:
    j, is_category = evidence.model.features.columns.index(name), name in evidence.model.features.levels
    axis, cells, settings = (_levels if is_category else _knots)(evidence, name)
    if not len(axis.knots):
        return None
    rows = background[np.tile(np.arange(len(background)), len(settings))]
    rows = with_column(rows, j, settings.repeat(len(background)))
    curves = np.array([_averaged(model, outputs(model, rows), len(settings)) for model in models])
    if not np.isfinite(curves).all():
        return None
    shares = axis.shares(position := axis.place(cells))
    curves -= (curves @ shares)[..., None]
    # Fits that each leave out one fold are a jackknife. Along time they are not, and only show the drift.
    count = len(evidence.folds)
    inflation = 1 if evidence.experiment.time else (count - 1) / np.sqrt(count)
    errors = inflation * curves[1:].std(axis=0, ddof=1)
    spread = float(np.sqrt(np.square(interpolate(curves[0], position)).mean()))
    return Effect((axis,), curves[0], spread, shares, errors)


def _averaged(model: Model, output: np.ndarray, nodes: int) -> np.ndarray:
    """Each score at each node, over the background rows."""
    if isinstance(model.family, Brier):
        return as_scores(output.reshape(nodes, -1, output.shape[1]).mean(axis=1), LEAST_PROBABILITY)
    scores = as_scores(output)
    return np.asarray(scores.reshape(len(scores), nodes, -1).mean(axis=2))


def _knots(evidence: Evidence, name: str) -> tuple[Axis, np.ndarray, np.ndarray]:
    """The axis, the sampled rows' values along it, and what the model is given for each node."""
    features, values = evidence.model.features, as_numbers(evidence.sample.frame[name])
    knots = np.unique(filled := values[~np.isnan(values)])
    if len(knots) > len(QUANTILES):
        knots = np.unique(np.quantile(filled, QUANTILES, method="nearest"))
    given = getattr(np, features.transforms[name])(knots) if name in features.transforms else knots
    return Axis(features.numbers.index(name), "lines", knots), values, np.r_[given, np.nan]


def _levels(evidence: Evidence, name: str) -> tuple[Axis, np.ndarray, np.ndarray]:
    levels = evidence.model.features.levels
    j = list(levels).index(name)
    category = evidence.model.encoding.categories[j]
    nodes = np.full(len(levels[name]) + 1, len(category.kept) if category.pooled else -1)
    nodes[list(category.kept)] = np.arange(len(category.kept))
    axis = Axis(j, "levels", np.arange(len(category.kept) + category.pooled))
    # A level that was never seen is scored with the pooled ones.
    given = np.r_[category.kept, np.full(1 + category.pooled, -1)]
    return axis, nodes[evidence.sampled_rows.codes[:, j]], given
