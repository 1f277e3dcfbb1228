"""The source as a typed, immutable DuckDB snapshot."""

from functools import partial

import dagster as dg

from foldwise.assets.step import as_markdown, materialized, notes_list, step
from foldwise.core.experiment import Experiment
from foldwise.core.validation import validate
from foldwise.reading.addresses import without_password
from foldwise.resources.lineage import overridden
from foldwise.resources.runs import is_over
from foldwise.resources.tracker import Tracker
from foldwise.resources.warehouse import Warehouse


def launchpad(experiment: Experiment) -> dict[str, dg.Field]:
    """What can be changed for one run. All later steps follow it."""
    return {
        "model": dg.Field(
            dg.Noneable(str), experiment.model, description="Another model starts from its own settings."
        ),
        "params": dg.Field(dg.Permissive(), experiment.params, description="The model's settings."),
        "seed": dg.Field(int, experiment.seed, description="The seed of the folds and the model."),
    }


def raw_table(experiment: Experiment) -> dg.AssetsDefinition:
    description = f"A typed snapshot of {as_markdown(without_password(experiment.source))}"

    @step(
        experiment,
        "raw_table",
        kinds={"duckdb"},
        description=description,
        config_schema=launchpad(experiment),
    )
    def asset(
        context: dg.AssetExecutionContext,
        warehouse: dg.ResourceParam[Warehouse],
        tracker: dg.ResourceParam[Tracker],
    ) -> dg.MaterializeResult:
        asked = context.op_execution_context.op_config.items()
        changed = overridden(experiment, {k: value for k, value in asked if value != getattr(experiment, k)})
        validate(changed)
        # Also the first word with MLflow: if it is down, the run fails before it has trained for nothing.
        tracker.close_dead_runs()
        warehouse.discard_attempts(experiment.name, partial(is_over, context.instance, warehouse.home))
        attempt, profile = warehouse.begin(changed, context.run.run_id)
        columns = [
            dg.TableColumn(column.name, column.kind, f"{column.missing:,} blank")
            for column in profile.columns
        ]
        return materialized(
            attempt,
            {
                "dagster/row_count": profile.n_rows,
                "dagster/column_schema": dg.TableSchema(columns),
                "fingerprint": profile.fingerprint,
                "snapshot": dg.MetadataValue.path(warehouse.snapshot(attempt.request.snapshot)),
                "how it was read": notes_list(profile.notes),
            },
        )

    return asset
