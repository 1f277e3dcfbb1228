"""How the table of a model of plain rows differs from the one that the champion was trained on."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from foldwise.core.evidence.champion_comparison import Change, Drift, MatchCounts, Shift
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import Limits
from foldwise.core.monitoring.distributions.shifts import NOTABLE, compare
from foldwise.core.monitoring.drift.centuries import corrected_centuries, slipped_centuries
from foldwise.core.monitoring.drift.columns import (
    column_changes,
    features_and_target,
    is_emptied,
    new_levels_change,
)
from foldwise.core.monitoring.drift.damaged_columns import damaged_columns
from foldwise.core.monitoring.drift.meaning import changes_of_meaning
from foldwise.core.monitoring.drift.reread_columns import columns_parsed_differently
from foldwise.core.monitoring.drift.staleness import staleness
from foldwise.core.monitoring.drift.thresholds import BROKEN_ROWS, FEWER_ROWS
from foldwise.core.monitoring.versions.event_features import grow_with_time, reselected_features
from foldwise.core.monitoring.versions.matching import MatchedRows, as_labels, match_rows
from foldwise.core.table import ROUNDING, Table


def table_drift(
    old: Evidence,
    new: Evidence,
    old_table: Table | None = None,
    new_table: Table | None = None,
    leaks: Collection[str] = (),
) -> Drift:
    """Return how the candidate's table differs from the champion's.

    `old_table` is the champion's table, if it is still stored, and `new_table` is the candidate's. `leaks`
    are the columns that the champion's `leakage` check named.
    """
    reread = columns_parsed_differently(old, new)
    changes = list(_row_count_changes(old, new, same_target=new.experiment.target not in reread))
    # A column that has come into use is news, whatever the reason.
    excused = (reread.keys() & features_and_target(old).keys()) | _kept_by_only_one(old, new)
    changes += [change for change in column_changes(old, new) if change.column not in excused]
    changes += slipped_centuries(old, new)

    reported = {*reread, *(change.column for change in changes)}
    offered_before = {*features_and_target(old), *old.selectable}
    intact = [name for name in features_and_target(new) if name in offered_before and name not in reported]
    changes += filter(None, (new_levels_change(name, old, new) for name in intact))
    stale = staleness(old, new, new_table)
    if stale and stale.column not in corrected_centuries(old, new):
        changes.append(stale)
    changes += filter(None, [_other_positive_class(old, new)])

    comparable = [name for name in _in_the_same_role(old, new) if name not in reread]
    matched = match_rows(old, new, old_table)
    changes = [*changes_of_meaning(old, new, matched, comparable), *changes]
    # A fault that has been found says more about the cause than the accuracy that it costs.
    if not any(change.broken for change in changes):
        changes = [*damaged_columns(old, new, matched, old_table, reread=reread, leaks=leaks), *changes]
    weight_and_exposure = [name for name in comparable if new.data.roles[name].name in ("weight", "exposure")]
    return Drift(
        changes=tuple(changes),
        shifts=_shifts(old, new, [*intact, *weight_and_exposure]),
        reread=tuple(Change(name, f"{name} {clause}") for name, clause in reread.items()),
        match_counts=_match_counts(new, matched, comparable),
    )


def _shifts(old: Evidence, new: Evidence, names: Sequence[str]) -> tuple[Shift, ...]:
    """Return those of these columns whose distribution has moved by more than the lower limit of `drift`."""
    limits = new.experiment.thresholds.get("drift", Limits())
    warn_at = NOTABLE if limits.warn is None else limits.warn
    fail_at = 1 if limits.fail is None else limits.fail
    growing = {new.experiment.time, *grow_with_time(new.data.profile)}
    steady = [name for name in names if name not in growing]
    least = min(warn_at, fail_at)
    if all(each.cases or not each.experiment.weight for each in (old, new)):
        old = old.by_case
        new = new.by_case
    return tuple(compare(old.sample.frame, new.sample.frame, steady, new.model.encoding, least))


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
        if not is_emptied(before[name], now[name], old, new)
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
