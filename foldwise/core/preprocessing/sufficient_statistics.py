"""Summarises each cell's rows in one pass, so that least squares on any training set needs no other.

A cell is one of the disjoint sets of rows that folds are made of.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from scipy import linalg

from foldwise.core.data.features import Features, Rows
from foldwise.core.data.missing_codes import has_tag
from foldwise.core.errors import InputError
from foldwise.core.families.family import total_weight, weights_of
from foldwise.core.preprocessing.compact import FEW_FLAGS, FlagLayout
from foldwise.core.serialization import Array

# Cross-products are several times faster than QR, but square the condition number.
Method = Literal["totals", "products", "qr"]
ROWS_FOR_ORIGIN = 33
CELLS_PER_STEP = 250_000  # About what stays in the processor's cache.


class FactorColumns(NamedTuple):
    """The columns of a Summary's factor."""

    ones: np.ndarray
    numbers: np.ndarray
    response: np.ndarray
    blanks: np.ndarray  # These flag the missing-value codes too.
    missing_codes: np.ndarray
    levels: np.ndarray


@dataclass(frozen=True)
class Summary:
    """The sufficient statistics of one cell's rows.

    The vectors have an entry for each numeric column, and then one for the response.

    `factor` is any F with F'F = A'A, where a row of A is
    [1, numbers and response less their origins (0 for a blank), flags of blanks, of codes and of levels].
    With weights, a row of A is multiplied by the root of its weight, and `observed` adds up weights.
    Whatever a training set learns turns A into its design by a linear map, which applies to F as well.
    """

    n: int
    origin: Array  # A typical value, taken off first so that a large mean costs no digits.
    observed: Array
    sums: Array
    squares: Array
    level_counts: Array  # The levels of all categories, end to end.
    factor: Array | None
    level_weights: Array | None = None  # None without weights.
    level_positives: Array | None = None  # The rows with a target above 0, where the family has a log link.
    code_weights: Array | None = None  # The rows' total weight at each of `Features.code_flags`, if any.

    def parts(self, features: Features) -> FactorColumns:
        """Return the columns of the factor, split by what they stand for."""
        assert self.factor is not None
        ends = np.cumsum([1, len(features.numbers), 1, len(features.with_blanks), len(features.code_flags)])
        return FactorColumns(*np.split(self.factor, ends, axis=1))


class Totals:
    """The means, deviations and level counts of a training set, merged from its cells' summaries.

    The vectors have an entry for each numeric column, and then one for the response.
    """

    def __init__(self, features: Features, summaries: Sequence[Summary]) -> None:
        self.n = sum(summary.n for summary in summaries)
        origins, observed, sums, squares = (
            np.array([getattr(summary, name) for summary in summaries])
            for name in ("origin", "observed", "sums", "squares")
        )
        total_observed = observed.sum(axis=0)
        self.total = float(total_observed[-1])  # The rows' total weight.
        base = np.take_along_axis(origins, observed.argmax(axis=0)[None], axis=0)[0]
        offset = (observed * (origins - base) + sums).sum(axis=0) / np.where(
            total_observed > 0, total_observed, 1
        )
        origin_offsets = origins - base - offset
        sum_of_squares = (squares + 2 * origin_offsets * sums + observed * origin_offsets**2).sum(axis=0)
        self.mean = base + offset
        self.deviation = np.sqrt(np.maximum(sum_of_squares, 0) / self.total)
        # How much there is to estimate a flag from: its rows, or its weight where that is more.
        rows_per_weight = max(1, self.n / self.total)
        self.blank_sizes = (self.total - total_observed) * rows_per_weight
        code_weights = [summary.code_weights for summary in summaries if summary.code_weights is not None]
        self.code_sizes = sum(code_weights, np.zeros(len(features.code_flags))) * rows_per_weight
        for (name, _), size in zip(features.code_flags, self.code_sizes, strict=True):
            j = features.number_positions[name]
            is_only_rounding = self.blank_sizes[j] - size < 1e-12 * self.total * rows_per_weight
            self.blank_sizes[j] = 0 if is_only_rounding else self.blank_sizes[j] - size

        def by_category(name: str) -> list[np.ndarray]:
            parts = [getattr(summary, name) for summary in summaries]
            return [] if parts[0] is None else np.split(sum(parts), level_starts(features)[1:])[:-1]

        self.level_counts = by_category("level_counts")
        self.level_positives = by_category("level_positives")
        self.level_weights = by_category("level_weights") or self.level_counts


