"""Double-double arithmetic: a number as an unevaluated sum of two float64, good to about 32 digits.

These are the error-free transformations of Knuth and Dekker. NumPy's longdouble would not do:
it is a plain float64 on Windows and on Apple silicon.
"""

from typing import Any

import numpy as np

Pair = tuple[Any, Any]  # High and low parts: numbers or arrays.
SPLITTER = 2.0**27 + 1


def exact_sum(a: Any, b: Any) -> Pair:
    """Return a + b as rounded, and its rounding error (Knuth's two-sum)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _halves(a: Any) -> Pair:
    """Return a high and a low part of `a`, short enough that their products are exact (Dekker's split)."""
    scaled = SPLITTER * a
    high = scaled - (scaled - a)
    return high, a - high


def add(a: Pair, b: Pair) -> Pair:
    high, low = exact_sum(a[0], b[0])
    return exact_sum(high, low + a[1] + b[1])


def multiply(a: Pair, b: Pair) -> Pair:
    high = a[0] * b[0]
    a1, a2 = _halves(a[0])
    b1, b2 = _halves(b[0])
    return high, (((a1 * b1 - high) + a1 * b2 + a2 * b1) + a2 * b2) + (a[0] * b[1] + a[1] * b[0])


def total(a: Pair, axis: int) -> Pair:
    """Return the sum along an axis, as a high and a low part.

    Each value is split into a multiple of one large power of two and a remainder. The multiples add up
    without error, and the remainders are split once more in the same way.
    """
    rest, low = a
    largest = np.abs(rest).max(axis=axis, keepdims=True)
    grid = np.ldexp(2.0 * rest.shape[axis], np.frexp(largest)[1])
    grid = np.ldexp(1.0, np.frexp(grid)[1])
    sums = []
    for _ in range(2):
        coarse = (rest + grid) - grid
        sums.append(coarse.sum(axis=axis))
        rest = rest - coarse
        grid = grid * 2.0 ** (rest.shape[axis].bit_length() - 51)
    return add(exact_sum(*sums), ((rest + low).sum(axis=axis), 0.0))
