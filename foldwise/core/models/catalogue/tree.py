"""A CART classifier with Gini impurity."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from foldwise.core.families import Family
from foldwise.core.families.categorical import Brier
from foldwise.core.models.predictors import LEAF, Tree
from foldwise.core.models.spec import Count, Fit, ModelSpec, Settings
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.steps.step import Basis
from foldwise.core.tasks import CLASSIFICATION


class TreeSettings(Settings):
    max_depth: Count = 3
    min_samples_leaf: Count = 1
    class_weight: Literal["balanced"] | None = None

    @property
    def basis(self) -> Basis:
        # Splits depend on order alone, and taking off a mean that one wild cell sets would blur the order.
        return replace(super().basis, standardize=False, always_centre=False)

    def make_family(self, classes: int) -> Family:
        return Brier(classes, bool(self.class_weight))


def _fit(design: Design, candidates: Sequence[TreeSettings], _start: Any) -> list[Fit]:
    """Trees grow on each term's ranks, which give the same splits whatever its scale.

    scikit-learn works in single precision, and takes values within 1e-7 of each other for one.
    """
    ranks = np.empty(design.X.shape, np.float32, order="F")
    for j, term in enumerate(design.encoding.terms):
        values = design.X[:, j]
        ranks[:, j] = np.unique(values, return_inverse=True)[1] if term.kind == "number" else values
    return [_grow(design, ranks, settings) for settings in candidates]


def _grow(design: Design, ranks: np.ndarray, settings: TreeSettings) -> Fit:
    from sklearn.tree import DecisionTreeClassifier

    grown = DecisionTreeClassifier(
        max_depth=settings.max_depth,
        min_samples_leaf=settings.min_samples_leaf,
        random_state=design.seed,
    ).fit(ranks, design.y, design.row_weights(design.rows))
    nodes = grown.tree_
    probabilities = np.zeros((nodes.node_count, len(design.encoding.features.classes)))
    probabilities[:, grown.classes_] = nodes.value[:, 0]
    arrays = (
        nodes.children_left,
        nodes.children_right,
        nodes.feature,
        _thresholds(nodes, ranks, design.X),
        probabilities,
        nodes.n_node_samples,
        nodes.weighted_n_node_samples,
        nodes.impurity,
        grown.feature_importances_,
    )
    return Fit(Tree(*(np.array(array) for array in arrays), single_precision=False))  # type: ignore[arg-type, misc]


def _thresholds(nodes: Any, ranks: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Each node's threshold in its term's own units: halfway between the rows that it parts."""
    thresholds, pending = np.array(nodes.threshold), [(0, np.arange(len(X)))]
    left, right, term = nodes.children_left, nodes.children_right, nodes.feature
    while pending:
        node, rows = pending.pop()
        if left[node] == LEAF:
            continue
        values, goes_left = X[rows, term[node]], ranks[rows, term[node]] <= thresholds[node]
        below, above = values[goes_left].max(), values[~goes_left].min()
        # A value that lies just halfway goes left in any unit, however that unit rounds it.
        middle, slack = below / 2 + above / 2, 4 * np.spacing(max(abs(below), abs(above)))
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
)
