"""A Model as a scikit-learn pipeline of library parts, which loads where foldwise is not installed.

Each step is fitted on a few made-up rows, for its shapes, and then given what the Model learned.
"""

import warnings
from functools import singledispatch
from typing import Any

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import KBinsDiscretizer
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.tree._tree import NODE_DTYPE
from sklearn.tree._tree import Tree as Nodes

from foldwise.core.data.features import NO_EXPOSURE
from foldwise.core.models.export_additive import as_linear, linear_regression
from foldwise.core.models.export_boosted import as_stock
from foldwise.core.models.export_reading import READING_TYPES, reader
from foldwise.core.models.model import Model
from foldwise.core.models.predictors import (
    Additive,
    Boosted,
    Centres,
    Components,
    Linear,
    Logit,
    RegressionTree,
    Tree,
)
from foldwise.core.preprocessing.steps.stock import as_type, by_column
from foldwise.core.tasks.classification import labels

# What skops must be told to trust, beyond its own list, to load these pipelines.
TRUSTED_TYPES = [
    *READING_TYPES,
    "numpy.asarray",
    "numpy.dtype",
    "pandas.DataFrame",
    "scipy.interpolate._bsplines.BSpline",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.tree._tree.Tree",
]
Steps = list[tuple[str, Any]]


def as_pipeline(model: Model) -> Pipeline:
    with warnings.catch_warnings(action="ignore"):  # About the made-up rows.
        read = reader(model)
        steps = [("read", read), ("encode", _encoder(model, read.get_feature_names_out()))]
        return Pipeline([*steps, *_estimator(model.predictor, model)])


def _encoder(model: Model, columns: np.ndarray) -> ColumnTransformer:
    features, steps = model.features, [step for step, _ in model.encoding.spans]
    dates = {column.name for column in model.inputs if column.kind == "date"}
    made_up = {name: np.datetime64("2000-01-01", "s") if name in dates else 1.0 for name in features.numbers}
    parts = [(step.name, *step.transformer(dates)) for step in steps]
    if features.exposure:
        zero = SimpleImputer(missing_values=0.0, strategy="constant", fill_value=NO_EXPOSURE)
        offset = [("read", as_type("float64")), ("zero", zero), ("log", by_column(np.log))]
        parts.append(("offset", Pipeline(offset), [features.exposure]))
        made_up[features.exposure] = 1.0
    encoder = ColumnTransformer(parts, sparse_threshold=0)
    encoder.fit(pd.DataFrame([made_up | dict.fromkeys(features.levels, "")] * 2)[columns])
    for step in steps:
        step.restore(encoder.named_transformers_[step.name])
    return encoder


@singledispatch
def _estimator(predictor: Any, model: Model) -> Steps:
    raise NotImplementedError(type(predictor))


@_estimator.register
def _of_linear(predictor: Linear, model: Model) -> Steps:
    slopes = np.r_[predictor.slopes, [1.0] if model.features.exposure else []]
    return _through_the_link(linear_regression(slopes, predictor.intercept), model)


@_estimator.register
def _of_additive(predictor: Additive, model: Model) -> Steps:
    steps, linear = as_linear(predictor, model.encoding)
    return [*steps, *_estimator(linear, model)]


def _through_the_link(stock: Any, model: Model) -> Steps:
    if not model.family.log_link:
        return [("model", stock)]
    wrapped = TransformedTargetRegressor(LinearRegression(), func=np.log, inverse_func=np.exp)
    wrapped.fit(np.zeros((2, stock.n_features_in_)), np.ones(2)).regressor_ = stock
    return [("model", wrapped)]


@_estimator.register
def _of_logit(predictor: Logit, model: Model) -> Steps:
    classes = labels(model.features.classes)
    order = np.argsort(classes)
    weights = np.column_stack([np.zeros(len(predictor.weights)), predictor.weights])[:, order]
    weights = (
        weights[:, 1:] - weights[:, :1] if len(order) == 2 else weights - weights.mean(axis=1, keepdims=True)
    )
    stock = LogisticRegression(C=model.params.get("C", 1.0))
    stock.classes_, stock.coef_, stock.intercept_ = classes[order], weights[1:].T.copy(), weights[0].copy()
    stock.n_features_in_ = len(weights) - 1
    return _with_cutoff(stock, model, can_tie=not weights[0].any())


