"""Column roles, the folds, and what each fold learns about its own training rows."""

import dagster as dg

from foldwise.assets.displays.training import plan_metadata
from foldwise.assets.step import materialized, run_ids, step
from foldwise.core.experiment import Experiment
from foldwise.resources.stores import Stores
from foldwise.resources.training import plan_attempt


def standardized(experiment: Experiment) -> dg.AssetsDefinition:
    @step(experiment, "standardized", after=["raw_table"], kinds={"python"})
    def asset(context: dg.AssetExecutionContext, foldwise: dg.ResourceParam[Stores]) -> dg.MaterializeResult:
        """Each column's role, each row's fold, and how each fold fills, encodes and scales the columns.

        Each fold learns that from its own training rows, so that nothing leaks from its held-out rows.
        """
        attempt = foldwise.warehouse.attempt(experiment.name, run_ids(context))
        return materialized(attempt, plan_metadata(plan_attempt(attempt, foldwise)))

    return asset
