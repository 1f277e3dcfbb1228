"""Notifies the webhook of a fall in live performance, once for as long as the fall lasts."""

from typing import Any

from foldwise.core.experiment import Experiment
from foldwise.core.monitoring.live_performance import CHECK
from foldwise.resources.home import Home
from foldwise.resources.webhook import notify


def notify_of_a_fall(home: Home, experiment: Experiment, document: dict[str, Any] | None) -> str | None:
    """Notify the webhook if performance fell in the newest judged batch, unless it was notified already.

    `document` is what `monitor` returned. Return why the message was not delivered, or None. A message that
    was not delivered is tried again next time.
    """
    if not (experiment.webhook and document):
        return None
    with home.lock(f"alert-{experiment.name}"):
        alerted_file = home.folder("alerted") / experiment.name
        newest = next((batch for batch in reversed(document["batches"]) if batch["fell"] is not None), None)
        if not (newest and newest["fell"]):
            alerted_file.unlink(missing_ok=True)
            return None
        if alerted_file.exists():
            return None
        details = {key: newest[key] for key in ("version", "scored_at", "metrics")}
        delivery_error = notify(
            experiment, "performance_fell", document["checks"][CHECK]["message"], **details
        )
        if not delivery_error:
            alerted_file.touch()
        return delivery_error