def width(features: Features) -> int:
    """Return the number of columns in a Summary's factor."""
    return _dense_width(features) + level_starts(features)[-1]


def _dense_width(features: Features) -> int:
    return 2 + len(features.numbers) + len(features.with_blanks) + len(features.code_flags)


def level_starts(features: Features) -> list[int]:
    """Return where each category starts among all levels laid end to end, and last their total number."""
    return np.cumsum([0, *map(len, features.levels.values())]).tolist()


def summarize(blocks: Iterable[tuple[int, Rows]], features: Features, method: Method) -> dict[int, Summary]:
    """Return the Summary of each cell, from any number of (cell, rows) blocks."""
    totals: dict[int, _Accumulator] = {}
    compact = method == "products" and level_starts(features)[-1] > 2 * FEW_FLAGS
    columns = _dense_width(features) if compact or method == "totals" else width(features)
    step = max(CELLS_PER_STEP // columns, 4 * width(features) if method != "totals" else 1000)
    for cell, rows in blocks:
        if cell not in totals:
            totals[cell] = _Accumulator(features, method, compact)
        for part in rows.parts(step):
            totals[cell].add(part)
    return {cell: totals[cell].summary() for cell in sorted(totals)}


def r_factor(*blocks: np.ndarray) -> np.ndarray:
    """Return R of the QR factorization of these blocks of rows, stacked."""
    stacked = np.empty((sum(map(len, blocks)), blocks[0].shape[1]), order="F")
    np.concatenate(blocks, out=stacked)
    return linalg.qr(stacked, mode="raw", overwrite_a=True, check_finite=False)[1]


class _Accumulator:
    """The running totals of one cell, which become its Summary."""

    def __init__(self, features: Features, method: Method, compact: bool) -> None:
        self.features = features
        self.method = method
        self.starts = level_starts(features)
        self.n = 0
        self.origin, self.observed, self.sums, self.squares = np.zeros((4, len(features.numbers) + 1))
        self.level_counts = np.zeros(self.starts[-1], dtype=np.int64)
        self.level_weights = np.zeros(self.starts[-1]) if features.weight else None
        self.level_positives = np.zeros(self.starts[-1]) if features.family.takes_exposure else None
        self.code_weights = np.zeros(len(features.code_flags))
        flag_of_each_level = [np.arange(*ends) for ends in pairwise(self.starts)]
        self.layout = FlagLayout(flag_of_each_level, {}) if compact else None
        self.width = _dense_width(features) if compact or method == "totals" else width(features)
        size = width(features) if method == "products" else self.width
        self.matrix = np.zeros((size if method == "products" else 0, size))

    def add(self, rows: Rows) -> None:
        count = len(self.origin)
        weight = rows.weight
        augmented = np.empty((len(rows), self.width), order="F")
        augmented[:, 0] = 1
        values = augmented[:, 1 : 1 + count]
        flags = augmented[:, 1 + count :]
        response = self.features.family.response(rows.y)
        if not self.observed.all():
            self._choose_origin(rows.numbers, response)
        np.subtract(rows.numbers, self.origin[:-1], out=values[:, :-1])
        np.subtract(response, self.origin[-1], out=values[:, -1])
        self.n += len(rows)
        observed = np.full(count, total_weight(rows))
        flags[:] = 0
        for flag, j in enumerate(self.features.with_blanks):
            blank = np.isnan(values[:, j])
            values[blank, j] = 0
            flags[:, flag] = blank
            observed[j] -= blank.sum() if weight is None else weight[blank].sum()
        self.observed += observed
        n_blank_flags = len(self.features.with_blanks)
        for flag, (name, position) in enumerate(self.features.code_flags):
            holds_code = has_tag(rows.numbers[:, self.features.number_positions[name]], position)
            flags[:, n_blank_flags + flag] = holds_code
            self.code_weights[flag] += weights_of(rows) @ holds_code
        self._count_levels(rows)
        if self.width > _dense_width(self.features):
            starts = np.array(self.starts[:-1], dtype=np.intp) + n_blank_flags + len(self.code_weights)
            np.put_along_axis(flags, rows.codes + starts, 1, axis=1)
        with np.errstate(over="ignore", invalid="ignore"):
            if self.layout:
                compact = self.layout.matrix(augmented[:, 1:], rows.codes)
                self.matrix += compact.cross_products(weights_of(rows))
            elif weight is not None:
                augmented *= np.sqrt(weight)[:, None]
            if self.method == "products":
                self.matrix += 0 if self.layout else augmented.T @ augmented
                self.sums = self.matrix[0, 1 : 1 + count]
                self.squares = self.matrix.diagonal()[1 : 1 + count]
                return
            self.sums += values.sum(axis=0) if weight is None else augmented[:, 0] @ values
            self.squares += np.einsum("ij,ij->j", values, values)
        if self.method == "qr":
            self.matrix = r_factor(self.matrix, augmented)

    def _count_levels(self, rows: Rows) -> None:
        for codes, (start, end) in zip(rows.codes.T, pairwise(self.starts), strict=True):
            self.level_counts[start:end] += np.bincount(codes, minlength=end - start)
            if self.level_weights is not None:
                self.level_weights[start:end] += np.bincount(codes, rows.weight, end - start)
            if self.level_positives is not None:
                self.level_positives[start:end] += np.bincount(codes[rows.y > 0], minlength=end - start)

    def _choose_origin(self, numbers: np.ndarray, response: np.ndarray) -> None:
        """Set the origin of each column that has had no value yet, to the median of its first few.

        The origin is one of the column's own values, so that a constant column becomes exactly zero.
        """
        head = np.sort(np.column_stack([numbers[:ROWS_FOR_ORIGIN], response[:ROWS_FOR_ORIGIN]]), axis=0)
        lacking = self.observed == 0
        self.origin[lacking] = head[len(head) // 2, lacking]
        for j in np.flatnonzero(lacking & np.isnan(head[-1])):
            column = numbers[:, j] if j < numbers.shape[1] else response
            first = np.sort(column[~np.isnan(column)][:ROWS_FOR_ORIGIN])
            self.origin[j] = first[len(first) // 2] if len(first) else 0.0

    def summary(self) -> Summary:
        for j in np.flatnonzero(~(self.squares < 1e300) | (np.abs(self.origin) > 1e150)):
            name = (*self.features.numbers, self.features.target)[j]
            raise InputError(
                f"Column {name!r} holds numbers too large to square (about 1e150 or more). "
                "Rescale it with `query`, or list the value under `read: {blanks: ...}` if it means missing."
            )
        factors = {"totals": lambda _: None, "qr": lambda factor: factor, "products": root_of}
        factor = factors[self.method](self.matrix)
        totals = (self.origin, self.observed, self.sums.copy(), self.squares.copy(), self.level_counts)
        code_weights = self.code_weights if self.features.code_flags else None
        return Summary(self.n, *totals, factor, self.level_weights, self.level_positives, code_weights)


def root_of(products: np.ndarray) -> np.ndarray:
    """Return a square matrix F for which F'F equals these cross-products.

    It uses Cholesky with pivoting, since a category's flags make the cross-products singular.
    """
    lengths = np.sqrt(products.diagonal())
    units = np.where(lengths > 0, lengths, 1.0)
    factor, order, rank, _ = linalg.lapack.dpstrf(products / np.outer(units, units), tol=1e-15)
    factor[rank:] = 0
    return np.triu(factor)[:, np.argsort(order)] * lengths
