"""The error that a user can mend, and the wording that such errors share."""

from collections.abc import Iterable
from difflib import get_close_matches

MOST_CHOICES_LISTED = 12


class InputError(ValueError):
    """Bad input or configuration. The message names the place, the cause and the remedy."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `word`, or else lists the choices."""
    names = {name.casefold(): name for name in known}
    if nearest := get_close_matches(word.casefold(), names, n=1):
        return f"Did you mean {names[nearest[0]]!r}?"
    listed = ", ".join(repr(name) for name in list(names.values())[:MOST_CHOICES_LISTED])
    return f"Choose from {listed}{', ...' if len(names) > MOST_CHOICES_LISTED else '.'}"
