"""Finds the columns that are gone, new or emptied, or that have another kind, role or set of levels."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from foldwise.core.data.column_uses import MOST_LEVELS
from foldwise.core.data.features import BLANK, codes_among
from foldwise.core.data.roles import Role
from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.distributions.expected_levels import chance_of_a_new_level
from foldwise.core.monitoring.distributions.shifts import compare
from foldwise.core.monitoring.drift.thresholds import MOSTLY_BLANK, SUDDEN_RISE
from foldwise.core.table import Column, unit_key
from foldwise.core.wording import listing, plural

KIND_WORDS = {"numeric": "numbers", "category": "categories", "text": "free text", "date": "dates"}
# How words look that could be read as this kind: `12 kg`, `EUR 5`, `Jan 2024`.
WRITTEN_AS = {"numeric": r"^\W*(?:[A-Z]{3}\W*)?\d|^MonthDayNano", "date": r"\d"}
NEARLY_ALL = 0.9
TIMES_EXPECTED = 3  # New levels count if their rows are this many times as common as chance would make them.


def features_and_target(evidence: Evidence) -> dict[str, str]:
    """Return the name of the role of each feature and of the target."""
    return {
        name: role.name for name, role in evidence.data.roles.items() if role.name in ("feature", "target")
    }


def column_changes(old: Evidence, new: Evidence) -> Iterator[Change]:
    """Yield a Change for each feature or target that is gone, altered, new or newly in use."""
    before = old.data.profile.by_name
    now = new.data.profile.by_name
    used_before = features_and_target(old)
    used_now = features_and_target(new)
    for name in used_before:
        if is_left_out(name, used_before[name], new):
            continue
        if name not in now:
            asked = old.experiment.definition != new.experiment.definition
            yield Change(name, f"{name} is gone from the {'query' if asked else 'source'}", broken=not asked)
        else:
            yield from filter(None, [_column_change(before[name], now[name], old, new)])
    for name, role in used_now.items():
        if name not in before:
            yield Change(name, f"{name} is new, and is used as {'a' if role == 'feature' else 'the'} {role}")
        elif name not in used_before:
            yield Change(
                name,
                f"{name} is now {_role_in_words(new.data.roles[name])}, "
                f"and was {_role_in_words(old.data.roles[name])}",
            )


def _column_change(before: Column, now: Column, old: Evidence, new: Evidence) -> Change | None:
    """Return a Change if the column has turned blank, has another unit or kind, or is now set aside."""
    name = now.name
    was = before.missing / old.data.profile.n_rows
    blank = now.missing / new.data.profile.n_rows
    if is_emptied(before, now, old, new):
        return Change(name, f"{name} is blank in {blank:.0%} of the rows, up from {was:.0%}", broken=True)
    if before.unit and now.unit and unit_key(before.unit) != unit_key(now.unit):
        text = f"{name} is in {now.unit!r}, and was in {before.unit!r}"
        # A feature whose numbers are as they were has only had its unit spelt anew.
        has_moved = bool(compare(old.sample.frame, new.sample.frame, [name], new.model.encoding, least=0))
        return Change(name, text, broken=has_moved or name == new.experiment.target)
    if before.kind != now.kind and blank < 1:
        asked = old.experiment.kinds != new.experiment.kinds and new.experiment.kinds.get(name) == now.kind
        asked |= name in old.experiment.kinds and name not in new.experiment.kinds
        # Whether words are categories or free text is a matter of degree.
        mild = asked or {before.kind, now.kind} == {"category", "text"} or may_be_reread(before, now, old)
        text = f"{name} holds {KIND_WORDS[now.kind]}, and held {KIND_WORDS[before.kind]}"
        return Change(name, text, broken=not mild)
    if new.data.roles[name].name not in ("feature", "target"):
        return Change(name, f"{name} was a feature, and is now set aside ({new.data.roles[name].reason})")
    return None


def _role_in_words(role: Role) -> str:
    """Return the part that a column plays, as words that follow "is"."""
    if role.name == "feature":
        return "a feature"
    return f"set aside ({role.reason})" if role.reason else f"the {role.name}"


def is_left_out(name: str, role: str, new: Evidence) -> bool:
    """Return whether the new experiment itself takes a column out of the `role` it had in the champion."""
    experiment = new.experiment
    if name == experiment.target or name in experiment.features:
        return False
    named = (*experiment.exclude, *experiment.protected, *experiment.id, experiment.group, experiment.time)
    is_protected = new.data.roles.get(name, Role("feature")).is_protected
    return role == "target" or name in named or is_protected or bool(experiment.features)


def is_emptied(before: Column, now: Column, old: Evidence, new: Evidence) -> bool:
    """Return whether the column is now mostly blank, after a sudden rise in its share of blanks."""
    was = before.missing / old.data.profile.n_rows
    blank = now.missing / new.data.profile.n_rows
    if now.blank_words and before.kind in ("category", "text") and now.name in old.sample.frame:
        was += old.sample.frame[now.name].isin(now.blank_words).mean()
    emptied = blank - was >= SUDDEN_RISE or (blank == 1 and (1 - was) * new.data.profile.n_rows >= 10)
    return blank > MOSTLY_BLANK and emptied


def may_be_reread(before: Column, now: Column, old: Evidence) -> bool:
    """Return whether the cells may be unchanged, and only read as another kind by this release."""
    if before.kind in ("category", "text"):
        cells = old.sample.frame[now.name].dropna()
        return now.kind in WRITTEN_AS and cells.str.contains(WRITTEN_AS[now.kind]).mean() >= NEARLY_ALL
    if before.kind == "numeric" and now.kind == "date":
        return before.whole  # Such as 20240131.
    return before.kind == "numeric" and now.codes


def new_levels_change(name: str, old: Evidence, new: Evidence) -> Change | None:
    """Return a Change if a category or the target has new levels, in more rows than chance explains."""

    def levels(evidence: Evidence) -> tuple[str, ...]:
        features = evidence.model.features
        return features.classes if name == features.target else features.levels.get(name, ())

    known = {*levels(old), BLANK}
    unseen = [level for level in levels(new) if level not in known]
    # A code always brings some new levels, so it is their share of the rows that is watched, as a shift.
    if not unseen or not 0 < len(levels(old)) <= MOST_LEVELS or name in new.model.features.words:
        return None
    expected = chance_of_a_new_level(old.sample.frame[name])
    if (
        expected
        and np.mean(codes_among(new.sample.frame[name], pd.Index(unseen)) >= 0) <= TIMES_EXPECTED * expected
    ):
        return None
    noun = plural("level", len(unseen))
    return Change(name, f"{name} has the new {noun} {listing(list(map(repr, unseen)), 3)}")
