"""The model fitted on all rows, and the Evidence that checks and reports read."""

from functools import partial

import dagster as dg

from foldwise.assets.step import materialized, numbers, run_ids, step
from foldwise.core.experiment import Experiment
from foldwise.core.result import Result
from foldwise.core.serialization import strict
from foldwise.reading.snapshots import SnapshotFile, open_snapshot
from foldwise.resources.attempts import AttemptFolder
from foldwise.resources.stores import Stores
from foldwise.resources.tracking.measures import chosen_model
from foldwise.resources.training import judge_attempt
from foldwise.results import out_of_fold
from foldwise.results.own_checks import TrainingData, with_own_checks


def evaluation(experiment: Experiment) -> dg.AssetsDefinition:
    folds = [f"fold_{k}" for k in range(1, experiment.folds + 1)]

    @step(experiment, "evaluation", after=folds, kinds={"scikitlearn"})
    def asset(context: dg.AssetExecutionContext, foldwise: dg.ResourceParam[Stores]) -> dg.MaterializeResult:
        """The model fitted on all rows, and the Evidence: one record of all that checks and reports read."""
        attempt = foldwise.warehouse.attempt(experiment.name, run_ids(context))
        result = judge_attempt(
            attempt, foldwise, experiment.score, partial(_with_own_checks, attempt, foldwise)
        )
        document = result.to_dict()
        metadata = {"model": document["model"], "params": dg.MetadataValue.json(document["params"])}
        metadata["chosen"] = chosen_model(document)
        for part in ("cv", "train", "baseline"):
            metadata |= numbers(document["metrics"].get(part, {}), f"{part}_")
        if result.evidence.test:
            metadata |= numbers(strict(result.evidence.test.metrics), "test_")
        return materialized(attempt, metadata)

    return asset


def _with_own_checks(attempt: AttemptFolder, stores: Stores, judged: Result) -> Result:
    """Return the result with the findings of the user's own checks added, if the experiment has any."""
    request = attempt.request
    if not request.experiment.checks:
        return judged
    labels = out_of_fold.labels_of(request.experiment, stores.warehouse.given_frame)
    predictions = partial(out_of_fold.in_folder, attempt.predictions)
    frames = {name: SnapshotFile(stores.home.snapshot(file)) for name, file in request.tables.items()}
    with open_snapshot(stores.home.snapshot(request.snapshot)) as table:
        return with_own_checks(judged, TrainingData(table, labels, frames, predictions=predictions))
