"""The tables that a result learned from, as the inputs of its MLflow run."""

import json
from typing import TYPE_CHECKING

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import DATAFRAME
from foldwise.core.redaction import SCHEME, VARIABLE, public_address
from foldwise.core.table import Column, Profile, TableSummary

if TYPE_CHECKING:
    from mlflow.entities import DatasetInput

COLUMN_TYPES = {"numeric": "double", "category": "string", "text": "string", "date": "datetime"}


def inputs_of(evidence: Evidence) -> list["DatasetInput"]:
    """Return the training table and then each further table, each with its fingerprint as its digest."""
    experiment = evidence.experiment
    profile = evidence.data.profile
    inputs = [_dataset_input(profile, experiment.source, experiment.read.table, "training")]
    for summary in profile.tables:
        further = experiment.tables[summary.name]
        part = summary.name if further.source == DATAFRAME else further.read.table
        inputs.append(_dataset_input(summary, further.source, part, summary.name))
    return inputs


def _dataset_input(
    table: Profile | TableSummary, source: str, part: str | None, context: str
) -> "DatasetInput":
    """Return one input. `part` names the table within its source, and `context` is its label in MLflow."""
    from mlflow.entities import Dataset, DatasetInput, InputTag
    from mlflow.utils.mlflow_tags import MLFLOW_DATASET_CONTEXT
    from mlflow.utils.validation import MAX_DATASET_NAME_SIZE, MAX_DATASET_SCHEMA_SIZE

    address = public_address(source)
    source_type, location = _source_type_and_location(address)
    schema = json.dumps({"mlflow_colspec": [_column_spec(column) for column in table.columns]})
    dataset = Dataset(
        name=_dataset_name(address, part)[:MAX_DATASET_NAME_SIZE],
        digest=table.fingerprint,
        source_type=source_type,
        source=json.dumps(location | ({"table": part} if part else {})),
        schema=schema if len(schema) <= MAX_DATASET_SCHEMA_SIZE else None,
        profile=json.dumps({"num_rows": table.n_rows, "num_elements": table.n_rows * len(table.columns)}),
    )
    return DatasetInput(dataset, [InputTag(MLFLOW_DATASET_CONTEXT, context)])


def _dataset_name(address: str, part: str | None) -> str:
    """Return a name such as "sales.csv in /data", which starts with the table since MLflow cuts it short.

    MLflow keeps one record for a name and a digest, so the place tells two sources of the same rows apart.
    """
    if address == DATAFRAME:
        return f"{address} {part}" if part else address
    if part:
        return f"{part} in {address}"
    place, _, last = address.rpartition("/")
    return f"{last} in {place}" if last and place and not place.endswith("/") else address


def _source_type_and_location(address: str) -> tuple[str, dict[str, object]]:
    """Return the type of a source and its location, as MLflow's own classes of source spell them."""
    if address == DATAFRAME:
        return "code", {"tags": {}}
    scheme = SCHEME.match(address)
    if scheme is None:
        return "variable" if VARIABLE.match(address) else "local", {"uri": address}
    protocol = scheme[0].removesuffix("://").lower()
    if protocol in ("http", "https"):
        return "http", {"url": address}
    return protocol.partition("+")[0], {"uri": address}


def _column_spec(column: Column) -> dict[str, object]:
    return {"type": COLUMN_TYPES[column.kind], "name": column.name, "required": not column.missing}
