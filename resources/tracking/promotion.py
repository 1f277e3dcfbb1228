"""The rules for changing the champion. Each decision is made under a lock, and recorded with its reason."""

import getpass
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime

from foldwise.core.errors import InputError
from foldwise.core.wording import listing
from foldwise.reading.atomic import replace_text
from foldwise.resources.tracking.registry import Registry
from foldwise.resources.tracking.versions import (
    FOLDWISE,
    FOUND_OUTSIDE,
    MOVED_OUTSIDE,
    Action,
    Decision,
    Version,
    is_approval_asked,
    moves_among,
    waiting_among,
)

NO_REASON = "No reason was given."
STILL_ASKED = (
    "An earlier version asked for approval, so all later ones need it until `promotion` is set to auto."
)

# It takes the champion, and returns the names of the checks that the candidate fails against it.
Recheck = Callable[[Version], str]


def decide(
    registry: Registry, candidate: Version, recheck: Recheck | None = None, promotion: str | None = None
) -> Decision:
    """Promote the candidate, let it wait or refuse it, once: asking again returns the decision that stands.

    `promotion` is the experiment's key as it stands now, which may have been set since the candidate trained.
    """
    with _decision_lock(registry, candidate.name) as champion:
        candidate = registry.find(candidate.name, candidate.number)
        if candidate.decisions:
            return candidate.decisions[-1]
        versions = registry.versions(candidate.name)
        is_asked = is_approval_asked(versions)
        must_wait = "approve" in (promotion, candidate.facts.promotion)
        must_wait |= is_asked and candidate.facts.promotion != "auto"
        reason = _reason_to_refuse(candidate, champion, waiting_among(versions), recheck, must_wait)
        if reason:
            return registry.record(candidate, "refused", reason)
        changed_inputs = _changed_inputs_warning(registry, candidate, champion)
        if must_wait:
            sentences = [
                _approval_request(candidate, champion),
                changed_inputs,
                (STILL_ASKED if promotion is None else ""),
            ]
            return registry.record(candidate, "waiting", " ".join(filter(None, sentences)))
        if changed_inputs:
            return registry.record(candidate, "refused", changed_inputs)
        place = f"It replaces version {champion.number}." if champion else "It is the first champion."
        reason = f"No check blocks it. {place}{_waivers_in_words(candidate)}"
        if is_asked:
            reason += " Nobody approved it, because `promotion: auto` turned approval off."
        return _make_champion(
            registry, candidate, "promoted", reason, by=_account_name() if is_asked else FOLDWISE
        )


def promote_by_hand(registry: Registry, name: str, number: int, reason: str) -> Decision:
    """Make the version the champion, which approves it if it has waited for that."""
    registry.find(name, number)  # A mistyped name must not leave a lock behind.
    with _decision_lock(registry, name):
        version = registry.find(name, number)
        is_rejected = version.last_own_decision is not None and version.last_own_decision.action == "rejected"
        if (version.failed or is_rejected) and not reason.strip():
            fault = "was rejected" if is_rejected else f"failed {version.facts.failed_checks}"
            raise InputError(
                f'{name} version {number} {fault}. To put it in use anyway, say why with --reason "...".'
            )
        action: Action = "approved" if version.has_waited and not version.is_accepted else "promoted_by_hand"
        return _make_champion(registry, version, action, reason.strip() or NO_REASON, by=_account_name())


def reject(registry: Registry, name: str, number: int, reason: str) -> Decision:
    """Turn down the version that waits for approval."""
    version = registry.find(name, number)
    with _decision_lock(registry, name):
        waiting = registry.waiting(name)
        if waiting is None or waiting.number != number:
            other = (
                f"The one that waits is version {waiting.number}." if waiting else "No version is waiting."
            )
            if version.refused:
                other = f"It is already refused, so there is nothing to reject. {other}"
            raise InputError(f"{name} version {number} is not waiting for approval. {other}")
        return registry.record(version, "rejected", reason.strip() or NO_REASON, by=_account_name())


