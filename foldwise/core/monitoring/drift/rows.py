"""How a candidate's table differs from the one that the champion was trained on."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from foldwise.core.data.column_uses import MOST_LEVELS
from foldwise.core.data.features import BLANK, codes_among
from foldwise.core.data.roles import Role
from foldwise.core.evidence.champion_comparison import Change, Drift, MatchCounts
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import Limits
from foldwise.core.monitoring.distributions.shifts import NOTABLE, compare
from foldwise.core.monitoring.drift.centuries import NOW_CORRECTED, corrected_centuries, slipped_centuries
from foldwise.core.monitoring.drift.staleness import staleness
from foldwise.core.monitoring.drift.swapped_columns import swapped_columns
from foldwise.core.monitoring.inversions.matched_rows import inversions
from foldwise.core.monitoring.inversions.new_rows import inverted_labels
from foldwise.core.monitoring.units.jumps import unit_changes
from foldwise.core.monitoring.units.new_rows_converted import converted_in_new_rows
from foldwise.core.monitoring.units.new_rows_rescaled import rescaled_in_new_rows
from foldwise.core.monitoring.versions.event_features import grow_with_time, reselected_features
from foldwise.core.monitoring.versions.matching import MatchedRows, as_labels, match_rows
from foldwise.core.monitoring.versions.new_rows import ChampionScorer, groups_of_new_rows
from foldwise.core.table import ROUNDING, Column, Table, unit_key
from foldwise.core.wording import listing, plural

FEWER_ROWS = 0.9
BROKEN_ROWS = 0.5
MOSTLY_BLANK = 0.5
# A column that was 48% blank and is 52% blank has not broken.
SUDDEN_RISE = 0.25
KIND_WORDS = {"numeric": "numbers", "category": "categories", "text": "free text", "date": "dates"}
# How words look that could be read as this kind: `12 kg`, `EUR 5`, `Jan 2024`.
WRITTEN_AS = {"numeric": r"^\W*(?:[A-Z]{3}\W*)?\d|^MonthDayNano", "date": r"\d"}
NEARLY_ALL = 0.9


def measure(
    old: Evidence, new: Evidence, old_table: Table | None = None, new_table: Table | None = None
) -> Drift:
    """Return how the candidate's table differs from the champion's.

    `old_table` is the champion's table, if it is still stored, and `new_table` is the candidate's.
    """
    reread = {
        name: Change(name, f"{name} {how}") for name, how in columns_parsed_differently(old, new).items()
    }
    changes = list(_row_count_changes(old, new, same_target=new.experiment.target not in reread))
    # A column that has come into use is news, whatever the reason.
    excused = (reread.keys() & _features_and_target(old).keys()) | _kept_by_only_one(old, new)
    changes += [change for change in _column_changes(old, new) if change.column not in excused]
    changes += slipped_centuries(old, new)
    settled = {*reread, *(change.column for change in changes)}
    offered_before = {*_features_and_target(old), *old.selectable}
    shared = [name for name in _features_and_target(new) if name in offered_before and name not in settled]
    changes += filter(None, (_new_levels(name, old, new) for name in shared))
    stale = staleness(old, new, new_table)
    if stale and stale.column not in corrected_centuries(old, new):
        changes.append(stale)
    changes += filter(None, [_other_positive_class(old, new)])

    comparable = [name for name in _in_the_same_role(old, new) if name not in reread]
    matched = match_rows(old, new, old_table)
    changes = [*_changes_of_meaning(old, new, matched, comparable), *changes]

    limits = new.experiment.thresholds.get("drift", Limits())
    least = min(NOTABLE if limits.warn is None else limits.warn, 1 if limits.fail is None else limits.fail)
    sizes = [name for name in comparable if new.data.roles[name].name in ("weight", "exposure")]
    growing = {new.experiment.time, *grow_with_time(new.data.profile)}
    moving = [name for name in (*shared, *sizes) if name not in growing]
    shifts = compare(old.sample.frame, new.sample.frame, moving, new.model.encoding, least)
    counts = _match_counts(new, matched, comparable)
    return Drift(tuple(changes), tuple(shifts), tuple(reread.values()), match_counts=counts)


def _match_counts(new: Evidence, matched: MatchedRows, comparable: Sequence[str]) -> MatchCounts:
    """Return how many rows were matched, and in how many of those the target has changed."""
    target = new.experiment.target
    relabelled = None
    if target in comparable:
        before, now = matched.values(str(target))
        if before.dtype.kind == "f":
            is_same = np.isclose(before, now, rtol=ROUNDING, atol=0)
        else:
            is_same = as_labels(before) == as_labels(now)
        relabelled = int(np.sum(~is_same))
    return MatchCounts(len(matched.now), len(new.sample.frame) - len(matched.now), relabelled)


def _kept_by_only_one(old: Evidence, new: Evidence) -> set[str]:
    """Return the features from keyed tables that only one of the models kept, by its own choice."""
    kept_by_one = {*old.model.features.columns} ^ {*new.model.features.columns}
    # One that has turned blank is passed over by the candidate, which must not hide a broken export.
    before = old.data.profile.by_name
    now = new.data.profile.by_name
    offered_to_both = {
        name
        for name in {*old.selectable} & {*new.selectable}
        if not _is_emptied(before[name], now[name], old, new)
    }
    return kept_by_one & (offered_to_both | reselected_features(old, new))


def _in_the_same_role(old: Evidence, new: Evidence) -> list[str]:
    """Return the columns that both models learn from in the same way, the target first."""
    before = old.data.profile.by_name
    names = [
        column.name
        for column in new.data.profile.columns
        if new.data.roles[column.name].name in ("target", "feature", "weight", "exposure")
        and old.data.roles.get(column.name) == new.data.roles[column.name]
        and before[column.name].kind == column.kind
        and column.name != new.experiment.time
        and (column.name != new.experiment.target or old.task is new.task)
    ]
    return sorted(names, key=lambda name: name != new.experiment.target)


def _changes_of_meaning(
    old: Evidence, new: Evidence, matched: MatchedRows, names: Sequence[str]
) -> list[Change]:
    """Return the columns that look sound by themselves, but come swapped, inverted or in another unit."""
    swapped = swapped_columns(old, new, matched, names)
    misplaced = {change.column for change in swapped}
    names = [name for name in names if name not in misplaced]
    inverted = list(inversions(old, new, matched, names))
    skipped = {change.column for change in inverted}
    if new.task.has_classes:
        skipped.add(new.experiment.target)
    columns = new.data.profile.by_name
    skipped.update(new.model.features.levels)  # A numeric code has no unit.
    numbers = [name for name in names if columns[name].kind == "numeric" and name not in skipped]
    changes = [*swapped, *inverted, *unit_changes(old, new, matched, numbers)]
    if any(change.broken for change in changes):
        return changes
    if corrected_centuries(old, new):
        return changes  # The champion learned from wrong dates, so it errs on the right ones.
    return [*changes, *_faults_in_new_rows(ChampionScorer(old, new), matched, numbers)]


def _faults_in_new_rows(
    champion: ChampionScorer, matched: MatchedRows, numbers: Sequence[str]
) -> list[Change]:
    """Return the faults that the champion's errors show, chiefly in the rows that it never saw."""
    if not champion.is_applicable:
        return []
    new = champion.new
    groups = list(groups_of_new_rows(champion.old, new, matched))
    mislabelled = None
    if champion.old.task.has_classes and new.task.has_classes:
        mislabelled = inverted_labels(champion, groups, matched)
    if mislabelled and mislabelled.broken:
        return [mislabelled]

    growing = grow_with_time(new.data.profile)
    names = [name for name in numbers if new.data.roles[name].name != "weight" and name not in growing]
    amounts = [name for name in names if name != new.experiment.exposure]
    for rows in groups:
        converted = converted_in_new_rows(champion, rows, amounts)
        if converted:
            return converted
    rescaled = (rescaled_in_new_rows(champion, rows, names) for rows in groups)
    return list(filter(None, [mislabelled, next(filter(None, rescaled), None)]))


