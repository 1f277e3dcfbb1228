"""The `champion` alias."""

from collections.abc import Iterator

import dagster as dg

from foldwise.assets.evaluation import evaluate
from foldwise.assets.step import key, run_ids, step
from foldwise.core.experiment import Experiment
from foldwise.resources.attempts import attempts_in
from foldwise.resources.promotion import Rematch, decide
from foldwise.resources.publishing import failed_checks
from foldwise.resources.registry import Decision, Registry, Version
from foldwise.resources.runs import tell_once
from foldwise.resources.warehouse import Warehouse


def champion(experiment: Experiment) -> dg.AssetsDefinition:
    name = experiment.name

    @step(experiment, "champion", after=["model"], kinds={"mlflow"}, output_required=False)
    def asset(
        context: dg.AssetExecutionContext,
        warehouse: dg.ResourceParam[Warehouse],
        registry: dg.ResourceParam[Registry],
    ) -> Iterator[dg.MaterializeResult]:
        """The version in use. It reads the stored verdict, so materializing it alone promotes no failure."""
        candidate = registry.made_by(name, run_ids(context)) or registry.known_versions(name)[-1]
        decision = settle(context, experiment, registry, candidate, _rematch(candidate, warehouse, registry))
        standing = registry.standing(registry.find(name, candidate.number))
        metadata = {"version": candidate.number, "reason": standing.get("reason", decision.reason)}
        if standing["champion"]:
            yield dg.MaterializeResult(
                metadata=metadata | {"uri": f"models:/{name}@champion"},
                data_version=dg.DataVersion(candidate.run_id),
            )
        else:
            context.log_event(dg.AssetObservation(key(experiment, "champion"), "Not promoted.", metadata))

    return asset


def settle(
    context: dg.AssetExecutionContext,
    experiment: Experiment,
    registry: Registry,
    candidate: Version,
    rematch: Rematch | None = None,
) -> Decision:
    """Decide on the candidate, and tell of a new refusal."""
    decision = decide(registry, candidate, rematch)
    if decision.action == "refused" and not candidate.decisions:
        details = {"version": candidate.number, "verdict": candidate.facts.verdict}
        tell_once(context.instance, context.run, experiment, "model_refused", decision.reason, **details)
    return decision


def _rematch(candidate: Version, warehouse: Warehouse, registry: Registry) -> Rematch | None:
    """A way to judge the candidate against a champion that it has not met, while its folds are kept."""
    with warehouse.home.lock("snapshots"):
        attempts = attempts_in(warehouse.home, candidate.name)
        own = next((one for one in attempts if one.request.started == candidate.facts.started), None)
    if own is None:
        return None
    return lambda rival: failed_checks(evaluate(own, rival, warehouse, registry))
