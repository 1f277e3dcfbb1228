"""Logged predictions beside what then happened, with the check `live_performance`."""

import dagster as dg

from foldwise.assets.model import asset_check
from foldwise.assets.step import key, numbers, picture, step
from foldwise.core.experiment import Experiment
from foldwise.core.finding import Finding, Status
from foldwise.core.monitoring.live_performance import CHECK
from foldwise.reading.atomic import replace_text
from foldwise.resources.live.alerts import tell_of_a_fall
from foldwise.resources.live.monitor import mark_file, monitor, monitoring_mark
from foldwise.resources.runs import warn
from foldwise.resources.stores import Stores


def is_monitored(experiment: Experiment) -> bool:
    return bool(experiment.target and (experiment.scoring or experiment.outcomes))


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

        mark = monitoring_mark(foldwise.home, experiment)
        document = monitor(foldwise.registry, experiment)
        replace_text(mark_file(foldwise.home, experiment.name), mark)
        if trouble := tell_of_a_fall(foldwise.home, experiment, document):
            warn(context.instance, context.run, trouble)
        check, batches = document["checks"][CHECK], document["batches"]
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
