"""The source as a typed, immutable DuckDB snapshot."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import dagster as dg

from foldwise.assets.displays.tables import snapshot_description, table_metadata
from foldwise.assets.expectations import expectation_results, expectation_specs, fail_expectations
from foldwise.assets.launchpad import as_launched, launchpad, launchpad_warning
from foldwise.assets.step import as_frame, key, materialized, step
from foldwise.assets.tables import table_step
from foldwise.core.experiment import DATAFRAME, Experiment
from foldwise.core.redaction import public_address, redacted
from foldwise.core.validation import validate
from foldwise.reading.sql.expectations import UnmetError
from foldwise.resources.freshness import ONLY_IF_CHANGED, unchanged_in_words, version_trained_on
from foldwise.resources.runs import has_run_ended, warn
from foldwise.resources.stores import Stores
from foldwise.resources.tracking.promotion import record_outside_move
from foldwise.results.own_checks import require_own_checks


def raw_table(experiment: Experiment, upstream: dg.AssetKey | None = None) -> dg.AssetsDefinition:
    """Return the asset that reads the source into a snapshot, and begins a training attempt.

    If the experiment has no source of its own, the table is the value of `upstream`.
    """
    fed_by = upstream if experiment.source == DATAFRAME else None
    origin = fed_by.to_user_string() if fed_by else redacted(public_address(experiment.source))
    tables = [key(experiment, table_step(name)) for name in experiment.tables]

    @step(
        experiment,
        "raw_table",
        after=[*tables, upstream] if upstream and not fed_by else tables,
        ins={"table": dg.AssetIn(fed_by)} if fed_by else None,
        kinds={"duckdb"},
        description=snapshot_description(origin, bool(tables)),
        config_schema=launchpad(experiment),
        check_specs=expectation_specs(experiment, "raw_table"),
        output_required=False,
    )
    def asset(
        context: dg.AssetExecutionContext, foldwise: dg.ResourceParam[Stores], **inputs: Any
    ) -> Iterator:
        warehouse = foldwise.warehouse
        registry = foldwise.registry
        config = context.op_execution_context.op_config
        changed = as_launched(experiment, config)
        validate(changed)
        require_own_checks(changed)
        # This is also the first call to MLflow, so if it is down the run fails before any training.
        foldwise.tracker.close_dead_runs()
        record_outside_move(registry, experiment.name, warehouse.started)
        try:
            reading = warehouse.read(changed, as_frame(inputs["table"], origin) if fed_by else None)
        except UnmetError as error:
            yield from fail_expectations(experiment, error)
            return
        profile = reading.table.profile
        checks = expectation_results(experiment)
        may_stop = ONLY_IF_CHANGED in context.run.tags
        newest = version_trained_on(registry, changed, profile) if may_stop else None
        if newest:
            warehouse.close()
            context.log_event(dg.AssetObservation(key(experiment, "raw_table"), unchanged_in_words(newest)))
            yield from checks
            return
        warehouse.discard_attempts(experiment.name, partial(has_run_ended, context.instance, warehouse.home))
        attempt = warehouse.begin(changed, context.run.run_id, reading)
        metadata = table_metadata(profile, foldwise.home.snapshot(attempt.request.snapshot))
        warning = launchpad_warning(experiment, changed, config)
        if warning:
            warn(context.instance, context.run, warning)
        yield materialized(attempt, {"launchpad": warning, **metadata}, check_results=checks)

    return asset
