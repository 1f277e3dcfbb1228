"""Settings that people type: validated by pydantic, refused in plain words."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from foldwise.core.errors import InputError, suggestion


def _as_text(value: Any) -> Any:
    # A column named 2024 arrives from YAML, or from a DataFrame's header, as a number.
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


Text = Annotated[str, BeforeValidator(_as_text)]
TextList = Annotated[tuple[Text, ...], BeforeValidator(_as_list)]


class Keys(BaseModel):
    """A frozen set of named settings, in which an unknown name is an error."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_and_given(cls, keys: Any) -> Any:
        if not isinstance(keys, Mapping):
            return keys
        for key in keys:
            if key not in cls.model_fields:
                # Without a space after its colon, a key runs on into its value, which may be an address.
                shown = key.partition("://")[0] if isinstance(key, str) else key
                raise ValueError(f"unknown key {shown!r}. {suggestion(str(shown), cls.model_fields)}")
        # A key with nothing after its colon means the default.
        return {key: value for key, value in keys.items() if value is not None}

    @classmethod
    def parse(cls, keys: Mapping[str, Any], where: str = "") -> Self:
        """Validate `keys`, or raise an InputError that starts with `where`."""
        try:
            return cls.model_validate(keys)
        except ValidationError as error:
            raise InputError(f"{where}: {_cause(error)}" if where else _cause(error)) from None


def _cause(error: ValidationError) -> str:
    """Return the first fault as one sentence. A union's faults, one per member, are joined by "or"."""
    faults = error.errors(include_url=False)
    first = faults[0]
    same_key = [fault for fault in faults if fault["loc"][:1] == first["loc"][:1]]
    members = [fault for fault in same_key if fault["input"] is first["input"]]
    depth = len(first["loc"]) - (len(same_key) > 1 and len(members) > 1)
    place = ".".join(str(part) for part in first["loc"][:depth])
    if first["type"] == "missing":
        return f"the key {place!r} is required."
    if first["type"] == "value_error":
        text = str(first["ctx"]["error"])
        return f"{place + ': ' if place else ''}{text}{'' if text.endswith(('.', '?')) else '.'}"
    wanted = dict.fromkeys(fault["msg"].removeprefix("Input should be ") for fault in members)
    found = repr(first["input"])
    if "://" in found or place == "webhook":  # An address may hold a secret.
        return f"{place} should be {' or '.join(wanted)}."
    return f"{place} is {found:.80}, but should be {' or '.join(wanted)}."
