"""Prints for the commands. Results go to standard output, and progress and errors to standard error."""

import json
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from rich.table import Table

    from foldwise.reading.destinations import Destination
    from foldwise.resources.tracking.versions import Version

FAULT = 1
BAD_INPUT = 2
FAILED = 3

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else.")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The experiment's name.", show_default=False)]
VersionNumber = Annotated[
    int | None, typer.Option("--version", metavar="N", help="Use this version instead of the champion.")
]


ReadSettings = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="How to read TABLE, such as sheet=2024. Repeatable."),
]
OutTable = Annotated[
    str | None,
    typer.Option("--out-table", metavar="NAME", help="The table to write, if --out is a database."),
]
Replace = Annotated[
    bool, typer.Option("--replace", help="Replace that table even if foldwise did not write it.")
]


def emit(renderable: Any) -> None:
    """Print text as it is, or anything that Rich can draw."""
    if isinstance(renderable, str):
        typer.echo(renderable)
        return
    from rich.console import Console

    Console(markup=False, highlight=False, emoji=False).print(renderable, crop=False)


def emit_json(document: Any) -> None:
    typer.echo(json.dumps(document, indent=2, allow_nan=False))


def print_error(message: str) -> None:
    typer.echo(f"{typer.style('Error:', fg='red', bold=True)} {message}", err=True)


def warn(message: str) -> None:
    typer.echo(f"{typer.style('Warning:', fg='yellow', bold=True)} {message}", err=True)


def emit_written(
    version: "Version", sentence: str, as_json: bool, warnings: Sequence[str] = (), **fields: Any
) -> None:
    """Report that a version's output was written: print the warnings, and then the sentence or the JSON.

    A warning is added if the version failed its checks or has not been approved.
    """
    if version.failed:
        warnings = [f"Version {version.number} failed {version.facts.failed_checks}.", *warnings]
    elif version.needs_approval and not (version.is_accepted or version.facts.as_of):
        warnings = [f"Version {version.number} has not been approved.", *warnings]
    for warning in warnings:
        warn(warning)
    if as_json:
        emit_json({"name": version.name, "version": version.number, **fields, "warnings": warnings})
    else:
        emit(sentence)


def written_to(destination: "Destination") -> dict[str, Any]:
    """Return the JSON fields that say where a table went, without the address's secrets."""
    return {"out": destination.origin} | ({"table": destination.table} if destination.table else {})


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> "Table":
    from rich.table import Column, Table

    listing = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in rows:
        listing.add_row(*row)
    return listing


def command_line(*words: object) -> str:
    """Return the `foldwise` command with these arguments, quoted for a shell."""
    return shlex.join(["foldwise", *map(str, words)])


@contextmanager
def progress_bar(first_label: str) -> Iterator[Callable[[str, int, int], None]]:
    """Yield a function `progress(label, done, total)` that updates a progress bar.

    The bar shows only in a terminal, and is erased at the end.
    """
    if not sys.stderr.isatty():
        yield lambda label, done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
    )
    console = Console(stderr=True)
    with Progress(
        *columns, console=console, transient=True, refresh_per_second=5, redirect_stdout=False
    ) as bar:
        task = bar.add_task(first_label, total=None)
        yield lambda label, done, total: bar.update(
            task, description=label, completed=done, total=total or None
        )
