"""Decides on a run's candidate, and tells the experiment's webhook unless it goes into use."""

import dagster as dg

from foldwise.core.experiment import Experiment
from foldwise.resources.attempts import attempts_in
from foldwise.resources.runs import tell_once
from foldwise.resources.stores import Stores
from foldwise.resources.tracking.promotion import Rematch, decide
from foldwise.resources.tracking.publishing import failed_checks
from foldwise.resources.tracking.registry import Registry
from foldwise.resources.tracking.versions import Decision, Version
from foldwise.resources.training import judge_against
from foldwise.resources.webhook import Event

EVENTS: dict[str, Event] = {"refused": "model_refused", "waiting": "model_waiting"}


def settle(
    context: dg.AssetExecutionContext,
    experiment: Experiment,
    registry: Registry,
    candidate: Version,
    rematch: Rematch | None = None,
) -> Decision:
    """Return the decision on the candidate, and tell of it if it is new."""
    decision = decide(registry, candidate, rematch, experiment.promotion)
    if not candidate.decisions:
        tell_of_a_decision(context.instance, context.run, experiment, candidate, decision)
    return decision


def tell_of_a_decision(
    instance: dg.DagsterInstance, run: dg.DagsterRun, experiment: Experiment, version: Version, why: Decision
) -> None:
    """Tell the webhook that the version was refused, or is waiting for approval."""
    # A replay was never meant for use.
    if why.action in EVENTS and not version.facts.as_of:
        details = {"version": version.number, "verdict": version.facts.verdict}
        tell_once(instance, run, experiment, EVENTS[why.action], why.reason, **details)


def rematch_for(candidate: Version, stores: Stores) -> Rematch | None:
    """Return a way to judge the candidate against a champion that it has not met.

    There is none once the candidate's folds have been discarded.
    """
    with stores.home.lock("snapshots"):
        attempts = attempts_in(stores.home, candidate.name)
        own = next((one for one in attempts if one.request.started == candidate.facts.started), None)
    if own is None:
        return None
    return lambda rival: failed_checks(judge_against(own, rival, stores))
