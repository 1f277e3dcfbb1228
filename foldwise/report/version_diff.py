"""What differs between two versions, as sentences and tables. The terminal and the report show the same."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from foldwise.core.diff.statuses import status_changes
from foldwise.core.evidence.champion_comparison import ChampionComparison
from foldwise.core.evidence.explanation import Importance
from foldwise.core.evidence.version_diff import VersionDiff
from foldwise.core.result import Result
from foldwise.core.tasks.metric_names import LOSSES
from foldwise.core.wording import counted, excerpt, listing, metric_name, plural, told_apart
from foldwise.report import changed_effects, moved_rows
from foldwise.report.console import Paragraph, as_table
from foldwise.report.formats import capitalized, number, percent, score
from foldwise.report.text_table import TextTable
from foldwise.report.version_names import VersionNames

StatusChanges = Mapping[str, tuple[str | None, str | None]]
MOST_NAMED = 10
MOST_ROWS_IN_A_TERMINAL = 10
LONGEST_SETTING = 600
NOT_SET = "not set"


@dataclass(frozen=True)
class DiffSection:
    """One section of a diff, with its heading, sentences and tables."""

    heading: str
    sentences: list[str]
    tables: list[TextTable]
    is_shortened: bool = False  # Whether a terminal may show only the first rows of its tables.


def headlines(diff: VersionDiff, versions: VersionNames) -> list[str]:
    """Return the sentences that a reviewer should read first."""
    sentences = []
    if diff.before.model != diff.after.model:
        sentences.append(f"The model changed from {diff.before.model} to {diff.after.model}.")
    sentences += _columns_in_words(diff, versions)
    sentences += _top_driver_in_words(diff)
    reversals = [change.name for change in diff.effects if change.is_reversed]
    if reversals:
        subject = "effect of {} has" if len(reversals) == 1 else "effects of {} have"
        sentences.append(f"The {subject.format(listing(reversals, MOST_NAMED))} reversed.")
    if diff.moves:
        sentences += moved_rows.headlines(diff.moves, versions)
        lacking = [name for name in diff.columns.protected if name not in diff.moves.groups]
        if lacking:
            sentences.append(f"Changes are not counted by {listing(lacking)}, which those rows lack.")
    else:
        sentences.append(f"Their predictions were not compared. {diff.no_moves}")
        if not diff.no_effects:
            sentences[-1] += " To compare them, give foldwise diff a table with --table."
    return sentences


def sections(
    diff: VersionDiff,
    checks: StatusChanges,
    versions: VersionNames,
    *,
    with_ids: bool,
    with_switches: bool = True,
) -> list[DiffSection]:
    """Return the sections that follow the headlines.

    `with_ids` names the rows that moved by their ids, as well as by number. `with_switches` includes the
    table of the changes between classes or segments.
    """
    found = [DiffSection("The two versions", [], [_overview_table(diff, checks, versions)])]
    if diff.settings:
        rows = [(each.key, _setting_text(each.before), _setting_text(each.after)) for each in diff.settings]
        found.append(
            DiffSection(
                "Settings", [], [TextTable(["Setting", *versions.headings], rows, text_columns=(0, 1, 2))]
            )
        )
    else:
        found.append(DiffSection("Settings", ["No setting differs."], []))
    tables = moved_rows.tables(diff.moves, versions, with_switches=with_switches) if diff.moves else []
    if diff.moves and tables:
        found.append(
            DiffSection(
                "Changes in the predictions", [moved_rows.method_in_words(diff.moves, versions)], tables
            )
        )
    if diff.importance:
        found.append(DiffSection("Importance", [], [_importance_table(diff, versions)], is_shortened=True))
    if diff.effects:
        found.append(DiffSection("Effects", [], [changed_effects.table(diff, versions)], is_shortened=True))
    if diff.moves and diff.moves.furthest:
        furthest = moved_rows.furthest(diff.moves, versions, with_ids=with_ids)
        found.append(DiffSection("The rows that changed most", [], [furthest]))
    return found


def for_terminal(diff: VersionDiff, checks: StatusChanges, versions: VersionNames) -> Iterator[Any]:
    """Yield the lines, paragraphs and tables of `foldwise diff`."""
    yield ""
    yield from (Paragraph("  -", sentence) for sentence in headlines(diff, versions))
    for section in sections(diff, checks, versions, with_ids=True):
        yield ""
        yield Paragraph(section.heading, "")
        yield from (Paragraph("", sentence) for sentence in section.sentences)
        for k, content in enumerate(section.tables):
            rows = content.rows[:MOST_ROWS_IN_A_TERMINAL] if section.is_shortened else content.rows
            if k or section.sentences:
                yield ""
            yield as_table(TextTable(content.headings, rows, content.text_columns))
            more = f"--json lists all {len(content.rows):,}." if len(rows) < len(content.rows) else ""
            note = f"{content.note} {more}".strip()
            if note:
                yield Paragraph("", note)


def names_in_a_report(result: Result, comparison: ChampionComparison) -> VersionNames:
    """Return the names by which a report calls the champion and this model."""
    return VersionNames(f"version {comparison.version}", "this model", result.evidence.experiment.target)


def in_brief(diff: VersionDiff) -> str:
    """Return a few words on the largest differences, for the top of the report."""
    clauses = [f"adds {listing(diff.columns.added, 2)}"] if diff.columns.added else []
    if diff.columns.removed:
        clauses.append(f"drops {listing(diff.columns.removed, 2)}")
    reversals = sum(change.is_reversed for change in diff.effects)
    if reversals:
        clauses.append(f"reverses {counted(reversals, 'effect')}")
    if diff.moves and diff.moves.switches is not None:
        noun = "decision" if diff.moves.flips else "prediction"
        clauses.append(f"changes {diff.moves.changed:,} of {counted(diff.moves.rows, noun)}")
    return f"it {listing(clauses)}" if clauses else "it has the same features"


def sections_in_a_report(
    result: Result, comparison: ChampionComparison, diff: VersionDiff
) -> list[DiffSection]:
    """Return the diff's sections for the report. They name no row by its id, since a report is shared."""
    checks = status_changes(comparison.statuses, result.findings)
    versions = names_in_a_report(result, comparison)
    # The report's table of the segments' migration already shows which rows switched.
    return sections(diff, checks, versions, with_ids=False, with_switches=comparison.migration is None)


