"""Tells of a fall in live performance, once for as long as it lasts."""

from typing import Any

from foldwise.core.experiment import Experiment
from foldwise.core.monitoring.live_performance import CHECK
from foldwise.resources.home import Home
from foldwise.resources.webhook import tell


def newest_fall(document: dict[str, Any] | None) -> dict[str, Any] | None:
    """The newest batch that has been judged, if it fell."""
    judged = [batch for batch in document["batches"] if batch["fell"] is not None] if document else []
    return judged[-1] if judged and judged[-1]["fell"] else None


def tell_of_a_fall(home: Home, experiment: Experiment, document: dict[str, Any] | None) -> str | None:
    """Returns what went wrong. A message that was not delivered is tried again next time."""
    if not (experiment.webhook and document):
        return None
    with home.lock(f"alert-{experiment.name}"):
        told, fall = home.folder("alerted") / experiment.name, newest_fall(document)
        if fall is None:
            told.unlink(missing_ok=True)
            return None
        if told.exists():
            return None
        details = {"version": fall["version"], "scored_at": fall["scored_at"], "metrics": fall["metrics"]}
        trouble = tell(experiment, "performance_fell", document["checks"][CHECK]["message"], **details)
        if not trouble:
            told.touch()
        return trouble
