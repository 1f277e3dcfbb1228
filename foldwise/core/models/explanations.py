"""Why a row got its prediction: its largest contributions, or the rule that it falls under."""

from functools import singledispatch
from typing import Any

import numpy as np

from foldwise.core.models.predictors import (
    LEAF,
    Additive,
    Boosted,
    Branches,
    Centres,
    Components,
    Linear,
    Logit,
)
from foldwise.core.preprocessing.encoding import Encoding

MOST_REASONS = 3


@singledispatch
def reasons(predictor: Any, encoding: Encoding, X: np.ndarray) -> dict[str, np.ndarray]:
    """The columns that `predict --explain` adds."""
    raise NotImplementedError(type(predictor))


@reasons.register
def _of_linear(predictor: Linear | Logit, encoding: Encoding, X: np.ndarray) -> dict[str, np.ndarray]:
    """For classes, in log-odds: of the positive one or, beyond two, of the likeliest against the next."""
    weights = np.vstack([np.zeros(len(predictor.weights)), predictor.weights.T])
    if len(weights) == 2:
        return _contributions(encoding, X, np.broadcast_to(weights[1], (len(X), X.shape[1] + 1)))
    first, second = np.argsort(-predictor.output(X), axis=1, kind="stable").T[:2]
    against = {"against": np.array(encoding.features.classes, dtype=object)[second]}
    return against | _contributions(encoding, X, weights[first] - weights[second])


@reasons.register
def _of_additive(predictor: Additive, encoding: Encoding, X: np.ndarray) -> dict[str, np.ndarray]:
    """Each effect's value for the row, beside the base of an average row."""
    names = ["*".join(effect.names(encoding.features)) for effect in predictor.effects]
    parts = np.array(list(predictor.contributions(X))).reshape(len(names), len(predictor.intercept), len(X))
    return _of_scores(names, predictor.intercept, parts, encoding.features.classes)


@reasons.register
def _of_boosted(predictor: Boosted, encoding: Encoding, X: np.ndarray) -> dict[str, np.ndarray]:
    """Each split on a row's path is credited to its column (Saabas's method)."""
    features, layout, scores = encoding.features, predictor.layout, len(predictor.intercept)
    base, parts = predictor.forest.credits(layout.with_codes(X), scores)
    names = [*features.levels, *features.numbers]
    parts[[len(layout.levels) + j for j in layout.blanks]] += parts[len(names) :]
    return _of_scores(names, predictor.intercept + base, parts[: len(names)], features.classes)


def _of_scores(
    names: list[str], base: np.ndarray, parts: np.ndarray, classes: tuple[str, ...]
) -> dict[str, np.ndarray]:
    """`parts` runs over the names, the scores and the rows. Classes are treated as in logistic regression."""
    if len(base) == 1:
        return _largest(names, np.full(parts.shape[2], base[0]), parts[:, 0])
    first, second = np.argsort(-base[:, None] - parts.sum(axis=0), axis=0, kind="stable")[:2]
    rows = np.arange(len(first))
    against = {"against": np.array(classes, dtype=object)[second]}
    return against | _largest(
        names, base[first] - base[second], parts[:, first, rows] - parts[:, second, rows]
    )


@reasons.register
def _of_tree(predictor: Branches, encoding: Encoding, X: np.ndarray) -> dict[str, np.ndarray]:
    texts = np.empty(len(predictor.left), dtype=object)
    for leaf, rule in rules(predictor, encoding).items():
        texts[leaf] = rule
    return {"rule": texts[predictor.leaves(X)]}


@reasons.register
def _of_centres(predictor: Centres, encoding: Encoding, X: np.ndarray) -> dict[str, np.ndarray]:
    return {"distance": predictor.output(X)[:, 0]}


@reasons.register
def _of_components(predictor: Components, encoding: Encoding, X: np.ndarray) -> dict[str, np.ndarray]:
    return {"reconstruction_error": predictor.output(X)[:, 0]}


def _contributions(encoding: Encoding, X: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    """A column's terms count as one."""
    sources = ["*".join(term.columns) for term in encoding.terms]
    position = {name: i for i, name in enumerate(dict.fromkeys(sources))}
    shares = np.zeros((len(position), len(X)))
    for j, source in enumerate(sources):
        shares[position[source]] += X[:, j] * weights[:, j + 1]
    return _largest(list(position), np.array(weights[:, 0]), shares)


def _largest(names: list[str], base: np.ndarray, shares: np.ndarray) -> dict[str, np.ndarray]:
    """A base, the largest contributions and the rest, which add up."""
    largest = np.argsort(-np.abs(shares), axis=0, kind="stable")[:MOST_REASONS]
    listed = np.take_along_axis(shares, largest, axis=0)
    columns = {"base": base}
    for rank, (which, share) in enumerate(zip(largest, listed, strict=True), 1):
        columns[f"reason_{rank}"] = np.array(names, dtype=object)[which]
        columns[f"contribution_{rank}"] = share
    np.put_along_axis(shares, largest, 0, axis=0)
    return columns | {"contribution_rest": shares.sum(axis=0)}


def condition(tree: Branches, encoding: Encoding, node: int, left: bool) -> str:
    """What holds for the rows that go left, or right, at this node, in the column's own units."""
    j = int(tree.term[node])
    term = encoding.terms[j]
    if term.kind != "number":
        column = term.columns[0]
        return f"{column} is {'not ' * left}{term.name[len(column) + 1 :].rstrip(chr(39))[:-1]}"
    threshold, unit = float(encoding.in_units(tree.threshold[node], j)), encoding.deviation[j]
    # Enough digits to place the threshold within a ten-thousandth of the column's deviation.
    digits = int(np.clip(np.log10(max(abs(threshold), unit) / unit), 0, 11)) + 6
    return f"{term.name} {'<=' if left else '>'} {threshold:.{digits}g}"


def rules(tree: Branches, encoding: Encoding, *, brief: bool = False) -> dict[int, str]:
    """The rule of each leaf. Of several bounds on one side of a column, the last is the tightest.

    `brief` also leaves out the levels that a column is not, once the rule says which it is.
    """
    found = {}
    for node, steps in tree.paths():
        if tree.left[node] == LEAF:
            tightest = {(tree.term[at], left): condition(tree, encoding, at, left) for at, left in steps}
            levels = {
                (j, left): encoding.terms[j].columns
                for j, left in tightest
                if encoding.terms[j].kind == "level"
            }
            known = {columns for (_, left), columns in levels.items() if brief and not left}
            kept = (
                text for (j, left), text in tightest.items() if not (left and levels.get((j, left)) in known)
            )
            found[node] = " and ".join(kept) or "every row"
    return found
