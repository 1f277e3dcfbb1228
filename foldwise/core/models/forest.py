"""Decision trees as plain arrays: one tree, or the hundreds of a boosted model, end to end."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from foldwise.core.preprocessing.terms import Term
from foldwise.core.serialization import Array

LEAF = -1
NO_LEVEL_SET = -1
PATHS_AT_ONCE = 100_000

# The way to a node: each node above it, and whether the way goes left there.
Path = list[tuple[int, bool]]


class TreeSteps(NamedTuple):
    """One step down the trees for many rows. Entry i takes `row[i]` from `node[i]` to `child[i]`."""

    tree: np.ndarray
    row: np.ndarray
    node: np.ndarray
    child: np.ndarray


@dataclass(frozen=True)
class Forest:
    """The splits of some trees. What the nodes predict is left to the predictor that holds them."""

    terms: tuple[Term, ...]  # What the splits test.
    roots: Array
    # The other arrays have one entry for each node. A node's children come after it.
    left: Array  # LEAF for a leaf.
    right: Array
    term: Array  # A position among `terms`.
    threshold: Array  # A row goes left when its term is at most this.
    level_set: Array  # A split on a category's code has no threshold, and names a row of `goes_left`.
    goes_left: Array  # A column for a level without a code, and then one for each code.

    def moves(self, X: np.ndarray) -> Iterator[TreeSteps]:
        """Yield every row's way down every tree. `X` holds the terms, with shape (n_rows, n_terms)."""
        trees_at_once = max(PATHS_AT_ONCE // max(len(X), 1), 1)
        for start in range(0, len(self.roots), trees_at_once):
            trees = np.arange(start, min(start + trees_at_once, len(self.roots)))
            tree = trees.repeat(len(X))
            row = np.tile(np.arange(len(X)), len(trees))
            node = self.roots[tree]
            while True:
                inner = np.flatnonzero(self.left[node] != LEAF)
                if not len(inner):
                    break
                tree = tree[inner]
                row = row[inner]
                node = node[inner]
                child = self._children(node, X[row, self.term[node]])
                yield TreeSteps(tree, row, node, child)
                node = child

    def _children(self, node: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the child that each row goes to, given its node and its value of the term tested there."""
        goes_left = values <= self.threshold[node]
        level_set = self.level_set[node]
        by_level = np.flatnonzero(level_set != NO_LEVEL_SET)
        goes_left[by_level] = self.goes_left[level_set[by_level], values[by_level].astype(np.intp) + 1]
        return np.where(goes_left, self.left[node], self.right[node])

    def paths(self, root: int = 0) -> Iterator[tuple[int, Path]]:
        """Yield each node of one tree with the way to it: parents first, and left before right."""
        pending: list[tuple[int, Path]] = [(root, [])]
        while pending:
            node, path = pending.pop()
            yield node, path
            if not self.is_leaf(node):
                pending.append((int(self.right[node]), [*path, (node, False)]))
                pending.append((int(self.left[node]), [*path, (node, True)]))

    def leaf_paths(self, root: int = 0) -> Iterator[tuple[int, Path]]:
        """Yield each leaf of one tree with the way to it, from left to right."""
        return ((node, path) for node, path in self.paths(root) if self.is_leaf(node))

    def is_leaf(self, node: int) -> bool:
        return bool(self.left[node] == LEAF)

    def tested(self, node: int) -> Term:
        """Return the term that this node splits on."""
        return self.terms[self.term[node]]

    def limit(self, node: int) -> float:
        """Return the node's threshold in its term's own units."""
        term = self.tested(node)
        return float(self.threshold[node] * term.scale + term.centre)
