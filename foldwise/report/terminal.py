"""The summary of a result, and the ranking of a comparison, for a terminal.

Print them with `crop=False`: a command wider than the screen is left whole, so that it can be pasted.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment
from rich.style import Style
from rich.table import Column, Table
from rich.text import Text

from foldwise.core.comparison import Candidate, Comparison
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.models.predictors import Additive
from foldwise.core.result import Result
from foldwise.core.wording import counted, listing, metric_name
from foldwise.report import answers, decision_tables, overview
from foldwise.report.advice import Place, outcome, to_act_on
from foldwise.report.backtest import by_step
from foldwise.report.commands import command_for
from foldwise.report.drivers import UNSTABLE, UNSTABLE_VIF, Listing, drivers, is_unstable, strongest
from foldwise.report.formats import capitalized, p_value, printable, score, setting

STYLES = {Status.PASS: "green", Status.WARN: "yellow", Status.FAIL: "red", Status.SKIP: "dim"}
PASTEABLE = Style(color="cyan")
WIDEST = 110
MARGIN = 6
MOST_DRIVERS = 5
MOST_NOTES = 4
BLANK_LINE = Text()
# A flag stays on one line with its value, quoted or not.
WORD = r"""--[a-z-]+[ =](?:'[^']*'|\S)+|\S+"""


@dataclass(frozen=True)
class Paragraph:
    """Text that hangs from a label in the margin. It is wrapped between words, and never inside `remedy`."""

    label: str
    text: str
    label_style: str = "bold"
    lead: str = ""  # Bold words before the text.
    remedy: str | None = None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Segment(self.label, Style.parse(self.label_style))
        used, gap, ended = len(self.label), MARGIN - len(self.label), False
        for word, style, ends_line in self._words():
            if ended or (used > MARGIN and used + gap + cell_len(word) > min(options.max_width, WIDEST)):
                yield Segment.line()
                used, gap = 0, MARGIN
            yield from (Segment(" " * gap), Segment(word, style))
            used, gap, ended = used + gap + cell_len(word), 1, ends_line
        yield Segment.line()

    def _words(self) -> Iterator[tuple[str, Style, bool]]:
        yield from ((word, Style(bold=True), False) for word in printable(self.lead).split())
        remedy = printable(self.remedy or "")
        for word in re.findall(rf"{re.escape(remedy)}\S*|{WORD}" if remedy else WORD, printable(self.text)):
            # A full stop would be pasted along with a remedy, so a line break stands in for it.
            if remedy and word in (remedy, f"{remedy}."):
                yield remedy, PASTEABLE, word != remedy
            else:
                yield word, Style(), False


@dataclass(frozen=True)
class Command:
    line: str
    indent: int = 2

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        text = printable(self.line, lines=True)
        yield from (Segment(" " * self.indent), Segment(text, PASTEABLE), Segment.line())


def summary(
    result: Result,
    *,
    registry: overview.Standing | None = None,
    next_steps: Sequence[str] = (),
    place: Place | None = None,
) -> RenderableType:
    """What a person should know of a result, in about one screen. `next_steps` are commands."""
    evidence = result.evidence
    sentences = (overview.score_in_words, overview.skill_in_words, overview.tuning_in_words)
    opening: list[RenderableType] = [
        Text.assemble((evidence.experiment.name, "bold"), f": {printable(overview.subject(evidence))}"),
        Paragraph(result.verdict, "", f"bold {STYLES[result.verdict]}", overview.verdict_in_words(result)),
        *(Paragraph("", text) for sentence in sentences if (text := sentence(evidence))),
        *(Paragraph("", text) for text in islice(answers.calls_in_words(evidence), 1)),
    ]
    closing: list[RenderableType] = []
    if registry:
        closing.append(Text(printable(overview.standing_in_words(registry))))
    if result.verdict is Status.FAIL:
        closing.append(Text(overview.ACCEPTING.format("--waive"), "dim"))
    if next_steps:
        closing += [Text("Next:", "bold"), *map(Command, next_steps)]
    return _spaced(
        opening,
        *_causes(result, place or Place()),
        [*_others(result), *_data(evidence)],
        [_table(by_step(evidence.backtest, brief=True))] if evidence.backtest else list(_drivers(result)),
        closing,
    )


def ranking(comparison: Comparison) -> RenderableType:
    """The candidates from the best, and the one to train."""
    metric = capitalized(metric_name(comparison.metric))
    rows = [_ranked(each, comparison) for each in comparison.candidates]
    table = _table(Listing(["Model", metric, "Verdict", "Against the best", "Tuned to"], rows, (0, 2, 3, 4)))
    troubles = list(_troubles(comparison))
    if (chosen := comparison.recommended) is None:
        name, result = next((each.name, each.result) for each in comparison.candidates if each.result)
        advice = f"No model passes its checks. What most holds back {name}, which scores best:"
        return _spaced([table], troubles, [Text(advice, "bold"), *next(_causes(result, Place()))])
    advice = f"Recommended: {chosen.name}, the simplest sound model that is as good as any.\nTrain it:"
    return _spaced([table], troubles, [Text(advice, "bold"), Command(command_for(chosen.experiment))])


def _spaced(*blocks: Sequence[RenderableType]) -> Group:
    return Group(*[part for block in blocks if block for part in (BLANK_LINE, *block)][1:])


