"""Column roles, the folds, and what each fold learns about its own training rows."""

import dagster as dg

from foldwise.assets.step import materialized, notes_list, run_ids, step
from foldwise.core.experiment import Experiment
from foldwise.resources.stores import Stores
from foldwise.resources.training import plan_attempt

# Past this many folds, their fill values and deviations would swamp Dagster's event log.
MOST_FOLDS_SHOWN = 10


def standardized(experiment: Experiment) -> dg.AssetsDefinition:
    @step(experiment, "standardized", after=["raw_table"], kinds={"python"})
    def asset(context: dg.AssetExecutionContext, foldwise: dg.ResourceParam[Stores]) -> dg.MaterializeResult:
        """Each column's role, each row's fold, and the fill values, levels, means and deviations of each
        fold's training rows. No one standardized table exists, since it would leak between folds.
        """
        attempt = foldwise.warehouse.attempt(experiment.name, run_ids(context))
        study = plan_attempt(attempt, foldwise)
        plan = study.plan
        roles = {name: ": ".join(filter(None, [r.name, r.reason])) for name, r in plan.roles.items()}
        shown = range(1, min(plan.n_folds, MOST_FOLDS_SHOWN) + 1)
        return materialized(
            attempt,
            {
                "dagster/row_count": int(plan.rows_used),
                "folds": int(plan.n_folds),
                "roles": dg.MetadataValue.json(roles),
                "notes": notes_list(plan.notes),
                **{f"fold_{k}": dg.MetadataValue.json(study.fold_encoding(k).describe()) for k in shown},
            },
        )

    return asset
