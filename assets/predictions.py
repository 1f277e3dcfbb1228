"""The champion's scores for the experiment's `score` source, or its forecast."""

from collections.abc import Iterator

import dagster as dg

from foldwise.assets.expectations import expectation_results, expectation_specs, refusal
from foldwise.assets.step import key, picture, step
from foldwise.core.evidence.outlook import MOST_SERIES_SHOWN
from foldwise.core.experiment import Experiment, Scoring
from foldwise.core.redaction import public_address
from foldwise.reading.sql.expectations import UnmetError
from foldwise.resources.forecaster import latest_outlook
from foldwise.resources.freshness import ONLY_IF_CHANGED
from foldwise.resources.runs import warn
from foldwise.resources.scheduled_scoring import deliver_scores
from foldwise.resources.stores import Stores
from foldwise.resources.tracking.registry import Registry
from foldwise.resources.tracking.versions import Version

FAMILIAR = "like_the_training_rows"


def predictions(experiment: Experiment, scoring: Scoring) -> dg.AssetsDefinition:
    familiar = dg.AssetCheckSpec(
        FAMILIAR,
        asset=key(experiment, "predictions"),
        description="The scored rows resemble those that the champion learned from.",
    )

    @step(
        experiment,
        "predictions",
        after=["champion"],
        kinds={"python"},
        check_specs=[familiar, *expectation_specs(experiment, "predictions")],
        output_required=False,
    )
    def asset(context: dg.AssetExecutionContext, foldwise: dg.ResourceParam[Stores]) -> Iterator:
        """The champion's scores, written whole or not at all, and logged."""
        only_if_changed = ONLY_IF_CHANGED in context.run.tags
        try:
            delivery = deliver_scores(foldwise.registry, experiment, scoring, only_if_changed=only_if_changed)
        except UnmetError as error:
            yield from refusal(experiment, error)
            return
        checks = _checks(experiment, delivery.warnings)
        if delivery.rows_written is None:
            # Dagster wants each check's result even where nothing is materialized.
            yield from checks
            return
        for warning in delivery.warnings:
            warn(context.instance, context.run, warning)
        yield dg.MaterializeResult(
            metadata={
                "dagster/row_count": delivery.rows_written,
                "model_version": delivery.version.number,
                "model_verdict": delivery.version.facts.verdict,
                **_where_written(scoring),
                **_latest_forecast(foldwise.registry, delivery.version),
            },
            data_version=dg.DataVersion(delivery.mark),
            check_results=checks,
        )

    return asset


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


def _checks(experiment: Experiment, warnings: list[str]) -> list[dg.AssetCheckResult]:
    """Return the results of the familiarity check and of the `expect` conditions, which were all met."""
    familiar = dg.AssetCheckResult(
        check_name=FAMILIAR,
        passed=not warnings,
        severity=dg.AssetCheckSeverity.WARN,
        metadata={"warnings": dg.MetadataValue.json(warnings)},
    )
    return [familiar, *expectation_results(experiment)]
