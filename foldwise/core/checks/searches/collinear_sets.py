"""Sets of columns that nearly determine each other."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.sparse.csgraph import connected_components

from foldwise.core.evidence.collinearity import Geometry

# Added to the correlations' diagonal, so that an exact dependence has a huge VIF instead of none.
JITTER = 1e-11
EXACT = 1e9
# Two columns belong to one set when, given the others or on their own, they are correlated this much.
LEAST_PARTIAL_CORRELATION = 0.3
LEAST_CORRELATION = 0.8
MOST_DROPPED = 20


@dataclass(frozen=True)
class Dependence:
    """The columns' variance inflation factors (VIFs), and the sets of columns that cause the high ones."""

    inflation: dict[str, float]  # Each column's VIF; a category's is that of its worst contrast of levels.
    sets: list[list[str]]  # The worst set first, and in each the worst column.
    redundant: list[str] | None  # Leaving these out brings every VIF within the limit. None if they are many.


def dependence(geometry: Geometry, rows: int, limit: float, without: Collection[int] = ()) -> Dependence:
    """Return each column's VIF, and the sets of related columns that hold a VIF above `limit`.

    `rows` is the number of rows behind the correlations, and `without` holds the positions of terms to
    ignore.
    """
    # Blank flags are left out: columns that are blank in the same rows are not thereby redundant.
    # So are terms that are computed from other columns, which cannot be dropped as a column can.
    kept = [
        j
        for j, term in enumerate(geometry.terms)
        if not (term.flags_blanks or term.is_derived) and geometry.root[:, j].any() and j not in without
    ]
    blocks: dict[str, list[int]] = {}
    for place, j in enumerate(kept):
        blocks.setdefault(geometry.terms[j].columns[0], []).append(place)
    root = geometry.root[:, kept]
    # With a category's levels made orthonormal, they cannot inflate each other.
    for block in (block for block in blocks.values() if len(block) > 1):
        basis = linalg.orth(root[:, block], rcond=1e-7)
        root[:, block] = np.pad(basis, ((0, 0), (0, len(block) - basis.shape[1])))
    correlation = root.T @ root
    np.fill_diagonal(correlation, 1 + JITTER)
    precision = np.linalg.inv(correlation)
    inflation = _column_vifs(precision, blocks)
    if max(inflation.values(), default=1) <= limit:
        return Dependence(inflation, [], [])

    starts = [block[0] for block in blocks.values()]
    names = list(blocks)

    def strongest(matrix: np.ndarray) -> np.ndarray:
        """Return the largest absolute entry between the terms of each pair of columns."""
        by_row_block = np.maximum.reduceat(np.abs(matrix), starts)
        return np.maximum.reduceat(by_row_block, starts, axis=1)

    units = np.sqrt(precision.diagonal())
    least_partial = max(LEAST_PARTIAL_CORRELATION, 4 / np.sqrt(max(rows - len(kept), 20)))
    partial = strongest(precision / np.outer(units, units))
    is_exact = np.array([*inflation.values()]) > EXACT
    # Exact dependences get a lower limit: seven identical columns have partial correlations of only 1/6.
    partial_limits = np.where(np.outer(is_exact, is_exact), 0.01, least_partial)
    links = (partial > partial_limits) | (strongest(correlation) > LEAST_CORRELATION)
    flagged = np.array(list(inflation.values())) > limit
    links &= flagged | flagged[:, None]
    # Many columns that all measure one thing may have no partner in particular.
    alone = flagged & (links.sum(axis=1) == 1)
    labels = connected_components(links | np.outer(alone, alone), directed=False)[1]
    sets: dict[int, list[str]] = {label: [] for label in labels[flagged]}
    for j in np.argsort([-value for value in inflation.values()], kind="stable"):
        sets.get(labels[j], []).append(names[j])
    return Dependence(
        {name: np.inf if value > EXACT else value for name, value in inflation.items()},
        sorted(sets.values(), key=lambda members: -inflation[members[0]]),
        _redundant_columns(correlation, precision, blocks, limit),
    )


def shared_levels(geometry: Geometry) -> set[int]:
    """Return the positions of the terms that repeat another column's level.

    "No internet", in each of several services, is such a level. A column keeps at least one term, so two
    columns that repeat each other entirely are still found.
    """
    levels = [j for j, term in enumerate(geometry.terms) if term.kind != "blank"]
    twins = np.abs(geometry.root[:, levels].T @ geometry.root[:, levels]) > 1 - 1e-9
    np.fill_diagonal(twins, False)
    owners = [geometry.terms[j].columns[0] for j in levels]
    n_unshared = Counter(owner for owner, flags in zip(owners, twins, strict=True) if not flags.any())
    repeated = set()
    for place in reversed(range(len(levels))):
        if n_unshared[owners[place]] and twins[place].any():
            repeated.add(levels[place])
            twins[:, place] = False
    return repeated


def _column_vifs(precision: np.ndarray, blocks: dict[str, list[int]]) -> dict[str, float]:
    """Return each column's VIF, which for a category is the largest eigenvalue of its block.

    `precision` is the inverse of the correlation matrix, with shape (n_terms, n_terms). `blocks` gives the
    positions in it of each column's terms.
    """
    diagonal = precision.diagonal().tolist()
    return {
        name: diagonal[block[0]]
        if len(block) == 1
        else float(np.linalg.eigvalsh(precision[np.ix_(block, block)])[-1])
        for name, block in blocks.items()
    }


def _redundant_columns(
    correlation: np.ndarray, precision: np.ndarray, blocks: dict[str, list[int]], limit: float
) -> list[str] | None:
    """Return the columns to drop, the worst first, until every VIF is within `limit`.

    Return None if that takes more than MOST_DROPPED. Both matrices have shape (n_terms, n_terms).
    """
    blocks = dict(blocks)
    dropped: list[str] = []
    # Each drop can mend one weak direction, or one for each level of a category.
    if (
        len(blocks) == len(correlation)
        and (np.linalg.eigvalsh(correlation) < 0.1 / limit).sum() > MOST_DROPPED
    ):
        return None
    inflation = _column_vifs(precision, blocks)
    while max(inflation.values()) > limit:
        if len(dropped) == MOST_DROPPED:
            return None
        # Of two columns with equal VIFs the later is dropped, as it is more likely the copy.
        dropped.append(max(reversed(inflation), key=lambda name: float(f"{inflation[name]:.3e}")))
        block = blocks.pop(dropped[-1])
        precision = precision - precision[:, block] @ np.linalg.solve(
            precision[np.ix_(block, block)], precision[block]
        )
        inflation = _column_vifs(precision, blocks)
    return dropped
