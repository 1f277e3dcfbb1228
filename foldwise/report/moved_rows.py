"""The rows whose predictions differ between two versions, as sentences and tables."""

from collections.abc import Iterator
from typing import Any

from foldwise.core.evidence.version_diff import Flips, GroupMoves, Moves
from foldwise.core.wording import counted, excerpt, listing
from foldwise.report.formats import number, percent, score
from foldwise.report.text_table import TextTable
from foldwise.report.version_names import VersionNames

MOST_GROUPS_NAMED = 4
MOST_SWITCHES = 20
MOST_ROWS = 10
LONGEST_ID = 40
LONGEST_HEADING = 12


def _rows_in_words(moves: Moves, versions: VersionNames) -> str:
    """Return which rows were compared, to follow "Of"."""
    rows = counted(moves.rows, "row")
    if moves.basis == "table":
        return f"the {rows} of the given table that both versions scored"
    if moves.basis == "forecasts":
        return f"the {counted(moves.rows, 'forecast')} that both made for the same series and period"
    trained = {"after": f"{versions.after} was", "before": f"{versions.before} was", "shared": "both were"}[
        moves.basis
    ]
    if moves.sampled_from is None:
        return f"the {rows} that {trained} trained on"
    if moves.basis == "shared":
        return f"a sample of {rows} that both were trained on"
    return f"a sample of {moves.rows:,} of the {moves.sampled_from:,} rows that {trained} trained on"


def method_in_words(moves: Moves, versions: VersionNames) -> str:
    """Return sentences on how the compared predictions were obtained."""
    in_sample = (
        "These predictions are for training rows, so they show which rows are affected, not which version "
        "is better."
    )
    return {
        "after": in_sample,
        "before": f"{versions.headings[0]} could not score the training rows of {versions.after}, so its own "
        f"were used. {in_sample}",
        "shared": "Neither version could score the other's training rows, so their stored predictions for "
        f"the rows that both were trained on are compared. {in_sample}",
        "table": "Each version read the table through its own query and settings.",
        "forecasts": "Each version made its forecast when it was trained, from the history that it had then. "
        "So a difference may come from newer data as well as from the model. A version stores forecasts only "
        "for its largest series.",
    }[moves.basis]


def headlines(moves: Moves, versions: VersionNames) -> Iterator[str]:
    """Yield the sentences that say how many rows' predictions changed, and in which way."""
    opening = f"Of {_rows_in_words(moves, versions)}"
    if not moves.changed:
        what = "decision" if moves.flips else "prediction"
        yield f"{opening}, no {what} changed."
        return
    share = percent(moves.changed / moves.rows)
    flips = moves.flips
    if flips:
        directions = _flip_directions(flips, versions, flips.to_positive, flips.to_negative)
        yield f"{opening}, {moves.changed:,} ({share}) got a different decision: {directions}."
        yield from (_flips_by_group(name, groups, flips, versions) for name, groups in moves.groups.items())
    elif moves.switches:
        noun = "class" if moves.changed_if_renumbered is None else "segment"
        top = moves.switches[0]
        yield (
            f"{opening}, {moves.changed:,} ({share}) got a different {noun}. The commonest change is from "
            f"{top.before} to {top.after} ({counted(top.rows, 'row')})."
        )
        if moves.changed_if_renumbered is not None and moves.changed_if_renumbered < moves.changed:
            yield f"If the segments were renumbered to match, {moves.changed_if_renumbered:,} would change."
    else:
        first = moves.movements[0]
        what = "the prediction" if first.column == "prediction" else first.column
        yield (
            f"{opening}, {moves.changed:,} ({share}) changed. The mean absolute change in {what} is "
            f"{number(first.mean_absolute, 3)}, and the largest is {number(first.largest, 3)}."
        )


def _flip_directions(flips: Flips, versions: VersionNames, to_positive: int, to_negative: int) -> str:
    """Return a clause on how many decisions changed to each of the two classes."""
    if to_positive and to_negative:
        positive = f"{versions.target} = {flips.positive}"
        return f"{to_positive:,} changed to {positive}, and {to_negative:,} to {flips.negative}"
    label = flips.positive if to_positive else flips.negative
    return f"{'it' if to_positive + to_negative == 1 else 'all'} changed to {versions.target} = {label}"


def _flips_by_group(name: str, groups: tuple[GroupMoves, ...], flips: Flips, versions: VersionNames) -> str:
    """Return sentences on the groups whose share of positive predictions changed most."""
    moved = [group for group in groups if group.changed]
    moved.sort(key=lambda group: -abs((group.after or 0) - (group.before or 0)))
    return " ".join(
        f"Where {name} is {group.group}, {group.changed:,} of {group.rows:,} decisions differ: "
        f"{_flip_directions(flips, versions, group.to_positive or 0, group.to_negative or 0)}."
        for group in moved[:MOST_GROUPS_NAMED]
    )


