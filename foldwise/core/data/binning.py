"""Rows in bands of about equal size."""

import numpy as np


def bands_of(values: np.ndarray, count: int) -> np.ndarray:
    """Return a band number for each value, from `count` quantile bands. It rises with the value.

    Equal values share a band, and a value on an edge has a band of its own, so two values make two bands.
    The numbers need not be consecutive.
    """
    edges = np.quantile(values, np.arange(1, count) / count)
    return np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")


def strata_of(values: np.ndarray, rows_each: int, most: int) -> np.ndarray:
    """Return each value's quantile band, numbered from 0 with none empty.

    There are at most `most` bands, of about `rows_each` rows or more.
    """
    count = int(np.clip(len(values) // rows_each, 1, most))
    edges = np.quantile(values, np.arange(1, count) / count)
    return np.unique(np.searchsorted(edges, values), return_inverse=True)[1]
