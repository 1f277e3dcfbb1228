"""What the assets of one experiment have in common."""

from collections.abc import Iterable, Mapping
from typing import Any

import dagster as dg
import pandas as pd

from foldwise.assets.bad_input import with_plain_input_errors
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.resources.attempts import AttemptFolder
from foldwise.resources.lineage import digest, experiment_digest


def identifier(name: str) -> str:
    """Return an experiment's name as Dagster allows it in the name of a group, job or sensor."""
    return name.replace("-", "_")


def key(experiment: Experiment, name: str) -> dg.AssetKey:
    """Return the asset key of one of the experiment's steps. A slash in `name` starts a new part."""
    return dg.AssetKey([experiment.name, *name.split("/")])


def step(
    experiment: Experiment, name: str, *, after: Iterable[str | dg.AssetKey] = (), **options: Any
) -> Any:
    """Return a decorator that makes a function one asset of the experiment.

    `after` names the steps or assets that it depends on, and `options` go to `dagster.asset`. Steps hand
    over files, not values.
    """
    as_asset = dg.asset(
        key=key(experiment, name),
        deps=[key(experiment, each) if isinstance(each, str) else each for each in after],
        group_name=identifier(experiment.name),
        code_version=experiment_digest(experiment),
        dagster_type=dg.Nothing,
        **options,
    )
    return lambda function: as_asset(with_plain_input_errors(function, name))


def run_ids(context: dg.AssetExecutionContext) -> list[str]:
    """Return the id of this run, and then those of the runs that it re-executes."""
    run = context.run
    return [run_id for run_id in (run.run_id, run.parent_run_id, run.root_run_id) if run_id]


def materialized(attempt: AttemptFolder, metadata: Mapping[str, Any], **options: Any) -> dg.MaterializeResult:
    """Return a step's result, whose data version follows from the attempt's snapshot and experiment.

    Metadata whose value is None is left out.
    """
    request = attempt.request
    version = digest(request.snapshot, experiment_digest(request.experiment))
    known = {label: value for label, value in metadata.items() if value is not None}
    return dg.MaterializeResult(metadata=known, data_version=dg.DataVersion(version), **options)


def as_frame(value: Any, origin: str) -> pd.DataFrame:
    """Return the value of an upstream asset as a DataFrame."""
    frame = value.to_pandas() if hasattr(value, "to_pandas") else value
    if not isinstance(frame, pd.DataFrame):
        raise InputError(
            f"The asset {origin} returns a {type(value).__name__}, which is not a table. Return a pandas, "
            "Polars or Arrow table, or set the experiment's `source` to the file that the asset writes."
        )
    return frame
