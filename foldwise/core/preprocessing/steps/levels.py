"""A flag for each level of each category."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from foldwise.core.data.column_uses import MOST_LEVELS
from foldwise.core.data.features import Features
from foldwise.core.preprocessing.compact import NO_TERM, SHARE_OF_EACH
from foldwise.core.preprocessing.expressions import Lookup
from foldwise.core.preprocessing.steps.step import ENOUGH_ROWS, Basis, Step, SummaryMap, TrainingSet
from foldwise.core.preprocessing.sufficient_statistics import Summary
from foldwise.core.preprocessing.terms import Term


@dataclass(frozen=True)
class Category:
    """What a training set showed of a categorical column: which levels have enough rows for a term."""

    column: str
    kept: tuple[str, ...]  # The baseline first.
    pooled: bool  # The other levels, and new ones, then share a last term; otherwise they have none.
    rare: tuple[str, ...]  # Those that were seen, but too seldom for a term of their own.
    # Each kept level's share of the training weight, if a new level is scored at the levels' mean.
    shares: tuple[float, ...] = ()
    fitted_as: str | None = None  # The kept level whose flag the rare levels set, if they set one.

    @property
    def named_levels(self) -> tuple[str, ...]:
        """Return the levels that the flags tell from a new one."""
        return self.kept + self.rare if self.shares else self.kept

    @property
    def stand_in(self) -> str:
        """Return the level as which a linear model scores the rare levels that have no pool."""
        return self.kept[0] if self.fitted_as is None else self.fitted_as

    def flags(self, *, drop_first: bool) -> Iterator[Term]:
        """Yield a term for each kept level, and one for the pooled levels."""
        for level in self.kept[drop_first:]:
            is_level = self._is_level(level)
            yield Term(f"{self.column}[{level or 'blank'}]", "level", Levels.name, is_level, level)
        if self.pooled:
            is_other = Lookup(self.column, self.kept, (0.0,) * len(self.kept), default=1.0)
            yield Term(f"{self.column}[other]", "level", Levels.name, is_other)

    def _is_level(self, level: str) -> Lookup:
        """Return the flag of a kept level. With `shares`, a new level gets the flag's training mean."""
        if not self.shares:
            return Lookup(self.column, (level,), (1.0,), default=0.0)
        position = self.kept.index(level)
        values = [0.0] * len(self.kept) + [float(level == self.fitted_as)] * len(self.rare)
        values[position] = 1.0
        return Lookup(self.column, self.named_levels, tuple(values), default=self.shares[position])

    @property
    def code(self) -> Term:
        """Return the category as one term.

        Its value is a kept level's position, the next position for a pooled level, or else -1.
        """
        positions = tuple(map(float, range(len(self.kept))))
        default = float(len(self.kept) if self.pooled else NO_TERM)
        return Term(self.column, "category", Levels.name, Lookup(self.column, self.kept, positions, default))


class Levels(Step):
    name = "levels"

    def learn(self, training: TrainingSet) -> Iterator[Term]:
        for category in learn_categories(training):
            yield from category.flags(drop_first=training.basis.drop_first)

    def most_terms(self, features: Features, basis: Basis) -> int:
        return sum(min(len(levels), MOST_LEVELS) - basis.drop_first for levels in features.levels.values())

    def from_summaries(self, features: Features, basis: Basis, terms: Sequence[Term]) -> SummaryMap:
        lookups = [lookup[:-1] for lookup in flag_lookups(features, terms)]
        flag_of_level = np.concatenate(lookups)
        has_flag = flag_of_level > NO_TERM
        is_new = flag_of_level == SHARE_OF_EACH
        category_of_level = np.repeat(np.arange(len(lookups)), [len(lookup) for lookup in lookups])
        shares = new_level_flags(features, terms)[category_of_level[is_new]]

        def flags(summary: Summary) -> np.ndarray:
            levels = summary.parts(features).levels
            totals = np.zeros((len(terms), len(levels)))
            np.add.at(totals, flag_of_level[has_flag], levels.T[has_flag])
            return totals.T + levels[:, is_new] @ shares

        return flags


