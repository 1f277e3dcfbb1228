"""Tables as Dagster hands them over and shows them."""

from pathlib import Path
from typing import Any

import dagster as dg
import pandas as pd

from foldwise.assets.step import notes_list
from foldwise.core.errors import InputError
from foldwise.core.table import Profile


def as_frame(value: Any, origin: str) -> pd.DataFrame:
    """Return the value of an upstream asset as a DataFrame."""
    frame = value.to_pandas() if hasattr(value, "to_pandas") else value
    if not isinstance(frame, pd.DataFrame):
        raise InputError(
            f"The asset {origin} gives a {type(value).__name__}. Let it return a pandas, Polars or Arrow "
            "table, or name what it writes as the experiment's `source`."
        )
    return frame


def table_metadata(profile: Profile, snapshot: Path) -> dict[str, Any]:
    columns = [
        dg.TableColumn(column.name, column.kind, f"{column.missing:,} blank") for column in profile.columns
    ]
    notes = notes_list(profile.notes)
    return {
        "dagster/row_count": profile.n_rows,
        "dagster/column_schema": dg.TableSchema(columns),
        "fingerprint": profile.fingerprint,
        "snapshot": dg.MetadataValue.path(snapshot),
        **({"how it was read": notes} if notes else {}),
    }
