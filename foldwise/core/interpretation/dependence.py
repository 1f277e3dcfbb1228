"""Each column's curve or level table for any model: its partial dependence (Friedman, 2001).

They take the form of the additive model's own effects, which it gives exactly.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foldwise.core.data.column_uses import MOST_LEVELS
from foldwise.core.data.features import Rows
from foldwise.core.data.missing_codes import has_tag, tagged_nan
from foldwise.core.evidence.effects import strongest
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.families.categorical import Brier
from foldwise.core.interpretation.swapping import as_scores, is_a_sum_of_columns, outputs, with_column
from foldwise.core.models.effects import Effect, Position, TermAxis, interpolate
from foldwise.core.models.model import Model
from foldwise.core.models.predictors.estimator import EstimatorError
from foldwise.core.preprocessing.expressions import PERIODS, Cells, HoldsCode, IsBlank, Lookup, Number, Sum
from foldwise.core.preprocessing.steps.blank_flags import BlankFlags
from foldwise.core.preprocessing.steps.levels import Category
from foldwise.core.preprocessing.steps.numbers import Numbers
from foldwise.core.preprocessing.terms import Term

QUANTILES = np.r_[0, 0.01, 0.05, np.arange(1, 10) / 10, 0.95, 0.99, 1]
KNOTS_OF_A_DATE = 25
LEVELS_OF_A_CODE = 24
ROWS_FOR_A_CODES_MEAN = 60
MOST_FOLDS = 10
# A sum of columns has one curve for every row. Other models are averaged over this many.
BACKGROUND_ROWS = 40
MOST_COLUMNS = 100
MOST_COSTLY_COLUMNS = 20
LEAST_PROBABILITY = 1e-3  # A tree can say 0, which has no log-odds.


@np.errstate(all="ignore")
def effects(evidence: Evidence, names: Sequence[str]) -> dict[str, Effect]:
    """Return the effects of these columns in their order or, if they are many, of the first of them."""
    predictor = evidence.model.predictor
    if not (predictor.fitted_effects or predictor.word_effects):
        names = names[: MOST_COLUMNS if _is_cheap(evidence) else MOST_COSTLY_COLUMNS]
    return {effect.names[0]: effect for name in names for effect in curves_of(evidence, name)}


@np.errstate(all="ignore")
def curves_of(evidence: Evidence, name: str) -> list[Effect]:
    """Return a column's curve or level table. A date has one for each part, and for each span up to it."""
    model = evidence.model
    if evidence.explanation and name in evidence.explanation.effects:
        return [evidence.explanation.effects[name]]
    if model.predictor.fitted_effects or model.predictor.word_effects:
        curves = [effect for effect in model.predictor.fitted_effects if len(effect.axes) == 1]
        return [effect for effect in curves if effect.columns[0] == name]
    if name in model.features.dates:
        terms = [term for term in model.terms if term.kind == "number" and term.columns[0] == name]
        found = [_along_a_term(evidence, term) for term in terms]
    elif name in model.features.numbers or name in model.features.levels:
        found = [_along_a_column(evidence, name)]
    else:
        found = []
    return [effect for effect in found if effect]


def background_rows(evidence: Evidence, count: int = BACKGROUND_ROWS) -> Rows:
    """Return the seeded sample of rows that a partial dependence is averaged over."""
    rows = evidence.sampled_rows
    return rows[np.random.default_rng(evidence.experiment.seed).permutation(len(rows))[:count]]


def _as_read_by(model: Model, rows: Rows, evidence: Evidence) -> Rows:
    """Return some sampled rows as a fold's model reads them, which may have kept other features."""
    if model.features.columns == evidence.model.features.columns:
        return rows
    return model.features.rows(evidence.sample.frame.loc[rows.index], rows.index)


def _models(evidence: Evidence) -> list[Model]:
    """Return the final model, and then the models of the last folds."""
    return [evidence.model, *(fold.model for fold in evidence.folds[-MOST_FOLDS:])]


def _is_cheap(evidence: Evidence) -> bool:
    """Return whether every model is a sum of columns, so that one background row gives its whole curve."""
    return all(map(is_a_sum_of_columns, _models(evidence)))


def _along_a_column(evidence: Evidence, name: str) -> Effect | None:
    """Return the partial dependence on a number or a category, or None if it cannot be computed."""
    model = evidence.model
    levels = model.features.levels.get(name)
    is_code = model.spec.any_column and len(levels or ()) > MOST_LEVELS
    make_axis = _number_axis if levels is None else _many_level_axis if is_code else _level_axis
    axis, cells, settings = make_axis(evidence, name)
    if not len(axis.knots):
        return None
    try:
        curves = _curves(evidence, name, settings)
    except EstimatorError:
        is_usual = ~np.isnan(settings) if levels is None else settings >= 0
        return _of_usual_values(evidence, name, axis, axis.place(cells), settings, is_usual)
    if levels:
        curves = _with_last_node_of(model.encoding.category(name), curves)
    position = axis.place(cells)
    if name in model.features.missing_codes:
        curves = _with_one_missing_node(curves, cells, len(axis.knots))
    if not is_code:
        return _centred(evidence, axis, curves, position)
    # The settings end in the levels of some random rows, which stand for all those that have no node.
    of_random_rows = curves[..., axis.size :]
    means = of_random_rows.mean(axis=2)
    effect = _centred(evidence, axis, curves[..., : axis.size], position, means)
    return effect and replace(effect, spread=float(np.sqrt(of_random_rows[0].var(axis=1).mean())))


