"""Keeps what was said of the cross-conformal intervals of format 1.

Such a version still gives the intervals that it was stored with. Their coverage was worked out on request,
by fitting them again, and today's way of fitting would describe intervals that the version does not give.
"""

import numpy as np

from foldwise.core.migrations.stored import Document, StoredRecord

LEVEL = 0.9


def measure_coverage(record: StoredRecord) -> None:
    """Give the Evidence its `coverage`, as format 1 measured it."""
    for evidence in record.each("Evidence"):
        conformal = evidence["model"].get("conformal")
        if not conformal:
            continue
        sample = evidence["sample"]
        output = record.array(sample["held_out"])
        with np.errstate(over="ignore"):
            predicted = np.exp(output) if conformal["proportional"] else output
        folds = record.array(sample["fold"])
        y = record.array(sample["outcomes"]["y"])
        scored = (folds > 0) & np.isfinite(predicted)
        evidence["coverage"] = _coverage(
            y[scored], predicted[scored], folds[scored], conformal["proportional"]
        )


def _coverage(y: np.ndarray, predicted: np.ndarray, folds: np.ndarray, proportional: bool) -> Document | None:
    """Return the coverage of each fold's rows by intervals that are made from the other folds' errors.

    The three arrays have shape (n_rows,). The result is None if there are too few rows.
    """
    bounds = np.empty((2, len(y)))
    for k in np.unique(folds):
        in_fold = folds == k
        n_others = np.count_nonzero(~in_fold)
        if (n_others - 1) / (n_others + 1) < LEVEL:
            return None
        bounds[:, in_fold] = _bounds(y[~in_fold], predicted[~in_fold], predicted[in_fold], proportional)
    low, high = bounds
    inside = ((low <= y) & (y <= high))[np.argsort(predicted, kind="stable")]
    fifths = np.array_split(inside, 5) if len(y) >= 50 else []
    return {
        "method": "cross-conformal",
        "level": LEVEL,
        "coverage": float(inside.mean()),
        "mean_width": float((high - low).mean()),
        "by_fifth": [float(fifth.mean()) for fifth in fifths],
    }


def _bounds(y: np.ndarray, predicted: np.ndarray, new: np.ndarray, proportional: bool) -> np.ndarray:
    """Return the bounds for the `new` predictions, with shape (2, len(new)), from these rows' errors."""
    errors = y - predicted
    n_bands = int(np.clip(len(y) // 80, 1, 10))
    edges = np.quantile(predicted, np.arange(1, n_bands) / n_bands)
    band = np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
    knots = np.bincount(band, predicted) / np.bincount(band)
    error_sizes = np.bincount(band, np.abs(errors)) / np.bincount(band)
    error_sizes = np.maximum(error_sizes, 0.05 * np.abs(errors).mean() or 1.0)

    def size_at(values: np.ndarray) -> np.ndarray:
        size = np.interp(values, knots, error_sizes)
        return size * np.maximum(values / knots[-1], 1) if proportional and knots[-1] > 0 else size

    scores = errors / size_at(predicted)
    if len(scores) > 1_999:
        scores = np.quantile(scores, np.arange(1, 2_000) / 2_000, method="weibull")
    quantiles = np.quantile(scores, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], method="weibull")
    floor = 0.0 if y.min() >= 0 else -np.inf
    return np.maximum(new + np.outer(quantiles, size_at(new)), floor)
