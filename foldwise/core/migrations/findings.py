"""Upgrades of the findings in a Result."""

import re
import shlex
from collections.abc import Iterator
from typing import Any

import yaml

from foldwise.core.migrations.stored import Document, StoredRecord

# In format 1, the sentence that ends a message with what its remedy does, and what the score becomes.
OUTCOME = re.compile(r"(?:.*[.?!] )?(.*? clears this.*)", re.DOTALL)


def separate_facts(record: StoredRecord) -> None:
    """Give a finding its `outcome` and `crashed`, which were told only in its message."""
    for result in record.each("Result"):
        for finding in result["findings"].values():
            found = OUTCOME.fullmatch(finding["message"])
            finding["outcome"] = found[1] if found else None
            finding["crashed"] = finding["message"].startswith("The check crashed, which is a fault")


def derive_changes(record: StoredRecord) -> None:
    """Give a finding its `change`, where its remedy was stored only as flags."""
    for result in record.each("Result"):
        experiment = result["evidence"]["model"]["experiment"]
        for finding in result["findings"].values():
            if finding.get("remedy") and not finding.get("change"):
                finding["change"] = _change_from(finding["remedy"], experiment) or None


def _change_from(remedy: str, experiment: Document) -> dict[str, Any]:
    """Return the experiment keys that these flags change, each with its whole new value.

    `--threshold` and `--waive` accept a finding and mend nothing, so they make no change.
    """
    change: dict[str, Any] = {}
    for flag, value in _flags(remedy):
        if flag in ("query", "group", "missing", "cutoff"):
            change[flag] = value
        elif flag == "model":
            change["model"] = value
            change["params"] = {}
        elif flag in ("exclude", "feature"):
            key = "features" if flag == "feature" else "exclude"
            change.setdefault(key, list(experiment[key])).append(value)
        elif flag == "param":
            params = change.setdefault("params", dict(experiment["params"]))
            name, _, text = value.partition("=")
            params[name] = _parse_setting(text)
            if params[name] is None:
                del params[name]
    return change


def _flags(remedy: str) -> Iterator[tuple[str, str]]:
    """Yield each flag's name and value. A value that starts with a hyphen follows an equals sign."""
    words = iter(shlex.split(remedy))
    for word in words:
        flag, equals, value = word.removeprefix("--").partition("=")
        yield flag, value if equals else next(words)


def _parse_setting(text: str) -> Any:
    """Return the value that the text of a `--param` flag stands for."""
    # The keys of a setting per column are names, even those that YAML would read as booleans, such as `no`.
    return yaml.load(text, yaml.BaseLoader) if text.startswith("{") else yaml.safe_load(text)
