"""Turns a database server's address, as it is typed, into what its driver is given."""

import os
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from foldwise.core.errors import InputError
from foldwise.core.redaction import Address, public_address
from foldwise.reading.variables import expanded

CONNECT_SECONDS = 10


def filled_address(source: str, decode: Callable[[str], str] = unquote) -> Address:
    """Return the address with its variables filled in. `decode` reads the value of an option."""
    # It is parsed twice, since a variable may hold one secret with any character in it, or a whole address.
    typed = Address.parse(source, decode)
    filled = typed and Address.parse(expanded(typed.public), decode)
    if not (typed and filled):
        raise malformed(source)
    secrets = {name: expanded(value, public_address(source)) for name, value in typed.secrets.items()}
    return Address(filled.public, filled.secrets | secrets)


def malformed(source: str) -> InputError:
    return InputError(
        f"{public_address(source)}: the address is not of the form "
        "scheme://user@host:port/database?option=value. "
        "Correct it, and write an @, &, ; or = in the database's name as %40, %26, %3B or %3D."
    )


def psycopg_settings(*, names_a_timeout: bool) -> dict[str, Any]:
    """Return the arguments that psycopg gets beside the address, which may name its own `connect_timeout`."""
    settings: dict[str, Any] = {"client_encoding": "utf8"}
    if not names_a_timeout and "PGCONNECT_TIMEOUT" not in os.environ:
        settings["connect_timeout"] = CONNECT_SECONDS
    return settings
