"""A table's snapshot as the metadata of its asset."""

from pathlib import Path
from typing import Any

import dagster as dg

from foldwise.assets.displays.values import notes_list
from foldwise.core.table import Profile


def table_metadata(profile: Profile, snapshot: Path) -> dict[str, Any]:
    """Return the table's size, columns and fingerprint, where its snapshot is, and how it was read."""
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
