"""Column roles, the folds, and what each fold learns about its own training rows."""

import dagster as dg

from foldwise.assets.step import materialized, notes_list, run_ids, step
from foldwise.core.data.classes import is_positive_by_rarity
from foldwise.core.experiment import Experiment
from foldwise.core.training.plan import Plan
from foldwise.resources.stores import Stores
from foldwise.resources.tracking.registry import Registry

# Past this many folds, their fill values and deviations would swamp Dagster's event log.
MOST_FOLDS_SHOWN = 10


def standardized(experiment: Experiment) -> dg.AssetsDefinition:
    @step(experiment, "standardized", after=["raw_table"], kinds={"python"})
    def asset(context: dg.AssetExecutionContext, foldwise: dg.ResourceParam[Stores]) -> dg.MaterializeResult:
        """Each column's role, each row's fold, and the fill values, levels, means and deviations of each
        fold's training rows. No one standardized table exists, since it would leak between folds.
        """
        warehouse = foldwise.warehouse
        attempt = warehouse.attempt(experiment.name, run_ids(context))
        study = warehouse.prepare(attempt)
        positive = _positive_class_to_keep(study.plan, foldwise.registry)
        if positive is not None:
            study = warehouse.prepare(attempt, positive)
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


def _positive_class_to_keep(plan: Plan, registry: Registry) -> str | None:
    """Return the champion's positive class, if the plan would take the other only for being the rarer now.

    Otherwise `probability` would turn into its complement for everyone who reads the scores.
    """
    features = plan.features
    if not is_positive_by_rarity(features.classes, plan.experiment):
        return None
    champion = registry.champion(plan.experiment.name)
    if champion is None or registry.is_erased(champion):
        return None
    before = registry.result(champion).evidence.model.features
    is_reversed = before.target == features.target and before.classes == features.classes[::-1]
    return before.classes[1] if is_reversed else None
