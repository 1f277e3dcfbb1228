"""Decides on a run's candidate, and notifies the webhook if it is refused or must wait."""

import dagster as dg

from foldwise.core.experiment import Experiment
from foldwise.resources.attempts import attempts_in
from foldwise.resources.runs import notify_once
from foldwise.resources.stores import Stores
from foldwise.resources.tracking.promotion import Recheck, decide
from foldwise.resources.tracking.publishing import failed_checks
from foldwise.resources.tracking.registry import Registry
from foldwise.resources.tracking.versions import Decision, Version
from foldwise.resources.training import judge_against
from foldwise.resources.webhook import Event

EVENTS: dict[str, Event] = {"refused": "model_refused", "waiting": "model_waiting"}


def decide_and_notify(
    context: dg.AssetExecutionContext,
    experiment: Experiment,
    registry: Registry,
    candidate: Version,
    recheck: Recheck | None = None,
) -> Decision:
    """Return the decision on the candidate. Notify the webhook if it is newly refused or waiting."""
    decision = decide(registry, candidate, recheck, experiment.promotion)
    if not candidate.decisions:
        notify_of_decision(context.instance, context.run, experiment, candidate, decision)
    return decision


def notify_of_decision(
    instance: dg.DagsterInstance, run: dg.DagsterRun, experiment: Experiment, version: Version, why: Decision
) -> None:
    """Tell the webhook that the version was refused, or is waiting for approval."""
    # A replay of a past date (`as_of`) was never meant to be used, so its refusal is no news.
    if why.action in EVENTS and not version.facts.as_of:
        details = {"version": version.number, "verdict": version.facts.verdict}
        notify_once(instance, run, experiment, EVENTS[why.action], why.reason, **details)


def recheck_for(candidate: Version, stores: Stores) -> Recheck | None:
    """Return a function that gives the checks which the candidate fails against another champion.

    Return None once the candidate's folds have been discarded.
    """
    with stores.home.lock("snapshots"):
        attempts = attempts_in(stores.home, candidate.name)
        own_attempt = next(
            (attempt for attempt in attempts if attempt.request.started == candidate.facts.started), None
        )
    if own_attempt is None:
        return None
    return lambda champion: failed_checks(judge_against(own_attempt, champion, stores))
