"""scikit-learn's histogram gradient boosting: not readable, but the measure of what readability costs."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from foldwise.core.data.column_uses import MOST_LEVELS
from foldwise.core.families import Tweedie
from foldwise.core.models.catalogue.additive import CurveSettings
from foldwise.core.models.forest import LEAF, NO_LEVEL_SET, Forest
from foldwise.core.models.predictors import Boosted
from foldwise.core.models.solvers.additive.column_scores import column_scores
from foldwise.core.models.spec import Count, Fit, ModelSpec, Positive, one_by_one
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.expressions import Cells
from foldwise.core.preprocessing.terms import Term, matrix_of, named_apart
from foldwise.core.tasks import REGRESSION

PATIENCE = 20  # Rounds without a gain on the rows that are set aside, which are one in ...
ONE_IN = 10
NEVER = -50.0  # The score of a class that the training rows lack.


class BoostingSettings(CurveSettings):
    learning_rate: Positive = 0.05
    max_iter: Count = 1_000
    max_leaf_nodes: Annotated[int, Field(ge=2, lt=2**16)] = 15
    min_samples_leaf: Count = 20


def _fit(design: Design, settings: BoostingSettings) -> Fit[Boosted]:
    from sklearn._loss import HalfTweedieLoss
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    settings.require_monotone_terms(design.encoding)
    features = design.encoding.features
    scores = list(column_scores(design))
    terms = tuple(named_apart([*design.encoding.coded_terms, *(term for term, _ in scores)]))
    is_category = np.array([term.kind == "category" for term in terms], dtype=bool)
    family = design.family
    classes = len(features.classes)
    own_values = matrix_of(design.encoding.coded_terms, Cells(features, design.rows))
    inputs = np.column_stack([own_values, *(held_out for _, held_out in scores)])
    y = design.rows.y
    weight = design.row_weights(design.rows)
    # scikit-learn keeps gradients in single precision, and stops by an absolute tolerance.
    centre = 0.0
    unit = 1.0
    loss = {}
    if isinstance(family, Tweedie):
        centre, (y, weight) = float(design.best_constant()), family.rates(design.rows)
        y = y * np.exp(-centre)
        loss = {"loss": HalfTweedieLoss(family.power)}
    elif not classes:
        centre = float(design.best_constant())
        unit = float(y.std()) or 1.0
        y = (y - centre) / unit
    fitted, aside = _stopping_rows(design, y if classes else y > y.min())
    held = {features.numbers[j]: direction for j, direction in settings.directions(features).items()}
    directions = np.array([held.get(term.subject, 0) for term in terms], dtype=int)
    signs = orientation(inputs, terms)
    # scikit-learn takes a negative code for a blank, so every code moves up by one.
    inputs = inputs * signs + is_category
    directions *= signs
    if y.min() == y.max() or not aside.any():
        return Fit(Boosted(*_forest(terms, [], [], signs), _constant(design), bool(classes)))

    stock = (HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor)(
        **settings.model_dump(include={"learning_rate", "max_iter", "max_leaf_nodes", "min_samples_leaf"}),
        **loss,
        categorical_features=is_category,
        monotonic_cst=directions if directions.any() else None,
        early_stopping=True,
        n_iter_no_change=PATIENCE,
        random_state=design.seed,
    )
    weights = [None if weight is None else weight[part] / weight.mean() for part in (fitted, aside)]
    stock.fit(
        inputs[fitted],
        y[fitted],
        weights[0],
        X_val=inputs[aside],
        y_val=y[aside],
        sample_weight_val=weights[1],
    )
    if design.last_fold_with_gap:  # The latest rows only chose the number of rounds, and matter most.
        stock.set_params(early_stopping=False, max_iter=max(int(stock.validation_score_.argmax()), 1))
        stock.fit(inputs, y, None if weight is None else weight / weight.mean())

    # Where a class is lacking, its trees are empty. Of two that are left, the second takes the one score.
    intercept = np.zeros(1)
    places = [0]
    if classes > 2:
        intercept = np.where(np.isin(np.arange(classes), stock.classes_), 0.0, NEVER)
        places = stock.classes_[-stock.n_trees_per_iteration_ :].tolist()
    intercept[places] += centre + unit * stock._baseline_prediction[0]
    rounds = (dict(zip(places, each, strict=True)) for each in stock._predictors)
    trees = [each.get(score) for each in rounds for score in range(len(intercept))]
    known = stock._preprocessor.named_transformers_["encoder"].categories_ if is_category.any() else []
    predictor = Boosted(*_forest(terms, trees, known, signs, unit), intercept, bool(classes))
    return Fit(predictor, statistics={"rounds": stock.n_iter_})


def orientation(inputs: np.ndarray, terms: Sequence[Term]) -> np.ndarray:
    """Signs that give each number its long tail on the right.

    scikit-learn splits a gap between rows at its left end, so age and year of birth would give two models.
    """
    signs = np.ones(inputs.shape[1], dtype=int)
    for j, term in enumerate(terms):
        values = inputs[:, j]
        if term.kind == "number" and values.mean() < np.median(values) - 1e-9 * np.ptp(values):
            signs[j] = -1
    return signs


def _stopping_rows(design: Design, strata: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return flags of the rows that the trees are grown on, and of those that say when to stop.

    A row's near copy among the first would keep the trees growing. So the two are parted by the gap or by
    entity, provided that the first hold every stratum.
    """
    sides = design.last_fold_with_gap
    if sides is None and design.entities is not None:
        entities = np.unique(design.entities[design.rows.index], return_inverse=True)[1]
        aside = _set_aside(np.zeros(entities.max() + 1), design.seed)[entities]
        sides = ~aside, aside
    if sides and sides[1].any() and np.isin(strata, strata[sides[0]]).all():
        return sides
    aside = _set_aside(strata, design.seed)
    return ~aside, aside


