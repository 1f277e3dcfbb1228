"""One asset per fold: the model fitted without it, and its predictions for it."""

import dagster as dg

from foldwise.assets.step import materialized, numbers, run_ids, step
from foldwise.core.experiment import Experiment
from foldwise.core.training.fitting import fit_fold
from foldwise.resources.stores import Stores


def fold(experiment: Experiment, k: int) -> dg.AssetsDefinition:
    description = f"The model fitted without fold {k}, with its scores and predictions on that fold."

    @step(experiment, f"fold_{k}", after=["standardized"], kinds={"scikitlearn"}, description=description)
    def asset(context: dg.AssetExecutionContext, foldwise: dg.ResourceParam[Stores]) -> dg.MaterializeResult:
        warehouse = foldwise.warehouse
        attempt = warehouse.attempt(experiment.name, run_ids(context))
        study = warehouse.study(attempt)
        if k > study.plan.n_folds:
            why = f"The table has rows, groups or members of a class for only {study.plan.n_folds} folds."
            return materialized(attempt, {"dagster/row_count": 0, "empty because": why})
        with attempt.prediction_sink(k) as sink:
            result = fit_fold(study, k, sink)
        attempt.save(f"fold_{k}", result)
        rows = {"dagster/row_count": int(result.n_test), "training rows": int(result.n_train)}
        return materialized(attempt, rows | numbers(result.metrics))

    return asset
