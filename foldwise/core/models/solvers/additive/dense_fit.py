"""Learns the curves, small tables and coarse pairs, and their priors, from rows that are in memory."""

from dataclasses import replace
from functools import partial

import numpy as np

from foldwise.core.models.effects import Axis, Position
from foldwise.core.models.solvers.additive.likelihood import Cases, InMemory, Quadratic
from foldwise.core.models.solvers.additive.losses import Huber, loss_for
from foldwise.core.models.solvers.additive.margins import few_rows, find_margins
from foldwise.core.models.solvers.additive.monotone import is_held
from foldwise.core.models.solvers.additive.pairs import Screen
from foldwise.core.models.solvers.additive.posterior import Posterior, Prior
from foldwise.core.models.solvers.additive.problem import Problem
from foldwise.core.models.solvers.additive.repeated_rows import DesignEffects
from foldwise.core.models.solvers.additive.sparse_fit import SparseTerms
from foldwise.core.models.solvers.additive.terms import constant_block, main_block

LATER_UPDATES = 3  # Of the prior, once it is near its end.
ROUNDS_OF_PAIRS = 2
STEPS_AN_UPDATE = 4
LEAST_DOF = 0.1  # Of a term that is kept beside the pairs.
REACH, LEAST_REACH = 0.6, 3.0  # Of an error that counts in full, in deviations.
APART = 2.0  # An error this many times the largest of the rest is no part of their tail.
ROUGHLY = 0.5  # The log-likelihood that may be left to gain while the prior still moves.


def _locate(cases: Cases, known: dict[Axis, Position], axis: Axis) -> Position:
    """Return where the rows lie on the axis, and remember that in `known`."""
    if axis not in known:
        known[axis] = axis.locate(cases)
    return known[axis]


