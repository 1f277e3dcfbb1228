"""Predictors that are a forest: one tree that a person can read, or many small trees added up."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from foldwise.core.models.forest import Forest, TreeSteps
from foldwise.core.models.predictors.predictor import Contributions, Predictor, from_scores
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.preprocessing.terms import Term
from foldwise.core.serialization import Array


@dataclass(frozen=True)
class Tree(Predictor):
    """A single decision tree, which predicts the value of the leaf that a row falls in."""

    forest: Forest  # One tree, over the terms of the design.
    values: Array  # For each node, the mean target or the probability of each class.
    rows: Array  # How many training rows reach each node.
    importances: Array  # Each term's share of the fall in impurity.
    kind: Literal["tree"] = "tree"

    @property
    def has_classes(self) -> bool:
        return self.values.ndim == 2

    def leaves(self, X: np.ndarray) -> np.ndarray:
        """Return the leaf that each row falls in."""
        node = np.zeros(len(X), dtype=np.intp)
        for moves in self.forest.moves(X):
            node[moves.row] = moves.child
        return node

    def output(self, X: np.ndarray) -> np.ndarray:
        return self.values[self.leaves(X)]

    def node_scores(self, direction: np.ndarray) -> np.ndarray:
        """Return each node's mean or probabilities, combined by the scores' weights in `direction`.

        Of two classes, the second has the only score. The result has shape (n_nodes,).
        """
        return np.asarray(self.values.reshape(len(self.values), -1)[:, -len(direction) :] @ direction)

    def reasons(self, encoding: Encoding, X: np.ndarray) -> dict[str, np.ndarray]:
        texts = np.empty(len(self.values), dtype=object)
        for leaf, rule in self.rules().items():
            texts[leaf] = rule
        return {"rule": texts[self.leaves(X)]}

    def condition(self, node: int, left: bool) -> str:
        """Return what holds for the rows that go left, or right, at this node, in the column's own units."""
        term = self.forest.tested(node)
        if term.kind != "number":
            return f"{term.columns[0]} is {'not ' if left else ''}{term.flagged}"
        limit = self.forest.limit(node)
        # Enough digits to place the limit within a ten-thousandth of the term's deviation.
        size = max(abs(limit), term.deviation) / term.deviation
        digits = int(np.clip(np.log10(size), 0, 11)) + 6
        return f"{term.name} {'<=' if left else '>'} {limit:.{digits}g}"

    def rules(self, *, brief: bool = False) -> dict[int, str]:
        """Return the rule of each leaf.

        `brief` leaves out the levels that a column is not, once the rule says which level it is.
        """
        rules = {}
        for leaf, path in self.forest.leaf_paths():
            # Of several limits on one side of a term, the last is the tightest.
            tightest = {(self.forest.tested(node), left): node for node, left in path}
            named = {term.columns for term, left in tightest if brief and term.kind == "level" and not left}
            conditions = [
                self.condition(node, left)
                for (term, left), node in tightest.items()
                if not (left and term.kind == "level" and term.columns in named)
            ]
            rules[leaf] = " and ".join(conditions) or "every row"
        return rules


@dataclass(frozen=True)
class Boosted(Predictor):
    """Gradient-boosted trees, whose scores are an intercept plus one leaf's value from each tree."""

    forest: Forest  # The trees take the scores in turn.
    values: Array  # For each node. An inner node's is the mean of its leaves over the training rows.
    intercept: Array  # One value for each score.
    has_classes: bool
    kind: Literal["boosted"] = "boosted"

    def reads(self, encoding: Encoding) -> tuple[Term, ...]:
        return self.forest.terms

    def output(self, X: np.ndarray) -> np.ndarray:
        changes = np.zeros(len(self.intercept) * len(X))
        for moves in self.forest.moves(X):
            changes += np.bincount(self._places(moves, len(X)), self._gains(moves), len(changes))
        of_trees = self._root_scores[:, None] + changes.reshape(len(self.intercept), len(X))
        return from_scores(self.intercept[:, None] + of_trees, self.has_classes)

    def node_scores(self, direction: np.ndarray) -> np.ndarray:
        """Return each node's value, times the weight that `direction` gives its tree's score: (n_nodes,)."""
        tree = np.searchsorted(self.forest.roots, np.arange(len(self.values)), side="right") - 1
        return np.asarray(self.values * direction[tree % len(self.intercept)])

    def contributions(self, encoding: Encoding, X: np.ndarray) -> Contributions:
        """Credit each split on a row's path to the columns that it tests (Saabas's method)."""
        columns = list(dict.fromkeys(term.columns for term in self.forest.terms))
        positions = {own: position for position, own in enumerate(columns)}
        part_of_term = np.array([positions[term.columns] for term in self.forest.terms], dtype=np.intp)
        parts = np.zeros((len(columns), len(self.intercept) * len(X)))
        for moves in self.forest.moves(X):
            part = part_of_term[self.forest.term[moves.node]]
            np.add.at(parts, (part, self._places(moves, len(X))), self._gains(moves))
        shape = (len(columns), len(self.intercept), len(X))
        return Contributions(self.intercept + self._root_scores, columns, parts.reshape(shape))

    @property
    def _root_scores(self) -> np.ndarray:
        """The sum of the values at the trees' roots, with shape (n_scores,)."""
        return self.values[self.forest.roots].reshape(-1, len(self.intercept)).sum(axis=0)

    def _places(self, moves: TreeSteps, n_rows: int) -> np.ndarray:
        """Return where each move counts in a flattened array of shape (n_scores, n_rows)."""
        if len(self.intercept) == 1:
            return moves.row
        return moves.tree % len(self.intercept) * n_rows + moves.row

    def _gains(self, moves: TreeSteps) -> np.ndarray:
        """Return how much each move from a node to its child changes the row's score."""
        return self.values[moves.child] - self.values[moves.node]