def head_to_head_table(comparison: ChampionComparison) -> TextTable | None:
    """Return the table of the scores that `challenger` compared, or None if it compared none.

    A refitted model is labelled as such, and not as the version itself.
    """
    head_to_head = comparison.head_to_head
    if head_to_head is None:
        return None
    version = f"Version {comparison.version}"
    rows = counted(head_to_head.rows, "row")
    held_out_rows = counted(head_to_head.rows, "held-out row")
    models, note = {
        "new rows": (
            (version, "This model"),
            f"{version} was not trained on these {rows}. This model is scored on them by cross-validation.",
        ),
        "refit": (
            (f"{version}'s experiment, refitted", "This model"),
            f"{version} itself was not scored here. Its experiment was trained again on this model's folds, "
            f"and both were scored on the same {held_out_rows}.",
        ),
        "old table": (
            (version, "This experiment, refitted"),
            f"This table lacks columns that the champion needs. So this experiment was trained again on the "
            f"champion's table and folds, and both were scored on the same {held_out_rows}.",
        ),
        "own tables": (
            (version, "This model"),
            f"The two define {listing(head_to_head.redefined)} differently. So each was scored on its own "
            f"columns, on the same {rows}, held out.",
        ),
    }[head_to_head.method]
    if head_to_head.withheld:
        models = (f"{version}'s experiment, refitted", models[1])
        note += (
            f" {version} was refitted without {listing(head_to_head.withheld)}, which `protected` rules out."
        )
    metric, power = ("rmse", 0.5) if head_to_head.metric == "mse" else (head_to_head.metric, 1)
    label = capitalized(metric_name(metric))
    scores = told_apart([head_to_head.champion**power, head_to_head.candidate**power], 4)
    note += " A lower score is better." if metric in LOSSES else ""
    return TextTable(["On the same rows", label], list(zip(models, scores, strict=True)), note=note)


