"""What a training set teaches about its columns, and the terms that follow from it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement, product
from math import comb, prod
from typing import Any, Literal

import numpy as np
from scipy import sparse

from foldwise.core.data.features import Features, Rows
from foldwise.core.errors import InputError
from foldwise.core.preprocessing.sufficient_statistics import ROWS_FOR_ORIGIN, Summary, level_starts
from foldwise.core.serialization import Array

MOST_LEVELS = 100
NO_TERM = -1
Power = tuple[int, ...]  # The numbers multiplied together: (0, 0, 2) is the first squared times the third.


@dataclass(frozen=True)
class Basis:
    """The settings that shape the design."""

    degree: int = 1
    standardize: bool = True
    intercept: bool = True
    drop_first: bool = True
    always_centre: bool = False  # For a model that a shift does not change, but costs digits.


@dataclass(frozen=True)
class Term:
    """One column of the design."""

    name: str
    columns: tuple[str, ...]
    kind: Literal["number", "blank", "level"]


@dataclass(frozen=True)
class Category:
    """How one category is encoded. Levels are positions among the column's levels in Features."""

    kept: tuple[int, ...]
    pooled: bool  # The other levels, and new ones, then share a last term; otherwise they have none.


@dataclass(frozen=True)
class Encoding:
    """Transform, fill, scale, take powers, scale again; then the blank flags, then the levels."""

    features: Features
    basis: Basis
    mean: Array  # Of each number; it also fills the blanks.
    deviation: Array
    response_mean: float
    blanks: tuple[int, ...]  # The numbers that were blank in some training row.
    categories: tuple[Category, ...]
    power_mean: Array | None = None  # Of each power of the scaled numbers; None at degree 1.
    power_deviation: Array | None = None

    @cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """What is taken from each number, and what it is then divided by."""
        return self._scaling(self.mean, self.deviation)

    @cached_property
    def power_scaling(self) -> tuple[np.ndarray, np.ndarray]:
        if self.power_mean is None or self.power_deviation is None:
            return np.zeros(len(self.powers)), np.ones(len(self.powers))
        return self._scaling(self.power_mean, self.power_deviation)

    def _scaling(self, mean: np.ndarray, deviation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        basis = self.basis
        centred = basis.always_centre or (basis.standardize and basis.intercept)
        return mean * centred, np.where(basis.standardize & (deviation > 0), deviation, 1.0)

    @cached_property
    def powers(self) -> tuple[Power, ...]:
        numbers, flat = range(len(self.mean)), set(self.features.two_valued)
        # Built a degree at a time, so that the many repeats of two-valued columns are never visited.
        layers = [list(combinations_with_replacement(numbers, 1))]
        for _ in range(1, self.basis.degree):
            layers.append([(*p, j) for p in layers[-1] for j in numbers[p[-1] + (p[-1] in flat) :]])
        return tuple(power for layer in layers for power in layer)

    @cached_property
    def level_terms(self) -> list[np.ndarray]:
        """For each category, the term of each of its levels, and last that of an unseen level."""
        lookups, start = [], len(self.powers) + len(self.blanks)
        for category, levels in zip(self.categories, self.features.levels.values(), strict=True):
            own = list(category.kept[self.basis.drop_first :])
            lookup = np.full(len(levels) + 1, start + len(own) if category.pooled else NO_TERM)
            lookup[list(category.kept)] = NO_TERM
            lookup[own] = np.arange(start, start + len(own))
            lookups.append(lookup)
            start += len(own) + category.pooled
        return lookups

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        names, transforms = self.features.numbers, self.features.transforms
        labels = [f"{transforms[name]}({name})" if name in transforms else name for name in names]
        terms = [
            Term(
                "*".join(
                    labels[j] + (f"^{times}" if times > 1 else "") for j, times in Counter(power).items()
                ),
                tuple(dict.fromkeys(names[j] for j in power)),
                "number",
            )
            for power in self.powers
        ]
        terms += [Term(f"{names[j]}[blank]", (names[j],), "blank") for j in self.blanks]
        for category, (name, levels) in zip(self.categories, self.features.levels.items(), strict=True):
            own = [levels[level] or "blank" for level in category.kept[self.basis.drop_first :]]
            terms += [
                Term(f"{name}[{label}]", (name,), "level") for label in own + ["other"] * category.pooled
            ]
        return tuple(_named_apart(terms))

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
        count, end = len(self.mean), len(self.powers)
        centre, scale = self.scaling
        numbers = np.subtract(rows.numbers, centre, out=X[:, :count])
        if np.isnan(numbers.min(initial=0)):
            np.copyto(numbers, self.mean - centre, where=np.isnan(numbers))
        numbers /= scale
        if end > count:
            position = {power: j for j, power in enumerate(self.powers)}
            for j, power in enumerate(self.powers[count:], count):
                np.multiply(X[:, position[power[:-1]]], X[:, power[-1]], out=X[:, j])
        if self.power_mean is not None:
            X[:, :end] -= self.power_scaling[0]
            X[:, :end] /= self.power_scaling[1]
        X[:, end:] = 0
        X[:, end : end + len(self.blanks)] = np.isnan(rows.numbers[:, list(self.blanks)])
        for codes, lookup in zip(rows.codes.T, self.level_terms, strict=True):
            terms = lookup[codes]
            flagged = np.flatnonzero(terms != NO_TERM)
            X[flagged, terms[flagged]] = 1
        return X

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
        ours = [j for j, term in enumerate(self.terms) if term.name in theirs]
        return ours, [theirs[self.terms[j].name] for j in ours]

    def describe(self) -> dict[str, Any]:
        """All that was learned, by column."""
        learned: dict[str, Any] = {
            name: {"fill": float(mean), "mean": float(mean), "deviation": float(deviation)}
            for name, mean, deviation in zip(self.features.numbers, self.mean, self.deviation, strict=True)
        }
        for category, (name, levels) in zip(self.categories, self.features.levels.items(), strict=True):
            learned[name] = {"levels": [levels[level] for level in category.kept], "pooled": category.pooled}
        return learned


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


def learn(
    features: Features, basis: Basis, summaries: Sequence[Summary], rows: Callable[[], Iterable[Rows]]
) -> Encoding:
    """The Encoding of the training set with these summaries. Only powers need its `rows`."""
    n = sum(summary.n for summary in summaries)
    origins, observed, sums, squares = (
        np.array([getattr(summary, name) for summary in summaries])
        for name in ("origin", "observed", "sums", "squares")
    )
    base = np.take_along_axis(origins, observed.argmax(axis=0)[None], axis=0)[0]
    offset = (observed * (origins - base) + sums).sum(axis=0) / np.maximum(observed.sum(axis=0), 1)
    apart = origins - base - offset
    deviation = np.sqrt(np.maximum((squares + 2 * apart * sums + observed * apart**2).sum(axis=0), 0) / n)
    counts, starts = sum(summary.level_counts for summary in summaries), level_starts(features)
    encoding = Encoding(
        features,
        basis,
        mean=(base + offset)[:-1],
        deviation=deviation[:-1],
        response_mean=float(base[-1] + offset[-1]),
        blanks=tuple(np.flatnonzero(observed.sum(axis=0)[:-1] < n).tolist()),
        categories=tuple(_category(part) for part in np.split(counts, starts[1:])[:-1]),
    )
    return encoding if basis.degree == 1 else _with_scaled_powers(encoding, rows(), n)


def _category(counts: np.ndarray) -> Category:
    seen = np.flatnonzero(counts)
    if len(seen) <= MOST_LEVELS:
        return Category(tuple(seen.tolist()), pooled=False)
    commonest = np.argsort(-counts, kind="stable")[: MOST_LEVELS - 1]
    return Category(tuple(sorted(commonest.tolist())), pooled=True)


def _with_scaled_powers(encoding: Encoding, blocks: Iterable[Rows], n: int) -> Encoding:
    origin, sums, squares = np.zeros((3, len(encoding.powers)))
    with np.errstate(over="ignore", invalid="ignore"):
        for number, rows in enumerate(blocks):
            powers = encoding.apply(rows)[:, : len(sums)]
            origin = origin if number else np.median(powers[:ROWS_FOR_ORIGIN], axis=0)
            powers -= origin
            sums += powers.sum(axis=0)
            squares += np.einsum("ij,ij->j", powers, powers)
    for j in np.flatnonzero(~np.isfinite(squares)):
        raise InputError(
            f"The term {encoding.terms[j].name!r} is too large to compute. "
            "Lower `degree`, or leave `standardize` on."
        )
    deviation = np.sqrt(np.maximum(squares / n - (sums / n) ** 2, 0))
    return replace(encoding, power_mean=origin + sums / n, power_deviation=deviation)


def count_terms(features: Features, basis: Basis) -> int:
    """The most terms that any training set can have, found without building them."""
    flat = len(features.two_valued)
    free = len(features.numbers) - flat
    powers = sum(comb(flat, k) * comb(free + basis.degree - k, free) for k in range(basis.degree + 1)) - 1
    levels = sum(min(len(levels), MOST_LEVELS) - basis.drop_first for levels in features.levels.values())
    return powers + len(features.with_blanks) + levels


def _named_apart(terms: Iterable[Term]) -> Iterator[Term]:
    """A column may be called `intercept` or `x^2`, and a level `blank`: a later twin takes a prime."""
    taken = {"intercept"}
    for term in terms:
        while term.name in taken:
            term = replace(term, name=term.name + "'")
        taken.add(term.name)
        yield term
