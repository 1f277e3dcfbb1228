"""The common support of the columns, so that no effect is described at values that never occur together."""

from collections.abc import Collection
from functools import cache
from itertools import product

import numpy as np
from scipy.special import betaln

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.models.effects import Effect, Position, TermAxis
from foldwise.core.preprocessing.expressions import Cells
from foldwise.core.preprocessing.terms import values_of

MOST_ROWS = 2_000
# Two sets of rows are told apart by a column only if chance would do it less often than this.
SIGNIFICANCE = 1e-4


def positions(evidence: Evidence, effect: Effect) -> list[Position]:
    """Return where the sampled rows lie along each of the effect's axes."""
    values = values_of(Cells(evidence.model.features, evidence.by_case.sampled_rows))
    return [axis.locate(values) for axis in effect.axes]


def nearest_nodes(position: Position) -> np.ndarray:
    """Return the node that each row is closest to."""
    return position.node if position.fraction is None else position.node + (position.fraction > 0.5)


def node_shares(evidence: Evidence, effect: Effect) -> np.ndarray:
    """Return the share of the rows that draws on each node or pair of nodes, shaped as one score's values."""
    if effect.shares is not None:
        return np.asarray(effect.shares)
    shares = np.zeros(effect.values.shape[1:])
    first, second = positions(evidence, effect)
    for (down, weight), (across, other_weight) in product(first.corners(), second.corners()):
        np.add.at(shares, (down, across), weight * other_weight)
    return shares / shares.sum()


def rows_near(evidence: Evidence, pair: Effect) -> np.ndarray:
    """Return how many sampled rows are closest to each pair of nodes, shaped as one score's values."""
    counts = np.zeros(pair.values.shape[1:], dtype=np.intp)
    np.add.at(counts, tuple(map(nearest_nodes, positions(evidence, pair))), 1)
    return counts


class CommonSupport:
    """Tests whether rows at two nodes of one column can agree in each of the other `used` columns."""

    def __init__(self, evidence: Evidence, axis: TermAxis, used: Collection[str]) -> None:
        features = evidence.model.features
        rows = evidence.sampled_rows
        rows = rows[:: len(rows) // MOST_ROWS + 1]
        [column] = axis.term.columns
        if column in features.transforms:  # The knots are in the column's own units, and the rows are not.
            cells = features.numbers_of(evidence.sample.frame.loc[rows.index, [column]], column)
            position = axis.place(cells)
        else:
            position = axis.locate(values_of(Cells(features, rows)))
        nodes = nearest_nodes(position)
        self._rows_at = cache(lambda node: np.flatnonzero(nodes == node))
        self._count = len(rows)
        others = {*used} - {column}
        self._number_names = [name for name in features.numbers if name in others]
        self._numbers = rows.numbers[:, [features.number_positions[name] for name in self._number_names]]
        self._codes = {
            name: rows.codes[:, j] + 1 for name, j in features.category_positions.items() if name in others
        }

    def obstacle(self, first: int, second: int) -> str | None:
        """Return a column in which no row at one node agrees with a row at the other, if there is one."""
        ours = self._rows_at(first)
        theirs = self._rows_at(second)
        if not (len(ours) and len(theirs)):
            return None
        return self._separating_category(ours, theirs) or self._separating_number(ours, theirs)

    def _separating_category(self, ours: np.ndarray, theirs: np.ndarray) -> str | None:
        """Return a category in which the two sets of rows share no level, beyond chance, or None."""
        for name, codes in self._codes.items():
            sizes = np.bincount(codes)
            if np.bincount(codes[ours], minlength=len(sizes))[codes[theirs]].any():
                continue
            holds_ours = 1 - (1 - len(ours) / self._count) ** sizes
            holds_theirs = 1 - (1 - len(theirs) / self._count) ** sizes
            if np.prod(1 - holds_ours * holds_theirs) < SIGNIFICANCE:
                return name
        return None

    def _separating_number(self, ours: np.ndarray, theirs: np.ndarray) -> str | None:
        """Return a number in which the two sets' ranges do not overlap, beyond chance, or None."""
        # The chance that one set lies wholly above the other is 2 over the number of ways to split them.
        log_ways = -betaln(len(ours) + 1, len(theirs) + 1) - np.log(len(ours) + len(theirs) + 1)
        if np.log(2) - log_ways >= np.log(SIGNIFICANCE):
            return None
        # A blank is a value of its own, below every number.
        first, second = (np.nan_to_num(self._numbers[each], nan=-np.inf) for each in (ours, theirs))
        is_apart = (first.min(axis=0) > second.max(axis=0)) | (second.min(axis=0) > first.max(axis=0))
        return self._number_names[is_apart.argmax()] if is_apart.any() else None
