"""The model fitted on all rows, and the Evidence that checks and reports read."""

from functools import partial

import dagster as dg

from foldwise.assets.displays.training import evaluation_metadata
from foldwise.assets.step import materialized, run_ids, step
from foldwise.core.experiment import Experiment
from foldwise.resources.stores import Stores
from foldwise.resources.training import judge_attempt
from foldwise.results.attempt_checks import with_own_checks_of


def evaluation(experiment: Experiment) -> dg.AssetsDefinition:
    folds = [f"fold_{k}" for k in range(1, experiment.folds + 1)]

    @step(experiment, "evaluation", after=folds, kinds={"scikitlearn"})
    def asset(context: dg.AssetExecutionContext, foldwise: dg.ResourceParam[Stores]) -> dg.MaterializeResult:
        """The model fitted on all rows, with its cross-validated scores and all that the checks measure."""
        attempt = foldwise.warehouse.attempt(experiment.name, run_ids(context))
        own_checks = partial(with_own_checks_of, attempt, foldwise)
        result = judge_attempt(attempt, foldwise, experiment.score, own_checks)
        return materialized(attempt, evaluation_metadata(result))

    return asset