def _with_last_node_of(category: Category, curves: np.ndarray) -> np.ndarray:
    """Return the curves, of shape (n_models, n_scores, n_nodes), alike in what their last node stands for.

    It stands for the rare levels if there are any, and else for a new level. A fold's model may have found
    other levels rare, and has its own shares.
    """
    if not category.shares:
        return curves
    of_kept = curves[..., :-1]
    if category.rare:
        return np.dstack([of_kept, of_kept[..., category.kept.index(category.stand_in)]])
    return np.dstack([of_kept, of_kept @ category.shares])


def _with_one_missing_node(curves: np.ndarray, cells: np.ndarray, n_knots: int) -> np.ndarray:
    """Return the curves with the nodes of the blank and of each code averaged into one, by their rows.

    `curves` has shape (n_models, n_scores, n_knots + 1 + n_codes), and `cells` holds the sampled numbers.
    """
    of_knots, of_missing = np.split(curves, [n_knots], axis=2)
    code_rows = [has_tag(cells, position).sum() for position in range(of_missing.shape[2] - 1)]
    rows = np.array([np.isnan(cells).sum() - sum(code_rows), *code_rows])
    return np.dstack([of_knots, np.average(of_missing, axis=2, weights=rows if rows.any() else None)])


def _curves(evidence: Evidence, name: str, settings: np.ndarray) -> np.ndarray:
    """Return the mean scores with the column set to each value: (n_models, n_scores, n_settings)."""
    background = background_rows(evidence, 1 if _is_cheap(evidence) else BACKGROUND_ROWS)
    rows = background[np.tile(np.arange(len(background)), len(settings))]

    def curve_of(model: Model) -> np.ndarray:
        own = _as_read_by(model, rows, evidence)
        if name in model.features.columns:
            own = with_column(own, model.features.columns.index(name), settings.repeat(len(background)))
        return averaged(model, outputs(model, own), len(settings))

    # An estimator's warnings would be about rows that nobody gave it.
    with warnings.catch_warnings(action="ignore"):
        return np.array([curve_of(model) for model in _models(evidence)])


def _of_usual_values(
    evidence: Evidence,
    name: str,
    axis: TermAxis,
    position: Position,
    settings: np.ndarray,
    is_usual: np.ndarray,
) -> Effect | None:
    """Return the effect under a Pipeline that refuses blanks or new levels. Their nodes get no effect."""
    try:
        usual = _curves(evidence, name, settings[is_usual])
    except EstimatorError:
        return None
    shares = axis.shares(position)[is_usual]
    curves = np.repeat((usual @ shares / shares.sum())[..., None], len(settings), axis=2)
    curves[..., is_usual] = usual
    return _centred(evidence, axis, curves, position)


def _along_a_term(evidence: Evidence, term: Term) -> Effect | None:
    """Return the dependence on one part of a date, with its other parts held as they are."""
    cells = Cells(evidence.model.features, evidence.sampled_rows)
    is_filled = ~np.isnan([cells.numbers(column) for column in term.columns]).any(axis=0)
    values = term.values(cells)[is_filled]
    if not len(values):
        return None
    if term.cycle == "weekday":
        axis = TermAxis(term, "levels", np.arange(PERIODS["weekday"]))
        values = values.astype(np.intp)
    else:
        quantiles = np.linspace(0, 1, KNOTS_OF_A_DATE)
        knots = np.unique(values)
        if len(knots) > len(quantiles):
            knots = np.unique(np.quantile(values, quantiles, method="nearest"))
        axis = TermAxis(term, "lines", knots)
    random = np.random.default_rng(evidence.experiment.seed)
    background = evidence.sampled_rows[random.permutation(np.flatnonzero(is_filled))[:BACKGROUND_ROWS]]

    curves = []
    for model in _models(evidence):
        X = np.tile(
            model.predictor.inputs(model.encoding, _as_read_by(model, background, evidence)),
            (len(axis.knots), 1),
        )
        # A fold's rows may span too little time for it to have the term.
        own = [j for j, each in enumerate(model.terms) if each.name == term.name]
        X[:, own] = axis.knots.repeat(len(background))[:, None]
        curve = averaged(model, model.predictor.output(X), len(axis.knots))
        # A blank date lacks all its parts at once, so the last node is not used.
        curves.append(np.column_stack([curve, curve.mean(axis=1)]))
    return _centred(evidence, axis, np.array(curves), axis.place(values))