def _other_positive_class(old: Evidence, new: Evidence) -> Change | None:
    """Return a Change if `probability` is now that of the other class."""
    before = old.model.features
    now = new.model.features
    if before.target != now.target or len(now.classes) != 2 or now.classes != before.classes[::-1]:
        return None
    text = f"the positive class is {now.classes[1]!r}, and was {before.classes[1]!r}"
    if new.experiment.positive is not None:
        return Change(now.target, text)
    return Change(now.target, f"{text}, so `probability` is reversed unless `positive` names it", broken=True)


def columns_parsed_differently(old: Evidence, new: Evidence) -> dict[str, str]:
    """Return the columns in use that newer parsing rules read differently, with a clause that says how."""
    found = dict.fromkeys(corrected_centuries(old, new), NOW_CORRECTED)
    if old.data.profile.reader >= new.data.profile.reader:
        return found
    columns = old.data.profile.by_name
    used_before = _features_and_target(old)
    used_now = _features_and_target(new)
    for now in new.data.profile.columns:
        name = now.name
        before = columns.get(now.name)
        if (
            not before
            or (name not in used_before and name not in used_now)
            or _is_emptied(before, now, old, new)
        ):
            continue
        kept = sorted({*now.level_words} & {*before.blank_words})
        if before.kind in ("category", "text") and _were_variants(name, old):
            found[name] = "is now read as its values, not as bytes"
        elif old.data.profile.reader > 1:
            continue  # Only the first rules differ in the ways below.
        elif before.kind != now.kind and name not in used_before:
            found[name] = f"is now read as {KIND_WORDS[now.kind]}, and so is used"
        elif before.kind != now.kind and _is_reread(before, now, old):
            found[name] = f"is now read as {KIND_WORDS[now.kind]}"
        elif (
            name not in used_now
            and (now.counter or now.only_rounding)
            and not _is_left_out(name, used_before[name], new)
        ):
            found[name] = f"is now set aside ({new.data.roles[name].reason})"
        elif kept:
            found[name] = f"now keeps {listing(list(map(repr, kept)))} as a level"
        elif (
            name in used_before
            and before.kind != "numeric"
            and old.sample.frame[name].isin(now.blank_words).any()
        ):
            found[name] = "now has blanks where it had a level such as 'NA'"
    return found