def flag_lookups(features: Features, flags: Sequence[Term]) -> list[np.ndarray]:
    """Return, for each category, which of the flags each level sets, and last which a new level sets."""
    lookups = {column: np.full(len(levels) + 1, NO_TERM) for column, levels in features.levels.items()}
    for position, flag in enumerate(flags):
        expression = flag.expression
        assert isinstance(expression, Lookup)
        lookup = lookups[expression.column]
        codes = features.level_codes[expression.column]
        # All flags with a default list the same levels, so the first shows which levels are unlisted.
        if expression.default and lookup[-1] == NO_TERM:
            is_unlisted = np.ones(len(lookup), dtype=bool)
            is_unlisted[[codes[level] for level in expression.levels]] = False
            lookup[is_unlisted] = position if expression.default == 1 else SHARE_OF_EACH
        for level in compress(expression.levels, expression.values):
            lookup[codes[level]] = position
    return list(lookups.values())


def new_level_flags(features: Features, flags: Sequence[Term]) -> np.ndarray:
    """Return what a new level of each category puts in each flag, in shape (n_categories, n_flags)."""
    values = np.zeros((len(features.levels), len(flags)))
    for position, flag in enumerate(flags):
        assert isinstance(flag.expression, Lookup)
        values[features.category_positions[flag.expression.column], position] = flag.expression.default
    return values


def learn_categories(training: TrainingSet) -> tuple[Category, ...]:
    return tuple(_learn_category(training, j) for j in range(len(training.features.levels)))


def _learn_category(training: TrainingSet, j: int) -> Category:
    """Return the baseline, the kept levels and the rare levels of the category at position `j`."""
    features = training.features
    basis = training.basis
    totals = training.totals
    name = list(features.levels)[j]
    counts = totals.level_counts[j]
    weights = totals.level_weights[j]
    order = np.argsort(-weights, kind="stable")
    by_size = order[counts[order] > 0].tolist()
    fewest_rows = basis.fewest_rows(totals)

    positives = totals.level_positives[j] if basis.pool_all_zero and totals.level_positives else None

    def is_rare(size: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return whether each level, or a pool of levels, has too little data for a term of its own.

        `size` takes an array with a figure for every level, and returns it as it is or as a pool's total.
        """
        too_few = np.maximum(size(counts), size(weights)) < fewest_rows
        if positives is None:
            return too_few
        return too_few | (size(positives) == 0) & (size(counts) * positives.sum() < ENOUGH_ROWS * totals.n)

    reference = features.references.get(name, -1)
    baseline = [by_size[0]] if reference is None else [reference] if reference in by_size else []
    may_pool = basis.min_level_rows != 1
    is_rare_alone = is_rare(np.asarray).tolist()
    rare = {level for level in by_size if may_pool and level not in baseline and is_rare_alone[level]}
    common = [level for level in by_size if level not in rare and level not in baseline]
    kept = baseline + common or by_size[:1]
    rare_levels = sorted(rare - {*kept})
    pooled = bool(rare_levels) and not is_rare(lambda figures: figures[rare_levels].sum())
    if len(kept) + pooled > MOST_LEVELS:
        kept = kept[: MOST_LEVELS - 1]
        pooled = True
    in_order = [*baseline, *sorted(kept[len(baseline) :])]
    labels = features.levels[name]
    category = Category(
        name, tuple(labels[k] for k in in_order), pooled, tuple(labels[k] for k in rare_levels)
    )
    if pooled or not basis.drop_first:
        return category
    # A level that set no flag would count as the baseline, which depends on what the levels are called.
    sizes = weights.astype(np.float64)
    if rare_levels:
        commonest = _commonest(training, j, in_order)
        sizes[commonest] += sizes[rare_levels].sum()
        category = replace(category, fitted_as=labels[commonest])
    return replace(category, shares=tuple((sizes[in_order] / sum(weights.tolist())).tolist()))


def _commonest(training: TrainingSet, j: int, levels: list[int]) -> int:
    """Return the heaviest of these levels of category `j` or, of equals, the first in the table."""
    weights = training.totals.level_weights[j]
    heaviest = list(compress(levels, weights[levels] == weights[levels].max()))
    if len(heaviest) == 1:
        return heaviest[0]
    first_rows = np.full(len(weights), np.iinfo(np.intp).max)
    for rows in training.blocks():
        np.minimum.at(first_rows, rows.codes[:, j], rows.index)
    return heaviest[first_rows[heaviest].argmin()]
