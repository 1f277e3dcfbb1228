"""scikit-learn's histogram gradient boosting: not readable, but the measure of what readability costs."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from foldwise.core.data.column_uses import MOST_LEVELS
from foldwise.core.families import Tweedie
from foldwise.core.families.family import weights_of
from foldwise.core.models.catalogue.additive import CurveSettings
from foldwise.core.models.forest import LEAF, NO_LEVEL_SET, Forest
from foldwise.core.models.predictors import Boosted
from foldwise.core.models.solvers.additive.column_scores import column_scores
from foldwise.core.models.spec import Count, Fit, ModelSpec, Positive, one_by_one
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.expressions import Cells
from foldwise.core.preprocessing.terms import Term, matrix_of, with_distinct_names
from foldwise.core.tasks import REGRESSION

# Boosting stops after PATIENCE rounds without a gain on the validation rows, which are one row in ONE_IN.
PATIENCE = 20
ROWS_PER_VALIDATION_ROW = 10
ABSENT_CLASS_SCORE = -50.0  # The score of a class that the training rows lack.


class BoostingSettings(CurveSettings):
    learning_rate: Positive = 0.05
    max_iter: Count = 1_000
    max_leaf_nodes: Annotated[int, Field(ge=2, lt=2**16)] = 15
    min_samples_leaf: Count = 20


def _fit(design: Design, settings: BoostingSettings) -> Fit[Boosted]:
    """Fit scikit-learn's gradient boosting with early stopping, and return its trees as plain arrays."""
    from sklearn._loss import HalfTweedieLoss
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    settings.require_monotone_terms(design.encoding)
    design = design.by_case()
    features = design.encoding.features
    scores = list(column_scores(design))
    terms = tuple(with_distinct_names([*design.encoding.coded_terms, *(term for term, _ in scores)]))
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
        centre = float(design.best_constant())
        y, weight = family.rates(design.rows)
        y = y * np.exp(-centre)
        loss = {"loss": HalfTweedieLoss(family.power)}
    elif not classes:
        centre = float(design.best_constant())
        unit = float(y.std()) or 1.0
        y = (y - centre) / unit
    training, validation = _stopping_shares(design, y if classes else y > y.min())
    monotone = {features.numbers[j]: direction for j, direction in settings.directions(features).items()}
    directions = np.array([monotone.get(term.subject, 0) for term in terms], dtype=int)
    signs = orientation(inputs, terms)
    # scikit-learn takes a negative code for a blank, so every code moves up by one.
    inputs = inputs * signs + is_category
    directions *= signs
    if y.min() == y.max() or not validation.any():
        return Fit(Boosted(*_to_forest(terms, [], [], signs), _constant_scores(design), bool(classes)))

    estimator = (HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor)(
        **settings.model_dump(include={"learning_rate", "max_iter", "max_leaf_nodes", "min_samples_leaf"}),
        **loss,
        categorical_features=is_category,
        monotonic_cst=directions if directions.any() else None,
        early_stopping=True,
        n_iter_no_change=PATIENCE,
        random_state=design.seed,
    )
    relative = None if weight is None else weight / weight.mean()
    weights = [None if relative is None else (relative * part)[part > 0] for part in (training, validation)]
    estimator.fit(
        inputs[training > 0],
        y[training > 0],
        weights[0],
        X_val=inputs[validation > 0],
        y_val=y[validation > 0],
        sample_weight_val=weights[1],
    )
    if design.last_fold_with_gap:  # The latest rows only chose the number of rounds, and matter most.
        estimator.set_params(early_stopping=False, max_iter=max(int(estimator.validation_score_.argmax()), 1))
        estimator.fit(inputs, y, relative)

    # Where a class is lacking, its trees are empty. Of two that are left, the second takes the one score.
    intercept = np.zeros(1)
    places = [0]
    if classes > 2:
        intercept = np.where(np.isin(np.arange(classes), estimator.classes_), 0.0, ABSENT_CLASS_SCORE)
        places = estimator.classes_[-estimator.n_trees_per_iteration_ :].tolist()
    intercept[places] += centre + unit * estimator._baseline_prediction[0]
    rounds = (dict(zip(places, each, strict=True)) for each in estimator._predictors)
    trees = [each.get(score) for each in rounds for score in range(len(intercept))]
    category_codes = (
        estimator._preprocessor.named_transformers_["encoder"].categories_ if is_category.any() else []
    )
    predictor = Boosted(*_to_forest(terms, trees, category_codes, signs, unit), intercept, bool(classes))
    return Fit(predictor, statistics={"rounds": estimator.n_iter_})


