"""The parts that a terminal's output is built from: paragraphs, commands and tables."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.style import Style
from rich.table import Column, Table
from rich.text import Text

from foldwise.core.finding import Status
from foldwise.report.formats import printable
from foldwise.report.text_table import TextTable

STYLES = {Status.PASS: "green", Status.WARN: "yellow", Status.FAIL: "red", Status.SKIP: "dim"}
PASTEABLE = Style(color="cyan")
MOST_LINE_WIDTH = 110
MARGIN = 6
# A flag stays on one line with its value, quoted or not.
WORD = r"""--[a-z-]+[ =](?:'[^']*'|\S)+|\S+"""


@dataclass(frozen=True)
class Paragraph:
    """Text with a label in the left margin. It is wrapped between words."""

    label: str
    text: str
    label_style: str = "bold"
    lead: str = ""  # Bold words before the text.

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Segment(self.label, Style.parse(self.label_style))
        used = len(self.label)
        gap = MARGIN - len(self.label)
        for word, style in self._words():
            if used > MARGIN and used + gap + cell_len(word) > min(options.max_width, MOST_LINE_WIDTH):
                yield Segment.line()
                used = 0
                gap = MARGIN
            yield from (Segment(" " * gap), Segment(word, style))
            used += gap + cell_len(word)
            gap = 1
        yield Segment.line()

    def _words(self) -> Iterator[tuple[str, Style]]:
        yield from ((word, Style(bold=True)) for word in printable(self.lead).split())
        yield from ((word, Style()) for word in re.findall(WORD, printable(self.text)))


@dataclass(frozen=True)
class Command:
    """An indented line to paste into a shell, which is never wrapped."""

    line: str
    indent: int = 2

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        text = printable(self.line, lines=True)
        yield from (Segment(" " * self.indent), Segment(text, PASTEABLE), Segment.line())


def as_table(content: TextTable) -> Table:
    """Return the TextTable as a Rich table, with its numbers aligned right and its statuses in colour."""
    columns = []
    for j, heading in enumerate(content.headings):
        if j in content.text_columns:
            columns.append(Column(Text(heading), overflow="fold"))
        else:
            # Figures with intervals must wrap, or a narrow screen would cut them and hide the rows' names.
            has_intervals = any(" (" in row[j] for row in content.rows)
            columns.append(Column(Text(heading), justify="right", no_wrap=not has_intervals, overflow="fold"))
    table = Table(*columns, box=None, pad_edge=False)
    for row in content.rows:
        table.add_row(*(Text(printable(c), STYLES[c] if isinstance(c, Status) else "") for c in row))
    return table
