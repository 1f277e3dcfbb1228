"""The stages of a fit: the columns' own effects, rounds of pairs, then all the rows and the constraints."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np
from scipy import sparse

from foldwise.core.families import Family
from foldwise.core.models.effects import Axis, Position, Shape, interpolate
from foldwise.core.models.solvers.additive import finer_grids
from foldwise.core.models.solvers.additive.likelihood import Cases, InMemory, Likelihood, Quadratic, Streamed
from foldwise.core.models.solvers.additive.losses import Huber, loss_for
from foldwise.core.models.solvers.additive.margins import few_rows, find_margins
from foldwise.core.models.solvers.additive.monotone import Directions, constrain, is_held, straighten
from foldwise.core.models.solvers.additive.pairs import Screen, spread_of
from foldwise.core.models.solvers.additive.posterior import Posterior, Prior
from foldwise.core.models.solvers.additive.sparse_blocks import (
    Grid,
    SparseBlock,
    Words,
    likeliest_variance,
    matrix_of,
)
from foldwise.core.models.solvers.additive.sparse_fit import DenseTerms, SparseFit, SparseTerms, without_terms
from foldwise.core.models.solvers.additive.tables import Table, by_columns
from foldwise.core.models.solvers.additive.tails import limit_thin_tails
from foldwise.core.models.solvers.additive.terms import Block, constant_block, main_block
from foldwise.core.models.solvers.additive.trends import validated_slope

MOST_ROWS_IN_MEMORY = 50_000
FIRST_UPDATES, LATER_UPDATES, ROUNDS_OF_PAIRS = 6, 3, 2
FIRST_SPARSE_UPDATES = 10
MOST_ROWS_OF_SPARSE_BLOCKS = 2_000_000  # Their terms are held in memory.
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
    periods: Mapping[int, float] = field(default_factory=dict)  # Of the numbers that are places in a cycle.
    times: Sequence[int] = ()  # The numbers along which a trend may be carried forward.
    places: Sequence[tuple[int, int]] = ()  # Each latitude with its longitude, among the numbers.
    # Codes and words, each with the flags of its terms that have enough rows, or None if all have.
    sparse_blocks: Sequence[tuple[SparseBlock, np.ndarray | None]] = ()


@dataclass(frozen=True)
class Solution:
    """All values are in the target's units, on the scale of the link."""

    intercept: np.ndarray  # For each score.
    tables: Sequence[Table]  # They are not yet centred.
    word_weights: np.ndarray  # With shape (n_scores, n_words).
    trends: Mapping[int, np.ndarray]  # For some of the `times`, each score's slope.
    sample: Cases  # The rows that the knots were chosen on.
    dof: float
    converged: bool


