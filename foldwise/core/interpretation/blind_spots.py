"""The search for slices in which a classifier misses most rows of a class that it catches elsewhere.

The probabilities there may be right, and merely never reach the cutoff, so the search for a weak slice passes
over them. A slice gets Fisher's exact test on the class's rows, and Bonferroni's bound allows for the search.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import betaln, logsumexp

from foldwise.core.interpretation.bands import bands
from foldwise.core.interpretation.conditions import Condition, all_but_one, runs, searched_columns
from foldwise.core.interpretation.held_out import HeldOut
from foldwise.core.interpretation.recall import ClassRows, Recall

FALSE_ALARM_RATE = 0.03
# A slice is tried if it holds between these shares of the class's rows, and at least this many of them.
LEAST_SHARE = 0.05
MOST_SHARE = 0.6
FEWEST_ROWS = 10
# On a large table any difference is significant. A recall of at most this share of the other rows' matters.
HIGHEST_RATIO = 0.5
MOST_PAIRED = 20
MOST_SPOTS = 3
REPEATS = 0.8  # A slice says nothing new if this share of its misses lie in those that are already listed.

Rule = tuple[Condition, ...]  # All of them hold.


@dataclass(frozen=True)
class BlindSpot:
    """A slice in which a class's recall is far below its recall in the other rows."""

    rule: str
    columns: tuple[str, ...]
    label: str  # The class that is missed.
    rows: int  # The slice's rows, of all classes.
    p_value: float  # Adjusted for the number of slices that were searched.
    recall: Recall
    rest: Recall
    # The class's share of the slice, and the mean probability that the model gives it there.
    actual: float
    expected: float


@dataclass(frozen=True)
class BlindSpots:
    searched: int  # How many slices, once for each class.
    found: tuple[BlindSpot, ...]  # The worst first.


@dataclass(frozen=True)
class _Candidate:
    """A rule under which a class's recall is significantly low, before overlapping rules are dropped."""

    rule: Rule
    members: ClassRows
    inside: np.ndarray  # A mask over the class's rows.
    p_value: float
    recall: Recall
    rest: Recall


