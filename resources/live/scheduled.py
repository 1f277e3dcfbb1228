"""Monitors an experiment unattended, and remembers what it last saw."""

from typing import Any

from foldwise.core.experiment import Experiment
from foldwise.reading.atomic import replace_text
from foldwise.resources.live.alerts import notify_of_a_fall
from foldwise.resources.live.monitor import mark_file, monitor, monitoring_mark
from foldwise.resources.tracking.registry import Registry


def is_monitored(experiment: Experiment) -> bool:
    """Return whether the experiment's predictions are compared with their outcomes without being asked."""
    return bool(experiment.target and (experiment.scoring or experiment.outcomes))


def monitor_as_scheduled(registry: Registry, experiment: Experiment) -> tuple[dict[str, Any], str | None]:
    """Join the prediction log to the outcomes, and notify the webhook of a fall in performance.

    Return the monitor's document, and why the webhook could not be notified, if it could not.
    """
    home = registry.home
    # Taken first, so that outcomes which arrive meanwhile count as new the next time.
    mark = monitoring_mark(home, experiment)
    document = monitor(registry, experiment)
    replace_text(mark_file(home, experiment.name), mark)
    return document, notify_of_a_fall(home, experiment, document)
