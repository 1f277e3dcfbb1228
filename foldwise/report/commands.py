"""An experiment written out again: as a command, a file or a Python call."""

import json
from collections.abc import Iterator
from pathlib import Path
from shlex import quote
from typing import Any

from foldwise.core.experiment import DATAFRAME, OPERATING_KEYS, Experiment
from foldwise.core.wording import flags

REPEATED_FLAGS = {"features": "feature", "params": "param", "thresholds": "threshold", "kinds": "kind"}


def has_file(experiment: Experiment) -> bool:
    """Whether a command can name the source, as it cannot a DataFrame."""
    return experiment.source != DATAFRAME


def command_for(experiment: Experiment) -> str:
    """The `foldwise run` that trains it, quoted for a shell."""
    keys = _keys(experiment)
    words = ["foldwise run", quote(keys.pop("source"))]
    keys["name"] = keys.pop("name")
    words += [flags(f"--{REPEATED_FLAGS.get(key, key)}", _values(key, value)) for key, value in keys.items()]
    return " ".join(filter(None, words))


def file_for(experiment: Experiment) -> str:
    """The experiment file, for the folder where the command would be typed."""
    import yaml

    return yaml.safe_dump(_keys(experiment), sort_keys=False, allow_unicode=True)


def call_for(experiment: Experiment) -> str:
    """The Python call, for a table that was a DataFrame."""
    keys = "".join(f"    {key}={value!r},\n" for key, value in _keys(experiment).items() if key != "source")
    return f"foldwise.evaluate(\n    frame,\n{keys})"


def nearby(source: str) -> str:
    """A path within the working folder, without that folder. Anything else stays as it is."""
    if not Path(source).is_relative_to(Path.cwd()):
        return source
    relative = str(Path(source).relative_to(Path.cwd()))
    return "./" * relative.startswith("-") + relative


def _keys(experiment: Experiment) -> dict[str, Any]:
    # `score` and `webhook` hold addresses that a reader should not get.
    keys = experiment.model_dump(mode="json", exclude=OPERATING_KEYS, exclude_defaults=True)
    return keys | {"source": nearby(experiment.source)}


def _values(key: str, value: Any) -> Iterator[str]:
    if not isinstance(value, dict):
        yield from map(str, value if isinstance(value, list) else [value])
        return
    for name, item in value.items():
        if key == "thresholds":
            yield f"{name}={item.get('warn', '')},{item.get('fail', '')}"
        elif key == "read" and isinstance(item, list):
            yield from (f"{name}={each}" for each in item)
        elif item is not None:
            yield f"{name}={item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)}"
