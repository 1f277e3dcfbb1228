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

    def left_shares(self, X: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Return the weighted share of the rows that goes left at each node, with shape (n_nodes,).

        It is taken among the rows that pass the splits above it on the same columns. Splits on other columns
        are ignored, so these shares describe each column's own distribution.
        """
        shares = np.zeros(len(self.left))
        by_term = np.ascontiguousarray(X.T)
        pending: list[tuple[int, dict[tuple[str, ...], np.ndarray]]] = [(root, {}) for root in self.roots]
        while pending:
            node, weights_passed = pending.pop()
            if self.is_leaf(node):
                continue
            columns = self.tested(node).columns
            values = by_term[self.term[node]]
            if self.level_set[node] == NO_LEVEL_SET:
                goes_left = values <= self.threshold[node]
            else:
                goes_left = self.goes_left[self.level_set[node], values.astype(np.intp) + 1]
            here = weights_passed.get(columns, weight)
            on_the_left = here * goes_left
            shares[node] = on_the_left.sum() / (here.sum() or 1)
            pending.append((self.left[node], weights_passed | {columns: on_the_left}))
            pending.append((self.right[node], weights_passed | {columns: here - on_the_left}))
        return shares

    def averaged_sum(
        self, X: np.ndarray, values: np.ndarray, columns: tuple[str, ...], left_shares: np.ndarray
    ) -> np.ndarray:
        """Return the sum of each row's leaf values, averaged over the terms of these columns: (n_rows,).

        At a split on such a term the row goes both ways, in the proportions of `left_shares`. That is the
        exact mean over all the values that the shares were measured on. `values` has shape (n_nodes,).
        """
        is_averaged = np.array([term.columns == columns for term in self.terms], dtype=bool)
        sums = np.zeros(len(X))
        n_paths = len(self.roots) * len(X)
        # A path may end in every leaf of its tree.
        step = max(10 * PATHS_AT_ONCE * len(self.roots) // max(len(self.left), 1), 1)
        for start in range(0, n_paths, step):
            tree, row = np.divmod(np.arange(start, min(start + step, n_paths)), len(X))
            node = self.roots[tree]
            share = np.ones(len(node))
            while len(node):
                at_leaf = self.left[node] == LEAF
                np.add.at(sums, row[at_leaf], share[at_leaf] * values[node[at_leaf]])
                row, node, share = (each[~at_leaf] for each in (row, node, share))
                forks = is_averaged[self.term[node]]
                child = np.where(forks, self.left[node], self._children(node, X[row, self.term[node]]))
                kept = np.where(forks, left_shares[node], 1.0)
                row = np.concatenate([row, row[forks]])
                share = np.concatenate([share * kept, (share * (1 - kept))[forks]])
                node = np.concatenate([child, self.right[node[forks]]])
        return sums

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

    @property
    def inner_nodes(self) -> np.ndarray:
        return np.flatnonzero(self.left != LEAF)

    def is_leaf(self, node: int) -> bool:
        return bool(self.left[node] == LEAF)

    def tested(self, node: int) -> Term:
        """Return the term that this node splits on."""
        return self.terms[self.term[node]]

    def limit(self, node: int) -> float:
        """Return the node's threshold in its term's own units."""
        term = self.tested(node)
        return float(self.threshold[node] * term.scale + term.centre)
