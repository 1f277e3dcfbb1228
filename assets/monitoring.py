"""Logged predictions beside what then happened, with the check `live_performance`."""

import dagster as dg

from foldwise.assets.model import asset_check
from foldwise.assets.step import key, numbers, picture, step
from foldwise.core.experiment import Experiment
from foldwise.core.finding import Finding, Status
from foldwise.core.monitoring.live_performance import CHECK
from foldwise.resources.live.scheduled import monitor_as_scheduled
from foldwise.resources.runs import warn
from foldwise.resources.stores import Stores


def monitoring(experiment: Experiment) -> dg.AssetsDefinition:
    spec = dg.AssetCheckSpec(
        CHECK,
        asset=key(experiment, "monitoring"),
        description="Logged predictions come true as often as cross-validation promised.",
    )
    after = "predictions" if experiment.scoring else "champion"

    @step(experiment, "monitoring", after=[after], kinds={"duckdb"}, check_specs=[spec])
    def asset(context: dg.AssetExecutionContext, foldwise: dg.ResourceParam[Stores]) -> dg.MaterializeResult:
        """The prediction log, joined to the outcomes that are known so far."""
        from foldwise.report.plots.live import history_plots

        document, trouble = monitor_as_scheduled(foldwise.registry, experiment)
        if trouble:
            warn(context.instance, context.run, trouble)
        check = document["checks"][CHECK]
        batches = document["batches"]
        finding = Finding(Status(check["status"]), check["message"], check["value"])
        if finding.fired:
            warn(context.instance, context.run, finding.message)
        newest = next((batch for batch in reversed(batches) if batch["matched"]), None)
        return dg.MaterializeResult(
            metadata={
                "batches": len(batches),
                "predictions": sum(batch["rows"] for batch in batches),
                "outcomes": sum(batch["matched"] for batch in batches),
                "notes": dg.MetadataValue.json(document["notes"]),
                **(numbers(newest["metrics"], "live_") if newest else {}),
                **{plot.title: picture(plot) for plot in history_plots(document)},
            },
            check_results=[asset_check(CHECK, finding)],
        )

    return asset
