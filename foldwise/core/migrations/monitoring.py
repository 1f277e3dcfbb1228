"""Upgrades of the verdict that `monitor` keeps for the report and the sensors."""

from foldwise.core.migrations.stored import StoredRecord


def settle_batches(record: StoredRecord) -> None:
    """Give each batch its `unsettled`. Format 1 judged every batch that had enough outcomes."""
    for verdict in record.each("LiveVerdict"):
        for batch in verdict["batches"]:
            batch["unsettled"] = None