def _account_name() -> str:
    """Return the name of the account that this process runs under."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid {os.getuid()}"


def _approval_request(candidate: Version, champion: Version | None) -> str:
    """Return the reason that is recorded for a version which waits for approval."""
    meanwhile = f"version {champion.number} stays in use" if champion else "there is no champion"
    return (
        f"No check blocks it, and it is waiting for approval. Meanwhile {meanwhile}. "
        f"To approve it, run `foldwise promote {candidate.name} {candidate.number}`."
        f"{_waivers_in_words(candidate)}"
    )


def _waivers_in_words(version: Version) -> str:
    """Return a sentence, after a space, on the failures that were waived. It is empty if there are none."""
    return f" A failure was waived ({version.facts.waived})." if version.facts.waived else ""


def _reason_to_refuse(
    candidate: Version,
    champion: Version | None,
    waiting: Version | None,
    recheck: Recheck | None,
    must_wait: bool,
) -> str | None:
    """Return the reason to refuse the candidate, or None if there is none."""
    if candidate.facts.as_of:
        return f"It replays {candidate.facts.as_of}, and a run with `as_of` never moves the champion."
    if candidate.failed:
        return f"It failed {candidate.facts.failed_checks}."
    if waiting and waiting.facts.started > candidate.facts.started:
        return f"Version {waiting.number}, which waits for approval, was trained on more recent data."
    if champion is None:
        return None
    # A candidate that will only wait for approval overrides nobody's choice. So it is not refused merely
    # because a person approved the champion while it trained.
    earliest_start = champion.facts.started if must_wait else _earliest_challenger_start(champion)
    if earliest_start > candidate.facts.started:
        return f"Version {champion.number} was trained or chosen after this run had read its data."
    if champion.number != candidate.facts.judged_against:
        overtaken = f"Version {champion.number} became the champion while this one was being trained"
        if recheck is None:
            return f"{overtaken}, and the two were never compared."
        failed = recheck(champion)
        if failed:
            return f"{overtaken}. Compared with it, this one fails {failed}."
    return None


def _changed_inputs_warning(registry: Registry, candidate: Version, champion: Version | None) -> str | None:
    """Return why a client of the champion's saved model would get wrong scores from the candidate's."""
    from foldwise.reading.requests import redefined_inputs

    if champion is None or registry.is_erased(champion):
        return None
    columns = redefined_inputs(
        *(registry.result(version).evidence.model for version in (champion, candidate))
    )
    if not columns:
        return None
    return (
        f"Its saved model and that of version {champion.number} expect different values in "
        f"{listing([repr(name) for name in columns])}. One takes the values as the source has them, and "
        "the other as the query computes them. A program that calls the MLflow model as before would get "
        "wrong scores. Update any such program, and then run "
        f"`foldwise promote {candidate.name} {candidate.number}`."
    )


def _earliest_challenger_start(champion: Version) -> datetime:
    """Return the time before which a run's data is too old to displace the champion.

    It is when the champion's own run started or, if later, when a person last promoted it.
    """
    by_hand = [decision.time for decision in champion.decisions if decision.is_by_hand]
    return max([champion.facts.started, *by_hand])


def record_outside_move(registry: Registry, name: str, now: datetime | None = None) -> Version | None:
    """Return the champion, after recording any move of its alias that was made outside foldwise.

    Call this before a run starts, so that such a move is not later dated after the run's start.
    """
    if not registry.store.exists:
        return None
    with _decision_lock(registry, name, now) as champion:
        return champion


@contextmanager
def _decision_lock(registry: Registry, name: str, now: datetime | None = None) -> Iterator[Version | None]:
    """Hold the name's lock and yield its champion. Afterwards, settle which version waits."""
    with registry.home.lock(f"champion-{name}"):
        yield _accounted_champion(registry, name, now)
        _update_waiting(registry, name)


def _update_waiting(registry: Registry, name: str) -> None:
    """Bring the record and the alias `candidate` into line with the decisions, also after a run that died."""
    versions = registry.versions(name)
    waited = [version for version in versions if version.has_waited]
    if not waited:
        return  # The alias may be the user's own.
    waiting = waiting_among(versions)
    for version in waited:
        decision = version.last_own_decision
        if version is not waiting and decision and decision.action == "waiting":
            successor = f"Version {waiting.number} waits" if waiting else "A newer version was promoted"
            registry.record(version, "superseded", f"{successor} in its place.")
    registry.name_candidate(name, waiting)


def _accounted_champion(registry: Registry, name: str, now: datetime | None = None) -> Version | None:
    """Return the champion, after recording its promotion if no decision accounts for it.

    That happens when the alias is moved in MLflow's UI, or when a run dies just after moving it.
    """
    champion = registry.champion(name)
    moves = moves_among(registry.versions(name))
    if champion is None or (moves and moves[-1].version == champion.number):
        return champion
    # Decisions are ordered by their time.
    time = now if now and not (moves and moves[-1].time >= now) else None
    if champion.decisions:
        _make_champion(registry, champion, "promoted_by_hand", MOVED_OUTSIDE, time, by=None)
    else:
        _make_champion(registry, champion, "promoted", FOUND_OUTSIDE, time, by=None)
    return registry.find(name, champion.number)


def _make_champion(
    registry: Registry,
    version: Version,
    action: Action,
    reason: str,
    time: datetime | None = None,
    *,
    by: str | None,
) -> Decision:
    """Make the version the champion, and return the recorded decision."""
    decision = registry.record(version, action, reason, time, by)
    # Pruning reads this, so that it spares the snapshots even when it is pointed at another MLflow store.
    replace_text(registry.home.folder("champions") / version.name, "\n".join(version.facts.snapshots))
    return decision
