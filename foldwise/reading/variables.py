"""Fills in the `${VARIABLE}`s of an address, and keeps their values out of messages."""

import os
import re

from foldwise.core.errors import InputError
from foldwise.core.redaction import VARIABLE, public_address, redacted


def expanded(source: str, origin: str | None = None) -> str:
    """Return `source` with each `${VARIABLE}` replaced by its value. An error starts with `origin`."""

    def value(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            raise InputError(
                f"{origin or public_address(source)}: the environment variable {match[1]} is not set. "
                "Set it where foldwise runs."
            )
        return os.environ[match[1]]

    return VARIABLE.sub(value, source)


def public_cause(error: BaseException, source: str) -> str:
    """Return the first line of a library's error about `source`, without the secrets that it may quote."""
    message = str(error).strip()
    for variable in VARIABLE.finditer(source):
        value = re.escape(expanded(variable[0]))
        message = re.sub(rf"(?<![^\W_]){value}(?![^\W_])", variable[0], message)
    message = redacted(message, expanded(source))
    return message.partition("\n")[0].removesuffix(".") or type(error).__name__
