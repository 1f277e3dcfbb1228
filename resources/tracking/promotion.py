"""When the champion moves. Each decision is made under a lock, and recorded with its reason."""

from collections.abc import Callable
from datetime import datetime

from foldwise.core.errors import InputError
from foldwise.core.wording import listing
from foldwise.reading.atomic import replace_text
from foldwise.resources.tracking.registry import (
    FOUND_OUTSIDE,
    MOVED_OUTSIDE,
    Action,
    Decision,
    Registry,
    Version,
    decisions_on,
)

# Given the champion, the checks that the candidate fails against it.
Rematch = Callable[[Version], str]


def decide(registry: Registry, candidate: Version, rematch: Rematch | None = None) -> Decision:
    """Promote the candidate or refuse it, once: asking again returns the decision that stands."""
    with registry.home.lock(f"champion-{candidate.name}"):
        champion = _accounted_champion(registry, candidate.name)
        candidate = registry.find(candidate.name, candidate.number)
        if candidate.decisions:
            return candidate.decisions[-1]
        reason = _objection(candidate, champion, rematch) or _harm_to_clients(registry, candidate, champion)
        if reason:
            return registry.record(candidate, "refused", reason)
        place = f"It replaces version {champion.number}." if champion else "It is the first champion."
        return _crown(registry, candidate, "promoted", f"No check blocks it. {place}")


def promote_by_hand(registry: Registry, name: str, number: int, reason: str) -> Decision:
    version = registry.find(name, number)
    if version.failed and not reason.strip():
        raise InputError(
            f"{name} version {number} failed {version.facts.failed_checks}. "
            'To put it in use anyway, say why with --reason "...".'
        )
    with registry.home.lock(f"champion-{name}"):
        _accounted_champion(registry, name)
        return _crown(registry, version, "promoted_by_hand", reason.strip() or "No reason was given.")


def _objection(candidate: Version, champion: Version | None, rematch: Rematch | None) -> str | None:
    if candidate.facts.as_of:
        return f"It replays {candidate.facts.as_of}, and a run with `as_of` never moves the champion."
    if candidate.failed:
        return f"It failed {candidate.facts.failed_checks}."
    if champion is None:
        return None
    if _claimed(champion) > candidate.facts.started:
        return f"Version {champion.number} is more recent than the data that this run read."
    if champion.number != candidate.facts.judged_against:
        overtaken = f"Version {champion.number} became the champion while this one trained"
        if rematch is None:
            return f"{overtaken}, and the two were never compared."
        if failed := rematch(champion):
            return f"{overtaken}, and against it this one fails {failed}."
    return None


def _harm_to_clients(registry: Registry, candidate: Version, champion: Version | None) -> str | None:
    """Return why a client of the champion's saved model would get wrong scores from the candidate's."""
    from foldwise.reading.requests import redefined_inputs

    if champion is None:
        return None
    columns = redefined_inputs(
        *(registry.result(version).evidence.model for version in (champion, candidate))
    )
    if not columns:
        return None
    return (
        f"Its saved model and that of version {champion.number} mean different things by "
        f"{listing([repr(name) for name in columns])}: one takes the source's cells, and the other what the "
        "query makes of them. A client of the MLflow model that goes on as before would get wrong scores. "
        f"Update any such client, and then run `foldwise promote {candidate.name} {candidate.number}`."
    )


def _claimed(champion: Version) -> datetime:
    """A run that read its data before this time must not displace the champion."""
    by_hand = [decision.time for decision in champion.decisions if decision.action == "promoted_by_hand"]
    return max([champion.facts.started, *by_hand])


def note_outside_move(registry: Registry, name: str, now: datetime | None = None) -> Version | None:
    """The champion. A move in MLflow's UI is dated before a run starts, lest it be taken for a later one."""
    if not registry.store.exists:
        return None
    with registry.home.lock(f"champion-{name}"):
        return _accounted_champion(registry, name, now)


def _accounted_champion(registry: Registry, name: str, now: datetime | None = None) -> Version | None:
    """The champion, after recording a move that MLflow's own UI made, or a run that died just after it."""
    champion = registry.champion(name)
    moves = [decision for decision in decisions_on(registry.versions(name)) if decision.action != "refused"]
    if champion is None or (moves and moves[-1].version == champion.number):
        return champion
    # Decisions are ordered by their time.
    time = now if now and not (moves and moves[-1].time >= now) else None
    if champion.decisions:
        _crown(registry, champion, "promoted_by_hand", MOVED_OUTSIDE, time)
    else:
        _crown(registry, champion, "promoted", FOUND_OUTSIDE, time)
    return registry.find(name, champion.number)


def _crown(
    registry: Registry, version: Version, action: Action, reason: str, time: datetime | None = None
) -> Decision:
    decision = registry.record(version, action, reason, time)
    # Pruning reads this, so that it spares the snapshots even when it is pointed at another MLflow store.
    replace_text(registry.home.folder("champions") / version.name, "\n".join(version.facts.snapshots))
    return decision
