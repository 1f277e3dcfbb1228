"""Describes an error that the user's code raised, and points to the user's own line."""

import linecache
import traceback
from pathlib import Path
from types import FrameType

from foldwise.core.redaction import redacted
from foldwise.core.user_code.modules import is_installed

LONGEST_TEXT = 500


def describe_error(error: BaseException) -> str:
    """Return the error and its place, such as `KeyError: 'age' (rules.py, line 4: row = table["age"])`.

    Anything that looks like a secret is removed, from the error's text and from the quoted line.
    """
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    words = redacted(" ".join(text.split()))[:LONGEST_TEXT]
    what = f"{type(error).__name__}: {words}" if words else type(error).__name__
    place = _error_location(error)
    return f"{what} ({place})" if place else what


def _error_location(error: BaseException) -> str | None:
    """Return the file, number and text of the innermost line of the user's code in the traceback.

    If there is none, it is the outermost line outside foldwise, or else None.
    """
    if isinstance(error, SyntaxError) and error.filename and error.lineno and error.text:
        return _format_line(error.filename, error.lineno, error.text)
    frames = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if _is_foreign(frame)]
    user_frames = [(frame, line) for frame, line in frames if not is_installed(frame.f_code.co_filename)]
    if not frames:
        return None
    frame, number = user_frames[-1] if user_frames else frames[0]
    file = frame.f_code.co_filename
    linecache.checkcache(file)
    return _format_line(file, number, linecache.getline(file, number))


def _is_foreign(frame: FrameType) -> bool:
    """Return whether the frame is in Python code that is neither foldwise's nor the import system's."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    file = frame.f_code.co_filename
    is_compiled = file.endswith((".pyx", ".pxi")) or file.startswith("<frozen ")
    return not is_compiled and package not in (__name__.partition(".")[0], "importlib")


def _format_line(file: str, number: int, text: str) -> str:
    place = f"{Path(file).name}, line {number}"
    return f"{place}: {redacted(text.strip())[:LONGEST_TEXT]}" if text.strip() else place
