"""Fits sparse blocks together with the dense terms, without a matrix of terms by terms.

Each Newton step is solved by conjugate gradients. The same iteration solves for a random probe, which gives
each block's degrees of freedom (Hutchinson, 1990), and so the Fellner-Schall update of its prior variance.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from foldwise.core.models.solvers.additive.likelihood import Cases
from foldwise.core.models.solvers.additive.losses import AdditiveLoss
from foldwise.core.models.solvers.additive.posterior import MOST_HALVINGS, MOST_VARIANCE, Posterior
from foldwise.core.models.solvers.additive.sparse_blocks import Grid, SparseBlock, matrix_of
from foldwise.core.models.solvers.additive.stacked import StackedMatrix

ITERATIONS_A_STEP = 12
LAST_ITERATIONS = 40
LEAST_VARIANCE = 1e-10
MOST_CHANGE = 2.3  # One update changes the logarithm of a variance by at most this.
MOST_STRETCH = 4.0
LEAST_GAIN = 0.3


@dataclass(frozen=True)
class SparseTerms:
    """The sparse blocks as they stand. Each array runs over all their terms, one block after another."""

    blocks: tuple[SparseBlock, ...]
    variances: np.ndarray  # One for each block.
    is_used: np.ndarray  # False for a term that is held at 0, as a word in too few training rows is.
    coefficients: np.ndarray  # With shape (n_scores, n_terms).
    dof: float = 0.0

    @classmethod
    def none(cls, scores: int) -> "SparseTerms":
        """Return an empty set of blocks, for a model with this many scores."""
        return cls((), np.empty(0), np.empty(0, dtype=bool), np.empty((scores, 0)))

    def with_block(
        self, block: SparseBlock, variance: float, is_used: np.ndarray | None = None
    ) -> "SparseTerms":
        """Return these terms with one more block, whose coefficients start at 0."""
        return replace(
            self,
            blocks=(*self.blocks, block),
            variances=np.append(self.variances, variance),
            is_used=np.append(self.is_used, np.ones(len(block), dtype=bool) if is_used is None else is_used),
            coefficients=np.pad(self.coefficients, ((0, 0), (0, len(block)))),
        )

    @property
    def slices(self) -> list[slice]:
        ends = np.cumsum([len(block) for block in self.blocks]).tolist()
        return [slice(end - len(block), end) for end, block in zip(ends, self.blocks, strict=True)]

    @property
    def term_variances(self) -> np.ndarray:
        return self.variances.repeat([len(block) for block in self.blocks])

    def matrix(self, cases: Cases) -> sparse.csr_array:
        return matrix_of(self.blocks, cases, self.is_used)

    def scores(self, cases: Cases) -> np.ndarray:
        """Return what the blocks add for these rows, with shape (n_scores, n_rows)."""
        if not self.blocks:
            return np.zeros((len(self.coefficients), len(cases)))
        return (self.matrix(cases) @ self.coefficients.T).T


class DenseTerms:
    """The dense terms of rows in memory, with the prior that they keep while the sparse ones are fitted.

    Products go by way of the nodes, of which a row touches far fewer than there are terms.
    """

    def __init__(self, cases: Cases, posterior: Posterior, coefficients: np.ndarray) -> None:
        self.posterior = posterior
        self.coefficients = coefficients
        blocks = posterior.prior.blocks
        self._nodes = StackedMatrix([matrix_of([Grid(block.axes) for block in blocks], cases)])
        self._terms_at_nodes = sparse.block_diag([block.terms_at_nodes() for block in blocks], format="csr")

    def scores(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the scores of each row of coefficients, with shape (n_vectors, n_rows)."""
        return self._nodes.scores(coefficients @ self._terms_at_nodes)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Return the sum over the rows of each term times each row of `values`."""
        return np.asarray((self._terms_at_nodes @ self._nodes.sums(values).T).T)


class SparseFit:
    """A fit of sparse blocks and their prior variances, and optionally of the dense terms with them.

    `cases.offset` holds everything that is not fitted here. Without `dense`, that includes the dense terms.
    """

    def __init__(
        self,
        terms: SparseTerms,
        matrix: StackedMatrix,
        cases: Cases,
        loss: AdditiveLoss,
        seed: int,
        dense: DenseTerms | None = None,
    ) -> None:
        self.terms = terms
        self.dense = dense
        self._matrix = matrix
        self._cases = cases
        self._loss = loss
        self._n_dense = dense.coefficients.shape[1] if dense else 0
        self._dense_dof = float(dense.posterior.dof.sum()) if dense else 0.0
        # Unused terms draw nothing, or words that only held-out rows have would change the others' draws.
        self._signs = np.zeros_like(terms.coefficients)
        draws = loss.scores, int(terms.is_used.sum())
        self._signs[:, terms.is_used] = np.random.default_rng(seed).choice([-1.0, 1.0], draws)
        self._probed = np.zeros((loss.scores, self._n_dense + len(terms.is_used)))
        self._measure(self._scores(self._coefficients))

    @property
    def _coefficients(self) -> np.ndarray:
        """The dense and then the sparse coefficients, with a row for each score."""
        return (
            np.hstack([self.dense.coefficients, self.terms.coefficients])
            if self.dense
            else self.terms.coefficients
        )

    def _scores(self, coefficients: np.ndarray) -> np.ndarray:
        scores = self._matrix.scores(coefficients[:, self._n_dense :]) + self._cases.offset.T
        if self.dense:
            scores += self.dense.scores(coefficients[:, : self._n_dense])
        return scores

    def _measure(self, scores: np.ndarray) -> None:
        """Store these scores, each row's gradient and curvature there, and the dispersion that they show."""
        cases = self._cases
        _, gradient, curvature = self._loss.derivatives(cases.y, scores)
        self.scores = scores
        self.gradient = gradient * cases.weight
        self.curvature = curvature * cases.weight
        if self._loss.has_dispersion:
            free_share = max(1 - (self._dense_dof + self.terms.dof) / len(cases), 0.02)
            squared_gradient = cases.as_single_cases(np.square(self.gradient)).sum()
            self.dispersion = max(squared_gradient / self.curvature.sum() / free_share, 1e-20)
        else:
            self.dispersion = (
                cases.as_single_cases(self.curvature * cases.weight).sum() / self.curvature.sum()
            )

    @property
    def information(self) -> np.ndarray:
        """The curvature of the loss along each sparse term alone, with shape (n_scores, n_terms)."""
        return self._matrix.sums(self.curvature, squared=True)

    def learn(self, most_updates: int) -> None:
        """Alternate between a Newton step and an update of the variances, and end with a closer step."""
        previous = np.zeros(len(self.terms.blocks))
        stretch = np.ones(len(self.terms.blocks))
        for _ in range(most_updates):
            dof = self._step(ITERATIONS_A_STEP, probes=True)
            squares = np.array(
                [np.square(self.terms.coefficients[:, own]).sum() for own in self.terms.slices]
            )
            old = self.terms.variances
            # One degree of freedom stays with the old variance, which steadies a block that has few.
            change = np.log((squares + old) / (dof + 1) / old)
            # Where levels have few rows each, the updates creep. So they are stretched while they do.
            is_creeping = change * previous > np.square(previous) / 2
            stretch = np.where(is_creeping, np.minimum(2 * stretch, MOST_STRETCH), 1.0)
            previous = change
            factors = np.exp(np.clip(stretch * change, -MOST_CHANGE, MOST_CHANGE))
            variances = np.clip(old * factors, LEAST_VARIANCE, MOST_VARIANCE)
            self.terms = replace(self.terms, variances=variances, dof=float(dof.sum()))
            self._measure(self.scores)
            # The marginal log-likelihood that such a change gains is about dof * change^2 / 4.
            if dof @ np.square(change) / 4 < LEAST_GAIN:
                break
        self._step(LAST_ITERATIONS, probes=False)

    def descend(self, steps: int, dispersion: float) -> None:
        """Take Newton steps under the variances as they are, and a dispersion that is already known."""
        for _ in range(steps):
            self.dispersion = dispersion
            self._step(ITERATIONS_A_STEP, probes=False)

    def draw_errors(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return `count` draws of the dense and of the sparse coefficients' errors, from their posterior.

        Each has shape (count * n_scores, n_terms). A draw solves the penalised normal equations for random
        noise in the rows and in the prior (Papandreou and Yuille, 2010). A term that no row holds gets 0.
        """
        penalties = self._penalties()
        information = self.information
        diagonal = information + penalties[self._n_dense :]
        curvature = np.tile(self.curvature, (count, 1))
        row_noise = np.sqrt(curvature) * random.standard_normal(curvature.shape)
        prior_noise = np.sqrt(penalties) * random.standard_normal((len(curvature), len(penalties)))
        noise = np.sqrt(self.dispersion) * (self._sums(row_noise) + prior_noise)
        draws = self._solve(noise, np.zeros_like(noise), penalties, diagonal, LAST_ITERATIONS)
        return draws[:, : self._n_dense], draws[:, self._n_dense :] * information.any(axis=0)

    def _penalties(self) -> np.ndarray:
        """Return the penalty of each dense and then each sparse term, with shape (n_terms,)."""
        penalties = self.dispersion / self.terms.term_variances
        if not self.dense:
            return penalties
        posterior = self.dense.posterior
        return np.append(posterior.penalties * self.dispersion / posterior.dispersion, penalties)

    def _step(self, iterations: int, *, probes: bool) -> np.ndarray:
        """Take one Newton step. With `probes`, return each block's degrees of freedom."""
        penalties = self._penalties()
        diagonal = self.information + penalties[self._n_dense :]
        start = self._coefficients
        negative_gradient = -self._sums(self.gradient) - penalties * start
        if not probes:
            self._move(
                self._solve(negative_gradient, np.zeros_like(start), penalties, diagonal, iterations),
                penalties,
            )
            return np.empty(0)

        # The degrees of freedom are the trace of P^(1/2) (H + P)^-1 H P^(-1/2), for the penalties P.
        roots = np.sqrt(penalties[self._n_dense :])
        probe = self._sums(self.curvature * self._matrix.scores(self._signs / roots))
        guesses = np.vstack([np.zeros_like(start), self._probed / np.sqrt(penalties)])
        step, probed = np.split(
            self._solve(np.vstack([negative_gradient, probe]), guesses, penalties, diagonal, iterations), 2
        )
        self._probed = probed * np.sqrt(penalties)
        self._move(step, penalties)
        by_term = (self._signs * self._probed[:, self._n_dense :]).sum(axis=0)
        free = max(self._loss.scores - 1, 1) / self._loss.scores
        return free * np.maximum([by_term[own].sum() for own in self.terms.slices], 0)

    def _sums(self, values: np.ndarray) -> np.ndarray:
        """Return X' v for each row v of `values`, over the dense and then the sparse terms."""
        sums = self._matrix.sums(values)
        return np.hstack([self.dense.sums(values), sums]) if self.dense else sums

    def _solve(
        self,
        targets: np.ndarray,
        guesses: np.ndarray,
        penalties: np.ndarray,
        diagonal: np.ndarray,
        iterations: int,
    ) -> np.ndarray:
        """Return x with (H + P) x about equal to each row of `targets`, for Hessian H and penalties P.

        `targets`, `guesses` and the result have shape (n_vectors, n_terms), and their rows cycle through the
        scores. `diagonal` is the diagonal of H + P for the sparse terms, which preconditions them.
        """
        repeats = len(targets) // self._loss.scores
        curvature = np.tile(self.curvature, (repeats, 1))
        diagonal = np.tile(diagonal, (repeats, 1))

        def times_hessian(vectors: np.ndarray) -> np.ndarray:
            scores = self._matrix.scores(vectors[:, self._n_dense :])
            if self.dense:
                scores = scores + self.dense.scores(vectors[:, : self._n_dense])
            return self._sums(curvature * scores) + penalties * vectors

        def preconditioned(residuals: np.ndarray) -> np.ndarray:
            own = residuals[:, self._n_dense :] / diagonal
            if not self.dense:
                return own
            roots = self.dense.posterior.roots * repeats
            pairs = zip(roots, residuals[:, : self._n_dense], strict=True)
            return np.hstack([[(root @ residual) @ root for root, residual in pairs], own])

        return _conjugate_gradients(times_hessian, preconditioned, targets, guesses, iterations)

    @np.errstate(over="ignore", invalid="ignore")
    def _move(self, step: np.ndarray, penalties: np.ndarray) -> None:
        """Take the step, halved until it lowers the objective."""
        if len(step) > 1:
            step = step - step.mean(axis=0)

        def objective(coefficients: np.ndarray, scores: np.ndarray) -> float:
            losses = self._loss.derivatives(self._cases.y, scores)[0]
            return float(losses @ self._cases.weight + np.square(coefficients).sum(axis=0) @ penalties / 2)

        start = self._coefficients
        before = objective(start, self.scores)
        change = self._scores(start + step) - self.scores
        for share in 0.5 ** np.arange(MOST_HALVINGS):
            if objective(start + share * step, self.scores + share * change) < before:
                dense, own = np.split(start + share * step, [self._n_dense], axis=1)
                self.terms = replace(self.terms, coefficients=own)
                if self.dense:
                    self.dense.coefficients = dense
                self._measure(self.scores + share * change)
                return


def _conjugate_gradients(
    times_matrix: Callable[[np.ndarray], np.ndarray],
    preconditioned: Callable[[np.ndarray], np.ndarray],
    targets: np.ndarray,
    guesses: np.ndarray,
    iterations: int,
) -> np.ndarray:
    """Return an approximate solution for each row of `targets`, by preconditioned conjugate gradients.

    The arrays have shape (n_vectors, n_terms). All are solved at once, to share each pass over the table.
    """

    def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
        return np.divide(above, below, out=np.zeros_like(above), where=below > 0)[:, None]

    solutions = guesses.copy()
    residuals = targets - times_matrix(guesses) if guesses.any() else targets.copy()
    directions = preconditioned(residuals)
    sizes = np.einsum("ij,ij->i", residuals, directions)
    small = 1e-6 * sizes
    for _ in range(iterations):
        if (sizes <= small).all():
            break
        images = times_matrix(directions)
        lengths = ratio(sizes, np.einsum("ij,ij->i", directions, images))
        solutions += lengths * directions
        residuals -= lengths * images
        steered = preconditioned(residuals)
        new_sizes = np.einsum("ij,ij->i", residuals, steered)
        directions = steered + ratio(new_sizes, sizes) * directions
        sizes = new_sizes
    return solutions


def without_terms(cases: Cases) -> Cases:
    """Return the rows' targets, weights and offsets alone, which is all that a SparseFit needs of them."""
    nothing = np.empty((len(cases), 0))
    return Cases(nothing, nothing, cases.y.copy(), cases.weight, cases.offset, counts=cases.counts)
