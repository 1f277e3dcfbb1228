"""Rows in bands of about equal size."""

import numpy as np


def bands_of(values: np.ndarray, count: int) -> np.ndarray:
    """A number for each value that rises with it. Equal values share a band, so two values make two bands."""
    edges = np.quantile(values, np.arange(1, count) / count)
    return np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")


def strata_of(values: np.ndarray, rows_each: int, most: int) -> np.ndarray:
    """Numbers bands of at least about so many rows from 0, with none left empty."""
    count = int(np.clip(len(values) // rows_each, 1, most))
    edges = np.quantile(values, np.arange(1, count) / count)
    return np.unique(np.searchsorted(edges, values), return_inverse=True)[1]
