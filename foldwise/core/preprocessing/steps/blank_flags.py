"""A flag for each number that was blank in some training row."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from foldwise.core.data.features import Features, Rows
from foldwise.core.preprocessing.steps.step import Basis, Reread, Step, Term
from foldwise.core.preprocessing.steps.stock import number_reader, restore_reader
from foldwise.core.preprocessing.sufficient_statistics import Summary, Totals


@dataclass(frozen=True)
class BlankFlags(Step):
    name = "blanks"
    blanks: tuple[int, ...]  # Positions among the numbers.

    @classmethod
    def learn(cls, features: Features, basis: Basis, totals: Totals, rows: Reread) -> Self:
        fewest = basis.fewest_rows(totals)
        flagged = (
            j for j in features.with_blanks if totals.blank_sizes[j] > (fewest - 1e-9 if fewest > 1 else 0)
        )
        return cls(features, basis, tuple(flagged))

    @staticmethod
    def most_terms(features: Features, basis: Basis) -> int:
        return len(features.with_blanks)

    @property
    def _columns(self) -> list[str]:
        return [self.features.numbers[j] for j in self.blanks]

    def terms(self) -> Iterator[Term]:
        return (Term(f"{name}[blank]", (name,), "blank") for name in self._columns)

    def write(self, rows: Rows, out: np.ndarray) -> None:
        out[:] = np.isnan(rows.numbers[:, list(self.blanks)])

    def write_summary(self, summary: Summary, out: np.ndarray) -> None:
        out[:] = summary.parts(self.features).blanks[
            :, np.searchsorted(self.features.with_blanks, self.blanks)
        ]

    def transformer(self, dates: Collection[str]) -> tuple[Any, list[str]]:
        from sklearn.impute import MissingIndicator
        from sklearn.pipeline import Pipeline

        steps = [
            ("read", number_reader(self._columns, dates, {})),
            ("flag", MissingIndicator(features="all")),
        ]
        return Pipeline(steps), self._columns

    def restore(self, fitted: Any) -> None:
        restore_reader(fitted["read"])
