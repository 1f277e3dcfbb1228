"""A registered version and the decisions on it, and what follows from them. Nothing here asks MLflow."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel

from foldwise.core.table import Profile

# The reasons that are recorded for a move which nobody asked foldwise to make.
MOVED_OUTSIDE = "The alias was moved here outside foldwise."
FOUND_OUTSIDE = "The alias was found here: it was moved outside foldwise, or by a run that then died."
# Who makes the decisions that follow from the rules alone.
FOLDWISE = "foldwise"

Action = Literal["promoted", "promoted_by_hand", "approved", "refused", "waiting", "superseded", "rejected"]


class VersionFacts(BaseModel, frozen=True):
    """A version's tags: enough to list it and decide on it without opening its Evidence."""

    verdict: str
    failed_checks: str = ""
    waived: str = ""
    model: str
    metric: str
    score: float | None = None
    fingerprint: str
    content_key: str = ""  # That of its table's profile, unless the version is from before those were kept.
    snapshot: str
    experiment_digest: str
    # When its run began to read the source, which is how fresh its data is.
    started: AwareDatetime
    # The champion that `drift` and `challenger` measured it against.
    judged_against: int | None = None
    dagster_run_id: str
    # The snapshots that the rows were made of, as NAME=FILE with spaces between.
    tables: str = ""
    as_of: str = ""  # The past time that the run replayed, if it did.
    chosen: str = ""  # The model that `auto` picked.
    promotion: str = ""  # As the experiment set it, or `approve` if an earlier version asked for that.

    def is_trained_on(self, profile: Profile) -> bool:
        """Return whether this table has the content that the version was trained on."""
        if self.content_key:
            return self.content_key == profile.content_key
        return self.fingerprint == profile.fingerprint

    @property
    def model_in_words(self) -> str:
        return f"{self.model} ({self.chosen})" if self.chosen else self.model

    @property
    def score_in_words(self) -> str:
        return f"{self.metric} {'-' if self.score is None else format(self.score, '.3f')}"

    @property
    def table_snapshots(self) -> dict[str, str]:
        """Return the snapshot of each further table and, if there are any, of the source."""
        return {name: file for name, _, file in (entry.partition("=") for entry in self.tables.split())}

    @property
    def snapshots(self) -> list[str]:
        """Return every snapshot that the version relies on."""
        return [self.snapshot, *self.table_snapshots.values()]


@dataclass(frozen=True)
class Decision:
    """One recorded decision on a version, such as its promotion or its refusal."""

    time: AwareDatetime
    version: int
    action: Action
    reason: str
    by: str | None = None  # A person's account, or `foldwise`. MLflow does not say who moved an alias.

    @property
    def is_move(self) -> bool:
        """Return whether the decision made the version the champion."""
        return self.action == "promoted" or self.is_by_hand

    @property
    def is_by_hand(self) -> bool:
        """Return whether a person made the version the champion."""
        return self.action in ("promoted_by_hand", "approved")

    @property
    def is_outside(self) -> bool:
        """Return whether the decision only records a move of the alias that foldwise found."""
        return self.reason in (MOVED_OUTSIDE, FOUND_OUTSIDE)


@dataclass(frozen=True)
class Version:
    """A registered version of an experiment's model, with the decisions on it, oldest first."""

    name: str
    number: int
    run_id: str
    facts: VersionFacts
    decisions: tuple[Decision, ...]

    @property
    def failed(self) -> bool:
        return self.facts.verdict not in ("PASS", "WARN")

    @property
    def refused(self) -> bool:
        return bool(self.decisions) and self.decisions[-1].action == "refused"

    @property
    def last_own_decision(self) -> Decision | None:
        """Return the last decision on the version that was made through foldwise, if any."""
        return next((decision for decision in reversed(self.decisions) if not decision.is_outside), None)

    @property
    def is_accepted(self) -> bool:
        """Return whether the version has ever been made the champion through foldwise."""
        return any(decision.is_move and not decision.is_outside for decision in self.decisions)

    @property
    def has_waited(self) -> bool:
        return any(decision.action == "waiting" for decision in self.decisions)

    @property
    def needs_approval(self) -> bool:
        return self.facts.promotion == "approve" or self.has_waited

    @property
    def scoring_refusal(self) -> str | None:
        """Return why the version may not score unattended as the champion, or None if it may.

        MLflow's UI has no login, and lets anyone give the alias to a version that failed or is not approved.
        """
        if self.is_accepted or not (self.failed or self.needs_approval):
            return None
        fault = f"failed {self.facts.failed_checks or 'its checks'}" if self.failed else "is not approved"
        return (
            f"{self.name} version {self.number} {fault}, but was given the alias champion outside foldwise. "
            "Scheduled scoring is therefore stopped. Promote another version, or accept this one with "
            f'`foldwise promote {self.name} {self.number} --reason "..."`.'
        )

    def entry(self) -> dict[str, Any]:
        """Return the fields by which results and reports identify this version."""
        return {"name": self.name, "version": self.number, "run_id": self.run_id}


def decisions_on(versions: list[Version]) -> list[Decision]:
    """Return the decisions on all of these versions, oldest first."""
    return sorted((d for version in versions for d in version.decisions), key=lambda d: d.time)


def moves_among(versions: list[Version]) -> list[Decision]:
    """Return the decisions that moved the champion, oldest first."""
    return [decision for decision in decisions_on(versions) if decision.is_move]


def waiting_among(versions: list[Version]) -> Version | None:
    """Return the version that waits for approval, if one does.

    It follows from the decisions, since anyone can move the alias `candidate` and a run can die before it
    does. A version stops waiting when another begins to, or when a newer one is put in use.
    """
    waiting = None
    for decision in decisions_on(versions):
        if decision.action == "waiting":
            waiting = decision.version
        elif waiting is not None and not decision.is_outside:
            is_overtaken = decision.is_move and decision.version > waiting
            if is_overtaken or decision.version == waiting:
                waiting = None
    return next((version for version in versions if version.number == waiting), None)


def is_approval_asked(versions: list[Version]) -> bool:
    """Return whether a version asked for approval, and none has gone into use with `promotion: auto` since.

    A run that leaves the key out follows this, so that forgetting a flag puts nothing in use.
    """
    for version in reversed(versions):
        if version.needs_approval and not version.facts.as_of:
            return True
        if version.facts.promotion == "auto" and version.is_accepted:
            return False
    return False
