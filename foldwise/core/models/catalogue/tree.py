"""CART: for classes with Gini impurity, and for numbers with squared error."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from foldwise.core.families import Family
from foldwise.core.families.categorical import Brier
from foldwise.core.models.forest import LEAF, NO_LEVEL_SET, Forest
from foldwise.core.models.predictors import Tree
from foldwise.core.models.spec import Count, Fit, ModelSpec, Settings
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.steps.step import Basis, LevelRows
from foldwise.core.tasks import CLASSIFICATION, REGRESSION


class GrowthSettings(Settings):
    """The settings that classification and regression trees share."""

    max_depth: Count = 3
    min_samples_leaf: Count = 1

    @property
    def basis(self) -> Basis:
        # Splits depend on order alone, and taking off a mean that one wild cell sets would blur the order.
        return replace(super().basis, standardize=False, always_centre=False)


class RegressionTreeSettings(GrowthSettings):
    min_level_rows: LevelRows | None = "auto"


class TreeSettings(GrowthSettings):
    class_weight: Literal["balanced"] | None = None

    def make_family(self, classes: int) -> Family:
        return Brier(classes, bool(self.class_weight))


def _fit(design: Design, candidates: Sequence[GrowthSettings], _start: Any) -> list[Fit]:
    """Return a tree for each candidate, grown on each term's ranks.

    Ranks give the same splits whatever a term's scale. The values themselves would not, since scikit-learn
    works in single precision and treats values within 1e-7 of each other as equal.
    """
    ranks = np.empty(design.X.shape, np.float32, order="F")
    for j, term in enumerate(design.encoding.terms):
        values = design.X[:, j]
        ranks[:, j] = np.unique(values, return_inverse=True)[1] if term.kind == "number" else values
    return [_grow(design, ranks, settings) for settings in candidates]


def _grow(design: Design, ranks: np.ndarray, settings: GrowthSettings) -> Fit:
    """Return one tree, grown by scikit-learn on `ranks`, which has shape (n_rows, n_terms)."""
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    classes = len(design.encoding.features.classes)
    # scikit-learn takes variances from sums of squares, and calls a node pure below an absolute limit.
    centre, unit = (0, 1) if classes else (design.y.mean(), design.y.std() or 1.0)
    grown = (DecisionTreeClassifier if classes else DecisionTreeRegressor)(
        max_depth=settings.max_depth, min_samples_leaf=settings.min_samples_leaf, random_state=design.seed
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")  # A note says what to do.
        grown.fit(ranks, design.y if classes else (design.y - centre) / unit, design.row_weights(design.rows))
    nodes = grown.tree_
    values = centre + unit * nodes.value[:, 0, 0]
    if classes:
        values = np.zeros((nodes.node_count, classes))
        values[:, grown.classes_] = nodes.value[:, 0]
    forest = Forest(
        design.encoding.terms,
        roots=np.zeros(1, dtype=np.intp),
        left=np.array(nodes.children_left),
        right=np.array(nodes.children_right),
        term=np.array(nodes.feature),
        threshold=_thresholds(nodes, ranks, design.X),
        level_set=np.full(nodes.node_count, NO_LEVEL_SET),
        goes_left=np.empty((0, 0), dtype=bool),
    )
    tree = Tree(forest, values, np.array(nodes.n_node_samples), grown.feature_importances_)
    return Fit(_naming_smaller_levels(tree, nodes, design.X) if design.has_all_rows else tree)


def _naming_smaller_levels(tree: Tree, nodes: Any, X: np.ndarray) -> Tree:
    """Return the tree in which each split between just two levels tests for the one of less weight.

    Either flag divides the training rows alike, so scikit-learn's choice follows the order of the names. But
    any third level goes the way of the level that is not tested for.
    """
    forest = tree.forest
    weight = nodes.weighted_n_node_samples
    sizes = list(zip(weight, nodes.impurity, strict=True))  # Of two equal sides, the more varied is larger.
    term = forest.term.copy()
    left = forest.left.copy()
    right = forest.right.copy()
    for moves in forest.moves(X):
        for node in np.unique(moves.node):
            tested = forest.tested(node)
            if tested.kind != "level" or sizes[right[node]] <= sizes[left[node]]:
                continue
            left_rows = moves.row[moves.child == left[node]]
            for j in np.flatnonzero(X[left_rows[0]] == 1):
                other = forest.terms[j]
                if other.kind == "level" and other.columns == tested.columns and X[left_rows, j].all():
                    term[node] = j
                    left[node], right[node] = right[node], left[node]
    if np.array_equal(term, forest.term):
        return tree
    inner = forest.inner_nodes
    impurity = weight * nodes.impurity
    gains = np.bincount(term[inner], (impurity - impurity[left] - impurity[right])[inner], len(forest.terms))
    forest = replace(forest, term=term, left=left, right=right)
    return replace(tree, forest=forest, importances=gains / (gains.sum() or 1))


def _thresholds(nodes: Any, ranks: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Return each node's threshold in its term's own units, halfway between the rows that it separates."""
    thresholds = np.array(nodes.threshold)
    pending = [(0, np.arange(len(X)))]
    left = nodes.children_left
    right = nodes.children_right
    term = nodes.feature
    while pending:
        node, rows = pending.pop()
        if left[node] == LEAF:
            continue
        values = X[rows, term[node]]
        goes_left = ranks[rows, term[node]] <= thresholds[node]
        below = values[goes_left].max()
        above = values[~goes_left].min()
        # A value that lies just halfway goes left in any unit, however that unit rounds it.
        middle = below / 2 + above / 2
        slack = 4 * np.spacing(max(abs(below), abs(above)))
        thresholds[node] = 0 if abs(middle) < slack else min(middle + slack, np.nextafter(above, below))
        pending += [(left[node], rows[goes_left]), (right[node], rows[~goes_left])]
    return thresholds


TREE = ModelSpec(
    name="tree",
    description="A few rules that sort rows into classes",
    task=CLASSIFICATION,
    settings=TreeSettings,
    fit=_fit,
    to_compare={"max_depth": "auto"},
    robust=True,
    isolates_values=True,
)
REGRESSION_TREE = ModelSpec(
    name="regression_tree",
    description="A few rules that each predict a number",
    task=REGRESSION,
    settings=RegressionTreeSettings,
    fit=_fit,
    to_compare={"max_depth": "auto"},
    isolates_values=True,
)
