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


def measure_ranges(record: StoredRecord) -> None:
    """Give a column of numbers its `low` and `high`, where it has none, from the rows in the Evidence."""
    for evidence in record.each("Evidence"):
        columns = [*evidence["profile"]["columns"], *evidence["model"]["inputs"]]
        lacking = [column for column in columns if column["kind"] == "numeric" and "low" not in column]
        if not lacking:
            continue
        rows = record.frame(evidence["sample"]["frame"])
        for column in lacking:
            numbers = rows[column["name"]].dropna()
            if len(numbers):
                column["low"] = float(numbers.min())
                column["high"] = float(numbers.max())