def _were_variants(name: str, old: Evidence) -> bool:
    """Return whether the champion read this column's Variant values as their raw bytes."""
    cells = old.sample.frame[name].dropna() if name in old.sample.frame else []
    return len(cells) > 0 and all(cell.startswith('{"metadata": "b\'') for cell in cells)


def _features_and_target(evidence: Evidence) -> dict[str, str]:
    """Return the name of the role of each feature and of the target."""
    return {
        name: role.name for name, role in evidence.data.roles.items() if role.name in ("feature", "target")
    }


def _row_count_changes(old: Evidence, new: Evidence, same_target: bool) -> Iterator[Change]:
    """Yield a Change if the table has markedly fewer rows, or usable rows, than the champion's."""
    same_query = not old.experiment.differing(new.experiment, ("definition", "test"))

    counts = [("rows", old.data.profile.n_rows, new.data.profile.n_rows)]
    if same_target and not old.experiment.differing(new.experiment, ("target", "missing", "time")):
        counts.append(("usable rows", old.data.rows_used, new.data.rows_used))
    noun, before, now = min(counts, key=lambda count: count[2] / count[1])
    if now < FEWER_ROWS * before:
        text = f"there are {now:,} {noun}, down from {before:,}"
        if not same_query:
            changed_key = "query" if old.experiment.test == new.experiment.test else "test"
            text += f" under the champion's `{changed_key}`"
        yield Change(None, text, broken=now < BROKEN_ROWS * before and same_query)


