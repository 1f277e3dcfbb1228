"""The Dagster assets: one file per step, wiring only."""

from collections.abc import Mapping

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
    tables,
)
from foldwise.core.experiment import Experiment
from foldwise.core.table import SOURCE
from foldwise.resources.live.scheduled import is_monitored


def assets_of(experiment: Experiment, upstream: Mapping[str, dg.AssetKey] = {}) -> list[dg.AssetsDefinition]:
    """Return the experiment's assets, in order.

    `upstream` has the asset that each further table follows, and under `source` the one that the source
    does.
    """
    return [
        *(tables.table(experiment, name, upstream.get(name)) for name in experiment.tables),
        raw_table.raw_table(experiment, upstream.get(SOURCE)),
        standardized.standardized(experiment),
        *(folds.fold(experiment, k) for k in range(1, experiment.folds + 1)),
        evaluation.evaluation(experiment),
        model.model(experiment),
        champion.champion(experiment),
        *([predictions.predictions(experiment, experiment.scoring)] if experiment.scoring else []),
        *([monitoring.monitoring(experiment)] if is_monitored(experiment) else []),
    ]
