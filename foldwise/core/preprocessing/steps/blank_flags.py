"""A flag for each number that was blank in enough training rows, and likewise for each missing-value code."""

from collections.abc import Iterator, Sequence

import numpy as np

from foldwise.core.data.features import Features, spelling
from foldwise.core.preprocessing.expressions import Expression, HoldsCode, IsBlank
from foldwise.core.preprocessing.steps.step import Basis, Step, SummaryMap, TrainingSet
from foldwise.core.preprocessing.sufficient_statistics import Summary
from foldwise.core.preprocessing.terms import Term


class BlankFlags(Step):
    name = "blanks"

    def learn(self, training: TrainingSet) -> Iterator[Term]:
        features = training.features
        fewest = training.basis.fewest_rows(training.totals)
        too_few = fewest - 1e-9 if fewest > 1 else 0
        for position in features.with_blanks:
            if training.totals.blank_sizes[position] > too_few:
                column = features.numbers[position]
                yield Term(f"{column}[blank]", "blank", self.name, IsBlank(column))
        for (column, position), size in zip(features.code_flags, training.totals.code_sizes, strict=True):
            if size > too_few:
                code = features.missing_codes[column][position]
                label = spelling(code)
                yield Term(f"{column}[{label}]", "blank", self.name, HoldsCode(column, code), label)

    def most_terms(self, features: Features, basis: Basis) -> int:
        return len(features.with_blanks) + len(features.code_flags)

    def from_summaries(self, features: Features, basis: Basis, terms: Sequence[Term]) -> SummaryMap:
        blank_places = {features.numbers[j]: place for place, j in enumerate(features.with_blanks)}
        codes = [HoldsCode(column, features.missing_codes[column][k]) for column, k in features.code_flags]
        expressions: list[Expression] = [*map(IsBlank, blank_places), *codes]
        places = {expression: place for place, expression in enumerate(expressions)}
        chosen = [places[term.expression] for term in terms]

        def flags(summary: Summary) -> np.ndarray:
            parts = summary.parts(features)
            blanks = parts.blanks.copy()
            for code, holds_code in zip(codes, parts.missing_codes.T, strict=True):
                blanks[:, blank_places[code.column]] -= holds_code
            return np.hstack([blanks, parts.missing_codes])[:, chosen]

        return flags