def _column_changes(old: Evidence, new: Evidence) -> Iterator[Change]:
    """Yield a Change for each feature or target that is gone, altered, new or newly in use."""
    before = old.data.profile.by_name
    now = new.data.profile.by_name
    used_before = _features_and_target(old)
    used_now = _features_and_target(new)
    for name in used_before:
        if _is_left_out(name, used_before[name], new):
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


def _role_in_words(role: Role) -> str:
    """Return the part that a column plays, as words that follow "is"."""
    if role.name == "feature":
        return "a feature"
    return f"set aside ({role.reason})" if role.reason else f"the {role.name}"


def _is_left_out(name: str, role: str, new: Evidence) -> bool:
    """Return whether the new experiment itself takes a column out of the `role` it had in the champion."""
    experiment = new.experiment
    if name == experiment.target or name in experiment.features:
        return False
    named = (*experiment.exclude, *experiment.protected, *experiment.id, experiment.group, experiment.time)
    is_protected = new.data.roles.get(name, Role("feature")).is_protected
    return role == "target" or name in named or is_protected or bool(experiment.features)


def _is_emptied(before: Column, now: Column, old: Evidence, new: Evidence) -> bool:
    """Return whether the column is now mostly blank, after a sudden rise in its share of blanks."""
    was = before.missing / old.data.profile.n_rows
    blank = now.missing / new.data.profile.n_rows
    if now.blank_words and before.kind in ("category", "text") and now.name in old.sample.frame:
        was += old.sample.frame[now.name].isin(now.blank_words).mean()
    emptied = blank - was >= SUDDEN_RISE or (blank == 1 and (1 - was) * new.data.profile.n_rows >= 10)
    return blank > MOSTLY_BLANK and emptied


def _column_change(before: Column, now: Column, old: Evidence, new: Evidence) -> Change | None:
    """Return a Change if the column has turned blank, has another unit or kind, or is now set aside."""
    name = now.name
    was = before.missing / old.data.profile.n_rows
    blank = now.missing / new.data.profile.n_rows
    if _is_emptied(before, now, old, new):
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
        mild = asked or {before.kind, now.kind} == {"category", "text"} or _is_reread(before, now, old)
        return Change(
            name, f"{name} holds {KIND_WORDS[now.kind]}, and held {KIND_WORDS[before.kind]}", not mild
        )
    if new.data.roles[name].name not in ("feature", "target"):
        return Change(name, f"{name} was a feature, and is now set aside ({new.data.roles[name].reason})")
    return None


def _is_reread(before: Column, now: Column, old: Evidence) -> bool:
    """Return whether the cells may be unchanged, and only read as another kind by this release."""
    if before.kind in ("category", "text"):
        cells = old.sample.frame[now.name].dropna()
        return now.kind in WRITTEN_AS and cells.str.contains(WRITTEN_AS[now.kind]).mean() >= NEARLY_ALL
    if before.kind == "numeric" and now.kind == "date":
        return before.whole  # Such as 20240131.
    return before.kind == "numeric" and now.codes


def _new_levels(name: str, old: Evidence, new: Evidence) -> Change | None:
    """Return a Change if a category or the target has new levels, in more rows than chance explains."""

    def levels(evidence: Evidence) -> tuple[str, ...]:
        features = evidence.model.features
        return features.classes if name == features.target else features.levels.get(name, ())

    known = {*levels(old), BLANK}
    unseen = [level for level in levels(new) if level not in known]
    # A code always brings some new levels, so it is their share of the rows that is watched, as a shift.
    if not unseen or not 0 < len(levels(old)) <= MOST_LEVELS or name in new.model.features.words:
        return None
    # The share of levels seen once estimates the chance that the next row brings a new one (Good-Turing).
    expected = (old.sample.frame[name].value_counts() == 1).sum() / len(old.sample.frame)
    if expected and np.mean(codes_among(new.sample.frame[name], pd.Index(unseen)) >= 0) <= 3 * expected:
        return None
    noun = plural("level", len(unseen))
    return Change(name, f"{name} has the new {noun} {listing(list(map(repr, unseen)), 3)}")
