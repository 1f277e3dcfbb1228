"""Finds labels and features that come inverted, by comparing the rows that both tables hold."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.inversions.matched_row_parts import swapped_part
from foldwise.core.monitoring.versions.intent import is_redefined
from foldwise.core.monitoring.versions.matching import (
    FEWEST_MATCHES,
    MatchedRows,
    as_labels,
    rank_correlation,
)
from foldwise.core.wording import counted, listing

REVERSED_CORRELATION = -0.8
# The chance that most rows of a level move by coin tosses: for one level, which three rows can meet ...
CHANCE_FOR_ONE_LEVEL = 0.13
# ... and for all the levels of an exchange together.
CHANCE_FOR_ALL_LEVELS = 1e-4
# Fewer labels than this share of a class are taken for corrections.
MORE_THAN_CORRECTIONS = 0.2
STANDARD_ERRORS = 4


class _Move(NamedTuple):
    """What became of the rows of one old level."""

    destination: str  # The level that the greatest number of them have now.
    n_moved: int  # How many have it.
    n_rows: int


def inversions(old: Evidence, new: Evidence, matched: MatchedRows, names: Sequence[str]) -> Iterator[Change]:
    """Yield a Change for each of these columns whose values were exchanged or reversed in the same rows."""
    for name in names:
        before, now = matched.values(name)
        if len(before) < FEWEST_MATCHES or before.dtype.kind == "M":
            continue
        if name == new.experiment.target and new.task.has_classes:
            moves = _level_moves(before, now)
            clause = (
                _exchanged_levels(moves)
                or _renamed_and_inverted(moves, old, new)
                or _partly_inverted(before, now, new)
                or swapped_part(old, matched, name)
            )
        elif name in new.model.features.levels:
            clause = _exchanged_levels(_level_moves(before, now))
        elif before.dtype.kind == "f":
            clause = _reversed_numbers(before, now)
        else:
            continue
        if clause:
            yield Change(name, f"{name} {clause}", broken=not is_redefined(name, old, new))


def _level_moves(before: pd.Series, now: pd.Series) -> dict[str, _Move]:
    """Return what became of the rows of each old level."""
    old_labels = as_labels(before)
    sizes = Counter(old_labels)
    moves: dict[str, _Move] = {}
    for (was, level), count in Counter(zip(old_labels, as_labels(now), strict=True)).most_common():
        moves.setdefault(was, _Move(level, count, sizes[was]))
    return moves


def _exchanged_levels(moves: dict[str, _Move]) -> str | None:
    """Return a clause on levels that have taken each other's places.

    Labels that move one way, as from active to lapsed to gone, form no cycle and so do not count.
    """
    for start in sorted(moves):
        cycle = [start]
        following = moves[start].destination
        while following in moves and following not in cycle:
            cycle.append(following)
            following = moves[following].destination
        if following == start and len(cycle) > 1 and _is_beyond_chance(cycle, moves):
            return _inverted_clause(cycle, moves)
    return None


def _renamed_and_inverted(moves: dict[str, _Move], old: Evidence, new: Evidence) -> str | None:
    """Return a clause if two classes have other names, under which the positive rows are negative."""
    old_classes = old.model.features.classes
    new_classes = new.model.features.classes
    if len(old_classes) != 2 or len(new_classes) != 2 or {*old_classes} == {*new_classes}:
        return None
    destinations = tuple(moves[label].destination for label in old_classes if label in moves)
    if destinations != new_classes[::-1] or not _is_beyond_chance(old_classes, moves):
        return None
    moved = _inverted_clause(old_classes, moves)
    return f"{moved}, so the positive class {new_classes[1]!r} has the opposite meaning"


def _is_beyond_chance(levels: Sequence[str], moves: dict[str, _Move]) -> bool:
    """Return whether a majority of each of these levels has moved, by sign tests."""
    chances = [bdtrc(moves[level].n_moved - 1, moves[level].n_rows, 0.5) for level in levels]
    return bool(max(chances) < CHANCE_FOR_ONE_LEVEL and np.prod(chances) < CHANCE_FOR_ALL_LEVELS)


def _inverted_clause(levels: Sequence[str], moves: dict[str, _Move]) -> str:
    """Return a clause that says which levels became which, and in how many rows."""
    steps = listing([f"{level!r} to {moves[level].destination!r}" for level in levels], 3)
    moved = sum(moves[level].n_moved for level in levels)
    return f"is inverted in {counted(moved, 'row')} that both tables hold (from {steps})"


def _partly_inverted(before: pd.Series, now: pd.Series, new: Evidence) -> str | None:
    """Return a clause if many rows have swapped two classes against what the rest of the table shows.

    Outcomes that are drawn afresh, such as "bought this month", also move both ways. But then the rows that
    joined a class look no less like it than the rows that left it. After an inversion they do.
    """
    classes = new.model.features.classes
    places = new.sample.frame.index.get_indexer(now.index)
    scored = new.sample.scored[places]
    probabilities = new.sample.output[places[scored]]
    old_codes = pd.Index(classes).get_indexer(as_labels(before)[scored])
    new_codes = pd.Index(classes).get_indexer(as_labels(now)[scored])
    for first, second in combinations(np.unique(old_codes[old_codes >= 0]), 2):
        preference = probabilities[:, second] - probabilities[:, first]
        joined = preference[(old_codes == first) & (new_codes == second)]
        left = preference[(old_codes == second) & (new_codes == first)]
        if min(len(joined), len(left)) < FEWEST_MATCHES:
            continue
        share = min(len(joined) / np.sum(old_codes == first), len(left) / np.sum(old_codes == second))
        noise = np.sqrt(joined.var() / len(joined) + left.var() / len(left))
        if share >= MORE_THAN_CORRECTIONS and left.mean() - joined.mean() > STANDARD_ERRORS * noise:
            return (
                f"is inverted between {classes[first]!r} and {classes[second]!r} in about {share:.0%} of the "
                "rows that both tables hold"
            )
    return None


def _reversed_numbers(before: pd.Series, now: pd.Series) -> str | None:
    """Return a clause if the largest values have become the smallest, as under a change of sign."""
    if before.equals(now) or before.nunique() < 2 or now.nunique() < 2:
        return None
    correlation = rank_correlation(before, now)
    # A rank correlation of unrelated values has a standard error of 1 / sqrt(n - 1).
    if correlation > min(REVERSED_CORRELATION, -3 / np.sqrt(len(before))):
        return None
    return (
        f"is inverted in the {counted(len(before), 'row')} that both tables hold "
        f"(its rank correlation with the old values is {correlation:.2f})"
    )
