"""Loads or recomputes a result's out-of-fold predictions, which are too many to keep in the Evidence."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import Experiment
from foldwise.core.table import Frames, Table
from foldwise.core.training.fitting import fit_fold, fold_predictions
from foldwise.core.training.study import prepare
from foldwise.reading.sources import open_table

if TYPE_CHECKING:
    from foldwise.resources.tracking.registry import Registry
    from foldwise.resources.tracking.versions import Version


def is_in_sample(evidence: Evidence) -> bool:
    """Return whether the Evidence itself holds every out-of-fold prediction."""
    return evidence.experiment.study_kind.fits_source_rows and not evidence.is_sampled


def sampled(evidence: Evidence) -> list[pd.DataFrame]:
    """Return each fold's out-of-fold predictions from the Evidence's sample.

    They are complete only for a table that is small enough for its sample to be all of it.
    """
    ids = evidence.sample.frame[[column.name for column in evidence.model.ids]]
    return [
        fold_predictions(
            fold.model, fold.k, evidence.sampled_rows[fold.places], fold.output, ids, evidence.data.profile
        )
        for fold in evidence.folds
    ]


def refitted(
    evidence: Evidence, experiment: Experiment, frame: pd.DataFrame | None, frames: Frames
) -> list[pd.DataFrame]:
    """Reopen the source and return its out-of-fold predictions. Raise InputError if it has changed.

    The same table and seed give the same folds and the same fits, so the predictions are the original ones.
    """
    with open_table(experiment, frame, frames) as table:
        if table.profile.fingerprint != evidence.data.profile.fingerprint:
            raise InputError(f"{table.profile.origin} has changed since it was evaluated. Evaluate it again.")
        return on_table(evidence, table)


def on_table(evidence: Evidence, table: Table) -> list[pd.DataFrame]:
    """Return the out-of-fold predictions for the table that was trained on, in batches.

    The folds are fitted again if the Evidence's sample lacks some of the rows.
    """
    if is_in_sample(evidence):
        return sampled(evidence)
    batches: list[pd.DataFrame] = []
    study = prepare(table, evidence.experiment)
    for fold in evidence.folds:
        fit_fold(study, fold.k, batches.append)
    return batches


def stored(registry: "Registry", version: "Version") -> list[pd.DataFrame]:
    """Return the out-of-fold predictions that were stored with a registered version."""
    with registry.artifact(version, "out_of_fold") as folder:
        return in_folder(folder)


def in_folder(folder: Path) -> list[pd.DataFrame]:
    """Return the out-of-fold predictions that a run wrote to this folder, where each fold has a file."""
    return [pd.read_parquet(file) for file in folder.iterdir() if file.stat().st_size]
