"""A flag for each level of each category."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import methodcaller
from typing import Any, Self

import numpy as np

from foldwise.core.data.features import BLANK, Features, Rows
from foldwise.core.preprocessing.compact import FlagLayout
from foldwise.core.preprocessing.steps.step import ENOUGH_ROWS, Basis, Reread, Step, Term
from foldwise.core.preprocessing.steps.stock import as_one_step, method
from foldwise.core.preprocessing.sufficient_statistics import Summary, Totals

MOST_LEVELS = 100
NO_TERM = -1
BLANK_LABEL, OTHER_LABEL = "(blank)", "(other levels)"  # In the saved pipeline.


@dataclass(frozen=True)
class Category:
    """How one category is encoded. Levels are positions among the column's levels in Features."""

    kept: tuple[int, ...]  # The baseline first.
    pooled: bool  # The other levels, and new ones, then share a last term; otherwise they have none.
    rare: tuple[int, ...] = ()  # Those that were seen, but too seldom for a term of their own.


def _category(features: Features, basis: Basis, totals: Totals, j: int) -> Category:
    name, counts, weights = list(features.levels)[j], totals.level_counts[j], totals.level_weights[j]
    by_size = [level for level in np.argsort(-weights, kind="stable").tolist() if counts[level]]

    def is_rare(levels: list[int]) -> bool:
        if max(counts[levels].sum(), weights[levels].sum()) < basis.fewest_rows(totals):
            return True
        if not (basis.pool_all_zero and totals.level_positives):
            return False
        positives = totals.level_positives[j]
        return not positives[levels].any() and counts[levels].sum() * positives.sum() < ENOUGH_ROWS * totals.n

    asked = features.references.get(name, -1)
    baseline = [by_size[0]] if asked is None else [asked] if asked in by_size else []
    pools = basis.min_level_rows != 1
    rare = {level for level in by_size if pools and level not in baseline and is_rare([level])}
    common = [level for level in by_size if level not in rare and level not in baseline]
    kept = baseline + common or by_size[:1]
    rest = sorted(rare - {*kept})
    pooled = bool(rest) and not is_rare(rest)
    if len(kept) + pooled > MOST_LEVELS:
        kept, pooled = kept[: MOST_LEVELS - 1], True
    return Category((*baseline, *sorted(kept[len(baseline) :])), pooled, tuple(rest))


@dataclass(frozen=True)
class Levels(Step):
    name = "levels"
    categories: tuple[Category, ...]

    @classmethod
    def learn(cls, features: Features, basis: Basis, totals: Totals, rows: Reread) -> Self:
        return cls(
            features, basis, tuple(_category(features, basis, totals, j) for j in range(len(features.levels)))
        )

    @staticmethod
    def most_terms(features: Features, basis: Basis) -> int:
        return sum(min(len(levels), MOST_LEVELS) - basis.drop_first for levels in features.levels.values())

    def kept_levels(self) -> Iterator[tuple[str, list[str], bool]]:
        """Each category's column, its kept levels, and whether the rest are pooled."""
        for category, (name, levels) in zip(self.categories, self.features.levels.items(), strict=True):
            yield name, [levels[level] for level in category.kept], category.pooled

    @property
    def baselines(self) -> dict[str, str]:
        return {name: kept[0] for name, kept, _ in self.kept_levels() if self.basis.drop_first}

    def terms(self) -> Iterator[Term]:
        for name, kept, pooled in self.kept_levels():
            for label in kept[self.basis.drop_first :] + ["other"] * pooled:
                yield Term(f"{name}[{label or 'blank'}]", (name,), "level")

    @cached_property
    def lookups(self) -> list[np.ndarray]:
        """For each category, which of this step's terms each level sets, and last that of an unseen level."""
        lookups, start = [], 0
        for category, levels in zip(self.categories, self.features.levels.values(), strict=True):
            own = list(category.kept[self.basis.drop_first :])
            lookup = np.full(len(levels) + 1, start + len(own) if category.pooled else NO_TERM)
            lookup[list(category.kept)] = NO_TERM
            lookup[own] = np.arange(start, start + len(own))
            lookups.append(lookup)
            start += len(own) + category.pooled
        return lookups

    @cached_property
    def layout(self) -> FlagLayout:
        return FlagLayout(self.lookups)

    def write(self, rows: Rows, out: np.ndarray) -> None:
        out[:] = 0
        for codes, lookup in zip(rows.codes.T, self.lookups, strict=True):
            terms = lookup[codes]
            flagged = np.flatnonzero(terms != NO_TERM)
            out[flagged, terms[flagged]] = 1

    def write_summary(self, summary: Summary, out: np.ndarray) -> None:
        out[:] = 0
        terms = np.concatenate([lookup[:-1] for lookup in self.lookups])
        np.add.at(out.T, terms[terms != NO_TERM], summary.parts(self.features).levels.T[terms != NO_TERM])

    def transformer(self, dates: Collection[str]) -> tuple[Any, list[str]]:
        """Levels that were not kept become one, and then each level that has a term gets a flag."""
        from sklearn.pipeline import Pipeline
        from sklearn.preprocessing import OneHotEncoder

        known, flagged = {}, []
        for name, kept, pooled in self.kept_levels():
            kept = [level or BLANK_LABEL for level in kept]
            if labels := kept[self.basis.drop_first :] + [OTHER_LABEL] * pooled:
                known[name] = kept
                flagged.append(labels)
        pool = [
            *method("astype", dtype="str"),
            *method("fillna", value=BLANK),
            *method("replace", to_replace=BLANK, value=BLANK_LABEL),
            *method("where", cond=methodcaller("isin", known), other=OTHER_LABEL),
        ]
        flag = OneHotEncoder(categories=flagged, handle_unknown="ignore", sparse_output=False)
        return Pipeline([("pool", as_one_step(pool)), ("flag", flag)]), list(known)

    def describe(self) -> dict[str, Any]:
        return {name: {"levels": kept, "pooled": pooled} for name, kept, pooled in self.kept_levels()}
