"""One asset per fold: the model fitted without it, and its predictions for it."""

import dagster as dg

from foldwise.assets.displays.training import fold_metadata
from foldwise.assets.step import materialized, run_ids, step
from foldwise.core.experiment import Experiment
from foldwise.resources.stores import Stores
from foldwise.resources.training import fit_and_store_fold


def fold(experiment: Experiment, k: int) -> dg.AssetsDefinition:
    description = f"The model fitted without fold {k}, with its scores and predictions on that fold."

    @step(experiment, f"fold_{k}", after=["standardized"], kinds={"scikitlearn"}, description=description)
    def asset(context: dg.AssetExecutionContext, foldwise: dg.ResourceParam[Stores]) -> dg.MaterializeResult:
        attempt = foldwise.warehouse.attempt(experiment.name, run_ids(context))
        study = foldwise.warehouse.study(attempt)
        return materialized(attempt, fold_metadata(fit_and_store_fold(attempt, study, k), study.plan.n_folds))

    return asset
