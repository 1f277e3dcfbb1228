"""Tells someone that a run failed, a model was refused or is waiting, or the champion's performance fell."""

import html
import json
import os
import re
from datetime import UTC, datetime
from typing import Any, Literal
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.redaction import VARIABLE, redacted

TIMEOUT_SECONDS = 5
LONGEST_REASON = 1000
# Discord refuses urllib's default User-Agent.
HEADERS = {"Content-Type": "application/json", "User-Agent": "foldwise"}
SEE_OTHER = 303
DISCORD = ("discord.com", "discordapp.com")
TEAMS = ("webhook.office.com", "logic.azure.com", "api.powerplatform.com")
GOOGLE_CHAT = ("chat.googleapis.com",)
# It cannot be seen, and breaks up markup that a service has no way to escape.
ZERO_WIDTH_SPACE = "\N{ZERO WIDTH SPACE}"
BEFORE_A_MENTION = re.compile(r"(?i)(?<=@)(?=(?:all|channel|here)\b)")

Event = Literal["run_failed", "model_refused", "model_waiting", "performance_fell"]


def refuse_bad_webhook(experiment: Experiment) -> None:
    address = experiment.webhook
    if address and not (address.startswith(("http://", "https://")) or VARIABLE.match(address)):
        raise InputError("webhook: give an address that starts with http:// or https://, or a ${VARIABLE}.")


def notify(experiment: Experiment, event: Event, reason: str, **details: Any) -> str | None:
    """Post to the experiment's webhook, if it has one. Return what went wrong, or None, and never raise."""
    if not experiment.webhook:
        return None
    reason = redacted(reason)[:LONGEST_REASON]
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
        request = Request(address, json.dumps(payload(address, message)).encode(), HEADERS)
        build_opener(_PostAgain).open(request, timeout=TIMEOUT_SECONDS).close()
    except Exception as error:
        # This redirect says that the message was taken, and points to a receipt.
        if isinstance(error, HTTPError) and error.code == SEE_OTHER:
            return None
        # The error's own text may quote the address, which is a secret.
        return f"The webhook was not reached ({getattr(error, 'code', None) or type(error).__name__})."
    return None


def payload(address: str, message: dict[str, Any]) -> dict[str, Any]:
    """Return the message as the service at this address wants it.

    The text quotes the user's columns and cells, which must not become a link or call a whole channel.
    """
    parts = urlsplit(address)
    text = message["text"]

    def is_at(domains: tuple[str, ...]) -> bool:
        return f".{parts.hostname}".endswith(tuple(f".{domain}" for domain in domains))

    if is_at(DISCORD) and not parts.path.endswith("/slack"):
        return {"content": text.replace("](", f"]{ZERO_WIDTH_SPACE}("), "allowed_mentions": {"parse": []}}
    if is_at(GOOGLE_CHAT):
        return {"text": text.replace("<", f"<{ZERO_WIDTH_SPACE}")}
    if is_at(TEAMS):
        # A text run, unlike a text block, does not read a column's name as Markdown.
        body = [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text}]}]
        card = {"type": "AdaptiveCard", "version": "1.2", "body": body}
        attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
        return message | {"type": "message", "attachments": [attachment]}
    # Slack's form, which Mattermost and others take at any address. `reason` stays as it was written.
    return message | {"text": BEFORE_A_MENTION.sub(ZERO_WIDTH_SPACE, html.escape(text, quote=False))}


class _PostAgain(HTTPRedirectHandler):
    """A redirect handler that posts the message again to the new address.

    urllib's own would follow a 301 or 302 without the body, and a 307 or 308 not at all.
    """

    def redirect_request(
        self, req: Request, fp: Any, code: int, msg: str, headers: Any, newurl: str
    ) -> Request | None:
        if code == SEE_OTHER or urlsplit(newurl).scheme not in (req.type, "https"):
            return None
        return Request(newurl, req.data, HEADERS)
