"""The terms that were learned from one training set, and the design matrix that they make."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import comb, prod
from typing import Any, get_args

import numpy as np
from scipy import sparse

from foldwise.core.data.features import Features, Rows
from foldwise.core.errors import InputError
from foldwise.core.preprocessing.compact import NO_TERM, SHARE_OF_EACH, CompactMatrix, FlagLayout
from foldwise.core.preprocessing.expressions import Cells, Expression, IsBlank, Number
from foldwise.core.preprocessing.steps import STEPS
from foldwise.core.preprocessing.steps.levels import Category, flag_lookups, learn_categories, new_level_flags
from foldwise.core.preprocessing.steps.numbers import Numbers, Power, label_of
from foldwise.core.preprocessing.steps.step import Basis, SummaryMap, TrainingSet
from foldwise.core.preprocessing.terms import PlainNumbers, Term, matrix_of, with_distinct_names
from foldwise.core.serialization import Array


@dataclass(frozen=True)
class Encoding:
    """The terms that were learned from one training set, which turn any rows into a design matrix."""

    features: Features
    basis: Basis
    # The columns of the design. The numbers and their powers come first, and the levels' flags last.
    terms: tuple[Term, ...]
    # What the training set showed of each column, whatever terms were made of it.
    mean: Array
    deviation: Array
    categories: tuple[Category, ...]
    response_mean: float

    def apply(self, rows: Rows) -> np.ndarray:
        """Return the design of these rows, with shape (n_rows, n_terms)."""
        X = np.zeros((len(rows), len(self.terms)), order="F")
        cells = Cells(self.features, rows)
        one_by_one: Iterable[int] = range(len(self._dense_terms))
        if len(rows) < len(self.features.numbers):
            X[:, self._plain_numbers.places] = self._plain_numbers.values(rows)
            one_by_one = self._plain_numbers.other_places
        for j in one_by_one:
            self.terms[j].values(cells, out=X[:, j])
        # A known level sets at most one flag of its category, so they are written together.
        flags = X[:, len(self._dense_terms) :]
        for codes, lookup, shares in zip(
            rows.codes.T, self._flag_lookups, self._new_level_flags, strict=True
        ):
            flag_of_row = lookup[codes]
            flagged = np.flatnonzero(flag_of_row > NO_TERM)
            flags[flagged, flag_of_row[flagged]] = 1
            flags[np.flatnonzero(flag_of_row == SHARE_OF_EACH)] += shares
        return X

    def compact(self, rows: Rows, layout: FlagLayout) -> CompactMatrix:
        """Return the same design with the levels' flags held as codes."""
        return layout.matrix(matrix_of(self._dense_terms, Cells(self.features, rows)), rows.codes)

    @cached_property
    def _dense_terms(self) -> tuple[Term, ...]:
        return tuple(term for term in self.terms if term.kind != "level")

    @cached_property
    def _plain_numbers(self) -> PlainNumbers:
        return PlainNumbers(self._dense_terms, self.features)

    @cached_property
    def _flag_lookups(self) -> list[np.ndarray]:
        return flag_lookups(self.features, self.terms[len(self._dense_terms) :])

    @cached_property
    def _new_level_flags(self) -> np.ndarray:
        return new_level_flags(self.features, self.terms[len(self._dense_terms) :])

    def flag_layout(self, level_counts: Sequence[np.ndarray]) -> FlagLayout:
        """Return the layout of the flags for rows that hold each category's levels this often."""
        shares = {
            j: self._new_level_flags[j]
            for j, lookup in enumerate(self._flag_lookups)
            if level_counts[j][lookup[:-1] == SHARE_OF_EACH].any()
        }
        return FlagLayout(self._flag_lookups, shares)

    def summary_maps(self) -> list[tuple[list[int], SummaryMap]] | None:
        """Return the positions of each step's terms, and how they follow from a fold's summary.

        Return None if the terms of some step need the rows themselves.
        """
        maps = []
        for step in STEPS:
            positions = [j for j, term in enumerate(self.terms) if term.step == step.name]
            if not positions:
                continue
            found = step.from_summaries(self.features, self.basis, [self.terms[j] for j in positions])
            if found is None:
                return None
            maps.append((positions, found))
        return maps

    @cached_property
    def coded_terms(self) -> tuple[Term, ...]:
        """Return a term for each category as one code, and then the terms that are not a level's flag."""
        codes = [category.code for category in self.categories]
        terms = tuple(with_distinct_names([*self._dense_terms, *codes]))
        return terms[len(self._dense_terms) :] + terms[: len(self._dense_terms)]

    @cached_property
    def blank_flags(self) -> dict[str, Term]:
        """Return, by column, the term that flags its blanks, for the numeric columns that have one."""
        return {term.columns[0]: term for term in self.terms if isinstance(term.expression, IsBlank)}

    def category(self, column: str) -> Category:
        return self.categories[self.features.category_positions[column]]

    def filled(self, rows: Rows) -> np.ndarray:
        """Return the rows' numbers, with the training mean in place of each blank."""
        has_blanks = np.isnan(rows.numbers.min(initial=0))
        return np.where(np.isnan(rows.numbers), self.mean, rows.numbers) if has_blanks else rows.numbers

    def columns_of(self, terms: Iterable[int]) -> tuple[str, ...]:
        """Return the table's columns that the terms at these positions are made from, each once."""
        return tuple(dict.fromkeys(column for j in terms for column in self.terms[j].columns))

    @cached_property
    def centres(self) -> np.ndarray:
        return np.array([term.centre for term in self.terms])

    @cached_property
    def scales(self) -> np.ndarray:
        return np.array([term.scale for term in self.terms])

    @property
    def term_deviations(self) -> np.ndarray:
        """Return the factors that turn the design's coefficients into effects per standard deviation.

        The shape is (n_terms,), and a flag's factor is 1.
        """
        return np.array([1.0 if self.basis.standardize else term.deviation for term in self.terms])

    def in_units(self, values: np.ndarray, terms: Any = slice(None)) -> np.ndarray:
        """Return values of these terms of a design without powers, in the columns' own units."""
        return values * self.scales[terms] + self.centres[terms]

    def from_units(self, values: np.ndarray, terms: Any = slice(None)) -> np.ndarray:
        """Return values in the columns' own units as the design has them.

        This is the inverse of `in_units`.
        """
        return (values - self.centres[terms]) / self.scales[terms]

    @cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the centre and the scale of each numeric column, as two arrays of shape (n_numbers,)."""
        pairs = map(self.basis.scaling, self.mean.tolist(), self.deviation.tolist())
        centre, scale = np.array(list(pairs)).reshape(-1, 2).T
        return centre, scale

    @cached_property
    def powers(self) -> tuple[Power, ...]:
        """Return, for each polynomial term, the positions of the numeric columns that it multiplies.

        These terms come first in the design.
        """
        positions = self.features.number_positions
        return tuple(
            tuple(positions[part.column] for part in term.expression.walk() if isinstance(part, Number))
            for term in self.terms
            if term.step == Numbers.name
        )

    @property
    def power_scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the centre and the scale of each power of the scaled numbers.

        At degree 1 they are 0 and 1.
        """
        count = len(self.powers)
        if self.basis.degree == 1:
            return np.zeros(count), np.ones(count)
        return self.centres[:count], self.scales[:count]

    def to_own_units(self) -> sparse.csr_array:
        """Return the matrix that turns [intercept, coefficients] of the design into those of raw terms."""
        centre, scale = self.power_scaling
        entries = [(0, 0, 1.0)]
        entries += [(0, j + 1, -centre[j] / scale[j]) for j in range(len(self.powers))]
        entries += [(i, j, weight / scale[j - 1]) for i, j, weight in expansion(self.powers, *self.scaling)]
        for j, term in enumerate(self.terms[len(self.powers) :], len(self.powers) + 1):
            entries.append((j, j, 1 / term.scale))
            if term.centre:
                entries.append((0, j, -term.centre / term.scale))
        raw, design, weights = zip(*entries, strict=True)
        size = len(self.terms) + 1
        return sparse.csr_array((weights, (raw, design)), shape=(size, size))

    def plain(self) -> "Encoding":
        """Return the encoding as it would be with standardized numbers, baseline levels and no powers."""
        basis = Basis()
        if self.basis == basis:
            return self
        parts = (part for term in self.terms if term.step == Numbers.name for part in term.expression.walk())
        numbers = {part.column: part for part in parts if isinstance(part, Number)}
        moments = zip(numbers.items(), self.mean.tolist(), self.deviation.tolist(), strict=True)
        terms = [
            basis.number_term(label_of(column, self.features), Numbers.name, number, mean, deviation)
            for (column, number), mean, deviation in moments
        ]
        for term in self._dense_terms[len(self.powers) :]:
            centre, scale = basis.scaling(term.mean, term.deviation)
            terms.append(replace(term, centre=centre, scale=scale))
        for category in self.categories:
            terms += category.flags(drop_first=True)
        return replace(self, basis=basis, terms=tuple(with_distinct_names(terms)))

    def shared_terms(self, other: "Encoding") -> tuple[list[int], list[int]]:
        """Return the positions, here and in the other, of the terms that both have."""
        other_positions = {term.name: j for j, term in enumerate(other.terms)}
        # The commonest level may differ between training sets, and with it what the other terms mean.
        changed_baselines = {
            (column,)
            for column in self.features.references
            if self._baselines.get(column) != other._baselines.get(column)
        }
        positions = [
            j
            for j, term in enumerate(self.terms)
            if term.name in other_positions and term.columns not in changed_baselines
        ]
        return positions, [other_positions[self.terms[j].name] for j in positions]

    @property
    def _baselines(self) -> dict[str, str]:
        """Return each category's reference level, or nothing if no level is dropped."""
        return {category.column: category.kept[0] for category in self.categories if self.basis.drop_first}

    def describe(self) -> dict[str, Any]:
        """Return all that was learned, by column."""
        learned: dict[str, Any] = {}
        moments = zip(self.features.numbers, self.mean.tolist(), self.deviation.tolist(), strict=True)
        for column, mean, deviation in moments:
            learned[column] = {"fill": mean, "mean": mean, "deviation": deviation}
        for category in self.categories:
            learned[category.column] = {"levels": list(category.kept), "pooled": category.pooled}
        return learned


