"""Numbers, plots, notes and the user's text in the forms that Dagster can show."""

import base64
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import dagster as dg

from foldwise.core.table import Note

if TYPE_CHECKING:
    from foldwise.report.plots import Plot

# What Markdown may read as markup or as a link. An underscore inside a word is neither.
MARKUP = re.compile(
    r"[\\`*\[<&~|@$\n]|(?<![^\W_])_|_(?![^\W_])|://|www\.|^(\s|[#>+=-]|\d+[.)])", re.IGNORECASE
)


def numbers(values: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """Return the values that are not None as plain floats, with `prefix` before each name.

    Dagster plots such floats from run to run, and cannot store NumPy's.
    """
    return {prefix + name: float(value) for name, value in values.items() if value is not None}


def picture(plot: "Plot") -> dg.MetadataValue:
    """Return a plot as Markdown metadata with the SVG embedded."""
    encoded = base64.b64encode(plot.svg.encode()).decode()
    return dg.MetadataValue.md(f"![{plot.name}](data:image/svg+xml;base64,{encoded})")


def notes_list(notes: Iterable[Note]) -> dg.MetadataValue | None:
    """Return the notes as JSON metadata, or None if there are none."""
    lines = [{"note": note.message} | ({"lines": list(note.lines)} if note.lines else {}) for note in notes]
    return dg.MetadataValue.json(lines) if lines else None


def as_markdown(text: str) -> str:
    """Return Markdown that shows as this text: the text itself, or else a code span.

    Dagster's catalog shows a description unrendered, so backslashes before the punctuation would be seen.
    """
    if not MARKUP.search(text):
        return text
    longest_backtick_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * (1 + longest_backtick_run)
    padding = " " if "`" in text else ""
    # A blank line would end the span.
    return f"{fence}{padding}{' '.join(text.splitlines())}{padding}{fence}"