def _centred(
    evidence: Evidence,
    axis: TermAxis,
    curves: np.ndarray,
    position: Position,
    means: np.ndarray | None = None,
) -> Effect | None:
    """Return the effect, centred over the rows and with standard errors, or None if a curve is not finite.

    `curves` has shape (n_models, n_scores, n_nodes), with the final model first and then its folds. `means`,
    with shape (n_models, n_scores), overrides the centre.
    """
    if not np.isfinite(curves).all():
        return None
    shares = axis.shares(position)
    curves = curves - (curves @ shares if means is None else means)[..., None]
    # Fits that each leave out one fold are a jackknife. Along time they are not, and only show the drift.
    count = len(evidence.folds)
    inflation = 1 if evidence.experiment.time else (count - 1) / np.sqrt(count)
    errors = inflation * curves[1:].std(axis=0, ddof=1)
    spread = float(np.sqrt(np.square(interpolate(curves[0], position)).mean()))
    return Effect((axis,), curves[0], spread, shares, errors)


def averaged(model: Model, output: np.ndarray, nodes: int) -> np.ndarray:
    """Return each score's mean over the background rows at each node, with shape (n_scores, n_nodes).

    `output` holds all the background rows at the first node, then all at the second, and so on.
    """
    if isinstance(model.family, Brier):
        return as_scores(output.reshape(nodes, -1, output.shape[1]).mean(axis=1), LEAST_PROBABILITY)
    scores = as_scores(output)
    return np.asarray(scores.reshape(len(scores), nodes, -1).mean(axis=2))


def _number_axis(evidence: Evidence, name: str) -> tuple[TermAxis, np.ndarray, np.ndarray]:
    """Return a number's axis, the sampled rows' values along it, and the model's input at each node."""
    features = evidence.model.features
    values = features.numbers_of(evidence.sample.frame, name)
    filled = values[~np.isnan(values)]
    knots = np.unique(filled)
    if len(knots) > len(QUANTILES):
        knots = np.unique(np.quantile(filled, QUANTILES, method="nearest"))
    given = getattr(np, features.transforms[name])(knots) if name in features.transforms else knots
    encoding = evidence.model.encoding
    # The knots are in the column's own units, whatever the model makes of it.
    term = Term(
        name, "number", Numbers.name, Number(name, float(encoding.mean[features.number_positions[name]]))
    )
    blank = encoding.blank_flags.get(name)
    codes = features.missing_codes.get(name, ())
    if codes:
        is_missing = Sum((IsBlank(name), *(HoldsCode(name, code) for code in codes)))
        blank = Term(f"{name}[blank]", "blank", BlankFlags.name, is_missing)
    settings = np.array([*given, np.nan, *map(tagged_nan, range(len(codes)))])
    return TermAxis(term, "lines", knots, blank), values, settings


def _level_axis(evidence: Evidence, name: str) -> tuple[TermAxis, np.ndarray, np.ndarray]:
    """Return a category's axis, the sampled rows' nodes along it, and the level's code at each node."""
    features = evidence.model.features
    category = evidence.model.encoding.category(name)
    axis = TermAxis(category.code, "levels", np.arange(len(category.kept) + category.pooled))
    nodes = axis.term.values(Cells(features, evidence.sampled_rows)).astype(np.intp)
    kept = [features.level_codes[name][level] for level in category.kept]
    # A level that was never seen is scored with the pooled ones.
    return axis, nodes, np.r_[kept, np.full(1 + category.pooled, -1)]


def _many_level_axis(evidence: Evidence, name: str) -> tuple[TermAxis, np.ndarray, np.ndarray]:
    """Return what `_level_axis` does for a category of many levels, keeping only the strongest.

    They are the strongest in the category's ridge regression. The codes end with those of some random rows.
    """
    model = evidence.model
    features = model.features
    parts = (part for term in model.terms if term.kind == "number" for part in term.expression.walk())
    tables = [part.table(features)[:-1] for part in parts if isinstance(part, Lookup) and part.column == name]
    chosen = strongest(np.array(tables), LEVELS_OF_A_CODE) if tables else np.arange(0)
    levels = tuple(features.levels[name][code] for code in chosen)
    positions = Lookup(name, levels, tuple(map(float, range(len(levels)))), default=-1.0)
    term = replace(model.encoding.category(name).code, expression=positions)
    cells = Cells(features, evidence.sampled_rows)
    random = np.random.default_rng(evidence.experiment.seed)
    of_random_rows = random.choice(cells.codes(name), ROWS_FOR_A_CODES_MEAN)
    axis = TermAxis(term, "levels", np.arange(len(levels)))
    return axis, term.values(cells).astype(np.intp), np.r_[chosen, -1, of_random_rows]
