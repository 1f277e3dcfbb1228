"""The asset that decides on and shows the version in use, which holds the `champion` alias."""

from collections.abc import Iterator

import dagster as dg

from foldwise.assets.displays.champion import metadata_after_training, unrecorded_champion
from foldwise.assets.step import key, run_ids, step
from foldwise.core.experiment import Experiment
from foldwise.resources.decisions import decide_and_notify, recheck_for
from foldwise.resources.stores import Stores


def champion(experiment: Experiment) -> dg.AssetsDefinition:
    """Return the asset that promotes, holds or refuses the newly trained version."""
    name = experiment.name

    @step(experiment, "champion", after=["model"], kinds={"mlflow"}, output_required=False)
    def asset(
        context: dg.AssetExecutionContext, foldwise: dg.ResourceParam[Stores]
    ) -> Iterator[dg.MaterializeResult]:
        """The version in use. A version that failed its checks or needs approval is never promoted here."""
        registry = foldwise.registry
        candidate = registry.made_by(name, run_ids(context)) or registry.known_versions(name)[-1]
        decision = decide_and_notify(
            context, experiment, registry, candidate, recheck_for(candidate, foldwise)
        )
        in_use = registry.champion(name)
        # After a rollback the champion is not the candidate, and Dagster may not know of it yet.
        event = unrecorded_champion(context.instance, registry, name)
        metadata = metadata_after_training(registry, in_use, candidate, decision)
        if in_use and (decision.action != "refused" or event):
            yield dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(in_use.run_id))
            return
        # These are logged as events and not yielded, so that no later step looks for a champion.
        if isinstance(event, dg.AssetMaterialization):
            context.log_event(event)
        context.log_event(dg.AssetObservation(key(experiment, "champion"), "Not promoted.", metadata))

    return asset
