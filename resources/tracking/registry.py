"""The registered versions of each experiment, the champion among them, and the record of decisions."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from foldwise.core.errors import InputError, suggestion
from foldwise.core.experiment import NAME
from foldwise.resources import mlflow_settings
from foldwise.resources.home import Home
from foldwise.resources.tracking.store import MlflowStore
from foldwise.resources.tracking.versions import (
    FOLDWISE,
    Action,
    Decision,
    Version,
    VersionFacts,
    waiting_among,
)

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

    from foldwise.core.result import Result

CHAMPION = "champion"
CANDIDATE = "candidate"
EVIDENCE_FILE = "evaluation.zip"
DECISION_TAG = "decision."
DECIDER_TAG = "decided_by."
LONGEST_REASON = 2000
NO_SUCH_MODEL_OR_ALIAS = ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")
NO_MODELS = "Go to the folder where it was trained, set FOLDWISE_HOME, or train it with `foldwise run`."


class Registry:
    """The registered versions and the decisions on them.

    All of it is stored in MLflow, so one backup or one server has the whole history.
    """

    def __init__(self, store: MlflowStore) -> None:
        self.store = store
        self.home = store.home

    @classmethod
    def here(cls) -> "Registry":
        """Return the registry of the home that FOLDWISE_HOME names, or else of the working folder's."""
        return cls(MlflowStore(Home.of()))

    def names(self) -> list[str]:
        if not self.store.exists:
            return []
        return [model.name for model in _every_page(self.store.client.search_registered_models)]

    def versions(self, name: str) -> list[Version]:
        """Return the name's versions, oldest first, without any that another tool registered."""
        if not self.store.exists or not NAME.fullmatch(name):
            return []
        found = _every_page(self.store.client.search_model_versions, filter_string=f"name = '{name}'")
        ours = [_parse_version(entry) for entry in found if _is_ours(entry)]
        return sorted(ours, key=lambda version: version.number)

    def champion(self, name: str) -> Version | None:
        """Return the version that holds the alias `champion`, or None if none of foldwise's does."""
        if not self.store.exists or not NAME.fullmatch(name):
            return None
        from mlflow.exceptions import MlflowException

        try:
            entry = self.store.client.get_model_version_by_alias(name, CHAMPION)
        except MlflowException as error:
            if error.error_code not in NO_SUCH_MODEL_OR_ALIAS:
                raise
            return None
        return _parse_version(entry) if _is_ours(entry) else None

    def waiting(self, name: str) -> Version | None:
        """Return the version that waits for approval, if one does."""
        return waiting_among(self.versions(name))

    def made_by(self, name: str, dagster_run_ids: Collection[str]) -> Version | None:
        """Return the newest version that one of these Dagster runs registered, if any."""
        made = (v for v in reversed(self.versions(name)) if v.facts.dagster_run_id in dagster_run_ids)
        return next(made, None)

    def standing(self, version: Version) -> dict[str, Any]:
        """Return the version's entry, with whether it is the champion now and the reason for its status."""
        champion = self.champion(version.name)
        entry = version.entry() | {"champion": champion is not None and champion.number == version.number}
        if not version.decisions:
            return entry
        waiting = self.waiting(version.name)
        if waiting and waiting.number == version.number:
            entry["waiting"] = True
        elif champion and version.decisions[-1].is_move and not entry["champion"]:
            return entry | {"reason": f"Version {champion.number} has since taken its place."}
        elif version.decisions[-1].action == "rejected":
            entry["rejected_by"] = version.decisions[-1].by
        return entry | {"reason": version.decisions[-1].reason}

    def known_versions(self, name: str) -> list[Version]:
        """Return the versions of a name that a user typed, or raise InputError if it has none."""
        versions = self.versions(name)
        if versions:
            return versions
        names = self.names()
        raise InputError(
            f"{self.home.path}: no model is named {name!r}. "
            + (suggestion(name, names) if names else NO_MODELS)
        )

    def find(self, name: str, number: int | None) -> Version:
        """Return the version with this number or, for None, the champion. Raise InputError if missing."""
        champion = self.champion(name) if number is None else None
        if champion:
            return champion
        versions = {version.number: version for version in self.known_versions(name)}
        if number in versions:
            return versions[number]
        waiting = self.waiting(name)
        if number is None and waiting:
            raise InputError(
                f"{name} has no champion, and version {waiting.number} is waiting for approval. "
                f"Approve it with `foldwise promote {name} {waiting.number}`, or use it without approval "
                f"by giving its number, as in --version {waiting.number}."
            )
        cause = "has no champion" if number is None else f"has no version {number}"
        raise InputError(
            f"{name} {cause}. `foldwise history {name}` lists its versions; the newest is {max(versions)}."
        )

    def register(self, name: str, run_id: str, facts: VersionFacts) -> Version:
        """Register the model of an MLflow run. The version and its tags appear together or not at all."""
        client = self.store.client
        tags = facts.model_dump(mode="json", exclude_defaults=True)
        source = f"{client.get_run(run_id).info.artifact_uri}/model"
        with self.home.lock("registering"):
            if not client.search_registered_models(f"name = '{name}'"):
                client.create_registered_model(name)
            return _parse_version(client.create_model_version(name, source, run_id, tags=tags))

    def record(
        self,
        version: Version,
        action: Action,
        reason: str,
        time: datetime | None = None,
        by: str | None = FOLDWISE,
    ) -> Decision:
        """Note a decision on the version, after moving the alias if it is a promotion."""
        client = self.store.client
        name = version.name
        number = str(version.number)
        decision = Decision(time or datetime.now(UTC), version.number, action, reason[:LONGEST_REASON], by)
        if decision.is_move:
            client.set_registered_model_alias(name, CHAMPION, number)
        existing_tags = client.get_model_version(name, number).tags
        place = next(
            n for n in count(1) if not {f"{DECISION_TAG}{n}", f"{DECIDER_TAG}{n}"} & {*existing_tags}
        )
        # The decider is stored first, so that a process which dies in between leaves no anonymous decision.
        if by:
            client.set_model_version_tag(name, number, f"{DECIDER_TAG}{place}", by)
        text = f"{decision.time.isoformat()} {action} {decision.reason}"
        client.set_model_version_tag(name, number, f"{DECISION_TAG}{place}", text)
        if not decision.is_outside:
            self.label_run(version, decision)
        return decision

    def label_run(self, version: Version, decision: Decision | None = None) -> None:
        """Put the verdict and the decision where MLflow's list of runs shows them: the name and the icon."""
        from mlflow.exceptions import MlflowException

        client = self.store.client
        facts = version.facts
        # The list cuts a name at some 24 letters, so an estimator goes by its class alone.
        model = (facts.chosen or facts.model).rpartition(".")[2]
        name = f"{model} v{version.number} {facts.verdict}"
        # The run may have been deleted, and the decision stands without it.
        with suppress(MlflowException):
            if decision is None:
                client.set_tag(version.run_id, "mlflow.runName", name)
                return
            outcome = "replay" if facts.as_of and not decision.is_move else decision.action
            is_turned_down = outcome in ("refused", "rejected") or (version.failed and not decision.is_move)
            ended = client.get_run(version.run_id).info.end_time
            client.set_tag(version.run_id, "mlflow.runName", f"{name}, {outcome.replace('_', ' ')}")
            client.set_terminated(version.run_id, "FAILED" if is_turned_down else "FINISHED", ended)

    def name_candidate(self, name: str, version: Version | None) -> None:
        """Give the alias `candidate` to this version, or take it from one that waits no more."""
        client = self.store.client
        holder = int(client.get_registered_model(name).aliases.get(CANDIDATE, 0))
        if version and holder != version.number:
            client.set_registered_model_alias(name, CANDIDATE, str(version.number))
        elif holder and not version:
            client.delete_registered_model_alias(name, CANDIDATE)

    def is_erased(self, version: Version) -> bool:
        """Return whether the version's run is gone for good, as after `mlflow gc`, which keeps versions."""
        from mlflow.exceptions import MlflowException

        try:
            self.store.client.get_run(version.run_id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return True
        return False

    def result(self, version: Version) -> "Result":
        """Return the version's stored Result, with its evidence and findings."""
        from foldwise.core import serialization
        from foldwise.core.result import Result

        with self.artifact(version, EVIDENCE_FILE) as file:
            return serialization.load(Result, file, f"{version.name} version {version.number}")

    @contextmanager
    def artifact(self, version: Version, path: str) -> Iterator[Path]:
        """Yield a temporary local copy of a file of the version's run."""
        from mlflow.exceptions import MlflowException

        with tempfile.TemporaryDirectory() as folder:
            try:
                with mlflow_settings.applied_temporarily():
                    file = self.store.client.download_artifacts(version.run_id, path, folder)
            except (MlflowException, OSError):
                raise InputError(
                    f"{version.name} version {version.number}: MLflow cannot find {path} in the run "
                    f"{version.run_id}. Restore the run's files from a backup, promote another version, "
                    "or train a new one."
                ) from None
            yield Path(file)


def _is_ours(entry: "ModelVersion") -> bool:
    return "experiment_digest" in entry.tags


def _parse_version(entry: "ModelVersion") -> Version:
    """Return MLflow's entry as a Version.

    Anyone can add or edit a tag in MLflow, so a tag that is not in foldwise's form is ignored.
    """
    number = int(entry.version)
    decisions = []
    for key, text in entry.tags.items():
        if key.startswith(DECISION_TAG):
            parts = dict(zip(("time", "action", "reason"), text.split(" ", 2), strict=False))
            by = entry.tags.get(DECIDER_TAG + key.removeprefix(DECISION_TAG))
            with suppress(ValidationError):
                decisions.append(_DECISION.validate_python(parts | {"version": number, "by": by}))
    decisions.sort(key=lambda decision: decision.time)
    return Version(entry.name, number, entry.run_id or "", _parse_facts(entry), tuple(decisions))


def _parse_facts(entry: "ModelVersion") -> VersionFacts:
    """Return the facts in the entry's tags. A missing or invalid one gets a placeholder or its default."""
    try:
        return VersionFacts.model_validate(entry.tags)
    except ValidationError as error:
        invalid_tags = {fault["loc"][0] for fault in error.errors()}
    placeholders: dict[str, Any] = {
        name: "?" for name, field in VersionFacts.model_fields.items() if field.is_required()
    }
    placeholders["started"] = datetime.fromtimestamp(entry.creation_timestamp / 1000, UTC)
    return VersionFacts.model_validate(
        placeholders | {k: text for k, text in entry.tags.items() if k not in invalid_tags}
    )


_DECISION = TypeAdapter(Decision)


def _every_page(search: Any, **arguments: str) -> list[Any]:
    page = search(**arguments)
    found = list(page)
    while page.token:
        page = search(**arguments, page_token=page.token)
        found += page
    return found
