"""Boosted trees as plain arrays, end to end."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from foldwise.core.serialization import Array

PATHS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Forest:
    """One entry per node. Trees take the scores in turn, and a node's children come after it."""

    roots: Array
    left: Array  # 0 for a leaf.
    right: Array
    column: Array
    threshold: Array  # A number goes left when it is at most this.
    level_set: Array  # For a split on a category, its row of `goes_left`; otherwise -1.
    goes_left: Array  # A column for each code.
    value: Array  # Of an inner node, the mean of its leaves over the training rows.

    def _steps(self, inputs: np.ndarray, scores: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Every row's steps down every tree: (score * rows + row, the node that it leaves, the next)."""
        rows = len(inputs)
        together = max(PATHS_AT_ONCE // max(rows, 1), 1)
        for start in range(0, len(self.roots), together):
            trees = np.arange(start, min(start + together, len(self.roots)))
            node = self.roots[trees].repeat(rows)
            cell = (trees[:, None] % scores * rows + np.arange(rows)).ravel()
            while len(inner := np.flatnonzero(self.left[node])):
                node, cell = node[inner], cell[inner]
                values, sets = inputs[cell % rows, self.column[node]], self.level_set[node]
                left, of_levels = values <= self.threshold[node], np.flatnonzero(sets >= 0)
                left[of_levels] = self.goes_left[sets[of_levels], values[of_levels].astype(np.intp)]
                child = np.where(left, self.left[node], self.right[node])
                yield cell, node, child
                node = child

    def _base(self, scores: int) -> np.ndarray:
        return self.value[self.roots].reshape(-1, scores).sum(axis=0)

    def scores(self, inputs: np.ndarray, scores: int) -> np.ndarray:
        total = np.zeros(scores * len(inputs))
        for cell, node, child in self._steps(inputs, scores):
            total += np.bincount(cell, self.value[child] - self.value[node], len(total))
        return self._base(scores)[:, None] + total.reshape(scores, -1)

    def credits(self, inputs: np.ndarray, scores: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean scores, and for each column, score and row what the splits on that column add."""
        credits = np.zeros((inputs.shape[1], scores * len(inputs)))
        for cell, node, child in self._steps(inputs, scores):
            np.add.at(credits, (self.column[node], cell), self.value[child] - self.value[node])
        return self._base(scores), credits.reshape(len(credits), scores, -1)
