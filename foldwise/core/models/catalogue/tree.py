"""A CART classifier with Gini impurity."""

from typing import Literal

import numpy as np

from foldwise.core.errors import InputError
from foldwise.core.families import Family
from foldwise.core.families.categorical import Brier
from foldwise.core.models.predictors import Tree
from foldwise.core.models.spec import Count, Fit, ModelSpec, Settings, one_by_one
from foldwise.core.preprocessing.design import Design
from foldwise.core.tasks import CLASSIFICATION


class TreeSettings(Settings):
    max_depth: Count = 3
    min_samples_leaf: Count = 1
    class_weight: Literal["balanced"] | None = None

    def make_family(self, classes: int) -> Family:
        return Brier(classes, bool(self.class_weight))


def _fit(design: Design, settings: TreeSettings) -> Fit:
    from sklearn.tree import DecisionTreeClassifier

    if np.abs(design.X).max(initial=0) > np.finfo(np.float32).max:
        raise InputError("A tree works in single precision, which ends at 3e38. Leave `standardize` on.")
    grown = DecisionTreeClassifier(
        max_depth=settings.max_depth,
        min_samples_leaf=settings.min_samples_leaf,
        random_state=design.seed,
    ).fit(design.X, design.y, design.row_weights(design.rows))
    nodes = grown.tree_
    probabilities = np.zeros((nodes.node_count, len(design.encoding.features.classes)))
    probabilities[:, grown.classes_] = nodes.value[:, 0]
    arrays = (
        nodes.children_left,
        nodes.children_right,
        nodes.feature,
        nodes.threshold,
        probabilities,
        nodes.n_node_samples,
        nodes.weighted_n_node_samples,
        nodes.impurity,
        grown.feature_importances_,
    )
    return Fit(Tree(*(np.array(array) for array in arrays)))  # type: ignore[arg-type]


TREE = ModelSpec(
    name="tree",
    description="A few rules that sort rows into classes",
    task=CLASSIFICATION,
    settings=TreeSettings,
    fit=one_by_one(_fit),
    to_compare={"max_depth": "auto"},
    robust=True,
)
