"""Writes a result's HTML report to a file."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from foldwise.core.errors import InputError

if TYPE_CHECKING:
    from foldwise.core.result import Result
    from foldwise.report.advice import Invocation


def require_html_name(path: Path) -> None:
    """Raise InputError unless the path names an HTML file.

    A slip such as `--report churn.csv` must not cost anyone their table.
    """
    if path.is_dir() or path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: the report is an HTML file, so give it a name that ends in .html.")


def write_report(
    result: "Result",
    path: Path,
    registry: dict[str, Any] | None = None,
    invocation: "Invocation | None" = None,
    monitored: dict[str, Any] | None = None,
) -> None:
    """Draw the plots and write the report to `path`, whole or not at all.

    `render_report` describes `registry`, `place` and `monitored`.
    """
    from foldwise.reading.atomic import replacing
    from foldwise.report.page import render_report
    from foldwise.report.plots import draw_plots

    page = render_report(
        result, draw_plots(result), registry=registry, invocation=invocation, monitored=monitored
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")
