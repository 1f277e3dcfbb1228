"""The registered versions of each experiment, the champion among them, and the record of decisions."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import AwareDatetime, BaseModel, TypeAdapter, ValidationError

from foldwise.core.errors import InputError, suggestion
from foldwise.core.experiment import NAME
from foldwise.resources import mlflow_settings
from foldwise.resources.home import Home
from foldwise.resources.tracking.store import Store

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

    from foldwise.core.result import Result

CHAMPION = "champion"
EVIDENCE_FILE = "evaluation.zip"
DECISION_TAG = "decision."
LONGEST_REASON = 2000
NO_MODELS = "Go to the folder where it was trained, set FOLDWISE_HOME, or train one with `foldwise run`."
# The reasons that are recorded for a move which nobody asked foldwise to make.
MOVED_OUTSIDE = "The alias was moved here outside foldwise."
FOUND_OUTSIDE = "The alias was found here: it was moved outside foldwise, or by a run that then died."

Action = Literal["promoted", "promoted_by_hand", "refused"]


class Facts(BaseModel, frozen=True):
    """A version's tags: enough to list it and decide on it without opening its Evidence."""

    verdict: str
    failed_checks: str = ""
    waived: str = ""
    model: str
    metric: str
    score: float | None = None
    fingerprint: str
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

    @property
    def table_snapshots(self) -> dict[str, str]:
        """The snapshot of each further table and, if there are any, of the source."""
        return {name: file for name, _, file in (entry.partition("=") for entry in self.tables.split())}

    @property
    def snapshots(self) -> list[str]:
        """Every snapshot that the version relies on."""
        return [self.snapshot, *self.table_snapshots.values()]


@dataclass(frozen=True)
class Decision:
    time: AwareDatetime
    version: int
    action: Action
    reason: str


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    run_id: str
    facts: Facts
    decisions: tuple[Decision, ...]

    @property
    def failed(self) -> bool:
        return self.facts.verdict not in ("PASS", "WARN")

    @property
    def refused(self) -> bool:
        return bool(self.decisions) and self.decisions[-1].action == "refused"

    @property
    def unaccepted_failure(self) -> str | None:
        """Why the version may not score unattended, or None if it may.

        Anyone can give a failed version the alias in MLflow's UI, without seeing that it failed.
        """
        moves = [decision for decision in self.decisions if decision.action != "refused"]
        is_accepted = any(move.reason not in (MOVED_OUTSIDE, FOUND_OUTSIDE) for move in moves)
        if is_accepted or not self.failed:
            return None
        return (
            f"{self.name} version {self.number} failed {self.facts.failed_checks or 'its checks'}, and was "
            "given the alias champion outside foldwise. It does no scheduled scoring. Promote a sound "
            f'version, or accept this one with `foldwise promote {self.name} {self.number} --reason "..."`.'
        )

    def entry(self) -> dict[str, Any]:
        """How results and reports name this version."""
        return {"name": self.name, "version": self.number, "run_id": self.run_id}