def orientation(inputs: np.ndarray, terms: Sequence[Term]) -> np.ndarray:
    """Return a sign for each column of `inputs` that puts a number's long tail on the right.

    scikit-learn splits a gap between rows at its left end, so age and year of birth would give two models.
    """
    signs = np.ones(inputs.shape[1], dtype=int)
    for j, term in enumerate(terms):
        values = inputs[:, j]
        if term.kind == "number" and values.mean() < np.median(values) - 1e-9 * np.ptp(values):
            signs[j] = -1
    return signs


def _stopping_shares(design: Design, strata: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the share of each row that the trees grow on, and the share that stops them, both (n_rows,).

    Only a row that stands for several cases of a frequency table is divided, by drawing cases at random.
    """
    training, validation = _stopping_rows(design, strata)
    if not design.encoding.features.has_dealt_cases:
        return training, validation
    counts = np.rint(weights_of(design.rows)).astype(np.int64)
    drawn = np.random.default_rng(design.seed).binomial(counts, 1 / ROWS_PER_VALIDATION_ROW)
    aside = np.where(counts > 1, np.minimum(drawn, counts - 1) / counts, validation)
    return 1 - aside, aside


def _stopping_rows(design: Design, strata: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return boolean masks of the rows to grow the trees on, and of the validation rows that stop them.

    A validation row with a near copy among the training rows would keep the trees growing. So the two sets
    are separated by the gap in time or by entity, provided that the training rows hold every stratum.
    """
    sides = design.last_fold_with_gap
    if sides is None and design.entities is not None:
        entities = np.unique(design.entities[design.rows.index], return_inverse=True)[1]
        aside = _validation_mask(np.zeros(entities.max() + 1), design.seed)[entities]
        sides = ~aside, aside
    if sides and sides[1].any() and np.isin(strata, strata[sides[0]]).all():
        return sides
    aside = _validation_mask(strata, design.seed)
    return ~aside, aside


def _validation_mask(strata: np.ndarray, seed: int) -> np.ndarray:
    """Return a mask of a random tenth of each stratum. At least one row of each is left for training."""
    order = np.random.default_rng(seed).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    aside = np.zeros(len(strata), dtype=bool)
    aside[order[ROWS_PER_VALIDATION_ROW // 2 :: ROWS_PER_VALIDATION_ROW]] = True
    aside[order[np.unique(strata[order], return_index=True)[1]]] = False
    return aside


def _constant_scores(design: Design) -> np.ndarray:
    """Return the scores of the best constant model, with shape (n_scores,)."""
    constant = design.best_constant()
    if not design.encoding.features.classes:
        return constant[None]
    scores = np.log(np.maximum(constant, np.exp(ABSENT_CLASS_SCORE)))
    return np.diff(scores) if len(scores) == 2 else scores


def _to_forest(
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
    tree_of_node = np.repeat(np.arange(len(parts)), np.diff(starts))
    is_inner = nodes["is_leaf"] == 0
    left, right = (np.where(is_inner, nodes[side] + starts[tree_of_node], LEAF) for side in ("left", "right"))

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
    for flags, node, tree in zip(goes_left, nodes[splits], tree_of_node[splits], strict=True):
        codes = known[node["feature_idx"]].astype(np.intp)
        bitset = trees[tree].raw_left_cat_bitsets[node["bitset_idx"]]
        flags[codes] = np.unpackbits(bitset.astype("<u4").view(np.uint8), count=len(codes), bitorder="little")
    column = nodes["feature_idx"].copy()
    threshold = nodes["num_threshold"].copy()
    is_mirrored = is_inner & (signs[column] < 0)
    left[is_mirrored], right[is_mirrored] = right[is_mirrored], left[is_mirrored]
    threshold[is_mirrored] = np.nextafter(-threshold[is_mirrored], -np.inf)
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
