"""Each kind of predictor as SQL over its terms. One that is not known here is refused by name."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import singledispatch

import numpy as np

from foldwise.core.errors import InputError
from foldwise.core.models.effects import Effect, TermAxis
from foldwise.core.models.forest import LEAF, NO_LEVEL_SET, Forest
from foldwise.core.models.predictors import Additive, Boosted, Predictor, Tree
from foldwise.core.preprocessing.expressions import Lookup
from foldwise.core.preprocessing.terms import Term
from foldwise.export.sql.terms import TermWriter
from foldwise.export.sql.writer import case, minus, number, product, total

MOST_LEAVES = 20_000
MOST_CELLS_IN_A_CASE = 150  # A pair with more is looked up by a join.
Factors = tuple[str, ...]


@singledispatch
def scores(predictor: Predictor, terms: TermWriter) -> list[str]:
    """Return the SQL of each score on the link's scale: one, or one for each class, segment or component."""
    weights = predictor.weights_by_term()
    if weights is None:
        raise InputError(
            f"A {terms.model.spec.name} model cannot be written as SQL. Score with `foldwise predict`."
        )
    return [_weighted_sum(terms, intercept, slopes) for intercept, *slopes in weights.T.tolist()]


def _weighted_sum(terms: TermWriter, intercept: float, slopes: Sequence[float]) -> str:
    """Return SQL for a linear score. All the level flags of one category become a single look-up."""
    summands = [number(intercept)]
    flags: dict[str, list[tuple[Lookup, float]]] = defaultdict(list)
    for term, slope in zip(terms.model.terms, slopes, strict=True):
        if not slope:
            continue
        if term.kind == "level":
            flags[term.columns[0]].append((_lookup_of(term), slope))
        else:
            summands.append(product(slope / term.scale, [terms.centred(term)]))
    summands += [
        terms.table(_combined_lookup(column, weighted_flags)) for column, weighted_flags in flags.items()
    ]
    return total(summands)


def _combined_lookup(column: str, weighted: Sequence[tuple[Lookup, float]]) -> Lookup:
    """Return the one look-up that equals a weighted sum of look-ups in the same column."""
    tables = [
        (dict(zip(each.levels, each.values, strict=True)), each.default, weight) for each, weight in weighted
    ]
    levels = tuple(dict.fromkeys(level for table, _, _ in tables for level in table))
    values = tuple(
        sum(weight * table.get(level, default) for table, default, weight in tables) for level in levels
    )
    return Lookup(column, levels, values, sum(weight * default for _, default, weight in tables))


def _lookup_of(term: Term) -> Lookup:
    """Return the expression of a level's flag or of a category's code."""
    assert isinstance(term.expression, Lookup)
    return term.expression


@scores.register
def _additive_scores(predictor: Additive, terms: TermWriter) -> list[str]:
    effects = [_effect(terms, effect) for effect in predictor.effects]
    sums = []
    for score, intercept in enumerate(predictor.intercept):
        tables = [by_score[score] for by_score in effects]
        trends = [_trend(terms, effect, score) for effect in predictor.effects if effect.trend is not None]
        words = [terms.centred(effect.terms[score]) for effect in predictor.words]
        sums.append(total([number(intercept), *tables, *trends, *words]))
    return sums


def _effect(terms: TermWriter, effect: Effect) -> list[str]:
    """Return the effect's value for each score, without any trend."""
    if len(effect.axes) > 1 and effect.values[0].size > MOST_CELLS_IN_A_CASE:
        return terms.grids.add(effect, [_position(terms, axis) for axis in effect.axes])
    axis, *others = effect.axes
    if isinstance(axis.term.expression, Lookup) and not others:
        return [terms.table(_direct_lookup(axis.term.expression, axis, values)) for values in effect.values]
    return [_nested_cases(terms, effect.axes, {(): values}) for values in effect.values]


def _direct_lookup(codes: Lookup, axis: TermAxis, values: np.ndarray) -> Lookup:
    """Return the look-up that goes straight from a level to the value at its node."""
    nodes = axis.place(np.array([*codes.values, codes.default], dtype=np.intp)).node
    *by_level, default = values[nodes].tolist()
    return Lookup(codes.column, codes.levels, tuple(by_level), default)


def _position(terms: TermWriter, axis: TermAxis) -> str:
    """Return the row's node along the axis and, on a broken line, its fraction of the way to the next."""
    return _nested_cases(terms, [axis], {(): np.arange(axis.size, dtype=float)})


def _trend(terms: TermWriter, effect: Effect, score: int) -> str:
    """Return SQL for the linear trend that an effect of time adds beyond its last knot."""
    assert effect.trend is not None
    [axis] = effect.axes
    value = terms.value(axis.term)
    end = axis.knots[-1]
    branches = [(f"{terms.value(axis.blank)} > 0", "0")] if axis.blank else []
    branches.append((f"{value} > {number(end)}", product(effect.trend[score], [minus(value, end)])))
    return case(branches, "0")