class Registry:
    """MLflow holds all of it, so one backup or one server has the whole story."""

    def __init__(self, store: Store) -> None:
        self.store, self.home = store, store.home

    @classmethod
    def here(cls) -> "Registry":
        return cls(Store(Home.of()))

    def names(self) -> list[str]:
        if not self.store.exists:
            return []
        return [model.name for model in _every_page(self.store.client.search_registered_models)]

    def versions(self, name: str) -> list[Version]:
        """Oldest first. A version that another tool registered under this name is left out."""
        if not self.store.exists or not NAME.fullmatch(name):
            return []
        found = _every_page(self.store.client.search_model_versions, filter_string=f"name = '{name}'")
        ours = [_version(entry) for entry in found if "experiment_digest" in entry.tags]
        return sorted(ours, key=lambda version: version.number)

    def champion(self, name: str) -> Version | None:
        if not (versions := self.versions(name)):
            return None
        number = int(self.store.client.get_registered_model(name).aliases.get(CHAMPION, 0))
        if number > versions[-1].number:  # Registered and promoted between the two questions.
            versions = self.versions(name)
        return next((version for version in versions if version.number == number), None)

    def made_by(self, name: str, dagster_run_ids: Collection[str]) -> Version | None:
        made = (v for v in reversed(self.versions(name)) if v.facts.dagster_run_id in dagster_run_ids)
        return next(made, None)

    def standing(self, version: Version) -> dict[str, Any]:
        """The version's entry, with whether it is the champion now and the last decision on it."""
        champion = self.champion(version.name)
        entry = version.entry() | {"champion": champion is not None and champion.number == version.number}
        if not version.decisions:
            return entry
        if champion and not (version.refused or entry["champion"]):
            return entry | {"reason": f"Version {champion.number} has since taken its place."}
        return entry | {"reason": version.decisions[-1].reason}

    def known_versions(self, name: str) -> list[Version]:
        """The versions of a name that a user typed."""
        if versions := self.versions(name):
            return versions
        names = self.names()
        raise InputError(
            f"{self.home.path}: no model is named {name!r}. "
            + (suggestion(name, names) if names else NO_MODELS)
        )

    def find(self, name: str, number: int | None) -> Version:
        """The version that a user asked for: the champion, unless a number is given."""
        versions = {version.number: version for version in self.known_versions(name)}
        if found := self.champion(name) if number is None else versions.get(number):
            return found
        cause = "has no champion" if number is None else f"has no version {number}"
        raise InputError(
            f"{name} {cause}. `foldwise history {name}` lists its versions; the newest is {max(versions)}."
        )

    def register(self, name: str, run_id: str, facts: Facts) -> Version:
        """Register the model of an MLflow run. The version and its tags appear together or not at all."""
        client = self.store.client
        tags = facts.model_dump(mode="json", exclude_defaults=True)
        source = f"{client.get_run(run_id).info.artifact_uri}/model"
        with self.home.lock("registering"):
            if not client.search_registered_models(f"name = '{name}'"):
                client.create_registered_model(name)
            return _version(client.create_model_version(name, source, run_id, tags=tags))

    def record(self, version: Version, action: Action, reason: str, time: datetime | None = None) -> Decision:
        """Note a decision on the version, after moving the alias if it is a promotion."""
        client, name, number = self.store.client, version.name, str(version.number)
        if action != "refused":
            client.set_registered_model_alias(name, CHAMPION, number)
        decision = Decision(time or datetime.now(UTC), version.number, action, reason[:LONGEST_REASON])
        taken = client.get_model_version(name, number).tags
        tag = next(tag for place in count(1) if (tag := f"{DECISION_TAG}{place}") not in taken)
        text = f"{decision.time.isoformat()} {action} {decision.reason}"
        client.set_model_version_tag(name, number, tag, text)
        return decision

    def is_erased(self, version: Version) -> bool:
        """Whether its run is gone for good, as after `mlflow gc`. The version outlives it."""
        from mlflow.exceptions import MlflowException

        try:
            self.store.client.get_run(version.run_id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return True
        return False

    def result(self, version: Version) -> "Result":
        """The version's Evidence and findings."""
        from foldwise.core import serialization
        from foldwise.core.result import Result

        with self.artifact(version, EVIDENCE_FILE) as file:
            return serialization.load(Result, file, f"{version.name} version {version.number}")

    @contextmanager
    def artifact(self, version: Version, path: str) -> Iterator[Path]:
        """A local copy of a file of the version's run."""
        from mlflow.exceptions import MlflowException

        with tempfile.TemporaryDirectory() as folder:
            try:
                with mlflow_settings.applied_meanwhile():
                    file = self.store.client.download_artifacts(version.run_id, path, folder)
            except (MlflowException, OSError):
                raise InputError(
                    f"{version.name} version {version.number}: MLflow cannot supply {path} of the run "
                    f"{version.run_id}. Restore the run's files from a backup, promote another version, "
                    "or train a new one."
                ) from None
            yield Path(file)


def decisions_on(versions: list[Version]) -> list[Decision]:
    """Oldest first."""
    return sorted((d for version in versions for d in version.decisions), key=lambda d: d.time)


def _version(entry: "ModelVersion") -> Version:
    """Anyone can add or edit a tag in MLflow, so one that is not in our form is passed over."""
    number, decisions = int(entry.version), []
    for key, text in entry.tags.items():
        if key.startswith(DECISION_TAG):
            parts = dict(zip(("time", "action", "reason"), text.split(" ", 2), strict=False))
            with suppress(ValidationError):
                decisions.append(_DECISION.validate_python(parts | {"version": number}))
    decisions.sort(key=lambda decision: decision.time)
    return Version(entry.name, number, entry.run_id or "", _facts(entry), tuple(decisions))


def _facts(entry: "ModelVersion") -> Facts:
    try:
        return Facts.model_validate(entry.tags)
    except ValidationError as error:
        spoilt = {fault["loc"][0] for fault in error.errors()}
    unknown: dict[str, Any] = {name: "?" for name, field in Facts.model_fields.items() if field.is_required()}
    unknown["started"] = datetime.fromtimestamp(entry.creation_timestamp / 1000, UTC)
    return Facts.model_validate(unknown | {k: text for k, text in entry.tags.items() if k not in spoilt})


_DECISION = TypeAdapter(Decision)


def _every_page(search: Any, **arguments: str) -> list[Any]:
    page = search(**arguments)
    found = list(page)
    while page.token:
        page = search(**arguments, page_token=page.token)
        found += page
    return found
