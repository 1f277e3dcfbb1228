"""The `champion` alias."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from foldwise.assets.evaluation import evaluate
from foldwise.assets.step import key, run_ids, step
from foldwise.core.experiment import Experiment
from foldwise.resources.attempts import attempts_in
from foldwise.resources.runs import tell_once
from foldwise.resources.stores import Stores
from foldwise.resources.tracking.promotion import Rematch, decide, note_outside_move
from foldwise.resources.tracking.publishing import failed_checks
from foldwise.resources.tracking.registry import Decision, Registry, Version


def champion(experiment: Experiment) -> dg.AssetsDefinition:
    name = experiment.name

    @step(experiment, "champion", after=["model"], kinds={"mlflow"}, output_required=False)
    def asset(
        context: dg.AssetExecutionContext, foldwise: dg.ResourceParam[Stores]
    ) -> Iterator[dg.MaterializeResult]:
        """The version in use. It reads the stored verdict, so materializing it alone promotes no failure."""
        registry = foldwise.registry
        candidate = registry.made_by(name, run_ids(context)) or registry.known_versions(name)[-1]
        decision = settle(context, experiment, registry, candidate, _rematch(candidate, foldwise))
        if not (standing := registry.standing(registry.find(name, candidate.number)))["champion"]:
            metadata = {"version": candidate.number, "reason": standing.get("reason", decision.reason)}
            context.log_event(dg.AssetObservation(key(experiment, "champion"), "Not promoted.", metadata))
        in_use = registry.champion(name)
        # After a rollback the champion is not the candidate, and Dagster may not know of it yet.
        if in_use and (decision.action != "refused" or unrecorded_champion(context.instance, registry, name)):
            yield dg.MaterializeResult(
                metadata=_described(in_use), data_version=dg.DataVersion(in_use.run_id)
            )

    return asset


def unrecorded_champion(
    instance: dg.DagsterInstance, registry: Registry, name: str
) -> dg.AssetMaterialization | None:
    """The event that brings Dagster's asset up to date with the alias, if it is behind."""
    in_use, asset_key = note_outside_move(registry, name), dg.AssetKey([name, "champion"])
    last = instance.get_latest_materialization_event(asset_key)
    shown = last and last.asset_materialization and last.asset_materialization.metadata.get("version")
    if in_use is None or (shown and shown.value == in_use.number):
        return None
    tags = {"dagster/data_version": in_use.run_id, "dagster/data_version_is_user_provided": "true"}
    return dg.AssetMaterialization(asset_key, metadata=_described(in_use), tags=tags)


def _described(version: Version) -> dict[str, Any]:
    reason = version.decisions[-1].reason if version.decisions else "It was set outside foldwise."
    return {"version": version.number, "reason": reason, "uri": f"models:/{version.name}@champion"}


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
        tell_of_a_refusal(context.instance, context.run, experiment, candidate, decision)
    return decision


def tell_of_a_refusal(
    instance: dg.DagsterInstance, run: dg.DagsterRun, experiment: Experiment, version: Version, why: Decision
) -> None:
    details = {"version": version.number, "verdict": version.facts.verdict}
    tell_once(instance, run, experiment, "model_refused", why.reason, **details)


def _rematch(candidate: Version, stores: Stores) -> Rematch | None:
    """A way to judge the candidate against a champion that it has not met, while its folds are kept."""
    with stores.home.lock("snapshots"):
        attempts = attempts_in(stores.home, candidate.name)
        own = next((one for one in attempts if one.request.started == candidate.facts.started), None)
    if own is None:
        return None
    return lambda rival: failed_checks(evaluate(own, rival, stores))
