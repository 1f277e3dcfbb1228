"""Upgrades of what a record knows about the table's columns."""

from foldwise.core.migrations.stored import StoredRecord


def describe_parts(record: StoredRecord) -> None:
    """Give a derived column its `parts`, where only their names and kinds were stored, in `made_from`."""
    for column in record.each("Column"):
        made_from = column.get("made_from", [])
        if not column.get("parts"):
            column["parts"] = [
                {"name": name, "kind": kind, "missing": 0, "distinct": 0} for name, kind in made_from
            ]
