"""A term: one number that a model reads from each row."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from foldwise.core.data.features import BLANK, Features, Rows
from foldwise.core.preprocessing.expressions import Cells, Cycle, DatePart, Expression, Number

# A `blank` term flags a number's blanks, or one of its missing-value codes. A `level` term flags one level of
# a category. A `category` term is the whole category as one code.
TermKind = Literal["number", "blank", "level", "category"]


@dataclass(frozen=True)
class Term:
    """One column of a design matrix, whose value is (expression - centre) / scale."""

    name: str  # For people. It is unique in its model, and is never parsed.
    kind: TermKind
    step: str  # The name of the step that made it.
    expression: Expression  # In its own units.
    level: str | None = None  # The level or the code that it flags. None stands for the pooled levels.
    centre: float = 0.0
    scale: float = 1.0
    # These describe a `number` term's expression over the training rows. A flag keeps the defaults.
    mean: float = 0.0
    deviation: float = 1.0

    @property
    def columns(self) -> tuple[str, ...]:
        """Return the table's columns that the term is made from."""
        return self.expression.columns

    @property
    def is_whole_column(self) -> bool:
        """Return whether the term is simply a column's number or a column's code."""
        return self.kind == "category" or isinstance(self.expression, Number)

    @property
    def is_derived(self) -> bool:
        """Return whether the term is a number that is computed from columns, as a power is."""
        return self.kind == "number" and not self.is_whole_column

    @property
    def cycle(self) -> Cycle | None:
        """Return the part of a date that the term stands for, or None if it is no such part."""
        return self.expression.part if isinstance(self.expression, DatePart) else None

    @property
    def subject(self) -> str:
        """Return the name for a curve or a table along this term: its column's, or else its own."""
        return self.columns[0] if self.is_whole_column else self.name

    @property
    def flags_blanks(self) -> bool:
        return self.kind == "blank" or self.level == BLANK

    @property
    def flagged(self) -> str:
        """Return what a flag's column holds where the flag is set: its level or code, `blank` or `other`."""
        if self.kind == "level" and self.level is None:
            return "other"
        return self.level or "blank"

    def values(self, cells: Cells, out: np.ndarray | None = None) -> np.ndarray:
        """Return the term's value for each row, in `out` if that is given."""
        values = np.subtract(self.expression.evaluate(cells), self.centre, out=out)
        if self.scale != 1:
            values /= self.scale
        return values


TermValues = Callable[[Term], np.ndarray]  # Gives a term's value for each of some rows.


def values_of(cells: Cells) -> TermValues:
    """Return a function that computes any term for these rows."""
    return lambda term: term.values(cells)


def values_in(X: np.ndarray, terms: Sequence[Term]) -> TermValues:
    """Return a function that finds any of these terms among the columns of X."""
    columns = {term.name: column for term, column in zip(terms, X.T, strict=True)}
    return lambda term: columns[term.name]


def matrix_of(terms: Sequence[Term], cells: Cells) -> np.ndarray:
    """Return the terms' values, with shape (n_rows, n_terms)."""
    matrix = np.empty((len(cells), len(terms)), order="F")
    for term, column in zip(terms, matrix.T, strict=True):
        term.values(cells, out=column)
    return matrix


class PlainNumbers:
    """The terms that are simply a column's number, computed together rather than one by one.

    The values are those of `Term.values`. This is the quicker way for a few rows of a wide table.
    """

    def __init__(self, terms: Sequence[Term], features: Features) -> None:
        numbers = {j: term.expression for j, term in enumerate(terms) if isinstance(term.expression, Number)}
        self.places = np.array(list(numbers), dtype=np.intp)  # Their positions among the terms.
        self.other_places = [j for j in range(len(terms)) if j not in numbers]
        self._sources = np.array(
            [features.number_positions[each.column] for each in numbers.values()], dtype=np.intp
        )
        self._fills = np.array([each.fill for each in numbers.values()])
        # Without a tolerance, only a blank is filled.
        self._tolerances = np.array([each.tolerance or -np.inf for each in numbers.values()])
        self._centres = np.array([terms[j].centre for j in numbers])
        self._scales = np.array([terms[j].scale for j in numbers])

    def values(self, rows: Rows) -> np.ndarray:
        """Return the terms' values, with shape (n_rows, n_places)."""
        numbers = rows.numbers[:, self._sources]
        filled = np.where(np.abs(numbers - self._fills) > self._tolerances, numbers, self._fills)
        return (filled - self._centres) / self._scales


def with_distinct_names(terms: Iterable[Term]) -> Iterator[Term]:
    """Yield the terms with an apostrophe on each repeated name: a column may be called `x^2`."""
    taken = {"intercept"}
    for term in terms:
        while term.name in taken:
            term = replace(term, name=term.name + "'")
        taken.add(term.name)
        yield term
