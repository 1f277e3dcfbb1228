"""The `champion` alias."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from foldwise.assets.step import key, run_ids, step
from foldwise.core.experiment import Experiment
from foldwise.resources.decisions import rematch_for, settle
from foldwise.resources.stores import Stores
from foldwise.resources.tracking.promotion import note_outside_move
from foldwise.resources.tracking.registry import Registry, Version

NO_CHAMPION = "There is no champion: the alias or its version was removed outside foldwise."


def champion(experiment: Experiment) -> dg.AssetsDefinition:
    name = experiment.name

    @step(experiment, "champion", after=["model"], kinds={"mlflow"}, output_required=False)
    def asset(
        context: dg.AssetExecutionContext, foldwise: dg.ResourceParam[Stores]
    ) -> Iterator[dg.MaterializeResult]:
        """The version in use. It reads the stored verdict, so materializing it alone promotes no failure."""
        registry = foldwise.registry
        candidate = registry.made_by(name, run_ids(context)) or registry.known_versions(name)[-1]
        decision = settle(context, experiment, registry, candidate, rematch_for(candidate, foldwise))
        if not (standing := registry.standing(registry.find(name, candidate.number)))["champion"]:
            metadata = {"version": candidate.number, "reason": standing.get("reason", decision.reason)}
            context.log_event(dg.AssetObservation(key(experiment, "champion"), "Not promoted.", metadata))
        in_use = registry.champion(name)
        # After a rollback the champion is not the candidate, and Dagster may not know of it yet.
        is_behind = unrecorded_champion(context.instance, registry, name) is not None
        if in_use and (decision.action != "refused" or is_behind):
            yield dg.MaterializeResult(
                metadata=_described(in_use), data_version=dg.DataVersion(in_use.run_id)
            )
        elif is_behind:
            # As an event and not as this step's result, so that no step after it looks for a champion.
            context.log_event(_materialization(name, None))

    return asset


def unrecorded_champion(
    instance: dg.DagsterInstance, registry: Registry, name: str
) -> dg.AssetMaterialization | None:
    """Return the event that brings Dagster's asset up to date with the alias, or None if it is so already."""
    in_use = note_outside_move(registry, name)
    last = instance.get_latest_materialization_event(dg.AssetKey([name, "champion"]))
    metadata = last.asset_materialization.metadata if last and last.asset_materialization else {}
    shown = {label: entry.value for label, entry in metadata.items()}
    actual = _described(in_use)
    if all(shown.get(label) == actual.get(label) for label in ("version", "warning")):
        return None
    return _materialization(name, in_use)


def _materialization(name: str, in_use: Version | None) -> dg.AssetMaterialization:
    metadata = _described(in_use)
    tags = {
        "dagster/data_version": in_use.run_id if in_use else "none",
        "dagster/data_version_is_user_provided": "true",
    }
    return dg.AssetMaterialization([name, "champion"], metadata.get("warning"), metadata, tags=tags)


def _described(version: Version | None) -> dict[str, Any]:
    """Return the asset's metadata, for the version that holds the alias or for none."""
    if version is None:
        return {"version": None, "reason": NO_CHAMPION}
    metadata = {
        "version": version.number,
        "verdict": version.facts.verdict,
        "reason": version.decisions[-1].reason if version.decisions else "It was set outside foldwise.",
        "uri": f"models:/{version.name}@champion",
    }
    if version.failed:
        failure = f"It failed {version.facts.failed_checks or 'its checks'}."
        metadata["warning"] = version.unaccepted_failure or failure
    return metadata
