"""The summary of a result, and the ranking of a comparison, for a terminal.

Print them with `crop=False`: a command wider than the screen is left whole, so that it can be pasted.
"""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from foldwise.core.comparison import SIGNIFICANCE, Candidate, Comparison
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.result import Result
from foldwise.core.user_code.objects import is_held
from foldwise.core.wording import counted, listing, metric_name
from foldwise.report import answers, overview, review
from foldwise.report.advice import Invocation, actionable_finding, outcome
from foldwise.report.commands import call_for, command_for
from foldwise.report.console import MARGIN, STYLES, Command, Paragraph, as_table
from foldwise.report.costs import cost_in_words
from foldwise.report.formats import capitalized, p_value, printable, score, setting
from foldwise.report.presentations import presentation_of
from foldwise.report.text_table import TextTable

MOST_NOTES = 4
BLANK_LINE = Text()


def summary(
    result: Result,
    *,
    registry: overview.RegistryStatus | None = None,
    next_steps: Sequence[str] = (),
    invocation: Invocation | None = None,
) -> RenderableType:
    """Return what a person should know of a result, in about one screen. `next_steps` are commands."""
    evidence = result.evidence
    presentation = presentation_of(evidence)
    sentences = [
        presentation.score_in_words(evidence),
        presentation.skill_in_words(evidence),
        overview.tuning_in_words(evidence),
        next(answers.classification_in_words(evidence), None),
    ]
    if evidence.experiment.costs and evidence.experiment.metric != "cost":
        sentences.append(cost_in_words(evidence))
    opening: list[RenderableType] = [
        Text.assemble((evidence.experiment.name, "bold"), f": {printable(presentation.subject(evidence))}"),
        Paragraph(result.verdict, "", f"bold {STYLES[result.verdict]}", overview.verdict_in_words(result)),
        *(Paragraph("", text) for text in sentences if text),
    ]
    tested = review.test_in_words(evidence)
    if tested:
        opening.append(Paragraph("Test", tested))
    closing: list[RenderableType] = []
    if registry:
        closing.append(Text(printable(overview.standing_in_words(registry))))
    if result.verdict is Status.FAIL:
        closing.append(Text(overview.WAIVER_HINT.format("--waive"), "dim"))
    if next_steps:
        closing += [Text("Next:", "bold"), *map(Command, next_steps)]
    return _spaced(
        opening,
        *_causes(result, invocation or Invocation()),
        [*_passed_and_skipped(result), *_data_notes(evidence)],
        *([as_table(review.group_tables(each)[0])] for each in result.interpretation.fairness.values()),
        list(presentation.terminal_sections(result)),
        closing,
    )


def ranking(comparison: Comparison) -> RenderableType:
    """Return the table of candidates, the best first, and the command that trains the recommended one."""
    metric = capitalized(metric_name(comparison.metric))
    rows = [_ranking_row(each, comparison) for each in comparison.candidates]
    table = as_table(
        TextTable(["Model", metric, "Verdict", "Against the best", "Tuned settings"], rows, (0, 2, 3, 4))
    )
    troubles = list(_errors_and_failures(comparison))
    chosen = comparison.recommended
    if chosen is None:
        name, result = next((each.name, each.result) for each in comparison.candidates if each.result)
        advice = f"No model passes its checks. {name} scores best, and this is its main problem:"
        return _spaced([table], troubles, [Text(advice, "bold"), *next(_causes(result, Invocation()))])
    advice = (
        f"Recommended: {chosen.name}, the simplest model that fails no check and scores about as well as "
        "any other.\nTrain it:"
    )
    line = call_for(chosen.experiment) if is_held(chosen.experiment.model) else command_for(chosen.experiment)
    return _spaced([table], troubles, [Text(advice, "bold"), Command(line)])


def _spaced(*blocks: Sequence[RenderableType]) -> Group:
    """Return the blocks that are not empty as one group, with a blank line between them."""
    parts = [part for block in blocks if block for part in (BLANK_LINE, *block)]
    return Group(*parts[1:])


