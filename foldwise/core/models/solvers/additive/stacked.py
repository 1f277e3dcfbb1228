"""A long sparse matrix that stays in parts, since joining them would hold every entry twice."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

# Each part adds a pass over all the terms to a product, so short ones are joined up to this size.
ENTRIES_A_PART = 2_000_000


class StackedMatrix:
    """The rows of some matrices, one under another."""

    def __init__(self, matrices: Iterable[sparse.csr_array]) -> None:
        self._parts: list[sparse.csr_array] = []
        pending = []
        for matrix in matrices:
            pending.append(matrix)
            if sum(each.nnz for each in pending) >= ENTRIES_A_PART:
                self._parts.append(sparse.vstack(pending, format="csr"))
                pending.clear()
        if pending:
            self._parts.append(sparse.vstack(pending, format="csr"))
        self._starts = np.cumsum([part.shape[0] for part in self._parts])[:-1]

    def scores(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the scores of each row of coefficients, with shape (n_vectors, n_rows)."""
        if len(coefficients) <= 2:  # SciPy multiplies so few twice as fast one at a time.
            return np.hstack([[part @ vector for vector in coefficients] for part in self._parts])
        by_term = np.ascontiguousarray(coefficients.T)
        return np.vstack([part @ by_term for part in self._parts]).T

    def sums(self, values: np.ndarray, *, squared: bool = False) -> np.ndarray:
        """Return the sum over the rows of each term, or of its square, times each row of `values`."""
        total = np.zeros((len(values), self._parts[0].shape[1]))
        for part, own in zip(self._parts, np.split(values, self._starts, axis=1), strict=True):
            terms = _squares(part) if squared else part
            total += (terms.T @ own.T).T
        return total


def _squares(matrix: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array((np.square(matrix.data), matrix.indices, matrix.indptr), matrix.shape)
