"""Learns the curves, small tables and coarse pairs, and their priors, from rows that are in memory."""

from dataclasses import replace
from functools import partial

import numpy as np

from foldwise.core.models.effects import Axis, Position
from foldwise.core.models.solvers.additive.likelihood import Cases, InMemory, Quadratic
from foldwise.core.models.solvers.additive.losses import Huber, loss_for
from foldwise.core.models.solvers.additive.margins import few_rows, find_margins
from foldwise.core.models.solvers.additive.monotone import is_monotone
from foldwise.core.models.solvers.additive.pairs import PairScreen
from foldwise.core.models.solvers.additive.posterior import Posterior, Prior
from foldwise.core.models.solvers.additive.problem import AdditiveProblem
from foldwise.core.models.solvers.additive.repeated_rows import DesignEffects
from foldwise.core.models.solvers.additive.sparse_fit import SparseTerms
from foldwise.core.models.solvers.additive.terms import constant_block, main_block

LATER_UPDATES = 3  # The number of updates of a prior that has almost converged.
ROUNDS_OF_PAIRS = 2
STEPS_AN_UPDATE = 4
LEAST_DOF = 0.1  # A term with fewer degrees of freedom than about this is pruned.
# The factor and the floor of the Huber limit, in standard deviations.
HUBER_FACTOR = 0.6
LEAST_HUBER_LIMIT = 3.0
OUTLIER_RATIO = 2.0  # An error this many times the largest of the rest is no part of their tail.
COARSE_TOLERANCE = 0.5  # The log-likelihood that may be left to gain while the prior still moves.


def _locate(cases: Cases, known: dict[Axis, Position], axis: Axis) -> Position:
    """Return where the rows lie on the axis, and remember that in `known`."""
    if axis not in known:
        known[axis] = axis.locate(cases)
    return known[axis]