def fit_additive(problem: Problem) -> Solution:
    fit = _Fit(problem)
    fit.learn(FIRST_UPDATES)
    fit.add_sparse_blocks()
    fit.add_pairs()
    # A trend is judged before a fine grid takes up the ups and downs that it must stand out from.
    trends = fit.trends()
    fit.add_finer_grids()
    return fit.finish(trends)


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
        self._own_offset = cases.offset
        self.sparse = SparseTerms.none(self.loss.scores)
        self._sparse_information = np.empty((self.loss.scores, 0))
        start = self.loss.constant(cases.y, cases.weight, cases.offset)
        residuals = self.loss.derivatives(cases.y, start[:, None] + cases.offset)[1] * cases.weight
        margins = find_margins(
            cases, residuals, problem.levels, problem.blanks, problem.shape, problem.periods
        )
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
        return max(1 - (self.dof + self.sparse.dof) / self.rows, 1 / self.rows)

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

    def _by_row(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's gradient and curvature over the dispersion, with shape (n_scores, n_rows)."""
        gradient, curvature = (np.hstack(each) for each in zip(*self.point.by_row, strict=True))
        return gradient / self._dispersion(), curvature / self._dispersion()

    def _free_axes(self) -> dict[tuple[bool, int], Axis]:
        """Return the axis of each column that varies, and is not held to one direction."""
        axes = (block.axes[0] for block in self.prior.blocks if len(block.axes) == 1)
        return {axis.key: axis for axis in axes if not is_held(axis, self.problem.monotone)}

    def add_sparse_blocks(self) -> None:
        """Add the codes, the words, and a surface for each place."""
        blocks = list(self.problem.sparse_blocks)
        axes = self._free_axes()
        for place in self.problem.places if self.problem.pairs else ():
            if all((False, column) in axes for column in place):
                grids = finer_grids.surface_grids(axes[False, place[0]], axes[False, place[1]], self.rows)
                blocks += [(grid, None) for grid in grids]
        if not blocks:
            return
        gradient, curvature = self._by_row()
        for block, is_used in blocks:
            variance = likeliest_variance(matrix_of([block], self.cases, is_used), gradient, curvature)[0]
            self.sparse = self.sparse.with_block(block, variance or 1.0, is_used)
        self._learn_sparse(FIRST_SPARSE_UPDATES)
        self.learn(LATER_UPDATES)

    def add_finer_grids(self) -> None:
        """Add the fine grids that the residuals call for, and fit all the sparse blocks again."""
        added = self._finer_grids() if self.problem.pairs and self.rows >= finer_grids.FEWEST_ROWS else []
        for grid, variance in added:
            self.sparse = self.sparse.with_block(grid, variance)
        if self.sparse.blocks:
            self._learn_sparse(FIRST_SPARSE_UPDATES if added else LATER_UPDATES)

    def _finer_grids(self) -> list[tuple[Grid, float]]:
        axes = self._free_axes()
        spreads = {
            block.axes[0]: spread_of(table, self.margins[block.axes[0]].shares)
            for block, table in zip(self.prior.blocks, self._tables(), strict=True)
            if len(block.axes) == 1 and block.axes[0].key in axes
        }
        fitted = [[axis.key for axis in block.axes] for block in self.prior.blocks if len(block.axes) == 2]
        free = [(axes[first], axes[second]) for first, second in fitted if first in axes and second in axes]
        surfaces = [{(False, column) for column in place} for place in self.problem.places]
        grids = [
            grid
            for grid in finer_grids.pair_grids(spreads, free)
            if {a.key for a in grid.axes} not in surfaces
        ]
        for axis in axes.values():
            if axis.shape == "lines" and axis.column not in self.problem.periods:
                finer = (
                    finer_grids.period_grid if axis.column in self.problem.times else finer_grids.value_grid
                )
                grids += filter(None, [finer(axis, self.cases)])

        chosen = []
        pairs = {frozenset(keys) for keys in fitted}
        for grid, variance in finer_grids.supported(grids, self.cases, *self._by_row()):
            with_it = pairs | {frozenset(axis.key for axis in grid.axes)} if len(grid.axes) == 2 else pairs
            if len(with_it) <= self.problem.pairs:
                pairs = with_it
                chosen.append((grid, variance))
        return chosen[: finer_grids.MOST_GRIDS]

    def _learn_sparse(self, updates: int) -> None:
        """Fit the sparse blocks together with the dense terms, and then hold them in the rows' offsets."""
        matrix = self.sparse.matrix(self.cases)
        dense = DenseTerms(self.memory, self.posterior, self.point.coefficients)
        cases = replace(self.memory.cases, offset=self._own_offset)
        fit = SparseFit(self.sparse, matrix, cases, self.loss, self.problem.seed, dense)
        fit.learn(updates)
        self.sparse = fit.terms
        self._sparse_information = fit.information / fit.dispersion
        offset = self._own_offset[:, None] + matrix @ self.sparse.coefficients.T
        self.cases = replace(self.cases, offset=offset)
        self.memory.cases = replace(self.memory.cases, offset=offset)
        self.point = self.memory.at(dense.coefficients)

    def add_pairs(self) -> None:
        if not self.problem.pairs:
            return
        mains = [
            (b.axes[0], table) for b, table in zip(self.prior.blocks, self._tables(), strict=True) if b.axes
        ]
        screen = Screen([self.margins[axis] for axis, _ in mains], [table for _, table in mains], self.locate)
        room = self.problem.pairs
        for rounds_left in range(ROUNDS_OF_PAIRS, 0, -1):
            blocks = screen.choose(*self._by_row(), -(-room // rounds_left))
            if not blocks:
                return
            room -= len(blocks)
            self._prune()
            self.memory.extend(blocks)
            self.prior = Prior((*self.prior.blocks, *blocks))
            self.point = self.memory.at(np.pad(self.point.coefficients, ((0, 0), (0, sum(map(len, blocks))))))
            self.learn(LATER_UPDATES)

    def finish(self, trends: Mapping[int, np.ndarray]) -> Solution:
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
        intercept = self.point.coefficients[:, self.constant].copy()
        if isinstance(self.loss, Huber) and not streams:  # Capped errors must not leave the total short.
            intercept += np.average(self._errors(), weights=self.cases.weight)
        spans = zip(self.prior.blocks, self.prior.slices, tables, strict=True)
        dense = [self._dense_table(block, own, table) for block, own, table in spans if block.axes]
        return Solution(
            self.centre + self.unit * intercept,
            by_columns([*dense, *self._sparse_tables()], self.problem.places),
            self._word_weights(),
            trends,
            self.cases,
            self.dof + self.sparse.dof,
            converged,
        )

    def trends(self) -> dict[int, np.ndarray]:
        """Return the slopes of the curves along time that later rows bear out."""
        trends = {}
        gradient, curvature = self._by_row()
        for block, table in zip(self.prior.blocks, self._tables(), strict=True):
            axis = block.axes[0] if len(block.axes) == 1 else None
            if axis is None or axis.shape != "lines" or axis.column not in self.problem.times:
                continue
            times = self.cases.numbers[:, axis.column]
            has_time = ~np.isnan(times)
            effects = interpolate(table, self.locate(axis)) - gradient / np.maximum(curvature, 1e-300)
            pairs = zip(effects[:, has_time], curvature[:, has_time], strict=True)
            slopes = self.unit * np.array([validated_slope(times[has_time], *pair) for pair in pairs])
            if slopes.any() and (slopes * self.problem.monotone.get(axis.column, 0) >= 0).all():
                trends[axis.column] = slopes
        return trends

    def _to_all_rows(self) -> Streamed:
        """One pass gives the Hessian of all the rows, under which the prior is learned again."""
        self._prune()
        del self.memory
        if isinstance(self.loss, Huber):
            self.loss.limit = np.inf
        if self.sparse.blocks:
            self._learn_sparse_on_all_rows()

        def with_sparse_scores(cases: Cases) -> Cases:
            cases = self._scaled(cases)
            if not self.sparse.blocks:
                return cases
            return replace(cases, offset=cases.offset[:, None] + self.sparse.scores(cases).T, words=None)

        streamed = Streamed(
            lambda: map(with_sparse_scores, self.problem.read()), self.loss, self.prior.blocks
        )
        scores, terms = self.point.coefficients.shape
        hessians = np.zeros((scores, terms, terms))
        start = self.point = streamed.at(self.point.coefficients, hessians)
        self.rows = self.problem.rows
        self.learn(LATER_UPDATES, Quadratic(start, hessians))
        if not isinstance(self.loss, Huber):  # Whose approximation is exact.
            self.point = start
        return streamed

    def _learn_sparse_on_all_rows(self) -> None:
        """The sample has too few rows of each level and word. The dense terms stay as it gave them."""
        every = -(-self.problem.rows // MOST_ROWS_OF_SPARSE_BLOCKS)
        tables = list(zip(self.prior.blocks, self._tables(), strict=True))
        matrices = []
        parts = []
        for block in self.problem.read():
            cases = self._scaled(block[::every] if every > 1 else block)
            locate = cache(partial(Axis.locate, rows=cases))
            scores = cases.offset + sum(
                interpolate(table, *map(locate, own.axes)) if own.axes else table for own, table in tables
            )
            matrices.append(self.sparse.matrix(cases))
            parts.append(without_terms(replace(cases, offset=scores.T)))
        matrix = sparse.vstack(matrices, format="csr")
        matrices.clear()
        fit = SparseFit(self.sparse, matrix, Cases.join(parts), self.loss, self.problem.seed)
        fit.learn(LATER_UPDATES)
        self.sparse = fit.terms
        self._sparse_information = fit.information / fit.dispersion

    def _dense_table(self, block: Block, own: slice, values: np.ndarray) -> Table:
        """Return the block's table in the target's units, with the errors of a single column's."""
        if len(block.axes) == 2:
            return Table(block.axes, self.unit * values)
        margin = self.margins[block.axes[0]]
        terms = block.factors[0] - (block.factors[0] @ margin.shares)[:, None]
        errors = np.array(
            [np.linalg.norm(root[own.start :, own] @ terms, axis=0) for root in self.posterior.roots]
        )
        return Table(block.axes, self.unit * values, self.unit * np.sqrt(self.posterior.dispersion) * errors)

    def _sparse_tables(self) -> Iterator[Table]:
        """Yield each grid's table. The errors take a term alone, and so are a little too small."""
        errors = 1 / np.sqrt(self._sparse_information + 1 / self.sparse.term_variances)
        for block, own in zip(self.sparse.blocks, self.sparse.slices, strict=True):
            if isinstance(block, Grid):
                values = self.unit * block.table(self.sparse.coefficients[:, own])
                yield Table(
                    block.axes,
                    values,
                    self.unit * block.table(errors[:, own]) if len(block.axes) == 1 else None,
                )

    def _word_weights(self) -> np.ndarray:
        words = self.cases.words
        weights = np.zeros((self.loss.scores, 0 if words is None else words.shape[1]))
        for block, own in zip(self.sparse.blocks, self.sparse.slices, strict=True):
            if isinstance(block, Words):
                weights[:, block.span] = self.unit * self.sparse.coefficients[:, own]
        return weights
