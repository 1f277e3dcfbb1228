"""Upgrades a stored record to today's format, in memory, as it loads.

A step is a function that changes a `StoredRecord` in place. It is given records of every kind, and asks
for the parts that it upgrades, as in `for model in record.each("Model")`. It works on JSON values and
arrays alone: the dataclasses move on, and a step must give the same answer for good.

Format 1 gained fields over several releases, so a step to format 2 may find its field already there.
"""

from collections.abc import Callable

from foldwise.core.errors import InputError
from foldwise.core.migrations import (
    columns,
    coverage,
    description,
    evidence_parts,
    findings,
    forecasts,
    monitoring,
    skill,
)
from foldwise.core.migrations.stored import StoredRecord

Step = Callable[[StoredRecord], None]

# For each format, the steps that lead to it from the one before, in the order in which they run.
STEPS: dict[int, list[Step]] = {
    2: [
        forecasts.generalize_calendars,
        forecasts.gather_outlooks,
        columns.describe_parts,
        columns.measure_ranges,
        findings.derive_changes,
        findings.separate_facts,
        skill.measure_skill,
        coverage.measure_coverage,
        monitoring.settle_batches,
        description.describe_models,
        description.mark_blank_flags,
    ],
    3: [evidence_parts.rename_fields, evidence_parts.divide_evidence],
}
FORMAT = max(STEPS)


class NewerFormatError(InputError):
    """A newer foldwise stored the record."""


def upgrade(record: StoredRecord, stored_format: int, origin: str) -> None:
    """Bring the record from `stored_format` to today's. `origin` is how a message names it."""
    if stored_format > FORMAT:
        raise NewerFormatError(
            f"{origin} was stored by a newer foldwise, in format {stored_format}. "
            f"This one reads formats up to {FORMAT}. Upgrade foldwise to open it."
        )
    for next_format in range(stored_format + 1, FORMAT + 1):
        for step in STEPS[next_format]:
            step(record)
