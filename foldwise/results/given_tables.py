"""The kinds of table that the Python calls accept."""

import os
from typing import Any, Protocol, TypeAlias

import pandas as pd
import pyarrow as pa

from foldwise.core.errors import InputError


class ArrowStream(Protocol):
    """Any table that offers an Arrow stream, such as a Polars DataFrame or a DuckDB relation."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | ArrowStream


def path_or_frame(source: Source) -> str | pd.DataFrame:
    """Return a path as a string, and an in-memory table as a pandas DataFrame. Refuse anything else."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if isinstance(source, pd.DataFrame):
        # Under copy-on-write this is free, and the caller's later edits do not reach it.
        return source.copy(deep=False)
    kind = type(source).__name__
    if hasattr(source, "__arrow_c_stream__") and not isinstance(source, pd.Series):
        try:
            arrow_table = pa.RecordBatchReader.from_stream(source).read_all()
            return arrow_table.to_pandas(types_mapper=pd.ArrowDtype)
        except pa.ArrowException as error:
            raise InputError(f"This {kind} cannot be read as a table: {error}") from None
    raise InputError(
        f"The source must be a path, or a pandas, Polars or Arrow table, and this is a {kind}."
        + " Call its collect() first." * hasattr(source, "collect")
    )
