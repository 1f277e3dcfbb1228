from typing import Annotated

import typer

from foldwise.cli.flags import read_options
from foldwise.cli.loading import MLFLOW, load
from foldwise.cli.terminal import (
    AsJson,
    Name,
    OutTable,
    ReadSettings,
    Replace,
    VersionNumber,
    emit_written,
    progress_bar,
    written_to,
)
from foldwise.core.errors import InputError


def predict(
    name: Name,
    out: Annotated[
        str, typer.Option(metavar="FILE", help="Where the scores go: .csv, .parquet, .xlsx, or a database.")
    ],
    table: Annotated[
        str | None,
        typer.Argument(
            metavar="[TABLE]",
            help="The rows to score. With `label`, by default every active entity.",
            show_default=False,
        ),
    ] = None,
    out_table: OutTable = None,
    replace: Replace = False,
    version: VersionNumber = None,
    as_of: Annotated[
        str | None,
        typer.Option(metavar="DATE", help="Score as of this time, from the events before it."),
    ] = None,
    interval: Annotated[
        float | None, typer.Option(metavar="LEVEL", help="Add a prediction interval, such as 0.95.")
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add the reasons for each prediction.")] = False,
    log: Annotated[bool, typer.Option("--log", help="Log the predictions, for `foldwise monitor`.")] = False,
    adverse: Annotated[
        str | None,
        typer.Option(
            metavar="OUTCOME", help="Add each row's reasons for this bad outcome: a class, high or low."
        ),
    ] = None,
    reasons: Annotated[
        int | None, typer.Option(metavar="N", help="How many adverse reasons to give; 4 by default.")
    ] = None,
    read: ReadSettings = None,
    as_json: AsJson = False,
) -> None:
    """Score a table, or every active entity, with the champion."""
    if interval is not None and not 0 < interval < 1:
        raise InputError(f"--interval is {interval:g}, but should lie between 0 and 1, such as 0.95.")
    with progress_bar("Reading") as progress:
        load("foldwise.resources.scorer", *MLFLOW)
        from foldwise.core.experiment import Scoring
        from foldwise.core.span import moment_text
        from foldwise.pipelines.project import Project
        from foldwise.reading.destinations import Destination
        from foldwise.resources.scorer import score
        from foldwise.resources.tracking.registry import Registry

        destination = Destination(out, out_table, replace)
        destination.require_fitting_table()
        scoring = Scoring.parse(
            {"source": table or "", "out": out, "table": out_table, "read": read_options(read or [])}
        )
        registry = Registry.here()
        found = registry.find(name, version)
        scored = score(
            registry,
            found,
            scoring,
            replace=replace,
            interval=interval,
            explain=explain,
            adverse=adverse,
            reasons=reasons,
            log=log,
            as_of=as_of,
            current=Project.here().experiment(name),
            progress=progress,
        )
    fields = {"as_of": moment_text(scored.as_of)} if scored.as_of else {}
    fields |= written_to(destination)
    when = f" as of {fields['as_of']}" if scored.as_of else ""
    sentence = f"Scored {scored.rows:,} rows{when} with {name} version {found.number}, into {destination}"
    emit_written(found, sentence, as_json, scored.warnings, rows=scored.rows, **fields)
