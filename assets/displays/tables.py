"""A table's snapshot as the metadata of its asset."""

from pathlib import Path
from typing import Any

import dagster as dg

from foldwise.assets.displays.values import as_markdown, notes_list
from foldwise.core.table import Profile


def snapshot_description(origin: str, has_further_tables: bool = False) -> str:
    """Return the description of a table's asset.

    The asset graph has room for only a few words, so the table's name comes first and its address after.
    """
    name = origin.rpartition("/")[2] or origin
    additions = ", with the columns that come from the further tables" if has_further_tables else ""
    address = f"\n\nIt is read from {as_markdown(origin)}" if name != origin else ""
    return f"A snapshot of {as_markdown(name)}{additions}.{address}"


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
