"""Rows in bands of about equal size."""

import numpy as np


def bands_of(values: np.ndarray, count: int) -> np.ndarray:
    """A number for each value that rises with it. Equal values share a band, so two values make two bands."""
    edges = np.quantile(values, np.arange(1, count) / count)
    return np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")
