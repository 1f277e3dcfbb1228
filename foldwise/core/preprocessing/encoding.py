"""The preprocessing steps as fitted on one training set, and the terms that they make."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import product
from math import comb, prod
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from foldwise.core.data.features import Features, Rows
from foldwise.core.preprocessing.compact import CompactMatrix
from foldwise.core.preprocessing.steps import STEPS
from foldwise.core.preprocessing.steps.levels import Category, Levels
from foldwise.core.preprocessing.steps.numbers import Numbers, Power
from foldwise.core.preprocessing.steps.step import Basis, Reread, Step, Term
from foldwise.core.preprocessing.sufficient_statistics import Summary, Totals
from foldwise.core.serialization import Array

S = TypeVar("S", bound=Step)


@dataclass(frozen=True)
class Encoding:
    """The fields of all the steps, in the form that is stored."""

    features: Features
    basis: Basis
    mean: Array
    deviation: Array
    response_mean: float
    blanks: tuple[int, ...]
    categories: tuple[Category, ...]
    power_mean: Array | None = None
    power_deviation: Array | None = None

    @cached_property
    def _steps(self) -> dict[type, Any]:
        return {kind: kind(*(getattr(self, field.name) for field in fields(kind))) for kind in STEPS}

    def step(self, kind: type[S]) -> S:
        return self._steps[kind]

    @cached_property
    def _terms_by_step(self) -> list[list[Term]]:
        return [list(step.terms()) for step in self._steps.values()]

    @cached_property
    def spans(self) -> list[tuple[Step, slice]]:
        """Each step that makes any terms, with their columns in the design."""
        spans, start = [], 0
        for step, terms in zip(self._steps.values(), self._terms_by_step, strict=True):
            if count := len(terms):
                spans.append((step, slice(start, start := start + count)))
        return spans

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return tuple(_named_apart(term for terms in self._terms_by_step for term in terms))

    @property
    def scaling(self) -> tuple[np.ndarray, np.ndarray]:
        return self.step(Numbers).scaling

    @property
    def power_scaling(self) -> tuple[np.ndarray, np.ndarray]:
        return self.step(Numbers).power_scaling

    @property
    def powers(self) -> tuple[Power, ...]:
        return self.step(Numbers).powers

    @property
    def term_deviations(self) -> np.ndarray:
        """What turns a coefficient of the design into one per standard deviation; 1 for a flag."""
        deviation = self.deviation if self.power_deviation is None else self.power_deviation
        numbers = np.where(self.basis.standardize, 1.0, deviation)
        return np.concatenate([numbers, np.ones(len(self.terms) - len(numbers))])

    def filled(self, rows: Rows) -> np.ndarray:
        has_blanks = np.isnan(rows.numbers.min(initial=0))
        return np.where(np.isnan(rows.numbers), self.mean, rows.numbers) if has_blanks else rows.numbers

    def apply(self, rows: Rows) -> np.ndarray:
        """The design of these rows."""
        X = np.empty((len(rows), len(self.terms)), order="F")
        for step, span in self.spans:
            step.write(rows, X[:, span])
        return X

    def compact(self, rows: Rows) -> CompactMatrix:
        """The same design with its levels, which come last, held as codes."""
        layout = self.step(Levels).layout
        dense = np.empty((len(rows), len(self.terms) - layout.count), order="F")
        for step, span in self.spans:
            if not isinstance(step, Levels):
                step.write(rows, dense[:, span])
        return layout.matrix(dense, rows.codes)

    def columns_of(self, terms: Iterable[int]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column for j in terms for column in self.terms[j].columns))

    def to_own_units(self) -> sparse.csr_array:
        """The matrix that turns [intercept, coefficients] of the design into those of the raw terms."""
        size, count = len(self.terms) + 1, len(self.powers)
        entries = [(j, j, 1.0) for j in (0, *range(count + 1, size))]
        centre, scale = self.power_scaling
        entries += [(0, j + 1, -centre[j] / scale[j]) for j in range(count)]
        entries += [(i, j, w / scale[j - 1]) for i, j, w in expansion(self.powers, *self.scaling)]
        raw, design, weights = zip(*entries, strict=True)
        return sparse.csr_array((weights, (raw, design)), shape=(size, size))

    @cached_property
    def _term_scaling(self) -> tuple[np.ndarray, np.ndarray]:
        flags = len(self.terms) - len(self.mean)
        return np.r_[self.scaling[0], np.zeros(flags)], np.r_[self.scaling[1], np.ones(flags)]

    def in_units(self, values: np.ndarray, terms: Any = slice(None)) -> np.ndarray:
        """Values of these terms of a design without powers, in the columns' own units."""
        centre, scale = self._term_scaling
        return values * scale[terms] + centre[terms]

    def from_units(self, values: np.ndarray, terms: Any = slice(None)) -> np.ndarray:
        centre, scale = self._term_scaling
        return (values - centre[terms]) / scale[terms]

    def shared_terms(self, other: "Encoding") -> tuple[list[int], list[int]]:
        """The positions, here and in the other, of the terms that both have."""
        theirs = {term.name: j for j, term in enumerate(other.terms)}
        # The commonest level may differ between training sets, and with it what the other terms mean.
        baselines, others = self.step(Levels).baselines, other.step(Levels).baselines
        moved = {(name,) for name in self.features.references if baselines.get(name) != others.get(name)}
        ours = [j for j, term in enumerate(self.terms) if term.name in theirs and term.columns not in moved]
        return ours, [theirs[self.terms[j].name] for j in ours]

    def describe(self) -> dict[str, Any]:
        """All that was learned, by column."""
        return {name: learned for step in self._steps.values() for name, learned in step.describe().items()}


def expansion(powers: Sequence[Power], centre: Any, scale: Any) -> Iterator[tuple[int, int, Any]]:
    """Each power of (x - centre) / scale, multiplied out: (raw term, scaled term, weight).

    Terms count from 1, and 0 is the constant. Given fractions, the weights are exact.
    """
    position = {power: j for j, power in enumerate([(), *powers])}
    for j, power in enumerate(powers, 1):
        factors = Counter(power).items()
        for kept in product(*(range(times + 1) for _, times in factors)):
            pairs = list(zip(factors, kept, strict=True))
            weight = prod(comb(n, k) * (-centre[i]) ** (n - k) / scale[i] ** n for (i, n), k in pairs)
            yield position[tuple(i for (i, _), k in pairs for _ in range(k))], j, weight


def learn(features: Features, basis: Basis, summaries: Sequence[Summary], rows: Reread) -> Encoding:
    """The Encoding of the training set with these summaries and rows."""
    totals = Totals(features, summaries)
    steps = [kind.learn(features, basis, totals, rows) for kind in STEPS]
    learned = {field.name: getattr(step, field.name) for step in steps for field in fields(step)}
    return Encoding(response_mean=float(totals.mean[-1]), **learned)


def count_terms(features: Features, basis: Basis) -> int:
    """The most terms that any training set can have."""
    return sum(kind.most_terms(features, basis) for kind in STEPS)


def _named_apart(terms: Iterable[Term]) -> Iterator[Term]:
    """A column may be called `intercept` or `x^2`, and a level `blank`: a repeat gets an apostrophe."""
    taken = {"intercept"}
    for term in terms:
        while term.name in taken:
            term = replace(term, name=term.name + "'")
        taken.add(term.name)
        yield term
