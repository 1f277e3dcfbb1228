"""The rows in which a feature holds one value far beyond all its others, and the model takes it as it is.

Such rows tilt a straight line until it passes through them, so their own residuals do not show them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from foldwise.core.evidence.evidence import Evidence

MOST_COLUMNS = 5
LARGEST_SHARE = 0.25  # More rows than this are a population of their own.


@dataclass(frozen=True)
class FarAmounts:
    """A feature's far values, and the sampled rows that hold one."""

    column: str
    values: tuple[float, ...]
    rows: np.ndarray  # A mask of the sample, with shape (n_sampled,).


def far_amounts(evidence: Evidence) -> Iterator[FarAmounts]:
    """Yield the features whose far values reading warned of, unless the model sets those apart."""
    model = evidence.model
    features = model.features
    sets_apart = model.spec.isolates_values or model.spec.any_column
    if sets_apart or not features.target or features.has_dealt_cases:
        return
    by_column: dict[str, list[float]] = {}
    for note in features.unanswered(evidence.data.profile.notes):
        if note.far_value is not None and note.column in features.numbers:
            by_column.setdefault(note.column, []).append(note.far_value)

    sample = evidence.sample
    for name, values in list(by_column.items())[:MOST_COLUMNS]:
        rows = sample.frame[name].isin(values).to_numpy()
        keeps_every_class = not features.classes or _has_every_class(sample.outcomes.y, rows)
        if 0 < rows.mean() <= LARGEST_SHARE and keeps_every_class:
            yield FarAmounts(name, tuple(values), rows)


def _has_every_class(y: np.ndarray, left_out: np.ndarray) -> bool:
    """Return whether the other rows keep at least half of each class, so that they can be fitted alone."""
    labels = y.astype(np.intp)
    return bool(np.all(2 * np.bincount(labels, left_out) <= np.bincount(labels)))
