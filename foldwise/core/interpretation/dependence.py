"""Each column's curve or level table for any model: its partial dependence (Friedman, 2001).

They take the form of the additive model's own effects, which it gives exactly.
"""

from collections.abc import Sequence

import numpy as np

from foldwise.core.data.features import Rows, as_numbers
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.families.categorical import Brier
from foldwise.core.interpretation.swapping import as_scores, is_a_sum_of_columns, outputs, with_column
from foldwise.core.models.effects import Effect, TermAxis, interpolate
from foldwise.core.models.model import Model
from foldwise.core.preprocessing.expressions import Cells, Number
from foldwise.core.preprocessing.steps.numbers import Numbers
from foldwise.core.preprocessing.terms import Term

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
    if not (model.predictor.fitted_effects or model.predictor.word_effects):
        return _partial_dependence(evidence, [name for name in names if name not in model.features.words])
    ranks = {name: rank for rank, name in enumerate(names)}
    curves = [effect for effect in model.predictor.fitted_effects if len(effect.axes) == 1]
    curves = [effect for effect in curves if effect.columns[0] in ranks]
    return {effect.names[0]: effect for effect in sorted(curves, key=lambda effect: ranks[effect.columns[0]])}


def _partial_dependence(evidence: Evidence, names: Sequence[str]) -> dict[str, Effect]:
    model = evidence.model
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


def _knots(evidence: Evidence, name: str) -> tuple[TermAxis, np.ndarray, np.ndarray]:
    """The axis, the sampled rows' values along it, and what the model is given for each node."""
    features, values = evidence.model.features, as_numbers(evidence.sample.frame[name])
    knots = np.unique(filled := values[~np.isnan(values)])
    if len(knots) > len(QUANTILES):
        knots = np.unique(np.quantile(filled, QUANTILES, method="nearest"))
    given = getattr(np, features.transforms[name])(knots) if name in features.transforms else knots
    encoding = evidence.model.encoding
    # The knots are in the column's own units, whatever the model makes of it.
    term = Term(
        name, "number", Numbers.name, Number(name, float(encoding.mean[features.number_positions[name]]))
    )
    return TermAxis(term, "lines", knots, encoding.blank_flags.get(name)), values, np.r_[given, np.nan]


def _levels(evidence: Evidence, name: str) -> tuple[TermAxis, np.ndarray, np.ndarray]:
    features = evidence.model.features
    category = evidence.model.encoding.category(name)
    axis = TermAxis(category.code, "levels", np.arange(len(category.kept) + category.pooled))
    nodes = axis.term.values(Cells(features, evidence.sampled_rows)).astype(np.intp)
    kept = [features.level_codes[name][level] for level in category.kept]
    # A level that was never seen is scored with the pooled ones.
    return axis, nodes, np.r_[kept, np.full(1 + category.pooled, -1)]
