"""Each kind of predictor as SQL over the features: a filled number `x_`, its flag `blank_`, a level `x_`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import singledispatch
from math import prod
from typing import Any

import numpy as np

from foldwise.core.errors import InputError
from foldwise.core.models.effects import Axis
from foldwise.core.models.model import Model
from foldwise.core.models.predictors import (
    LEAF,
    Additive,
    Boosted,
    RegressionTree,
    Tree,
)
from foldwise.core.preprocessing.steps.levels import OTHER_LABEL, Levels
from foldwise.export.sql.writer import Writer, case, less, number, product, total
from foldwise.export.weights import Weighted, weights_of

MOST_LEAVES = 20_000
Factors = tuple[str, ...]


class Terms:
    """The design's terms by the features' aliases."""

    def __init__(self, sql: Writer, model: Model) -> None:
        self.sql, self.model, self.encoding = sql, model, model.encoding
        features = model.features
        self.numbers = [sql.alias("x", name) for name in features.numbers]
        self.blanks = {j: sql.alias("blank", features.numbers[j]) for j in self.encoding.blanks}
        # Each category's alias, and the level that sets each of its flags.
        self.categories = [
            (sql.alias("x", name), kept[self.encoding.basis.drop_first :] + [OTHER_LABEL] * pooled)
            for name, kept, pooled in self.encoding.step(Levels).kept_levels()
        ]
        self.levels = [(alias, level) for alias, levels in self.categories for level in levels]
        self._pooled = [category.pooled for category in self.encoding.categories]

    def linear(self, intercept: float, slopes: np.ndarray) -> str:
        """Numbers stay centred, which keeps the digits of one that lies far from zero."""
        encoding, count = self.encoding, len(self.encoding.powers)
        centre, scale = encoding.scaling
        weights = slopes[:count] / encoding.power_scaling[1]
        summands = [number(intercept - weights @ encoding.power_scaling[0])]
        for power, weight in zip(encoding.powers, weights, strict=True):
            if weight:
                factors = [less(self.numbers[j], centre[j]) for j in power]
                summands.append(product(weight / prod(scale[j] for j in power), factors))
        flags = iter(slopes[count:])
        summands += [product(weight, [alias]) for alias in self.blanks.values() if (weight := next(flags))]
        for alias, levels in self.categories:
            if table := [
                (self.sql.literal(each), number(weight)) for each in levels if (weight := next(flags))
            ]:
                summands.append(case(table, "0", of=alias))
        return total(summands)

    def at_most(self, term: int, threshold: float) -> str:
        """The condition under which a term of a design without powers is at most the threshold."""
        if term < len(self.numbers):
            return (
                f"{self.numbers[term]} <= {number(float(self.encoding.in_units(np.array(threshold), term)))}"
            )
        if (flag := term - len(self.numbers)) < len(self.blanks):
            return f"{list(self.blanks.values())[flag]} = 0"
        alias, level = self.levels[flag - len(self.blanks)]
        return f"{alias} <> {self.sql.literal(level)}"

    def among(self, category: int, codes: np.ndarray) -> str:
        """`codes` says whether no flag, and then whether each of the category's flags, is wanted."""
        alias, levels = self.categories[category]
        rest = bool(codes[len(levels) if self._pooled[category] else 0])
        unlike = [level for level, code in zip(levels, codes[1:], strict=False) if code != rest]
        if not unlike:
            return "1 = 1" if rest else "1 = 0"
        return f"{alias} {'NOT IN' if rest else 'IN'} {self.sql.literals(unlike)}"


@singledispatch
def scores(predictor: Any, terms: Terms) -> list[str]:
    """On the scale of the link: one, or else one for each class, segment or component."""
    raise InputError(
        f"A {terms.model.spec.name} model cannot be written as SQL. Score with `foldwise predict`."
    )


@scores.register
def _of_weights(predictor: Weighted, terms: Terms) -> list[str]:
    return [terms.linear(weights[0], weights[1:]) for weights in weights_of(predictor).T]


@scores.register
def _of_additive(predictor: Additive, terms: Terms) -> list[str]:
    return [
        total(
            [
                number(intercept),
                *(_table(terms, each.axes, {(): each.values[k]}) for each in predictor.effects),
            ]
        )
        for k, intercept in enumerate(predictor.intercept)
    ]


