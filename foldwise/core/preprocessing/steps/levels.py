"""A flag for each level of each category."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldwise.core.data.column_uses import MOST_LEVELS
from foldwise.core.data.features import Features
from foldwise.core.preprocessing.expressions import Lookup
from foldwise.core.preprocessing.steps.step import ENOUGH_ROWS, Basis, Step, SummaryMap, TrainingSet
from foldwise.core.preprocessing.sufficient_statistics import Summary, Totals
from foldwise.core.preprocessing.terms import Term

NO_TERM = -1
SHARE_OF_EACH = -2  # In place of one flag, a level sets each flag of its category to a fraction.


@dataclass(frozen=True)
class Category:
    """What a training set showed of a categorical column: which levels have enough rows for a term."""

    column: str
    kept: tuple[str, ...]  # The baseline first.
    pooled: bool  # The other levels, and new ones, then share a last term; otherwise they have none.
    rare: tuple[str, ...]  # Those that were seen, but too seldom for a term of their own.
    # Each kept level's share of the training weight, if a new level is scored at the levels' mean.
    shares: tuple[float, ...] = ()

    def averaging_new_levels(self, weights: Mapping[str, float]) -> "Category":
        """Return the category with the `shares` of these training weights, unless a new level has a pool."""
        if self.pooled:
            return self
        total = sum(weights.values())
        return replace(self, shares=tuple(weights[level] / total for level in self.kept))

    @property
    def named_levels(self) -> tuple[str, ...]:
        """Return the levels that the flags tell from a new one. Rare levels are fitted as the baseline."""
        return self.kept + self.rare if self.shares else self.kept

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
        values = tuple(float(each == level) for each in self.named_levels)
        return Lookup(self.column, self.named_levels, values, default=self.shares[self.kept.index(level)])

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
        flag_of_level = np.concatenate([lookup[:-1] for lookup in flag_lookups(features, terms)])
        has_flag = flag_of_level != NO_TERM

        def flags(summary: Summary) -> np.ndarray:
            levels = summary.parts(features).levels
            totals = np.zeros((len(terms), len(levels)))
            np.add.at(totals, flag_of_level[has_flag], levels.T[has_flag])
            return totals.T

        return flags


def flag_lookups(features: Features, flags: Sequence[Term]) -> list[np.ndarray]:
    """Return, for each category, which of the flags each level sets, and last which a new level sets."""
    lookups = {column: np.full(len(levels) + 1, NO_TERM) for column, levels in features.levels.items()}
    for position, flag in enumerate(flags):
        assert isinstance(flag.expression, Lookup)
        lookup = lookups[flag.expression.column]
        values = flag.expression.table(features)
        lookup[values > 0] = SHARE_OF_EACH
        lookup[values == 1] = position
    return list(lookups.values())


def learn_categories(training: TrainingSet) -> tuple[Category, ...]:
    count = len(training.features.levels)
    return tuple(_learn_category(training.features, training.basis, training.totals, j) for j in range(count))


def _learn_category(features: Features, basis: Basis, totals: Totals, j: int) -> Category:
    """Return the baseline, the kept levels and the rare levels of the category at position `j`."""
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
    return Category(name, tuple(labels[k] for k in in_order), pooled, tuple(labels[k] for k in rare_levels))
