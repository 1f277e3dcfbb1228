"""The model in use, as a candidate needs to know it."""

from dataclasses import dataclass

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding
from foldwise.core.table import Table


@dataclass(frozen=True)
class Champion:
    version: int
    evidence: Evidence
    findings: dict[str, Finding]
    table: Table | None  # Its training table, where that is still stored.