def _causes(result: Result, place: Place) -> Iterator[list[RenderableType]]:
    """Each cause with its remedy. One that several causes share is written out once."""
    shown = []
    for headline in result.headlines:
        echoes = [f"{echo} ({result.findings[echo].status})" for echo in headline.consequences]
        parts: list[RenderableType] = [_finding(headline.name, headline.finding, echoes)]
        name, finding = to_act_on(result, headline)
        if name != headline.name:
            parts.append(Paragraph("", f"For {name}: {outcome(finding)}"))
        if finding.change not in shown:
            shown.append(finding.change)
            for way in place.ways(finding, result.evidence.experiment):
                parts += [Paragraph("", way.label), *(Command(line, MARGIN + 2) for line in way.lines)]
        yield parts


def _others(result: Result) -> Iterator[Paragraph]:
    for status in (Status.PASS, Status.SKIP):
        if names := overview.named(result, status):
            yield Paragraph(status, ", ".join(names), STYLES[status])


def _finding(name: str, finding: Finding, echoes: Sequence[str]) -> Paragraph:
    # A finding that was stored without a change has its flags within the message.
    text, remedy = finding.message, None if finding.change else finding.remedy
    if remedy and remedy not in text:
        text += f" Remedy: {remedy}"
    if echoes:
        text += f" The same cause shows in {listing(echoes, most=len(echoes))}."
    if finding.waived:
        text += f" Waived: {finding.waived}"
    return Paragraph(finding.status, text, f"bold {STYLES[finding.effective_status]}", f"{name}:", remedy)


def _data(evidence: Evidence) -> Iterator[Paragraph]:
    warnings = [note.message for note in evidence.notes if note.warning]
    for message in warnings[:MOST_NOTES]:
        yield Paragraph("Note", message)
    if more := len(warnings[MOST_NOTES:]):
        yield Paragraph("Note", f"The report and --json hold {counted(more, 'more note')} like these.")
    if aside := overview.set_aside(evidence):
        groups = "; ".join(f"{listing(columns)} ({reason})" for reason, columns in aside.items())
        yield Paragraph("Note", f"Set aside: {groups}.")


def _drivers(result: Result) -> Iterator[RenderableType]:
    """A model without terms, rules, segments or components is told by its columns."""
    evidence, every = result.evidence, drivers(result)
    if not every.rows or isinstance(evidence.model.predictor, Additive):
        every = decision_tables.importance(result)
    if not every.rows:
        return
    # The rules of a deep tree run to several lines each.
    lengths = accumulate(len("".join(row)) for row in every.rows[:MOST_DRIVERS])
    shown = max(sum(length <= MOST_DRIVERS * WIDEST for length in lengths), 1)
    yield _table(Listing(every.headings, every.rows[:shown], every.words))
    remarks = [f"The report has {more:,} more."] if (more := len(every.rows[shown:])) else []
    if len(classes := evidence.model.features.classes) > 2 and evidence.coefficients:
        remarks.append(f"Each class is set against {classes[0]}.")
    if any(map(is_unstable, strongest(evidence)[:shown])):
        remarks.append(f"{UNSTABLE} Unstable: other terms nearly repeat it (VIF above {UNSTABLE_VIF}).")
    if remarks:
        yield Text(printable(" ".join(remarks)), "dim")
    if result.interpretation.slices:
        yield Paragraph("Slice", " ".join(answers.weakness_in_words(result)))


def _table(content: Listing) -> Table:
    columns = [
        Column(Text(heading), overflow="fold")
        if j in content.words
        else Column(Text(heading), justify="right", no_wrap=True)
        for j, heading in enumerate(content.headings)
    ]
    table = Table(*columns, box=None, pad_edge=False)
    for row in content.rows:
        table.add_row(*(Text(printable(c), STYLES[c] if isinstance(c, Status) else "") for c in row))
    return table


def _ranked(candidate: Candidate, comparison: Comparison) -> list[str]:
    if candidate.result is None:
        return [candidate.name, "", "error", "", ""]
    if candidate is comparison.candidates[0]:
        against = "best"
    elif candidate.p_value is None:
        against = "too few folds to tell"
    else:
        test = p_value(candidate.p_value)
        against = f"{'worse' if candidate.differs else 'within noise'} (p{'=' * (test[0] != '<')}{test})"
    tuning = candidate.result.evidence.tuning
    return [
        candidate.name,
        f"{score(candidate.score)} ± {score(candidate.spread)}",
        candidate.result.verdict,
        against,
        " ".join(f"{key}={setting(value)}" for key, value in tuning.chosen.items()) if tuning else "",
    ]


def _troubles(comparison: Comparison) -> Iterator[Paragraph]:
    failing: dict[str, list[str]] = {}
    for each in comparison.candidates:
        if each.result is None:
            yield Paragraph("Error", f"{each.name} could not be trained. {each.error}", "red")
        elif failed := overview.named(each.result, Status.FAIL):
            failing.setdefault(listing(failed), []).append(each.name)
    for checks, names in failing.items():
        text = f"{listing(names, len(names))} fail{'s' * (len(names) == 1)} {checks}."
        yield Paragraph(Status.FAIL, text, "red")