class AdditiveFit:
    """The state of an additive fit on rows that are in memory. The rows' offsets hold the sparse blocks."""

    def __init__(self, problem: AdditiveProblem, raw: Cases) -> None:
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
        blocks_or_none = (main_block(margin, variance) for margin in margins)
        mains = [block for block in blocks_or_none if block]
        self.margins = {margin.axis: margin for margin in margins}
        # The terms keep this function. A method would make a cycle that holds their memory after the fit.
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
        """Return the rows with their target, weights and offsets on the scale that the fit works in."""
        y = (cases.y - self.centre) / self.unit if isinstance(self.loss, Huber) else cases.y
        return replace(cases, y=y, weight=cases.weight / self.unit_weight, offset=cases.offset / self.unit)

    def _free_share(self) -> float:
        """Return the residual degrees of freedom as a share of the rows."""
        return max(1 - (self.dof + self.sparse.dof) / self.rows, 1 / self.rows)

    def _dispersion(self) -> float:
        """Return the dispersion: the rows' squared gradients over their expected curvature.

        Uneven weights and repeated entities raise it.
        """
        ratio = self.design_effects.mean * self.point.squared_gradient / self.point.curvature
        free = self._free_share() if self.loss.has_dispersion else 1.0
        return max(ratio / free, 1e-20 * self.point.curvature / self.rows)

    def learn(self, updates: int, likelihood: InMemory | Quadratic | None = None) -> None:
        """Alternate `updates` times between updating the prior and fitting the coefficients under it.

        The first round keeps the current prior. The likelihood is by default that of the rows in memory.
        """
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
            self.point, _ = self.posterior.descend(likelihood, self.point, STEPS_AN_UPDATE, COARSE_TOLERANCE)
            self.dof = float(self.posterior.dof.sum())

    def errors(self) -> np.ndarray:
        """Return each row's scaled target minus its score. This is meant for least squares only."""
        return np.asarray(self.cases.y - self.memory.scores(self.point.coefficients)[0])

    def _limit_errors(self) -> None:
        """Set the Huber loss's limit, and lower the weights of the few largest outliers as their errors grow.

        The limit widens with the rows per degree of freedom, so that the fit still tends to the mean (Sun,
        Zhou and Fan, 2020). The weights are lowered because, where rows are sparse, as in a corner of a pair,
        even a capped gradient bends the fit.
        """
        if not isinstance(self.loss, Huber):
            return
        abs_errors = np.abs(self.errors())
        place = -1 - few_rows(len(abs_errors))
        largest_of_the_rest = np.partition(abs_errors, place)[place]
        # The few wildest would otherwise widen the cap that is meant for them.
        squares = np.square(np.minimum(abs_errors, largest_of_the_rest))
        variance = np.average(squares, weights=self.cases.weight) / self._free_share()
        rows = self.problem.rows
        deviations = max(LEAST_HUBER_LIMIT, HUBER_FACTOR * np.sqrt(rows / (self.dof + np.log(rows + 1))))
        old_limit = self.loss.limit
        self.loss.limit = deviations * np.sqrt(variance)

        fades_from = max(self.loss.limit, OUTLIER_RATIO * largest_of_the_rest)
        shares = np.square(
            np.divide(fades_from, abs_errors, out=np.ones_like(abs_errors), where=abs_errors > fades_from)
        )
        was_faded = (self.memory.cases.weight != self.cases.weight).any()
        self.memory.cases = replace(self.cases, weight=self.cases.weight * shares)
        if was_faded or min(old_limit, self.loss.limit) < abs_errors.max():
            self.point = self.memory.at(self.point.coefficients)

    def prune(self) -> None:
        """Drop the terms that the prior holds so tightly that even all the rows could hardly move them."""
        posterior = self.posterior
        kept = (
            posterior.information.max(axis=0) * self.problem.rows / self.rows
            > LEAST_DOF * posterior.penalties
        )
        for block, own in self.prior.spans:
            held = any(is_monotone(axis, self.problem.monotone) for axis in block.axes)
            kept[own] |= held or (len(block.axes) == 1 and block.axes[0].shape == "levels")
            kept[own.start] = True
        self.prior = Prior(
            tuple(b if kept[own].all() else b.keeping(kept[own]) for b, own in self.prior.spans)
        )
        self.memory.keep(kept)
        self.point = replace(self.point, coefficients=self.point.coefficients[:, kept])

    def tables(self) -> list[np.ndarray]:
        """Return each block's values at its nodes, with shape (n_scores, *n_nodes)."""
        return [
            block.table(self.point.coefficients[:, own]) if block.axes else self.point.coefficients[:, own]
            for block, own in self.prior.spans
        ]

    def by_row(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's gradient and curvature, divided by the dispersion: both (n_scores, n_rows)."""
        gradient, curvature = (np.hstack(each) for each in zip(*self.point.by_row, strict=True))
        return gradient / self._dispersion(), curvature / self._dispersion()

    def add_pairs(self) -> None:
        """Add the pairs of columns that the residuals support, in rounds, and fit again after each round."""
        if not self.problem.pairs:
            return
        mains = [
            (b.axes[0], table) for b, table in zip(self.prior.blocks, self.tables(), strict=True) if b.axes
        ]
        screen = PairScreen(
            [self.margins[axis] for axis, _ in mains], [table for _, table in mains], self.locate
        )
        pairs_left = self.problem.pairs
        for rounds_left in range(ROUNDS_OF_PAIRS, 0, -1):
            blocks = screen.choose(*self.by_row(), -(-pairs_left // rounds_left))
            if not blocks:
                return
            pairs_left -= len(blocks)
            self.prune()
            self.memory.extend(blocks)
            self.prior = Prior((*self.prior.blocks, *blocks))
            padded = np.pad(self.point.coefficients, ((0, 0), (0, sum(map(len, blocks)))))
            self.point = self.memory.at(padded)
            self.learn(LATER_UPDATES)
