"""The tables that support a decision: importance, cutoffs, lift by tenth, and segments."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from foldwise.core.evidence.champion_comparison import Migration
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.interpretation.ranking import Ranking
from foldwise.core.result import Result
from foldwise.core.wording import counted, joined, listing, told_apart
from foldwise.report.answers import measured_quantity, overlapping_sets
from foldwise.report.column_effects import column_in_words, location_in_words, pairing_in_words
from foldwise.report.drivers import UNSTABLE
from foldwise.report.formats import UNDEFINED, number, percent, score
from foldwise.report.text_table import TextTable

MOST_LEVELS = 6
MOST_UNIMPORTANT = 5
MOST_ALIKE = 6
COLLINEAR_NOTE = (
    f"{UNSTABLE} Closely related to other columns, so its importance is overstated and its effect cannot be "
    "separated from theirs."
)


def importance(result: Result) -> TextTable:
    """Return the table of each column's importance and effect. Many unimportant columns go in the note."""
    interpretation = result.interpretation
    overlapped = {name for members in overlapping_sets(result) for name in members}
    unimportant = [
        each.column
        for each in interpretation.importance
        if not (each.is_clear or pairing_in_words(result, each.column))
    ]
    if not MOST_UNIMPORTANT < len(unimportant) < len(interpretation.importance):
        unimportant = []
    rows = []
    described: set[str] = set()
    for each in interpretation.importance:
        if each.column in unimportant:
            continue
        place = interpretation.map_of(each.column)
        if not each.is_clear:
            otherwise = "No significant importance." if each.is_used else "Not used."
            effect = pairing_in_words(result, each.column) or otherwise
        elif place and described.intersection(place.columns):
            effect = location_in_words(place, each.column)
        else:
            effect = column_in_words(result, each.column)
            described.add(each.column)
        rows.append(
            (each.column + (f" {UNSTABLE}" if each.column in overlapped else ""), percent(each.share), effect)
        )
    notes = []
    if unimportant:
        notes.append(
            f"{len(unimportant):,} more columns have no significant importance, though they may still change "
            f"a prediction: {listing(unimportant, 10)}."
        )
    if overlapped:
        notes.append(COLLINEAR_NOTE)
    return TextTable(["Column", "Importance", "Effect"], rows, text_columns=(0, 2), note=" ".join(notes))


def kept_in_words(result: Result) -> str:
    """Return a sentence on how many of each keyed table's features the model kept, or "" if it had none."""
    evidence = result.evidence
    recipes = evidence.data.profile.event_features
    offered = Counter(recipes[name].table for name in evidence.selectable)
    kept = Counter(recipes[group.kept].table for group in result.interpretation.feature_groups if group.kept)
    shares = [
        f"{kept[table]} of the {counted(count, 'feature')} from {table}" for table, count in offered.items()
    ]
    return f"The model keeps {listing(shares, len(shares))}." if shares else ""


def feature_groups(result: Result) -> TextTable:
    """Return the table of the kept features, the most important first, with those that each stands for."""
    interpretation = result.interpretation
    ranks = {each.column: place for place, each in enumerate(interpretation.importance)}
    rows = [
        (
            group.kept or "(not similar to any kept feature)",
            f"{group.folds} of {len(result.evidence.folds)}",
            joined(group.others, MOST_ALIKE) or "none",
        )
        for group in sorted(
            interpretation.feature_groups, key=lambda group: ranks.get(group.kept or "", len(ranks))
        )
    ]
    note = (
        f"{kept_in_words(result)} Each dropped feature is listed beside the kept one that it is most "
        "correlated with, so read a kept feature's effect as that of its whole group. Each fold selected its "
        "own features. The Folds column counts those that kept one from the group."
    )
    return TextTable(
        ["Kept feature", "Folds", "Similar features that were dropped"], rows, text_columns=(0, 2), note=note
    )


def amounts(evidence: Evidence, values: Sequence[float]) -> list[str]:
    """Return actual or expected values as text: rates for classes, and else in the target's units."""
    return [f"{value:.1%}" for value in values] if evidence.task.has_classes else told_apart(values)


