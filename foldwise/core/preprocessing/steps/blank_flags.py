"""A flag for each number that was blank in enough training rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from foldwise.core.data.features import Features
from foldwise.core.preprocessing.expressions import IsBlank
from foldwise.core.preprocessing.steps.step import Basis, Step, SummaryMap, TrainingSet
from foldwise.core.preprocessing.terms import Term


class BlankFlags(Step):
    name = "blanks"

    def learn(self, training: TrainingSet) -> Iterator[Term]:
        fewest = training.basis.fewest_rows(training.totals)
        too_few = fewest - 1e-9 if fewest > 1 else 0
        for position in training.features.with_blanks:
            if training.totals.blank_sizes[position] > too_few:
                column = training.features.numbers[position]
                yield Term(f"{column}[blank]", "blank", self.name, IsBlank(column))

    def most_terms(self, features: Features, basis: Basis) -> int:
        return len(features.with_blanks)

    def from_summaries(self, features: Features, basis: Basis, terms: Sequence[Term]) -> SummaryMap:
        positions = [features.number_positions[term.columns[0]] for term in terms]
        flags = np.searchsorted(features.with_blanks, positions)
        return lambda summary: summary.parts(features).blanks[:, flags]