def _table(terms: Terms, axes: Sequence[Axis], parts: dict[Factors, np.ndarray]) -> str:
    """A sum of products, whose weights are looked up along the axes. A line adds a product for its slope."""
    if not axes:
        return total(
            [product(float(weight), factors) for factors, weight in parts.items() if weight] or ["0"], " "
        )
    axis, branches = axes[0], []
    for condition, node, is_sloped in _pieces(terms, axis):
        piece = {factors: values[node] for factors, values in parts.items()}
        if is_sloped:
            along, width = less(terms.numbers[axis.column], axis.knots[node]), np.diff(axis.knots)[node]
            piece |= {
                (*key, along): (values[node + 1] - values[node]) / width for key, values in parts.items()
            }
        branches.append((condition, _table(terms, axes[1:], piece)))
    return case(branches[:-1], branches[-1][1])


def _pieces(terms: Terms, axis: Axis) -> Iterator[tuple[str, int, bool]]:
    """Each stretch of the axis: its condition, its node, and whether it slopes. The last is for the rest."""
    last = len(axis.knots)
    if axis.shape == "levels":
        alias, levels = terms.categories[axis.column]
        pooled = levels[-1] == OTHER_LABEL
        for node, level in enumerate(levels[: last - pooled]):
            yield f"{alias} = {terms.sql.literal(level)}", node, False
        yield "", last - pooled, False
        return
    alias = terms.numbers[axis.column]
    if axis.column in terms.blanks:
        yield f"{terms.blanks[axis.column]} = 1", last, False
    if axis.shape == "lines" and last > 1:
        yield f"{alias} < {number(axis.knots[0])}", 0, False
    for node, end in enumerate(axis.knots[1:]):
        yield f"{alias} < {number(end)}", node, axis.shape == "lines"
    yield "", last - 1, False


@scores.register
def _of_tree(predictor: Tree | RegressionTree, terms: Terms) -> list[str]:
    """A classifier's score is the number of the row's leaf."""
    thresholds = (
        _beyond_single_precision(predictor.threshold) if predictor.single_precision else predictor.threshold
    )
    leaves = []
    for node, steps in predictor.paths():
        if predictor.left[node] == LEAF:
            tightest = {predictor.term[at]: thresholds[at] for at, went_left in steps if went_left}
            value = str(node) if isinstance(predictor, Tree) else number(predictor.values[node])
            leaves.append(([terms.at_most(*bound) for bound in tightest.items()], value))
    _refuse_too_many(len(leaves))
    return [_first_leaf(leaves)]


def _first_leaf(leaves: Sequence[tuple[list[str], str]]) -> str:
    """Leaves stand from left to right, so a row that went right has failed an earlier one's conditions."""
    return case(((" AND ".join(conditions), value) for conditions, value in leaves[:-1]), leaves[-1][1])


def _beyond_single_precision(thresholds: np.ndarray) -> np.ndarray:
    """Where values stop rounding, in single precision, to at most each threshold."""
    single = thresholds.astype(np.float32)
    below = np.where(single > thresholds, np.nextafter(single, np.float32(-np.inf)), single)
    return (below.astype(float) + np.nextafter(below, np.float32(np.inf))) / 2


@scores.register
def _of_boosted(predictor: Boosted, terms: Terms) -> list[str]:
    forest, categories = predictor.forest, len(predictor.layout.levels)
    _refuse_too_many(int(np.count_nonzero(forest.left == 0)))

    def leaves(node: int, conditions: list[str]) -> list[tuple[list[str], str]]:
        if not forest.left[node]:
            return [(conditions, number(forest.value[node]))]
        if (column := int(forest.column[node])) < categories:
            condition = terms.among(column, forest.goes_left[forest.level_set[node]])
        else:
            condition = terms.at_most(column - categories, forest.threshold[node])
        return leaves(forest.left[node], [*conditions, condition]) + leaves(forest.right[node], conditions)

    trees = defaultdict(list)
    for place, root in enumerate(forest.roots):
        trees[place % len(predictor.intercept)].append(_first_leaf(leaves(root, [])))
    return [total([number(intercept), *trees[k]]) for k, intercept in enumerate(predictor.intercept)]


def _refuse_too_many(leaves: int) -> None:
    if leaves > MOST_LEAVES:
        raise InputError(
            f"The model has {leaves:,} leaves, and SQL is written for at most {MOST_LEAVES:,}, since engines "
            "limit a statement's size. Train a smaller one, or `--model additive`."
        )
