"""Finds the columns that look sound by themselves, but come swapped, inverted or in another unit."""

from collections.abc import Sequence

from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.drift.centuries import corrected_centuries
from foldwise.core.monitoring.drift.new_rows_misplaced import misplaced_in_new_rows
from foldwise.core.monitoring.drift.new_rows_overwritten import overwritten_in_new_rows
from foldwise.core.monitoring.drift.swapped_columns import swapped_columns
from foldwise.core.monitoring.inversions.matched_rows import inversions
from foldwise.core.monitoring.inversions.new_rows import inverted_labels
from foldwise.core.monitoring.units.changes import unit_changes
from foldwise.core.monitoring.units.new_rows_converted import converted_in_new_rows
from foldwise.core.monitoring.units.new_rows_rescaled import rescaled_in_new_rows
from foldwise.core.monitoring.versions.event_features import grow_with_time
from foldwise.core.monitoring.versions.matching import MatchedRows
from foldwise.core.monitoring.versions.new_rows import ChampionScorer, groups_of_new_rows


def changes_of_meaning(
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
    return [*changes, *_faults_in_new_rows(ChampionScorer(old, new), matched, names, numbers)]


def _faults_in_new_rows(
    champion: ChampionScorer, matched: MatchedRows, columns: Sequence[str], numbers: Sequence[str]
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
    doubtful = [mislabelled] if mislabelled else []
    read = {*champion.old.model.features.to_score, champion.old.experiment.target} - {*growing}
    cells = [name for name in columns if name in read and new.sample.frame[name].dtype.kind != "M"]
    for rows in groups:
        lost = overwritten_in_new_rows(champion, rows, cells) or misplaced_in_new_rows(champion, rows, cells)
        if lost:
            return [*lost, *doubtful]
    # Any change of scale that draws a new code in would seem to help the champion.
    uncoded = [name for name in names if not _has_new_codes(champion.old, new, name)]
    for rows in groups:
        rescaled = rescaled_in_new_rows(champion, rows, uncoded)
        if rescaled:
            return [*doubtful, rescaled]
    return doubtful


def _has_new_codes(old: Evidence, new: Evidence, name: str) -> bool:
    """Return whether a numeric column holds a missing-value code that the champion's rows lack."""
    codes = new.model.features.codes_in(new.sample.frame, name)
    return any(not old.sample.frame[name].eq(code).any() for code in codes)
