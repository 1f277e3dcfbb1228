"""Records trainings as MLflow runs."""

import json
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import yaml

from foldwise.core.result import Result
from foldwise.resources.leases import Leases
from foldwise.resources.lineage import library_versions
from foldwise.resources.tracking.datasets import inputs_of
from foldwise.resources.tracking.measures import metrics_of, params_of, tags_of
from foldwise.resources.tracking.store import MlflowStore

LEASE_TAG = "foldwise.lease"
# Both steer MLflow's UI away from its pages for language models.
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
FOLDWISE_EXPERIMENTS = "tags.`mlflow.experimentKind` = 'custom_model_development'"
MOST_LISTED_TOGETHER = 20
VIEW = "?workflowType=machine_learning"


class Tracker:
    def __init__(self, store: MlflowStore) -> None:
        self.store = store
        self._leases = Leases(store.home, "mlflow")

    @contextmanager
    def run(self, name: str, result: Result, tags: Mapping[str, str]) -> Iterator[str]:
        """Start a run with the result's data, settings, scores and findings. Yield its id, then end it."""
        client = self.store.client
        experiment_id = self._experiment(name)
        document = result.to_dict()
        lease = f"{experiment_id}-{uuid.uuid4().hex}"
        with self._leases.holding(lease):
            tags = {**tags_of(document), **tags, LEASE_TAG: lease}
            run_id = client.create_run(experiment_id, tags=tags, run_name=document["model"]).info.run_id
            try:
                client.log_batch(run_id, metrics_of(result, document), params_of(result, document))
                client.log_inputs(run_id, inputs_of(result.evidence))
                experiment = result.evidence.experiment.model_dump(mode="json", exclude_defaults=True)
                for file, text in {
                    "result.json": json.dumps(document, indent=1, ensure_ascii=False),
                    "experiment.yaml": yaml.safe_dump(experiment, allow_unicode=True, sort_keys=False),
                    "libraries.json": json.dumps(library_versions(), indent=1),
                }.items():
                    client.log_text(run_id, text, file)
                yield run_id
            except BaseException:
                # If this fails too, the lease is left behind, and the next run closes this one.
                with suppress(Exception):
                    client.set_terminated(run_id, "FAILED")
                raise
            client.set_terminated(run_id)

    def log_model(self, run_id: str, result: Result, failed_checks: str) -> None:
        from foldwise.saved_model import save_model

        with tempfile.TemporaryDirectory() as folder:
            save_model(result.evidence, Path(folder), failed_checks)
            self.store.client.log_artifacts(run_id, folder, "model")

    def number_model(self, run_id: str, version: int) -> None:
        """Tell the run's model which version it has become, for the `model_version` of its scores."""
        from foldwise.serving.pyfunc import VERSION_FILE

        self.store.client.log_text(run_id, str(version), f"model/{VERSION_FILE}")

    def link(self, run_id: str) -> str:
        experiment_id = self.store.client.get_run(run_id).info.experiment_id
        return f"{self.store.address}/#/experiments/{experiment_id}/runs/{run_id}{VIEW}"

    def link_to_runs(self) -> str:
        """Return the address of a page that lists the runs. MLflow's front page shows none."""
        found = self.store.client.search_experiments(
            max_results=MOST_LISTED_TOGETHER, filter_string=FOLDWISE_EXPERIMENTS
        )
        ids = [each.experiment_id for each in found]
        if len(ids) == 1:
            return f"{self.store.address}/#/experiments/{ids[0]}/runs{VIEW}"
        if ids:
            listed = quote(json.dumps(ids, separators=(",", ":")))
            return f"{self.store.address}/#/compare-experiments/s{VIEW}&experiments={listed}"
        return f"{self.store.address}/#/experiments{VIEW}"

    def close_dead_runs(self) -> None:
        """End the runs that MLflow shows as running although their process is gone."""
        client = self.store.client
        for lease in self._leases.abandoned():
            dead = f"tags.`{LEASE_TAG}` = '{lease}' AND attributes.status = 'RUNNING'"
            for run in client.search_runs([lease.partition("-")[0]], dead):
                client.set_terminated(run.info.run_id, "KILLED")

    def _experiment(self, name: str) -> str:
        """Return the id of the MLflow experiment with this name, creating or restoring it if need be."""
        client = self.store.client
        with self.store.home.lock("registering"):
            experiment = client.get_experiment_by_name(name)
            if experiment is None:
                # A server keeps the files itself.
                location = None if self.store.is_server else f"{self.store.artifact_root}/{name}"
                return client.create_experiment(name, location, EXPERIMENT_TAGS)
            if experiment.lifecycle_stage == "deleted":
                client.restore_experiment(experiment.experiment_id)
            return experiment.experiment_id
