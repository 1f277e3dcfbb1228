"""Notifies the webhook of a fall in live performance, once for as long as the fall lasts."""

from typing import Any

from foldwise.core.experiment import Experiment
from foldwise.core.monitoring.live.performance import CHECK, deciding_batch
from foldwise.resources.home import Home
from foldwise.resources.webhook import notify


def notify_of_a_fall(home: Home, experiment: Experiment, document: dict[str, Any] | None) -> str | None:
    """Notify the webhook if `live_performance` reports a fall, unless it was notified already.

    `document` is what `monitor` returned. Return why the message was not delivered, or None. A message that
    was not delivered is tried again next time.
    """
    if not (experiment.webhook and document):
        return None
    with home.lock(f"alert-{experiment.name}"):
        alerted_file = home.folder("alerted") / experiment.name
        batch = _fallen_batch(document)
        if batch is None:
            alerted_file.unlink(missing_ok=True)
            return None
        if alerted_file.exists():
            return None
        details = {key: batch[key] for key in ("version", "scored_at", "metrics")}
        delivery_error = notify(
            experiment, "performance_fell", document["checks"][CHECK]["message"], **details
        )
        if not delivery_error:
            alerted_file.touch()
        return delivery_error


def _fallen_batch(document: dict[str, Any]) -> dict[str, Any] | None:
    """Return the batch whose fall the check reports, or None if it reports no fall."""
    judged = [batch for batch in document["batches"] if batch["fell"] is not None]
    if not judged:
        return None
    versions = [batch["version"] for batch in judged]
    has_fallen = [batch["fell"] for batch in judged]
    position = deciding_batch(versions, has_fallen, document["champion"])
    return judged[position] if has_fallen[position] else None
