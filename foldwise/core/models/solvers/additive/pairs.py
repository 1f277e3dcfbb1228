"""Screening for the pairs of columns that the residuals support. Three matrix products score all pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldwise.core.models.effects import Axis, interpolate
from foldwise.core.models.solvers.additive.design import Locate, term_values
from foldwise.core.models.solvers.additive.margins import Margin, evenly_spaced_indices
from foldwise.core.models.solvers.additive.terms import PriorKind, TermBlock, centred, waves

MOST_CANDIDATES = 40  # Only this many of the strongest columns may take part in pairs.
KNOTS_A_SIDE = 7
DIRECTIONS_A_SIDE = 5
MOST_TERMS = 16
MOST_CELLS = 1_000
MULTIPLICITY_EXPONENT = 0.7  # Among m pairs, the prior odds against each are m to this power.
FEWEST_PAIRS_COUNTED = 30  # A narrow table counts as having this many pairs, lest chance alone often add one.
# The prior variances that are tried, as multiples of the sampling variance of a mean.
STRENGTHS = np.array([2.0, 8.0, 32.0, 128.0, 1000.0])
LEAST_SPECIAL_SHARE = 0.03  # A special value needs this share of the rows to get its own node in a grid.
LEAST_STRENGTH = 0.2  # A term whose prior is weaker than this is not worth its cost.


@dataclass(frozen=True)
class PairBasis:
    """The few directions along which a column may take part in a pair. They are orthonormal over the rows."""

    axis: Axis
    basis: np.ndarray
    spectrum: np.ndarray  # The share of the prior variance in each direction.


def _side(margin: Margin, effect: np.ndarray, locate: Locate) -> PairBasis:
    """Return the directions in which a column may interact, given its own effect at its nodes.

    Half of the prior variance goes to the shape of that effect, which is what fits when two effects multiply.
    """
    axis = margin.axis
    shares = margin.shares
    if axis.shape == "levels":
        free = np.eye(axis.size)[:-1]
    else:
        axis, shares, free = _coarse_curve(margin, locate)
        effect = interpolate(effect, margin.axis.place(np.append(axis.knots, np.nan)))
    directions = np.vstack([_of_unit_variance(free, shares), _of_unit_variance(effect, shares)])
    variances, vectors = np.linalg.eigh((directions * shares) @ directions.T)
    kept = np.flatnonzero(variances > 1e-6 * variances[-1])[::-1][:DIRECTIONS_A_SIDE]
    basis = (vectors[:, kept] / np.sqrt(variances[kept])).T @ directions
    return PairBasis(axis, basis, variances[kept] / variances.sum())


def _coarse_curve(margin: Margin, locate: Locate) -> tuple[Axis, np.ndarray, np.ndarray]:
    """Return a number's axis in a grid, the share of the rows at each node, and the shapes it may take."""
    axis = margin.axis
    shares = margin.shares
    # A cycle keeps all its knots, so that a pair can follow the peaks of its own curve.
    knots = len(axis.knots) if axis.is_closed else KNOTS_A_SIDE
    bends = margin.body[evenly_spaced_indices(margin.scale[margin.body], knots, axis.shape)]
    special = margin.special[shares[margin.special] >= LEAST_SPECIAL_SHARE]
    beside = [special + 1, special - 1] if axis.shape == "lines" else [special + 1]
    nodes = np.unique(np.concatenate([bends, special, *beside]).clip(0, len(axis.knots) - 1))
    if len(nodes) < len(axis.knots):
        axis = replace(axis, knots=axis.knots[nodes])
        shares = axis.shares(locate(axis))

    shapes, frequency = waves(axis, margin.scale[nodes], len(bends) - 1 - axis.is_closed)
    codes = np.flatnonzero(np.isin(nodes, margin.codes))
    shapes = centred(shapes, shares, codes) / frequency[:, None] ** 1.25
    has_flag = np.append(np.isin(nodes, special), margin.has_blanks)
    return axis, shares, np.vstack([shapes, np.eye(axis.size)[has_flag]])


