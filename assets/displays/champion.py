"""The metadata of the `champion` asset, and the events that keep it in step with MLflow's aliases."""

from typing import Any

import dagster as dg

from foldwise.resources.runs import has_dagster_history, open_instance
from foldwise.resources.tracking.promotion import record_outside_move
from foldwise.resources.tracking.registry import Registry
from foldwise.resources.tracking.tracker import Tracker
from foldwise.resources.tracking.versions import Decision, Version, moves_among

NO_CHAMPION = "There is no champion: the alias or its version was removed outside foldwise."
NONE_YET = "No version has been put in use yet."
WAITING = "waiting for approval"
LINK = "MLflow run"
WAITING_LINK = "MLflow run of the waiting version"
OUTCOME = "last training"


def metadata_after_training(
    registry: Registry, in_use: Version | None, candidate: Version, decision: Decision
) -> dict[str, Any]:
    """Return the metadata of the version in use, with a sentence on what became of the candidate."""
    standing = registry.standing(registry.find(candidate.name, candidate.number))
    outcome = f"Version {candidate.number}. {standing.get('reason', decision.reason)}"
    return _with_links(_asset_metadata(registry, candidate.name, in_use)) | {OUTCOME: outcome}


def unrecorded_champion(
    instance: dg.DagsterInstance, registry: Registry, name: str
) -> dg.AssetMaterialization | dg.AssetObservation | None:
    """Return the event that brings Dagster's asset up to date with the aliases, or None if it is so already.

    Until there has been a champion, that is an observation, so that the asset does not look ready for use.
    """
    in_use = record_outside_move(registry, name)
    asset_key = dg.AssetKey([name, "champion"])
    materializations = instance.fetch_materializations(asset_key, limit=1).records
    records = materializations or instance.fetch_observations(asset_key, limit=1).records
    last = (records[0].asset_materialization or records[0].asset_observation) if records else None
    shown = {label: entry.value for label, entry in last.metadata.items()} if last else {}
    actual = _asset_metadata(registry, name, in_use)
    # A link goes stale when `foldwise ui` serves MLflow on another port.
    links = [label for label in (LINK, WAITING_LINK) if label in shown]
    if all(shown.get(label) == actual.get(label) for label in ("version", "warning", WAITING, *links)):
        return None
    if not (in_use or materializations):
        return dg.AssetObservation(asset_key, metadata=_with_links(actual))
    tags = {
        "dagster/data_version": in_use.run_id if in_use else "none",
        "dagster/data_version_is_user_provided": "true",
    }
    return dg.AssetMaterialization(asset_key, actual.get("warning"), _with_links(actual), tags=tags)


def update_champion_asset(registry: Registry, name: str) -> None:
    """Bring the asset up to date after a decision that was made outside any run."""
    if has_dagster_history(registry.home):
        with open_instance(registry.home) as instance:
            event = unrecorded_champion(instance, registry, name)
            if event:
                instance.report_runless_asset_event(event)


def _asset_metadata(registry: Registry, name: str, in_use: Version | None) -> dict[str, Any]:
    """Return the asset's metadata: the version that holds the alias, and the one that waits for it."""
    metadata: dict[str, Any] = {}
    # The waiting version comes first, since the page shows only a few rows without scrolling.
    waiting = registry.waiting(name)
    if waiting:
        facts = waiting.facts
        metadata[WAITING] = (
            f"Version {waiting.number}: {facts.model_in_words}, {facts.score_in_words}, {facts.verdict}. "
            f"To approve it: foldwise promote {name} {waiting.number}"
        )
    if in_use:
        metadata |= _champion_metadata(registry, in_use)
    else:
        was_removed = bool(moves_among(registry.versions(name)))
        metadata |= {"version": None, "reason": NO_CHAMPION if was_removed else NONE_YET}
    if waiting:
        metadata[WAITING_LINK] = _link(registry, waiting)
    return metadata


def _champion_metadata(registry: Registry, version: Version) -> dict[str, Any]:
    """Return the metadata of the version in use: its score, why it was promoted, and any warning."""
    facts = version.facts
    metadata = {
        "version": version.number,
        "verdict": facts.verdict,
        "model": facts.model_in_words,
        facts.metric: facts.score,
        LINK: _link(registry, version),
        "reason": "It was set outside foldwise.",
        "uri": f"models:/{version.name}@champion",
    }
    moves = moves_among([version])
    if moves:
        move = moves[-1]
        metadata["reason"] = move.reason
        who = f" by {move.by}" if move.by else ""
        what = "Approved" if move.action == "approved" else "Promoted"
        metadata["decision"] = f"{what}{who} on {move.time:%Y-%m-%d at %H:%M %Z}"
    if version.scoring_refusal:
        metadata["warning"] = version.scoring_refusal
    elif version.failed:
        metadata["warning"] = f"It failed {facts.failed_checks or 'its checks'}."
    return metadata


def _with_links(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return the metadata with its addresses marked as such, so that Dagster makes links of them."""
    labels = [label for label in (LINK, WAITING_LINK) if metadata.get(label)]
    return metadata | {label: dg.MetadataValue.url(metadata[label]) for label in labels}


def _link(registry: Registry, version: Version) -> str | None:
    """Return the address of the version's MLflow run, or None if the version was erased."""
    return None if registry.is_erased(version) else Tracker(registry.store).link(version.run_id)
