"""Reads an experiment file: YAML as people type it."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml

from foldwise.core.errors import InputError
from foldwise.core.experiment import DATAFRAME, Experiment, plain_name
from foldwise.core.redaction import redacted
from foldwise.core.user_code.naming import with_code_folders
from foldwise.reading.addresses import anchored
from foldwise.reading.formats.decoding import open_text

LARGEST_FILE = 2**20
MOST_VALUES = 100_000  # They are counted with every alias written out.

# These keys hold names, labels and SQL, which stay as typed: a column may be called `on`, and a class `01`.
TEXT_KEYS = frozenset(
    {
        *("name", "source", "query", "target", "features", "exclude", "id", "group", "time", "positive"),
        *("waive", "kinds", "schedule", "sheet", "table", "separator", "decimal", "encoding", "blanks"),
        *("checks", "code", "code_digests"),
        *("slices", "series", "known", "holidays"),
        *("expect", "weight", "exposure", "reference"),
        *("tables", "label", "as_of", "gap"),
        *("protected", "test", "about"),
    }
)
NULLS = ("", "~", "null", "Null", "NULL")
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
WHOLE = re.compile(r"[-+]?\d{1,30}(_\d{3})*", re.ASCII)
# YAML 1.1 takes 1e-3 for text, and 010 for eight.
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?\.inf", re.IGNORECASE | re.ASCII)


def is_experiment_file(path: str | Path) -> bool:
    return Path(path).suffix.lower() in (".yaml", ".yml")


def load_experiment(
    path: str | Path, overrides: Mapping[str, Any] = {}, fed: Collection[str] = ()
) -> Experiment:
    """Return the experiment in the YAML file at `path`, with its paths made absolute.

    It is named after the file unless it gives a `name`. The keys in `overrides` replace the file's. `fed`
    names the tables, which may include `source`, that come as DataFrames unless the file gives them a
    source.
    """
    path = Path(path)
    keys = _parse_yaml(_read_text(path), str(path))
    if not isinstance(keys, dict):
        found = "it is empty" if keys is None else "it is not a list of `key: value` lines"
        raise InputError(
            f"{path}: {found}. An experiment starts like this:\n  source: table.csv\n  target: price"
        )
    keys = fed_by_frames(with_paths_from(path.parent, keys), fed)
    try:
        experiment = Experiment.parse({"name": plain_name(path.stem)} | keys | dict(overrides), str(path))
    except InputError as error:
        raise InputError(redacted(str(error))) from None
    return with_code_folders(experiment, path.parent, Path.cwd())


def fed_by_frames(keys: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Return the keys with a DataFrame as the source of each of these tables that has none."""
    fed = {"source": DATAFRAME}
    keys = {**fed, **keys} if "source" in names else dict(keys)
    tables = keys.get("tables")
    if isinstance(tables, Mapping):
        keys["tables"] = {
            name: {**fed, **(table or {})} if name in names and isinstance(table, Mapping | None) else table
            for name, table in tables.items()
        }
    return keys


