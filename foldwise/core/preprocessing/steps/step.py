"""What a step is given, and what it must say: the terms that it learns from one training set."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from foldwise.core.data.features import Features, Rows
from foldwise.core.errors import InputError
from foldwise.core.preprocessing.expressions import Cells, Expression, Number
from foldwise.core.preprocessing.sufficient_statistics import ROWS_FOR_ORIGIN, Summary, Totals
from foldwise.core.preprocessing.terms import Term, matrix_of
from foldwise.core.table import ROUNDING

LevelRows = Annotated[int, Field(ge=1)] | Literal["auto"]
# Under `auto`, a level is too rare if it has fewer rows than both of these.
ENOUGH_ROWS = 10
ENOUGH_SHARE = 0.02

# Applies a step's terms to the factor of a cell's Summary, and gives a column for each term.
SummaryMap = Callable[[Summary], np.ndarray]


@dataclass(frozen=True)
class Basis:
    """The settings that shape the design."""

    degree: int = 1
    standardize: bool = True
    intercept: bool = True
    drop_first: bool = True
    always_centre: bool = False  # Centre even unscaled numbers, to keep digits, if the fit is the same.
    min_level_rows: int | Literal["auto"] = 1
    pool_all_zero: bool = False  # A small level whose target is always 0 counts as too rare.
    date_parts: bool = False  # Dates get terms for their cycles, and for the spans between them.

    def fewest_rows(self, totals: Totals) -> float:
        """Return how many rows a level, or a number's blanks, need for a term of their own."""
        if self.min_level_rows != "auto":
            return self.min_level_rows
        return min(ENOUGH_ROWS, ENOUGH_SHARE * max(totals.n, totals.total))

    def scaling(self, mean: float, deviation: float) -> tuple[float, float]:
        """Return what is subtracted from a number with these moments, and what it is then divided by."""
        is_centred = self.always_centre or (self.standardize and self.intercept)
        is_scaled = self.standardize and deviation > 0
        return mean if is_centred else 0.0, deviation if is_scaled else 1.0

    def number_term(
        self, name: str, step: str, expression: Expression, mean: float, deviation: float
    ) -> Term:
        """Return the term of a number with these moments, scaled as the settings ask."""
        centre, scale = self.scaling(mean, deviation)
        return Term(name, "number", step, expression, None, centre, scale, mean, deviation)


@dataclass(frozen=True)
class TrainingSet:
    """All that a step may learn from. It holds no held-out row."""

    features: Features
    basis: Basis
    totals: Totals
    blocks: Callable[[], Iterable[Rows]]  # Passes over the rows once more.

    @property
    def mean(self) -> np.ndarray:
        """Return the mean of each numeric column, which also fills its blanks, in shape (n_numbers,)."""
        return self.totals.mean[:-1]

    @cached_property
    def deviation(self) -> np.ndarray:
        """Return the standard deviation of each numeric column. It is exactly 0 for a constant."""
        deviation = self.totals.deviation[:-1]
        # Scaled up to a deviation of 1, rounding errors would pass for a measurement.
        is_constant = deviation <= ROUNDING * np.abs(self.mean)
        is_constant[list(self.features.only_rounding)] = True
        return np.where(is_constant, 0.0, deviation)

    def number(self, column: str) -> Number:
        """Return the expression for a column of numbers, with its blanks filled by the training mean."""
        position = self.features.number_positions[column]
        mean = float(self.mean[position])
        if self.deviation[position]:
            return Number(column, mean)
        if position in self.features.only_rounding:
            return Number(column, mean, tolerance=max(1e-6 * abs(mean), 1e-9))
        return Number(column, mean, tolerance=2**10 * ROUNDING * abs(mean))

    def some_rows(self, most: int) -> Rows:
        """Return the first rows of a pass.

        There are at least `most` if the training set has so many, and fewer than twice that.
        """
        taken: list[Rows] = []
        for rows in self.blocks():
            taken.append(rows[:most])
            if sum(map(len, taken)) >= most:
                break
        return Rows.join(taken)

    def number_terms(
        self, step: str, expressions: Mapping[str, Expression] | Sequence[tuple[str, Expression]]
    ) -> list[Term]:
        """Return a term for each named expression, scaled as the model asks. It reads the rows again."""
        named = expressions.items() if isinstance(expressions, Mapping) else expressions
        unscaled = [Term(name, "number", step, expression) for name, expression in named]
        means, deviations = self._moments(unscaled)
        return [
            self.basis.number_term(term.name, step, term.expression, mean, deviation)
            for term, mean, deviation in zip(unscaled, means.tolist(), deviations.tolist(), strict=True)
        ]

    @np.errstate(over="ignore", invalid="ignore")
    def _moments(self, terms: Sequence[Term]) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted mean and the standard deviation of each term."""
        origin, sums, squares = np.zeros((3, len(terms)))
        for number, rows in enumerate(self.blocks()):
            values = matrix_of(terms, Cells(self.features, rows))
            if number == 0:
                # Sums about a typical value lose no digits to a large mean.
                origin = np.median(values[:ROWS_FOR_ORIGIN], axis=0)
            values -= origin
            weighted = values if rows.weight is None else values * rows.weight[:, None]
            sums += weighted.sum(axis=0)
            squares += np.einsum("ij,ij->j", weighted, values)
        for term, square in zip(terms, squares, strict=True):
            if not np.isfinite(square):
                raise out_of_range(term.name, "large")
        offset = sums / self.totals.total
        return origin + offset, np.sqrt(np.maximum(squares / self.totals.total - offset**2, 0))


def out_of_range(term: str, size: Literal["small", "large"]) -> InputError:
    return InputError(
        f"The term {term!r} is too {size} to compute. Lower `degree`, or leave `standardize` on."
    )


class Step(ABC):
    """One kind of term. A step only learns: all that scoring needs is in the terms that it returns."""

    name: ClassVar[str]

    @abstractmethod
    def learn(self, training: TrainingSet) -> Iterable[Term]:
        """Return this step's terms, as fitted on the training set."""

    @abstractmethod
    def most_terms(self, features: Features, basis: Basis) -> int:
        """Return the most terms that any training set can give, counted without building them."""

    def from_summaries(self, features: Features, basis: Basis, terms: Sequence[Term]) -> SummaryMap | None:
        """Return how these terms follow from the fold summaries, or None if they need the rows themselves.

        Only terms that are linear in a Summary's columns can. Numbers must come out centred.
        """
        return None
