"""The design matrix of a training or held-out set: whole, in batches, or as its cross-products."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from foldwise.core.data.features import Rows
from foldwise.core.data.folds import UNUSED, CellSet
from foldwise.core.families import Gaussian
from foldwise.core.families.categorical import balanced_weights
from foldwise.core.families.family import weights_of
from foldwise.core.preprocessing.compact import FEW_FLAGS, CompactMatrix, FlagLayout, without_codes
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.preprocessing.moments import Moments
from foldwise.core.preprocessing.row_source import RowSource
from foldwise.core.preprocessing.steps.step import SummaryMap
from foldwise.core.preprocessing.sufficient_statistics import Summary, Totals, r_factor, root_of

# Cross-products of a design conditioned up to this keep about nine digits. Beyond it, QR takes over.
WORST_FOR_PRODUCTS = 3e3
CELLS_PER_BATCH = 250_000


class Design:
    """The encoded rows of some cells of the table: `n` rows by `p` terms.

    A cell is one of the disjoint sets of rows that folds are made of. Nothing large is held until it is
    asked for, so a model may work from the whole matrix, from batches, or from `moments` alone.
    """

    def __init__(
        self, row_source: RowSource, cells: CellSet, encoding: Encoding, seed: int, *, exact: bool = False
    ) -> None:
        self._row_source = row_source
        self._exact = exact
        self.cells = cells
        self.encoding = encoding
        self.seed = seed
        summaries = row_source.summaries(cells)
        self.n = sum(summary.n for summary in summaries)
        self.total = float(sum(summary.observed[-1] for summary in summaries))  # The rows' total weight.
        self.p = len(encoding.terms)
        self.intercept = encoding.basis.intercept
        self.family = encoding.features.family

    @property
    def n_cases(self) -> int:
        """Return the number of rows or, if a frequency table's cases are dealt among the folds, of those."""
        return round(self.total) if self.encoding.features.has_dealt_cases else self.n

    @property
    def penalty_scale(self) -> float:
        """Return the factor for a penalty that is stated against the sum of the rows' losses.

        Weights whose mean is under 1, such as shares, would make the table count as fewer rows than it
        has. Scaling the penalty by their mean is the same as scaling them to a mean of 1. Larger weights
        stay as they are, unless they are sampling weights. Whole numbers always equal repeated rows.
        """
        if self.encoding.features.has_whole_sampling_weights:
            return 1.0
        return min(self.total / self.n, self.weight_per_case)

    @property
    def weight_per_case(self) -> float:
        """Return the weight that counts as one observation for a family with a fixed dispersion.

        It is 1, as in R, or else the mean of weights that are no numbers of cases.
        """
        return self.total / self.n if self.encoding.features.has_sampling_weights else 1.0

    @property
    def has_all_rows(self) -> bool:
        """Return whether these are all the usable rows, and not the training rows of a fold."""
        return self.cells == self._row_source.folds.everything

    @property
    def entities(self) -> np.ndarray | None:
        """Return the entity of each row of the whole table, or None unless entities repeat."""
        return self._row_source.folds.entities

    @property
    def independent_units(self) -> np.ndarray:
        """Return, for each row of the whole table, its entity or else its position among the used rows."""
        if self.entities is not None:
            return self.entities
        return np.cumsum(self._row_source.folds.cells != UNUSED) - 1

    @property
    def last_fold_with_gap(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return masks of the `rows` that the last inner fold trains on and holds out.

        Return None if there is no gap, or no inner fold.
        """
        folds = self._row_source.folds
        inner = folds.within(self.cells) if folds.stretches else []
        if not inner:
            return None
        cells = folds.cells[self.rows.index]
        return np.isin(cells, inner[-1].train), np.isin(cells, inner[-1].test)

    def held_out(self, cells: CellSet) -> "Design":
        """Return the design of other cells, encoded with what was learned from these rows."""
        return Design(self._row_source, cells, self.encoding, self.seed, exact=self._exact)

    def by_case(self) -> "Design":
        """Return this design or, if it is of a frequency table's cases, that of its repeated rows."""
        if not self.encoding.features.has_dealt_cases:
            return self
        return Design(self._row_source.repeated, self.cells, self.encoding, self.seed)

    @cached_property
    def rows(self) -> Rows:
        """Return all the rows in memory, in the table's order."""
        return self._row_source.rows(self.cells)

    @cached_property
    def X(self) -> np.ndarray:
        """Return the design matrix, of shape (n, p)."""
        return self.encoding.apply(self.rows)

    @cached_property
    def y(self) -> np.ndarray:
        """Return the response, which is the target as the model's family transforms it."""
        return self.family.response(self.rows.y)

    def release(self) -> None:
        """Give back the memory of the rows, and keep the moments."""
        for name in ("rows", "X", "y"):
            self.__dict__.pop(name, None)

    @cached_property
    def compact_width(self) -> int:
        """Return the number of dense columns and codes in `compact`, or p if codes would save nothing."""
        if self.n * self.p <= CELLS_PER_BATCH:
            return self.p
        layout = self._flag_layout
        if layout.count <= FEW_FLAGS:
            return self.p
        return self.p - layout.count + len(layout.joined)

    @cached_property
    def _flag_layout(self) -> FlagLayout:
        return self.encoding.flag_layout(self.level_counts)

    def compact(self, rows: Rows) -> CompactMatrix:
        """Return the design of these rows, with its flags held as codes where that is faster."""
        if self.compact_width < self.p:
            return self.encoding.compact(rows, self._flag_layout)
        return without_codes(self.encoding.apply(rows))

    def blocks(self, *, compact: bool = False, every: int = 1) -> Iterator[Rows]:
        """Yield the rows, or one in `every`, a block at a time and in no particular order.

        Blocks for `compact` are longer, and are joined across cells where those are small.
        """
        width = self.compact_width if compact else self.p
        step = max(CELLS_PER_BATCH // (width + 1), 2 * self.p, 100)
        blocks: Iterable[Rows] = self._row_source.blocks(self.cells)
        if every > 1:
            # The rows are copied, so that the blocks that they come from can be freed.
            blocks = [Rows.join([block[np.arange(0, len(block), every)] for block in blocks])]
        elif compact and self.n <= 2 * step:
            blocks = [Rows.join(list(blocks))]
            step = self.n
        for block in blocks:
            yield from block.parts(step)

    def batches(self, *, compact: bool = False) -> Iterator[tuple[Rows, Any]]:
        """Yield each block of rows with its design matrix. Within a block, rows are in the table's order.

        With `compact`, the matrix may be a CompactMatrix, which suits only a caller that multiplies by it.
        """
        is_compact = compact and self.compact_width < self.p
        return (
            (rows, self.compact(rows) if is_compact else self.encoding.apply(rows)) for rows in self.blocks()
        )

    @cached_property
    def level_counts(self) -> list[np.ndarray]:
        """Return, for each category, how many of these rows hold each of its levels."""
        return Totals(self.encoding.features, self._row_source.summaries(self.cells)).level_counts

    @cached_property
    def word_counts(self) -> np.ndarray:
        """Return how many of these rows hold each word of each text, in shape (n_words,)."""
        counts = np.zeros(sum(map(len, self.encoding.features.words.values())), dtype=np.int64)
        for rows in self._row_source.blocks(self.cells) if len(counts) else ():
            assert rows.words is not None
            counts += np.bincount(rows.words.indices, minlength=len(counts))
        return counts

    @cached_property
    def class_totals(self) -> np.ndarray:
        """Return the total weight of each class's rows, in shape (n_classes,)."""
        classes = len(self.encoding.features.classes)
        return np.sum(
            [np.bincount(rows.y, rows.weight, classes) for rows in self._row_source.blocks(self.cells)], 0
        )

    def row_weights(self, rows: Rows) -> np.ndarray | None:
        """Return the weight of each given row in the loss, balanced by class if the family asks for that.

        None means that the rows count equally.
        """
        return (
            balanced_weights(rows.y, rows.weight, self.class_totals) if self.family.balanced else rows.weight
        )

    @cached_property
    def moments(self) -> Moments:
        """Return the means and cross-products, computed again by QR if they prove ill-conditioned."""
        moments = self._moments()
        if not self.is_exact and _is_ill_conditioned(moments.centred):
            self._exact = True
            return self._moments()
        return moments

    @property
    def is_exact(self) -> bool:
        """Return whether the moments come from QR, and not from cross-products."""
        if self._summarized:
            return self._exact or self._row_source.method == "qr"
        return self._exact or self.n < 20 * self.p or 2 * self.compact_width > self.p

    def best_constant(self) -> np.ndarray:
        """Return the constant output that has the least loss on these rows."""
        if self.family.least_squares:
            return np.array(self.encoding.response_mean)
        return self._best_constant

    @cached_property
    def _best_constant(self) -> np.ndarray:
        return self.family.best_constant(self._row_source.blocks(self.cells))

    def baseline(self) -> np.ndarray:
        """Return the output of a model that ignores the features."""
        if self.family == Gaussian():
            return self.best_constant()
        return self.family.baseline(self._row_source.blocks(self.cells))

    def mean_squared_errors(self, intercepts: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Return the weighted mean squared error of each of several linear models, in shape (n_models,).

        `intercepts` has shape (n_models,), and `slopes` has shape (p, n_models).
        """
        constants = intercepts + self._shift[:-1] @ slopes - self._shift[-1]
        weights = np.vstack([constants, slopes, -np.ones(len(constants))])
        squared_errors = [np.square(block @ weights).sum(axis=0) for block in self._equivalent_rows()]
        return np.sum(squared_errors, 0) / self.total

    @cached_property
    def _summary_maps(self) -> list[tuple[list[int], SummaryMap]] | None:
        return self.encoding.summary_maps()

    @property
    def _summarized(self) -> bool:
        """Return whether the moments can be computed from the cells' summaries, without reading the rows."""
        return self._row_source.method != "totals" and self._summary_maps is not None

    @cached_property
    def _shift(self) -> np.ndarray:
        """Return roughly the mean of each term and of the response, in shape (p + 1,).

        Subtracting it first avoids cancellation.
        """
        encoding = self.encoding
        means = np.array([term.mean for term in encoding.terms])
        return np.append(encoding.from_units(means), encoding.response_mean)

    def _equivalent_rows(self) -> Iterator[np.ndarray]:
        """Yield blocks that together have the weighted cross-products of [1, X - shift, y - shift].

        Each block has p + 2 columns.
        """
        if self._summarized:
            for summary in self._row_source.summaries(self.cells, exact=self._exact):
                yield _encode_factor(summary, self.encoding, self._summary_maps or [])
            return
        if not self.is_exact:
            yield root_of(self._products())
            return
        for rows, X in self.batches():
            shifted = np.column_stack([np.ones(len(X)), X, self.family.response(rows.y)])
            shifted[:, 1:] -= self._shift
            yield shifted if rows.weight is None else shifted * np.sqrt(rows.weight)[:, None]

    def _products(self) -> np.ndarray:
        """Return the cross-products of the columns of `_equivalent_rows`, in shape (p + 2, p + 2).

        No dense matrix of flags is built.
        """
        products = np.zeros((self.p + 2, self.p + 2))
        for rows in self.blocks(compact=True):
            X = self.compact(rows)
            X.dense[:] -= self._shift[: X.dense.shape[1]]
            dense = np.column_stack([self.family.response(rows.y) - self._shift[-1], X.dense])
            products += replace(X, dense=dense).cross_products(weights_of(rows))
        order = np.r_[0, 2 : self.p + 2, 1]
        return products[np.ix_(order, order)]

    def _moments(self) -> Moments:
        pending: list[np.ndarray] = []
        for block in self._equivalent_rows():
            pending.append(block)
            if sum(map(len, pending)) > max(4 * self.p, 2_000):
                pending = [r_factor(*pending)]
        factor = r_factor(*pending)
        centre, scale = self.encoding.scaling
        offset = np.zeros(self.p)
        offset[: len(centre)] = centre / scale
        # Factoring the constant first centres the rest. At least one row is kept, even if of zeros.
        centred = factor[1 : self.n, 1:] if self.n > 1 else np.zeros((1, self.p + 1))
        mean = self._shift + factor[0, 1:] / factor[0, 0]
        return Moments(self.n, mean, centred, offset, self.intercept, self.total)


def _encode_factor(
    summary: Summary, encoding: Encoding, maps: list[tuple[list[int], SummaryMap]]
) -> np.ndarray:
    """Return a cell's factor with the columns [1, centred terms, centred response]."""
    ones, _, response, *_ = summary.parts(encoding.features)
    X = np.empty((len(ones), len(encoding.terms)), order="F")
    for positions, terms_of in maps:
        X[:, positions] = terms_of(summary)
    return np.hstack([ones, X, response + ones * (summary.origin[-1] - encoding.response_mean)])


def _is_ill_conditioned(factor: np.ndarray) -> bool:
    """Return whether a triangular factor is singular, or too ill-conditioned to trust cross-products."""
    lengths = np.linalg.norm(factor, axis=0)
    if lengths[-1] == 0:  # There is no target.
        factor = factor[:-1, :-1]
        lengths = lengths[:-1]
    if factor.shape[0] != factor.shape[1] or not lengths.all():
        return True
    # LAPACK's estimate is in the 1-norm, which runs about sqrt(p) above the ratio of singular values.
    reciprocal_condition = lapack.dtrcon(factor / lengths)[0]
    return bool(reciprocal_condition * np.sqrt(len(factor)) * WORST_FOR_PRODUCTS < 1)
