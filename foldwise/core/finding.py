"""What a check concludes."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any


class Status(StrEnum):
    """The outcome of a check, from the mildest to the gravest."""

    SKIP = "SKIP"
    PASS = "PASS"
    WARN = "WARN"
    FAIL = "FAIL"

    @property
    def severity(self) -> int:
        return list(Status).index(self)

    def at_most(self, limit: "Status") -> "Status":
        """Return this status or `limit`, whichever is the milder."""
        return min(self, limit, key=lambda status: status.severity)


@dataclass(frozen=True)
class Finding:
    """One check's status and message, with the columns or rows at fault and any remedy."""

    status: Status
    message: str  # What was measured, the limit, what is at fault and what to do.
    value: float | None = None
    columns: tuple[str, ...] = ()
    rows: tuple[int, ...] = ()  # Counted from 1 in the table as read, the worst first.
    remedy: str | None = None  # `change` as flags, ready to append to the command.
    classic_status: Status = Status.SKIP  # What `rules: classic` gives.
    waived: str | None = None  # The user's reason for accepting this FAIL.
    # The remedy as experiment keys with JSON values, each of which replaces the old key whole.
    change: dict[str, Any] | None = None
    outcome: str | None = None  # The message's last sentence, where it says what `change` does.
    crashed: bool = False  # The check raised an error, and so judged nothing.

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that the result's JSON has. The others repeat what the message says."""
        return {name: value for name, value in asdict(self).items() if name not in ("outcome", "crashed")}

    @property
    def fired(self) -> bool:
        """Whether the status is WARN or FAIL."""
        return self.status in (Status.WARN, Status.FAIL)

    @property
    def effective_status(self) -> Status:
        """The status that counts in the verdict, where a waived FAIL is a WARN."""
        return self.status.at_most(Status.WARN) if self.waived else self.status


class OwnFinding(Finding):
    """What a check of your own concludes. It is public as `foldwise.Finding`.

    `status` is "PASS", "WARN", "FAIL", or "SKIP" where the check does not apply. `message` says what was
    found, and `value` is the number that was judged, if there is one.
    """

    def __init__(self, status: str, message: str, value: float | None = None) -> None:
        if str(status).upper() not in Status.__members__:
            raise ValueError(f'the status is {status!r:.60}, but must be "PASS", "WARN", "FAIL" or "SKIP"')
        if not isinstance(message, str):
            raise TypeError(f"the message must be text, and not of type {type(message).__name__}")
        super().__init__(Status(str(status).upper()), message, None if value is None else float(value))

    def __repr__(self) -> str:
        return f"foldwise.Finding({str(self.status)!r}, {self.message!r}, value={self.value!r})"