def _causes(result: Result, invocation: Invocation) -> Iterator[list[RenderableType]]:
    """Yield a block for each root cause, with its remedy. A remedy that several share is shown once."""
    changes_shown = []
    for headline in result.headlines:
        consequences = [f"{name} ({result.findings[name].status})" for name in headline.consequences]
        parts: list[RenderableType] = [_finding_paragraph(headline.name, headline.finding, consequences)]
        name, finding = actionable_finding(result, headline)
        if name != headline.name:
            parts.append(Paragraph("", f"For {name}: {outcome(finding)}"))
        if finding.change not in changes_shown:
            changes_shown.append(finding.change)
            for instruction in invocation.instructions(finding, result.evidence.experiment):
                parts += [
                    Paragraph("", instruction.label),
                    *(Command(line, MARGIN + 2) for line in instruction.lines),
                ]
        yield parts


def _passed_and_skipped(result: Result) -> Iterator[Paragraph]:
    """Yield a paragraph that lists the checks that passed, and one for those that were skipped."""
    for status in (Status.PASS, Status.SKIP):
        names = overview.checks_with_status(result, status)
        if names:
            yield Paragraph(status, ", ".join(names), STYLES[status])


def _finding_paragraph(name: str, finding: Finding, consequences: Sequence[str]) -> Paragraph:
    """Return a finding's paragraph. `consequences` names the other findings with the same cause."""
    text = finding.message
    if consequences:
        text += f" The same cause probably explains {listing(consequences, most=len(consequences))}."
    if finding.waived:
        text += f" Waived: {finding.waived}"
    return Paragraph(finding.status, text, f"bold {STYLES[finding.effective_status]}", f"{name}:")


def _data_notes(evidence: Evidence) -> Iterator[Paragraph]:
    """Yield the first warnings about the table, and a note on the columns that were set aside."""
    warnings = [note.message for note in evidence.data.notes if note.warning]
    for message in warnings[:MOST_NOTES]:
        yield Paragraph("Note", message)
    more = len(warnings[MOST_NOTES:])
    if more:
        yield Paragraph("Note", f"The report and --json hold {counted(more, 'more note')} like these.")
    aside = overview.set_aside(evidence)
    if aside:
        groups = "; ".join(f"{listing(columns)} ({reason})" for reason, columns in aside.items())
        yield Paragraph("Note", f"Set aside: {groups}.")


def _ranking_row(candidate: Candidate, comparison: Comparison) -> list[str]:
    """Return a candidate's row of the ranking."""
    if candidate.result is None:
        return [candidate.name, "", "error", "", ""]
    if candidate is comparison.candidates[0]:
        against = "best"
    elif candidate.p_value is None:
        against = "too few folds to tell"
    elif candidate.differs and candidate.p_value >= SIGNIFICANCE:
        against = "worse (by over 2 SD)"
    else:
        test = p_value(candidate.p_value)
        test = f"p{test}" if test.startswith("<") else f"p={test}"
        against = f"worse ({test})" if candidate.differs else f"not significantly worse ({test})"
    tuning = candidate.result.evidence.fit.tuning
    return [
        candidate.name,
        f"{score(candidate.score)} ± {score(candidate.spread)}",
        candidate.result.verdict,
        against,
        " ".join(f"{key}={setting(value)}" for key, value in tuning.chosen.items()) if tuning else "",
    ]


def _errors_and_failures(comparison: Comparison) -> Iterator[Paragraph]:
    """Yield a paragraph for each candidate that could not be trained, and for each set of failed checks."""
    failing: dict[str, list[str]] = {}
    for each in comparison.candidates:
        if each.result is None:
            yield Paragraph("Error", f"{each.name} could not be trained. {each.error}", "red")
            continue
        failed = overview.checks_with_status(each.result, Status.FAIL)
        if failed:
            failing.setdefault(listing(failed), []).append(each.name)
    for checks, names in failing.items():
        verb = "fails" if len(names) == 1 else "fail"
        text = f"{listing(names, len(names))} {verb} {checks}."
        yield Paragraph(Status.FAIL, text, "red")
