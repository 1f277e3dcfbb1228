from typing import Annotated

import typer

from foldwise.cli.flags import read_options
from foldwise.cli.loading import MLFLOW, load
from foldwise.cli.terminal import AsJson, Name, ReadSettings, emit, emit_json, progress_bar, warn
from foldwise.core.errors import InputError


def diff(
    name: Name,
    before: Annotated[
        int, typer.Argument(metavar="A", help="The version to start from.", show_default=False)
    ],
    after: Annotated[int, typer.Argument(metavar="B", help="The version to review.", show_default=False)],
    table: Annotated[
        str | None,
        typer.Option(
            "--table",
            metavar="TABLE",
            help="Compare the predictions for these rows, instead of B's training rows.",
        ),
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Write every row that changed: .csv, .parquet or .xlsx."),
    ] = None,
    read: ReadSettings = None,
    as_json: AsJson = False,
) -> None:
    """Show what differs between two versions.

    It compares their columns, settings, importance and effects, and lists the rows whose predictions changed.
    """
    if read and table is None:
        raise InputError("--read applies to the table that --table names. Add --table, or leave --read out.")
    with progress_bar("Comparing"):
        load("foldwise.resources.diffing", *MLFLOW)
        from foldwise.core.experiment import ReadOptions
        from foldwise.pipelines.project import Project
        from foldwise.reading.destinations import Destination, Input, inputs_of, write_scores
        from foldwise.report.version_diff import for_terminal
        from foldwise.report.version_names import VersionNames
        from foldwise.resources.diffing import compare_versions
        from foldwise.resources.tracking.registry import Registry

        registry = Registry.here()
        versions = (registry.find(name, before), registry.find(name, after))
        current = Project.here().experiment(name)
        settings = ReadOptions.parse(read_options(read or []))
        compared = compare_versions(registry, *versions, table=table, read=settings, current=current)
        if out is not None:
            inputs = inputs_of(compared.pair.before.experiment, compared.pair.after.experiment, current)
            given = [Input(table, settings.table)] if table else []
            write_scores([compared.moved_rows()], Destination(out), [*given, *inputs])
    for warning in compared.warnings:
        warn(warning)
    if as_json:
        emit_json(compared.to_dict())
        return
    names = VersionNames(f"version {before}", f"version {after}", compared.pair.after.experiment.target)
    emit(f"{name}, from version {before} to version {after}")
    for part in for_terminal(compared.diff, compared.checks, names):
        emit(part)
    if out is not None:
        emit(f"\nWrote the rows that changed to {Destination(out)}")
    elif compared.diff.moves and compared.diff.moves.changed:
        emit("\n--out FILE writes every row that changed.")