class Fit:
    """A fit as it stands, with its rows in memory. Sparse blocks are held in the rows' offsets."""

    def __init__(self, problem: Problem, raw: Cases) -> None:
        self.problem = problem
        self.loss = loss_for(problem.family)
        # Priors are stated on the link's scale, which for least squares is the target's own deviation.
        self.centre = 0.0
        self.unit = 1.0
        self.unit_weight = float(raw.weight.mean())
        if isinstance(self.loss, Huber):
            self.centre = float(raw.y.mean())
            self.unit = float(raw.y.std()) or 1.0
        self.cases = cases = self.scaled(raw)
        self.rows = len(cases)
        self.own_offset = cases.offset
        self.design_effects = DesignEffects(cases, self.rows / problem.rows)
        self.sparse = SparseTerms.none(self.loss.scores)
        self.sparse_information = np.empty((self.loss.scores, 0))
        start = self.loss.constant(cases.y, cases.weight, cases.offset)
        residuals = self.loss.derivatives(cases.y, start[:, None] + cases.offset)[1] * cases.weight
        margins = find_margins(
            cases, residuals, problem.levels, problem.blanks, problem.shape, problem.periods
        )
        variance = (0.5 if self.loss.has_dispersion else 2.0) / max(len(margins), 1)
        mains = [block for margin in margins if (block := main_block(margin, variance))]
        self.margins = {margin.axis: margin for margin in margins}
        # Not a method: the terms keep it, and such a cycle would hold their memory long after the fit.
        self.locate = partial(_locate, cases, {margin.axis: margin.position for margin in margins})
        constant = constant_block()
        self.prior = Prior(tuple(sorted([constant, *mains], key=lambda block: not block.is_sparse)))
        self.memory = InMemory(cases, self.loss, self.prior.blocks, self.locate)
        coefficients = np.zeros((self.loss.scores, len(self.prior.term_variances)))
        self.constant = sum(len(block) for block in mains if block.is_sparse)
        coefficients[:, self.constant] = start
        self.point = self.memory.at(coefficients)
        self.dof = 0.0

    def scaled(self, cases: Cases) -> Cases:
        y = (cases.y - self.centre) / self.unit if isinstance(self.loss, Huber) else cases.y
        return replace(cases, y=y, weight=cases.weight / self.unit_weight, offset=cases.offset / self.unit)

    def _free_share(self) -> float:
        return max(1 - (self.dof + self.sparse.dof) / self.rows, 1 / self.rows)

    def _dispersion(self) -> float:
        """The variance of the gradient over its expectation. Uneven weights and entities raise it."""
        ratio = self.design_effects.mean * self.point.squared_gradient / self.point.curvature
        free = self._free_share() if self.loss.has_dispersion else 1.0
        return max(ratio / free, 1e-20 * self.point.curvature / self.rows)

    def learn(self, updates: int, likelihood: InMemory | Quadratic | None = None) -> None:
        """Alternate between the coefficients and the prior."""
        likelihood = likelihood or self.memory
        for update in range(updates):
            if update:
                self.prior = self.prior.updated(self.point.coefficients, self.posterior.dof)
            if update % 2 and isinstance(likelihood, InMemory):
                self._limit_errors()
                self.design_effects.measure(np.hstack([gradient for gradient, _ in self.point.by_row]))
            self.posterior: Posterior = Posterior(
                self.prior, likelihood.products(self.point), self._dispersion()
            )
            self.point, _ = self.posterior.descend(likelihood, self.point, STEPS_AN_UPDATE, ROUGHLY)
            self.dof = float(self.posterior.dof.sum())

    def errors(self) -> np.ndarray:
        return np.asarray(self.cases.y - self.memory.scores(self.point.coefficients)[0])

    def _limit_errors(self) -> None:
        """Cap the pull of a wild row, and let that of the few wildest fade as their errors grow.

        The cap widens with the rows per degree of freedom, so that the fit still tends to the mean (Sun, Zhou
        and Fan, 2020). Where rows are sparse, as in a corner of a pair, even a capped pull bends the fit.
        """
        if not isinstance(self.loss, Huber):
            return
        sizes = np.abs(self.errors())
        place = -1 - few_rows(len(sizes))
        largest_of_the_rest = np.partition(sizes, place)[place]
        # The few wildest would otherwise widen the cap that is meant for them.
        squares = np.square(np.minimum(sizes, largest_of_the_rest))
        variance = np.average(squares, weights=self.cases.weight) / self._free_share()
        rows = self.problem.rows
        reach = max(LEAST_REACH, REACH * np.sqrt(rows / (self.dof + np.log(rows + 1))))
        before = self.loss.limit
        self.loss.limit = reach * np.sqrt(variance)

        fades_from = max(self.loss.limit, APART * largest_of_the_rest)
        shares = np.square(np.divide(fades_from, sizes, out=np.ones_like(sizes), where=sizes > fades_from))
        was_faded = (self.memory.cases.weight != self.cases.weight).any()
        self.memory.cases = replace(self.cases, weight=self.cases.weight * shares)
        if was_faded or min(before, self.loss.limit) < sizes.max():
            self.point = self.memory.at(self.point.coefficients)

    def prune(self) -> None:
        """Drop the terms that the prior holds so tightly that even all the rows could hardly move them."""
        posterior = self.posterior
        kept = (
            posterior.information.max(axis=0) * self.problem.rows / self.rows
            > LEAST_DOF * posterior.penalties
        )
        for block, own in self.prior.spans:
            held = any(is_held(axis, self.problem.monotone) for axis in block.axes)
            kept[own] |= held or (len(block.axes) == 1 and block.axes[0].shape == "levels")
            kept[own.start] = True
        self.prior = Prior(
            tuple(b if kept[own].all() else b.keeping(kept[own]) for b, own in self.prior.spans)
        )
        self.memory.keep(kept)
        self.point = replace(self.point, coefficients=self.point.coefficients[:, kept])

    def tables(self) -> list[np.ndarray]:
        return [
            block.table(self.point.coefficients[:, own]) if block.axes else self.point.coefficients[:, own]
            for block, own in self.prior.spans
        ]

    def by_row(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's gradient and curvature over the dispersion, with shape (n_scores, n_rows)."""
        gradient, curvature = (np.hstack(each) for each in zip(*self.point.by_row, strict=True))
        return gradient / self._dispersion(), curvature / self._dispersion()

    def add_pairs(self) -> None:
        if not self.problem.pairs:
            return
        mains = [
            (b.axes[0], table) for b, table in zip(self.prior.blocks, self.tables(), strict=True) if b.axes
        ]
        screen = Screen([self.margins[axis] for axis, _ in mains], [table for _, table in mains], self.locate)
        room = self.problem.pairs
        for rounds_left in range(ROUNDS_OF_PAIRS, 0, -1):
            blocks = screen.choose(*self.by_row(), -(-room // rounds_left))
            if not blocks:
                return
            room -= len(blocks)
            self.prune()
            self.memory.extend(blocks)
            self.prior = Prior((*self.prior.blocks, *blocks))
            self.point = self.memory.at(np.pad(self.point.coefficients, ((0, 0), (0, sum(map(len, blocks))))))
            self.learn(LATER_UPDATES)
