import warnings
from pathlib import Path
from typing import Annotated

import typer

from foldwise.cli.loading import MLFLOW, load
from foldwise.cli.terminal import AsJson, Name, VersionNumber, emit_written, progress_bar


def _number_option(words: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="NUMBER", help=words)


def _table_names(texts: list[str]) -> dict[str, str]:
    """Return the database's name for each table, from [NAME=]TABLE texts. Without NAME it is the source's."""
    tables: dict[str, str] = {}
    for text in texts:
        name, equals, table = text.partition("=")
        tables |= {name: table} if equals and name.isidentifier() else {"source": text}
    return tables


def export(
    name: Name,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write it: .sql, .xlsx or .csv.")],
    version: VersionNumber = None,
    dialect: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="duckdb (the default), postgres, sqlite, bigquery, snowflake or spark."
        ),
    ] = None,
    table: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]TABLE",
            help="The table that the SQL reads; source by default. NAME names a further table.",
        ),
    ] = None,
    points: Annotated[float | None, _number_option("A scorecard's base score; 600 by default.")] = None,
    odds: Annotated[
        float | None, _number_option("The odds against the positive class that get --points; 50 by default.")
    ] = None,
    double: Annotated[float | None, _number_option("The points that double the odds; 20 by default.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write the champion as SQL, or as tables to apply by hand."""
    with progress_bar("Exporting"):
        load("foldwise.export", *MLFLOW)
        from foldwise import export as formats
        from foldwise.resources.tracking.registry import Registry

        scale = formats.ScorecardScale.asked(points, odds, double)
        registry = Registry.here()
        found = registry.find(name, version)
        result = registry.result(found)
        tables = _table_names(table or [])
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", category=UserWarning, module="foldwise")
            formats.export(result, out, found.number, dialect=dialect, table=tables, scale=scale)
    doubts = [str(each.message) for each in caught]
    emit_written(found, f"Exported {name} version {found.number} to {out}", as_json, doubts, out=str(out))
