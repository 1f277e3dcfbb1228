"""Runs the user's own checks on a training attempt, whose tables and predictions are in the home."""

from functools import partial

from foldwise.core.result import Result
from foldwise.reading.snapshots import SnapshotFile, open_snapshot
from foldwise.resources.attempts import AttemptFolder
from foldwise.resources.stores import Stores
from foldwise.results import out_of_fold
from foldwise.results.labels import labels_of
from foldwise.results.own_checks import TrainingData, with_own_checks


def with_own_checks_of(attempt: AttemptFolder, stores: Stores, judged: Result) -> Result:
    """Return the result with the findings of the user's own checks added, if the experiment has any."""
    request = attempt.request
    if not request.experiment.checks:
        return judged
    predictions = partial(out_of_fold.in_folder, attempt.predictions)
    frames = {name: SnapshotFile(stores.home.snapshot(file)) for name, file in request.tables.items()}
    labels = labels_of(request.experiment, stores.warehouse.given_frame, frames)
    with open_snapshot(stores.home.snapshot(request.snapshot)) as table:
        return with_own_checks(judged, TrainingData(table, labels, frames, predictions=predictions))
