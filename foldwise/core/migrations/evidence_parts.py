"""Divides the Evidence by subject, and gives stored fields their present names."""

from foldwise.core.migrations.stored import Document, StoredRecord

# The parts of the Evidence, and the fields that each one takes over.
EVIDENCE_PARTS = {
    "data": ("profile", "roles", "notes", "rows_used", "blanks", "level_exposures"),
    "fit": (
        "problem",
        "culprits",
        "counts",
        "coefficients",
        "statistics",
        "geometry",
        "tuning",
        "path",
        "loss_curve",
    ),
    "unusual_rows": ("notable", "total_leverage", "classic_outliers", "robust_outliers", "rows_apart"),
}


def rename_fields(record: StoredRecord) -> None:
    """Rename the fields of columns, of plans and of the comparison with the champion."""
    for column in record.each("Column"):
        _rename(column, "doubt", "error_if_used")
    for plan in record.each("Plan"):
        _rename(plan, "on_trial", "selectable")
    for evidence in record.each("Evidence"):
        _rename(evidence, "succession", "champion_comparison")
        comparison = evidence.get("champion_comparison")
        if comparison:
            _rename(comparison, "duel", "head_to_head")
            _rename(comparison, "no_duel", "why_not_compared")


def divide_evidence(record: StoredRecord) -> None:
    """Move the Evidence's fields into its parts. A field that the record lacks keeps its default."""
    for evidence in record.each("Evidence"):
        for part, names in EVIDENCE_PARTS.items():
            evidence[part] = {name: evidence.pop(name) for name in names if name in evidence}


def _rename(document: Document, old: str, new: str) -> None:
    if old in document:
        document[new] = document.pop(old)
