"""What the Python calls take for a table, and the experiment that it makes with their keys."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import pandas as pd
import pyarrow as pa

from foldwise.core.errors import InputError
from foldwise.core.experiment import DATAFRAME, Experiment, default_name
from foldwise.core.user_code.naming import located
from foldwise.reading.addresses import anchored, source_stem
from foldwise.reading.experiments import is_experiment_file, load_experiment


class ArrowStream(Protocol):
    """A Polars DataFrame, an Arrow table, a DuckDB relation and the like."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | ArrowStream


def path_or_frame(source: Source) -> str | pd.DataFrame:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if isinstance(source, pd.DataFrame):
        # Under copy-on-write this is free, and the caller's later edits do not reach it.
        return source.copy(deep=False)
    kind = type(source).__name__
    if hasattr(source, "__arrow_c_stream__") and not isinstance(source, pd.Series):
        try:
            return pa.RecordBatchReader.from_stream(source).read_all().to_pandas(types_mapper=pd.ArrowDtype)
        except pa.ArrowException as error:
            raise InputError(f"This {kind} cannot be read as a table: {error}") from None
    raise InputError(
        f"The source must be a path, or a pandas, Polars or Arrow table, and this is a {kind}."
        + " Call its collect() first." * hasattr(source, "collect")
    )


def split_frames(keys: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """Return the keys with text for each further table's source, and the DataFrames that were among them."""
    if not isinstance(keys.get("tables"), Mapping):
        return dict(keys), {}
    tables = dict(keys["tables"])
    frames = {}
    for name, table in tables.items():
        if not isinstance(table, Mapping):
            raise InputError(f"tables.{name}: give a dict of its keys, such as {{'source': {name}}}.")
        if table.get("source") is None:
            continue
        try:
            source = path_or_frame(table["source"])
        except InputError as error:
            raise InputError(f"tables.{name}: {error}") from None
        if isinstance(source, pd.DataFrame):
            frames[name] = source
        tables[name] = {**table, "source": DATAFRAME if name in frames else anchored(str(source), ".")}
    return {**keys, "tables": tables}, frames


def experiment_of(source: str | pd.DataFrame, keys: Mapping[str, Any]) -> Experiment:
    if isinstance(source, pd.DataFrame):
        given = {"name": default_name("table", keys), **keys, "source": DATAFRAME}
    elif is_experiment_file(source):
        return load_experiment(Path(source), keys)
    else:
        given = {"name": default_name(source_stem(source), keys), **keys, "source": source}
    return located(Experiment.parse(given), Path.cwd())
