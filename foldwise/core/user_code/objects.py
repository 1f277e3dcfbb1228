"""Names for the functions and other objects that a Python call hands over, since an experiment is text."""

import hashlib
import re
from functools import partial
from types import CellType, CodeType
from typing import Any

from foldwise.core.errors import InputError

# An example is `__main__:no_negative_prices#3fa2c41b`. What follows the `#` changes with the object.
HELD = re.compile(r"[^:#]+:[^:#]+#[0-9a-f]+")

_held: dict[str, Any] = {}


def hold(target: Any, name: str, digest: str) -> str:
    """Keep the object for the life of this process, and return the text that stands for it.

    `name` is `module:name`, and `digest` is hexadecimal digits that differ for objects that act differently.
    """
    reference = f"{name}#{digest[:8]}"
    _held[reference] = target
    return reference


def is_held(text: object) -> bool:
    """Return whether the text stands for an object that only the process which was given it has."""
    return isinstance(text, str) and bool(HELD.fullmatch(text))


def held_object(reference: str) -> Any:
    """Return the object that `hold` gave this text for."""
    if reference not in _held:
        raise InputError(
            f"{reference.partition('#')[0]} was defined in a Python session, and only that session has "
            "it. Move it to a module, and name it by its import path."
        )
    return _held[reference]


def function_digest(function: Any) -> str:
    """Return a digest of a callable's code and of the values bound to it, the same in every process."""
    return hashlib.sha256(_description(function, ()).encode(errors="replace")).hexdigest()


def _description(value: Any, within: tuple[int, ...]) -> str:
    """Return a text that describes a value's code and contents, without memory addresses.

    `within` holds the ids of the values that contain it, since a function may hold itself.
    """
    if id(value) in within:
        return ""
    # Tables and arrays are printed with their middle left out. Importing their libraries would slow start-up.
    if hasattr(value, "to_csv") and not callable(value):
        return str(value.to_csv())
    if hasattr(value, "tolist") and not callable(value):
        return repr(value.tolist())
    parts = _parts(value)
    if parts is None:
        text = repr(sorted(map(repr, value)) if isinstance(value, set | frozenset) else value)
        return re.sub(r" at 0x[0-9a-fA-F]+", "", text)
    return f"({', '.join(_description(part, (*within, id(value))) for part in parts)})"


def _parts(value: Any) -> list[Any] | None:
    """Return the values that determine what a callable or a code object does, or None for any other value."""
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, *value.co_consts]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if hasattr(value, "__func__"):
        return [value.__func__, getattr(value.__self__, "__dict__", None)]
    if hasattr(value, "__code__"):
        cells = [_contents(cell) for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *cells]
    if callable(value) and hasattr(value.__call__, "__func__"):
        return [value.__call__]
    return None


def _contents(cell: CellType) -> Any:
    """Return the value of a variable that a function closes over, or None if it is not assigned yet."""
    try:
        return cell.cell_contents
    except ValueError:
        return None
