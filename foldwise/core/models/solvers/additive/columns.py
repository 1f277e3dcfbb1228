"""A design's terms as the solver takes them: a matrix of numbers, a matrix of codes, and the words."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from foldwise.core.data.column_uses import MOST_LEVELS
from foldwise.core.data.features import Rows
from foldwise.core.data.words import FEWEST_ROWS, is_pair
from foldwise.core.models.effects import Axis, Shape, coordinates
from foldwise.core.models.solvers.additive.likelihood import Cases
from foldwise.core.models.solvers.additive.monotone import Directions
from foldwise.core.models.solvers.additive.problem import AdditiveProblem
from foldwise.core.models.solvers.additive.sparse_blocks import Grid, SparseBlock, Words
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.expressions import PERIODS, Cells, IsBlank, Lookup, Sum
from foldwise.core.preprocessing.steps.dates import SHORTEST_TREND, Dates
from foldwise.core.preprocessing.terms import Term, values_of


class ManyLevelCategory(NamedTuple):
    """A category with too many levels for a dense term each."""

    term: Term  # A level's position among all those that the training rows hold.
    levels: tuple[str, ...]
    column: int  # Its column in the solver's matrix of codes.
    coarse_column: int  # The column that tells apart only the commonest levels, and can take part in pairs.
    coarse_codes: np.ndarray  # What that column holds for each level.
    rows: np.ndarray  # How many training rows hold each level.


class SolverColumns:
    """The mapping from a design's terms to the solver's columns: numbers, categories and words."""

    def __init__(self, design: Design) -> None:
        self.design = design
        encoding = design.encoding
        self._features = encoding.features
        weekdays = [term for term in encoding.coded_terms if term.cycle == "weekday"]
        categories = [term for term in encoding.coded_terms if term.kind == "category"]
        self.numbers = [
            term for term in encoding.coded_terms if term.kind == "number" and term not in weekdays
        ]
        self.blanks = [self._blank_flag(term) for term in self.numbers]
        self._level_counts = [len(category.kept) + category.pooled for category in encoding.categories]
        self._level_counts += [PERIODS["weekday"]] * len(weekdays)
        self.codes = list(self._codes(categories, first_column=len(self._level_counts)))
        self.categories = [*categories, *weekdays, *(code.term for code in self.codes)]
        self.is_common_word = design.word_counts >= FEWEST_ROWS
        # A code's table is long, and would otherwise be built again for every block of rows.
        self._tables = {
            term.name: term.expression.table(self._features)
            for term in self.categories
            if isinstance(term.expression, Lookup)
        }

    def _blank_flag(self, term: Term) -> Term | None:
        """Return the flag of the rows for which the term has no value, if those get a node of their own."""
        if term.is_whole_column:
            return self.design.encoding.blank_flags.get(term.columns[0])
        if term.step != Dates.name:
            return None
        return Term(f"{term.name}[blank]", "blank", term.step, Sum(tuple(map(IsBlank, term.columns))))

    def _codes(self, categories: list[Term], first_column: int) -> Iterator[ManyLevelCategory]:
        """Yield each category with over MOST_LEVELS levels, numbered from `first_column`."""
        features = self._features
        many = [j for j, rows in enumerate(self.design.level_counts) if np.count_nonzero(rows) > MOST_LEVELS]
        for column, j in enumerate(many, first_column):
            coarse = categories[j]
            assert isinstance(coarse.expression, Lookup)
            name = coarse.expression.column
            counts = self.design.level_counts[j]
            seen = np.flatnonzero(counts)
            levels = tuple(np.array(features.levels[name], dtype=object)[seen])
            positions = Lookup(name, levels, tuple(np.arange(len(seen), dtype=float).tolist()), default=-1.0)
            term = Term(f"{coarse.name}[every level]", "category", coarse.step, positions)
            yield ManyLevelCategory(
                term, levels, column, j, coarse.expression.table(features)[seen].astype(np.intp), counts[seen]
            )

    def cases(self, rows: Rows) -> Cases:
        """Return these rows as the solver's matrices, with their targets, weights and offsets."""
        cells = Cells(self._features, rows)
        numbers = np.empty((len(rows), len(self.numbers)), order="F")
        for term, blank, column in zip(self.numbers, self.blanks, numbers.T, strict=True):
            column[:] = coordinates(term, blank, values_of(cells))
        codes = np.empty((len(rows), len(self.categories)), dtype=np.intp, order="F")
        for term, levels in zip(self.categories, codes.T, strict=True):
            table = self._tables.get(term.name)
            levels[:] = term.values(cells) if table is None else table.take(cells.codes(term.columns[0]))
        weight = self.design.row_weights(rows)
        offset = np.zeros(len(rows)) if rows.offset is None else rows.offset
        weight = np.ones(len(rows)) if weight is None else weight
        entities = None if self.design.entities is None else self.design.entities[rows.index]
        counts = rows.weight if self._features.has_dealt_cases else None
        return Cases(numbers, codes, rows.y, weight, offset, rows.words, entities, counts)

    def _sample(self, share: float) -> Cases:
        """Return a seeded sample of about this share of the rows, or all of them."""
        generator = np.random.default_rng(self.design.seed)
        blocks = self.design.blocks(compact=True)
        if share < 1:
            blocks = (rows[np.flatnonzero(generator.random(len(rows)) < share)] for rows in blocks)
        return self.cases(Rows.join(list(blocks)))

    def problem(self, shape: Shape, pairs: int, monotone: Directions) -> AdditiveProblem:
        """Return the AdditiveProblem of fitting this design with at most `pairs` pairs of columns."""
        features = self._features
        positions = features.number_positions
        flagged = self.design.encoding.blank_flags.keys()
        return AdditiveProblem(
            read=lambda: map(self.cases, self.design.blocks(compact=True)),
            sample=self._sample,
            rows=self.design.n,
            levels=self._level_counts,
            blanks=[j for j, term in enumerate(self.numbers) if self.blanks[j] and flagged & term.columns],
            family=self.design.family,
            shape=shape,
            pairs=pairs,
            monotone=monotone,
            seed=self.design.seed,
            periods={j: PERIODS[term.cycle] for j, term in enumerate(self.numbers) if term.cycle},
            is_final=self.design.has_all_rows,
            times={
                positions[name]: SHORTEST_TREND if name in features.dates else 0.0
                for name in (*features.dates, features.time)
                if name
            },
            places=[(positions[latitude], positions[longitude]) for latitude, longitude in features.places],
            sparse_blocks=[block for name in features.columns for block in self.sparse_blocks_of(name)],
            pooled_levels={code.column: code.coarse_codes == code.coarse_codes.max() for code in self.codes},
        )

    def sparse_blocks_of(self, column: str) -> Iterator[tuple[SparseBlock, np.ndarray | None]]:
        """Yield the column's sparse blocks: its levels if it is a code, its words and word pairs if a text.

        Each comes with a mask of the terms that have enough rows, or None if all are used.
        """
        for code in self.codes:
            if code.term.columns == (column,):
                yield Grid((Axis(code.column, "levels", np.arange(len(code.rows))),)), None
        if column in self._features.words:
            span = self._features.word_spans[column]
            first_pair = span.stop - sum(map(is_pair, self._features.words[column]))
            for own in (slice(span.start, first_pair), slice(first_pair, span.stop)):
                if self.is_common_word[own].any():
                    yield Words(own), self.is_common_word[own]
