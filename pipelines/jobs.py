"""Each experiment's jobs."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import dagster as dg

from foldwise.assets.launchpad import promotion_in_words
from foldwise.assets.step import identifier, key
from foldwise.core.comparison import compare
from foldwise.core.experiment import Experiment
from foldwise.reading.sources import open_table
from foldwise.resources.lineage import as_trained
from foldwise.resources.live.scheduled import is_monitored
from foldwise.resources.runs import EXPERIMENT_TAG
from foldwise.resources.stores import Stores
from foldwise.resources.tracking.publishing import record_comparison
from foldwise.results.own_checks import TrainingData, require_own_checks, with_own_checks


@dataclass(frozen=True)
class Jobs:
    """The builder of one experiment's Dagster jobs, and of the names of its jobs and triggers."""

    experiment: Experiment
    prefix: str = ""  # Keeps their names apart from those of a project that they are merged into.
    executor: dg.ExecutorDefinition | None = None

    def name(self, verb: str) -> str:
        return f"{self.prefix}{verb}_{identifier(self.experiment.name)}"

    def training(self, assets: list[dg.AssetsDefinition]) -> Any:
        steps = "Read the source, cross-validate, check and register a model."
        description = f"{steps} {promotion_in_words(self.experiment)}"
        return self._of_assets("train", [asset.key for asset in assets], description)

    def scoring(self) -> Any:
        steps = ["predictions", *["monitoring"] * is_monitored(self.experiment)]
        keys = [key(self.experiment, step) for step in steps]
        return self._of_assets("score", keys, "Score the `score` source with the champion.")

    def monitoring(self) -> Any:
        keys = [key(self.experiment, "monitoring")]
        return self._of_assets("monitor", keys, "Compare the logged predictions with their outcomes.")

    def comparison(self) -> dg.JobDefinition:
        experiment = self.experiment

        @dg.op(name=self.name("candidates"), out=dg.Out(dg.Nothing))
        def candidates(context: dg.OpExecutionContext, foldwise: dg.ResourceParam[Stores]) -> None:
            tracker = foldwise.tracker
            tracker.close_dead_runs()
            require_own_checks(experiment)
            with open_table(experiment) as table:
                further = partial(with_own_checks, data=TrainingData(table, current=experiment))
                comparison = compare(table, as_trained(experiment), further_checks=further)
            run_ids = record_comparison(experiment.name, comparison, tracker, dagster_run_id=context.run_id)
            links = {name: dg.MetadataValue.url(tracker.link(run_id)) for name, run_id in run_ids.items()}
            context.add_output_metadata({"ranking": dg.MetadataValue.json(comparison.to_dict()), **links})

        @dg.job(name=self.name("compare"), tags={EXPERIMENT_TAG: experiment.name}, executor_def=self.executor)
        def job() -> None:
            """Cross-validate every model that fits the task, and log each in MLflow. The champion stays."""
            candidates()

        return job

    def _of_assets(self, verb: str, keys: list[dg.AssetKey], description: str) -> Any:
        return dg.define_asset_job(
            self.name(verb),
            dg.AssetSelection.assets(*keys),
            description=description,
            tags={EXPERIMENT_TAG: self.experiment.name},
            executor_def=self.executor,
        )
