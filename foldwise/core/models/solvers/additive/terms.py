"""The terms that each effect is a sum of, and the prior that says how large each is likely to be.

A term is a vector of values at an axis's nodes. A curve's terms are a straight line and cosines of rising
frequency, whose prior variance falls as that of a random walk (rough) or of its integral (smooth).
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from foldwise.core.models.effects import Axis
from foldwise.core.models.solvers.additive.margins import Margin

MOST_LEVELS_HELD_DENSE = 12
LONGEST_TAIL = 5  # In deviations of the body. A longer tail is expected to add no more than this one.


class Part(IntEnum):
    """The kinds of prior variance. Those of one kind borrow strength from each other."""

    LINE = 0
    ROUGH = 1
    SMOOTH = 2
    LEVELS = 3
    PAIR = 4
    TAIL = 5
    CONSTANT = 6


# Where the search for each variance starts, as a share of that of a line.
FIRST_SHARES = {Part.ROUGH: 0.1, Part.SMOOTH: 0.3, Part.TAIL: 0.1}
Piece = tuple[np.ndarray, dict[Part, np.ndarray | float]]  # Some terms, and their spectrum for each part.


@dataclass(frozen=True)
class Block:
    """The terms of one effect: each is the product of one row of each basis, as `picks` says.

    A term's prior variance is `variances @ spectra`.
    """

    axes: tuple[Axis, ...]
    bases: tuple[np.ndarray, ...]
    picks: tuple[np.ndarray, ...]
    parts: tuple[Part, ...]
    spectra: np.ndarray  # A row for each part. Each gives an effect of about unit variance.
    variances: np.ndarray

    def __len__(self) -> int:
        return self.spectra.shape[1]

    @property
    def is_sparse(self) -> bool:
        """Whether its terms are the flags of many levels, which are summed by level and never multiplied."""
        return len(self.axes) == 1 and self.axes[0].shape == "levels" and len(self) > MOST_LEVELS_HELD_DENSE

    @property
    def factors(self) -> list[np.ndarray]:
        """For each axis, each term's values at its nodes."""
        return [basis[pick] for basis, pick in zip(self.bases, self.picks, strict=True)]

    def table(self, coefficients: np.ndarray) -> np.ndarray:
        """The values at the nodes, for each row of coefficients."""
        first, *second = self.factors
        return first.T @ (coefficients[:, :, None] * second[0]) if second else coefficients @ first

    def keeping(self, terms: np.ndarray) -> "Block":
        used = [np.unique(pick[terms], return_inverse=True) for pick in self.picks]
        alive = np.flatnonzero(self.spectra[:, terms].any(axis=1))
        return Block(
            self.axes,
            tuple(basis[rows] for basis, (rows, _) in zip(self.bases, used, strict=True)),
            tuple(pick for _, pick in used),
            tuple(self.parts[k] for k in alive),
            self.spectra[alive][:, terms],
            self.variances[alive],
        )


def constant_block() -> Block:
    return Block((), (), (), (Part.CONSTANT,), np.ones((1, 1)), np.array([1e6]))


def centred(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Values at the knots as values at the nodes, with a mean of 0 and with 0 for a blank."""
    nodes = np.zeros((len(values), len(shares)))
    nodes[:, :-1] = values - (values @ shares[:-1])[:, None] / (shares[:-1].sum() or 1)
    return nodes


def cosines(scale: np.ndarray, shares: np.ndarray, count: int) -> np.ndarray:
    return centred(np.cos(np.pi * np.arange(1, count + 1)[:, None] * scale), shares)


def main_block(margin: Margin, variance: float) -> Block | None:
    """The terms of a column's own effect, at first thought to have this variance. None if it is constant."""
    pieces = _level_terms(margin) if margin.axis.shape == "levels" else _curve_terms(margin)
    if not pieces:
        return None
    basis = np.vstack([terms for terms, _ in pieces])
    parts, spectra, start = [], [], 0
    for terms, priors in pieces:
        for part, spectrum in priors.items():
            parts.append(part)
            spectra.append(np.zeros(len(basis)))
            spectra[-1][start : start + len(terms)] = spectrum
        start += len(terms)
    first = np.array([FIRST_SHARES.get(part, 1.0) for part in parts]) * variance
    return Block((margin.axis,), (basis,), (np.arange(len(basis)),), tuple(parts), np.array(spectra), first)


def _level_terms(margin: Margin) -> list[Piece]:
    levels, shares = len(margin.axis.knots), margin.shares
    if levels < 2:
        return []
    # Two levels are one difference, which is as much a line as a 0/1 column is.
    part = Part.LINE if levels == 2 else Part.LEVELS
    return [(np.eye(levels, levels + 1), {part: 1 / max(1 - shares @ shares, 0.1)})]


def _curve_terms(margin: Margin) -> list[Piece]:
    knots, shares = margin.axis.knots, margin.shares
    pieces: list[Piece] = []
    body = knots[margin.body]
    if len(body) > 1:
        # The line stops at the body's ends, lest a few far rows set its slope or be carried away by it.
        along = (knots - body[0]) / (body[-1] - body[0])
        line = centred(np.clip(along, 0, 1)[None], shares)
        deviation = np.sqrt(np.square(line) @ shares)
        pieces.append((line / deviation, {Part.LINE: 1.0}))
        if tails := [tail for tail in (np.minimum(along, 0), np.maximum(along - 1, 0)) if tail.any()]:
            lengths = np.abs(tails).max(axis=1, keepdims=True)
            pieces.append(
                (centred(tails / np.maximum(deviation, lengths / LONGEST_TAIL), shares), {Part.TAIL: 1.0})
            )
    if len(body) > 2:
        waves, frequency = cosines(margin.scale, shares, len(body) - 1), np.arange(1.0, len(body))
        sizes, rough, smooth = np.square(waves) @ shares, frequency**-2, frequency**-4
        pieces.append((waves, {Part.ROUGH: rough / (rough @ sizes), Part.SMOOTH: smooth / (smooth @ sizes)}))
    if margin.has_blanks:
        flag = (np.arange(len(shares)) == len(knots)) - shares[-1]
        pieces.append((flag[None], {Part.LEVELS: 1 / max(shares[-1] * (1 - shares[-1]), 0.05)}))
    return pieces
