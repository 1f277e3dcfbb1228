"""Each experiment's jobs, and the resources that they run with."""

from typing import Any

import dagster as dg

from foldwise.assets.step import identifier, key
from foldwise.core.comparison import compare
from foldwise.core.experiment import Experiment
from foldwise.reading.sources import open_table
from foldwise.resources.lineage import without_secrets
from foldwise.resources.publishing import record_comparison
from foldwise.resources.registry import Registry
from foldwise.resources.runs import EXPERIMENT_TAG
from foldwise.resources.store import Store
from foldwise.resources.tracker import Tracker
from foldwise.resources.warehouse import Warehouse


def resources(warehouse: Warehouse, store: Store) -> dict[str, Any]:
    return {"warehouse": warehouse, "tracker": Tracker(store), "registry": Registry(store)}


def job_name(verb: str, experiment: Experiment) -> str:
    return f"{verb}_{identifier(experiment.name)}"


def training_job(experiment: Experiment) -> Any:
    return dg.define_asset_job(
        job_name("train", experiment),
        dg.AssetSelection.groups(identifier(experiment.name)),
        description="Read the source, cross-validate, check, register, and promote the model if it is sound.",
        tags={EXPERIMENT_TAG: experiment.name},
    )


def scoring_job(experiment: Experiment) -> Any:
    return dg.define_asset_job(
        job_name("score", experiment),
        dg.AssetSelection.assets(key(experiment, "predictions")),
        description="Score the `score` source with the champion.",
        tags={EXPERIMENT_TAG: experiment.name},
    )


def comparison_job(experiment: Experiment) -> dg.JobDefinition:
    @dg.op(name=job_name("candidates", experiment), out=dg.Out(dg.Nothing))
    def candidates(context: dg.OpExecutionContext, tracker: dg.ResourceParam[Tracker]) -> None:
        tracker.close_dead_runs()
        with open_table(experiment) as table:
            comparison = compare(table, without_secrets(experiment))
        run_ids = record_comparison(experiment.name, comparison, tracker, dagster_run_id=context.run_id)
        links = {name: dg.MetadataValue.url(tracker.link(run_id)) for name, run_id in run_ids.items()}
        context.add_output_metadata({"ranking": dg.MetadataValue.json(comparison.to_dict()), **links})

    @dg.job(name=job_name("compare", experiment), tags={EXPERIMENT_TAG: experiment.name})
    def job() -> None:
        """Every model that fits the task, on the same folds, as MLflow runs. No champion moves."""
        candidates()

    return job