def _columns_in_words(diff: VersionDiff, versions: VersionNames) -> Iterator[str]:
    """Yield sentences on the features and pairs that were added, dropped or redefined."""
    columns = diff.columns
    subject = capitalized(versions.after)
    if columns.added:
        yield f"{subject} adds {_features_in_words(columns.added)}."
    protected = [name for name in columns.added if name in columns.protected]
    if protected:
        verb = "is" if len(protected) == 1 else "are"
        yield f"It now learns from {listing(protected, MOST_NAMED)}, which {verb} protected."
    for name, sources in columns.from_protected.items():
        noun = "column" if len(sources) == 1 else "columns"
        origin = f"the protected {noun} {listing(sources)}"
        yield f"It now learns from {name}, which the query computes from {origin}."
    if columns.removed:
        yield f"{subject} drops {_features_in_words(columns.removed)}."
    if not (columns.added or columns.removed):
        yield "No feature was added or dropped."
    if columns.redefined:
        yield (
            f"The versions define {listing(columns.redefined, MOST_NAMED)} differently. The values "
            "may not mean the same, so those effects are not compared."
        )
    for verb, pairs in (("adds", columns.pairs_added), ("drops", columns.pairs_removed)):
        if pairs:
            named = listing([" with ".join(pair) for pair in pairs])
            yield f"{subject} {verb} the {plural('pair', len(pairs))} {named}."


def _features_in_words(names: tuple[str, ...]) -> str:
    return f"the {plural('feature', len(names))} {listing(names, MOST_NAMED)}"


def _top_driver_in_words(diff: VersionDiff) -> Iterator[str]:
    """Yield a sentence if the most important column has changed."""
    before = [each.before for each in diff.importance if each.before and each.before.is_clear]
    after = [each.after for each in diff.importance if each.after and each.after.is_clear]
    if not (before and after):
        return
    then, now = (max(side, key=lambda each: each.share) for side in (before, after))
    if then.column != now.column:
        yield (
            f"The most important column changed from {then.column} ({percent(then.share)}) to {now.column} "
            f"({percent(now.share)})."
        )


def _overview_table(diff: VersionDiff, checks: StatusChanges, versions: VersionNames) -> TextTable:
    """Return the table of both versions' models, data, scores and changed check statuses."""
    before = diff.before
    after = diff.after
    rows = [
        ("Model", before.model, after.model),
        ("Training rows", f"{before.rows_used:,}", f"{after.rows_used:,}"),
        ("Data fingerprint", before.fingerprint[:8], after.fingerprint[:8]),
    ]
    for metric in dict.fromkeys([after.metric, before.metric]):
        label = f"{capitalized(metric_name(metric))}, each on its own data"
        rows.append((label, score(before.scores.get(metric)), score(after.scores.get(metric))))
    for name in after.selection_ratios | before.selection_ratios:
        then, now = (score(side.selection_ratios.get(name)) for side in (before, after))
        rows.append((f"Selection ratio by {name}, held out", then, now))
    for name, statuses in checks.items():
        rows.append((f"Check {name}", statuses[0] or "not run", statuses[1] or "not run"))
    return TextTable(["Measure", *versions.headings], rows)


def _setting_text(value: Any) -> str:
    if value is None:
        return NOT_SET
    if isinstance(value, list):
        return excerpt(", ".join(map(_setting_text, value)), LONGEST_SETTING)
    if isinstance(value, float):
        return number(value, 6)
    return excerpt(value if isinstance(value, str) else json.dumps(value), LONGEST_SETTING)


def _importance_table(diff: VersionDiff, versions: VersionNames) -> TextTable:
    def share(side: Importance | None, is_unused: bool) -> str:
        return percent(side.share) if side else "not used" if is_unused else "n/a"

    columns = diff.columns
    rows = [
        (
            each.column,
            share(each.before, each.column in columns.added),
            share(each.after, each.column in columns.removed),
        )
        for each in diff.importance
    ]
    return TextTable(
        ["Column", *versions.headings],
        rows,
        note="Each figure is the column's share of that version's total importance.",
    )
