"""Writes an experiment out again, as a command, an experiment file or a Python call."""

import sys
from collections.abc import Mapping
from pathlib import Path
from shlex import quote
from typing import Any

from foldwise.core.experiment import DATAFRAME, OPERATING_KEYS, Experiment
from foldwise.core.flags import flags_of
from foldwise.core.user_code.objects import is_held


def has_file(experiment: Experiment) -> bool:
    """Return whether a command can name the sources and the model: none is a DataFrame or an object."""
    return DATAFRAME not in experiment.sources and not is_held(experiment.model)


def command_for(experiment: Experiment, verb: str = "run", *, named: bool = True) -> str:
    """Return the command that trains the experiment, quoted for a shell. `named` adds its --name."""
    keys = _shown_keys(experiment)
    words = ["foldwise", verb, quote(keys.pop("source"))]
    # The features are moved to the end, since a later --exclude could remove one that has a similar name.
    keys["features"] = keys.pop("features", [])
    name = keys.pop("name")
    if "query" in keys:  # It can be long, and would hide the others.
        keys["query"] = keys.pop("query")
    words += [flags_of(key, value) for key, value in keys.items()]
    if named:
        words.append(flags_of("name", name))
    return " ".join(filter(None, words))


def yaml_lines(change: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the changed keys as lines of an experiment file, with each key on a line of its own."""
    import yaml

    options: dict[str, Any] = {"default_flow_style": True, "sort_keys": False, "allow_unicode": True}
    entries = (yaml.safe_dump({key: value}, width=sys.maxsize, **options) for key, value in change.items())
    return tuple(line for entry in entries for line in entry.strip()[1:-1].split("\n"))


def keywords_for(change: Mapping[str, Any]) -> str:
    """Return the changed keys as Python keyword arguments."""
    return ", ".join(f"{key}={value!r}" for key, value in change.items())


def file_for(experiment: Experiment) -> str:
    """Return the text of an experiment file, with paths relative to the working folder."""
    import yaml

    return yaml.safe_dump(_shown_keys(experiment), sort_keys=False, allow_unicode=True)


def call_for(experiment: Experiment) -> str:
    """Return the call of `foldwise.evaluate`, for an experiment on a DataFrame or an estimator object."""
    values = {key: repr(value) for key, value in _shown_keys(experiment).items()}
    path = values.pop("source")
    table = "frame"
    if is_held(experiment.model):
        values["model"] = "estimator"
        table = table if experiment.source == DATAFRAME else path
    keys = "".join(f"    {key}={value},\n" for key, value in values.items())
    return f"foldwise.evaluate(\n    {table},\n{keys})"


def relative_path(source: str) -> str:
    """Return a path inside the working folder as a relative path, and any other source unchanged."""
    if not Path(source).is_relative_to(Path.cwd()):
        return source
    relative = str(Path(source).relative_to(Path.cwd()))
    return f"./{relative}" if relative.startswith("-") else relative


def _shown_keys(experiment: Experiment) -> dict[str, Any]:
    """Return the keys to show a reader: those that have a flag, and differ from their defaults."""
    # `score` and `webhook` hold addresses that a reader should not get. Without `promotion`, a pasted command
    # could put a version in use that nobody has approved.
    hidden = {*OPERATING_KEYS, "code_digests"} - {"promotion"}
    keys = experiment.model_dump(mode="json", exclude=hidden, exclude_defaults=True)
    # The working folder is searched in any case.
    keys["code"] = [relative_path(folder) for folder in experiment.code if Path(folder) != Path.cwd()]
    if not keys["code"]:
        del keys["code"]
    for table in keys.get("tables", {}).values():
        table["source"] = relative_path(table["source"])
    return keys | {"source": relative_path(experiment.source)}
