"""A training set reduced to its means and cross-products: all that least squares, VIFs and PCA need."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

EPS = np.finfo(np.float64).eps
# Beyond this many terms, what needs a p x p matrix only to diagnose the model is left out.
MOST_TERMS_DIAGNOSED = 2_000


@dataclass(frozen=True)
class RankDecomposition:
    """The rank-revealing decomposition of a design, which shows what can be estimated from it."""

    whitener: np.ndarray  # W, p x rank, such that the columns of XW are orthonormal.
    dependent: np.ndarray  # Flags the terms that are a combination of others.
    units: np.ndarray  # Dividing by these gives each term that varies unit length.
    directions: np.ndarray  # Orthonormal rows that span the scaled terms' row space.
    condition: float  # The condition number within those directions.

    @property
    def rank(self) -> int:
        return self.whitener.shape[1]


@dataclass(frozen=True)
class Moments:
    """The means and centred cross-products of a training set's p terms and its response."""

    n: int
    mean: np.ndarray  # The mean of each term and then of the response, in shape (p + 1,).
    centred: np.ndarray  # A few rows with the cross-products of the centred terms and response.
    offset: np.ndarray  # What standardizing took from each term: it sets the size of its rounding error.
    intercept: bool
    total: float  # The sum of the rows' weights, which is n without weights.

    @cached_property
    def rows(self) -> np.ndarray:
        """Return a matrix of p + 1 columns that has the training set's cross-products.

        Least squares on it gives the same slopes as on the whole table. It is centred if there is an
        intercept.
        """
        return self.centred if self.intercept else np.vstack([np.sqrt(self.total) * self.mean, self.centred])

    @property
    def X(self) -> np.ndarray:
        return self.rows[:, :-1]

    @property
    def y(self) -> np.ndarray:
        return self.rows[:, -1]

    def only(self, terms: np.ndarray) -> "Moments":
        """Return the moments of the response and of the terms at these positions alone."""
        if len(terms) == len(self.offset):
            return self
        kept = np.r_[terms, -1]
        return replace(self, mean=self.mean[kept], centred=self.centred[:, kept], offset=self.offset[terms])

    def intercept_for(self, slopes: np.ndarray) -> float:
        """Return the least-squares intercept for these slopes, or 0 for a model without one."""
        return float(self.mean[-1] - self.mean[:-1] @ slopes) if self.intercept else 0.0

    def with_intercept(self, root: np.ndarray) -> np.ndarray:
        """Return a matrix root of the slopes' covariance, extended to the intercept.

        `root` has a row for each slope. The result has one more, the first, for the intercept.
        """
        if not self.intercept:
            return np.vstack([np.zeros(root.shape[1]), root])
        intercept_column = np.r_[1 / np.sqrt(self.total), np.zeros(len(root))]
        return np.column_stack([intercept_column, np.vstack([-self.mean[:-1] @ root, root])])

    @cached_property
    def decomposition(self) -> RankDecomposition:
        """Return the design's rank, dependent terms and whitener, from the SVD of its unit-length columns."""
        lengths = np.linalg.norm(self.X, axis=0)
        sizes = np.sqrt(self.total) * np.abs(self.mean[:-1] + self.offset)
        varies = lengths > 4 * EPS * sizes
        units = np.where(varies, lengths, np.inf)
        _, values, vectors = svd(self.X / units)
        # A direction is empty when it is within the factorization's error, or the data's own rounding:
        # a total of decimals differs from the sum of its parts by that much.
        noise = max(self.n**0.75, 20) * values.max(initial=0) + 4 * np.abs(vectors) @ (sizes / units)
        kept = values > EPS * noise
        vectors = vectors[kept]
        values = values[kept]
        whitener = vectors.T / values / units[:, None]
        dependent = 1 - np.einsum("ij,ij->j", vectors, vectors) > 1e-9
        if (dependent & varies).any():
            # The minimum-norm solution lies in the row space of the unscaled terms, so project onto that.
            shared = dependent & varies
            spanned = linalg.orth((vectors[:, shared]).T, rcond=1e-6) * lengths[shared, None]
            basis = linalg.qr(spanned, mode="economic")[0]
            shortest = basis @ (basis.T @ whitener[shared])
            # Among terms whose sizes differ by many orders, rounding would make that a different fit.
            if np.abs(self.X[:, shared] @ (shortest - whitener[shared])).max(initial=0) < 1e-2:
                whitener[shared] = shortest
        condition = values[0] / values[-1] if len(values) else 1.0
        return RankDecomposition(whitener, dependent, np.where(varies, lengths, 1.0), vectors, condition)

    def estimable(self, to_own_units: sparse.csr_array) -> np.ndarray:
        """Return a mask of the raw terms, the intercept first, whose coefficient every solution agrees on.

        `to_own_units` has shape (p + 1, p + 1), and turns the design's coefficients into the raw terms'.
        """
        decomposition = self.decomposition
        if not decomposition.dependent.any():
            return np.ones(to_own_units.shape[0], dtype=bool)
        # The first row is the intercept: the mean response less these multiples of the slopes.
        intercept_row = (
            to_own_units[[0], 1:].toarray() - self.mean[:-1] * self.intercept
        ) / decomposition.units
        scaled = sparse.vstack(
            [sparse.csr_array(intercept_row), to_own_units[1:, 1:] / decomposition.units]
        ).tocsr()
        squared_lengths = scaled.multiply(scaled).sum(axis=1)
        outside_row_space = squared_lengths - np.square(scaled @ decomposition.directions.T).sum(axis=1)
        squared_lengths[0] += 1 / self.total
        return outside_row_space <= 1e-10 * squared_lengths

    def least_squares(self) -> np.ndarray:
        """Return the least-squares slopes, in shape (p,).

        Of many that fit equally well, it is the shortest.
        """
        whitener = self.decomposition.whitener
        orthonormal = self.X @ whitener
        slopes = whitener @ (orthonormal.T @ self.y)
        # One step of iterative refinement recovers the digits that rounding cost.
        residuals = self.y - self.X @ slopes
        return slopes + whitener @ (orthonormal.T @ residuals)


def svd(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the thin singular value decomposition (U, s, Vt)."""
    try:
        return linalg.svd(matrix, full_matrices=False, check_finite=False)
    except linalg.LinAlgError:
        # The default driver is faster, and on rare singular matrices does not converge.
        return linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")
