"""The terms that each effect is a sum of, and the prior that says how large each is likely to be.

A term is a vector of values at an axis's nodes. A curve's terms are a straight line and cosines of rising
frequency, whose prior variance falls as that of a random walk (rough) or of its integral (smooth).
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from foldwise.core.models.effects import Axis
from foldwise.core.models.solvers.additive.margins import Margin

MOST_LEVELS_HELD_DENSE = 12
LONGEST_TAIL = 5  # In deviations of the body. A longer tail is expected to add no more than this one.


class PriorKind(IntEnum):
    """The kinds of prior variance. Those of one kind borrow strength from each other."""

    LINE = 0
    ROUGH = 1
    SMOOTH = 2
    LEVELS = 3
    PAIR = 4
    TAIL = 5
    CONSTANT = 6
    SPECIAL = 7


# Where the search for each variance starts, as a share of that of a line.
FIRST_SHARES = {PriorKind.ROUGH: 0.1, PriorKind.SMOOTH: 0.3, PriorKind.TAIL: 0.1}
Piece = tuple[
    np.ndarray, dict[PriorKind, np.ndarray | float]
]  # Some terms, and their spectrum for each part.


@dataclass(frozen=True)
class TermBlock:
    """The terms of one effect: each is the product of one row of each basis, as `picks` says.

    A term's prior variance is `variances @ spectra`.
    """

    axes: tuple[Axis, ...]
    bases: tuple[np.ndarray, ...]
    picks: tuple[np.ndarray, ...]  # For each basis, the index of the row that each term takes from it.
    parts: tuple[PriorKind, ...]  # The kind of each variance component of the prior.
    spectra: np.ndarray  # A row for each part. Each gives an effect of about unit variance.
    variances: np.ndarray

    def __len__(self) -> int:
        return self.spectra.shape[1]

    @property
    def is_sparse(self) -> bool:
        """Whether its terms are the flags of many levels, which are summed by level and never multiplied."""
        return len(self.axes) == 1 and self.axes[0].shape == "levels" and len(self) > MOST_LEVELS_HELD_DENSE

    @cached_property
    def factors(self) -> list[np.ndarray]:
        """For each axis, the terms' values at its nodes, with shape (n_terms, n_nodes)."""
        return [basis[pick] for basis, pick in zip(self.bases, self.picks, strict=True)]

    def terms_of(self, part: PriorKind) -> np.ndarray:
        """Return a boolean mask of the terms whose prior variance is of this kind."""
        return np.asarray(self.spectra[[each == part for each in self.parts]].any(axis=0))

    def table(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the effect at the nodes, (n_scores, *n_nodes), for coefficients of (n_scores, n_terms)."""
        first, *second = self.factors
        return first.T @ (coefficients[:, :, None] * second[0]) if second else coefficients @ first

    def terms_at_nodes(self) -> np.ndarray:
        """Return each term's table, flattened, with shape (n_terms, n_nodes). The constant has one node."""
        return self.table(np.eye(len(self))).reshape(len(self), -1) if self.axes else np.ones((1, 1))

    def sums(self, node_sums: np.ndarray) -> np.ndarray:
        """Return the sum over the nodes of each term times `node_sums`, with shape (n_scores, n_terms)."""
        first, *second = self.factors
        return ((first @ node_sums) * second[0]).sum(axis=2) if second else node_sums @ first.T

    def keeping(self, terms: np.ndarray) -> "TermBlock":
        """Return the block with only the terms that the boolean mask `terms` selects."""
        used = [np.unique(pick[terms], return_inverse=True) for pick in self.picks]
        kept_parts = np.flatnonzero(self.spectra[:, terms].any(axis=1))
        return TermBlock(
            self.axes,
            tuple(basis[rows] for basis, (rows, _) in zip(self.bases, used, strict=True)),
            tuple(pick for _, pick in used),
            tuple(self.parts[k] for k in kept_parts),
            self.spectra[kept_parts][:, terms],
            self.variances[kept_parts],
        )


def constant_block() -> TermBlock:
    """Return the block of the intercept, whose prior is almost flat."""
    return TermBlock((), (), (), (PriorKind.CONSTANT,), np.ones((1, 1)), np.array([1e6]))


def centred(values: np.ndarray, shares: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return values at the knots as values at the nodes: 0 for a blank or a code, and 0 on average.

    `values` has shape (n_vectors, n_knots), and the result (n_vectors, n_knots + 1). `shares` holds the share
    of the rows at each node, and `codes` the nodes of the codes.
    """
    amounts = shares[:-1].copy()
    amounts[codes] = 0
    nodes = np.zeros((len(values), len(shares)))
    nodes[:, :-1] = values - (values @ amounts)[:, None] / (amounts.sum() or 1)
    nodes[:, codes] = 0
    return nodes


def cosines(scale: np.ndarray, count: int) -> np.ndarray:
    """Return the first `count` cosines at these points from 0 to 1, with shape (count, n_points)."""
    return np.cos(np.pi * np.arange(1, count + 1)[:, None] * scale)


def waves(axis: Axis, scale: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` waves at these points from 0 to 1, and their frequencies. A cycle's ends meet."""
    if not axis.is_closed:
        return cosines(scale, count), np.arange(1.0, count + 1)
    turns = np.arange(count) // 2 + 1.0
    is_sine = np.arange(count) % 2
    return np.cos(2 * np.pi * turns[:, None] * (scale % 1) - is_sine[:, None] * np.pi / 2), turns


def main_block(margin: Margin, variance: float) -> TermBlock | None:
    """Return the block of a column's main effect, or None if the column is constant.

    `variance` is the prior variance to start from.
    """
    pieces = _level_terms(margin) if margin.axis.shape == "levels" else _curve_terms(margin)
    if not pieces:
        return None
    basis = np.vstack([terms for terms, _ in pieces])
    parts = []
    spectra = []
    start = 0
    for terms, priors in pieces:
        for part, spectrum in priors.items():
            parts.append(part)
            spectra.append(np.zeros(len(basis)))
            spectra[-1][start : start + len(terms)] = spectrum
        start += len(terms)
    first_variances = np.array([FIRST_SHARES.get(part, 1.0) for part in parts]) * variance
    return TermBlock(
        (margin.axis,), (basis,), (np.arange(len(basis)),), tuple(parts), np.array(spectra), first_variances
    )


def _level_terms(margin: Margin) -> list[Piece]:
    """Return an indicator for each level of a category, or nothing if it has fewer than two."""
    levels = len(margin.axis.knots)
    shares = margin.shares
    if levels < 2:
        return []
    # Two levels are one difference, which is as much a line as a 0/1 column is.
    part = PriorKind.LINE if levels == 2 else PriorKind.LEVELS
    return [(np.eye(levels, levels + 1), {part: 1 / max(1 - shares @ shares, 0.1)})]


def _curve_terms(margin: Margin) -> list[Piece]:
    """Return the terms of a number: lines, waves, and indicators for its special values and its blanks."""
    pieces: list[Piece] = []
    if len(margin.body) > 1 and not margin.axis.is_closed:
        pieces += _line_terms(margin)
    if len(margin.body) > 2:
        count = len(margin.body) - 1 - margin.axis.is_closed
        bends, frequency = waves(margin.axis, margin.scale, count)
        bends = centred(bends, margin.shares, margin.codes)
        sizes = np.square(bends) @ margin.shares
        rough = frequency**-2
        smooth = frequency**-4
        pieces.append(
            (bends, {PriorKind.ROUGH: rough / (rough @ sizes), PriorKind.SMOOTH: smooth / (smooth @ sizes)})
        )
    pieces += [_indicator_term(margin.shares, node, PriorKind.SPECIAL) for node in margin.special]
    if margin.has_blanks:
        pieces.append(_indicator_term(margin.shares, len(margin.axis.knots), PriorKind.LEVELS))
    return pieces


def _line_terms(margin: Margin) -> list[Piece]:
    """Return a straight line over the body, and one over each tail.

    The body's line stops at its ends, lest a few far rows set its slope or be carried away by it.
    """
    line = centred(np.clip(margin.along, 0, 1)[None], margin.shares, margin.codes)
    deviation = np.sqrt(np.square(line) @ margin.shares)
    pieces: list[Piece] = [(line / deviation, {PriorKind.LINE: 1.0})]
    tails = [tail for tail in (np.minimum(margin.along, 0), np.maximum(margin.along - 1, 0)) if tail.any()]
    if tails:
        lengths = np.abs(tails).max(axis=1, keepdims=True)
        scaled = tails / np.maximum(deviation, lengths / LONGEST_TAIL)
        # These are not centred, so that limiting a tail moves no row outside it.
        nodes = np.pad(scaled, ((0, 0), (0, 1)))
        nodes[:, margin.codes] = 0
        pieces.append((nodes, {PriorKind.TAIL: 1.0}))
    return pieces


def _indicator_term(shares: np.ndarray, node: int, part: PriorKind) -> Piece:
    """Return the term that gives one node a value of its own."""
    flag = (np.arange(len(shares)) == node) - shares[node]
    return flag[None], {part: 1 / max(shares[node] * (1 - shares[node]), 0.05)}
