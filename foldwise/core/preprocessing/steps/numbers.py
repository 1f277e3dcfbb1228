"""Terms for numeric columns, which are filled with the mean and scaled.

Above degree 1, they are then multiplied together and scaled again.
"""

from collections import Counter
from collections.abc import Sequence
from math import comb

import numpy as np

from foldwise.core.data.features import Features
from foldwise.core.preprocessing.expressions import Product, Scaled
from foldwise.core.preprocessing.steps.step import Basis, Step, SummaryMap, TrainingSet, out_of_range
from foldwise.core.preprocessing.sufficient_statistics import Summary
from foldwise.core.preprocessing.terms import Term
from foldwise.core.table import SMALLEST_RANGE

Power = tuple[int, ...]  # The numbers multiplied together: (0, 0, 2) is the first squared times the third.


class Numbers(Step):
    name = "numbers"

    def learn(self, training: TrainingSet) -> list[Term]:
        features = training.features
        moments = zip(features.numbers, training.mean.tolist(), training.deviation.tolist(), strict=True)
        terms = [
            training.basis.number_term(
                label_of(column, features), self.name, training.number(column), mean, deviation
            )
            for column, mean, deviation in moments
        ]
        return terms if training.basis.degree == 1 else self._products(terms, training)

    def _products(self, numbers: Sequence[Term], training: TrainingSet) -> list[Term]:
        """Return the scaled numbers themselves, and then their powers and products."""
        factors = [Scaled(term.expression, term.centre, term.scale) for term in numbers]
        # The sizes are kept as logarithms, since the products themselves may underflow.
        log_sizes = np.log([term.deviation / term.scale or 1.0 for term in numbers])
        products = []
        for power in _powers(training.features, training.basis.degree):
            name = "*".join(
                numbers[j].name + (f"^{times}" if times > 1 else "") for j, times in Counter(power).items()
            )
            if log_sizes[list(power)].sum() < np.log(SMALLEST_RANGE):
                raise out_of_range(name, "small")
            products.append((name, Product(tuple(factors[j] for j in power))))
        return training.number_terms(self.name, products)

    def most_terms(self, features: Features, basis: Basis) -> int:
        n_two_valued = len(features.two_valued)
        n_others = len(features.numbers) - n_two_valued
        return (
            sum(
                comb(n_two_valued, k) * comb(n_others + basis.degree - k, n_others)
                for k in range(basis.degree + 1)
            )
            - 1
        )

    def from_summaries(self, features: Features, basis: Basis, terms: Sequence[Term]) -> SummaryMap | None:
        if basis.degree > 1:
            return None
        mean = np.array([term.mean for term in terms])
        scale = np.array([term.scale for term in terms])
        is_constant = np.array([term.deviation == 0 for term in terms])
        with_blanks = list(features.with_blanks)

        def centred(summary: Summary) -> np.ndarray:
            parts = summary.parts(features)
            shift = summary.origin[:-1] - mean
            values = parts.numbers + parts.ones * shift
            # A blank is filled with the mean, and so stays at 0.
            is_observed = parts.ones - parts.blanks
            values[:, with_blanks] = parts.numbers[:, with_blanks] + is_observed * shift[with_blanks]
            values[:, is_constant] = 0
            return values / scale

        return centred


def label_of(column: str, features: Features) -> str:
    """Return the name of a column's own term, such as `area` or `log(area)`."""
    transform = features.transforms.get(column)
    return f"{transform}({column})" if transform else column


def _powers(features: Features, degree: int) -> list[Power]:
    """Return every product of up to `degree` numbers, without the powers that repeat a two-valued one."""
    numbers = range(len(features.numbers))
    two_valued = set(features.two_valued)
    # Built a degree at a time, so that the many repeats of two-valued columns are never visited.
    layers: list[list[Power]] = [[(j,) for j in numbers]]
    for _ in range(1, degree):
        layers.append(
            [(*power, j) for power in layers[-1] for j in numbers[power[-1] + (power[-1] in two_valued) :]]
        )
    return [power for layer in layers for power in layer]