def search(held_out: HeldOut, features: Sequence[str]) -> BlindSpots:
    """Return the blind spots of the positive class or, beyond two classes, of any.

    A pair of conditions is harder to act on, so pairs are tried only if no single condition is a blind spot.
    """
    n_classes = held_out.output.shape[1]
    columns = [bands(name, held_out.column(name)) for name in searched_columns(held_out, features)]
    conditions = [each for parts in columns for each in (*runs(parts), *all_but_one(parts))]
    classes = [ClassRows.of(held_out, k) for k in ([1] if n_classes == 2 else range(n_classes))]
    counts = [_counts(members, conditions) for members in classes]

    # Which conditions are tried depends on where the class's rows lie, and never on which were caught.
    tried = [_is_large(own[0], members.count) for members, own in zip(classes, counts, strict=True)]
    singles = sum(int(each.sum()) for each in tried)
    candidates: list[_Candidate] = []
    for members, (rows, caught), is_tried in zip(classes, counts, tried, strict=True):
        is_low = caught < rows * members.share_caught
        rules = [(conditions[k],) for k in np.flatnonzero(is_tried & is_low)]
        candidates += _significant(members, rules, singles)
    if candidates:
        return BlindSpots(singles, _worst_spots(held_out, candidates))

    # Only the most suspect are paired, but all pairs count, since the rows chose among them all.
    pairable = [
        np.flatnonzero(_is_pairable(own[0], members.count))
        for members, own in zip(classes, counts, strict=True)
    ]
    pairs = sum(len(each) * (len(each) - 1) // 2 for each in pairable)
    for members, (rows, caught), places in zip(classes, counts, pairable, strict=True):
        excess = caught[places] - rows[places] * members.share_caught
        spread = np.sqrt(rows[places] * (members.count - rows[places]))
        lowest = [conditions[k] for k in places[np.argsort(excess / spread, kind="stable")[:MOST_PAIRED]]]
        paired = [(a, b) for a, b in combinations(lowest, 2) if a.bands.column != b.bands.column]
        candidates += _significant(members, paired, pairs)
    return BlindSpots(singles + pairs, _worst_spots(held_out, candidates))


def _counts(members: ClassRows, conditions: Sequence[Condition]) -> np.ndarray:
    """Return how many of the class's rows meet each condition, and how many of those were caught.

    The shape is (2, n_conditions).
    """
    counts = np.zeros((2, len(conditions)))
    by_part: dict[str, np.ndarray] = {}
    for k, condition in enumerate(conditions):
        parts = condition.bands
        if parts.column not in by_part:
            codes = parts.codes[members.places]
            totals = [np.bincount(codes, each, len(parts.labels)) for each in (None, members.is_caught)]
            by_part[parts.column] = np.array(totals)
        counts[:, k] = by_part[parts.column] @ condition.holds_for(np.arange(len(parts.labels)))
    return counts


def _is_large(rows: np.ndarray, count: int) -> np.ndarray:
    return _is_pairable(rows, count) & (rows <= MOST_SHARE * count)


def _is_pairable(rows: np.ndarray, count: int) -> np.ndarray:
    return (rows >= max(FEWEST_ROWS, LEAST_SHARE * count)) & (rows < count)


def _significant(members: ClassRows, rules: Sequence[Rule], tests: int) -> Iterator[_Candidate]:
    """Yield the rules under which recall is far lower, beyond what chance gives in so many tests."""
    caught_weight = members.weight * members.is_caught
    for rule in rules:
        inside = np.logical_and.reduce([each.holds_for(each.bands.codes[members.places]) for each in rule])
        if not _is_large(inside.sum(), members.count):
            continue
        recall_inside, recall_outside = (
            caught_weight[side].sum() / members.weight[side].sum() for side in (inside, ~inside)
        )
        if recall_inside > HIGHEST_RATIO * recall_outside:
            continue
        log_p = fisher_log_p(members.is_caught, inside)
        # Rao and Scott's correction: rows that are caught or missed together count as fewer.
        log_p /= members.design_effect(inside - inside.mean())
        # Single conditions and pairs each get half of the false alarms.
        p_value = 2 * tests * float(np.exp(log_p))
        if p_value < FALSE_ALARM_RATE:
            yield _Candidate(rule, members, inside, p_value, members.recall(inside), members.recall(~inside))


def fisher_log_p(is_caught: np.ndarray, inside: np.ndarray) -> float:
    """Return the log p-value of Fisher's one-sided exact test that fewer rows are caught inside the slice.

    Both arguments are masks over the rows of one class.
    """

    def log_choose(n: int, k: np.ndarray | int) -> np.ndarray:
        return np.asarray(-np.log1p(n) - betaln(n - k + 1, k + 1))

    count = len(inside)
    rows = int(inside.sum())
    caught = int(is_caught.sum())
    as_few = np.arange(max(rows + caught - count, 0), is_caught[inside].sum() + 1)
    ways = log_choose(caught, as_few) + log_choose(count - caught, rows - as_few)
    return float(logsumexp(ways) - log_choose(count, rows))


def _worst_spots(held_out: HeldOut, candidates: Sequence[_Candidate]) -> tuple[BlindSpot, ...]:
    """Return up to MOST_SPOTS distinct blind spots, the lowest upper limit of recall first."""
    spots: list[BlindSpot] = []
    is_listed = np.zeros(held_out.count, dtype=bool)
    for candidate in sorted(candidates, key=lambda each: each.recall.high):
        members = candidate.members
        missed = members.places[candidate.inside & ~members.is_caught]
        columns = {each.bands.column for each in candidate.rule}
        is_repeat = any(spot.label == members.label and {*spot.columns} == columns for spot in spots)
        if is_repeat or is_listed[missed].mean() >= REPEATS:
            continue
        is_listed[missed] = True
        spots.append(_as_blind_spot(held_out, candidate))
        if len(spots) == MOST_SPOTS:
            break
    return tuple(spots)


def _as_blind_spot(held_out: HeldOut, candidate: _Candidate) -> BlindSpot:
    inside = np.logical_and.reduce([each.holds for each in candidate.rule])
    weight = held_out.weight[inside]
    k = candidate.members.code
    return BlindSpot(
        rule=" and ".join(each.rule for each in candidate.rule),
        columns=tuple(each.bands.column for each in candidate.rule),
        label=candidate.members.label,
        rows=int(inside.sum()),
        p_value=candidate.p_value,
        recall=candidate.recall,
        rest=candidate.rest,
        actual=float(np.average(held_out.targets.y[inside] == k, weights=weight)),
        expected=float(np.average(held_out.output[inside, k], weights=weight)),
    )
