"""Boosted trees, put back into scikit-learn's estimator."""

from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor, VotingRegressor
from sklearn.ensemble._hist_gradient_boosting.common import PREDICTOR_RECORD_DTYPE
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import Pipeline

from foldwise.core.models.export_additive import linear_map, linear_regression
from foldwise.core.models.forest import Forest
from foldwise.core.models.predictors import Boosted
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.preprocessing.steps.levels import MOST_LEVELS
from foldwise.core.tasks.classification import labels

BITS = 256  # In scikit-learn's set of levels.


def as_stock(predictor: Boosted, encoding: Encoding) -> tuple[list[tuple[str, Any]], Any]:
    """The steps from the design, and an estimator of the classes or of the score with its offset."""
    layout, exposure = predictor.layout, bool(encoding.features.exposure)
    width = len(encoding.terms) + exposure
    parts = [(f"category_{j}", "passthrough", list(layout.flags(j))) for j in range(len(layout.levels))]
    parts.append(("numbers", "passthrough", list(range(layout.numbers + len(layout.blanks)))))
    codes = ColumnTransformer(parts).fit(np.zeros((1, width)))
    for j, count in enumerate(layout.levels):
        name, _, flags = codes.transformers_[j]
        codes.transformers_[j] = name, linear_map(np.arange(1.0, count + 1)[None]), flags
    if not exposure:
        return [("codes", codes)], _ensemble(predictor, encoding, 1)
    # The one stock way to add an offset to trees is a vote, which halves both.
    offset = linear_regression(2 * np.eye(width)[-1], 0.0)
    trees = Pipeline([("codes", codes), ("trees", _ensemble(predictor, encoding, 2))])
    vote = VotingRegressor([("trees", LinearRegression()), ("offset", offset)])
    vote.estimators_ = [trees, offset]
    return [], vote


def _ensemble(predictor: Boosted, encoding: Encoding, factor: float) -> Any:
    layout, classes = predictor.layout, labels(encoding.features.classes)
    is_category = np.arange(len(layout.levels) + layout.numbers + len(layout.blanks)) < len(layout.levels)
    # These rows hold every code, so that the estimator's own numbering of levels changes nothing.
    made_up = np.arange(MOST_LEVELS + 1.0)
    kind = HistGradientBoostingClassifier if len(classes) else HistGradientBoostingRegressor
    stock = kind(max_iter=1, categorical_features=is_category)
    stock.fit(np.outer(made_up, is_category), np.resize(classes, len(made_up)) if len(classes) else made_up)
    order = np.argsort(classes) if len(classes) > 2 else np.array([0])
    if len(classes) == 2 and classes[0] > classes[1]:
        factor = -factor
    ends = [*predictor.forest.roots.tolist(), len(predictor.forest.left)]
    trees = [_tree(predictor.forest, slice(*span), factor) for span in pairwise(ends)]
    stock._predictors = [[trees[start + k] for k in order] for start in range(0, len(trees), len(order))]
    stock._baseline_prediction, stock._preprocessor = factor * predictor.intercept[None, order], None
    return stock


def _tree(forest: Forest, own: slice, factor: float) -> TreePredictor:
    nodes, of_levels = np.zeros(own.stop - own.start, PREDICTOR_RECORD_DTYPE), forest.level_set[own] >= 0
    nodes["value"], nodes["is_leaf"] = factor * forest.value[own], forest.left[own] == 0
    nodes["feature_idx"], nodes["num_threshold"] = forest.column[own], forest.threshold[own]
    nodes["left"], nodes["right"] = (
        np.maximum(side[own] - own.start, 0) for side in (forest.left, forest.right)
    )
    nodes["is_categorical"], nodes["bitset_idx"] = of_levels, (np.cumsum(of_levels) - 1) * of_levels
    flags = np.zeros((of_levels.sum(), BITS), dtype=bool)
    flags[:, : forest.goes_left.shape[1]] = forest.goes_left[forest.level_set[own][of_levels]]
    bitsets = np.packbits(flags, axis=1, bitorder="little").view("<u4").astype(np.uint32)
    return TreePredictor(nodes, bitsets, bitsets)
