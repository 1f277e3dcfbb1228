"""The source as a typed, immutable DuckDB snapshot."""

from functools import partial
from typing import Any

import dagster as dg
from pydantic import Field

from foldwise.assets.step import as_markdown, materialized, notes_list, step
from foldwise.core.experiment import Experiment
from foldwise.core.validation import validate
from foldwise.reading.addresses import without_password
from foldwise.resources.lineage import overridden
from foldwise.resources.runs import is_over
from foldwise.resources.tracker import Tracker
from foldwise.resources.warehouse import Warehouse


class Changes(dg.Config):
    """What the launchpad can change for one run. All later steps follow it."""

    model: str | None = Field(None, description="Another model. It starts from its own default settings.")
    params: dict[str, Any] | None = Field(None, description="Settings of the model, such as {alpha: 10}.")
    seed: int | None = Field(None, description="Another seed for the folds and the model.")


def raw_table(experiment: Experiment) -> dg.AssetsDefinition:
    source = as_markdown(without_password(experiment.source))

    @step(experiment, "raw_table", kinds={"duckdb"}, description=f"A typed snapshot of {source}")
    def asset(
        context: dg.AssetExecutionContext,
        config: Changes,
        warehouse: dg.ResourceParam[Warehouse],
        tracker: dg.ResourceParam[Tracker],
    ) -> dg.MaterializeResult:
        changed = overridden(experiment, config.model_dump(exclude_none=True))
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
