"""The error that a user can mend, and the wording that such errors share."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

MOST_CHOICES_LISTED = 12
# How the system, SQLite and DuckDB word a full disk or a missing permission.
FILE_ERROR = re.compile(
    r"\[Errno \d.*|No space left on device|Disk quota exceeded|File too large|disk I/O error"
    r"|database or disk is full|unable to open database file|attempt to write a readonly database"
)


class InputError(ValueError):
    """Bad input or configuration. The message names the place, the cause and the remedy."""

    def __init__(self, message: str = "", *, missing_columns: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.missing_columns = tuple(missing_columns)  # Those that a table to be scored lacks.


def file_error_text(error: BaseException | None) -> str | None:
    """Return the text of the innermost file error, such as a full disk, among the causes, or None."""
    if error is None:
        return None
    found = FILE_ERROR.search(str(error))
    return file_error_text(error.__cause__) or (found[0] if found else None)


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known name nearest to `word`, or else lists the choices."""
    names = {name.casefold(): name for name in known}
    nearest = get_close_matches(word.casefold(), names, n=1)
    if nearest:
        return f"Did you mean {names[nearest[0]]!r}?"
    listed = ", ".join(repr(name) for name in list(names.values())[:MOST_CHOICES_LISTED])
    return f"Choose from {listed}{', ...' if len(names) > MOST_CHOICES_LISTED else '.'}"
