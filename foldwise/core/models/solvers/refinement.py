"""Least squares to the last digit that the data allow.

The float64 solution is corrected by iterative refinement, with the terms, the residuals and their
products carried in double-double. The factorization only steers the corrections, so its rounding
errors slow them down and do not limit the result. Each correction is one pass over the rows.
"""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from scipy import linalg, sparse

from foldwise.core.data.features import Rows
from foldwise.core.models.predictors import Linear
from foldwise.core.models.solvers import double_double
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.encoding import Encoding, expansion
from foldwise.core.preprocessing.moments import EPS

MOST_PASSES = 30
CELLS_PER_STEP = 16_000  # Small enough that the many temporaries stay in cache.
# Standard errors lose about as many digits as the condition number has. Past this they are corrected.
WORST_FOR_PLAIN_ERRORS = 1e5
MOST_WORK_FOR_ERRORS = 1e8


@dataclass(frozen=True)
class Refined:
    """A least-squares fit after iterative refinement."""

    predictor: Linear
    estimates: np.ndarray  # The coefficients of the raw terms, with the intercept first.
    root: np.ndarray  # Their covariance is the noise variance times root @ root.T.
    squared_error: float


class ExactTerms:
    """The design, but scaled by powers of two only, so that double-double holds it without error."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self.centre, scale = encoding.scaling
        self.unit = np.ldexp(1.0, np.frexp(scale)[1])
        shift, spread = encoding.power_scaling
        stretch = np.array([np.prod((self.unit / scale)[list(power)]) for power in encoding.powers])
        flags = len(encoding.terms) - len(stretch)
        # Turns weights of the design into weights of these terms.
        convert = sparse.diags_array(np.r_[1, stretch / spread, np.ones(flags)]).tolil()
        convert[0, 1 : 1 + len(stretch)] = -shift / spread
        self.from_design = convert.tocsr()

    def of(self, rows: Rows, X: np.ndarray) -> double_double.Pair:
        """Return the high and low parts of these rows' terms, each with shape (n_rows, 1 + n_terms).

        `X` is the rows' ordinary design matrix. The first column of the result is the intercept's.
        """
        high = np.asfortranarray(np.column_stack([np.ones(len(X)), X]))
        low = np.zeros_like(high)
        count = len(self.unit)
        numbers = double_double.exact_sum(self.encoding.filled(rows), -self.centre)
        high[:, 1 : 1 + count] = numbers[0] / self.unit
        low[:, 1 : 1 + count] = numbers[1] / self.unit
        position = {power: j for j, power in enumerate(self.encoding.powers, 1)}
        for power in self.encoding.powers[count:]:
            j = position[power]
            left = position[power[:-1]]
            right = power[-1] + 1
            product = double_double.multiply((high[:, left], low[:, left]), (high[:, right], low[:, right]))
            high[:, j], low[:, j] = double_double.exact_sum(*product)
        return high, low

    def expansion(self) -> list[tuple[int, int, Fraction]]:
        """Return the matrix that turns weights of these terms into coefficients of the raw terms.

        Each entry is (raw term, exact term, factor). The factors are fractions, because multiplying out the
        powers cancels many digits.
        """
        powers = self.encoding.powers
        entries = [(0, 0, Fraction(1))]
        for j, term in enumerate(self.encoding.terms[len(powers) :], len(powers) + 1):
            entries.append((j, j, 1 / Fraction(term.scale)))
            if term.centre:
                entries.append((0, j, -Fraction(term.centre) / Fraction(term.scale)))
        return entries + list(expansion(powers, [*map(Fraction, self.centre)], [*map(Fraction, self.unit)]))


@np.errstate(over="ignore")  # Only the error bound can overflow, and it then asks for another pass.
def refine(design: Design, start: Linear) -> Refined:
    """Return the fit `start`, corrected until a further pass over the rows would not improve it."""
    decomposition = design.moments.decomposition
    terms = ExactTerms(design.encoding)
    root = terms.from_design @ design.moments.with_intercept(decomposition.whitener)
    entries = terms.expansion()
    raw, exact, factors = zip(*entries, strict=True)
    to_raw = sparse.csr_array((np.array(factors, dtype=float), (raw, exact)))
    raw_root = to_raw @ root
    # The share of a correction that can be wrong. A factor made from cross-products squares the condition.
    relative_error = 1e3 * EPS * decomposition.condition ** (1 if design.is_exact else 2)
    if not design.intercept:
        relative_error *= 1 + np.abs(design.moments.mean[:-1] @ decomposition.whitener).max(initial=0)

    weights: double_double.Pair = (terms.from_design @ start.weights[:, 0], np.zeros(design.p + 1))
    previous = np.inf
    for _ in range(MOST_PASSES):
        gradient, squared_error = _gradient(design, terms, weights)
        step = root.T @ gradient
        step_size = float(np.linalg.norm(step))
        if not step_size < 0.9 * previous:
            break
        weights = double_double.add(weights, (root @ step, 0.0))
        previous = step_size
        squared_error = max(squared_error - step_size**2, 0.0)
        error_bound = relative_error * step_size * np.linalg.norm(raw_root, axis=1)
        if (error_bound <= EPS / 8 * np.abs(to_raw @ weights[0])).all() and step_size**2 <= squared_error:
            break

    estimates = [Fraction(0)] * (design.p + 1)
    for i, j, factor in entries:
        estimates[i] += factor * (Fraction(weights[0][j]) + Fraction(weights[1][j]))
    if decomposition.condition > WORST_FOR_PLAIN_ERRORS and design.n * root.size < MOST_WORK_FOR_ERRORS:
        raw_root = _corrected_root(design, terms, root, entries)
    slopes = weights[0][1:] / terms.from_design.diagonal()[1:]
    intercept = weights[0][0] - (terms.from_design @ np.r_[0, slopes])[0]
    return Refined(
        Linear(float(intercept), slopes), np.array(estimates, dtype=float), raw_root, squared_error
    )


def _matrix_times_vector(matrix: double_double.Pair, vector: double_double.Pair) -> double_double.Pair:
    """Return the product of a matrix and a vector, in double-double."""
    return double_double.total(double_double.multiply(matrix, vector), axis=1)


def _gradient(design: Design, terms: ExactTerms, weights: double_double.Pair) -> tuple[np.ndarray, float]:
    """Return X' W r, with shape (1 + n_terms,), and r' W r, for residuals r and row weights W."""
    gradient: double_double.Pair = (0.0, 0.0)
    squared_error = 0.0
    step = max(CELLS_PER_STEP // (design.p + 1), 64)
    for rows, X in design.batches():
        high, low = terms.of(rows, X)
        y = design.family.response(rows.y)
        for part in (slice(start, start + step) for start in range(0, len(y), step)):
            matrix = high[part], low[part]
            residual = double_double.add(
                (y[part], 0.0), _matrix_times_vector(matrix, (-weights[0], -weights[1]))
            )
            weighted_residual = residual
            if rows.weight is not None:
                weighted_residual = double_double.multiply(residual, (rows.weight[part], 0.0))
            products = double_double.multiply(
                matrix, (weighted_residual[0][:, None], weighted_residual[1][:, None])
            )
            gradient = double_double.add(gradient, double_double.total(products, axis=0))
            squared_error += weighted_residual[0] @ residual[0]
    return gradient[0], float(squared_error)


def _corrected_root(
    design: Design, terms: ExactTerms, root: np.ndarray, entries: list[tuple[int, int, Fraction]]
) -> np.ndarray:
    """Return a more accurate square root of the raw coefficients' covariance, at a noise variance of 1.

    The terms times `root` should be orthonormal. This measures how far they are not, and divides that out.
    """
    products = np.zeros((root.shape[1],) * 2)
    for rows, X in design.batches():
        matrix = terms.of(rows, X)
        orthonormal = np.column_stack([_matrix_times_vector(matrix, (column, 0.0))[0] for column in root.T])
        products += (orthonormal.T if rows.weight is None else orthonormal.T * rows.weight) @ orthonormal
    raw_root = np.full(root.shape, Fraction(0))
    for i, j, factor in entries:
        raw_root[i] += [factor * Fraction(value) for value in root[j]]
    values, vectors = linalg.eigh(products)
    return raw_root.astype(float) @ (vectors / np.sqrt(values))
