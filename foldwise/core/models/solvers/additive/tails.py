"""Limits on the ends of curves that rest on a few rows.

While the model is fitted a tail has a free slope, which takes up its far rows so that they bend nothing
else. That slope fits those rows whatever their targets are, and the tails of related columns offset each
other without bound. So afterwards a few rows may say only how much of the curve's trend carries on.
"""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from foldwise.core.models.effects import Axis, interpolate
from foldwise.core.models.solvers.additive.design import Terms
from foldwise.core.models.solvers.additive.likelihood import Cases
from foldwise.core.models.solvers.additive.losses import AdditiveLoss
from foldwise.core.models.solvers.additive.margins import Margin
from foldwise.core.models.solvers.additive.posterior import Posterior, Prior
from foldwise.core.models.solvers.additive.terms import PriorKind, TermBlock

# A tail stays free if this many rows rest on its tip. A row counts by how far along the tail it lies.
ROWS_OF_A_FREE_TAIL = 10
MOST_SLOPE_RATIO = 1.5  # Times the slope of the nearer half of the curve.
MOST_STEPS = 50


class ThinTail(NamedTuple):
    """A tail of a curve that rests on only a few rows."""

    term: int  # The index of the tail's term among all the terms.
    trend: np.ndarray  # For each score, the coefficient that carries on the slope of the nearer half.
    rise: np.ndarray  # The term at each row, which is 0 outside the tail.


def limit_thin_tails(
    posterior: Posterior,
    coefficients: np.ndarray,
    margins: Mapping[Axis, Margin],
    cases: Cases,
    loss: AdditiveLoss,
) -> np.ndarray:
    """Return the coefficients with each thin tail fitted again, under a limit on its slope.

    The slope lies between 0 and `MOST_SLOPE_RATIO` times that of the nearer half of the curve.
    `coefficients` has shape (n_scores, n_terms). Only the rows in such a tail change their scores.
    """
    prior = posterior.prior
    tails = list(_thin_tails(prior, coefficients, margins))
    if not tails:
        return coefficients
    terms = [tail.term for tail in tails]
    trends = np.column_stack([tail.trend for tail in tails])
    in_a_tail = np.any([tail.rise != 0 for tail in tails], axis=0)
    rises = np.array([tail.rise[in_a_tail] for tail in tails])
    tail_rows = cases[in_a_tail]
    design = Terms(prior.blocks, cache(partial(Axis.locate, rows=tail_rows)), len(tail_rows))
    level_scores = design.scores(coefficients) + tail_rows.offset.T - coefficients[:, terms] @ rises
    sizes = np.square(trends).sum(axis=0)
    penalties = posterior.penalties[terms] * sizes

    def objective(multiples: np.ndarray) -> tuple[float, np.ndarray]:
        losses, gradients, _ = loss.derivatives(tail_rows.y, level_scores + (trends * multiples) @ rises)
        value = losses @ tail_rows.weight + penalties @ np.square(multiples) / 2
        gradient = (trends * ((gradients * tail_rows.weight) @ rises.T)).sum(axis=0) + penalties * multiples
        return value / posterior.dispersion, gradient / posterior.dispersion

    free_multiples = (coefficients[:, terms] * trends).sum(axis=0) / np.where(sizes > 0, sizes, 1)
    # A start outside the bounds could lie where a log link overflows, and a level tail cannot.
    start = np.where((free_multiples > 0) & (free_multiples < MOST_SLOPE_RATIO), free_multiples, 0)
    with np.errstate(over="ignore", invalid="ignore"):
        multiples = minimize(
            objective,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=[(0, MOST_SLOPE_RATIO)] * len(tails),
            options={"maxiter": MOST_STEPS},
        ).x

    limited = coefficients.copy()
    limited[:, terms] = trends * multiples
    return limited


def _thin_tails(prior: Prior, coefficients: np.ndarray, margins: Mapping[Axis, Margin]) -> Iterator[ThinTail]:
    """Yield the tails that rest on a few rows."""
    for block, own in prior.spans:
        for term in np.flatnonzero(block.terms_of(PriorKind.TAIL)):
            margin = margins[block.axes[0]]
            values = block.factors[0][term]
            amounts = margin.amounts
            is_low = values[amounts[0]] != 0
            tip = amounts[0] if is_low else amounts[-1]
            root = margin.body[0] if is_low else margin.body[-1]
            if _rows_on_the_tip(margin, root, tip) >= ROWS_OF_A_FREE_TAIL:
                continue
            own_slope = values[tip] / (margin.along[tip] - margin.along[root])
            trend = _outer_half_slope(block, coefficients[:, own], margin, root) / own_slope
            yield ThinTail(own.start + term, trend, interpolate(values[None], margin.position)[0])


def _rows_on_the_tip(margin: Margin, root: int, tip: int) -> float:
    """Count the rows between two nodes, each by how far along it lies. A special value has its own effect."""
    nodes = np.setdiff1d(margin.amounts, margin.special)
    fractions = (margin.along[nodes] - margin.along[root]) / (margin.along[tip] - margin.along[root])
    return float(np.maximum(fractions, 0) @ margin.shares[nodes] * len(margin.position.node))


def _outer_half_slope(block: TermBlock, coefficients: np.ndarray, margin: Margin, end: int) -> np.ndarray:
    """Return each score's slope from the middle of the body to this end of it, without special values."""
    curves = block.table(coefficients * ~block.terms_of(PriorKind.SPECIAL))
    middles = [np.interp(0.5, margin.along[margin.body], curve[margin.body]) for curve in curves]
    return np.asarray((curves[:, end] - middles) / (margin.along[end] - 0.5))
