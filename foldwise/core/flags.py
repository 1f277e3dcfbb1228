"""Experiment keys written as the flags of the command line."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from foldwise.core.experiment import OPERATING_KEYS, Experiment
from foldwise.core.wording import flags

REPEATED_FLAGS = {
    "features": "feature",
    "params": "param",
    "thresholds": "threshold",
    "kinds": "kind",
    "costs": "cost",
    "slices": "slice",
    "checks": "check",
    "tables": "table",
    "as_of": "as-of",
}
# Text that --param reads as itself, and not as a number, a boolean or a list.
PLAIN_WORD = re.compile(r"(?!(true|false|yes|no|on|off|null)\Z)[a-z][\w/()+]*", re.IGNORECASE)
PLAIN_NAME = re.compile(r"[^=\s]([^=]*[^=\s])?")


def flags_of(key: str, value: Any) -> str:
    """Return the flags that give a key this JSON value, quoted for a shell."""
    return flags(f"--{REPEATED_FLAGS.get(key, key)}", _flag_values(key, value))


def flags_for(experiment: Experiment, change: Mapping[str, Any]) -> str:
    """Return the flags that turn any command for `experiment` into one for the changed experiment.

    They are meant to be appended. `change` holds keys as `Experiment.changed` takes them.
    """
    without_flag = {"source", *OPERATING_KEYS} & {*change}
    if without_flag:
        raise ValueError(f"No flag sets {sorted(without_flag)}.")
    changed = experiment.changed(**change)
    old, new = (each.model_dump(mode="json", exclude_defaults=True) for each in (experiment, changed))
    keys = [key for key in change if old.get(key) != new.get(key)]
    if "model" in keys:
        # Another model drops the settings of an experiment file, so those that stay are given again.
        keys = ["model", "params", *keys]
    if "target" in keys or ("model" in keys and not changed.target):
        # Otherwise the default name would change with the target or the model.
        keys.append("name")
    words: list[str] = []
    for key in dict.fromkeys(keys):
        before = old.get(key)
        after = changed.model_dump(mode="json")[key]
        if isinstance(after, dict):
            words += _mapping_flags(key, before or {}, new.get(key, {}), key == "params" and "model" in keys)
        elif key in ("features", "exclude"):
            continue
        elif isinstance(after, list):
            words += _list_flags(key, before or [], after)
        else:
            words.append(_unset(key) if after is None else flags_of(key, after))
    return " ".join(filter(None, [*words, *_column_flags(experiment, changed)]))


def _unset(*keys: str) -> str:
    return flags("--unset", keys)


def _list_flags(key: str, before: Sequence[str], after: Sequence[str]) -> list[str]:
    """Return the flags that change a list. They give it whole, since they replace an experiment file's."""
    return [_unset(key) * bool({*before} - {*after}), flags_of(key, list(after))]


def _column_flags(old: Experiment, new: Experiment) -> list[str]:
    """Return the flags that change `features` and `exclude`, which affect each other."""
    if new.exclude != old.exclude:
        # Beside a list of features, --exclude would shorten that list instead.
        excluded = _list_flags("exclude", old.exclude, new.exclude)
        return [_unset("features") * bool(old.features), *excluded, flags_of("features", list(new.features))]
    if new.features and new.features == tuple(name for name in old.features if name in new.features):
        return [flags("--exclude", (name for name in old.features if name not in new.features))]
    return _list_flags("features", old.features, new.features) if new.features != old.features else []


def _mapping_flags(key: str, before: dict[str, Any], after: dict[str, Any], again: bool) -> Iterator[str]:
    """Yield the flags that change a mapping. With `again`, its unchanged entries are repeated too."""
    given = {name: value for name, value in after.items() if again or (name, value) not in before.items()}
    # Repeated flags add to a setting per column, and to a list of blanks.
    adds = dict | list if key == "read" else dict if key in ("params", "tables") else ()
    gone = [name for name in before if name not in after or (name in given and isinstance(given[name], adds))]
    yield _unset(*(f"{key}.{name}" for name in gone))
    yield flags_of(key, given)


def _flag_values(key: str, value: Any) -> Iterator[str]:
    """Yield the text that follows the key's flag, once for each time that the flag is needed."""
    if not isinstance(value, dict):
        yield from map(str, value if isinstance(value, list) else [value])
        return
    for name, item in value.items():
        if key == "params":
            yield from _param_values(name, item)
        elif key == "tables":
            yield from _table_values(name, item)
        elif key == "thresholds":
            yield f"{name}={item.get('warn', '')},{item.get('fail', '')}"
        elif isinstance(item, list):
            yield from (f"{name}={each}" for each in item)
        else:
            yield f"{name}={item if isinstance(item, str) else json.dumps(item)}"


def _table_values(name: str, keys: Mapping[str, Any]) -> Iterator[str]:
    """Yield the values of --table that describe one further table."""
    for key, value in keys.items():
        if isinstance(value, dict):
            yield from (f"{name}.{key}.{entry}" for entry in _flag_values(key, value))
        else:
            yield f"{name}={value}" if key == "source" else f"{name}.{key}={value}"


def _param_values(name: str, value: Any) -> Iterator[str]:
    """Yield the values of --param for one setting, with one for each column if it is set by column."""
    if isinstance(value, dict) and value and all(map(PLAIN_NAME.fullmatch, value)):
        yield from (f"{name}.{column}={_param_text(each)}" for column, each in value.items())
    else:
        yield f"{name}={_param_text(value)}"


def _param_text(value: Any) -> str:
    """Return a value as --param reads it: a plain word as it is, and anything else as JSON."""
    if isinstance(value, str) and PLAIN_WORD.fullmatch(value):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ": "))
