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
from foldwise.report.drivers import Listing
from foldwise.report.formats import printable

STYLES = {Status.PASS: "green", Status.WARN: "yellow", Status.FAIL: "red", Status.SKIP: "dim"}
PASTEABLE = Style(color="cyan")
WIDEST = 110
MARGIN = 6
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


def as_table(content: Listing) -> Table:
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
