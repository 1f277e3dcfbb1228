"""The champion, which is the version in use."""

from dataclasses import dataclass

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.table import Table


@dataclass(frozen=True)
class Champion:
    """The version in use, with what is needed to compare a candidate with it."""

    version: int
    evidence: Evidence
    findings: dict[str, Finding]
    table: Table | None  # Its training table, where that is still stored.

    @property
    def leaks(self) -> tuple[str, ...]:
        """The columns that its `leakage` check named."""
        leakage = self.findings.get("leakage")
        return leakage.columns if leakage and leakage.status is not Status.PASS else ()
