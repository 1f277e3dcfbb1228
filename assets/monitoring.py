"""Logged predictions compared with their outcomes, with the check `live_performance`."""

import dagster as dg

from foldwise.assets.displays.findings import asset_check
from foldwise.assets.displays.scores import monitoring_metadata
from foldwise.assets.step import key, step
from foldwise.core.experiment import Experiment
from foldwise.core.finding import Finding, Status
from foldwise.core.monitoring.live.performance import CHECK
from foldwise.resources.live.scheduled import monitor_as_scheduled
from foldwise.resources.runs import warn
from foldwise.resources.stores import Stores


def monitoring(experiment: Experiment) -> dg.AssetsDefinition:
    spec = dg.AssetCheckSpec(
        CHECK,
        asset=key(experiment, "monitoring"),
        description="The champion performs as well on real outcomes as it did in cross-validation.",
    )
    after = "predictions" if experiment.scoring else "champion"

    @step(experiment, "monitoring", after=[after], kinds={"duckdb"}, check_specs=[spec])
    def asset(context: dg.AssetExecutionContext, foldwise: dg.ResourceParam[Stores]) -> dg.MaterializeResult:
        """The logged predictions, compared with the real outcomes that are known so far."""
        document, trouble = monitor_as_scheduled(foldwise.registry, experiment)
        if trouble:
            warn(context.instance, context.run, trouble)
        check = document["checks"][CHECK]
        finding = Finding(Status(check["status"]), check["message"], check["value"])
        if finding.fired:
            warn(context.instance, context.run, finding.message)
        return dg.MaterializeResult(
            metadata=monitoring_metadata(document), check_results=[asset_check(CHECK, finding)]
        )

    return asset
