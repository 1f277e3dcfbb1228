"""The tables to decide by: columns, slices, cutoffs, tenths and segments."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from foldwise.core.evidence.champion_comparison import Migration
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.interpretation.ranking import Ranking
from foldwise.core.interpretation.slices import Slice
from foldwise.core.result import Result
from foldwise.core.wording import apart, counted, joined, listing, metric_name
from foldwise.report.answers import overlapping, quantity
from foldwise.report.column_effects import column_in_words, pairing_in_words
from foldwise.report.drivers import UNSTABLE, Listing
from foldwise.report.formats import UNDEFINED, capitalized, number, percent, score

OFF = "*"
MOST_LEVELS, MOST_IDLE = 6, 5
MOST_ALIKE = 6


def importance(result: Result) -> Listing:
    found = result.interpretation
    blurred, rows = {name for members in overlapping(result) for name in members}, []
    listed: set[str] = set()
    unclear = {
        each.column: pairing_in_words(result, each.column) for each in found.importance if not each.is_clear
    }
    idle = [column for column, pairing in unclear.items() if not pairing]
    idle = idle if MOST_IDLE < len(idle) < len(found.importance) else []
    for each in (each for each in found.importance if each.column not in idle):
        if each.is_clear:
            words = column_in_words(result, each.column)
        else:
            words = unclear[each.column] or ("nothing beyond noise" if each.is_used else "not used")
        place = found.map_of(each.column)
        if place and each.is_clear:
            told = [name for name in place.columns if name in listed]
            words = f"one place with {told[0]}" if told else words
        if each.is_clear:
            listed.add(each.column)
        rows.append((each.column + f" {UNSTABLE}" * (each.column in blurred), percent(each.share), words))
    note = f"{UNSTABLE} Overlaps with other columns: its share is overstated, and it cannot be read alone."
    rest = f"{len(idle):,} more columns add nothing beyond noise: {listing(idle, 10)}. " * bool(idle)
    return Listing(["Column", "Importance", "Effect"], rows, words=(0, 2), note=rest + note * bool(blurred))


def kept_in_words(result: Result) -> str:
    """Return a sentence on how many of each keyed table's features the model kept, or "" if it had none."""
    evidence = result.evidence
    recipes = evidence.profile.event_features
    offered = Counter(recipes[name].table for name in evidence.on_trial)
    kept = Counter(recipes[group.kept].table for group in result.interpretation.feature_groups if group.kept)
    shares = [
        f"{kept[table]} of the {counted(count, 'feature')} from {table}" for table, count in offered.items()
    ]
    return f"The model keeps {listing(shares, len(shares))}." if shares else ""


def feature_groups(result: Result) -> Listing:
    """Return each kept feature, the most important first, with those that it stands for."""
    found = result.interpretation
    places = {each.column: place for place, each in enumerate(found.importance)}
    rows = [
        (
            group.kept or "(like none that was kept)",
            f"{group.folds} of {len(result.evidence.folds)}",
            joined(group.others, MOST_ALIKE) or "no other",
        )
        for group in sorted(found.feature_groups, key=lambda group: places.get(group.kept or "", len(places)))
    ]
    note = (
        f"{kept_in_words(result)} Each of the others is listed with the kept one that it resembles most, so "
        "read an effect as that of the whole group. Each fold chose for itself, and the count is of the "
        "folds that kept a feature of the group."
    )
    return Listing(["Kept", "Folds", "Stands for"], rows, words=(0, 2), note=note)


def slices(evidence: Evidence, heading: str, found: Sequence[Slice]) -> Listing:
    def between(low: float, high: float, spelt: Sequence[str]) -> str:
        return f" ({spelt[0]} to {spelt[1]})" if np.isfinite([low, high]).all() else ""

    # R2 and its like fall in a slice whose target varies little, however small the errors.
    rows, errors = [], ["mae"] * (evidence.metrics.judged in ("r2", "d2", "d2_pinball"))
    for each in found:
        actual, expected, *ends = _amounts(
            evidence, [each.actual, each.expected, each.actual_low, each.actual_high]
        )
        scores = [score(value) for value in (each.score_low, each.score_high)]
        rows.append(
            (
                each.level,
                f"{each.rows:,}",
                score(each.score) + between(each.score_low, each.score_high, scores),
                *(score(each.metrics[name]) for name in errors),
                actual + between(each.actual_low, each.actual_high, ends),
                expected,
                (f"{each.ratio:.2f}" if each.expected > 0 else UNDEFINED) + f" {OFF}" * each.is_off,
            )
        )
    note = f"Actual and expected: {quantity(evidence)}. In brackets are 95% intervals."
    if any(each.is_off for each in found):
        note += f" {OFF} Expected lies outside the interval, as it will for one slice in twenty by chance."
    judged = capitalized(metric_name(evidence.metrics.judged))
    return Listing(
        [heading, "Rows", judged, *map(metric_name, errors), "Actual", "Expected", "Ratio"], rows, note=note
    )


def _amounts(evidence: Evidence, values: Sequence[float]) -> list[str]:
    return [f"{value:.1%}" for value in values] if evidence.task.has_classes else apart(values)


def cutoffs(evidence: Evidence, ranking: Ranking) -> Listing:
    rows, has_costs = [], bool(evidence.experiment.costs)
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
    return Listing(headings, rows, note=note)


def tenths(evidence: Evidence, ranking: Ranking) -> Listing:
    rows = [
        (
            f"{each.tenth}{', the highest' * (each.tenth == 1)}",
            f"{each.rows:,.0f}",
            *_amounts(evidence, [each.expected, each.actual]),
            f"{each.lift:.2f}",
            f"{each.gain:.1%}",
        )
        for each in ranking.tenths
    ]
    note = f"Actual and expected: {quantity(evidence)}. Gain is the share of the total so far."
    return Listing(["Tenth", "Rows", "Expected", "Actual", "Lift", "Gain"], rows, note=note)


def profiles(result: Result) -> Listing | None:
    """By the columns that were kept out of the fit."""
    if not (segments := result.interpretation.segments) or not segments[0].profile:
        return None
    columns: dict[str, list[str]] = {}
    for name, first in segments[0].profile.items():
        values = [segment.profile[name] for segment in segments]
        if not isinstance(first, dict):
            columns[name] = apart([value for value in values if isinstance(value, float)])
            continue
        shares = {level: [each[level] for each in values if isinstance(each, dict)] for level in first}
        # Of two levels, one says it all.
        levels = (
            list(shares)[1:] if len(shares) == 2 else sorted(shares, key=lambda level: -np.ptp(shares[level]))
        )
        columns |= {f"{name} is {level}": [*map(percent, shares[level])] for level in levels[:MOST_LEVELS]}
    return _by_segment("Kept out of the fit", columns, "The mean of a number, and the share of a level.")


def migration(version: int, found: Migration) -> Listing:
    rows = {f"Segment {k}": [f"{count:,}" for count in row] for k, row in enumerate(found.counts)}
    note = f"The same rows, by their segment then and now. {capitalized(percent(found.moved))} of them move."
    return _by_segment(f"In version {version}", rows, note)


def _by_segment(heading: str, rows: dict[str, list[str]], note: str) -> Listing:
    headings = [heading, *(f"Segment {k}" for k in range(len(next(iter(rows.values())))))]
    return Listing(headings, [(label, *cells) for label, cells in rows.items()], note=note)
