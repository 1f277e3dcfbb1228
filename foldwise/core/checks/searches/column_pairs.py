"""Finds the two columns whose product or ratio comes closest to the target, trying all pairs at once."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

FEWEST_ROWS = 12
LEAST_VARIATION = 1e-9  # A term that keeps less of its sum of squares is constant, or repeats another.
# The powers of a, of b and of the target in each variable of the regression: 1, a, a * b and the target.
VARIABLES = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 0, 1)])


@dataclass(frozen=True)
class Pair:
    """The positions of two columns, and whether the first is divided or multiplied by the second."""

    first: int
    second: int
    is_ratio: bool

    def terms(self, columns: np.ndarray) -> np.ndarray:
        """Return the first column, its factor and their product, with shape (n_rows, 3).

        `columns` has shape (n_rows, 2). The terms are not finite in a row with a blank or a divisor of 0.
        """
        first, second = columns.T
        with np.errstate(all="ignore"):
            factor = 1 / second if self.is_ratio else second
            return np.column_stack([first, factor, first * factor])


@np.errstate(all="ignore")
def best_pair(X: np.ndarray, y: np.ndarray) -> Pair | None:
    """Return the columns a and b for which a regression of y on a, and on a * b or a / b, leaves the least.

    `X` has shape (n_rows, n_columns), and may have blanks. Each pair is judged on the rows where it has a
    value, which must be most rows. Return None if no pair can be judged.
    """
    n, p = X.shape
    X = X.astype(np.float64)
    products = _cross_products(X, np.hstack([X, 1 / X]), y - y.mean())
    has_rows = products[0, 0] >= max(FEWEST_ROWS, n / 2)
    least = [LEAST_VARIATION * products[k, k] for k in range(len(VARIABLES))]
    total = products[3, 3] - np.square(products[0, 3]) / products[0, 0]
    # Gaussian elimination takes each regressor out of the others, and leaves the residual sum of squares.
    for k in range(len(VARIABLES) - 1):
        pivot = np.where(products[k, k] > least[k], products[k, k], np.nan)
        products = products - products[:, k, None] * products[k] / pivot
    unexplained = products[3, 3] / total
    is_same_column = np.tile(np.eye(p, dtype=bool), 2)
    can_be_judged = has_rows & (total > least[3]) & ~is_same_column & np.isfinite(unexplained)
    if not can_be_judged.any():
        return None
    first, factor = divmod(int(np.where(can_be_judged, unexplained, np.inf).argmin()), 2 * p)
    return Pair(first, factor % p, is_ratio=factor >= p)


def _cross_products(A: np.ndarray, B: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the cross-products of the VARIABLES for each column of A with each of B, over their finite rows.

    The result has shape (4, 4, n_columns_of_a, n_columns_of_b).
    """
    powers_of_a = [np.where(np.isfinite(A), A**power, 0) for power in range(3)]
    powers_of_b = [np.where(np.isfinite(B), B**power, 0) for power in range(3)]
    products = np.empty((len(VARIABLES), len(VARIABLES), A.shape[1], B.shape[1]))
    for i, j in combinations_with_replacement(range(len(VARIABLES)), 2):
        of_a, of_b, of_y = VARIABLES[i] + VARIABLES[j]
        products[i, j] = (powers_of_a[of_a].T * y**of_y) @ powers_of_b[of_b]
        products[j, i] = products[i, j]
    return products
