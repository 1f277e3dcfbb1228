"""The tables that support a decision: importance, cutoffs, lift by tenth, and segments."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from foldwise.core.evidence.champion_comparison import Migration
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.interpretation.ranking import Ranking
from foldwise.core.result import Result
from foldwise.core.wording import apart, counted, joined, listing
from foldwise.report.answers import overlapping, quantity
from foldwise.report.column_effects import column_in_words, pairing_in_words
from foldwise.report.drivers import UNSTABLE
from foldwise.report.formats import UNDEFINED, capitalized, number, percent, score
from foldwise.report.text_table import TextTable

MOST_LEVELS = 6
MOST_IDLE = 5
MOST_ALIKE = 6


def importance(result: Result) -> TextTable:
    """Return the table of each column's importance and effect. Many unimportant columns go in the note."""
    interpretation = result.interpretation
    overlapped = {name for members in overlapping(result) for name in members}
    rows = []
    listed: set[str] = set()
    unclear = {
        each.column: pairing_in_words(result, each.column)
        for each in interpretation.importance
        if not each.is_clear
    }
    unimportant = [column for column, pairing in unclear.items() if not pairing]
    unimportant = unimportant if MOST_IDLE < len(unimportant) < len(interpretation.importance) else []
    for each in (each for each in interpretation.importance if each.column not in unimportant):
        if each.is_clear:
            words = column_in_words(result, each.column)
        else:
            words = unclear[each.column] or ("nothing beyond noise" if each.is_used else "not used")
        place = interpretation.map_of(each.column)
        if place and each.is_clear:
            listed_partners = [name for name in place.columns if name in listed]
            words = f"one place with {listed_partners[0]}" if listed_partners else words
        if each.is_clear:
            listed.add(each.column)
        rows.append((each.column + f" {UNSTABLE}" * (each.column in overlapped), percent(each.share), words))
    note = f"{UNSTABLE} Overlaps with other columns: its share is overstated, and it cannot be read alone."
    rest = f"{len(unimportant):,} more columns add nothing beyond noise: {listing(unimportant, 10)}. " * bool(
        unimportant
    )
    return TextTable(
        ["Column", "Importance", "Effect"], rows, text_columns=(0, 2), note=rest + note * bool(overlapped)
    )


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
            group.kept or "(like none that was kept)",
            f"{group.folds} of {len(result.evidence.folds)}",
            joined(group.others, MOST_ALIKE) or "no other",
        )
        for group in sorted(
            interpretation.feature_groups, key=lambda group: ranks.get(group.kept or "", len(ranks))
        )
    ]
    note = (
        f"{kept_in_words(result)} Each of the others is listed with the kept one that it resembles most, so "
        "read an effect as that of the whole group. Each fold chose for itself, and the count is of the "
        "folds that kept a feature of the group."
    )
    return TextTable(["Kept", "Folds", "Stands for"], rows, text_columns=(0, 2), note=note)


def amounts(evidence: Evidence, values: Sequence[float]) -> list[str]:
    """Return actual or expected values as text: rates for classes, and else in the target's units."""
    return [f"{value:.1%}" for value in values] if evidence.task.has_classes else apart(values)


def cutoffs(evidence: Evidence, ranking: Ranking) -> TextTable:
    """Return the table of precision, recall, false alarms and any cost at each cutoff."""
    rows = []
    has_costs = bool(evidence.experiment.costs)
    for each in ranking.cutoffs:
        marks = ["in use"] * (each.cutoff == evidence.model.cutoff)
        marks += ["cheapest"] * (each is ranking.least_cost)
        label = ", ".join([number(each.cutoff, 3), *marks])
        shares = (each.flagged, each.precision, each.recall, each.false_positive_rate)
        cells = (f"{share:.1%}" if np.isfinite(share) else UNDEFINED for share in shares)
        rows.append((label, *cells, *[score(each.cost)] * has_costs))
    note = (
        "Precision is the share of the flagged rows that are right, recall the share of the positives "
        "that are found, and false alarms the share of the negatives that are flagged."
    )
    if evidence.experiment.cutoff == "auto":
        note += " The scores at the top differ a little, and are fairer: each fold chose its own cutoff."
    if not has_costs:
        note += " Set the costs key to see what each would cost."
    headings = ["Cutoff", "Flagged", "Precision", "Recall", "False alarms", *["Cost a row"] * has_costs]
    return TextTable(headings, rows, note=note)


def deciles(evidence: Evidence, ranking: Ranking) -> TextTable:
    """Return the lift table: expected and actual values, lift and gain for each tenth of the rows."""
    rows = [
        (
            f"{each.tenth}{', the highest' * (each.tenth == 1)}",
            f"{each.rows:,.0f}",
            *amounts(evidence, [each.expected, each.actual]),
            f"{each.lift:.2f}",
            f"{each.gain:.1%}",
        )
        for each in ranking.deciles
    ]
    note = f"Actual and expected: {quantity(evidence)}. Gain is the share of the total so far."
    return TextTable(["Tenth", "Rows", "Expected", "Actual", "Lift", "Gain"], rows, note=note)


def profiles(result: Result) -> TextTable | None:
    """Return the table of each segment's values in the columns kept out of the fit, or None without any."""
    segments = result.interpretation.segments
    if not segments or not segments[0].profile:
        return None
    columns: dict[str, list[str]] = {}
    for name, first in segments[0].profile.items():
        values = [segment.profile[name] for segment in segments]
        if not isinstance(first, dict):
            columns[name] = apart([value for value in values if isinstance(value, float)])
            continue
        shares = {level: [each[level] for each in values if isinstance(each, dict)] for level in first}
        # With two levels, one level's share determines the other's.
        levels = (
            list(shares)[1:] if len(shares) == 2 else sorted(shares, key=lambda level: -np.ptp(shares[level]))
        )
        columns |= {f"{name} is {level}": [*map(percent, shares[level])] for level in levels[:MOST_LEVELS]}
    headings = ["Kept out of the fit", *(f"Segment {k}" for k in range(len(segments)))]
    rows = [(label, *cells) for label, cells in columns.items()]
    return TextTable(headings, rows, note="The mean of a number, and the share of a level.")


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
    note = f"The same rows, by their segment then and now. {capitalized(percent(found.moved))} of them move."
    return TextTable([f"In version {version}", "Rows", "Stay", "Move"], rows, text_columns=(0, 3), note=note)
