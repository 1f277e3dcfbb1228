"""A flag for each level of each category."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from foldwise.core.data.features import BLANK, Features, Rows
from foldwise.core.preprocessing.steps.step import Basis, Step, Term
from foldwise.core.preprocessing.steps.stock import as_type
from foldwise.core.preprocessing.sufficient_statistics import Summary, Totals

MOST_LEVELS = 100
NO_TERM = -1
OTHER = MOST_LEVELS  # In the saved pipeline, a number that no kept level has.


@dataclass(frozen=True)
class Category:
    """How one category is encoded. Levels are positions among the column's levels in Features."""

    kept: tuple[int, ...]
    pooled: bool  # The other levels, and new ones, then share a last term; otherwise they have none.


def _category(counts: np.ndarray) -> Category:
    seen = np.flatnonzero(counts)
    if len(seen) <= MOST_LEVELS:
        return Category(tuple(seen.tolist()), pooled=False)
    commonest = np.argsort(-counts, kind="stable")[: MOST_LEVELS - 1]
    return Category(tuple(sorted(commonest.tolist())), pooled=True)


@dataclass(frozen=True)
class Levels(Step):
    name = "levels"
    categories: tuple[Category, ...]

    @classmethod
    def learn(
        cls, features: Features, basis: Basis, totals: Totals, rows: Callable[[], Iterable[Rows]]
    ) -> Self:
        return cls(features, basis, tuple(map(_category, totals.level_counts)))

    @staticmethod
    def most_terms(features: Features, basis: Basis) -> int:
        return sum(min(len(levels), MOST_LEVELS) - basis.drop_first for levels in features.levels.values())

    def _kept(self) -> Iterator[tuple[str, list[str], bool]]:
        """Each category's column, its kept levels, and whether the rest are pooled."""
        for category, (name, levels) in zip(self.categories, self.features.levels.items(), strict=True):
            yield name, [levels[level] for level in category.kept], category.pooled

    def terms(self) -> Iterator[Term]:
        for name, kept, pooled in self._kept():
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
        """Levels become numbers, with OTHER for the rest; then the numbers that have a term get a flag."""
        from sklearn.impute import SimpleImputer
        from sklearn.pipeline import Pipeline
        from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder

        names, known, flagged = [], [], []
        for name, kept, pooled in self._kept():
            if codes := list(range(self.basis.drop_first, len(kept))) + [OTHER] * pooled:
                names.append(name)
                known.append(kept)
                flagged.append(np.array(codes, dtype=float))
        number = OrdinalEncoder(categories=known, handle_unknown="use_encoded_value", unknown_value=OTHER)
        steps = [
            ("cells", as_type("object")),
            # This spells whole-number codes as text, and turns None and pd.NA into NaN.
            ("text", FunctionTransformer(pd.DataFrame, kw_args={"dtype": "str"})),
            ("blank", SimpleImputer(strategy="constant", fill_value=BLANK, keep_empty_features=True)),
            ("number", number),
            ("flag", OneHotEncoder(categories=flagged, handle_unknown="ignore", sparse_output=False)),
        ]
        return Pipeline(steps), names

    def describe(self) -> dict[str, Any]:
        return {name: {"levels": kept, "pooled": pooled} for name, kept, pooled in self._kept()}