@_estimator.register
def _of_tree(predictor: Tree, model: Model) -> Steps:
    classes = labels(model.features.classes)
    order = np.argsort(classes)
    stock = DecisionTreeClassifier(max_depth=model.params["max_depth"])
    stock.fit(np.zeros((len(order), len(predictor.importances))), classes)
    bins, stock.tree_ = _nodes(predictor, predictor.probabilities[:, order])
    return bins + _with_cutoff(stock, model, can_tie=bool(np.isclose(predictor.probabilities, 0.5).any()))


@_estimator.register
def _of_regression_tree(predictor: RegressionTree, model: Model) -> Steps:
    stock = DecisionTreeRegressor(max_depth=model.params["max_depth"])
    stock.fit(np.zeros((1, len(predictor.importances))), [0.0])
    bins, stock.tree_ = _nodes(predictor, predictor.values[:, None])
    return [*bins, ("model", stock)]


def _nodes(tree: Tree | RegressionTree, values: np.ndarray) -> tuple[Steps, Nodes]:
    nodes = np.zeros(len(tree.left), dtype=NODE_DTYPE)
    nodes["left_child"], nodes["right_child"], nodes["feature"] = tree.left, tree.right, tree.term
    bins, thresholds = ([], tree.threshold) if tree.single_precision else _binned(tree)
    nodes["threshold"], nodes["impurity"] = thresholds, tree.impurity
    nodes["n_node_samples"], nodes["weighted_n_node_samples"] = tree.rows, tree.weight
    depth = max(len(steps) for _, steps in tree.paths())
    stock = Nodes(len(tree.importances), np.array([values.shape[1]], dtype=np.intp), 1)
    values = np.array(values[:, None], order="C")
    stock.__setstate__({"max_depth": depth, "node_count": len(nodes), "nodes": nodes, "values": values})
    return bins, stock


def _binned(tree: Tree | RegressionTree) -> tuple[Steps, np.ndarray]:
    """A step that numbers the stretches between each term's thresholds, and the thresholds in those numbers.

    The stock tree compares in single precision, in which these numbers are exact and the values may not be.
    """
    terms, thresholds = len(tree.importances), np.array(tree.threshold)
    bins = KBinsDiscretizer(2, encode="ordinal", strategy="uniform").fit(np.outer([0.0, 1.0], np.ones(terms)))
    for j in range(terms):
        cuts, places = np.unique(tree.threshold[tree.term == j], return_inverse=True)
        thresholds[tree.term == j] = places + 0.5
        # A bin includes its lower edge, whereas a value on a threshold goes left.
        bins.bin_edges_[j] = np.r_[-np.inf, np.nextafter(cuts, np.inf), np.inf]
        bins.n_bins_[j] = len(cuts) + 1
    return [("bins", bins)], thresholds


@_estimator.register
def _of_boosted(predictor: Boosted, model: Model) -> Steps:
    steps, stock = as_stock(predictor, model.encoding)
    if predictor.has_classes:
        return [*steps, *_with_cutoff(stock, model, can_tie=not predictor.forest.left.any())]
    return [*steps, *_through_the_link(stock, model)]


def _with_cutoff(stock: Any, model: Model, *, can_tie: bool) -> Steps:
    """A row on the cutoff is called positive, where a plain classifier would call its first class."""
    classes = labels(model.features.classes)
    if len(classes) > 2 or (model.cutoff == 0.5 and not can_tie):
        return [("model", stock)]
    wrapped = FixedThresholdClassifier(
        FrozenEstimator(stock),
        threshold=model.cutoff,
        pos_label=classes.tolist()[1],
        response_method="predict_proba",
    )
    return [("model", wrapped.fit(np.zeros((2, stock.n_features_in_)), classes))]


@_estimator.register
def _of_centres(predictor: Centres, model: Model) -> Steps:
    centres = np.array(predictor.centres, order="C")
    stock = KMeans(len(centres), init=centres, max_iter=1).fit(centres)
    stock.cluster_centers_ = centres
    return [("model", stock)]


@_estimator.register
def _of_components(predictor: Components, model: Model) -> Steps:
    count, terms = predictor.loadings.shape
    stock = PCA(count)
    stock.components_, stock.mean_ = np.array(predictor.loadings), np.array(predictor.mean)
    stock.explained_variance_ = predictor.variances[:count].copy()
    stock.explained_variance_ratio_ = predictor.ratios[:count]
    stock.n_components_, stock.n_features_in_ = count, terms
    # MLflow serves only what has `predict`, so the projection passes through an identity regression.
    return [("pca", stock), ("model", linear_regression(np.eye(count), np.zeros(count)))]