def with_paths_from(folder: Path, keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys that have a value, with each relative path taken to start in `folder`."""

    def placed(key: str, value: Any) -> Any:
        if key in ("score", "outcomes") and isinstance(value, Mapping):
            return with_paths_from(folder, value)
        if key == "tables" and isinstance(value, Mapping):
            return {
                name: with_paths_from(folder, table) if isinstance(table, Mapping) else table
                for name, table in value.items()
            }
        if key == "code" and isinstance(value, str | os.PathLike | list | tuple):
            folders = value if isinstance(value, list | tuple) else [value]
            return [str(folder / Path(str(each)).expanduser()) for each in folders]
        is_path = key in ("source", "out") and isinstance(value, str | os.PathLike)
        return anchored(os.fspath(value), folder) if is_path else value

    return {key: placed(key, value) for key, value in keys.items() if value is not None}


def parse_value(text: str) -> Any:
    """Return a command-line value as the file would read it. Anything that is not YAML stays text."""
    try:
        return (
            _parse_yaml(text, "")
            if text.lstrip().startswith(("[", "{", "'", '"'))
            else _parse_scalar(text.strip())
        )
    except InputError:
        return text


def _read_text(path: Path) -> str:
    try:
        with open_text(path, None, str(path)) as file:
            text = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"{path}: it cannot be opened ({error.strerror}). Check the path.") from None
    if len(text.encode()) > LARGEST_FILE:
        raise InputError(
            f"{path}: an experiment file may be up to 1 MB. Keep the data in the file that `source` names."
        )
    # Text copied from a web page has these where spaces were typed.
    return text.replace("\N{NO-BREAK SPACE}", " ")


def _parse_yaml(text: str, origin: str) -> Any:
    """Return the Python value of a YAML text, or raise an InputError that starts with `origin`."""
    try:
        root = yaml.compose(text, yaml.BaseLoader)
        return root and _Values(origin).of(root, as_typed=False)
    except yaml.MarkedYAMLError as error:
        lines = text.splitlines()
        line = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
        # The line itself is not quoted, since it may hold a password.
        raise InputError(
            f"{origin}, line {line + 1}: it is not valid YAML ({error.problem}). {_remedy(lines[line])}"
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"{origin}: it is not valid YAML ({str(error).splitlines()[0]}). Save it as plain text."
        ) from None
    except RecursionError:
        raise InputError(
            f"{origin}: it is nested too deeply, or an alias refers to itself. Write the values out."
        ) from None


def _remedy(line: str) -> str:
    """Return advice on how to correct a line that is not valid YAML."""
    if "\t" in line:
        return "Use spaces, not tabs."
    if line.startswith("```"):
        return "Remove the ``` lines around it."
    return "Check the indentation, and put 'single quotes' around a value with a colon, a \\ or a *."


class _Values:
    """Turns YAML's nodes into Python's values, counting them so that aliases cannot multiply without end."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._count = self._size = 0

    def of(self, node: yaml.Node, as_typed: bool) -> Any:
        """Return the node's Python value. With `as_typed`, scalars stay text as the user typed them."""
        self._count += 1
        self._size += len(node.value)
        if self._count > MOST_VALUES or self._size > 2 * LARGEST_FILE:
            raise InputError(
                f"{self._origin}: with its aliases expanded it exceeds the limit of {MOST_VALUES:,} values "
                "or 2 MB. Write each value once."
            )
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, as_typed)
        if isinstance(node, yaml.SequenceNode):
            return [
                item.value if as_typed and _is_null(item) else self.of(item, as_typed) for item in node.value
            ]
        if _is_null(node):
            return None
        return node.value if as_typed or _is_quoted(node) else _parse_scalar(node.value)

    def _mapping(self, node: yaml.MappingNode, as_typed: bool) -> dict[str, Any]:
        keys: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            place = f"{self._origin}, line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(
                    f"{place}: a key must be a name. Put quotes around a value that starts with {{ or [."
                )
            if key.value in keys:
                raise InputError(f"{place}: the key {key.value!r} is given twice. Keep one.")
            if key.value == "<<" and isinstance(value, yaml.MappingNode):
                merged |= self.of(value, as_typed)
            else:
                keys[key.value] = self.of(value, as_typed or key.value in TEXT_KEYS)
        return merged | keys


def _is_quoted(node: yaml.Node) -> bool:
    return bool(getattr(node, "style", None))


def _is_null(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.value in NULLS and not _is_quoted(node)


def _parse_scalar(text: str) -> Any:
    """Return unquoted text as an int, a float, None or a bool if it spells one, and otherwise unchanged."""
    if WHOLE.fullmatch(text):
        return int(text)
    if NUMBER.fullmatch(text):
        return float(text.lower().replace(".inf", "inf"))
    return None if text in NULLS else BOOLEANS.get(text.lower(), text)