def _nested_cases(terms: TermWriter, axes: Sequence[TermAxis], parts: dict[Factors, np.ndarray]) -> str:
    """Return SQL for a sum of products whose weights are looked up along the axes, as nested CASEs.

    `parts` maps the SQL factors of each product to its weights, an array with one dimension for each axis.
    Between two knots, an interpolated axis adds further products for its slope.
    """
    if not axes:
        products = [product(float(weight), factors) for factors, weight in parts.items() if weight]
        return total(products or ["0"], " ")
    axis = axes[0]
    branches = []
    for condition, node, is_sloped in _pieces(terms, axis):
        piece = {factors: values[node] for factors, values in parts.items()}
        if is_sloped:
            past_knot = minus(terms.value(axis.term), axis.knots[node])
            width = axis.knots[node + 1] - axis.knots[node]
            for factors, values in parts.items():
                piece[*factors, past_knot] = (values[node + 1] - values[node]) / width
        branches.append((condition, _nested_cases(terms, axes[1:], piece)))
    return case(branches[:-1], branches[-1][1])


def _pieces(terms: TermWriter, axis: TermAxis) -> Iterator[tuple[str, int, bool]]:
    """Yield (condition, node, is_sloped) for each interval or level of the axis.

    The last one has an empty condition, and takes all remaining rows.
    """
    last = len(axis.knots)
    if axis.term.cycle == "weekday":
        for day in range(last):
            yield f"{terms.value(axis.term)} = {day}", day, False
        yield "", last, False
        return
    if axis.shape == "levels":
        codes = _lookup_of(axis.term)
        for code in codes.values:
            yield terms.among(codes, [code]), int(code), False
        yield "", int(axis.place(np.array([codes.default])).node[0]), False
        return
    value = terms.value(axis.term)
    if axis.blank:
        yield f"{terms.value(axis.blank)} > 0", last, False
    if axis.shape == "lines" and last > 1:
        yield f"{value} < {number(axis.knots[0])}", 0, False
    for node, end in enumerate(axis.knots[1:]):
        yield f"{value} < {number(end)}", node, axis.shape == "lines"
    yield "", last - 1, False


@scores.register
def _tree_scores(predictor: Tree, terms: TermWriter) -> list[str]:
    """Return the SQL of a tree's one score: its prediction or, for a classifier, the row's leaf number."""
    _refuse_too_many_leaves(predictor.forest)
    if predictor.has_classes:
        return [_tree_case(terms, predictor.forest, 0, str)]
    return [_tree_case(terms, predictor.forest, 0, lambda leaf: number(predictor.values[leaf]))]


@scores.register
def _boosted_scores(predictor: Boosted, terms: TermWriter) -> list[str]:
    forest = predictor.forest
    _refuse_too_many_leaves(forest)
    trees = [
        _tree_case(terms, forest, root, lambda leaf: number(predictor.values[leaf])) for root in forest.roots
    ]
    n_scores = len(predictor.intercept)
    return [
        total([number(intercept), *trees[k::n_scores]]) for k, intercept in enumerate(predictor.intercept)
    ]


def _tree_case(terms: TermWriter, forest: Forest, root: int, value_of: Callable[[int], str]) -> str:
    """Return one CASE over the leaves from left to right.

    A row that goes right has failed the conditions of an earlier leaf, so only the left turns are tested.
    """
    branches = []
    for leaf, path in forest.leaf_paths(root):
        turns = [node for node, went_left in path if went_left]
        # Of several limits on one term, the last is the tightest. Sets of levels need not nest.
        tightest = {(forest.term[node], forest.level_set[node]): node for node in turns}
        conditions = [_goes_left(terms, forest, node) for node in tightest.values()]
        branches.append((" AND ".join(conditions), value_of(leaf)))
    return case(branches[:-1], branches[-1][1])


def _goes_left(terms: TermWriter, forest: Forest, node: int) -> str:
    """Return the condition that a row takes the left branch at this node."""
    term = forest.tested(node)
    if forest.level_set[node] == NO_LEVEL_SET:
        return terms.at_most(term, forest.limit(node))
    codes = np.flatnonzero(forest.goes_left[forest.level_set[node]]) - 1
    return terms.among(_lookup_of(term), codes.tolist())


def _refuse_too_many_leaves(forest: Forest) -> None:
    leaves = int(np.count_nonzero(forest.left == LEAF))
    if leaves > MOST_LEAVES:
        raise InputError(
            f"The model has {leaves:,} leaves, and SQL is written for at most {MOST_LEAVES:,}, since engines "
            "limit a statement's size. Train a smaller model, or use `--model additive`."
        )
