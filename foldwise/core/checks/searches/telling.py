"""Blanks and values that occur with one outcome only, which is how a leak often looks."""

from collections.abc import Iterator

import numpy as np

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.wording import amount, listing

NEARLY_ALL = 0.9
FEWEST_IN_A_CLASS = 30


def telling_blanks(evidence: Evidence) -> Iterator[tuple[str, str]]:
    """Each feature that is filled, or blank, only in rows with one outcome, and a clause that says so."""
    rows, features = evidence.sampled_rows, evidence.model.features
    # A numeric target counts as two outcomes: its lowest value, such as zero, and any above.
    outcome = rows.y if features.classes else (rows.y > rows.y.min()).astype(np.intp)
    labels = [repr(label) for label in features.classes] or [
        f"{word}{rows.y.min():g}" for word in ("", "above ")
    ]
    sizes = np.bincount(outcome)
    for name in evidence.blanks:
        blank = evidence.sample.frame[name].isna().to_numpy()
        for state, flagged in (("blank", outcome[blank]), ("filled", outcome[~blank])):
            if not len(flagged) or np.ptp(flagged):
                continue
            share = len(flagged) / sizes[flagged[0]]
            chance = (sizes[flagged[0]] / len(outcome)) ** len(flagged)
            if share >= 0.25 and chance < 1e-12:
                when = f"{features.target} is {labels[flagged[0]]}"
                yield name, f"{name} is {state} only when {when}, in {share:.0%} of those rows"
                break


def telling_values(evidence: Evidence) -> Iterator[tuple[str, str]]:
    """Each feature with values that hold nearly all of one of two classes and none of the other."""
    rows, features = evidence.sampled_rows, evidence.model.features
    if len(features.classes) != 2 or np.bincount(rows.y, minlength=2).min() < FEWEST_IN_A_CLASS:
        return
    for k, label in enumerate(features.classes):
        own, others, found = rows[rows.y == k], rows[rows.y != k], {}
        low, high = np.fmin.reduce(others.numbers), np.fmax.reduce(others.numbers)
        shares = np.array([(own.numbers > high).mean(axis=0), (own.numbers < low).mean(axis=0)])
        for side, j in zip(*np.nonzero(shares >= NEARLY_ALL), strict=True):
            where = f"below {amount(low[j])}" if side else f"above {amount(high[j])}"
            found[features.numbers[j]] = where, shares[side, j]
        for j, (name, levels) in enumerate(features.levels.items()):
            # Levels that are too rare to turn up in the other class say nothing.
            ours, theirs = (np.bincount(each.codes[:, j], minlength=len(levels)) for each in (own, others))
            only = np.flatnonzero((theirs == 0) & (ours * len(others) > 5 * len(own)))
            if (share := ours[only].sum() / len(own)) >= NEARLY_ALL:
                named = listing([repr(levels[code] or "blank") for code in only], 3)
                found[name] = "one of " * (len(only) > 1) + named, share
        for name, (where, share) in found.items():
            when = f"{features.target} is {label!r}"
            yield name, f"{name} is {where} in {share:.0%} of the rows where {when}, and in no other"