def cutoffs(evidence: Evidence, ranking: Ranking) -> TextTable:
    """Return the table of precision, recall, false alarms and any cost at each cutoff."""
    rows = []
    has_costs = bool(evidence.experiment.costs)
    for each in ranking.cutoffs:
        label = number(each.cutoff, 3)
        if each.cutoff == evidence.model.cutoff:
            label += ", in use"
        if each is ranking.least_cost:
            label += ", lowest cost"
        shares = (each.flagged, each.precision, each.recall, each.false_positive_rate)
        cells = [f"{share:.1%}" if np.isfinite(share) else UNDEFINED for share in shares]
        if has_costs:
            cells.append(score(each.cost))
        rows.append((label, *cells))
    note = (
        "A row is flagged, or predicted positive, if its probability reaches the cutoff. Precision is the "
        "share of flagged rows that are truly positive. Recall is the share of positive rows that are "
        "flagged. The false positive rate is the share of negative rows that are flagged."
    )
    if evidence.experiment.cutoff == "auto":
        note += (
            " The scores at the top of this report differ a little, because each fold tuned its own cutoff. "
            "They are the better estimate for new rows."
        )
    headings = ["Cutoff", "Flagged", "Precision", "Recall", "False positive rate"]
    if has_costs:
        headings.append("Cost per row")
    else:
        note += " To see what each cutoff would cost, set costs in the experiment."
    return TextTable(headings, rows, note=note)


def deciles(evidence: Evidence, ranking: Ranking) -> TextTable:
    """Return the lift table: expected and actual values, lift and gain for each tenth of the rows."""
    rows = [
        (
            "1 (highest)" if each.tenth == 1 else str(each.tenth),
            f"{each.rows:,.0f}",
            *amounts(evidence, [each.expected, each.actual]),
            f"{each.lift:.2f}",
            f"{each.gain:.1%}",
        )
        for each in ranking.deciles
    ]
    note = (
        f"Predicted and actual values: {measured_quantity(evidence)}. Lift is the actual value divided by "
        "that of all rows. Gain is the share of the total that lies in this decile and those above it."
    )
    return TextTable(["Decile", "Rows", "Predicted", "Actual", "Lift", "Gain"], rows, note=note)


def profiles(result: Result) -> TextTable | None:
    """Return the table of each segment's values in the columns kept out of the fit, or None without any."""
    segments = result.interpretation.segments
    if not segments or not segments[0].profile:
        return None
    columns: dict[str, list[str]] = {}
    for name, first in segments[0].profile.items():
        values = [segment.profile[name] for segment in segments]
        if not isinstance(first, dict):
            columns[name] = told_apart([value for value in values if isinstance(value, float)])
            continue
        shares = {level: [each[level] for each in values if isinstance(each, dict)] for level in first}
        # With two levels, one level's share determines the other's.
        levels = (
            list(shares)[1:] if len(shares) == 2 else sorted(shares, key=lambda level: -np.ptp(shares[level]))
        )
        columns |= {f"{name} is {level}": [*map(percent, shares[level])] for level in levels[:MOST_LEVELS]}
    headings = ["Not used for clustering", *(f"Segment {k}" for k in range(len(segments)))]
    rows = [(label, *cells) for label, cells in columns.items()]
    return TextTable(
        headings, rows, note="Each cell is the segment's mean or, for a category, its share of rows."
    )


def migration(version: int, found: Migration) -> TextTable:
    """Return the table of how rows move from the segments of `version` to the new ones.

    It has a row for each earlier segment. A column for each new segment would not fit on a page.
    """
    rows = []
    for old_segment, counts in enumerate(found.counts):
        total = sum(counts)
        stayed = counts[old_segment] if old_segment < len(counts) else 0
        moves = [
            f"{counts[new_segment]:,} to segment {new_segment}"
            for new_segment in np.argsort(np.negative(counts), kind="stable")
            if new_segment != old_segment and counts[new_segment]
        ]
        share = f" ({percent(stayed / total)})" if total else ""
        rows.append(
            (f"Segment {old_segment}", f"{total:,}", f"{stayed:,}{share}", "; ".join(moves) or "none")
        )
    note = f"Both versions segmented the same rows, and {percent(found.moved)} of them changed segment."
    return TextTable(
        [f"In version {version}", "Rows", "Stayed", "Moved"], rows, text_columns=(0, 3), note=note
    )
