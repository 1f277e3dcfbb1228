"""Tells someone that a run failed or a model was refused."""

import json
import os
from datetime import UTC, datetime
from typing import Any, Literal
from urllib.request import Request, urlopen

from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.reading.addresses import VARIABLE, without_password

TIMEOUT_SECONDS = 5
LONGEST_REASON = 1000

Event = Literal["run_failed", "model_refused"]


def refuse_bad_webhook(experiment: Experiment) -> None:
    address = experiment.webhook
    if address and not (address.startswith(("http://", "https://")) or VARIABLE.match(address)):
        raise InputError("webhook: give an address that starts with http:// or https://, or a ${VARIABLE}.")


def tell(experiment: Experiment, event: Event, reason: str, **details: Any) -> str | None:
    """Post to the experiment's webhook, if it has one. Returns what went wrong, and never raises."""
    if not experiment.webhook:
        return None
    reason = without_password(reason)[:LONGEST_REASON]
    message = {
        "event": event,
        "experiment": experiment.name,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "reason": reason,
        # The one field that Slack, Mattermost and their like show.
        "text": f"foldwise: {experiment.name}: {event.replace('_', ' ')}. {reason}",
        **details,
    }
    try:
        address = os.path.expandvars(experiment.webhook)
        request = Request(address, json.dumps(message).encode(), {"Content-Type": "application/json"})
        urlopen(request, timeout=TIMEOUT_SECONDS).close()
    except Exception as error:
        # The error's own text may quote the address, which is a secret.
        return f"The webhook was not reached ({getattr(error, 'code', None) or type(error).__name__})."
    return None
