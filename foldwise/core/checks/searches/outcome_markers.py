"""Blanks and values that occur with one outcome only, which is how a leak often looks."""

from collections.abc import Collection, Iterator

import numpy as np

from foldwise.core.data.features import factorize, spelling
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.wording import column_amounts, counted, listing

NEARLY_ALL = 0.9
FEWEST_IN_A_CLASS = 30
LEAST_SHARE_MARKED = 0.25
MOST_STRAYS = 0.02  # As a share of the marked rows.


def outcomes_of(evidence: Evidence) -> tuple[np.ndarray, list[str]]:
    """Return the code of each sampled row's outcome, and the words for each code.

    A numeric target counts as two outcomes: its lowest value, such as zero, and any above.
    """
    y = evidence.sampled_rows.y
    classes = evidence.model.features.classes
    if classes:
        return y, [repr(label) for label in classes]
    return (y > y.min()).astype(np.intp), [f"{y.min():g}", f"above {y.min():g}"]


def suspect_outcomes(outcome: np.ndarray, count: int) -> list[int]:
    """Return the outcomes whose marks are suspect: the positive one of two, and any but the commonest.

    A value that guarantees the usual outcome is common in honest data: nobody leaves a fixed contract.
    """
    commonest = np.bincount(outcome).argmax()
    return [k for k in range(count) if k != commonest or (count == 2 and k == 1)]


def set_after_the_outcome(evidence: Evidence, names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield each of these features that keeps one value until an outcome occurs, and a clause that says so.

    A closing bill is 0, "no" or blank for all who stayed, and something else for many who left.
    """
    outcome, labels = outcomes_of(evidence)
    events = suspect_outcomes(outcome, len(labels))
    for name in evidence.model.features.columns:
        if name not in names:
            continue
        codes, values = factorize(evidence.sample.frame[name])
        for k in events:
            own = codes[outcome == k]
            others = codes[outcome != k]
            if min(len(own), len(others)) < FEWEST_IN_A_CLASS:
                continue
            usual = np.bincount(others).argmax()
            marked = int(np.sum(own != usual))
            strays = int(np.sum(others != usual))
            share = marked / len(own)
            is_pure = strays <= MOST_STRAYS * min(marked, len(others))
            chance = (1 - share) ** len(others)
            if is_pure and share >= LEAST_SHARE_MARKED and chance < 1e-9:
                state = f"other than {values[usual]!r}" if values[usual] else "not blank"
                when = f"{evidence.experiment.target} is {labels[k]}"
                rest = counted(strays, "other row") if strays else "no other row"
                yield name, f"{name} is {state} in {share:.0%} of the rows where {when}, and in {rest}"
                break


def marker_blanks(evidence: Evidence) -> Iterator[tuple[str, str]]:
    """Yield each feature that is filled, blank or a code only in rows with one outcome, with a clause."""
    features = evidence.model.features
    outcome, labels = outcomes_of(evidence)
    sizes = np.bincount(outcome)
    for name in dict.fromkeys([*evidence.data.blanks, *features.missing_codes]):
        cells = evidence.sample.frame[name]
        codes = features.missing_codes.get(name, ())
        states = {"blank": cells.isna(), **{spelling(code): cells == code for code in codes}}
        states["filled in"] = cells.notna() & ~cells.isin(codes)
        for state, is_in_state in states.items():
            flagged = outcome[is_in_state.to_numpy()]
            if not len(flagged) or np.ptp(flagged):
                continue
            share = len(flagged) / sizes[flagged[0]]
            chance = (sizes[flagged[0]] / len(outcome)) ** len(flagged)
            if share >= 0.25 and chance < 1e-12:
                when = f"{features.target} is {labels[flagged[0]]}"
                yield name, f"{name} is {state} only when {when}, in {share:.0%} of those rows"
                break


def marker_values(evidence: Evidence) -> Iterator[tuple[str, str]]:
    """Yield each feature with values that hold nearly all of one of two classes and none of the other.

    Each name comes with a clause that says so.
    """
    rows = evidence.sampled_rows
    features = evidence.model.features
    if len(features.classes) != 2 or np.bincount(rows.y, minlength=2).min() < FEWEST_IN_A_CLASS:
        return
    for k, label in enumerate(features.classes):
        own = rows[rows.y == k]
        others = rows[rows.y != k]
        found = {}
        low = np.fmin.reduce(others.numbers)
        high = np.fmax.reduce(others.numbers)
        shares = np.array([(own.numbers > high).mean(axis=0), (own.numbers < low).mean(axis=0)])
        for side, j in zip(*np.nonzero(shares >= NEARLY_ALL), strict=True):
            lowest, highest = column_amounts(low[j], high[j])
            where = f"below {lowest}" if side else f"above {highest}"
            found[features.numbers[j]] = where, shares[side, j]
        for j, (name, levels) in enumerate(features.levels.items()):
            # Levels that are too rare to turn up in the other class say nothing.
            own_counts, other_counts = (
                np.bincount(each.codes[:, j], minlength=len(levels)) for each in (own, others)
            )
            exclusive = np.flatnonzero((other_counts == 0) & (own_counts * len(others) > 5 * len(own)))
            share = own_counts[exclusive].sum() / len(own)
            if share >= NEARLY_ALL:
                named = listing([repr(levels[code] or "blank") for code in exclusive], 3)
                found[name] = ("one of " if len(exclusive) > 1 else "") + named, share
        for name, (where, share) in found.items():
            when = f"{features.target} is {label!r}"
            yield name, f"{name} is {where} in {share:.0%} of the rows where {when}, and in no other row"
