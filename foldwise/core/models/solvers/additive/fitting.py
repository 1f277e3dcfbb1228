"""The stages of a fit: the columns' own effects, rounds of pairs, then all the rows and the constraints."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldwise.core.families import Family
from foldwise.core.models.effects import Axis, Effect, Position, Shape, TermAxis, interpolate
from foldwise.core.models.solvers.additive.likelihood import Cases, InMemory, Likelihood, Quadratic, Streamed
from foldwise.core.models.solvers.additive.losses import Huber, loss_for
from foldwise.core.models.solvers.additive.margins import few_rows, find_margins
from foldwise.core.models.solvers.additive.monotone import Directions, constrain, is_held, straighten
from foldwise.core.models.solvers.additive.pairs import Screen
from foldwise.core.models.solvers.additive.posterior import Posterior, Prior
from foldwise.core.models.solvers.additive.tails import limit_thin_tails
from foldwise.core.models.solvers.additive.terms import Block, constant_block, main_block

MOST_ROWS_IN_MEMORY = 50_000
FIRST_UPDATES, LATER_UPDATES, ROUNDS_OF_PAIRS = 6, 3, 2
STEPS_AN_UPDATE, MOST_STEPS = 4, 200
LEAST_DOF = 0.1  # Of a term that is kept beside the pairs.
REACH, LEAST_REACH = 0.6, 3.0  # Of an error that counts in full, in deviations.
APART = 2.0  # An error this many times the largest of the rest is no part of their tail.
# Log-likelihood left to gain: while the prior still moves, at the end, and per row of a table that streams.
ROUGHLY, CLOSE, CLOSE_PER_ROW = 0.5, 1e-2, 1e-5


@dataclass(frozen=True)
class Problem:
    read: Callable[[], Iterable[Cases]]
    rows: int
    levels: Sequence[int]  # How many each category has.
    blanks: Sequence[int]  # The numbers that are blank in some row.
    family: Family
    shape: Shape
    pairs: int
    monotone: Directions
    seed: int
    describe: Callable[[Axis], TermAxis]  # Gives an axis the term that it runs along.


@dataclass(frozen=True)
class Solution:
    intercept: np.ndarray  # For each score.
    effects: tuple[Effect, ...]
    dof: float
    converged: bool


def fit_additive(problem: Problem) -> Solution:
    fit = _Fit(problem)
    fit.learn(FIRST_UPDATES)
    fit.add_pairs()
    return fit.finish()


def _sample(problem: Problem) -> Cases:
    """All the rows, or a seeded sample of them that the knots and the pairs are chosen on."""
    share, generator = MOST_ROWS_IN_MEMORY / problem.rows, np.random.default_rng(problem.seed)
    return Cases.join(
        [block if share >= 1 else block[generator.random(len(block)) < share] for block in problem.read()]
    )


class _Fit:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.loss = problem, loss_for(problem.family)
        raw = _sample(problem)
        # Priors are stated on the link's scale, which for least squares is the target's own deviation.
        self.centre, self.unit, self.unit_weight = 0.0, 1.0, float(raw.weight.mean())
        if isinstance(self.loss, Huber):
            self.centre, self.unit = float(raw.y.mean()), float(raw.y.std()) or 1.0
        self.cases = cases = self._scaled(raw)
        self.rows = len(cases)
        start = self.loss.constant(cases.y, cases.weight, cases.offset)
        residuals = self.loss.derivatives(cases.y, start[:, None] + cases.offset)[1] * cases.weight
        margins = find_margins(cases, residuals, problem.levels, problem.blanks, problem.shape)
        variance = (0.5 if self.loss.has_dispersion else 2.0) / max(len(margins), 1)
        mains = [block for margin in margins if (block := main_block(margin, variance))]
        self.margins = {margin.axis: margin for margin in margins}
        self._positions = {margin.axis: margin.position for margin in margins}
        constant = constant_block()
        self.prior = Prior(tuple(sorted([constant, *mains], key=lambda block: not block.is_sparse)))
        self.memory = InMemory(cases, self.loss, self.prior.blocks, self.locate)
        coefficients = np.zeros((self.loss.scores, len(self.prior.term_variances)))
        self.constant = sum(len(block) for block in mains if block.is_sparse)
        coefficients[:, self.constant] = start
        self.point, self.dof = self.memory.at(coefficients), 0.0

    def _scaled(self, cases: Cases) -> Cases:
        y = (cases.y - self.centre) / self.unit if isinstance(self.loss, Huber) else cases.y
        return replace(cases, y=y, weight=cases.weight / self.unit_weight, offset=cases.offset / self.unit)

    def locate(self, axis: Axis) -> Position:
        if axis not in self._positions:
            self._positions[axis] = axis.locate(self.cases)
        return self._positions[axis]

    def _free_share(self) -> float:
        return max(1 - self.dof / self.rows, 1 / self.rows)

    def _dispersion(self) -> float:
        """The variance of the gradient over its expectation. Uneven weights raise it, as they should."""
        ratio = self.point.squared_gradient / self.point.curvature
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
            self.posterior: Posterior = Posterior(
                self.prior, likelihood.products(self.point), self._dispersion()
            )
            self.point, _ = self.posterior.descend(likelihood, self.point, STEPS_AN_UPDATE, ROUGHLY)
            self.dof = float(self.posterior.dof.sum())

    def _errors(self) -> np.ndarray:
        return np.asarray(self.cases.y - self.memory.scores(self.point.coefficients)[0])

    def _limit_errors(self) -> None:
        """Cap the pull of a wild row, and let that of the few wildest fade as their errors grow.

        The cap widens with the rows per degree of freedom, so that the fit still tends to the mean (Sun, Zhou
        and Fan, 2020). Where rows are sparse, as in a corner of a pair, even a capped pull bends the fit.
        """
        if not isinstance(self.loss, Huber):
            return
        sizes = np.abs(self._errors())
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

    def _prune(self) -> None:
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

    def _tables(self) -> list[np.ndarray]:
        return [
            block.table(self.point.coefficients[:, own]) if block.axes else self.point.coefficients[:, own]
            for block, own in self.prior.spans
        ]

    def add_pairs(self) -> None:
        if not self.problem.pairs:
            return
        mains = [
            (b.axes[0], table) for b, table in zip(self.prior.blocks, self._tables(), strict=True) if b.axes
        ]
        screen = Screen([self.margins[axis] for axis, _ in mains], [table for _, table in mains], self.locate)
        room = self.problem.pairs
        for rounds_left in range(ROUNDS_OF_PAIRS, 0, -1):
            gradient, curvature = (
                np.hstack(each) / self._dispersion() for each in zip(*self.point.by_row, strict=True)
            )
            blocks = screen.choose(gradient, curvature, -(-room // rounds_left))
            if not blocks:
                return
            room -= len(blocks)
            self._prune()
            self.memory.extend(blocks)
            self.prior = Prior((*self.prior.blocks, *blocks))
            self.point = self.memory.at(np.pad(self.point.coefficients, ((0, 0), (0, sum(map(len, blocks))))))
            self.learn(LATER_UPDATES)

    def finish(self) -> Solution:
        likelihood: Likelihood = self.memory
        streams, gain = self.problem.rows > MOST_ROWS_IN_MEMORY, CLOSE
        if streams:
            likelihood, gain = self._to_all_rows(), CLOSE_PER_ROW * self.problem.rows
        self.point, converged = self.posterior.descend(likelihood, self.point, MOST_STEPS, gain)
        if self.problem.monotone:
            self.point = constrain(
                self.posterior, likelihood, self.point, self.margins, self.problem.monotone, MOST_STEPS, gain
            )
        limited = limit_thin_tails(
            self.posterior, self.point.coefficients, self.margins, self.cases, self.loss
        )
        self.point = replace(self.point, coefficients=limited)
        tables = self._tables()
        straighten(self.prior.blocks, tables, self.margins, self.problem.monotone)
        intercept, effects = self.point.coefficients[:, self.constant].copy(), []
        if isinstance(self.loss, Huber) and not streams:  # Capped errors must not leave the total short.
            intercept += np.average(self._errors(), weights=self.cases.weight)
        for block, own, table in zip(self.prior.blocks, self.prior.slices, tables, strict=True):
            if block.axes:
                mean, effect = self._effect(block, own, table)
                intercept += mean
                effects.append(effect)
        return Solution(self.centre + self.unit * intercept, tuple(effects), self.dof, converged)

    def _to_all_rows(self) -> Streamed:
        """One pass gives the Hessian of all the rows, under which the prior is learned again."""
        self._prune()
        del self.memory
        if isinstance(self.loss, Huber):
            self.loss.limit = np.inf
        streamed = Streamed(lambda: map(self._scaled, self.problem.read()), self.loss, self.prior.blocks)
        scores, terms = self.point.coefficients.shape
        hessians = np.zeros((scores, terms, terms))
        start = self.point = streamed.at(self.point.coefficients, hessians)
        self.rows = self.problem.rows
        self.learn(LATER_UPDATES, Quadratic(start, hessians))
        if not isinstance(self.loss, Huber):  # Whose approximation is exact.
            self.point = start
        return streamed

    def _effect(self, block: Block, own: slice, table: np.ndarray) -> tuple[np.ndarray, Effect]:
        """The table's mean over the rows, and the rest of it in the target's units."""
        values = interpolate(table, *map(self.locate, block.axes))
        mean = np.average(values, axis=1, weights=self.cases.weight)
        spread = np.sqrt(np.average(np.square(values.T - mean), axis=0, weights=self.cases.weight).mean())
        table = self.unit * (table.T - mean).T
        axes = tuple(map(self.problem.describe, block.axes))
        if len(block.axes) == 2:
            return mean, Effect(axes, table, float(self.unit * spread))
        margin, terms = self.margins[block.axes[0]], block.factors[0]
        terms = terms - (terms @ margin.shares)[:, None]
        if not margin.has_blanks:  # What training never saw is taken for average.
            table[:, -1], terms[:, -1] = 0, 0
        errors = np.array(
            [np.linalg.norm(root[own.start :, own] @ terms, axis=0) for root in self.posterior.roots]
        )
        errors *= self.unit * np.sqrt(self.posterior.dispersion)
        return mean, Effect(axes, table, float(self.unit * spread), margin.shares, errors)
