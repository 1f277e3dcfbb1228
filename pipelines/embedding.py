"""One experiment as definitions for another Dagster project. docs/embedding.md describes it."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import dagster as dg

from foldwise.core.errors import InputError
from foldwise.core.experiment import DATAFRAME, Experiment, default_name
from foldwise.core.user_code.naming import located
from foldwise.core.validation import validate
from foldwise.pipelines import jobs, triggers
from foldwise.pipelines.definitions import definitions_of
from foldwise.pipelines.executors import executor
from foldwise.pipelines.project import refuse_bad_triggers
from foldwise.reading.addresses import source_stem
from foldwise.reading.experiments import load_experiment, with_paths_from
from foldwise.resources.home import Home
from foldwise.resources.stores import Stores

PREFIX = "foldwise_"


def build_definitions(
    experiment: str | os.PathLike[str] | Mapping[str, Any],
    upstream: str | Sequence[str] | dg.AssetKey | dg.AssetsDefinition | dg.AssetSpec | None = None,
) -> dg.Definitions:
    """Dagster definitions for an experiment file or a dict of keys, to merge with a project's own.

    `upstream` is the asset, or the key of the asset, that the experiment follows. If the experiment has no
    `source`, that asset's DataFrame is the table.
    """
    key = None if upstream is None else dg.AssetKey.from_coercible(getattr(upstream, "key", upstream))  # type: ignore[arg-type]
    parsed = _parsed(experiment, key)
    validate(parsed)
    refuse_bad_triggers(parsed)
    stores = _stores(home := Home.of(), os.environ.get("MLFLOW_TRACKING_URI"))
    # On each job, since the project's definitions may have an executor of their own.
    plan = jobs.Jobs(parsed, PREFIX, executor(home, [parsed]))
    failures = [triggers.failures([parsed], plan.name("failures"))] if parsed.webhook else []
    shared = dg.Definitions(sensors=failures, resources={"foldwise": stores})
    return dg.Definitions.merge(shared, definitions_of(plan, stores.registry, key))


def _parsed(experiment: str | os.PathLike[str] | Mapping[str, Any], key: dg.AssetKey | None) -> Experiment:
    fed = {"source": DATAFRAME} if key else {}
    if isinstance(experiment, str | os.PathLike):
        return load_experiment(os.fspath(experiment), defaults=fed)
    if not isinstance(experiment, Mapping):
        raise InputError(f"Give an experiment file or a dict of keys, not a {type(experiment).__name__}.")
    keys = with_paths_from(Path.cwd(), experiment)
    stem = key.path[-1] if key and "source" not in keys else source_stem(str(keys.get("source", "")))
    return located(Experiment.parse({"name": default_name(stem, keys), **fed, **keys}), Path.cwd())


@cache
def _stores(home: Home, tracking_uri: str | None) -> Stores:
    """Dagster merges two resources of one key only if they are the same object."""
    return Stores.of(home)
