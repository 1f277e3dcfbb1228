"""One experiment as definitions for another Dagster project. docs/embedding.md describes it."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import dagster as dg

from foldwise.core.errors import InputError, suggestion
from foldwise.core.experiment import Experiment, default_name
from foldwise.core.table import SOURCE
from foldwise.core.user_code.naming import with_code_folders
from foldwise.core.validation import validate
from foldwise.pipelines import jobs, triggers
from foldwise.pipelines.definitions import definitions_of
from foldwise.pipelines.executors import executor
from foldwise.pipelines.project import refuse_bad_triggers
from foldwise.reading.addresses import source_stem
from foldwise.reading.experiments import fed_by_frames, load_experiment, with_paths_from
from foldwise.resources.home import Home
from foldwise.resources.stores import Stores

PREFIX = "foldwise_"
ASSET_TYPES = (dg.AssetKey, dg.AssetsDefinition, dg.AssetSpec)

Asset = str | Sequence[str] | dg.AssetKey | dg.AssetsDefinition | dg.AssetSpec


def build_definitions(
    experiment: str | os.PathLike[str] | Mapping[str, Any],
    upstream: Asset | Mapping[str, Asset] | None = None,
) -> dg.Definitions:
    """Return the Dagster definitions of one experiment, to merge with a project's own.

    Args:
        experiment: The path of an experiment file, or a dict of its keys.
        upstream: The asset, or the key of the asset, that the experiment follows. If the experiment has no
            `source`, that asset's DataFrame is the table. A dict gives such an asset for each further
            table by its name, and for the experiment's own under `source`.
    """
    parsed, keys = _parsed(experiment, _upstream_keys(upstream))
    known = [SOURCE, *parsed.tables]
    for name in keys:
        if name not in known:
            raise InputError(f"upstream: the experiment has no table {name!r}. {suggestion(name, known)}")
    validate(parsed)
    refuse_bad_triggers(parsed)
    home = Home.of()
    stores = _stores(home, os.environ.get("MLFLOW_TRACKING_URI"))
    # The executor is set on each job, since the project's definitions may have an executor of their own.
    builder = jobs.Jobs(parsed, PREFIX, executor(home, [parsed]))
    failures = [triggers.failures([parsed], builder.name("failures"))] if parsed.webhook else []
    shared = dg.Definitions(sensors=failures, resources={"foldwise": stores})
    return dg.Definitions.merge(shared, definitions_of(builder, stores.registry, keys))


def _asset_key(asset: Asset) -> dg.AssetKey:
    return dg.AssetKey.from_coercible(getattr(asset, "key", asset))  # type: ignore[arg-type]


def _upstream_keys(upstream: Asset | Mapping[str, Asset] | None) -> dict[str, dg.AssetKey]:
    """Return the asset that each table follows, with that of the experiment's own under `source`."""
    if upstream is None:
        return {}
    assets = upstream if isinstance(upstream, Mapping) else {SOURCE: upstream}
    return {name: _asset_key(asset) for name, asset in assets.items()}


def _parsed(
    experiment: str | os.PathLike[str] | Mapping[str, Any], upstream: dict[str, dg.AssetKey]
) -> tuple[Experiment, dict[str, dg.AssetKey]]:
    """Return the experiment, and `upstream` with each asset that stands as a source among its keys."""
    if isinstance(experiment, str | os.PathLike):
        return load_experiment(os.fspath(experiment), fed=upstream), upstream
    if not isinstance(experiment, Mapping):
        raise InputError(f"Give an experiment file or a dict of keys, not a {type(experiment).__name__}.")
    keys = with_paths_from(Path.cwd(), experiment)
    upstream = dict(upstream)
    tables = keys["tables"] if isinstance(keys.get("tables"), Mapping) else {}
    for name, holder in {SOURCE: keys, **tables}.items():
        if isinstance(holder, dict) and isinstance(holder.get("source"), ASSET_TYPES):
            upstream[name] = _asset_key(holder.pop("source"))
    is_fed = SOURCE in upstream and "source" not in keys
    stem = upstream[SOURCE].path[-1] if is_fed else source_stem(str(keys.get("source", "")))
    parsed = Experiment.parse({"name": default_name(stem, keys), **fed_by_frames(keys, upstream)})
    return with_code_folders(parsed, Path.cwd()), upstream


@cache
def _stores(home: Home, tracking_uri: str | None) -> Stores:
    """Dagster merges two resources of one key only if they are the same object."""
    return Stores.of(home)