def _of_unit_variance(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the rows of `values` centred, and scaled so that their variances sum to 1.

    `values` has shape (n_vectors, n_nodes). A node without any training rows gets the mean, which is 0.
    """
    values = (values - (values @ shares)[:, None]) * (shares > 0)
    return values / (np.sqrt((np.square(values) @ shares).sum()) or 1)


class PairScreen:
    """The candidate pairs of columns, with the prior odds of each."""

    def __init__(self, margins: Sequence[Margin], effects: Sequence[np.ndarray], locate: Locate) -> None:
        """Take the strongest columns as candidates. `effects` holds each column's own table so far."""
        spreads = np.array(
            [spread_of(each, margin.shares) for margin, each in zip(margins, effects, strict=True)]
        )
        strongest = np.sort(np.argsort(-spreads, kind="stable")[:MOST_CANDIDATES])
        strongest = strongest[spreads[strongest] > 0]
        self.sides = [_side(margins[j], effects[j], locate) for j in strongest]
        self.first, self.second = np.triu_indices(len(self.sides), 1)
        if not len(self.first):
            return
        # Strong columns interact more often than weak ones do.
        odds = spreads[strongest] / spreads[strongest].mean() + 0.1
        odds = odds[self.first] * odds[self.second]
        sizes = np.array([side.axis.size for side in self.sides])
        self.log_odds = np.log(odds / odds.mean()) - MULTIPLICITY_EXPONENT * np.log(
            max(len(odds), FEWEST_PAIRS_COUNTED)
        )
        self.log_odds[sizes[self.first] * sizes[self.second] > MOST_CELLS] = -np.inf
        self.values = np.vstack(
            [term_values(side.basis, locate(side.axis)) for side in self.sides], dtype=np.float32
        )

    def choose(self, gradient: np.ndarray, curvature: np.ndarray, most: int) -> list[TermBlock]:
        """Return the blocks of up to `most` of the likeliest pairs that have not been chosen before.

        `gradient` and `curvature` are divided by the dispersion, and have shape (n_scores, n_rows).
        """
        if not len(self.first) or not curvature.any():
            return []
        variances = STRENGTHS * len(curvature) / curvature.sum()
        evidence = self._log_bayes_factors(gradient, curvature, variances)
        odds = evidence.max(axis=0) + self.log_odds
        chosen = [pair for pair in np.argsort(-odds, kind="stable")[:most] if odds[pair] > 0]
        self.log_odds[chosen] = -np.inf
        best = evidence.argmax(axis=0)
        return [
            _pair_block(
                self.sides[self.first[k]], self.sides[self.second[k]], variances[best[k]], STRENGTHS[best[k]]
            )
            for k in chosen
        ]

    def _log_bayes_factors(
        self, gradients: np.ndarray, curvatures: np.ndarray, variances: np.ndarray
    ) -> np.ndarray:
        """Return the log Bayes factors, with shape (n_variances, n_pairs), taking terms as independent."""
        values = self.values
        squares = np.square(self.values)
        spectrum = np.concatenate([side.spectrum for side in self.sides])
        prior = variances[:, None, None] * np.outer(spectrum, spectrum)
        total = np.zeros_like(prior)
        for gradient, curvature in zip(gradients, curvatures, strict=True):
            score = (values * _to_float32(gradient)) @ values.T
            information, observed = (_gram(squares, each) for each in (np.sqrt(curvature), np.abs(gradient)))
            # Where the residuals are wider than the family expects, a large score means less.
            squared = np.square(score) * information / (np.maximum(observed, information / 2) + 1e-30)
            total += squared * prior / (1 + prior * information) - np.log1p(prior * information)
        starts = np.cumsum([0, *(len(side.spectrum) for side in self.sides)])[:-1]
        summed_over_first = np.add.reduceat(total / 2, starts, 1)
        return np.add.reduceat(summed_over_first, starts, 2)[:, self.first, self.second]


def _to_float32(values: np.ndarray) -> np.ndarray:
    """Return the values in single precision, with zeros for tiny ones, whose subnormal products are slow."""
    return np.where(np.abs(values) > 1e-8 * np.abs(values).max(), values, 0).astype(np.float32)


def _gram(values: np.ndarray, root_weights: np.ndarray) -> np.ndarray:
    """Return the weighted cross-products of the rows of `values`, given the square roots of the weights."""
    weighted = values * _to_float32(root_weights)
    return np.asarray(weighted @ weighted.T, dtype=float)


def spread_of(values: np.ndarray, shares: np.ndarray) -> float:
    """Return an effect's standard deviation over the rows, with the variances of its scores summed.

    `values` has shape (n_scores, n_nodes), and `shares` holds the share of the rows at each node.
    """
    return float(np.sqrt((np.square(values - (values @ shares)[:, None]) @ shares).sum()))


def _pair_block(first: PairBasis, second: PairBasis, variance: float, strength: float) -> TermBlock:
    """Return the block of a pair: the products of its sides' directions with the most prior variance."""
    spectrum = np.outer(first.spectrum, second.spectrum).ravel()
    kept = np.argsort(-spectrum, kind="stable")[:MOST_TERMS]
    kept = kept[: max((spectrum * strength > LEAST_STRENGTH).sum(), 1)]
    return TermBlock(
        (first.axis, second.axis),
        (first.basis, second.basis),
        np.divmod(kept, len(second.spectrum)),
        (PriorKind.PAIR,),
        spectrum[None, kept],
        np.array([variance]),
    )
