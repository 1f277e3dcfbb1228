"""What a check concludes."""

from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    SKIP = "SKIP"
    PASS = "PASS"
    WARN = "WARN"
    FAIL = "FAIL"

    @property
    def severity(self) -> int:
        return list(Status).index(self)

    def at_most(self, limit: "Status") -> "Status":
        return min(self, limit, key=lambda status: status.severity)


@dataclass(frozen=True)
class Finding:
    status: Status
    message: str  # What was measured, the limit, what is at fault and what to do.
    value: float | None = None
    columns: tuple[str, ...] = ()
    rows: tuple[int, ...] = ()  # Counted from 1 in the table as read, the worst first.
    remedy: str | None = None  # Flags that the message offers, ready to paste into a shell.
    classic_status: Status = Status.SKIP  # What `rules: classic` gives.
    waived: str | None = None  # The user's reason for accepting this FAIL.

    @property
    def effective_status(self) -> Status:
        """What it counts as in the verdict."""
        return self.status.at_most(Status.WARN) if self.waived else self.status
