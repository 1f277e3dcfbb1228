"""Turns bad input into a step's Dagster Failure, with the remedy worded as the experiment's keys."""

import inspect
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from functools import wraps
from typing import Any

import dagster as dg
from dagster._core.errors import DagsterUserCodeProcessError
from dagster._utils.error import SerializableErrorInfo

from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.flags import REPEATED_FLAGS
from foldwise.resources.runs import BAD_INPUT

KEYS = {key: key for key in Experiment.model_fields} | {flag: key for key, flag in REPEATED_FLAGS.items()}
# The steps whose table is not the source have `read` options of their own.
READ_KEY_BY_STEP = {"predictions": "score", "monitoring": "outcomes"}
FLAG = re.compile(
    r"""(?<![^\s(])--(?:
        model\ (?P<model>\w+)
        | (?P<flag>[a-z][a-z-]*)
          # An entry is quoted for a shell, or else ends before the sentence's own punctuation.
          (?:\ (?P<entry>'[^'=]+=[^']*'(?:"'"'[^']*')* | [^\s=']+=\S+?(?=[.,;)]?(?:\s|$))))?
    )""",
    re.VERBOSE,
)


class PlainFailure(dg.Failure, DagsterUserCodeProcessError):
    """A step's failure that Dagster shows as its message alone, without a class name or a stack trace.

    Dagster records a trace for every error but those from another process, which bring their own record.
    """

    def __init__(self, message: str, metadata: Mapping[str, str] = {}) -> None:
        # The two classes' own initializers take different arguments, so neither can call the other.
        Exception.__init__(self, message)
        self.description = message
        self.metadata = {label: dg.MetadataValue.text(text) for label, text in metadata.items()}
        self.allow_retries = False
        self.user_code_process_error_infos = [SerializableErrorInfo(f"{message}\n", [], "Failure")]


def with_plain_input_errors(function: Callable[..., Any], step: str) -> Callable[..., Any]:
    """Return the step's function as a generator that turns an InputError into a PlainFailure."""

    @wraps(function)
    def run(*arguments: Any, **inputs: Any) -> Iterator[Any]:
        try:
            if inspect.isgeneratorfunction(function):
                yield from function(*arguments, **inputs)
            else:
                yield function(*arguments, **inputs)
            return
        except InputError as error:
            message = str(error)
        # It is raised outside the handler, so that it carries no trace of the first error.
        raise PlainFailure(flags_as_keys(message, step), {BAD_INPUT: message})

    return run


def flags_as_keys(message: str, step: str = "") -> str:
    """Return the message with each flag that it names written as the experiment's key."""

    def as_key(found: re.Match[str]) -> str:
        if found["model"]:
            return f"`model: {found['model']}`"
        if found["flag"] not in KEYS:
            return found[0]
        path = [KEYS[found["flag"]]]
        if path == ["read"] and step in READ_KEY_BY_STEP:
            path.insert(0, READ_KEY_BY_STEP[step])
        entry = found["entry"]
        if not entry:
            return f"`{'.'.join(path)}`"
        if entry.startswith("'"):
            (entry,) = shlex.split(entry)
        name, _, value = entry.partition("=")
        path += name.split(".", 2) if path == ["tables"] else [name]
        text = f"{path.pop()}: {_scalar(value)}"
        for key in reversed(path):
            text = f"{key}: {{{text}}}"
        return f"`{text}`"

    worded = FLAG.sub(as_key, message)
    return message if worded == message else f"{worded}\n\nSet these keys in the experiment file."


def _scalar(value: str) -> str:
    """Return the value as YAML's flow style takes it."""
    return value if re.fullmatch(r"-?\w[\w.-]*", value) else "'" + value.replace("'", "''") + "'"