def tables(moves: Moves, versions: VersionNames, *, with_switches: bool) -> list[TextTable]:
    """Return the tables of the changes: by group, between classes or segments, and in each numeric output.

    Without `with_switches`, the table of the changes between classes or segments is left out.
    """
    found = [_group_table(name, groups, moves, versions) for name, groups in moves.groups.items()]
    if with_switches and moves.switches and not moves.flips:
        rows = [(each.before, each.after, f"{each.rows:,}") for each in moves.switches[:MOST_SWITCHES]]
        note = (
            f"These are the commonest of {len(moves.switches):,} kinds of change."
            if len(moves.switches) > MOST_SWITCHES
            else ""
        )
        found.append(TextTable([*versions.headings, "Rows"], rows, (0, 1), note))
    if moves.movements:
        found.append(_movement_table(moves, versions))
    return found


def _group_table(
    name: str, groups: tuple[GroupMoves, ...], moves: Moves, versions: VersionNames
) -> TextTable:
    """Return the table of the changes within each group of the column `name`."""
    headings = [name, "Rows"]
    rows = [[group.group, f"{group.rows:,}"] for group in groups]
    flips = moves.flips
    if flips:
        headings += [f"To {excerpt(label, LONGEST_HEADING)}" for label in (flips.positive, flips.negative)]
        headings += versions.headings
        positive = f"{versions.target} = {flips.positive}"
        note = f"The counts are decisions that changed. The percentages are the rows predicted {positive}."
        for row, group in zip(rows, groups, strict=True):
            row += [
                f"{group.to_positive:,}",
                f"{group.to_negative:,}",
                f"{group.before:.1%}",
                f"{group.after:.1%}",
            ]
    elif groups[0].before is not None:
        headings += versions.headings
        note = "The last two columns give each version's mean prediction."
        for row, group in zip(rows, groups, strict=True):
            row += [number(group.before), number(group.after)]
    else:
        headings += ["Changed", "Share"]
        note = "A row has changed if the two versions predict it differently."
        for row, group in zip(rows, groups, strict=True):
            row += [f"{group.changed:,}", percent(group.changed / group.rows)]
    return TextTable(headings, rows, note=note)


def _movement_table(moves: Moves, versions: VersionNames) -> TextTable:
    """Return the table of each numeric output's mean under both versions, and how far its rows moved."""
    rows = [
        (
            f"probability of {moves.flips.positive}" if moves.flips else each.column,
            *map(_amount, (each.mean_before, each.mean_after, each.mean_absolute, each.largest)),
            score(each.correlation),
        )
        for each in moves.movements
    ]
    headings = ["Output", *versions.headings, "Mean absolute change", "Largest", "Correlation"]
    note = "Under each version is its mean. Largest is the largest absolute change in one row."
    return TextTable(headings, rows, note=note)


def _amount(value: float) -> str:
    """Return the value as text. It is rounded first, so that a component's mean of nearly 0 is shown as 0."""
    return number(round(value, 12))


def furthest(moves: Moves, versions: VersionNames, *, with_ids: bool) -> TextTable:
    """Return the table of the rows whose predictions moved furthest. `with_ids` adds their id columns."""
    is_forecast = moves.basis == "forecasts"
    names = list(moves.furthest[0].ids) if with_ids or is_forecast else []
    rows = [
        [
            *([] if is_forecast else [str(each.row)]),
            *(excerpt(each.ids[name], LONGEST_ID) for name in names),
            _prediction_text(each.before),
            _prediction_text(each.after),
        ]
        for each in moves.furthest[:MOST_ROWS]
    ]
    headings = [*([] if is_forecast else ["Row"]), *names, *versions.headings]
    notes = [f"The probability of {moves.flips.positive} is in brackets."] if moves.flips else []
    if len(rows) < moves.changed:
        notes.append(f"In all, {counted(moves.changed, 'row')} changed.")
    return TextTable(headings, rows, tuple(range(len(headings) - 2)), " ".join(notes))


def _prediction_text(columns: dict[str, Any]) -> str:
    """Return one row's prediction as text: a number, a class with any probability, or a projection."""
    if "prediction" not in columns:
        return listing([number(value, 3) for value in columns.values()], 3)
    prediction = columns["prediction"]
    if not isinstance(prediction, str):
        return number(prediction)
    return f"{prediction} ({score(columns['probability'])})" if "probability" in columns else prediction
