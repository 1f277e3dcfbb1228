"""Each further table as a typed snapshot, which feeds `raw_table`."""

from typing import Any

import dagster as dg

from foldwise.assets.displays.tables import snapshot_description, table_metadata
from foldwise.assets.step import as_frame, key, step
from foldwise.core.experiment import DATAFRAME, Experiment
from foldwise.core.redaction import public_address, redacted
from foldwise.resources.stores import Stores


def table_step(name: str) -> str:
    return f"tables/{name}"


def table(experiment: Experiment, name: str, upstream: dg.AssetKey | None = None) -> dg.AssetsDefinition:
    """Return the asset that reads one further table into a snapshot.

    If the table has no source of its own, it is the value of `upstream`.
    """
    from foldwise.reading.table_order import tables_named_by

    source = experiment.tables[name].source
    fed_by = upstream if source == DATAFRAME else None
    origin = fed_by.to_user_string() if fed_by else redacted(public_address(source))
    joined = [key(experiment, table_step(other)) for other in tables_named_by(experiment, name)]

    @step(
        experiment,
        table_step(name),
        after=[*joined, upstream] if upstream and not fed_by else joined,
        ins={"table": dg.AssetIn(fed_by)} if fed_by else None,
        kinds={"duckdb"},
        description=snapshot_description(origin),
    )
    def asset(foldwise: dg.ResourceParam[Stores], **inputs: Any) -> dg.MaterializeResult:
        frame = as_frame(inputs["table"], origin) if fed_by else None
        profile, snapshot = foldwise.warehouse.read_table(experiment, name, frame)
        version = dg.DataVersion(profile.content_key)
        return dg.MaterializeResult(metadata=table_metadata(profile, snapshot), data_version=version)

    return asset
