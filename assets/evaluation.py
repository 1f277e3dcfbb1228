"""The model fitted on all rows, and the Evidence that checks and reports read."""

import dagster as dg

from foldwise.assets.step import materialized, numbers, run_ids, step
from foldwise.core.experiment import Experiment
from foldwise.resources.stores import Stores
from foldwise.resources.training import judge_attempt


def evaluation(experiment: Experiment) -> dg.AssetsDefinition:
    folds = [f"fold_{k}" for k in range(1, experiment.folds + 1)]

    @step(experiment, "evaluation", after=folds, kinds={"scikitlearn"})
    def asset(context: dg.AssetExecutionContext, foldwise: dg.ResourceParam[Stores]) -> dg.MaterializeResult:
        """The model fitted on all rows, and the Evidence: one record of all that checks and reports read."""
        attempt = foldwise.warehouse.attempt(experiment.name, run_ids(context))
        result = judge_attempt(attempt, foldwise, experiment.score)
        document = result.to_dict()
        metadata = {"model": document["model"], "params": dg.MetadataValue.json(document["params"])}
        for part in ("cv", "train", "baseline"):
            metadata |= numbers(document["metrics"].get(part, {}), f"{part}_")
        return materialized(attempt, metadata)

    return asset
