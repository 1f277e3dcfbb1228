"""A model as a file that scores without foldwise: SQL, or tables for a spreadsheet."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.result import Result
from foldwise.core.table import SOURCE
from foldwise.export.tables import ScorecardScale, Sheet, notes, sheets
from foldwise.reading.atomic import replacing
from foldwise.reading.destinations import inputs_of
from foldwise.reading.output import refuse_to_replace, write_table

# Points are shown to two places, and other numbers in full.
FORMATS = {"points": "0.00", "exposure": "#,##0.0"}
MOST_ROWS_IN_A_SHEET = 2**20 - 1  # One of Excel's rows is taken by the header.


def export(
    result: Result,
    path: Path,
    version: int | None = None,
    *,
    dialect: str | None = None,
    table: str | Mapping[str, str] | None = None,
    scale: ScorecardScale | None = None,
) -> None:
    """Write the model to `path` in the format that its suffix names: .sql, .xlsx or .csv.

    The file is written whole or not at all. `result` holds the trained model. `version` is named in the
    title, and SQL also gives it as the column `model_version`.

    `dialect` and `table` are for SQL only. `dialect` names the engine, DuckDB by default. `table` is the
    warehouse's name for the source, or a mapping with its names for the source and the further tables.

    `scale` sets a scorecard's points, and is only for the .xlsx or .csv of a model with two classes.
    """
    evidence = result.evidence
    suffix = path.suffix.lower()
    experiment = evidence.experiment
    experiment.study_kind.require("export", experiment.name)
    own = evidence.model.own_estimator
    if own:
        raise InputError(
            f"{own.name} is your own estimator, and foldwise cannot write it as SQL or as tables. Score with "
            "`predict` or the MLflow model. `compare` shows whether a built-in model could replace it."
        )
    if suffix not in (".sql", ".xlsx", ".csv"):
        raise InputError(f"{path}: the name must end in .sql, .xlsx or .csv, to give the format.")
    if suffix != ".sql" and (dialect or table):
        raise InputError(f"{path}: `dialect` and `table` are only for a file that ends in .sql.")
    if scale and (suffix == ".sql" or len(evidence.model.features.classes) != 2):
        raise InputError(f"{path}: scorecard points need a model of two classes, and an .xlsx or .csv file.")
    refuse_to_replace(path, [each.source for each in inputs_of(experiment)])
    name = experiment.name + (f" version {version}" if version else "")
    title = f"{name} ({evidence.model.spec.name}, verdict {result.verdict}), exported by foldwise"
    if suffix == ".sql":
        from foldwise.export.sql import as_sql

        tables = {SOURCE: table} if table and isinstance(table, str) else dict(table or {})
        text = as_sql(evidence, title, version, dialect or "duckdb", tables)
        with replacing(path) as draft:
            draft.write_text(text, encoding="utf-8", newline="")
        return
    all_sheets = sheets(evidence, scale or ScorecardScale())
    if suffix == ".csv":
        # The sheets differ only in their last columns.
        all_columns = {key: cells for sheet in all_sheets for key, cells in sheet.rows.items()}
        write_table([pd.DataFrame(all_columns)], path)
    else:
        if len(all_sheets[0].rows) > MOST_ROWS_IN_A_SHEET:
            raise InputError(
                f"{path}: the model has {len(all_sheets[0].rows):,} entries, and a sheet holds only "
                f"{MOST_ROWS_IN_A_SHEET:,}. Export it as .csv or .sql."
            )
        about = pd.DataFrame(
            [("Model", title), *notes(evidence.model, all_sheets)], columns=["topic", "how to apply it"]
        )
        with replacing(path) as draft:
            _write_workbook([*all_sheets, Sheet("About", "", about)], draft)


def _write_workbook(made: list[Sheet], path: Path) -> None:
    import xlsxwriter

    with (
        path.open("wb") as file,
        xlsxwriter.Workbook(file, {"in_memory": True, "nan_inf_to_errors": True}) as book,
    ):
        bold = book.add_format({"bold": True, "bottom": 1})
        for each in made:
            sheet = book.add_worksheet(each.name)
            sheet.freeze_panes(1, 0)
            for column_index, (name, cells) in enumerate(each.rows.items()):
                longest = max(len(str(name)), *(len(cell) if isinstance(cell, str) else 12 for cell in cells))
                style = {"num_format": FORMATS.get(str(name), "General"), "text_wrap": True, "valign": "top"}
                sheet.set_column(column_index, column_index, min(longest + 2, 100), book.add_format(style))
                sheet.write_string(0, column_index, name, bold)
                for row, cell in cells.dropna().items():
                    write = sheet.write_string if isinstance(cell, str) else sheet.write_number
                    write(row + 1, column_index, cell)