def _set_aside(strata: np.ndarray, seed: int) -> np.ndarray:
    """One row in ten of each stratum, at random. The first of each stays, so that training sees them all."""
    order = np.random.default_rng(seed).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    aside = np.zeros(len(strata), dtype=bool)
    aside[order[ONE_IN // 2 :: ONE_IN]] = True
    aside[order[np.unique(strata[order], return_index=True)[1]]] = False
    return aside


def _constant(design: Design) -> np.ndarray:
    constant = design.best_constant()
    if not design.encoding.features.classes:
        return constant[None]
    scores = np.log(np.maximum(constant, np.exp(NEVER)))
    return np.diff(scores) if len(scores) == 2 else scores


def _forest(
    terms: tuple[Term, ...], trees: list[Any], known: list[np.ndarray], signs: np.ndarray, unit: float = 1.0
) -> tuple[Forest, np.ndarray]:
    """Return the splits of scikit-learn's trees, and the value of each node. None stands for an empty tree.

    `known` gives each category's codes in the order in which scikit-learn numbered them.
    """
    from sklearn.ensemble._hist_gradient_boosting.common import PREDICTOR_RECORD_DTYPE

    stump = np.zeros(1, dtype=PREDICTOR_RECORD_DTYPE)
    stump["is_leaf"] = True
    parts = [stump if tree is None else tree.nodes for tree in trees]
    nodes = np.concatenate([stump[:0], *parts])
    starts = np.cumsum([0, *map(len, parts)])
    owner = np.repeat(np.arange(len(parts)), np.diff(starts))
    is_inner = nodes["is_leaf"] == 0
    left, right = (np.where(is_inner, nodes[side] + starts[owner], LEAF) for side in ("left", "right"))

    value = unit * nodes["value"]
    rows = nodes["count"].astype(float)
    for depth in range(int(nodes["depth"].max(initial=0)), -1, -1):
        inner = np.flatnonzero(is_inner & (nodes["depth"] == depth))
        value[inner] = sum(value[child] * rows[child] for child in (left[inner], right[inner])) / rows[inner]

    splits = np.flatnonzero(is_inner & (nodes["is_categorical"] == 1))
    level_set = np.full(len(nodes), NO_LEVEL_SET)
    level_set[splits] = np.arange(len(splits))
    # A code that training did not see goes the way of a blank.
    goes_left = np.repeat(nodes["missing_go_to_left"][splits, None] == 1, MOST_LEVELS + 1, axis=1)
    for flags, node, tree in zip(goes_left, nodes[splits], owner[splits], strict=True):
        codes = known[node["feature_idx"]].astype(np.intp)
        words = trees[tree].raw_left_cat_bitsets[node["bitset_idx"]]
        flags[codes] = np.unpackbits(words.astype("<u4").view(np.uint8), count=len(codes), bitorder="little")
    column = nodes["feature_idx"].copy()
    threshold = nodes["num_threshold"].copy()
    turned = is_inner & (signs[column] < 0)
    left[turned], right[turned] = right[turned], left[turned]
    threshold[turned] = np.nextafter(-threshold[turned], -np.inf)
    return Forest(terms, starts[:-1], left, right, column, threshold, level_set, goes_left), value


BOOSTING = ModelSpec(
    name="boosting",
    description="Hundreds of small trees: accurate, but not readable",
    task=REGRESSION,
    settings=BoostingSettings,
    fit=one_by_one(_fit),
    any_target=True,
    any_column=True,
)
