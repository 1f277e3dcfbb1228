"""The Dagster assets: one file per step, wiring only."""

import dagster as dg

from foldwise.assets import (
    champion,
    evaluation,
    folds,
    model,
    monitoring,
    predictions,
    raw_table,
    standardized,
)
from foldwise.core.experiment import Experiment
from foldwise.resources.live.scheduled import is_monitored


def assets_of(experiment: Experiment, upstream: dg.AssetKey | None = None) -> list[dg.AssetsDefinition]:
    """The experiment's steps, in order."""
    return [
        raw_table.raw_table(experiment, upstream),
        standardized.standardized(experiment),
        *(folds.fold(experiment, k) for k in range(1, experiment.folds + 1)),
        evaluation.evaluation(experiment),
        model.model(experiment),
        champion.champion(experiment),
        *([predictions.predictions(experiment, experiment.scoring)] if experiment.scoring else []),
        *([monitoring.monitoring(experiment)] if is_monitored(experiment) else []),
    ]
