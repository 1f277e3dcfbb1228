"""Finds the columns that one version's source exports in another unit or coding than the other's."""

from foldwise.core.data.roles import name_key
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.drift.swapped_columns import swapped_columns
from foldwise.core.monitoring.inversions.matched_rows import inversions
from foldwise.core.monitoring.units.changes import unit_changes
from foldwise.core.monitoring.units.matched_rows import exact_conversion
from foldwise.core.monitoring.versions.matching import FEWEST_MATCHES, MatchedRows, match_rows, shared_columns
from foldwise.core.monitoring.versions.pair import VersionPair


def pair_to_diff(before: Evidence, after: Evidence) -> VersionPair:
    """Return the two versions, with the features that `drift` finds converted, swapped or inverted.

    A category whose levels were renamed counts too, since each version would take the other's for new ones.
    """
    pair = VersionPair(before, after)
    is_same_table = before.data.profile.fingerprint == after.data.profile.fingerprint
    if is_same_table or pair.why_incomparable or not after.experiment.study_kind.fits_source_rows:
        return pair
    features = after.model.features
    in_both = {*before.model.features.to_score} & {*features.to_score}
    names = [name for name in shared_columns(before, after) if name in in_both]
    categories = [name for name in names if name in features.levels]
    amounts = [name for name in names if name not in categories and name != after.experiment.time]
    numbers = [name for name in amounts if after.data.profile.by_name[name].kind == "numeric"]

    matched = match_rows(before, after, None)
    changes = [*swapped_columns(before, after, matched, names), *inversions(before, after, matched, names)]
    recoded = {name for name in categories if _has_a_renamed_level(name, before, after, matched)}
    if before.model.own_estimator:  # The full search would run it.
        recoded.update(name for name in numbers if exact_conversion(name, after, matched))
    else:
        changes += unit_changes(before, after, matched, numbers)
    recoded.update(str(change.column) for change in changes if change.broken)
    return VersionPair(before, after, frozenset(recoded))


def _has_a_renamed_level(name: str, before: Evidence, after: Evidence, matched: MatchedRows) -> bool:
    """Return whether the same rows have gone from a level that has vanished to one that is new."""
    old_levels = before.model.features.levels.get(name, ())
    new_levels = after.model.features.levels[name]
    if not old_levels or {*new_levels} <= {*old_levels}:
        return False
    labels = matched.labels(name).map(name_key)
    has_vanished = ~labels["was"].isin(map(name_key, new_levels))
    is_new = ~labels["now"].isin(map(name_key, old_levels))
    return bool((has_vanished & is_new).sum() >= FEWEST_MATCHES)