def expansion(powers: Sequence[Power], centre: Any, scale: Any) -> Iterator[tuple[int, int, Any]]:
    """Yield each power of (x - centre) / scale, multiplied out, as (raw term, scaled term, weight).

    Terms count from 1, and 0 is the constant. Given fractions, the weights are exact.
    """
    position = {power: j for j, power in enumerate([(), *powers])}
    for j, power in enumerate(powers, 1):
        factors = Counter(power).items()
        for kept in product(*(range(times + 1) for _, times in factors)):
            pairs = list(zip(factors, kept, strict=True))
            weight = prod(comb(n, k) * (-centre[i]) ** (n - k) / scale[i] ** n for (i, n), k in pairs)
            yield position[tuple(i for (i, _), k in pairs for _ in range(k))], j, weight


def learn(training: TrainingSet) -> Encoding:
    """Return the encoding that every registered step gives for this training set."""
    terms = [term for step in STEPS for term in step.learn(training)]
    for term in terms:
        _require_storable(term)
    flags_last = sorted(terms, key=lambda term: term.kind == "level")
    return Encoding(
        training.features,
        training.basis,
        tuple(with_distinct_names(flags_last)),
        training.mean,
        training.deviation,
        learn_categories(training),
        response_mean=float(training.totals.mean[-1]),
    )


STORABLE = get_args(get_args(Expression)[0])


def _require_storable(term: Term) -> None:
    """Refuse a term that could be fitted, but that no stored or exported model could compute."""
    for part in term.expression.walk():
        if type(part) not in STORABLE:
            known = ", ".join(kind.__name__ for kind in STORABLE)
            raise InputError(
                f"The term {term.name!r} of the step {term.step!r} uses the expression "
                f"{type(part).__name__}, which a stored model cannot hold. Build it from {known}."
            )


def count_terms(features: Features, basis: Basis) -> int:
    """Return the most terms that any training set can have."""
    return sum(step.most_terms(features, basis) for step in STEPS)
