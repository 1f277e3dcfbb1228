from typing import Annotated

import typer

from foldwise.cli.loading import MLFLOW, load
from foldwise.cli.terminal import (
    AsJson,
    Name,
    OutTable,
    Replace,
    VersionNumber,
    emit_written,
    progress_bar,
    written_to,
)
from foldwise.core.errors import InputError


def forecast(
    name: Name,
    out: Annotated[
        str,
        typer.Option(metavar="FILE", help="Where the forecast goes: .csv, .parquet, .xlsx, or a database."),
    ],
    out_table: OutTable = None,
    replace: Replace = False,
    version: VersionNumber = None,
    interval: Annotated[
        float | None, typer.Option(metavar="LEVEL", help="Add a prediction interval, such as 0.9.")
    ] = None,
    future: Annotated[
        str | None,
        typer.Option(metavar="TABLE", help="A table with the future values of the `known` columns."),
    ] = None,
    log: Annotated[bool, typer.Option("--log", help="Keep the forecast for `foldwise monitor`.")] = False,
    as_json: AsJson = False,
) -> None:
    """Forecast the periods after the source's newest rows with the champion."""
    if interval is not None and not 0 < interval < 1:
        raise InputError(f"--interval is {interval:g}, but should lie between 0 and 1, such as 0.9.")
    with progress_bar("Forecasting"):
        load("foldwise.resources.forecaster", *MLFLOW)
        from foldwise.pipelines.project import Project
        from foldwise.reading.destinations import Destination
        from foldwise.resources.forecaster import write_forecast
        from foldwise.resources.tracking.registry import Registry

        destination = Destination(out, out_table, replace)
        destination.require_fitting_table()
        registry = Registry.here()
        found = registry.find(name, version)
        current = Project.here().experiment(name)
        made = write_forecast(
            registry, found, current, destination, future=future, interval=interval, log=log
        )
    sentence = f"Forecast {len(made.rows):,} rows with {name} version {found.number}, into {destination}"
    emit_written(found, sentence, as_json, made.warnings, rows=len(made.rows), **written_to(destination))
