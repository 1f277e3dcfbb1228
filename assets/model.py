"""An MLflow run and a registered version, with each check as an asset check."""

from collections.abc import Iterator

import dagster as dg

from foldwise.assets.displays.findings import asset_checks, failure_of_checks
from foldwise.assets.displays.training import version_metadata
from foldwise.assets.step import key, materialized, run_ids, step
from foldwise.core.checks.rule_sets import check_descriptions
from foldwise.core.experiment import Experiment
from foldwise.core.result import Result
from foldwise.resources.decisions import decide_and_notify
from foldwise.resources.stores import Stores
from foldwise.resources.tracking.publishing import publish


def model(experiment: Experiment) -> dg.AssetsDefinition:
    checks = check_descriptions(experiment)
    specs = [
        dg.AssetCheckSpec(name, asset=key(experiment, "model"), description=description, blocking=True)
        for name, description in checks.items()
    ]

    @step(experiment, "model", after=["evaluation"], kinds={"mlflow"}, check_specs=specs)
    def asset(
        context: dg.AssetExecutionContext, foldwise: dg.ResourceParam[Stores]
    ) -> Iterator[dg.MaterializeResult]:
        """The new version, registered in MLflow with its checks. One that fails them is registered too."""
        tracker = foldwise.tracker
        registry = foldwise.registry
        attempt = foldwise.warehouse.attempt(experiment.name, run_ids(context))
        result = attempt.load("evaluation", Result)
        version, plots = publish(attempt, result, context.run.run_id, tracker, registry)
        if version.failed:
            # A blocking check stops the run here, so the step that would record the refusal never starts.
            decide_and_notify(context, experiment, registry, version)
        metadata = version_metadata(version, tracker.link(version.run_id), plots)
        yield materialized(attempt, metadata, check_results=asset_checks(experiment, result, checks))
        if version.failed:
            raise failure_of_checks(experiment, version, result)

    return asset
