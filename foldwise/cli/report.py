from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from foldwise.cli.terminal import AsJson, Name, VersionNumber, emit, emit_json, progress_bar
from foldwise.core.errors import InputError

if TYPE_CHECKING:
    from foldwise.core.result import Result
    from foldwise.report.advice import Place


def report(
    name: Name,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write it, such as report.html.")],
    version: VersionNumber = None,
    as_json: AsJson = False,
) -> None:
    """Write a model's HTML report.

    It is the champion's, or the newest version's if there is no champion.
    """
    refuse_to_overwrite(out)
    with progress_bar("Drawing the report"):
        from foldwise.resources.registry import Registry

        registry = Registry.here()
        if version is None:
            found = registry.champion(name) or registry.known_versions(name)[-1]
        else:
            found = registry.find(name, version)
        write_report(registry.result(found), out, registry.standing(found))
    if as_json:
        emit_json({"name": name, "version": found.number, "out": str(out)})
    else:
        emit(f"Wrote the report of {name} version {found.number} to {out}")


def refuse_to_overwrite(path: Path) -> None:
    """A slip such as `--report churn.csv` must not cost anyone their table."""
    if path.is_dir() or path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: the report is an HTML file, so give it a name that ends in .html.")


def write_report(
    result: "Result", path: Path, registry: dict[str, Any] | None = None, place: "Place | None" = None
) -> None:
    from foldwise.reading.atomic import replacing
    from foldwise.report.page import render_report
    from foldwise.report.plots import draw_plots

    page = render_report(result, draw_plots(result), registry=registry, place=place)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")
