"""The metadata and the check results of scheduled scoring and of monitoring."""

from typing import Any

import dagster as dg

from foldwise.assets.displays.values import numbers, picture
from foldwise.core.evidence.outlook import MOST_SERIES_SHOWN
from foldwise.core.experiment import Scoring
from foldwise.core.redaction import public_address
from foldwise.resources.forecaster import latest_outlook
from foldwise.resources.scheduled_scoring import WrittenScores
from foldwise.resources.tracking.registry import Registry
from foldwise.resources.tracking.versions import Version

SIMILARITY_CHECK = "like_the_training_rows"


def scores_metadata(registry: Registry, scoring: Scoring, written: WrittenScores) -> dict[str, Any]:
    """Return how many rows were scored, by which version and to where, with the forecast if it is one."""
    return {
        "dagster/row_count": written.rows_written,
        "model_version": written.version.number,
        "model_verdict": written.version.facts.verdict,
        **_where_written(scoring),
        **_latest_forecast(registry, written.version),
    }


def similarity_result(warnings: list[str]) -> dg.AssetCheckResult:
    """Return the result of the check that the scored rows resemble the training rows."""
    return dg.AssetCheckResult(
        check_name=SIMILARITY_CHECK,
        passed=not warnings,
        severity=dg.AssetCheckSeverity.WARN,
        metadata={"warnings": dg.MetadataValue.json(warnings)},
    )


def monitoring_metadata(document: dict[str, Any]) -> dict[str, Any]:
    """Return the counts, the newest live metrics and the plots of what `monitor --json` prints."""
    from foldwise.report.plots.live import history_plots

    batches = document["batches"]
    newest = next((batch for batch in reversed(batches) if batch["matched"]), None)
    return {
        "batches": len(batches),
        "predictions": sum(batch["rows"] for batch in batches),
        "outcomes": sum(batch["matched"] for batch in batches),
        "notes": dg.MetadataValue.json(document["notes"]),
        **(numbers(newest["metrics"], "live_") if newest else {}),
        **{plot.title: picture(plot) for plot in history_plots(document)},
    }


def _where_written(scoring: Scoring) -> dict[str, dg.MetadataValue]:
    """Return the metadata that names the file or the table that the scores went to."""
    shown: dict[str, dg.MetadataValue] = {}
    if scoring.out:
        shown["path"] = dg.MetadataValue.path(public_address(scoring.out))
    if scoring.table:
        shown["dagster/table_name"] = dg.MetadataValue.text(scoring.table)
    return shown


def _latest_forecast(registry: Registry, version: Version) -> dict[str, dg.MetadataValue]:
    """Return the table and the plot of the forecast that the version has just logged, if it logged one."""
    from foldwise.report.plots import Plot
    from foldwise.report.plots.forecasts import draw_series
    from foldwise.report.presentations.forecast import outlook_in_words, outlook_table

    outlook = latest_outlook(registry, version)
    if outlook is None:
        return {}
    experiment = registry.result(version).evidence.experiment
    table = outlook_table(experiment, outlook)
    records = [dg.TableRecord(dict(zip(table.headings, row, strict=True))) for row in table.rows]
    schema = dg.TableSchema([dg.TableColumn(heading) for heading in table.headings])
    shown: dict[str, dg.MetadataValue] = {
        "about": dg.MetadataValue.text(f"{outlook_in_words(outlook)} {table.note}".strip()),
        "forecast": dg.MetadataValue.table(records, schema=schema),
    }
    for k in range(MOST_SERIES_SHOWN):
        canvas = draw_series(k, experiment, outlook)
        if canvas:
            shown[canvas.title] = picture(Plot(f"forecast_{k + 1}", canvas.title, canvas.svg(), key=True))
    return shown
